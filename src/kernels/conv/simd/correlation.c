#include "kernels/conv/correlation.h"

#include "kernels/matmul/f32/simd/tiles.h"
#include "kernels/vector/constant.h"

// A tile fills the registers, and has as many vectors as its outputs leave room for.
enum { SUMS = VECTOR_REGISTERS >= 32 ? 24 : 12, MOST_OUTPUTS = SUMS / 3, MOST_VECTORS = 8 };

INLINE void correlate_outputs(const Correlation *job, int64_t first, int outputs) {
  const int vectors = (int)min_i64(SUMS / (outputs + (outputs < 5)), MOST_VECTORS);
  for (int64_t x = 0; x < job->count; x += vectors * LANES) {
    Vec sums[MOST_OUTPUTS][MOST_VECTORS], values[MOST_VECTORS];
    UNROLL for (int i = 0; i < outputs * vectors; i++) sums[i / vectors][i % vectors] =
        vec_splat(job->bias ? job->bias[first + i / vectors] : 0);
    const float *weights = job->weights + first;
    for (int64_t term = 0; term < job->terms; term++, weights += job->outputs) {
      const float *from = job->lines + job->offsets[term] + x;
      UNROLL for (int v = 0; v < vectors; v++) values[v] = vec_load(from + v * LANES);
      UNROLL for (int i = 0; i < outputs * vectors; i++) {
        Vec *sum = &sums[i / vectors][i % vectors];
        *sum = vec_accumulate(*sum, values[i % vectors], vec_splat(weights[i / vectors]));
      }
    }
    UNROLL for (int i = 0; i < outputs * vectors; i++)
        vec_store(job->sums + (first + i / vectors) * job->sums_stride + x + i % vectors * LANES,
                  sums[i / vectors][i % vectors]);
  }
}

static void correlate(const Correlation *shared) {
  const Correlation job = *shared;
  for (int64_t first = 0, count; first < job.outputs; first += count) {
    count = ceil_div(job.outputs - first, ceil_div(job.outputs - first, MOST_OUTPUTS));
    WITH_CONSTANT(outputs, count, MOST_OUTPUTS, correlate_outputs(&job, first, outputs));
  }
}

const CorrelationKernels KERNELS(correlation_kernels) = {correlate};
