#include "kernels/elementwise/conversion.h"
#include "kernels/vector/bytes.h"
#include "kernels/vector/halves.h"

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
