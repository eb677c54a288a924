// Reductions of integers, the places of extremes, and running sums.
#include "gpu/operators/operators.h"

#include "gpu/kernels/fold_arguments.h"

enum {
  PART_LENGTH = 8 * THREADS, // Of a long row that is shared among groups
  LONGEST_RANKED = 1 << 15,  // At worst, TopK compares every pair of a row's elements
};

// Without the sharers, which `launch_fold` chooses.
static Fold fold_along(const gimbal_tensor *input, unsigned along, int how) {
  const int size = is_real(input->type) ? 0 : (int)element_size(input->type);
  const int64_t most = input->type == GIMBAL_BOOL ? 1
                       : size == 1                ? UINT8_MAX
                       : size == 4                ? INT32_MAX
                                                  : INT64_MAX;
  const int64_t neutrals[] = {
      [FOLD_PRODUCT] = 1, [FOLD_LARGEST] = size == 1 ? 0 : -1 - most, [FOLD_SMALLEST] = most};
  const Rows rows = rows_along(input, along, PLANAR);
  return (Fold){rows, how, size, .parts = 1, .part_length = rows.length, .neutral = neutrals[how]};
}

// Neighbouring threads should read neighbouring elements, if that leaves enough of them at work.
static Launch launch_fold(const Planner *planner, Fold fold, int rows) {
  const bool goes_across =
      fold.rows.elements.terms[0].stride > 1 && rows / THREADS >= planner->device->traits.units;
  fold.sharers = 1;
  while (!goes_across && fold.sharers < THREADS && 4 * fold.sharers < fold.part_length)
    fold.sharers *= 2;
  Launch launch = launch_over((int64_t)rows * fold.parts * fold.sharers);
  launch.shares_memory = true;
  launch.arguments.count = rows * fold.parts;
  *OWN_ARGUMENTS(Fold, launch.arguments) = fold;
  return launch;
}

static KernelSource fold_kernel(const char *body) {
  return (KernelSource){"", elements_source, body, fold_arguments_source};
}

// Both may be NULL.
typedef struct {
  const gimbal_tensor *values, *places;
} Extremes;

static void emit_pass(Planner *planner, Fold fold, int rows, Extremes from, Extremes to) {
  Launch launch = launch_fold(planner, fold, rows);
  attach(planner, &launch, SOURCE, from.values);
  attach(planner, &launch, SECOND, from.places);
  attach(planner, &launch, TARGET, to.values);
  attach(planner, &launch, EXTRA, to.places);
  emit(planner, &launch, fold_kernel(fold_source));
}

// A few long rows, as over a vocabulary, are folded in parts, and then those.
static void emit_fold(Planner *planner, const gimbal_step *step, Fold fold, Extremes result) {
  const gimbal_tensor *input = step->inputs[0];
  const int rows = element_count(step->outputs[0]);
  if (fold.rows.length <= 4 * PART_LENGTH || rows >= planner->device->traits.units) {
    emit_pass(planner, fold, rows, (Extremes){input}, result);
    return;
  }
  const int parts = (fold.rows.length + PART_LENGTH - 1) / PART_LENGTH;
  const gimbal_tensor values = add_temporary(planner, input->type, (int64_t)rows * parts),
                      places = add_temporary(planner, GIMBAL_INT64, (int64_t)rows * parts);
  const Extremes partial = {&values, result.places ? &places : NULL};
  Fold first = fold;
  first.parts = parts;
  first.part_length = PART_LENGTH;
  emit_pass(planner, first, rows, (Extremes){input}, partial);
  fold.rows = (Rows){parts, layout_of(&(Axis){rows, parts}, 1), DENSE};
  fold.part_length = parts;
  emit_pass(planner, fold, rows, partial, result);
}

// An entry's text is the sign of its operation.
static int find_how(const Operator *op) {
  switch (*op->text) {
  case '+': return FOLD_SUM;
  case '*': return FOLD_PRODUCT;
  case '>': return FOLD_LARGEST;
  default: return FOLD_SMALLEST;
  }
}

static void plan_reduction(Planner *planner, const gimbal_step *step, const Operator *op) {
  emit_fold(planner, step, fold_along(step->inputs[0], reduced_axes(step), find_how(op)),
            (Extremes){step->outputs[0]});
}

static void plan_position(Planner *planner, const gimbal_step *step, const Operator *op) {
  Fold fold = fold_along(step->inputs[0], 1u << axis_attribute(step, 0), find_how(op));
  fold.is_reversed = integer_attribute(step->node, "select_last_index", 0) != 0;
  if (!fold.rows.length) refuse(planner, GIMBAL_UNSUPPORTED, "an empty axis has no extreme");
  emit_fold(planner, step, fold, (Extremes){.places = step->outputs[0]});
}

static void plan_running_sum(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *input = step->inputs[0];
  const int axis = from_front(list_item(find_list(step, NULL, 1), 0, 0), input->rank);
  Fold fold = fold_along(input, 1u << axis, FOLD_SUM);
  fold.is_reversed = integer_attribute(step->node, "reverse", 0) != 0;
  fold.is_exclusive = integer_attribute(step->node, "exclusive", 0) != 0;
  Launch launch = launch_fold(planner, fold, element_count(input) / fold.rows.length);
  attach(planner, &launch, SOURCE, input);
  attach(planner, &launch, TARGET, step->outputs[0]);
  emit(planner, &launch, fold_kernel(scan_source));
}

static void plan_top(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *input = step->inputs[0], *values = step->outputs[0],
                      *places = optional_output(step, 1);
  const int axis = axis_attribute(step, -1);
  Fold fold =
      fold_along(input, 1u << axis,
                 integer_attribute(step->node, "largest", 1) ? FOLD_LARGEST : FOLD_SMALLEST);
  fold.kept = (int)(values ? values : places)->shape[axis];
  Launch launch = launch_over(element_count(input));
  *OWN_ARGUMENTS(Fold, launch.arguments) = fold;
  attach(planner, &launch, SOURCE, input);
  attach(planner, &launch, TARGET, values);
  attach(planner, &launch, EXTRA, places);
  emit(planner, &launch, fold_kernel(top_source));
}

static bool has_short_rows(const gimbal_node *node) {
  const gimbal_operand *input = node->inputs[0];
  const int64_t length = input->shape[from_front(integer_attribute(node, "axis", -1), input->rank)];
  return length >= 0 && length <= LONGEST_RANKED;
}

enum { RANKED = NUMBERS | TYPE_BIT(GIMBAL_UINT8), WHOLE = COMPUTED & ~FLOATS };

const Operator fold_operators[] = {
    {"ReduceSum", INTEGERS, plan_reduction, "+", .lists = 1 << 1},
    {"ReduceProd", INTEGERS, plan_reduction, "*", .lists = 1 << 1},
    {"ReduceMax", WHOLE, plan_reduction, ">", .lists = 1 << 1},
    {"ReduceMin", WHOLE, plan_reduction, "<", .lists = 1 << 1},
    {"ArgMax", RANKED, plan_position, ">"},
    {"ArgMin", RANKED, plan_position, "<"},
    {"CumSum", NUMBERS, plan_running_sum, .lists = 1 << 1},
    {"TopK", RANKED, plan_top, .lists = 1 << 1, .fits = has_short_rows, .may_omit_first = true},
    {0},
};
