#include "kernel_support.h"

#include "kernels/attention/rotary.h"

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
      rotary_kernels()->rotate(in_place ? to : from, to, cosines, sines, pairs, interleaved);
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

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(rotation_turns_each_pair_by_itself)};
  return cmocka_run_group_tests(tests, fixture_create, fixture_free);
}
