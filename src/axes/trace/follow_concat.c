// Joining and cutting along the batch, which is sound where whole batches are stacked or parted.
#include "axes/trace/tracer.h"

enum { STARTS = 1, ENDS, AXES, STEPS };
// A bound from here on stands for "the end": tf2onnx writes this number.
enum { OPEN_END = 1000000000 };

static bool is_along(const Tracer *tracer, Flow flow, int rank) {
  int64_t axis = node_integer(tracer->node, "axis", 0);
  return flow.kind == FLOW_ROWS && (axis == flow.axis || axis == flow.axis - rank);
}

// How many whole batches a length along the flow's axis holds.
static bool count_batches(const Tracer *tracer, Flow flow, Dim length, Dim *batches) {
  return divide_evenly(length, dim_mul(flow.inner, dim_of(tracer->trace->baked)), batches);
}

// Where the only row is merged with another axis, the node may well mean that one. And a result
// that is only measured mixes nothing.
static bool cuts_rows(Tracer *tracer, Flow flow, const char *why) {
  bool is_merged = tracer->trace->subject->fixed_rows == 1 && !flow_is_plain(flow);
  bool is_read = false;
  for (int i = 0; i < tracer->node->output_count; i++)
    for (const Use *use = tracer->node->outputs[i] ? tracer->node->outputs[i]->uses : NULL; use;
         use = use->next)
      is_read |= !node_is(use->node, "Shape");
  return (is_merged || !is_read ? may_mix_rows : mixes_rows)(tracer, "%s", why);
}

bool follow_concat(Tracer *tracer) {
  Flow flow = tracer->operands[find_operand(tracer, FLOW_ROWS)];
  if (!is_along(tracer, flow, baked_output(tracer)->rank)) return follow_lanes(tracer);
  Dim total = dim_of(0);
  for (int slot = 0; slot < tracer->node->input_count; slot++) {
    Flow own = tracer->operands[slot], piece = flow_moved(flow, flow.axis);
    if (own.kind == FLOW_ROWS && (own.axis != flow.axis || !dim_equal(own.inner, flow.inner)))
      return flows_disagree(tracer, own, flow);
    Dim length = baked_input(tracer, slot)->dims[flow.axis];
    if (own.kind == FLOW_SIZES || !count_batches(tracer, flow, length, &piece.outer))
      return cuts_rows(tracer, flow, "it adds rows of its own to the batch");
    if (own.kind == FLOW_FREE && !dim_is(length, 0) && !stretch_operand(tracer, slot, piece, false))
      return false;
    total = dim_add(total, piece.outer);
  }
  return set_output_flows(tracer, rows_flow(flow.axis, total, flow.inner, flow.cause));
}

static bool repair_split(Tracer *tracer, const Flow *pieces) {
  const Node *node = tracer->node;
  SizeEntry *entries = NEW_ARRAY(tracer->arena, SizeEntry, node->output_count);
  bool is_even = true;
  for (int i = 0; i < node->output_count; i++) {
    Dim length = flow_per_row(pieces[i]);
    if (!is_settled(tracer, length)) return cannot_follow(tracer, "its lengths are not known");
    entries[i] = (SizeEntry){ENTRY_ROWS, length.value};
    is_even &= length.value == entries[0].number;
  }
  const char *why = "its lengths hold the row count";
  if (node->opset >= 13 && node_input(node, 1))
    edit_sizes(tracer, 1, entries, node->output_count, why);
  else if (is_even)
    add_edit(tracer, EDIT_ATTRIBUTE, why, "split evenly")->attribute = "split";
  else
    return cannot_follow(tracer, "its lengths hold the row count, and cannot be computed here");
  return true;
}

