// Follows the batch through a model, and finds the edits that let it through at any size.
//
// A trace starts from the shapes at one row count, the baked one, at which the model is taken to be
// right. It gives each value a Flow. If all flows are consistent, each row's results depend on that
// row alone, and the flows say which shape every value should have at any other count.
#pragma once

#include "axes/subject.h"

typedef enum {
  FLOW_FREE,  // Nothing of it depends on the batch
  FLOW_ROWS,  // It has a part for each row
  FLOW_SIZES, // Its shape is fixed, but its elements are worked out from the row count
  FLOW_LOST,  // It comes from a node that the trace could not pass
} FlowKind;

// The batch of one row was squeezed away, and the repair gives the value a leading axis for it.
enum { EXTRA_AXIS = -1 };
enum { ALL_COLUMNS = -1 };

typedef struct {
  FlowKind kind;
  // The axis has the size outer * rows * inner, in that order: rows*heads and heads*rows are
  // equally long, but deal their rows out differently.
  int axis;
  Dim outer, inner;
  // Indices into the batch: row i holds i * step more than it would alone, in this column of the
  // last axis.
  Dim step;
  int column;
  bool is_skewed;     // It depends on the row's position or on the row count in some other way
  const Node *source; // Where the step or the skew came in
  int cause;          // The latest open choice that decided the axis, counted from 1; or 0
} Flow;

// One element of an operand that spells out sizes, after the repair.
typedef struct {
  enum {
    ENTRY_KEPT,
    ENTRY_SCALED, // What it was, times rows / baked rows
    ENTRY_FIXED,  // `number`
    ENTRY_ROWS,   // `number` * rows
  } kind;
  int64_t number;
} SizeEntry;

// Turns an operand that is right for the baked rows into one that is right for all.
typedef struct {
  Flow flow;
  int rank;
  int64_t columns; // The size of the last axis, for a step in one column
  bool takes_first_row, repeats, adds_step;
  bool wraps; // Negative indices are first brought into the row, which has `step` entries
} Stretch;

// A Reshape that moves a batch of one row past other elements, which a real batch needs a Transpose
// for. Counts the elements of a row, and those in front of the batch before and after.
typedef struct {
  int64_t row, from, to;
} Reorder;

// Lines up an operand that has an extra axis with a result that has the batch as `flow` says.
typedef struct {
  Flow flow;
  int rank; // Of the result
  int gap;  // The axes of size 1 that the operand lacks behind its rows
  // Where such axes will not do: the shape to give it, with -1 for the batch; and the flow's
  // factors, of which one may be -1, to be worked out from an axis of the operand `like`.
  const int64_t *sizes;
  int64_t outer, inner;
  int like, like_axis;
} Spread;

typedef enum {
  EDIT_SIZES,
  EDIT_ATTRIBUTE,
  EDIT_STRETCH,
  EDIT_REORDER,
  EDIT_SPREAD,
  EDIT_SEPARATE,   // Input 0 is reshaped to the three entries, with the rows in the middle
  EDIT_ROW_SCALES, // A DynamicQuantizeLinear is spelled out; on such a view if there are entries
  EDIT_ROW_ZEROS,  // An integer product takes a zero point for each row
  EDIT_EACH_ROW,   // The node moves into a Scan over the rows
  EDIT_PRODUCT,    // A Gemm becomes a MatMul and an Add, which take an extra axis
} EditKind;

typedef struct {
  EditKind kind;
  const Node *node;    // To edit
  const Node *culprit; // To name
  const char *why, *remedy;
  const char *op_type; // Unless NULL, the node becomes this operator on its first input
  int slot;            // Of the operand to replace, and its type
  ElementType type;
  const char *attribute; // Set to the entries' numbers, or removed if there are none
  bool is_list;
  const SizeEntry *entries;
  int count;
  Stretch stretch;
  Reorder reorder;
  Spread spread;
  const Flow *operands; // For EDIT_EACH_ROW
  int64_t breaks_at;    // A row count that shows the fault, if the usual ones would not; else 0
  bool makes_rows;      // The node's output, free in the trace, will have a part for each row
  bool bakes_rows;      // False for a fault that no particular row count left behind
} Edit;

typedef struct {
  const Node *node; // May be NULL
  const char *why;
  bool mixes_rows;   // Else the analysis merely could not go on
  bool is_suspicion; // Only a run can show that it does
} Obstacle;

typedef struct {
  const Subject *subject;
  int64_t baked;
  // Other sizes were pinned, and the batch took a second number instead of a symbol, so what the
  // trace shows it shows for samples only.
  bool is_sampled;
  bool is_doubtful;      // A size could not be followed symbolically, so samples may do better
  bool branches_on_rows; // Samples would show only one of the ways
  bool has_refusal;      // Some node refuses the baked shapes
  int awkward_outputs;   // Those whose batch is not where they suggest
  const Fact **facts;    // By value id, at the baked count
  Flow *flows;           // By value id
  LIST(Edit) edits;
  LIST(Obstacle) obstacles;
} Trace;

Status trace_batch(Subject *subject, Arena *arena, int64_t baked, bool is_sampled, Trace **result);

// Whether the repair gives each row its own scale of dynamic quantization.
bool has_row_scales(const Trace *trace);

static inline bool flow_is_plain(Flow flow) {
  return dim_is(flow.outer, 1) && dim_is(flow.inner, 1);
}
// The size of the batch's axis for each row.
static inline Dim flow_per_row(Flow flow) { return dim_mul(flow.outer, flow.inner); }
// "batch", "batch*6" or "6*batch", for messages.
const char *flow_format(Arena *arena, const Subject *subject, Flow flow);
// "[197,batch*6,64]": the shape that the value has after the repair.
const char *trace_format_shape(Arena *arena, const Trace *trace, const Value *value);
