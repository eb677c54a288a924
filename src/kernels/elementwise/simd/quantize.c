#include "kernels/elementwise/quantize.h"
#include "kernels/vector/bytes.h"

// Adding this rounds to an integer, which it leaves in the low bits.
#define ROUNDER 0x1.8p23f

INLINE VecInt quantized(Vec x, Vec scale, Vec zero, float low) {
  Vec steps = x / scale, least = low - zero;
  steps = vec_min(least + 255.0f, vec_select(steps > least, steps, least));
  return (VecInt)(steps + ROUNDER + zero);
}

static void quantize(const ByteScale *parameters, const float *from, void *to, int64_t count) {
  const ByteScale by = *parameters;
  float low = by.is_signed ? -128 : 0;
  Vec scale = vec_splat(*by.scale), zero = vec_splat(*by.zero);
  int64_t i = 0;
  for (; !by.moving && i + LANES <= count; i += LANES)
    vec_store_low_bytes((char *)to + i, quantized(vec_load(from + i), scale, zero, low));
  for (; i < count; i += LANES) {
    if (by.moving) {
      scale = vec_load_up_to(by.scale + i, count - i);
      zero = vec_load_up_to(by.zero + i, count - i);
    }
    vec_store_low_bytes_up_to((char *)to + i,
                              quantized(vec_load_up_to(from + i, count - i), scale, zero, low),
                              count - i);
  }
}

// Flipping the sign bit of a signed byte adds 128 to it.
INLINE Vec dequantized(const uint8_t *from, int32_t flip, Vec scale, Vec zero) {
  return (vec_from_int(vec_load_bytes(from) ^ flip) - (zero + (float)flip)) * scale;
}

static void dequantize(const ByteScale *parameters, const void *from, float *to, int64_t count) {
  const ByteScale by = *parameters;
  const uint8_t *bytes = from;
  int32_t flip = by.is_signed ? 128 : 0;
  Vec scale = vec_splat(*by.scale), zero = vec_splat(*by.zero);
  int64_t i = 0;
  for (; !by.moving && i + LANES <= count; i += LANES)
    vec_store(to + i, dequantized(bytes + i, flip, scale, zero));
  for (; i + LANES <= count; i += LANES)
    vec_store(to + i, dequantized(bytes + i, flip, vec_load(by.scale + i), vec_load(by.zero + i)));
  for (; i < count; i++)
    to[i] = ((float)((bytes[i] ^ flip) - flip) - by.zero[i * by.moving]) * by.scale[i * by.moving];
}

const QuantizeKernels KERNELS(quantize_kernels) = {quantize, dequantize};
