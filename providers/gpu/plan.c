#include "gpu/plan.h"

#include <stdlib.h>
#include <string.h>

#include "gpu/operators/operators.h"

static const char TOO_MANY_ELEMENTS[] = "a tensor on a GPU must have fewer than 2^30 elements";

// A tensor that the schedule does not have. The indices of these count down from SIZE_MAX.
typedef struct Temporary {
  gimbal_tensor tensor;
  int64_t count;
  Value value;
  void *weight;    // If it is a rearranged weight
  Value *original; // If it is an alias
  struct Temporary *next;
} Temporary;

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

static Temporary *find_temporary(const Planner *planner, const gimbal_tensor *tensor) {
  Temporary *temporary = tensor->index > SIZE_MAX / 2 ? planner->temporaries : NULL;
  while (temporary && temporary->tensor.index != tensor->index)
    temporary = temporary->next;
  return temporary;
}

Value *planner_value(const Planner *planner, int step, const gimbal_tensor *tensor) {
  if (!tensor || !tensor->bytes || tensor->place != GIMBAL_IN_WORKSPACE) return NULL;
  Temporary *temporary = find_temporary(planner, tensor);
  if (temporary) return &temporary->value;
  for (int i = planner->value_ends[step] - 1; i >= 0; i--)
    if (planner->values[i].tensor->index == tensor->index) return &planner->values[i];
  return NULL;
}

static void *resize(Planner *planner, void *block, size_t bytes) {
  void *resized = realloc(block, bytes);
  if (!resized) refuse(planner, GIMBAL_OUT_OF_MEMORY, "the host is out of memory");
  return resized ? resized : block;
}

// Every layer of a model may read the same large mask.
static size_t add_constant(Planner *planner, const gimbal_tensor *tensor) {
  Plan *plan = planner->plan;
  const size_t offset = plan->constant_bytes, bytes = round_up(tensor->bytes, TENSOR_ALIGNMENT);
  for (int i = 0; i < planner->constant_count; i++) {
    const size_t start = planner->constant_starts[i];
    if (start + bytes <= offset &&
        !memcmp(plan->constants + start, tensor->elements, tensor->bytes))
      return start;
  }
  planner->constant_starts =
      resize(planner, planner->constant_starts, (planner->constant_count + 1) * sizeof offset);
  plan->constants = resize(planner, plan->constants, offset + bytes);
  if (planner->has_failed) return 0;
  memcpy(plan->constants + offset, tensor->elements, tensor->bytes);
  memset(plan->constants + offset + tensor->bytes, 0, bytes - tensor->bytes);
  plan->constant_bytes += bytes;
  planner->constant_starts[planner->constant_count++] = offset;
  return offset;
}

gimbal_tensor add_temporary(Planner *planner, gimbal_type type, int64_t count) {
  if (count > MOST_ELEMENTS) refuse(planner, GIMBAL_UNSUPPORTED, TOO_MANY_ELEMENTS);
  Temporary *last = planner->temporaries,
            *added = planner->has_failed ? NULL : resize(planner, NULL, sizeof *added);
  if (!added) return (gimbal_tensor){type};
  *added = (Temporary){.tensor = {.type = type,
                                  .rank = 1,
                                  .shape = &added->count,
                                  .bytes = count * element_size(type),
                                  .place = GIMBAL_IN_WORKSPACE,
                                  .index = last ? last->tensor.index - 1 : SIZE_MAX},
                       .count = count,
                       .value = {&added->tensor, .step = -1},
                       .next = last};
  planner->temporaries = added;
  return added->tensor;
}

gimbal_tensor add_alias(Planner *planner, Value *value) {
  const gimbal_tensor alias =
      add_temporary(planner, value->tensor->type, element_count(value->tensor));
  if (alias.bytes) planner->temporaries->original = value;
  return alias;
}

