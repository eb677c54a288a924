// Transposed convolution: a matrix product gives what each input pixel contributes through each
// tap, and those contributions are added to the output.
//
// A task owns a band of the output along the first axis. The taps are taken in slabs, one for each
// position of the kernel on that axis, so that no contribution is computed twice. With a single
// axis or few channels all taps form one slab, which keeps the product wide for a small overlap
// between bands.
#include "kernels/conv/convolution_method.h"
#include "kernels/image/pixel_rows.h"
#include "kernels/image/transpose.h"
#include "kernels/matmul/f32/shallow_product.h"
#include "kernels/matmul/gemm.h"

#include <string.h>

enum { BAND_PIXELS = 96, BLOCK_DEPTH = 384, NARROW_COLUMNS = 64 };

static int64_t slab_count(const ConvolutionShape *shape) {
  const Window *window = &shape->window;
  const int64_t columns = window_taps(window) * (shape->output_channels / shape->groups);
  return window->rank > 1 && columns > NARROW_COLUMNS ? window->axes[0].kernel : 1;
}

// Then no product is needed: a contribution is the input times a weight.
static bool is_depthwise(const ConvolutionShape *shape) {
  return shape->groups > 1 && shape->groups == shape->input_channels &&
         shape->groups == shape->output_channels;
}

typedef struct {
  const Convolution *job;
  int64_t slab_taps, reach;              // Of a slab: its taps, and its extent along the first axis
  int64_t inner_inputs, inner_outputs;   // Pixels in one step along the first axis
  int64_t band_size, bands, buffer_size; // Bands of one image
  float *buffers;                        // Per worker
  float *results;                        // A band for each worker, where the output is planar
} Plan;

// What some input pixels contribute through one slab.
typedef struct {
  Interval inputs, outputs; // Along the first axis
  int64_t first_tap;
  const float *values; // At [pixel * pixel_stride + tap * tap_stride + channel]
  int64_t pixel_stride, tap_stride, channels;
  const float *factors; // [tap][channel], or NULL
  float *band;          // At the first channel
} Contribution;

static void add_contribution(const Plan *plan, const Contribution *part) {
  const ConvolutionShape *shape = &plan->job->shape;
  const WindowAxis across = window_horizontal(&shape->window);
  // Which output row an input row adds to is which input row a convolution's output row reads.
  Window mirror = shape->window;
  for (int i = 0; i < mirror.rank; i++) {
    mirror.axes[i].input = shape->window.axes[i].output;
    mirror.axes[i].output = shape->window.axes[i].input;
  }
  Interval rows = {0, 1}, output_rows = {0, 1}, from = part->inputs, to = part->outputs;
  if (mirror.rank > 1) {
    const int64_t inner_rows = plan->inner_inputs / across.input;
    rows = (Interval){from.begin * inner_rows, from.end * inner_rows};
    const int64_t inner_output_rows = plan->inner_outputs / across.output;
    output_rows = (Interval){to.begin * inner_output_rows, to.end * inner_output_rows};
    from = (Interval){0, across.input};
    to = (Interval){0, across.output};
  }
  const bool joins = shape->groups == 1 && across.dilation == 1;
  for (int64_t row = rows.begin; row < rows.end; row++) {
    for (int64_t i = 0, run = 1; i < plan->slab_taps; i += run) {
      const int64_t tap = part->first_tap + i;
      const int64_t output_row = window_input_row(&mirror, row, tap / across.kernel);
      const int64_t start =
          from.begin * across.stride - across.pad + tap % across.kernel * across.dilation;
      const Interval x =
          steps_within(start, across.stride, from.end - from.begin, to.begin, to.end);
      // Neighbouring taps that lie inside for the same pixels are added as one longer pixel.
      for (run = 1; joins && run < across.stride && (tap + run) % across.kernel; run++) {
        const Interval next =
            steps_within(start + run, across.stride, from.end - from.begin, to.begin, to.end);
        if (next.begin != x.begin || next.end != x.end) break;
      }
      if (output_row < output_rows.begin || output_row >= output_rows.end || x.begin == x.end)
        continue;
      const int64_t source = (row - rows.begin) * across.input + x.begin;
      const int64_t target = output_row * across.output + start + x.begin * across.stride;
      pixel_row_kernels()->add(
          part->values + source * part->pixel_stride + i * part->tap_stride, part->pixel_stride,
          part->factors ? part->factors + tap * part->channels : NULL,
          part->band +
              (target - part->outputs.begin * plan->inner_outputs) * shape->output_channels,
          across.stride * shape->output_channels, x.end - x.begin, run * part->channels);
    }
  }
}

