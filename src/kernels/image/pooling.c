#include "kernels/image/pooling.h"

#include "kernels/image/planar.h"

#include <math.h>

enum { BLOCK_PIXELS = 64, TASK_ELEMENTS = 1 << 15, STRIP_COLUMNS = 64 };

typedef struct {
  Pooling job;
  int64_t taps;
  const float *padding;
  const float **tables; // Per worker
} Plan;

static void find_divisors(const Pooling *job, int64_t first, int64_t count, float *divisors) {
  const Window *window = &job->window;
  const WindowAxis *across = &window->axes[window->rank - 1];
  for (int64_t row = first / across->output, x = first % across->output; count > 0; row++, x = 0) {
    int64_t outer = 1;
    for (int64_t i = window->rank - 2, rest = row; i >= 0; rest /= window->axes[i--].output)
      outer *= pooled_count(&window->axes[i], rest % window->axes[i].output, job->kind);
    for (; x < across->output && count > 0; x++, count--)
      *divisors++ = (float)(outer * pooled_count(across, x, job->kind));
  }
}

static void pool_pixels(void *context, int64_t begin, int64_t end, int worker) {
  const Plan *plan = context;
  const Pooling *job = &plan->job;
  const float **table = plan->tables + (int64_t)worker * BLOCK_PIXELS * plan->taps;
  float divisors[BLOCK_PIXELS];
  for (; begin < end; begin += BLOCK_PIXELS) {
    const int64_t count = min_i64(BLOCK_PIXELS, end - begin);
    window_point(&job->window, job->input, job->channels * (int64_t)sizeof(float), plan->padding,
                 begin, count, (const void **)table);
    if (job->kind != POOL_MAXIMUM) find_divisors(job, begin, count, divisors);
    pooling_kernels()->windows(table, count, plan->taps, job->channels,
                               job->kind == POOL_MAXIMUM ? NULL : divisors,
                               job->output + begin * job->channels);
  }
}

static void pool_channels_last(Pool *pool, Plan *plan) {
  pool_run_ranges(pool, plan->job.batch * window_output_pixels(&plan->job.window),
                  ceil_div(TASK_ELEMENTS, plan->taps * plan->job.channels), pool_pixels, plan);
}

void pool_windows(Pool *pool, Arena *scratch, const Pooling *pooling) {
  const int64_t channels = pooling->channels;
  float *padding = NEW_BUFFER(scratch, float, channels);
  for (int64_t i = 0; i < channels; i++)
    padding[i] = pooling->kind == POOL_MAXIMUM ? -INFINITY : 0;
  Plan plan = {*pooling, window_taps(&pooling->window), padding};
  plan.tables = NEW_BUFFER(scratch, const float *, (plan.taps * BLOCK_PIXELS * pool_size(pool)));
  if (!pooling->planar || channels == 1) {
    pool_channels_last(pool, &plan);
    return;
  }
  const int64_t inputs = window_input_pixels(&pooling->window);
  const int64_t outputs = window_output_pixels(&pooling->window);
  const int64_t step = images_per_piece(pooling->batch, (inputs + outputs) * channels);
  float *input = NEW_BUFFER(scratch, float, (step * inputs * channels));
  plan.job.input = input;
  plan.job.output = NEW_BUFFER(scratch, float, (step * outputs * channels));
  for (int64_t image = 0; image < pooling->batch; image += step) {
    const int64_t images = plan.job.batch = min_i64(step, pooling->batch - image);
    transpose_images(pool, pooling->input + image * inputs * channels, input, images, channels,
                     inputs);
    pool_channels_last(pool, &plan);
    transpose_images(pool, plan.job.output, pooling->output + image * outputs * channels, images,
                     outputs, channels);
  }
}

typedef struct {
  bool maximum;
  const float *input;
  float *output;
  int64_t count, inner, strips;
} GlobalPlan;

static void pool_strips(void *context, int64_t begin, int64_t end, int worker) {
  const GlobalPlan *plan = context;
  const PoolingKernels *kernels = pooling_kernels();
  for (int64_t index = begin; index < end; index++) {
    if (plan->inner == 1) {
      plan->output[index] =
          kernels->row(plan->maximum, plan->input + index * plan->count, plan->count);
      continue;
    }
    const int64_t start = index / plan->strips * plan->inner;
    const int64_t column = index % plan->strips * STRIP_COLUMNS;
    kernels->columns(plan->maximum, plan->input + start * plan->count + column, plan->inner,
                     plan->count, min_i64(STRIP_COLUMNS, plan->inner - column),
                     plan->output + start + column);
  }
}

void pool_globally(Pool *pool, PoolKind kind, const float *input, float *output, int64_t outer,
                   int64_t count, int64_t inner) {
  GlobalPlan plan = {kind == POOL_MAXIMUM,          input, output, count, inner,
                     ceil_div(inner, STRIP_COLUMNS)};
  pool_run_ranges(pool, outer * plan.strips,
                  ceil_div(TASK_ELEMENTS, (count + 1) * min_i64(inner, STRIP_COLUMNS)), pool_strips,
                  &plan);
}
