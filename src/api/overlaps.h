// Which of the buffers given for a run's outputs share memory with its inputs.
#pragma once

#include "tensor/tensor.h"

enum { NO_TWIN = -1 };

typedef struct {
  bool has_input; // Writing the buffer might change an input
  int twin;       // The input with exactly this memory, if no other buffer or input touches it
} Overlap;

// The memory of one input or one buffer.
typedef struct {
  const Tensor *tensor;
  Overlap *found; // For a buffer. It is left alone unless the buffer meets an input
  int input;
} Extent;

// Reorders the extents.
void overlaps_find(Extent *extents, int count);
