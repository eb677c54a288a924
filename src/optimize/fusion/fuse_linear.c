// A product with a constant matrix takes in the bias, activation and residual that follow it.
#include "ops/elementwise/fused_activation.h"
#include "optimize/fusion/matrix_passes.h"
#include "optimize/patterns/activations.h"

typedef struct {
  LinearLayer layer;
  Value *residual;
  Activation activation;
  bool residual_last;
  bool is_quantized; // Its weights have 2, 4 or 8 bits
} Linear;

static bool start_quantized(Rewriter *rewriter, const Node *node, Linear *linear) {
  enum { BIAS = 5 };
  if (!node_is_in(node, DOMAIN_MICROSOFT, "MatMulNBits") &&
      !node_is_in(node, DOMAIN_MICROSOFT, "MatMulBnb4") &&
      !node_is_in(node, DOMAIN_INTERNAL, "DequantizedMatMul"))
    return false;
  const Fact *result = rewrite_fact(rewriter, node->outputs[0]);
  if (result->type != TYPE_F32 || result->rank < 1) return false;
  *linear = (Linear){.layer = {.input = node->inputs[0],
                               .bias = node_input(node, BIAS),
                               .result = node->outputs[0],
                               .columns = result->dims[result->rank - 1].value},
                     .is_quantized = true};
  return true;
}

static bool start_linear(Rewriter *rewriter, const Node *node, Linear *linear) {
  if (start_quantized(rewriter, node, linear)) return true;
  if (!is_matrix_product(node) && !is_fused_product(node)) return false;
  *linear = (Linear){0};
  const char *obstacle = value_constant(node->inputs[1])
                             ? match_linear_layer(rewriter, node, 2, &linear->layer)
                             : "its weights are not constant";
  if (!obstacle && linear->layer.columns < 2) obstacle = "it has fewer than two columns";
  return !obstacle || rewrite_decline(rewriter, node, obstacle);
}

// Gemm takes only matrices, so exporters flatten its input and restore the axes afterwards.
static bool skip_reshapes(Rewriter *rewriter, Linear *linear, const Node *restore) {
  const Node *flatten = producer_if(linear->layer.input, "Reshape");
  if (!flatten || restore->inputs[0] != linear->layer.result || linear->residual) return false;
  const Fact *before = rewrite_fact(rewriter, flatten->inputs[0]);
  const Fact *flat = rewrite_fact(rewriter, linear->layer.input);
  const Fact *after = rewrite_fact(rewriter, restore->outputs[0]);
  int last = before->rank - 1;
  if (flat->rank < 1 || before->rank < flat->rank || after->rank != before->rank ||
      !dim_equal(before->dims[last], flat->dims[flat->rank - 1]) ||
      !dim_is(after->dims[last], linear->layer.columns))
    return false;
  for (int axis = 0; axis < last; axis++)
    if (!dim_equal(before->dims[axis], after->dims[axis])) return false;
  linear->layer.input = flatten->inputs[0];
  return true;
}

static bool absorb(Rewriter *rewriter, Linear *linear, const Node *reader) {
  bool activated = linear->activation.kind != ACTIVATION_NONE;
  if (node_is(reader, "Reshape")) return skip_reshapes(rewriter, linear, reader);
  if (!is_arithmetic(reader, "Add"))
    return !activated && reader->input_count > 0 && reader->inputs[0] == linear->layer.result &&
           rewrite_activation(rewriter, reader, &linear->activation);
  if (linear->residual) return false;
  Value *addend = other_operand(reader, linear->layer.result);
  if (linear->is_quantized && !fact_same_shape(rewrite_fact(rewriter, addend),
                                               rewrite_fact(rewriter, linear->layer.result)))
    return rewrite_decline(rewriter, reader,
                           "it is not known to add a tensor of the product's shape");
  linear->residual = addend;
  linear->residual_last = activated;
  return true;
}

static void absorb_readers(Rewriter *rewriter, Linear *linear) {
  LinearLayer *layer = &linear->layer;
  for (const Node *reader; (reader = value_sole_reader(layer->result));) {
    const int rank =
        linear->is_quantized ? 1 : max_i64(rewrite_fact(rewriter, layer->result)->rank, 1);
    if (!linear->residual && !linear->activation.kind && absorb_bias(rewriter, rank, layer))
      continue;
    if (!absorb(rewriter, linear, reader)) return;
    layer->result = reader->outputs[0];
  }
  if (!linear->activation.kind) explain_shared_result(rewriter, layer->result);
}

static Node *add_fused_node(Rewriter *rewriter, Node *node, const Linear *linear) {
  const LinearLayer *layer = &linear->layer;
  if (linear->is_quantized) {
    Node *fused = graph_add_node(
        rewriter->graph, layer->result->producer,
        (NodeSpec){node->op_type, DOMAIN_INTERNAL, node,
                   INPUTS(layer->input, node->inputs[1], node->inputs[2], node_input(node, 3), NULL,
                          layer->bias, linear->residual)});
    node_copy_attributes(fused, node);
    return fused;
  }
  Node *fused = graph_add_node(
      rewriter->graph, layer->result->producer,
      (NodeSpec){"Linear", DOMAIN_INTERNAL, node,
                 INPUTS(layer->input, layer->weights, layer->bias, linear->residual)});
  node_set_real(fused, "alpha", layer->alpha);
  node_set_integer(fused, "transB", layer->transposed);
  return fused;
}

Status fuse_linear(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph) {
    Linear linear;
    if (!start_linear(rewriter, node, &linear)) continue;
    absorb_readers(rewriter, &linear);
    const LinearLayer layer = linear.layer;
    if (layer.result == node->outputs[0]) continue;

    Node *fused = add_fused_node(rewriter, node, &linear);
    node_set_activation(fused, linear.activation);
    node_set_integer(fused, "residual_last", linear.residual_last);
    TRY(rewrite_replace(rewriter, layer.result, fused));
  }
  return OK;
}
