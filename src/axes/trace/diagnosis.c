// Turns a trace into a verdict.
#include "axes/trace/diagnosis.h"

#include <inttypes.h>

#include "axes/trace/baked_rows.h"
#include "axes/trace/stacked_inputs.h"

static DeclaredAxis rows_axis(Arena *arena, const Trace *trace, Flow flow) {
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
  axes[flow.axis + extra] = rows_axis(arena, trace, flow);
  axes[flow.axis + extra].denotation = denotation;
  *right = (Declared){KIND_TENSOR, declared->type, declared->rank + extra, axes};
  return right;
}

const Declared *without_stale_symbols(Arena *arena, const Trace *trace, const Value *value,
                                      const Declared *declared) {
  Flow flow = trace->flows[value->id];
  if (!declared || declared->kind != KIND_TENSOR) return declared;
  Declared *right = declared_copy(arena, declared);
  for (int axis = 0; axis < right->rank; axis++) {
    DeclaredAxis *own = (DeclaredAxis *)&right->axes[axis];
    bool has_rows = flow.kind == FLOW_ROWS && axis == flow.axis;
    bool names_batch = is_batch_symbol(trace->subject, own->symbol);
    if (own->symbol && has_rows && !(names_batch && flow_is_plain(flow)))
      own->symbol = rows_axis(arena, trace, flow).symbol;
    else if (names_batch && !has_rows)
      own->symbol = NULL;
  }
  right->source = (Bytes){0};
  return declared_equal(right, declared) ? declared : right;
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

// Notes the symbols that value_info has for axes that always have size 1.
static void note_fixed_symbols(const Trace *trace, Value *value, Map *symbols) {
  const Declared *declared = value ? value->declared : NULL;
  if (!declared || declared->rank != trace->facts[value->id]->rank) return;
  Flow flow = trace->flows[value->id];
  for (int axis = 0; axis < declared->rank; axis++)
    if (declared->axes[axis].symbol && dim_is(trace->facts[value->id]->dims[axis], 1) &&
        !(flow.kind == FLOW_ROWS && flow.axis == axis))
      map_set(symbols, declared->axes[axis].symbol, value);
}

static void judge_symbol(Diagnosis *diagnosis, const Value *value, const Map *fixed_symbols) {
  const Trace *trace = diagnosis->trace;
  Arena *arena = trace->subject->arena;
  const Declared *stated = value ? value->declared : NULL;
  if (!stated || trace->flows[value->id].kind != FLOW_ROWS) return;
  int axis = trace->flows[value->id].axis;
  if (corrected_declaration(arena, trace, value, stated) || axis < 0 || axis >= stated->rank)
    return;
  const char *symbol = stated->axes[axis].symbol;
  if (!symbol || !map_get(fixed_symbols, symbol) || is_batch_symbol(trace->subject, symbol)) return;
  PUSH(arena, diagnosis->declarations,
       (Misdeclaration){.role = "value_info",
                        .name = value->name,
                        .stated = stated,
                        .right = without_stale_symbols(arena, trace, value, stated)});
}

// A symbol that is both the batch and 1 shuts out other counts as a number would.
static void judge_symbols(Diagnosis *diagnosis, const Graph *graph) {
  Map fixed_symbols = {diagnosis->trace->subject->arena};
  FOR_EACH_NODE(node, graph)
    for (int i = 0; i < node->output_count; i++)
      note_fixed_symbols(diagnosis->trace, node->outputs[i], &fixed_symbols);
  FOR_EACH_NODE(node, graph)
    for (int i = 0; i < node->output_count; i++)
      judge_symbol(diagnosis, node->outputs[i], &fixed_symbols);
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

// Whether rows are said to mix only where they are reshaped, which later nodes may undo.
static bool only_shuffles(const Trace *trace) {
  for (int i = 0; i < trace->obstacles.count; i++) {
    const Obstacle *obstacle = &trace->obstacles.items[i];
    if (obstacle->mixes_rows && !node_is(obstacle->node, "Reshape")) return false;
  }
  return true;
}

static bool is_only_suspected(const Trace *trace) {
  for (int i = 0; i < trace->obstacles.count; i++)
    if (trace->obstacles.items[i].mixes_rows && !trace->obstacles.items[i].is_suspicion)
      return false;
  return true;
}

static Verdict verdict_of(const Diagnosis *diagnosis) {
  const Trace *trace = diagnosis->trace;
  if (trace_trouble(trace))
    return trace_trouble(trace) == TROUBLE_MIXES ? VERDICT_UNBATCHABLE : VERDICT_UNKNOWN;
  if (diagnosis->needs_consent) return VERDICT_UNKNOWN;
  if (diagnosis->others.silent_rows) return VERDICT_SILENT;
  return trace->edits.count || diagnosis->declarations.count ? VERDICT_FROZEN : VERDICT_HEALTHY;
}

// A repair that changes answers rests on a guess: that the model was made for one count, and is
// wrong at the others that it takes. Where that guess is not good enough, the model is taken as it
// is written.
static Status doubt_repair(Subject *subject, Diagnosis *diagnosis) {
  OtherCounts *others = &diagnosis->others;
  Trace *written;
  TRY(choose_trace(subject, true, &written));
  bool mixes = trace_trouble(written) == TROUBLE_MIXES;
  others->is_certain |= mixes && !only_shuffles(written);
  if (others->harm.node) {
    Trace *trace = diagnosis->trace = mixes ? written : diagnosis->trace;
    if (!mixes) PUSH(subject->arena, trace->obstacles, others->harm);
  } else if (has_guessed_batch(subject)) {
    diagnosis->needs_consent = true;
    if (mixes) diagnosis->trace = written;
  }
  return OK;
}

Status diagnose(Subject *subject, Diagnosis *diagnosis) {
  *diagnosis = (Diagnosis){0};
  TRY(find_stacked_batches(subject));
  TRY(choose_trace(subject, false, &diagnosis->trace));
  if (!trace_mixes_rows(diagnosis->trace) && !diagnosis->trace->has_refusal)
    TRY(study_other_counts(subject, diagnosis->trace, &diagnosis->others));
  diagnosis->shares_scales = diagnosis->others.silent_rows && has_row_scales(diagnosis->trace);
  if (diagnosis->others.repair_changes_answers) TRY(doubt_repair(subject, diagnosis));
  judge_declarations(diagnosis, subject->working->graph);
  if (!trace_trouble(diagnosis->trace) && !diagnosis->trace->is_sampled)
    judge_symbols(diagnosis, subject->working->graph);
  diagnosis->baked_rows = baked_rows(diagnosis);
  diagnosis->verdict = verdict_of(diagnosis);
  if (diagnosis->verdict == VERDICT_SILENT) diagnosis->needs_probes = !diagnosis->others.is_certain;
  if (diagnosis->verdict == VERDICT_UNBATCHABLE)
    diagnosis->needs_probes = is_only_suspected(diagnosis->trace);
  return OK;
}
