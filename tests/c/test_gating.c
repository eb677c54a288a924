#include "kernel_support.h"

#include "kernels/elementwise/gating.h"

static float *odd_floats(Arena *arena, int64_t count) {
  static const float odd[] = {NAN, INFINITY, 1e15f, -1e-42f};
  float *values = random_floats(arena, count);
  for (int i = 0; i < COUNT_OF(odd); i++)
    values[random_between(0, count - 1)] = odd[i];
  return values;
}

static double plain_gate(const Gating *gating, double gate, double value) {
  const double limit = gating->limit;
  gate = gating->limits_last
             ? plain_clip(plain_activation(gating->activation, gate), -INFINITY, limit)
             : plain_activation(gating->activation, plain_clip(gate, -INFINITY, limit));
  return gate * (plain_clip(value, -limit, limit) + gating->offset);
}

static void gates_scale_their_values(void **state) {
  static const ActivationKind kinds[] = {ACTIVATION_NONE, ACTIVATION_SIGMOID, ACTIVATION_SILU,
                                         ACTIVATION_GELU_TANH, ACTIVATION_QUICK_GELU};
  Arena *arena = ((Fixture *)*state)->arena;
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 60; round++) {
      const int64_t count = random_between(1, round % 2 ? 40 : 700);
      const Gating gating = {.activation = {kinds[round % COUNT_OF(kinds)], 1.702f},
                             .limit = random_bool() ? 0.3f : INFINITY,
                             .offset = 1,
                             .limits_last = random_bool()};
      const float *gates = odd_floats(arena, count), *values = odd_floats(arena, count);
      float *to = guarded_copy(arena, gates, count), *pairs = NEW_BUFFER(arena, float, 2 * count);
      for (int64_t i = 0; i < 2 * count; i++)
        pairs[i] = (i % 2 ? values : gates)[i / 2];
      gating_kernels()->gate(&gating, to, values, to, count);
      gating_kernels()->gate_pairs(&gating, pairs, pairs, count);
      for (int64_t i = 0; i < count; i++) {
        const double expected = plain_gate(&gating, gates[i], values[i]);
        assert_near(to[i], expected, 1e-5 * fabs(expected) + 1e-7);
        assert_near(pairs[i], to[i], 0);
      }
      assert_near(to[count], 7, 0);
      arena_reset(arena);
    }
  }
}

static void scaled_values_are_added(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  for (int set = 0; isa_select(set); set++) {
    for (int64_t count = 1; count <= 40; count++) {
      const float *base = odd_floats(arena, count), *values = odd_floats(arena, count);
      float *to = guarded_copy(arena, base, count);
      gating_kernels()->add_scaled(to, values, -0.25f, to, count);
      for (int64_t i = 0; i < count; i++)
        assert_near(to[i], base[i] - values[i] / 4, 1e-44);
      assert_near(to[count], 7, 0);
    }
    arena_reset(arena);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(gates_scale_their_values),
                                     cmocka_unit_test(scaled_values_are_added)};
  return cmocka_run_group_tests(tests, fixture_create, fixture_free);
}
