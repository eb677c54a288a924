// The whole examination of the axes that the options free: analysis, repair, and trials.
#pragma once

#include "axes/check.h"
#include "axes/sizes/rewrite.h"
#include "axes/sizes/size_trials.h"

typedef struct {
  const Model *model;
  const AxesOptions *options;
  Check *batch;     // If one of the axes is the batch, which is opened first; else NULL
  Opening *opening; // Of the model after that
  SizeTrace *trace; // NULL if there was nothing to trace
  Verdict verdict;
  const char *remark; // Or NULL
  FindingList findings;
  MisdeclarationList declarations;
  const SizeRange *ranges; // By symbol; NULL unless it is healthy or repairable
  Model *repaired;
  SizeColumns columns;
  SizeTrials as_is, after_repair;
} SizeCheck;

// As check_model.
Status check_sizes(Arena *arena, Arena *model_arena, const Model *model, const AxesOptions *options,
                   bool must_verify, SizeCheck *check);

typedef struct {
  Opening *opening;
  SizeColumns columns;
  SizeTrials *results; // By model
} SizeProbes;

// The first model gives the sizes, and the right answers if it was made for one size.
Status probe_sizes(Arena *arena, const Model *const *models, int count, const AxesOptions *options,
                   SizeProbes *probes);
