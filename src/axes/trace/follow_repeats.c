// Operators that are told the size of their output: Expand, Tile, ConstantOfShape, Range, Resize.
#include <string.h>

#include "axes/trace/tracer.h"

int repeat_sizes_slot(const Node *node) {
  if (node_is(node, "Expand") || node_is(node, "Tile")) return 1;
  return node_is(node, "ConstantOfShape") ? 0 : -1;
}

// The only element of the operand that depends on the row count, which must be a multiple of it.
static bool find_live_entry(Tracer *tracer, int slot, int *position, Dim *per_row) {
  const Fact *baked = baked_input(tracer, slot);
  const Fact *live = inference_fact(tracer->inference, tracer->node->inputs[slot]);
  int found = 0;
  for (int i = 0; live->values && i < tracked_count(baked); i++)
    if (!dim_equal(live->values[i], baked->values[i])) *position = i, found++;
  return found == 1 && divide_evenly(live->values[*position], tracer->rows, per_row) &&
         dim_equal(dim_mul(*per_row, dim_of(tracer->trace->baked)), baked->values[*position]);
}

// A tensor without a batch is repeated to the live row count. Its rows are all alike, so a
// further factor could be on either side of the batch.
static bool repeat_to_batch(Tracer *tracer, int slot) {
  int position = 0;
  Dim per_row;
  if (!find_live_entry(tracer, slot, &position, &per_row))
    return cannot_follow(tracer, "its sizes are worked out from the row count");
  const Fact *data = baked_input(tracer, 0), *output = baked_output(tracer);
  int axis = position + output->rank - tracked_count(baked_input(tracer, slot));
  int data_axis = slot == 0 ? -1 : axis - output->rank + data->rank;
  int cause = tracer->operands[slot].cause;
  Dim size = data_axis < 0 ? dim_of(1) : data->dims[data_axis];
  Dim period = node_is(tracer->node, "Tile") ? size : dim_of(1);
  Flow options[] = {rows_flow(axis, dim_of(1), dim_mul(per_row, period), cause),
                    rows_flow(axis, per_row, period, cause)};
  Flow flow = choose_flow(tracer, options, dim_is(per_row, 1) ? 1 : 2);
  if (!dim_equal(size, period) && !stretch_operand(tracer, 0, flow_moved(flow, data_axis), true))
    return false;
  return set_output_flows(tracer, flow);
}

static const char *describe_sizes(Tracer *tracer, int slot, int position, Flow flow) {
  Arena *arena = tracer->arena;
  const Fact *sizes = baked_input(tracer, slot);
  return arena_format(arena, "sizes %s hide %s in slot %d",
                      dim_format_shape(arena, sizes->values, tracked_count(sizes)),
                      flow_format(arena, tracer->trace->subject, flow), position);
}

// The operand gives the output's size along the batch, which must stay the input's.
static bool follow_given_size(Tracer *tracer, int slot, int position, Flow flow, bool broadcasts) {
  const Fact *sizes = baked_input(tracer, slot);
  if (!sizes->values || !others_are_free(tracer, slot, position))
    return cannot_follow(tracer, "its sizes cannot be worked out for every row count");
  Dim size = dim_mul(flow_per_row(flow), dim_of(tracer->trace->baked));
  if (!dim_equal(baked_output(tracer)->dims[flow.axis], size))
    return may_mix_rows(tracer, "it changes the number of rows");
  if (position < 0) return set_output_flows(tracer, flow);

  const Dim *live = inference_fact(tracer->inference, tracer->node->inputs[slot])->values;
  bool is_right = live && (dim_equal(live[position], dim_mul(flow_per_row(flow), tracer->rows)) ||
                           (broadcasts && dim_is(live[position], 1)));
  if (is_right) return set_output_flows(tracer, flow);
  if (tracer->operands[slot].kind != FLOW_FREE)
    return cannot_follow(tracer, "its size for the batch is not the row count");
  SizeEntry *entries = kept_entries(tracer, tracer->node->inputs[slot]);
  if (broadcasts)
    entries[position] = (SizeEntry){ENTRY_FIXED, 1};
  else
    scale_entry(tracer, entries, position);
  edit_sizes(tracer, slot, entries, tracked_count(sizes),
             describe_sizes(tracer, slot, position, flow));
  return set_output_flows(tracer, flow);
}

bool follow_repeat(Tracer *tracer) {
  int slot = repeat_sizes_slot(tracer->node), rank = baked_output(tracer)->rank;
  if (slot == 0 || tracer->operands[0].kind == FLOW_FREE) return repeat_to_batch(tracer, slot);
  Flow flow = tracer->operands[0];
  const Fact *sizes = baked_input(tracer, slot);
  if (node_is(tracer->node, "Expand")) {
    flow = flow_moved(flow, flow.axis + rank - baked_input(tracer, 0)->rank);
    return follow_given_size(tracer, slot, flow.axis - rank + tracked_count(sizes), flow, true);
  }
  if (!sizes->values || tracer->operands[slot].kind != FLOW_FREE)
    return cannot_follow(tracer, "it repeats the batch by a number that may be the row count");
  Dim outer = dim_mul(flow.outer, sizes->values[flow.axis]);
  return set_output_flows(tracer, rows_flow(flow.axis, outer, flow.inner, flow.cause));
}

bool follow_range(Tracer *tracer) {
  const Fact *delta = baked_input(tracer, 2);
  Dim per_row;
  visit_live(tracer);
  const Fact *live = inference_fact(tracer->inference, tracer->node->outputs[0]);
  if (tracer->operands[0].kind != FLOW_FREE || tracer->operands[2].kind != FLOW_FREE ||
      !delta->values || live->rank != 1 || !divide_evenly(live->dims[0], tracer->rows, &per_row))
    return cannot_follow(tracer, "its length is worked out from the row count");
  Flow flow = rows_flow(0, dim_of(1), per_row, tracer->operands[1].cause);
  flow.step = dim_mul(delta->values[0], per_row);
  flow.source = tracer->node;
  return set_output_flows(tracer, flow);
}

// Also for AffineGrid, which is given the shape of an image.
bool follow_resize(Tracer *tracer) {
  const Node *node = tracer->node;
  int slot = node_is(node, "Resize") ? 3 : 1;
  const Fact *sizes = baked_input(tracer, slot);
  if (sizes->rank < 0 || dim_is(fact_count(sizes), 0)) return follow_lanes(tracer);
  Flow flow = flow_moved(tracer->operands[0], tracer->operands[0].axis);
  bool keeps_ratio =
      strcmp(node_string(node, "keep_aspect_ratio_policy", "stretch"), "stretch") != 0;
  if (tracer->operands[0].kind != FLOW_ROWS || (slot != 3 && flow.axis != 0))
    return cannot_follow(tracer, "its sizes cannot be worked out for every row count");

  int64_t axes[MAX_RANK];
  int count = node_attribute(node, "axes") ? read_node_axes(tracer, 0, axes) : 0;
  int position = count ? -1 : flow.axis, rank = baked_output(tracer)->rank;
  for (int i = 0; i < count; i++)
    if (axes[i] == flow.axis || axes[i] == flow.axis - rank) position = i;
  if (keeps_ratio && position >= 0) return mixes_rows(tracer, "the row count enters its scale");
  return follow_given_size(tracer, slot, position, flow, false);
}
