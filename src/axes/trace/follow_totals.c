// Nodes that sum up a whole tensor: reductions, and DynamicQuantizeLinear with its one scale. In a
// model that was made for one row, the whole tensor is that row, so the repair gives each row a
// total of its own. Such a total has an extra axis, and is spread over the row where it is used.
#include "axes/trace/tracer.h"

static const char *const why_scaled = "it finds one scale for all rows together";
static const char *const remedy_scaled = "give each row its own";

// The sizes that view the first operand as [before, rows, after]. NULL if neither is a number.
static const SizeEntry *rows_in_the_middle(const Tracer *tracer, Flow flow) {
  const Fact *input = baked_input(tracer, 0);
  Dim before = dim_mul(dim_product(input->dims, 0, flow.axis), flow.outer);
  Dim after = dim_mul(dim_product(input->dims, flow.axis + 1, input->rank), flow.inner);
  bool knows_before = dim_is(before, 1) || is_settled(tracer, before);
  bool knows_after = dim_is(after, 1) || is_settled(tracer, after);
  if (!knows_before && !knows_after) return NULL;
  const int64_t sizes[] = {knows_before ? before.value : -1, -1, knows_after ? after.value : -1};
  SizeEntry *entries = fixed_entries(tracer->arena, sizes, COUNT_OF(sizes));
  if (!knows_before || !knows_after) entries[1] = (SizeEntry){ENTRY_ROWS, 1};
  return entries;
}

static Flow extra_flow(Flow flow) {
  return rows_flow(EXTRA_AXIS, dim_of(1), dim_of(1), flow.cause);
}

// ---- Reductions

bool follow_reduction(Tracer *tracer) {
  const Node *node = tracer->node;
  const Fact *input = baked_input(tracer, 0);
  const Flow flow = tracer->operands[0];
  const int8_t *lanes = tracer->lanes[node->id]->input_lanes[0];
  if (!may_keep_in_row(tracer) || flow.kind != FLOW_ROWS || lanes[flow.axis] != NO_LANE ||
      read_node_axes(tracer, 1, (int64_t[MAX_RANK]){0}) < 0)
    return follow_lanes(tracer);
  int64_t axes[MAX_RANK];
  int count = 0, kept_before = 0;
  Dim elements = flow_per_row(flow);
  for (int axis = 0; axis < input->rank; axis++) {
    kept_before += axis < flow.axis && lanes[axis] != NO_LANE;
    if (axis == flow.axis || lanes[axis] != NO_LANE) continue;
    axes[count++] = axis;
    elements = dim_mul(elements, input->dims[axis]);
  }
  // A reduction of the batch alone is there to combine rows.
  const bool keeps_axes = node_integer(node, "keepdims", 1);
  if (dim_is(elements, 1) || (kept_before && !keeps_axes)) return follow_lanes(tracer);

  const char *why = "it reduces over the batch too, and not just within a row";
  if (!flow_is_plain(flow)) {
    const SizeEntry *view = rows_in_the_middle(tracer, flow);
    if (!view || baked_output(tracer)->rank != 0) return follow_lanes(tracer);
    add_edit(tracer, EDIT_SEPARATE, why, "set the rows apart")->entries = view;
    axes[0] = 0, axes[1] = 2, count = 2;
  }
  edit_axes(tracer, 1, node_is(node, "ReduceSum") ? 13 : 18, axes, count, why);
  return set_output_flows(tracer, keeps_axes ? flow_moved(flow, flow.axis) : extra_flow(flow));
}

bool count_within_row(Tracer *tracer) {
  const Node *node = tracer->node;
  const Node *shape = node_is(node, "ReduceProd") ? node->inputs[0]->producer : NULL;
  if (!may_keep_in_row(tracer) || !node_is(shape, "Shape") || shape->attribute_count) return false;
  const Flow flow = flow_of(tracer, shape->inputs[0]);
  const int count = tracked_count(baked_input(tracer, 0));
  if (flow.kind != FLOW_ROWS || flow.axis < 0 || flow.axis >= count || !flow_is_plain(flow))
    return false;
  FOR_EACH_USE(use, node->outputs[0])
    if (!node_is(use->node, "Cast") ||
        !type_in(baked_fact(tracer, use->node->outputs[0])->type, TYPES_FLOAT))
      return false;
  SizeEntry *entries = kept_entries(tracer, node->inputs[0]);
  entries[flow.axis] = (SizeEntry){ENTRY_FIXED, 1};
  edit_sizes(tracer, 0, entries, count, "it counts the elements of all rows");
  return set_output_flows(tracer, (Flow){FLOW_FREE});
}

// ---- Spreading

