// In integer arithmetic, which neither slows down on subnormals nor depends on the rounding mode.
#include "kernels/matmul/subnormals.h"

#include "base/integers.h"
#include "kernels/vector/compare.h"

enum { SMALLEST_NORMAL = 1 << 23, RUN = 64 * LANES };

// Each of these has the sign bit set in the lanes that it asks about.
INLINE VecBits magnitudes(Vec x) { return (VecBits)x & INT32_MAX; }
INLINE VecBits subnormal_signs(Vec x) { return -magnitudes(x) & (magnitudes(x) - SMALLEST_NORMAL); }
INLINE VecBits nonfinite_signs(Vec x) { return magnitudes(x) + SMALLEST_NORMAL; }

static void flush(float *weights, int64_t count) {
  for (int64_t i = 0; i < count; i += LANES) {
    const Vec x = vec_load_up_to(weights + i, count - i);
    vec_store_up_to(weights + i, vec_keep((VecInt)subnormal_signs(x) >= 0, x), count - i);
  }
}

static bool settle(float *weights, int64_t count, bool flushes) {
  VecBits nonfinite = {0};
  for (int64_t length; count > 0; count -= length, weights += length) {
    length = min_i64(RUN, count);
    VecBits subnormal = {0};
    for (int64_t i = 0; i < length; i += LANES) {
      const Vec x = vec_load_up_to(weights + i, length - i);
      subnormal |= subnormal_signs(x);
      nonfinite |= nonfinite_signs(x);
    }
    if (flushes && vec_lane_bits((VecInt)subnormal < 0)) flush(weights, length);
  }
  return !vec_lane_bits((VecInt)nonfinite < 0);
}

const SubnormalKernels KERNELS(subnormal_kernels) = {settle};
