// Nodes that were exported after the batch of one row had been squeezed away. The repair keeps the
// axis, so they see an operand with one more axis in front, and the axes that they name must move.
#include "axes/trace/tracer.h"
#include "ops/movement/transpose.h"

static const char *const why_shifted = "it counts axes without the dropped batch";

static bool is_extra(const Tracer *tracer, int slot) {
  return slot < tracer->node->input_count && tracer->operands[slot].kind == FLOW_ROWS &&
         tracer->operands[slot].axis == EXTRA_AXIS;
}

static bool give_up(Tracer *tracer) {
  return cannot_follow(tracer, "it works on a tensor whose batch axis was dropped");
}

// Broadcasting lines an operand's batch up with whatever stands at that distance from the end.
static Flow broadcast_flow(const Tracer *tracer, int slot) {
  Flow own = tracer->operands[slot];
  return flow_moved(own, own.axis + baked_output(tracer)->rank - baked_input(tracer, slot)->rank);
}

// Whether an operand without a batch is as long as one row's part of the axis.
static bool meets_merged_rows(const Tracer *tracer, int slot, Flow flow) {
  const Fact *own = baked_input(tracer, slot);
  int axis = flow.axis - baked_output(tracer)->rank + own->rank;
  return axis >= 0 && !dim_is(own->dims[axis], 1);
}

static bool follow_broadcast(Tracer *tracer) {
  const int count = tracer->node->input_count;
  int like = -1, widest = -1;
  for (int slot = count - 1; slot >= 0; slot--) {
    if (tracer->operands[slot].kind != FLOW_ROWS) continue;
    if (!is_extra(tracer, slot)) like = slot;
    if (widest < 0 || baked_input(tracer, slot)->rank >= baked_input(tracer, widest)->rank)
      widest = slot;
  }
  Flow flow = broadcast_flow(tracer, like < 0 ? widest : like);
  if (like < 0 && flow.axis != EXTRA_AXIS &&
      (tracer->scaler || !dim_is(baked_output(tracer)->dims[flow.axis], 1)))
    flow.axis = EXTRA_AXIS;
  for (int slot = 0; slot < count; slot++) {
    if (tracer->operands[slot].kind != FLOW_ROWS) {
      if (meets_merged_rows(tracer, slot, flow)) return give_up(tracer);
      continue;
    }
    Flow own = broadcast_flow(tracer, slot);
    if ((own.axis != flow.axis || !same_order(own, flow)) &&
        !(is_extra(tracer, slot) && spread_operand(tracer, slot, flow, like)))
      return like < 0 && slot == widest ? give_up(tracer) : flows_disagree(tracer, own, flow);
  }
  return set_output_flows(tracer, flow);
}

static bool product_keeps_axis(const Tracer *tracer) {
  int left = baked_input(tracer, 0)->rank, right = baked_input(tracer, 1)->rank;
  if (is_extra(tracer, 0) && is_extra(tracer, 1)) return left == right && left >= 2;
  if (is_extra(tracer, 0)) return tracer->operands[1].kind == FLOW_FREE && right <= 2;
  return tracer->operands[0].kind == FLOW_FREE && left <= 2 && right >= 2;
}

static void edit_attribute(Tracer *tracer, const char *name, const int64_t *numbers, int count,
                           bool is_list) {
  Arena *arena = tracer->arena;
  Edit *edit = add_edit(tracer, EDIT_ATTRIBUTE, why_shifted,
                        arena_format(arena, "use %s %s", name, dims_format(arena, numbers, count)));
  edit->attribute = name;
  edit->entries = fixed_entries(arena, numbers, count);
  edit->count = count;
  edit->is_list = is_list;
}

static bool shift_axis(Tracer *tracer) {
  int64_t axis = node_axis(tracer->node) + 1;
  if (axis > 0) edit_attribute(tracer, "axis", &axis, 1, false);
  return true;
}

// Without a list, the operator means its first `usual_count` axes.
static bool shift_axes(Tracer *tracer, int slot, int since, int usual_count) {
  int64_t axes[MAX_RANK];
  int count = read_node_axes(tracer, slot, axes);
  bool is_changed = count == 0;
  for (int i = 0; is_changed && i < usual_count && i < MAX_RANK; i++)
    axes[count++] = i;
  for (int i = 0; i < count; i++)
    if (axes[i] >= 0) axes[i]++, is_changed = true;
  if (count <= 0) return false;
  if (!is_changed) return true;
  Edit *edit = edit_axes(tracer, slot, since, axes, count, why_shifted);
  if (baked_input(tracer, 1)->type == TYPE_I32) edit->type = TYPE_I32;
  return true;
}

