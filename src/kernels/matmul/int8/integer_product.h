// 8-bit matrix products and convolutions, on the pool. Sums are exact on every instruction set, and
// wrap at 32 bits.
#pragma once

#include "kernels/elementwise/byte_rows.h"
#include "kernels/image/window.h"
#include "kernels/matmul/int8/integer_weights.h"

// The sums are those of (input - zero) * (weight - zero), plus `integer_bias`. As real numbers they
// are multiplied by both scales, and go through the result's epilogue.
typedef struct IntegerProduct {
  int64_t rows; // Of the result: for a convolution, the output pixels of all the images
  // A dense matrix, or with a window, images that have their channels last.
  const uint8_t *input;
  const Window *window;
  ByteFormat format;

  const Packed *weights;
  const uint8_t *zeros; // Of the weights' type; NULL for 0
  const float *scales;  // NULL for 1
  bool zero_per_column, scale_per_column;

  const int32_t *integer_bias; // One for each column, or NULL
  IntegerResult result;
} IntegerProduct;

void integer_multiply(Pool *pool, Arena *scratch, const IntegerProduct *product);

// What its parts share.

// The zero point of the input, as an unsigned value.
static inline int input_zero(const IntegerProduct *product) {
  return product->format.zero + byte_flip(product->format.is_signed);
}
// Whether any column of the weights, as they are packed, has a zero point.
bool has_weight_zeros(const IntegerProduct *product);
// `row_shift` is what the kernel subtracts from the input's values.
ColumnTerms column_terms(Arena *scratch, const IntegerProduct *product, int row_shift);
// Copies the rows of one group from `first` on, dense, padded and unsigned whatever they came from.
void load_integer_rows(const IntegerProduct *product, int64_t group, int64_t first,
                       const IntegerRows *rows);
// For one group, and a window without a dilation along its rows, whose taps therefore follow each
// other. Points at each such row of taps of `count` pixels from `first` on: in the input, at
// `padding`, or for the pixels at its edges in `copies`, which has room for all their terms.
void point_at_tap_rows(const IntegerProduct *product, const uint8_t *padding, int64_t first,
                       int64_t count, uint8_t *copies, const void **table);
void filter_integer_depthwise(Pool *pool, Arena *scratch, const IntegerProduct *product);
