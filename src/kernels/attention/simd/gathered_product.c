#include "kernels/attention/gathered_product.h"

#include "kernels/vector/vector.h"

static int32_t step_of(const int64_t *indices) {
  int64_t up = 0, down = 0;
  UNROLL for (int i = 1; i < LANES; i++) {
    up |= indices[i] - indices[i - 1] - 1;
    down |= indices[i] - indices[i - 1] + 1;
  }
  return !up ? 1 : !down ? -1 : 0;
}

static void survey(const int64_t *indices, int64_t count, IndexRun *runs, int64_t *least,
                   int64_t *most) {
  int64_t low = *least, high = *most;
#pragma omp simd reduction(min : low) reduction(max : high)
  for (int64_t i = 0; i < count; i++) {
    low = indices[i] < low ? indices[i] : low;
    high = indices[i] > high ? indices[i] : high;
  }
  *least = low;
  *most = high;
  for (int64_t i = 0; i < count; i += LANES)
    *runs++ = (IndexRun){(int32_t)indices[i], i + LANES <= count ? step_of(indices + i) : 0};
}

INLINE Vec reversed(Vec x) {
  Vec result;
  UNROLL for (int i = 0; i < LANES; i++) result[i] = x[LANES - 1 - i];
  return result;
}

static void pick(const float *products, int64_t first, const int64_t *indices, const IndexRun *runs,
                 int64_t count, float *to) {
  for (int64_t i = 0; i < count; i += LANES, runs++) {
    const float *start = products + (runs->first - first);
    if (runs->step > 0)
      vec_store(to + i, vec_load(start));
    else if (runs->step < 0)
      vec_store(to + i, reversed(vec_load(start - (LANES - 1))));
    else
      for (int64_t j = i, end = min_i64(i + LANES, count); j < end; j++)
        to[j] = products[indices[j] - first];
  }
}

INLINE void store_sum(const GatheredProduct *job, Vec picks, int64_t place, int64_t left) {
  const Vec addend =
      job->addend ? vec_load_up_to(job->addend + place, left) : vec_splat(job->offset);
  vec_store_up_to(job->result + place, picks * job->scale + addend, left);
}

static void finish(const GatheredProduct *shared, const float *picks, int64_t stride, int64_t rows,
                   int64_t place) {
  const GatheredProduct job = *shared; // Which no store can change
  for (int64_t row = 0; !job.transposed && row < rows; row++)
    for (int64_t i = 0; i < job.picks; i += LANES)
      store_sum(&job, vec_load_up_to(picks + row * stride + i, job.picks - i),
                place + row * job.picks + i, job.picks - i);
  for (int64_t i = 0; job.transposed && i < job.picks; i += LANES)
    for (int64_t row = 0; row < rows; row += LANES) {
      Vec square[LANES];
      UNROLL for (int k = 0; k < LANES; k++) square[k] = vec_load(picks + (row + k) * stride + i);
      vec_transpose(square);
      UNROLL for (int k = 0; k < LANES; k++) {
        if (i + k < job.picks)
          store_sum(&job, square[k], place + (i + k) * job.rows + row, rows - row);
      }
    }
}

const GatheringKernels KERNELS(gathering_kernels) = {
    .lanes = LANES, .survey = survey, .pick = pick, .finish = finish};
