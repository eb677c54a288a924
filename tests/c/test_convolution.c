// The direct methods of convolution.
#include "convolution_support.h"

static ConvolutionShape random_shape(int64_t groups, int64_t inputs, int64_t outputs) {
  static const int64_t sizes[] = {0, 150, 12, 4}, kernels[] = {0, 9, 4, 2};
  const int rank = (int)random_between(1, 3);
  ConvolutionShape shape = {
      {rank}, random_between(1, 2), groups, groups * inputs, groups * outputs};
  for (int i = 0; i < rank; i++)
    shape.window.axes[i] =
        fitted_axis(random_between(1, sizes[rank]), random_between(1, kernels[rank]),
                    random_between(1, 3), random_bool() ? 1 : random_between(1, 3));
  return shape;
}

static void products_match_the_definition(void **state) {
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 40; round++) {
      const int64_t groups = random_bool() ? 1 : random_between(1, 3);
      ConvolutionShape shape = random_shape(groups, random_between(1, 20), random_between(1, 40));
      if (round % 4 == 0)
        for (WindowAxis *axis = shape.window.axes; axis < shape.window.axes + shape.window.rank;
             axis++)
          *axis = (WindowAxis){axis->input, axis->input, 1, 1, 1};
      check_method(*state, &product_convolution, shape);
    }
    // Sums that take several blocks, of whole taps and of parts of one.
    check_method(*state, &product_convolution,
                 (ConvolutionShape){{1, {fitted_axis(9, 7, 1, 1)}}, 1, 1, 210, 35});
    check_method(*state, &product_convolution,
                 (ConvolutionShape){{1, {fitted_axis(9, 2, 1, 1)}}, 1, 1, 1101, 35});
    check_method(*state, &product_convolution,
                 (ConvolutionShape){{1, {{9, 9, 1, 1, 1}}}, 1, 1, 1101, 70});
  }
}

static void paired_products_match_the_definition(void **state) {
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; isa_features() & CPU_SPARE_ADDERS && round < 8; round++) {
      const int64_t kernel = round % 2 + 1, stride = round / 2 % 2 + 1;
      const WindowAxis axis = round == 0 ? (WindowAxis){7, 7, 1, 1, 1}
                                         : fitted_axis(random_between(4, 13), kernel, stride, 1);
      check_method(
          *state, NULL,
          (ConvolutionShape){
              {2, {axis, axis}}, 2, 1, round == 7 ? 36 : 128 / kernel, random_between(128, 140)});
    }
  }
}

static void strips_match_the_definition(void **state) {
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 60; round++) {
      ConvolutionShape shape = random_shape(1, random_between(1, 7), random_between(1, 20));
      const int64_t kernel = random_between(1, 7);
      shape.window.axes[shape.window.rank - 1] =
          fitted_axis(random_between(1, 40), kernel, random_between(1, kernel), 1);
      check_method(*state, &strip_convolution, shape);
    }
  }
}

static void taps_match_the_definition(void **state) {
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 25; round++)
      check_method(*state, &tap_convolution,
                   random_shape(1, random_between(1, 40), random_between(1, 40)));
    check_method(*state, &tap_convolution,
                 (ConvolutionShape){{1, {{150, 150, 3, 1, 160, 160, 160}}}, 2, 1, 2100, 2});
  }
}

static void dots_match_the_definition(void **state) {
  for (int set = 0; isa_select(set); set++)
    for (int round = 0; round < 30; round++)
      check_method(*state, &dot_convolution,
                   random_shape(random_between(1, 3), random_between(1, 40), random_between(1, 2)));
}

static void depthwise_matches_the_definition(void **state) {
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 60; round++) {
      ConvolutionShape shape = random_shape(random_between(2, 70), 1, round % 5 ? 1 : 2);
      if (round % 3 && shape.window.rank < 3)
        shape.window.axes[shape.window.rank - 1] = fitted_axis(
            random_between(1, 30), 1 + 2 * random_between(1, 3), random_between(1, 2), 1);
      if (round % 6 == 3 && shape.window.rank < 3)
        shape.window.axes[shape.window.rank - 1] =
            fitted_axis(random_between(14, 130), random_bool() ? 3 : 5, 1, random_between(2, 4));
      check_method(*state, &depthwise_convolution, shape);
    }
  }
}

