// What follows a product or a convolution in its own pass, whatever the format of its operands.
#pragma once

#include "kernels/elementwise/activation.h"

// What happens to a finished sum: activation(sum + bias + residual). Nothing when zeroed.
typedef struct {
  const float *bias;     // One per column, or NULL
  const float *residual; // Shaped like C, or NULL. It may be C itself unless `accumulate` is set
  int64_t residual_stride;
  bool residual_last; // activation(sum + bias) + residual instead
  Activation activation;
} Epilogue;

// The epilogue of the block that starts at this row and column.
static inline Epilogue epilogue_at(Epilogue epilogue, int64_t row, int64_t column) {
  if (epilogue.bias) epilogue.bias += column;
  if (epilogue.residual) epilogue.residual += row * epilogue.residual_stride + column;
  return epilogue;
}
