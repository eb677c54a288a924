#include "kernel_support.h"

#include "kernels/conv/convolution_method.h"
#include "kernels/conv/convolution_plain.h"
#include "kernels/conv/filter_survey.h"
#include "kernels/matmul/gemm.h"

#include <float.h>

static double *as_doubles(Arena *arena, const float *values, int64_t count) {
  double *doubles = NEW_BUFFER(arena, double, count);
  for (int64_t i = 0; i < count; i++)
    doubles[i] = values[i];
  return doubles;
}

// Where an element of a planar tensor is in the given layout.
static int64_t place(int64_t index, int64_t channels, int64_t pixels, bool planar) {
  const int64_t plane = index / pixels;
  return planar ? index
                : (plane / channels * pixels + index % pixels) * channels + plane % channels;
}

static Epilogue random_epilogue(Arena *arena, int64_t channels, int64_t count) {
  return (Epilogue){random_bool() ? random_floats(arena, channels) : NULL,
                    random_bool() ? random_floats(arena, count) : NULL, channels, random_bool(),
                    random_bool() ? random_activation() : (Activation){ACTIVATION_RELU}};
}

// Without a method, the one that plan_filter chooses.
static Filter pack_for(Pool *pool, Arena *arena, const ConvolutionMethod *method,
                       const ConvolutionShape *shape, const void *weights) {
  if (!method) return filter_new(LASTING(pool, arena), shape, weights, true);
  Packed *packed = NEW(arena, Packed);
  method->pack(&(FilterSource){
      .packer = LASTING(pool, arena),
      .shape = shape,
      .weights = weights,
      .shares = shape->transposed ? NULL : survey_filters(pool, arena, shape, weights),
      .matrix = filter_matrix(shape, OPERAND_F32, weights),
      .packed = packed});
  return (Filter){.method = method,
                  .weights = packed,
                  .packed = packed->parts[0],
                  .groups = shape->groups,
                  .model_groups = shape->groups};
}

static double *plain_sums(Arena *arena, const ConvolutionShape *shape, const double *input,
                          const double *weights) {
  double *sums =
      NEW_BUFFER(arena, double,
                 (shape->batch * shape->output_channels * window_output_pixels(&shape->window)));
  convolve_plainly(shape, input, weights, NULL, sums);
  return sums;
}

// For each output, the sum of the squares of the inputs in its window.
static double *window_energies(Arena *arena, const ConvolutionShape *shape, const double *input,
                               int64_t input_count, int64_t weight_count) {
  double *squares = NEW_BUFFER(arena, double, input_count),
         *ones = NEW_BUFFER(arena, double, weight_count);
  for (int64_t i = 0; i < input_count; i++)
    squares[i] = input[i] * input[i];
  for (int64_t i = 0; i < weight_count; i++)
    ones[i] = 1;
  return plain_sums(arena, shape, squares, ones);
}

// Puts a few values that are far from the rest into an image, or turns a run of it into such.
static void make_odd(float *values, int64_t count) {
  static const float outliers[] = {NAN, INFINITY, -INFINITY, -FLT_MAX, 1e30f, 1e15f, 1e6f, -9999};
  static const float factors[] = {0, 0, 1e-4f, 1e-12f, 1e-25f, 1e-40f, 1e20f};
  if (random_bool()) {
    const float outlier = outliers[random_between(0, 7)];
    for (int i = 0; i < 3; i++)
      values[random_between(0, count - 1)] = outlier;
    return;
  }
  const float factor = factors[random_between(0, 6)];
  for (int64_t i = random_between(0, count / 2), end = i + count / 2; i < end; i++)
    values[i] *= factor;
}

