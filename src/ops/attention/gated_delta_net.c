// ONNX Runtime's GatedDeltaNet: linear attention over sequences of any lengths, with its gates'
// activations and the normalization of queries and keys inside.
#include <math.h>
#include <string.h>

#include "kernels/elementwise/activation.h"
#include "kernels/elementwise/arithmetic.h"
#include "kernels/reduce/normalize.h"
#include "ops/attention/linear_attention.h"
#include "tensor/convert.h"

enum { QUERY, KEY, VALUE, STARTS, DECAY, RATE, PAST_STATE, A_LOG, DT_BIAS, CAPTURES, IS_CAPTURING };
enum { PRESENT_STATE = 1, STATE_UPDATE };
enum { TASK_FLOATS = 8192 };

typedef enum { DECAY_GIVEN, DECAY_SOFTPLUS, DECAY_SIGMOID } DecayForm;

typedef struct {
  DecayForm decay_form;
  float lowest_decay, scale;
  bool squashes_rates, normalizes;
  int64_t capacity; // Of state_update, in tokens
} DeltaNet;

static Status parse_delta_net(ParseContext *ctx, void *state) {
  static const DecayForm forms[] = {DECAY_GIVEN, DECAY_SOFTPLUS, DECAY_SOFTPLUS, DECAY_SIGMOID,
                                    DECAY_SIGMOID};
  const Node *node = ctx->node;
  DeltaNet *op = state;
  op->decay_form = forms[parse_choice(ctx, "gate_activation", "none softplus qwen sigmoid kda", 0)];
  op->lowest_decay = parse_real(ctx, "gate_lower_bound", -5);
  op->scale = parse_real(ctx, "scale", 0);
  op->squashes_rates = parse_choice(ctx, "beta_activation", "none sigmoid", 0);
  op->normalizes = parse_flag(ctx, "qk_l2_norm", false);
  op->capacity = parse_bounded(ctx, "state_update_capacity", 0, 0, 8);
  parse_ignore(ctx, "chunk_size"); // A hint for kernels that take tokens in chunks
  TRY(parse_update_rule(ctx, DECAY));
  TRY(require_pair(node, KEY, "key and value"));
  TRY(require_pair(node, A_LOG, "a_log and dt_bias"));
  if ((op->decay_form != DECAY_GIVEN) != (node_input(node, A_LOG) != NULL))
    return fail(INVALID_MODEL, "a_log and dt_bias must be given exactly when gate_activation is");
  if ((op->capacity > 0) != (node_input(node, CAPTURES) != NULL))
    return fail(INVALID_MODEL, "capture_count must be given exactly when state_update_capacity is");
  if (!node_input(node, KEY) && !node_input(node, PAST_STATE))
    return fail(INVALID_MODEL, "packed queries, keys and values need initial_state");
  return require_result(node);
}

typedef struct {
  int token_axes; // 1, or 2 for [batch, token]
  Dim sequences, key_heads, heads, key_size, value_size;
  Dim decay_size; // For one head
} DeltaShape;

// The input's shape is the token axes, and then `rank` sizes.
static Status require_per_token(InferContext *ctx, int index, int token_axes, int rank, Dim first,
                                Dim second) {
  Dim dims[4];
  memcpy(dims, ctx->inputs[QUERY]->dims, token_axes * sizeof *dims);
  dims[token_axes] = first, dims[token_axes + 1] = second;
  return require_shape(ctx, index, token_axes + rank, dims);
}

static Status infer_separate(InferContext *ctx, DeltaShape *shape) {
  const Fact *query = ctx->inputs[QUERY], *value = ctx->inputs[VALUE];
  TRY(require_rank(ctx, QUERY, 3, 4));
  TRY(require_shape(ctx, KEY, query->rank, query->dims));
  TRY(require_rank(ctx, VALUE, query->rank, query->rank));
  const int axes = query->rank - 2;
  *shape = (DeltaShape){.token_axes = axes,
                        .key_heads = query->dims[axes],
                        .heads = value->dims[axes],
                        .key_size = query->dims[axes + 1],
                        .value_size = value->dims[axes + 1]};
  return require_per_token(ctx, VALUE, axes, 2, shape->heads, shape->value_size);
}

