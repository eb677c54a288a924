// Large and strided kernels as 3x3 ones, for Winograd's method.
//
// Along each axis the taps are dealt into runs of three that lie a stride apart. Each pair of runs
// is a 3x3 kernel without stride, on its own sampling of the input. Those samplings are gathered as
// further channels of one image.
#include "kernels/conv/convolution_method.h"
#include "kernels/image/pixel_rows.h"

#include <string.h>

enum { SEGMENT = 128, FEW_CHANNELS = 7 };

static int64_t run_count(const WindowAxis *axis) {
  const int64_t round = 3 * axis->stride;
  return axis->kernel / round * axis->stride + min_i64(axis->kernel % round, axis->stride);
}

static int64_t first_tap(const WindowAxis *axis, int64_t run) {
  return run / axis->stride * 3 * axis->stride + run % axis->stride;
}

// Its channels are [run down][run across][channel].
ConvolutionShape folded_shape(const ConvolutionShape *shape) {
  ConvolutionShape folded = *shape;
  for (WindowAxis *axis = folded.window.axes; axis < folded.window.axes + 2; axis++) {
    folded.input_channels *= run_count(axis);
    *axis = (WindowAxis){axis->output + 2, axis->output, 3, 1, 1};
  }
  return folded;
}

typedef struct {
  const Convolution *job;
  const float *image;
  float *folded;
  int64_t channels; // Of the folded image
  float *lines;     // Per worker: [channel][SEGMENT], and room to interleave them
  const float **pointers;
} Plan;

// The input row and the first input column of one pair of runs, and which of `count` pixels from
// `x` on lie on the input.
static Interval locate_run(const Plan *plan, int64_t pair, int64_t y, int64_t x, int64_t count,
                           int64_t *pixel) {
  const WindowAxis *down = &plan->job->shape.window.axes[0], *across = down + 1;
  const int64_t runs = run_count(across);
  const int64_t row = y * down->stride - down->pad + first_tap(down, pair / runs);
  const int64_t column = x * across->stride - across->pad + first_tap(across, pair % runs);
  *pixel = row * across->input + column;
  return steps_within(column, across->stride, count, 0,
                      row >= 0 && row < down->input ? across->input : 0);
}

static void copy_pixels(const Plan *plan, int64_t y, int64_t x, int64_t count, float *to) {
  const int64_t channels = plan->job->shape.input_channels,
                stride = plan->job->shape.window.axes[1].stride;
  for (int64_t pair = 0; pair < plan->channels / channels; pair++, to += channels) {
    int64_t pixel;
    const Interval inside = locate_run(plan, pair, y, x, count, &pixel);
    for (int64_t i = 0; i < count; i++) {
      if (i >= inside.begin && i < inside.end)
        memcpy(to + i * plan->channels, plan->image + (pixel + i * stride) * channels,
               channels * sizeof(float));
      else
        memset(to + i * plan->channels, 0, channels * sizeof(float));
    }
  }
}

static void interleave_lines(const Plan *plan, int64_t y, int64_t x, int64_t count, float *to,
                             int worker) {
  const ConvolutionShape *shape = &plan->job->shape;
  const bool planar = plan->job->planar_input;
  const int64_t channels = shape->input_channels, pixel_stride = planar ? 1 : channels;
  const int64_t channel_stride = planar ? window_input_pixels(&shape->window) : 1;
  const int64_t step = shape->window.axes[1].stride * pixel_stride;
  float *line = plan->lines + worker * (2 * plan->channels * SEGMENT + INTERLEAVE_SLACK);
  const float **pointers = plan->pointers + worker * plan->channels;
  for (int64_t pair = 0; pair < plan->channels / channels; pair++) {
    int64_t pixel;
    const Interval inside = locate_run(plan, pair, y, x, count, &pixel);
    for (int64_t channel = 0; channel < channels; channel++, line += SEGMENT) {
      pointers[pair * channels + channel] = line;
      pixel_row_kernels()->sample(plan->image, channel * channel_stride + pixel * pixel_stride,
                                  step, inside, count, line);
    }
  }
  // Another worker's row may follow this one, and must not be spilled into.
  pixel_row_kernels()->interleave(pointers, plan->channels, count, line);
  memcpy(to, line, count * plan->channels * sizeof(float));
}

