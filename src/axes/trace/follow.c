// Works out where a node's outputs have the batch from where its inputs have it. Most operators
// need nothing but their lanes, the axes along which they work on each index by itself. The others
// have a rule of their own, which this file picks.
#include <string.h>

#include "axes/trace/tracer.h"

// Whether the operator repeats an operand of size 1 along the batch by itself. At one baked row the
// shapes cannot show that.
static bool broadcasts_operand(const Tracer *tracer, int slot) {
  const Operator *op = current_operator(tracer);
  return op->flags & OP_ELEMENTWISE || input_in(slot, op->broadcast_inputs);
}

static int axis_in_lane(const AxisLanes lanes, const Fact *fact, int lane) {
  for (int axis = 0; fact && axis < fact->rank; axis++)
    if (lanes[axis] == lane) return axis;
  return -1;
}

// The lack of a lane shows nothing where the operator declares none at all, where indices may keep
// to their own rows, where rows may be sorted and later put back, or where the trace itself has
// merged the only row with another axis.
static bool is_sure_to_mix(const Tracer *tracer, int slot) {
  const Node *node = tracer->node;
  if (node_is(node, "NonMaxSuppression")) return true;
  if (!strncmp(node->op_type, "Gather", 6) || !strncmp(node->op_type, "Scatter", 7)) return false;
  if (node_is(node, "TopK") && baked_input(tracer, 0)->rank == 1) return false;
  return current_operator(tracer)->lanes &&
         (tracer->trace->subject->fixed_rows != 1 || flow_is_plain(tracer->operands[slot]));
}

static bool object_to_axis(Tracer *tracer, int slot) {
  const char *op_type = tracer->node->op_type;
  const char *verb = "works across";
  if (current_operator(tracer)->axes == AXES_REDUCED || !strncmp(op_type, "Arg", 3))
    verb = "reduces over";
  if (strstr(op_type, "MatMul") || !strcmp(op_type, "Gemm")) verb = "sums over";
  if (strstr(op_type, "Normalization") || strstr(op_type, "Softmax")) verb = "normalizes over";
  if (!strncmp(op_type, "Gather", 6)) verb = "picks from";
  tracer->objectors[0] = tracer->operands[slot].cause;
  if (!strncmp(op_type, "DynamicQuantize", 15))
    return mixes_rows(tracer, "it finds one scale for all rows together");
  return (is_sure_to_mix(tracer, slot) ? mixes_rows : may_mix_rows)(
      tracer, "it %s the batch, axis %d of %s", verb, tracer->operands[slot].axis,
      trace_format_shape(tracer->arena, tracer->trace, tracer->node->inputs[slot]));
}

static bool join_lane(Tracer *tracer, int slot, int axis, Flow *flow) {
  Flow own = tracer->operands[slot];
  if (own.kind == FLOW_ROWS) {
    if (own.axis != axis || !same_order(own, *flow)) return flows_disagree(tracer, own, *flow);
    flow->cause = min_i64(flow->cause, own.cause);
    return true;
  }
  if (own.kind == FLOW_SIZES && !(current_operator(tracer)->flags & OP_ELEMENTWISE))
    return cannot_follow(tracer, "input %d is worked out from the row count", slot);
  if (own.kind != FLOW_FREE || axis < 0) return true;
  bool is_one = dim_is(baked_input(tracer, slot)->dims[axis], 1);
  bool broadcasts = broadcasts_operand(tracer, slot);
  if (is_one && (broadcasts || tracer->trace->baked > 1 || !flow_is_plain(*flow))) return true;
  return stretch_operand(tracer, slot, flow_moved(*flow, axis), broadcasts);
}

bool follow_lanes(Tracer *tracer) {
  const Node *node = tracer->node;
  const Lanes *lanes = tracer->lanes[node->id];
  int first = find_operand(tracer, FLOW_ROWS);
  if (first < 0) return cannot_follow(tracer, "a size is worked out from the row count");
  if (!lanes || lanes->inputs[first]->kind != KIND_TENSOR)
    return cannot_follow(tracer, "the shape of an operand is not known");
  for (int slot = first; slot < node->input_count; slot++) {
    Flow own = tracer->operands[slot];
    if (own.kind == FLOW_ROWS && lanes->input_lanes[slot][own.axis] == NO_LANE)
      return object_to_axis(tracer, slot);
  }
  Flow flow = tracer->operands[first];
  int lane = (uint8_t)lanes->input_lanes[first][flow.axis];
  Dim size = lanes->inputs[first]->dims[flow.axis];
  for (int i = 0; i < node->output_count; i++) {
    if (!node->outputs[i] || !node->outputs[i]->uses) continue;
    int axis = axis_in_lane(lanes->output_lanes[i], lanes->outputs[i], lane);
    if (axis < 0) return object_to_axis(tracer, first);
    if (dim_differs(lanes->outputs[i]->dims[axis], size))
      return may_mix_rows(tracer, "it spreads one row over axis %d of %s", axis,
                          fact_format(tracer->arena, lanes->outputs[i]));
  }
  for (int slot = 0; slot < node->input_count; slot++)
    if (!join_lane(tracer, slot, axis_in_lane(lanes->input_lanes[slot], lanes->inputs[slot], lane),
                   &flow))
      return false;
  for (int i = 0; i < node->output_count; i++) {
    int axis = axis_in_lane(lanes->output_lanes[i], lanes->outputs[i], lane);
    set_flow(tracer, node->outputs[i], axis < 0 ? (Flow){FLOW_FREE} : flow_moved(flow, axis));
  }
  return true;
}

