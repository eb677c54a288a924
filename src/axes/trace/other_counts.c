#include "axes/trace/other_counts.h"

#include <string.h>

#include "axes/probe/samples.h"

enum { MOST_SYMBOLS_ALONE = 8 };

// The unrepaired model's shapes at the baked count, and at another.
typedef struct {
  Arena *arena;
  const Trace *trace;
  Inference *baked, *other;
  bool *is_first_row; // By value id: it comes from row 0 alone, however many rows there are
} Comparison;

static bool axis_grows(const Comparison *comparison, const Value *value, int axis) {
  const Fact *baked = inference_fact(comparison->baked, value);
  const Fact *other = inference_fact(comparison->other, value);
  return axis >= 0 && axis < baked->rank && baked->rank == other->rank &&
         dim_is_integer(baked->dims[axis]) && !dim_is(other->dims[axis], baked->dims[axis].value);
}

static bool grows(const Comparison *comparison, const Value *value) {
  for (int axis = 0; value && axis < MAX_RANK; axis++)
    if (axis_grows(comparison, value, axis)) return true;
  return false;
}

// An axis that grows with the input today, and would always have one element after the repair.
static bool collapses(const Comparison *comparison, const Value *value, int axis) {
  const Fact *repaired = value ? comparison->trace->facts[value->id] : NULL;
  if (!repaired || axis >= repaired->rank || !dim_is(repaired->dims[axis], 1)) return false;
  Flow flow = comparison->trace->flows[value->id];
  bool keeps_growing = flow.kind == FLOW_LOST || (flow.kind == FLOW_ROWS && flow.axis == axis);
  return !keeps_growing && axis_grows(comparison, value, axis);
}

static bool has_rows(const Comparison *comparison, const Value *value) {
  return value && comparison->trace->flows[value->id].kind == FLOW_ROWS;
}

// Whether the node treats the elements along an axis alike, whatever its lanes say. A piece of one
// element is common where the levels of a feature pyramid are joined.
static bool only_arranges(const Comparison *comparison, const Node *node) {
  const Operation *operation = inference_operation(comparison->other, node);
  if (!operation || operation->op->flags & (OP_VIEW | OP_READS_SHAPE)) return true;
  int pieces = 0;
  for (int slot = 0; slot < node->input_count; slot++)
    pieces += has_rows(comparison, node->inputs[slot]);
  if (node_is(node, "Concat")) return pieces > 1;
  return node_is(node, "Expand") || node_is(node, "Tile") || node_is(node, "Loop");
}

static bool is_left_one_element(const Comparison *comparison, const Node *node) {
  if (only_arranges(comparison, node)) return false;
  Lanes lanes;
  inference_lanes(comparison->other, node, comparison->arena, &lanes);
  for (int slot = 0; slot < node->input_count; slot++)
    for (int axis = 0; has_rows(comparison, node->inputs[slot]) && axis < MAX_RANK; axis++)
      if (lanes.input_lanes[slot][axis] == NO_LANE &&
          collapses(comparison, node->inputs[slot], axis))
        return true;
  return false;
}

// Today the result has an entry for each pair of rows, or for each position along the axis.
static const char *find_lost_entries(const Comparison *comparison, const Node *node) {
  const Value *output = node_output(node, 0);
  for (int axis = 0; output && axis < MAX_RANK; axis++) {
    if (!collapses(comparison, output, axis)) continue;
    Flow flow = comparison->trace->flows[output->id];
    if (flow.kind == FLOW_ROWS && axis_grows(comparison, output, flow.axis))
      return "it compares the rows with each other, and a repair would compare each with itself";
    if (flow.kind == FLOW_FREE && (node_is(node, "Range") || node_is(node, "Slice")))
      return "it gives each row its position, and a repair would give all of them the first";
  }
  return NULL;
}

// Also hands the mark of row 0 on to the outputs.
static bool meets_first_row(const Comparison *comparison, const Node *node) {
  bool reads_first_row = false, meets = false;
  for (int slot = 0; slot < node->input_count; slot++)
    reads_first_row |= node->inputs[slot] && comparison->is_first_row[node->inputs[slot]->id];
  for (int i = 0; reads_first_row && i < node->output_count; i++) {
    if (!has_rows(comparison, node->outputs[i])) continue;
    comparison->is_first_row[node->outputs[i]->id] = true;
    meets |= grows(comparison, node->outputs[i]);
  }
  return meets;
}

