// Indexing into the batch, as in x[arange(rows), position]. It is sound where each row's indices
// point into that same row, which the step of their flow shows.
#include "axes/trace/tracer.h"

static const char *const why_picked = "it picks rows by number";

static bool keeps_columns(const Tracer *tracer, int slot) {
  const Fact *input = baked_input(tracer, slot), *output = baked_output(tracer);
  return input->rank > 0 && output->rank > 0 &&
         dim_equal(input->dims[input->rank - 1], output->dims[output->rank - 1]);
}

static bool keeps_step(const Tracer *tracer, Flow flow) {
  const Node *node = tracer->node;
  if (node_is(node, "Identity")) return true;
  if (node_is(node, "Cast")) return type_in(baked_output(tracer)->type, TYPES_INDEX);
  if (flow.column == ALL_COLUMNS)
    return node_is(node, "Expand") || node_is(node, "Tile") || node_is(node, "Transpose") ||
           inference_operation(tracer->inference, node)->op->flags & OP_VIEW;
  return (node_is(node, "Reshape") || node_is(node, "Unsqueeze") || node_is(node, "Expand")) &&
         keeps_columns(tracer, 0);
}

static bool find_column(const Tracer *tracer, int slot, int *column) {
  int last = baked_output(tracer)->rank - 1;
  int64_t axis = node_integer(tracer->node, "axis", 0);
  if ((axis != last && axis != -1) || flow_of(tracer, tracer->node->outputs[0]).axis == last)
    return false;
  Dim before = dim_of(0);
  for (int other = 0; other < slot; other++)
    before = dim_add(before, baked_input(tracer, other)->dims[last]);
  *column = clamp_i64(before.value, 0, MAX_RANK);
  return dim_is_integer(before) && dim_is(baked_input(tracer, slot)->dims[last], 1);
}

// Multiplies by one number, or by a list that is 0 in all columns but one.
static bool scale_step(const Tracer *tracer, int slot, Flow *flow) {
  const Fact *factors = baked_input(tracer, slot);
  int count = tracked_count(factors), column = 0, found = 0;
  if (tracer->operands[slot].kind != FLOW_FREE || count < 1) return false;
  for (int i = 0; i < count; i++)
    if (!dim_is(factors->values[i], 0)) column = i, found++;
  flow->step = dim_mul(flow->step, factors->values[column]);
  if (count > 1) flow->column = column;
  return count == 1 || (found == 1 && dim_is(factors->dims[factors->rank - 1], count));
}

// The step of the result, where only operand `slot` has one. False if it has none.
static bool pass_step(const Tracer *tracer, int slot, Flow *flow) {
  const Node *node = tracer->node;
  if (slot == 0 && keeps_step(tracer, *flow)) return true;
  if (node_is(node, "Add") || (node_is(node, "Sub") && slot == 0))
    return flow->column == ALL_COLUMNS || keeps_columns(tracer, slot);
  if (flow->column != ALL_COLUMNS) return false;
  if (node_is(node, "Concat")) return find_column(tracer, slot, &flow->column);
  return node_is(node, "Mul") && scale_step(tracer, 1 - slot, flow);
}

void carry_positions(Tracer *tracer) {
  const Node *node = tracer->node;
  bool is_elementwise = inference_operation(tracer->inference, node)->op->flags & OP_ELEMENTWISE;
  Flow carried = {.column = ALL_COLUMNS};
  for (int slot = 0; slot < node->input_count; slot++) {
    Flow own = tracer->operands[slot];
    if (own.kind == FLOW_SIZES && is_elementwise) {
      carried = (Flow){.is_skewed = true, .source = node};
      tracer->trace->is_doubtful = true;
    } else if (own.kind == FLOW_ROWS && own.source) {
      own.is_skewed |= carried.source || !pass_step(tracer, slot, &own);
      carried = own;
    }
  }
  for (int i = 0; carried.source && i < node->output_count; i++) {
    if (!node->outputs[i]) continue;
    Flow *flow = &tracer->trace->flows[node->outputs[i]->id];
    flow->step = carried.step;
    flow->column = carried.column;
    flow->is_skewed = carried.is_skewed;
    flow->source = carried.source;
  }
}

