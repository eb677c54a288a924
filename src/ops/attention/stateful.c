// Layers that carry a state of fixed size from token to token, in place of a growing cache.
#include <math.h>
#include <string.h>

#include "base/vectorize.h"
#include "kernels/attention/rotary.h"
#include "kernels/elementwise/activation.h"
#include "ops/attention/heads.h"
#include "ops/movement/copy.h"

enum { QUERY, KEY, VALUE, PAST_STATE, DECAY, RATE };
enum { TASK_PRODUCTS = 1 << 15 };

typedef struct {
  int64_t heads, key_heads;
  float scale;
} LinearAttention;

static Status parse_linear(ParseContext *ctx, void *state) {
  LinearAttention *op = state;
  parse_require(ctx, "q_num_heads");
  parse_require(ctx, "kv_num_heads");
  op->heads = parse_bounded(ctx, "q_num_heads", 1, 1, INT32_MAX);
  op->key_heads = parse_bounded(ctx, "kv_num_heads", 1, 1, INT32_MAX);
  op->scale = parse_real(ctx, "scale", 0);
  parse_ignore(ctx, "chunk_size"); // A hint for kernels that take tokens in chunks
  parse_fixed(ctx, *ctx->node->domain ? "state_window" : "v_num_heads", 0);
  int rule = parse_choice(ctx, "update_rule", "linear gated delta gated_delta", 3);
  for (int index = DECAY; index <= RATE; index++) {
    bool is_needed = rule >> (index - DECAY) & 1;
    if (is_needed != (node_input(ctx->node, index) != NULL))
      return fail(INVALID_MODEL, "this update_rule %s the input %s",
                  is_needed ? "needs" : "forbids", index == DECAY ? "decay" : "beta");
  }
  return require_result(ctx->node);
}

// An input [batch, token, width] with one of two widths.
static Status check_gate(InferContext *ctx, int index, HeadsShape key, Dim other_width) {
  if (!infer_input(ctx, index)) return OK;
  TRY(require_rank(ctx, index, 3, 3));
  Dim width = ctx->inputs[index]->dims[2];
  if (dim_differs(width, other_width)) width = key.heads;
  return require_shape(ctx, index, 3, (Dim[]){key.batch, key.rows, width});
}

static Status infer_linear(InferContext *ctx, const void *state) {
  const LinearAttention *op = state;
  HeadsShape shapes[VALUE + 1];
  TRY(require_same_types(ctx, ~INPUT_BIT(PAST_STATE), QUERY));
  TRY(require_type(ctx, PAST_STATE, TYPES_SINGLE));
  for (int index = QUERY; index <= VALUE; index++) {
    TRY(require_rank(ctx, index, 3, 3));
    TRY(infer_heads(ctx, index, index == QUERY ? op->heads : op->key_heads, &shapes[index]));
  }
  HeadsShape key = shapes[KEY], result = shapes[QUERY];
  TRY(require_attention_shapes(ctx, result, key, shapes[VALUE]));
  TRY(require_equal(ctx, result.rows, key.rows, "the numbers of queries and keys"));
  TRY(check_gate(ctx, DECAY, key, ctx->inputs[KEY]->dims[2]));
  TRY(check_gate(ctx, RATE, key, dim_of(1)));
  result.columns = shapes[VALUE].columns;
  HeadsShape kept = {key.batch, key.heads, key.columns, result.columns};
  TRY(require_shape(ctx, PAST_STATE, 4, (Dim[]){kept.batch, kept.heads, kept.rows, kept.columns}));
  infer_heads_output(ctx, 0, ctx->inputs[QUERY]->type, 3, result);
  infer_heads_output(ctx, 1, ctx->inputs[infer_input(ctx, PAST_STATE) ? PAST_STATE : QUERY]->type,
                     4, kept);
  return OK;
}

typedef struct {
  Heads query, key, value, decay, rate, output, state;
  const Tensor *past;
  float scale;
  float *factors; // Each worker's decays
} LinearJob;

static void run_linear_head(void *context, int64_t index, int worker) {
  const LinearJob *job = context;
  int64_t entry = index / job->key.heads, head = index % job->key.heads, size = job->key.columns;
  float *state = heads_floats(&job->state, entry, head, 0), *factors = job->factors + worker * size;
  int64_t cells = size * job->value.columns;
  if (job->past)
    memmove(state, (const float *)job->past->data + index * cells, cells * sizeof *state);
  else
    memset(state, 0, cells * sizeof *state);

  StateStep step = {size,
                    job->value.columns,
                    job->decay.tensor ? factors : NULL,
                    .corrects = job->rate.tensor != NULL,
                    .readers = job->query.heads / job->key.heads,
                    .scale = job->scale};
  for (int64_t token = 0; token < job->key.rows; token++) {
    for (int64_t i = 0; step.decay && i < size; i++)
      factors[i] = i < job->decay.columns ? expf(heads_floats(&job->decay, entry, head, token)[i])
                                          : factors[0];
    if (step.corrects) step.rate = *heads_floats(&job->rate, entry, head % job->rate.heads, token);
    step.key = heads_floats(&job->key, entry, head, token);
    step.value = heads_floats(&job->value, entry, head, token);
    step.queries = heads_floats(&job->query, entry, head * step.readers, token);
    step.outputs = heads_floats(&job->output, entry, head * step.readers, token);
    token_mixing_kernels()->step(&step, state);
  }
}

