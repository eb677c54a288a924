#include "kernels/reduce/softmax.h"
#include "kernels/vector/doubles.h"

#include <math.h>

// Minus infinity in the lanes past the end.
INLINE Doubles load_scores(const double *from, int64_t left) {
  if (left >= DOUBLE_LANES) return (Doubles)vec_load(from);
  return (Doubles)vec_select(vec_first_lanes(2 * (int)left), (Vec)doubles_load_up_to(from, left),
                             (Vec)doubles_splat(-INFINITY));
}

// As for floats, the logarithm also needs the sum without the largest score's term.
typedef struct {
  Doubles all, rest;
} Sums;

// Returns what the last pass needs of the score.
INLINE Doubles add_term(Sums *sums, Doubles shifted, bool logarithm) {
  const Doubles terms = doubles_exp_negative(shifted);
  sums->all += terms;
  if (logarithm) sums->rest += (Doubles)vec_keep((VecInt)(shifted < 0.0), (Vec)terms);
  return logarithm ? shifted : terms;
}

static double logarithm_of(double all, double rest) { return all < 2 ? log1p(rest) : log(all); }

// The last terms stay in a register, since a load must wait long for a partial store.
static void softmax_row(const double *from, double *to, int64_t count, bool logarithm) {
  const int64_t whole = count / DOUBLE_LANES * DOUBLE_LANES, rest = count - whole;
  const Doubles last = load_scores(from + whole, rest);
  Doubles lanes = last;
  for (int64_t i = 0; i < whole; i += DOUBLE_LANES)
    lanes = doubles_max(lanes, (Doubles)vec_load(from + i));
  const double largest = doubles_largest(lanes);
  Sums sums = {0};
  const Doubles last_terms = add_term(&sums, last - largest, logarithm);
  for (int64_t i = 0; i < whole; i += DOUBLE_LANES)
    vec_store(to + i, (Vec)add_term(&sums, (Doubles)vec_load(from + i) - largest, logarithm));
  const double sum = doubles_sum(sums.all);
  const Doubles factor = doubles_splat(logarithm ? 1 : 1 / sum),
                offset = doubles_splat(logarithm ? -logarithm_of(sum, doubles_sum(sums.rest)) : 0);
  for (int64_t i = 0; i < whole; i += DOUBLE_LANES)
    vec_store(to + i, (Vec)doubles_fma((Doubles)vec_load(to + i), factor, offset));
  doubles_store_up_to(to + whole, doubles_fma(last_terms, factor, offset), rest);
}

static void softmax_lanes(const double *from, double *to, int64_t count, int64_t stride,
                          int64_t lanes, bool logarithm) {
  Doubles largest = doubles_splat(-INFINITY);
  Sums sum = {0};
  for (int64_t i = 0; i < count; i++)
    largest = doubles_max(largest, doubles_load_up_to(from + i * stride, lanes));
  for (int64_t i = 0; i < count; i++) {
    const Doubles shifted = doubles_load_up_to(from + i * stride, lanes) - largest;
    doubles_store_up_to(to + i * stride, add_term(&sum, shifted, logarithm), lanes);
  }
  Doubles factor = 1.0 / sum.all, offset = {0};
  if (logarithm) {
    factor = doubles_splat(1);
    for (int lane = 0; lane < DOUBLE_LANES; lane++)
      offset[lane] = -logarithm_of(sum.all[lane], sum.rest[lane]);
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
