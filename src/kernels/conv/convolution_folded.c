// Large and strided kernels, and those of more than two axes, as 3x3 ones for Winograd's method.
//
// Along each of the last two axes, the taps are dealt into runs of three that lie a stride apart.
// Each pair of runs, at each tap of the axes before them, is a 3x3 kernel without stride on its own
// sampling of the input. Those samplings are gathered as further channels. A volume is thus a batch
// of images, one for each of its output slices.
#include "kernels/conv/convolution_method.h"
#include "kernels/image/pixel_rows.h"

#include <string.h>

enum {
  SEGMENT = 128,
  FEW_CHANNELS = 7,
  TILES_AT_ONCE = 64, // For each worker. Small slices go together, to share the weights' fetching
};

static const WindowAxis *down_axis(const ConvolutionShape *shape) {
  return &shape->window.axes[shape->window.rank - 2];
}

// Its rows are the slices.
static Window slice_window(const ConvolutionShape *shape) {
  Window window = shape->window;
  window.axes[--window.rank - 1] = (WindowAxis){1, 1, 1, 1, 1};
  return window;
}

static int64_t run_count(const WindowAxis *axis) {
  const int64_t round = 3 * axis->stride;
  return axis->kernel / round * axis->stride + min_i64(axis->kernel % round, axis->stride);
}

static int64_t first_tap(const WindowAxis *axis, int64_t run) {
  return run / axis->stride * 3 * axis->stride + run % axis->stride;
}

// Its channels are [tap of the slices][run down][run across][channel].
ConvolutionShape folded_shape(const ConvolutionShape *shape) {
  const Window slices = slice_window(shape);
  ConvolutionShape folded = *shape;
  folded.batch = saturating_mul(shape->batch, window_output_pixels(&slices));
  folded.input_channels *= window_taps(&slices);
  folded.window.rank = 2;
  for (int i = 0; i < 2; i++) {
    const WindowAxis *axis = down_axis(shape) + i;
    folded.input_channels *= run_count(axis);
    folded.window.axes[i] = (WindowAxis){axis->output + 2, axis->output, 3, 1, 1};
  }
  return folded;
}

int64_t folded_images_at_once(const ConvolutionShape *folded, int workers) {
  const WindowAxis *axes = folded->window.axes;
  const int64_t tiles = saturating_mul(winograd_tiles(&axes[0], 4), winograd_tiles(&axes[1], 4));
  return min_i64(ceil_div((int64_t)workers * TILES_AT_ONCE, tiles), folded->batch);
}

// One sampling of the input, which is `input_channels` of the folded ones.
typedef struct {
  int64_t slice_tap, y, x; // Its first tap
} Sampling;

static Sampling sampling_of(const ConvolutionShape *shape, int64_t index) {
  const WindowAxis *down = down_axis(shape), *across = down + 1;
  const int64_t rows = index / run_count(across);
  return (Sampling){rows / run_count(down), first_tap(down, rows % run_count(down)),
                    first_tap(across, index % run_count(across))};
}

typedef struct {
  const Convolution *job;
  Window slices;
  int64_t first_slice; // Of those that are being folded
  float *folded;
  int64_t channels; // Of the folded image
  float *lines;     // Per worker: [channel][SEGMENT], and room to interleave them
  const float **pointers;
} Plan;

// Which of `count` pixels of a folded row, from `x` on, lie on the input, and where the first is.
// Pixels and rows count through all the slices.
static Interval locate_run(const Plan *plan, int64_t index, int64_t y, int64_t x, int64_t count,
                           int64_t *pixel) {
  const WindowAxis *down = down_axis(&plan->job->shape), *across = down + 1;
  const Sampling first = sampling_of(&plan->job->shape, index);
  const int64_t height = down->output + 2;
  const int64_t slice =
      window_input_row(&plan->slices, plan->first_slice + y / height, first.slice_tap);
  const int64_t row = y % height * down->stride - down->pad + first.y;
  const int64_t column = x * across->stride - across->pad + first.x;
  *pixel = (slice * down->input + row) * across->input + column;
  return steps_within(column, across->stride, count, 0,
                      slice >= 0 && row >= 0 && row < down->input ? across->input : 0);
}

static void copy_pixels(const Plan *plan, int64_t y, int64_t x, int64_t count, float *to) {
  const int64_t channels = plan->job->shape.input_channels,
                stride = window_horizontal(&plan->job->shape.window).stride;
  for (int64_t index = 0; index < plan->channels / channels; index++, to += channels) {
    int64_t pixel;
    const Interval inside = locate_run(plan, index, y, x, count, &pixel);
    pixel_row_kernels()->sample_pixels(plan->job->input, pixel * channels, stride * channels,
                                       inside, count, channels, to, plan->channels);
  }
}

