// Convolution with one input channel in each group, or with groups that share a vector evenly.
//
// A task takes a patch of the output. For one slice of channels at a time, it moves down the patch
// a few rows at a step, and keeps the input under them, with its padding, in a buffer that fits the
// first-level cache. An expansion writes to that buffer, so its result never exists whole.
#include "kernels/conv/convolution_method.h"
#include "kernels/conv/depthwise.h"
#include "kernels/elementwise/clamp.h"
#include "kernels/image/pixel_rows.h"
#include "kernels/image/pooling.h"
#include "kernels/image/transpose.h"
#include "kernels/matmul/gemm.h"

#include <string.h>

enum {
  LONGEST_STRIDE = 8,
  LARGEST_WINDOW = 1 << 16, // In pixels, with the gaps that dilation leaves
  PATCH_COLUMNS = 112,
  TALL_KERNEL = 7,         // Under so many rows, a whole patch would not fit the first-level cache
  PATCH_FLOATS = 32 << 10, // Of the input
  STEP_FLOATS = 4 << 10,
  MOST_SLICE_CHANNELS = 64,
  TASK_PRODUCTS = 1 << 16,
  FEWEST_TAPS_PER_TURN = 3,
  TILE_HEIGHT = 2,
};

static int64_t span_of(const WindowAxis *axis) { return (axis->kernel - 1) * axis->dilation + 1; }

static int64_t group_size(const ConvolutionShape *shape) {
  return shape->input_channels / shape->groups;
}

bool depthwise_serves(const ConvolutionShape *shape) {
  int64_t pixels = 1;
  for (int i = 0; i < shape->window.rank; i++) {
    if (shape->window.axes[i].stride > LONGEST_STRIDE) return false;
    pixels = saturating_mul(pixels, span_of(&shape->window.axes[i]));
  }
  const int64_t size = group_size(shape);
  const bool turns = shape->input_channels == shape->output_channels &&
                     gemm_kernels()->lanes % size == 0 &&
                     window_taps(&shape->window) >= FEWEST_TAPS_PER_TURN;
  return !shape->transposed && shape->groups > 1 && (size == 1 || turns) &&
         pixels <= LARGEST_WINDOW;
}

// Long sums gain more from a product's larger tiles than from staying in the cache. The limits were
// measured on Ice Lake.
bool expansion_pays(const ConvolutionShape *depthwise, int64_t channels) {
  return group_size(depthwise) > 1 ? channels <= 64 : channels <= 128 || !has_costly_loads();
}

typedef struct {
  _Alignas(CACHE_LINE) int64_t index;
  int64_t plane;
  Interval rows, columns; // Of the output
  Interval inside;        // The columns of the buffer that lie on the input
  int64_t slice, channels;
  float *buffer, *sums;
  int32_t *offsets; // In the buffer, of the pixels in those columns
  uintptr_t upcoming;
} Patch;

// The last two axes form planes. The buffer has one for each tap on the other axes.
typedef struct {
  const Convolution *job;
  const float *input;
  Window stack; // Without the last axis, so that its rows are planes
  WindowAxis down, across;
  int64_t width, slices, taps, buffer_planes;
  int64_t patch_rows, patch_columns, step_rows;
  int64_t patches_down, patches_across, slice_pieces;
  int64_t row_size, plane_size, buffer_size; // In floats
  Patch *patches;                            // The one that each worker is at
  DepthwisePlane plane;
  const float *expansion_bias;
  float *patch_sums; // [patch][channel], for the means
} Plan;

// Writes `rows` rows of the expansion from those of its input, which start at `pixel`.
static void expand_rows(const Plan *plan, const Patch *patch, int64_t pixel, int64_t rows,
                        float *to) {
  const Expansion *expansion = plan->job->expansion;
  const int64_t depth = expansion->channels, length = patch->inside.end - patch->inside.begin;
  const int64_t first = patch->slice * plan->width,
                together = length == plan->across.input ? rows : 1;
  for (int64_t row = 0; row < rows; row += together)
    depthwise_kernels()->expand(&(SliceExpansion){
        plan->input + (pixel + row * plan->across.input) * depth, together * length, depth,
        expansion->weights + first * depth, plan->expansion_bias + first, expansion->activation,
        to + row * plan->row_size, patch->offsets});
  if (!clamp_of(&expansion->activation).is_all)
    activation_kernels()->apply(&expansion->activation, to, plan->row_size, to, plan->row_size,
                                rows, length * plan->width);
}

