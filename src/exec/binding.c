#include "exec/binding.h"

#include <string.h>

// Shapes, axes and position indices fit. Larger results would make cached bindings heavy.
enum { MOST_FOLDED_BYTES = 4096 };

bool binding_matches(const Binding *binding, const Program *program, const Tensor *const *inputs) {
  if (!binding->is_valid) return false;
  for (int i = 0; i < program->input_count + program->capture_count; i++) {
    const Tensor *bound = &binding->tensors[i], *given = inputs[i];
    if ((bound->kind == KIND_TENSOR) != (given->kind == KIND_TENSOR)) return false;
    if (given->kind == KIND_TENSOR &&
        (bound->type != given->type || !tensor_same_shape(bound, given)))
      return false;
  }
  return true;
}

int step_state_input(const Step *step, int output) {
  const Node *node = step->operation.node;
  if (!node->delegate || strcmp(node->domain, DOMAIN_INTERNAL) != 0)
    return state_input_of(step->operation.op, output);
  const Attribute *states = node_attribute(node, PARTITION_STATES);
  return states ? (int)states->integers[output] : -1;
}

BoundStep binding_connect(Binding *binding, const Step *step) {
  const int output_count = step->operation.node->output_count;
  BoundStep bound = {.step = step,
                     .inputs = NEW_ARRAY(binding->arena, const Tensor *, step->read_count),
                     .outputs = NEW_ARRAY(binding->arena, Tensor *, output_count),
                     .input_count = step->operation.node->input_count,
                     .output_count = output_count};
  for (int i = 0; i < step->read_count; i++)
    if (step->reads[i] != NO_SLOT) bound.inputs[i] = &binding->tensors[step->reads[i]];
  for (int i = 0; i < output_count; i++)
    if (step->writes[i] != NO_SLOT) bound.outputs[i] = &binding->tensors[step->writes[i]];
  return bound;
}

static Knowledge least_known_input(const Binding *binding, const Step *step) {
  Knowledge least = KNOWN_FULLY;
  for (int i = 0; i < step->read_count; i++)
    if (step->reads[i] != NO_SLOT && binding->knowledge[step->reads[i]] > least)
      least = binding->knowledge[step->reads[i]];
  return least;
}

bool binding_can_fold(const Binding *binding, const Program *program, const BoundStep *bound) {
  const Operation *operation = &bound->step->operation;
  if (operation->op->flags & OP_READS_SHAPE) return true;
  if (least_known_input(binding, bound->step) != KNOWN_FULLY || operation->op->flags & OP_IMPURE)
    return false;
  for (int i = 0; i < operation->node->input_count; i++)
    if (bound->inputs[i] && !bound->inputs[i]->data) return false;
  for (int i = 0; i < operation->node->output_count && !program->is_delegated; i++) {
    const Tensor *output = bound->outputs[i];
    // A string could be passed on to where it would outlive the binding.
    if (output && (output->type == TYPE_STRING || tensor_bytes(output) > MOST_FOLDED_BYTES))
      return false;
  }
  return true;
}

Status binding_fold(Binding *binding, const BoundStep *bound, Arena *scratch) {
  const Operation *operation = &bound->step->operation;
  RunContext ctx = {.input_count = bound->input_count,
                    .output_count = bound->output_count,
                    .inputs = bound->inputs,
                    .outputs = bound->outputs,
                    .scratch = scratch,
                    .lasting = binding->arena};
  return operation_compute(operation, &bound->shaping, &ctx);
}

static Status bind_step(Binding *binding, const Program *program, const Step *step,
                        Arena *scratch) {
  const Node *node = step->operation.node;
  BoundStep bound = binding_connect(binding, step);
  bound.shaping.deferred = true;
  if (least_known_input(binding, step) != KNOWN_NOTHING && !step->body_count)
    TRY(operation_shape(&step->operation, binding->arena, bound.inputs, bound.outputs,
                        &bound.shaping));

  Knowledge outputs = bound.shaping.deferred ? KNOWN_NOTHING : KNOWN_SHAPE;
  if (!bound.shaping.deferred && binding_can_fold(binding, program, &bound)) {
    TRY(binding_fold(binding, &bound, scratch));
    outputs = KNOWN_FULLY;
  } else {
    PUSH(binding->arena, binding->steps, bound);
  }
  for (int i = 0; i < node->output_count; i++)
    if (step->writes[i] != NO_SLOT) binding->knowledge[step->writes[i]] = outputs;
  return OK;
}

Status binding_shape(Binding *binding, const Program *program, const Tensor *const *inputs,
                     Arena *scratch) {
  const int slot_count = program->constants.count;
  binding->tensors = NEW_ARRAY(binding->arena, Tensor, slot_count);
  binding->knowledge = NEW_ARRAY(binding->arena, uint8_t, slot_count);
  for (int slot = 0; slot < slot_count; slot++)
    if (program->constants.items[slot]) binding->tensors[slot] = *program->constants.items[slot];
  for (int slot = 0; slot < program->input_count + program->capture_count; slot++) {
    binding->tensors[slot] = *inputs[slot];
    if (!program->is_delegated) binding->tensors[slot].data = NULL;
    binding->tensors[slot].device = NULL;
    binding->knowledge[slot] = inputs[slot]->kind == KIND_TENSOR ? KNOWN_SHAPE : KNOWN_NOTHING;
  }
  binding->steps.items = NEW_BUFFER(binding->arena, BoundStep, program->steps.count);
  binding->steps.capacity = program->steps.count;
  for (int i = 0; i < program->steps.count; i++) {
    const Step *step = &program->steps.items[i];
    TRY(status_in_node(bind_step(binding, program, step, scratch), step->operation.node));
  }
  return OK;
}
