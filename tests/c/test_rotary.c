#include "kernel_support.h"

#include "kernels/attention/rotary.h"

// With one more element, which must stay as it is.
static float *guarded_copy(Arena *arena, const float *values, int64_t count) {
  float *copy = NEW_BUFFER(arena, float, count + 1);
  memcpy(copy, values, count * sizeof(float));
  copy[count] = 7;
  return copy;
}

static void rotation_turns_each_pair_by_itself(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 4 * 40; round++) {
      const int64_t pairs = round / 4 + 1;
      const bool interleaved = round & 1, in_place = round & 2;
      const float *cosines = random_floats(arena, pairs), *sines = random_floats(arena, pairs);
      float *from = random_floats(arena, 2 * pairs);
      from[random_between(0, 2 * pairs - 1)] = random_bool() ? NAN : INFINITY;
      float *to = guarded_copy(arena, in_place ? from : random_floats(arena, 2 * pairs), 2 * pairs);
      token_mixing_kernels()->rotate(in_place ? to : from, to, cosines, sines, pairs, interleaved);
      for (int64_t i = 0; i < pairs; i++) {
        const int64_t first = interleaved ? 2 * i : i, second = interleaved ? first + 1 : pairs + i;
        const double x = from[first], y = from[second];
        assert_near(to[first], x * cosines[i] - y * sines[i], 3e-7);
        assert_near(to[second], x * sines[i] + y * cosines[i], 3e-7);
      }
      assert_near(to[2 * pairs], 7, 0);
    }
    arena_reset(arena);
  }
}

static void check_column(const StateStep *step, const float *before, const float *after,
                         int64_t column) {
  enum { MOST_ROWS = 20 };
  double cells[MOST_ROWS], recalled = 0;
  for (int64_t row = 0; row < step->key_size; row++) {
    cells[row] =
        (double)before[row * step->value_size + column] * (step->decay ? step->decay[row] : 1);
    recalled += step->key[row] * cells[row];
  }
  const double value = step->value[column],
               written = step->corrects ? step->rate * (value - recalled) : value;
  for (int64_t row = 0; row < step->key_size; row++) {
    cells[row] += step->key[row] * written;
    assert_near(after[row * step->value_size + column], cells[row], 1e-5);
  }
  for (int64_t reader = 0; reader < step->readers; reader++) {
    double sum = 0;
    for (int64_t row = 0; row < step->key_size; row++)
      sum += step->queries[reader * step->key_size + row] * cells[row];
    assert_near(step->outputs[reader * step->value_size + column], step->scale * sum, 1e-5);
  }
}

static void a_step_updates_and_reads_the_state(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 40; round++) {
      const int64_t rows = random_between(1, 20), columns = random_between(1, 150),
                    readers = random_between(1, 3);
      const StateStep step = {
          .key_size = rows,
          .value_size = columns,
          .decay = round & 1 ? random_floats(arena, rows) : NULL,
          .key = random_floats(arena, rows),
          .value = random_floats(arena, columns),
          .corrects = round & 2,
          .rate = 0.6f,
          .readers = readers,
          .queries = random_floats(arena, readers * rows),
          .outputs =
              guarded_copy(arena, random_floats(arena, readers * columns), readers * columns),
          .scale = 0.3f};
      float *before = random_floats(arena, rows * columns);
      before[random_between(0, rows * columns - 1)] = NAN;
      float *after = guarded_copy(arena, before, rows * columns);
      token_mixing_kernels()->step(&step, after);
      for (int64_t column = 0; column < columns; column++)
        check_column(&step, before, after, column);
      assert_near(after[rows * columns], 7, 0);
      assert_near(step.outputs[readers * columns], 7, 0);
      arena_reset(arena);
    }
  }
}

static void a_filter_reads_only_its_taps(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  for (int set = 0; isa_select(set); set++) {
    for (int64_t count = 1; count <= 50; count++) {
      const int64_t taps = random_between(1, 5);
      const float *weights = random_floats(arena, taps);
      float *from = random_floats(arena, count + taps - 1), *to = guarded_copy(arena, from, count);
      from[random_between(0, count - 1)] = random_bool() ? NAN : -INFINITY;
      token_mixing_kernels()->filter(from, weights, taps, 0.5f, to, count);
      for (int64_t i = 0; i < count; i++) {
        double sum = 0.5;
        for (int64_t tap = 0; tap < taps; tap++)
          sum += (double)weights[tap] * from[i + tap];
        assert_near(to[i], sum, 1e-6);
      }
      assert_near(to[count], 7, 0);
    }
    arena_reset(arena);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(rotation_turns_each_pair_by_itself),
                                     cmocka_unit_test(a_step_updates_and_reads_the_state),
                                     cmocka_unit_test(a_filter_reads_only_its_taps)};
  return cmocka_run_group_tests(tests, fixture_create, fixture_free);
}