// Copies `rows` rows of the input, which start at `pixel`.
static void copy_rows(const Plan *plan, const Patch *patch, int64_t pixel, int64_t rows,
                      float *to) {
  const ConvolutionShape *shape = &plan->job->shape;
  const int64_t length = patch->inside.end - patch->inside.begin, step = plan->across.input;
  const int64_t channels = shape->output_channels, first = patch->slice * plan->width;
  if (!plan->job->planar_input) {
    for (int64_t row = 0; row < rows; row++)
      activation_kernels()->apply(&(Activation){0},
                                  plan->input + (pixel + row * step) * channels + first, channels,
                                  to + row * plan->row_size, plan->width, length, patch->channels);
    return;
  }
  const int64_t pixels = window_input_pixels(&shape->window);
  const float *from = plan->input + (pixel / pixels * channels + first) * pixels + pixel % pixels;
  for (int64_t row = 0; row < rows; row++)
    transpose_kernels()->transpose(from + row * step, pixels, to + row * plan->row_size,
                                   plan->width, patch->channels, length);
}

// Fills the buffer's rows from `first` to `end`, where its row 0 is row `top` of the input.
static void fill_buffer(const Plan *plan, const Patch *patch, int64_t top, int64_t first,
                        int64_t end) {
  const int64_t length = patch->inside.end - patch->inside.begin;
  const int64_t left = patch->columns.begin * plan->across.stride - plan->across.pad;
  for (int64_t i = 0; i < plan->buffer_planes; i++) {
    const int64_t plane = window_input_row(&plan->stack, patch->plane, i);
    const Interval rows =
        steps_within(top + first, 1, end - first, 0, plane < 0 || !length ? 0 : plan->down.input);
    float *to = patch->buffer + i * plan->plane_size + first * plan->row_size;
    memset(to, 0, rows.begin * plan->row_size * sizeof(float));
    memset(to + rows.end * plan->row_size, 0,
           (end - first - rows.end) * plan->row_size * sizeof(float));
    to += rows.begin * plan->row_size + patch->inside.begin * plan->width;
    const int64_t pixel =
        (plane * plan->down.input + top + first + rows.begin) * plan->across.input + left +
        patch->inside.begin;
    if (rows.begin < rows.end)
      (plan->job->expansion ? expand_rows : copy_rows)(plan, patch, pixel, rows.end - rows.begin,
                                                       to);
  }
}

// Moves `pixels` sums to the output from `pixel` on, through the epilogue.
static void store_sums(const Plan *plan, const Patch *patch, float *sums, int64_t pixel,
                       int64_t pixels) {
  const int64_t stride = plan->job->shape.output_channels, first = patch->slice * plan->width;
  const Epilogue epilogue = epilogue_at(plan->job->epilogue, pixel, first);
  if (plan->job->planar_output) {
    if (!clamp_of(&epilogue.activation).is_all)
      activate(&epilogue.activation, sums, sums, pixels * plan->width);
    store_planar(plan->job, sums, plan->width, pixel, pixels,
                 (Interval){first, first + patch->channels});
    return;
  }
  float *to = plan->job->output + pixel * stride + first;
  if (epilogue.residual && !epilogue.residual_last)
    pixel_row_kernels()->add(epilogue.residual, stride, NULL, sums, plan->width, pixels,
                             patch->channels);
  activation_kernels()->apply(&epilogue.activation, sums, plan->width, to, stride, pixels,
                              patch->channels);
  if (epilogue.residual && epilogue.residual_last)
    pixel_row_kernels()->add(epilogue.residual, stride, NULL, to, stride, pixels, patch->channels);
}

static void add_to_means(const Plan *plan, const Patch *patch, int64_t pixel, int64_t pixels) {
  const int64_t stride = plan->job->shape.output_channels, first = patch->slice * plan->width;
  float means[MOST_SLICE_CHANNELS], *sums = plan->patch_sums + patch->index * stride + first;
  pooling_kernels()->columns(false, plan->job->output + pixel * stride + first, stride, pixels,
                             patch->channels, means);
  for (int64_t i = 0; i < patch->channels; i++)
    sums[i] += means[i] * (float)pixels;
}

