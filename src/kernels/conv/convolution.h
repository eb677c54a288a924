// Float convolution and its transpose, in any number of dimensions, on the pool.
//
// The kernels work on images that have their channels last. A planar image, which has ONNX's order,
// is transposed on its way in or out.
#pragma once

#include "kernels/matmul/gemm.h"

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
  const Packed *weights;
  const float *packed; // Their first part
  bool may_be_sparse;  // The input is likely to have many zeros
} Filter;

// What the shape alone says of the method. The batch and the image's sizes only guide this choice,
// and are 0 where unknown.
typedef struct {
  int fastest, exact; // The second is for weights that do not suit the first
  bool may_pair, rounds;
} FilterPlan;
FilterPlan plan_filter(const ConvolutionShape *shape, bool allow_winograd);
// A product of operands that are rounded to bfloat16, if that is faster than the plan.
FilterPlan plan_with_rounding(const ConvolutionShape *shape, FilterPlan plan);

// `weights` have ONNX's order and may be misaligned. Of the shape, only the channels, the groups
// and the kernel with its strides and dilations count.
Packed pack_filter(const Packer *packer, const ConvolutionShape *shape, FilterPlan plan,
                   OperandType type, const void *weights);
Filter filter_of(const ConvolutionShape *shape, const Packed *weights);
// All three steps, for floats.
Filter filter_new(const Packer *packer, const ConvolutionShape *shape, const void *weights,
                  bool allow_winograd);

// Whether the shape gets the depthwise method, whatever the batch and the image's size.
bool is_depthwise_convolution(const ConvolutionShape *shape);

// A pointwise convolution.
typedef struct {
  int64_t channels;     // Of its input
  const float *weights; // Panels of floats
  const float *bias;    // Or NULL
  Activation activation;
} Expansion;
// Whether one from so many channels is faster inside this depthwise convolution than before it.
bool expansion_pays(const ConvolutionShape *depthwise, int64_t channels);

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
