// The choice of a method for a filter.
#include "kernels/conv/convolution_method.h"
#include "kernels/conv/winograd.h"
#include "kernels/matmul/f32/sparse_product.h"

#include <math.h>

enum {
  LINE_CHANNELS = 4, // Up to here on each side, lines are taken without a look at the costs
  MOST_LINE_INPUTS = 64,
  LINE_STRIDE = 4,
  LINE_SPAN = 4096,
  STRIP_CHANNELS = 7, // Up to here, a run of one pixel's channels is too short for a product
  DOT_OUTPUTS = 2,
  DOT_CHANNELS = 4,
  WINOGRAD_CHANNELS = 8,
  LARGEST_FOLDED_KERNEL = 12,
  LARGEST_DILATION = 64,
  UNCACHED_KERNELS = 1 << 15, // The weights of so many come from memory
  ASSUMED_SIZE = 28,          // Of an image, along an axis whose size is not known
};

static bool lines_serve(const ConvolutionShape *shape) {
  const WindowAxis across = window_horizontal(&shape->window);
  return shape->input_channels <= MOST_LINE_INPUTS && across.stride <= LINE_STRIDE &&
         saturating_mul(across.kernel, across.dilation) <= LINE_SPAN;
}

static const ConvolutionMethod *direct_method(const ConvolutionShape *shape) {
  if (shape->transposed) return &transposed_convolution;
  const int64_t inputs = shape->input_channels / shape->groups;
  const int64_t outputs = shape->output_channels / shape->groups;
  const WindowAxis across = window_horizontal(&shape->window);
  if (shape->input_channels <= LINE_CHANNELS && shape->output_channels <= LINE_CHANNELS &&
      across.kernel > 1 && lines_serve(shape))
    return &line_convolution;
  if (depthwise_serves(shape)) return &depthwise_convolution;
  if (outputs <= DOT_OUTPUTS && inputs >= DOT_CHANNELS) return &dot_convolution;
  if (shape->groups == 1 && inputs <= STRIP_CHANNELS && across.dilation == 1 &&
      across.stride <= across.kernel)
    return &strip_convolution;
  return &product_convolution;
}

bool is_depthwise_convolution(const ConvolutionShape *shape) {
  return direct_method(shape) == &depthwise_convolution;
}

// Costs are in multiplications of a large matrix product. The constants were measured on Zen 3 and
// Zen 5: what it takes to start and finish a short sum, to transform one point of one channel, to
// fetch and finish one weight, and the fewest tiles that keep the FMA units busy.
static const double sum_overhead = 5, transform_cost = 20, weight_cost = 3, fewest_tiles = 4;

static const double strip_factor = 1.2; // Laying out the strips, on top of their product

static double product_cost(const ConvolutionShape *shape) {
  const int64_t width = gemm_kernels()->panel_width,
                outputs = shape->output_channels / shape->groups;
  const int64_t inputs = shape->input_channels / shape->groups;
  const double columns =
      outputs <= width / 2 ? 0.75 * (double)width : (double)round_up(outputs, width / 2);
  const bool strips = direct_method(shape) == &strip_convolution;
  const double depth = strips ? strip_factor * (double)inputs : (double)inputs + sum_overhead;
  return (double)shape->batch * (double)window_output_pixels(&shape->window) *
         (double)window_taps(&shape->window) * (double)shape->groups * depth * columns;
}

