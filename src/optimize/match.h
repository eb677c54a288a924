// What passes look for in a graph: small tests of nodes, and linear layers.
#pragma once

#include "optimize/pass.h"

// A MatMul or a Gemm as result = alpha * input * weights + bias.
typedef struct {
  Value *input, *weights, *bias, *result; // The bias may be NULL
  float alpha;
  bool transposed; // The weights are [columns, K]
  int64_t columns; // Set by match_linear_layer
} LinearLayer;

// Accepts NULL.
static inline bool is_matrix_product(const Node *node) {
  return node_is(node, "MatMul") || node_is(node, "Gemm");
}

// ONNX Runtime's FusedMatMul, where it leaves the batch axes alone.
static inline bool is_fused_product(const Node *node) {
  return node_is_in(node, DOMAIN_MICROSOFT, "FusedMatMul") &&
         !node_integer(node, "transBatchA", 0) && !node_integer(node, "transBatchB", 0);
}

// What the attributes alone say of such a node. Returns NULL, or why it is no linear layer.
const char *read_linear_layer(const Node *node, LinearLayer *layer);
// The same, where the weights must be a matrix of floats of a known size, and the bias one that
// absorb_bias would take.
const char *match_linear_layer(Rewriter *rewriter, const Node *node, int bias_rank,
                               LinearLayer *layer);
// If the layer has no bias, and its result is only added to a constant float for each column, takes
// that Add in. The constant may be dequantized, and have up to `bias_rank` axes.
bool absorb_bias(Rewriter *rewriter, int bias_rank, LinearLayer *layer);

// Both accept NULL.
static inline bool is_quantize(const Node *node) {
  return node_is(node, "QuantizeLinear") || node_is_in(node, DOMAIN_MICROSOFT, "QuantizeLinear");
}
static inline bool is_dequantize(const Node *node) {
  return node_is(node, "DequantizeLinear") ||
         node_is_in(node, DOMAIN_MICROSOFT, "DequantizeLinear");
}
// The DequantizeLinear that makes a float value from constants, or NULL.
Node *constant_dequantizer(Rewriter *rewriter, const Value *real);

// The node that makes `value`, if it is that standard operator, whoever else reads the value.
static inline Node *producer_if(const Value *value, const char *op_type) {
  return node_is(value->producer, op_type) ? value->producer : NULL;
}

// Whether the node is that binary operator, with NumPy's broadcasting, which came with opset 7.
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