// False if the operand cannot be lined up with an output that has this flow.
static bool plan_spread(const Tracer *tracer, const Fact *own, Flow flow, Spread *spread) {
  const int rank = baked_output(tracer)->rank, gap = rank - own->rank - 1 - flow.axis;
  *spread = (Spread){.flow = flow, .rank = rank, .gap = gap};
  if (flow_is_plain(flow) && gap >= 0) return true;
  int64_t *sizes = NEW_ARRAY(tracer->arena, int64_t, rank);
  for (int axis = 0; axis < rank; axis++) {
    const int own_axis = axis - rank + own->rank;
    const Dim size = own_axis < 0 ? dim_of(1) : own->dims[own_axis];
    if (own_axis >= 0 && (!is_settled(tracer, size) || size.value == 0)) return false;
    if (axis <= flow.axis && size.value != 1) return false;
    sizes[axis] = axis == flow.axis ? -1 : size.value;
  }
  spread->sizes = sizes;
  spread->outer = dim_is(flow.outer, 1) || is_settled(tracer, flow.outer) ? flow.outer.value : -1;
  spread->inner = dim_is(flow.inner, 1) || is_settled(tracer, flow.inner) ? flow.inner.value : -1;
  return spread->outer && spread->inner && (spread->outer > 0 || spread->inner > 0);
}

bool spread_operand(Tracer *tracer, int slot, Flow flow, int like) {
  Spread spread;
  if (!(may_keep_in_row(tracer) || (tracer->is_last_resort && tracer->scaler)) ||
      !plan_spread(tracer, baked_input(tracer, slot), flow, &spread))
    return false;
  spread.like = like;
  if (like >= 0) spread.like_axis = tracer->operands[like].axis;
  Edit *edit = tracer->scaler ? add_edit(tracer, EDIT_SPREAD, why_scaled, remedy_scaled)
                              : add_edit(tracer, EDIT_SPREAD,
                                         "it broadcasts an operand that has no batch axis",
                                         "line up its rows");
  if (tracer->scaler) edit->culprit = tracer->scaler;
  edit->slot = slot;
  edit->spread = spread;
  return true;
}

// ---- Dynamic quantization

bool follow_dynamic_quantizer(Tracer *tracer) {
  const Node *node = tracer->node;
  const Flow flow = tracer->operands[0];
  const int extra = flow.axis == EXTRA_AXIS, rank = baked_input(tracer, 0)->rank + extra;
  tracer->objectors[0] = flow.cause;
  if (!tracer->is_last_resort) return mixes_rows(tracer, "%s", why_scaled);
  const SizeEntry *view = flow_is_plain(flow) ? NULL : rows_in_the_middle(tracer, flow);
  if (rank < 1 || rank > MAX_RANK || (!view && !flow_is_plain(flow)))
    return cannot_follow(tracer, "its rows cannot be set apart, to give each its own scale");
  Edit *edit = add_edit(tracer, EDIT_ROW_SCALES, why_scaled, remedy_scaled);
  edit->entries = view;
  edit->spread =
      (Spread){.flow = flow_moved(flow, view ? 1 : flow.axis + extra), .rank = view ? 3 : rank};
  tracer->scaler = node;
  set_output_flows(tracer, extra_flow(flow));
  return set_flow(tracer, node_output(node, 0), flow_moved(flow, flow.axis));
}

// The sizes of one row of a convolution's input, or of one vector of a product's.
static const SizeEntry *one_row_of_input(const Tracer *tracer, int extra) {
  const Fact *input = baked_input(tracer, 0);
  const int first_kept = node_is(tracer->node, "ConvInteger") ? 1 : input->rank - 1;
  SizeEntry *entries = NEW_ARRAY(tracer->arena, SizeEntry, input->rank + extra);
  for (int axis = -extra; axis < input->rank; axis++)
    if (axis < first_kept)
      entries[axis + extra] = (SizeEntry){ENTRY_FIXED, 1};
    else if (is_settled(tracer, input->dims[axis]))
      entries[axis + extra] = (SizeEntry){ENTRY_FIXED, input->dims[axis].value};
  return entries;
}

enum { WEIGHTS = 1, ZERO_POINT, WEIGHTS_ZERO_POINT };

// MatMulInteger or ConvInteger, where only the data has rows and a zero point for each.
static bool is_layer(const Tracer *tracer) {
  const Node *node = tracer->node;
  const Flow data = tracer->operands[0];
  if (!node_is(node, "MatMulInteger") && !node_is(node, "ConvInteger")) return false;
  if (data.kind != FLOW_ROWS || tracer->operands[WEIGHTS].kind != FLOW_FREE ||
      flow_of(tracer, node_input(node, WEIGHTS_ZERO_POINT)).kind != FLOW_FREE)
    return false;
  if (node_is(node, "ConvInteger")) return data.axis == 0;
  return data.axis != EXTRA_AXIS || baked_input(tracer, WEIGHTS)->rank <= 2;
}

