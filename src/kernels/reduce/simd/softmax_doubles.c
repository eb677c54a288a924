#include "kernels/reduce/softmax.h"
#include "kernels/vector/doubles.h"

#include <math.h>

// Minus infinity in the lanes past the end.
INLINE Doubles load_scores(const double *from, int64_t left) {
  if (left >= DOUBLE_LANES) return (Doubles)vec_load(from);
  return (Doubles)vec_select(vec_first_lanes(2 * (int)left), (Vec)doubles_load_up_to(from, left),
                             (Vec)doubles_splat(-INFINITY));
}

// The last terms stay in a register, since a load must wait long for a partial store.
static void softmax_row(const double *from, double *to, int64_t count, bool logarithm) {
  const int64_t whole = count / DOUBLE_LANES * DOUBLE_LANES, rest = count - whole;
  const Doubles last = load_scores(from + whole, rest);
  Doubles lanes = last;
  for (int64_t i = 0; i < whole; i += DOUBLE_LANES)
    lanes = doubles_max(lanes, (Doubles)vec_load(from + i));
  const double largest = doubles_largest(lanes);
  const Doubles last_terms = lanes = doubles_exp_negative(last - largest);
  for (int64_t i = 0; i < whole; i += DOUBLE_LANES) {
    const Doubles shifted = (Doubles)vec_load(from + i) - largest;
    const Doubles terms = doubles_exp_negative(shifted);
    vec_store(to + i, (Vec)(logarithm ? shifted : terms));
    lanes += terms;
  }
  const double sum = doubles_sum(lanes);
  const Doubles factor = doubles_splat(logarithm ? 1 : 1 / sum),
                offset = doubles_splat(logarithm ? -log(sum) : 0);
  for (int64_t i = 0; i < whole; i += DOUBLE_LANES)
    vec_store(to + i, (Vec)doubles_fma((Doubles)vec_load(to + i), factor, offset));
  doubles_store_up_to(to + whole,
                      doubles_fma(logarithm ? last - largest : last_terms, factor, offset), rest);
}

static void softmax_lanes(const double *from, double *to, int64_t count, int64_t stride,
                          int64_t lanes, bool logarithm) {
  Doubles largest = doubles_splat(-INFINITY), sum = {0};
  for (int64_t i = 0; i < count; i++)
    largest = doubles_max(largest, doubles_load_up_to(from + i * stride, lanes));
  for (int64_t i = 0; i < count; i++) {
    const Doubles shifted = doubles_load_up_to(from + i * stride, lanes) - largest;
    const Doubles terms = doubles_exp_negative(shifted);
    sum += terms;
    doubles_store_up_to(to + i * stride, logarithm ? shifted : terms, lanes);
  }
  Doubles factor = 1.0 / sum, offset = {0};
  if (logarithm) {
    factor = doubles_splat(1);
    for (int lane = 0; lane < DOUBLE_LANES; lane++)
      offset[lane] = -log(sum[lane]);
  }
  for (int64_t i = 0; i < count; i++)
    doubles_store_up_to(to + i * stride,
                        doubles_fma(doubles_load_up_to(to + i * stride, lanes), factor, offset),
                        lanes);
}

static void softmax_columns(const double *from, double *to, int64_t count, int64_t stride,
                            int64_t columns, bool logarithm) {
  for (int64_t i = 0; i < columns; i += DOUBLE_LANES)
    softmax_lanes(from + i, to + i, count, stride, columns - i, logarithm);
}

const DoubleSoftmaxKernels KERNELS(double_softmax_kernels) = {.row = softmax_row,
                                                              .columns = softmax_columns};
