// Holds a method of convolution against the definition, on ordinary and on odd data.
#pragma once

#include "kernel_support.h"

#include "kernels/conv/convolution_method.h"
#include "kernels/conv/convolution_plain.h"
#include "kernels/conv/filter_survey.h"
#include "kernels/matmul/gemm.h"

#include <float.h>

static inline double *as_doubles(Arena *arena, const float *values, int64_t count) {
  double *doubles = NEW_BUFFER(arena, double, count);
  for (int64_t i = 0; i < count; i++)
    doubles[i] = values[i];
  return doubles;
}

// Where an element of a planar tensor is in the given layout.
static inline int64_t place(int64_t index, int64_t channels, int64_t pixels, bool planar) {
  const int64_t plane = index / pixels;
  return planar ? index
                : (plane / channels * pixels + index % pixels) * channels + plane % channels;
}

static inline Epilogue random_epilogue(Arena *arena, int64_t channels, int64_t count) {
  return (Epilogue){random_bool() ? random_floats(arena, channels) : NULL,
                    random_bool() ? random_floats(arena, count) : NULL, channels, random_bool(),
                    random_bool() ? random_activation() : (Activation){ACTIVATION_RELU}};
}

// Without a method, the one that plan_filter chooses.
static inline Filter pack_for(Pool *pool, Arena *arena, const ConvolutionMethod *method,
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
  return (Filter){.method = method, .weights = packed, .packed = packed->parts[0]};
}

static inline double *plain_sums(Arena *arena, const ConvolutionShape *shape, const double *input,
                                 const double *weights) {
  double *sums =
      NEW_BUFFER(arena, double,
                 (shape->batch * shape->output_channels * window_output_pixels(&shape->window)));
  convolve_plainly(shape, input, weights, NULL, sums);
  return sums;
}

// For each output, the sum of the squares of the inputs in its window.
static inline double *window_energies(Arena *arena, const ConvolutionShape *shape,
                                      const double *input, int64_t input_count,
                                      int64_t weight_count) {
  double *squares = NEW_BUFFER(arena, double, input_count),
         *ones = NEW_BUFFER(arena, double, weight_count);
  for (int64_t i = 0; i < input_count; i++)
    squares[i] = input[i] * input[i];
  for (int64_t i = 0; i < weight_count; i++)
    ones[i] = 1;
  return plain_sums(arena, shape, squares, ones);
}

// Puts a few values that are far from the rest into an image, or turns a run of it into such.
static inline void make_odd(float *values, int64_t count) {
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

typedef struct {
  int64_t input_pixels, output_pixels; // Of one image
  int64_t terms;                       // Of one sum
  int64_t input_count, output_count, weight_count;
} Sizes;

static inline Sizes sizes_of(const ConvolutionShape *shape) {
  Sizes sizes = {window_input_pixels(&shape->window), window_output_pixels(&shape->window),
                 window_taps(&shape->window) * shape->input_channels / shape->groups};
  sizes.input_count = shape->batch * sizes.input_pixels * shape->input_channels;
  sizes.output_count = shape->batch * sizes.output_pixels * shape->output_channels;
  sizes.weight_count = sizes.terms * shape->output_channels;
  return sizes;
}

// The error of each output is measured against its own window. That leaves none for one of zeros.
static inline void check_odd_data(Fixture *fixture, const ConvolutionMethod *method,
                                  ConvolutionShape shape) {
  Arena *arena = fixture->arena;
  const Sizes sizes = sizes_of(&shape);
  const float *weights = random_floats(arena, sizes.weight_count);
  float *odd = random_floats(arena, sizes.input_count);
  make_odd(odd, sizes.input_count);
  const Convolution job = {
      .shape = shape,
      .filter = pack_for(NULL, arena, method, &shape, weights),
      .input = odd,
      .output = random_floats(arena, sizes.output_count),
      .planar_input = random_bool(),
      .epilogue = random_bool() ? random_epilogue(arena, shape.output_channels, sizes.output_count)
                                : (Epilogue){0}};
  convolve(random_bool() ? fixture->pool : NULL, arena, &job);

  double *input = NEW_BUFFER(arena, double, sizes.input_count);
  for (int64_t i = 0; i < sizes.input_count; i++)
    input[i] = odd[place(i, shape.input_channels, sizes.input_pixels, job.planar_input)];
  const double *sums =
      plain_sums(arena, &shape, input, as_doubles(arena, weights, sizes.weight_count));
  const double *energies =
      window_energies(arena, &shape, input, sizes.input_count, sizes.weight_count);
  const Epilogue *epilogue = &job.epilogue;
  const bool has_epilogue = epilogue->residual_stride > 0;
  for (int64_t i = 0; i < sizes.output_count; i++) {
    const int64_t at = place(i, shape.output_channels, sizes.output_pixels, false);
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

static inline void check_ordinary_data(Fixture *fixture, const ConvolutionMethod *method,
                                       ConvolutionShape shape) {
  Arena *arena = fixture->arena;
  Pool *pool = random_bool() ? fixture->pool : NULL;
  const Sizes sizes = sizes_of(&shape);
  const float *weights = random_floats(arena, sizes.weight_count);
  char *misaligned = NEW_BUFFER(arena, char, 4 * sizes.weight_count + 1) + 1;
  memcpy(misaligned, weights, 4 * sizes.weight_count);

  const Convolution job = {shape,
                           pack_for(pool, arena, method, &shape, misaligned),
                           random_floats(arena, sizes.input_count),
                           random_floats(arena, sizes.output_count + 1),
                           random_bool(),
                           random_bool(),
                           random_epilogue(arena, shape.output_channels, sizes.output_count)};
  const float guard = job.output[sizes.output_count];
  convolve(pool, arena, &job);
  assert_true(job.output[sizes.output_count] == guard);

  double *input = NEW_BUFFER(arena, double, sizes.input_count),
         *sums = NEW_BUFFER(arena, double, sizes.output_count);
  for (int64_t i = 0; i < sizes.input_count; i++)
    input[i] = job.input[place(i, shape.input_channels, sizes.input_pixels, job.planar_input)];
  const Epilogue *epilogue = &job.epilogue;
  convolve_plainly(&shape, input, as_doubles(arena, weights, sizes.weight_count),
                   epilogue->bias ? as_doubles(arena, epilogue->bias, shape.output_channels) : NULL,
                   sums);
  for (int64_t i = 0; i < sizes.output_count; i++) {
    const int64_t at = place(i, shape.output_channels, sizes.output_pixels, job.planar_output);
    const double residual = epilogue->residual ? epilogue->residual[at] : 0;
    const double expected = epilogue->residual_last
                                ? plain_activation(epilogue->activation, sums[i]) + residual
                                : plain_activation(epilogue->activation, sums[i] + residual);
    assert_near(job.output[at], expected, 3e-5 * sqrt((double)sizes.terms));
  }
  arena_reset(arena);
}

static inline void check_method(Fixture *fixture, const ConvolutionMethod *method,
                                ConvolutionShape shape) {
  (random_bool() ? check_ordinary_data : check_odd_data)(fixture, method, shape);
}

static inline WindowAxis fitted_axis(int64_t input, int64_t kernel, int64_t stride,
                                     int64_t dilation) {
  const int64_t span = (kernel - 1) * dilation + 1;
  WindowAxis axis = {input, 0, kernel, stride, dilation};
  if (random_between(0, 3)) axis.pad = random_between(0, span);
  axis.end_pad = max_i64(random_bool() ? random_between(0, span) : 0, span - input - axis.pad);
  axis.output = (input + axis.pad + axis.end_pad - span) / stride + 1;
  return axis;
}
