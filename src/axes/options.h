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

// An axis of an input that is to take any size.
typedef struct {
  const char *input;
  int index;
  const char *name; // NULL for its own symbol, or else for one made of the other two
} FreeAxis;

// The values of gimbal_assumption.
enum { ASSUME_LENGTH = 1, ASSUME_WINDOWS = 2, ASSUME_INTERPOLATION = 4, ALL_ASSUMPTIONS = 7 };

// In each list, a later entry overrides an earlier one of the same name.
typedef struct {
  LIST(NamedNumber) batch_axes; // By input
  LIST(NamedNumber) sizes;      // By symbol
  LIST(RowCounts) rows;
  LIST(FreeAxis) free_axes; // If there are any, src/axes/sizes does the work
  unsigned assumptions;
  bool skip_probe, list_shapes;
  int threads;
  uint64_t seed;
  Interrupt interrupt;
  void (*progress)(void *user, const char *stage, size_t done, size_t total); // May be NULL
  void *progress_user;
} AxesOptions;