static Status infer_packed(InferContext *ctx, DeltaShape *shape) {
  const Fact *packed = ctx->inputs[QUERY];
  TRY(require_rank(ctx, QUERY, 2, 3));
  const Dim *kept = ctx->inputs[PAST_STATE]->dims, width = packed->dims[packed->rank - 1];
  if (dim_is(kept[3], 0)) return fail(RUN_FAILED, "the key heads are empty");
  const Dim values = dim_mul(kept[1], kept[2]), pair = dim_mul(kept[3], dim_of(2));
  *shape = (DeltaShape){.token_axes = packed->rank - 1,
                        .key_heads = dim_floor_div(dim_sub(width, values), pair),
                        .heads = kept[1],
                        .key_size = kept[3],
                        .value_size = kept[2]};
  return require_equal(ctx, width, dim_add(dim_mul(shape->key_heads, pair), values),
                       "the width of the packed input and that of whole heads");
}

static Status infer_sequences(InferContext *ctx, DeltaShape *shape) {
  const Fact *starts = infer_input(ctx, STARTS), *past = infer_input(ctx, PAST_STATE);
  const Dim first = ctx->inputs[QUERY]->dims[0];
  TRY(require_rank(ctx, STARTS, 1, 1));
  if (shape->token_axes == 2) {
    shape->sequences = first;
    return starts ? fail(RUN_FAILED, "cu_seqlens needs the tokens on one axis") : OK;
  }
  if (!starts && !past)
    return fail(RUN_FAILED, "tokens on one axis need cu_seqlens or initial_state");
  shape->sequences = starts ? dim_sub(starts->dims[0], dim_of(1)) : past->dims[0];
  if (!dim_is_integer(shape->sequences) || !dim_is_integer(first)) return OK;
  const int64_t sequences = shape->sequences.value;
  if (sequences > 0 && (starts || first.value % sequences == 0)) return OK;
  return fail(RUN_FAILED, "%lld tokens cannot be shared among %lld sequences",
              (long long)first.value, (long long)max_i64(sequences, 0));
}

static Status infer_gates(InferContext *ctx, DeltaShape *shape) {
  const Fact *decay = infer_input(ctx, DECAY), *bias = infer_input(ctx, DT_BIAS);
  const bool by_key = decay && decay->rank > shape->token_axes + 1;
  shape->decay_size = by_key ? shape->key_size : dim_of(1);
  TRY(require_per_token(ctx, DECAY, shape->token_axes, 1 + by_key, shape->heads, shape->key_size));
  TRY(require_per_token(ctx, RATE, shape->token_axes, 1, shape->heads, dim_of(1)));
  TRY(require_shape(ctx, A_LOG, 1, &shape->heads));
  if (!bias) return OK;
  if (by_key && bias->rank == 2)
    return require_shape(ctx, DT_BIAS, 2, (Dim[]){shape->heads, shape->key_size});
  TRY(require_rank(ctx, DT_BIAS, 1, 1));
  if (!dim_differs(bias->dims[0], dim_mul(shape->heads, shape->decay_size))) return OK;
  return require_shape(ctx, DT_BIAS, 1, &shape->heads);
}

static Status check_types(const InferContext *ctx) {
  TRY(require_same_types(ctx, INPUT_BIT(KEY) | INPUT_BIT(VALUE), QUERY));
  for (int index = STARTS; index <= IS_CAPTURING; index++) {
    const bool is_count = index == STARTS || index >= CAPTURES, is_gate = index <= RATE;
    TRY(require_type(ctx, index,
                     is_count  ? TYPE_BIT(TYPE_I32)
                     : is_gate ? TYPES_SINGLE
                               : TYPE_BIT(TYPE_F32)));
  }
  return OK;
}

