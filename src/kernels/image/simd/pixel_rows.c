#include "kernels/image/pixel_rows.h"

#include "base/integers.h"
#include "kernels/vector/vector.h"

enum { DOT_PIXELS = 8 };

// The even lanes of two vectors.
INLINE Vec even_lanes(Vec a, Vec b) {
#ifdef SIMD_AVX512
  const __m512i lanes =
      _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
  return _mm512_permutex2var_ps(a, lanes, b);
#else
  Vec even;
  UNROLL for (int i = 0; i < LANES; i++) even[i] =
      2 * i < LANES ? a[2 * i % LANES] : b[2 * i % LANES];
  return even;
#endif
}

static void sample(const float *from, int64_t start, int64_t step, Interval inside, int64_t count,
                   float *to) {
  int64_t x = 0;
  for (; x < inside.begin; x++)
    to[x] = 0;
  for (; step == 1 && x + LANES <= inside.end; x += LANES)
    vec_store(to + x, vec_load(from + (start + x)));
  for (; step == 2 && x + LANES < inside.end; x += LANES)
    vec_store(to + x, even_lanes(vec_load(from + (start + 2 * x)),
                                 vec_load(from + (start + 2 * x + LANES))));
  if (step == 2 && x < inside.end) {
    const int64_t span = 2 * (inside.end - x) - 1;
    const float *rest = from + (start + 2 * x);
    const Vec second = span > LANES ? vec_load_up_to(rest + LANES, span - LANES) : vec_zero();
    vec_store_up_to(to + x, even_lanes(vec_load_up_to(rest, span), second), inside.end - x);
    x = inside.end;
  }
  for (; x < inside.end; x++)
    to[x] = from[start + x * step];
  for (; x < count; x++)
    to[x] = 0;
}

INLINE void interleave_square(const float *const *lines, int64_t x, int64_t length, float *to,
                              int64_t count) {
  Vec square[LANES];
  UNROLL for (int i = 0; i < LANES; i++) square[i] = vec_load_up_to(lines[i] + x, length);
  vec_transpose(square);
  UNROLL for (int i = 0; i < LANES; i++) {
    if (i < length) vec_store(to + (x + i) * count, square[i]);
  }
}

static void interleave(const float *const *lines, int64_t count, int64_t length, float *to) {
  if (count == 1) {
    memcpy(to, lines[0], length * sizeof(float));
    return;
  }
  // Stores are whole vectors. The last lines go first, since theirs spill into the next pixel.
  for (int64_t first = (count - 1) / LANES * LANES; first >= 0; first -= LANES) {
    const float *group[LANES];
    for (int i = 0; i < LANES; i++)
      group[i] = lines[min_i64(first + i, count - 1)];
    int64_t x = 0;
    for (; x + LANES <= length; x += LANES)
      interleave_square(group, x, LANES, to + first, count);
    if (x < length) interleave_square(group, x, length - x, to + first, count);
  }
}

INLINE void add_dot_products(Vec *sums, const float *const *from, const float *weights,
                             int64_t channel, int64_t left) {
  const Vec weight = vec_load_up_to(weights + channel, left);
  UNROLL for (int p = 0; p < DOT_PIXELS; p++) {
    sums[p] = vec_fma(vec_load_up_to(from[p] + channel, left), weight, sums[p]);
  }
}

static void dot(const float *const *table, int64_t offset, int64_t pixels, int64_t taps,
                int64_t channels, const float *weights, float *to, int64_t to_stride) {
  for (int64_t first = 0; first < pixels; first += DOT_PIXELS) {
    Vec sums[DOT_PIXELS];
    UNROLL for (int p = 0; p < DOT_PIXELS; p++) sums[p] = vec_zero();
    for (int64_t tap = 0; tap < taps; tap++) {
      const float *from[DOT_PIXELS];
      UNROLL for (int p = 0; p < DOT_PIXELS; p++) {
        from[p] = table[min_i64(first + p, pixels - 1) * taps + tap] + offset;
      }
      int64_t channel = 0;
      for (; channel + LANES <= channels; channel += LANES)
        add_dot_products(sums, from, weights + tap * channels, channel, LANES);
      if (channel < channels)
        add_dot_products(sums, from, weights + tap * channels, channel, channels - channel);
    }
    UNROLL for (int p = 0; p < DOT_PIXELS; p++) {
      if (first + p < pixels) to[(first + p) * to_stride] = vec_sum(sums[p]);
    }
  }
}

// Masked vectors would wait for the stores to the pixel before.
INLINE void add_few(const float *from, int64_t from_stride, float *to, int64_t to_stride,
                    int64_t pixels, int count) {
  for (; pixels > 0; pixels--, from += from_stride, to += to_stride) {
    float sums[4];
    UNROLL for (int i = 0; i < count; i++) sums[i] = to[i] + from[i];
    memcpy(to, sums, count * sizeof(float));
  }
}

static void add(const float *from, int64_t from_stride, const float *factors, float *to,
                int64_t to_stride, int64_t pixels, int64_t channels) {
  const int64_t whole = channels / LANES * LANES;
  for (int64_t pixel = 0; pixel < pixels && whole > 0; pixel++) {
    for (int64_t i = 0; i < whole; i += LANES) {
      float *sum = to + pixel * to_stride + i;
      const Vec term = vec_load(from + pixel * from_stride + i);
      vec_store(sum, factors ? vec_fma(term, vec_load(factors + i), vec_load(sum))
                             : term + vec_load(sum));
    }
  }
  int64_t i = whole;
  for (; !factors && i + 4 <= channels; i += 4)
    add_few(from + i, from_stride, to + i, to_stride, pixels, 4);
  for (; !factors && i + 2 <= channels; i += 2)
    add_few(from + i, from_stride, to + i, to_stride, pixels, 2);
  for (; i < channels; i++) {
    const float factor = factors ? factors[i] : 1;
    _Pragma("GCC unroll 4") for (int64_t pixel = 0; pixel < pixels; pixel++)
        to[pixel * to_stride + i] += from[pixel * from_stride + i] * factor;
  }
}

static void sample_pixels(const float *from, int64_t start, int64_t step, Interval inside,
                          int64_t count, int64_t channels, float *to, int64_t to_stride) {
  for (int64_t x = 0; x < count; x++, to += to_stride) {
    const bool is_inside = x >= inside.begin && x < inside.end;
    for (int64_t i = 0, left; (left = channels - i) > 0; i += LANES)
      vec_store_up_to(to + i,
                      is_inside ? vec_load_up_to(from + (start + x * step + i), left) : vec_zero(),
                      left);
  }
}

const PixelRowKernels KERNELS(pixel_row_kernels) = {.sample = sample,
                                                    .sample_pixels = sample_pixels,
                                                    .interleave = interleave,
                                                    .dot = dot,
                                                    .add = add};