static void add_products(const Plan *plan, Contribution part, int64_t slab, float *buffer) {
  const ConvolutionShape *shape = &plan->job->shape;
  const GemmKernels *kernels = gemm_kernels();
  const int64_t depth = shape->input_channels / shape->groups;
  const float *input = part.values;
  part.channels = part.tap_stride = shape->output_channels / shape->groups;
  part.pixel_stride = plan->slab_taps * part.channels;
  part.values = buffer;
  const int64_t size = gemm_packed_size(depth, part.pixel_stride);
  for (int64_t group = 0; group < shape->groups; group++, part.band += part.channels) {
    const float *weights = plan->job->filter.packed + (slab * shape->groups + group) * size;
    for (int64_t k = 0; k < depth; k += BLOCK_DEPTH) {
      const float *b = weights + k * kernels->panel_width;
      const GemmBlock block = {(part.inputs.end - part.inputs.begin) * plan->inner_inputs,
                               part.pixel_stride,
                               min_i64(BLOCK_DEPTH, depth - k),
                               .a = input + group * depth + k,
                               .a_stride = shape->input_channels,
                               .b = b,
                               .b_panel_stride = depth * kernels->panel_width,
                               .b_next = b,
                               .c = buffer,
                               .c_stride = part.pixel_stride,
                               .accumulate = k > 0};
      (is_shallow_product(&block) ? shallow_product_kernels()->multiply
                                  : kernels->multiply)(&block);
    }
    add_contribution(plan, &part);
  }
}

static void fill_with_bias(const float *bias, int64_t channels, int64_t pixels, float *band) {
  enum { CACHED_FLOATS = 1024 };
  const int64_t count = pixels * channels, longest = round_up(CACHED_FLOATS, channels);
  if (!bias) {
    memset(band, 0, count * sizeof(float));
    return;
  }
  memcpy(band, bias, channels * sizeof(float));
  for (int64_t done = channels, more; done < count; done += more) {
    more = min_i64(min_i64(done, longest), count - done);
    memcpy(band + done, band, more * sizeof(float));
  }
}

static void convolve_band(void *context, int64_t index, int worker) {
  const Plan *plan = context;
  const Convolution *job = plan->job;
  const WindowAxis *axis = &job->shape.window.axes[0];
  const int64_t image = index / plan->bands, begin = index % plan->bands * plan->band_size;
  const int64_t channels = job->shape.output_channels;
  Contribution part = {.outputs = {begin, min_i64(begin + plan->band_size, axis->output)}};
  const int64_t first = (image * axis->output + begin) * plan->inner_outputs;
  const int64_t pixels = (part.outputs.end - begin) * plan->inner_outputs;
  float *band = part.band =
      plan->results ? plan->results + worker * plan->band_size * plan->inner_outputs * channels
                    : job->output + first * channels;
  fill_with_bias(job->epilogue.bias, channels, pixels, band);

  for (int64_t slab = 0; slab < slab_count(&job->shape); slab++) {
    part.first_tap = slab * plan->slab_taps;
    part.inputs = steps_within(slab * axis->dilation - axis->pad, axis->stride, axis->input,
                               begin - plan->reach, part.outputs.end);
    if (part.inputs.begin == part.inputs.end || plan->inner_inputs == 0) continue;
    part.values = job->input + (image * axis->input + part.inputs.begin) * plan->inner_inputs *
                                   job->shape.input_channels;
    if (is_depthwise(&job->shape)) {
      part.channels = part.pixel_stride = channels;
      part.factors = job->filter.packed;
      add_contribution(plan, &part);
    } else {
      add_products(plan, part, slab, plan->buffers + worker * plan->buffer_size);
    }
  }
  finish_biased_sums(epilogue_at(job->epilogue, first, 0), band, pixels * channels);
  if (plan->results) store_planar(job, band, channels, first, pixels, (Interval){0, channels});
}

