#include "kernels/reduce/softmax.h"

#include "kernels/elementwise/arithmetic.h"
#include "kernels/reduce/simd/softmax.h"

// A long row is summed in runs, so that rounding errors do not grow with its length.
enum { RUN = 4096 };
// The terms of a batch stay in the first-level cache.
enum { LONGEST_BATCHED_ROW = 256 };

// The largest score's term is 1, beside which the others are lost if its class is nearly certain.
// So for the logarithm they are also summed without it.
typedef struct {
  Vec all, rest;
} Sums;

// Returns what the last pass needs of the score.
INLINE Vec add_term(Sums *sums, Vec shifted, bool logarithm) {
  const Vec term = vec_exp_bounded(shifted);
  sums->all += term;
  if (logarithm) sums->rest += vec_keep(shifted < 0.0f, term);
  return logarithm ? shifted : term;
}

// A sum under 2 has only one largest score.
INLINE Vec logarithm_of(Sums sums) {
  float lanes[LANES];
  vec_store(lanes, vec_select(sums.all < 2.0f, sums.rest, sums.all - 1.0f));
  arithmetic_kernels()->unary(UNARY_LOG1P, 0, 0, lanes, lanes, LANES);
  return vec_load(lanes);
}

INLINE Sums sum_terms(const float *from, int64_t count, float largest) {
  Sums sums = {0};
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES)
    add_term(&sums, vec_load(from + i) - largest, true);
  if (i < count) add_term(&sums, load_last_scores(from + i, count - i) - largest, true);
  return sums;
}

// Only the one short run that has the largest score is summed a second time, without it.
static void log_softmax_row(const float *from, float *to, int64_t count) {
  enum { SHORT_RUN = 512 };
  const float largest = row_largest(from, count);
  double all = 0, rest = 0;
  for (int64_t i = 0; i < count; i += SHORT_RUN) {
    const int64_t length = min_i64(SHORT_RUN, count - i);
    const float sum = vec_sum(sum_terms(from + i, length, largest).all);
    all += sum;
    rest += sum >= 1 && all < 2 ? vec_sum(sum_terms(from + i, length, largest).rest) : sum;
  }
  const float log_sum = all < 2 ? log1pf((float)rest) : logf((float)all);
  for (int64_t i = 0; i < count; i += LANES)
    vec_store_up_to(to + i, vec_load_up_to(from + i, count - i) - largest - log_sum, count - i);
}

// Stores the terms exp(from - largest), and returns their sum.
INLINE float row_exponentials(const float *from, float *to, int64_t count, float largest) {
  Vec sum = vec_zero();
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES) {
    Vec term = vec_exp_bounded(vec_load(from + i) - largest);
    vec_store(to + i, term);
    sum += term;
  }
  if (i < count) {
    Vec term = vec_exp_bounded(load_last_scores(from + i, count - i) - largest);
    vec_store_partial(to + i, term, (int)(count - i));
    sum += term;
  }
  return vec_sum(sum);
}

static void softmax_row(const float *from, float *to, int64_t count, bool logarithm) {
  if (logarithm) {
    log_softmax_row(from, to, count);
    return;
  }
  float largest = row_largest(from, count);
  double sum = 0;
  for (int64_t i = 0; i < count; i += RUN)
    sum += row_exponentials(from + i, to + i, min_i64(RUN, count - i), largest);
  row_scale(to, count, 1 / (float)sum);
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
INLINE void softmax_batch(const float *from, float *to, int64_t count, int64_t stride,
                          bool logarithm) {
  const int64_t whole = (count - 1) / LANES, rest = count - whole * LANES;
  Vec parts[LANES], rests[LANES], terms[LONGEST_BATCHED_ROW], *term = terms;
  for (int row = 0; row < LANES; row++) {
    Vec lanes = load_last_scores(from + row * stride + whole * LANES, rest);
    for (int64_t i = 0; i < whole; i++)
      lanes = vec_max(lanes, vec_load(from + row * stride + i * LANES));
    parts[row] = lanes;
  }
  const Vec largest = largest_of_each(parts);
  for (int row = 0; row < LANES; row++, from += stride) {
    Sums sum = {0};
    for (int64_t i = 0; i <= whole; i++) {
      const Vec shifted =
          (i < whole ? vec_load(from + i * LANES) : load_last_scores(from + i * LANES, rest)) -
          largest[row];
      *term++ = add_term(&sum, shifted, logarithm);
    }
    parts[row] = sum.all;
    rests[row] = sum.rest;
  }
  Sums sums = {.all = vec_sum_each(parts)};
  if (logarithm) sums.rest = vec_sum_each(rests);
  const Vec factors = logarithm ? vec_splat(1) : 1.0f / sums.all,
            offsets = logarithm ? -logarithm_of(sums) : vec_zero();
  term = terms;
  for (int row = 0; row < LANES; row++, to += stride) {
    const Vec factor = vec_splat(factors[row]), offset = vec_splat(offsets[row]);
    for (int64_t i = 0; i < whole; i++)
      vec_store(to + i * LANES, vec_fma(*term++, factor, offset));
    vec_store_partial(to + whole * LANES, vec_fma(*term++, factor, offset), (int)rest);
  }
}

static void softmax_rows(const float *from, float *to, int64_t count, int64_t stride, int64_t rows,
                         bool logarithm) {
  int64_t row = 0;
  for (; count <= LONGEST_BATCHED_ROW && row + LANES <= rows; row += LANES) {
    if (logarithm)
      softmax_batch(from + row * stride, to + row * stride, count, stride, true);
    else
      softmax_batch(from + row * stride, to + row * stride, count, stride, false);
  }
  for (; row < rows; row++)
    softmax_row(from + row * stride, to + row * stride, count, logarithm);
}

INLINE void softmax_lanes(const float *from, float *to, int64_t count, int64_t stride,
                          int64_t lanes, bool logarithm) {
  Vec largest = vec_splat(-INFINITY);
  Sums sum = {0};
  for (int64_t i = 0; i < count; i++)
    largest = vec_max(largest, vec_load_up_to(from + i * stride, lanes));
  for (int64_t i = 0; i < count; i++) {
    Vec shifted = vec_load_up_to(from + i * stride, lanes) - largest;
    vec_store_up_to(to + i * stride, add_term(&sum, shifted, logarithm), lanes);
  }
  const Vec factor = logarithm ? vec_splat(1) : 1.0f / sum.all,
            offset = logarithm ? -logarithm_of(sum) : vec_zero();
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
