// Convolution as a matrix product, with a row for each output pixel.
#include "kernels/conv/convolution_method.h"
#include "kernels/image/pixel_rows.h"
#include "kernels/image/transpose.h"

#include <string.h>

// The context of the product's hooks. All but the job is for the method of strips.
typedef struct {
  const Convolution *job;
  const float *zeros;
  const float **lines; // These two are per worker
  float *strips;
  int64_t line_count, strip_size;
} Strips;

static void store_results(const void *context, const float *results, int64_t first, int64_t count,
                          Interval channels) {
  const Convolution *job = ((const Strips *)context)->job;
  store_planar(job, results + channels.begin, job->shape.output_channels, first, count, channels);
}

static Gemm product_of(Strips *context) {
  const Convolution *job = context->job;
  const ConvolutionShape *shape = &job->shape;
  return (Gemm){.rows = shape->batch * window_output_pixels(&shape->window),
                .columns = shape->output_channels / shape->groups,
                .depth = shape->input_channels / shape->groups,
                .groups = shape->groups,
                .a = {job->input, shape->input_channels, 1},
                .window = &shape->window,
                .may_be_sparse = job->filter.may_be_sparse,
                .weights = job->filter.weights,
                .c = job->output,
                .c_stride = shape->output_channels,
                .epilogue = job->epilogue,
                .hooks = {.context = context, .store = job->planar_output ? store_results : NULL}};
}

static void run_product(Pool *pool, Arena *scratch, const Convolution *job) {
  const Gemm product = product_of(&(Strips){job});
  gemm(pool, scratch, &product);
}

static void run_dots(Pool *pool, Arena *scratch, const Convolution *job) {
  Gemm product = product_of(&(Strips){job});
  product.weights = NULL;
  product.b = (MatrixView){job->filter.packed, 1, window_taps(product.window) * product.depth};
  gemm(pool, scratch, &product);
}

// A strip holds, for each column of the input, every channel of every row under the window. So the
// window of an output pixel is one run of it. Writes the columns from `x` on of an output row's.
static void fill_strip(const Strips *plan, int64_t output_row, int64_t x, int64_t length,
                       float *strip, const float **lines) {
  const Convolution *job = plan->job;
  const Window *window = &job->shape.window;
  const int64_t channels = job->shape.input_channels, count = plan->line_count;
  const int64_t width = window_horizontal(window).input, pixels = window_input_pixels(window);
  const Interval inside = steps_within(x, 1, length, 0, width);
  const int64_t used = inside.end - inside.begin;
  if (pixels == 0) {
    memset(strip, 0, length * count * sizeof(float));
    return;
  }
  memset(strip, 0, inside.begin * count * sizeof(float));
  const bool planar = job->planar_input || channels == 1;
  for (int64_t line = 0; line < count && used > 0; line += channels) {
    const int64_t row = window_input_row(window, output_row, line / channels);
    const int64_t pixel = row * width + x + inside.begin;
    if (planar) {
      const int64_t start = pixel + pixel / pixels * pixels * (channels - 1);
      for (int64_t channel = 0; channel < channels; channel++)
        lines[line + channel] = row < 0 ? plan->zeros : job->input + start + channel * pixels;
      continue;
    }
    const float *from = row < 0 ? plan->zeros : job->input + pixel * channels;
    for (int64_t channel = 0; channel < channels; channel++)
      for (int64_t i = 0; i < used; i++)
        strip[(inside.begin + i) * count + line + channel] = from[i * channels + channel];
  }
  if (planar && used > 0)
    pixel_row_kernels()->interleave(lines, count, used, strip + inside.begin * count);
  memset(strip + inside.end * count, 0, (length - inside.end) * count * sizeof(float));
}

