#include "kernels/elementwise/conversion.h"
#include "kernels/vector/bytes.h"

typedef uint16_t VecHalf __attribute__((vector_size(sizeof(Vec) / 2)));

#if defined(SIMD_AVX2)
INLINE Vec from_float16(VecHalf x) { return _mm256_cvtph_ps((__m128i)x); }
INLINE VecHalf to_float16(Vec x) { return (VecHalf)_mm256_cvtps_ph(x, 0); }
#elif defined(SIMD_AVX512)
INLINE Vec from_float16(VecHalf x) { return _mm512_cvtph_ps((__m256i)x); }
INLINE VecHalf to_float16(Vec x) { return (VecHalf)_mm512_cvtps_ph(x, 0); }
#elif defined(SIMD_NEON)
INLINE Vec from_float16(VecHalf x) { return vcvt_f32_f16((float16x4_t)x); }
INLINE VecHalf to_float16(Vec x) { return (VecHalf)vcvt_f16_f32(x); }
#else
INLINE Vec from_float16(VecHalf x) {
  VecBits bits = __builtin_convertvector(x, VecBits);
  // The product moves the exponent's bias, and normalizes subnormals.
  Vec magnitude = (Vec)((bits & 0x7fff) << 13) * 0x1p112f;
  VecBits special = (VecBits)(magnitude >= 65536.0f) & 0x7f800000;
  return (Vec)((VecBits)magnitude | special | (bits & 0x8000) << 16);
}

INLINE VecHalf to_float16(Vec x) {
  Vec magnitude = vec_min(vec_splat(65536), vec_abs(x));
  VecBits bits = (VecBits)magnitude;
  VecBits normal = (bits - (112u << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
  // The last place of 0.5 is float16's smallest step, so the addition does the rounding.
  VecBits subnormal = (VecBits)(magnitude + 0.5f) & 0x7ff;
  Vec chosen = vec_select(magnitude < 0x1p-14f, (Vec)subnormal, (Vec)normal);
  chosen = vec_select(magnitude <= 65536.0f, chosen, (Vec)((VecBits){0} + 0x7e00));
  return __builtin_convertvector((VecBits)chosen | ((VecBits)x >> 16 & 0x8000), VecHalf);
}
#endif

INLINE Vec from_bfloat16(VecHalf x) { return (Vec)(__builtin_convertvector(x, VecBits) << 16); }

INLINE VecHalf to_bfloat16(Vec x) {
  VecBits bits = (VecBits)x, rounded = bits + 0x7fff + (bits >> 16 & 1);
  Vec chosen = vec_select((VecInt)vec_abs(x) > 0x7f800000, (Vec)(bits | 0x400000), (Vec)rounded);
  return __builtin_convertvector((VecBits)chosen >> 16, VecHalf);
}

INLINE void widen(Vec (*convert)(VecHalf), const char *from, char *to, int64_t count) {
  VecHalf x = {0};
  for (; count >= LANES; count -= LANES, from += sizeof x, to += sizeof(Vec)) {
    memcpy(&x, from, sizeof x);
    vec_store(to, convert(x));
  }
  if (count == 0) return;
  VecHalf rest = {0};
  memcpy(&rest, from, 2 * count);
  vec_store_partial(to, convert(rest), count);
}

INLINE void narrow(VecHalf (*convert)(Vec), const char *from, char *to, int64_t count) {
  for (; count >= LANES; count -= LANES, from += sizeof(Vec), to += sizeof(VecHalf)) {
    VecHalf x = convert(vec_load(from));
    memcpy(to, &x, sizeof x);
  }
  if (count == 0) return;
  VecHalf rest = convert(vec_load_partial(from, count));
  memcpy(to, &rest, 2 * count);
}

static void widen_float16(const void *from, void *to, int64_t count) {
  widen(from_float16, from, to, count);
}
static void narrow_float16(const void *from, void *to, int64_t count) {
  narrow(to_float16, from, to, count);
}
static void widen_bfloat16(const void *from, void *to, int64_t count) {
  widen(from_bfloat16, from, to, count);
}
static void narrow_bfloat16(const void *from, void *to, int64_t count) {
  narrow(to_bfloat16, from, to, count);
}

INLINE VecInt truncated(Vec x) {
  Vec bounded = vec_keep(x < 0x1p31f, vec_max(vec_splat(-0x1p31f), x));
  return vec_to_int(bounded) | (VecInt)((VecBits)(x >= 0x1p31f) >> 1);
}

static void truncate_to_int32(const void *from, void *to, int64_t count) {
  for (int64_t i = 0; i < count; i += LANES)
    vec_store_up_to((char *)to + 4 * i,
                    (Vec)truncated(vec_load_up_to((const char *)from + 4 * i, count - i)),
                    count - i);
}

static void truncate_to_byte(const void *from, void *to, int64_t count) {
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES)
    vec_store_low_bytes((char *)to + i, truncated(vec_load((const char *)from + 4 * i)));
  if (i < count)
    vec_store_low_bytes_up_to((char *)to + i,
                              truncated(vec_load_partial((const char *)from + 4 * i, count - i)),
                              count - i);
}

const ConversionKernels KERNELS(conversion_kernels) = {widen_float16,     narrow_float16,
                                                       widen_bfloat16,    narrow_bfloat16,
                                                       truncate_to_int32, truncate_to_byte};
