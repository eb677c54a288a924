#include "kernels/attention/rotary.h"

#include "kernels/vector/vector.h"

// Each lane changes places with its neighbour, and the one that lands first is negated.
INLINE Vec quarter_turns(Vec x) {
  typedef uint64_t Pairs __attribute__((vector_size(sizeof(Vec))));
  return (Vec)(((Pairs)x << 32 | (Pairs)x >> 32) ^ 0x80000000U);
}

static void rotate(const float *from, float *to, const float *cosines, const float *sines,
                   int64_t pairs, bool interleaved) {
  for (int64_t i = 0; i < pairs; i += LANES) {
    int64_t left = pairs - i;
    Vec cosine = vec_load_up_to(cosines + i, left), sine = vec_load_up_to(sines + i, left);
    if (!interleaved) {
      Vec x = vec_load_up_to(from + i, left), y = vec_load_up_to(from + pairs + i, left);
      vec_store_up_to(to + i, x * cosine - y * sine, left);
      vec_store_up_to(to + pairs + i, x * sine + y * cosine, left);
      continue;
    }
    Vec x = vec_load_up_to(from + 2 * i, 2 * left);
    x = x * vec_zip_low(cosine, cosine) + quarter_turns(x) * vec_zip_low(sine, sine);
    vec_store_up_to(to + 2 * i, x, 2 * left);
    if (2 * left <= LANES) break;
    x = vec_load_up_to(from + 2 * i + LANES, 2 * left - LANES);
    x = x * vec_zip_high(cosine, cosine) + quarter_turns(x) * vec_zip_high(sine, sine);
    vec_store_up_to(to + 2 * i + LANES, x, 2 * left - LANES);
  }
}

const RotaryKernels KERNELS(rotary_kernels) = {.rotate = rotate};
