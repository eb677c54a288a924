#include "kernels/matmul/subnormals.h"

#include <stdatomic.h>
#include <string.h>

// Both types have the exponent in their last two bytes.
bool has_ordinary_weight(const void *weights, int64_t count, int size) {
  enum { ORDINARY_EXPONENT = 127 - 100 };
  for (int64_t i = 1; i <= count; i++) {
    uint16_t top;
    memcpy(&top, (const char *)weights + i * size - sizeof top, sizeof top);
    if ((top >> 7 & 0xff) >= ORDINARY_EXPONENT) return true;
  }
  return false;
}

typedef struct {
  float *weights;
  bool flushes;
  atomic_bool is_finite;
} Settling;

static void settle_range(void *context, int64_t begin, int64_t end, int worker) {
  Settling *job = context;
  if (!subnormal_kernels()->settle(job->weights + begin, end - begin, job->flushes))
    job->is_finite = false;
}

bool settle_weights(Pool *pool, float *weights, int64_t count, bool flushes) {
  Settling job = {weights, flushes, true};
  pool_run_ranges(pool, count, 1 << 15, settle_range, &job);
  return job.is_finite;
}
