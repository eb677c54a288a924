// com.microsoft's GroupQueryAttention: attention on a cache that each batch entry has filled
// to its own length.
#include <inttypes.h>
#include <string.h>

#include "ops/attention/attend.h"
#include "ops/attention/rotary.h"
#include "ops/movement/copy.h"
#include "ops/movement/operands.h"
#include "tensor/convert.h"

enum {
  QUERY,
  KEY,
  VALUE,
  PAST_KEY,
  PAST_VALUE,
  LAST_POSITIONS,
  TOTAL_LENGTH,
  COSINES,
  SINES,
  POSITIONS,
  BIAS,
  SINKS
};
enum { PRESENT_KEY = 1, SCORES = 3 };

typedef struct {
  int64_t heads, key_heads, window;
  float scale, softcap;
  bool causal, rotates, interleaved, has_zero_sinks;
  ScoreStage stage;
} GroupQuery;

static Status parse_group_query(ParseContext *ctx, void *state) {
  GroupQuery *op = state;
  const Node *node = ctx->node;
  parse_require(ctx, "num_heads");
  parse_require(ctx, "kv_num_heads");
  op->heads = parse_bounded(ctx, "num_heads", 1, 1, INT32_MAX);
  op->key_heads = parse_bounded(ctx, "kv_num_heads", 1, 1, INT32_MAX);
  op->window = parse_integer(ctx, "local_window_size", -1);
  op->causal = parse_bounded(ctx, "causal", true, false, true);
  if (!op->causal) parse_fixed(ctx, "local_window_size", -1);
  parse_fixed(ctx, "sliding_window_cache", 0);
  op->scale = parse_real(ctx, "scale", 0);
  op->softcap = parse_real(ctx, "softcap", 0);
  op->rotates = parse_flag(ctx, "do_rotary", false);
  op->interleaved = parse_flag(ctx, "rotary_interleaved", false);
  op->has_zero_sinks = parse_integer(ctx, "smooth_softmax", 0) == 1;
  op->stage = parse_bounded(ctx, "qk_output", 0, 0, 2) == 2 ? SCORES_NORMALIZED : SCORES_SCALED;
  if (strcmp(parse_string(ctx, "k_quant_type", "NONE"), "NONE") != 0 ||
      strcmp(parse_string(ctx, "v_quant_type", "NONE"), "NONE") != 0)
    return fail(UNSUPPORTED,
                "k_quant_type and v_quant_type must be NONE: a quantized cache is not supported");
  // These describe a quantized cache, and the inputs q_norm_weight and k_norm_weight, all refused.
  parse_ignore(ctx, "kv_cache_bit_width");
  parse_ignore(ctx, "qk_norm_epsilon");
  parse_ignore(ctx, "q_norm_epsilon");
  parse_ignore(ctx, "k_norm_epsilon");
  if (!node_input(node, LAST_POSITIONS) || !node_input(node, TOTAL_LENGTH))
    return fail(INVALID_MODEL, "seqlens_k and total_sequence_length are needed");
  if (op->rotates && !(node_input(node, COSINES) && node_input(node, SINES)))
    return fail(INVALID_MODEL, "do_rotary needs cos_cache and sin_cache");
  TRY(require_pair(node, KEY, "key and value"));
  TRY(require_pair(node, PAST_KEY, "past_key and past_value"));
  return require_result(node);
}

// Without keys and values, the query input has their heads after its own.
static Status infer_operands(InferContext *ctx, const GroupQuery *op, HeadsShape *query,
                             HeadsShape *key) {
  for (int index = QUERY; index <= VALUE; index++)
    TRY(require_rank(ctx, index, 3, 3));
  bool is_packed = !infer_input(ctx, KEY);
  TRY(infer_heads(ctx, QUERY, op->heads + (is_packed ? 2 * op->key_heads : 0), query));
  query->heads = dim_of(op->heads);
  *key = *query;
  key->heads = dim_of(op->key_heads);
  for (int index = KEY; index <= VALUE; index++)
    TRY(require_shape(ctx, index, 3,
                      (Dim[]){key->batch, key->rows, dim_mul(key->heads, key->columns)}));
  return require_attention_shapes(ctx, *query, *key, *key);
}

