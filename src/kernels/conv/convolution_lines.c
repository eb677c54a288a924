// Convolution with so few outputs that vectors are better spent on the pixels of a row.
//
// A task takes a patch of the output, and copies the input under it to a padded plane for each
// channel. There, each tap is the whole plane shifted by some offset. The rows of the sums are as
// long as those of the planes, and their ends are dropped.
#include "kernels/conv/convolution_method.h"
#include "kernels/conv/correlation.h"
#include "kernels/image/pixel_rows.h"
#include "kernels/image/transpose.h"

#include <string.h>

enum {
  SEGMENT = 512,
  PATCH_FLOATS = 8 << 10,
  TASK_PRODUCTS = 1 << 17,
  GATHERED_CHANNELS = 2, // More are transposed
  SHARED_DILATION = 4,   // With more, the rows between the taps would be copied in vain
};

// Along one axis of a plane, the input is dealt into phases that are a stride apart.
typedef struct {
  WindowAxis window;
  int64_t phases, length;
} PlaneAxis;

typedef struct {
  const Convolution *job;
  PlaneAxis down, across;
  bool shares_rows; // Else a patch is one row, and its planes have a row for each row of taps
  int64_t height, patch_rows, patches_down, segments; // Of an image, which may be a stack of rows
  int64_t plane_size, sums_stride, worker_size;
  int64_t *offsets;
  float *buffers; // Per worker: the sums, then [channel][phase across][phase down][row][column]
} Plan;

static PlaneAxis plane_axis(WindowAxis window, int64_t outputs) {
  const int64_t reach = (window.kernel - 1) * window.dilation;
  return (PlaneAxis){window, min_i64(window.stride, reach + 1), outputs + reach / window.stride};
}

// Copies input row `row`, or zeros for -1, from column `start` on to each plane.
static void fill_row(const Plan *plan, int64_t row, int64_t start, float *to) {
  const Convolution *job = plan->job;
  const WindowAxis *across = &plan->across.window;
  const int64_t channels = job->shape.input_channels, length = plan->across.length;
  const int64_t pixels = window_input_pixels(&job->shape.window);
  const Interval inside =
      steps_within(start, across->stride, length, 0, row < 0 ? 0 : across->input);
  const int64_t pixel = row * across->input, image = pixel / max_i64(pixels, 1);
  const bool planar = job->planar_input;
  const int64_t first =
      planar ? image * pixels * (channels - 1) + pixel + start : (pixel + start) * channels;
  const int64_t step = planar ? across->stride : across->stride * channels;
  if (planar || channels <= GATHERED_CHANNELS || inside.begin == inside.end) {
    for (int64_t channel = 0; channel < channels; channel++)
      pixel_row_kernels()->sample(job->input, first + channel * (planar ? pixels : 1), step, inside,
                                  length, to + channel * plan->plane_size);
    return;
  }
  for (float *line = to; line < to + channels * plan->plane_size; line += plan->plane_size) {
    memset(line, 0, inside.begin * sizeof(float));
    memset(line + inside.end, 0, (length - inside.end) * sizeof(float));
  }
  transpose_kernels()->transpose(job->input + (first + inside.begin * step), step,
                                 to + inside.begin, plan->plane_size, inside.end - inside.begin,
                                 channels);
}

// Where a plane has the input that lies so far from the first of the patch.
static int64_t plane_offset(const Plan *plan, int64_t y, int64_t x) {
  const PlaneAxis *down = &plan->down, *across = &plan->across;
  const int64_t phase = x % across->window.stride * down->phases + y % down->window.stride;
  return (phase * down->length + y / down->window.stride) * across->length +
         x / across->window.stride;
}

static void fill_planes(const Plan *plan, int64_t image, int64_t y, int64_t rows, int64_t x,
                        float *planes) {
  const WindowAxis *down = &plan->down.window, *across = &plan->across.window;
  for (int64_t i = 0; i <= (rows - 1) * down->stride + (down->kernel - 1) * down->dilation; i++) {
    const int64_t top = y * down->stride - down->pad + i;
    const int64_t row =
        !plan->shares_rows ? window_input_row(&plan->job->shape.window, image * plan->height + y, i)
        : top >= 0 && top < down->input ? image * down->input + top
                                        : -1;
    for (int64_t phase = 0; phase < plan->across.phases && i % down->stride < plan->down.phases;
         phase++)
      fill_row(plan, row, x * across->stride - across->pad + phase,
               planes + plane_offset(plan, i, phase));
  }
}

// `pixel` counts through all the images.
static void store_row(const Plan *plan, float *sums, int64_t pixel, int64_t count) {
  const Convolution *job = plan->job;
  const int64_t channels = job->shape.output_channels,
                pixels = window_output_pixels(&job->shape.window);
  if (job->planar_output) {
    float *output = job->output + pixel / pixels * pixels * (channels - 1) + pixel;
    activation_kernels()->apply(&job->epilogue.activation, sums, plan->sums_stride, output, pixels,
                                channels, count);
    return;
  }
  float *output = job->output + pixel * channels;
  if (channels == 1)
    memcpy(output, sums, count * sizeof(float));
  else
    transpose_kernels()->transpose(sums, plan->sums_stride, output, channels, channels, count);
  finish_biased_sums(epilogue_at(job->epilogue, pixel, 0), output, count * channels);
}

