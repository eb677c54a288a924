// Float matrix products of any size, on the pool.
#pragma once

#include "base/arena.h"
#include "base/pool.h"
#include "kernels/matmul/f32/paired_product.h"

// c = epilogue(a * b). The result must not overlap `a` or `b`.
typedef struct {
  int64_t rows, columns, depth; // Any, zero included
  MatrixView a;                 // Aligned for floats
  // From gemm_pack. If it is NULL, scale * b is packed on the fly.
  const float *packed_b;
  MatrixView b;
  float scale;
  float *c;
  int64_t c_stride;
  Epilogue epilogue;           // Its residual must not be `c`
  const PairedWeights *paired; // What pair_weights said of packed_b
  bool may_skip_zeros;         // And what the function of this name did; for `gemm` alone
} Gemm;

// Floats in a packed matrix. Panel p starts at p * depth * panel_width.
int64_t gemm_packed_size(int64_t depth, int64_t columns);
// Packs scale * b.
float *gemm_pack(Pool *pool, Arena *arena, MatrixView b, int64_t depth, int64_t columns,
                 float scale);

// Takes memory from `scratch` only if it has to pack.
void gemm(Pool *pool, Arena *scratch, const Gemm *product);

// `count` products of the same sizes and strides. `locate` moves the pointers of a copy of `first`
// to those of product `index`, and is called on any thread.
typedef void (*LocateGemm)(const void *context, int64_t index, Gemm *product);
void gemm_batched(Pool *pool, Arena *scratch, const Gemm *first, int64_t count, LocateGemm locate,
                  const void *context);
