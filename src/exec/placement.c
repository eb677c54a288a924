// The memory plan. A view lives wherever its root does, and a root is one of:
// a constant or an input; a result, computed straight into the caller's memory; a range of the
// planned memory; or, where its size or its lifetime is not known in advance, a block of its own.
#include <limits.h>
#include <string.h>

#include "exec/binding.h"
#include "platform/memory.h"

typedef enum { HOME_CONSTANT, HOME_INPUT, HOME_RESULT, HOME_PLANNED, HOME_BLOCK } Home;

typedef struct {
  int root;
  // Of a root:
  Home home;
  int last_use;
  int readers; // How often steps other than views read it
  int made_by; // The step that writes it
  int64_t offset;
  // In parallel mode: 1 + the step after which the slot can be read, or 0.
  int ready_after;
} SlotPlan;

typedef struct {
  int64_t begin, end;
  int owner;
} Range;

typedef struct {
  Binding *binding;
  Arena *scratch;
  SlotPlan *slots;
  LIST(Range) live; // In the order of their offsets
} Planner;

static bool is_view(const BoundStep *bound) { return bound->step->operation.op->flags & OP_VIEW; }

static SlotPlan *root_of(const Planner *planner, int slot) {
  return &planner->slots[planner->slots[slot].root];
}

static void find_roots(Planner *planner, const Program *program, bool plan_memory) {
  const Binding *binding = planner->binding;
  const int input_count = program->input_count + program->capture_count;
  for (int slot = 0; slot < program->constants.count; slot++)
    planner->slots[slot] = (SlotPlan){slot, slot < input_count ? HOME_INPUT : HOME_CONSTANT};
  for (int index = 0; index < binding->steps.count; index++) {
    const BoundStep *bound = &binding->steps.items[index];
    const Step *step = bound->step;
    for (int i = 0; i < step->read_count; i++) {
      if (step->reads[i] == NO_SLOT) continue;
      root_of(planner, step->reads[i])->last_use = index;
      root_of(planner, step->reads[i])->readers += !is_view(bound) || i > 0;
    }
    for (int i = 0; i < bound->output_count; i++) {
      if (step->writes[i] == NO_SLOT) continue;
      SlotPlan *slot = &planner->slots[step->writes[i]];
      if (is_view(bound)) slot->root = planner->slots[step->reads[0]].root;
      slot->home = !bound->shaping.deferred && plan_memory ? HOME_PLANNED : HOME_BLOCK;
      slot->last_use = slot->made_by = index;
    }
  }
}

static void find_results(Planner *planner, const Program *program) {
  Binding *binding = planner->binding;
  binding->result_roots = NEW_ARRAY(binding->arena, int, program->output_count);
  for (int i = 0; i < program->output_count; i++) {
    const int slot = program->outputs[i];
    SlotPlan *root = root_of(planner, slot);
    root->last_use = INT_MAX;
    const bool is_direct = root->home >= HOME_PLANNED && binding->knowledge[slot] == KNOWN_SHAPE &&
                           binding->tensors[slot].type != TYPE_STRING;
    binding->result_roots[i] = is_direct ? root->root : NO_SLOT;
    if (is_direct) root->home = HOME_RESULT;
  }
}

// The input of the program, or view of one, that a step may overwrite with `slot`; or NO_SLOT.
// In parallel mode an earlier step may run later, so the input can have no other reader.
static int find_overwritten(const Planner *planner, int slot, bool parallel) {
  const int index = planner->slots[slot].made_by;
  const BoundStep *bound = &planner->binding->steps.items[index];
  const Step *step = bound->step;
  int output = 0;
  while (step->writes[output] != slot)
    output++;
  const int input = step_state_input(step, output);
  if (input < 0 || input >= step->read_count || !bound->inputs[input]) return NO_SLOT;
  const SlotPlan *state = root_of(planner, step->reads[input]);
  if (state->home != HOME_INPUT || state->last_use != index || (parallel && state->readers > 1))
    return NO_SLOT;
  for (int other = 0; other < step->read_count; other++)
    if (other != input && bound->inputs[other] && root_of(planner, step->reads[other]) == state)
      return NO_SLOT;
  return step->reads[input];
}

static void find_updates(Planner *planner, const Program *program, bool parallel) {
  Binding *binding = planner->binding;
  for (int i = 0; i < program->output_count; i++) {
    const SlotPlan *result = root_of(planner, program->outputs[i]);
    // Of two outputs that are one tensor, the second is a copy of the first.
    const bool is_copy = result->home == HOME_RESULT && binding->result_roots[i] == NO_SLOT;
    if (result->home < HOME_RESULT || is_copy) continue;
    const int before = find_overwritten(planner, result->root, parallel);
    if (before == NO_SLOT) continue;
    const Update update = {
        .output = i, .input = planner->slots[before].root, .before = before, .after = result->root};
    PUSH(binding->arena, binding->updates, update);
  }
}

// The root whose memory output 0 can take over, or NO_SLOT.
static int find_donor(const Planner *planner, const BoundStep *bound, int index) {
  const Step *step = bound->step;
  const unsigned allowed = step->operation.op->in_place;
  for (int i = 0; allowed && i < step->read_count; i++) {
    if (!bound->inputs[i] || !input_in(i, allowed)) continue;
    const SlotPlan *root = root_of(planner, step->reads[i]);
    bool fits = root->home == HOME_PLANNED && root->last_use == index;
    for (int other = 0; fits && other < step->read_count; other++)
      if (bound->inputs[other] && root_of(planner, step->reads[other]) == root)
        fits = input_in(other, allowed) && !(bound->views && bound->views[other]) &&
               can_hold(bound->inputs[other], bound->outputs[0]);
    if (fits) return root->root;
  }
  return NO_SLOT;
}

