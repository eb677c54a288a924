// Linear quantization between floats and 8-bit integers, on the calling thread.
#pragma once

#include "kernels/vector/isa.h"

#include <stdint.h>

typedef struct {
  const float *scale, *zero; // The zero points are integers within the type's range
  bool moving;               // One pair for each element, instead of one for all
  bool is_signed;
} ByteScale;

typedef struct {
  // Divides, rounds ties to even, adds the zero point and saturates. NaN gives the lowest value.
  void (*quantize)(const ByteScale *scale, const float *from, void *to, int64_t count);
  void (*dequantize)(const ByteScale *scale, const void *from, float *to, int64_t count);
} QuantizeKernels;
DECLARE_KERNELS(QuantizeKernels, quantize_kernels)
