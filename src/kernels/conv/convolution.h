// Float convolution and its transpose, in any number of dimensions, on the pool.
//
// The kernels work on images that have their channels last. A planar image, which has ONNX's order,
// is transposed on its way in or out.
#pragma once

#include "base/arena.h"
#include "base/pool.h"
#include "kernels/image/window.h"
#include "kernels/matmul/f32/paired_product.h"

typedef struct {
  Window window;
  int64_t batch, groups;
  int64_t input_channels, output_channels; // Of all groups together; neither is zero
  bool transposed;
  double zeros; // The share of the input that is likely to be zero
} ConvolutionShape;

// Weights in the form that one method wants. They serve any batch, image size and padding.
typedef struct {
  const struct ConvolutionMethod *method;
  const float *packed;
  int64_t groups; // Small ones may have been joined
  const PairedWeights *paired;
  bool may_skip_zeros;
  int64_t model_groups;  // Before any were joined
  bool may_skip_padding; // The depthwise method's weights are finite
} Filter;

// `weights` have ONNX's order and may be misaligned. The batch and the image's sizes only guide the
// choice of a method, and are 0 where unknown.
Filter filter_pack(Pool *pool, Arena *arena, Arena *scratch, const ConvolutionShape *shape,
                   const void *weights, bool allow_winograd);

// Whether the shape gets the depthwise method, whatever the batch and the image's size.
bool is_depthwise_convolution(const ConvolutionShape *shape);

// A pointwise convolution.
typedef struct {
  int64_t channels;     // Of its input
  const float *weights; // From gemm_pack
  const float *bias;    // Or NULL
  Activation activation;
} Expansion;

// output = epilogue(input * filter). The output overlaps nothing else, and is not empty.
typedef struct {
  ConvolutionShape shape;
  Filter filter;
  const float *input;
  float *output;
  bool planar_input, planar_output;
  Epilogue epilogue; // Its residual has the output's layout, and the stride is `output_channels`
  // Optional, for the depthwise method with as many outputs as inputs and nothing planar.
  const Expansion *expansion; // Makes the input from `input`
  float *means;               // Receives the output's average for each image and channel
} Convolution;

void convolve(Pool *pool, Arena *scratch, const Convolution *convolution);
