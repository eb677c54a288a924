// CausalConvWithState: a depthwise convolution along the tokens, which carries the last few of them
// from run to run.
#include <string.h>

#include "kernels/conv/causal.h"
#include "kernels/elementwise/activation.h"
#include "kernels/image/transpose.h"
#include "ops/attention/heads.h"
#include "ops/movement/copy.h"

enum { WEIGHTS = 1, BIAS, PAST_STATE };
enum { TASK_PRODUCTS = 1 << 15 };

typedef struct {
  Activation activation;
  int64_t dilation;
  bool channels_last; // In the input, the output and both states, where they may have many axes
} CausalConvolution;

static Status parse_causal(ParseContext *ctx, void *state) {
  CausalConvolution *op = state;
  if (parse_choice(ctx, "activation", "none silu swish", 0)) op->activation.kind = ACTIVATION_SILU;
  op->dilation = parse_bounded(ctx, "dilation", 1, 1, INT32_MAX);
  if (*ctx->node->domain) {
    op->channels_last = parse_flag(ctx, "channels_last", false);
    parse_fixed(ctx, "ndim", 1);
    parse_fixed(ctx, "input_channel_offset", 0);
    parse_fixed(ctx, "input_channels", 0);
    parse_fixed(ctx, "state_channels_last", -1);
    parse_fixed(ctx, "state_length", 0);
    parse_fixed(ctx, "state_update_capacity", 0);
    parse_fixed(ctx, "state_window", 0);
  }
  return require_result(ctx->node);
}

static Status infer_causal(InferContext *ctx, const void *state) {
  const CausalConvolution *op = state;
  const Fact *input = ctx->inputs[0];
  TRY(require_same_types(ctx, ALL_INPUTS, 0));
  TRY(require_rank(ctx, 0, 3, op->channels_last ? MAX_RANK : 3));
  TRY(require_rank(ctx, WEIGHTS, 3, 3));
  Dim channels = op->channels_last ? dim_product(input->dims, 2, input->rank) : input->dims[1];
  Dim taps = ctx->inputs[WEIGHTS]->dims[2];
  if (dim_is(taps, 0)) return fail(RUN_FAILED, "the kernel must have at least one tap");
  TRY(require_shape(ctx, WEIGHTS, 3, (Dim[]){channels, dim_of(1), taps}));
  TRY(require_shape(ctx, BIAS, 1, &channels));
  Fact *kept = infer_output_like(ctx, 1, input->type, input);
  kept->dims[op->channels_last ? 1 : 2] = dim_mul(dim_sub(taps, dim_of(1)), dim_of(op->dilation));
  TRY(require_shape(ctx, PAST_STATE, kept->rank, kept->dims));
  return infer_same(ctx, NULL);
}

typedef struct {
  const CausalConvolution *op;
  int64_t channels, length, taps;
  int64_t kept; // The tokens in a state
  const float *input, *weights, *biases, *past;
  float *output, *present;
  int64_t room;       // Of each worker's part of the next two
  float *lines;       // A channel's past and its input
  const float **rows; // The tokens under the taps
} CausalJob;

// Rows are the channels of all the batch's entries.
static void filter_channels(void *context, int64_t begin, int64_t end, int worker) {
  const CausalJob *job = context;
  const CausalKernels *kernels = causal_kernels();
  const int64_t length = job->length, kept = job->kept;
  float *line = job->lines + worker * job->room;
  for (int64_t row = begin, pending = begin, channel = begin % job->channels; row < end; row++) {
    copy_block(line, job->past + row * kept, kept * sizeof *line);
    copy_block(line + kept, job->input + row * length, length * sizeof *line);
    kernels->filter(line, job->weights + channel * job->taps, job->taps, job->op->dilation,
                    job->biases[channel], job->output + row * length, length);
    copy_block(job->present + row * kept, line + length, kept * sizeof *line);
    if (++channel == job->channels) channel = 0;
    // Short rows are activated together, while they are still in the cache.
    const int64_t count = (row + 1 - pending) * length;
    if (count < 1024 && row + 1 < end) continue;
    float *results = job->output + pending * length;
    activate(&job->op->activation, results, results, count);
    pending = row + 1;
  }
}

static void step_channels(void *context, int64_t begin, int64_t end, int worker) {
  const CausalJob *job = context;
  for (int64_t row = begin, count; row < end; row += count) {
    const int64_t channel = row % job->channels;
    count = min_i64(end - row, job->channels - channel);
    causal_kernels()->step(job->past + row * job->kept, job->input + row,
                           job->weights + channel * job->taps, job->taps, job->biases + channel,
                           job->output + row, job->present + row * job->kept, count);
  }
  activate(&job->op->activation, job->output + begin, job->output + begin, end - begin);
}

