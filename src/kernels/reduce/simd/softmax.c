#include "kernels/reduce/softmax.h"

#include "kernels/reduce/simd/softmax.h"

// A long row is summed in runs, so that rounding errors do not grow with its length.
enum { RUN = 4096 };
// The terms of a batch stay in the first-level cache.
enum { LONGEST_BATCHED_ROW = 256 };

// Returns the sum of exp(from - largest), and stores its terms if `to` is not NULL.
INLINE float row_exponentials(const float *from, float *to, int64_t count, float largest) {
  Vec sum = vec_zero();
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES) {
    Vec term = vec_exp_bounded(vec_load(from + i) - largest);
    if (to) vec_store(to + i, term);
    sum += term;
  }
  if (i < count) {
    Vec term = vec_exp_bounded(load_last_scores(from + i, count - i) - largest);
    if (to) vec_store_partial(to + i, term, (int)(count - i));
    sum += term;
  }
  return vec_sum(sum);
}

static void softmax_row(const float *from, float *to, int64_t count, bool logarithm) {
  float largest = row_largest(from, count);
  double sum = 0;
  for (int64_t i = 0; i < count; i += RUN)
    sum += row_exponentials(from + i, logarithm ? NULL : to + i, min_i64(RUN, count - i), largest);
  if (!logarithm) {
    row_scale(to, count, 1 / (float)sum);
    return;
  }
  float log_sum = logf((float)sum);
  for (int64_t i = 0; i < count; i += LANES)
    vec_store_up_to(to + i, vec_load_up_to(from + i, count - i) - largest - log_sum, count - i);
}

// Lane i is the largest of parts[i], which are used up.
INLINE Vec largest_of_each(Vec parts[LANES]) {
  UNROLL for (int left = LANES / 2; left > 0; left /= 2) {
    UNROLL for (int i = 0; i < left; i++) {
      parts[i] =
          vec_max(vec_zip_low(parts[i], parts[i + left]), vec_zip_high(parts[i], parts[i + left]));
    }
  }
  return parts[0];
}

// LANES rows share the steps across a vector that find their largest scores and their sums. The
// terms wait in rows of whole vectors, since a load must wait long for a partial store.
static void softmax_batch(const float *from, float *to, int64_t count, int64_t stride,
                          bool logarithm) {
  const int64_t whole = (count - 1) / LANES, rest = count - whole * LANES;
  Vec parts[LANES], terms[LONGEST_BATCHED_ROW], *term = terms;
  for (int row = 0; row < LANES; row++) {
    Vec lanes = load_last_scores(from + row * stride + whole * LANES, rest);
    for (int64_t i = 0; i < whole; i++)
      lanes = vec_max(lanes, vec_load(from + row * stride + i * LANES));
    parts[row] = lanes;
  }
  const Vec largest = largest_of_each(parts);
  for (int row = 0; row < LANES; row++, from += stride) {
    Vec sum = vec_zero();
    for (int64_t i = 0; i <= whole; i++) {
      const Vec shifted =
          (i < whole ? vec_load(from + i * LANES) : load_last_scores(from + i * LANES, rest)) -
          largest[row];
      const Vec power = vec_exp_bounded(shifted);
      *term++ = logarithm ? shifted : power;
      sum += power;
    }
    parts[row] = sum;
  }
  const Vec sums = vec_sum_each(parts), factors = logarithm ? vec_splat(1) : 1.0f / sums;
  term = terms;
  for (int row = 0; row < LANES; row++, to += stride) {
    const Vec factor = vec_splat(factors[row]),
              offset = vec_splat(logarithm ? -logf(sums[row]) : 0);
    for (int64_t i = 0; i < whole; i++)
      vec_store(to + i * LANES, vec_fma(*term++, factor, offset));
    vec_store_partial(to + whole * LANES, vec_fma(*term++, factor, offset), (int)rest);
  }
}

static void softmax_rows(const float *from, float *to, int64_t count, int64_t stride, int64_t rows,
                         bool logarithm) {
  int64_t row = 0;
  for (; count <= LONGEST_BATCHED_ROW && row + LANES <= rows; row += LANES)
    softmax_batch(from + row * stride, to + row * stride, count, stride, logarithm);
  for (; row < rows; row++)
    softmax_row(from + row * stride, to + row * stride, count, logarithm);
}

INLINE void softmax_lanes(const float *from, float *to, int64_t count, int64_t stride,
                          int64_t lanes, bool logarithm) {
  Vec largest = vec_splat(-INFINITY), sum = vec_zero();
  for (int64_t i = 0; i < count; i++)
    largest = vec_max(largest, vec_load_up_to(from + i * stride, lanes));
  for (int64_t i = 0; i < count; i++) {
    Vec shifted = vec_load_up_to(from + i * stride, lanes) - largest;
    Vec term = vec_exp_bounded(shifted);
    sum += term;
    vec_store_up_to(to + i * stride, logarithm ? shifted : term, lanes);
  }
  Vec factor = 1.0f / sum, offset = vec_zero();
  if (logarithm) {
    factor = vec_splat(1);
    for (int lane = 0; lane < LANES; lane++)
      offset[lane] = -logf(sum[lane]);
  }
  for (int64_t i = 0; i < count; i++)
    vec_store_up_to(to + i * stride,
                    vec_fma(vec_load_up_to(to + i * stride, lanes), factor, offset), lanes);
}

static void softmax_columns(const float *from, float *to, int64_t count, int64_t stride,
                            int64_t columns, bool logarithm) {
  int64_t i = 0;
  for (; i + LANES <= columns; i += LANES)
    softmax_lanes(from + i, to + i, count, stride, LANES, logarithm);
  if (i < columns) softmax_lanes(from + i, to + i, count, stride, columns - i, logarithm);
}

const SoftmaxKernels KERNELS(softmax_kernels) = {
    .row = softmax_row, .rows = softmax_rows, .columns = softmax_columns};
