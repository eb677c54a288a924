// What a caller may say about a model's axes.
#pragma once

#include "base/arena.h"
#include "base/interrupt.h"

enum { NO_BATCH = -1 };

typedef struct {
  const char *name;
  int64_t number;
} NamedNumber;

typedef struct {
  const char *input; // NULL for all inputs
  const int64_t *counts;
  int count;
} RowCounts;

// In each list, a later entry overrides an earlier one of the same name.
typedef struct {
  LIST(NamedNumber) batch_axes; // By input
  LIST(NamedNumber) sizes;      // By symbol
  LIST(RowCounts) rows;
  bool skip_probe, list_shapes;
  int threads;
  uint64_t seed;
  Interrupt interrupt;
  void (*progress)(void *user, const char *stage, size_t done, size_t total); // May be NULL
  void *progress_user;
} AxesOptions;
