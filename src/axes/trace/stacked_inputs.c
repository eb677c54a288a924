#include "axes/trace/stacked_inputs.h"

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

Status find_stacked_batches(Subject *subject) {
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
