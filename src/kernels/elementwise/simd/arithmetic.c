#include "kernels/elementwise/arithmetic.h"
#include "kernels/vector/compare.h"
#include "kernels/vector/vector_math.h"

#include <math.h>

INLINE Vec combine(BinaryKind kind, Vec a, Vec b) {
  switch (kind) {
  case BINARY_ADD: return a + b;
  case BINARY_SUBTRACT: return a - b;
  case BINARY_MULTIPLY: return a * b;
  case BINARY_DIVIDE: return a / b;
  case BINARY_MINIMUM: return vec_minimum(a, b);
  case BINARY_MAXIMUM: return vec_maximum(a, b);
  default: return vec_select(a < 0.0f, a * b, a);
  }
}

INLINE void combine_row(BinaryKind kind, const float *a, bool a_moves, const float *b, bool b_moves,
                        float *to, int64_t count) {
  Vec x = vec_splat(*a), y = vec_splat(*b);
  int64_t i = 0;
  for (; i + 2 * LANES <= count; i += 2 * LANES) {
    Vec first = combine(kind, a_moves ? vec_load(a + i) : x, b_moves ? vec_load(b + i) : y);
    Vec second =
        combine(kind, a_moves ? vec_load(a + i + LANES) : x, b_moves ? vec_load(b + i + LANES) : y);
    vec_store(to + i, first);
    vec_store(to + i + LANES, second);
  }
  for (; i < count; i += LANES) {
    if (a_moves) x = vec_load_up_to(a + i, count - i);
    if (b_moves) y = vec_load_up_to(b + i, count - i);
    vec_store_up_to(to + i, combine(kind, x, y), count - i);
  }
}

INLINE void combine_rows(BinaryKind kind, Operand a, Operand b, float *to, int64_t rows,
                         int64_t columns) {
  for (int64_t row = 0; row < rows; row++, to += columns) {
    const float *x = (const float *)a.data + row * a.row_stride;
    const float *y = (const float *)b.data + row * b.row_stride;
    if (!a.step)
      combine_row(kind, x, false, y, true, to, columns);
    else if (!b.step)
      combine_row(kind, x, true, y, false, to, columns);
    else
      combine_row(kind, x, true, y, true, to, columns);
  }
}

static void binary(BinaryKind kind, const Operand *a, const Operand *b, float *to, int64_t rows,
                   int64_t columns) {
  switch (kind) {
  case BINARY_ADD: combine_rows(BINARY_ADD, *a, *b, to, rows, columns); break;
  case BINARY_SUBTRACT: combine_rows(BINARY_SUBTRACT, *a, *b, to, rows, columns); break;
  case BINARY_MULTIPLY: combine_rows(BINARY_MULTIPLY, *a, *b, to, rows, columns); break;
  case BINARY_DIVIDE: combine_rows(BINARY_DIVIDE, *a, *b, to, rows, columns); break;
  case BINARY_MINIMUM: combine_rows(BINARY_MINIMUM, *a, *b, to, rows, columns); break;
  case BINARY_MAXIMUM: combine_rows(BINARY_MAXIMUM, *a, *b, to, rows, columns); break;
  case BINARY_LEAKY: combine_rows(BINARY_LEAKY, *a, *b, to, rows, columns); break;
  }
}

INLINE Vec round_to_even(Vec x) {
  Vec magnitude = vec_abs(x);
  return vec_copy_sign(vec_select(magnitude < 0x1p23f, magnitude + 0x1p23f - 0x1p23f, x), x);
}

INLINE Vec round_down(Vec x) {
  Vec nearest = round_to_even(x);
  return nearest - vec_keep(nearest > x, vec_splat(1));
}

// log((1 + s) / (1 - s)) for |s| <= 1/3, by its series.
INLINE Vec log_of_ratio(Vec s) {
  static const float series[] = {2.0f / 13, 2.0f / 11, 2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3, 2};
  return s * vec_polynomial(s * s, series, COUNT_OF(series));
}

INLINE Vec logarithm(Vec x) {
  enum { HALF_ROOT_OF_TWO = 0x3f3504f3 };
  VecInt subnormal = x < 0x1p-126f;
  VecBits bits = (VecBits)vec_select(subnormal, x * 0x1p23f, x) - (uint32_t)HALF_ROOT_OF_TWO;
  Vec exponent = vec_from_int(((VecInt)bits >> 23) - (subnormal & 23));
  Vec mantissa = (Vec)((bits & 0x7fffff) + (uint32_t)HALF_ROOT_OF_TWO);
  Vec y = vec_fma(exponent, vec_splat(0.693147181f),
                  log_of_ratio((mantissa - 1.0f) / (mantissa + 1.0f)));
  y = vec_select(x == 0.0f, vec_splat(-INFINITY), vec_select(x == INFINITY, x, y));
  return (Vec)((VecInt)y | ~(x >= 0.0f));
}

