// For the error of a run that a baked row count may have caused.
#pragma once

#include "base/arena.h"

typedef struct {
  const char *line;   // Names the first culprit and the command that repairs it; NULL for no advice
  int input, axis;    // Where the batch is, among the inputs that a run needs
  int64_t baked_rows; // A run with this many rows failed for another reason; may be 0
} BatchAdvice;

// Reads and analyses the model at `path`, which takes about as long as inferring its shapes a few
// times. A file that cannot be read gives no advice. The line lives in the arena.
BatchAdvice batch_advice(Arena *arena, const char *path);
