// LinearAttention, which carries a state of fixed size from token to token in place of a growing
// cache, and LinearAttentionGate, which makes its decay and beta.
#include "ops/attention/linear_attention.h"

#include <math.h>

#include "kernels/elementwise/activation.h"
#include "kernels/elementwise/arithmetic.h"

enum { QUERY, KEY, VALUE, PAST_STATE, DECAY, RATE };
enum { TASK_FLOATS = 8192 };

Status parse_update_rule(ParseContext *ctx, int decay) {
  const int rule = parse_choice(ctx, "update_rule", "linear gated delta gated_delta", 3);
  for (int i = 0; i < 2; i++) {
    const bool is_needed = rule >> i & 1;
    if (is_needed != (node_input(ctx->node, decay + i) != NULL))
      return fail(INVALID_MODEL, "this update_rule %s the input %s",
                  is_needed ? "needs" : "forbids", i ? "beta" : "decay");
  }
  return OK;
}

const int64_t *even_starts(Arena *arena, int64_t sequences, int64_t length) {
  int64_t *starts = NEW_BUFFER(arena, int64_t, saturating_add(sequences, 1));
  for (int64_t i = 0; i <= sequences; i++)
    starts[i] = i * length;
  return starts;
}

float output_scale(float given, int64_t key_size) {
  return given ? given : 1 / sqrtf((float)key_size);
}

typedef struct {
  int64_t query_heads, value_heads;
  int64_t key_heads; // 0 in com.microsoft, where the key's width tells
  float scale;
} LinearAttentionOp;

static Status parse_linear(ParseContext *ctx, void *state) {
  LinearAttentionOp *op = state;
  parse_require(ctx, "q_num_heads");
  parse_require(ctx, "kv_num_heads");
  op->query_heads = parse_bounded(ctx, "q_num_heads", 1, 1, INT32_MAX);
  op->value_heads = parse_bounded(ctx, "kv_num_heads", 1, 1, INT32_MAX);
  op->scale = parse_real(ctx, "scale", 0);
  parse_ignore(ctx, "chunk_size"); // A hint for kernels that take tokens in chunks
  if (*ctx->node->domain) {
    parse_fixed(ctx, "state_window", 0);
  } else {
    op->key_heads = op->value_heads;
    const int64_t value_heads = parse_bounded(ctx, "v_num_heads", 0, 0, INT32_MAX);
    if (value_heads && op->query_heads != op->key_heads)
      return fail(INVALID_MODEL, "with v_num_heads, q_num_heads and kv_num_heads must be equal");
    if (value_heads) op->value_heads = value_heads;
  }
  const int64_t queries = op->query_heads, values = op->value_heads;
  if (queries % values && (values % queries || queries < op->key_heads))
    return fail(INVALID_MODEL, "%lld query heads cannot share %lld value heads evenly",
                (long long)queries, (long long)values);
  TRY(parse_update_rule(ctx, DECAY));
  return require_result(ctx->node);
}

static Status check_keys(InferContext *ctx, const LinearAttentionOp *op, HeadsShape query) {
  if (dim_is(query.columns, 0)) return fail(RUN_FAILED, "the query heads are empty");
  const Dim width = ctx->inputs[KEY]->dims[2];
  const Dim heads = op->key_heads ? dim_of(op->key_heads) : dim_floor_div(width, query.columns);
  if (dim_is_integer(heads) && (!heads.value || op->value_heads % heads.value))
    return fail(RUN_FAILED, "%lld value heads cannot share %lld key heads evenly",
                (long long)op->value_heads, (long long)heads.value);
  return require_shape(ctx, KEY, 3,
                       (Dim[]){query.batch, query.rows, dim_mul(heads, query.columns)});
}

// An input [batch, token, width], whose width is the number of heads or else `other_width`.
static Status check_gate(InferContext *ctx, int index, HeadsShape value, Dim other_width) {
  if (!infer_input(ctx, index)) return OK;
  TRY(require_rank(ctx, index, 3, 3));
  Dim width = ctx->inputs[index]->dims[2];
  if (dim_differs(width, other_width)) width = value.heads;
  return require_shape(ctx, index, 3, (Dim[]){value.batch, value.rows, width});
}

