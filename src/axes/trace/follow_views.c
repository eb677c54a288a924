// Reshape, Flatten, Squeeze and Unsqueeze. They keep the number of elements in front of the batch,
// and that locates it in the output.
#include "axes/trace/tracer.h"
#include "base/text.h"

static Dim elements_before(const Fact *fact, Flow flow) {
  return dim_mul(dim_product(fact->dims, 0, flow.axis), flow.outer);
}

int place_rows(const Tracer *tracer, const Fact *from, Flow flow, const Fact *to, Flow *places) {
  Dim before = elements_before(from, flow), baked = dim_of(tracer->trace->baked);
  int count = 0;
  for (int axis = 0; axis < to->rank; axis++) {
    Dim outer, inner;
    if (divide_evenly(before, dim_product(to->dims, 0, axis), &outer) &&
        divide_evenly(to->dims[axis], dim_mul(outer, baked), &inner))
      places[count++] = rows_flow(axis, outer, inner, flow.cause);
  }
  return count;
}

// At one row, the batch could be any axis of size 1 in the output.
static int add_reorderings(const Tracer *tracer, Flow flow, Flow *places, int count) {
  const Fact *input = baked_input(tracer, 0), *output = baked_output(tracer);
  if (!is_settled(tracer, fact_count(input)) || dim_is(fact_count(input), 0)) return count;
  for (int axis = 0; axis < output->rank; axis++) {
    Flow place = rows_flow(axis, dim_of(1), dim_of(1), flow.cause);
    if (dim_is(output->dims[axis], 1) &&
        !dim_equal(elements_before(output, place), elements_before(input, flow)))
      places[count++] = place;
  }
  return count;
}

static bool is_open_slot(const Tracer *tracer, int axis) {
  const Fact *target = baked_input(tracer, 1);
  return node_is(tracer->node, "Reshape") && axis >= 0 && axis < tracked_count(target) &&
         dim_is(target->values[axis], -1);
}

// Lower is likelier: what the node already says, then an axis of the batch's own.
static int unlikeliness(Tracer *tracer, Flow place) {
  bool is_as_written = has_live_shape(tracer, tracer->node->outputs[0], place);
  if (place.axis == EXTRA_AXIS) return node_is(tracer->node, "Squeeze") ? 3 : 7;
  if (is_as_written && !is_open_slot(tracer, place.axis)) return 0;
  if (flow_is_plain(place)) return is_as_written ? 1 : 2;
  return is_as_written ? 4 : dim_is(place.outer, 1) ? 5 : 6;
}

static void sort_places(Tracer *tracer, Flow *places, int count) {
  for (int i = 1; i < count; i++)
    for (int k = i; k > 0 && unlikeliness(tracer, places[k]) < unlikeliness(tracer, places[k - 1]);
         k--) {
      Flow earlier = places[k - 1];
      places[k - 1] = places[k];
      places[k] = earlier;
    }
}

static const char *describe_fault(Tracer *tracer, Flow place) {
  Arena *arena = tracer->arena;
  const Fact *target = baked_input(tracer, 1);
  const char *rows = flow_format(arena, tracer->trace->subject, place);
  if (place.axis == EXTRA_AXIS) return "it drops the batch axis";
  if (tracer->operands[0].axis == EXTRA_AXIS) return "it restores a dropped batch axis as 1";
  if (!node_is(tracer->node, "Reshape") || !target->values)
    return arena_format(arena, "it takes %s for 1",
                        printable(arena, tracer->trace->subject->symbol));
  return arena_format(arena, "target %s hides %s in slot %d",
                      dim_format_shape(arena, target->values, tracked_count(target)), rows,
                      place.axis);
}