static Status run_linear(RunContext *ctx, const void *state) {
  const LinearAttention *op = state;
  const Tensor *rate = run_input(ctx, RATE);
  LinearJob job = {heads_of(ctx->inputs[QUERY], op->heads),
                   heads_of(ctx->inputs[KEY], op->key_heads),
                   heads_of(ctx->inputs[VALUE], op->key_heads),
                   heads_of(run_input(ctx, DECAY), op->key_heads),
                   heads_of(rate, rate ? rate->dims[2] : 0),
                   heads_of(ctx->outputs[0], op->heads),
                   heads_of(run_output(ctx, 1), 0),
                   run_input(ctx, PAST_STATE)};
  int64_t size = job.key.columns;
  if (!job.state.tensor) job.state = heads_new(ctx->scratch, job.value, size);
  job.scale = op->scale ? op->scale : 1 / sqrtf(max_i64(size, 1));
  job.factors = NEW_BUFFER(ctx->scratch, float, size *pool_size(ctx->pool));
  bool is_small = saturating_mul(job.state.tensor->count, job.key.rows) < TASK_PRODUCTS;
  pool_run(is_small ? NULL : ctx->pool, job.key.batch * job.key.heads, run_linear_head, &job);
  return OK;
}

static void lanes_linear(Lanes *lanes, const void *state) { lane_batch(lanes, ALL_INPUTS); }

enum { WEIGHTS = 1, BIAS };

typedef struct {
  Activation activation;
  int64_t dilation;
  int channel_axis, token_axis; // Of the input, the output and both states
} CausalConvolution;

