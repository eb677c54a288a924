// 8-bit weights, packed for products and convolutions.
#pragma once

#include "base/arena.h"
#include "base/pool.h"
#include "kernels/matmul/int8/integer_block.h"

// Term (tap, channel) of a column is at column * column_stride + channel * channel_stride + tap.
// Groups follow each other, each with `columns` columns.
typedef struct {
  const uint8_t *data;
  bool is_signed;
  int64_t groups, columns, channels, taps;
  int64_t column_stride, channel_stride;
} WeightSource;

typedef struct {
  int64_t groups, columns, depth; // The last two of one group
  bool is_signed;                 // Unsigned weights are packed less 128
  int32_t *sums;                  // Of each packed column
  // For a depthwise convolution: [pair of taps][group][2], then COLUMN_SLACK more pairs. Or NULL.
  int16_t *by_tap;
  IntegerPanel *panels; // [group][panel], over terms in the order (tap, channel)
  int64_t steps;        // Of a panel
  bool splits_rows;     // Steps that could saturate are to be split in the rows, at each run
  bool centres_rows;    // The panels hold the weights plus 128, for centred rows
} IntegerWeights;

static inline int64_t tap_weight_index(int64_t tap, int64_t group, int64_t groups) {
  return (tap / 2 * groups + group) * 2 + tap % 2;
}

// Where most of the inputs' levels will be, which is near their zero point. Only speed depends on
// it.
typedef enum { LEVELS_ANYWHERE, LEVELS_LOW, LEVELS_CENTRAL } LevelHint;

IntegerWeights *integer_weights_pack(Pool *pool, Arena *arena, const WeightSource *source,
                                     LevelHint hint);
