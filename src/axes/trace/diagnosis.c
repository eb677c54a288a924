// Works out the baked row count by tracing at each count that the model hints at.
#include "axes/trace/diagnosis.h"

#include <inttypes.h>

#include "axes/probe/samples.h"

// A model that is right for any batch is right for this one, which no exporter is likely to use.
enum { ARBITRARY_ROWS = 13 };
enum { MOST_CANDIDATES = 24, LARGEST_CANDIDATE = 4096 };

bool trace_mixes_rows(const Trace *trace) {
  for (int i = 0; i < trace->obstacles.count; i++)
    if (trace->obstacles.items[i].mixes_rows) return true;
  return false;
}

static int trouble(const Trace *trace) {
  if (trace->has_refusal) return 3;
  if (trace->obstacles.count) return trace_mixes_rows(trace) ? 1 : 2;
  return 0;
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
  if (trouble(a) && !b->has_refusal) return false;
  if (trouble(a) != trouble(b)) return trouble(a) < trouble(b);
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

static Status best_trace(Subject *subject, bool is_sampled, Trace **best) {
  int64_t first = subject->fixed_rows ? subject->fixed_rows : ARBITRARY_ROWS;
  if (first > INT32_MAX)
    return fail(UNSUPPORTED, "the batch axis is fixed at %lld rows, past the limit of %d",
                (long long)first, INT32_MAX);
  Arena *kept = arena_child(subject->arena);
  TRY(trace_batch(subject, kept, first, is_sampled, best));
  if (subject->fixed_rows || (!trouble(*best) && !(*best)->awkward_outputs)) return OK;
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
static Status choose_trace(Subject *subject, Trace **chosen) {
  Trace *symbolic, *sampled;
  TRY(best_trace(subject, false, &symbolic));
  *chosen = symbolic;
  bool is_flawless = !trouble(symbolic) && !symbolic->edits.count;
  if (is_flawless || symbolic->branches_on_rows ||
      !(subject->has_other_axes || symbolic->is_doubtful || trouble(symbolic) > 1))
    return OK;
  TRY(best_trace(subject, true, &sampled));
  bool agrees = sampled->baked == symbolic->baked && sampled->edits.count == symbolic->edits.count;
  if (trouble(sampled) < trouble(symbolic) || (!trouble(sampled) && !agrees)) *chosen = sampled;
  return OK;
}

static DeclaredAxis open_axis(Arena *arena, const Trace *trace, Flow flow) {
  const Subject *subject = trace->subject;
  if (flow_is_plain(flow)) return (DeclaredAxis){-1, arena_string(arena, subject->symbol)};
  Dim per_row = flow_per_row(flow);
  if (per_row.is_symbolic || (trace->is_sampled && subject->has_other_axes))
    return (DeclaredAxis){-1};
  return (DeclaredAxis){-1, arena_format(arena, "%s*%" PRId64, subject->symbol, per_row.value)};
}

const Declared *corrected_declaration(Arena *arena, const Trace *trace, const Value *value,
                                      const Declared *declared) {
  Flow flow = trace->flows[value->id];
  if (flow.kind != FLOW_ROWS || !declared) return NULL;
  if (declared->kind == KIND_SEQUENCE) {
    const Declared *element = corrected_declaration(arena, trace, value, declared->element);
    return element ? arena_copy(arena, &(Declared){KIND_SEQUENCE, .rank = -1, .element = element},
                                sizeof *element)
                   : NULL;
  }
  if (declared->kind != KIND_TENSOR || declared->rank < 0) return NULL;
  // A Squeeze that kept the batch only at some counts has left the other rank in the file.
  const Fact *fact = trace->facts[value->id];
  if (fact->rank >= 0 && fact->rank != declared->rank && trace->edits.count) {
    DeclaredAxis *open = NEW_ARRAY(arena, DeclaredAxis, fact->rank);
    for (int axis = 0; axis < fact->rank; axis++)
      open[axis].size = axis == flow.axis ? 1 : -1;
    return corrected_declaration(arena, trace, value,
                                 &(Declared){KIND_TENSOR, declared->type, fact->rank, open});
  }
  if (flow.axis >= declared->rank) return NULL;

  int extra = flow.axis == EXTRA_AXIS;
  Declared *right = declared_copy(arena, declared);
  DeclaredAxis *axes = NEW_ARRAY(arena, DeclaredAxis, declared->rank + extra);
  bool differs = extra || declared->axes[flow.axis].size >= 0;
  for (int axis = 0; axis < declared->rank; axis++) {
    axes[axis + extra] = right->axes[axis];
    if (axis != flow.axis && is_batch_symbol(trace->subject, declared->axes[axis].symbol))
      axes[axis + extra] = (DeclaredAxis){-1}, differs = true;
  }
  if (!differs) return NULL;
  const char *denotation = axes[flow.axis + extra].denotation;
  axes[flow.axis + extra] = open_axis(arena, trace, flow);
  axes[flow.axis + extra].denotation = denotation;
  *right = (Declared){KIND_TENSOR, declared->type, declared->rank + extra, axes};
  return right;
}

static void judge_declaration(Diagnosis *diagnosis, const char *role, const char *name,
                              const Value *value, const Declared *stated) {
  const Trace *trace = diagnosis->trace;
  Arena *arena = trace->subject->arena;
  const Declared *right = corrected_declaration(arena, trace, value, stated);
  if (right) PUSH(arena, diagnosis->declarations, (Misdeclaration){role, name, stated, right});
}

static void judge_declarations(Diagnosis *diagnosis, const Graph *graph) {
  for (int i = 0; i < graph->inputs.count; i++) {
    const Value *input = graph->inputs.items[i];
    judge_declaration(diagnosis, graph->owner ? "value_info" : "input", input->name, input,
                      input->declared);
  }
  for (int i = 0; i < graph->outputs.count; i++) {
    const GraphOutput *output = &graph->outputs.items[i];
    judge_declaration(diagnosis, graph->owner ? "value_info" : "output", output->name,
                      output->value, output->declared);
  }
  FOR_EACH_NODE(node, graph) {
    for (int i = 0; i < node->output_count; i++)
      if (node->outputs[i])
        judge_declaration(diagnosis, "value_info", node->outputs[i]->name, node->outputs[i],
                          node->outputs[i]->declared);
    for (int body = 0; body < node_body_count(node); body++)
      judge_declarations(diagnosis, node_body(node, body));
  }
}

// The one count that the wrong declarations were made for, or 0.
static int64_t declared_rows(const Diagnosis *diagnosis) {
  int64_t rows = 0;
  for (int i = 0; i < diagnosis->declarations.count; i++) {
    const Misdeclaration *wrong = &diagnosis->declarations.items[i];
    for (int axis = 0; wrong->stated->rank == wrong->right->rank && axis < wrong->right->rank;
         axis++) {
      int64_t size = wrong->stated->axes[axis].size;
      if (size <= 0 || !is_batch_symbol(diagnosis->trace->subject, wrong->right->axes[axis].symbol))
        continue;
      if (rows && rows != size) return 0;
      rows = size;
    }
  }
  return rows;
}

static int64_t baked_rows(const Diagnosis *diagnosis) {
  const Trace *trace = diagnosis->trace;
  if (trace->subject->fixed_rows || trace->baked != ARBITRARY_ROWS) return trace->baked;
  for (int i = 0; i < trace->edits.count; i++)
    if (trace->edits.items[i].bakes_rows && !trace->obstacles.count) return trace->baked;
  return declared_rows(diagnosis);
}

static bool has_wrong_shape(Inference *inference, const Trace *trace, const Value *value,
                            int64_t rows) {
  if (!value || trace->flows[value->id].kind != FLOW_ROWS) return false;
  Flow flow = trace->flows[value->id];
  const Fact *fact = inference_fact(inference, value);
  if (fact->rank < 0) return false;
  if (flow.axis == EXTRA_AXIS) return fact->rank != trace->facts[value->id]->rank + 1;
  if (fact->rank != trace->facts[value->id]->rank) return true;
  Dim per_row = flow_per_row(flow);
  return per_row.is_symbolic || dim_differs(fact->dims[flow.axis], dim_mul(per_row, dim_of(rows)));
}

// Whether the shapes work out for this count, although a culprit gives the wrong one.
static Status is_silent_at(Subject *subject, const Trace *trace, int64_t rows, bool *is_silent) {
  const Map *sizes;
  if (*is_silent || rows == trace->baked || rows < 1) return OK;
  // Indices into rows that are not there are refused, although no shape shows it.
  for (int i = 0; rows < trace->baked && i < trace->edits.count; i++)
    if (trace->edits.items[i].stretch.adds_step) return OK;
  TRY(sample_sizes(subject, &sizes));
  Arena *scratch = arena_child(subject->arena);
  Inference *inference = subject_inference(subject, scratch, rows, sizes);
  TRY(inference_run(inference));
  for (int i = 0; !inference_failures(inference).count && i < trace->edits.count; i++) {
    const Edit *edit = &trace->edits.items[i];
    const Node *node = edit->node;
    for (int output = 0; output < node->output_count; output++)
      *is_silent |= has_wrong_shape(inference, trace, node->outputs[output], rows);
    *is_silent |= edit->kind == EDIT_REORDER || edit->stretch.adds_step;
  }
  arena_free(scratch);
  return OK;
}

static Status find_silence(Subject *subject, const Trace *trace, bool *is_silent) {
  const int64_t counts[] = {1, trace->baked + 1, trace->baked + 2, trace->baked * 2};
  for (int i = 0; i < COUNT_OF(counts); i++)
    TRY(is_silent_at(subject, trace, counts[i], is_silent));
  int64_t furthest = 0;
  for (int i = 0; i < trace->edits.count; i++)
    furthest = max_i64(furthest, trace->edits.items[i].breaks_at);
  return is_silent_at(subject, trace, furthest, is_silent);
}

Status diagnose(Subject *subject, Diagnosis *diagnosis) {
  *diagnosis = (Diagnosis){0};
  TRY(choose_trace(subject, &diagnosis->trace));
  const Trace *trace = diagnosis->trace;
  judge_declarations(diagnosis, subject->working->graph);
  diagnosis->baked_rows = baked_rows(diagnosis);
  bool is_silent = false;
  if (trace->edits.count && !subject->fixed_rows && !trouble(trace))
    TRY(find_silence(subject, trace, &is_silent));
  if (trouble(trace))
    diagnosis->verdict = trouble(trace) == 1 ? VERDICT_UNBATCHABLE : VERDICT_UNKNOWN;
  else if (trace->edits.count || diagnosis->declarations.count)
    diagnosis->verdict = is_silent ? VERDICT_SILENT : VERDICT_FROZEN;
  return OK;
}