static void small_groups_match_the_definition(void **state) {
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 24; round++) {
      const int64_t size = min_i64(2 << round % 4, gemm_kernels()->lanes);
      ConvolutionShape shape = random_shape(random_between(2, 2 + 48 / size), size, size);
      if (round % 3 && shape.window.rank < 3)
        shape.window.axes[shape.window.rank - 1] =
            fitted_axis(random_between(1, 20), 3, random_between(1, 2), 1);
      check_method(*state, &depthwise_convolution, shape);
    }
  }
}

static void pack_as_depthwise(const FilterSource *source) { depthwise_convolution.pack(source); }

static void depthwise_rows_match_the_definition(void **state) {
  static const ConvolutionMethod rows = {pack_as_depthwise, convolve_depthwise_rows,
                                         .writes_planar = true};
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 30; round++) {
      const int64_t channels = random_between(1, 5) * gemm_kernels()->lanes, stride = round % 2 + 1;
      const Window window = {
          2,
          {fitted_axis(random_between(1, 8), random_between(1, 3), random_between(1, 3),
                       random_between(1, 3)),
           fitted_axis(random_between(1, 50), 3, stride, stride == 1 ? random_between(1, 4) : 1)}};
      check_method(*state, &rows,
                   (ConvolutionShape){window, random_between(1, 2), channels, channels, channels});
    }
  }
}

static void expansions_and_means_match_separate_steps(void **state) {
  Fixture *fixture = *state;
  Arena *arena = fixture->arena;
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 20; round++) {
      const int64_t narrow = random_between(1, 30), batch = random_between(1, 2);
      const bool is_dilated = round % 5 == 4; // Without the expansion, that goes by rows
      const int64_t wide = is_dilated ? 48 : random_between(5, 70);
      const int64_t kernel = is_dilated ? 3 : random_between(2, 5),
                    stride = is_dilated ? 1 : random_between(1, 2);
      const Window window = {
          2,
          {fitted_axis(random_between(1, 50), kernel, stride, 1),
           fitted_axis(random_between(1, round < 2 ? 300 : 20), kernel, stride, 1 + is_dilated)}};
      const int64_t inputs = batch * window_input_pixels(&window),
                    pixels = window_output_pixels(&window);
      const MatrixView weights = {random_floats(arena, narrow * wide), wide, 1};
      const Packed *packed =
          pack_lasting(NULL, arena, matrix_source(OPERAND_F32, weights, narrow, wide));
      const Expansion expansion = {narrow, packed->parts[0], random_floats(arena, wide),
                                   random_activation()};
      Convolution fused = {
          {window, batch, wide, wide, wide},
          .input = random_floats(arena, inputs * narrow),
          .output = random_floats(arena, batch * pixels * wide),
          .epilogue = {random_floats(arena, wide), .activation = random_activation()}};
      fused.filter = filter_new(LASTING(NULL, arena), &fused.shape,
                                random_floats(arena, wide * kernel * kernel), false);

      float *expanded = random_floats(arena, inputs * wide);
      gemm(NULL, arena,
           &(Gemm){.rows = inputs,
                   .columns = wide,
                   .depth = narrow,
                   .a = {fused.input, narrow, 1},
                   .weights = packed,
                   .c = expanded,
                   .c_stride = wide,
                   .epilogue = {expansion.bias, .activation = expansion.activation}});
      Convolution plain = fused;
      plain.input = expanded;
      plain.output = random_floats(arena, batch * pixels * wide);
      plain.means = random_floats(arena, batch * wide);
      convolve(NULL, arena, &plain);
      fused.expansion = &expansion;
      fused.means = random_floats(arena, batch * wide);
      convolve(fixture->pool, arena, &fused);

      double *sums = NEW_ARRAY(arena, double, (batch * wide));
      for (int64_t i = 0; i < batch * pixels * wide; i++) {
        assert_near(fused.output[i], plain.output[i], 1e-4);
        sums[i / wide / pixels * wide + i % wide] += plain.output[i];
      }
      for (int64_t i = 0; i < batch * wide; i++) {
        assert_near(fused.means[i], sums[i] / (double)pixels, 1e-4);
        assert_near(plain.means[i], sums[i] / (double)pixels, 1e-4);
      }
      arena_reset(arena);
    }
  }
}

static void shallow_products_match_the_definition(void **state) {
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 20; round++) {
      const int64_t size = random_between(48, 200),
                    outputs = random_between(2, 5) * gemm_kernels()->panel_width / 2;
      check_method(
          *state, round % 2 ? &product_convolution : &strip_convolution,
          (ConvolutionShape){{1, {{size, size, 1, 1, 1}}}, 1, 1, random_between(1, 30), outputs});
    }
  }
}

