// Elementwise arithmetic on floats, on the calling thread. The output may be an input.
#pragma once

#include "kernels/vector/isa.h"

#include <stdint.h>

typedef enum {
  BINARY_ADD,
  BINARY_SUBTRACT,
  BINARY_MULTIPLY,
  BINARY_DIVIDE,
  BINARY_MINIMUM, // NaN if either is
  BINARY_MAXIMUM,
  BINARY_LEAKY, // a < 0 ? a * b : a
} BinaryKind;

// Element (row, column) is at data[row * row_stride + column * step], and `step` is 0 or 1.
typedef struct {
  const void *data;
  int64_t row_stride, step;
} Operand;

typedef enum {
  UNARY_NEGATE,
  UNARY_ABSOLUTE,
  UNARY_SIGN,
  UNARY_FLOOR,
  UNARY_CEILING,
  UNARY_ROUND, // Ties to even
  UNARY_RECIPROCAL,
  UNARY_SQUARE_ROOT,
  UNARY_EXP,
  UNARY_EXPM1,
  UNARY_LOG,
  UNARY_LOG1P,
  UNARY_ERF,
  UNARY_SINE,
  UNARY_COSINE,
  UNARY_ARCSINE,
  UNARY_ARCCOSINE,
  UNARY_ARCTANGENT,
  UNARY_SOFTPLUS,
  UNARY_SOFTSIGN,
  UNARY_MISH,
  UNARY_ELU,       // x < 0 ? alpha * expm1(x) : beta * x
  UNARY_CELU,      // x < 0 ? alpha * expm1(x / alpha) : x, for a positive alpha
  UNARY_THRESHOLD, // x > alpha ? x : 0
  UNARY_KIND_COUNT,
} UnaryKind;

typedef struct {
  // The output is dense. At least one operand has a step of 1.
  void (*binary)(BinaryKind kind, const Operand *a, const Operand *b, float *to, int64_t rows,
                 int64_t columns);
  void (*unary)(UnaryKind kind, float alpha, float beta, const float *from, float *to,
                int64_t count);
} ArithmeticKernels;
DECLARE_KERNELS(ArithmeticKernels, arithmetic_kernels)
