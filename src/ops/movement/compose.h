// Reading the result of a copy where its elements came from, so that the copy need not be made.
#pragma once

#include "ops/movement/copy.h"

// Whether the copy writes the first `count` elements of its target, in their order.
bool copy_fills_densely(const StridedCopy *copy, int64_t count);

// In both of these, `first` fills a tensor densely, and false means that no strides will do.
// Makes the one copy that equals `first` and then `second`, which reads that tensor.
bool copy_compose(const StridedCopy *first, const StridedCopy *second, StridedCopy *both);
// Finds the stride in the source of `first` for each axis of a shape with all of that tensor's
// elements. An axis of size 1 gets 0.
bool copy_source_strides(const StridedCopy *first, const Tensor *shape, int64_t *strides);
