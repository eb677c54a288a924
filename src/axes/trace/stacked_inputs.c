#include "axes/trace/stacked_inputs.h"

#include <string.h>

#include "axes/trace/baked_rows.h"

// Each trial is a whole trace. Inputs of one shape are tried together.
enum { MOST_TRIALS = 16 };

// The first axis after `after` that is declared as the batch is, or NO_BATCH.
static int next_candidate(const Subject *subject, const BatchInput *input, int after) {
  if (input->axis != NO_BATCH || input->is_told) return NO_BATCH;
  const int64_t size = subject->fixed_rows ? subject->fixed_rows : -1;
  for (int axis = after + 1; axis < input_rank(input->value); axis++) {
    const DeclaredAxis *declared = &input->value->declared->axes[axis];
    if (declared->size == size && !declared->symbol) return axis;
  }
  return NO_BATCH;
}

static bool same_sizes(const Value *a, const Value *b) {
  if (input_rank(a) != input_rank(b)) return false;
  for (int axis = 0; axis < input_rank(a); axis++)
    if (a->declared->axes[axis].size != b->declared->axes[axis].size) return false;
  return true;
}

// Lower is better. At one row almost any axis of size 1 can be made a batch by transposing.
static Status rate_axes(Subject *subject, int64_t *faults) {
  Arena *scratch = arena_child(subject->arena);
  Subject trial = *subject;
  trial.arena = scratch;
  subject_update(&trial);
  Trace *trace;
  TRY(choose_trace(&trial, false, &trace));
  *faults = trace_trouble(trace) ? INT32_MAX + (int64_t)trace->obstacles.count : 0;
  for (int i = 0; i < trace->edits.count; i++)
    *faults += trace->edits.items[i].kind == EDIT_REORDER;
  arena_free(scratch);
  return OK;
}

// Moves the batch of the inputs shaped like `like` to that axis; with NULL, that of every input to
// its first candidate. Takes it back if the model then has more faults than `*fewest`.
static Status try_axis(Subject *subject, const Value *like, int axis, int64_t *fewest) {
  BatchInput *before =
      arena_copy(subject->arena, subject->inputs, subject->input_count * sizeof *before);
  for (int i = 0; i < subject->input_count; i++) {
    BatchInput *input = &subject->inputs[i];
    int candidate = next_candidate(subject, input, like ? axis - 1 : 0);
    if (candidate != NO_BATCH && (!like || same_sizes(input->value, like)))
      *input = (BatchInput){input->value, candidate, "by its size and its use"};
  }
  int64_t faults;
  TRY(rate_axes(subject, &faults));
  bool is_better = faults < *fewest || (faults == *fewest && faults < INT32_MAX);
  if (is_better) *fewest = faults;
  for (int i = 0; !is_better && i < subject->input_count; i++)
    subject->inputs[i] = before[i];
  return OK;
}

static Status place_stacked_inputs(Subject *subject) {
  int64_t fewest = 0;
  for (int i = 0, trials = 0; i < subject->input_count && trials < MOST_TRIALS; i++) {
    const BatchInput *input = &subject->inputs[i];
    if (trials == 0 && next_candidate(subject, input, 0) != NO_BATCH) {
      TRY(rate_axes(subject, &fewest));
      TRY(try_axis(subject, NULL, 0, &fewest));
      trials++;
    }
    for (int axis = 0; (axis = next_candidate(subject, input, axis)) != NO_BATCH; trials++)
      TRY(try_axis(subject, input->value, axis, &fewest));
  }
  subject_update(subject);
  return OK;
}

// ---- A first axis that is not the batch at all

// A last axis holds features, unless they are token numbers. And what was made for one row does
// not have its batch on a longer axis.
static bool may_lead(const BatchInput *input, int axis) {
  const DeclaredAxis *first = declared_batch(input);
  if (!first || input->reason || input->axis != 0) return false;
  const Declared *declared = input->value->declared;
  if (axis == declared->rank - 1 && !type_in(declared->type, TYPES_INDEX)) return false;
  const int64_t size = declared->axes[axis].size;
  return size == 1 || (size != 0 && axis == 1 && first->size != 1);
}

