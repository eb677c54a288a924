#include "axes/probe/probe.h"

#include <math.h>
#include <string.h>

#include "axes/probe/compare_rows.h"
#include "axes/probe/samples.h"
#include "exec/execute.h"
#include "graph/copy.h"
#include "graph/edit.h"
#include "platform/system.h"
#include "session/session.h"

// Larger batches repeat these rows. A prime, so that a row that lands elsewhere is seldom its twin.
enum { DISTINCT_ROWS = 7, FEW_DISTINCT_ROWS = 3 };

// The usual counts run 40 rows through each of two models. They are cut so that this takes about
// five seconds: 32 is left out above the first time for a row, and 5 becomes 3 above the second.
enum { SLOW_ROW_NANOSECONDS = 60000000, VERY_SLOW_ROW_NANOSECONDS = 300000000 };

struct Prober {
  Subject *subject;
  const Trace *trace;
  Session *session;
  const Tensor **rows;     // For each input, all the distinct rows
  int64_t row_count;       // Those that have right answers
  int64_t row_nanoseconds; // The least that one of them took
  Reference *references;   // For each output; NULL after a fault
  const char *fault;
};

const char *outcome_name(Outcome outcome) {
  static const char *const names[] = {"ok", "refused", "wrong", "accepted"};
  return names[outcome];
}

RowList requested_rows(Arena *arena, const Prober *prober) {
  static const int64_t usual[] = {1, 2, 5, 32}, fewest[] = {1, 2, 3};
  const AxesOptions *options = prober->subject->options;
  RowCounts chosen = {NULL, usual, COUNT_OF(usual)};
  const int64_t nanoseconds = options->rows.count ? 0 : prober->row_nanoseconds;
  if (nanoseconds > SLOW_ROW_NANOSECONDS) chosen.count--;
  if (nanoseconds > VERY_SLOW_ROW_NANOSECONDS) chosen.counts = fewest;
  for (int i = 0; i < options->rows.count; i++)
    if (!options->rows.items[i].input) chosen = options->rows.items[i];
  RowList rows = {0};
  for (int i = 0; i < chosen.count; i++)
    PUSH(arena, rows, chosen.counts[i]);
  return rows;
}

const char *prober_fault(const Prober *prober) { return prober->fault; }

bool ends_probing(Status status) {
  return status_code(status) == OUT_OF_MEMORY || status_code(status) == TERMINATED;
}

Status open_session(Arena *arena, const Subject *subject, const Model *model, Session **session) {
  SessionOptions options = session_default_options();
  options.threads = subject->options->threads;
  options.interrupt = subject->options->interrupt;
  options.level = LEVEL_DISABLE; // The model is on trial, not the optimizer
  options.cuts_batches = false;  // That relies on the same lanes as the proof
  options.tuning.winograd = options.keep_memory = false;
  return session_create(arena, model, &options, session);
}

static void show_progress(const Prober *prober, const char *stage, int64_t done, int64_t total) {
  const AxesOptions *options = prober->subject->options;
  if (options->progress) options->progress(options->progress_user, stage, done, total);
}

// Rows `first` and following, going round after `period` of them.
static Status take_rows(Arena *arena, const Tensor *all, int axis, int64_t period, int64_t first,
                        int64_t count, const Tensor **taken) {
  Tensor shape = *all;
  shape.dims[axis] = count;
  TRY(tensor_check_shape(shape.type, shape.rank, shape.dims));
  if (type_in(shape.type, TYPES_PACKED))
    return fail(UNSUPPORTED, "cannot probe an input of type %s", type_name(shape.type));
  Tensor *tensor = tensor_new(arena, shape.type, shape.rank, shape.dims);
  size_t run = dims_product(shape.dims, axis + 1, shape.rank) * type_size(shape.type);
  int64_t stock = all->dims[axis];
  for (int64_t i = 0; tensor->count && i < dims_product(shape.dims, 0, axis + 1); i++) {
    int64_t source = i / count * stock + (first + i % count) % period;
    memcpy((char *)tensor->data + i * run, (const char *)all->data + source * run, run);
  }
  *taken = tensor;
  return OK;
}

