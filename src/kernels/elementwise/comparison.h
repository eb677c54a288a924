// Elementwise comparisons, on the calling thread. Each result is a byte of 0 or 1.
#pragma once

#include "kernels/vector/isa.h"

#include <stdint.h>

typedef enum { IS_EQUAL, IS_LESS, IS_AT_MOST } Relation;

typedef void (*CompareArrays)(Relation relation, const void *a, const void *b, uint8_t *to,
                              int64_t count);

typedef struct {
  CompareArrays floats, doubles, int64s, uint64s, int32s;
} ComparisonKernels;
DECLARE_KERNELS(ComparisonKernels, comparison_kernels)
