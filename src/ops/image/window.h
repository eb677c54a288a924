// The attributes, shapes and lanes that operators with a sliding window share.
#pragma once

#include "kernels/image/window.h"
#include "ops/image/image.h"

typedef enum { PAD_EXPLICIT, PAD_SAME_UPPER, PAD_SAME_LOWER, PAD_VALID } AutoPad;

typedef struct {
  Integers kernel, strides, dilations, pads; // Absent lists have their default for every axis
  Integers output_padding, output_shape;     // Of a transposed window
  AutoPad auto_pad;
  bool pools, ceil_mode, transposed;
  int64_t groups;
  // Whether an image is [batch, spatial..., channels] instead of ONNX's [batch, channels,
  // spatial...]. The caller of parse_window sets these. Weights always have ONNX's order.
  bool input_channels_last, output_channels_last;
} WindowAttributes;

typedef enum {
  WINDOW_OF_CONVOLUTION,
  WINDOW_OF_TRANSPOSED_CONVOLUTION,
  WINDOW_OF_POOLING,
  WINDOW_OF_UNPOOLING,
  WINDOW_OF_COLUMNS, // Col2Im
} WindowKind;

// Reads the attributes that such an operator has.
void parse_window(ParseContext *ctx, WindowKind kind, WindowAttributes *attributes);

// The window over `rank` spatial axes with these sizes. Writes the output's sizes, and outside
// analysis leaves a Window as the plan. `kernel` is NULL to take it from the attributes.
Status infer_window(InferContext *ctx, const WindowAttributes *attributes, int rank,
                    const Dim *input, const Dim *kernel, Dim *output);

// The whole shape rule of a convolution of input 0 with the weights at `weights` and the optional
// bias at `bias` (-1 for none). Checks no types. Outside analysis the plan is a Window.
Status infer_convolution(InferContext *ctx, const WindowAttributes *attributes, int weights,
                         int bias, ElementType output_type);

// For `prepare`: the window of these weights, with an input and output size of 0 on the axes where
// the fact does not tell. False if the rule is going to refuse them.
bool window_for_weights(const WindowAttributes *attributes, const Fact *input,
                        const Tensor *weights, Window *window);

// The batch, and the spatial axes along which the window neither extends, strides nor pads. The
// kernel's sizes come from the input `weights`, or from the attributes if that is -1.
void lanes_of_window(Lanes *lanes, const WindowAttributes *attributes, int weights);
