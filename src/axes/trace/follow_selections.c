// Masked assignment and routing among experts. NonZero lists the chosen places of all rows in one
// tensor, where the trace cannot tell the rows apart. It takes up the batch again where the results
// are scattered back, so that the edits behind are found. Only runs can show that this was right.
#include "axes/trace/tracer.h"

bool follow_selection(Tracer *tracer) {
  tracer->selection = tracer->operands[0];
  return set_output_flows(tracer, (Flow){FLOW_LOST});
}

// A constant that is as long as the rows that were chosen from, such as the zeros to which experts
// add their results, has to grow with them.
static bool stretch_table(Tracer *tracer) {
  const Flow chosen = tracer->selection;
  const Fact *table = baked_input(tracer, 0);
  if (chosen.kind != FLOW_ROWS || !tracer->trace->subject->fixed_rows || table->rank < 1 ||
      node_integer(tracer->node, "axis", 0) != 0)
    return false;
  return stretch_operand(tracer, 0, flow_moved(chosen, 0), false);
}

bool follow_lost(Tracer *tracer) {
  const Node *node = tracer->node;
  const bool scatters = node_is(node, "ScatterND") || node_is(node, "ScatterElements");
  const Flow *data = &tracer->operands[0];
  if ((scatters || node_is(node, "Gather")) && node->input_count > 1 &&
      tracer->operands[1].kind == FLOW_LOST && data->kind == FLOW_FREE)
    stretch_table(tracer);
  const bool resumes = scatters && data->kind == FLOW_ROWS && data->axis != EXTRA_AXIS &&
                       baked_output(tracer)->rank == baked_input(tracer, 0)->rank;
  return set_output_flows(tracer, resumes ? flow_moved(*data, data->axis) : (Flow){FLOW_LOST});
}

void note_selection(Tracer *tracer) {
  for (int at = 0; at < tracer->steps.count; at++) {
    const TraceStep *step = &tracer->steps.items[at];
    if (step->kind != STEP_NODE || step->is_given_up || !node_is(step->node, "NonZero") ||
        flow_of(tracer, node_input(step->node, 0)).kind != FLOW_ROWS)
      continue;
    PUSH(tracer->arena, tracer->trace->obstacles,
         (Obstacle){.node = step->node, .why = "it lists the chosen places of all rows together"});
    return;
  }
}
