// Finds the stages of a binding. It walks the steps in order, and gathers them for as long as all
// can be cut into the same pieces of rows. If their tensors are too large for the cache, it
// replaces them by one step, which holds a small program that computes one piece.
#include "exec/stages.h"

#include "exec/cuts.h"

enum {
  // A step whose tensors are no larger than this many pieces fits the last-level cache as it is.
  CACHED_PIECES = 4,
  // Cores differ in speed from moment to moment. With several pieces each, they finish together.
  PIECES_PER_THREAD = 8,
};

// How the stages use one slot of the binding. Stages count from 1, and 0 stands for none.
typedef struct {
  int made_in;  // The stage that writes it
  int last_use; // The last step that reads it
  // A stage's program has slots of its own, and may read a tensor both whole (index 0) and piece by
  // piece (index 1). `number` is the slot there, and is valid for the stage `numbered_in` alone.
  int numbered_in[2], number[2];
} SlotUse;

typedef struct {
  Binding *binding;
  BindingOptions options;
  Arena *scratch;
  SlotUse *slots;
  int done; // How many steps and finished stages are back in the binding's list, from its front

  // The stage that is being gathered.
  int stage;
  LIST(BoundStep) steps;
  LIST(const bool *) cuts; // For each step, which of its inputs are cut into pieces
  Cut cut;                 // The rows, and the numbers of pieces, that suit all the steps
} Search;

static int write_count(const Step *step) { return step->operation.node->output_count; }

static bool is_inside(const Search *search, int slot) {
  return slot != NO_SLOT && search->slots[slot].made_in == search->stage;
}

// The target of a Reshape or other view gives the sizes of the whole batch. So within a stage, a
// view takes the shape of its whole output, with as many rows as its input has.
static Status infer_piece_view(InferContext *ctx, const void *state) {
  const Tensor *whole = state;
  const int64_t rows = whole->dims[row_axis(whole)];
  const Tensor piece =
      tensor_piece(whole, rows, 0, fact_count(ctx->inputs[0]).value / (whole->count / rows));
  ctx->outputs[0] = fact_of_shape(ctx->arena, &piece);
  return OK;
}

static Operation stand_in(Arena *arena, const Operator *op, const Node *like, int inputs,
                          int outputs) {
  Node *node = arena_copy(arena, like, sizeof *like);
  node->input_count = inputs;
  node->output_count = outputs;
  return (Operation){op, node};
}

// A stage whose program is being written.
typedef struct {
  Stage *stage;
  LIST(int) reads, writes; // The binding's slots that it reads and writes
  LIST(bool) is_cut;       // For each read
  LIST(int) outputs;       // For each write, the slot in the stage's program
} Draft;

static int new_number(Search *search, Draft *draft, int slot, bool is_cut, const Tensor *constant) {
  Program *program = &draft->stage->program;
  search->slots[slot].numbered_in[is_cut] = search->stage;
  search->slots[slot].number[is_cut] = program->constants.count;
  PUSH(search->binding->arena, program->constants, constant);
  return program->constants.count - 1;
}

static int number_of(Search *search, Draft *draft, int slot, bool is_cut) {
  if (slot == NO_SLOT) return NO_SLOT;
  if (search->slots[slot].numbered_in[is_cut] == search->stage)
    return search->slots[slot].number[is_cut];
  return new_number(search, draft, slot, is_cut, is_cut ? NULL : &search->binding->tensors[slot]);
}

static int read_count(const Step *step) {
  return step->operation.op->flags & OP_VIEW ? 1 : step->read_count;
}

static void number_inputs(Search *search, Draft *draft) {
  Arena *arena = search->binding->arena;
  for (int index = 0; index < search->steps.count; index++) {
    const Step *step = search->steps.items[index].step;
    for (int i = 0; i < read_count(step); i++) {
      const int slot = step->reads[i];
      const bool is_cut = search->cuts.items[index][i];
      if (slot == NO_SLOT || is_inside(search, slot) ||
          search->slots[slot].numbered_in[is_cut] == search->stage ||
          (!is_cut && search->binding->knowledge[slot] == KNOWN_FULLY))
        continue;
      new_number(search, draft, slot, is_cut, NULL);
      PUSH(arena, draft->reads, slot);
      PUSH(arena, draft->is_cut, is_cut);
    }
  }
}

