// The whole examination of a batch axis: diagnosis, repair, and probes of both models.
#pragma once

#include "axes/probe/probe.h"

typedef enum {
  EVIDENCE_NONE,
  EVIDENCE_PROBED,  // The analysis stopped, and only runs speak for the verdict
  EVIDENCE_SAMPLED, // Rows are independent at sample sizes
  EVIDENCE_PROVED,  // For all sizes
} Evidence;

typedef struct {
  Subject *subject;
  Diagnosis diagnosis;
  Verdict verdict;
  Evidence evidence;
  const char *remark; // Why the verdict is not the diagnosis's, or why nothing was probed; or NULL
  Model *repaired;    // For a frozen or silent model
  RowList rows;
  Trial *as_is, *after_repair; // NULL if not probed
} Check;

// The repaired model lives in `model_arena`, the rest in `arena`. With `must_verify`, it is an
// error if a repairable model cannot be run.
Status check_model(Arena *arena, Arena *model_arena, const Model *model, const AxesOptions *options,
                   bool must_verify, Check *check);