static Obstacle find_harm_in(const Comparison *comparison, const Graph *graph) {
  FOR_EACH_NODE(node, graph) {
    for (int body = 0; body < node_body_count(node); body++) {
      Obstacle inside = find_harm_in(comparison, node_body(node, body));
      if (inside.node) return inside;
    }
    const char *why = find_lost_entries(comparison, node);
    if (meets_first_row(comparison, node))
      why = "it compares the rows with row 0, and a repair would compare each with itself";
    if (is_left_one_element(comparison, node))
      why = "it works across the rows, and a repair would leave it one element";
    if (why) return (Obstacle){node, why, true};
  }
  return (Obstacle){0};
}

static Obstacle find_harm(Comparison *comparison) {
  const Trace *trace = comparison->trace;
  const Model *model = trace->subject->working;
  comparison->is_first_row = NEW_ARRAY(comparison->arena, bool, model->value_limit);
  for (int i = 0; trace->baked == 1 && i < trace->edits.count; i++) {
    const Edit *edit = &trace->edits.items[i];
    const Value *output = node_output(edit->node, 0);
    if (output && (node_is(edit->node, "Slice") || edit->stretch.adds_step))
      comparison->is_first_row[output->id] = !grows(comparison, output);
  }
  return find_harm_in(comparison, model->graph);
}

static bool has_wrong_shape(const Comparison *comparison, const Value *value, int64_t rows) {
  if (!has_rows(comparison, value)) return false;
  Flow flow = comparison->trace->flows[value->id];
  const Fact *baked = inference_fact(comparison->baked, value);
  const Fact *fact = inference_fact(comparison->other, value);
  if (fact->rank < 0 || baked->rank <= flow.axis || baked->rank < 0) return false;
  int extra = flow.axis == EXTRA_AXIS;
  if (fact->rank != baked->rank + extra) return true;
  for (int axis = -extra; axis < baked->rank; axis++) {
    Dim size = fact->dims[axis + extra], wanted = axis < 0 ? dim_of(1) : baked->dims[axis];
    if (size.is_symbolic || wanted.is_symbolic) continue;
    if (axis == flow.axis)
      wanted = dim_mul(dim_of(wanted.value / comparison->trace->baked), dim_of(rows));
    if (!dim_equal(size, wanted)) return true;
  }
  return false;
}

// Whether the edited node goes wrong even where its shape comes out right: it moves the batch
// without the rows, or it numbers its axes as if the batch had been squeezed away.
static bool mixes_unseen(const Trace *trace, const Edit *edit) {
  const Value *data = node_input(edit->node, 0);
  bool counts_axes = data && trace->flows[data->id].axis == EXTRA_AXIS &&
                     !node_is(edit->node, "Squeeze") && !edit->op_type &&
                     !node_is(edit->node, "Reshape");
  return edit->kind == EDIT_REORDER || counts_axes;
}

// Whether the shapes work out at the other count, as far as they do at the baked one.
static bool is_accepted(const Comparison *comparison) {
  return inference_failures(comparison->other).count <= inference_failures(comparison->baked).count;
}

// Indices that suit the right shape may be out of range in a wrong one, which only a run shows.
static bool indexes_wrong_shape(const Comparison *comparison, int64_t rows) {
  FOR_EACH_NODE(node, comparison->trace->subject->working->graph)
    if ((node_is(node, "Gather") || node_is(node, "GatherElements") || node_is(node, "GatherND")) &&
        has_wrong_shape(comparison, node_input(node, 0), rows))
      return true;
  return false;
}

static void find_silence(const Comparison *comparison, int64_t rows, OtherCounts *others) {
  const Trace *trace = comparison->trace;
  bool is_silent = false, is_certain = false, may_refuse = false;
  for (int i = 0; i < trace->edits.count; i++) {
    const Edit *edit = &trace->edits.items[i];
    // Indices into rows that are not there are refused, although no shape shows it. But an earlier
    // culprit may have made those rows.
    may_refuse |= edit->stretch.adds_step && rows < trace->baked;
    if (may_refuse && !is_silent) return;
    for (int output = 0; output < edit->node->output_count; output++)
      is_silent |= has_wrong_shape(comparison, edit->node->outputs[output], rows);
    is_silent |= mixes_unseen(trace, edit);
    is_certain |=
        edit->stretch.adds_step || edit->kind == EDIT_ROW_SCALES || edit->kind == EDIT_EACH_ROW;
  }
  const Graph *graph = trace->subject->working->graph;
  for (int i = 0; i < graph->outputs.count; i++)
    is_certain |= has_wrong_shape(comparison, graph->outputs.items[i].value, rows);
  if (!is_silent && !is_certain) return;
  if (!others->silent_rows) others->silent_rows = rows;
  others->is_certain |= is_certain && !may_refuse && !indexes_wrong_shape(comparison, rows);
  others->repair_changes_answers |= !only_mends_one_row(trace);
}