static bool is_alike(const DeclaredAxis *a, const DeclaredAxis *b) {
  if (a->size >= 0 || b->size >= 0) return a->size == b->size;
  return a->symbol && b->symbol ? !strcmp(a->symbol, b->symbol) : a->symbol == b->symbol;
}

// Where an input has its batch if the leader's is on that axis.
static int following_axis(const BatchInput *input, const Value *leader, int axis) {
  const DeclaredAxis *batch = &leader->declared->axes[axis], *own = declared_batch(input);
  if (input->is_told || input_rank(input->value) < 0) return input->axis;
  if (same_sizes(input->value, leader)) return axis;
  if (own && is_alike(own, batch)) return input->axis;
  for (int candidate = 0; candidate < input_rank(input->value); candidate++)
    if (is_alike(&input->value->declared->axes[candidate], batch)) return candidate;
  return NO_BATCH;
}

// Whether a node that objects relates the entries as those of a sequence are related. A mean
// or a softmax over the first axis says nothing for any other.
static bool stops_at_sequence(const Trace *trace) {
  static const char *const parts[] = {"MatMul", "Einsum", "Attention", "LSTM",
                                      "GRU",    "RNN",    "Conv",      "Scan"};
  for (int i = 0; i < trace->obstacles.count; i++)
    for (int k = 0; trace->obstacles.items[i].node && k < COUNT_OF(parts); k++)
      if (strstr(trace->obstacles.items[i].node->op_type, parts[k])) return true;
  return false;
}

// Keeps the batch on that axis of the leader only if the model is then followed to its outputs.
static Status try_leader(Subject *subject, const Value *leader, int axis, bool *is_moved) {
  Arena *scratch = arena_child(subject->arena);
  Subject trial = *subject;
  trial.arena = scratch;
  trial.inputs = arena_copy(scratch, subject->inputs, subject->input_count * sizeof *trial.inputs);
  for (int i = 0; i < trial.input_count; i++) {
    BatchInput *input = &trial.inputs[i];
    const int own = following_axis(input, leader, axis);
    if (own != input->axis) *input = (BatchInput){input->value, own, own > 0 ? "by its use" : NULL};
  }
  subject_recount(&trial);
  Trace *trace;
  TRY(choose_trace(&trial, false, &trace));
  *is_moved = !trace_trouble(trace) && !trace->awkward_outputs;
  for (int i = 0; i < trace->edits.count; i++)
    *is_moved &= trace->edits.items[i].kind != EDIT_REORDER;
  for (int i = 0; *is_moved && i < subject->input_count; i++)
    subject->inputs[i] = trial.inputs[i];
  arena_free(scratch);
  if (*is_moved) subject_recount(subject);
  return OK;
}

static Status try_later_axes(Subject *subject) {
  for (int i = 0; i < subject->input_count; i++)
    if (declared_batch(&subject->inputs[i]) && is_called_batch(&subject->inputs[i])) return OK;
  Trace *first = NULL;
  bool is_moved = false;
  for (int i = 0, trials = 0; i < subject->input_count; i++) {
    const BatchInput *input = &subject->inputs[i];
    for (int axis = 1; axis < input_rank(input->value) && trials < MOST_TRIALS; axis++) {
      if (!may_lead(input, axis)) continue;
      if (!first) TRY(choose_trace(subject, false, &first));
      if (!trace_trouble(first)) return OK;
      const bool is_one_among_numbers =
          input->value->declared->axes[axis].size == 1 && declared_batch(input)->size > 0;
      if (!is_one_among_numbers && !stops_at_sequence(first)) continue;
      TRY(try_leader(subject, input->value, axis, &is_moved));
      if (is_moved) return OK;
      trials++;
    }
  }
  return OK;
}

Status find_stacked_batches(Subject *subject) {
  TRY(place_stacked_inputs(subject));
  return try_later_axes(subject);
}