gimbal_tensor rearrange(Planner *planner, const gimbal_tensor *tensor, Move move) {
  gimbal_tensor copy = add_temporary(planner, tensor->type, element_count(tensor));
  Kernel kernel;
  if (tensor->place != GIMBAL_IN_WEIGHT || !copy.bytes) {
    emit_move(planner, tensor, &copy, element_count(tensor), move);
    return copy;
  }
  copy.place = GIMBAL_IN_WEIGHT;
  planner->has_failed =
      !device_kernel(planner->device, move_kernel(tensor->type), &kernel, planner->failure) ||
      !weights_rearrange(planner->weights, planner->stream, kernel, tensor, &move,
                         &planner->temporaries->weight, planner->failure);
  return copy;
}

static Operand find_operand(const Planner *planner, const gimbal_tensor *tensor) {
  const Temporary *temporary = find_temporary(planner, tensor);
  switch (tensor->place) {
  case GIMBAL_IN_INPUT: return (Operand){IN_PORT, .port = tensor->index};
  case GIMBAL_IN_OUTPUT: return (Operand){IN_PORT, .port = planner->input_count + tensor->index};
  case GIMBAL_IN_WORKSPACE:
    if (temporary && temporary->original)
      return (Operand){IN_WORKSPACE, .value = temporary->original};
    return (Operand){IN_WORKSPACE, .value = planner_value(planner, planner->step, tensor)};
  case GIMBAL_IN_WEIGHT:
    return (Operand){IN_WEIGHT, .weight = temporary ? temporary->weight
                                                    : planner->weights->buffers[tensor->index]};
  default: return (Operand){IN_CONSTANTS};
  }
}

void attach(Planner *planner, Launch *launch, int slot, const gimbal_tensor *tensor) {
  if (!tensor || !tensor->bytes) return;
  const gimbal_tensor planar = in_order(planner, tensor, PLANAR);
  if (planner->has_failed) return;
  launch->operands[slot] = find_operand(planner, &planar);
  launch->operands[slot].type = tensor->type;
  launch->arguments.offsets[slot] =
      tensor->place == GIMBAL_IN_SCHEDULE ? (long)add_constant(planner, tensor) : 0;
}

void attach_check(Planner *planner, Launch *launch, int slot, Check check) {
  Plan *plan = planner->plan;
  plan->checks = resize(planner, plan->checks, (plan->check_count + 1) * sizeof check);
  if (planner->has_failed) return;
  check.node = current_node(planner);
  launch->operands[slot] = (Operand){IN_CHECKS};
  launch->arguments.offsets[slot] = (long)(plan->check_count * sizeof(int64_t));
  plan->checks[plan->check_count++] = check;
}

Launch launch_over(int64_t count) {
  return (Launch){.groups = (int)((count + THREADS - 1) / THREADS),
                  .threads = THREADS,
                  .arguments.count = (int)count};
}

static unsigned find_storage(const Launch *launch) {
  unsigned storage = 0;
  for (int slot = 0; slot < OPERAND_COUNT; slot++) {
    const gimbal_type type = launch->operands[slot].type;
    if (type == GIMBAL_FLOAT16) storage |= AS_FLOAT16 << 2 * slot;
    if (type == GIMBAL_BFLOAT16) storage |= AS_BFLOAT16 << 2 * slot;
  }
  return storage;
}

// NULL after a failure.
static Launch *add_launch(Planner *planner, const Launch *launch) {
  Plan *plan = planner->plan;
  if (plan->launch_count == planner->launch_capacity) {
    planner->launch_capacity = 2 * planner->launch_capacity + 1;
    plan->launches = resize(planner, plan->launches, planner->launch_capacity * sizeof *launch);
  }
  if (planner->has_failed) return NULL;
  for (const Operand *each = launch->operands; each < launch->operands + OPERAND_COUNT; each++)
    if (each->home == IN_WORKSPACE) each->value->last_launch = plan->launch_count;
  plan->launches[plan->launch_count] = *launch;
  return &plan->launches[plan->launch_count++];
}

