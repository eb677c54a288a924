#include "kernels/conv/prologue.h"

#include "kernels/matmul/f32/simd/tiles.h"

// The processor's own prefetching loses track of many parts that are read in turns.
enum { FLOATS_AHEAD = 1024 };

INLINE void place_vector(const float *from, const float *scaling, int64_t stride, float *to,
                         int64_t left) {
  Vec x = vec_load_up_to(from, left);
  if (scaling)
    x = vec_fma(x - vec_load_up_to(scaling, left), vec_load_up_to(scaling + stride, left),
                vec_load_up_to(scaling + 2 * stride, left));
  vec_store_up_to(to, x, left);
}

INLINE void place_pixels(ChannelPart part, int64_t pixels, const float *scaling, bool scales,
                         float *to, int64_t stride) {
  for (const float *from = part.data; pixels > 0;
       pixels--, from += part.pixel_stride, to += stride) {
    int64_t i = 0;
    for (; i + LANES <= part.channels; i += LANES) {
      prefetch_address((uintptr_t)(from + i) + FLOATS_AHEAD * sizeof(float));
      place_vector(from + i, scales ? scaling + i : NULL, stride, to + i, LANES);
    }
    if (i < part.channels)
      place_vector(from + i, scales ? scaling + i : NULL, stride, to + i, part.channels - i);
  }
}

static void place(ChannelPart part, int64_t pixels, const float *scaling, float *to,
                  int64_t stride) {
  if (scaling)
    place_pixels(part, pixels, scaling, true, to, stride);
  else
    place_pixels(part, pixels, NULL, false, to, stride);
}

const PrologueKernels KERNELS(prologue_kernels) = {.place = place};
