// Which results of a 16-bit model are kept as floats.
//
// The CPU keeps them all so, and a square or a sum that float16 cannot hold does no harm there. A
// GPU wants 16 bits for its products and copies. So floats pass only among elementwise operators,
// reductions and normalizations.
#include <stdlib.h>

#include "gpu/operators/operators.h"

static bool is_among(const Operator *op, const Operator *table) {
  while (table->name && table != op)
    table++;
  return table == op;
}

static bool takes_any_reals(const gimbal_step *step) {
  const Operator *op = find_operator(step->node);
  return is_among(op, row_operators) || is_among(op, normalization_operators) ||
         op->plan == plan_link;
}

static bool is_named(const gimbal_step *step, const char *op_types) {
  return is_listed(op_types, step->node->op_type);
}

// A vendor's product adds a layer's bias and residual by itself, in its own type.
static bool ends_layer(const Planner *planner, int index) {
  const gimbal_step *steps = planner->schedule->steps;
  if (!planner->settings->vendor->plan_product || !is_named(&steps[index], "Add")) return false;
  int first = index - 1;
  if (first > 0 && is_named(&steps[first], "Add")) first--;
  return first >= 0 && is_named(&steps[first], "MatMul Gemm") &&
         steps[first].inputs[1]->place == GIMBAL_IN_WEIGHT;
}

static void need_halves(const Planner *planner, int step, const gimbal_tensor *const *tensors,
                        size_t count) {
  for (size_t i = 0; i < count; i++) {
    Value *value = planner_value(planner, step, tensors[i]);
    if (value) value->needs_own_type = true;
  }
}

// Points the list at copies of its tensors, from `*room` on.
static const gimbal_tensor *const *widen_list(const Planner *planner, int step,
                                              const gimbal_tensor *const *tensors, size_t count,
                                              char **room) {
  const gimbal_tensor **list = (const gimbal_tensor **)*room;
  gimbal_tensor *copies = (gimbal_tensor *)(list + count);
  *room = (char *)(copies + count);
  for (size_t i = 0; i < count; i++) {
    const Value *value = planner_value(planner, step, tensors[i]);
    list[i] = tensors[i];
    if (!value || value->needs_own_type || !(TYPE_BIT(tensors[i]->type) & HALVES)) continue;
    copies[i] = *tensors[i];
    copies[i].type = GIMBAL_FLOAT;
    copies[i].bytes *= 2;
    list[i] = &copies[i];
  }
  return list;
}

gimbal_schedule *keep_floats(const Planner *planner) {
  const gimbal_schedule *schedule = planner->schedule;
  const int count = (int)schedule->step_count;
  size_t operands = 0;
  for (int index = 0; index < count; index++) {
    const gimbal_step *step = &schedule->steps[index];
    operands += step->node->input_count + step->node->output_count;
    if (takes_any_reals(step) && !ends_layer(planner, index)) continue;
    need_halves(planner, index, step->inputs, step->node->input_count);
    need_halves(planner, index, step->outputs, step->node->output_count);
  }
  need_halves(planner, count, schedule->outputs, planner->output_count);

  gimbal_schedule *copy = malloc(sizeof *copy + count * sizeof(gimbal_step) +
                                 operands * (sizeof(void *) + sizeof(gimbal_tensor)));
  if (!copy) return NULL;
  gimbal_step *steps = (gimbal_step *)(copy + 1);
  char *room = (char *)(steps + count);
  *copy = *schedule;
  copy->steps = steps;
  for (int index = 0; index < count; index++) {
    gimbal_step step = schedule->steps[index];
    step.inputs = widen_list(planner, index, step.inputs, step.node->input_count, &room);
    step.outputs = widen_list(planner, index, step.outputs, step.node->output_count, &room);
    steps[index] = step;
  }
  return copy;
}