// Numbers everywhere, and -1 for the batch. False if some other size is not a settled number.
static bool spell_out_target(Tracer *tracer, Flow place) {
  const Fact *output = baked_output(tracer);
  int extra = place.axis == EXTRA_AXIS, rank = output->rank + extra;
  int64_t sizes[MAX_RANK + 1] = {-1};
  for (int axis = 0; axis < output->rank; axis++) {
    Dim size = output->dims[axis];
    if (axis != place.axis && (!is_settled(tracer, size) || size.value == 0)) return false;
    sizes[axis + extra] = axis == place.axis ? -1 : size.value;
  }
  Edit *edit = edit_sizes(tracer, 1, fixed_entries(tracer->arena, sizes, rank), rank,
                          describe_fault(tracer, place));
  if (!node_is(tracer->node, "Reshape")) {
    edit->op_type = "Reshape";
    edit->remedy =
        arena_format(tracer->arena, "reshape to %s", dims_format(tracer->arena, sizes, rank));
  }
  return true;
}

// Leaves the other entries, which depend on other open axes, as they are.
static bool open_one_slot(Tracer *tracer, Flow place) {
  const Fact *target = baked_input(tracer, 1);
  if (!node_is(tracer->node, "Reshape") || place.axis == EXTRA_AXIS || !target->values)
    return cannot_follow(tracer, "it needs the batch spelled out among sizes that are not known");
  SizeEntry *entries = kept_entries(tracer, tracer->node->inputs[1]);
  bool is_taken = false;
  for (int axis = 0; axis < tracked_count(target); axis++)
    is_taken |= axis != place.axis && is_open_slot(tracer, axis);
  if (!is_taken)
    entries[place.axis] = (SizeEntry){ENTRY_FIXED, -1};
  else if (tracer->operands[1].kind == FLOW_FREE && !dim_is(target->values[place.axis], 0))
    scale_entry(tracer, entries, place.axis);
  else
    return cannot_follow(tracer, "its target has a -1, and takes the batch from the wrong place");
  edit_sizes(tracer, 1, entries, tracked_count(target), describe_fault(tracer, place));
  return true;
}

// The axes that a Squeeze drops at the baked count, other than the batch.
static int squeezed_axes(const Tracer *tracer, Flow flow, int64_t *axes) {
  const Fact *input = baked_input(tracer, 0);
  int64_t listed[MAX_RANK];
  int listed_count = read_node_axes(tracer, 1, listed), count = 0;
  for (int axis = 0; axis < input->rank; axis++) {
    bool is_dropped = listed_count == 0 && dim_is(input->dims[axis], 1);
    for (int i = 0; i < listed_count; i++)
      is_dropped |= listed[i] == axis || listed[i] == axis - input->rank;
    if (is_dropped && axis != flow.axis) axes[count++] = axis + (flow.axis == EXTRA_AXIS);
  }
  return count;
}

// Whether a Squeeze removes the leading batch axis, or finds it already gone.
static bool drops_batch(const Tracer *tracer, Flow flow) {
  int others = squeezed_axes(tracer, flow, (int64_t[MAX_RANK]){0});
  return flow.axis == EXTRA_AXIS ||
         (flow.axis == 0 && baked_input(tracer, 0)->rank - others > baked_output(tracer)->rank);
}

static void squeeze_around_batch(Tracer *tracer, Flow flow, const char *why) {
  int64_t axes[MAX_RANK];
  int count = squeezed_axes(tracer, flow, axes);
  Edit *edit = edit_axes(tracer, 1, 13, axes, count, why);
  edit->bakes_rows = tracer->trace->baked == 1;
  if (count == 0) edit->op_type = "Identity", edit->remedy = "keep the axis";
}

static bool repair_view(Tracer *tracer, Flow flow, Flow place) {
  bool is_squeeze = node_is(tracer->node, "Squeeze");
  if (is_squeeze && place.axis == EXTRA_AXIS && drops_batch(tracer, flow)) {
    squeeze_around_batch(tracer, flow, "it drops the batch axis");
    return true;
  }
  if (is_squeeze && tracer->trace->baked > 1) {
    squeeze_around_batch(tracer, flow, "without axes, it drops a batch of one row too");
    return true;
  }
  tracer->trace->is_doubtful |= find_operand(tracer, FLOW_SIZES) >= 0;
  return spell_out_target(tracer, place) || open_one_slot(tracer, place);
}

