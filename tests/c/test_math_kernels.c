// The elementwise, reducing and converting kernels against plain loops, on every instruction set.
#include "kernel_support.h"
#include "kernels/elementwise/arithmetic.h"
#include "kernels/elementwise/comparison.h"
#include "kernels/elementwise/conversion.h"
#include "kernels/elementwise/quantize.h"
#include "kernels/reduce/reduce.h"

enum { GUARD = 12345 };

// Of every magnitude, with the special values among them.
static float *wild_floats(Arena *arena, int64_t count) {
  static const float special[] = {NAN, INFINITY, -INFINITY, 0,      -0.0f,  1,
                                  -1,  0.5f,     -2.5f,     1e-42f, 0x1p31f};
  float *values = random_floats(arena, count);
  int most = (int)random_between(0, 2), exponents[] = {3, 19, 120};
  for (int64_t i = 0; i < count; i++) {
    values[i] = ldexpf(values[i], (int)random_between(-exponents[most], exponents[most]));
    if (random_between(0, 99) == 0) values[i] = special[random_between(0, COUNT_OF(special) - 1)];
  }
  return values;
}

static double plain_binary(BinaryKind kind, float a, float b) {
  switch (kind) {
  case BINARY_ADD: return a + b;
  case BINARY_SUBTRACT: return a - b;
  case BINARY_MULTIPLY: return a * b;
  case BINARY_DIVIDE: return a / b;
  case BINARY_MINIMUM: return isnan(a) || isnan(b) ? NAN : fminf(a, b);
  case BINARY_MAXIMUM: return isnan(a) || isnan(b) ? NAN : fmaxf(a, b);
  default: return a < 0 ? a * b : a;
  }
}

static void test_binary(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 300; round++, arena_reset(arena)) {
      BinaryKind kind = (BinaryKind)random_between(0, BINARY_LEAKY);
      int64_t rows = random_between(1, 3), columns = random_between(1, 70),
              steps = random_between(1, 3);
      float *x = wild_floats(arena, 210), *y = wild_floats(arena, 210), to[211];
      Operand a = {x, random_between(0, 70), steps & 1}, b = {y, random_between(0, 70), steps >> 1};
      to[rows * columns] = GUARD;
      arithmetic_kernels()->binary(kind, &a, &b, to, rows, columns);
      for (int64_t i = 0; i < rows * columns; i++) {
        int64_t row = i / columns, column = i % columns;
        assert_near(to[i],
                    plain_binary(kind, x[row * a.row_stride + column * a.step],
                                 y[row * b.row_stride + column * b.step]),
                    0);
      }
      assert_near(to[rows * columns], GUARD, 0);
    }
  }
}

// With an alpha of 2 and a beta of 3.
static double plain_unary(UnaryKind kind, double x) {
  static double (*const functions[UNARY_KIND_COUNT])(double) = {
      [UNARY_ABSOLUTE] = fabs,   [UNARY_FLOOR] = floor,      [UNARY_CEILING] = ceil,
      [UNARY_ROUND] = rint,      [UNARY_SQUARE_ROOT] = sqrt, [UNARY_EXP] = exp,
      [UNARY_LOG] = log,         [UNARY_ERF] = erf,          [UNARY_SINE] = sin,
      [UNARY_COSINE] = cos,      [UNARY_ARCSINE] = asin,     [UNARY_ARCCOSINE] = acos,
      [UNARY_ARCTANGENT] = atan, [UNARY_EXPM1] = expm1,      [UNARY_LOG1P] = log1p};
  switch (kind) {
  case UNARY_NEGATE: return -x;
  case UNARY_SIGN: return x > 0 ? 1 : x < 0 ? -1 : x;
  case UNARY_RECIPROCAL: return 1 / x;
  case UNARY_SOFTPLUS: return x > 50 ? x : log1p(exp(x));
  case UNARY_SOFTSIGN: return x / (1 + fabs(x));
  case UNARY_MISH: return x * tanh(log1p(exp(x)));
  case UNARY_ELU: return x < 0 ? 2 * expm1(x) : 3 * x;
  case UNARY_CELU: return x < 0 ? 2 * expm1(x / 2) : x;
  case UNARY_THRESHOLD: return x > 2 ? x : 0;
  default: return functions[kind](x);
  }
}

