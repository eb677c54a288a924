#include "kernel_support.h"

#include "kernels/reduce/normalize.h"
#include "kernels/reduce/softmax.h"

static void check_softmax_run(const float *x, const float *y, int64_t count, int64_t stride,
                              bool logarithm) {
  double largest = -INFINITY, sum = 0;
  for (int64_t i = 0; i < count; i++)
    largest = fmax(largest, x[i * stride]);
  for (int64_t i = 0; i < count; i++)
    sum += exp(x[i * stride] - largest);
  for (int64_t i = 0; i < count; i++) {
    double expected = x[i * stride] - largest - log(sum);
    if (logarithm)
      assert_near(y[i * stride], expected, 1e-5);
    else
      assert_near(y[i * stride], exp(expected), 1e-5 * exp(expected));
  }
}

static void softmax_matches_its_definition(void **state) {
  Fixture *fixture = *state;
  static const float special[] = {-INFINITY, -INFINITY, INFINITY, NAN, 1000};
  for (int set = 0; isa_select(set); set++)
    for (int round = 0; round < 100; round++) {
      int64_t outer = random_between(1, round % 10 > 5 ? 5
                                        : round % 10   ? 70
                                                       : 2),
              inner = round % 2 && round % 10 > 5 ? random_between(0, 90) : 1;
      int64_t count = random_between(0, round % 10 == 0   ? 9000
                                        : round % 10 == 4 ? 300
                                                          : 40),
              size = outer * count * inner;
      float *x = random_floats(fixture->arena, size + 1), *y = random_floats(fixture->arena, size);
      for (int64_t i = 0; i < size; i++)
        x[i] = 10 * x[i] + 1000;
      x[random_between(0, size)] = special[random_between(0, 4)];
      bool logarithm = random_bool();
      softmax(fixture->pool, x, y, outer, count, inner, logarithm);
      for (int64_t run = 0; run < outer * inner; run++) {
        int64_t start = run / inner * count * inner + run % inner;
        check_softmax_run(x + start, y + start, count, inner, logarithm);
      }
      arena_reset(fixture->arena);
    }
}

// The scores differ by up to 800, so that some results are subnormal and some zero.
static void softmax_of_doubles_matches_its_definition(void **state) {
  Fixture *fixture = *state;
  static const double special[] = {-INFINITY, -1e300, INFINITY, NAN, 1e300, 1e-310};
  for (int set = 0; isa_select(set); set++)
    for (int round = 0; round < 60; round++) {
      const int64_t inner = round % 2 ? random_between(1, 70) : 1, count = random_between(1, 40),
                    size = 3 * count * inner;
      double *x = NEW_BUFFER(fixture->arena, double, 2 * size), *y = x + size;
      for (int64_t i = 0; i < size; i++)
        x[i] = (double)random_between(-1000000, 1000000) / (round % 3 ? 1e6 : 2500);
      x[random_between(0, size - 1)] = special[random_between(0, 5)];
      const bool logarithm = round % 5 == 0;
      softmax_doubles(fixture->pool, memcpy(y, x, size * sizeof *x), y, 3, count, inner, logarithm);
      for (int64_t run = 0; run < 3 * inner; run++) {
        const int64_t start = run / inner * count * inner + run % inner,
                      end = start + count * inner;
        double largest = -INFINITY, sum = 0;
        for (int64_t i = start; i < end; i += inner)
          largest = fmax(largest, x[i]);
        for (int64_t i = start; i < end; i += inner)
          sum += exp(x[i] - largest);
        for (int64_t i = start; i < end; i += inner) {
          const double expected = logarithm ? x[i] - largest - log(sum) : exp(x[i] - largest) / sum;
          assert_near(y[i], expected, 2e-15 * (fabs(expected) + logarithm) + 1e-323);
        }
      }
    }
}

static void check_normalized_row(const RowNormalization *job, int64_t row) {
  int64_t count = job->columns;
  const float *x = job->sum + row * count;
  double mean = 0, variance = 0;
  for (int64_t i = 0; i < count; i++) {
    float sum = job->input[row * count + i];
    if (job->residual) sum += job->residual[row * count + i];
    if (job->input_bias) sum += job->input_bias[i];
    assert_near(x[i], sum, 0);
    if (!job->root_mean_square) mean += x[i] / (double)count;
  }
  for (int64_t i = 0; i < count; i++)
    variance += (x[i] - mean) * (x[i] - mean) / (double)count;
  double inverse = 1 / sqrt(variance + job->epsilon);
  assert_near(job->mean[row], mean, 1e-6 * (1 + fabs(mean)));
  assert_near(job->inverse_deviation[row], inverse, 1e-5 * inverse);
  for (int64_t i = 0; i < count; i++)
    assert_near(job->output[row * count + i],
                (x[i] - mean) * inverse * (job->scale ? job->scale[i] : 1) +
                    (job->bias ? job->bias[i] : 0),
                1e-5);
}

static void normalization_is_right_under_a_large_mean(void **state) {
  Fixture *fixture = *state;
  Arena *arena = fixture->arena;
  for (int set = 0; isa_select(set); set++)
    for (int round = 0; round < 100; round++) {
      int64_t rows = random_between(1, 6), columns = random_between(1, round % 10 ? 150 : 9000);
      float *input = random_floats(arena, rows * columns);
      for (int64_t i = 0; i < rows * columns; i++)
        input[i] += round % 3 ? 0 : 1e5f;
      RowNormalization job = {rows,
                              columns,
                              input,
                              .residual =
                                  random_bool() ? random_floats(arena, rows * columns) : NULL,

                              .input_bias = random_bool() ? random_floats(arena, columns) : NULL,
                              .scale = random_bool() ? random_floats(arena, columns) : NULL,
                              .bias = random_bool() ? random_floats(arena, columns) : NULL,
                              .epsilon = 1e-5f,
                              .root_mean_square = random_bool(),
                              .output = random_floats(arena, rows * columns),
                              .sum = random_floats(arena, rows * columns),
                              .mean = random_floats(arena, rows),
                              .inverse_deviation = random_floats(arena, rows)};
      normalize_rows(fixture->pool, &job);
      for (int64_t row = 0; row < rows; row++)
        check_normalized_row(&job, row);
      arena_reset(arena);
    }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(softmax_matches_its_definition),
      cmocka_unit_test(softmax_of_doubles_matches_its_definition),
      cmocka_unit_test(normalization_is_right_under_a_large_mean),
  };
  return cmocka_run_group_tests(tests, fixture_create, fixture_free);
}
