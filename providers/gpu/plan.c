#include "gpu/plan.h"

#include <stdlib.h>
#include <string.h>

#include "gpu/operators/operators.h"

enum { WORKSPACE_ALIGNMENT = 256, CONSTANT_ALIGNMENT = 16 };

static size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

static const gimbal_node *current_node(const Planner *planner) {
  const gimbal_schedule *schedule = planner->schedule;
  return planner->step < (int)schedule->step_count ? schedule->steps[planner->step].node : NULL;
}

void refuse(Planner *planner, gimbal_code code, const char *reason) {
  const gimbal_node *node = current_node(planner);
  if (planner->has_failed) return;
  planner->has_failed = true;
  if (node)
    report(planner->failure, code, "%s in node \"%s\" (%s)", reason, node->name, node->op_type);
  else
    report(planner->failure, code, "%s", reason);
}

Value *planner_value(const Planner *planner, int step, const gimbal_tensor *tensor) {
  if (!tensor || !tensor->bytes || tensor->place != GIMBAL_IN_WORKSPACE) return NULL;
  for (int i = planner->value_ends[step] - 1; i >= 0; i--)
    if (planner->values[i].tensor->index == tensor->index) return &planner->values[i];
  return NULL;
}

static void *resize(Planner *planner, void *block, size_t bytes) {
  void *resized = realloc(block, bytes);
  if (!resized) refuse(planner, GIMBAL_OUT_OF_MEMORY, "the host is out of memory");
  return resized ? resized : block;
}

static size_t add_constant(Planner *planner, const gimbal_tensor *tensor) {
  Plan *plan = planner->plan;
  const size_t offset = plan->constant_bytes, bytes = round_up(tensor->bytes, CONSTANT_ALIGNMENT);
  plan->constants = resize(planner, plan->constants, offset + bytes);
  if (planner->has_failed) return 0;
  memcpy(plan->constants + offset, tensor->elements, tensor->bytes);
  memset(plan->constants + offset + tensor->bytes, 0, bytes - tensor->bytes);
  plan->constant_bytes += bytes;
  return offset;
}

void attach(Planner *planner, Launch *launch, int slot, const gimbal_tensor *tensor) {
  if (!tensor || !tensor->bytes) return;
  const Value *value = planner_value(planner, planner->step, tensor);
  launch->operands[slot] =
      (Operand){true, tensor->place, value ? (size_t)(value - planner->values) : tensor->index};
  if (tensor->place == GIMBAL_IN_SCHEDULE)
    launch->arguments.offsets[slot] = (long)add_constant(planner, tensor);
}

Launch launch_over(int64_t count) {
  return (Launch){.groups = (int)((count + THREADS - 1) / THREADS),
                  .threads = THREADS,
                  .arguments.count = (int)count};
}

static Value *operand_value(const Planner *planner, Operand operand) {
  return operand.is_used && operand.place == GIMBAL_IN_WORKSPACE ? &planner->values[operand.index]
                                                                 : NULL;
}

// Threads that share no memory can go in smaller groups, where the device needs that.
static void choose_kernel(Planner *planner, Launch *launch, KernelSource source) {
  Kernel kernel;
  planner->has_failed = !device_kernel(planner->device, source, &kernel, planner->failure);
  if (planner->has_failed) return;
  launch->kernel = kernel.handle;
  if (launch->threads <= kernel.most_threads) return;
  if (source.body == tile_source || source.support == row_source)
    refuse(planner, GIMBAL_UNSUPPORTED, "the device's work groups are too small for the kernel");
  launch->threads = kernel.most_threads;
  launch->groups = (launch->arguments.count + launch->threads - 1) / launch->threads;
}

void emit(Planner *planner, const Launch *launch, KernelSource source) {
  Plan *plan = planner->plan;
  if (plan->launch_count == planner->launch_capacity) {
    planner->launch_capacity = 2 * planner->launch_capacity + 1;
    plan->launches = resize(planner, plan->launches, planner->launch_capacity * sizeof *launch);
  }
  if (planner->has_failed || !launch->groups) return;
  Launch *added = &plan->launches[plan->launch_count];
  *added = *launch;
  added->node = current_node(planner);
  if (source.body) choose_kernel(planner, added, source);
  for (int slot = 0; slot < OPERAND_COUNT; slot++) {
    Value *value = operand_value(planner, launch->operands[slot]);
    if (value && value->first_launch < 0) value->first_launch = plan->launch_count;
    if (value) value->last_launch = plan->launch_count;
  }
  if (launch->checks_indices)
    plan->check_bytes = launch->arguments.offsets[THIRD] + sizeof(int64_t);
  plan->launch_count++;
}

