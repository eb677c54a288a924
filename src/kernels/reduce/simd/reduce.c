#include "kernels/reduce/reduce.h"
#include "base/integers.h"
#include "kernels/vector/compare.h"

#include <math.h>

// Sums run in floats for this many elements of a row, or rows of a column, and on in doubles.
enum { ROW_BLOCK = 128 * LANES, COLUMN_BLOCK = 8 };

INLINE bool is_sum(FoldKind kind) { return kind <= FOLD_SQUARES; }

INLINE Vec neutral(FoldKind kind) {
  return vec_splat(is_sum(kind)           ? 0
                   : kind == FOLD_PRODUCT ? 1
                   : kind == FOLD_MAXIMUM ? -INFINITY
                                          : INFINITY);
}

INLINE Vec join(FoldKind kind, Vec a, Vec b) {
  if (is_sum(kind)) return a + b;
  return kind == FOLD_PRODUCT   ? a * b
         : kind == FOLD_MAXIMUM ? vec_maximum(b, a)
                                : vec_minimum(b, a);
}

INLINE Vec fold(FoldKind kind, Vec total, Vec x) {
  if (kind == FOLD_SQUARES) return vec_fma(x, x, total);
  return join(kind, total, kind == FOLD_MAGNITUDES ? vec_abs(x) : x);
}

INLINE float fold_run(FoldKind kind, const float *from, int64_t count) {
  Vec total = neutral(kind);
  int64_t i = 0;
  if (count >= 4 * LANES) {
    Vec parts[4] = {total, total, total, total};
    for (; i + 4 * LANES <= count; i += 4 * LANES) {
      UNROLL for (int j = 0; j < 4; j++) parts[j] =
          fold(kind, parts[j], vec_load(from + i + j * LANES));
    }
    total = join(kind, join(kind, parts[0], parts[1]), join(kind, parts[2], parts[3]));
  }
  for (; i + LANES <= count; i += LANES)
    total = fold(kind, total, vec_load(from + i));
  if (i < count) {
    Vec rest = vec_load_partial(from + i, count - i);
    total = fold(kind, total, vec_select(vec_first_lanes(count - i), rest, neutral(kind)));
  }
  UNROLL for (int left = LANES; left > 1; left /= 2) {
    total = join(kind, vec_zip_low(total, total), vec_zip_high(total, total));
  }
  return total[0];
}

// Rows shorter than a vector are turned, so that each takes one lane.
INLINE void fold_short_rows(FoldKind kind, const float *from, int count, float *to) {
  Vec rows[LANES], total = neutral(kind);
  UNROLL for (int row = 0; row < LANES; row++) rows[row] = vec_load(from + row * count);
  vec_transpose(rows);
  UNROLL for (int i = 0; i < LANES; i++) {
    if (i < count) total = fold(kind, total, rows[i]);
  }
  vec_store(to, total);
}

INLINE void fold_rows(FoldKind kind, const float *from, int64_t rows, int64_t count, float *to) {
  int64_t row = 0;
  if (count <= LANES)
    for (; (row + LANES - 1) * count + LANES <= rows * count; row += LANES)
      fold_short_rows(kind, from + row * count, count, to + row);
  int64_t block = is_sum(kind) ? ROW_BLOCK : count;
  for (; row < rows; row++) {
    double total = 0;
    int64_t i = 0;
    do {
      float part = fold_run(kind, from + row * count + i, min_i64(block, count - i));
      total = i ? total + part : part;
      i += block;
    } while (i < count);
    to[row] = (float)total;
  }
}

INLINE Vec fold_down(FoldKind kind, const float *from, int64_t count, int64_t stride,
                     int64_t left) {
  Vec total = neutral(kind);
  if (count == COLUMN_BLOCK && left >= LANES) {
    UNROLL for (int i = 0; i < COLUMN_BLOCK; i++) total =
        fold(kind, total, vec_load(from + i * stride));
    return total;
  }
  for (int64_t i = 0; i < count; i++)
    total = fold(kind, total, vec_load_up_to(from + i * stride, left));
  return total;
}

