// For the operators that rotate heads by their position.
#pragma once

#include "gpu/kernels/attention_arguments.h"
#include "gpu/operators/operators.h"

// The tables have a row for each position. `positions` may be NULL.
Rotation describe_rotation(Planner *planner, const gimbal_tensor *cosines,
                           const gimbal_tensor *positions, bool interleaved);
// For a kernel that calls find_position.
void check_positions(Planner *planner, Launch *launch, const Rotation *rotation);

static inline KernelSource with_positions(const char *body) {
  return (KernelSource){"", positions_source, body, attention_arguments_source};
}
