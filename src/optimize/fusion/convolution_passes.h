// The passes behind convolution_passes, and what they share.
#pragma once

#include "optimize/pass.h"

// Makes float convolutions internal, and moves the additions and activations that follow them, or
// that follow an internal normalization, into their epilogues.
Status fuse_convolution_epilogues(Rewriter *rewriter);
// Convolves the enlarged parts of a Concat before they are enlarged.
Status postpone_resizes(Rewriter *rewriter);
// Sorts a convolution's filters so that the DepthToSpace after it moves whole pixels.
Status reorder_shuffled_filters(Rewriter *rewriter);
// Keeps the channels last from each internal convolution on, for as long as the operators allow.
Status put_channels_last(Rewriter *rewriter);
// Joins a depthwise convolution with the pointwise one before it. Of a squeeze-and-excitation block
// after it, the average joins it too, and the product joins the next pointwise convolution.
Status fuse_depthwise_blocks(Rewriter *rewriter);
// Moves the Concat, the normalization and the activation before a convolution into its prologue.
Status fuse_convolution_prologues(Rewriter *rewriter);

// Lets a convolution write ONNX's layout itself, where nothing reads its output in any other.
Status write_planar_outputs(Rewriter *rewriter);

static inline bool is_internal_convolution(const Node *node) {
  return node_is_in(node, DOMAIN_INTERNAL, "Conv") ||
         node_is_in(node, DOMAIN_INTERNAL, "ConvTranspose");
}
