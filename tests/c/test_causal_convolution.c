#include "kernel_support.h"

#include "kernels/conv/causal.h"

static float *odd_floats(Arena *arena, int64_t count) {
  static const float odd[] = {NAN, -INFINITY, 1e30f, 1e-42f};
  float *values = random_floats(arena, count + 1);
  values[random_between(0, count)] = odd[random_between(0, COUNT_OF(odd) - 1)];
  return values;
}

static void assert_close(double actual, double expected) {
  assert_near(actual, expected, 1e-6 * (1 + fabs(expected)));
}

static void a_filter_reads_only_its_taps(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  for (int set = 0; isa_select(set); set++) {
    for (int64_t count = 1; count <= 50; count++) {
      const int64_t taps = random_between(1, 5), dilation = random_between(1, 3);
      const float *weights = random_floats(arena, taps);
      const float *from = odd_floats(arena, count + (taps - 1) * dilation);
      float *to = guarded_copy(arena, from, count);
      causal_kernels()->filter(from, weights, taps, dilation, 0.5f, to, count);
      for (int64_t i = 0; i < count; i++) {
        double sum = 0.5;
        for (int64_t tap = 0; tap < taps; tap++)
          sum += (double)weights[tap] * from[i + tap * dilation];
        assert_close(to[i], sum);
      }
      assert_near(to[count], 7, 0);
    }
    arena_reset(arena);
  }
}

static void a_filter_across_keeps_channels_apart(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  for (int set = 0; isa_select(set); set++) {
    for (int64_t channels = 1; channels <= 50; channels++) {
      const float *rows[] = {odd_floats(arena, channels), random_floats(arena, channels)};
      const float *weights = random_floats(arena, 2 * channels),
                  *biases = random_floats(arena, channels);
      float *to = guarded_copy(arena, biases, channels);
      causal_kernels()->filter_across(rows, weights, 2, biases, to, channels);
      for (int64_t i = 0; i < channels; i++)
        assert_close(to[i], biases[i] + (double)rows[0][i] * weights[i] +
                                (double)rows[1][i] * weights[channels + i]);
      assert_near(to[channels], 7, 0);
    }
    arena_reset(arena);
  }
}

static void a_step_filters_and_moves_the_state(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  for (int set = 0; isa_select(set); set++) {
    for (int64_t channels = 1; channels <= 100; channels++) {
      const int64_t kept = channels % 5, taps = kept + 1;
      const float *past = odd_floats(arena, channels * kept),
                  *input = random_floats(arena, channels),
                  *weights = random_floats(arena, channels * taps),
                  *biases = random_floats(arena, channels);
      float *to = guarded_copy(arena, input, channels),
            *present = guarded_copy(arena, past, channels * kept);
      causal_kernels()->step(random_bool() ? past : present, input, weights, taps, biases, to,
                             present, channels);
      for (int64_t i = 0; i < channels; i++) {
        double sum = biases[i];
        for (int64_t tap = 0; tap < taps; tap++) {
          const double token = tap < kept ? past[i * kept + tap] : input[i];
          sum += token * weights[i * taps + tap];
          if (tap) assert_near(present[i * kept + tap - 1], token, 0);
        }
        assert_close(to[i], sum);
      }
      assert_near(to[channels], 7, 0);
      assert_near(present[channels * kept], 7, 0);
    }
    arena_reset(arena);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_filter_reads_only_its_taps),
                                     cmocka_unit_test(a_filter_across_keeps_channels_apart),
                                     cmocka_unit_test(a_step_filters_and_moves_the_state)};
  return cmocka_run_group_tests(tests, fixture_create, fixture_free);
}