static bool same_contents(const Fact *a, const Fact *b) {
  if (a->constant && b->constant) return tensor_identical(a->constant, b->constant);
  if (!a->values || !b->values) return false;
  for (int i = 0; i < tracked_count(a); i++)
    if (!dim_equal(a->values[i], b->values[i])) return false;
  return true;
}

// Arithmetic on shapes, whose results may or may not still depend on the row count.
static bool follow_sizes(Tracer *tracer) {
  const Node *node = tracer->node;
  int cause = max_i64(tracer->objectors[0], tracer->objectors[1]);
  visit_live(tracer);
  for (int i = 0; i < node->output_count; i++) {
    if (!node->outputs[i]) continue;
    const Fact *baked = baked_fact(tracer, node->outputs[i]);
    const Fact *live = inference_fact(tracer->inference, node->outputs[i]);
    if (!fact_same_shape(live, baked))
      return cannot_follow(tracer, "its shape is worked out from the row count");
    tracer->trace->is_doubtful |= !live->values;
    set_flow(tracer, node->outputs[i],
             (Flow){same_contents(live, baked) ? FLOW_FREE : FLOW_SIZES, .cause = cause});
  }
  return true;
}

typedef struct {
  const char *op_type;
  bool (*follow)(Tracer *tracer);
} Rule;

// The operators whose lanes do not tell the whole story.
static const Rule rules[] = {
    {"Reshape", follow_view},           {"Flatten", follow_view},      {"Squeeze", follow_view},
    {"Unsqueeze", follow_view},         {"Expand", follow_repeat},     {"Tile", follow_repeat},
    {"ConstantOfShape", follow_repeat}, {"Range", follow_range},       {"Resize", follow_resize},
    {"AffineGrid", follow_resize},      {"Slice", follow_slice},       {"Split", follow_split},
    {"Concat", follow_concat},          {"Gather", follow_gather},     {"GatherND", follow_tuples},
    {"ScatterND", follow_tuples},       {"NonZero", follow_selection},
};

static const Rule *find_rule(const Node *node) {
  for (int i = 0; i < COUNT_OF(rules); i++)
    if (node_is(node, rules[i].op_type)) return &rules[i];
  return NULL;
}

// Whether an input that holds sizes, and not data, has a flow of this kind.
static bool has_size_operand(const Tracer *tracer, FlowKind kind) {
  for (int slot = 0; slot < tracer->node->input_count; slot++)
    if (input_in(slot, current_operator(tracer)->size_inputs) &&
        tracer->operands[slot].kind == kind)
      return true;
  return false;
}

static bool has_extra_axis(const Tracer *tracer) {
  for (int slot = 0; slot < tracer->node->input_count; slot++)
    if (tracer->operands[slot].kind == FLOW_ROWS && tracer->operands[slot].axis == EXTRA_AXIS)
      return true;
  return false;
}

static bool has_container(const Tracer *tracer) {
  for (int slot = 0; slot < tracer->node->input_count; slot++)
    if (baked_input(tracer, slot)->kind != KIND_TENSOR) return true;
  return baked_output(tracer)->kind != KIND_TENSOR;
}

static bool follow_rows(Tracer *tracer, const Rule *rule) {
  if (rule && has_size_operand(tracer, FLOW_ROWS))
    return may_mix_rows(tracer, "the contents of a row decide its shape");
  const Node *node = tracer->node;
  if (node_is(node, "DynamicQuantizeLinear")) return follow_dynamic_quantizer(tracer);
  if (has_extra_axis(tracer) && !(rule && rule->follow == follow_view))
    return follow_extra_axis(tracer);
  if (has_container(tracer)) return follow_sequence(tracer);
  if (!tracer->lanes[node->id])
    return cannot_follow(tracer, "the shape of an operand is not known");
  if (node_is_in(node, DOMAIN_ML, "ArrayFeatureExtractor")) return follow_extractor(tracer);
  if (node_is_in(node, DOMAIN_MICROSOFT, "DynamicQuantizeLSTM") ||
      node_is_in(node, DOMAIN_MICROSOFT, "DynamicQuantizeMatMul"))
    return follow_fused_quantizer(tracer);
  if (!*node->domain && !strncmp(node->op_type, "Reduce", 6)) return follow_reduction(tracer);
  if (!rule) return follow_lanes(tracer);
  unsigned sizes = current_operator(tracer)->size_inputs;
  if (sizes && !input_in(0, sizes) && tracer->operands[0].kind == FLOW_SIZES)
    return cannot_follow(tracer, "its data is worked out from the row count");
  return rule->follow(tracer);
}

bool follow_node(Tracer *tracer) {
  const Node *node = tracer->node;
  bool has_rows = find_operand(tracer, FLOW_ROWS) >= 0;
  if (find_operand(tracer, FLOW_LOST) >= 0 &&
      !(has_rows && tracer->lanes[node->id] && current_operator(tracer)->flags & OP_ELEMENTWISE))
    return follow_lost(tracer);
  if (tracer->refusals[node->id]) return cannot_follow(tracer, "%s", tracer->refusals[node->id]);
  if (!has_rows && find_operand(tracer, FLOW_SIZES) < 0)
    return set_output_flows(tracer, (Flow){FLOW_FREE});
  if (!inference_operation(tracer->inference, node))
    return cannot_follow(tracer, "the shapes in its graph are not known");

  if (!has_rows && count_within_row(tracer)) return true;
  const Rule *rule = find_rule(node);
  bool reads_shape = current_operator(tracer)->flags & OP_READS_SHAPE;
  if (reads_shape || (!has_rows && !(rule && has_size_operand(tracer, FLOW_SIZES))))
    return follow_sizes(tracer);
  if (!follow_rows(tracer, rule)) return false;
  carry_positions(tracer);
  return true;
}
