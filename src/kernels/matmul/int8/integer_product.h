// 8-bit matrix products and convolutions, on the pool. Sums are exact on every instruction set, and
// wrap at 32 bits.
#pragma once

#include "kernels/elementwise/byte_rows.h"
#include "kernels/image/window.h"
#include "kernels/matmul/int8/integer_weights.h"

// The sums are those of (input - zero) * (weight - zero), plus `integer_bias`. As real numbers they
// are multiplied by both scales, and `bias` is added.
typedef struct {
  int64_t rows; // Of the result: for a convolution, the output pixels of all the images
  // A dense matrix, or with a window, images that have their channels last.
  const uint8_t *input;
  const Window *window;
  ByteFormat format;

  const IntegerWeights *weights;
  const uint8_t *zeros; // Of the weights' type; NULL for 0
  const float *scales;  // NULL for 1
  bool zero_per_column, scale_per_column;

  const int32_t *integer_bias; // One for each column, or NULL
  const float *bias;           // The same
  IntegerResult result;
} IntegerProduct;

void integer_multiply(Pool *pool, Arena *scratch, const IntegerProduct *product);
