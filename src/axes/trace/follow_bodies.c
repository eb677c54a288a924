// If, Loop and Scan. The nodes of their bodies are steps like any other, between a step that enters
// and one that leaves.
#include "axes/trace/tracer.h"

// Where the inputs and outputs of a loop and of its body stand.
typedef struct {
  int first_carried, carried; // Among the inputs of both
  int first_result;           // Among the body's outputs
} LoopLayout;

static LoopLayout loop_layout(const Node *node) {
  if (node_is(node, "Loop")) return (LoopLayout){2, max_i64(node->input_count - 2, 0), 1};
  return (LoopLayout){0, node->input_count - node_integer(node, "num_scan_inputs", 0), 0};
}

static bool has_followed_bodies(const Tracer *tracer, const Node *node) {
  bool is_plain_scan = node_is(node, "Scan") && node->opset >= 9;
  return (node_is(node, "If") || node_is(node, "Loop") || is_plain_scan) &&
         !tracer->refusals[node->id] && inference_operation(tracer->inference, node);
}

// False for the branch that a constant condition rules out.
static bool may_run(const Tracer *tracer, const Node *node, const Graph *body) {
  const Fact *condition = baked_fact(tracer, node_input(node, 0));
  if (!node_is(node, "If") || tracked_count(condition) != 1 || condition->values[0].is_symbolic)
    return true;
  const char *taken = condition->values[0].value ? "then_branch" : "else_branch";
  return node_attribute(node, taken)->graph == body;
}

void list_steps(Tracer *tracer, const Graph *graph) {
  FOR_EACH_NODE(node, graph) {
    if (!node_body_count(node)) {
      PUSH(tracer->arena, tracer->steps, (TraceStep){STEP_NODE, node});
      continue;
    }
    PUSH(tracer->arena, tracer->steps, (TraceStep){STEP_ENTER, node});
    for (int i = 0; has_followed_bodies(tracer, node) && i < node_body_count(node); i++) {
      const Graph *body = node_body(node, i);
      for (int index = 0; index < body->inputs.count; index++)
        PUSH(tracer->arena, tracer->steps, (TraceStep){STEP_CARRY, node, index});
      if (may_run(tracer, node, body)) list_steps(tracer, body);
    }
    PUSH(tracer->arena, tracer->steps, (TraceStep){STEP_LEAVE, node});
  }
}

static bool reads_batch(const Tracer *tracer) {
  const Node *node = tracer->node;
  for (int slot = 0; slot < node->input_count; slot++)
    if (tracer->operands[slot].kind != FLOW_FREE) return true;
  for (int body = 0; body < node_body_count(node); body++) {
    ValueList captures = graph_captures(tracer->arena, node_body(node, body));
    for (int i = 0; i < captures.count; i++)
      if (flow_of(tracer, captures.items[i]).kind != FLOW_FREE) return true;
  }
  return false;
}

static bool check_control(Tracer *tracer, Flow flow) {
  tracer->objectors[0] = flow.cause;
  if (flow.kind == FLOW_ROWS) return mixes_rows(tracer, "one row decides what runs for all");
  tracer->trace->branches_on_rows |= flow.kind == FLOW_SIZES;
  return flow.kind != FLOW_SIZES || cannot_follow(tracer, "what runs depends on the row count");
}

bool enter_bodies(Tracer *tracer) {
  const Node *node = tracer->node;
  if (tracer->refusals[node->id]) return cannot_follow(tracer, "%s", tracer->refusals[node->id]);
  if (!has_followed_bodies(tracer, node))
    return !reads_batch(tracer) || cannot_follow(tracer, "the batch is not followed into its body");
  int controls = node_is(node, "If") ? 1 : loop_layout(node).first_carried;
  for (int slot = 0; slot < controls && slot < node->input_count; slot++)
    if (!check_control(tracer, tracer->operands[slot])) return false;
  return true;
}

static int scan_axis(const Node *node, const char *name, int index, int rank) {
  const Attribute *axes = node_attribute(node, name);
  int64_t axis = axes && index < axes->count ? axes->integers[index] : 0;
  return axis < 0 ? axis + rank : axis;
}

// Whether the node is a Scan that hands its body one row at a time, and nothing of the row before.
static bool maps_rows(const Tracer *tracer) {
  const Node *node = tracer->node;
  if (!node_is(node, "Scan") || !node->input_count || loop_layout(node).carried ||
      node_attribute(node, "scan_input_directions") ||
      node_attribute(node, "scan_output_directions"))
    return false;
  for (int slot = 0; slot < node->input_count; slot++) {
    const Flow flow = tracer->operands[slot];
    if (flow.kind != FLOW_ROWS || !flow_is_plain(flow) ||
        flow.axis != scan_axis(node, "scan_input_axes", slot, baked_input(tracer, slot)->rank))
      return false;
  }
  return true;
}

// A state that starts as a constant may have been folded for the baked rows. Above one row, an axis
// of just that size is seldom chance, so it is tried first.
static bool carry_constant(Tracer *tracer, int slot, const Value *inside) {
  const Fact *fact = baked_input(tracer, slot);
  Flow options[MAX_RANK + 2] = {{FLOW_FREE}}; // Free at both ends
  int count = 1;
  for (int axis = 0; axis < fact->rank && baked_fact(tracer, inside)->rank == fact->rank; axis++)
    if (dim_is(fact->dims[axis], tracer->trace->baked))
      options[count++] = rows_flow(axis, dim_of(1), dim_of(1), 0);
  bool rows_come_first = count > 1 && tracer->trace->baked > 1 && reads_batch(tracer);
  Flow flow = choose_flow(tracer, options + rows_come_first, count);
  if (flow.kind == FLOW_ROWS && !stretch_operand(tracer, slot, flow, false)) return false;
  return set_flow(tracer, inside, flow.kind == FLOW_ROWS ? tracer->operands[slot] : flow);
}

