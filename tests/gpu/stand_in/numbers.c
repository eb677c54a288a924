// The element types that the libraries compute with, each by way of double.
#include <math.h>
#include <string.h>

#include "stand_in.h"

static const struct {
  const char *name;
  size_t size;
  int digits, least_exponent, most_exponent; // As in <float.h>
} formats[] = {[FLOAT32] = {"float32", 4, 24, -125, 128},
               [FLOAT16] = {"float16", 2, 11, -13, 16},
               [BFLOAT16] = {"bfloat16", 2, 8, -125, 128},
               [TF32] = {"tf32", 4, 11, -125, 128},
               [FLOAT64] = {"float64", 8, 53, -1021, 1024},
               [INT32] = {"int32", 4},
               [UNKNOWN_TYPE] = {"unknown", 1}};

const char *number_name(Number type) { return formats[type].name; }
size_t number_size(Number type) { return formats[type].size; }

double round_to(Number type, double value) {
  if (!isfinite(value) || type >= FLOAT64) return value;
  int exponent;
  frexp(value, &exponent);
  if (exponent < formats[type].least_exponent) exponent = formats[type].least_exponent;
  const int shift = formats[type].digits - exponent;
  const double rounded = ldexp(nearbyint(ldexp(value, shift)), -shift);
  return fabs(rounded) < ldexp(1, formats[type].most_exponent) ? rounded : value * INFINITY;
}

static float float_of(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static uint32_t bits_of(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

// Scaled by 2^-112, a float16 has the same exponent field and fraction as a float.
double load_number(Number type, const void *values, int64_t index) {
  if (type == FLOAT64) return ((const double *)values)[index];
  if (type == INT32) return ((const int32_t *)values)[index];
  if (number_size(type) == 4) return ((const float *)values)[index];
  const uint32_t bits = ((const uint16_t *)values)[index], magnitude = bits & 0x7fff;
  if (type == BFLOAT16) return float_of(bits << 16);
  const double value = magnitude > 0x7c00    ? NAN
                       : magnitude == 0x7c00 ? INFINITY
                                             : float_of(magnitude << 13) * 0x1p112;
  return bits >> 15 ? -value : value;
}

void store_number(Number type, void *values, int64_t index, double value) {
  const float rounded = round_to(type, value);
  if (type == FLOAT32)
    ((float *)values)[index] = rounded;
  else if (type == BFLOAT16)
    ((uint16_t *)values)[index] = bits_of(rounded) >> 16;
  else
    ((uint16_t *)values)[index] =
        (signbit(rounded) ? 0x8000 : 0) | (bits_of(fabsf(rounded) * 0x1p-112f) >> 13 & 0x7fff);
}
