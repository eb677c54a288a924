// 8-bit weights, packed for products and convolutions.
#pragma once

#include "kernels/matmul/gemm.h"
#include "kernels/matmul/int8/integer_block.h"

// The parts. Panels go by group, and their terms by tap and then channel.
enum {
  INT8_FORMAT,      // An IntegerFormat
  INT8_SUMS,        // Of each packed column, in 32 bits
  INT8_WORDS,       // [panel][step][column]; for a depthwise convolution, see DepthwiseRun
  INT8_SPLIT_WORDS, // [split][column]
  INT8_SPLIT_STEPS,
};

typedef struct {
  int64_t first_split, split_count;
  int64_t doubles; // Every double step is safe
} PanelSplits;

typedef struct {
  int64_t groups, columns, depth; // The last two of one group
  int64_t steps;                  // Of a panel
  bool is_signed;                 // Unsigned weights are packed less 128
  bool is_depthwise;
  bool is_bounded;   // No step can saturate, as with weights of 7 bits, and the panels are whole
  bool splits_rows;  // Steps that could saturate are to be split in the rows, at each run
  bool centres_rows; // The panels hold the weights plus 128, for centred rows
  bool pairs_rows;   // The kernel rearranges each two rows, so it needs a copy of them
  PanelSplits panels[];
} IntegerFormat;

static inline const IntegerFormat *integer_format(const Packed *weights) {
  return weights->parts[INT8_FORMAT];
}

// The steps are padded with zeros to a multiple, which is even. `saturates` is said of the kernel.
void pack_integer_panels(const Packer *packer, const WeightSource *source, int step_multiple,
                         bool saturates, Packed *packed);
IntegerPanel integer_panel(const Packed *weights, int64_t index);
// Writes INT8_WORDS and fills INT8_SUMS.
void pack_depthwise_words(const Packer *packer, const WeightSource *source, Packed *packed);