static Status check_heads(DeltaShape shape) {
  if (dim_is(shape.key_size, 0) || dim_is(shape.value_size, 0))
    return fail(RUN_FAILED, "the heads are empty");
  if (!dim_is_integer(shape.heads) || !dim_is_integer(shape.key_heads)) return OK;
  const int64_t heads = shape.heads.value, key_heads = shape.key_heads.value;
  if (key_heads > 0 && heads > 0 && heads % key_heads == 0) return OK;
  return fail(RUN_FAILED, "%lld value heads cannot share %lld key heads evenly", (long long)heads,
              (long long)key_heads);
}

static Status infer_delta_net(InferContext *ctx, const void *state) {
  const DeltaNet *op = state;
  DeltaShape shape;
  TRY(check_types(ctx));
  TRY(require_rank(ctx, PAST_STATE, 4, 4));
  TRY((infer_input(ctx, KEY) ? infer_separate : infer_packed)(ctx, &shape));
  TRY(check_heads(shape));
  TRY(infer_sequences(ctx, &shape));
  TRY(infer_gates(ctx, &shape));
  TRY(require_shape(ctx, CAPTURES, 1, &shape.sequences));
  TRY(require_scalar(ctx, IS_CAPTURING));
  const Dim kept[] = {shape.sequences, shape.heads, shape.value_size, shape.key_size};
  TRY(require_shape(ctx, PAST_STATE, 4, kept));

  Fact *output = infer_output(ctx, 0, ctx->inputs[QUERY]->type, shape.token_axes + 2);
  memcpy(output->dims, ctx->inputs[QUERY]->dims, shape.token_axes * sizeof(Dim));
  memcpy(output->dims + shape.token_axes, kept + 1, 2 * sizeof(Dim));
  memcpy(infer_output(ctx, PRESENT_STATE, TYPE_F32, 4)->dims, kept, sizeof kept);
  const Dim update = dim_add(dim_mul(shape.heads, dim_add(shape.decay_size, shape.value_size)),
                             dim_mul(shape.key_heads, shape.key_size));
  Fact *updates = infer_output(ctx, STATE_UPDATE, TYPE_F32, 2);
  updates->dims[0] = shape.sequences;
  updates->dims[1] = dim_mul(update, dim_of(op->capacity));
  if (!ctx->analysis) ctx->plan = arena_copy(ctx->arena, &shape, sizeof shape);
  return OK;
}

static Status read_starts(RunContext *ctx, int64_t tokens, LinearAttention *job) {
  if (!run_input(ctx, STARTS)) {
    job->starts = even_starts(ctx->scratch, job->sequences, tokens / max_i64(job->sequences, 1));
    return OK;
  }
  const int64_t *starts = job->starts =
      tensor_as(ctx->scratch, ctx->inputs[STARTS], TYPE_I64)->data;
  bool is_valid = starts[0] == 0 && starts[job->sequences] == tokens;
  for (int64_t i = 0; i < job->sequences; i++)
    is_valid &= starts[i] <= starts[i + 1];
  if (is_valid) return OK;
  return fail(INVALID_ARGUMENT, "cu_seqlens must rise from 0 to the number of tokens, %lld",
              (long long)tokens);
}

static TokenHeads dense_heads(const Tensor *tensor, int64_t heads, int64_t size) {
  return (TokenHeads){
      .data = tensor ? tensor->data : NULL, .heads = heads, .size = size, .stride = heads * size};
}

static LinearAttention describe_inputs(const RunContext *ctx, const DeltaShape *shape) {
  const int64_t key_heads = shape->key_heads.value, heads = shape->heads.value;
  const Tensor *past = run_input(ctx, PAST_STATE), *present = run_output(ctx, PRESENT_STATE);
  LinearAttention job = {
      .queries = dense_heads(ctx->inputs[QUERY], key_heads, shape->key_size.value),
      .keys = dense_heads(run_input(ctx, KEY), key_heads, shape->key_size.value),
      .values = dense_heads(run_input(ctx, VALUE), heads, shape->value_size.value),
      .outputs = dense_heads(ctx->outputs[0], heads, shape->value_size.value),
      .decays = dense_heads(run_input(ctx, DECAY), heads, shape->decay_size.value),
      .rates = dense_heads(run_input(ctx, RATE), heads, 1),
      .sequences = shape->sequences.value,
      .past = past ? past->data : NULL,
      .present = present ? present->data : NULL,
      .is_value_major = true};
  if (run_input(ctx, KEY) || !ctx->inputs[QUERY]->count) return job;
  job.keys.data = job.queries.data + job.queries.stride;
  job.values.data = job.keys.data + job.keys.stride;
  job.queries.stride = job.keys.stride = job.values.stride += 2 * job.keys.stride;
  return job;
}

