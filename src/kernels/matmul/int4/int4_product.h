// Products of floats with weights of 2, 4 or 8 bits, which stay that small in memory. The weights
// of a column have a scale and a zero point for each block of terms.
#pragma once

#include "kernels/matmul/gemm.h"

// Element `index` of unsigned values, of which the first in a byte is in its lowest bits.
static inline unsigned packed_value(const uint8_t *values, int bits, uint64_t index) {
  return values[index * bits / 8] >> (index * bits % 8) & ((1U << bits) - 1);
}

// The rest of a WeightSource of OPERAND_INT4, whose strides count values.
typedef struct BlockScales {
  int bits;
  int64_t block;
  bool starts_high;            // Of two values in a byte, the first is the high one
  const float *codebook;       // What each of 16 values stands for unscaled; NULL for value - zero
  const float *scales, *zeros; // Without `zeros`, all are `zero`
  int64_t column_stride, block_stride; // Of those two
  float zero;
} BlockScales;

// The parts of the packed weights, in the panels of the float product. A word holds successive
// terms of one column, unsigned.
enum {
  INT4_FORMAT,
  INT4_WORDS,  // [panel][word][column]
  INT4_SCALES, // [panel][block][column]
  INT4_ZEROS,  // The same, or absent
};

typedef struct {
  int64_t block, blocks, words_per_column;
  int32_t bits, has_codebook;
  float zero, codebook[16];
} Int4Format;

typedef struct {
  // Writes `count` terms of a panel from `first` on, as the float product reads them.
  void (*expand)(const Packed *weights, int64_t panel, int64_t first, int64_t count, float *to);
  // One row times a panel of 4 or 8 bits without a codebook, whose blocks are whole words. `terms`
  // are padded to whole words, and each is divided by the place value of its weight within a half
  // word. `block_sums` are those of the row itself. Writes the first `columns` sums.
  void (*multiply_row)(const Packed *weights, int64_t panel, const float *terms,
                       const float *block_sums, float *to, int64_t columns);
} Int4Kernels;
DECLARE_KERNELS(Int4Kernels, int4_kernels)
