// The passes behind pattern_passes and matrix_passes, and what they share.
#pragma once

#include "optimize/pass.h"

Status fuse_activation_patterns(Rewriter *rewriter);
Status fuse_normalization_patterns(Rewriter *rewriter);
Status postpone_expands(Rewriter *rewriter);
Status fuse_attention(Rewriter *rewriter);
Status fuse_linear(Rewriter *rewriter);

// The node that makes `value`, if it is that standard operator, whoever else reads the value.
static inline Node *producer_if(const Value *value, const char *op_type) {
  return node_is(value->producer, op_type) ? value->producer : NULL;
}

// The same for a binary operator with NumPy's broadcasting, which came with opset 7.
static inline bool is_arithmetic(const Node *node, const char *op_type) {
  return node_is(node, op_type) && node->opset >= 7;
}

// The input of a binary node that is not `value`.
static inline Value *other_operand(const Node *node, const Value *value) {
  return node->inputs[node->inputs[0] == value];
}

// A constant of one element that would not raise the rank of a tensor which it meets.
static inline bool scalar_within(const Value *value, int rank, double *number) {
  return rewrite_scalar(value, number) && value_constant(value)->rank <= (rank < 0 ? 0 : rank);
}
