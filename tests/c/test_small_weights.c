// Products with weights of 16, 8, 4 and 2 bits, and with subnormal ones, against plain loops.
#include "kernel_support.h"

#include "kernels/elementwise/conversion.h"
#include "kernels/matmul/int4/int4_product.h"
#include "kernels/matmul/kernel.h"
#include "kernels/matmul/subnormals.h"

#include <float.h>

static bool has_lone_element(const float *row, int64_t depth) {
  int64_t count = 0;
  for (int64_t k = 0; k < depth; k++)
    count += row[k] != 0;
  return count == 1;
}

// `weights` is [column][term]. The error of a result is relative to the terms of its own sum, plus
// `slack` times the row's elements. An outlier adds no slack if it has others to drown.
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
    const double ordinary = has_lone_element(row, product.depth) ? FLT_MAX : 1;
    for (int64_t k = 0; k < product.depth; k++) {
      const double term = (double)row[k] * weights[column * product.depth + k];
      sum += term;
      size += fabs(term) + slack * fmin(fabsf(row[k]), ordinary);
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

// Then a kernel that rounds the terms to bytes loses nothing.
static void put_on_byte_grid(float *a, int64_t rows, int64_t depth) {
  for (int64_t row = 0; row < rows; row++)
    for (int64_t first = 0; first < depth; first += CHUNK_TERMS) {
      float *terms = a + row * depth + first, largest = 0;
      const int64_t count = min_i64(CHUNK_TERMS, depth - first);
      for (int64_t i = 0; i < count; i++)
        largest = fmaxf(largest, fabsf(terms[i]));
      for (int64_t i = 0; isnormal(largest / 127) && i < count; i++)
        terms[i] = rintf(terms[i] / (largest / 127)) * (largest / 127);
    }
}

// Of the types that scales are stored in, any may be the smallest that holds these.
static float *random_scales(Arena *arena, int64_t count) {
  static const float grids[] = {1, 0x1p7f, 0x1p10f, 0x1p23f};
  const float grid = grids[random_between(0, 3)];
  float *scales = random_floats(arena, count);
  for (int64_t i = 0; i < count; i++)
    scales[i] = rintf((grid == 1 ? fabsf(scales[i]) : scales[i]) * grid) / grid;
  return scales;
}

// Returns the kernel's name.
static const char *check_blocks(Fixture *fixture, int64_t rows, int bits, bool may_round) {
  Arena *arena = fixture->arena;
  const int64_t columns = random_between(1, 70), block = 16 << random_between(0, 2),
                depth = random_between(1, 300), blocks = ceil_div(depth, block);
  uint8_t *values = NEW_BUFFER(arena, uint8_t, columns * depth + 4);
  for (int64_t i = 0; i < columns * depth + 4; i++)
    values[i] = (uint8_t)random_between(0, 255);
  float *zeros = NEW_BUFFER(arena, float, columns *blocks);
  for (int64_t i = 0; i < columns * blocks; i++)
    zeros[i] = (float)random_between(0, (1 << bits) - 1) + (rows % 3 ? 0 : 0.25f);
  const bool is_coded = bits == 4 && random_between(0, 3) == 0;
  const BlockScales scales = {.bits = bits,
                              .block = block,
                              .codebook = is_coded ? random_floats(arena, 16) : NULL,
                              .scales = random_scales(arena, columns * blocks),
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
                        .may_round = may_round,
                        .weights = pack_lasting(fixture->pool, arena, source)};
  if (may_round) put_on_byte_grid((float *)product.a.data, rows, depth);
  const char *name = gemm_kernel_name(&product);
  check_product(fixture, product, weights, 1 << bits);
  return name;
}

static void quantized_blocks_match_their_real_weights(void **state) {
  for (int set = 0; isa_select(set); set++) {
    int floats = 0, rounded = 0;
    for (int round = 0; round < 180; round++) {
      // The plain sets have a stand-in for the dot-product instruction.
      isa_hidden_features = round / 6 % 2    ? CPU_BYTE_DOTS | CPU_NEON_MATRIX
                            : round / 12 % 3 ? 0
                                             : CPU_NEON_MATRIX;
      isa_feigned_features = isa_current() <= ISA_PLAIN ? CPU_AVX_VNNI : 0;
      const char *name =
          check_blocks(*state, random_bool() ? random_between(1, 8) : random_between(9, 70),
                       2 << round % 3, round % 2);
      floats += !strcmp(name, "int4");
      rounded += !strcmp(name, "rounded_int4");
    }
    assert_in_range(floats, 10, 60);
    assert_in_range(rounded, 25, 90);
  }
  isa_hidden_features = isa_feigned_features = 0;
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
