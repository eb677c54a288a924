// Bounds the magnitude of each value in a partition, and chooses those that must be watched.
#include <float.h>
#include <math.h>

#include "ops/core/operator.h"
#include "partition/screen.h"

// What stands for the number of elements in a sum along an open axis.
#define MOST_TERMS 0x1p24

static const Fact *fact_of(const Partitioner *partitioner, const Value *value) {
  return inference_fact(partitioner->inference, value);
}

static bool is_real(const Partitioner *partitioner, const Value *value) {
  return type_in(fact_of(partitioner, value)->type, TYPES_FLOAT);
}

static bool is_mask(const Partitioner *partitioner, const Value *value) {
  return value && value->id < partitioner->mask_count && partitioner->is_mask[value->id];
}

static bool passes_mask(const Node *reader, const bool *masks) {
  if (!reader) return false;
  if (node_is(reader, "Softmax") || node_is(reader, "Shape")) return true;
  return (node_is(reader, "Add") || node_arithmetic(reader) == DOES_SELECT) &&
         reader->output_count == 1 && masks[reader->outputs[0]->id];
}

static void mark_masks(Value *const *values, int count, bool *masks) {
  for (int i = 0; i < count; i++) {
    if (!values[i]) continue;
    masks[values[i]->id] = true;
    FOR_EACH_USE(use, values[i])
      masks[values[i]->id] &= passes_mask(use->node, masks);
  }
}

const bool *find_masks(const Partitioner *partitioner) {
  const Graph *graph = partitioner->model->graph;
  bool *masks = NEW_ARRAY(partitioner->options->scratch, bool, partitioner->model->value_limit);
  for (const Node *node = graph->last; node; node = node->previous)
    mark_masks(node->outputs, node->output_count, masks);
  mark_masks(graph->inputs.items, graph->inputs.count, masks);
  return masks;
}

static bool takes_indices(const Node *node) {
  return node_is(node, "Gather") || node_is(node, "GatherElements");
}

static bool has_subnormals(const Tensor *constant) {
  for (int64_t i = 0; constant->type == TYPE_F32 && i < constant->count; i++)
    if (fpclassify(((const LooseFloat *)constant->data)[i]) == FP_SUBNORMAL) return true;
  return false;
}

// Trained layers often have subnormal weights, which are lost in their sums' rounding.
static bool is_layer(const Node *node) {
  return node_arithmetic(node) == DOES_PRODUCT || node_arithmetic(node) == DOES_NORMALIZE ||
         node_is(node, "BatchNormalization");
}

const char *find_unusual_constant(const Partitioner *partitioner, const Node *node) {
  const bool may_be_huge = is_mask(partitioner, node_output(node, 0)) || node_is(node, "Clip");
  for (int i = 0; i < node->input_count; i++) {
    const Tensor *constant = value_constant(node->inputs[i]);
    // A slice's bounds are clamped, which does no harm.
    if (!constant || (i && node_is(node, "Slice"))) continue;
    if (!is_within(constant, may_be_huge ? FLT_MAX : MOST_ORDINARY))
      return "a constant is huge, not finite, or needs more than 32 bits";
    if (!is_layer(node) && has_subnormals(constant)) return "a constant is subnormal";
    if (i && takes_indices(node) && tensor_bytes(constant) > SMALL_WEIGHT_BYTES)
      return "its constant indices are too many to check in each run";
  }
  return NULL;
}

typedef struct {
  const Partitioner *partitioner;
  Arena *scratch;
  Map bounds; // From a value's id to its Bound
  CheckList checks;
} Planner;

typedef struct {
  double magnitude;
  bool is_checked;
  bool is_plain_size; // Shape arithmetic that only picks and joins sizes
} Bound;

static Bound *bound_of(Planner *planner, const Value *value) {
  Bound *bound = map_get_bytes(&planner->bounds, &value->id, sizeof value->id);
  if (bound) return bound;
  bound = NEW(planner->scratch, Bound);
  const Tensor *constant = value_constant(value);
  if (constant) *bound = (Bound){largest_magnitude(constant), true, true};
  if (!is_real(planner->partitioner, value))
    bound->magnitude = fact_of(planner->partitioner, value)->type == TYPE_BOOL ? 1 : 0x1p31;
  map_set_bytes(&planner->bounds, &value->id, sizeof value->id, bound);
  return bound;
}

