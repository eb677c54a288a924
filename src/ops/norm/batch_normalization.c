// BatchNormalization, InstanceNormalization, GroupNormalization and LRN. The internal forms of the
// first three also apply an activation.
#include "kernels/reduce/channel_statistics.h"
#include "ops/elementwise/fused_activation.h"
#include "ops/image/image.h"
#include "tensor/convert.h"

#include <math.h>

enum { SCALE = 1, BIAS, MEAN, VARIANCE };

typedef struct {
  bool channels_last;
  bool gives_scaling; // The output is only what PrologueConv needs to normalize the input
  Activation activation;
  float epsilon, momentum;
  bool training;
  bool per_element;      // Each element of an image has parameters of its own
  int64_t groups;        // 0 for one to each channel
  bool group_parameters; // Scale and bias have an entry for each group, not for each channel
} Normalization;

static Status parse_instance(ParseContext *ctx, void *state) {
  Normalization *norm = state;
  norm->channels_last = parse_channels_last(ctx);
  if (norm->channels_last) norm->activation = parse_activation(ctx);
  norm->gives_scaling = norm->channels_last && parse_flag(ctx, "gives_scaling", false);
  norm->epsilon = parse_real(ctx, "epsilon", 1e-5f);
  return OK;
}

static Status parse_group(ParseContext *ctx, void *state) {
  Normalization *norm = state;
  parse_require(ctx, "num_groups");
  norm->groups = parse_bounded(ctx, "num_groups", 1, 1, INT32_MAX);
  norm->group_parameters = ctx->opset < 21;
  parse_ignore(ctx, "stash_type"); // The statistics are never less precise than float
  return parse_instance(ctx, state);
}

static Status parse_batch(ParseContext *ctx, void *state) {
  Normalization *norm = state;
  norm->momentum = parse_real(ctx, "momentum", 0.9f);
  norm->per_element = ctx->opset >= 7 && ctx->opset < 9 && !parse_flag(ctx, "spatial", true);
  for (int i = 1; i < ctx->node->output_count; i++)
    norm->training |= ctx->node->outputs[i] != NULL;
  if (ctx->opset < 7) {
    parse_fixed(ctx, "is_test", !norm->training);
    // In these opsets it says only how training gathers its statistics.
    if (norm->training)
      parse_fixed(ctx, "spatial", true);
    else
      parse_ignore(ctx, "spatial");
  }
  if (ctx->opset >= 14) {
    const bool training_mode = parse_flag(ctx, "training_mode", false);
    if (norm->training && !training_mode)
      return fail(INVALID_MODEL, "there are outputs for statistics, but training_mode is 0");
    norm->training = training_mode;
  }
  return parse_instance(ctx, state);
}

static Status require_parameters(InferContext *ctx, int rank, const Dim *dims) {
  for (int input = SCALE; input < ctx->input_count; input++) {
    TRY(require_type(ctx, input, TYPES_FLOAT));
    TRY(require_shape(ctx, input, rank, dims));
  }
  return infer_same(ctx, NULL);
}

static Status infer_batch(InferContext *ctx, const void *state) {
  const Normalization *norm = state;
  const Fact *input = ctx->inputs[0];
  TRY(require_rank(ctx, 0, 1, MAX_RANK));
  if (input->rank == 1)
    TRY(require_parameters(ctx, 1, &(Dim){.value = 1}));
  else
    TRY(require_parameters(ctx, norm->per_element ? input->rank - 1 : 1,
                           &input->dims[channel_axis(input->rank, norm->channels_last)]));
  for (int output = 1; output < ctx->output_count; output++)
    infer_output_like(ctx, output, ctx->inputs[MEAN]->type, ctx->inputs[MEAN]);
  return OK;
}

