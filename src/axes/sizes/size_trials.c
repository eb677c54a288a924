#include "axes/sizes/size_trials.h"

#include <math.h>
#include <string.h>

#include "axes/probe/samples.h"
#include "base/text.h"
#include "exec/execute.h"
#include "session/session.h"
#include "tensor/convert.h"

// ---- Sizes

static void add_column(const Conditions *conditions, SizeColumns *columns, int64_t *sizes) {
  const size_t bytes = conditions->opening->symbols.count * sizeof *sizes;
  const SizeColumn column = {sizes, !conditions_broken(conditions, sizes)};
  for (int i = 0; i < columns->count; i++)
    if (!memcmp(columns->items[i].sizes, sizes, bytes)) return;
  PUSH(conditions->opening->arena, *columns, column);
}

typedef enum { COLUMN_LEAST, COLUMN_SMALLER, COLUMN_OWN, COLUMN_LARGER, COLUMN_KINDS } ColumnKind;

// Every second symbol moves further, so that two that were mixed up part ways. Images change by
// quarters, which keeps their strides in phase.
static int64_t size_for(ColumnKind kind, int64_t own, const SizeRange *range, int turn,
                        bool is_map) {
  int64_t change = is_map ? own / 4 * (1 + turn % 2) : own * 3 / 7 + turn % 2;
  change = round_up(max_i64(change, 1), range->step);
  if (kind == COLUMN_LEAST) return range->least;
  if (kind == COLUMN_SMALLER) return max_i64(own - change, range->least);
  if (kind == COLUMN_OWN) return own;
  return range->most > own ? min_i64(own + change, range->most) : own + change;
}

static int count_varied(const Opening *opening, const Declared *declared) {
  int count = 0;
  for (int axis = 0; declared && axis < declared->rank; axis++) {
    const char *name = declared->axes[axis].symbol;
    const SizeSymbol *symbol = name ? map_get(&opening->by_name, name) : NULL;
    count += symbol && symbol->is_asked && !symbol->is_batch;
  }
  return count;
}

static bool has_map(const Opening *opening) {
  for (int i = 0; i < opening->subject->input_count; i++) {
    const Value *input = opening->subject->inputs[i].value;
    if (input_rank(input) > 3 && count_varied(opening, input->declared) > 1) return true;
  }
  return false;
}

Status choose_columns(const Conditions *conditions, const SizeRange *ranges, SizeColumns *columns) {
  const Opening *opening = conditions->opening;
  RowCounts given = {0};
  for (int i = 0; i < opening->options.rows.count; i++)
    if (!opening->options.rows.items[i].input) given = opening->options.rows.items[i];
  const bool are_given = given.count;
  *columns = (SizeColumns){0};
  for (int kind = 0; kind < (are_given ? given.count : COLUMN_KINDS); kind++) {
    int64_t *sizes = opening_sizes(opening, opening->arena);
    for (int i = 0; i < opening->symbols.count; i++) {
      if (!opening->symbols.items[i].is_asked || opening->symbols.items[i].is_batch ||
          ranges[i].equals)
        continue;
      sizes[i] = are_given ? given.counts[kind]
                           : size_for(kind, sizes[i], &ranges[i], i, has_map(opening));
    }
    add_column(conditions, columns, sizes);
  }
  add_column(conditions, columns, opening_sizes(opening, opening->arena));
  return OK;
}

// ---- Runs

typedef struct {
  Opening *opening;
  Arena *arena; // Of one trial
  Session *reference, *session;
  int output_count;
  double tolerance; // As a share of an element's magnitude plus the mean
} Tester;

typedef struct {
  const Tensor **inputs, **outputs;
  const char *refusal;
} Run;

static Status make_inputs(Tester *tester, const int64_t *sizes, Run *run) {
  Opening *opening = tester->opening;
  Subject subject = *opening->subject;
  subject.arena = tester->arena;
  subject.given_sizes = (Map){tester->arena};
  for (int i = 0; i < opening->symbols.count; i++)
    give_size(&subject, opening->symbols.items[i].name, sizes[i]);
  opening->options.seed++;
  *run = (Run){NEW_ARRAY(tester->arena, const Tensor *, opening->original->graph->inputs.count)};
  return complete_inputs(&subject, run->inputs);
}

static Status execute(Tester *tester, Session *session, Run *run) {
  const Interrupt *interrupt = &tester->opening->options.interrupt;
  TRY(interrupt_poll(interrupt));
  run->outputs = NEW_ARRAY(tester->arena, const Tensor *, tester->output_count);
  ArenaSink results = {tester->arena, run->outputs, .copies_contents = true};
  const OutputSink sink = arena_sink(&results);
  const RunControl control = {.interrupted = interrupt->requested,
                              .interrupted_context = interrupt->user};
  Status status = session_run(session, run->inputs, &sink, &control);
  if (!status || ends_probing(status)) return status;
  const char *message = take_message(tester->opening->arena, status);
  run->refusal = arena_copy(tester->opening->arena, message, strcspn(message, "\n"));
  return OK;
}

