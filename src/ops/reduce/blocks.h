// Cuts the input of a reduction into contiguous blocks, so that one whose elements must first be
// converted never holds more than a block of them.
//
// A group is the blocks that are folded into the same run of results. The groups are in the order
// of those runs.
#pragma once

#include "tensor/tensor.h"

typedef struct {
  const Tensor *input;
  unsigned axes; // That are folded
  int cut;       // A block has one index of each earlier axis, and all of each later one
  int64_t step;  // And at most so many of this axis
  int64_t groups, blocks_per_group;
} Blocks;

// For an input that is not empty, and blocks of at most `most` elements.
Blocks cut_into_blocks(const Tensor *input, unsigned axes, int64_t most);
// A view of the input's memory, with the input's rank.
Tensor block_at(const Blocks *blocks, int64_t group, int64_t index);