// Convolves what is in the buffer. The kernel writes to the output itself where it can.
static void convolve_step(const Plan *plan, Patch *patch, int64_t row, int64_t rows) {
  const Convolution *job = plan->job;
  const int64_t stride = job->shape.output_channels, first = patch->slice * plan->width;
  const int64_t columns = patch->columns.end - patch->columns.begin, width = plan->across.output;
  const int64_t pixel = (patch->plane * plan->down.output + row) * width + patch->columns.begin;
  DepthwisePlane plane = plan->plane;
  plane.input = patch->buffer;
  plane.weights += first * plan->taps * plane.group_size;
  plane.channels = round_up(patch->channels, gemm_kernels()->lanes);
  plane.bias += first;
  plane.rows = rows;
  plane.columns = max_i64(columns, SHORTEST_DEPTHWISE_TILE);
  plane.upcoming = patch->upcoming;
  patch->upcoming += rows * columns * plane.upcoming_step;
  const bool direct = plane.columns == columns && patch->channels == plane.channels &&
                      !job->epilogue.residual && !job->planar_output;
  if (direct || job->planar_output) plane.activation = job->epilogue.activation;
  plane.output = direct ? job->output + pixel * stride + first : patch->sums;
  plane.output_pixel_stride = direct ? stride : plan->width;
  plane.output_row_stride = direct ? width * stride : plane.columns * plan->width;
  depthwise_kernels()->plane(&plane);

  const int64_t together = plane.columns == width && columns == width ? rows : 1;
  for (int64_t i = 0; i < rows; i += together) {
    float *sums = plane.output + i * plane.output_row_stride;
    if (!direct)
      store_sums(plan, patch, sums, pixel + i * width, together * columns);
    else if (!clamp_of(&plane.activation).is_all)
      activation_kernels()->apply(&plane.activation, sums, stride, sums, stride, together * columns,
                                  patch->channels);
    if (job->means) add_to_means(plan, patch, pixel + i * width, together * columns);
  }
}

static void convolve_slice(const Plan *plan, Patch *patch) {
  const WindowAxis *down = &plan->down;
  const int64_t shared_rows =
      plan->buffer_planes == 1 ? max_i64(span_of(down) - down->stride, 0) : 0;
  for (int64_t row = patch->rows.begin; row < patch->rows.end; row += plan->step_rows) {
    const int64_t kept = row > patch->rows.begin ? shared_rows : 0;
    const int64_t rows = min_i64(plan->step_rows, patch->rows.end - row);
    if (kept)
      memmove(patch->buffer, patch->buffer + plan->step_rows * plan->plane.row_stride,
              kept * plan->row_size * sizeof(float));
    fill_buffer(plan, patch, row * down->stride - down->pad, kept,
                (rows - 1) * down->stride + span_of(down));
    convolve_step(plan, patch, row, rows);
  }
}

static void start_patch(const Plan *plan, int64_t index, Patch *patch) {
  const WindowAxis *across = &plan->across;
  const int64_t row = index / plan->patches_across % plan->patches_down * plan->patch_rows;
  const int64_t column = index % plan->patches_across * plan->patch_columns;
  patch->index = index;
  patch->plane = index / plan->patches_across / plan->patches_down;
  patch->rows = (Interval){row, min_i64(row + plan->patch_rows, plan->down.output)};
  patch->columns = (Interval){column, min_i64(column + plan->patch_columns, across->output)};
  patch->inside = steps_within(column * across->stride - across->pad, 1,
                               plan->row_size / plan->width, 0, across->input);
  const int64_t length = patch->inside.end - patch->inside.begin;
  for (int64_t y = 0; plan->job->expansion && y < plan->plane_size / plan->row_size; y++)
    for (int64_t x = 0; x < length; x++)
      patch->offsets[y * length + x] = (int32_t)(y * plan->row_size + x * plan->width);
  const int64_t next_row = patch->plane * plan->down.input +
                           (patch->rows.end - 1) * plan->down.stride - plan->down.pad +
                           span_of(&plan->down);
  patch->upcoming = (uintptr_t)plan->input +
                    next_row * across->input * plan->job->shape.output_channels * sizeof(float);
  memset(patch->buffer, 0, plan->buffer_size * sizeof(float));
}

static void convolve_patch(void *context, int64_t task, int worker) {
  const Plan *plan = context;
  const int64_t index = task / plan->slice_pieces, piece = task % plan->slice_pieces;
  Patch *patch = &plan->patches[worker];
  if (patch->index != index) start_patch(plan, index, patch);
  const int64_t end = share_start(piece + 1, plan->slice_pieces, plan->slices, 1);
  for (patch->slice = share_start(piece, plan->slice_pieces, plan->slices, 1); patch->slice < end;
       patch->slice++) {
    patch->channels =
        min_i64(plan->width, plan->job->shape.output_channels - patch->slice * plan->width);
    convolve_slice(plan, patch);
  }
}