// Where element `index` of a corner with the shape `corner` lies in `whole`.
static int64_t place_in(const Tensor *whole, const Tensor *corner, int64_t index) {
  int64_t place = 0, stride = 1;
  for (int axis = whole->rank - 1; axis >= 0; axis--) {
    place += index % corner->dims[axis] * stride;
    index /= corner->dims[axis];
    stride *= whole->dims[axis];
  }
  return place;
}

static bool is_mask(const Tester *tester, int input) {
  return strstr(tester->opening->subject->inputs[input].value->name, "mask");
}

// Returns whether some of the rest is masked.
static bool embed(const Tester *tester, const Run *small, Run *large) {
  bool masks = false;
  for (int i = 0; i < tester->opening->subject->input_count; i++) {
    const Tensor *corner = small->inputs[i], *whole = large->inputs[i];
    if (tensor_same_shape(corner, whole) || type_in(whole->type, TYPES_PACKED)) {
      if (tensor_same_shape(corner, whole)) large->inputs[i] = corner;
      continue;
    }
    const size_t bytes = type_size(whole->type);
    if (is_mask(tester, i) && whole->type != TYPE_STRING) {
      memset(whole->data, 0, tensor_bytes(whole));
      masks = true;
    }
    for (int64_t index = 0; index < corner->count; index++)
      memcpy((char *)whole->data + place_in(whole, corner, index) * bytes,
             (const char *)corner->data + index * bytes, bytes);
  }
  return masks;
}

// The largest difference within the corner, as a share of the element's and the mean magnitude.
static double difference(const Tensor *a, const Tensor *b, const Tensor *corner) {
  double mean = 0, largest = 0;
  for (int64_t i = 0; i < corner->count; i++) {
    const double x = tensor_real_at(a, place_in(a, corner, i));
    if (fabs(x) < 1e30) mean += fabs(x) / (double)corner->count;
  }
  for (int64_t i = 0; i < corner->count; i++) {
    const double x = tensor_real_at(a, place_in(a, corner, i));
    const double y = tensor_real_at(b, place_in(b, corner, i));
    if (x == y || (isnan(x) && isnan(y))) continue;
    const double share = fabs(x - y) / (fabs(x) + mean);
    largest = isnan(share) ? INFINITY : fmax(largest, share);
  }
  return largest;
}

static Trial judge(const Tester *tester, int output, const Tensor *a, const Tensor *b,
                   const Tensor *corner) {
  Arena *arena = tester->opening->arena;
  const double share = difference(a, b, corner);
  if (share <= tester->tolerance) return (Trial){OUTCOME_RIGHT};
  const char *name = tester->opening->original->graph->outputs.items[output].name;
  return (Trial){OUTCOME_WRONG, arena_format(arena, "output \"%s\" is off by %.2g of its magnitude",
                                             printable(arena, name), share)};
}

static bool is_comparable(const Tensor *tensor, TypeSet types) {
  return tensor->kind == KIND_TENSOR && type_in(tensor->type, types);
}

static Status compare_same(Tester *tester, const Run *run, Trial *trial) {
  Run original = {run->inputs};
  TRY(execute(tester, tester->reference, &original));
  if (original.refusal) return fail(RUN_FAILED, "%s", original.refusal);
  for (int i = 0; i < tester->output_count && trial->outcome != OUTCOME_WRONG; i++) {
    const Tensor *right = original.outputs[i], *got = run->outputs[i];
    if (!is_comparable(right, TYPES_NUMBER | TYPE_BIT(TYPE_BOOL))) continue;
    *trial = tensor_same_shape(right, got) ? judge(tester, i, right, got, right)
                                           : (Trial){OUTCOME_WRONG, "an output has another shape"};
  }
  return OK;
}

// Near a crop's far edges the padding shows, so only its first half counts.
static void compare_corner(const Tester *tester, const Run *small, const Run *large,
                           Witness witness, Trial *trial) {
  for (int i = 0; i < tester->output_count && trial->outcome != OUTCOME_WRONG; i++) {
    const Tensor *got = small->outputs[i], *first = large[0].outputs[i],
                 *second = large[1].outputs[i];
    if (!is_comparable(got, TYPES_FLOAT) || got->rank != first->rank ||
        !tensor_same_shape(first, second))
      continue;
    Tensor corner = *got;
    for (int axis = 0; axis < corner.rank; axis++) {
      if (corner.dims[axis] > first->dims[axis]) corner.dims[axis] = 0;
      if (witness == WITNESS_CROP && corner.dims[axis] < first->dims[axis]) corner.dims[axis] /= 2;
    }
    corner.count = dims_product(corner.dims, 0, corner.rank);
    // A maximum over the whole input may also happen not to notice the rest.
    const bool can_tell = witness == WITNESS_MASK || !tensor_same_shape(got, first);
    if (corner.count && can_tell && difference(first, second, &corner) <= 1e-6)
      *trial = judge(tester, i, first, got, &corner);
  }
}