// The error of each output is measured against its own window. That leaves none for one of zeros.
static void check_odd_data(Fixture *fixture, const ConvolutionMethod *method,
                           ConvolutionShape shape) {
  Arena *arena = fixture->arena;
  const int64_t inputs = window_input_pixels(&shape.window),
                outputs = window_output_pixels(&shape.window);
  const int64_t input_count = shape.batch * inputs * shape.input_channels;
  const int64_t output_count = shape.batch * outputs * shape.output_channels;
  const int64_t terms = window_taps(&shape.window) * shape.input_channels / shape.groups;
  const int64_t weight_count = terms * shape.output_channels;
  const float *weights = random_floats(arena, weight_count);
  float *odd = random_floats(arena, input_count);
  make_odd(odd, input_count);
  const Convolution job = {
      .shape = shape,
      .filter = pack_for(NULL, arena, method, &shape, weights),
      .input = odd,
      .output = random_floats(arena, output_count),
      .planar_input = random_bool(),
      .epilogue = random_bool() ? random_epilogue(arena, shape.output_channels, output_count)
                                : (Epilogue){0}};
  convolve(random_bool() ? fixture->pool : NULL, arena, &job);

  double *input = NEW_BUFFER(arena, double, input_count);
  for (int64_t i = 0; i < input_count; i++)
    input[i] = odd[place(i, shape.input_channels, inputs, job.planar_input)];
  const double *sums = plain_sums(arena, &shape, input, as_doubles(arena, weights, weight_count));
  const double *energies = window_energies(arena, &shape, input, input_count, weight_count);
  const Epilogue *epilogue = &job.epilogue;
  const bool has_epilogue = epilogue->residual_stride > 0;
  for (int64_t i = 0; i < output_count; i++) {
    const int64_t at = place(i, shape.output_channels, outputs, false);
    const double sum = sums[i] + (epilogue->bias ? epilogue->bias[at % shape.output_channels] : 0);
    const double residual = epilogue->residual ? epilogue->residual[at] : 0;
    const double expected = epilogue->residual_last
                                ? plain_activation(epilogue->activation, sum) + residual
                                : plain_activation(epilogue->activation, sum + residual);
    const bool may_overflow = isfinite(energies[i]) && energies[i] > 1.5 * FLT_MAX * FLT_MAX;
    if (may_overflow || (has_epilogue && isinf(sum))) continue;
    assert_near(job.output[at], expected,
                2e-4 * sqrt(energies[i]) + (has_epilogue      ? 1e-5
                                            : energies[i] > 0 ? 1e-42
                                                              : 0));
  }
  arena_reset(arena);
}

static void check_ordinary_data(Fixture *fixture, const ConvolutionMethod *method,
                                ConvolutionShape shape) {
  Arena *arena = fixture->arena;
  Pool *pool = random_bool() ? fixture->pool : NULL;
  const int64_t inputs = window_input_pixels(&shape.window),
                outputs = window_output_pixels(&shape.window);
  const int64_t input_count = shape.batch * inputs * shape.input_channels;
  const int64_t output_count = shape.batch * outputs * shape.output_channels;
  const int64_t terms = window_taps(&shape.window) * shape.input_channels / shape.groups;
  const int64_t weight_count = terms * shape.output_channels;
  const float *weights = random_floats(arena, weight_count);
  char *misaligned = NEW_BUFFER(arena, char, 4 * weight_count + 1) + 1;
  memcpy(misaligned, weights, 4 * weight_count);

  const Convolution job = {shape,
                           pack_for(pool, arena, method, &shape, misaligned),
                           random_floats(arena, input_count),
                           random_floats(arena, output_count + 1),
                           random_bool(),
                           random_bool(),
                           random_epilogue(arena, shape.output_channels, output_count)};
  const float guard = job.output[output_count];
  convolve(pool, arena, &job);
  assert_true(job.output[output_count] == guard);

  double *input = NEW_BUFFER(arena, double, input_count),
         *sums = NEW_BUFFER(arena, double, output_count);
  for (int64_t i = 0; i < input_count; i++)
    input[i] = job.input[place(i, shape.input_channels, inputs, job.planar_input)];
  const Epilogue *epilogue = &job.epilogue;
  convolve_plainly(&shape, input, as_doubles(arena, weights, weight_count),
                   epilogue->bias ? as_doubles(arena, epilogue->bias, shape.output_channels) : NULL,
                   sums);
  for (int64_t i = 0; i < output_count; i++) {
    const int64_t at = place(i, shape.output_channels, outputs, job.planar_output);
    const double residual = epilogue->residual ? epilogue->residual[at] : 0;
    const double expected = epilogue->residual_last
                                ? plain_activation(epilogue->activation, sums[i]) + residual
                                : plain_activation(epilogue->activation, sums[i] + residual);
    assert_near(job.output[at], expected, 3e-5 * sqrt((double)terms));
  }
  arena_reset(arena);
}