static bool reorder_rows(Tracer *tracer, Flow flow, Flow place) {
  const Fact *input = baked_input(tracer, 0);
  add_edit(tracer, EDIT_REORDER, "it moves the batch without moving the rows", "transpose first")
      ->reorder = (Reorder){fact_count(input).value, elements_before(input, flow).value,
                            elements_before(baked_output(tracer), place).value};
  return spell_out_target(tracer, place) || cannot_follow(tracer, "its sizes are not known");
}

// A constant is reshaped to the live row count, which only the baked count can satisfy.
static bool pin_target(Tracer *tracer) {
  const Fact *output = baked_output(tracer);
  int64_t sizes[MAX_RANK];
  for (int axis = 0; axis < output->rank; axis++) {
    if (!is_settled(tracer, output->dims[axis]))
      return cannot_follow(tracer, "it gives the row count to a tensor without a batch");
    sizes[axis] = output->dims[axis].value;
  }
  tracer->trace->is_doubtful = true;
  edit_sizes(tracer, 1, fixed_entries(tracer->arena, sizes, output->rank), output->rank,
             "it gives the row count to a tensor without a batch");
  return set_output_flows(tracer, (Flow){FLOW_FREE});
}

// A Reshape whose -1 already swallows an open batch means to merge the rows, not to drop one.
static bool may_drop_batch(const Tracer *tracer, Flow flow) {
  const Fact *input = baked_input(tracer, 0), *output = baked_output(tracer);
  if (tracer->trace->baked != 1 || output->rank == MAX_RANK) return false;
  if (flow.axis == EXTRA_AXIS) return true;
  bool merges = !tracer->trace->subject->fixed_rows && is_open_slot(tracer, 0);
  return output->rank < input->rank && dim_is(elements_before(input, flow), 1) && !merges;
}

bool follow_view(Tracer *tracer) {
  const Fact *input = baked_input(tracer, 0), *output = baked_output(tracer);
  Flow flow = tracer->operands[0], places[2 * MAX_RANK + 1];
  if (flow.kind == FLOW_FREE) return pin_target(tracer);
  int count = place_rows(tracer, input, flow, output, places);
  if (may_drop_batch(tracer, flow))
    places[count++] = rows_flow(EXTRA_AXIS, dim_of(1), dim_of(1), flow.cause);
  if (count == 0) {
    if (!fact_is_concrete(input) || !fact_is_concrete(output) || dim_is(fact_count(input), 0))
      return cannot_follow(tracer, "the batch cannot be found in %s",
                           fact_format(tracer->arena, output));
    return may_mix_rows(tracer, "reshaping %s to %s cuts across rows",
                        trace_format_shape(tracer->arena, tracer->trace, tracer->node->inputs[0]),
                        fact_format(tracer->arena, output));
  }

  visit_live(tracer);
  sort_places(tracer, places, count);
  if (tracer->is_last_resort) count = add_reorderings(tracer, flow, places, count);
  Flow place = choose_flow(tracer, places, count);
  if (tracer->is_last_resort &&
      !dim_equal(elements_before(output, place), elements_before(input, flow)))
    return reorder_rows(tracer, flow, place) && set_output_flows(tracer, place);
  bool finds_ones = node_is(tracer->node, "Squeeze") && flow_is_plain(flow) &&
                    read_node_axes(tracer, 1, (int64_t[MAX_RANK]){0}) == 0;
  bool is_right = !finds_ones && has_live_shape(tracer, tracer->node->outputs[0], place);
  return (is_right || repair_view(tracer, flow, place)) && set_output_flows(tracer, place);
}