static bool follow_layer(Tracer *tracer) {
  const Node *node = tracer->node;
  const Flow data = tracer->operands[0];
  const int extra = data.axis == EXTRA_AXIS;
  tracer->operands[ZERO_POINT] = (Flow){FLOW_FREE};
  if (!(extra ? set_output_flows(tracer, extra_flow(data)) : follow_lanes(tracer))) return false;
  Spread spread;
  if (!plan_spread(tracer, baked_input(tracer, ZERO_POINT), flow_of(tracer, node->outputs[0]),
                   &spread))
    return cannot_follow(tracer, "it cannot be given a zero point for each row");
  spread.like_axis = spread.flow.axis;
  Edit *edit = add_edit(tracer, EDIT_ROW_ZEROS, why_scaled, remedy_scaled);
  edit->culprit = tracer->scaler;
  edit->type = baked_input(tracer, 0)->type;
  edit->entries = one_row_of_input(tracer, extra);
  edit->count = baked_input(tracer, 0)->rank + extra;
  edit->spread = spread;
  return true;
}

// A value whose batch is merged with another axis is reshaped on the way, which takes numbers.
static bool can_scan(const Tracer *tracer, const Value *value, Flow flow) {
  if (flow.kind != FLOW_ROWS) return flow.kind == FLOW_FREE;
  const Dim count = fact_count(baked_fact(tracer, value));
  return flow_is_plain(flow) || (is_settled(tracer, count) && count.value > 0 &&
                                 fact_is_concrete(baked_fact(tracer, value)));
}

// Moves the node into a Scan over the rows. The flows of its outputs are set already.
static bool scan_rows(Tracer *tracer, const Node *culprit, const char *remedy) {
  const Node *node = tracer->node;
  bool is_possible = model_opset(tracer->trace->subject->working, DOMAIN_ONNX) >= 9;
  for (int slot = 0; slot < node->input_count; slot++)
    is_possible &= can_scan(tracer, node->inputs[slot], tracer->operands[slot]);
  for (int i = 0; i < node->output_count; i++)
    is_possible &= can_scan(tracer, node->outputs[i], flow_of(tracer, node->outputs[i]));
  if (!is_possible) return cannot_follow(tracer, "it cannot be run on one row at a time");
  Edit *edit = add_edit(tracer, EDIT_EACH_ROW, why_scaled, remedy);
  edit->culprit = culprit;
  edit->operands = arena_copy(tracer->arena, tracer->operands, node->input_count * sizeof(Flow));
  return true;
}

static bool is_row_scalar(const Tracer *tracer, int slot) {
  const Flow flow = flow_of(tracer, tracer->node->inputs[slot]);
  return flow.kind == FLOW_ROWS && flow.axis == EXTRA_AXIS && baked_input(tracer, slot)->rank == 0;
}

bool takes_row_scales(const Tracer *tracer) {
  if (!tracer->scaler ||
      !type_in(baked_input(tracer, 0)->type, TYPE_BIT(TYPE_U8) | TYPE_BIT(TYPE_I8)))
    return false;
  for (int slot = 1; slot < tracer->node->input_count; slot++)
    if (is_row_scalar(tracer, slot)) return true;
  return false;
}

bool follow_row_scales(Tracer *tracer) {
  const int count = tracer->node->input_count;
  if (is_layer(tracer)) return follow_layer(tracer);
  const Flow *given = arena_copy(tracer->arena, tracer->operands, count * sizeof *given);
  for (int slot = 0; slot < count; slot++)
    if (is_row_scalar(tracer, slot))
      tracer->operands[slot] = (Flow){FLOW_FREE};
    else if (given[slot].kind == FLOW_ROWS && given[slot].axis == EXTRA_AXIS)
      return cannot_follow(tracer, "it works on a tensor whose batch axis was dropped");
  if (!follow_lanes(tracer)) return false;
  for (int slot = 0; slot < count; slot++)
    if (is_row_scalar(tracer, slot)) tracer->operands[slot] = given[slot];
  return scan_rows(tracer, tracer->scaler, remedy_scaled);
}

// Whether the rows are on the axes along which the operator would treat them apart, but for its
// scale.
static bool has_rows_in_place(const Tracer *tracer, bool is_lstm) {
  static const int lstm_axes[] = {1, NO_BATCH, NO_BATCH, NO_BATCH, 0, 1, 1};
  for (int slot = 0; slot < tracer->node->input_count; slot++) {
    const Flow own = tracer->operands[slot];
    const bool is_in_place = is_lstm ? slot < COUNT_OF(lstm_axes) && own.axis == lstm_axes[slot]
                                     : slot == 0 && own.axis < baked_input(tracer, 0)->rank - 1 &&
                                           baked_input(tracer, 1)->rank == 2;
    if (own.kind != FLOW_FREE && !is_in_place) return false;
  }
  return tracer->operands[0].kind == FLOW_ROWS;
}

bool follow_fused_quantizer(Tracer *tracer) {
  const Node *node = tracer->node;
  const bool is_lstm = node_is_in(node, DOMAIN_MICROSOFT, "DynamicQuantizeLSTM");
  if (!tracer->is_last_resort || !has_rows_in_place(tracer, is_lstm)) return follow_lanes(tracer);
  const Flow flow = tracer->operands[0];
  set_output_flows(tracer, flow_moved(flow, flow.axis));
  // The sequence has an axis for the directions in front of the batch.
  if (is_lstm) set_flow(tracer, node_output(node, 0), flow_moved(flow, 2));
  return scan_rows(tracer, node, "run it on one row at a time");
}