// The largest share of `count` when it is cut evenly into parts of at most `most`.
static int64_t even_share(int64_t count, int64_t most) {
  return ceil_div(count, ceil_div(count, most));
}

// A patch is small enough for its input to stay in the cache from slice to slice, but large against
// the rim that its neighbours read or expand as well. Returns the number of patches.
static int64_t cut_into_patches(Plan *plan, int workers) {
  const Convolution *job = plan->job;
  const WindowAxis *down = &plan->down, *across = &plan->across;
  const int64_t planes =
      job->shape.batch * window_output_pixels(&job->shape.window) / (down->output * across->output);
  plan->patch_columns = even_share(
      across->output, max_i64(down->kernel < TALL_KERNEL ? PATCH_COLUMNS : 0, 4 * span_of(across)));
  const int64_t columns =
      (max_i64(plan->patch_columns, SHORTEST_DEPTHWISE_TILE) - 1) * across->stride +
      span_of(across);
  plan->row_size = columns * plan->width;
  const int64_t depth = job->expansion ? job->expansion->channels : job->shape.output_channels;
  const int64_t rim = max_i64(span_of(down) - down->stride, 1) * (job->expansion ? 16 : 4);
  plan->patch_rows = even_share(
      down->output, ceil_div(max_i64(PATCH_FLOATS / (columns * depth), rim), down->stride));
  plan->step_rows = even_share(
      plan->patch_rows,
      ceil_div(max_i64(STEP_FLOATS / plan->row_size, span_of(down) - 1) + 1, down->stride));
  plan->patch_rows = round_up(plan->patch_rows, TILE_HEIGHT);
  plan->step_rows = round_up(plan->step_rows, TILE_HEIGHT);
  plan->patches_down = ceil_div(down->output, plan->patch_rows);
  plan->patches_across = ceil_div(across->output, plan->patch_columns);

  const int64_t patches = planes * plan->patches_down * plan->patches_across;
  const int64_t products = plan->patch_rows * plan->patch_columns * job->shape.output_channels *
                           (plan->taps * group_size(&job->shape) + (job->expansion ? depth : 0));
  plan->slice_pieces = workers > 1 ? clamp_i64(products / TASK_PRODUCTS, 1, plan->slices) : 1;
  return patches;
}

// In whole slices.
static const float *padded_bias(const Plan *plan, Arena *scratch, const float *bias) {
  const int64_t channels = plan->job->shape.output_channels;
  if (bias && channels % plan->width == 0) return bias;
  float *padded = NEW_ARRAY(scratch, float, (plan->slices * plan->width));
  return bias ? memcpy(padded, bias, channels * sizeof(float)) : padded;
}

static void describe_taps(Plan *plan, Arena *scratch) {
  const WindowAxis *down = &plan->down, *across = &plan->across;
  const int64_t narrowest = across->output - (plan->patches_across - 1) * plan->patch_columns;
  const int64_t length = depthwise_run_length(across, narrowest);
  int64_t *offsets = NEW_BUFFER(scratch, int64_t, plan->taps / length);
  plan->plane = (DepthwisePlane){.row_stride = down->stride * plan->row_size,
                                 .stride = across->stride,
                                 .dilation = across->dilation,
                                 .run_offsets = offsets,
                                 .runs = plan->taps / length,
                                 .run_length = length,
                                 .group_size = group_size(&plan->job->shape),
                                 .weights = plan->job->filter.packed};
  for (int64_t plane = 0; plane < plan->buffer_planes; plane++)
    for (int64_t y = 0; y < down->kernel; y++)
      for (int64_t x = 0; x < across->kernel; x += length)
        *offsets++ = plane * plan->plane_size + y * down->dilation * plan->row_size +
                     x * across->dilation * plan->width;
  plan->plane.bias = padded_bias(plan, scratch, plan->job->epilogue.bias);
  if (plan->job->expansion)
    plan->expansion_bias = padded_bias(plan, scratch, plan->job->expansion->bias);
  else if (!plan->job->planar_input && plan->patches_across == 1 && plan->patches_down > 1)
    plan->plane.upcoming_step = down->stride * across->stride * plan->width * sizeof(float);
}