// Lines also compute the ends of padded rows, and transpose each side.
static double lines_cost(const ConvolutionShape *shape) {
  static const double transposition_cost = 9, fewest_positions = 64, factor = 1.2;
  const int64_t lanes = gemm_kernels()->lanes, outputs = shape->output_channels / shape->groups;
  if (outputs >= 2 * lanes || !lines_serve(shape)) return INFINITY;
  const WindowAxis across = window_horizontal(&shape->window);
  const int64_t ends = (across.kernel - 1) * across.dilation / across.stride;
  double positions = (double)across.output + (double)ends, phases = (double)across.stride;
  for (const WindowAxis *axis = shape->window.axes;
       axis < shape->window.axes + shape->window.rank - 1; axis++) {
    positions *= (double)axis->output;
    phases *= (double)min_i64(axis->stride, axis->kernel);
  }
  // A picture is likely to be planar already.
  const int64_t inputs =
      shape->input_channels <= 3 ? shape->input_channels : round_up(shape->input_channels, lanes);
  const double transposed =
      phases * (double)inputs + (double)round_up(shape->output_channels, lanes);
  const double products =
      (double)window_taps(&shape->window) * (double)(shape->input_channels * outputs);
  return factor * (double)shape->batch * (positions + fewest_positions) *
         (products + transposition_cost * transposed);
}

// What a product spends beyond its sums, which is more on strips and on outputs that do not
// fill their vectors.
static double narrow_cost(const ConvolutionShape *shape) {
  static const double partial_vector_cost = 400, whole_vector_cost = 100;
  const bool is_partial = shape->output_channels / shape->groups % gemm_kernels()->lanes ||
                          direct_method(shape) == &strip_convolution;
  return (double)shape->batch * (double)window_output_pixels(&shape->window) *
         (double)shape->groups * (is_partial ? partial_vector_cost : whole_vector_cost);
}

// Only the taps that meet the input count, but their rows are copied in and added out.
static double taps_cost(const ConvolutionShape *shape) {
  static const double copy_cost = 12, factor = 1.15;
  if (shape->groups > 1) return INFINITY;
  double rows = (double)shape->batch;
  for (const WindowAxis *axis = shape->window.axes; axis < shape->window.axes + shape->window.rank;
       axis++) {
    if (axis->input == 0) return INFINITY;
    double inside = 0;
    for (int64_t tap = 0; tap < axis->kernel; tap++) {
      const Interval outputs = steps_within(tap * axis->dilation - axis->pad, axis->stride,
                                            axis->output, 0, axis->input);
      inside += (double)(outputs.end - outputs.begin);
    }
    rows *= inside;
  }
  const double inputs = (double)shape->input_channels,
               columns = (double)round_up(shape->output_channels, gemm_kernels()->lanes);
  return rows * (factor * (inputs + sum_overhead) * columns + copy_cost * (inputs + 2 * columns));
}

static double winograd_cost(const ConvolutionShape *shape, int tile) {
  const int64_t inputs = shape->input_channels / shape->groups;
  const int64_t columns =
      round_up(shape->output_channels / shape->groups, gemm_kernels()->panel_width);
  if (inputs < WINOGRAD_CHANNELS) return INFINITY;
  const double tiles = (double)shape->batch * (double)winograd_tiles(&shape->window.axes[0], tile) *
                       (double)winograd_tiles(&shape->window.axes[1], tile);
  return (tile + 2) * (tile + 2) * (double)shape->groups *
         ((fmax(tiles, fewest_tiles) + weight_cost) * ((double)inputs + sum_overhead) *
              (double)columns +
          tiles * transform_cost * (double)(inputs + columns));
}

static bool waits_for_weights(const ConvolutionShape *shape) {
  const WindowAxis *axes = shape->window.axes;
  const int64_t tiles = saturating_mul(winograd_tiles(&axes[0], 4), winograd_tiles(&axes[1], 4));
  return saturating_mul(tiles, shape->batch) <= winograd_product_kernels()->few_tiles &&
         shape->input_channels / shape->groups * shape->output_channels >= UNCACHED_KERNELS;
}

// An axis takes five products for two outputs, and three for one that is left over.
static double strided_winograd_cost(const ConvolutionShape *shape) {
  const int64_t inputs = shape->input_channels / shape->groups;
  const int64_t columns =
      round_up(shape->output_channels / shape->groups, gemm_kernels()->panel_width);
  double products = (double)shape->batch, tiles = products;
  for (const WindowAxis *axis = shape->window.axes; axis < shape->window.axes + 2; axis++) {
    products *= ceil(2.5 * (double)axis->output);
    tiles *= (double)winograd_tiles(axis, 2);
  }
  return (double)shape->groups * ((fmax(products, 25 * fewest_tiles) + 16 * weight_cost) *
                                      ((double)inputs + sum_overhead) * (double)columns +
                                  tiles * transform_cost / 2 * (double)(25 * inputs + 9 * columns));
}

