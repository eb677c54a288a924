// With the sizes at hand, a Transpose, a Slice and their like are strided copies. Such a copy is
// dropped if each reader of its result can read the source instead: another copy takes it in, any
// kernel can read a run of neighbouring elements, and some kernels take strides. A copy that
// turns out to leave all elements in their order becomes a view.
#include "exec/joins.h"

#include "ops/movement/compose.h"

typedef struct Reader {
  int step, input;
  struct Reader *next;
} Reader;

// A slot, with all the views of it.
typedef struct {
  int viewed;      // The slot that this one is a view of, or its own number
  Reader *readers; // Of that one. Views are not among them
  bool is_result, is_dropped;
} SlotReaders;

typedef struct {
  CopyPart *parts; // NULL unless the step only copies
  int count;
  bool is_described, has_changed, has_own_step;
} StepCopies;

typedef struct {
  Binding *binding;
  Arena *scratch;
  SlotReaders *slots;
  StepCopies *steps;
} Joining;

// How one reader would do without a copy: by other copies of its own, or else by a view.
typedef struct Change {
  const Reader *reader;
  CopyPart *parts;
  int64_t copied; // The elements that those take
  InputView view;
  struct Change *next;
} Change;

static bool is_view(const BoundStep *bound) {
  return bound->step->operation.op->flags & OP_VIEW && !bound->shaping.deferred;
}

// Whether the step is a kernel on the host, with known shapes, that treats all memory alike.
static bool is_ordinary(const BoundStep *bound) {
  const Operation *operation = &bound->step->operation;
  return !bound->shaping.deferred && !bound->stage && !bound->step->body_count &&
         !operation->node->delegate && !operation->op->state_inputs;
}

static bool is_large_copy(const BoundStep *bound, int64_t fewest_bytes) {
  if (!bound->step->operation.op->copies || !is_ordinary(bound)) return false;
  for (int i = 0; i < bound->output_count; i++)
    if (bound->outputs[i] && tensor_bytes(bound->outputs[i]) >= fewest_bytes) return true;
  return false;
}

static void find_readers(Joining *joining, const Program *program) {
  SlotReaders *slots = joining->slots;
  for (int slot = 0; slot < program->constants.count; slot++)
    slots[slot].viewed = slot;
  for (int index = 0; index < joining->binding->steps.count; index++) {
    const BoundStep *bound = &joining->binding->steps.items[index];
    const Step *step = bound->step;
    if (is_view(bound)) slots[step->writes[0]].viewed = slots[step->reads[0]].viewed;
    for (int i = is_view(bound); i < step->read_count; i++) {
      if (step->reads[i] == NO_SLOT) continue;
      Reader **readers = &slots[slots[step->reads[i]].viewed].readers;
      *readers = arena_copy(joining->scratch, &(Reader){index, i, *readers}, sizeof(Reader));
    }
  }
  for (int i = 0; i < program->output_count; i++)
    slots[slots[program->outputs[i]].viewed].is_result = true;
}

static StepCopies *copies_of(Joining *joining, int index) {
  const BoundStep *bound = &joining->binding->steps.items[index];
  const Operation *operation = &bound->step->operation;
  StepCopies *copies = &joining->steps[index];
  if (copies->is_described) return copies;
  copies->is_described = true;
  if (!operation->op->copies || !is_ordinary(bound) || bound->shaping.is_empty ||
      !type_in(bound->inputs[0]->type, TYPES_UNPACKED & ~TYPE_BIT(TYPE_STRING)))
    return copies;
  const RunContext ctx = {.input_count = bound->input_count,
                          .output_count = bound->output_count,
                          .inputs = bound->inputs,
                          .outputs = bound->outputs,
                          .plan = bound->shaping.plan};
  CopyPart *parts =
      NEW_BUFFER(joining->scratch, CopyPart, max_i64(ctx.input_count, ctx.output_count));
  copies->count = operation->op->copies(&ctx, operation->state, parts);
  if (copies->count) copies->parts = parts;
  return copies;
}

