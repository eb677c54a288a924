#include "optimize/match.h"

Node *constant_dequantizer(Rewriter *rewriter, const Value *real) {
  Node *node = real->producer;
  const Fact *fact = rewrite_fact(rewriter, real);
  if (!is_dequantize(node) || !fact_is_concrete(fact)) return NULL;
  for (int i = 0; i < node->input_count; i++)
    if (node->inputs[i] && !value_constant(node->inputs[i])) return NULL;
  return node;
}

const char *read_linear_layer(const Node *node, LinearLayer *layer) {
  *layer = (LinearLayer){.input = node->inputs[0],
                         .weights = node->inputs[1],
                         .bias = node_input(node, 2),
                         .result = node->outputs[0],
                         .alpha = node_real(node, "alpha", 1),
                         .transposed = node_integer(node, "transB", 0) != 0};
  if (node_integer(node, "transA", 0)) return "its input is transposed";
  return layer->bias && node_real(node, "beta", 1) != 1 ? "its bias is scaled by beta" : NULL;
}

static bool is_bias(Rewriter *rewriter, const Value *value, int64_t columns, int most_rank) {
  const Fact *fact = rewrite_fact(rewriter, value);
  return (value_constant(value) || constant_dequantizer(rewriter, value)) &&
         fact->type == TYPE_F32 && fact->rank >= 1 && fact->rank <= most_rank &&
         dim_is(fact_count(fact), columns) && dim_is(fact->dims[fact->rank - 1], columns);
}

const char *match_linear_layer(Rewriter *rewriter, const Node *node, int bias_rank,
                               LinearLayer *layer) {
  const char *obstacle = read_linear_layer(node, layer);
  if (obstacle) return obstacle;
  const Fact *weights = rewrite_fact(rewriter, layer->weights);
  if (weights->rank != 2 || !fact_is_concrete(weights))
    return "its weights are not one matrix of a known size";
  if (weights->type != TYPE_F32) return "its weights are not float32";
  if (node_is(node, "Gemm")) {
    const int rank = rewrite_fact(rewriter, layer->input)->rank;
    if (node->opset < 29 ? rank != 2 : rank < 1)
      return "its input is not known to have a rank that Gemm takes";
    bias_rank = (int)min_i64(bias_rank, rank);
  }
  layer->columns = weights->dims[!layer->transposed].value;
  if (layer->bias && !is_bias(rewriter, layer->bias, layer->columns, bias_rank))
    return "its bias is not one constant for each column";
  return NULL;
}

bool absorb_bias(Rewriter *rewriter, int bias_rank, LinearLayer *layer) {
  const Node *add = value_sole_reader(layer->result);
  if (layer->bias || !is_arithmetic(add, "Add")) return false;
  Value *addend = other_operand(add, layer->result);
  if (!is_bias(rewriter, addend, layer->columns, bias_rank)) return false;
  layer->bias = addend;
  layer->result = add->outputs[0];
  return true;
}
