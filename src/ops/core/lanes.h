// How an operator moves a batch, or any other axis.
//
// A lane is a set of axes, at most one in each operand, along which the operator works on every
// index by itself and in the same way: cut those operands along the lane, run the pieces with the
// other operands whole, and the results join into the same outputs. An input of size 1 on its axis
// is broadcast. MatMul has a lane for each batch axis, one for A's rows, and one for B's columns;
// the contracted axes are in none, so a batch that lands there mixes rows.
//
// A lane holds only if the other operands stay valid for any size. Operators whose operands spell
// out sizes (Reshape, Expand, Resize with sizes) declare the axes that they carry through
// unchanged, and src/axes knows the rest.
//
// Runs cut large tensors along lanes, so a false one gives wrong results.
#pragma once

#include "ops/core/fact.h"

enum { NO_LANE = -1 };
typedef int8_t AxisLanes[MAX_RANK];

// The rule has accepted these facts, and all tensors among them have known ranks.
typedef struct {
  int input_count, output_count;
  const Fact *const *inputs, *const *outputs; // NULL where absent
  AxisLanes *input_lanes, *output_lanes;      // NO_LANE at first
} Lanes;

Lanes lanes_new(Arena *arena, const Fact *const *inputs, int input_count,
                const Fact *const *outputs, int output_count);

// `lane` is any number from 0 to 127, usually the axis of output 0. Absent operands, and axes that
// are negative or past the rank, are ignored.
void lane_input(Lanes *lanes, int lane, int input, int axis);
void lane_output(Lanes *lanes, int lane, int output, int axis);
// The axis of output 0, as lane `axis`, with the axis of every other operand that lines up with it
// from the right.
void lane_broadcast(Lanes *lanes, int axis);
// The same axis of input 0 and of every output, as lane `axis`.
void lane_through(Lanes *lanes, int axis);

// Ready-made rules: lane_broadcast for every axis, lane_through for every axis, and for axis 0.
void lanes_elementwise(Lanes *lanes, const void *state);
void lanes_all_through(Lanes *lanes, const void *state);
void lanes_leading(Lanes *lanes, const void *state);