static void transposed_matches_the_definition(void **state) {
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 50; round++) {
      ConvolutionShape shape = round % 4 ? random_shape(random_between(1, 2), random_between(1, 12),
                                                        random_between(1, 20))
                                         : random_shape(random_between(2, 20), 1, 1);
      shape.transposed = true;
      for (WindowAxis *axis = shape.window.axes; axis < shape.window.axes + shape.window.rank;
           axis++) {
        const int64_t size = axis->input;
        axis->input = axis->output;
        axis->output = size + random_between(0, 2);
      }
      check_method(*state, &transposed_convolution, shape);
    }
    check_method(*state, &transposed_convolution,
                 (ConvolutionShape){{1, {{250, 501, 3, 2, 1}}}, 1, 1, 400, 2, true});
  }
}

static void lines_match_the_definition(void **state) {
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 40; round++)
      check_method(*state, &line_convolution,
                   random_shape(random_between(1, 2), random_between(1, round % 2 ? 2 : 20),
                                random_between(1, 15)));
    check_method(
        *state, &line_convolution,
        (ConvolutionShape){{2, {fitted_axis(40, 3, 1, 2), fitted_axis(600, 2, 1, 1)}}, 2, 1, 5, 3});
    check_method(*state, &line_convolution,
                 (ConvolutionShape){{1, {fitted_axis(1500, 31, 1, 2)}}, 2, 1, 1, 1});
  }
}

static void an_infinite_weight_makes_nan_of_the_padding(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  static const struct {
    int64_t groups, inputs, outputs, dilation;
  } layers[] = {{1, 32, 32, 1}, {1, 64, 64, 6}, {32, 32, 32, 1}, {32, 32, 32, 2},
                {1, 3, 32, 1},  {1, 2, 2, 1},   {1, 80, 1, 1},   {8, 32, 32, 1}};
  for (int set = 0; isa_select(set); set++) {
    for (size_t i = 0; i < sizeof layers / sizeof *layers; i++) {
      const int64_t reach = layers[i].dilation, outputs = layers[i].outputs;
      const WindowAxis axis = {.input = 8,
                               .output = 8,
                               .kernel = 3,
                               .stride = 1,
                               .dilation = reach,
                               .pad = reach,
                               .end_pad = reach};
      const ConvolutionShape shape = {.window = {2, {axis, axis}},
                                      .batch = 1,
                                      .groups = layers[i].groups,
                                      .input_channels = layers[i].inputs,
                                      .output_channels = outputs};
      const int64_t count = 9 * layers[i].inputs / layers[i].groups * outputs;
      float *weights = random_floats(arena, count);
      weights[0] = INFINITY;
      const Convolution job = {.shape = shape,
                               .filter = filter_new(LASTING(NULL, arena), &shape, weights, true),
                               .input = random_floats(arena, 64 * layers[i].inputs),
                               .output = random_floats(arena, 64 * outputs),
                               .planar_input = true,
                               .planar_output = true};
      convolve(NULL, arena, &job);
      const double *sums =
          plain_sums(arena, &shape, as_doubles(arena, job.input, 64 * layers[i].inputs),
                     as_doubles(arena, weights, count));
      assert_true(isnan(job.output[0]) && isinf(job.output[63]));
      for (int64_t j = 0; j < 64 * outputs; j++)
        assert_near(job.output[j], sums[j], 1e-3);
      arena_reset(arena);
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(products_match_the_definition),
                                     cmocka_unit_test(paired_products_match_the_definition),
                                     cmocka_unit_test(strips_match_the_definition),
                                     cmocka_unit_test(taps_match_the_definition),
                                     cmocka_unit_test(dots_match_the_definition),
                                     cmocka_unit_test(depthwise_matches_the_definition),
                                     cmocka_unit_test(small_groups_match_the_definition),
                                     cmocka_unit_test(depthwise_rows_match_the_definition),
                                     cmocka_unit_test(expansions_and_means_match_separate_steps),
                                     cmocka_unit_test(shallow_products_match_the_definition),
                                     cmocka_unit_test(transposed_matches_the_definition),
                                     cmocka_unit_test(lines_match_the_definition),
                                     cmocka_unit_test(an_infinite_weight_makes_nan_of_the_padding)};
  return cmocka_run_group_tests(tests, fixture_create, fixture_free);
}