static void convolve_patches(void *context, int64_t begin, int64_t end, int worker) {
  const Plan *plan = context;
  const Convolution *job = plan->job;
  const ConvolutionShape *shape = &job->shape;
  const int64_t outputs = shape->output_channels / shape->groups,
                inputs = shape->input_channels / shape->groups;
  const int64_t terms = inputs * window_taps(&shape->window), width = plan->across.window.output;
  float *sums = plan->buffers + worker * plan->worker_size,
        *planes = sums + shape->output_channels * plan->sums_stride;
  for (int64_t index = begin; index < end; index++) {
    const int64_t image = index / plan->segments / plan->patches_down;
    const int64_t y = index / plan->segments % plan->patches_down * plan->patch_rows;
    const int64_t x = share_start(index % plan->segments, plan->segments, width, 1);
    const int64_t count = share_start(index % plan->segments + 1, plan->segments, width, 1) - x;
    const int64_t rows = min_i64(plan->patch_rows, plan->height - y);
    fill_planes(plan, image, y, rows, x, planes);
    for (int64_t group = 0; group < shape->groups; group++)
      correlation_kernels()->correlate(
          &(Correlation){planes + group * inputs * plan->plane_size, plan->offsets, terms, outputs,
                         job->filter.packed + group * terms * outputs,
                         job->epilogue.bias ? job->epilogue.bias + group * outputs : NULL,
                         (rows - 1) * plan->across.length + count,
                         sums + group * outputs * plan->sums_stride, plan->sums_stride});
    for (int64_t row = 0; row < rows; row++)
      store_row(plan, sums + row * plan->across.length,
                (image * plan->height + y + row) * width + x, count);
  }
}

static void cut_into_patches(Plan *plan) {
  const ConvolutionShape *shape = &plan->job->shape;
  const WindowAxis across = window_horizontal(&shape->window);
  WindowAxis down = shape->window.axes[0];
  plan->height = window_output_pixels(&shape->window) / across.output;
  plan->segments = ceil_div(across.output, SEGMENT);
  plan->across = plane_axis(across, ceil_div(across.output, plan->segments));
  plan->shares_rows =
      shape->window.rank == 2 && down.dilation <= SHARED_DILATION && down.stride <= down.kernel;
  if (!plan->shares_rows)
    down = (WindowAxis){.kernel = window_taps(&shape->window) / across.kernel, 1, 1};
  const PlaneAxis rim = plane_axis(down, 0);
  const int64_t row_floats =
      shape->input_channels * rim.phases * plan->across.phases * plan->across.length;
  const int64_t most =
      plan->shares_rows ? max_i64(PATCH_FLOATS / row_floats, 4 * rim.length + 1) : 1;
  plan->patches_down = ceil_div(plan->height, most);
  plan->patch_rows = ceil_div(plan->height, plan->patches_down);
  plan->down = plane_axis(down, plan->patch_rows);
}

static void run_lines(Pool *pool, Arena *scratch, const Convolution *job) {
  const ConvolutionShape *shape = &job->shape;
  Plan plan = {job};
  cut_into_patches(&plan);
  const WindowAxis *across = &plan.across.window;
  plan.plane_size = staggered(
      saturating_mul(plan.down.phases * plan.down.length, plan.across.phases * plan.across.length));
  plan.sums_stride = staggered(plan.patch_rows * plan.across.length + CORRELATION_SLACK);
  plan.worker_size = shape->output_channels * plan.sums_stride +
                     shape->input_channels * plan.plane_size + CORRELATION_SLACK;
  plan.buffers = NEW_BUFFER(scratch, float, saturating_mul(plan.worker_size, pool_size(pool)));
  // What is dropped must not be computed from slow subnormal numbers.
  memset(plan.buffers, 0, plan.worker_size * pool_size(pool) * sizeof(float));

  const int64_t taps = window_taps(&shape->window),
                terms = shape->input_channels / shape->groups * taps;
  plan.offsets = NEW_BUFFER(scratch, int64_t, terms);
  for (int64_t i = 0; i < terms; i++)
    plan.offsets[i] = i / taps * plan.plane_size +
                      plane_offset(&plan, i % taps / across->kernel * plan.down.window.dilation,
                                   i % across->kernel * across->dilation);
  pool_run_ranges(pool, shape->batch * plan.patches_down * plan.segments,
                  ceil_div(TASK_PRODUCTS, saturating_mul(plan.patch_rows * plan.across.length,
                                                         terms * shape->output_channels)),
                  convolve_patches, &plan);
}

// [group][channel][tap][output]
static void pack_lines(const FilterSource *source) {
  const ConvolutionShape *shape = source->shape;
  const int64_t outputs = shape->output_channels / shape->groups;
  const int64_t terms = shape->input_channels / shape->groups * window_taps(&shape->window);
  float *packed = filter_floats(source, shape->output_channels * terms);
  for (int64_t first = 0; first < shape->output_channels * terms; first += outputs * terms)
    transpose_kernels()->transpose((const char *)source->weights + first * sizeof(float), terms,
                                   packed + first, outputs, outputs, terms);
}

const ConvolutionMethod line_convolution = {pack_lines, run_lines, .reads_planar = true,
                                            .writes_planar = true};
