// What a model with open inputs does today at row counts other than the baked one, and so what its
// repair would change. Shapes alone are looked at.
#pragma once

#include "axes/trace/trace.h"

typedef struct {
  int64_t silent_rows; // A count that it takes although a culprit goes wrong; or 0
  bool is_certain;     // The fault reaches an output, so no later node undoes it
  bool repair_changes_answers;
  // A node that the repair would leave nothing to do, such as a Softmax of one element. The model
  // then means the axis as something other than a batch. The node is NULL if there is none.
  Obstacle harm;
} OtherCounts;

Status study_other_counts(Subject *subject, const Trace *trace, OtherCounts *others);
// Whether the trace's only edits are of Squeezes that drop the batch when it has one row.
bool only_mends_one_row(const Trace *trace);
