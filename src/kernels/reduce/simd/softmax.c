#include "kernels/reduce/softmax.h"

#include "kernels/reduce/simd/softmax.h"

// A long row is summed in runs, so that rounding errors do not grow with its length.
enum { RUN = 4096 };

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

const SoftmaxKernels KERNELS(softmax_kernels) = {.row = softmax_row, .columns = softmax_columns};