// Threads that share no memory can go in smaller groups, where the device needs that.
void emit(Planner *planner, const Launch *launch, KernelSource source) {
  Launch *added = launch->groups ? add_launch(planner, launch) : NULL;
  if (!added) return;
  Kernel kernel;
  if (source.body != move_source && source.body != gather_source)
    source.storage = find_storage(launch);
  planner->has_failed = !device_kernel(planner->device, source, &kernel, planner->failure);
  if (planner->has_failed) return;
  added->kernel = kernel.handle;
  if (added->threads <= kernel.most_threads) return;
  if (added->shares_memory)
    refuse(planner, GIMBAL_UNSUPPORTED, "the device's work groups are too small for the kernel");
  added->threads = kernel.most_threads;
  added->groups = (added->arguments.count + added->threads - 1) / added->threads;
}

void emit_routine(Planner *planner, const Launch *launch, Routine *routine) {
  Launch *added = add_launch(planner, launch);
  if (added)
    added->routine = routine;
  else if (routine->release)
    routine->release(routine);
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
        planner->values[count++] = (Value){step->outputs[i], index, index};
    planner->value_ends[index] = count;
    note_reads(planner, index, step->inputs, step->node->input_count);
  }
  planner->value_ends[step_count] = count;
  note_reads(planner, step_count, schedule->outputs, planner->output_count);
}

// Takes the first gap among the values that this launch or a later one needs. Those are listed in
// the order of their offsets.
static void place_value(Plan *plan, Value **link, Value *value, int launch) {
  while (*link) {
    if ((*link)->last_launch < launch) {
      *link = (*link)->next_live;
      continue;
    }
    if (value->offset + value->tensor->bytes <= (*link)->offset) break;
    value->offset = round_up((*link)->offset + (*link)->tensor->bytes, WORKSPACE_ALIGNMENT);
    link = &(*link)->next_live;
  }
  value->is_placed = true;
  value->next_live = *link;
  *link = value;
  const size_t end = value->offset + value->tensor->bytes;
  if (end > plan->workspace_bytes) plan->workspace_bytes = end;
}

static void lay_out_workspace(Plan *plan) {
  Value *live = NULL;
  for (int index = 0; index < plan->launch_count; index++)
    for (int slot = 0; slot < OPERAND_COUNT; slot++) {
      Launch *launch = &plan->launches[index];
      if (launch->operands[slot].home != IN_WORKSPACE) continue;
      Value *value = launch->operands[slot].value;
      if (!value->is_placed) place_value(plan, &live, value, index);
      launch->arguments.offsets[slot] += (long)value->offset;
    }
}

static void check_sizes(Planner *planner, const gimbal_tensor *const *tensors, size_t count) {
  for (size_t i = 0; i < count; i++) {
    double product = 1;
    for (size_t axis = 0; tensors[i] && axis < tensors[i]->rank; axis++)
      product *= tensors[i]->shape[axis] ? (double)tensors[i]->shape[axis] : 1;
    if (product > MOST_ELEMENTS) refuse(planner, GIMBAL_UNSUPPORTED, TOO_MANY_ELEMENTS);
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

bool plan_make(Planner *planner) {
  const gimbal_schedule *schedule = planner->schedule;
  size_t value_count = 0;
  for (size_t i = 0; i < schedule->step_count; i++)
    value_count += schedule->steps[i].node->output_count;
  planner->values = resize(planner, NULL, (value_count + 1) * sizeof(Value));
  planner->value_ends = resize(planner, NULL, (schedule->step_count + 1) * sizeof(int));
  if (!planner->has_failed) find_values(planner);
  gimbal_schedule *widened = planner->has_failed ? NULL : keep_floats(planner);
  if (!widened) refuse(planner, GIMBAL_OUT_OF_MEMORY, "the host is out of memory");
  if (widened) {
    planner->schedule = widened;
    find_values(planner);
    plan_steps(planner);
    lay_out_workspace(planner->plan);
  }
  for (Temporary *temporary = planner->temporaries, *next; temporary; temporary = next) {
    next = temporary->next;
    free(temporary);
  }
  free(widened);
  free(planner->constant_starts);
  free(planner->values);
  free(planner->value_ends);
  return !planner->has_failed;
}

void plan_free(Plan *plan) {
  for (int i = 0; i < plan->launch_count; i++) {
    Routine *routine = plan->launches[i].routine;
    if (routine && routine->release) routine->release(routine);
  }
  free(plan->launches);
  free(plan->checks);
  free(plan->constants);
}