bool follow_split(Tracer *tracer) {
  const Node *node = tracer->node;
  Flow flow = tracer->operands[0];
  if (!is_along(tracer, flow, baked_input(tracer, 0)->rank)) return follow_lanes(tracer);
  Flow *pieces = NEW_ARRAY(tracer->arena, Flow, node->output_count);
  bool is_right = true, has_empty_piece = false;
  visit_live(tracer);
  for (int i = 0; i < node->output_count; i++) {
    const Fact *output = baked_fact(tracer, node->outputs[i]);
    pieces[i] = flow_moved(flow, flow.axis);
    if (output->rank < 0) return cannot_follow(tracer, "the length of a piece is not known");
    if (!count_batches(tracer, flow, output->dims[flow.axis], &pieces[i].outer))
      return cuts_rows(tracer, flow, "it sends some rows one way and some another");
    is_right &= has_live_shape(tracer, node->outputs[i], pieces[i]);
    has_empty_piece |= dim_is(pieces[i].outer, 0);
  }
  if (!is_right && has_empty_piece)
    return cuts_rows(tracer, flow, "it sends some rows one way and some another");
  if (!is_right && !repair_split(tracer, pieces)) return false;
  for (int i = 0; i < node->output_count; i++)
    set_flow(tracer, node->outputs[i], pieces[i]);
  return true;
}

static Dim position_of(Dim bound, Dim size) {
  if (dim_is_integer(bound) && bound.value >= OPEN_END) return size;
  if (dim_is_integer(bound) && bound.value <= -OPEN_END) return dim_of(0);
  return dim_at_most(bound, dim_of(-1)) ? dim_add(size, bound) : bound;
}

// An end beyond the baked rows is a limit, and says nothing about the count.
static void note_loose_end(Edit *edit, Dim end, Dim size) {
  if (!dim_differs(end, size)) return;
  edit->bakes_rows = false;
  edit->breaks_at = dim_is_integer(end) ? end.value + 1 : 0;
}

// Makes one bound of a Slice stay at `batches` whole batches.
static bool follow_bound(Tracer *tracer, int slot, int position, Flow flow, Dim batches) {
  const Value *operand = tracer->node->inputs[slot];
  const Fact *baked = baked_fact(tracer, operand),
             *live = inference_fact(tracer->inference, operand);
  Dim per_row = dim_mul(batches, flow.inner), size = dim_mul(flow_per_row(flow), tracer->rows);
  bool is_end = dim_equal(batches, flow.outer), is_free = tracer->operands[slot].kind == FLOW_FREE;
  if (live->values &&
      dim_equal(position_of(live->values[position], size), dim_mul(per_row, tracer->rows)) &&
      !(is_free && is_end && dim_at_most(baked->values[position], dim_of(OPEN_END - 1))))
    return true;
  if (!is_free || !(is_end || dim_is(batches, 0) || is_settled(tracer, per_row)))
    return cannot_follow(tracer, "its bounds cannot be worked out for every row count");

  SizeEntry *entries = kept_entries(tracer, operand);
  entries[position] = (SizeEntry){per_row.value ? ENTRY_ROWS : ENTRY_FIXED, per_row.value};
  if (is_end)
    entries[position] = (SizeEntry){ENTRY_FIXED, baked->type == TYPE_I32 ? INT32_MAX : INT64_MAX};
  int count = tracked_count(baked);
  const char *why = arena_format(tracer->arena, "%s %s cut the batch at a fixed row",
                                 slot == STARTS ? "starts" : "ends",
                                 dim_format_shape(tracer->arena, baked->values, count));
  Edit *edit = edit_sizes(tracer, slot, entries, count, why);
  if (is_end)
    note_loose_end(edit, baked->values[position], baked_input(tracer, 0)->dims[flow.axis]);
  return true;
}

static bool slice_batch(Tracer *tracer, int position, Flow flow) {
  const Fact *steps = baked_input(tracer, STEPS);
  if (node_input(tracer->node, STEPS) && !(steps->values && dim_is(steps->values[position], 1)))
    return cuts_rows(tracer, flow, "it skips or reverses rows");
  Dim size = baked_input(tracer, 0)->dims[flow.axis], batches[ENDS + 1];
  for (int slot = STARTS; slot <= ENDS; slot++) {
    Dim bound = position_of(baked_input(tracer, slot)->values[position], size);
    if (count_batches(tracer, flow, dim_min(dim_max(bound, dim_of(0)), size), &batches[slot]))
      continue;
    if (bound.is_symbolic || size.is_symbolic)
      return cannot_follow(tracer, "its bounds cannot be worked out for every row count");
    return cuts_rows(tracer, flow, "it keeps only some of the rows");
  }
  Dim kept = dim_sub(batches[ENDS], batches[STARTS]);
  if (dim_at_most(kept, dim_of(0))) return cannot_follow(tracer, "it keeps none of the rows");
  return follow_bound(tracer, STARTS, position, flow, batches[STARTS]) &&
         follow_bound(tracer, ENDS, position, flow, batches[ENDS]) &&
         set_output_flows(tracer, rows_flow(flow.axis, kept, flow.inner, flow.cause));
}

