// Winograd's methods of convolution, and where they are chosen.
#include "convolution_support.h"

static void winograd_matches_the_definition(void **state) {
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 30; round++) {
      const int64_t size = round < 2 ? 30 : 9;
      const ConvolutionShape shape = {{2,
                                       {fitted_axis(random_between(size - 8, size), 3, 1, 1),
                                        fitted_axis(random_between(size - 8, size), 3, 1, 1)}},
                                      random_between(1, 3),
                                      1,
                                      random_between(16, 40),
                                      random_between(16, 70)};
      check_method(*state, round % 2 ? &winograd_2_convolution : &winograd_4_convolution, shape);
      check_method(*state, &winograd_bare_convolution, shape);
    }
  }
}

static void grouped_and_dilated_winograd_matches_the_definition(void **state) {
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 20; round++) {
      const int64_t groups = random_between(1, 8);
      const ConvolutionShape shape = {
          {2,
           {fitted_axis(random_between(3, 16), 3, 1, random_between(1, 3)),
            fitted_axis(random_between(3, 16), 3, 1, random_between(1, 3))}},
          random_between(1, 2),
          groups,
          groups * random_between(2, 9),
          groups * random_between(2, 9)};
      check_method(*state, round % 2 ? NULL : &winograd_4_convolution, shape);
    }
    const WindowAxis axis = {7, 7, 3, 1, 1, 1, 1};
    check_method(*state, &winograd_4_convolution,
                 (ConvolutionShape){{2, {axis, axis}}, 5, 1, 150, 20});
    for (int batch = 1; batch <= 2; batch++)
      check_method(*state, &winograd_bare_convolution,
                   (ConvolutionShape){{2, {axis, axis}}, batch, 2, 300, 70});
  }
}

static void strided_winograd_matches_the_definition(void **state) {
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 20; round++) {
      const int64_t size = round == 0 ? 40 : 12, groups = round % 4 == 3 ? 2 : 1;
      const ConvolutionShape shape = {{2,
                                       {fitted_axis(random_between(size - 11, size), 3, 2, 1),
                                        fitted_axis(random_between(size - 11, size), 3, 2, 1)}},
                                      random_between(1, 3),
                                      groups,
                                      groups * random_between(1, round % 4 == 1 ? 150 : 30),
                                      groups * random_between(1, 50)};
      check_method(*state, &winograd_strided_convolution, shape);
    }
  }
}

static void folded_kernels_match_the_definition(void **state) {
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 20; round++) {
      ConvolutionShape shape = {
          {2}, random_between(1, 2), 1, random_between(1, 12), random_between(1, 20)};
      for (int i = 0; i < 2; i++) {
        const int64_t size = round == 0 && i == 1 ? 400 : random_between(1, 25);
        shape.window.axes[i] = fitted_axis(size, random_between(2, 8), random_between(1, 2), 1);
      }
      check_method(*state, &folded_convolution, shape);
    }
  }
}

static void volumes_match_the_definition(void **state) {
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 16; round++) {
      ConvolutionShape shape = {.window.rank = round == 1 ? 4 : 3,
                                .batch = random_between(1, 2),
                                .groups = 1,
                                .input_channels = random_between(1, 10),
                                .output_channels = random_between(1, 12)};
      for (int i = 0; i < shape.window.rank; i++) {
        const int64_t size = round == 0 ? 10 : random_between(1, 6);
        shape.window.axes[i] = i < shape.window.rank - 2
                                   ? fitted_axis(size, random_between(1, 3), random_between(1, 2),
                                                 random_between(1, 2))
                                   : fitted_axis(size, random_between(3, 4), 1 + round % 4 / 3, 1);
      }
      check_method(*state, &folded_convolution, shape);
    }
  }
}

static void winograd_is_chosen_only_where_allowed(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  const WindowAxis axis = {56, 56, 3, 1, 1, 1, 1};
  const ConvolutionShape shape = {{2, {axis, axis}}, 1, 1, 64, 64};
  const float *weights = random_floats(arena, 64 * 64 * 9);
  assert_ptr_equal(filter_new(LASTING(NULL, arena), &shape, weights, true).method,
                   &winograd_4_convolution);
  assert_ptr_equal(filter_new(LASTING(NULL, arena), &shape, weights, false).method,
                   &product_convolution);
}