// Where constant indices could have their rows, among their first `rank` axes.
static int place_in_indices(Tracer *tracer, int rank, int cause, Flow *places) {
  const Fact *indices = baked_input(tracer, 1);
  int count = 0;
  for (int is_merged = 0; is_merged < 2; is_merged++)
    for (int axis = 0; axis < rank; axis++) {
      Flow place = rows_flow(axis, dim_of(1), dim_of(1), cause), stepped;
      if (!divide_evenly(indices->dims[axis], dim_of(tracer->trace->baked), &place.inner) ||
          flow_is_plain(place) == is_merged)
        continue;
      stepped = place;
      if (tracer->trace->baked == 1 || rows_progress(tracer, tracer->node->inputs[1], &stepped))
        places[count++] = place;
    }
  return count;
}

// At one baked row the offsets of the rows were all 0, and have been folded away. With an open
// batch, indices that show no trace of them, in a model that shows no other, are meant for all
// rows.
static bool restore_offsets(Tracer *tracer, Flow *flow, Dim step, int column) {
  const Value *indices = tracer->node->inputs[1];
  const Fact *fact = baked_input(tracer, 1);
  bool is_free = tracer->operands[1].kind == FLOW_FREE;
  bool had_offsets = column == ALL_COLUMNS ? node_is(indices->producer, "Add")
                                           : is_free || node_is(indices->producer, "Concat");
  bool is_frozen = tracer->trace->subject->fixed_rows || (is_free && tracer->trace->edits.count);
  if (!had_offsets && !is_frozen) return false;
  if (!is_settled(tracer, step) || flow->inner.is_symbolic || !dim_is(flow->outer, 1) ||
      tracer->node->opset < 11)
    return false;
  flow->step = step;
  flow->column = column;
  Edit *edit = add_edit(tracer, EDIT_STRETCH, "its indices all point into the first row",
                        "offset them by row");
  edit->slot = 1;
  edit->type = fact->type;
  edit->stretch = (Stretch){*flow,
                            fact->rank,
                            fact->dims[fact->rank - 1].value,
                            .repeats = is_free,
                            .adds_step = true,
                            .wraps = column == ALL_COLUMNS};
  return true;
}

// Indices that are computed from the rows may keep to them in a way that no step describes.
static bool picks_rows(Tracer *tracer) {
  bool is_constant = flow_of(tracer, tracer->node->inputs[1]).kind == FLOW_FREE;
  return (is_constant && tracer->trace->baked > 1 ? mixes_rows : may_mix_rows)(tracer, "%s",
                                                                               why_picked);
}

// Requires that the indices of each row point into that row of the data, whose flow is `data`.
// `*flow` may say where the indices have their rows, and does so afterwards.
static bool index_own_rows(Tracer *tracer, Flow data, int column, Flow *flow) {
  Flow *indices = &tracer->operands[1];
  if (!dim_is(data.outer, 1) || indices->kind == FLOW_SIZES) return picks_rows(tracer);
  int rank = baked_input(tracer, 1)->rank - (column != ALL_COLUMNS);
  if (indices->kind == FLOW_ROWS) {
    *flow = *indices;
  } else if (flow->kind != FLOW_ROWS) {
    Flow places[2 * MAX_RANK];
    int count = place_in_indices(tracer, rank, data.cause, places);
    if (count == 0) return picks_rows(tracer);
    *flow = choose_flow(tracer, places, count);
  }
  if (flow->axis >= rank) return picks_rows(tracer);

  if (tracer->trace->baked == 1 && !flow->source) {
    if (!restore_offsets(tracer, flow, data.inner, column)) return picks_rows(tracer);
  } else if (indices->kind == FLOW_FREE) {
    if (!stretch_operand(tracer, 1, *flow, false)) return false;
    *flow = *indices;
  }
  bool is_one_column = column == 0 && dim_is(baked_input(tracer, 1)->dims[rank], 1);
  if (flow->is_skewed || !dim_equal(flow->step, data.inner) ||
      (flow->column != column && !is_one_column)) {
    tracer->objectors[1] = flow->cause;
    return picks_rows(tracer);
  }
  *indices = *flow = flow_moved(*flow, flow->axis);
  return true;
}