static void convolve_planar(RunContext *ctx, CausalJob *job, int64_t batch) {
  if (job->length == 1 && job->op->dilation == 1) {
    pool_run_ranges(ctx->pool, batch * job->channels, ceil_div(TASK_PRODUCTS, 2 * job->taps),
                    step_channels, job);
    return;
  }
  job->room = saturating_add(job->kept, job->length + 16) / 16 * 16;
  job->lines = NEW_BUFFER(ctx->scratch, float, saturating_mul(job->room, pool_size(ctx->pool)));
  pool_run_ranges(ctx->pool, batch * job->channels,
                  ceil_div(TASK_PRODUCTS, (job->length + 16) * job->taps), filter_channels, job);
}

// With the channels last: a token of the past followed by the input.
static const float *token_at(const CausalJob *job, int64_t entry, int64_t token) {
  if (token < job->kept) return job->past + (entry * job->kept + token) * job->channels;
  return job->input + (entry * job->length + token - job->kept) * job->channels;
}

static void filter_tokens(void *context, int64_t begin, int64_t end, int worker) {
  const CausalJob *job = context;
  const float **rows = job->rows + worker * job->room;
  for (int64_t token = begin; token < end; token++) {
    for (int64_t tap = 0; tap < job->taps; tap++)
      rows[tap] = token_at(job, token / job->length, token % job->length + tap * job->op->dilation);
    float *results = job->output + token * job->channels;
    causal_kernels()->filter_across(rows, job->weights, job->taps, job->biases, results,
                                    job->channels);
    activate(&job->op->activation, results, results, job->channels);
  }
}

static void convolve_channels_last(RunContext *ctx, CausalJob *job, int64_t batch) {
  const int64_t channels = job->channels, taps = job->taps;
  float *weights = NEW_BUFFER(ctx->scratch, float, (taps * channels));
  transpose_32_bits(ctx->pool, job->weights, taps, weights, channels, channels, taps);
  job->weights = weights;
  job->room = round_up(taps, 16);
  job->rows = NEW_BUFFER(ctx->scratch, const float *, (job->room * pool_size(ctx->pool)));
  pool_run_ranges(ctx->pool, batch * job->length, ceil_div(TASK_PRODUCTS, channels * taps),
                  filter_tokens, job);
  for (int64_t row = 0; row < batch * job->kept; row++)
    memmove(job->present + row * channels,
            token_at(job, row / job->kept, job->length + row % job->kept),
            channels * sizeof(float));
}

static float *floats_or_zeros(Arena *scratch, const Tensor *tensor, int64_t count) {
  return tensor && tensor->count ? tensor->data : NEW_ARRAY(scratch, float, count);
}

static Status run_causal(RunContext *ctx, const void *state) {
  const CausalConvolution *op = state;
  const Tensor *input = ctx->inputs[0], *weights = ctx->inputs[WEIGHTS];
  CausalJob job = {.op = op,
                   .channels = weights->dims[0],
                   .length = input->dims[op->channels_last ? 1 : 2],
                   .taps = weights->dims[2],
                   .kept = saturating_mul(weights->dims[2] - 1, op->dilation),
                   .input = floats_or_zeros(ctx->scratch, input, 0),
                   .weights = weights->data,
                   .biases = floats_or_zeros(ctx->scratch, run_input(ctx, BIAS), weights->dims[0]),
                   .output = floats_or_zeros(ctx->scratch, ctx->outputs[0], 0)};
  const int64_t batch = input->dims[0], cells = saturating_mul(batch * job.channels, job.kept);
  job.past = floats_or_zeros(ctx->scratch, run_input(ctx, PAST_STATE), cells);
  job.present = floats_or_zeros(ctx->scratch, run_output(ctx, 1), cells);
  (op->channels_last ? convolve_channels_last : convolve_planar)(ctx, &job, batch);
  return OK;
}

static void lanes_causal(Lanes *lanes, const void *state) {
  lane_batch(lanes, INPUT_BIT(0) | INPUT_BIT(PAST_STATE));
}

#define CAUSAL_CONVOLUTION                                                                         \
  .min_inputs = 2, .max_inputs = 4, .max_outputs = 2, .types = TYPES_SINGLE,                       \
  .compute = COMPUTE_WIDENED, .state_inputs = INPUT_BIT(PAST_STATE),                               \
  .state_outputs = INPUT_BIT(1), .state_size = sizeof(CausalConvolution), .parse = parse_causal,   \
  .infer = infer_causal, .run = run_causal, .lanes = lanes_causal

const Operator causal_convolution_operators[] = {
    {"CausalConvWithState", .since = 27, CAUSAL_CONVOLUTION},
    {"CausalConvWithState", DOMAIN_MICROSOFT, CAUSAL_CONVOLUTION},
    {0},
};
