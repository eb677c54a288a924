#include "kernels/reduce/channel_statistics.h"

#include "base/integers.h"
#include "kernels/vector/vector.h"

#include <math.h>

// Distances from a rough mean, whose own sum then corrects that mean.
typedef struct {
  Vec rough, distances, squares;
} Sums;

INLINE Sums sum_columns(const float *input, int64_t stride, int64_t rows, int64_t left) {
  Vec even = vec_zero(), odd = vec_zero();
  for (int64_t row = 0; row + 1 < rows; row += 2) {
    even += vec_load_up_to(input + row * stride, left);
    odd += vec_load_up_to(input + (row + 1) * stride, left);
  }
  if (rows % 2) even += vec_load_up_to(input + (rows - 1) * stride, left);
  Sums sums = {(even + odd) / (float)rows};
  for (int64_t row = 0; row < rows; row++) {
    const Vec distance = vec_load_up_to(input + row * stride, left) - sums.rough;
    sums.distances += distance;
    sums.squares += distance * distance;
  }
  return sums;
}

// For a column whose sums overflow as floats.
static Moments moments_in_double(const float *input, int64_t stride, int64_t rows) {
  Moments moments = {0};
  for (int64_t row = 0; row < rows; row++)
    moments = moments_join(moments, (Moments){1, input[row * stride], 0});
  return moments;
}

// Column i is joined into moments[i * step].
static void join_columns(const float *input, int64_t stride, int64_t rows, int64_t columns,
                         Moments *moments, int step) {
  const Sums sums = columns >= LANES ? sum_columns(input, stride, rows, LANES)
                                     : sum_columns(input, stride, rows, columns);
  for (int64_t i = 0; i < min_i64(columns, LANES); i++, moments += step) {
    const double correction = sums.distances[i] / (double)rows;
    const double squares = sums.squares[i] - correction * sums.distances[i];
    const Moments column = {(double)rows, sums.rough[i] + correction, squares < 0 ? 0 : squares};
    *moments = moments_join(
        *moments, isfinite(squares) ? column : moments_in_double(input + i, stride, rows));
  }
}

static void find_moments(const float *input, int64_t rows, int64_t columns, Moments *moments) {
  if (columns > 1) {
    for (int64_t i = 0; i < columns; i += LANES)
      join_columns(input + i, columns, rows, columns - i, moments + i, 1);
    return;
  }
  const int64_t rest = rows % LANES;
  if (rows >= LANES) join_columns(input, LANES, rows / LANES, LANES, moments, 0);
  if (rest) join_columns(input + rows - rest, 1, rest, 1, moments, 0);
}

static void scale(const float *input, int64_t rows, int64_t columns, const float *center,
                  const float *factor, const float *offset, float *output) {
  if (columns == 1) {
    const Vec centers = vec_splat(*center), factors = vec_splat(*factor);
    const Vec offsets = vec_splat(*offset);
    for (int64_t i = 0; i < rows; i += LANES)
      vec_store_up_to(output + i,
                      vec_fma(vec_load_up_to(input + i, rows - i) - centers, factors, offsets),
                      rows - i);
    return;
  }
  for (; rows > 0; rows--, input += columns, output += columns) {
    for (int64_t i = 0; i < columns; i += LANES) {
      const int64_t left = columns - i;
      const Vec centered = vec_load_up_to(input + i, left) - vec_load_up_to(center + i, left);
      vec_store_up_to(
          output + i,
          vec_fma(centered, vec_load_up_to(factor + i, left), vec_load_up_to(offset + i, left)),
          left);
    }
  }
}

const ChannelKernels KERNELS(channel_kernels) = {find_moments, scale};