// The activations that turn `given` into `job`.
typedef struct {
  const DeltaNet *op;
  LinearAttention given, job;
  const float *biases, *speeds; // dt_bias and exp(a_log), for each of a token's decays
  const float *unit_scales;     // Turn a root mean square of 1 into a norm of 1
} Activations;

static void activate_decays(const Activations *all, int64_t begin, int64_t tokens) {
  const ArithmeticKernels *kernels = arithmetic_kernels();
  const int64_t width = all->job.decays.stride, count = tokens * width;
  const float *from = all->given.decays.data + begin * width;
  float *to = all->job.decays.data + begin * width;
  const Operand results = {to, width, 1}, speeds = {all->speeds, 0, 1};
  if (all->op->decay_form != DECAY_GIVEN) {
    const bool is_bounded = all->op->decay_form == DECAY_SIGMOID;
    const float factor = is_bounded ? all->op->lowest_decay : -1;
    kernels->binary(BINARY_ADD, &(Operand){from, width, 1}, &(Operand){all->biases, 0, 1}, to,
                    tokens, width);
    if (!is_bounded) kernels->unary(UNARY_SOFTPLUS, 0, 0, to, to, count);
    kernels->binary(BINARY_MULTIPLY, &results, &speeds, to, tokens, width);
    if (is_bounded) activate(&(Activation){ACTIVATION_SIGMOID}, to, to, count);
    kernels->binary(BINARY_MULTIPLY, &results, &(Operand){&factor, 0, 0}, to, 1, count);
    from = to;
  }
  kernels->unary(UNARY_EXP, 0, 0, from, to, count);
}

static void normalize_heads(const Activations *all, TokenHeads from, TokenHeads to, int64_t token) {
  normalize_kernels()->rows(&(RowNormalization){.rows = from.heads,
                                                .columns = from.size,
                                                .input = from.data + token * from.stride,
                                                .scale = all->unit_scales,
                                                .epsilon = 1e-12f / (float)from.size,
                                                .root_mean_square = true,
                                                .output = to.data + token * to.stride},
                            0, from.heads);
}

static void activate_tokens(void *context, int64_t begin, int64_t end, int worker) {
  const Activations *all = context;
  const LinearAttention *given = &all->given, *job = &all->job;
  const int64_t heads = job->values.heads;
  if (job->decays.data) activate_decays(all, begin, end - begin);
  if (job->rates.data != given->rates.data)
    activate(&(Activation){ACTIVATION_SIGMOID}, given->rates.data + begin * heads,
             job->rates.data + begin * heads, (end - begin) * heads);
  for (int64_t token = begin; all->op->normalizes && token < end; token++) {
    normalize_heads(all, given->queries, job->queries, token);
    normalize_heads(all, given->keys, job->keys, token);
  }
}

static TokenHeads new_heads(Arena *scratch, TokenHeads like, int64_t tokens) {
  like.stride = like.heads * like.size;
  like.data = NEW_BUFFER(scratch, float, (tokens * like.stride));
  return like;
}

// Repeats each element of the tensor, so that there are `count`.
static float *spread(Arena *scratch, const Tensor *tensor, int64_t count) {
  float *all = NEW_BUFFER(scratch, float, count);
  for (int64_t i = 0, done = 0, repeats = count / tensor->count; i < tensor->count; i++)
    for (int64_t j = 0; j < repeats; j++)
      all[done++] = ((const float *)tensor->data)[i];
  return all;
}

