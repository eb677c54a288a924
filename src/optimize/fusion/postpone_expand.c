// Elementwise work on expanded tensors and scalars is done before the Expand. Exporters expand an
// attention mask to the square of the sequence's length, and then convert it in several steps.
#include "optimize/fusion/matrix_passes.h"

// Where the expanded tensor is empty, these now see elements, so they must not fail on any.
static bool cannot_fail(Rewriter *rewriter, const Node *node) {
  static const char *const op_types[] = {"Add", "Cast", "Equal", "Mul", "Not", "Sub", "Where"};
  for (int i = 0; i < COUNT_OF(op_types); i++)
    if (node_is(node, op_types[i]))
      return inference_operation(rewriter->inference, node) &&
             type_in(rewrite_fact(rewriter, node->inputs[0])->type,
                     TYPES_NUMBER | TYPE_BIT(TYPE_BOOL));
  return false;
}

// One of the Expands that make the node's operands, if they all have one shape.
static const Node *common_expand(const Node *node) {
  const Node *common = NULL;
  for (int i = 0; i < node->input_count; i++) {
    const Tensor *constant = value_constant(node->inputs[i]);
    if (constant && constant->count == 1) continue;
    const Node *expand = producer_if(node->inputs[i], "Expand");
    if (!expand || expand->graph != node->graph ||
        (common && common->inputs[1] != expand->inputs[1]))
      return NULL;
    common = expand;
  }
  return common;
}

// An operand that is expanded to the shape of the other would be broadcast to it anyway.
static Status skip_expand(Rewriter *rewriter, Node *node) {
  if (!is_arithmetic(node, "Add") && !is_arithmetic(node, "Sub") && !is_arithmetic(node, "Mul") &&
      !is_arithmetic(node, "Div"))
    return OK;
  for (int side = 0; side < node->input_count && node->input_count == 2; side++) {
    const Node *expand = producer_if(node->inputs[side], "Expand");
    const Fact *other = rewrite_fact(rewriter, node->inputs[!side]);
    const Fact *target = expand ? rewrite_fact(rewriter, expand->inputs[1]) : NULL;
    bool is_same = target && target->values && dim_is(fact_count(target), other->rank);
    for (int axis = 0; is_same && axis < other->rank; axis++)
      is_same = dim_equal(target->values[axis], other->dims[axis]);
    if (!is_same) continue;
    node_set_input(node, side, expand->inputs[0]);
    return rewrite_commit(rewriter, node);
  }
  return OK;
}

Status postpone_expands(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph) {
    const Node *expand = cannot_fail(rewriter, node) ? common_expand(node) : NULL;
    if (!expand) {
      TRY(skip_expand(rewriter, node));
      continue;
    }
    Node *small = graph_add_node(
        rewriter->graph, node,
        (NodeSpec){node->op_type, node->domain, node, node->inputs, node->input_count});
    node_copy_attributes(small, node);
    for (int i = 0; i < node->input_count; i++)
      if (node->inputs[i]->producer) node_set_input(small, i, node->inputs[i]->producer->inputs[0]);
    TRY(rewrite_commit(rewriter, small));
    Node *later = graph_add_node(
        rewriter->graph, node,
        (NodeSpec){"Expand", expand->domain, expand, INPUTS(small->outputs[0], expand->inputs[1])});
    TRY(rewrite_replace(rewriter, node->outputs[0], later));
  }
  return OK;
}
