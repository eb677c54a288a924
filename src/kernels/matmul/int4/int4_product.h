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
  INT4_WORDS,  // [panel][word][column], padded to whole chunks
  INT4_SCALES, // [panel][block][column]
  INT4_ZEROS,  // The same, or absent
};

// Scales and zero points are stored in the smallest of these that holds them all exactly. Those of
// a model that was trained in 16 bits mostly fit in 16, which is a tenth less to read.
typedef enum { STORED_BYTE, STORED_BF16, STORED_F16, STORED_F32 } StoredType;

static inline int stored_size(StoredType type) {
  return type == STORED_F32 ? 4 : type == STORED_BYTE ? 1 : 2;
}

typedef struct {
  int64_t block, blocks, words_per_column;
  int32_t bits, has_codebook;
  StoredType scale_type, zero_type;
  float zero, codebook[16];
} Int4Format;

// The kernels that read the words as they are take A in chunks of so many terms, which lie within
// one block. Its rows are loaded as [tile][chunk][row of the tile].
enum { CHUNK_TERMS = 32 };

// Each term is divided by the place value of its weight within a half word.
typedef struct {
  float terms[CHUNK_TERMS];
  float negated_sum; // Of the terms as they were
} FloatChunk;

// The terms are rounded to `step` times a byte, and ordered by their weights' place within a byte.
typedef struct {
  int8_t terms[CHUNK_TERMS];
  float step;
  float sum;      // Of the bytes
  int32_t offset; // What the zero point, if all are the same, adds to their product
} RoundedChunk;

typedef struct {
  // Fills chunks that lie `tile_rows` apart. False if the row would come out wrong.
  bool (*load)(const Int4Format *format, const float *row, int64_t depth, void *chunks);
  // Optional: rearranges the chunks of all the rows, once they are loaded.
  void (*pair_rows)(void *chunks, int64_t rows, int64_t chunks_per_row);
  void (*multiply)(const Packed *weights, int64_t first_panel, const void *chunks,
                   const GemmBlock *block);
  int chunk_size, tile_rows;
} ChunkKernels;
DECLARE_KERNELS(ChunkKernels, float_chunk_kernels)
DECLARE_KERNELS(ChunkKernels, rounded_chunk_kernels)
DECLARE_KERNELS(ChunkKernels, native_chunk_kernels) // The same, with dot-product instructions

typedef struct {
  // Writes `count` terms of a panel from `first` on, as the float product reads them.
  void (*expand)(const Packed *weights, int64_t panel, int64_t first, int64_t count, float *to);
  // Writes whole vectors of values in that type; or without `to`, says whether it holds them.
  bool (*store)(const float *values, int64_t count, StoredType type, void *to);
} Int4Kernels;
DECLARE_KERNELS(Int4Kernels, int4_kernels)