static void check(Planner *planner, Value *value) {
  Bound *bound = value ? bound_of(planner, value) : NULL;
  if (!bound || bound->is_checked) return;
  const float limit = is_mask(planner->partitioner, value) ? FLT_MAX : MOST_ORDINARY;
  PUSH(planner->scratch, planner->checks, (Check){value, limit});
  bound->is_checked = true;
  if (is_real(planner->partitioner, value)) bound->magnitude = limit;
}

static double magnitude(Planner *planner, const Node *node, int input) {
  const Value *value = node_input(node, input);
  return value ? bound_of(planner, value)->magnitude : 0;
}

// The largest or the sum of the magnitudes of the inputs that hold data, not axes or sizes.
static double combine_inputs(Planner *planner, const Node *node, bool adds) {
  double result = magnitude(planner, node, 0);
  for (int i = 1; i < node->input_count; i++) {
    if (!node->inputs[i] || !is_real(planner->partitioner, node->inputs[i])) continue;
    const double next = magnitude(planner, node, i);
    result = adds ? result + next : fmax(result, next);
  }
  return result;
}

// No sum has more terms than an operand has elements.
static double count_terms(const Planner *planner, const Node *node, int input) {
  const Dim count = fact_count(fact_of(planner->partitioner, node->inputs[input]));
  return dim_is_integer(count) ? (double)count.value : MOST_TERMS;
}

static double product_depth(const Planner *planner, const Node *node) {
  const Fact *right = fact_of(planner->partitioner, node->inputs[1]);
  const Dim depth = node_is(node, "Conv")     ? dim_product(right->dims, 1, right->rank)
                    : node_is(node, "MatMul") ? right->dims[max_i64(right->rank - 2, 0)]
                                              : fact_count(right);
  return dim_is_integer(depth) ? (double)depth.value : MOST_TERMS;
}

// Factors such as alpha and beta.
static double attribute_gain(const Node *node) {
  double gain = 1;
  for (int i = 0; i < node->attribute_count; i++)
    if (node->attributes[i].kind == ATTRIBUTE_FLOAT) gain *= 1 + fabsf(node->attributes[i].real);
  return gain;
}

// The smallest element of a float32 constant; for any other operand, minus infinity.
static double least_element(const Value *value) {
  const Tensor *constant = value_constant(value);
  if (!constant || constant->type != TYPE_F32) return -INFINITY;
  double least = INFINITY;
  for (int64_t i = 0; i < constant->count; i++)
    least = fmin(least, ((const LooseFloat *)constant->data)[i]);
  return least;
}

static double bound_power(Planner *planner, const Node *node) {
  const double exponent = least_element(node->inputs[1]);
  const bool is_whole = exponent == magnitude(planner, node, 1) && exponent == floor(exponent);
  return is_whole ? pow(magnitude(planner, node, 0), exponent) : INFINITY;
}

static double bound_batch_normalization(Planner *planner, const Node *node) {
  const double variance = least_element(node->inputs[4]) + node_real(node, "epsilon", 1e-5f);
  if (!(variance > 0)) return INFINITY;
  return (magnitude(planner, node, 0) + magnitude(planner, node, 3)) / sqrt(variance) *
             magnitude(planner, node, 1) +
         magnitude(planner, node, 2);
}

static double bound_normalization(Planner *planner, const Node *node) {
  const double input = magnitude(planner, node, 0), terms = count_terms(planner, node, 0);
  if (4 * input * input * terms > FLT_MAX || !(node_real(node, "epsilon", 1) >= FLT_MIN))
    return INFINITY;
  return sqrt(terms) * magnitude(planner, node, 1) + magnitude(planner, node, 2);
}

static double bound_selection(Planner *planner, const Node *node) {
  if (node_is(node, "Clip") && node_input(node, 1) && node_input(node, 2))
    return fmax(magnitude(planner, node, 1), magnitude(planner, node, 2));
  return combine_inputs(planner, node, false);
}