static void note_reads(Planner *planner, int step, const gimbal_tensor *const *tensors,
                       size_t count) {
  for (size_t i = 0; i < count; i++) {
    Value *value = planner_value(planner, step, tensors[i]);
    if (value) value->last_step = step;
  }
}

// The copies of the outputs count as one more step.
static void find_values(Planner *planner) {
  const gimbal_schedule *schedule = planner->schedule;
  const int step_count = (int)schedule->step_count;
  int count = 0;
  for (int index = 0; index < step_count; index++) {
    const gimbal_step *step = &schedule->steps[index];
    for (size_t i = 0; i < step->node->output_count; i++)
      if (step->outputs[i] && step->outputs[i]->place == GIMBAL_IN_WORKSPACE)
        planner->values[count++] = (Value){step->outputs[i], index, index, -1, -1};
    planner->value_ends[index] = count;
    note_reads(planner, index, step->inputs, step->node->input_count);
  }
  planner->value_ends[step_count] = count;
  note_reads(planner, step_count, schedule->outputs, planner->output_count);
}

// Each value takes the first gap among those that are still needed.
static void lay_out_workspace(Planner *planner) {
  Plan *plan = planner->plan;
  Value *live = NULL; // In the order of their offsets
  for (int i = 0; i < planner->value_ends[planner->schedule->step_count]; i++) {
    Value *value = &planner->values[i], **link = &live;
    if (value->first_launch < 0) continue;
    while (*link) {
      if ((*link)->last_launch < value->first_launch) {
        *link = (*link)->next_live;
        continue;
      }
      if (value->offset + value->tensor->bytes <= (*link)->offset) break;
      value->offset = round_up((*link)->offset + (*link)->tensor->bytes, WORKSPACE_ALIGNMENT);
      link = &(*link)->next_live;
    }
    value->next_live = *link;
    *link = value;
    const size_t end = value->offset + value->tensor->bytes;
    if (end > plan->workspace_bytes) plan->workspace_bytes = end;
  }
  for (Launch *launch = plan->launches; launch < plan->launches + plan->launch_count; launch++)
    for (int slot = 0; slot < OPERAND_COUNT; slot++) {
      const Value *value = operand_value(planner, launch->operands[slot]);
      if (value) launch->arguments.offsets[slot] = (long)value->offset;
    }
}

static void check_sizes(Planner *planner, const gimbal_tensor *const *tensors, size_t count) {
  for (size_t i = 0; i < count; i++) {
    double product = 1;
    for (size_t axis = 0; tensors[i] && axis < tensors[i]->rank; axis++)
      product *= tensors[i]->shape[axis] ? (double)tensors[i]->shape[axis] : 1;
    if (product > MOST_ELEMENTS)
      refuse(planner, GIMBAL_UNSUPPORTED, "a tensor on a GPU must have fewer than 2^30 elements");
  }
}

static void plan_steps(Planner *planner) {
  const gimbal_schedule *schedule = planner->schedule;
  const int step_count = (int)schedule->step_count;
  for (planner->step = 0; planner->step < step_count; planner->step++) {
    const gimbal_step *step = &schedule->steps[planner->step];
    check_sizes(planner, step->inputs, step->node->input_count);
    check_sizes(planner, step->outputs, step->node->output_count);
  }
  check_sizes(planner, schedule->outputs, planner->output_count);
  for (planner->step = 0; planner->step < step_count && !planner->has_failed; planner->step++)
    plan_step(planner, &schedule->steps[planner->step]);

  for (size_t i = 0; i < planner->output_count && !planner->has_failed; i++) {
    const gimbal_tensor *output = schedule->outputs[i];
    gimbal_tensor home = *output;
    home.place = GIMBAL_IN_OUTPUT;
    home.index = i;
    if (output->place != home.place || output->index != home.index)
      emit_move(planner, output, &home, element_count(output), (Move){DENSE, DENSE});
  }
}

bool plan_make(Plan *plan, Device *device, const gimbal_schedule *schedule, size_t output_count,
               gimbal_failure *failure) {
  size_t value_count = 0;
  for (size_t i = 0; i < schedule->step_count; i++)
    value_count += schedule->steps[i].node->output_count;
  Planner planner = {plan, device, schedule, output_count, .failure = failure};
  planner.values = resize(&planner, NULL, (value_count + 1) * sizeof(Value));
  planner.value_ends = resize(&planner, NULL, (schedule->step_count + 1) * sizeof(int));
  if (!planner.has_failed) {
    find_values(&planner);
    plan_steps(&planner);
    lay_out_workspace(&planner);
  }
  free(planner.values);
  free(planner.value_ends);
  return !planner.has_failed;
}

void plan_free(Plan *plan) {
  free(plan->launches);
  free(plan->constants);
}
