// Arithmetic on two whole tensors of any number type, with broadcasting.
#pragma once

#include "ops/elementwise/elementwise.h"

// Integers wrap, and their division truncates. The output may be an input of its shape.
Status combine_tensors(Pool *pool, BinaryKind kind, const Tensor *a, const Tensor *b,
                       Tensor *output);

// A loop for each arithmetic type, and optionally one that saves widening int32.
typedef struct {
  Loop floats, doubles, int64s, uint64s, int32s;
} PairLoops;

// Runs the loop that suits the type of `a`. The output is boolean or has that type. False if the
// loop refused an element.
bool map_pair(Pool *pool, const PairLoops *loops, const void *parameters, int cost, const Tensor *a,
              const Tensor *b, Tensor *output);

Status fail_division_by_zero(void);
