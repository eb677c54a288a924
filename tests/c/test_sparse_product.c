#include "kernel_support.h"

#include "kernels/conv/convolution_method.h"
#include "kernels/matmul/f32/sparse_product.h"

static float *with_zeros(Arena *arena, int64_t count, int percent) {
  float *values = random_floats(arena, count);
  for (int64_t i = 0; i < count; i++)
    if (random_between(0, 99) < percent) values[i] = i % 2 ? 0.0f : -0.0f;
  return values;
}

static Gemm sparse_product(Arena *arena, MatrixView a, const float *b, int64_t rows,
                           int64_t columns, int64_t depth) {
  WeightSource source = matrix_source(OPERAND_F32, (MatrixView){b, columns, 1}, depth, columns);
  source.may_pair = true;
  return (Gemm){.rows = rows,
                .columns = columns,
                .depth = depth,
                .a = a,
                .may_be_sparse = true,
                .weights = pack_lasting(NULL, arena, source)};
}

static bool skips_zeros(const Gemm *product) {
  return !strcmp(gemm_kernel_name(product), product->rows > 1 ? "sparse" : "sparse_row");
}

// Returns whether it has skipped the zeros.
static bool check_product(Fixture *fixture, int64_t rows, int64_t columns, int64_t depth,
                          int percent) {
  Arena *arena = fixture->arena;
  const int64_t a_stride = depth + random_between(0, 3), c_stride = columns + 1;
  float *a = with_zeros(arena, rows * a_stride, percent);
  if (rows > 1 || random_between(0, 5) == 0) a[random_between(0, rows * a_stride - 1)] = NAN;
  const float *b = random_floats(arena, depth * columns);
  const Epilogue epilogue = {random_bool() ? random_floats(arena, columns) : NULL,
                             random_bool() ? random_floats(arena, rows * columns) : NULL, columns,
                             random_bool(), random_activation()};
  Gemm product = sparse_product(arena, (MatrixView){a, a_stride, 1}, b, rows, columns, depth);
  const float *c = product.c = NEW_ARRAY(arena, float, (rows * c_stride));
  product.c_stride = c_stride;
  product.epilogue = epilogue;
  const bool has_skipped = skips_zeros(&product);
  gemm(random_bool() ? fixture->pool : NULL, arena, &product);
  for (int64_t i = 0; i < rows * columns; i++) {
    const int64_t row = i / columns, column = i % columns;
    double sum = epilogue.bias ? epilogue.bias[column] : 0;
    for (int64_t k = 0; k < depth; k++)
      sum += (double)a[row * a_stride + k] * b[k * columns + column];
    const double residual = epilogue.residual ? epilogue.residual[i] : 0;
    assert_near(c[row * c_stride + column],
                epilogue.residual_last ? plain_activation(epilogue.activation, sum) + residual
                                       : plain_activation(epilogue.activation, sum + residual),
                1e-4);
    assert_true(c[row * c_stride + columns] == 0);
  }
  arena_reset(arena);
  return has_skipped;
}

// Only x86 gains by it, but the kernel is right on every set.
static void products_match_plain_loops(void **state) {
  isa_feigned_features = CPU_AVX2;
  for (int set = 0; isa_select(set); set++) {
    const int64_t width = gemm_kernels()->panel_width;
    int skipped = 0;
    for (int round = 0; round < 22; round++)
      skipped += check_product(*state, random_between(24, round % 4 ? 40 : 250),
                               random_between(2 * width + 1, 10 * width),
                               round % 3 ? random_between(64, 200) : 128, 50 + round % 11 * 5);
    assert_in_range(skipped, 14, 22);
  }
  isa_feigned_features = 0;
}

static void single_rows_match_plain_loops(void **state) {
  for (int set = 0; isa_select(set); set++)
    for (int round = 0; round < 12; round++)
      assert_true(check_product(*state, 1, random_between(200, 600), random_between(330, 400),
                                round ? 55 + 4 * round : 100));
}

static void convolutions_match_those_that_skip_nothing(void **state) {
  Fixture *fixture = *state;
  Arena *arena = fixture->arena;
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; isa_features() & CPU_AVX2 && round < 6; round++) {
      const int64_t kernel = round % 3 + 1, stride = round % 2 + 1, pad = kernel / 2;
      const WindowAxis axis = {9, (9 + 2 * pad - kernel) / stride + 1, kernel, stride, 1, pad, pad};
      const int64_t inputs = random_between(64, 140), outputs = 4 * gemm_kernels()->panel_width;
      const int64_t count = 2 * axis.output * axis.output * outputs;
      Convolution job = {
          {{2, {axis, axis}}, 2, 1, inputs, outputs, .zeros = 0.5},
          .input = with_zeros(arena, inputs * 2 * 9 * 9, 80),
          .output = random_floats(arena, count),
          .epilogue = {random_floats(arena, outputs), random_floats(arena, count), outputs}};
      job.filter = filter_new(LASTING(NULL, arena), &job.shape,
                              random_floats(arena, inputs * outputs * kernel * kernel), false);
      assert_true(job.filter.may_be_sparse && job.filter.weights->traits.is_finite);
      convolve(fixture->pool, arena, &job);
      Convolution plain = job;
      plain.filter.may_be_sparse = false;
      plain.output = random_floats(arena, count);
      convolve(NULL, arena, &plain);
      for (int64_t i = 0; i < count; i++)
        assert_near(job.output[i], plain.output[i], 1e-4);
      arena_reset(arena);
    }
  }
}

static void only_many_zeros_and_finite_weights_are_taken(void **state) {
  enum { SIZE = 256 };
  Arena *arena = ((Fixture *)*state)->arena;
  for (int set = 0; isa_select(set); set++) {
    const MatrixView sparse = {with_zeros(arena, (int64_t)SIZE * SIZE, 70), SIZE, 1};
    float *b = random_floats(arena, (int64_t)SIZE * SIZE);
    Gemm product = sparse_product(arena, sparse, b, SIZE, SIZE, SIZE);
    assert_int_equal(skips_zeros(&product), (isa_features() & CPU_AVX2) != 0);
    product.a.data = with_zeros(arena, (int64_t)SIZE * SIZE, 10);
    assert_false(skips_zeros(&product));

    b[SIZE * SIZE - 1] = set % 2 ? NAN : -INFINITY;
    product = sparse_product(arena, sparse, b, SIZE, SIZE, SIZE);
    assert_false(skips_zeros(&product));
    product.rows = 1;
    assert_false(skips_zeros(&product));
  }
}

int main(void) {
  isa_hidden_features = CPU_COSTLY_LOADS; // With which fewer products would skip their zeros
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(products_match_plain_loops),
      cmocka_unit_test(single_rows_match_plain_loops),
      cmocka_unit_test(convolutions_match_those_that_skip_nothing),
      cmocka_unit_test(only_many_zeros_and_finite_weights_are_taken),
  };
  return cmocka_run_group_tests(tests, fixture_create, fixture_free);
}