static Status infer_grouped(InferContext *ctx, const void *state) {
  const Normalization *norm = state;
  const Fact *input = ctx->inputs[0];
  TRY(require_rank(ctx, 0, 2, MAX_RANK));
  const Dim channels = input->dims[channel_axis(input->rank, norm->channels_last)];
  if (norm->groups && dim_is_integer(channels) && channels.value % norm->groups)
    return fail(INVALID_MODEL,
                "the input has %lld channels; expected a multiple of num_groups, %lld",
                (long long)channels.value, (long long)norm->groups);
  const Dim entries = norm->group_parameters ? dim_of(norm->groups) : channels;
  TRY(require_parameters(ctx, 1, &entries));
  Dim scaling[] = {input->dims[0], dim_of(3), channels};
  if (norm->gives_scaling) infer_output_like(ctx, 0, TYPE_F32, &(Fact){.rank = 3, .dims = scaling});
  return OK;
}

static ImageLayout layout_of(const Normalization *norm, const Tensor *input) {
  if (input->rank > 1 && !norm->per_element) return image_layout(input, norm->channels_last);
  const int64_t channels = dims_product(input->dims, 1, input->rank);
  return (ImageLayout){input->dims[0], channels, 1, 1, channels};
}

static Channels channels_of(const Tensor *input, const ImageLayout *layout) {
  const int64_t inner = layout->pixels == 1 ? layout->channels : layout->pixel_stride;
  return (Channels){input->data, layout->batch * layout->channels / inner, layout->pixels, inner};
}

// One for each plane.
static Moments *plane_moments(RunContext *ctx, const ImageLayout *layout) {
  const Tensor *input = ctx->inputs[0];
  const int64_t planes = layout->batch * layout->channels;
  Moments *moments = NEW_ARRAY(ctx->scratch, Moments, planes);
  if (input->type == TYPE_F32) {
    channel_moments(ctx->pool, ctx->scratch, channels_of(input, layout), moments);
    return moments;
  }
  for (int64_t plane = 0; plane < planes; plane++) {
    const double *x = (const double *)input->data + plane_start(layout, plane);
    for (int64_t i = 0; i < layout->pixels; i++)
      moments[plane] = moments_join(moments[plane], (Moments){1, x[i * layout->pixel_stride]});
  }
  return moments;
}

// Normalizes each plane by its moments. There are `count` of those, and they repeat.
static void normalize(RunContext *ctx, const Normalization *norm, const ImageLayout *layout,
                      const Moments *moments, int64_t count) {
  const Tensor *input = ctx->inputs[0];
  const double *scales = tensor_as(ctx->scratch, ctx->inputs[SCALE], TYPE_F64)->data;
  const double *biases = tensor_as(ctx->scratch, ctx->inputs[BIAS], TYPE_F64)->data;
  const int64_t sharers = layout->channels / ctx->inputs[SCALE]->count;
  const Channels channels = channels_of(input, layout);
  float *numbers = NEW_BUFFER(ctx->scratch, float, 3 * count);
  const ChannelScaling scaling = {numbers, numbers + count, numbers + 2 * count,
                                  count / channels.inner, norm->activation};
  for (int64_t i = 0; i < count; i++) {
    const int64_t entry = i % layout->channels / sharers;
    const double mean = moments[i].mean;
    const double factor =
        scales[entry] / sqrt(moments[i].squares / moments[i].count + norm->epsilon);
    scaling.center[i] = (float)mean;
    scaling.factor[i] = (float)factor;
    const double lost = mean - scaling.center[i];
    scaling.offset[i] = (float)(lost == 0 ? biases[entry] : biases[entry] - lost * factor);
    if (input->type == TYPE_F32) continue;
    for (int64_t plane = i; plane < layout->batch * layout->channels; plane += count) {
      for (int64_t pixel = 0; pixel < layout->pixels; pixel++) {
        const int64_t place = plane_start(layout, plane) + pixel * layout->pixel_stride;
        ((double *)ctx->outputs[0]->data)[place] =
            (((const double *)input->data)[place] - mean) * factor + biases[entry];
      }
    }
  }
  float *given = ctx->outputs[0]->data;
  for (int64_t row = 0; norm->gives_scaling && row < 3 * layout->batch; row++)
    memcpy(given + row * layout->channels, numbers + row % 3 * count + row / 3 * layout->channels,
           layout->channels * sizeof(float));
  if (input->type == TYPE_F32 && !norm->gives_scaling)
    scale_channels(ctx->pool, channels, &scaling, ctx->outputs[0]->data);
}