static void add_piece_step(Search *search, Draft *draft, int index, int end) {
  static const Operator view = {"View", .flags = OP_VIEW, .infer = infer_piece_view};
  Arena *arena = search->binding->arena;
  const BoundStep *bound = &search->steps.items[index];
  const Step *whole = bound->step;
  Step step = {whole->operation, NEW_ARRAY(arena, int, read_count(whole)), read_count(whole),
               NEW_ARRAY(arena, int, write_count(whole))};
  if (whole->operation.op->flags & OP_VIEW) {
    step.operation = stand_in(arena, &view, whole->operation.node, 1, 1);
    step.operation.state = bound->outputs[0];
  }
  for (int i = 0; i < step.read_count; i++)
    step.reads[i] = number_of(search, draft, whole->reads[i], search->cuts.items[index][i]);
  for (int i = 0; i < write_count(whole); i++) {
    step.writes[i] = number_of(search, draft, whole->writes[i], true);
    if (step.writes[i] == NO_SLOT || search->slots[whole->writes[i]].last_use < end) continue;
    PUSH(arena, draft->writes, whole->writes[i]);
    PUSH(arena, draft->outputs, step.writes[i]);
  }
  PUSH(arena, draft->stage->program.steps, step);
}

// Threads take whole pieces where there are enough, and so never wait for each other between steps.
static void size_pieces(Stage *stage, const Cut *cut, int64_t threads) {
  stage->rows = cut->rows;
  const int64_t wanted =
      max_i64(round_up(cut->fewest_pieces, threads), threads > 1 ? PIECES_PER_THREAD * threads : 0);
  stage->piece_rows = max_i64(cut->rows / wanted, ceil_div(cut->rows, cut->most_pieces));
  stage->side_by_side = cut->rows / stage->piece_rows / threads * threads;
}

// `end` is the first step after the stage.
static BoundStep make_stage(Search *search, int end) {
  static const Operator staged = {"Stage"};
  Arena *arena = search->binding->arena;
  Draft draft = {NEW(arena, Stage)};
  Stage *stage = draft.stage;
  number_inputs(search, &draft);
  for (int index = 0; index < search->steps.count; index++)
    add_piece_step(search, &draft, index, end);
  stage->program.input_count = draft.reads.count;
  stage->program.outputs = draft.outputs.items;
  stage->program.output_count = draft.outputs.count;
  stage->is_cut = draft.is_cut.items;
  stage->whole = arena_copy(arena, search->steps.items, search->steps.count * sizeof(BoundStep));
  size_pieces(stage, &search->cut, search->options.threads);

  const Node *last = stage->whole[search->steps.count - 1].step->operation.node;
  Step *step = NEW(arena, Step);
  *step = (Step){stand_in(arena, &staged, last, draft.reads.count, draft.writes.count),
                 draft.reads.items, draft.reads.count, draft.writes.items};
  BoundStep bound = binding_connect(search->binding, step);
  bound.stage = stage;
  search->binding->has_stages = true;
  return bound;
}

// Such a step stays whole, so that the plan can see its state and update it in place.
static bool has_state(const Step *step) {
  const unsigned states = step->operation.op->state_inputs;
  for (int i = 0; states && i < step->read_count; i++)
    if (input_in(i, states) && step->reads[i] != NO_SLOT) return true;
  return false;
}