// With costly loads, half of the elements being zeros gains nothing.
static bool gains_from_zeros(const ConvolutionShape *shape) {
  return shape->zeros > 0 && shape->groups == 1 && !has_costly_loads() &&
         sparse_product_suits(shape->input_channels, shape->output_channels);
}

// A Winograd method, if one is clearly cheaper than the direct ones.
static const ConvolutionMethod *winograd_method(ConvolutionShape shape) {
  const WindowAxis *end = shape.window.axes + shape.window.rank;
  bool native = shape.window.rank == 2, halves = native, folds = shape.groups == 1;
  for (const WindowAxis *axis = end - 2; axis < end; axis++) {
    native &= axis->kernel == 3 && axis->stride == 1 && axis->dilation <= LARGEST_DILATION;
    halves &= axis->kernel == 3 && axis->stride == 2 && axis->dilation == 1;
    folds &= axis->dilation == 1 && axis->kernel <= LARGEST_FOLDED_KERNEL &&
             axis->stride <= axis->kernel;
  }
  if (halves && shape.zeros >= 0.5 && gains_from_zeros(&shape)) return NULL;
  const double direct =
      fmin(fmin(product_cost(&shape), lines_cost(&shape)), taps_cost(&shape) / 0.85);
  // On Ice Lake, Winograd's methods take about a fifth longer against a product than these costs
  // say.
  const double limit = (has_costly_loads() ? 0.8 : 0.85) * direct;
  if (native) {
    const double small = winograd_cost(&shape, 2), large = winograd_cost(&shape, 4);
    if (fmin(small, large) < limit)
      return small < large               ? &winograd_2_convolution
             : waits_for_weights(&shape) ? &winograd_bare_convolution
                                         : &winograd_4_convolution;
  } else if (halves && has_costly_loads()) {
    return NULL; // On Ice Lake, a product with double tiles is 5 to 25% faster
  } else if (halves && strided_winograd_cost(&shape) < 0.9 * direct) {
    return &winograd_strided_convolution;
  } else if (folds) {
    shape = folded_shape(&shape);
    const double images = (double)shape.batch;
    shape.batch = folded_images_at_once(&shape, 1);
    const double gathering =
        transform_cost * (double)window_input_pixels(&shape.window) * (double)shape.input_channels;
    if (images * (winograd_cost(&shape, 4) / (double)shape.batch + gathering) < limit)
      return &folded_convolution;
  }
  return NULL;
}

const ConvolutionMethod *choose_method(ConvolutionShape shape, bool allow_winograd) {
  const ConvolutionMethod *direct = direct_method(&shape);
  const bool multiplies = direct == &product_convolution || direct == &strip_convolution;
  const bool has_short_dots = direct == &dot_convolution &&
                              shape.input_channels / shape.groups <= 2 * gemm_kernels()->lanes;
  if (!multiplies && !has_short_dots) return direct;
  shape.batch = max_i64(shape.batch, 1);
  for (WindowAxis *axis = shape.window.axes; axis < shape.window.axes + shape.window.rank; axis++)
    if (axis->output == 0) axis->output = ASSUMED_SIZE;
  if (direct == &product_convolution && taps_cost(&shape) < 0.85 * product_cost(&shape))
    direct = &tap_convolution;
  if (lines_cost(&shape) < product_cost(&shape) + narrow_cost(&shape)) direct = &line_convolution;
  const ConvolutionMethod *faster =
      allow_winograd && multiplies && shape.window.rank >= 2 ? winograd_method(shape) : direct;
  return faster ? faster : direct;
}
