// Products of floats with weights of 2, 4 or 8 bits, which stay that narrow in memory. The weights
// of a column have a scale and a zero point for each block of terms.
#pragma once

#include "base/arena.h"
#include "base/pool.h"
#include "kernels/vector/isa.h"

// Element `index` of unsigned levels, of which the first in a byte is in its lowest bits.
static inline unsigned narrow_level(const uint8_t *levels, int bits, uint64_t index) {
  return levels[index * bits / 8] >> (index * bits % 8) & ((1U << bits) - 1);
}

typedef struct {
  int bits;
  int64_t depth, columns, block;
  const float *codebook; // What each level stands for before it is scaled; NULL for level - zero
} NarrowShape;

// Strides count levels, and entries of `scales` and `zeros`.
typedef struct {
  NarrowShape shape;
  const uint8_t *levels;
  bool is_signed, starts_high; // The second: of two levels in a byte, the first is the high one
  int64_t column_stride, term_stride;
  const float *scales, *zeros; // Without `zeros`, all are `zero`
  int64_t scale_column_stride, scale_block_stride;
  float zero;
} NarrowSource;

// In the panels of the float product. A word holds successive terms of one column, unsigned.
typedef struct {
  NarrowShape shape;
  int64_t words_per_column, blocks;
  uint32_t *words;       // [panel][word][column]
  float *scales, *zeros; // [panel][block][column]
  float zero;
} NarrowWeights;

NarrowWeights *narrow_weights_pack(Pool *pool, Arena *arena, const NarrowSource *source);

// c = a * weights + bias, for dense rows. `bias` may be NULL.
void narrow_multiply(Pool *pool, Arena *scratch, const NarrowWeights *weights, const float *a,
                     int64_t rows, const float *bias, float *c);

typedef struct {
  // Writes `count` terms of a panel from `first` on, as the float product reads them.
  void (*expand)(const NarrowWeights *weights, int64_t panel, int64_t first, int64_t count,
                 float *to);
  // One row times a panel of 4 or 8 bits without a codebook, whose blocks are whole words. `terms`
  // are padded to whole words, and each is divided by the place value of its level within a half
  // word. `block_sums` are those of the row itself. Writes a whole panel's columns.
  void (*multiply_row)(const NarrowWeights *weights, int64_t panel, const float *terms,
                       const float *block_sums, float *to);
} NarrowKernels;
DECLARE_KERNELS(NarrowKernels, narrow_kernels)
