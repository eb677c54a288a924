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

// Otherwise GCC loads a vector again for each of its uses.
#if defined(SIMD_AVX2) || defined(SIMD_AVX512)
#define KEEP_IN_REGISTER(x) __asm__("" : "+v"(x))
#else
#define KEEP_IN_REGISTER(x) (void)(x)
#endif

// What the compiler knows of a run.
typedef struct {
  int group;  // Taps in a word
  int taps;   // Or 0
  bool plain; // It gives bytes, and has neither a flip nor zero points
} Form;

// Adds `count` taps, which make up a group or the rest of one.
INLINE void add_group(Form form, const DepthwiseRun *run, const uint8_t *const *taps, int64_t count,
                      int64_t at, int64_t left, const VecInt *weights, const int32_t *zeros,
                      VecInt sums[4]) {
  const VecInt none = {0};
  VecInt bytes[4];
  UNROLL for (int i = 0; i < form.group; i++) {
    bytes[i] = i < count ? quartet_load_up_to(taps[i] + at, left) : none;
    if (i < count) KEEP_IN_REGISTER(bytes[i]);
    if (!form.plain && i < count) bytes[i] = (VecInt)((Quartet)bytes[i] ^ (uint8_t)run->flip);
  }
  UNROLL for (int v = 0; v < 4; v++) {
    const VecInt pairs = quartet_zip(bytes[0], bytes[1], 1, v / 2);
    VecInt words = weights[v];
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

// Adds all the taps of a pixel. `known` has their pointers if the form has their number.
INLINE void add_taps(Form form, const DepthwiseRun *run, const uint8_t *const *known, int64_t at,
                     int64_t left, const VecInt *weights, const int32_t *zeros, VecInt sums[4]) {
  UNROLL for (int tap = 0; tap < form.taps; tap += form.group, weights += 4) {
    add_group(form, run, known + tap, form.taps - tap, at, left, weights, zeros, sums);
  }
  if (form.taps) return;
  int64_t tap = 0;
  for (; tap + form.group <= run->tap_count; tap += form.group, weights += 4)
    add_group(form, run, run->taps + tap, form.group, at, left, weights, zeros, sums);
  if (tap < run->tap_count)
    add_group(form, run, run->taps + tap, run->tap_count - tap, at, left, weights, zeros, sums);
}

// The quartet from `channel` on, of all the pixels.
INLINE void filter_quartet(Form form, const DepthwiseRun *run, const Levels *levels,
                           int64_t channel, int64_t left) {
  const int64_t groups = ceil_div(form.taps ? form.taps : run->tap_count, form.group);
  const VecInt *weights = (const VecInt *)(run->weights + channel * groups);
  const int32_t *zeros = form.plain || !run->terms.zeros ? NULL : run->terms.zeros + channel;
  const bool gives_bytes = form.plain || run->format;
  const uint8_t *known[USUAL_TAPS];
  UNROLL for (int tap = 0; tap < form.taps; tap++) known[tap] = run->taps[tap];
  VecInt held[12], offsets[4];
  Vec factors[4], shifts[4];
  if (form.taps && form.group == 4 && VECTOR_REGISTERS >= 32) {
    UNROLL for (int i = 0; i < COUNT_OF(held); i++) held[i] = weights[i];
    weights = held;
  }
  UNROLL for (int v = 0; v < 4; v++) {
    const int64_t at = channel + v * LANES;
    offsets[v] = (VecInt)(gives_bytes ? vec_load(run->terms.offsets + at) : vec_zero());
    factors[v] = vec_load(run->terms.factors + at);
    shifts[v] = vec_load(run->terms.shifts + at);
  }
  const int64_t stride = gives_bytes ? run->channels : round_up(run->channels, QUARTET);
  for (int64_t at = channel, to = channel; to < run->pixels * stride;
       at += run->step, to += stride) {
    VecInt sums[4] = {offsets[0], offsets[1], offsets[2], offsets[3]};
    add_taps(form, run, known, at, left, weights, zeros, sums);
    if (!gives_bytes) {
      store_sums(sums, (int32_t *)run->output + to);
      continue;
    }
    Vec steps[4];
    UNROLL for (int v = 0; v < 4; v++) steps[v] =
        vec_fma(vec_from_int(sums[v]), factors[v], shifts[v]);
    quartet_store_up_to((uint8_t *)run->output + to, pack_levels(steps, levels), left);
  }
}

INLINE void filter_run(Form form, const DepthwiseRun *given) {
  const DepthwiseRun run = *given;
  const Levels levels = levels_of(form.plain || run.format ? run.format : &(ByteFormat){0});
  int64_t channel = 0;
  for (; channel + QUARTET <= run.channels; channel += QUARTET)
    filter_quartet(form, &run, &levels, channel, QUARTET);
  if (channel < run.channels) filter_quartet(form, &run, &levels, channel, run.channels % QUARTET);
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
