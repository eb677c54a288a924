// The filters of ONNX Runtime's blocked convolutions. They keep ONNX's shape, with the channels
// rounded up to whole blocks of 8 or 16 and the added ones zero, but their elements are reordered.
#pragma once

#include "tensor/tensor.h"

enum { SMALL_BLOCK = 8, LARGE_BLOCK = 16 };

// The elements lie as [output block][input block][tap][input][output]. Where the inputs are not
// blocked, each is a block by itself.
typedef struct {
  const Tensor *tensor; // Floats of four axes, not empty, and perhaps misaligned
  bool blocks_inputs;
} BlockedFilter;

// What a model shows of the block size, which its file does not state.
typedef struct {
  bool needs_small, needs_large; // By its shapes
  bool pads_large;               // Some filter ends in 8 empty channels of a large block
  // The channels of a trained filter differ in their magnitudes, which shows in the right order of
  // its elements and is averaged away in the wrong one.
  double small_contrast, large_contrast;
  int64_t contrast_count;
} BlockClues;

void gather_filter_clues(BlockedFilter filter, BlockClues *clues);
// 0 if the clues do not tell.
int block_size_from(const BlockClues *clues);

// These two need a block size that divides the blocked axes.
// The number of input channels up to the last that has a weight other than zero.
int64_t weighted_inputs(BlockedFilter filter, int block);
// The first channels, in ONNX's order.
Tensor *plain_filter(Arena *arena, BlockedFilter filter, int block, int64_t outputs,
                     int64_t inputs);