static bool shift_permutation(Tracer *tracer) {
  int rank = baked_input(tracer, 0)->rank;
  int64_t order[MAX_RANK + 1] = {0};
  read_permutation(tracer->node, rank, order + 1);
  for (int axis = 0; axis < rank; axis++)
    order[axis + 1]++;
  edit_attribute(tracer, "perm", order, rank + 1, true);
  return true;
}

static bool shift_repeats(Tracer *tracer) {
  int count = tracked_count(baked_input(tracer, 1));
  if (count < 0) return false;
  const SizeEntry *old = kept_entries(tracer, tracer->node->inputs[1]);
  SizeEntry *entries = NEW_ARRAY(tracer->arena, SizeEntry, count + 1);
  entries[0] = (SizeEntry){ENTRY_FIXED, 1};
  for (int i = 0; i < count; i++)
    if ((entries[i + 1] = old[i]).kind != ENTRY_FIXED) return false;
  edit_sizes(tracer, 1, entries, count + 1, why_shifted);
  return true;
}

static bool loosen_gemm(Tracer *tracer) {
  const Node *node = tracer->node;
  if (node_integer(node, "transA", 0) || node_real(node, "alpha", 1) != 1 ||
      node_real(node, "beta", 1) != 1)
    return false;
  add_edit(tracer, EDIT_PRODUCT, "it takes only a matrix, without the dropped batch", "use MatMul");
  return true;
}

static bool keeps_extra_axis(Tracer *tracer) {
  const Node *node = tracer->node;
  if (node_is(node, "MatMul")) return product_keeps_axis(tracer);
  if (node_is(node, "Gather") && tracer->operands[0].kind == FLOW_FREE)
    return node_integer(node, "axis", 0) == 0;
  for (int slot = 0; slot < node->input_count; slot++) {
    bool is_data = slot == 0 || node_is(node, "Concat");
    if (is_data ? !is_extra(tracer, slot) : tracer->operands[slot].kind != FLOW_FREE) return false;
  }
  if (node_is(node, "Identity") || node_is(node, "Dropout")) return true;
  if (node_is(node, "QuantizeLinear") || node_is(node, "DequantizeLinear"))
    return baked_input(tracer, 1)->rank == 0;
  if (node_is(node, "Expand")) return baked_input(tracer, 0)->rank == baked_output(tracer)->rank;
  if (node_is(node, "Gemm")) return loosen_gemm(tracer);
  if (node_is(node, "Tile")) return shift_repeats(tracer);
  switch (current_operator(tracer)->axes) {
  case AXES_ONE:
  case AXES_PICKED:
  case AXES_ONWARD: return shift_axis(tracer);
  case AXES_REDUCED:
    return shift_axes(tracer, 1, node_is(node, "ReduceSum") ? 13 : 18,
                      node_integer(node, "noop_with_empty_axes", 0) ? 0
                                                                    : baked_input(tracer, 0)->rank);
  case AXES_SLICED: return shift_axes(tracer, 3, 10, tracked_count(baked_input(tracer, 1)));
  case AXES_PERMUTED: return shift_permutation(tracer);
  default: return false;
  }
}

bool follow_extra_axis(Tracer *tracer) {
  const Node *node = tracer->node;
  if (!tracer->lanes[node->id] || baked_output(tracer)->rank < 0 ||
      baked_output(tracer)->rank == MAX_RANK)
    return give_up(tracer);
  if (current_operator(tracer)->flags & OP_ELEMENTWISE) return follow_broadcast(tracer);
  if (takes_row_scales(tracer)) return follow_row_scales(tracer);
  if (current_operator(tracer)->axes == AXES_REDUCED && !may_keep_in_row(tracer) &&
      read_node_axes(tracer, 1, (int64_t[MAX_RANK]){0}) == 0)
    return mixes_rows(tracer, "it reduces over all axes, and so over the batch");
  if (!keeps_extra_axis(tracer)) return give_up(tracer);
  Flow flow = tracer->operands[find_operand(tracer, FLOW_ROWS)];
  return set_output_flows(tracer, flow_moved(flow, EXTRA_AXIS));
}