static Status parse_causal(ParseContext *ctx, void *state) {
  CausalConvolution *op = state;
  if (parse_choice(ctx, "activation", "none silu swish", 0)) op->activation.kind = ACTIVATION_SILU;
  op->dilation = parse_bounded(ctx, "dilation", 1, 1, INT32_MAX);
  const bool is_microsoft = *ctx->node->domain;
  const bool channels_last = is_microsoft && parse_flag(ctx, "channels_last", false);
  op->channel_axis = channels_last ? 2 : 1;
  op->token_axis = channels_last ? 1 : 2;
  if (is_microsoft) {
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
  TRY(require_rank(ctx, 0, 3, 3));
  TRY(require_rank(ctx, WEIGHTS, 3, 3));
  Dim channels = input->dims[op->channel_axis], taps = ctx->inputs[WEIGHTS]->dims[2];
  if (dim_is(taps, 0)) return fail(RUN_FAILED, "the kernel must have at least one tap");
  TRY(require_shape(ctx, WEIGHTS, 3, (Dim[]){channels, dim_of(1), taps}));
  TRY(require_shape(ctx, BIAS, 1, &channels));
  Fact *kept = infer_output_like(ctx, 1, input->type, input);
  kept->dims[op->token_axis] = dim_mul(dim_sub(taps, dim_of(1)), dim_of(op->dilation));
  TRY(require_shape(ctx, PAST_STATE, 3, kept->dims));
  return infer_same(ctx, NULL);
}

typedef struct {
  const RunContext *ctx;
  const CausalConvolution *op;
  int64_t channels, length, taps;
  int64_t kept; // The tokens in a state
  int64_t room; // In each worker's line, which holds a channel's past, its input and its result
  float *lines;
} CausalJob;

// Where the tokens of one channel of one batch entry start. They lie a channel apart, or side by
// side.
static float *channel_of(const CausalJob *job, const Tensor *tensor, int64_t row) {
  if (job->op->token_axis == 2) return (float *)tensor->data + row * tensor->dims[2];
  const int64_t channel = row % job->channels;
  return (float *)tensor->data + (row - channel) * tensor->dims[1] + channel;
}

static inline void copy_tokens(float *to, int64_t to_step, const float *from, int64_t from_step,
                               int64_t count) {
  if (to_step == 1 && from_step == 1)
    copy_block(to, from, count * sizeof *to);
  else
    for (int64_t i = 0; i < count; i++)
      to[i * to_step] = from[i * from_step];
}

static void filter_dilated(const CausalJob *job, const float *line, const float *weights,
                           float bias, float *result) {
  for (int64_t token = 0; token < job->length; token++)
    result[token] = bias;
  for (int64_t tap = 0; tap < job->taps; tap++, line += job->op->dilation)
    FOR_EACH_INDEX(token, job->length)
      result[token] += weights[tap] * line[token];
}

static void filter_channels(void *context, int64_t begin, int64_t end, int worker) {
  const CausalJob *job = context;
  const RunContext *ctx = job->ctx;
  const Tensor *biases = run_input(ctx, BIAS), *past = run_input(ctx, PAST_STATE);
  const Tensor *output = ctx->outputs[0], *present = run_output(ctx, 1);
  const TokenMixingKernels *kernels = token_mixing_kernels();
  const int64_t length = job->length, kept = job->kept;
  const int64_t step = job->op->token_axis == 2 ? 1 : job->channels;
  float *line = job->lines + worker * job->room;
  if (!past) memset(line, 0, kept * sizeof *line);
  for (int64_t row = begin, channel = begin % job->channels; row < end; row++, channel++) {
    if (channel == job->channels) channel = 0;
    if (past && kept) copy_tokens(line, 1, channel_of(job, past, row), step, kept);
    if (length) {
      const float *weights = (const float *)ctx->inputs[WEIGHTS]->data + channel * job->taps;
      const float bias = biases ? ((const float *)biases->data)[channel] : 0;
      float *result = step == 1 ? channel_of(job, output, row) : line + kept + length;
      copy_tokens(line + kept, 1, channel_of(job, ctx->inputs[0], row), step, length);
      if (job->op->dilation == 1)
        kernels->filter(line, weights, job->taps, bias, result, length);
      else
        filter_dilated(job, line, weights, bias, result);
      if (step > 1) copy_tokens(channel_of(job, output, row), step, result, 1, length);
    }
    if (present && kept) copy_tokens(channel_of(job, present, row), step, line + length, 1, kept);
  }
}

static void activate_results(void *context, int64_t begin, int64_t end, int worker) {
  const CausalJob *job = context;
  float *first = (float *)job->ctx->outputs[0]->data + begin;
  activate(&job->op->activation, first, first, end - begin);
}

static Status run_causal(RunContext *ctx, const void *state) {
  const CausalConvolution *op = state;
  const int64_t *dims = ctx->inputs[0]->dims;
  CausalJob job = {.ctx = ctx,
                   .op = op,
                   .channels = dims[op->channel_axis],
                   .length = dims[op->token_axis],
                   .taps = ctx->inputs[WEIGHTS]->dims[2]};
  job.kept = saturating_mul(job.taps - 1, op->dilation);
  job.room = saturating_add(job.kept, 2 * job.length + 16) / 16 * 16;
  job.lines = NEW_BUFFER(ctx->scratch, float, saturating_mul(job.room, pool_size(ctx->pool)));
  pool_run_ranges(ctx->pool, dims[0] * job.channels,
                  ceil_div(TASK_PRODUCTS, (job.length + 16) * job.taps), filter_channels, &job);
  if (op->activation.kind)
    pool_run_ranges(ctx->pool, ctx->outputs[0]->count, TASK_PRODUCTS, activate_results, &job);
  return OK;
}

static void lanes_causal(Lanes *lanes, const void *state) {
  lane_batch(lanes, INPUT_BIT(0) | INPUT_BIT(PAST_STATE));
}

#define LINEAR_ATTENTION                                                                           \
  .min_inputs = 3, .max_inputs = 6, .max_outputs = 2, .types = TYPES_SINGLE,                       \
  .compute = COMPUTE_WIDENED, .state_size = sizeof(LinearAttention), .parse = parse_linear,        \
  .infer = infer_linear, .run = run_linear, .lanes = lanes_linear
#define CAUSAL_CONVOLUTION                                                                         \
  .min_inputs = 2, .max_inputs = 4, .max_outputs = 2, .types = TYPES_SINGLE,                       \
  .compute = COMPUTE_WIDENED, .state_size = sizeof(CausalConvolution), .parse = parse_causal,      \
  .infer = infer_causal, .run = run_causal, .lanes = lanes_causal

const Operator stateful_operators[] = {
    {"LinearAttention", .since = 27, LINEAR_ATTENTION},
    {"LinearAttention", DOMAIN_MICROSOFT, LINEAR_ATTENTION},
    {"CausalConvWithState", .since = 27, CAUSAL_CONVOLUTION},
    {"CausalConvWithState", DOMAIN_MICROSOFT, CAUSAL_CONVOLUTION},
    {0},
};
