#include "ops/core/lanes.h"

#include <string.h>

static AxisLanes *no_lanes(Arena *arena, int count) {
  return memset(NEW_ARRAY(arena, AxisLanes, count), NO_LANE, count * sizeof(AxisLanes));
}

Lanes lanes_new(Arena *arena, const Fact *const *inputs, int input_count,
                const Fact *const *outputs, int output_count) {
  return (Lanes){input_count,
                 output_count,
                 inputs,
                 outputs,
                 no_lanes(arena, input_count),
                 no_lanes(arena, output_count)};
}

void lane_input(Lanes *lanes, int lane, int input, int axis) {
  const Fact *fact = input < lanes->input_count ? lanes->inputs[input] : NULL;
  if (fact && axis >= 0 && axis < fact->rank) lanes->input_lanes[input][axis] = (int8_t)lane;
}

void lane_output(Lanes *lanes, int lane, int output, int axis) {
  const Fact *fact = output < lanes->output_count ? lanes->outputs[output] : NULL;
  if (fact && axis >= 0 && axis < fact->rank) lanes->output_lanes[output][axis] = (int8_t)lane;
}

void lane_broadcast(Lanes *lanes, int axis) {
  if (!lanes->outputs[0]) return;
  const int from_end = lanes->outputs[0]->rank - axis;
  for (int i = 0; i < lanes->input_count; i++)
    if (lanes->inputs[i]) lane_input(lanes, axis, i, lanes->inputs[i]->rank - from_end);
  for (int i = 0; i < lanes->output_count; i++)
    if (lanes->outputs[i]) lane_output(lanes, axis, i, lanes->outputs[i]->rank - from_end);
}

void lane_through(Lanes *lanes, int axis) {
  lane_input(lanes, axis, 0, axis);
  for (int i = 0; i < lanes->output_count; i++)
    lane_output(lanes, axis, i, axis);
}

void lanes_elementwise(Lanes *lanes, const void *state) {
  for (int axis = 0; lanes->outputs[0] && axis < lanes->outputs[0]->rank; axis++)
    lane_broadcast(lanes, axis);
}

void lanes_all_through(Lanes *lanes, const void *state) {
  for (int axis = 0; axis < lanes->inputs[0]->rank; axis++)
    lane_through(lanes, axis);
}

void lanes_leading(Lanes *lanes, const void *state) { lane_through(lanes, 0); }
