// Every type can be read as floats, doubles or 64-bit integers, and written from one of those. The
// one in the middle is chosen so that each value is rounded just once.
#include "tensor/convert.h"

#include "base/vectorize.h"
#include "kernels/elementwise/conversion.h"
#include "kernels/elementwise/typed_loops.h"
#include "tensor/codes.h"

#include <math.h>
#include <string.h>

typedef int16_t LooseI16 __attribute__((aligned(1)));
typedef uint16_t LooseU16 __attribute__((aligned(1)));
typedef int32_t LooseI32 __attribute__((aligned(1)));
typedef uint32_t LooseU32 __attribute__((aligned(1)));
typedef int64_t LooseI64 __attribute__((aligned(1)));
typedef uint64_t LooseU64 __attribute__((aligned(1)));
typedef double LooseDouble __attribute__((aligned(1)));

enum { BLOCK = 512 };

#define TYPES_REAL (TYPES_FLOAT | TYPES_SMALL_FLOAT)
// Those with values that a float cannot hold.
#define TYPES_PRECISE (TYPES_INDEX | TYPE_BIT(TYPE_U32) | TYPE_BIT(TYPE_U64) | TYPE_BIT(TYPE_F64))

// At most BLOCK elements. `start` is zero unless the type is packed.
typedef struct {
  ElementType type;
  void *data;
  int64_t start, count;
} Span;

static Span span_at(ElementType type, const void *data, int64_t start, int64_t count) {
  if (type_in(type, TYPES_PACKED)) return (Span){type, (void *)data, start, count};
  return (Span){type, (char *)data + start * type_size(type), 0, count};
}

static int64_t real_to_i64(double x) {
  return x >= 0x1p63 ? INT64_MAX : x >= -0x1p63 ? (int64_t)x : isnan(x) ? 0 : INT64_MIN;
}

// From an integer or boolean type. uint64 keeps its bits.
static void read_integers(const Span *from, LooseI64 *to) {
  const void *data = from->data;
  int64_t count = from->count;
  switch (from->type) {
  case TYPE_BOOL:
    FOR_EACH_INDEX(i, count)
      to[i] = ((const uint8_t *)data)[i] != 0;
    break;
  case TYPE_U8:
    FOR_EACH_INDEX(i, count)
      to[i] = ((const uint8_t *)data)[i];
    break;
  case TYPE_I8:
    FOR_EACH_INDEX(i, count)
      to[i] = (int64_t)((const int8_t *)data)[i];
    break;
  case TYPE_U16:
    FOR_EACH_INDEX(i, count)
      to[i] = ((const LooseU16 *)data)[i];
    break;
  case TYPE_I16:
    FOR_EACH_INDEX(i, count)
      to[i] = ((const LooseI16 *)data)[i];
    break;
  case TYPE_U32:
    FOR_EACH_INDEX(i, count)
      to[i] = ((const LooseU32 *)data)[i];
    break;
  case TYPE_I32:
    FOR_EACH_INDEX(i, count)
      to[i] = ((const LooseI32 *)data)[i];
    break;
  case TYPE_U64:
  case TYPE_I64: memcpy(to, data, count * sizeof *to); break;
  default: {
    int bits = type_bits(from->type);
    int64_t sign = from->type == TYPE_I4 || from->type == TYPE_I2 ? 1 << (bits - 1) : 0;
    for (int64_t i = 0; i < count; i++)
      to[i] = (code_read(data, bits, from->start + i) ^ sign) - sign;
  }
  }
}

static void read_floats(const Span *from, LooseFloat *to) {
  const void *data = from->data;
  int64_t count = from->count;
  switch (from->type) {
  case TYPE_F32: memcpy(to, data, count * sizeof *to); return;
  case TYPE_F16: conversion_kernels()->widen_float16(data, to, count); return;
  case TYPE_BF16: conversion_kernels()->widen_bfloat16(data, to, count); return;
  case TYPE_F64:
    FOR_EACH_INDEX(i, count)
      to[i] = ((const LooseDouble *)data)[i];
    return;
  case TYPE_BOOL:
    FOR_EACH_INDEX(i, count)
      to[i] = (uint8_t)(((const uint8_t *)data)[i] != 0);
    return;
  case TYPE_U8:
    FOR_EACH_INDEX(i, count)
      to[i] = ((const uint8_t *)data)[i];
    return;
  case TYPE_I8:
    FOR_EACH_INDEX(i, count)
      to[i] = ((const int8_t *)data)[i];
    return;
  case TYPE_U16:
    FOR_EACH_INDEX(i, count)
      to[i] = ((const LooseU16 *)data)[i];
    return;
  case TYPE_I16:
    FOR_EACH_INDEX(i, count)
      to[i] = ((const LooseI16 *)data)[i];
    return;
  case TYPE_I32:
    FOR_EACH_INDEX(i, count)
      to[i] = ((const LooseI32 *)data)[i];
    return;
  case TYPE_I64:
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++)
      to[i] = ((const LooseI64 *)data)[i];
    return;
  case TYPE_U64:
    FOR_EACH_INDEX(i, count)
      to[i] = ((const LooseU64 *)data)[i];
    return;
  default: break;
  }
  if (type_in(from->type, TYPES_SMALL_FLOAT)) {
    int bits = type_bits(from->type);
    for (int64_t i = 0; i < count; i++)
      to[i] = small_float_decode(from->type, code_read(data, bits, from->start + i));
    return;
  }
  int64_t integers[BLOCK];
  read_integers(from, integers);
  for (int64_t i = 0; i < count; i++)
    to[i] = integers[i];
}