static void point_at_strips(const void *context, int64_t first, int64_t count, int worker,
                            const float **table) {
  const Strips *plan = context;
  const WindowAxis across = window_horizontal(&plan->job->shape.window);
  float *strip = plan->strips + worker * plan->strip_size;
  for (int64_t row = first / across.output, x = first % across.output; count > 0; row++, x = 0) {
    const int64_t pixels = min_i64(count, across.output - x);
    const int64_t length = (pixels - 1) * across.stride + across.kernel;
    fill_strip(plan, row, x * across.stride - across.pad, length, strip,
               plan->lines + worker * plan->line_count);
    for (int64_t i = 0; i < pixels; i++)
      *table++ = strip + i * across.stride * plan->line_count;
    strip += length * plan->line_count;
    count -= pixels;
  }
}

static void reserve_strips(void *context, Arena *scratch, int workers, int64_t rows) {
  Strips *plan = context;
  const ConvolutionShape *shape = &plan->job->shape;
  const WindowAxis across = window_horizontal(&shape->window);
  const int64_t length = rows * across.stride + (rows / across.output + 2) * across.kernel;
  plan->line_count = window_taps(&shape->window) / across.kernel * shape->input_channels;
  plan->strip_size = round_up(length * plan->line_count + INTERLEAVE_SLACK, 16);
  plan->zeros = NEW_ARRAY(scratch, float, (length * shape->input_channels));
  plan->lines = NEW_BUFFER(scratch, const float *, (workers * plan->line_count));
  plan->strips = NEW_BUFFER(scratch, float, (workers * plan->strip_size));
}

static void run_strips(Pool *pool, Arena *scratch, const Convolution *job) {
  const Packed weights = panels_as_weights(job->filter.packed, false);
  Gemm product = product_of(&(Strips){job});
  product.depth *= window_taps(product.window);
  product.weights = &weights;
  product.hooks.reserve = reserve_strips;
  product.hooks.point = point_at_strips;
  gemm(pool, scratch, &product);
}

static void pack_product(const FilterSource *source) {
  *source->packed = pack_weights(source->packer, &source->matrix);
}

// The rows of a panel go by column of the kernel, row of the kernel, and channel.
static void store_by_column(const ConvolutionShape *shape, const FilterPiece *piece,
                            float *packed) {
  const int64_t width = gemm_kernels()->panel_width, taps = window_taps(&shape->window);
  const int64_t columns = window_horizontal(&shape->window).kernel, inputs = shape->input_channels;
  for (int64_t tap = 0; tap < taps; tap++) {
    const int64_t place = tap % columns * (taps / columns) + tap / columns;
    float *to = packed + ((piece->panel * taps + place) * inputs + piece->first_channel) * width;
    for (int64_t channel = 0; channel < piece->channels; channel++)
      memcpy(to + channel * width, piece->rows + (channel * taps + tap) * width,
             width * sizeof(float));
  }
}

static void pack_strips(const FilterSource *source) {
  const ConvolutionShape *shape = source->shape;
  const int64_t terms = window_taps(&shape->window) * shape->input_channels;
  filter_visit(source, shape->input_channels, store_by_column,
               filter_floats(source, gemm_packed_size(terms, shape->output_channels)));
}

// [output][tap][channel]
static void pack_dots(const FilterSource *source) {
  const ConvolutionShape *shape = source->shape;
  const int64_t taps = window_taps(&shape->window), inputs = shape->input_channels / shape->groups;
  const int64_t size = taps * inputs;
  float *packed = filter_floats(source, shape->output_channels * size);
  for (int64_t i = 0; i < shape->output_channels; i++)
    transpose_kernels()->transpose((const char *)source->weights + i * size * sizeof(float), taps,
                                   packed + i * size, inputs, inputs, taps);
}

const ConvolutionMethod product_convolution = {pack_product, run_product, .writes_planar = true};
const ConvolutionMethod strip_convolution = {pack_strips, run_strips, .reads_planar = true,
                                             .writes_planar = true};
const ConvolutionMethod dot_convolution = {pack_dots, run_dots};
