// Broadcasting for the uncommon operands of products and normalizations.
#pragma once

#include "tensor/tensor.h"

// The elements of `tensor` broadcast to a shape: its own if nothing repeats, and otherwise a copy.
const void *expanded_elements(Arena *arena, const Tensor *tensor, int rank, const int64_t *dims);

// Whether the tensor holds one value for each element of the last `axes` of a shape that it
// broadcasts to, and nothing else.
bool spans_last_axes(const Tensor *tensor, const Tensor *shape, int axes);