static void read_doubles(const Span *from, LooseDouble *to) {
  const void *data = from->data;
  int64_t count = from->count;
  if (from->type == TYPE_F64) {
    memcpy(to, data, count * sizeof *to);
  } else if (from->type == TYPE_F32) {
    FOR_EACH_INDEX(i, count)
      to[i] = ((const LooseFloat *)data)[i];
  } else if (from->type == TYPE_U64) {
    FOR_EACH_INDEX(i, count)
      to[i] = ((const LooseU64 *)data)[i];
  } else if (type_in(from->type, TYPES_PRECISE)) {
    int64_t integers[BLOCK];
    read_integers(from, integers);
    FOR_EACH_INDEX(i, count)
      to[i] = integers[i];
  } else {
    float floats[BLOCK];
    read_floats(from, floats);
    FOR_EACH_INDEX(i, count)
      to[i] = floats[i];
  }
}

// Truncates, and sets the last bit if anything was lost. Rounding such a value to a narrower type
// gives what rounding the original would.
static float double_to_odd(double x) {
  float nearest = (float)x;
  if (nearest == x || isnan(x)) return nearest;
  uint32_t bits;
  memcpy(&bits, &nearest, sizeof bits);
  bits = (bits - (fabsf(nearest) > fabs(x))) | 1;
  memcpy(&nearest, &bits, sizeof bits);
  return nearest;
}

static float integer_to_odd(int64_t bits, bool is_signed) {
  bool negative = is_signed && bits < 0;
  uint64_t magnitude = negative ? -(uint64_t)bits : (uint64_t)bits;
  if (magnitude >> 53 && magnitude & 0x7ff) magnitude = (magnitude | 0x800) & ~(uint64_t)0x7ff;
  return double_to_odd(negative ? -(double)magnitude : (double)magnitude);
}

static void read_odd_floats(const Span *from, float *to) {
  if (from->type == TYPE_F64) {
    for (int64_t i = 0; i < from->count; i++)
      to[i] = double_to_odd(((const LooseDouble *)from->data)[i]);
    return;
  }
  int64_t integers[BLOCK];
  read_integers(from, integers);
  for (int64_t i = 0; i < from->count; i++)
    to[i] = integer_to_odd(integers[i], from->type != TYPE_U64);
}

// To an integer or boolean type.
static void write_integers(const LooseI64 *from, const Span *to) {
  void *data = to->data;
  int64_t count = to->count;
  int bits = type_bits(to->type);
  if (to->type == TYPE_BOOL) {
    FOR_EACH_INDEX(i, count)
      ((uint8_t *)data)[i] = from[i] != 0;
    return;
  }
  switch (bits) {
  case 8:
    FOR_EACH_INDEX(i, count)
      ((uint8_t *)data)[i] = from[i];
    break;
  case 16:
    FOR_EACH_INDEX(i, count)
      ((LooseU16 *)data)[i] = from[i];
    break;
  case 32:
    FOR_EACH_INDEX(i, count)
      ((LooseU32 *)data)[i] = from[i];
    break;
  case 64: memcpy(data, from, count * sizeof *from); break;
  default:
    for (int64_t i = 0; i < count; i++)
      code_append(data, bits, to->start + i, from[i]);
  }
}

// To an integer type.
static void write_doubles(const double *from, const Span *to) {
  int64_t integers[BLOCK];
  bool narrow = to->type != TYPE_U32 && type_bits(to->type) <= 32;
  for (int64_t i = 0; i < to->count; i++) {
    double x = from[i];
    if (to->type == TYPE_U64 && x >= 0x1p63)
      integers[i] = (int64_t)(x >= 0x1p64 ? UINT64_MAX : (uint64_t)x);
    else
      integers[i] = narrow ? clamp_i64(real_to_i64(x), INT32_MIN, INT32_MAX) : real_to_i64(x);
  }
  write_integers(integers, to);
}

