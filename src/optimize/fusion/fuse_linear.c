// A product with a constant matrix takes in the bias, activation and residual that follow it.
#include "ops/elementwise/fused_activation.h"
#include "optimize/fusion/matrix_passes.h"
#include "optimize/patterns/activations.h"

typedef struct {
  Value *input, *bias, *residual, *result;
  int64_t columns;
  Activation activation;
  bool residual_last;
} Linear;

static bool is_bias(const Value *value, int64_t columns, int rank) {
  const Tensor *tensor = value_constant(value);
  return tensor && tensor->type == TYPE_F32 && tensor->rank >= 1 &&
         tensor->rank <= max_i64(rank, 1) && tensor->count == columns &&
         tensor->dims[tensor->rank - 1] == columns;
}

static bool start_linear(Rewriter *rewriter, const Node *node, Linear *linear) {
  bool is_gemm = node_is(node, "Gemm");
  if (!is_gemm && !node_is(node, "MatMul")) return false;
  const Tensor *weights = value_constant(node->inputs[1]);
  if (!weights || weights->type != TYPE_F32 || weights->rank != 2) return false;
  *linear = (Linear){node->inputs[0], node_input(node, 2), .result = node->outputs[0],
                     .columns = weights->dims[!is_gemm || node_integer(node, "transB", 0) == 0]};
  if (linear->columns < 2) return false;
  if (!is_gemm) return true;
  return node_integer(node, "transA", 0) == 0 && rewrite_fact(rewriter, linear->input)->rank == 2 &&
         (!linear->bias ||
          (node_real(node, "beta", 1) == 1 && is_bias(linear->bias, linear->columns, 2)));
}

// Gemm takes only matrices, so exporters flatten its input and restore the axes afterwards.
static bool skip_reshapes(Rewriter *rewriter, Linear *linear, const Node *restore) {
  const Node *flatten = producer_if(linear->input, "Reshape");
  if (!flatten || restore->inputs[0] != linear->result || linear->residual) return false;
  const Fact *before = rewrite_fact(rewriter, flatten->inputs[0]);
  const Fact *flat = rewrite_fact(rewriter, linear->input);
  const Fact *after = rewrite_fact(rewriter, restore->outputs[0]);
  int last = before->rank - 1;
  if (flat->rank < 1 || before->rank < flat->rank || after->rank != before->rank ||
      !dim_equal(before->dims[last], flat->dims[flat->rank - 1]) ||
      !dim_is(after->dims[last], linear->columns))
    return false;
  for (int axis = 0; axis < last; axis++)
    if (!dim_equal(before->dims[axis], after->dims[axis])) return false;
  linear->input = flatten->inputs[0];
  return true;
}

static bool absorb(Rewriter *rewriter, Linear *linear, const Node *reader) {
  bool activated = linear->activation.kind != ACTIVATION_NONE;
  if (node_is(reader, "Reshape")) return skip_reshapes(rewriter, linear, reader);
  if (!is_arithmetic(reader, "Add"))
    return !activated && reader->input_count > 0 && reader->inputs[0] == linear->result &&
           rewrite_activation(rewriter, reader, &linear->activation);
  if (linear->residual) return false;
  Value *addend = other_operand(reader, linear->result);
  if (!linear->bias && !activated &&
      is_bias(addend, linear->columns, rewrite_fact(rewriter, linear->result)->rank)) {
    linear->bias = addend;
  } else {
    linear->residual = addend;
    linear->residual_last = activated;
  }
  return true;
}

Status fuse_linear(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph) {
    Linear linear;
    if (!start_linear(rewriter, node, &linear)) continue;
    for (Node *reader;
         (reader = value_sole_reader(linear.result)) && absorb(rewriter, &linear, reader);)
      linear.result = reader->outputs[0];
    if (linear.result == node->outputs[0]) continue;

    Node *fused = graph_add_node(
        rewriter->graph, linear.result->producer,
        (NodeSpec){"Linear", DOMAIN_INTERNAL, node,
                   INPUTS(linear.input, node->inputs[1], linear.bias, linear.residual)});
    if (node_is(node, "Gemm")) {
      node_set_real(fused, "alpha", node_real(node, "alpha", 1));
      node_set_integer(fused, "transB", node_integer(node, "transB", 0) != 0);
    }
    node_set_activation(fused, linear.activation);
    node_set_integer(fused, "residual_last", linear.residual_last);
    TRY(rewrite_replace(rewriter, linear.result, fused));
  }
  return OK;
}