// Infinite if the node may overflow on the way, or leave its domain.
static double bound_results(Planner *planner, const Node *node) {
  const double first = magnitude(planner, node, 0), second = magnitude(planner, node, 1);
  if (node_is(node, "BatchNormalization")) return bound_batch_normalization(planner, node);
  switch (node_arithmetic(node)) {
  case DOES_SELECT: return bound_selection(planner, node);
  case DOES_STEP: return first + 1;
  case DOES_ADD: return combine_inputs(planner, node, true);
  case DOES_MULTIPLY: return fmax(first, 1) * fmax(second, 1);
  case DOES_DIVIDE:
    return least_element(node->inputs[1]) > 0 ? fmax(first, 1) / least_element(node->inputs[1])
                                              : INFINITY;
  case DOES_POWER: return bound_power(planner, node);
  case DOES_SUM: return combine_inputs(planner, node, true) * count_terms(planner, node, 0);
  case DOES_PRODUCT:
    return (first * second * product_depth(planner, node) + magnitude(planner, node, 2)) *
           attribute_gain(node);
  case DOES_NORMALIZE: return bound_normalization(planner, node);
  case DOES_SQUASH: return 1;
  case DOES_ACTIVATE: return 2 * (first + 1) * attribute_gain(node);
  default: return INFINITY;
  }
}

// As rounding has it: the largest float plus a little is still that float.
static bool may_overflow(double bound) { return !isfinite((float)bound); }

static void plan_arithmetic(Planner *planner, const Node *node) {
  // Its inputs are watched first, since an overflow within a node need not show in its result.
  for (int i = 0; i < node->input_count && may_overflow(bound_results(planner, node)); i++)
    if (magnitude(planner, node, i) > MOST_ORDINARY) check(planner, node->inputs[i]);
  const double bound = bound_results(planner, node);
  for (int i = 0; i < node->output_count; i++) {
    if (!node->outputs[i] || !is_real(planner->partitioner, node->outputs[i])) continue;
    bound_of(planner, node->outputs[i])->magnitude = bound;
    if (may_overflow(bound)) check(planner, node->outputs[i]);
  }
}

// The provider computes the shape arithmetic without having claimed it. So whatever goes beyond
// picking sizes is watched, and compared with the host's result.
static void plan_member(Planner *planner, const Node *node) {
  const Partitioner *partitioner = planner->partitioner;
  if (assignment_of(partitioner, node)->owner == SHAPE_ARITHMETIC) {
    bool is_plain = node_arithmetic(node) == DOES_SELECT;
    for (int i = 0; i < node->input_count && !node_is(node, "Shape"); i++)
      is_plain &= !node->inputs[i] || bound_of(planner, node->inputs[i])->is_plain_size;
    for (int i = 0; i < node->output_count; i++)
      if (node->outputs[i])
        bound_of(planner, node->outputs[i])->is_plain_size =
            is_plain && !is_real(partitioner, node->outputs[i]);
    return;
  }
  const bool makes_reals = node_output(node, 0) && is_real(partitioner, node->outputs[0]);
  for (int i = 0; i < node->input_count; i++)
    if (node->inputs[i] && is_shape_arithmetic(partitioner, node->inputs[i]) &&
        (!bound_of(planner, node->inputs[i])->is_plain_size || !makes_reals))
      check(planner, node->inputs[i]);
  if (takes_indices(node) && !is_shape_arithmetic(partitioner, node->inputs[1]))
    check(planner, node->inputs[1]);
  if (makes_reals || node->output_count > 1) plan_arithmetic(planner, node);
}

CheckList plan_checks(const Partitioner *partitioner, Arena *scratch, NodeList members,
                      ValueList inputs) {
  Planner planner = {partitioner, scratch, {scratch}};
  for (int i = 0; i < inputs.count; i++)
    check(&planner, inputs.items[i]);
  for (int i = 0; i < members.count; i++)
    plan_member(&planner, members.items[i]);
  return planner.checks;
}
