// Layers that carry a state of fixed size from token to token, in place of a growing cache.
#include <math.h>
#include <string.h>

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

static Status parse_causal(ParseContext *ctx, void *state) {
  if (parse_choice(ctx, "activation", "none silu swish", 0))
    ((Activation *)state)->kind = ACTIVATION_SILU;
  if (parse_integer(ctx, "ndim", 1) != 1)
    return fail(UNSUPPORTED, "only an ndim of 1 is supported");
  return require_result(ctx->node);
}

static Status infer_causal(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0];
  TRY(require_same_types(ctx, ALL_INPUTS, 0));
  TRY(require_rank(ctx, 0, 3, 3));
  TRY(require_rank(ctx, WEIGHTS, 3, 3));
  Dim channels = input->dims[1], taps = ctx->inputs[WEIGHTS]->dims[2];
  if (dim_is(taps, 0)) return fail(RUN_FAILED, "the kernel must have at least one tap");
  TRY(require_shape(ctx, WEIGHTS, 3, (Dim[]){channels, dim_of(1), taps}));
  TRY(require_shape(ctx, BIAS, 1, &channels));
  Fact *kept = infer_output_like(ctx, 1, input->type, input);
  kept->dims[2] = dim_sub(taps, dim_of(1));
  TRY(require_shape(ctx, PAST_STATE, 3, kept->dims));
  return infer_same(ctx, NULL);
}

typedef struct {
  const RunContext *ctx;
  const Activation *activation;
  float *lines; // For each worker, a channel's past and its input
} CausalJob;

static void filter_channels(void *context, int64_t begin, int64_t end, int worker) {
  const CausalJob *job = context;
  const RunContext *ctx = job->ctx;
  const Tensor *input = ctx->inputs[0], *bias = run_input(ctx, BIAS),
               *past = run_input(ctx, PAST_STATE);
  const Tensor *present = run_output(ctx, 1);
  const TokenMixingKernels *kernels = token_mixing_kernels();
  int64_t length = input->dims[2], taps = ctx->inputs[WEIGHTS]->dims[2], kept = taps - 1;
  float *line = job->lines + worker * round_up(length + kept, 16), *output = ctx->outputs[0]->data;
  for (int64_t row = begin, channel = begin % input->dims[1]; row < end; row++, channel++) {
    if (channel == input->dims[1]) channel = 0;
    for (int64_t i = 0; i < kept; i++)
      line[i] = past ? ((const float *)past->data)[row * kept + i] : 0;
    if (length)
      copy_block(line + kept, (const float *)input->data + row * length, length * sizeof *line);
    kernels->filter(line, (const float *)ctx->inputs[WEIGHTS]->data + channel * taps, taps,
                    bias ? ((const float *)bias->data)[channel] : 0, output + row * length, length);
    for (int64_t i = 0; present && i < kept; i++)
      ((float *)present->data)[row * kept + i] = line[length + i];
  }
  if (job->activation->kind)
    activate(job->activation, output + begin * length, output + begin * length,
             (end - begin) * length);
}

static Status run_causal(RunContext *ctx, const void *state) {
  const int64_t *dims = ctx->inputs[0]->dims;
  int64_t taps = ctx->inputs[WEIGHTS]->dims[2];
  CausalJob job = {
      ctx, state,
      NEW_BUFFER(ctx->scratch, float, round_up(dims[2] + taps - 1, 16) * pool_size(ctx->pool))};
  pool_run_ranges(ctx->pool, dims[0] * dims[1], ceil_div(TASK_PRODUCTS, (dims[2] + 16) * taps),
                  filter_channels, &job);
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
  .compute = COMPUTE_WIDENED, .state_size = sizeof(Activation), .parse = parse_causal,             \
  .infer = infer_causal, .run = run_causal, .lanes = lanes_causal

const Operator stateful_operators[] = {
    {"LinearAttention", .since = 27, LINEAR_ATTENTION},
    {"LinearAttention", DOMAIN_MICROSOFT, LINEAR_ATTENTION},
    {"CausalConvWithState", .since = 27, CAUSAL_CONVOLUTION},
    {"CausalConvWithState", DOMAIN_MICROSOFT, CAUSAL_CONVOLUTION},
    {0},
};
