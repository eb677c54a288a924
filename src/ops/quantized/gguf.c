#include "ops/quantized/gguf.h"

#include <math.h>
#include <string.h>

#include "base/vectorize.h"
#include "tensor/convert.h"

// Adds a field to `count` codes, above their lowest `shift` bits.
static void add_field(const uint8_t *bytes, GgufField field, int shift, int count, uint8_t *codes) {
  const uint8_t *group = bytes + field.offset, *end = codes + count;
  for (const unsigned mask = (1U << field.bits) - 1; field.bits && codes < end;
       group += field.group)
    for (int place = 0; place < 8; place += field.bits, codes += field.group)
      FOR_EACH_INDEX(i, field.group)
        codes[i] |= (group[i] >> place & mask) << shift;
}

static void read_codes(const uint8_t *bytes, GgufField low, GgufField high, int count,
                       uint8_t *codes) {
  memset(codes, 0, count);
  add_field(bytes, low, 0, count, codes);
  add_field(bytes, high, low.bits, count, codes);
}

// The block's own scale is number 0, and that of its minima number 1.
static float half_at(const GgufFormat *format, const uint8_t *bytes, int index) {
  float value;
  convert_elements(TYPE_F16, bytes + format->scale_offset, index, TYPE_F32, &value, 0, 1);
  return value;
}

static void one_scale(const GgufFormat *format, const uint8_t *bytes, GgufBlock *block) {
  block->scales[0] = half_at(format, bytes, 0);
  if (format->has_minima) block->minima[0] = -half_at(format, bytes, 1);
}

static void float_scale(const GgufFormat *format, const uint8_t *bytes, GgufBlock *block) {
  memcpy(block->scales, bytes, sizeof(float));
}

static void power_of_two_scale(const GgufFormat *format, const uint8_t *bytes, GgufBlock *block) {
  block->scales[0] = ldexpf(1, bytes[0] - 128);
}

// Halves of a float8e4m3fn without its sign. The code of NaN means zero, and with the sign 480.
static void float8_scales(const GgufFormat *format, const uint8_t *bytes, GgufBlock *block) {
  for (int run = 0; run < 4; run++) {
    const int exponent = bytes[run] >> 3 & 15, mantissa = bytes[run] & 7;
    const int steps = exponent ? (8 + mantissa) << (exponent - 1) : mantissa;
    block->scales[run] = bytes[run] == 127 ? 0 : (float)steps / 1024;
  }
}

static void q2_k_scales(const GgufFormat *format, const uint8_t *bytes, GgufBlock *block) {
  const float scale = half_at(format, bytes, 0), minimum = half_at(format, bytes, 1);
  for (int run = 0; run < 16; run++) {
    block->scales[run] = scale * (float)(bytes[run] & 15);
    block->minima[run] = minimum * (float)(bytes[run] >> 4);
  }
}

// Each run multiplies the block's scale by a number from -32 to 31.
static void six_bit_scales(const GgufFormat *format, const uint8_t *bytes, GgufField low,
                           GgufField high, GgufBlock *block) {
  const int runs = format->elements / format->run;
  const float scale = half_at(format, bytes, 0);
  uint8_t codes[GGUF_MOST_RUNS];
  read_codes(bytes, low, high, runs, codes);
  for (int run = 0; run < runs; run++)
    block->scales[run] = scale * (float)(codes[run] - 32);
}

static void q3_k_scales(const GgufFormat *format, const uint8_t *bytes, GgufBlock *block) {
  six_bit_scales(format, bytes, (GgufField){96, 4, 8}, (GgufField){104, 2, 4}, block);
}

static void iq4_xs_scales(const GgufFormat *format, const uint8_t *bytes, GgufBlock *block) {
  six_bit_scales(format, bytes, (GgufField){4, 4, 1}, (GgufField){2, 2, 1}, block);
}

// Twelve bytes hold a scale and a minimum of 6 bits for each of eight runs. Those of the last four
// have their low bits in the last four bytes, and their high bits above those of the first four.
static void q4_k_scales(const GgufFormat *format, const uint8_t *bytes, GgufBlock *block) {
  const float scale = half_at(format, bytes, 0), minimum = half_at(format, bytes, 1);
  const uint8_t *scales = bytes + 4, *minima = bytes + 8, *shared = bytes + 12;
  for (int run = 0; run < 4; run++) {
    block->scales[run] = scale * (float)(scales[run] & 63);
    block->minima[run] = minimum * (float)(minima[run] & 63);
    block->scales[4 + run] = scale * (float)((shared[run] & 15) | scales[run] >> 6 << 4);
    block->minima[4 + run] = minimum * (float)(shared[run] >> 4 | minima[run] >> 6 << 4);
  }
}