static void activate_inputs(RunContext *ctx, const DeltaNet *op, int64_t tokens,
                            LinearAttention *job) {
  Arena *scratch = ctx->scratch;
  Activations all = {.op = op, .given = *job};
  if (job->decays.data) job->decays = new_heads(scratch, job->decays, tokens);
  if (job->rates.data && op->squashes_rates) job->rates = new_heads(scratch, job->rates, tokens);
  if (op->decay_form != DECAY_GIVEN) {
    float *speeds = spread(scratch, ctx->inputs[A_LOG], job->decays.stride);
    arithmetic_kernels()->unary(UNARY_EXP, 0, 0, speeds, speeds, job->decays.stride);
    all.speeds = speeds;
    all.biases = spread(scratch, ctx->inputs[DT_BIAS], job->decays.stride);
  }
  if (op->normalizes) {
    float scale = 1 / sqrtf((float)job->keys.size);
    all.unit_scales = spread(scratch, &(Tensor){.count = 1, .data = &scale}, job->keys.size);
    job->queries = new_heads(scratch, job->queries, tokens);
    job->keys = new_heads(scratch, job->keys, tokens);
  }
  all.job = *job;
  pool_run_ranges(ctx->pool, tokens, ceil_div(TASK_FLOATS, job->keys.stride), activate_tokens,
                  &all);
}

// A row of state_update has the decays of its sequence's first tokens, then the keys and the
// deltas.
static void write_updates(const RunContext *ctx, int64_t capacity, const LinearAttention *job) {
  const TokenHeads parts[] = {job->decays, job->keys, job->deltas};
  float *to = ctx->outputs[STATE_UPDATE]->data;
  for (int64_t sequence = 0; sequence < job->sequences; sequence++) {
    const int64_t first = job->starts[sequence], length = job->starts[sequence + 1] - first;
    const int64_t count = min_i64(tensor_integer_at(ctx->inputs[CAPTURES], sequence), length);
    for (const TokenHeads *part = parts; part < parts + COUNT_OF(parts); part++) {
      const int64_t width = part->heads * part->size;
      for (int64_t token = 0; token < capacity; token++, to += width)
        for (int64_t i = 0; token < count && i < width; i++)
          to[i] = part->data ? part->data[(first + token) * part->stride + i] : 1;
    }
  }
}

static Status run_delta_net(RunContext *ctx, const void *state) {
  const DeltaNet *op = state;
  const DeltaShape *shape = ctx->plan;
  const int64_t tokens = dims_product(ctx->inputs[QUERY]->dims, 0, shape->token_axes);
  LinearAttention job = describe_inputs(ctx, shape);
  job.scale = output_scale(op->scale, job.keys.size);
  TRY(read_starts(ctx, tokens, &job));
  if (tokens) activate_inputs(ctx, op, tokens, &job);

  const Tensor *updates = op->capacity ? run_output(ctx, STATE_UPDATE) : NULL,
               *is_capturing = run_input(ctx, IS_CAPTURING);
  if (updates) memset(updates->data, 0, tensor_bytes(updates));
  const bool captures = updates && (!is_capturing || tensor_integer_at(is_capturing, 0));
  if (captures) job.deltas = new_heads(ctx->scratch, job.values, tokens);
  linear_attention(ctx->pool, ctx->scratch, &job);
  if (captures) write_updates(ctx, op->capacity, &job);
  return OK;
}

// With all tokens on one axis, no operand's index is a sequence's.
static void lanes_delta_net(Lanes *lanes, const void *state) {
  const unsigned shared = INPUT_BIT(A_LOG) | INPUT_BIT(DT_BIAS) | INPUT_BIT(IS_CAPTURING);
  if (lanes->outputs[0]->rank == 4) lane_batch(lanes, ~shared);
}

const Operator gated_delta_net_operators[] = {
    {"GatedDeltaNet", DOMAIN_MICROSOFT, .min_inputs = 1, .max_inputs = IS_CAPTURING + 1,
     .max_outputs = 3, .types = TYPES_SINGLE, .compute = COMPUTE_WIDENED,
     .state_inputs = INPUT_BIT(PAST_STATE), .state_outputs = INPUT_BIT(PRESENT_STATE),
     .state_size = sizeof(DeltaNet), .parse = parse_delta_net, .infer = infer_delta_net,
     .run = run_delta_net, .lanes = lanes_delta_net},
    {0},
};
