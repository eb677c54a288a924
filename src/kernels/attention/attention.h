// softmax(scale * Q * K^T + mask) * V on floats, tile by tile: the scores never exist whole.
#pragma once

#include "base/arena.h"
#include "base/pool.h"
#include "kernels/vector/isa.h"

// A tensor [batch, head, row, column], with strides in floats. A stride of zero broadcasts.
typedef struct {
  const float *data;
  int64_t batch_stride, head_stride, row_stride, column_stride;
} HeadsView;

typedef struct {
  const uint8_t *data;
  int64_t batch_stride, head_stride, row_stride, column_stride;
} FlagsView;

// What becomes of a query whose softmax is undefined.
typedef enum {
  UNDEFINED_ROWS_NAN,  // As the formula has it
  MASKED_ROWS_ZERO,    // Zeros if every key is hidden, or scores minus infinity
  UNDEFINED_ROWS_ZERO, // Zeros also if a score is NaN or infinite
} UndefinedRows;

typedef struct {
  int64_t batch, heads;
  int64_t key_heads; // Divides `heads`; head h reads the keys and values of h / (heads / key_heads)
  int64_t queries, keys, key_size, value_size;
  HeadsView query;      // Rows are queries
  HeadsView key, value; // Rows are keys
  HeadsView mask;       // Rows are queries and columns keys. Added to the scores; may have no data
  HeadsView output;     // Written, with a column_stride of 1
  float scale;
  float softcap; // If positive, a score x becomes softcap * tanh(x / softcap) before the mask
  UndefinedRows undefined_rows;
  const float *sinks; // Per head, a further score that has weight but no value; or NULL

  // Both optional, shaped like the mask, and applied before it. First, a score becomes `fill` where
  // the truth of `condition` equals `fill_where`; then `bias` is added.
  FlagsView condition;
  bool fill_where;
  float fill;
  HeadsView bias;

  // Keys can also be hidden by position, and then not even a NaN in them or their values counts.
  // Query i stands at position i + offset.
  const int64_t *key_counts; // Per batch entry, how many of the first keys are visible; or NULL
  bool causal;               // Hides the keys after the query's position
  int64_t window;            // If positive, hides the keys at position - window and before
  int64_t offset;
  const int64_t *offsets; // Per batch entry, in place of `offset`; or NULL
} Attention;

void attend(Pool *pool, Arena *scratch, const Attention *attention);

typedef struct {
  // Floats of scratch memory that `queries` needs for at most `count` of them.
  int64_t (*scratch_size)(const Attention *attention, int64_t count);
  void (*queries)(const Attention *attention, int64_t batch, int64_t head, int64_t first,
                  int64_t count, float *scratch);
} AttentionKernels;
DECLARE_KERNELS(AttentionKernels, attention_kernels)