static void store_statistic(Tensor *output, int64_t channel, double value) {
  if (output) convert_elements(TYPE_F64, &value, 0, output->type, output->data, channel, 1);
}

static Status run_batch(RunContext *ctx, const void *state) {
  const Normalization *norm = state;
  const ImageLayout layout = layout_of(norm, ctx->inputs[0]);
  const double *means = tensor_as(ctx->scratch, ctx->inputs[MEAN], TYPE_F64)->data;
  const double *variances = tensor_as(ctx->scratch, ctx->inputs[VARIANCE], TYPE_F64)->data;
  const Moments *planes = norm->training ? plane_moments(ctx, &layout) : NULL;
  Moments *moments = NEW_ARRAY(ctx->scratch, Moments, layout.channels);
  for (int64_t i = 0; i < layout.channels; i++) {
    if (!planes) {
      moments[i] = (Moments){1, means[i], variances[i]};
      continue;
    }
    for (int64_t image = 0; image < layout.batch; image++)
      moments[i] = moments_join(moments[i], planes[image * layout.channels + i]);
    const double variance = moments[i].squares / moments[i].count, kept = norm->momentum;
    store_statistic(run_output(ctx, 1), i, means[i] * kept + moments[i].mean * (1 - kept));
    store_statistic(run_output(ctx, 2), i, variances[i] * kept + variance * (1 - kept));
    store_statistic(run_output(ctx, 3), i, moments[i].mean);
    store_statistic(run_output(ctx, 4), i, variance);
  }
  if (ctx->outputs[0]) normalize(ctx, norm, &layout, moments, layout.channels);
  return OK;
}

static Status run_grouped(RunContext *ctx, const void *state) {
  const Normalization *norm = state;
  const ImageLayout layout = layout_of(norm, ctx->inputs[0]);
  const int64_t planes = layout.batch * layout.channels;
  const int64_t size = norm->groups ? layout.channels / norm->groups : 1;
  Moments *moments = plane_moments(ctx, &layout);
  for (Moments *group = moments; group < moments + planes; group += size) {
    for (int64_t i = 1; i < size; i++)
      group[0] = moments_join(group[0], group[i]);
    for (int64_t i = 1; i < size; i++)
      group[i] = group[0];
  }
  normalize(ctx, norm, &layout, moments, planes);
  return OK;
}

static void lane_of_parameters(Lanes *lanes, int axis, int parameter_axis) {
  lane_input(lanes, axis, 0, axis);
  lane_output(lanes, axis, 0, axis);
  for (int input = SCALE; input < lanes->input_count; input++)
    lane_input(lanes, axis, input, parameter_axis);
  for (int output = 1; output < lanes->output_count; output++)
    lane_output(lanes, axis, output, parameter_axis);
}

static void batch_lanes(Lanes *lanes, const void *state) {
  const Normalization *norm = state;
  const int rank = lanes->inputs[0]->rank;
  for (int axis = 0; axis < rank; axis++) {
    if (axis > 0 && (norm->per_element || axis == channel_axis(rank, norm->channels_last)))
      lane_of_parameters(lanes, axis, norm->per_element ? axis - 1 : 0);
    else if (!norm->training)
      lane_through(lanes, axis);
  }
}

static void grouped_lanes(Lanes *lanes, const void *state) {
  const Normalization *norm = state;
  lane_through(lanes, 0);
  if (!norm->groups && !norm->gives_scaling)
    lane_of_parameters(lanes, channel_axis(lanes->inputs[0]->rank, norm->channels_last), 0);
}

typedef struct {
  int64_t size;
  double alpha, beta, bias;
} Response;