// Up to opset 9 the bounds are attributes, so all that a repair can do is take the whole batch.
static bool follow_old_slice(Tracer *tracer, int position, Flow flow) {
  const Attribute *starts = node_attribute(tracer->node, "starts"),
                  *ends = node_attribute(tracer->node, "ends");
  Dim size = baked_input(tracer, 0)->dims[flow.axis];
  if (starts->integers[position] != 0 || !dim_at_most(size, dim_of(ends->integers[position])))
    return follow_lanes(tracer);
  SizeEntry *entries = fixed_entries(tracer->arena, ends->integers, ends->count);
  if (entries[position].number < OPEN_END) {
    entries[position].number = INT64_MAX;
    Edit *edit =
        edit_sizes(tracer, ENDS, entries, ends->count, "its ends cut the batch at a fixed row");
    edit->attribute = "ends";
    edit->kind = EDIT_ATTRIBUTE;
    edit->is_list = true;
    note_loose_end(edit, dim_of(ends->integers[position]), size);
  }
  return set_output_flows(tracer, flow_moved(flow, flow.axis));
}

// At one row, x[:1] and x[-1:] keep the whole batch. A crop that lists every axis has such bounds
// because the batch was spelled out; a Slice that cuts nothing else has them to pick a row. The
// edits from `first_edit` on are those that would open it.
static bool picks_one_row(const Tracer *tracer, int first_edit) {
  const Trace *trace = tracer->trace;
  bool is_bounded = false, counts_from_end = false;
  for (int i = first_edit; trace->baked == 1 && i < trace->edits.count; i++) {
    is_bounded |= trace->edits.items[i].bakes_rows;
    counts_from_end |= trace->edits.items[i].slot == STARTS && dim_is(tracer->operands[0].outer, 1);
  }
  return counts_from_end ||
         (is_bounded && fact_same_shape(baked_input(tracer, 0), baked_output(tracer)));
}

bool follow_slice(Tracer *tracer) {
  Flow flow = tracer->operands[0];
  if (flow.kind != FLOW_ROWS)
    return may_mix_rows(tracer,
                        "it cuts a tensor to the row count, which gives each row another part");
  int64_t axes[MAX_RANK];
  const Attribute *old_starts =
      tracer->node->opset < 10 ? node_attribute(tracer->node, "starts") : NULL;
  int count = old_starts ? old_starts->count : tracked_count(baked_input(tracer, STARTS));
  int listed = read_node_axes(tracer, AXES, axes);
  if (count < 0 || listed < 0 || (listed && listed != count) ||
      !(old_starts || baked_input(tracer, ENDS)->values))
    return cannot_follow(tracer, "its bounds are not known");
  int position = -1, rank = baked_input(tracer, 0)->rank;
  for (int i = 0; i < count; i++) {
    int64_t axis = listed ? axes[i] : i;
    if (axis == flow.axis || axis == flow.axis - rank) position = i;
  }
  for (int slot = STARTS; slot < tracer->node->input_count; slot++)
    if (!others_are_free(tracer, slot, slot <= ENDS ? position : -1))
      return cannot_follow(tracer, "its bounds are worked out from the row count");
  if (position < 0) return set_output_flows(tracer, flow_moved(flow, flow.axis));
  int edits = tracer->trace->edits.count;
  if (!(old_starts ? follow_old_slice : slice_batch)(tracer, position, flow)) return false;
  return !picks_one_row(tracer, edits) || mixes_rows(tracer, "it keeps only one of the rows");
}