static Status infer_linear(InferContext *ctx, const void *state) {
  const LinearAttentionOp *op = state;
  TRY(require_same_types(ctx, ~INPUT_BIT(PAST_STATE), QUERY));
  TRY(require_type(ctx, PAST_STATE, TYPES_SINGLE));
  for (int index = QUERY; index <= VALUE; index++)
    TRY(require_rank(ctx, index, 3, 3));
  HeadsShape query, value;
  TRY(infer_heads(ctx, QUERY, op->query_heads, &query));
  TRY(infer_heads(ctx, VALUE, op->value_heads, &value));
  TRY(check_keys(ctx, op, query));
  TRY(require_shape(ctx, VALUE, 3, (Dim[]){query.batch, query.rows, ctx->inputs[VALUE]->dims[2]}));
  TRY(check_gate(ctx, DECAY, value, dim_mul(value.heads, query.columns)));
  TRY(check_gate(ctx, RATE, value, dim_of(1)));

  HeadsShape result = query, kept = value;
  result.heads = dim_max(query.heads, value.heads);
  result.columns = value.columns;
  kept.rows = query.columns;
  TRY(require_shape(ctx, PAST_STATE, 4, (Dim[]){kept.batch, kept.heads, kept.rows, kept.columns}));
  infer_heads_output(ctx, 0, ctx->inputs[QUERY]->type, 3, result);
  const ElementType state_type =
      ctx->inputs[infer_input(ctx, PAST_STATE) ? PAST_STATE : QUERY]->type;
  infer_heads_output(ctx, 1, state_type, 4, kept);
  Dim each_state[] = {kept.batch, query.rows, kept.heads, kept.rows, kept.columns};
  infer_output_like(ctx, 2, state_type, &(Fact){.rank = 5, .dims = each_state});
  return OK;
}

typedef struct {
  const float *logarithms;
  float *factors;
} Decays;

static void exponentiate(void *context, int64_t begin, int64_t end, int worker) {
  const Decays *decays = context;
  arithmetic_kernels()->unary(UNARY_EXP, 0, 0, decays->logarithms + begin, decays->factors + begin,
                              end - begin);
}

// A float tensor [batch, token, width], or NULL.
static TokenHeads token_heads(const Tensor *tensor, int64_t heads) {
  if (!tensor) return (TokenHeads){0};
  const int64_t width = tensor->dims[2];
  return (TokenHeads){.data = tensor->data, .heads = heads, .size = width / heads, .stride = width};
}

static Status run_linear(RunContext *ctx, const void *state) {
  const LinearAttentionOp *op = state;
  const Tensor *query = ctx->inputs[QUERY], *rate = run_input(ctx, RATE),
               *past = run_input(ctx, PAST_STATE), *present = run_output(ctx, 1);
  const int64_t key_size = query->dims[2] / op->query_heads, heads = op->value_heads;
  LinearAttention job = {.queries = token_heads(query, op->query_heads),
                         .keys =
                             token_heads(ctx->inputs[KEY], ctx->inputs[KEY]->dims[2] / key_size),
                         .values = token_heads(ctx->inputs[VALUE], heads),
                         .outputs = token_heads(ctx->outputs[0], max_i64(op->query_heads, heads)),
                         .decays = token_heads(run_input(ctx, DECAY), heads),
                         .rates = token_heads(rate, rate ? rate->dims[2] : 0),
                         .scale = output_scale(op->scale, key_size),
                         .sequences = query->dims[0],
                         .starts = even_starts(ctx->scratch, query->dims[0], query->dims[1]),
                         .past = past ? past->data : NULL,
                         .present = present ? present->data : NULL,
                         .states = run_output(ctx, 2) ? ctx->outputs[2]->data : NULL};
  if (job.decays.data) {
    const int64_t count = ctx->inputs[DECAY]->count;
    Decays decays = {job.decays.data, NEW_BUFFER(ctx->scratch, float, count)};
    pool_run_ranges(ctx->pool, count, TASK_FLOATS, exponentiate, &decays);
    job.decays.data = decays.factors;
  }
  linear_attention(ctx->pool, ctx->scratch, &job);
  return OK;
}