// A Resize to given sizes samples at places that move with them.
static bool depends_on_far_end(const Opening *opening) {
  FOR_EACH_NODE(node, opening->subject->working->graph)
    if (node_is(node, "Resize") &&
        (node_input(node, 3) ||
         !strcmp(node_string(node, "coordinate_transformation_mode", ""), "align_corners")))
      return true;
  return false;
}

static Status compare_other(Tester *tester, const int64_t *sizes, const Run *run, bool is_smaller,
                            Trial *trial, Witness *witness) {
  const int64_t *own = opening_sizes(tester->opening, tester->arena);
  Run small = *run, large[2];
  if (!is_smaller) {
    TRY(make_inputs(tester, own, &small));
    TRY(execute(tester, tester->reference, &small));
  }
  Witness kind = has_map(tester->opening) ? WITNESS_CROP : WITNESS_PREFIX;
  for (int i = 0; i < 2; i++) {
    TRY(make_inputs(tester, is_smaller ? own : sizes, &large[i]));
    if (embed(tester, &small, &large[i])) kind = WITNESS_MASK;
    TRY(execute(tester, is_smaller ? tester->reference : tester->session, &large[i]));
    if (small.refusal || large[i].refusal) return OK;
  }
  compare_corner(tester, &small, large, kind, trial);
  if (trial->outcome == OUTCOME_RIGHT) *witness = kind;
  return OK;
}

static Status run_trial(Tester *tester, const int64_t *sizes, Trial *trial, Witness *witness) {
  const Opening *opening = tester->opening;
  Run run;
  TRY(make_inputs(tester, sizes, &run));
  TRY(execute(tester, tester->session, &run));
  *trial = (Trial){run.refusal ? OUTCOME_REFUSED : OUTCOME_ACCEPTED,
                   run.refusal ? run.refusal : "there are no right answers to compare with"};
  if (run.refusal || !tester->reference) return OK;
  bool is_smaller = false, is_larger = false;
  for (int i = 0; i < opening->symbols.count; i++) {
    is_smaller |= sizes[i] < opening->symbols.items[i].size;
    is_larger |= sizes[i] > opening->symbols.items[i].size;
  }
  if (!is_smaller && !is_larger) return compare_same(tester, &run, trial);
  if ((is_smaller && is_larger) || opening->has_cache || depends_on_far_end(opening)) return OK;
  return compare_other(tester, sizes, &run, is_smaller, trial, witness);
}

// Sums are ordered differently at other sizes, which 16 bits or a quantizer magnify.
static bool rounds_coarsely(const Graph *graph) {
  for (int i = 0; i < graph->initializers.count; i++)
    if (type_in(graph->initializers.items[i]->initializer->type, TYPES_HALF)) return true;
  FOR_EACH_NODE(node, graph)
    if (strstr(node->op_type, "Quantize") ||
        (node_is(node, "Cast") &&
         (node_integer(node, "to", 0) == TYPE_F16 || node_integer(node, "to", 0) == TYPE_BF16)))
      return true;
  return false;
}

Status run_size_trials(Opening *opening, const Model *reference, const Model *model,
                       SizeColumns columns, SizeTrials *result) {
  Arena *scratch = arena_child(opening->arena);
  Tester tester = {opening, .output_count = model->graph->outputs.count,
                   .tolerance = rounds_coarsely(opening->subject->working->graph) ? 5e-2 : 1e-3};
  TRY(open_session(scratch, opening->subject, model, &tester.session));
  if (reference == model) tester.reference = tester.session;
  if (reference && reference != model)
    TRY(open_session(scratch, opening->subject, reference, &tester.reference));
  Trial *trials = NEW_ARRAY(opening->arena, Trial, columns.count);
  for (int i = 0; i < columns.count; i++) {
    if (opening->options.progress)
      opening->options.progress(opening->options.progress_user, "probing sizes", i, columns.count);
    tester.arena = arena_child(scratch);
    TRY(run_trial(&tester, columns.items[i].sizes, &trials[i], &result->witness));
    arena_free(tester.arena);
  }
  arena_free(scratch);
  result->trials = trials;
  return OK;
}