static Status check_extras(InferContext *ctx, const GroupQuery *op, HeadsShape query, Dim keys) {
  if (op->rotates) TRY(require_rotation_tables(ctx, COSINES, 2, query.columns));
  TRY(require_type(ctx, POSITIONS, TYPES_INDEX));
  TRY(require_shape(ctx, POSITIONS, 2, (Dim[]){query.batch, query.rows}));
  TRY(require_shape(ctx, SINKS, 1, &query.heads));
  const Fact *bias = infer_input(ctx, BIAS);
  if (!bias) return OK;
  TRY(require_rank(ctx, BIAS, 4, 4));
  TRY(require_equal(ctx, bias->dims[3], keys, "the bias's width and total_sequence_length"));
  return require_broadcast_to(ctx, BIAS, 4, (Dim[]){query.batch, query.heads, query.rows, keys});
}

static Status infer_group_query(InferContext *ctx, const void *state) {
  ElementType type = ctx->inputs[QUERY]->type;
  TRY(require_same_types(ctx, (INPUT_BIT(LAST_POSITIONS) - 1) | INPUT_BIT(BIAS) | INPUT_BIT(SINKS),
                         QUERY));
  HeadsShape query, key;
  TRY(infer_operands(ctx, state, &query, &key));
  Dim past[2], keys;
  for (int i = 0; i < 2; i++)
    TRY(infer_cache(ctx, PAST_KEY + i, key, &past[i]));
  TRY(require_equal(ctx, past[0], past[1], "the lengths of past_key and past_value"));
  TRY(require_type(ctx, LAST_POSITIONS, TYPES_INDEX));
  TRY(require_equal(ctx, query.batch, fact_count(ctx->inputs[LAST_POSITIONS]),
                    "the batch size and the size of seqlens_k"));
  const Dim *total;
  int count;
  TRY(require_scalar(ctx, TOTAL_LENGTH));
  TRY(infer_values(ctx, TOTAL_LENGTH, 1, &total, &count));
  TRY(size_from_operand(ctx, total, 0, &keys));

  infer_heads_output(ctx, 0, type, 3, query);
  key.rows = dim_max(keys, past[0]);
  for (int i = 0; i < 2; i++)
    infer_heads_output(ctx, PRESENT_KEY + i, type, 4, key);
  infer_heads_output(ctx, SCORES, type, 4,
                     (HeadsShape){query.batch, query.heads, query.rows, keys});
  return check_extras(ctx, state, query, keys);
}

// How many keys each entry has in all, and how many of them are past ones. In the first step, whose
// tokens are all there is, shorter entries are padded at their end.
static Status read_lengths(RunContext *ctx, int64_t total, AttentionJob *job) {
  int64_t batch = job->query.batch, tokens = job->query.rows;
  int64_t stored = run_input(ctx, PAST_KEY) ? ctx->inputs[PAST_KEY]->dims[2] : 0;
  int64_t *counts = NEW_BUFFER(ctx->scratch, int64_t, batch),
          *offsets = NEW_BUFFER(ctx->scratch, int64_t, batch);
  int64_t fewest = tokens == total ? 0 : tokens, most = min_i64(total, stored + tokens);
  for (int64_t entry = 0; entry < batch; entry++) {
    int64_t last = tensor_integer_at(ctx->inputs[LAST_POSITIONS], entry);
    if (last < fewest - 1 || last >= most)
      return fail(INVALID_ARGUMENT,
                  "seqlens_k has %" PRId64 ", which is out of range: expected %" PRId64
                  " to %" PRId64,
                  last, fewest - 1, most - 1);
    counts[entry] = last + 1;
    offsets[entry] = tokens == total ? 0 : last + 1 - tokens;
  }
  job->key_counts = counts;
  job->offsets = offsets;
  return OK;
}

