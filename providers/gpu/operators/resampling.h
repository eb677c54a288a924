// Operators that read each axis through a table, which the host fills in while it plans.
#pragma once

#include "gpu/operators/operators.h"

#include "gpu/kernels/resample_arguments.h"

// An axis that stays as it is has no entries.
typedef struct {
  Tap *entries;
  int taps;
} Table;

// Room for an axis of the step's output. It has no entries after a failure.
Table new_table(Planner *planner, int64_t size, double taps);
// From the step's first input to its output, with a table for each axis. Frees the tables. Only
// real numbers can be blended or filled in.
void emit_resampling(Planner *planner, const gimbal_step *step, Table *tables, float filler);
