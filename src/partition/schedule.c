// Describes a partition to its provider for one set of input shapes: the steps that are left to
// run, and their tensors, in the structs of gimbal_provider.h.
#include "partition/state.h"

static void put(gimbal_tensor *tensor, gimbal_place place, int64_t index) {
  tensor->place = place;
  tensor->index = index;
}

static void place_weights(const Partition *partition, gimbal_tensor *tensors) {
  const Program *program = partition->program;
  for (int index = 0; index < program->steps.count; index++) {
    const Step *step = &program->steps.items[index];
    for (int i = 0; i < step->read_count; i++) {
      const Value *input = step->operation.node->inputs[i];
      // Only the weights of claimed nodes have been handed over; the rest stay with the schedule.
      if (value_constant(input) && partition->views[step->operation.node->id])
        put(&tensors[step->reads[i]], GIMBAL_IN_WEIGHT,
            (int64_t)partition->weights[input->id]->index);
    }
  }
}

static gimbal_tensor *describe_tensors(const Partition *partition, const Binding *binding) {
  const Program *program = partition->program;
  gimbal_tensor *tensors = NEW_ARRAY(binding->arena, gimbal_tensor, program->constants.count);
  for (int slot = 0; slot < program->constants.count; slot++) {
    const Tensor *tensor = &binding->tensors[slot];
    tensors[slot] = (gimbal_tensor){(gimbal_type)tensor->type,
                                    tensor->rank,
                                    tensor->dims,
                                    tensor_bytes(tensor),
                                    GIMBAL_IN_SCHEDULE,
                                    0,
                                    tensor->data};
    if (slot >= program->input_count) continue;
    put(&tensors[slot], GIMBAL_IN_INPUT, slot);
    tensors[slot].elements = NULL; // A length's may change while the schedule lasts
  }
  place_weights(partition, tensors);
  for (int i = 0; i < program->output_count; i++)
    if (binding->result_roots[i] != NO_SLOT)
      put(&tensors[binding->result_roots[i]], GIMBAL_IN_OUTPUT, i);
  for (int i = 0; i < binding->placements.count; i++)
    put(&tensors[binding->placements.items[i].slot], GIMBAL_IN_WORKSPACE,
        binding->placements.items[i].offset);
  for (int i = 0; i < binding->aliases.count; i++) {
    const gimbal_tensor *root = &tensors[binding->aliases.items[i].root];
    put(&tensors[binding->aliases.items[i].slot], root->place, (int64_t)root->index);
  }
  return tensors;
}

// The tensors of these slots, or with NULL of the first `count`.
static const gimbal_tensor *const *pick(Arena *arena, const gimbal_tensor *tensors,
                                        const int *slots, int count) {
  const gimbal_tensor **picked = NEW_ARRAY(arena, const gimbal_tensor *, count);
  for (int i = 0; i < count; i++)
    if (!slots || slots[i] != NO_SLOT) picked[i] = &tensors[slots ? slots[i] : i];
  return picked;
}

const gimbal_schedule *schedule_new(const Partition *partition, const Binding *binding) {
  Arena *arena = binding->arena;
  const Program *program = partition->program;
  const gimbal_tensor *tensors = describe_tensors(partition, binding);
  gimbal_step *steps = NEW_ARRAY(arena, gimbal_step, binding->steps.count);
  gimbal_schedule *schedule = NEW(arena, gimbal_schedule);
  *schedule = (gimbal_schedule){steps, 0, binding->planned_bytes,
                                pick(arena, tensors, NULL, program->input_count),
                                pick(arena, tensors, program->outputs, program->output_count)};
  for (int i = 0; i < binding->steps.count; i++) {
    const Step *step = binding->steps.items[i].step;
    const Node *node = step->operation.node;
    if (binding->steps.items[i].shaping.is_empty) continue;
    steps[schedule->step_count++] = (gimbal_step){
        partition->views[node->id], pick(arena, tensors, step->reads, node->input_count),
        pick(arena, tensors, step->writes, node->output_count)};
  }
  return schedule;
}