static Status rotate_operands(RunContext *ctx, const GroupQuery *op, bool is_first,
                              AttentionJob *job) {
  const Tensor *given = run_input(ctx, POSITIONS);
  int64_t tokens = job->query.rows;
  if (!given) {
    Tensor *made = tensor_new(ctx->scratch, TYPE_I64, 2, (int64_t[]){job->query.batch, tokens});
    for (int64_t i = 0; i < made->count; i++)
      ((int64_t *)made->data)[i] = job->offsets[i / tokens] + i % tokens;
    given = made;
  }
  Rotation rotation = {ctx->inputs[COSINES], ctx->inputs[SINES], .interleaved = op->interleaved};
  TRY(read_positions(ctx, given, is_first, &job->query, &rotation));
  Heads *operands[] = {&job->query, &job->key};
  for (int i = 0; i < COUNT_OF(operands); i++) {
    Heads rotated = heads_new(ctx->scratch, *operands[i], tokens);
    rotate_heads(ctx->pool, &rotation, *operands[i], rotated);
    *operands[i] = rotated;
  }
  return OK;
}

// Rows past an entry's end are zero, unless the cache is updated where it lies.
static Heads update_cache(RunContext *ctx, int which, Heads entries, const int64_t *offsets,
                          int64_t total) {
  Heads past = heads_of(run_input(ctx, PAST_KEY + which), 0);
  Heads present = heads_of(run_output(ctx, PRESENT_KEY + which), 0);
  if (!present.tensor) present = heads_new(ctx->scratch, entries, total);
  bool is_shared = past.tensor && past.tensor->data == present.tensor->data;
  for (int64_t entry = 0; entry < entries.batch && present.tensor->count; entry++) {
    Heads target = heads_entry(present, entry, 0, present.rows);
    heads_copy(ctx->pool, heads_entry(past, entry, 0, offsets[entry]), target, 0);
    heads_copy(ctx->pool, heads_entry(entries, entry, 0, entries.rows), target, offsets[entry]);
    int64_t end = offsets[entry] + entries.rows;
    for (int64_t head = 0; head < present.heads && !is_shared; head++)
      memset(heads_floats(&present, entry, head, end), 0,
             (present.rows - end) * present.columns * sizeof(float));
  }
  present.rows = total;
  return present;
}

static Status run_group_query(RunContext *ctx, const void *state) {
  const GroupQuery *op = state;
  AttentionJob job = {.output = heads_of(ctx->outputs[0], op->heads),
                      .masks = {heads_broadcast(run_input(ctx, BIAS))},
                      .scale = op->scale,
                      .softcap = op->softcap,
                      .causal = op->causal,
                      .window = op->window,
                      .scores = run_output(ctx, SCORES),
                      .stage = op->stage};
  int64_t size = job.output.columns, total = tensor_integer_at(ctx->inputs[TOTAL_LENGTH], 0);
  job.query = heads_within(ctx->inputs[QUERY], 0, op->heads, size);
  Heads *cached[] = {&job.key, &job.value};
  for (int i = 0; i < 2; i++)
    *cached[i] = ctx->inputs[KEY]
                     ? heads_of(ctx->inputs[KEY + i], op->key_heads)
                     : heads_within(ctx->inputs[QUERY], (op->heads + i * op->key_heads) * size,
                                    op->key_heads, size);
  TRY(read_lengths(ctx, total, &job));
  if (op->rotates) TRY(rotate_operands(ctx, op, job.query.rows == total, &job));
  for (int i = 0; i < 2; i++)
    *cached[i] = update_cache(ctx, i, *cached[i], job.offsets, total);
  if (run_input(ctx, SINKS))
    job.sinks = ctx->inputs[SINKS]->data;
  else if (op->has_zero_sinks)
    job.sinks = NEW_ARRAY(ctx->scratch, float, op->heads);
  attend_heads(ctx, &job);
  return OK;
}

static void lanes_group_query(Lanes *lanes, const void *state) {
  lane_batch(lanes, (INPUT_BIT(TOTAL_LENGTH) - 1) | INPUT_BIT(POSITIONS) | INPUT_BIT(BIAS));
}

const Operator group_query_operators[] = {
    {"GroupQueryAttention", DOMAIN_MICROSOFT, .min_inputs = 1, .max_inputs = 14, .max_outputs = 4,
     .types = TYPES_SINGLE, .compute = COMPUTE_WIDENED, .state_size = sizeof(GroupQuery),
     .parse = parse_group_query, .infer = infer_group_query, .run = run_group_query,
     .lanes = lanes_group_query},
    {0},
};