static void test_unary(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 200 * UNARY_KIND_COUNT; round++, arena_reset(arena)) {
      UnaryKind kind = (UnaryKind)(round % UNARY_KIND_COUNT);
      int64_t count = random_between(0, 99);
      float *x = wild_floats(arena, count), to[100];
      to[count] = GUARD;
      arithmetic_kernels()->unary(kind, 2, 3, x, to, count);
      for (int64_t i = 0; i < count; i++) {
        float expected = (float)plain_unary(kind, x[i]);
        assert_near(to[i], expected,
                    kind <= UNARY_SQUARE_ROOT ? 0 : 1e-6 * fabsf(expected) + 1e-35);
      }
      assert_near(to[count], GUARD, 0);
    }
  }
}

static void assert_folded(FoldKind kind, float actual, const float *x, int64_t count,
                          int64_t stride) {
  double total = kind == FOLD_MAXIMUM   ? -INFINITY
                 : kind == FOLD_MINIMUM ? INFINITY
                                        : kind == FOLD_PRODUCT;
  for (int64_t i = 0; i < count; i++) {
    double term = x[i * stride];
    if (kind >= FOLD_MAXIMUM)
      total = plain_binary(kind == FOLD_MAXIMUM ? BINARY_MAXIMUM : BINARY_MINIMUM, (float)total,
                           (float)term);
    else if (kind == FOLD_PRODUCT)
      total *= term;
    else
      total += kind == FOLD_SUM ? term : kind == FOLD_SQUARES ? term * term : fabs(term);
  }
  assert_near(actual, total, kind >= FOLD_MAXIMUM ? 0 : 1e-5 * (1 + fabs(total)));
}

static void test_folds(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 400; round++, arena_reset(arena)) {
      FoldKind kind = (FoldKind)random_between(0, FOLD_MINIMUM);
      int64_t lines = random_between(1, 40), count = random_between(1, round % 8 ? 20 : 3000);
      float *x = kind >= FOLD_MAXIMUM ? wild_floats(arena, lines * count)
                                      : random_floats(arena, lines * count),
            to[41];
      to[lines] = GUARD;
      reduce_kernels()->rows(kind, x, lines, count, to);
      for (int64_t i = 0; i < lines; i++)
        assert_folded(kind, to[i], x + i * count, count, 1);
      reduce_kernels()->columns(kind, x, count, lines, lines, to);
      for (int64_t i = 0; i < lines; i++)
        assert_folded(kind, to[i], x + i, count, lines);
      assert_near(to[lines], GUARD, 0);
    }
  }
}

static void test_searches(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 2000; round++, arena_reset(arena)) {
      int64_t count = random_between(0, 70), equal = 0, above = 0;
      float *x = wild_floats(arena, 71), value = round % 9 ? x[random_between(0, 70)] : 0,
            sign = random_bool() ? 1 : -1;
      while (equal < count && x[equal] != value && !(isnan(value) && isnan(x[equal])))
        equal++;
      while (above < count && sign * x[above] <= value)
        above++;
      assert_int_equal(reduce_kernels()->find(x, count, value), equal);
      assert_int_equal(reduce_kernels()->find_above(x, count, sign, value), above);
    }
  }
}

static void test_comparisons(void **state) {
  enum { COUNT = 77 };
  float floats[2][COUNT];
  double doubles[2][COUNT];
  int64_t longs[2][COUNT];
  int32_t ints[2][COUNT];
  for (int side = 0; side < 2; side++) {
    for (int i = 0; i < COUNT; i++) {
      doubles[side][i] = floats[side][i] = (float)(ints[side][i] = (int32_t)random_between(-2, 2));
      longs[side][i] = ints[side][i] * ((int64_t)1 << 31);
    }
  }
  for (int set = 0; isa_select(set); set++) {
    const ComparisonKernels *kernels = comparison_kernels();
    for (Relation relation = IS_EQUAL; relation <= IS_AT_MOST; relation++) {
      uint8_t to[5][COUNT];
      kernels->floats(relation, floats[0], floats[1], to[0], COUNT);
      kernels->doubles(relation, doubles[0], doubles[1], to[1], COUNT);
      kernels->int64s(relation, longs[0], longs[1], to[2], COUNT);
      kernels->int32s(relation, ints[0], ints[1], to[3], COUNT);
      kernels->uint64s(relation, longs[0], longs[1], to[4], COUNT);
      for (int i = 0; i < COUNT; i++) {
        for (int type = 0; type < 5; type++) {
          int32_t a = ints[0][i], b = ints[1][i];
          bool less = type == 4 ? (uint32_t)a < (uint32_t)b : a < b;
          assert_int_equal(to[type][i],
                           (relation != IS_EQUAL && less) || (relation != IS_LESS && a == b));
        }
      }
    }
  }
}