// Repeats each channel for every output that it has.
static const float *widened_input(Arena *scratch, const Convolution *job) {
  const ConvolutionShape *shape = &job->shape;
  const int64_t repeats = shape->output_channels / shape->input_channels;
  if (repeats == 1) return job->input;
  const int64_t count = shape->batch * window_input_pixels(&shape->window) * shape->groups;
  const int64_t run = job->planar_input ? window_input_pixels(&shape->window) : 1;
  float *widened = NEW_BUFFER(scratch, float, saturating_mul(count, repeats)), *to = widened;
  for (int64_t first = 0; first < count; first += run)
    for (int64_t repeat = 0; repeat < repeats; repeat++)
      for (int64_t i = first; i < first + run; i++)
        *to++ = job->input[i];
  return widened;
}

static void gather_means(const Plan *plan, int64_t patches) {
  const ConvolutionShape *shape = &plan->job->shape;
  const int64_t channels = shape->output_channels, per_image = patches / shape->batch;
  pool_globally(NULL, POOL_AVERAGE, plan->patch_sums, plan->job->means, shape->batch, per_image,
                channels);
  const float scale = (float)per_image / (float)window_output_pixels(&shape->window);
  for (int64_t i = 0; i < shape->batch * channels; i++)
    plan->job->means[i] *= scale;
}

static void run_depthwise(Pool *pool, Arena *scratch, const Convolution *job) {
  if (job->filter.weights->traits.is_finite && depthwise_rows_serve(job)) {
    convolve_depthwise_rows(pool, scratch, job);
    return;
  }
  const Window *window = &job->shape.window;
  const int64_t width = gemm_kernels()->panel_width, workers = pool_size(pool);
  Plan plan = {job,
               widened_input(scratch, job),
               *window,
               window->rank > 1 ? window->axes[window->rank - 2] : window_vertical(window),
               window_horizontal(window),
               width,
               ceil_div(job->shape.output_channels, width),
               window_taps(window)};
  plan.stack.rank = (int)max_i64(window->rank - 1, 1);
  plan.buffer_planes = plan.taps / (plan.down.kernel * plan.across.kernel);
  const int64_t patches = cut_into_patches(&plan, (int)workers);
  plan.plane_size = ((plan.step_rows - 1) * plan.down.stride + span_of(&plan.down)) * plan.row_size;
  plan.buffer_size = plan.buffer_planes * plan.plane_size;
  plan.patches = NEW_BUFFER(scratch, Patch, workers);
  for (int64_t i = 0; i < workers; i++)
    plan.patches[i] = (Patch){-1, .buffer = NEW_BUFFER(scratch, float, plan.buffer_size),
                              .sums = NEW_BUFFER(scratch, float, (plan.step_rows * plan.row_size)),
                              .offsets = NEW_BUFFER(scratch, int32_t, plan.plane_size / width)};
  if (job->means)
    plan.patch_sums = NEW_ARRAY(scratch, float, (patches * job->shape.output_channels));
  describe_taps(&plan, scratch);
  pool_run(pool, patches * plan.slice_pieces, convolve_patch, &plan);
  if (job->means) gather_means(&plan, patches);
}

// From [output][input of its group][tap] to [input][turn][tap].
static const void *turned_weights(const FilterSource *source) {
  const int64_t size = group_size(source->shape), channels = source->shape->output_channels;
  if (size == 1) return source->weights;
  const int64_t bytes = window_taps(&source->shape->window) * (int64_t)sizeof(float);
  char *turned = NEW_BUFFER(source->packer->scratch, char, (channels * size * bytes));
  for (int64_t lane = 0; lane < channels; lane++)
    for (int64_t turn = 0; turn < size; turn++)
      memcpy(turned + (lane * size + turn) * bytes,
             (const char *)source->weights +
                 (turned_lane(lane, turn, size) * size + lane % size) * bytes,
             bytes);
  return turned;
}

// [slice][turn][tap][channel]
static void pack_depthwise(const FilterSource *source) {
  const int64_t terms = window_taps(&source->shape->window) * group_size(source->shape);
  const int64_t channels = source->shape->output_channels;
  gemm_kernels()->pack((MatrixView){turned_weights(source), 1, terms}, terms, channels, 1,
                       filter_floats(source, gemm_packed_size(terms, channels)),
                       terms * gemm_kernels()->panel_width);
}

const ConvolutionMethod depthwise_convolution = {pack_depthwise, run_depthwise,
                                                 .reads_planar = true, .writes_planar = true};
