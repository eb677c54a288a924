// MatMulNBits's g_idx, which names the block of each term, as GPTQ's activation order has it. The
// terms are sorted by block when the weights are packed, and the columns of A in each run.
#pragma once

#include "kernels/matmul/int4/int4_product.h"
#include "tensor/tensor.h"

// A block that has too many terms is repeated, and one that has too few is padded with zeros.
typedef struct {
  int64_t depth;   // With the padding; 0 if the terms are in order already
  int32_t *terms;  // Where each came from, or -1
  int32_t *blocks; // Where each of those came from
} TermOrder;

// `indices` has at least `depth` elements of int32, which need no alignment.
Status sort_terms(Arena *arena, const Tensor *indices, int64_t depth, int64_t block,
                  TermOrder *order);
// For weights and scales that are contiguous along the terms.
WeightSource sorted_weights(Arena *arena, const WeightSource *source, const TermOrder *order);
const float *sorted_rows(Arena *arena, const float *a, int64_t rows, int64_t depth,
                         const TermOrder *order);