static void check_method(Fixture *fixture, const ConvolutionMethod *method,
                         ConvolutionShape shape) {
  (random_bool() ? check_ordinary_data : check_odd_data)(fixture, method, shape);
}

static WindowAxis fitted_axis(int64_t input, int64_t kernel, int64_t stride, int64_t dilation) {
  const int64_t span = (kernel - 1) * dilation + 1;
  WindowAxis axis = {input, 0, kernel, stride, dilation};
  if (random_between(0, 3)) axis.pad = random_between(0, span);
  axis.end_pad = max_i64(random_bool() ? random_between(0, span) : 0, span - input - axis.pad);
  axis.output = (input + axis.pad + axis.end_pad - span) / stride + 1;
  return axis;
}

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
      check_method(*state, &depthwise_convolution, shape);
    }
  }
}

static void pack_as_depthwise(const FilterSource *source) { depthwise_convolution.pack(source); }

static void depthwise_rows_match_the_definition(void **state) {
  static const ConvolutionMethod rows = {pack_as_depthwise, convolve_depthwise_rows};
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

static void joined_groups_match_the_definition(void **state) {
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 12; round++) {
      const int64_t inputs = random_between(3, 4), groups = 24;
      const Window window = {
          2, {fitted_axis(random_between(12, 16), 3, 1, 1 + round % 2), fitted_axis(16, 3, 1, 1)}};
      check_odd_data(*state, NULL,
                     (ConvolutionShape){.window = window,
                                        .batch = 1,
                                        .groups = groups,
                                        .input_channels = groups * inputs,
                                        .output_channels = groups * random_between(3, 4)});
    }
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
      if (shape.groups == 24 && gemm_kernels()->lanes >= 8)
        assert_true(job.filter.groups < shape.groups);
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

static void an_infinite_weight_makes_nan_of_the_padding(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  static const struct {
    int64_t groups, inputs, outputs, dilation;
  } layers[] = {{1, 32, 32, 1}, {1, 64, 64, 6}, {32, 32, 32, 1}, {32, 32, 32, 2},
                {1, 3, 32, 1},  {1, 2, 2, 1},   {1, 80, 1, 1}};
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
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(products_match_the_definition),
      cmocka_unit_test(paired_products_match_the_definition),
      cmocka_unit_test(strips_match_the_definition),
      cmocka_unit_test(taps_match_the_definition),
      cmocka_unit_test(dots_match_the_definition),
      cmocka_unit_test(depthwise_matches_the_definition),
      cmocka_unit_test(depthwise_rows_match_the_definition),
      cmocka_unit_test(expansions_and_means_match_separate_steps),
      cmocka_unit_test(shallow_products_match_the_definition),
      cmocka_unit_test(transposed_matches_the_definition),
      cmocka_unit_test(winograd_matches_the_definition),
      cmocka_unit_test(grouped_and_dilated_winograd_matches_the_definition),
      cmocka_unit_test(joined_groups_match_the_definition),
      cmocka_unit_test(strided_winograd_matches_the_definition),
      cmocka_unit_test(folded_kernels_match_the_definition),
      cmocka_unit_test(lines_match_the_definition),
      cmocka_unit_test(winograd_leaves_masked_and_exact_weights_alone),
      cmocka_unit_test(dead_filters_and_channels_keep_winograd),
      cmocka_unit_test(odd_data_changes_no_bit_of_other_images_and_groups),
      cmocka_unit_test(an_infinite_weight_makes_nan_of_the_padding),
      cmocka_unit_test(winograd_is_chosen_only_where_allowed)};
  return cmocka_run_group_tests(tests, fixture_create, fixture_free);
}
