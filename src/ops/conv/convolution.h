// What the operators that hold a float convolution have in common.
#pragma once

#include "kernels/conv/convolution.h"
#include "ops/core/packing.h"
#include "ops/image/window.h"

// The inputs of the internal Conv, and the further ones of DepthwiseBlock.
enum {
  CONV_WEIGHTS = 1,
  CONV_BIAS,
  CONV_RESIDUAL,
  CONV_GATE,
  BLOCK_EXPANSION_WEIGHTS,
  BLOCK_EXPANSION_BIAS
};

// Those of PrologueConv. The scaling is [1 or batch, 3, channels]: centers, factors and offsets.
enum { PROLOGUE_SCALING = CONV_GATE + 1, PROLOGUE_PARTS, MOST_PROLOGUE_PARTS = 80 };

typedef struct {
  WindowAttributes window;
  Activation activation;
  bool residual_last;
  Filter filter; // Without a method unless the weights are constant
} Conv;

// The window and the activation of a fused operator, whose images always have their channels last.
void conv_parse_channels_last(ParseContext *ctx, Conv *conv);
ConvolutionShape conv_shape(const Conv *conv, const Tensor *weights, const Window *window,
                            int64_t batch);
// Packs and consumes the weights, if they are constant. `input` may be NULL.
void conv_prepare(PrepareContext *ctx, Conv *conv, const Fact *input);
// What the kernel hands to `convolve`. The tensors are of floats.
Convolution conv_job(RunContext *ctx, const Conv *conv);
// The kernel of Conv, whose state is a Conv and whose plan is a Window.
Status conv_run(RunContext *ctx, const void *state);