static void interleave_lines(const Plan *plan, int64_t y, int64_t x, int64_t count, float *to,
                             int worker) {
  const ConvolutionShape *shape = &plan->job->shape;
  const bool planar = plan->job->planar_input;
  const int64_t channels = shape->input_channels, pixel_stride = planar ? 1 : channels;
  const int64_t channel_stride = planar ? window_input_pixels(&shape->window) : 1;
  const int64_t stride = window_horizontal(&shape->window).stride;
  float *line = plan->lines + worker * (2 * plan->channels * SEGMENT + INTERLEAVE_SLACK);
  const float **pointers = plan->pointers + worker * plan->channels;
  for (int64_t index = 0; index < plan->channels / channels; index++) {
    int64_t pixel;
    const Interval inside = locate_run(plan, index, y, x, count, &pixel);
    if (planar && inside.end > inside.begin) // The earlier images have further planes
      pixel += (pixel + inside.begin * stride) / channel_stride * channel_stride * (channels - 1);
    for (int64_t channel = 0; channel < channels; channel++, line += SEGMENT) {
      pointers[index * channels + channel] = line;
      pixel_row_kernels()->sample(plan->job->input, channel * channel_stride + pixel * pixel_stride,
                                  stride * pixel_stride, inside, count, line);
    }
  }
  // Another worker's row may follow this one, and must not be spilled into.
  pixel_row_kernels()->interleave(pointers, plan->channels, count, line);
  memcpy(to, line, count * plan->channels * sizeof(float));
}

static void fold_rows(void *context, int64_t begin, int64_t end, int worker) {
  const Plan *plan = context;
  const int64_t width = window_horizontal(&plan->job->shape.window).output + 2;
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
  Convolution inner = {folded_shape(&job->shape), job->filter};
  inner.filter.method = &winograd_4_convolution;
  const Window *window = &inner.shape.window;
  const int workers = pool_size(pool);
  const int64_t channels = inner.shape.input_channels, slices = inner.shape.batch;
  const int64_t at_once = folded_images_at_once(&inner.shape, workers);
  Plan plan = {
      .job = job,
      .slices = slice_window(&job->shape),
      .folded = NEW_BUFFER(scratch, float,
                           saturating_mul(window_input_pixels(window), (at_once * channels))),
      .channels = channels,
      .lines = NEW_BUFFER(scratch, float, (workers * (2 * channels * SEGMENT + INTERLEAVE_SLACK))),
      .pointers = NEW_BUFFER(scratch, const float *, (workers * channels))};
  inner.input = plan.folded;
  Arena *own_scratch = slices > at_once ? arena_child(scratch) : scratch;
  for (; plan.first_slice < slices; plan.first_slice += at_once) {
    if (plan.first_slice > 0) arena_reset(own_scratch);
    const int64_t pixel = plan.first_slice * window_output_pixels(window);
    inner.shape.batch = min_i64(at_once, slices - plan.first_slice);
    pool_run_ranges(pool, inner.shape.batch * window->axes[0].input, 4, fold_rows, &plan);
    inner.output = job->output + pixel * job->shape.output_channels;
    inner.epilogue = epilogue_at(job->epilogue, pixel, 0);
    winograd_4_convolution.run(pool, own_scratch, &inner);
  }
}

// From [filter][channel][tap] to the same for the folded shape, with zeros past the kernel's ends.
static const float *fold_filters(const FilterSource *source, const char *filters, int64_t count) {
  const ConvolutionShape *shape = source->shape;
  const WindowAxis *down = down_axis(shape), *across = down + 1;
  const int64_t channels = shape->input_channels, taps = window_taps(&shape->window);
  const int64_t folded = folded_shape(shape).input_channels;
  float *weights = NEW_ARRAY(source->packer->scratch, float, 9 * count * folded);
  for (int64_t index = 0; index < folded / channels; index++) {
    const Sampling first = sampling_of(shape, index);
    for (int tap = 0; tap < 9; tap++) {
      const int64_t y = first.y + tap / 3 * down->stride, x = first.x + tap % 3 * across->stride;
      if (y >= down->kernel || x >= across->kernel) continue;
      const int64_t original = (first.slice_tap * down->kernel + y) * across->kernel + x;
      for (int64_t filter = 0; filter < count; filter++)
        for (int64_t channel = 0; channel < channels; channel++)
          memcpy(&weights[9 * (filter * folded + index * channels + channel) + tap],
                 filters + ((filter * channels + channel) * taps + original) * sizeof(float),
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