// Takes the smallest gap that fits, or else the end.
static void take_range(Planner *planner, int slot, int64_t bytes) {
  int best = planner->live.count;
  int64_t smallest = INT64_MAX;
  for (int i = 0; i < planner->live.count; i++) {
    const int64_t gap = planner->live.items[i].begin - (i ? planner->live.items[i - 1].end : 0);
    if (gap < bytes || gap >= smallest) continue;
    smallest = gap;
    best = i;
  }
  const int64_t begin = best ? planner->live.items[best - 1].end : 0;
  PUSH(planner->scratch, planner->live, (Range){0});
  Range *range = &planner->live.items[best];
  memmove(range + 1, range, (planner->live.count - 1 - best) * sizeof *range);
  *range = (Range){begin, saturating_add(begin, bytes), slot};
  planner->slots[slot].offset = begin;
  planner->binding->planned_bytes = max_i64(planner->binding->planned_bytes, range->end);
}

static void pass_range(Planner *planner, int donor, int slot) {
  planner->slots[slot].offset = planner->slots[donor].offset;
  for (int i = 0; i < planner->live.count; i++)
    if (planner->live.items[i].owner == donor) planner->live.items[i].owner = slot;
}

static void plan_offsets(Planner *planner, bool in_place) {
  Binding *binding = planner->binding;
  int64_t largest = -1;
  for (int index = 0; index < binding->steps.count; index++) {
    const BoundStep *bound = &binding->steps.items[index];
    for (int i = 0; i < bound->output_count && !is_view(bound); i++) {
      const int slot = bound->step->writes[i];
      if (slot == NO_SLOT || planner->slots[slot].home != HOME_PLANNED) continue;
      const int64_t bytes = round_up(max_i64(tensor_bytes(bound->outputs[i]), 1), CACHE_LINE);
      const int donor = i == 0 && in_place ? find_donor(planner, bound, index) : NO_SLOT;
      if (donor == NO_SLOT)
        take_range(planner, slot, bytes);
      else
        pass_range(planner, donor, slot);
      if (bytes > largest) binding->largest = bound->step->operation.node;
      largest = max_i64(largest, bytes);
    }
    int kept = 0;
    for (int i = 0; i < planner->live.count; i++)
      if (planner->slots[planner->live.items[i].owner].last_use > index)
        planner->live.items[kept++] = planner->live.items[i];
    planner->live.count = kept;
  }
}

// Notes how the outputs get their memory. False for a view that needs no step for that.
static bool settle_outputs(Planner *planner, BoundStep *bound) {
  Binding *binding = planner->binding;
  bool is_needed = !is_view(bound);
  for (int i = 0; i < bound->output_count; i++) {
    const int slot = bound->step->writes[i];
    if (slot == NO_SLOT) continue;
    const SlotPlan *root = root_of(planner, slot);
    if (bound->shaping.deferred || root->home == HOME_BLOCK) {
      is_needed = true;
      bound->takes_blocks = !is_view(bound);
    } else if (root->home == HOME_PLANNED) {
      binding->is_planned[slot] = true;
      PUSH(binding->arena, binding->placements, (Placement){slot, root->offset});
    } else if (root->root != slot) {
      PUSH(binding->arena, binding->aliases, (Alias){slot, root->root});
    }
  }
  return is_needed;
}

static void count_user(Planner *planner, BoundStep *bound, int slot) {
  if (slot == NO_SLOT || root_of(planner, slot)->home != HOME_BLOCK) return;
  Binding *binding = planner->binding;
  const int root = planner->slots[slot].root;
  binding->uses_blocks = true;
  binding->users[root]++;
  if (bound) PUSH(binding->arena, bound->releases, root);
}

static void link_step(Planner *planner, int index) {
  Binding *binding = planner->binding;
  BoundStep *bound = &binding->steps.items[index];
  for (int i = 0; i < bound->step->read_count; i++) {
    const int slot = bound->step->reads[i];
    if (slot == NO_SLOT) continue;
    const int after =
        (int)max_i64(planner->slots[slot].ready_after, root_of(planner, slot)->ready_after);
    if (!after) continue;
    PUSH(binding->arena, binding->steps.items[after - 1].successors, index);
    bound->predecessor_count++;
  }
  for (int i = 0; i < bound->output_count; i++)
    if (bound->step->writes[i] != NO_SLOT)
      planner->slots[bound->step->writes[i]].ready_after = index + 1;
}

void binding_place(Binding *binding, const Program *program, BindingOptions options,
                   Arena *scratch) {
  Planner planner = {binding, scratch, NEW_BUFFER(scratch, SlotPlan, program->constants.count)};
  find_roots(&planner, program, options.plan_memory && !options.parallel);
  find_results(&planner, program);
  if (!program->is_delegated) find_updates(&planner, program, options.parallel);
  plan_offsets(&planner, !program->is_delegated);

  binding->is_planned = NEW_ARRAY(binding->arena, bool, program->constants.count);
  binding->users = NEW_ARRAY(binding->arena, int, program->constants.count);
  int kept = 0;
  for (int index = 0; index < binding->steps.count; index++) {
    BoundStep *bound = &binding->steps.items[kept];
    *bound = binding->steps.items[index];
    if (!settle_outputs(&planner, bound)) continue;
    for (int i = 0; i < bound->step->read_count; i++)
      count_user(&planner, bound, bound->step->reads[i]);
    for (int i = 0; i < bound->output_count; i++)
      count_user(&planner, bound, bound->step->writes[i]);
    if (options.parallel) link_step(&planner, kept);
    kept++;
  }
  binding->steps.count = kept;
  for (int i = 0; i < program->output_count; i++)
    count_user(&planner, NULL, program->outputs[i]);
}
