// Works out the baked row count by tracing at each count that the model hints at.
#include "axes/trace/baked_rows.h"

enum { MOST_CANDIDATES = 24, LARGEST_CANDIDATE = 4096 };

bool trace_mixes_rows(const Trace *trace) {
  for (int i = 0; i < trace->obstacles.count; i++)
    if (trace->obstacles.items[i].mixes_rows) return true;
  return false;
}

Trouble trace_trouble(const Trace *trace) {
  if (trace->has_refusal) return TROUBLE_REFUSED;
  if (trace->obstacles.count) return trace_mixes_rows(trace) ? TROUBLE_MIXES : TROUBLE_LOST;
  return TROUBLE_NONE;
}

// A count that merely divides the baked one leaves the batch merged with the rest of it.
static int merged_axes(const Trace *trace) {
  int count = 0;
  for (int id = 0; id < trace->subject->working->value_limit; id++)
    count += trace->flows[id].kind == FLOW_ROWS && !flow_is_plain(trace->flows[id]);
  return count;
}

static bool is_better(const Trace *a, const Trace *b) {
  // Any model can be misread at one row, so only a full explanation beats a trace that could run.
  if (trace_trouble(a) && !b->has_refusal) return false;
  if (trace_trouble(a) != trace_trouble(b)) return trace_trouble(a) < trace_trouble(b);
  if (a->awkward_outputs != b->awkward_outputs) return a->awkward_outputs < b->awkward_outputs;
  if (b->baked == ARBITRARY_ROWS) return false;
  if (merged_axes(a) != merged_axes(b)) return merged_axes(a) < merged_axes(b);
  return a->edits.count < b->edits.count;
}

typedef struct {
  int64_t counts[MOST_CANDIDATES];
  int count;
} Candidates;

static void add_candidate(Candidates *candidates, int64_t rows) {
  for (int i = 0; i < candidates->count; i++)
    if (candidates->counts[i] == rows) return;
  if (rows > 0 && rows != ARBITRARY_ROWS && candidates->count < MOST_CANDIDATES)
    candidates->counts[candidates->count++] = rows;
}

static void add_numbers(Candidates *candidates, const Dim *numbers, int count, bool as_multiples) {
  for (int i = 0; numbers && i < count; i++) {
    int64_t number = numbers[i].is_symbolic ? 0 : numbers[i].value;
    if (!as_multiples && number <= LARGEST_CANDIDATE) add_candidate(candidates, number);
    for (int64_t rows = 2; as_multiples && rows < min_i64(number, LARGEST_CANDIDATE); rows++)
      if (number % rows == 0) add_candidate(candidates, rows);
  }
}

// The baked count is among the numbers that the first node to object was given, or divides one.
static Candidates hinted_counts(const Trace *trace) {
  Candidates candidates = {{1}, 1};
  const Node *node = trace->obstacles.count ? trace->obstacles.items[0].node : NULL;
  for (int as_multiples = 0; node && as_multiples < 2; as_multiples++)
    for (int slot = 0; slot < node->input_count; slot++) {
      const Value *operand = node->inputs[slot];
      if (!operand || trace->flows[operand->id].kind == FLOW_ROWS) continue;
      const Fact *fact = trace->facts[operand->id];
      if (fact->values)
        add_numbers(&candidates, fact->values, fact_count(fact).value, as_multiples);
      add_numbers(&candidates, fact->dims, fact->rank, as_multiples);
    }
  return candidates;
}

static Status best_trace(Subject *subject, bool as_written, bool is_sampled, Trace **best) {
  int64_t first = subject->fixed_rows ? subject->fixed_rows : ARBITRARY_ROWS;
  if (first > INT32_MAX)
    return fail(UNSUPPORTED, "the batch axis is fixed at %lld rows, past the limit of %d",
                (long long)first, INT32_MAX);
  Arena *kept = arena_child(subject->arena);
  TRY(trace_batch(subject, kept, first, is_sampled, best));
  if (subject->fixed_rows || as_written || (!trace_trouble(*best) && !(*best)->awkward_outputs))
    return OK;
  Candidates candidates = hinted_counts(*best);
  for (int i = 0; i < candidates.count; i++) {
    Arena *arena = arena_child(subject->arena);
    Trace *trace;
    TRY(trace_batch(subject, arena, candidates.counts[i], is_sampled, &trace));
    bool wins = is_better(trace, *best);
    arena_free(wins ? kept : arena);
    if (wins) kept = arena, *best = trace;
  }
  return OK;
}

// Symbols prove more, but an equality that they cannot prove looks like a fault. Samples decide.
Status choose_trace(Subject *subject, bool as_written, Trace **chosen) {
  Trace *symbolic, *sampled;
  TRY(best_trace(subject, as_written, false, &symbolic));
  *chosen = symbolic;
  bool is_flawless = !trace_trouble(symbolic) && !symbolic->edits.count;
  if (is_flawless || symbolic->branches_on_rows ||
      !(subject->has_other_axes || symbolic->is_doubtful ||
        trace_trouble(symbolic) > TROUBLE_MIXES))
    return OK;
  TRY(best_trace(subject, as_written, true, &sampled));
  bool agrees = sampled->baked == symbolic->baked && sampled->edits.count == symbolic->edits.count;
  if (trace_trouble(sampled) < trace_trouble(symbolic) || (!trace_trouble(sampled) && !agrees))
    *chosen = sampled;
  return OK;
}
