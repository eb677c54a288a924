#include "kernels/image/pooling.h"

#include "kernels/vector/vector.h"

#include <math.h>

// Long sums go in two levels, which keeps their rounding errors small.
enum { VECTORS = 4, SHORT_SUM = 128 };

// A running maximum or sum. NaNs are noted on the side, since vec_max may drop them.
typedef struct {
  Vec value;
  VecInt invalid;
} Reduction;

INLINE Reduction reduction_start(bool maximum) {
  return (Reduction){vec_splat(maximum ? -INFINITY : 0)};
}

INLINE void reduction_add(Reduction *reduction, bool maximum, Vec x) {
  reduction->value = maximum ? vec_max(reduction->value, x) : reduction->value + x;
  if (maximum) reduction->invalid |= x != x; // NOLINT(misc-redundant-expression)
}

INLINE Vec reduction_result(Reduction reduction) {
  return (Vec)((VecInt)reduction.value | reduction.invalid);
}

INLINE void reduce_window(bool maximum, const float *const *taps, int64_t count, int64_t channel,
                          int vectors, int64_t left, float divisor, float *output) {
  Reduction parts[VECTORS];
  UNROLL for (int v = 0; v < vectors; v++) parts[v] = reduction_start(maximum);
  for (int64_t tap = 0; tap < count; tap++) {
    UNROLL for (int v = 0; v < vectors; v++) {
      reduction_add(&parts[v], maximum, vec_load_up_to(taps[tap] + channel + v * LANES, left));
    }
  }
  UNROLL for (int v = 0; v < vectors; v++) {
    const Vec result = reduction_result(parts[v]);
    vec_store_up_to(output + channel + v * LANES, maximum ? result : result / divisor, left);
  }
}

INLINE void reduce_pixel(bool maximum, const float *const *taps, int64_t count, int64_t channels,
                         float divisor, float *output) {
  int64_t channel = 0;
  for (; channel + VECTORS * LANES <= channels; channel += VECTORS * LANES)
    reduce_window(maximum, taps, count, channel, VECTORS, LANES, divisor, output);
  for (; channel < channels; channel += LANES)
    reduce_window(maximum, taps, count, channel, 1, channels - channel, divisor, output);
}

static void windows(const float *const *table, int64_t pixels, int64_t taps, int64_t channels,
                    const float *divisors, float *output) {
  for (int64_t pixel = 0; pixel < pixels; pixel++, table += taps, output += channels) {
    if (divisors)
      reduce_pixel(false, table, taps, channels, divisors[pixel], output);
    else
      reduce_pixel(true, table, taps, channels, 1, output);
  }
}

// Reduces `rows` rows of some vectors, of which the last has `left` columns.
INLINE void reduce_rows(bool maximum, const float *input, int64_t stride, int64_t rows, int vectors,
                        int64_t left, Vec *results) {
  Reduction totals[VECTORS], parts[VECTORS];
  UNROLL for (int v = 0; v < vectors; v++) totals[v] = reduction_start(maximum);
  for (int64_t row = 0; row < rows;) {
    UNROLL for (int v = 0; v < vectors; v++) parts[v] = reduction_start(maximum);
    for (const int64_t end = min_i64(row + SHORT_SUM, rows); row < end; row++) {
      UNROLL for (int v = 0; v < vectors; v++) {
        reduction_add(&parts[v], maximum, vec_load_up_to(input + row * stride + v * LANES, left));
      }
    }
    UNROLL for (int v = 0; v < vectors; v++) {
      reduction_add(&totals[v], maximum, reduction_result(parts[v]));
    }
  }
  UNROLL for (int v = 0; v < vectors; v++) results[v] = reduction_result(totals[v]);
}

INLINE void reduce_columns(bool maximum, const float *input, int64_t stride, int64_t rows,
                           int64_t columns, float *output) {
  const float divisor = maximum ? 1 : (float)rows;
  Vec results[VECTORS];
  int64_t i = 0;
  for (; i + VECTORS * LANES <= columns; i += VECTORS * LANES) {
    reduce_rows(maximum, input + i, stride, rows, VECTORS, LANES, results);
    UNROLL for (int v = 0; v < VECTORS; v++)
        vec_store(output + i + v * LANES, results[v] / divisor);
  }
  for (; i < columns; i += LANES) {
    reduce_rows(maximum, input + i, stride, rows, 1, columns - i, results);
    vec_store_up_to(output + i, results[0] / divisor, columns - i);
  }
}

static void pool_columns(bool maximum, const float *input, int64_t stride, int64_t rows,
                         int64_t columns, float *output) {
  if (maximum)
    reduce_columns(true, input, stride, rows, columns, output);
  else
    reduce_columns(false, input, stride, rows, columns, output);
}

static float pool_row(bool maximum, const float *input, int64_t count) {
  const int64_t rows = count / LANES;
  Vec lanes;
  if (maximum)
    reduce_rows(true, input, LANES, rows, 1, LANES, &lanes);
  else
    reduce_rows(false, input, LANES, rows, 1, LANES, &lanes);
  if (!maximum)
    return vec_sum(lanes + vec_load_partial(input + rows * LANES, count % LANES)) / (float)count;
  float largest = -INFINITY;
  for (int64_t i = 0; i < LANES + count % LANES; i++) {
    const float x = i < LANES ? lanes[i] : input[(rows - 1) * LANES + i];
    if (x > largest || isnan(x)) largest = x;
  }
  return largest;
}

const PoolingKernels KERNELS(pooling_kernels) = {windows, pool_columns, pool_row};
