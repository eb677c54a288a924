// Fits a binding to inputs of other sizes without making it anew. From one token to the next, only
// a mask and perhaps the caches grow, so only the few steps that read them need their rules again.
#include "exec/binding.h"

typedef struct {
  Binding *binding;
  const Program *program;
  Arena *scratch;
  bool *has_changed; // By slot: its shape, or its elements if the binding knows them
} Revision;

static bool revise_inputs(Revision *revision, const Tensor *const *inputs) {
  const Program *program = revision->program;
  for (int slot = 0; slot < program->input_count + program->capture_count; slot++) {
    Tensor *bound = &revision->binding->tensors[slot];
    if ((bound->kind == KIND_TENSOR) != (inputs[slot]->kind == KIND_TENSOR)) return false;
    if (bound->kind != KIND_TENSOR || can_hold(bound, inputs[slot])) continue;
    if (bound->type != inputs[slot]->type) return false;
    *bound = *inputs[slot];
    revision->has_changed[slot] = true;
  }
  return true;
}

// The step on tensors of its own, since the binding's still point at the last run's elements.
static bool shape_apart(const Revision *revision, const Step *step, Arena *arena,
                        BoundStep *apart) {
  const Binding *binding = revision->binding;
  const int output_count = step->operation.node->output_count;
  *apart = (BoundStep){.step = step,
                       .inputs = NEW_ARRAY(arena, const Tensor *, step->read_count),
                       .outputs = NEW_ARRAY(arena, Tensor *, output_count),
                       .input_count = step->operation.node->input_count,
                       .output_count = output_count};
  for (int i = 0; i < step->read_count; i++) {
    if (step->reads[i] == NO_SLOT) continue;
    const Tensor *input = &binding->tensors[step->reads[i]];
    if (binding->knowledge[step->reads[i]] != KNOWN_FULLY) {
      Tensor *shape = arena_copy(arena, input, sizeof *input);
      shape->data = NULL;
      input = shape;
    }
    apart->inputs[i] = input;
  }
  for (int i = 0; i < output_count; i++)
    if (step->writes[i] != NO_SLOT) apart->outputs[i] = NEW(arena, Tensor);
  Status status =
      operation_shape(&step->operation, arena, apart->inputs, apart->outputs, &apart->shaping);
  const bool has_failed = status;
  status_free(status);
  return !has_failed;
}

static bool adopt_outputs(Revision *revision, const BoundStep *apart) {
  Binding *binding = revision->binding;
  for (int i = 0; i < apart->output_count; i++) {
    const int slot = apart->step->writes[i];
    if (slot == NO_SLOT) continue;
    const Tensor *output = apart->outputs[i];
    Tensor *bound = &binding->tensors[slot];
    if (binding->knowledge[slot] == KNOWN_FULLY ? tensor_identical(bound, output)
                                                : can_hold(bound, output))
      continue;
    if (binding->is_planned[slot]) return false;
    *bound = *output;
    revision->has_changed[slot] = true;
  }
  return true;
}

static Knowledge knowledge_of_outputs(const Binding *binding, const Step *step) {
  for (int i = 0; i < step->operation.node->output_count; i++)
    if (step->writes[i] != NO_SLOT) return binding->knowledge[step->writes[i]];
  return KNOWN_NOTHING;
}

// `bound` is NULL for a step that was folded or dropped. A deferred step stays deferred.
static bool revise_step(Revision *revision, const Step *step, BoundStep *bound) {
  Binding *binding = revision->binding;
  const Knowledge outputs = knowledge_of_outputs(binding, step);
  if (outputs == KNOWN_NOTHING) return !bound || bound->shaping.deferred;
  BoundStep apart;
  if (!shape_apart(revision, step, revision->scratch, &apart) || apart.shaping.deferred)
    return false;
  if (bound && apart.shaping.plan) shape_apart(revision, step, binding->arena, &apart);
  if (bound) bound->shaping = apart.shaping;
  if (outputs == KNOWN_FULLY) {
    if (!binding_can_fold(binding, revision->program, &apart)) return false;
    Status status = binding_fold(binding, &apart, revision->scratch);
    const bool has_failed = status;
    status_free(status);
    if (has_failed) return false;
  }
  return adopt_outputs(revision, &apart);
}

static bool reads_a_change(const Revision *revision, const Step *step) {
  for (int i = 0; i < step->read_count; i++)
    if (step->reads[i] != NO_SLOT && revision->has_changed[step->reads[i]]) return true;
  return false;
}

bool binding_revise(Binding *binding, const Program *program, const Tensor *const *inputs,
                    Arena *scratch) {
  // What a revision replaces stays in the arena, so now and then the binding is made anew.
  if (!binding->is_valid || binding->has_stages || binding->has_joins ||
      arena_used(binding->arena) > 2 * binding->first_bytes)
    return false;
  binding->is_valid = false;
  Revision revision = {binding, program, scratch,
                       NEW_ARRAY(scratch, bool, program->constants.count)};
  if (!revise_inputs(&revision, inputs)) return false;
  int next = 0;
  for (int i = 0; i < program->steps.count; i++) {
    const Step *step = &program->steps.items[i];
    const bool is_bound = next < binding->steps.count && binding->steps.items[next].step == step;
    BoundStep *bound = is_bound ? &binding->steps.items[next++] : NULL;
    if (reads_a_change(&revision, step) && !revise_step(&revision, step, bound)) return false;
  }
  return binding->is_valid = true;
}
