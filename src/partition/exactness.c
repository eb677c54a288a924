// Which nodes must round exactly as the CPU does.
//
// A provider may multiply by a reciprocal, fuse a product with a sum, or approximate a function.
// That moves a last bit, which is harmless until a step follows: 82 * (1 / 41) is below 2, so its
// Floor is 1. Such arithmetic stays on the CPU. Matrix products and convolutions do not: they are
// exact on whole numbers anywhere, and otherwise differ among CPUs as well.
//
// So the scores that a network's products make have no exact last bit to keep, and ranking them, as
// ArgMax does, asks nothing of the Softmax or Resize between.
#include "ops/core/operator.h"
#include "partition/state.h"

typedef enum {
  NEED_NOTHING,
  NEED_QUOTIENTS, // A matrix product lies before the step, so only whole numbers can be exact
  NEED_EVERY_BIT,
} Need;

static bool is_real(const Partitioner *partitioner, const Value *value) {
  return value && type_in(inference_fact(partitioner->inference, value)->type, TYPES_FLOAT);
}

static bool is_made_by(const Value *value, const char *op_type) {
  return value && value->producer && node_is(value->producer, op_type);
}

// Comparisons, ArgMax, casts to integers and quantization are known by their results' types.
static bool is_step(const Partitioner *partitioner, const Node *node) {
  if (node_is(node, "Shape") || node_is(node, "Size") || node_is(node, "IsNaN") ||
      node_is(node, "IsInf"))
    return false;
  for (int i = 0; i < node->output_count; i++)
    if (node->outputs[i] && !is_real(partitioner, node->outputs[i])) return true;
  return node_arithmetic(node) == DOES_STEP || node_body_count(node);
}

static Need need_of_inputs(const Partitioner *partitioner, const Node *node, Need need) {
  if (is_step(partitioner, node)) return NEED_EVERY_BIT;
  switch (node_arithmetic(node)) {
  case DOES_SELECT:
  case DOES_ADD:
  case DOES_MULTIPLY:
  case DOES_SUM: return need;
  case DOES_PRODUCT: return need ? NEED_QUOTIENTS : NEED_NOTHING;
  // A normalization that is written out has no whole quotients.
  case DOES_DIVIDE:
    return need == NEED_QUOTIENTS && is_made_by(node->inputs[1], "Sqrt") ? NEED_NOTHING : need;
  default: {
    const Operation *operation = inference_operation(partitioner->inference, node);
    const bool is_elementwise = operation && operation->op->flags & OP_ELEMENTWISE;
    return is_elementwise && need == NEED_EVERY_BIT ? need : NEED_NOTHING;
  }
  }
}

static void raise_needs(const Partitioner *partitioner, Need *needs, Value *const *values,
                        int count, Need need) {
  for (int i = 0; i < count; i++)
    if (is_real(partitioner, values[i]) && needs[values[i]->id] < need) needs[values[i]->id] = need;
}

// By node id. Only for providers that take fusions, which round in their own way as it is.
static const bool *find_rankings_of_scores(const Partitioner *partitioner, Arena *scratch) {
  bool *follows_product = NEW_ARRAY(scratch, bool, partitioner->model->node_limit);
  bool *ranks_scores = NEW_ARRAY(scratch, bool, partitioner->model->node_limit);
  if (!providers_take_fusions(partitioner->options->providers)) return ranks_scores;
  FOR_EACH_NODE(node, partitioner->model->graph) {
    bool *follows = &follows_product[node->id];
    *follows = node_arithmetic(node) == DOES_PRODUCT ||
               node_is_in(node, DOMAIN_MICROSOFT, "MatMulNBits") ||
               node_is_in(node, DOMAIN_MICROSOFT, "FusedMatMul");
    for (int i = 0; i < node->input_count; i++)
      if (is_real(partitioner, node->inputs[i]) && node->inputs[i]->producer)
        *follows |= follows_product[node->inputs[i]->producer->id];
    ranks_scores[node->id] =
        *follows && (node_is(node, "ArgMax") || node_is(node, "ArgMin") || node_is(node, "TopK"));
  }
  return ranks_scores;
}

// By node id: what the readers of its results ask of it.
static Need *find_needs(const Partitioner *partitioner, Arena *scratch) {
  Need *of_values = NEW_ARRAY(scratch, Need, partitioner->model->value_limit);
  Need *of_nodes = NEW_ARRAY(scratch, Need, partitioner->model->node_limit);
  const bool *ranks_scores = find_rankings_of_scores(partitioner, scratch);
  for (const Node *node = partitioner->model->graph->last; node; node = node->previous) {
    Need *need = &of_nodes[node->id];
    for (int i = 0; i < node->output_count; i++)
      if (node->outputs[i] && of_values[node->outputs[i]->id] > *need)
        *need = of_values[node->outputs[i]->id];
    raise_needs(partitioner, of_values, node->inputs, node->input_count,
                ranks_scores[node->id] ? *need : need_of_inputs(partitioner, node, *need));
    for (int body = 0; body < node_body_count(node); body++) {
      const ValueList captures = graph_captures(scratch, node_body(node, body));
      raise_needs(partitioner, of_values, captures.items, captures.count, NEED_EVERY_BIT);
    }
  }
  return of_nodes;
}

static bool rounds_as_cpu(const Node *node, Need need, bool follows_arithmetic) {
  const Arithmetic kind = node_arithmetic(node);
  if (need == NEED_NOTHING) return true;
  if (need == NEED_QUOTIENTS) return kind != DOES_DIVIDE || is_made_by(node->inputs[1], "Sqrt");
  // Between quantized values, the CPU multiplies integers.
  if (kind == DOES_PRODUCT)
    return !is_made_by(node->inputs[1], "DequantizeLinear") && node_real(node, "alpha", 1) == 1 &&
           node_real(node, "beta", 1) == 1;
  // One operation is rounded alike everywhere, if there is none before it to be merged with.
  if (kind == DOES_ADD || kind == DOES_MULTIPLY)
    return node->input_count <= 2 && !follows_arithmetic;
  return kind == DOES_SELECT || kind == DOES_STEP;
}

const bool *find_exact_nodes(const Partitioner *partitioner) {
  Arena *scratch = partitioner->options->scratch;
  const Need *needs = find_needs(partitioner, scratch);
  bool *is_exact = NEW_ARRAY(scratch, bool, partitioner->model->node_limit);
  bool *is_computed = NEW_ARRAY(scratch, bool, partitioner->model->node_limit);
  FOR_EACH_NODE(node, partitioner->model->graph) {
    bool follows_arithmetic = false;
    for (int i = 0; i < node->input_count; i++)
      if (is_real(partitioner, node->inputs[i]) && node->inputs[i]->producer)
        follows_arithmetic |= is_computed[node->inputs[i]->producer->id];
    is_computed[node->id] = follows_arithmetic || node_arithmetic(node) != DOES_SELECT;
    is_exact[node->id] = !rounds_as_cpu(node, needs[node->id], follows_arithmetic);
  }
  return is_exact;
}