bool carry_into_body(Tracer *tracer, int index) {
  const Node *node = tracer->node;
  const Value *inside = node_body(node, 0)->inputs.items[index];
  LoopLayout layout = loop_layout(node);
  if (index < layout.first_carried) return true;
  Flow flow = tracer->operands[index];
  int scanned = index - layout.first_carried - layout.carried;
  if (flow.kind == FLOW_FREE && scanned < 0) return carry_constant(tracer, index, inside);
  if (flow.kind == FLOW_FREE || flow.kind == FLOW_LOST) return set_flow(tracer, inside, flow);

  tracer->objectors[0] = flow.cause;
  const Fact *outside = baked_input(tracer, index);
  if (flow.kind == FLOW_SIZES || flow.axis == EXTRA_AXIS || flow.source ||
      baked_fact(tracer, inside)->rank != outside->rank - (scanned >= 0))
    return cannot_follow(tracer, "the batch is not followed into input %d of its body", index);
  if (scanned < 0) return set_flow(tracer, inside, flow);
  if (maps_rows(tracer)) return set_flow(tracer, inside, (Flow){FLOW_FREE});
  int axis = scan_axis(node, "scan_input_axes", scanned, outside->rank);
  if (axis == flow.axis) return mixes_rows(tracer, "it steps through the rows");
  return set_flow(tracer, inside, flow_moved(flow, flow.axis - (axis < flow.axis)));
}

// What holds for a value that may be either. A lost flow stays lost.
static bool merge_flows(Tracer *tracer, Flow *flow, Flow other) {
  if (flow->kind == FLOW_LOST || other.kind == FLOW_LOST) {
    *flow = (Flow){FLOW_LOST};
    return true;
  }
  tracer->objectors[0] = flow->cause;
  tracer->objectors[1] = other.cause;
  if (flow->kind != other.kind || flow->kind == FLOW_SIZES)
    return cannot_follow(tracer, "a result has the batch one way and not the other");
  if (flow->kind == FLOW_FREE) return true;
  if (flow->axis != other.axis || !same_order(*flow, other))
    return flows_disagree(tracer, *flow, other);
  if (other.source) *flow = other;
  flow->is_skewed = flow->source;
  return true;
}

static bool hand_out(Tracer *tracer, int index, Flow flow) {
  const Value *output = node_output(tracer->node, index);
  if (!output) return true;
  const Fact *fact = baked_fact(tracer, output);
  bool is_placed = fact->kind != KIND_TENSOR || (flow.axis >= 0 && flow.axis < fact->rank);
  if (flow.kind == FLOW_SIZES || (flow.kind == FLOW_ROWS && !is_placed))
    return cannot_follow(tracer, "the shape of output %d is not known", index);
  return set_flow(tracer, output, flow);
}

static bool leave_branches(Tracer *tracer) {
  const Node *node = tracer->node;
  for (int index = 0; index < node->output_count; index++) {
    Flow flow = {FLOW_FREE};
    for (int i = 0, merged = 0; i < node_body_count(node); i++) {
      const Graph *body = node_body(node, i);
      if (!may_run(tracer, node, body) || index >= body->outputs.count) continue;
      Flow result = flow_of(tracer, body->outputs.items[index].value);
      if (merged++ == 0)
        flow = result;
      else if (!merge_flows(tracer, &flow, result))
        return false;
    }
    if (!hand_out(tracer, index, flow)) return false;
  }
  return true;
}

static bool leave_loop(Tracer *tracer) {
  const Node *node = tracer->node;
  const Graph *body = node_body(node, 0);
  LoopLayout layout = loop_layout(node);
  if (layout.first_result && !check_control(tracer, flow_of(tracer, body->outputs.items[0].value)))
    return false;
  for (int index = 0; index + layout.first_result < body->outputs.count; index++) {
    Flow flow = flow_of(tracer, body->outputs.items[index + layout.first_result].value);
    if (index < layout.carried) {
      const Value *state = body->inputs.items[layout.first_carried + index];
      if (!merge_flows(tracer, &flow, flow_of(tracer, state))) return false;
    } else if (maps_rows(tracer) && flow.kind != FLOW_LOST) {
      if (flow.kind != FLOW_FREE) return mixes_rows(tracer, "it steps through the rows");
      int rank = baked_fact(tracer, node_output(node, index))->rank;
      flow = flow_moved(tracer->operands[0], scan_axis(node, "scan_output_axes", index, rank));
    } else if (flow.kind == FLOW_ROWS && flow.axis != EXTRA_AXIS) {
      int rank = baked_fact(tracer, node_output(node, index))->rank;
      flow.axis += scan_axis(node, "scan_output_axes", index - layout.carried, rank) <= flow.axis;
    }
    if (!hand_out(tracer, index, flow)) return false;
  }
  return true;
}

bool leave_bodies(Tracer *tracer) {
  if (!has_followed_bodies(tracer, tracer->node))
    return set_output_flows(tracer, (Flow){reads_batch(tracer) ? FLOW_LOST : FLOW_FREE});
  return node_is(tracer->node, "If") ? leave_branches(tracer) : leave_loop(tracer);
}
