// Convolution whose taps fall mostly on the padding, as with a dilation that is large for the
// image. Each tap is a matrix product of its own, over only the output pixels for which it meets
// the input.
#include "kernels/conv/convolution_method.h"
#include "kernels/matmul/gemm.h"

#include <string.h>

enum { BAND_FLOATS = 1 << 19, FEWEST_BAND_PIXELS = 256, TASK_FLOATS = 1 << 14 };

// One tap of a band of output pixels.
typedef struct {
  const Convolution *job;
  int64_t first; // Pixel
  const float **sources;
  float **targets;
  float *inputs, *products;
} Band;

static void start_sums(void *context, int64_t begin, int64_t end, int worker) {
  const Band *band = context;
  const int64_t channels = band->job->shape.output_channels;
  const float *bias = band->job->epilogue.bias;
  for (int64_t pixel = band->first + begin; pixel < band->first + end; pixel++) {
    float *sums = band->job->output + pixel * channels;
    if (bias)
      memcpy(sums, bias, channels * sizeof(float));
    else
      memset(sums, 0, channels * sizeof(float));
  }
}

static void gather_inputs(void *context, int64_t begin, int64_t end, int worker) {
  const Band *band = context;
  const int64_t channels = band->job->shape.input_channels;
  for (int64_t i = begin; i < end; i++)
    memcpy(band->inputs + i * channels, band->sources[i], channels * sizeof(float));
}

static void add_products(void *context, int64_t begin, int64_t end, int worker) {
  const Band *band = context;
  const int64_t channels = band->job->shape.output_channels;
  for (int64_t i = begin; i < end; i++)
    pixel_row_kernels()->add(band->products + i * channels, 0, NULL, band->targets[i], 0, 1,
                             channels);
}

static void finish_sums(void *context, int64_t begin, int64_t end, int worker) {
  const Band *band = context;
  const int64_t channels = band->job->shape.output_channels, pixel = band->first + begin;
  finish_biased_sums(epilogue_at(band->job->epilogue, pixel, 0),
                     band->job->output + pixel * channels, (end - begin) * channels);
}

static void run_taps(Pool *pool, Arena *scratch, const Convolution *job) {
  const ConvolutionShape *shape = &job->shape;
  const int64_t inputs = shape->input_channels, outputs = shape->output_channels;
  const int64_t pixels = shape->batch * window_output_pixels(&shape->window),
                taps = window_taps(&shape->window);
  const int64_t most =
      min_i64(max_i64(BAND_FLOATS / (inputs + outputs), FEWEST_BAND_PIXELS), pixels);
  const int64_t grain = ceil_div(TASK_FLOATS, outputs);
  const float **table = NEW_BUFFER(scratch, const float *, saturating_mul(most, taps));
  Band band = {job,
               0,
               NEW_BUFFER(scratch, const float *, most),
               NEW_BUFFER(scratch, float *, most),
               NEW_BUFFER(scratch, float, (most * inputs)),
               NEW_BUFFER(scratch, float, (most * outputs))};
  for (; band.first < pixels; band.first += most) {
    const int64_t count = min_i64(most, pixels - band.first);
    window_point(&shape->window, job->input, inputs * (int64_t)sizeof(float), NULL, band.first,
                 count, (const void **)table);
    pool_run_ranges(pool, count, grain, start_sums, &band);
    for (int64_t tap = 0; tap < taps; tap++) {
      int64_t rows = 0;
      for (int64_t i = 0; i < count; i++) {
        band.sources[rows] = table[i * taps + tap];
        band.targets[rows] = job->output + (band.first + i) * outputs;
        rows += band.sources[rows] != NULL;
      }
      pool_run_ranges(pool, rows, ceil_div(TASK_FLOATS, inputs), gather_inputs, &band);
      const Packed weights =
          panels_as_weights(job->filter.packed + tap * gemm_packed_size(inputs, outputs), true);
      gemm(pool, scratch,
           &(Gemm){.rows = rows,
                   .columns = outputs,
                   .depth = inputs,
                   .a = {band.inputs, inputs, 1},
                   .may_be_sparse = job->filter.may_be_sparse,
                   .weights = &weights,
                   .c = band.products,
                   .c_stride = outputs});
      pool_run_ranges(pool, rows, grain, add_products, &band);
    }
    pool_run_ranges(pool, count, grain, finish_sums, &band);
  }
}

// [tap][panel][channel][panel_width]
static void store_by_tap(const ConvolutionShape *shape, const FilterPiece *piece, float *packed) {
  const int64_t width = gemm_kernels()->panel_width, taps = window_taps(&shape->window);
  const int64_t size = gemm_packed_size(shape->input_channels, shape->output_channels);
  packed += (piece->panel * shape->input_channels + piece->first_channel) * width;
  for (int64_t i = 0; i < piece->channels * taps; i++)
    memcpy(packed + i % taps * size + i / taps * width, piece->rows + i * width,
           width * sizeof(float));
}

static void pack_taps(const FilterSource *source) {
  enum { CHANNELS_TOGETHER = 32 };
  const ConvolutionShape *shape = source->shape;
  float *packed =
      filter_floats(source, gemm_packed_size(window_taps(&shape->window) * shape->input_channels,
                                             shape->output_channels));
  filter_visit(source, CHANNELS_TOGETHER, store_by_tap, packed);
}

const ConvolutionMethod tap_convolution = {pack_taps, run_taps};