static void run_transposed(Pool *pool, Arena *scratch, const Convolution *job) {
  const ConvolutionShape *shape = &job->shape;
  const Window *window = &shape->window;
  const WindowAxis *axis = &window->axes[0];
  Plan plan = {job, window_taps(window) / slab_count(shape),
               .reach = slab_count(shape) > 1 ? 0 : (axis->kernel - 1) * axis->dilation,
               .inner_inputs = window_input_pixels(window) / max_i64(axis->input, 1),
               .inner_outputs = window_output_pixels(window) / axis->output};
  const int64_t overlap = plan.reach / axis->stride;
  int64_t steps = max_i64(ceil_div(BAND_PIXELS, max_i64(plan.inner_inputs, 1)), 16 * overlap);
  const int64_t all_steps = ceil_div(axis->output, axis->stride);
  const int64_t sharers = ceil_div(pool_size(pool), shape->batch);
  steps = ceil_div(all_steps, round_up(ceil_div(all_steps, steps), sharers));
  plan.band_size = min_i64(steps * axis->stride, axis->output);
  if (job->planar_output)
    plan.results = NEW_BUFFER(
        scratch, float,
        (pool_size(pool) * plan.band_size * plan.inner_outputs * shape->output_channels));
  plan.bands = ceil_div(axis->output, plan.band_size);
  if (!is_depthwise(shape))
    plan.buffer_size = saturating_mul(min_i64(steps + overlap + 1, axis->input) * plan.inner_inputs,
                                      plan.slab_taps * (shape->output_channels / shape->groups));
  plan.buffers = NEW_BUFFER(scratch, float, saturating_mul(plan.buffer_size, pool_size(pool)));
  pool_run(pool, shape->batch * plan.bands, convolve_band, &plan);
}

// [tap][channel]
static void pack_factors(const FilterSource *source) {
  const int64_t taps = window_taps(&source->shape->window), channels = source->shape->groups;
  float *packed = filter_floats(source, taps * channels);
  transpose_kernels()->transpose(source->weights, taps, packed, channels, channels, taps);
}

// For each slab and group, a matrix with a row for each input channel and columns [tap][channel].
static void pack_transposed(const FilterSource *source) {
  const ConvolutionShape *shape = source->shape;
  if (is_depthwise(shape)) {
    pack_factors(source);
    return;
  }
  const int64_t taps = window_taps(&shape->window), slabs = slab_count(shape);
  const int64_t depth = shape->input_channels / shape->groups;
  const int64_t outputs = shape->output_channels / shape->groups, row_size = taps * outputs;
  const int64_t columns = row_size / slabs, size = gemm_packed_size(depth, columns);
  float *packed = filter_floats(source, slabs * shape->groups * size);
  float *rows = NEW_BUFFER(source->packer->scratch, float, (depth * row_size));
  for (int64_t group = 0; group < shape->groups; group++) {
    for (int64_t k = 0; k < depth; k++)
      transpose_kernels()->transpose((const char *)source->weights +
                                         (group * depth + k) * row_size * sizeof(float),
                                     taps, rows + k * row_size, outputs, outputs, taps);
    for (int64_t slab = 0; slab < slabs; slab++)
      gemm_kernels()->pack((MatrixView){rows + slab * columns, row_size, 1}, depth, columns, 1,
                           packed + (slab * shape->groups + group) * size,
                           depth * gemm_kernels()->panel_width);
  }
}

const ConvolutionMethod transposed_convolution = {pack_transposed, run_transposed,
                                                  .writes_planar = true};