// Near zero the series needs no sum with 1, which would round x.
INLINE Vec logarithm_of_one_plus(Vec x) {
  return vec_select(
      vec_abs(x) < 0x1p-25f, x,
      vec_select(vec_abs(x) < 0.5f, log_of_ratio(x / (x + 2.0f)), logarithm(x + 1.0f)));
}

// For a positive x it is exp(x) * (1 - exp(-x)), in which nothing cancels either.
INLINE Vec exponential_minus_one(Vec x) {
  Vec below = vec_expm1_negative(-vec_abs(x));
  return vec_copy_sign(vec_select(x > 0.0f, below * vec_exp(x), below), x);
}

// x = (n - phase) * pi + r, where sin(r) is the result up to its sign. Doubles keep r accurate.
INLINE Vec sine(Vec x, bool cosine) {
  static const float series[] = {
      1.0f / 6227020800, -1.0f / 39916800, 1.0f / 362880, -1.0f / 5040, 1.0f / 120, -1.0f / 6, 1};
  Vec rounded = vec_fma(x, vec_splat((float)M_1_PI), vec_splat(cosine ? 0.5f : 0)) + 0x1.8p23f;
  Vec turns = rounded - 0x1.8p23f - (cosine ? 0.5f : 0);
  VecDouble reduced =
      __builtin_convertvector(x, VecDouble) - __builtin_convertvector(turns, VecDouble) * M_PI;
  Vec r = __builtin_convertvector(reduced, Vec);
  return (Vec)((VecBits)(r * vec_polynomial(r * r, series, COUNT_OF(series))) ^ (VecBits)rounded
                                                                                    << 31);
}

// The angle of the point (x, y) for x >= 0, from that to the nearest multiple of 45 degrees.
INLINE Vec angle_of(Vec x, Vec y) {
  static const float series[] = {-1.0f / 15, 1.0f / 13, -1.0f / 11, 1.0f / 9,
                                 -1.0f / 7,  1.0f / 5,  -1.0f / 3,  1};
  Vec up = vec_abs(y);
  VecInt flat = up < 0.414213562f * x, steep = x < 0.414213562f * up;
  Vec t = vec_select(flat, up, vec_select(steep, -x, up - x)) /
          vec_select(flat, x, vec_select(steep, up, up + x));
  Vec nearest =
      vec_keep(~flat, vec_select(steep, vec_splat((float)M_PI_2), vec_splat((float)M_PI_4)));
  return vec_copy_sign(vec_fma(t, vec_polynomial(t * t, series, COUNT_OF(series)), nearest), y);
}

INLINE Vec softplus(Vec x) {
  Vec small = vec_exp(-vec_abs(x));
  return vec_max(vec_zero(), x) + log_of_ratio(small / (small + 2.0f));
}

// tanh(log(1 + e)) is n / (n + 2) with n = e * (e + 2).
INLINE Vec mish(Vec x) {
  Vec e = vec_exp_bounded(vec_min(vec_splat(20), x)), n = e * (e + 2.0f);
  return x * (n / (n + 2.0f));
}

