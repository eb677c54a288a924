// What the operators that sample between pixels share.
#pragma once

#include "tensor/tensor.h"

// The weight of a pixel at this distance in Keys' cubic convolution with the parameter `a`.
double cubic_weight(double distance, double a);

// Fills a tensor of any real type from doubles, which are rounded and saturated for integers.
void store_interpolated(double *values, Tensor *tensor);

// An element of an aligned tensor of floats or doubles.
static inline double sample_value(const Tensor *tensor, int64_t index) {
  return tensor->type == TYPE_F32 ? ((const float *)tensor->data)[index]
                                  : ((const double *)tensor->data)[index];
}
