// The portable passes, and what they share.
#pragma once

#include "optimize/pass.h"

Status fold_constants(Rewriter *rewriter);
Status collapse_shape_arithmetic(Rewriter *rewriter);
Status inline_branches(Rewriter *rewriter);
Status merge_common_subexpressions(Rewriter *rewriter);
Status shorten_chains(Rewriter *rewriter);
Status remove_no_ops(Rewriter *rewriter);
Status fold_affine_steps(Rewriter *rewriter);
Status fold_padding(Rewriter *rewriter);
// Like fold_affine_steps, for MatMul. It is a CPU pass, since the layout may bring the steps
// together.
Status fold_column_scales(Rewriter *rewriter);

// Whether computed constants may take this many more bytes.
bool constants_have_room(const Rewriter *rewriter, int64_t bytes);

// Whether the node's rule has seen its operands and accepted them. A body may hold nodes that fail.
static inline bool node_is_sound(Rewriter *rewriter, const Node *node) {
  return inference_operation(rewriter->inference, node) && node->outputs[0] &&
         rewrite_fact(rewriter, node->outputs[0])->rank >= 0;
}

// Its weights stay quantized, and each reader keeps its own node, for the integer kernels to find.
static inline bool node_dequantizes(const Node *node) {
  return node_is(node, "DequantizeLinear") || node_is(node, "DequantizePacked") ||
         node_is_in(node, DOMAIN_MICROSOFT, "DequantizeLinear");
}
