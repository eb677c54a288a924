// Products whose operands are both rounded to bfloat16, and summed in floats. Subnormal operands
// and sums count as zeros. These kernels have never run on their hardware.
//
// A word holds two successive terms, the first in its low half. Weights are one part, in panels of
// [word][column] whose terms are padded with zeros to a multiple of ROUNDED_TERMS.
#pragma once

#include "kernels/matmul/kernel.h"

enum { ROUNDED_TERMS = 32, ROUNDED_PANEL_WIDTH = 32 };

static inline int64_t rounded_words(int64_t terms) { return round_up(terms, ROUNDED_TERMS) / 2; }

// Rows have room for one more vector than their padded terms.
typedef struct {
  uint32_t *words;
  int64_t stride;
} RoundedRows;

// The `start` and `load` of a kernel, and what they give its `multiply`.
void *start_rounded_rows(Arena *scratch, const BlockSizes *sizes);
bool load_rounded_rows(const Piece *piece);
RoundedRows loaded_rounded_rows(const Piece *piece);

// Some sums, which can be read in whole vectors, and their place in a block.
typedef struct {
  const float *data;
  int64_t stride, row, rows, column, columns;
} FloatSums;

typedef struct {
  // Rounds a panel of floats.
  void (*pack)(const float *panel, int64_t terms, uint32_t *words);
  // Rounds the block's A, with its taps one after another.
  void (*round_rows)(const GemmBlock *block, RoundedRows rows);
  // Writes the sums to the block's C, through its epilogue.
  void (*finish)(const GemmBlock *block, const FloatSums *sums);
  // The whole block, with the dot products of AVX-512 BF16.
  void (*multiply)(const GemmBlock *block, RoundedRows rows, const uint32_t *panels);
} Bfloat16Kernels;
DECLARE_AVX512_KERNELS(Bfloat16Kernels, bfloat16_kernels)
