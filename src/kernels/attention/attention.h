// softmax(scale * Q * K^T + mask) * V in floats, tile by tile: the scores never exist whole.
#pragma once

#include "base/arena.h"
#include "base/integers.h"
#include "base/pool.h"
#include "kernels/image/window.h"
#include "kernels/vector/isa.h"

// A tensor [batch, head, row, column], with strides in elements. A stride of zero broadcasts.
typedef struct {
  const void *data;
  int64_t batch_stride, head_stride, row_stride, column_stride;
} HeadsView;

// What keys or values are stored as.
typedef enum { CACHE_F32, CACHE_F16, CACHE_BF16, CACHE_INT8 } CacheType;

static inline int cache_type_size(CacheType type) {
  return type == CACHE_F32 ? 4 : type == CACHE_INT8 ? 1 : 2;
}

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
  // Any but floats need a column_stride of 1. Bytes have scales, as [key head, column].
  CacheType key_type, value_type;
  const float *key_scales, *value_scales;
  float scale;
  float softcap; // If positive, a score x becomes softcap * tanh(x / softcap) before the mask
  UndefinedRows undefined_rows;
  const float *sinks; // Per head, a further score that has weight but no value; or NULL

  // Both optional, shaped like the mask, and applied before it. First, a score becomes `fill` where
  // the truth of `condition` equals `fill_where`; then `bias` is added.
  HeadsView condition; // Of bytes
  bool fill_where;
  float fill;
  HeadsView bias;
  bool bias_first; // The other way round

  // Keys can also be hidden by position, and then not even a NaN in them or their values counts.
  // Query i stands at position i + offset.
  const int64_t *key_counts; // Per batch entry, how many of the first keys are visible; or NULL
  bool causal;               // Hides the keys after the query's position
  int64_t window;            // If positive, hides the keys at position - window and before
  int64_t offset;
  const int64_t *offsets; // Per batch entry, in place of `offset`; or NULL
} Attention;

void attend(Pool *pool, Arena *scratch, const Attention *attention);

// What the kernels share.

typedef struct {
  int64_t batch, head, row;
} QueryIndex;

static inline void *heads_row(HeadsView view, int element_size, QueryIndex at, int64_t column) {
  return (char *)view.data + (at.batch * view.batch_stride + at.head * view.head_stride +
                              at.row * view.row_stride + column * view.column_stride) *
                                 element_size;
}

// The keys that are not hidden from a query by their position. Both ends grow with the row.
static inline Interval visible_keys(const Attention *attention, int64_t batch, int64_t row) {
  const int64_t offset = attention->offsets ? attention->offsets[batch] : attention->offset;
  const int64_t next = saturating_add(offset, row + 1), window = attention->window;
  int64_t end = attention->key_counts ? attention->key_counts[batch] : attention->keys;
  end = clamp_i64(attention->causal ? min_i64(end, next) : end, 0, attention->keys);
  return (Interval){window > 0 ? clamp_i64(saturating_sub(next, window), 0, end) : 0, end};
}

typedef struct {
  // Floats of scratch memory that `queries` needs for at most `count` of them.
  int64_t (*scratch_size)(const Attention *attention, int64_t count);
  void (*queries)(const Attention *attention, QueryIndex first, int64_t count, float *scratch);
} AttentionKernels;
DECLARE_KERNELS(AttentionKernels, attention_kernels)