// `counts` has an entry for each input. If the model refuses, `*refusal` says why.
static Status run_rows(const Prober *prober, Session *session, Arena *arena, int64_t first,
                       const int64_t *counts, const Tensor **outputs, const char **refusal) {
  const Subject *subject = prober->subject;
  const Signature *signature = session_signature(session);
  const Tensor **inputs =
      NEW_ARRAY(arena, const Tensor *, signature->input_count + signature->overridable_count);
  for (int i = 0; i < subject->input_count; i++) {
    inputs[i] = prober->rows[i];
    if (subject->inputs[i].axis != NO_BATCH)
      TRY(take_rows(arena, inputs[i], subject->inputs[i].axis, prober->row_count, first, counts[i],
                    &inputs[i]));
  }
  *refusal = NULL;
  const Interrupt *interrupt = &subject->options->interrupt;
  TRY(interrupt_poll(interrupt));
  ArenaSink results = {arena, outputs, .copies_contents = true};
  const OutputSink sink = arena_sink(&results);
  const RunControl control = {.interrupted = interrupt->requested,
                              .interrupted_context = interrupt->user};
  Status status = session_run(session, inputs, &sink, &control);
  if (!status || ends_probing(status)) return status;
  const char *message = take_message(subject->arena, status);
  *refusal = arena_copy(subject->arena, message, strcspn(message, "\n"));
  return OK;
}

static int64_t *same_counts(Arena *arena, const Subject *subject, int64_t rows) {
  int64_t *counts = NEW_ARRAY(arena, int64_t, subject->input_count);
  for (int i = 0; i < subject->input_count; i++)
    counts[i] = rows;
  return counts;
}

static Status make_references(Prober *prober, int64_t chunk) {
  Subject *subject = prober->subject;
  Arena *arena = subject->arena;
  const Graph *graph = subject->working->graph;
  int64_t chunks = max_i64(ceil_div(DISTINCT_ROWS, chunk), 2);
  prober->row_count = chunks * chunk;
  prober->rows = NEW_ARRAY(arena, const Tensor *, subject->input_count);
  TRY(sample_rows(subject, prober->row_count, prober->rows));
  Reference *references = NEW_ARRAY(arena, Reference, graph->outputs.count);
  const Tensor **outputs = NEW_ARRAY(arena, const Tensor *, graph->outputs.count);
  for (int64_t index = 0; index < chunks; index++) {
    show_progress(prober, "finding the right answers", index, chunks);
    const int64_t start = system_nanoseconds();
    TRY(run_rows(prober, prober->session, arena, index * chunk, same_counts(arena, subject, chunk),
                 outputs, &prober->fault));
    if (prober->fault) return OK;
    const int64_t nanoseconds = (system_nanoseconds() - start) / chunk;
    prober->row_nanoseconds = index ? min_i64(prober->row_nanoseconds, nanoseconds) : nanoseconds;
    if (index == 1 && prober->row_nanoseconds > VERY_SLOW_ROW_NANOSECONDS) {
      chunks = max_i64(ceil_div(FEW_DISTINCT_ROWS, chunk), 2);
      prober->row_count = chunks * chunk;
    }
    for (int i = 0; i < graph->outputs.count; i++) {
      references[i].trace = prober->trace;
      references[i].output = &graph->outputs.items[i];
      references[i].chunk_rows = chunk;
      PUSH(arena, references[i].chunks, outputs[i]);
    }
  }
  prober->references = references;
  return OK;
}

// Of the counts at which the model is right, the smallest.
static int64_t trusted_rows(const Diagnosis *diagnosis) {
  const Trace *trace = diagnosis->trace;
  if (diagnosis->baked_rows == trace->baked) return trace->baked;
  return trace->edits.count ? 2 : 1;
}

Status prober_new(Subject *subject, const Diagnosis *diagnosis, Prober **created) {
  Prober *prober = *created = NEW(subject->arena, Prober);
  *prober = (Prober){subject, diagnosis->trace};
  TRY(open_session(subject->arena, subject, subject->model, &prober->session));
  int64_t chunk = trusted_rows(diagnosis);
  TRY(make_references(prober, chunk));
  return prober->fault && !diagnosis->baked_rows && chunk == 1 ? make_references(prober, 2) : OK;
}

static const Node *find_nested_selection(const Trace *trace) {
  for (int i = 0; i < trace->obstacles.count; i++) {
    const Node *node = trace->obstacles.items[i].node;
    if (node_is(node, "NonZero") && node->graph->owner) return node;
  }
  return NULL;
}

