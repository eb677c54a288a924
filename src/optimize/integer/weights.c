// Quantized weights that meet floats.
#include "optimize/integer/passes.h"
#include "optimize/portable/passes.h"

#define TYPES_NARROW (TYPES_BYTE | TYPE_BIT(TYPE_U4) | TYPE_BIT(TYPE_I4))

static const Node *narrow_weights(Rewriter *rewriter, const Value *real) {
  const Node *node = constant_dequantizer(rewriter, real);
  const Tensor *levels = node ? value_constant(node->inputs[0]) : NULL;
  return levels && levels->count && type_in(levels->type, TYPES_NARROW) &&
                 value_constant(node->inputs[1])->type == TYPE_F32 &&
                 rewrite_fact(rewriter, real)->type == TYPE_F32
             ? node
             : NULL;
}

static int64_t block_size_of(const Node *dequantize) {
  return scaled_axis(dequantize) < 0 ? 0 : node_integer(dequantize, "block_size", 0);
}

static Status fuse_narrow_product(Rewriter *rewriter, Node *node) {
  LinearLayer layer;
  if (!is_matrix_product(node) || match_quantized_layer(rewriter, node, &layer)) return OK;
  skip_transpose(&layer);
  const Node *weights = narrow_weights(rewriter, layer.weights);
  if (!weights) return OK;
  // Blocks run along the sum, and other scales across it.
  const int axis = scaled_axis(weights);
  if (axis >= 0 && (axis == layer.transposed) != (block_size_of(weights) > 0)) {
    rewrite_decline(rewriter, node,
                    "its scales are neither for each column nor for blocks along K");
    return OK;
  }
  absorb_bias(rewriter, QUANTIZED_BIAS_RANK, &layer);
  Node *fused =
      graph_add_node(rewriter->graph, layer.result->producer,
                     (NodeSpec){"DequantizedMatMul", DOMAIN_INTERNAL, node,
                                INPUTS(layer.input, weights->inputs[0], weights->inputs[1],
                                       node_input(weights, 2), NULL, layer.bias)});
  node_set_integer(fused, "transB", layer.transposed);
  node_set_integer(fused, "block_size", block_size_of(weights));
  return rewrite_replace(rewriter, layer.result, fused);
}

static Status fuse_narrow_gather(Rewriter *rewriter, Node *node) {
  const Node *table = narrow_weights(rewriter, node->inputs[0]);
  if (!table || rewrite_fact(rewriter, node->outputs[0])->rank < 0) return OK;
  Node *fused = graph_add_node(rewriter->graph, node,
                               (NodeSpec){"DequantizedGather", DOMAIN_INTERNAL, node,
                                          INPUTS(table->inputs[0], node->inputs[1],
                                                 table->inputs[1], node_input(table, 2))});
  node_set_integer(fused, "gather_axis", node_integer(node, "axis", 0));
  node_set_integer(fused, "quantize_axis", max_i64(scaled_axis(table), 0));
  node_set_integer(fused, "block_size", block_size_of(table));
  return rewrite_replace(rewriter, node->outputs[0], fused);
}

Status fuse_narrow_weights(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph) {
    if (!inference_operation(rewriter->inference, node)) continue;
    TRY(node_is(node, "Gather") ? fuse_narrow_gather(rewriter, node)
                                : fuse_narrow_product(rewriter, node));
  }
  return OK;
}

Status dequantize_constants(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph) {
    Value *real = node_dequantizes(node) ? node_output(node, 0) : NULL;
    if (!real || !(constant_dequantizer(rewriter, real) || constant_unpacker(rewriter, real)))
      continue;
    const Fact *fact = rewrite_fact(rewriter, real);
    if (!constants_have_room(rewriter, type_bytes(fact->type, fact_count(fact).value))) continue;
    const Tensor *inputs[3], *output;
    for (int i = 0; i < COUNT_OF(inputs); i++)
      inputs[i] = value_constant(node_input(node, i));
    TRY(operation_evaluate(inference_operation(rewriter->inference, node),
                           rewriter->options->weights, rewriter->options->pool, inputs, &output));
    value_set_initializer(real, output);
    node_remove(node);
    rewriter->changed = true;
  }
  return OK;
}