// The program's steps are shared, so the binding changes a copy.
static Step *own_step(Joining *joining, int index) {
  BoundStep *bound = &joining->binding->steps.items[index];
  if (joining->steps[index].has_own_step) return (Step *)bound->step;
  Arena *arena = joining->binding->arena;
  Step *step = arena_copy(arena, bound->step, sizeof *step);
  step->reads = arena_copy(arena, step->reads, step->read_count * sizeof(int));
  step->writes = arena_copy(arena, step->writes, bound->output_count * sizeof(int));
  joining->steps[index].has_own_step = joining->binding->has_joins = true;
  bound->step = step;
  return step;
}

static bool is_one_run(const StridedCopy *copy) {
  return copy->rank == 0 || (copy->rank == 1 && copy->axes[0].from == 1 && copy->axes[0].to == 1);
}

static bool moves_nothing(const BoundStep *bound, const CopyPart *part, const Tensor *source) {
  return bound->output_count == 1 && part->input == 0 && is_one_run(&part->copy) &&
         part->copy.count == source->count && part->copy.count == bound->outputs[0]->count;
}

static bool plan_joined_copies(Joining *joining, const StridedCopy *first, Change *change) {
  const StepCopies *copies = &joining->steps[change->reader->step];
  for (int i = 0; i < copies->count; i++) {
    const CopyPart *part = &copies->parts[i];
    if (part->input != change->reader->input) continue;
    if (!change->parts) change->parts = NEW_BUFFER(joining->scratch, CopyPart, copies->count);
    change->parts[i].input = part->input;
    change->parts[i].output = part->output;
    if (!copy_compose(first, &part->copy, &change->parts[i].copy)) return false;
    change->copied += part->copy.count;
  }
  return change->parts;
}

static bool plan_view(const BoundStep *bound, const StridedCopy *first, Change *change) {
  const int input = change->reader->input;
  if (!is_ordinary(bound)) return false;
  const Tensor *shape = bound->inputs[input];
  InputView *view = &change->view;
  *view = (InputView){.shape = shape, .start = first->from_start, .is_dense = is_one_run(first)};
  if (view->is_dense) return true;
  if (!input_in(input, bound->step->operation.op->strided_inputs) || bound->shaping.converts ||
      !type_in(shape->type, TYPE_BIT(TYPE_F32) | TYPE_BIT(TYPE_BOOL)) || shape->rank < 2 ||
      !copy_source_strides(first, shape, view->strides))
    return false;
  for (int axis = 0; axis < shape->rank; axis++)
    if (view->strides[axis] < 0) return false;
  return view->strides[shape->rank - 1] == 1 || view->strides[shape->rank - 2] == 1;
}

static void apply_change(Joining *joining, const Change *change, int source) {
  Binding *binding = joining->binding;
  const int index = change->reader->step, input = change->reader->input;
  BoundStep *bound = &binding->steps.items[index];
  own_step(joining, index)->reads[input] = source;
  bound->inputs[input] = &binding->tensors[source];
  StepCopies *copies = &joining->steps[index];
  for (int i = 0; i < copies->count; i++)
    if (copies->parts[i].input == input) copies->parts[i] = change->parts[i];
  copies->has_changed = true;
  if (change->parts) return;
  if (!bound->views)
    bound->views = NEW_ARRAY(binding->arena, const InputView *, bound->input_count);
  bound->views[input] = arena_copy(binding->arena, &change->view, sizeof change->view);
}

// Says whether the part's result is left without readers. Where it has to be made anyway, only
// those readers that undo the copy turn to its source.
static bool bypass_part(Joining *joining, const BoundStep *bound, const CopyPart *part) {
  const int source = bound->step->reads[part->input];
  const SlotReaders *result = &joining->slots[bound->step->writes[part->output]];
  Change *changes = NULL;
  bool is_needed = result->is_result;
  int64_t copied = 0;
  for (const Reader *reader = result->readers; reader; reader = reader->next) {
    const BoundStep *reading = &joining->binding->steps.items[reader->step];
    Change change = {.reader = reader, .next = changes};
    const StepCopies *copies = copies_of(joining, reader->step);
    if (!(copies->parts ? plan_joined_copies(joining, &part->copy, &change)
                        : plan_view(reading, &part->copy, &change))) {
      is_needed = true;
    } else if (copies->count == 1 &&
               moves_nothing(reading, change.parts, bound->inputs[part->input])) {
      apply_change(joining, &change, source);
    } else {
      changes = arena_copy(joining->scratch, &change, sizeof change);
      copied += change.copied;
    }
  }
  // Scattered reads are not worth repeating.
  if (is_needed || (copied > part->copy.count && !is_one_run(&part->copy))) return false;
  for (; changes; changes = changes->next)
    apply_change(joining, changes, source);
  return true;
}