// The original runs once more, with the lists of its NonZero nodes as further outputs.
Status prober_find_idle(Prober *prober, const Node **idle) {
  const Subject *subject = prober->subject;
  const int first = subject->working->graph->outputs.count;
  *idle = find_nested_selection(prober->trace);
  if (*idle || !first) return OK;
  Arena *scratch = arena_child(subject->arena);
  Model *watched = model_copy(scratch, subject->working);
  LIST(const Node *) selections = {0};
  const Node *original = subject->working->graph->first;
  FOR_EACH_NODE(node, watched->graph) {
    if (node_is(node, "NonZero") && prober->trace->flows[node->outputs[0]->id].kind == FLOW_LOST) {
      graph_add_output(watched->graph, node->outputs[0]->name, node->outputs[0], NULL);
      PUSH(scratch, selections, original);
    }
    original = original->next;
  }
  Session *session = NULL;
  if (selections.count) TRY(open_session(scratch, subject, watched, &session));
  const Tensor **outputs = NEW_ARRAY(scratch, const Tensor *, first + selections.count);
  const int64_t chunk = prober->references[0].chunk_rows;
  for (int64_t row = 0; session && row < prober->row_count; row += chunk) {
    const char *refusal;
    TRY(run_rows(prober, session, scratch, row, same_counts(scratch, subject, chunk), outputs,
                 &refusal));
    for (int i = 0; !refusal && i < selections.count; i++)
      if (outputs[first + i]->count) selections.items[i] = NULL;
  }
  for (int i = 0; i < selections.count && !*idle; i++)
    *idle = selections.items[i];
  arena_free(scratch);
  return OK;
}

static Status own_counts(const Subject *subject, int column, int columns, int64_t *counts) {
  for (int entry = 0; entry < subject->options->rows.count; entry++) {
    const RowCounts *own = &subject->options->rows.items[entry];
    if (own->input && own->count != 1 && own->count != columns)
      return fail(INVALID_ARGUMENT, "input \"%s\" is given %d row counts, but needs 1 or %d",
                  own->input, own->count, columns);
    const BatchInput *input = own->input ? map_get(&subject->by_name, own->input) : NULL;
    if (input) counts[input - subject->inputs] = own->counts[own->count == 1 ? 0 : column];
  }
  return OK;
}

// The count that all inputs with a batch have, or 0.
static int64_t common_count(const Subject *subject, const int64_t *counts) {
  int64_t common = 0;
  for (int i = 0; i < subject->input_count; i++) {
    if (subject->inputs[i].axis == NO_BATCH) continue;
    if (common && common != counts[i]) return 0;
    common = counts[i];
  }
  return common;
}

static Status run_trial(Prober *prober, Session *session, const int64_t *counts, Trial *trial) {
  const Subject *subject = prober->subject;
  int output_count = subject->working->graph->outputs.count;
  Arena *scratch = arena_child(subject->arena);
  const Tensor **outputs = NEW_ARRAY(scratch, const Tensor *, output_count);
  // Starting at row 1 gives each row another position and other neighbours than it had.
  const int64_t first = 1, rows = common_count(subject, counts);
  *trial = (Trial){OUTCOME_REFUSED};
  TRY(run_rows(prober, session, scratch, first, counts, outputs, &trial->detail));
  if (!trial->detail)
    *trial = (Trial){OUTCOME_ACCEPTED, rows ? "there are no right answers to compare with"
                                            : "the inputs have no common row count"};
  bool compares = trial->outcome == OUTCOME_ACCEPTED && rows && prober->references;
  double deviation = 0;
  for (int i = 0; compares && i < output_count; i++) {
    Trial result = compare_rows(subject->arena, &prober->references[i], outputs[i], first, rows);
    deviation = fmax(deviation, result.deviation);
    if (result.outcome != OUTCOME_ACCEPTED && trial->outcome != OUTCOME_WRONG) *trial = result;
  }
  trial->deviation = deviation;
  arena_free(scratch);
  return OK;
}

Status prober_run(Prober *prober, const Model *variant, RowList rows, bool per_input,
                  Trial **trials) {
  const Subject *subject = prober->subject;
  Arena *scratch = arena_child(subject->arena);
  Session *session = prober->session;
  if (variant) TRY(open_session(scratch, subject, variant, &session));
  const bool allows_rounding = may_round_otherwise(prober->trace, variant);
  for (int i = 0; prober->references && i < subject->working->graph->outputs.count; i++)
    prober->references[i].allows_rounding = allows_rounding;
  *trials = NEW_ARRAY(subject->arena, Trial, rows.count);
  for (int column = 0; column < rows.count; column++) {
    show_progress(prober, variant ? "probing the repair" : "probing", column, rows.count);
    int64_t *counts = same_counts(scratch, subject, rows.items[column]);
    if (per_input) TRY(own_counts(subject, column, rows.count, counts));
    TRY(run_trial(prober, session, counts, &(*trials)[column]));
  }
  arena_free(scratch);
  return OK;
}
