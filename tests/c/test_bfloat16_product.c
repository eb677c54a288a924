// Products and convolutions that round to bfloat16, against plain loops on operands that are
// rounded here. They run on the models of the instructions, and on the processor's if GIMBAL_ISA
// asks.
#include "convolution_support.h"

// Moves `index` on to the next set and way that there is.
static bool select_instructions(int *index) {
  static const struct {
    CpuFeatures feature;
    bool is_modelled;
  } ways[] = {{CPU_AMX}, {CPU_AMX, HAS_MODELS}, {CPU_AVX512_BF16}, {CPU_AVX512_BF16, HAS_MODELS}};
  for (; isa_select(*index / COUNT_OF(ways)); ++*index) {
    const CpuFeatures feature = ways[*index % COUNT_OF(ways)].feature;
    isa_hidden_features = (CPU_AMX | CPU_AVX512_BF16) & ~feature;
    isa_feigned_features = ways[*index % COUNT_OF(ways)].is_modelled ? feature : 0;
    if (isa_features() & feature) return true;
  }
  isa_hidden_features = isa_feigned_features = 0;
  return false;
}

// To eight significant bits, with ties to even.
static double rounded(float x) {
  if (!isfinite(x)) return x;
  int exponent;
  const double fraction = frexpf(x, &exponent), result = ldexp(rint(fraction * 256), exponent - 8);
  return fabsf(x) < FLT_MIN ? 0 : fabs(result) > FLT_MAX ? x * INFINITY : result;
}

static double *rounded_copy(Arena *arena, const float *values, int64_t count) {
  double *copy = NEW_BUFFER(arena, double, count);
  for (int64_t i = 0; i < count; i++)
    copy[i] = rounded(values[i]);
  return copy;
}

// `size` is the sum of the terms' magnitudes.
static void check_result(float result, double sum, double size, const Epilogue *epilogue,
                         int64_t at) {
  if (isinf(sum) && epilogue->activation.kind > ACTIVATION_LEAKY_RELU) return;
  if (epilogue->bias) sum += epilogue->bias[at % epilogue->residual_stride];
  const double residual = epilogue->residual ? epilogue->residual[at] : 0;
  assert_near(result,
              epilogue->residual_last ? plain_activation(epilogue->activation, sum) + residual
                                      : plain_activation(epilogue->activation, sum + residual),
              2e-6 * (size + 2));
}

static void check_product(Fixture *fixture, int64_t rows, int64_t depth, int64_t columns) {
  Arena *arena = fixture->arena;
  float *a = random_floats(arena, rows * depth), *b = random_floats(arena, depth * columns);
  if (random_bool()) make_odd(random_bool() ? a : b, min_i64(rows, columns) * depth);
  const bool transposed = random_bool();
  const MatrixView view = {b, transposed ? 1 : columns, transposed ? depth : 1};
  WeightSource source = matrix_source(OPERAND_F32, view, depth, columns);
  source.rounds = true;
  float *c = guarded_copy(arena, random_floats(arena, rows * columns), rows * columns);
  const Gemm product = {.rows = rows,
                        .columns = columns,
                        .depth = depth,
                        .a = {a, depth, 1},
                        .weights = pack_lasting(fixture->pool, arena, source),
                        .c = c,
                        .c_stride = columns,
                        .epilogue = random_epilogue(arena, columns, rows * columns)};
  assert_string_equal(gemm_kernel_name(&product),
                      isa_features() & CPU_AMX ? "amx_bfloat16" : "bfloat16");
  gemm(random_bool() ? fixture->pool : NULL, arena, &product);
  assert_true(c[rows * columns] == 7);
  const double *left = rounded_copy(arena, a, rows * depth),
               *right = rounded_copy(arena, b, depth * columns);
  for (int64_t at = 0; at < rows * columns; at++) {
    double sum = 0, size = 0;
    for (int64_t k = 0; k < depth; k++) {
      const double term = left[at / columns * depth + k] *
                          right[k * view.row_stride + at % columns * view.column_stride];
      sum += term;
      size += fabs(term);
    }
    check_result(c[at], sum, size, &product.epilogue, at);
  }
  arena_reset(arena);
}

static void products_are_those_of_the_rounded_operands(void **state) {
  for (int set = 0; select_instructions(&set); set++) {
    for (int round = 0; round < 40; round++)
      check_product(*state, random_between(1, round % 2 ? 9 : 70),
                    round % 4 ? random_between(1, 130) : 32 * random_between(1, 3),
                    random_between(1, 100));
    check_product(*state, 300, 20, 33);
    check_product(*state, 3, 700, 200);
  }
}