static Status run_joined(RunContext *ctx, const void *state) {
  const StepCopies *copies = state;
  for (const CopyPart *part = copies->parts; part < copies->parts + copies->count; part++)
    strided_copy(ctx->pool, &part->copy, ctx->inputs[part->input], ctx->outputs[part->output]);
  return OK;
}

static void drop_output(Joining *joining, int index, int output) {
  Step *step = own_step(joining, index);
  joining->slots[step->writes[output]].is_dropped = true;
  step->writes[output] = NO_SLOT;
  joining->binding->steps.items[index].outputs[output] = NULL;
}

static void join_step(Joining *joining, int index) {
  static const Operator view = {"View", .flags = OP_VIEW}, joined = {"Copies", .run = run_joined};
  const BoundStep *bound = &joining->binding->steps.items[index];
  StepCopies *copies = copies_of(joining, index);
  if (copies->count == 1 && moves_nothing(bound, copies->parts, bound->inputs[0])) {
    own_step(joining, index)->operation.op = &view;
    return;
  }
  int kept = 0;
  for (const CopyPart *part = copies->parts; part < copies->parts + copies->count; part++) {
    if (copy_fills_densely(&part->copy, bound->outputs[part->output]->count) &&
        bypass_part(joining, bound, part))
      drop_output(joining, index, part->output);
    else
      copies->parts[kept++] = *part;
  }
  if (kept == copies->count && !copies->has_changed) return;
  Arena *arena = joining->binding->arena;
  Operation *operation = &own_step(joining, index)->operation;
  const StepCopies state = {arena_copy(arena, copies->parts, kept * sizeof(CopyPart)), kept};
  operation->op = &joined;
  operation->state = arena_copy(arena, &state, sizeof state);
}

static bool has_become_needless(const Joining *joining, const BoundStep *bound) {
  if (is_view(bound))
    return joining->slots[joining->slots[bound->step->writes[0]].viewed].is_dropped;
  for (int i = 0; i < bound->output_count; i++)
    if (bound->outputs[i]) return false;
  return true;
}

void binding_join_copies(Binding *binding, const Program *program, BindingOptions options,
                         Arena *scratch) {
  if (!options.joined_bytes || program->is_delegated) return;
  Joining joining = {binding, scratch};
  for (int index = 0; index < binding->steps.count; index++) {
    if (!joining.steps || !joining.steps[index].has_changed)
      if (!is_large_copy(&binding->steps.items[index], options.joined_bytes)) continue;
    if (!joining.steps) {
      joining.slots = NEW_ARRAY(scratch, SlotReaders, program->constants.count);
      joining.steps = NEW_ARRAY(scratch, StepCopies, binding->steps.count);
      find_readers(&joining, program);
    }
    if (copies_of(&joining, index)->parts) join_step(&joining, index);
  }
  if (!binding->has_joins) return;
  int kept = 0;
  for (int index = 0; index < binding->steps.count; index++)
    if (!has_become_needless(&joining, &binding->steps.items[index]))
      binding->steps.items[kept++] = binding->steps.items[index];
  binding->steps.count = kept;
}

void apply_input_views(const BoundStep *bound, RunContext *ctx) {
  const Tensor **inputs = NEW_BUFFER(ctx->scratch, const Tensor *, ctx->input_count);
  const int64_t **strides = NEW_ARRAY(ctx->scratch, const int64_t *, ctx->input_count);
  for (int i = 0; i < ctx->input_count; i++) {
    const InputView *view = bound->views[i];
    inputs[i] = ctx->inputs[i];
    if (!view) continue;
    Tensor *part = arena_copy(ctx->scratch, view->shape, sizeof *part);
    part->data = (char *)inputs[i]->data + view->start * type_size(part->type);
    inputs[i] = part;
    if (!view->is_dense) strides[i] = view->strides;
  }
  ctx->inputs = inputs;
  ctx->strides = strides;
}