// A layer for which Winograd's method is the cheapest.
enum { WIDE = 96, WIDE_FILTER = 9 * WIDE };
static const ConvolutionShape wide_layer = {
    .window = {2, {{12, 12, 3, 1, 1, 1, 1}, {12, 12, 3, 1, 1, 1, 1}}},
    .batch = 2,
    .groups = 1,
    .input_channels = WIDE,
    .output_channels = WIDE};

static bool takes_winograd(Arena *arena, const float *weights) {
  return filter_new(LASTING(NULL, arena), &wide_layer, weights, true).method ==
         &winograd_4_convolution;
}

static void winograd_leaves_masked_and_exact_weights_alone(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  for (int set = 0; isa_select(set); set++) {
    for (int kind = 0; kind < 9; kind++) {
      float *weights = random_floats(arena, WIDE * WIDE_FILTER);
      assert_true(takes_winograd(arena, weights));
      for (int i = 0; i < WIDE * WIDE_FILTER; i++) {
        const int filter = i / WIDE_FILTER, channel = i / 9 % WIDE, tap = i % 9;
        const float weight = weights[i];
        const float of_kind[] = {filter == 5 ? 1 : weight,
                                 roundf(1000 * weight),
                                 roundf(256 * weight) / 256,
                                 ldexpf(1, -tap * 3),
                                 filter == 5 && tap == 4 ? 0 : weight,
                                 channel == 5 && tap > 4 ? 0 : weight,
                                 channel % 2 == filter % 2 ? 0 : weight,
                                 i == 777 ? INFINITY : weight,
                                 i == 777 ? 1e20f : weight};
        weights[i] = of_kind[kind];
      }
      assert_false(takes_winograd(arena, weights));
      arena_reset(arena);
    }
  }
}

static void dead_filters_and_channels_keep_winograd(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  float *weights = random_floats(arena, WIDE * WIDE_FILTER);
  for (int i = 0; i < WIDE * WIDE_FILTER; i++) {
    static const float factors[] = {1, 0, 1e-20f, 1e-44f};
    weights[i] *= factors[i / WIDE_FILTER % 4] * factors[i / 9 % 4];
  }
  for (int set = 0; isa_select(set); set++)
    assert_true(takes_winograd(arena, weights));
}

static void odd_data_changes_no_bit_of_other_images_and_groups(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  enum { COUNT = 2 * 12 * 12 * WIDE };
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 12; round++) {
      ConvolutionShape shape = wide_layer;
      shape.groups = (int64_t[]){1, 6, 24}[round % 3];
      const int64_t size = WIDE / shape.groups;
      float *input = random_floats(arena, COUNT), *before = random_floats(arena, COUNT);
      make_odd(input, COUNT);
      Convolution job = {.shape = shape,
                         .filter = filter_new(LASTING(NULL, arena), &shape,
                                              random_floats(arena, 9 * size * WIDE), true),
                         .input = input,
                         .output = before};
      convolve(NULL, arena, &job);
      float *changed = random_floats(arena, COUNT);
      make_odd(changed, COUNT / 2);
      for (int i = 0; i < COUNT / 2; i++)
        if (i % WIDE < size) input[i] = changed[i];
      job.output = random_floats(arena, COUNT);
      convolve(NULL, arena, &job);
      for (int i = 0; i < COUNT; i++)
        if (i >= COUNT / 2 || i % WIDE >= size) assert_near(job.output[i], before[i], 0);
      arena_reset(arena);
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(winograd_matches_the_definition),
      cmocka_unit_test(grouped_and_dilated_winograd_matches_the_definition),
      cmocka_unit_test(strided_winograd_matches_the_definition),
      cmocka_unit_test(folded_kernels_match_the_definition),
      cmocka_unit_test(volumes_match_the_definition),
      cmocka_unit_test(winograd_is_chosen_only_where_allowed),
      cmocka_unit_test(winograd_leaves_masked_and_exact_weights_alone),
      cmocka_unit_test(dead_filters_and_channels_keep_winograd),
      cmocka_unit_test(odd_data_changes_no_bit_of_other_images_and_groups)};
  return cmocka_run_group_tests(tests, fixture_create, fixture_free);
}
