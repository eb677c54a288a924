// Follows the batch into and out of sequences. All items of one must have it on the same axis.
#include "axes/trace/tracer.h"

static bool give_up(Tracer *tracer) {
  return cannot_follow(tracer, "the batch is not followed through this use of a container");
}

static bool split_to_sequence(Tracer *tracer, Flow flow) {
  const Node *node = tracer->node;
  int64_t axis = node_integer(node, "axis", 0);
  if (axis < 0) axis += baked_input(tracer, 0)->rank;
  if (axis == flow.axis) return give_up(tracer);
  bool drops_axis = !node_integer(node, "keepdims", 1);
  if (drops_axis && node_input(node, 1)) { // Of all splits, only the scalar 1 lets the axis go
    const Fact *split = baked_input(tracer, 1);
    if (split->rank != 1 && (!split->values || split->values[0].is_symbolic))
      return give_up(tracer);
    drops_axis = split->rank == 0 && dim_is(split->values[0], 1);
  }
  return set_output_flows(tracer, flow_moved(flow, flow.axis - (drops_axis && axis < flow.axis)));
}

static bool concat_from_sequence(Tracer *tracer, Flow flow) {
  int rank = baked_output(tracer)->rank;
  int64_t axis = node_integer(tracer->node, "axis", 0);
  if (axis < 0) axis += rank;
  bool stacks = node_integer(tracer->node, "new_axis", 0);
  if (rank < 0 || (axis == flow.axis && !stacks)) return give_up(tracer);
  return set_output_flows(tracer, flow_moved(flow, flow.axis + (stacks && axis <= flow.axis)));
}

static bool collect_items(Tracer *tracer, Flow flow, int count) {
  for (int slot = 0; slot < count; slot++) {
    Flow own = tracer->operands[slot];
    if (own.kind != FLOW_ROWS && node_is(tracer->node->inputs[slot]->producer, "SequenceEmpty"))
      continue;
    if (own.kind != FLOW_ROWS) return give_up(tracer);
    if (own.axis != flow.axis || !same_order(own, flow)) return flows_disagree(tracer, own, flow);
  }
  return set_output_flows(tracer, flow_moved(flow, flow.axis));
}

bool follow_sequence(Tracer *tracer) {
  const Node *node = tracer->node;
  int first = find_operand(tracer, FLOW_ROWS);
  if (first < 0) return give_up(tracer);
  Flow flow = tracer->operands[first];
  int items = node_is(node, "SequenceConstruct") ? node->input_count
              : node_is(node, "SequenceInsert")  ? 2
                                                 : 1;
  for (int slot = items; slot < node->input_count; slot++)
    if (tracer->operands[slot].kind != FLOW_FREE) return give_up(tracer);

  if (node_is(node, "SequenceLength")) return set_output_flows(tracer, (Flow){FLOW_FREE});
  if (node_is(node, "SplitToSequence")) return split_to_sequence(tracer, flow);
  if (node_is(node, "ConcatFromSequence")) return concat_from_sequence(tracer, flow);
  if (node_is(node, "SequenceAt") && flow.axis >= baked_output(tracer)->rank)
    return give_up(tracer);
  if (node_is(node, "SequenceAt") || node_is(node, "SequenceConstruct") ||
      node_is(node, "Identity") || node_is(node, "SequenceInsert") ||
      node_is(node, "SequenceErase"))
    return collect_items(tracer, flow, items);
  // A map for each row, which classifiers hand straight to the caller.
  const Use *use = node_output(node, 0) ? node->outputs[0]->uses : NULL;
  if (node_is_in(node, DOMAIN_ML, "ZipMap") && flow.axis == 0 && use && !use->node && !use->next)
    return set_output_flows(tracer, flow_moved(flow, 0));
  return give_up(tracer);
}
