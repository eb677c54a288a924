#include "kernel_support.h"

#include "kernels/conv/convolution_method.h"
#include "kernels/matmul/f32/sparse_product.h"
#include "kernels/matmul/gemm.h"

static float *with_zeros(Arena *arena, int64_t count, int percent) {
  float *values = random_floats(arena, count);
  for (int64_t i = 0; i < count; i++)
    if (random_between(0, 99) < percent) values[i] = i % 2 ? 0.0f : -0.0f;
  return values;
}

static void check_product(Fixture *fixture, int64_t rows, int64_t columns, int64_t depth,
                          int percent) {
  Arena *arena = fixture->arena;
  const int64_t a_stride = depth + random_between(0, 3), c_stride = columns + 1;
  float *a = with_zeros(arena, rows * a_stride, percent);
  a[random_between(0, rows * a_stride - 1)] = NAN;
  const float *b = random_floats(arena, depth * columns);
  float *packed = gemm_pack(NULL, arena, (MatrixView){b, columns, 1}, depth, columns, 1);
  const Epilogue epilogue = {random_bool() ? random_floats(arena, columns) : NULL,
                             random_bool() ? random_floats(arena, rows * columns) : NULL, columns,
                             random_bool(), random_activation()};
  const SparseProduct product = {rows,
                                 columns,
                                 depth,
                                 a,
                                 a_stride,
                                 NULL,
                                 packed,
                                 pair_weights(arena, arena, packed, depth, columns),
                                 NEW_ARRAY(arena, float, (rows * c_stride)),
                                 c_stride,
                                 epilogue};
  multiply_sparse(random_bool() ? fixture->pool : NULL, arena, &product);
  for (int64_t i = 0; i < rows * columns; i++) {
    const int64_t row = i / columns, column = i % columns;
    double sum = epilogue.bias ? epilogue.bias[column] : 0;
    for (int64_t k = 0; k < depth; k++)
      sum += (double)a[row * a_stride + k] * b[k * columns + column];
    const double residual = epilogue.residual ? epilogue.residual[i] : 0;
    assert_near(product.c[row * c_stride + column],
                epilogue.residual_last ? plain_activation(epilogue.activation, sum) + residual
                                       : plain_activation(epilogue.activation, sum + residual),
                1e-4);
    assert_true(product.c[row * c_stride + columns] == 0);
  }
  arena_reset(arena);
}

static void products_match_plain_loops(void **state) {
  for (int set = 0; isa_select(set); set++) {
    const int64_t width = gemm_kernels()->panel_width;
    for (int round = 0; round < 22; round++)
      check_product(*state, random_between(1, round % 4 ? 30 : 250),
                    random_between(width + 1, 10 * width), round % 3 ? random_between(1, 200) : 128,
                    round % 11 * 10);
  }
}

static void convolutions_match_those_that_skip_nothing(void **state) {
  Fixture *fixture = *state;
  Arena *arena = fixture->arena;
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; sparse_kernels()->pays && round < 6; round++) {
      const int64_t kernel = round % 3 + 1, stride = round % 2 + 1, pad = kernel / 2;
      const WindowAxis axis = {9, (9 + 2 * pad - kernel) / stride + 1, kernel, stride, 1, pad, pad};
      const int64_t inputs = random_between(64, 140), outputs = 4 * gemm_kernels()->panel_width;
      const int64_t count = 2 * axis.output * axis.output * outputs;
      Convolution job = {
          {{2, {axis, axis}}, 2, 1, inputs, outputs, .zeros = 0.5},
          .input = with_zeros(arena, inputs * 2 * 9 * 9, 80),
          .output = random_floats(arena, count),
          .epilogue = {random_floats(arena, outputs), random_floats(arena, count), outputs}};
      job.filter = filter_pack(NULL, arena, arena, &job.shape,
                               random_floats(arena, inputs * outputs * kernel * kernel), false);
      assert_true(job.filter.may_skip_zeros);
      convolve(fixture->pool, arena, &job);
      Convolution plain = job;
      plain.filter.may_skip_zeros = false;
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
    SparseProduct product = {SIZE, SIZE, SIZE, with_zeros(arena, (int64_t)SIZE * SIZE, 70), SIZE};
    assert_true(has_enough_zeros(&product));
    product.a = with_zeros(arena, (int64_t)SIZE * SIZE, 10);
    assert_false(has_enough_zeros(&product));

    float *packed = random_floats(arena, (int64_t)SIZE * SIZE);
    assert_int_equal(may_skip_zeros(packed, NULL, SIZE, SIZE), sparse_kernels()->pays);
    packed[SIZE * SIZE - 1] = set % 2 ? NAN : -INFINITY;
    assert_false(may_skip_zeros(packed, NULL, SIZE, SIZE));
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(products_match_plain_loops),
      cmocka_unit_test(convolutions_match_those_that_skip_nothing),
      cmocka_unit_test(only_many_zeros_and_finite_weights_are_taken),
  };
  return cmocka_run_group_tests(tests, fixture_create, fixture_free);
}