// x[0] drops the axis of the only row, as a Squeeze would. See find_picked_rows.
static bool take_only_row(Tracer *tracer, Flow data) {
  if (tracer->operands[1].kind != FLOW_FREE) return may_mix_rows(tracer, "%s", why_picked);
  const Fact *index = baked_input(tracer, 1);
  if (!may_keep_in_row(tracer) || data.axis != 0 || index->rank != 0 || !index->values ||
      !(dim_is(index->values[0], 0) || dim_is(index->values[0], -1)))
    return mixes_rows(tracer, "%s", why_picked);
  add_edit(tracer, EDIT_SIZES, "it drops the batch axis", "keep the axis")->op_type = "Identity";
  return set_output_flows(tracer, flow_moved(data, EXTRA_AXIS));
}

// Hands `picker`, the x[0] that a value without its batch axis comes from, on to the outputs.
// Returns it instead where that value meets one that has its batch.
static const Node *hand_on_picker(const Tracer *tracer, const Node *node, const Node **pickers) {
  const Node *picker = NULL;
  bool has_batch = false;
  for (int slot = 0; slot < node->input_count; slot++) {
    const Flow flow = flow_of(tracer, node->inputs[slot]);
    if (flow.kind != FLOW_ROWS) continue;
    has_batch |= flow.axis != EXTRA_AXIS;
    if (pickers[node->inputs[slot]->id]) picker = pickers[node->inputs[slot]->id];
  }
  if (picker && has_batch) return picker;
  if (node_is(node, "Gather") && has_batch) picker = node;
  for (int i = 0; i < node->output_count; i++) {
    const Flow flow = flow_of(tracer, node->outputs[i]);
    if (flow.kind == FLOW_ROWS && flow.axis == EXTRA_AXIS) pickers[node->outputs[i]->id] = picker;
  }
  return NULL;
}

void find_picked_rows(Tracer *tracer) {
  const Model *model = tracer->trace->subject->working;
  if (!may_keep_in_row(tracer)) return;
  const Node **pickers = NEW_ARRAY(tracer->arena, const Node *, model->value_limit);
  for (int at = 0; at < tracer->steps.count; at++) {
    const TraceStep *step = &tracer->steps.items[at];
    const Node *picker =
        step->kind == STEP_NODE ? hand_on_picker(tracer, step->node, pickers) : NULL;
    if (step->kind == STEP_OUTPUT)
      picker = pickers[model->graph->outputs.items[step->index].value->id];
    if (picker) PUSH(tracer->arena, tracer->trace->obstacles, (Obstacle){picker, why_picked, true});
  }
}

// The indices of all rows are flattened into the output's last axis.
bool follow_extractor(Tracer *tracer) {
  const Flow indices = tracer->operands[1];
  if (tracer->operands[0].kind != FLOW_FREE || indices.kind != FLOW_ROWS)
    return follow_lanes(tracer);
  const Fact *fact = baked_input(tracer, 1);
  return set_output_flows(
      tracer,
      rows_flow(baked_output(tracer)->rank - 1,
                dim_mul(dim_product(fact->dims, 0, indices.axis), indices.outer),
                dim_mul(dim_product(fact->dims, indices.axis + 1, fact->rank), indices.inner),
                indices.cause));
}