static void fold_rows(void *context, int64_t begin, int64_t end, int worker) {
  const Plan *plan = context;
  const int64_t width = plan->job->shape.window.axes[1].output + 2;
  for (int64_t y = begin; y < end; y++) {
    for (int64_t x = 0; x < width; x += SEGMENT) {
      float *to = plan->folded + (y * width + x) * plan->channels;
      if (plan->job->planar_input || plan->job->shape.input_channels <= FEW_CHANNELS)
        interleave_lines(plan, y, x, min_i64(SEGMENT, width - x), to, worker);
      else
        copy_pixels(plan, y, x, min_i64(SEGMENT, width - x), to);
    }
  }
}

static void run_folded(Pool *pool, Arena *scratch, const Convolution *job) {
  const ConvolutionShape *shape = &job->shape;
  Convolution inner = {folded_shape(shape), job->filter};
  inner.filter.method = &winograd_4_convolution;
  const int64_t workers = pool_size(pool), channels = inner.shape.input_channels;
  Plan plan = {job,
               job->input,
               NEW_BUFFER(scratch, float,
                          saturating_mul(window_input_pixels(&inner.shape.window), channels)),
               channels,
               NEW_BUFFER(scratch, float, (workers * (2 * channels * SEGMENT + INTERLEAVE_SLACK))),
               NEW_BUFFER(scratch, const float *, (workers * channels))};
  inner.shape.batch = 1;
  inner.input = plan.folded;
  Arena *image_scratch = shape->batch > 1 ? arena_child(scratch) : scratch;
  for (int64_t image = 0; image < shape->batch; image++) {
    if (image > 0) arena_reset(image_scratch);
    const int64_t pixel = image * window_output_pixels(&shape->window);
    plan.image = job->input + image * window_input_pixels(&shape->window) * shape->input_channels;
    pool_run_ranges(pool, inner.shape.window.axes[0].input, 4, fold_rows, &plan);
    inner.output = job->output + pixel * shape->output_channels;
    inner.epilogue = epilogue_at(job->epilogue, pixel, 0);
    winograd_4_convolution.run(pool, image_scratch, &inner);
  }
}

// From [filter][channel][tap] to the same for the folded shape, with zeros past the kernel's ends.
static const float *fold_filters(const FilterSource *source, const char *filters, int64_t count) {
  const ConvolutionShape *shape = source->shape, folded = folded_shape(shape);
  const WindowAxis *down = &shape->window.axes[0], *across = down + 1;
  const int64_t channels = shape->input_channels, kernels = count * folded.input_channels;
  float *weights = NEW_ARRAY(source->packer->scratch, float, 9 * kernels);
  for (int64_t i = 0; i < kernels; i++) {
    const int64_t pair = i % folded.input_channels / channels;
    const int64_t original = i / folded.input_channels * channels + i % channels;
    for (int tap = 0; tap < 9; tap++) {
      const int64_t y = first_tap(down, pair / run_count(across)) + tap / 3 * down->stride;
      const int64_t x = first_tap(across, pair % run_count(across)) + tap % 3 * across->stride;
      if (y < down->kernel && x < across->kernel)
        memcpy(&weights[9 * i + tap],
               filters + ((original * down->kernel + y) * across->kernel + x) * sizeof(float),
               sizeof(float));
    }
  }
  return weights;
}

static void pack_folded(const FilterSource *source) {
  const ConvolutionShape shape = folded_shape(source->shape);
  FilterSource folded = *source;
  folded.shape = &shape;
  folded.weights = fold_filters(source, source->weights, shape.output_channels);
  folded.shares = fold_filters(source, (const char *)source->shares, 1);
  winograd_4_convolution.pack(&folded);
}

const ConvolutionMethod folded_convolution = {pack_folded, run_folded, .reads_planar = true};
