// Takes a size apart, for code that has to compute it somewhere else.
#pragma once

#include "dim/dim.h"

typedef enum { DIM_ADD, DIM_MULTIPLY, DIM_DIVIDE, DIM_MIN, DIM_MAX } DimOperation;

// Each makes the caller's own form of a result. NULL gives up, and is never passed on.
typedef struct {
  void *(*number)(void *context, int64_t number);
  void *(*symbol)(void *context, const Symbol *symbol);
  void *(*combine)(void *context, DimOperation operation, void *a, void *b);
} DimFolder;

// A broadcast counts as a maximum, which it is for sizes that are not 0. A dividend that is known
// to be negative is turned round, so that the division may round toward 0.
void *dim_fold(Dim dim, const DimFolder *folder, void *context);
