#include "kernels/conv/convolution_method.h"
#include "kernels/image/planar.h"
#include "kernels/image/transpose.h"

typedef struct {
  const FilterSource *source;
  void (*store)(const ConvolutionShape *shape, const FilterPiece *piece, float *packed);
  float *packed;
  float *rows; // Per worker
  int64_t taps, piece_channels;
} Visit;

static void visit_panels(void *context, int64_t begin, int64_t end, int worker) {
  const Visit *visit = context;
  const ConvolutionShape *shape = visit->source->shape;
  const GemmKernels *kernels = gemm_kernels();
  const int64_t width = kernels->panel_width, taps = visit->taps;
  const int64_t inputs = shape->input_channels / shape->groups;
  const int64_t outputs = shape->output_channels / shape->groups, panels = ceil_div(outputs, width);
  const MatrixView weights = {visit->source->weights, 1, inputs * taps};
  float *rows = visit->rows + worker * visit->piece_channels * taps * width;
  for (int64_t panel = begin; panel < end; panel++) {
    const int64_t column = panel % panels * width;
    for (int64_t channel = 0; channel < inputs; channel += visit->piece_channels) {
      FilterPiece piece = {panel, channel, min_i64(visit->piece_channels, inputs - channel), rows};
      kernels->pack(matrix_view_at(weights, channel * taps, panel / panels * outputs + column),
                    piece.channels * taps, min_i64(width, outputs - column), 1, rows,
                    piece.channels * taps * width);
      visit->store(shape, &piece, visit->packed);
    }
  }
}

void filter_visit(const FilterSource *source, int64_t channels,
                  void (*store)(const ConvolutionShape *shape, const FilterPiece *piece,
                                float *packed),
                  float *packed) {
  const ConvolutionShape *shape = source->shape;
  const int64_t width = gemm_kernels()->panel_width, taps = window_taps(&shape->window);
  const int64_t inputs = shape->input_channels / shape->groups;
  Visit visit = {source, store, packed, NULL, taps, min_i64(channels, inputs)};
  const int64_t floats = visit.piece_channels * taps * width * pool_size(source->packer->pool);
  visit.rows = NEW_BUFFER(source->packer->scratch, float, floats);
  pool_run_ranges(source->packer->pool,
                  shape->groups * ceil_div(shape->output_channels / shape->groups, width),
                  ceil_div(1 << 15, inputs * taps * width), visit_panels, &visit);
}

// A few planes at a time are gathered in the cache, and then written in whole runs.
void store_planar(const Convolution *job, const float *results, int64_t stride, int64_t first,
                  int64_t count, Interval channels) {
  enum { PLANES = 16, RUN = 256 };
  _Alignas(CACHE_LINE) float runs[PLANES][RUN];
  const int64_t pixels = window_output_pixels(&job->shape.window);
  for (int64_t done = 0, length; done < count; done += length) {
    const int64_t image = (first + done) / pixels, pixel = (first + done) % pixels;
    length = min_i64(min_i64(count - done, pixels - pixel), RUN);
    for (int64_t channel = channels.begin; channel < channels.end; channel += PLANES) {
      const int64_t planes = min_i64(PLANES, channels.end - channel);
      float *to = job->output + (image * job->shape.output_channels + channel) * pixels + pixel;
      prefetch_planes(to, pixels, planes, length);
      transpose_kernels()->transpose(results + done * stride + channel - channels.begin, stride,
                                     runs, RUN, length, planes);
      activation_kernels()->apply(&(Activation){0}, runs[0], RUN, to, pixels, planes, length);
    }
  }
}

static void convolve_planar(Pool *pool, Arena *scratch, const Convolution *whole, bool copy_input,
                            bool copy_output) {
  const ConvolutionShape *shape = &whole->shape;
  const int64_t inputs = window_input_pixels(&shape->window);
  const int64_t outputs = window_output_pixels(&shape->window);
  const int64_t input_size = inputs * shape->input_channels;
  const int64_t output_size = outputs * shape->output_channels;
  const int64_t step = images_per_piece(shape->batch, input_size + output_size);
  const bool copy_residual = copy_output && whole->epilogue.residual;
  float *input = NEW_BUFFER(scratch, float, copy_input ? step *input_size : 0);
  float *output = NEW_BUFFER(scratch, float, copy_output ? step *output_size : 0);
  float *residual = NEW_BUFFER(scratch, float, copy_residual ? step *output_size : 0);
  Arena *piece_scratch = step < shape->batch ? arena_child(scratch) : scratch;

  for (int64_t image = 0; image < shape->batch; image += step) {
    if (image > 0) arena_reset(piece_scratch);
    Convolution piece = *whole;
    const int64_t images = piece.shape.batch = min_i64(step, shape->batch - image);
    piece.input += image * input_size;
    piece.output = copy_output ? output : whole->output + image * output_size;
    piece.planar_output &= !copy_output;
    piece.epilogue = epilogue_at(whole->epilogue, image * outputs, 0);
    if (copy_input) {
      transpose_images(pool, piece.input, input, images, shape->input_channels, inputs);
      piece.input = input;
      piece.planar_input = false;
    }
    if (copy_residual) {
      transpose_images(pool, piece.epilogue.residual, residual, images, shape->output_channels,
                       outputs);
      piece.epilogue.residual = residual;
    }
    whole->filter.method->run(pool, piece_scratch, &piece);
    if (copy_output)
      transpose_images(pool, output, whole->output + image * output_size, images, outputs,
                       shape->output_channels);
  }
}

void convolve(Pool *pool, Arena *scratch, const Convolution *convolution) {
  Convolution job = *convolution;
  // With one channel or one pixel, the layouts are the same.
  job.planar_input &= job.shape.input_channels > 1 && window_input_pixels(&job.shape.window) > 1;
  job.planar_output &= job.shape.output_channels > 1 && window_output_pixels(&job.shape.window) > 1;
  const bool copy_input = job.planar_input && !job.filter.method->reads_planar;
  const bool copy_output =
      job.planar_output && (!job.filter.method->writes_planar || job.epilogue.residual);
  if (copy_input || copy_output)
    convolve_planar(pool, scratch, &job, copy_input, copy_output);
  else
    job.filter.method->run(pool, scratch, &job);
}
