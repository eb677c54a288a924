#include "quantize/plan.h"

#include <math.h>
#include <string.h>

#include "optimize/match.h"

// A smaller table is not worth three more nodes.
enum { SMALLEST_EMBEDDING = 4096 };

static bool is_one_of(const Node *node, const char *const *op_types) {
  while (*op_types && !node_is(node, *op_types))
    op_types++;
  return *op_types;
}

static bool is_float_weight(const Value *value, int least_rank, int most_rank) {
  const Tensor *tensor = value_constant(value);
  if (!tensor || tensor->type != TYPE_F32 || !tensor->count || tensor->rank < least_rank ||
      tensor->rank > most_rank)
    return false;
  for (int64_t i = 0; i < tensor->count; i++)
    if (!isfinite(((const LooseFloat *)tensor->data)[i])) return false;
  return true;
}

static bool is_layer(const Node *node, Method method) {
  if (node_is(node, "Gather"))
    return method != METHOD_INT4 && node_integer(node, "axis", 0) == 0 &&
           is_float_weight(node->inputs[0], 2, 2) &&
           node->inputs[0]->initializer->count >= SMALLEST_EMBEDDING;
  if (value_constant(node_input(node, 0))) return false;
  if (node_is(node, "Conv"))
    return method == METHOD_STATIC && is_float_weight(node->inputs[1], 3, MAX_RANK);
  LinearLayer layer;
  return is_matrix_product(node) && !read_linear_layer(node, &layer) && layer.alpha == 1 &&
         is_float_weight(layer.weights, 2, 2);
}

static bool is_kept(const Node *node, const QuantizeOptions *options, bool *is_found) {
  bool kept = options->is_wanted &&
              !options->is_wanted(options->user, origin_name(node->origin), node->op_type);
  for (int i = 0; i < options->kept_nodes.count; i++)
    if (!strcmp(origin_name(node->origin), options->kept_nodes.items[i])) is_found[i] = kept = true;
  return kept;
}

static bool is_graph_output(const Value *value) {
  FOR_EACH_USE(use, value)
    if (!use->node) return true;
  return false;
}

// What is rounded is the value after a Relu or a Clip, which then costs no range.
static void round_result(Plan *plan, const Node *node, int scaled_like) {
  const Value *result = node->outputs[0];
  const Node *reader = scaled_like ? NULL : value_sole_reader(result);
  if (node_is(reader, "Relu") || (node_is(reader, "Clip") && reader->inputs[0] == result))
    result = reader->outputs[0];
  if (!is_graph_output(result))
    plan->roundings[result->id] = (Rounding){scaled_like ? scaled_like : result->id, true};
}

static void consider_follower(Plan *plan, const Node *node) {
  static const char *const moving[] = {"MaxPool", "Flatten",   "Reshape", "Transpose",
                                       "Squeeze", "Unsqueeze", NULL};
  static const char *const computing[] = {
      "Add",     "Mul",         "Concat",    "AveragePool", "GlobalAveragePool",
      "Sigmoid", "HardSigmoid", "HardSwish", "LeakyRelu",   NULL};
  const bool only_moves = is_one_of(node, moving);
  if ((!only_moves && !is_one_of(node, computing)) || node->output_count != 1) return;
  for (int i = 0; i < (only_moves ? 1 : node->input_count); i++)
    if (!plan->roundings[node->inputs[i]->id].is_result) return;
  plan->roles[node->id] = ROLE_FOLLOWER;
  round_result(plan, node, only_moves ? plan->roundings[node->inputs[0]->id].scaled_like : 0);
}

// A product's result stays float: what follows it in a transformer is float anyway, and has
// outliers.
static void round_around_layer(Plan *plan, const Node *node) {
  if (node_is(node, "Gather")) return;
  Rounding *input = &plan->roundings[node->inputs[0]->id];
  if (!input->scaled_like) input->scaled_like = node->inputs[0]->id;
  if (node_is(node, "Conv")) round_result(plan, node, 0);
}

static Status require_opset(const Model *model, Method method) {
  const int opset = model_opset(model, DOMAIN_ONNX), least = method == METHOD_DYNAMIC ? 11 : 10;
  if (opset >= least || method == METHOD_INT4) return OK;
  return fail(UNSUPPORTED,
              "the model has opset %d, but this quantization needs %d or later; "
              "export it again, or raise it with onnx.version_converter",
              opset, least);
}

Status plan_create(Arena *arena, const Model *model, const QuantizeOptions *options, Plan *plan) {
  const Method method = options->method;
  TRY(require_opset(model, method));
  *plan = (Plan){method, method != METHOD_STATIC || model_opset(model, DOMAIN_ONNX) >= 13,
                 NEW_ARRAY(arena, Role, model->node_limit),
                 NEW_ARRAY(arena, Rounding, model->value_limit)};
  bool *is_found = NEW_ARRAY(arena, bool, options->kept_nodes.count), has_layer = false;
  bool is_any_layer_kept = false;
  FOR_EACH_NODE(node, model->graph) {
    if (is_kept(node, options, is_found)) {
      is_any_layer_kept = is_any_layer_kept || is_layer(node, method);
    } else if (is_layer(node, method)) {
      plan->roles[node->id] = ROLE_LAYER;
      has_layer = true;
      if (method == METHOD_STATIC) round_around_layer(plan, node);
    } else if (method == METHOD_STATIC) {
      consider_follower(plan, node);
    }
  }
  for (int i = 0; i < options->kept_nodes.count; i++)
    if (!is_found[i])
      return fail(INVALID_ARGUMENT, "there is no node \"%s\" to keep in float",
                  options->kept_nodes.items[i]);
  if (has_layer) return OK;
  if (is_any_layer_kept)
    return fail(INVALID_ARGUMENT, "there is nothing to quantize: every layer is to stay in float");
  return fail(
      UNSUPPORTED,
      "there is nothing to quantize: no MatMul%s outside control flow has constant float weights%s",
      method == METHOD_STATIC ? ", Gemm or Conv" : " or Gemm",
      method == METHOD_STATIC ? "" : "; convolutions need calibration samples");
}
