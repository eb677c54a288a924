// The state of a trace, and what its rules share.
//
// A rule gives the flows of a node's outputs and returns true, or returns false through one of the
// functions that say why it cannot. At one baked row a reshape may put the batch in several places.
// Such a rule makes a choice, and the search comes back for the next if a later node objects.
#pragma once

#include "axes/trace/trace.h"

typedef enum { STEP_NODE, STEP_ENTER, STEP_CARRY, STEP_LEAVE, STEP_OUTPUT } StepKind;

typedef struct {
  StepKind kind;
  const Node *node;
  int index; // Of the body's input, or of the graph's output
  int option, option_count;
  LIST(int) conflicts; // The earlier choices that had a part in the failure of its options
  Flow chosen;
  LIST(Flow) dead_ends; // Flows that fail whatever the other choices are
  int first_edit;
  bool is_given_up;
} TraceStep;

typedef struct {
  Trace *trace;
  Arena *arena;
  Inference *inference; // Holds the facts as they will be after the repair
  Dim rows;
  const Lanes **lanes;      // By node id, at the baked count; NULL where there are none
  const char **refusals;    // By node id
  const Tensor **constants; // By value id, as far as they were computed
  LIST(TraceStep) steps;
  int at;
  // A search at one row has failed, and may now move the batch and give rows totals of their own.
  bool is_last_resort;
  const Node *scaler; // The latest DynamicQuantizeLinear that was given a scale for each row
  Flow selection;     // Of the latest mask that NonZero listed
  Status interruption;

  // Of the current step.
  const Node *node;
  Flow *operands; // A stretched operand counts as rows here
  Obstacle objection;
  int objectors[2];
} Tracer;

// Whether the caller wants to stop. The trace then ends early, and is thrown away.
bool is_interrupted(Tracer *tracer);

// ---- Facts

// At the baked count. Accepts NULL, for which the rank is -1.
const Fact *baked_fact(const Tracer *tracer, const Value *value);
static inline const Fact *baked_input(const Tracer *tracer, int slot) {
  return baked_fact(tracer, node_input(tracer->node, slot));
}
static inline const Fact *baked_output(const Tracer *tracer) {
  return baked_fact(tracer, node_output(tracer->node, 0));
}
// The number of tracked elements, or -1.
int tracked_count(const Fact *fact);
// Whether a number of the baked facts may be written into the model.
bool is_settled(const Tracer *tracer, Dim dim);
// False unless the divisor is known to divide.
bool divide_evenly(Dim dividend, Dim divisor, Dim *quotient);
// Runs the node's shape rule on its operands as they will be.
void visit_live(Tracer *tracer);
// After visit_live: whether the value, unedited, already has the shape that the flow asks for.
bool has_live_shape(Tracer *tracer, const Value *value, Flow flow);
// Whether no entry of a size operand but the one at `position` depends on the row count.
bool others_are_free(Tracer *tracer, int slot, int position);

// ---- Flows

Flow flow_of(const Tracer *tracer, const Value *value);
// Both accept NULL, and return true.
bool set_flow(Tracer *tracer, const Value *value, Flow flow);
bool set_output_flows(Tracer *tracer, Flow flow);
static inline Flow rows_flow(int axis, Dim outer, Dim inner, int cause) {
  return (Flow){FLOW_ROWS, axis, outer, inner, .column = ALL_COLUMNS, .cause = cause};
}
static inline Flow flow_moved(Flow flow, int axis) {
  return rows_flow(axis, flow.outer, flow.inner, flow.cause);
}
static inline bool same_order(Flow a, Flow b) {
  return dim_equal(a.outer, b.outer) && dim_equal(a.inner, b.inner);
}
// The first operand of that kind, or -1.
int find_operand(const Tracer *tracer, FlowKind kind);
// The option that the search wants from this step, and its cause.
Flow choose_flow(Tracer *tracer, const Flow *options, int count);
// Accepts a cause of 0.
void add_conflict(Tracer *tracer, TraceStep *step, int cause);

// ---- Objections, which all return false

bool mixes_rows(Tracer *tracer, const char *format, ...) PRINTF_LIKE(2);
bool cannot_follow(Tracer *tracer, const char *format, ...) PRINTF_LIKE(2);
// For what looks like mixing, but may also be a use of the batch that the trace does not know.
bool may_mix_rows(Tracer *tracer, const char *format, ...) PRINTF_LIKE(2);
// Two operands have the batch in places that do not line up.
bool flows_disagree(Tracer *tracer, Flow a, Flow b);

