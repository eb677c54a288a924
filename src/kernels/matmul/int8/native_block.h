// The single-threaded core of the 8-bit products in which nothing is split. So it can read its rows
// where they lie. It turns its sums into bytes while they are in registers.
#pragma once

#include "kernels/elementwise/byte_rows.h"

enum { NATIVE_TILE_ROWS = 6 };

typedef struct {
  // Row r is `taps` runs of `steps` steps, run t at a_rows[r * taps + t] + a_offset.
  const uint8_t *const *a_rows;
  int64_t a_offset, taps, steps;
  // Or NULL. A tap that points here in all rows of a tile is multiplied only once, or not at all if
  // these bytes are zeros.
  const uint8_t *padding;

  const uint32_t *panels;
  int64_t panel_words;
  bool is_native; // There is a dot-product instruction. Otherwise no step may saturate

  // The sizes, and their place in the result.
  SumBlock block;
  // If NULL, the bare sums go to the block. Otherwise the result is bytes, its residual if any is
  // unsigned and has whole vectors, and the terms have no zero points.
  const IntegerResult *result;
  const ColumnTerms *terms;
} NativeBlock;

typedef struct {
  void (*multiply)(const NativeBlock *block);
} NativeKernels;
DECLARE_KERNELS(NativeKernels, native_kernels)