// To any type but float and double.
static void write_floats(const LooseFloat *from, const Span *to, Rounding rounding) {
  void *data = to->data;
  int64_t count = to->count;
  switch (to->type) {
  case TYPE_F16: conversion_kernels()->narrow_float16(from, data, count); return;
  case TYPE_BF16: conversion_kernels()->narrow_bfloat16(from, data, count); return;
  case TYPE_BOOL:
    FOR_EACH_INDEX(i, count)
      ((uint8_t *)data)[i] = from[i] != 0;
    return;
  case TYPE_U8:
  case TYPE_I8: conversion_kernels()->truncate_to_byte(from, data, count); return;

  case TYPE_I32: conversion_kernels()->truncate_to_int32(from, data, count); return;
  case TYPE_I64:
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++)
      ((LooseI64 *)data)[i] = fabsf(from[i]) < 0x1p63f ? (int64_t)from[i] : real_to_i64(from[i]);
    return;
  default: break;
  }
  if (type_in(to->type, TYPES_SMALL_FLOAT)) {
    int bits = type_bits(to->type);
    for (int64_t i = 0; i < count; i++)
      code_append(data, bits, to->start + i, small_float_encode(to->type, from[i], rounding));
    return;
  }
  double doubles[BLOCK];
  FOR_EACH_INDEX(i, count)
    doubles[i] = from[i];
  write_doubles(doubles, to);
}

static void convert_block(const Span *from, const Span *to, Rounding rounding) {
  union {
    float floats[BLOCK];
    double doubles[BLOCK];
    int64_t integers[BLOCK];
  } middle;
  if (to->type == TYPE_F32) {
    read_floats(from, to->data);
  } else if (to->type == TYPE_F64) {
    read_doubles(from, to->data);
  } else if (from->type == TYPE_F32) {
    write_floats(from->data, to, rounding);
  } else if (!type_in(from->type, TYPES_REAL) && !type_in(to->type, TYPES_REAL)) {
    if (type_bits(from->type) == 64) {
      write_integers(from->data, to);
    } else if (type_bits(to->type) == 64) {
      read_integers(from, to->data);
    } else {
      read_integers(from, middle.integers);
      write_integers(middle.integers, to);
    }
  } else if (!type_in(from->type, TYPES_PRECISE)) {
    read_floats(from, middle.floats);
    write_floats(middle.floats, to, rounding);
  } else if (type_in(to->type, TYPES_REAL)) {
    read_odd_floats(from, middle.floats);
    write_floats(middle.floats, to, rounding);
  } else {
    read_doubles(from, middle.doubles);
    write_doubles(middle.doubles, to);
  }
}

// An integer or an IEEE float is true if it has any bit but the float's sign.
static void write_truths(const Span *from, uint8_t *to) {
  const uint64_t sign =
      type_in(from->type, TYPES_FLOAT) ? UINT64_C(1) << (type_bits(from->type) - 1) : 0;
  typed_loops()->test_bits[width_index(type_size(from->type))](from->data, ~sign, to, from->count);
}

void convert_rounding(ElementType from, const void *source, int64_t source_start, ElementType to,
                      void *target, int64_t target_start, int64_t count, Rounding rounding) {
  bool copies = from == to && !type_in(from, TYPES_PACKED);
  bool tests = to == TYPE_BOOL && type_in(from, TYPES_NUMBER);
  for (int64_t done = 0, step = copies || tests ? count : BLOCK; done < count; done += step) {
    int64_t part = min_i64(step, count - done);
    Span from_span = span_at(from, source, source_start + done, part);
    Span to_span = span_at(to, target, target_start + done, part);
    if (copies)
      memmove(to_span.data, from_span.data, part * type_size(to));
    else if (tests)
      write_truths(&from_span, to_span.data);
    else
      convert_block(&from_span, &to_span, rounding);
  }
}

void convert_elements(ElementType from, const void *source, int64_t source_start, ElementType to,
                      void *target, int64_t target_start, int64_t count) {
  convert_rounding(from, source, source_start, to, target, target_start, count, (Rounding){0});
}

const Tensor *tensor_as(Arena *arena, const Tensor *tensor, ElementType type) {
  if (tensor->type == type) return tensor;
  Tensor *copy = tensor_new(arena, type, tensor->rank, tensor->dims);
  convert_elements(tensor->type, tensor->data, 0, type, copy->data, 0, tensor->count);
  return copy;
}

int64_t tensor_integer_at(const Tensor *tensor, int64_t index) {
  if (tensor->type == TYPE_I64) return ((const LooseI64 *)tensor->data)[index];
  if (tensor->type == TYPE_I32) return ((const LooseI32 *)tensor->data)[index];
  int64_t value = 0;
  convert_elements(tensor->type, tensor->data, index, TYPE_I64, &value, 0, 1);
  return value;
}

double tensor_real_at(const Tensor *tensor, int64_t index) {
  if (tensor->type == TYPE_F32) return ((const LooseFloat *)tensor->data)[index];
  double value = 0;
  convert_elements(tensor->type, tensor->data, index, TYPE_F64, &value, 0, 1);
  return value;
}
