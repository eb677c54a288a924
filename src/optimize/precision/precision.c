// Lets float16 and bfloat16 models run on the float kernels.
//
// Each node that computes on halves gets float inputs, and a Cast back after each output. The next
// node reads past that Cast, so it survives only where halves are really needed: at the graph's
// outputs, and before nodes to which the type itself matters. The model's own Casts still round.
// That changes results, so it is done at every level, as ONNX Runtime does it.
#include "optimize/pass.h"
#include "tensor/convert.h"

typedef struct {
  Rewriter *rewriter;
  int first_added; // The id of the first node that this pass made
  Map widened;     // From the id of a half value to its float twin
} Widening;

static bool is_half(Widening *pass, const Value *value) {
  return value && type_in(rewrite_fact(pass->rewriter, value)->type, TYPES_HALF);
}

// The float value that this pass rounded to make the half one, or NULL.
static Value *unrounded(const Widening *pass, const Value *half) {
  return half->producer && half->producer->id >= pass->first_added ? half->producer->inputs[0]
                                                                   : NULL;
}

static bool is_known_tensor(Widening *pass, const Value *value) {
  const Fact *fact = rewrite_fact(pass->rewriter, value);
  return fact->kind == KIND_TENSOR && fact->type != TYPE_UNKNOWN && fact->rank >= 0;
}

static bool feeds_graph_output(const Value *value) {
  FOR_EACH_USE(use, value)
    if (!use->node) return true;
  return false;
}

static bool feeds_node(const Value *value) {
  FOR_EACH_USE(use, value)
    if (use->node) return true;
  return false;
}

static bool depends_on_type(Widening *pass, const Node *node) {
  if (node_is(node, "Cast"))
    return !type_in(rewrite_fact(pass->rewriter, node->outputs[0])->type, TYPES_FLOAT);
  return node_is(node, "CastLike") || node_is(node, "BitCast") || node_is(node, "QuantizeLinear") ||
         node_is_in(node, DOMAIN_MICROSOFT, "QuantizeLinear") || node_body_count(node) > 0;
}

// A cache or a table stays as it is, unless its floats are there already.
static bool stays_half(Widening *pass, const Node *node, int index) {
  const Operator *op = inference_operation(pass->rewriter->inference, node)->op;
  return input_in(index, op->stored_inputs) && !unrounded(pass, node->inputs[index]);
}

static bool should_widen(Widening *pass, const Node *node) {
  const Operation *operation = inference_operation(pass->rewriter->inference, node);
  if (!operation || node->delegate) return false;
  bool reads_half = false, reads_float_twin = false, leaves_graph = false, goes_on = false;
  for (int i = 0; i < node->input_count; i++) {
    if (node->inputs[i] && !is_known_tensor(pass, node->inputs[i])) return false;
    if (!is_half(pass, node->inputs[i])) continue;
    if (stays_half(pass, node, i)) continue;
    reads_half = true;
    reads_float_twin |= unrounded(pass, node->inputs[i]) != NULL;
  }
  for (int i = 0; i < node->output_count; i++) {
    if (!node->outputs[i]) continue;
    if (!is_known_tensor(pass, node->outputs[i])) return false;
    leaves_graph |= is_half(pass, node->outputs[i]) && feeds_graph_output(node->outputs[i]);
    goes_on |= is_half(pass, node->outputs[i]) && feeds_node(node->outputs[i]);
  }
  if (!reads_half || depends_on_type(pass, node)) return false;
  // A node without such neighbours computes in float by itself, and only later passes would gain.
  if (pass->rewriter->options->level == LEVEL_DISABLE && !reads_float_twin && !goes_on)
    return false;
  // Halves are cheaper to move, so embedding tables and caches stay as they are.
  const Operator *op = operation->op;
  if (op->moves && op->state_inputs) return false;
  // Reductions read halves a block at a time, which saves a float copy of their whole input.
  if ((op->axes == AXES_REDUCED || op->axes == AXES_PICKED) && !reads_float_twin &&
      value_sole_reader(node->inputs[0]))
    return false;
  bool only_moves = op->moves || op->flags & (OP_VIEW | OP_READS_SHAPE) || node_is(node, "Cast");
  return !only_moves || (reads_float_twin && !leaves_graph);
}

static Node *add_cast(Widening *pass, Node *like, Node *before, Value *value, ElementType type) {
  Node *cast = graph_add_node(pass->rewriter->graph, before,
                              (NodeSpec){"Cast", .like = like, INPUTS(value)});
  node_set_integer(cast, "to", type);
  return cast;
}

