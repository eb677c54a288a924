// What both attention kernels do with a KV cache's elements, and with a row of scores.
#pragma once

#include "kernels/attention/attention.h"
#include "kernels/reduce/simd/softmax.h"
#include "kernels/vector/bytes.h"
#include "kernels/vector/halves.h"

// LANES elements from `index` on, without their scales.
INLINE Vec load_cached(CacheType type, const char *row, int64_t index) {
  if (type == CACHE_F32) return vec_load(row + index * sizeof(float));
  if (type == CACHE_INT8) return vec_from_int(vec_load_signed_bytes(row + index));
  VecHalf halves;
  memcpy(&halves, row + index * sizeof(uint16_t), sizeof halves);
  return type == CACHE_F16 ? from_float16(halves) : from_bfloat16(halves);
}

INLINE void fill_scores(const Attention *attention, QueryIndex query, int64_t first, int64_t keys,
                        float *scores) {
  typedef uint8_t Flags __attribute__((vector_size(LANES)));
  const int64_t step = attention->condition.column_stride;
  const uint8_t *flags = heads_row(attention->condition, 1, query, first);
  int64_t i = 0;
  for (; step == 1 && i + LANES <= keys; i += LANES) {
    Flags some;
    memcpy(&some, flags + i, sizeof some);
    VecInt keep = (__builtin_convertvector(some, VecInt) != 0) ^ -(int32_t)attention->fill_where;
    vec_store(scores + i, vec_select(keep, vec_load(scores + i), vec_splat(attention->fill)));
  }
  for (; i < keys; i++)
    if ((flags[i * step] != 0) == attention->fill_where) scores[i] = attention->fill;
}

INLINE void add_to_scores(const HeadsView *addend, QueryIndex query, int64_t first, int64_t keys,
                          float *scores) {
  const float *terms = heads_row(*addend, sizeof(float), query, first);
  const int64_t step = addend->column_stride;
  int64_t i = 0;
  for (; step == 1 && i + LANES <= keys; i += LANES)
    vec_store(scores + i, vec_load(scores + i) + vec_load(terms + i));
  for (; i < keys; i++)
    scores[i] += terms[i * step];
}

// Caps and masks a query's scores for the keys from `first` on. They are padded to whole vectors.
static inline void adjust_scores(const Attention *attention, QueryIndex query, int64_t first,
                                 int64_t keys, float *scores) {
  const float cap = attention->softcap;
  for (int64_t i = 0; cap > 0 && i < keys; i += LANES)
    vec_store(scores + i, vec_tanh(vec_load(scores + i) / cap) * cap);
  const bool fills = attention->condition.data;
  if (fills && !attention->bias_first) fill_scores(attention, query, first, keys, scores);
  if (attention->bias.data) add_to_scores(&attention->bias, query, first, keys, scores);
  if (fills && attention->bias_first) fill_scores(attention, query, first, keys, scores);
  if (attention->mask.data) add_to_scores(&attention->mask, query, first, keys, scores);
}

INLINE void hide_scores(float *scores, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; i++)
    scores[i] = -INFINITY;
}

// Returns the sum of the weights. `count` fills whole vectors.
INLINE float weigh_scores(const float *scores, float *weights, int64_t count, float shift) {
  Vec sum = vec_zero();
  for (int64_t i = 0; i < count; i += LANES) {
    Vec weight = vec_exp_roughly(vec_min(vec_splat(88), vec_load(scores + i) - shift));
    vec_store(weights + i, weight);
    sum += weight;
  }
  return vec_sum(sum);
}

// Whether a query whose weights have this sum gives zeros.
INLINE bool gives_zeros(const Attention *attention, float sum) {
  return (sum == 0 && (attention->undefined_rows != UNDEFINED_ROWS_NAN || attention->keys == 0)) ||
         (isnan(sum) && attention->undefined_rows == UNDEFINED_ROWS_ZERO);
}
