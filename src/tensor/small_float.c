#include "tensor/small_float.h"

#include <math.h>
#include <string.h>

typedef struct {
  int mantissa_bits, bias;
  unsigned sign, largest, nan, infinity; // Codes. Without an infinity, that of NaN stands in
} Format;

static const Format formats[TYPE_COUNT] = {
    [TYPE_F8E4M3FN] = {3, 7, 0x80, 0x7e, 0x7f, 0x7f},
    [TYPE_F8E4M3FNUZ] = {3, 8, 0x80, 0x7f, 0x80, 0x80},
    [TYPE_F8E5M2] = {2, 15, 0x80, 0x7b, 0x7e, 0x7c},
    [TYPE_F8E5M2FNUZ] = {2, 16, 0x80, 0x7f, 0x80, 0x80},
    // These have no NaN, which becomes minus zero.
    [TYPE_F6E2M3] = {3, 1, 0x20, 0x1f, 0x20, 0x1f},
    [TYPE_F6E3M2] = {2, 3, 0x20, 0x1f, 0x20, 0x1f},
    [TYPE_F4E2M1] = {1, 1, 0x8, 0x7, 0x8, 0x7},
};

enum { E8M0_BIAS = 127, E8M0_LARGEST = 254, E8M0_NAN = 255 };

// For the exponents of normal floats.
static float power_of_two(int exponent) {
  uint32_t bits = (uint32_t)(exponent + 127) << 23;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// The "fnuz" formats spend the code of minus zero on NaN.
static bool has_unsigned_zero(const Format *format) { return format->infinity == format->sign; }

float small_float_decode(ElementType type, unsigned code) {
  if (type == TYPE_F8E8M0) return code == E8M0_NAN ? NAN : ldexpf(1, (int)code - E8M0_BIAS);
  const Format *format = &formats[type];
  if (has_unsigned_zero(format) && code == format->nan) return NAN;
  unsigned magnitude = code & ~format->sign, one = 1U << format->mantissa_bits;
  int exponent = (int)(magnitude >> format->mantissa_bits);
  unsigned mantissa = exponent ? one + magnitude % one : 2 * magnitude;
  float value = (float)mantissa * power_of_two(exponent - format->bias - format->mantissa_bits);
  if (magnitude > format->largest)
    value = magnitude == format->infinity && magnitude != format->nan ? INFINITY : NAN;
  return code & format->sign ? -value : value;
}

static unsigned encode_exponent(float value, Rounding rounding) {
  value = fabsf(value);
  if (isnan(value)) return E8M0_NAN;
  if (value < 0x1p-127f) return rounding.overflows ? E8M0_NAN : 0;
  if (value > 0x1p127f) return rounding.overflows ? E8M0_NAN : E8M0_LARGEST;
  int exponent;
  float fraction = frexpf(value, &exponent);
  bool up = rounding.exponent == EXPONENT_UP
                ? fraction > 0.5f
                : rounding.exponent == EXPONENT_NEAREST && fraction >= 0.75f;
  return exponent - 1 + up + E8M0_BIAS;
}

// The nearest code if the exponents went on for ever.
static unsigned nearest_code(const Format *format, float magnitude) {
  if (magnitude < power_of_two(1 - format->bias))
    return (unsigned)lrintf(magnitude * power_of_two(format->bias - 1 + format->mantissa_bits));
  uint32_t bits;
  memcpy(&bits, &magnitude, sizeof bits);
  int dropped = 23 - format->mantissa_bits;
  bits -= (uint32_t)(127 - format->bias) << 23;
  return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

unsigned small_float_encode(ElementType type, float value, Rounding rounding) {
  if (type == TYPE_F8E8M0) return encode_exponent(value, rounding);
  const Format *format = &formats[type];
  unsigned sign = signbit(value) ? format->sign : 0;
  if (isnan(value)) return sign | format->nan;
  unsigned code = nearest_code(format, fabsf(value));
  if (code > format->largest) code = rounding.overflows ? format->infinity : format->largest;
  return code == 0 && has_unsigned_zero(format) ? 0 : sign | code;
}