INLINE void fold_columns(FoldKind kind, const float *from, int64_t count, int64_t stride,
                         int64_t columns, float *to) {
  Vec parts[MOST_FOLDED_COLUMNS / LANES];
  double sums[MOST_FOLDED_COLUMNS];
  int64_t vectors = ceil_div(columns, LANES), period = COLUMN_BLOCK * 16;
  bool is_long = is_sum(kind) && count > period;
  for (int64_t j = 0; j < vectors; j++)
    parts[j] = neutral(kind);
  if (is_long) memset(sums, 0, columns * sizeof *sums);
  for (int64_t i = 0; i < count; i += COLUMN_BLOCK) {
    int64_t rows = min_i64(COLUMN_BLOCK, count - i);
    for (int64_t j = 0; j < vectors; j++)
      parts[j] =
          join(kind, parts[j],
               fold_down(kind, from + i * stride + j * LANES, rows, stride, columns - j * LANES));
    if (!is_long || ((i + rows) % period && i + rows < count)) continue;
    for (int64_t j = 0; j < columns; j++)
      sums[j] += ((const float *)parts)[j];
    memset(parts, 0, vectors * sizeof *parts);
  }
  if (is_long)
    for (int64_t j = 0; j < columns; j++)
      to[j] = (float)sums[j];
  else
    memcpy(to, parts, columns * sizeof *to);
}

static void reduce_rows(FoldKind kind, const float *from, int64_t rows, int64_t count, float *to) {
  switch (kind) {
  case FOLD_SUM: fold_rows(FOLD_SUM, from, rows, count, to); break;
  case FOLD_MAGNITUDES: fold_rows(FOLD_MAGNITUDES, from, rows, count, to); break;
  case FOLD_SQUARES: fold_rows(FOLD_SQUARES, from, rows, count, to); break;
  case FOLD_PRODUCT: fold_rows(FOLD_PRODUCT, from, rows, count, to); break;
  case FOLD_MAXIMUM: fold_rows(FOLD_MAXIMUM, from, rows, count, to); break;
  case FOLD_MINIMUM: fold_rows(FOLD_MINIMUM, from, rows, count, to); break;
  }
}

static void reduce_columns(FoldKind kind, const float *from, int64_t count, int64_t stride,
                           int64_t columns, float *to) {
  switch (kind) {
  case FOLD_SUM: fold_columns(FOLD_SUM, from, count, stride, columns, to); break;
  case FOLD_MAGNITUDES: fold_columns(FOLD_MAGNITUDES, from, count, stride, columns, to); break;
  case FOLD_SQUARES: fold_columns(FOLD_SQUARES, from, count, stride, columns, to); break;
  case FOLD_PRODUCT: fold_columns(FOLD_PRODUCT, from, count, stride, columns, to); break;
  case FOLD_MAXIMUM: fold_columns(FOLD_MAXIMUM, from, count, stride, columns, to); break;
  case FOLD_MINIMUM: fold_columns(FOLD_MINIMUM, from, count, stride, columns, to); break;
  }
}

INLINE unsigned matches(Vec x, bool above, float sign, float value) {
  return vec_lane_bits(above ? ~(x * sign <= value) : isnan(value) ? vec_is_nan(x) : x == value);
}

// Two vectors at a time, so that a short row needs no branch that depends on its elements.
INLINE int64_t first_match(const float *from, int64_t count, bool above, float sign, float value) {
  for (int64_t i = 0; i < count; i += 2 * LANES) {
    unsigned found = matches(vec_load_up_to(from + i, count - i), above, sign, value);
    if (count - i > LANES)
      found |= matches(vec_load_up_to(from + i + LANES, count - i - LANES), above, sign, value)
               << LANES;
    if (found) return min_i64(i + __builtin_ctz(found), count);
  }
  return count;
}

static int64_t find(const float *from, int64_t count, float value) {
  return first_match(from, count, false, 1, value);
}

static int64_t find_above(const float *from, int64_t count, float sign, float bar) {
  return first_match(from, count, true, sign, bar);
}

const ReduceKernels KERNELS(reduce_kernels) = {reduce_rows, reduce_columns, find, find_above};
