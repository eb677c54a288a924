#include "kernels/reduce/normalize.h"

#include "base/integers.h"
#include "kernels/vector/vector.h"

#include <math.h>

enum {
  CHAINS = 4, // Independent sums, to hide the latency of additions
  RUN = 4096, // Long rows are summed in runs, so that rounding errors do not grow with the length
};

// Adds up x - centre, and its squares.
INLINE void add_moments(const float *x, int64_t count, float centre, double *sum, double *squares) {
  for (int64_t i = 0; i < count;) {
    int64_t end = min_i64(i + RUN, count);
    Vec first[CHAINS] = {0}, second[CHAINS] = {0};
    for (; i + CHAINS * LANES <= end; i += CHAINS * LANES) {
      UNROLL for (int chain = 0; chain < CHAINS; chain++) {
        Vec distance = vec_load(x + i + chain * LANES) - centre;
        first[chain] += distance;
        second[chain] = vec_fma(distance, distance, second[chain]);
      }
    }
    for (; i < end; i += LANES) {
      Vec distance =
          vec_keep(vec_first_lanes((int)(end - i)), vec_load_up_to(x + i, end - i) - centre);
      first[0] += distance;
      second[0] = vec_fma(distance, distance, second[0]);
    }
    *sum += vec_sum((first[0] + first[1]) + (first[2] + first[3]));
    if (squares) *squares += vec_sum((second[0] + second[1]) + (second[2] + second[3]));
  }
}

static const float *add_inputs(const RowNormalization *job, int64_t row) {
  int64_t count = job->columns;
  const float *input = job->input + row * count, *bias = job->input_bias;
  if (!job->residual && !bias && !job->sum) return input;
  const float *residual = job->residual ? job->residual + row * count : NULL;
  float *sum = (job->sum ? job->sum : job->output) + row * count;
  for (int64_t i = 0; i < count; i += LANES) {
    Vec x = vec_load_up_to(input + i, count - i);
    if (residual) x += vec_load_up_to(residual + i, count - i);
    if (bias) x += vec_load_up_to(bias + i, count - i);
    vec_store_up_to(sum + i, x, count - i);
  }
  return sum;
}

INLINE Vec scale_and_shift(Vec x, const float *scale, const float *bias, int64_t i, int64_t left) {
  if (scale) x *= vec_load_up_to(scale + i, left);
  return bias ? x + vec_load_up_to(bias + i, left) : x;
}

// For a row whose sums overflow as floats.
static void normalize_in_double(const RowNormalization *job, int64_t row, const float *x) {
  const int64_t count = job->columns;
  double mean = 0, squares = 0;
  for (int64_t i = 0; i < count && !job->root_mean_square; i++)
    mean += x[i];
  mean /= (double)count;
  for (int64_t i = 0; i < count; i++)
    squares += (x[i] - mean) * (x[i] - mean);
  const double inverse = 1 / sqrt(squares / (double)count + job->epsilon);
  if (job->mean) job->mean[row] = (float)mean;
  if (job->inverse_deviation) job->inverse_deviation[row] = (float)inverse;
  for (int64_t i = 0; i < count; i++)
    job->output[row * count + i] =
        (float)((x[i] - mean) * inverse * (job->scale ? job->scale[i] : 1) +
                (job->bias ? job->bias[i] : 0));
}

static void normalize_range(const RowNormalization *job, int64_t begin, int64_t end) {
  int64_t count = job->columns;
  double share = 1 / (double)count;
  const float *scale = job->scale, *bias = job->bias;
  for (int64_t row = begin; row < end; row++) {
    const float *x = add_inputs(job, row);
    // The mean is `centre` plus a correction, which the second pass finds and which a float could
    // not hold next to a large centre.
    double total = 0, sum = 0, squares = 0;
    if (!job->root_mean_square) add_moments(x, count, 0, &total, NULL);
    float centre = job->root_mean_square ? 0 : (float)(total * share);
    add_moments(x, count, centre, &sum, &squares);
    if (!isfinite(squares)) {
      normalize_in_double(job, row, x);
      continue;
    }
    double shift = job->root_mean_square ? 0 : sum * share;
    double variance = squares * share - shift * shift;
    float inverse = 1 / sqrtf((variance < 0 ? 0 : (float)variance) + job->epsilon);
    float correction = (float)shift;
    if (job->mean) job->mean[row] = centre + correction;
    if (job->inverse_deviation) job->inverse_deviation[row] = inverse;

    float *output = job->output + row * count;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
      Vec normal = (vec_load(x + i) - centre - correction) * inverse;
      vec_store(output + i, scale_and_shift(normal, scale, bias, i, LANES));
    }
    if (i < count) {
      int left = (int)(count - i);
      Vec normal = (vec_load_partial(x + i, left) - centre - correction) * inverse;
      vec_store_partial(output + i, scale_and_shift(normal, scale, bias, i, left), left);
    }
  }
}

const NormalizeKernels KERNELS(normalize_kernels) = {.rows = normalize_range};