// Terms of 2^-127 would give 2^-7 each, if they counted.
static void subnormal_operands_are_zeros(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  static const float a[] = {0x1p-127f, 0x1p120f, 0x1p-120f}, b[] = {0x1p120f, 0x1p-127f, 0x1p121f};
  for (int set = 0; select_instructions(&set); set++) {
    WeightSource source = matrix_source(OPERAND_F32, (MatrixView){b, 1, 3}, 3, 1);
    source.rounds = true;
    float c = 0;
    gemm(NULL, arena,
         &(Gemm){.rows = 1,
                 .columns = 1,
                 .depth = 3,
                 .a = {a, 3, 1},
                 .weights = pack_lasting(NULL, arena, source),
                 .c = &c,
                 .c_stride = 1});
    assert_near(c, 2, 0);
  }
}

static void check_convolution(Fixture *fixture, ConvolutionShape shape, FilterPlan plan) {
  Arena *arena = fixture->arena;
  const Sizes sizes = sizes_of(&shape);
  const float *weights = random_floats(arena, sizes.weight_count);
  const Packed packed = pack_filter(LASTING(NULL, arena), &shape, plan, OPERAND_F32, weights);
  const Convolution job = {.shape = shape,
                           .filter = filter_of(&shape, &packed),
                           .input = random_floats(arena, sizes.input_count),
                           .output = random_floats(arena, sizes.output_count),
                           .planar_input = random_bool(),
                           .planar_output = random_bool(),
                           .epilogue = {.bias = random_floats(arena, shape.output_channels)}};
  convolve(random_bool() ? fixture->pool : NULL, arena, &job);
  double *input = NEW_BUFFER(arena, double, sizes.input_count);
  for (int64_t i = 0; i < sizes.input_count; i++)
    input[i] =
        rounded(job.input[place(i, shape.input_channels, sizes.input_pixels, job.planar_input)]);
  const double *sums =
      plain_sums(arena, &shape, input, rounded_copy(arena, weights, sizes.weight_count));
  for (int64_t i = 0; i < sizes.output_count; i++)
    assert_near(job.output[place(i, shape.output_channels, sizes.output_pixels, job.planar_output)],
                sums[i] + job.epilogue.bias[i / sizes.output_pixels % shape.output_channels], 2e-5);
  arena_reset(arena);
}

static WindowAxis small_axis(void) {
  return fitted_axis(random_between(3, 6), random_between(1, 3), random_between(1, 2),
                     random_between(1, 2));
}

static void convolutions_are_those_of_the_rounded_operands(void **state) {
  for (int set = 0; select_instructions(&set); set++) {
    int checked = 0;
    for (int round = 0; round < 16; round++) {
      const int64_t groups = random_between(1, 2);
      const ConvolutionShape shape = {.window = {2, {small_axis(), small_axis()}},
                                      .batch = 1,
                                      .groups = groups,
                                      .input_channels = groups * random_between(16, 50),
                                      .output_channels = groups * random_between(30, 50)};
      const FilterPlan plan = plan_with_rounding(&shape, plan_filter(&shape, random_bool()));
      if (plan.rounds) check_convolution(*state, shape, plan);
      checked += plan.rounds;
    }
    assert_in_range(checked, 3, 16);
  }
}

static bool is_rounded(int64_t inputs, int64_t outputs, int64_t groups, bool transposed) {
  const WindowAxis axis = {.input = 9, .output = 9, .kernel = 1, .stride = 1, .dilation = 1};
  const ConvolutionShape shape = {.window = {2, {axis, axis}},
                                  .batch = 1,
                                  .groups = groups,
                                  .input_channels = inputs,
                                  .output_channels = outputs,
                                  .transposed = transposed};
  return plan_with_rounding(&shape, plan_filter(&shape, true)).rounds;
}

static void only_what_gains_is_rounded(void **state) {
  for (int set = 0; select_instructions(&set); set++) {
    assert_true(is_rounded(64, 64, 1, false));
    assert_false(is_rounded(64, 64, 1, true));
    assert_false(is_rounded(64, 64, 64, false));
    assert_false(is_rounded(3, 1024, 1, false));
    assert_false(is_rounded(1024, 3, 1, false));
    isa_hidden_features = CPU_AMX | CPU_AVX512_BF16;
    assert_false(is_rounded(64, 64, 1, false));
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(products_are_those_of_the_rounded_operands),
      cmocka_unit_test(subnormal_operands_are_zeros),
      cmocka_unit_test(convolutions_are_those_of_the_rounded_operands),
      cmocka_unit_test(only_what_gains_is_rounded)};
  return cmocka_run_group_tests(tests, fixture_create, fixture_free);
}