static void q6_k_scales(const GgufFormat *format, const uint8_t *bytes, GgufBlock *block) {
  const float scale = half_at(format, bytes, 0);
  for (int run = 0; run < 16; run++)
    block->scales[run] = scale * (float)(int8_t)bytes[192 + run];
}

// A byte is a fraction of 256, whose first digits in base 3 are codes.
static void ternary_digits(const GgufFormat *format, const uint8_t *bytes, GgufBlock *block) {
  static const struct {
    int offset, group, digits;
  } parts[] = {{0, 32, 5}, {32, 16, 5}, {48, 4, 4}};
  int8_t *level = block->levels;
  for (int part = 0; part < COUNT_OF(parts); part++)
    for (int digit = 0, power = 1; digit < parts[part].digits; digit++, power *= 3)
      for (int i = 0; i < parts[part].group; i++)
        *level++ = (int8_t)((bytes[parts[part].offset + i] * power & 255) * 3 / 256 - 1);
  one_scale(format, bytes, block);
}

static const int8_t uneven_levels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                       1,    13,   25,  38,  53,  69,  89,  113};
static const int8_t doubled_float4[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
static const int8_t signs[] = {-1, 1};

static const GgufFormat formats[] = {
    {"gguf:q4_0", 32, 18, 32, {2, 4, 16}, .zero = 8, .finish = one_scale},
    {"gguf:q4_1", 32, 20, 32, {4, 4, 16}, .has_minima = true, .finish = one_scale},
    {"gguf:q5_0", 32, 22, 32, {6, 4, 16}, {2, 1, 1}, .zero = 16, .finish = one_scale},
    {"gguf:q5_1", 32, 24, 32, {8, 4, 16}, {4, 1, 1}, .has_minima = true, .finish = one_scale},
    {"gguf:q8_0", 32, 34, 32, {2, 8, 32}, .finish = one_scale},
    {"gguf:q8_1", 32, 36, 32, {4, 8, 32}, .finish = one_scale},
    {"gguf:q2_k",
     256,
     84,
     16,
     {16, 2, 32},
     .scale_offset = 80,
     .has_minima = true,
     .finish = q2_k_scales},
    {"gguf:q3_k",
     256,
     110,
     16,
     {32, 2, 32},
     {0, 1, 32},
     .zero = 4,
     .scale_offset = 108,
     .finish = q3_k_scales},
    {"gguf:q4_k", 256, 144, 32, {16, 4, 32}, .has_minima = true, .finish = q4_k_scales},
    {"gguf:q5_k",
     256,
     176,
     32,
     {48, 4, 32},
     {16, 1, 32},
     .has_minima = true,
     .finish = q4_k_scales},
    {"gguf:q6_k",
     256,
     210,
     16,
     {0, 4, 64},
     {128, 2, 32},
     .zero = 32,
     .scale_offset = 208,
     .finish = q6_k_scales},
    {"gguf:q8_k", 256, 292, 256, {4, 8, 32}, .finish = float_scale},
    {"gguf:iq4_nl", 32, 18, 32, {2, 4, 16}, .table = uneven_levels, .finish = one_scale},
    {"gguf:iq4_xs", 256, 136, 32, {8, 4, 16}, .table = uneven_levels, .finish = iq4_xs_scales},
    {"gguf:tq1_0", 256, 54, 256, .scale_offset = 52, .finish = ternary_digits},
    {"gguf:tq2_0", 256, 66, 256, {0, 2, 32}, .zero = 1, .scale_offset = 64, .finish = one_scale},
    {"gguf:mxfp4", 32, 17, 32, {1, 4, 16}, .table = doubled_float4, .finish = power_of_two_scale},
    {"gguf:nvfp4", 64, 36, 16, {4, 4, 8}, .table = doubled_float4, .finish = float8_scales},
    {"gguf:q1_0", 128, 18, 128, {2, 1, 1}, .table = signs, .finish = one_scale},
    {"gguf:q2_0", 64, 18, 64, {2, 2, 1}, .zero = 1, .finish = one_scale},
};

const GgufFormat *gguf_format(const char *name) {
  for (int i = 0; i < COUNT_OF(formats); i++)
    if (!strcmp(name, formats[i].name)) return &formats[i];
  return NULL;
}

void gguf_decode(const GgufFormat *format, const uint8_t *bytes, GgufBlock *block) {
  uint8_t *codes = (uint8_t *)block->levels;
  read_codes(bytes, format->low, format->high, format->elements, codes);
  if (format->table) {
    for (int i = 0; i < format->elements; i++)
      block->levels[i] = format->table[codes[i]];
  } else {
    FOR_EACH_INDEX(i, format->elements)
      codes[i] -= format->zero;
  }
  memset(block->minima, 0, sizeof block->minima);
  format->finish(format, bytes, block);
}