static void lanes_linear(Lanes *lanes, const void *state) { lane_batch(lanes, ALL_INPUTS); }

enum { GATE_BIAS = 1, GATE_SCALE, GATE_RATE };

static Status parse_gate(ParseContext *ctx, void *state) {
  if (node_output(ctx->node, 1) && !node_input(ctx->node, GATE_RATE))
    return fail(INVALID_MODEL, "the output beta needs the input b");
  return require_result(ctx->node);
}

static Status infer_gate(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0];
  TRY(require_rank(ctx, 0, 1, MAX_RANK));
  for (int index = GATE_BIAS; index <= GATE_SCALE; index++) {
    TRY(require_type(ctx, index, TYPE_BIT(TYPE_F32)));
    TRY(require_shape(ctx, index, 1, &input->dims[input->rank - 1]));
  }
  TRY(require_same_type(ctx, GATE_RATE, 0));
  TRY(require_shape(ctx, GATE_RATE, input->rank, input->dims));
  infer_output_like(ctx, 1, input->type, input);
  return infer_same(ctx, NULL);
}

static void gate_tokens(void *context, int64_t begin, int64_t end, int worker) {
  const RunContext *ctx = context;
  const ArithmeticKernels *kernels = arithmetic_kernels();
  const int64_t heads = ctx->inputs[GATE_BIAS]->count, first = begin * heads, tokens = end - begin;
  float *decays = (float *)ctx->outputs[0]->data + first;
  kernels->binary(BINARY_ADD, &(Operand){(const float *)ctx->inputs[0]->data + first, heads, 1},
                  &(Operand){ctx->inputs[GATE_BIAS]->data, 0, 1}, decays, tokens, heads);
  kernels->unary(UNARY_SOFTPLUS, 0, 0, decays, decays, tokens * heads);
  kernels->binary(BINARY_MULTIPLY, &(Operand){decays, heads, 1},
                  &(Operand){ctx->inputs[GATE_SCALE]->data, 0, 1}, decays, tokens, heads);
  if (run_output(ctx, 1))
    activate(&(Activation){ACTIVATION_SIGMOID}, (const float *)ctx->inputs[GATE_RATE]->data + first,
             (float *)ctx->outputs[1]->data + first, tokens * heads);
}

static Status run_gate(RunContext *ctx, const void *state) {
  const int64_t heads = ctx->inputs[GATE_BIAS]->count;
  pool_run_ranges(ctx->pool, ctx->inputs[0]->count / heads, ceil_div(TASK_FLOATS, heads),
                  gate_tokens, ctx);
  return OK;
}

static void lanes_gate(Lanes *lanes, const void *state) {
  for (int axis = 0; axis < lanes->inputs[0]->rank - 1; axis++)
    lane_broadcast(lanes, axis);
}

#define LINEAR_ATTENTION                                                                           \
  .min_inputs = 3, .max_inputs = 6, .types = TYPES_SINGLE, .compute = COMPUTE_WIDENED,             \
  .state_inputs = INPUT_BIT(PAST_STATE), .state_outputs = INPUT_BIT(1),                            \
  .state_size = sizeof(LinearAttentionOp), .parse = parse_linear, .infer = infer_linear,           \
  .run = run_linear, .lanes = lanes_linear

const Operator linear_attention_operators[] = {
    {"LinearAttention", .since = 27, LINEAR_ATTENTION, .max_outputs = 3},
    {"LinearAttention", DOMAIN_MICROSOFT, LINEAR_ATTENTION, .max_outputs = 2},
    {"LinearAttentionGate", DOMAIN_MICROSOFT, .min_inputs = 3, .max_inputs = 4, .max_outputs = 2,
     .types = TYPES_SINGLE, .compute = COMPUTE_WIDENED, .parse = parse_gate, .infer = infer_gate,
     .run = run_gate, .lanes = lanes_gate},
    {0},
};