static bool overflows_cache(const Search *search, const Step *step) {
  if (has_state(step)) return false;
  int64_t bytes = 0;
  for (int i = 0; i < step->read_count + write_count(step); i++) {
    const int slot = i < step->read_count ? step->reads[i] : step->writes[i - step->read_count];
    if (slot != NO_SLOT && search->binding->knowledge[slot] == KNOWN_SHAPE)
      bytes = saturating_add(bytes, tensor_bytes(&search->binding->tensors[slot]));
  }
  return bytes / CACHED_PIECES > search->options.piece_bytes;
}

static bool is_worth_cutting(const Search *search, const BoundStep *steps, int count) {
  int kernels = 0;
  bool overflows = false;
  for (int i = 0; i < count; i++) {
    if (steps[i].step->operation.op->flags & OP_VIEW) continue;
    kernels++;
    overflows = overflows || overflows_cache(search, steps[i].step);
  }
  return kernels > 1 && overflows;
}

static void close_stage(Search *search, int end) {
  BoundStep *settled = search->binding->steps.items;
  if (is_worth_cutting(search, search->steps.items, search->steps.count))
    settled[search->done++] = make_stage(search, end);
  else
    for (int i = 0; i < search->steps.count; i++)
      settled[search->done++] = search->steps.items[i];
  search->steps.count = search->cuts.count = 0;
  search->cut = (Cut){0};
  search->stage++;
}

static bool join_stage(Search *search, const BoundStep *bound, const Cut *cut) {
  for (int i = 0; i < bound->step->read_count; i++)
    if (is_inside(search, bound->step->reads[i]) && !cut->inputs[i]) return false;
  if (!search->steps.count)
    search->cut = *cut;
  else if (!cut_narrow(&search->cut, cut))
    return false;
  PUSH(search->scratch, search->steps, *bound);
  PUSH(search->scratch, search->cuts, cut->inputs);
  for (int i = 0; i < write_count(bound->step); i++)
    if (bound->step->writes[i] != NO_SLOT)
      search->slots[bound->step->writes[i]].made_in = search->stage;
  return true;
}

static bool fits_memory(const Search *search, const BoundStep *bound) {
  for (int i = 0; i < write_count(bound->step); i++)
    if (bound->outputs[i] && tensor_bytes(bound->outputs[i]) > search->options.most_bytes)
      return false;
  return true;
}

static void take_step(Search *search, int index) {
  const BoundStep bound = search->binding->steps.items[index];
  const Operator *op = bound.step->operation.op;
  bool follows = op->flags & OP_IMPURE || bound.step->body_count;
  for (int i = 0; i < bound.step->read_count; i++)
    follows |= is_inside(search, bound.step->reads[i]);
  Cut cut;
  const bool can_be_cut = !has_state(bound.step) && fits_memory(search, &bound) &&
                          cut_find(&bound, search->options.piece_bytes, search->scratch, &cut);
  const bool is_large = can_be_cut && cut.fewest_pieces > 1;
  if (follows || is_large) {
    if (can_be_cut && join_stage(search, &bound, &cut)) return;
    close_stage(search, index);
    if (is_large && join_stage(search, &bound, &cut)) return;
  }
  // So what does not need the open stage, such as a mask, goes before it.
  search->binding->steps.items[search->done++] = bound;
}

void binding_find_stages(Binding *binding, const Program *program, BindingOptions options,
                         Arena *scratch) {
  Search search = {binding, options, scratch, .stage = 1};
  const int count = binding->steps.count;
  if (!options.piece_bytes || !is_worth_cutting(&search, binding->steps.items, count)) return;
  search.slots = NEW_ARRAY(scratch, SlotUse, program->constants.count);
  for (int index = 0; index < count; index++) {
    const Step *step = binding->steps.items[index].step;
    for (int i = 0; i < step->read_count; i++)
      if (step->reads[i] != NO_SLOT) search.slots[step->reads[i]].last_use = index;
  }
  for (int i = 0; i < program->output_count; i++)
    search.slots[program->outputs[i]].last_use = count;

  for (int index = 0; index < count; index++)
    take_step(&search, index);
  close_stage(&search, count);
  binding->steps.count = search.done;
}