static double plain_half(unsigned code, int mantissa_bits) {
  int exponent = (int)(code & 0x7fff) >> mantissa_bits, top = 0x7fff >> mantissa_bits;
  int one = 1 << mantissa_bits, mantissa = (int)code & (one - 1);
  double value =
      ldexp(exponent ? one + mantissa : 2 * mantissa, exponent - top / 2 - mantissa_bits);
  if (exponent == top) value = mantissa ? NAN : INFINITY;
  return code >> 15 ? -value : value;
}

// Each code, the tie between it and the next, and the floats on both sides of that tie.
static void check_half_code(unsigned code, int mantissa_bits) {
  const ConversionKernels *kernels = conversion_kernels();
  uint16_t codes[4] = {code};
  float x[4];
  (mantissa_bits == 10 ? kernels->widen_float16 : kernels->widen_bfloat16)(codes, x, 1);
  assert_near(x[0], plain_half(code, mantissa_bits), 0);
  double next = plain_half(code + 1, mantissa_bits);
  if (isinf(next)) next = 2.0 * x[0] - plain_half(code - 1, mantissa_bits);
  x[1] = (float)((x[0] + next) / 2);
  x[2] = nextafterf(x[1], 0);
  x[3] = nextafterf(x[1], 2 * x[1]);
  (mantissa_bits == 10 ? kernels->narrow_float16 : kernels->narrow_bfloat16)(x, codes, 4);
  assert_near(plain_half(codes[0], mantissa_bits), x[0], 0);
  if (!isfinite(x[0])) return;
  assert_int_equal(codes[1], code + code % 2);
  assert_int_equal(codes[2], code);
  assert_int_equal(codes[3], code + 1);
}

static void test_halves(void **state) {
  for (int set = 0; isa_select(set); set++) {
    for (unsigned code = 0; code <= 0xffff; code++) {
      check_half_code(code, 10);
      check_half_code(code, 7);
    }
  }
}

static void test_integers_from_floats(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 500; round++, arena_reset(arena)) {
      int64_t count = random_between(1, 50);
      float *x = wild_floats(arena, count), scales[50], zeros[50], back[50];
      ByteScale by = {scales, zeros, random_bool(), random_bool()};
      int low = by.is_signed ? -128 : 0;
      for (int64_t i = 0; i < count; i++) {
        scales[i] = (float)random_between(1, 8) / 8;
        zeros[i] = (float)random_between(low, low + 255);
      }
      int32_t integers[50];
      uint8_t bytes[51] = {0}, levels[51] = {0};
      conversion_kernels()->truncate_to_int32(x, integers, count);
      conversion_kernels()->truncate_to_byte(x, bytes, count);
      quantize_kernels()->quantize(&by, x, levels, count);
      quantize_kernels()->dequantize(&by, levels, back, count);
      for (int64_t i = 0; i < count; i++) {
        assert_near(integers[i], isnan(x[i]) ? 0 : plain_clip(truncf(x[i]), INT32_MIN, INT32_MAX),
                    0);
        assert_int_equal(bytes[i], integers[i] & 255);
        float scale = scales[i * by.moving], zero = zeros[i * by.moving];
        int level = isnan(x[i]) ? low : (int)plain_clip(rintf(x[i] / scale) + zero, low, low + 255);
        assert_int_equal(levels[i], level & 255);
        assert_near(back[i], ((float)level - zero) * scale, 0);
      }
      assert_int_equal(bytes[count] | levels[count], 0);
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(test_binary),
                                     cmocka_unit_test(test_unary),
                                     cmocka_unit_test(test_folds),
                                     cmocka_unit_test(test_searches),
                                     cmocka_unit_test(test_comparisons),
                                     cmocka_unit_test(test_halves),
                                     cmocka_unit_test(test_integers_from_floats)};
  return cmocka_run_group_tests(tests, fixture_create, fixture_free);
}