static Status parse_response(ParseContext *ctx, void *state) {
  parse_require(ctx, "size");
  *(Response *)state =
      (Response){parse_bounded(ctx, "size", 1, 1, INT32_MAX), parse_real(ctx, "alpha", 1e-4f),
                 parse_real(ctx, "beta", 0.75f), parse_real(ctx, "bias", 1)};
  return OK;
}

static Status infer_response(InferContext *ctx, const void *state) {
  TRY(require_rank(ctx, 0, 2, MAX_RANK));
  return infer_same(ctx, state);
}

typedef struct {
  const Response *response;
  ImageLayout layout;
  const double *input;
  double *output;
} ResponseJob;

static void normalize_responses(void *context, int64_t begin, int64_t end, int worker) {
  const ResponseJob *job = context;
  const Response *response = job->response;
  const int64_t pixels = job->layout.pixels;
  for (int64_t plane = begin; plane < end; plane++) {
    const int64_t channel = plane % job->layout.channels;
    const int64_t first = plane - min_i64((response->size - 1) / 2, channel);
    const int64_t last = plane + min_i64(response->size / 2, job->layout.channels - 1 - channel);
    double *sums = memset(job->output + plane * pixels, 0, pixels * sizeof(double));
    for (const double *x = job->input + first * pixels; x <= job->input + last * pixels;
         x += pixels)
      for (int64_t i = 0; i < pixels; i++)
        sums[i] += x[i] * x[i];
    const double share = response->alpha / (double)response->size;
    for (int64_t i = 0; i < pixels; i++) {
      const double base = response->bias + share * sums[i];
      // The default power is two square roots, which are much quicker.
      const double divisor =
          response->beta == 0.75 ? sqrt(base * sqrt(base)) : pow(base, response->beta);
      sums[i] = job->input[plane * pixels + i] / divisor;
    }
  }
}

static Status run_response(RunContext *ctx, const void *state) {
  ResponseJob job = {state, image_layout(ctx->inputs[0], false), ctx->inputs[0]->data,
                     ctx->outputs[0]->data};
  pool_run_ranges(ctx->pool, job.layout.batch * job.layout.channels,
                  ceil_div(1024, job.layout.pixels), normalize_responses, &job);
  return OK;
}

static void response_lanes(Lanes *lanes, const void *state) {
  for (int axis = 0; axis < lanes->inputs[0]->rank; axis++)
    if (axis != 1) lane_through(lanes, axis);
}

#define NORMALIZATION                                                                              \
  .types = TYPES_FLOAT, .compute = COMPUTE_WIDENED, .in_place = INPUT_BIT(0),                      \
  .state_size = sizeof(Normalization)
#define BATCH                                                                                      \
  NORMALIZATION, .min_inputs = 5, .max_outputs = 5, .parse = parse_batch, .infer = infer_batch,    \
                 .run = run_batch, .lanes = batch_lanes
#define GROUPED                                                                                    \
  NORMALIZATION, .min_inputs = 3, .infer = infer_grouped, .run = run_grouped, .lanes = grouped_lanes

const Operator image_normalization_operators[] = {
    {"BatchNormalization", BATCH, .axes = AXES_OF_IMAGE},
    {"InstanceNormalization", GROUPED, .parse = parse_instance, .axes = AXES_OF_IMAGE,
     .arithmetic = DOES_NORMALIZE},
    {"GroupNormalization", GROUPED, .since = 18, .parse = parse_group, .axes = AXES_OF_IMAGE,
     .arithmetic = DOES_NORMALIZE},
    {"BatchNormalization", DOMAIN_INTERNAL, BATCH},
    {"InstanceNormalization", DOMAIN_INTERNAL, GROUPED, .parse = parse_instance},
    {"GroupNormalization", DOMAIN_INTERNAL, GROUPED, .parse = parse_group},
    {"LRN", .min_inputs = 1, .types = TYPES_FLOAT, .compute = COMPUTE_DOUBLE,
     .state_size = sizeof(Response), .parse = parse_response, .infer = infer_response,
     .run = run_response, .lanes = response_lanes},
    {0},
};