INLINE Vec transform(UnaryKind kind, Vec x, float alpha, float beta) {
  switch (kind) {
  case UNARY_NEGATE: return -x;
  case UNARY_ABSOLUTE: return vec_abs(x);
  case UNARY_SIGN: return vec_select(vec_abs(x) > 0.0f, vec_copy_sign(vec_splat(1), x), vec_abs(x));
  case UNARY_FLOOR: return round_down(x);
  case UNARY_CEILING: return -round_down(-x);
  case UNARY_ROUND: return round_to_even(x);
  case UNARY_RECIPROCAL: return 1.0f / x;
  case UNARY_SQUARE_ROOT: return vec_sqrt(x);
  case UNARY_EXP: return vec_exp(x);
  case UNARY_EXPM1: return exponential_minus_one(x);
  case UNARY_LOG: return logarithm(x);
  case UNARY_LOG1P: return logarithm_of_one_plus(x);
  case UNARY_ERF: return vec_erf(x);
  case UNARY_SINE: return sine(x, false);
  case UNARY_COSINE: return sine(x, true);
  case UNARY_ARCSINE: return angle_of(vec_sqrt((1.0f - x) * (1.0f + x)), x);
  case UNARY_ARCCOSINE: return 2.0f * angle_of(vec_sqrt(1.0f + x), vec_sqrt(1.0f - x));
  case UNARY_ARCTANGENT: return angle_of(vec_splat(1), x);
  case UNARY_SOFTPLUS: return softplus(x);
  case UNARY_SOFTSIGN: return x / (1.0f + vec_abs(x));
  case UNARY_MISH: return mish(x);
  case UNARY_ELU: return vec_select(x < 0.0f, alpha * vec_expm1_negative(-vec_abs(x)), beta * x);
  case UNARY_CELU: return vec_select(x < 0.0f, alpha * vec_expm1_negative(-vec_abs(x) / alpha), x);
  default: return vec_keep(x > alpha, x);
  }
}

typedef struct {
  const float *from;
  float *to;
  int64_t count;
  float alpha, beta;
} Row;

INLINE void transform_row(UnaryKind kind, Row row) {
  for (int64_t i = 0; i < row.count; i += LANES) {
    Vec y = transform(kind, vec_load_up_to(row.from + i, row.count - i), row.alpha, row.beta);
    vec_store_up_to(row.to + i, y, row.count - i);
  }
}

// Beyond this many radians a float no longer counts the turns well enough.
static bool has_huge_angle(Row row) {
  VecInt huge = {0};
  for (int64_t i = 0; i < row.count; i += LANES)
    huge |= vec_abs(vec_load_up_to(row.from + i, row.count - i)) > 1e6f;
  return vec_lane_bits(huge) != 0;
}

static void unary(UnaryKind kind, float alpha, float beta, const float *from, float *to,
                  int64_t count) {
  Row row = {from, to, count, alpha, beta};
  if ((kind == UNARY_SINE || kind == UNARY_COSINE) && has_huge_angle(row)) {
    for (int64_t i = 0; i < count; i++)
      to[i] = kind == UNARY_SINE ? sinf(from[i]) : cosf(from[i]);
    return;
  }
  switch (kind) {
  case UNARY_NEGATE: transform_row(UNARY_NEGATE, row); break;
  case UNARY_ABSOLUTE: transform_row(UNARY_ABSOLUTE, row); break;
  case UNARY_SIGN: transform_row(UNARY_SIGN, row); break;
  case UNARY_FLOOR: transform_row(UNARY_FLOOR, row); break;
  case UNARY_CEILING: transform_row(UNARY_CEILING, row); break;
  case UNARY_ROUND: transform_row(UNARY_ROUND, row); break;
  case UNARY_RECIPROCAL: transform_row(UNARY_RECIPROCAL, row); break;
  case UNARY_SQUARE_ROOT: transform_row(UNARY_SQUARE_ROOT, row); break;
  case UNARY_EXP: transform_row(UNARY_EXP, row); break;
  case UNARY_EXPM1: transform_row(UNARY_EXPM1, row); break;
  case UNARY_LOG: transform_row(UNARY_LOG, row); break;
  case UNARY_LOG1P: transform_row(UNARY_LOG1P, row); break;
  case UNARY_ERF: transform_row(UNARY_ERF, row); break;
  case UNARY_SINE: transform_row(UNARY_SINE, row); break;
  case UNARY_COSINE: transform_row(UNARY_COSINE, row); break;
  case UNARY_ARCSINE: transform_row(UNARY_ARCSINE, row); break;
  case UNARY_ARCCOSINE: transform_row(UNARY_ARCCOSINE, row); break;
  case UNARY_ARCTANGENT: transform_row(UNARY_ARCTANGENT, row); break;
  case UNARY_SOFTPLUS: transform_row(UNARY_SOFTPLUS, row); break;
  case UNARY_SOFTSIGN: transform_row(UNARY_SOFTSIGN, row); break;
  case UNARY_MISH: transform_row(UNARY_MISH, row); break;
  case UNARY_ELU: transform_row(UNARY_ELU, row); break;
  case UNARY_CELU: transform_row(UNARY_CELU, row); break;
  default: transform_row(UNARY_THRESHOLD, row);
  }
}

const ArithmeticKernels KERNELS(arithmetic_kernels) = {.binary = binary, .unary = unary};
