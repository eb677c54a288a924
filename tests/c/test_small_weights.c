// Products with weights of 16, 8, 4 and 2 bits, and with subnormal ones, against plain loops.
#include "kernel_support.h"

#include "kernels/elementwise/conversion.h"
#include "kernels/matmul/int4/int4_product.h"
#include "kernels/matmul/subnormals.h"

#include <float.h>

// `weights` is [column][term]. The error of a result is relative to the terms of its own sum, plus
// `slack` times the row's elements.
static void check_product(Fixture *fixture, Gemm product, const float *weights, double slack) {
  Arena *arena = fixture->arena;
  const int64_t groups = max_i64(product.groups, 1), columns = groups * product.columns;
  const float *a = product.a.data, *c = product.c = random_floats(arena, product.rows * columns);
  product.c_stride = columns;
  if (random_bool())
    product.epilogue = (Epilogue){.bias = random_floats(arena, columns),
                                  .residual = random_floats(arena, product.rows * columns),
                                  .residual_stride = columns,
                                  .residual_last = random_bool(),
                                  .activation = {ACTIVATION_LEAKY_RELU, 0.5f}};
  gemm(random_bool() ? fixture->pool : NULL, arena, &product);
  const Epilogue epilogue = product.epilogue;
  for (int64_t i = 0; i < product.rows * columns; i++) {
    const int64_t column = i % columns;
    const float *row = a + (i / columns * groups + column / product.columns) * product.depth;
    double sum = epilogue.bias ? epilogue.bias[column] : 0, size = epilogue.bias ? 2 : 0;
    for (int64_t k = 0; k < product.depth; k++) {
      const double term = (double)row[k] * weights[column * product.depth + k];
      sum += term;
      size += fabs(term) + slack * fmin(fabsf(row[k]), 1);
    }
    const double residual = epilogue.residual ? epilogue.residual[i] : 0;
    assert_near(c[i],
                epilogue.residual_last ? plain_activation(epilogue.activation, sum) + residual
                                       : plain_activation(epilogue.activation, sum + residual),
                4e-6 * size + 1e-42);
  }
  arena_reset(arena);
}

// Some rows have one odd element, and some are odd throughout.
static MatrixView odd_rows(Arena *arena, int64_t rows, int64_t depth) {
  static const float outliers[] = {NAN, INFINITY, -1e36f, 1e7f}, factors[] = {1e30f, 1e-39f, 0};
  float *a = random_floats(arena, rows * depth);
  float *row = a + random_between(0, rows - 1) * depth;
  const int64_t form = random_between(-10, COUNT_OF(outliers) + COUNT_OF(factors) - 1);
  if (form >= 0 && form < COUNT_OF(outliers)) row[random_between(0, depth - 1)] = outliers[form];
  for (int64_t k = 0; form >= COUNT_OF(outliers) && k < depth; k++)
    row[k] *= factors[form - COUNT_OF(outliers)];
  return (MatrixView){a, depth, 1};
}

static void halves_stay_small_and_give_the_sums_of_floats(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  for (int set = 0; isa_select(set); set++)
    for (int round = 0; round < 20; round++) {
      const OperandType type = round % 2 ? OPERAND_F16 : OPERAND_BF16;
      const int64_t rows = round < 16 ? round / 2 + 1 : random_between(17, 30),
                    groups = round % 5 ? 1 : 2, depth = random_between(200, 600),
                    columns = 66000 / depth + random_between(1, 40),
                    count = groups * columns * depth;
      const bool by_rows = groups == 1 && random_bool();
      float *weights = random_floats(arena, count);
      // One element in, so that it is not aligned for vectors.
      uint16_t *rounded = NEW_BUFFER(arena, uint16_t, count),
               *stored = NEW_BUFFER(arena, uint16_t, count + 1) + 1;
      const ConversionKernels *kernels = conversion_kernels();
      (round % 2 ? kernels->narrow_float16 : kernels->narrow_bfloat16)(weights, rounded, count);
      (round % 2 ? kernels->widen_float16 : kernels->widen_bfloat16)(rounded, weights, count);
      for (int64_t i = 0; i < count; i++)
        stored[by_rows ? i % depth * columns + i / depth : i] = rounded[i];
      WeightSource source = matrix_source(
          type, (MatrixView){stored, by_rows ? columns : 1, by_rows ? 1 : depth}, depth, columns);
      source.groups = groups;
      const Gemm product = {.rows = rows,
                            .columns = columns,
                            .depth = depth,
                            .groups = groups,
                            .a = odd_rows(arena, rows, groups * depth),
                            .weights = pack_lasting(((Fixture *)*state)->pool, arena, source)};
      assert_int_equal(product.weights->sizes[0], 2 * groups * gemm_packed_size(depth, columns));
      if (isa_current() != ISA_AVX2)
        assert_string_equal(gemm_kernel_name(&product), rows <= 16 ? "half" : "expanded_half");
      check_product(*state, product, weights, 0);
    }
}

