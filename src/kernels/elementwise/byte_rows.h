// Single-threaded work on rows of 8-bit levels, and on the 32-bit sums that become them.
#pragma once

#include "kernels/elementwise/epilogue.h"

// A level stands for (level - zero) * scale. Results are rounded to even, and kept from `low` to
// `high`, which is not below it.
typedef struct {
  float scale;
  int zero, low, high;
  bool is_signed;
} ByteFormat;

static inline ByteFormat byte_format(float scale, int zero, bool is_signed) {
  return (ByteFormat){scale, zero, is_signed ? -128 : 0, is_signed ? 127 : 255, is_signed};
}

// Flipping the sign bit of a signed byte adds 128 to it.
static inline int byte_flip(bool is_signed) { return is_signed ? 128 : 0; }

typedef enum { RESULT_SUMS, RESULT_FLOATS, RESULT_BYTES } ResultKind;

// Where the sums of a product go.
typedef struct {
  ResultKind kind;
  void *data;
  int64_t stride;    // In elements, of `residual` too
  Epilogue epilogue; // Of floats. Bytes have only its bias
  ByteFormat format; // Of bytes
  // Optional. Bytes are first rounded to `format`, and then added to these to give values of
  // `total_format`.
  const uint8_t *residual;
  ByteFormat residual_format, total_format;
} IntegerResult;

// A sum becomes (sum + offset - zero * row_term) * factor + shift. The arrays have an entry for
// each column, and COLUMN_SLACK more that can be read.
enum { COLUMN_SLACK = 64 };
typedef struct {
  int32_t *offsets, *zeros; // `zeros` is NULL if they are all 0
  float *factors, *shifts;
} ColumnTerms;

// Sums that are read and written in whole vectors, and their place in the result.
typedef struct {
  int32_t *sums;
  int64_t stride, row, rows, column, columns;
  const int32_t *row_terms;
} SumBlock;

// table[pixel * taps + tap] points to the channels of a tap, for each output pixel.
typedef struct {
  const uint8_t *const *table;
  int64_t taps;
  bool is_signed;
} ByteTaps;

// Where byte `index` of a quartet lies among the four vectors that it is widened to, counting
// through them. See vector/quartets.h.
static inline int64_t zipped_place(int64_t index, int lanes) {
  return index % 16 / 4 * lanes + index / 16 * 4 + index % 4;
}

// An operation on two rows of levels.
typedef struct {
  ByteFormat formats[2], result;
  bool multiplies;
} BytePair;

typedef struct {
  void (*finish)(const SumBlock *block, const ColumnTerms *terms, const IntegerResult *result);
  // The largest of each pixel's taps, for all the channels.
  void (*maximum)(const ByteTaps *taps, int64_t pixels, int64_t channels, uint8_t *output);
  // The sum or the product.
  void (*combine)(const BytePair *pair, const uint8_t *a, const uint8_t *b, uint8_t *output,
                  int64_t count);
} ByteKernels;
DECLARE_KERNELS(ByteKernels, byte_kernels)