// ---- Edits

// The edit is the current node's, and is completed by the caller.
Edit *add_edit(Tracer *tracer, EditKind kind, const char *why, const char *remedy);
// Entries that keep each element of a size operand, as numbers where those are settled.
SizeEntry *kept_entries(const Tracer *tracer, const Value *operand);
// Changes the entry for `position` of the operand so that it grows with the rows.
void scale_entry(const Tracer *tracer, SizeEntry *entries, int position);
SizeEntry *fixed_entries(Arena *arena, const int64_t *numbers, int count);
// "[batch,1,384]"
const char *format_entries(const Tracer *tracer, const SizeEntry *entries, int count);
Edit *edit_sizes(Tracer *tracer, int slot, const SizeEntry *entries, int count, const char *why);
// A list that is the attribute "axes" before opset `since`, and input `slot` from then on.
Edit *edit_axes(Tracer *tracer, int slot, int since, const int64_t *axes, int count,
                const char *why);
// The number of axes in that list, or -1 if they are not known.
int read_node_axes(const Tracer *tracer, int slot, int64_t *axes);

// ---- Rules

bool follow_node(Tracer *tracer);
// By the operator's lanes.
bool follow_lanes(Tracer *tracer);
bool follow_view(Tracer *tracer);
bool follow_extra_axis(Tracer *tracer);
bool follow_repeat(Tracer *tracer);
bool follow_range(Tracer *tracer);
bool follow_resize(Tracer *tracer);
bool follow_slice(Tracer *tracer);
bool follow_split(Tracer *tracer);
bool follow_concat(Tracer *tracer);
bool follow_gather(Tracer *tracer);
bool follow_tuples(Tracer *tracer);
bool follow_sequence(Tracer *tracer);
bool follow_extractor(Tracer *tracer);
bool follow_reduction(Tracer *tracer);
bool follow_dynamic_quantizer(Tracer *tracer);
// ONNX Runtime's operators that quantize their input themselves.
bool follow_fused_quantizer(Tracer *tracer);
// Whether a scalar operand, such as a zero point, will have an entry for each row; and its rule.
bool takes_row_scales(const Tracer *tracer);
bool follow_row_scales(Tracer *tracer);
bool follow_selection(Tracer *tracer);
// A node with an operand that the trace has lost.
bool follow_lost(Tracer *tracer);
// After any rule: hands a step or a skew of the operands on to the outputs.
void carry_positions(Tracer *tracer);

void list_steps(Tracer *tracer, const Graph *graph);
bool enter_bodies(Tracer *tracer);
bool carry_into_body(Tracer *tracer, int index);
bool leave_bodies(Tracer *tracer);

// The places in `to` that keep the order of the elements of `from`; `places` has room for MAX_RANK.
int place_rows(const Tracer *tracer, const Fact *from, Flow flow, const Fact *to, Flow *places);

// ---- Models that take the whole tensor for their one row

static inline bool may_keep_in_row(const Tracer *tracer) {
  return tracer->is_last_resort && tracer->trace->subject->fixed_rows == 1;
}
// If the node counts a tensor's elements for a mean or a variance, makes it count those of one row.
bool count_within_row(Tracer *tracer);
// Lines up an operand that has an extra axis with an output that has `flow`, if that can be done.
// `like` is an operand with that flow, or -1.
bool spread_operand(Tracer *tracer, int slot, Flow flow, int like);

// ---- Once the search is over

// Adds an obstacle if the trace has passed over a NonZero.
void note_selection(Tracer *tracer);
// Adds one for each x[0] that picks a row, and does not just drop the axis until it is put back.
void find_picked_rows(Tracer *tracer);

// ---- Operands that do not depend on the batch, but meet it

// Whether the value is an integer constant whose rows grow by one step, which goes into `*flow`.
bool rows_progress(Tracer *tracer, const Value *value, Flow *flow);
// Makes a free operand follow the batch, if its rows allow.
bool stretch_operand(Tracer *tracer, int slot, Flow flow, bool broadcasts);
// The slot of the operand in which an Expand, Tile or ConstantOfShape has its sizes; else -1.
int repeat_sizes_slot(const Node *node);

static inline const Operator *current_operator(const Tracer *tracer) {
  return inference_operation(tracer->inference, tracer->node)->op;
}
