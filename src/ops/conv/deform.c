// DeformConv. Its taps are sampled into an image with a channel for each channel and tap, on which
// the weights then act as a pointwise convolution.
#include "ops/conv/convolution.h"
#include "ops/image/interpolation.h"

#include <math.h>

enum { WEIGHTS = 1, OFFSETS, BIAS, MASK };

typedef struct {
  Conv conv;
  int64_t offset_groups;
} Deform;

static Status parse(ParseContext *ctx, void *state) {
  Deform *deform = state;
  parse_window(ctx, WINDOW_OF_CONVOLUTION, &deform->conv.window);
  deform->offset_groups = parse_bounded(ctx, "offset_group", 1, 1, INT32_MAX);
  return OK;
}

static Status infer(InferContext *ctx, const void *state) {
  const Deform *deform = state;
  for (int input = WEIGHTS; input <= MASK; input++)
    TRY(require_same_type(ctx, input, 0));
  TRY(infer_convolution(ctx, &deform->conv.window, WEIGHTS, BIAS, ctx->inputs[0]->type));
  const Dim channels = ctx->inputs[0]->dims[1];
  if (dim_is_integer(channels) && channels.value % deform->offset_groups)
    return fail(INVALID_MODEL,
                "the input has %lld channels; expected a multiple of offset_group, %lld",
                (long long)channels.value, (long long)deform->offset_groups);
  const int rank = ctx->inputs[0]->rank;
  Dim dims[MAX_RANK];
  memcpy(dims, ctx->outputs[0].dims, rank * sizeof(Dim));
  dims[1] =
      dim_mul(dim_product(ctx->inputs[WEIGHTS]->dims, 2, rank), dim_of(deform->offset_groups));
  TRY(require_shape(ctx, MASK, rank, dims));
  dims[1] = dim_mul(dims[1], dim_of(rank - 2));
  return require_shape(ctx, OFFSETS, rank, dims);
}

typedef struct {
  const Window *window;
  const Tensor *input, *offsets, *mask;
  Tensor *samples;                      // [batch][channel][tap][pixel]
  int64_t taps, pixels, group_channels; // Pixels of the output, and channels of an offset group
} Job;

// The pixels around a tap that lie inside the image, with their weights. Returns how many.
static int find_corners(const Job *job, int64_t line, int64_t pixel, int64_t *corners,
                        double *weights) {
  const Window *window = job->window;
  int count = 1;
  corners[0] = 0;
  weights[0] = job->mask ? sample_value(job->mask, line * job->pixels + pixel) : 1;
  int64_t step = 1, position = pixel, tap = line % job->taps;
  for (int i = window->rank - 1; i >= 0; i--) {
    const WindowAxis *axis = &window->axes[i];
    const double x = (double)(position % axis->output * axis->stride - axis->pad +
                              tap % axis->kernel * axis->dilation) +
                     sample_value(job->offsets, (line * window->rank + i) * job->pixels + pixel);
    if (!(x > -1 && x < (double)axis->input) || axis->input == 0) return 0;
    const int64_t low = (int64_t)floor(x);
    const double fraction = x - (double)low;
    const bool both = low >= 0 && low + 1 < axis->input;
    for (int corner = 0; corner < count; corner++) {
      if (both) {
        corners[count + corner] = corners[corner] + (low + 1) * step;
        weights[count + corner] = weights[corner] * fraction;
      }
      corners[corner] += max_i64(low, 0) * step;
      weights[corner] *= low < 0 ? fraction : 1 - fraction;
    }
    count <<= both;
    step *= axis->input;
    position /= axis->output;
    tap /= axis->kernel;
  }
  return count;
}

// A line is one tap of one offset group of one image.
static void sample_line(void *context, int64_t line, int worker) {
  const Job *job = context;
  const int64_t first = line / job->taps * job->group_channels, tap = line % job->taps;
  const int64_t plane_size = window_input_pixels(job->window);
  int64_t corners[1 << MAX_WINDOW_RANK];
  double weights[1 << MAX_WINDOW_RANK];
  for (int64_t pixel = 0; pixel < job->pixels; pixel++) {
    const int count = find_corners(job, line, pixel, corners, weights);
    for (int64_t plane = first; plane < first + job->group_channels; plane++) {
      double sum = 0;
      for (int i = 0; i < count; i++)
        sum += weights[i] * sample_value(job->input, plane * plane_size + corners[i]);
      const int64_t place = (plane * job->taps + tap) * job->pixels + pixel;
      if (job->samples->type == TYPE_F32)
        ((float *)job->samples->data)[place] = (float)sum;
      else
        ((double *)job->samples->data)[place] = sum;
    }
  }
}

static Status run(RunContext *ctx, const void *state) {
  const Deform *deform = state;
  const Tensor *input = ctx->inputs[0], *weights = ctx->inputs[WEIGHTS];
  Job job = {ctx->plan,
             input,
             ctx->inputs[OFFSETS],
             run_input(ctx, MASK),
             .taps = window_taps(ctx->plan),
             .pixels = window_output_pixels(ctx->plan),
             .group_channels = input->dims[1] / deform->offset_groups};
  const int64_t sample_dims[] = {input->dims[0], saturating_mul(input->dims[1], job.taps),
                                 job.pixels};
  job.samples = tensor_new(ctx->scratch, input->type, 3, sample_dims);
  pool_run(ctx->pool, input->dims[0] * deform->offset_groups * job.taps, sample_line, &job);

  Tensor flat = tensor_shaped(weights->type, 3,
                              (int64_t[]){weights->dims[0], weights->dims[1] * job.taps, 1});
  flat.data = weights->data;
  const Tensor *inputs[] = {job.samples, &flat, run_input(ctx, BIAS)};
  RunContext pointwise = *ctx;
  pointwise.inputs = inputs;
  pointwise.input_count = COUNT_OF(inputs);
  pointwise.plan = &(Window){1, {{job.pixels, job.pixels, 1, 1, 1}}};
  return conv_run(&pointwise, &deform->conv);
}

static void deform_lanes(Lanes *lanes, const void *state) {
  lane_through(lanes, 0);
  lane_input(lanes, 0, OFFSETS, 0);
  lane_input(lanes, 0, MASK, 0);
}

const Operator deform_operators[] = {
    {"DeformConv", .since = 19, .min_inputs = 3, .max_inputs = 5, .types = TYPES_FLOAT,
     .compute = COMPUTE_WIDENED, .state_size = sizeof(Deform), .parse = parse, .infer = infer,
     .run = run, .lanes = deform_lanes},
    {0},
};
