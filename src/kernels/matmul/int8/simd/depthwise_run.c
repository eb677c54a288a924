#include "kernels/matmul/int8/depthwise_run.h"
#include "base/integers.h"
#include "kernels/elementwise/simd/requantize.h"
#include "kernels/vector/dot_product.h"

enum { USUAL_TAPS = 3 * 3 };

typedef int16_t VecShort __attribute__((vector_size(sizeof(Vec))));

// The dot product of the two 16-bit words in each lane. The levels are not negative.
INLINE VecBits multiply_pairs(VecInt levels, VecInt weights) {
#if defined(SIMD_AVX512)
  return (VecBits)_mm512_madd_epi16((__m512i)levels, (__m512i)weights);
#elif defined(SIMD_AVX2)
  return (VecBits)_mm256_madd_epi16((__m256i)levels, (__m256i)weights);
#elif defined(SIMD_NEON)
  const int16x8_t a = (int16x8_t)levels, b = (int16x8_t)weights;
  return (VecBits)vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
#else
  return (VecBits)((levels & 0xffff) * ((VecInt)((VecBits)weights << 16) >> 16) +
                   (levels >> 16) * (weights >> 16));
#endif
}

// What the compiler knows of a run.
typedef struct {
  int group;  // Taps in a word
  int taps;   // Or 0
  bool plain; // It gives bytes, and has neither a flip nor zero points
} Form;

// Adds `count` taps, which make up a group or the rest of one.
INLINE void add_group(Form form, const DepthwiseRun *run, const uint8_t *const *taps, int64_t count,
                      int64_t at, int64_t left, const uint32_t *weights, const int32_t *zeros,
                      VecInt sums[4]) {
  const VecInt none = {0};
  VecInt bytes[4];
  UNROLL for (int i = 0; i < form.group; i++) {
    bytes[i] = i < count ? quartet_load_up_to(taps[i] + at, left) : none;
    if (!form.plain && i < count) bytes[i] = (VecInt)((Quartet)bytes[i] ^ (uint8_t)run->flip);
  }
  UNROLL for (int v = 0; v < 4; v++) {
    const VecInt pairs = quartet_zip(bytes[0], bytes[1], 1, v / 2);
    VecInt words = (VecInt)vec_load(weights + v * LANES);
    if (form.group == 2) {
      if (zeros) words = (VecInt)((VecShort)words - (VecShort)vec_load(zeros + v * LANES));
      sums[v] =
          (VecInt)((VecBits)sums[v] + multiply_pairs(quartet_zip(pairs, none, 1, v % 2), words));
      continue;
    }
    const VecInt fours =
        quartet_zip(pairs, count > 2 ? quartet_zip(bytes[2], bytes[3], 1, v / 2) : none, 2, v % 2);
    sums[v] = vec_dot_natively(sums[v], fours, words);
    if (zeros)
      sums[v] = (VecInt)((VecBits)sums[v] - (VecBits)vec_dot_natively(
                                                none, fours, (VecInt)vec_load(zeros + v * LANES)));
  }
}

INLINE void store_sums(const VecInt sums[4], int32_t *to) {
  int32_t zipped[QUARTET];
  UNROLL for (int v = 0; v < 4; v++) vec_store(zipped + v * LANES, (Vec)sums[v]);
  UNROLL for (int i = 0; i < QUARTET; i += 4) {
    memcpy(to + i, zipped + zipped_place(i, LANES), 4 * sizeof *to);
  }
}

// The quartet from `channel` on, of all the pixels.
INLINE void filter_quartet(Form form, const DepthwiseRun *run, const ByteFormat *format,
                           int64_t channel, int64_t left) {
  const int64_t taps = form.taps ? form.taps : run->tap_count;
  const uint32_t *weights = run->weights + channel * ceil_div(taps, form.group);
  const int32_t *zeros = form.plain || !run->terms.zeros ? NULL : run->terms.zeros + channel;
  const bool gives_bytes = form.plain || run->format;
  const uint8_t *known[USUAL_TAPS];
  UNROLL for (int tap = 0; tap < form.taps; tap++) known[tap] = run->taps[tap];
  for (int64_t pixel = 0, at = channel; pixel < run->pixels; pixel++, at += run->step) {
    VecInt sums[4];
    UNROLL for (int v = 0; v < 4; v++) {
      sums[v] =
          (VecInt)(gives_bytes ? vec_load(run->terms.offsets + channel + v * LANES) : vec_zero());
    }
    UNROLL for (int tap = 0; tap < form.taps; tap += form.group) {
      add_group(form, run, known + tap, taps - tap, at, left, weights + tap / form.group * QUARTET,
                zeros, sums);
    }
    const uint32_t *next = weights;
    int64_t tap = form.taps;
    for (; tap + form.group <= taps; tap += form.group, next += QUARTET)
      add_group(form, run, run->taps + tap, form.group, at, left, next, zeros, sums);
    if (tap < taps) add_group(form, run, run->taps + tap, taps - tap, at, left, next, zeros, sums);
    if (!gives_bytes) {
      store_sums(sums, (int32_t *)run->output + pixel * round_up(run->channels, QUARTET) + channel);
      continue;
    }
    Vec steps[4];
    UNROLL for (int v = 0; v < 4; v++) {
      steps[v] = vec_fma(vec_from_int(sums[v]), vec_load(run->terms.factors + channel + v * LANES),
                         vec_load(run->terms.shifts + channel + v * LANES));
    }
    quartet_store_up_to((uint8_t *)run->output + pixel * run->channels + channel,
                        pack_levels(steps, format), left);
  }
}

INLINE void filter_run(Form form, const DepthwiseRun *given) {
  const DepthwiseRun run = *given;
  const ByteFormat format = run.format ? *run.format : (ByteFormat){0};
  int64_t channel = 0;
  for (; channel + QUARTET <= run.channels; channel += QUARTET)
    filter_quartet(form, &run, &format, channel, QUARTET);
  if (channel < run.channels) filter_quartet(form, &run, &format, channel, run.channels % QUARTET);
}

INLINE void filter_in_groups(int group, const DepthwiseRun *run) {
  if (run->flip || run->terms.zeros || !run->format)
    filter_run((Form){group, 0, false}, run);
  else if (run->tap_count == USUAL_TAPS)
    filter_run((Form){group, USUAL_TAPS, true}, run);
  else
    filter_run((Form){group, 0, true}, run);
}

static void filter_in_pairs(const DepthwiseRun *run) { filter_in_groups(2, run); }

static void filter_in_fours(const DepthwiseRun *run) {
  if (MAY_DOT_NATIVELY) filter_in_groups(4, run);
}

const IntegerDepthwiseKernels KERNELS(integer_depthwise_kernels) = {.lanes = LANES,
                                                                    .row_shift = DOT_SHIFT,
                                                                    .in_pairs = filter_in_pairs,
                                                                    .in_fours = filter_in_fours};