// Weights stay 16-bit: their twin has only a shape, and `prepare` packs the halves.
static Value *weight_twin(Widening *pass, const Value *half) {
  Tensor *shape = NEW(pass->rewriter->options->weights, Tensor);
  *shape = tensor_shaped(TYPE_F32, half->initializer->rank, half->initializer->dims);
  Value *twin = graph_add_constant(pass->rewriter->graph, half->name, shape);
  twin->halves = half->initializer;
  return twin;
}

// Inference and the passes read the elements of small constants, and of vectors.
static bool is_large_weight(Widening *pass, const Node *node, int index) {
  enum { FEWEST_ELEMENTS = 2048 };
  const Tensor *constant = value_constant(node->inputs[index]);
  return constant && constant->rank > 1 && constant->count >= FEWEST_ELEMENTS &&
         !value_constant(node->inputs[0]) &&
         input_in(index, inference_operation(pass->rewriter->inference, node)->op->weights);
}

static Status float_twin(Widening *pass, Node *reader, Value *half, Value **twin) {
  *twin = unrounded(pass, half);
  if (!*twin) *twin = map_get_bytes(&pass->widened, &half->id, sizeof half->id);
  if (*twin) return OK;
  const Tensor *constant = value_constant(half);
  if (constant) {
    void *floats;
    *twin = rewrite_new_constant(pass->rewriter, half->name, TYPE_F32, constant->rank,
                                 constant->dims, &floats);
    convert_elements(constant->type, constant->data, 0, TYPE_F32, floats, 0, constant->count);
    if (constant->count == 1) (*twin)->halves = constant; // Patterns allow for its rounding
    model_release_pages(pass->rewriter->model, constant);
  } else {
    Node *cast = add_cast(pass, reader, reader, half, TYPE_F32);
    TRY(rewrite_commit(pass->rewriter, cast));
    *twin = cast->outputs[0];
  }
  map_set_bytes(&pass->widened, &half->id, sizeof half->id, *twin);
  return OK;
}

static Status widen_node(Widening *pass, Node *node) {
  Rewriter *rewriter = pass->rewriter;
  ElementType *types = NEW_ARRAY(rewriter->options->scratch, ElementType, node->output_count);
  for (int i = 0; i < node->output_count; i++)
    if (node->outputs[i]) types[i] = rewrite_fact(rewriter, node->outputs[i])->type;
  for (int i = 0; i < node->input_count; i++) {
    if (!is_half(pass, node->inputs[i]) || stays_half(pass, node, i)) continue;
    Value *twin;
    if (is_large_weight(pass, node, i))
      twin = weight_twin(pass, node->inputs[i]);
    else
      TRY(float_twin(pass, node, node->inputs[i], &twin));
    node_set_input(node, i, twin);
  }
  TRY(rewrite_commit(rewriter, node));
  if (node_is(node, "Cast") && types[0] == TYPE_F32)
    value_replace_uses(node->outputs[0], node->inputs[0]);
  for (int i = 0; i < node->output_count; i++) {
    Value *output = node->outputs[i];
    if (!output || rewrite_fact(rewriter, output)->type == types[i]) continue;
    Node *cast = add_cast(pass, node, node->next, output, types[i]);
    value_replace_uses(output, cast->outputs[0]);
    node_set_input(cast, 0, output);
    TRY(rewrite_commit(rewriter, cast));
  }
  return OK;
}

// It asks for no rounding. The higher levels have removed it already.
static bool casts_to_same_half(Widening *pass, const Node *node) {
  return node_is(node, "Cast") && inference_operation(pass->rewriter->inference, node) &&
         is_half(pass, node->inputs[0]) &&
         rewrite_fact(pass->rewriter, node->inputs[0])->type == node_integer(node, "to", 0);
}

static Status widen_halves(Rewriter *rewriter) {
  Widening pass = {rewriter, rewriter->model->node_limit, {rewriter->options->scratch}};
  FOR_EACH_NODE(node, rewriter->graph) {
    if (casts_to_same_half(&pass, node) && unrounded(&pass, node->inputs[0]))
      value_replace_uses(node->outputs[0], node->inputs[0]);
    else if (should_widen(&pass, node))
      TRY(widen_node(&pass, node));
  }
  return OK;
}

const Pass precision_passes[] = {{"widen halves", LEVEL_DISABLE, widen_halves}, {0}};
