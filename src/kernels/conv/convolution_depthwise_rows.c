// Depthwise convolution with so few taps that it waits for memory. It reads the input in place and
// goes through whole pixels in order.
#include "kernels/conv/convolution_method.h"
#include "kernels/conv/depthwise_row.h"
#include "kernels/elementwise/clamp.h"
#include "kernels/image/pooling.h"

enum {
  MOST_TAP_ROWS = 3,
  TASK_OUTPUTS = 1 << 13,
  CACHED_FLOATS =
      1 << 17, // A smaller image is sooner copied to a buffer, where its padding costs nothing
};

bool depthwise_rows_serve(const Convolution *job) {
  const ConvolutionShape *shape = &job->shape;
  const WindowAxis across = window_horizontal(&shape->window);
  const bool is_cached = window_input_pixels(&shape->window) * shape->groups < CACHED_FLOATS;
  return !job->expansion && !job->planar_input && (!is_cached || across.dilation > 1) &&
         shape->window.rank == 2 && across.kernel == 3 &&
         shape->window.axes[0].kernel <= MOST_TAP_ROWS &&
         (across.stride == 1 || (across.stride == 2 && across.dilation == 1)) &&
         shape->output_channels == shape->groups && shape->groups % gemm_kernels()->lanes == 0;
}

typedef struct {
  const Convolution *job;
  float *means; // For each row
  float *rows;  // One for each worker, on its way to a planar output
} Plan;

static void convolve_rows(void *context, int64_t begin, int64_t end, int worker) {
  const Plan *plan = context;
  const Convolution *job = plan->job;
  const Window *window = &job->shape.window;
  const int64_t channels = job->shape.groups, width = gemm_kernels()->panel_width;
  const bool clamps = clamp_of(&job->epilogue.activation).is_all && !job->epilogue.residual;
  TapRow taps[MOST_TAP_ROWS];
  DepthwiseRow row = {taps,
                      0,
                      window->axes[1],
                      channels,
                      window_taps(window) * width,
                      job->epilogue.bias,
                      clamps ? job->epilogue.activation : (Activation){0}};
  for (int64_t index = begin; index < end; index++) {
    row.row_count = 0;
    for (int64_t tap = 0; tap < window->axes[0].kernel; tap++) {
      const int64_t from = window_input_row(window, index, tap);
      if (from >= 0)
        taps[row.row_count++] = (TapRow){job->input + from * row.across.input * channels,
                                         job->filter.packed + 3 * tap * width};
    }
    const int64_t pixels = row.across.output;
    row.output = plan->rows ? plan->rows + worker * pixels * channels
                            : job->output + index * pixels * channels;
    depthwise_row_kernels()->convolve(&row);
    if (!clamps)
      finish_biased_sums(epilogue_at(job->epilogue, index * pixels, 0), row.output,
                         pixels * channels);
    if (plan->rows)
      store_planar(job, row.output, channels, index * pixels, pixels, (Interval){0, channels});
    if (plan->means)
      pooling_kernels()->columns(false, row.output, channels, pixels, channels,
                                 plan->means + index * channels);
  }
}

void convolve_depthwise_rows(Pool *pool, Arena *scratch, const Convolution *job) {
  const ConvolutionShape *shape = &job->shape;
  const int64_t height = shape->window.axes[0].output, rows = shape->batch * height;
  Plan plan = {job, job->means ? NEW_BUFFER(scratch, float, (rows * shape->groups)) : NULL};
  if (job->planar_output)
    plan.rows = NEW_BUFFER(scratch, float,
                           (pool_size(pool) * shape->window.axes[1].output * shape->groups));
  pool_run_ranges(pool, rows, ceil_div(TASK_OUTPUTS, shape->window.axes[1].output * shape->groups),
                  convolve_rows, &plan);
  if (job->means)
    pool_globally(NULL, POOL_AVERAGE, plan.means, job->means, shape->batch, height, shape->groups);
}
