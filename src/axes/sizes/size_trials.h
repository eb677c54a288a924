// Runs a model at other sizes, and compares it with the original wherever that can tell.
//
// The original runs at one size only. But it can be given a smaller input in a corner of its own,
// and its input can be put into a corner of a larger one. If the larger run's results in that
// corner do not depend on what fills the rest, then the smaller run has to give the same.
#pragma once

#include "axes/probe/probe.h"
#include "axes/sizes/conditions.h"

typedef enum {
  WITNESS_NONE,
  WITNESS_MASK,   // The rest was masked
  WITNESS_PREFIX, // The model is causal
  WITNESS_CROP,   // The model is local
} Witness;

typedef struct {
  int64_t *sizes;
  bool is_valid; // By the ranges
} SizeColumn;
typedef LIST(SizeColumn) SizeColumns;

typedef struct {
  Trial *trials; // One for each column; NULL if nothing was run
  Witness witness;
} SizeTrials;

// Those of the options; or the least, a smaller, the opening's own and a larger one.
Status choose_columns(const Conditions *conditions, const SizeRange *ranges, SizeColumns *columns);
// `opening` has the inputs of both models. `reference` may be NULL, and has to run at its sizes.
Status run_size_trials(Opening *opening, const Model *reference, const Model *model,
                       SizeColumns columns, SizeTrials *result);