static bool edit_meets_growth(const Comparison *comparison) {
  const Trace *trace = comparison->trace;
  for (int i = 0; i < trace->edits.count; i++)
    for (int slot = 0; slot < trace->edits.items[i].node->input_count; slot++)
      if (grows(comparison, trace->edits.items[i].node->inputs[slot])) return true;
  return false;
}

static bool share_size(const BatchInput *a, const BatchInput *b) {
  const DeclaredAxis *first = declared_batch(a), *second = declared_batch(b);
  return a == b ||
         (second && first->symbol && second->symbol && !strcmp(first->symbol, second->symbol));
}

typedef struct {
  const Trace *trace;
  const Map *sizes;
  Inference *baked;
  OtherCounts *others;
} Study;

// Gives `rows` to all inputs; or only to those whose batch has the symbol of `alone`, since
// nothing makes a caller give different symbols one size.
static Status study_count(const Study *study, int64_t rows, const BatchInput *alone) {
  const Trace *trace = study->trace;
  const Subject *subject = trace->subject;
  OtherCounts *others = study->others;
  if (rows == trace->baked || rows < 1 || others->harm.node) return OK;
  TRY(interrupt_poll(&subject->options->interrupt));
  Arena *scratch = arena_child(subject->arena);
  int64_t *counts = NEW_ARRAY(scratch, int64_t, subject->input_count);
  for (int i = 0; i < subject->input_count; i++)
    counts[i] = !alone || share_size(alone, &subject->inputs[i]) ? rows : trace->baked;
  Comparison comparison = {.arena = scratch,
                           .trace = trace,
                           .baked = study->baked,
                           .other = uneven_inference(subject, scratch, counts, study->sizes)};
  TRY(inference_run(comparison.other));
  if (is_accepted(&comparison)) {
    if (alone)
      others->repair_changes_answers |= edit_meets_growth(&comparison);
    else
      find_silence(&comparison, rows, others);
    if (others->repair_changes_answers) others->harm = find_harm(&comparison);
  }
  arena_free(scratch);
  return OK;
}

// Strides, frames and windows let a model take only some counts.
static Status study_counts(const Study *study, const BatchInput *alone) {
  const int64_t baked = study->trace->baked;
  const int64_t counts[] = {1,         baked + 1, baked + 2,  baked * 2,
                            baked * 4, baked + 4, baked * 48, baked + 48};
  for (int i = 0; i < COUNT_OF(counts); i++)
    TRY(study_count(study, counts[i], alone));
  int64_t furthest = 0;
  for (int i = 0; i < study->trace->edits.count; i++)
    furthest = max_i64(furthest, study->trace->edits.items[i].breaks_at);
  return study_count(study, furthest, alone);
}

// One input for each of the first few sizes that the caller is free to choose.
static int find_free_sizes(const Subject *subject, const BatchInput **found) {
  int count = 0;
  for (int i = 0; i < subject->input_count && count < MOST_SYMBOLS_ALONE; i++) {
    const DeclaredAxis *axis = declared_batch(&subject->inputs[i]);
    bool is_new = axis && axis->size < 0;
    for (int k = 0; is_new && k < count; k++)
      is_new = !share_size(found[k], &subject->inputs[i]);
    if (is_new) found[count++] = &subject->inputs[i];
  }
  return count;
}

bool only_mends_one_row(const Trace *trace) {
  for (int i = 0; i < trace->edits.count; i++)
    if (!node_is(trace->edits.items[i].node, "Squeeze") || trace->edits.items[i].bakes_rows)
      return false;
  return true;
}

Status study_other_counts(Subject *subject, const Trace *trace, OtherCounts *others) {
  const BatchInput *free_sizes[MOST_SYMBOLS_ALONE];
  int count = find_free_sizes(subject, free_sizes);
  *others = (OtherCounts){0};
  if (!trace->edits.count || !count) return OK;
  Study study = {.trace = trace, .others = others};
  TRY(sample_sizes(subject, &study.sizes));
  Arena *scratch = arena_child(subject->arena);
  study.baked = subject_inference(subject, scratch, trace->baked, study.sizes);
  TRY(inference_run(study.baked));
  if (!subject->fixed_rows) TRY(study_counts(&study, NULL));
  if ((count > 1 || subject->fixed_rows) && !only_mends_one_row(trace))
    for (int i = 0; i < count; i++)
      TRY(study_counts(&study, free_sizes[i]));
  arena_free(scratch);
  return OK;
}