static void check_blocks(Fixture *fixture, int64_t rows, int bits, int *row_products) {
  Arena *arena = fixture->arena;
  const int64_t columns = random_between(1, 70), block = 16 << random_between(0, 2),
                depth = random_between(1, 300), blocks = ceil_div(depth, block);
  uint8_t *values = NEW_BUFFER(arena, uint8_t, columns * depth + 4);
  for (int64_t i = 0; i < columns * depth + 4; i++)
    values[i] = (uint8_t)random_between(0, 255);
  float *zeros = NEW_BUFFER(arena, float, columns *blocks);
  for (int64_t i = 0; i < columns * blocks; i++)
    zeros[i] = (float)random_between(0, (1 << bits) - 1);
  const bool is_coded = bits == 4 && random_between(0, 3) == 0;
  const BlockScales scales = {.bits = bits,
                              .block = block,
                              .codebook = is_coded ? random_floats(arena, 16) : NULL,
                              .scales = random_floats(arena, columns * blocks),
                              .zeros = !is_coded && random_bool() ? zeros : NULL,
                              .column_stride = blocks,
                              .block_stride = 1,
                              .zero = (float)(1 << (bits - 1))};
  float *weights = NEW_BUFFER(arena, float, columns *depth);
  for (int64_t i = 0; i < columns * depth; i++) {
    const int64_t entry = i / depth * blocks + i % depth / block;
    const unsigned value = packed_value(values, bits, i);
    weights[i] = scales.scales[entry] *
                 (is_coded ? scales.codebook[value]
                           : (float)value - (scales.zeros ? zeros[entry] : scales.zero));
  }
  WeightSource source = matrix_source(OPERAND_INT4, (MatrixView){values, 1, depth}, depth, columns);
  source.blocks = &scales;
  const Gemm product = {.rows = rows,
                        .columns = columns,
                        .depth = depth,
                        .a = odd_rows(arena, rows, depth),
                        .weights = pack_lasting(fixture->pool, arena, source)};
  *row_products += !strcmp(gemm_kernel_name(&product), "int4_row");
  check_product(fixture, product, weights, 1 << bits);
}

static void quantized_blocks_match_their_real_weights(void **state) {
  for (int set = 0; isa_select(set); set++) {
    int row_products = 0;
    for (int round = 0; round < 90; round++)
      check_blocks(*state, round % 4 ? random_between(1, 3) : random_between(4, 20), 2 << round % 3,
                   &row_products);
    assert_in_range(row_products, 15, 45);
  }
}

static void subnormals_become_zeros_unless_all_weights_are_tiny(void **state) {
  Fixture *fixture = *state;
  static const float kept[] = {FLT_MIN, -FLT_MIN, 0, 1, -FLT_MAX},
                     flushed[] = {FLT_TRUE_MIN, -FLT_TRUE_MIN, FLT_MIN - FLT_TRUE_MIN};
  for (int set = 0; isa_select(set); set++)
    for (int round = 0; round < 30; round++) {
      const int64_t count = random_between(1, 3000), at = random_between(0, count - 1);
      float *weights = NEW_BUFFER(fixture->arena, float, count + 1);
      for (int64_t i = 0; i < count; i++)
        weights[i] = kept[i % COUNT_OF(kept)];
      weights[count] = weights[at] = flushed[round % COUNT_OF(flushed)];
      assert_true(settle_weights(fixture->pool, weights, count, false));
      assert_true(weights[at] == weights[count]);
      assert_true(settle_weights(fixture->pool, weights, count, true));
      for (int64_t i = 0; i < count; i++)
        assert_true(weights[i] == (i == at ? 0 : kept[i % COUNT_OF(kept)]));
      assert_true(weights[count] != 0);
      weights[at] = round % 2 ? NAN : -INFINITY;
      assert_false(settle_weights(fixture->pool, weights, count, true));
    }
  assert_false(has_ordinary_weight((const float[]){1e-40f, 0, -0x1.fp-101f}, 3, 4));
  assert_true(has_ordinary_weight((const float[]){1e-40f, 0, -0x1p-100f}, 3, 4));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(halves_stay_small_and_give_the_sums_of_floats),
      cmocka_unit_test(quantized_blocks_match_their_real_weights),
      cmocka_unit_test(subnormals_become_zeros_unless_all_weights_are_tiny)};
  return cmocka_run_group_tests(tests, fixture_create, fixture_free);
}