bool follow_gather(Tracer *tracer) {
  Flow data = tracer->operands[0], flow = {FLOW_FREE};
  int64_t axis = node_integer(tracer->node, "axis", 0);
  if (axis < 0) axis += baked_input(tracer, 0)->rank;
  const Fact *indices = baked_input(tracer, 1);
  for (int i = 0; i < tracked_count(indices); i++)
    if (dim_at_most(baked_input(tracer, 0)->dims[axis], indices->values[i]))
      return cannot_follow(tracer, "an index is past the end of its axis");
  if (data.kind != FLOW_ROWS || data.axis != axis) return follow_lanes(tracer);
  // Alone on its axis, a batch of one row that is indexed is being taken apart, not looked into.
  if (flow_is_plain(data) && tracer->trace->baked == 1 && !tracer->operands[1].source)
    return take_only_row(tracer, data);
  return index_own_rows(tracer, data, ALL_COLUMNS, &flow) &&
         set_output_flows(tracer, flow_moved(flow, data.axis + flow.axis));
}

// A ScatterND into a tensor without a batch, such as zeros: the indices show where its rows are.
static bool find_scattered_rows(Tracer *tracer, int columns, Flow updates, Flow *data) {
  Flow indices = tracer->operands[1];
  if (indices.kind == FLOW_FREE) {
    indices = updates;
    if (updates.kind != FLOW_ROWS ||
        (tracer->trace->baked > 1 && !rows_progress(tracer, tracer->node->inputs[1], &indices)))
      return may_mix_rows(tracer, "it writes all rows to one tensor");
  }
  for (int axis = 0; axis < columns; axis++)
    if (dim_is(baked_input(tracer, 0)->dims[axis], tracer->trace->baked) &&
        (indices.column == axis || indices.column == ALL_COLUMNS)) {
      *data = rows_flow(axis, dim_of(1), dim_of(1), indices.cause);
      return stretch_operand(tracer, 0, *data, false);
    }
  return may_mix_rows(tracer, "it writes all rows to one tensor");
}

static bool follow_scatter(Tracer *tracer, int columns) {
  Flow data = tracer->operands[0], updates = tracer->operands[2], flow = {FLOW_FREE};
  int tuple_axes = baked_input(tracer, 1)->rank - 1;
  if (updates.kind == FLOW_SIZES) return follow_lanes(tracer);
  if (updates.kind == FLOW_ROWS) {
    if (updates.axis >= tuple_axes) return follow_lanes(tracer);
    flow = flow_moved(updates, updates.axis);
  }
  if (data.kind == FLOW_FREE && !find_scattered_rows(tracer, columns, flow, &data)) return false;
  if (!index_own_rows(tracer, data, data.axis, &flow)) return false;
  if (updates.kind == FLOW_FREE && !stretch_operand(tracer, 2, flow, false)) return false;
  if (updates.kind == FLOW_ROWS && (updates.axis != flow.axis || !same_order(updates, flow)))
    return flows_disagree(tracer, updates, flow);
  return set_output_flows(tracer, flow_moved(data, data.axis));
}

// GatherND and ScatterND, whose indices have a column for each of the data's first axes.
bool follow_tuples(Tracer *tracer) {
  const Fact *indices = baked_input(tracer, 1);
  Dim columns = indices->dims[indices->rank - 1];
  Flow data = tracer->operands[0], flow = {FLOW_FREE};
  int64_t column = data.axis - node_integer(tracer->node, "batch_dims", 0);
  bool is_indexed = data.kind == FLOW_ROWS && column >= 0 && column < columns.value;
  if (columns.is_symbolic) return cannot_follow(tracer, "the length of its indices is not known");
  if (node_is(tracer->node, "ScatterND") && (is_indexed || data.kind == FLOW_FREE))
    return follow_scatter(tracer, columns.value);
  if (!is_indexed) return follow_lanes(tracer);
  return index_own_rows(tracer, data, column, &flow) && set_output_flows(tracer, flow);
}
