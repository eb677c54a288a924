#include "kernels/conv/filter_survey.h"

#include "kernels/matmul/f32/simd/tiles.h"

enum { UNROLLED = 4 };

// Their squares would be slow subnormal numbers, or nearly.
INLINE VecInt are_negligible(Vec weights) { return vec_abs(weights) < 0x1p-60f; }

INLINE void add_size(Vec weights, Vec *squares, VecInt *zeros) {
  const VecInt negligible = are_negligible(weights);
  const Vec kept = vec_keep(~negligible, weights);
  *squares = vec_fma(kept, kept, *squares);
  *zeros -= negligible;
}

INLINE void add_shares(const char *weights, Vec scale, float *shares, int64_t left) {
  const Vec some = vec_load_up_to(weights, left), kept = vec_keep(~are_negligible(some), some);
  vec_store_up_to(shares, vec_fma(kept * scale, kept, vec_load_up_to(shares, left)), left);
}

static FilterSize measure(const char *weights, int64_t count, float *shares) {
  Vec squares[UNROLLED] = {0};
  VecInt zeros = {0};
  int64_t i = 0;
  for (; i + UNROLLED * LANES <= count; i += UNROLLED * LANES) {
    UNROLL for (int v = 0; v < UNROLLED; v++)
        add_size(vec_load(weights + (i + v * LANES) * sizeof(float)), &squares[v], &zeros);
  }
  for (; i < count; i += LANES)
    add_size(vec_load_up_to(weights + i * sizeof(float), count - i), &squares[0], &zeros);
  const FilterSize size = {vec_sum(squares[0] + squares[1] + squares[2] + squares[3]),
                           (int64_t)vec_sum(vec_from_int(zeros)) - (i - count)};
  if (size.energy == 0) return size;
  const Vec scale = vec_splat(1 / size.energy);
  for (i = 0; i + 2 * LANES <= count; i += 2 * LANES) {
    prefetch_address((uintptr_t)weights + (count + i) * sizeof(float));
    add_shares(weights + i * sizeof(float), scale, shares + i, LANES);
    add_shares(weights + (i + LANES) * sizeof(float), scale, shares + i + LANES, LANES);
  }
  for (; i < count; i += LANES)
    add_shares(weights + i * sizeof(float), scale, shares + i, count - i);
  return size;
}

const FilterSurveyKernels KERNELS(filter_survey_kernels) = {measure};
