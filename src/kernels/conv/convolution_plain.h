// Convolution in doubles, straight from its definition. It serves double tensors, and is what the
// fast methods are tested against.
#pragma once

#include "kernels/conv/convolution.h"

// Everything has ONNX's layout. `bias` may be NULL, and there may be no input channels.
void convolve_plainly(const ConvolutionShape *shape, const double *input, const double *weights,
                      const double *bias, double *output);
