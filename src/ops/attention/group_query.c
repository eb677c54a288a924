// com.microsoft's GroupQueryAttention: attention on a cache that each batch entry has filled
// to its own length.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ops/attention/attend.h"
#include "ops/attention/kv_cache.h"
#include "ops/attention/rotary.h"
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
  SINKS,
  KEY_SCALES,
  VALUE_SCALES,
  QUERY_NORM,
  KEY_NORM,
  TOKEN_COUNTS
};
enum { PRESENT_KEY = 1, PRESENT_VALUE, SCORES };

typedef enum { UNQUANTIZED, PER_TENSOR, PER_CHANNEL } CacheScaling;

typedef struct {
  const Node *node;
  int64_t heads, key_heads, window;
  float scale, softcap;
  float epsilons[2]; // For the norms of the queries and the keys
  bool causal, rotates, interleaved, has_zero_sinks;
  bool evicts;              // The cache holds little more than the window
  CacheScaling scalings[2]; // Of the keys and the values
  ElementType quantized;    // Of a quantized cache: int8, or uint8 for pairs of 4 bits
  ScoreStage stage;
} GroupQuery;

static Status parse_window(ParseContext *ctx, GroupQuery *op) {
  op->window = parse_integer(ctx, "local_window_size", -1);
  op->evicts = parse_flag(ctx, "sliding_window_cache", false);
  if (!op->causal) parse_fixed(ctx, "local_window_size", -1);
  if (op->window == 0) return fail(INVALID_MODEL, "a local_window_size of 0 hides every key");
  if (!op->evicts) return OK;
  if (op->window < 0 || !node_input(ctx->node, PAST_KEY))
    return fail(INVALID_MODEL, "sliding_window_cache needs local_window_size and past_key");
  if (!node_output(ctx->node, SCORES)) return OK;
  return fail(UNSUPPORTED, "output_qk is not supported with sliding_window_cache");
}

static Status parse_quantization(ParseContext *ctx, GroupQuery *op) {
  op->scalings[0] = parse_choice(ctx, "k_quant_type", "NONE PER_TENSOR PER_CHANNEL", UNQUANTIZED);
  op->scalings[1] = parse_choice(ctx, "v_quant_type", "NONE PER_TENSOR PER_CHANNEL", UNQUANTIZED);
  const int64_t bits = parse_integer(ctx, "kv_cache_bit_width", 0);
  if (!op->scalings[0] && !op->scalings[1]) return OK;
  if (!op->scalings[0] || !op->scalings[1])
    return fail(UNSUPPORTED, "only one of k_quant_type and v_quant_type is NONE");
  if (bits != 4 && bits != 8)
    return fail(INVALID_MODEL, "kv_cache_bit_width is %" PRId64 ", but must be 4 or 8", bits);
  op->quantized = bits == 8 ? TYPE_I8 : TYPE_U8;
  const Node *node = ctx->node;
  if (node_input(node, PAST_KEY) && node_input(node, KEY_SCALES) && node_input(node, VALUE_SCALES))
    return OK;
  return fail(INVALID_MODEL, "k_quant_type and v_quant_type need past_key, k_scale and v_scale");
}

static Status parse_group_query(ParseContext *ctx, void *state) {
  GroupQuery *op = state;
  const Node *node = op->node = ctx->node;
  parse_require(ctx, "num_heads");
  parse_require(ctx, "kv_num_heads");
  op->heads = parse_bounded(ctx, "num_heads", 1, 1, INT32_MAX);
  op->key_heads = parse_bounded(ctx, "kv_num_heads", 1, 1, INT32_MAX);
  op->causal = parse_bounded(ctx, "causal", true, false, true);
  op->scale = parse_real(ctx, "scale", 0);
  op->softcap = parse_real(ctx, "softcap", 0);
  op->rotates = parse_flag(ctx, "do_rotary", false);
  op->interleaved = parse_flag(ctx, "rotary_interleaved", false);
  op->has_zero_sinks = parse_integer(ctx, "smooth_softmax", 0) == 1;
  op->stage = parse_bounded(ctx, "qk_output", 0, 0, 2) == 2 ? SCORES_NORMALIZED : SCORES_MASKED;
  const float epsilon = parse_real(ctx, "qk_norm_epsilon", 1e-6F);
  op->epsilons[QUERY] = parse_real(ctx, "q_norm_epsilon", epsilon);
  op->epsilons[KEY] = parse_real(ctx, "k_norm_epsilon", epsilon);
  TRY(parse_window(ctx, op));
  TRY(parse_quantization(ctx, op));
  if (!node_input(node, LAST_POSITIONS) || !node_input(node, TOTAL_LENGTH))
    return fail(INVALID_MODEL, "seqlens_k and total_sequence_length are needed");
  if (op->rotates && !(node_input(node, COSINES) && node_input(node, SINES)))
    return fail(INVALID_MODEL, "do_rotary needs cos_cache and sin_cache");
  if (node_input(node, TOKEN_COUNTS) && !(op->causal && node_input(node, PAST_KEY)))
    return fail(INVALID_MODEL, "query_seqlens needs causal attention and past_key");
  TRY(require_pair(node, KEY, "key and value"));
  TRY(require_pair(node, PAST_KEY, "past_key and past_value"));
  TRY(require_pair(node, QUERY_NORM, "q_norm_weight and k_norm_weight"));
  return require_result(node);
}

// Without keys and values, the query input has their heads after its own. With empty ones, the
// cache is borrowed from a layer that has appended this step's tokens already.
static Status infer_operands(InferContext *ctx, const GroupQuery *op, HeadsShape *query,
                             HeadsShape *key) {
  for (int index = QUERY; index <= VALUE; index++)
    TRY(require_rank(ctx, index, 3, 3));
  const Fact *keys = infer_input(ctx, KEY);
  TRY(infer_heads(ctx, QUERY, op->heads + (keys ? 0 : 2 * op->key_heads), query));
  query->heads = dim_of(op->heads);
  *key = *query;
  key->heads = dim_of(op->key_heads);
  const bool may_borrow =
      infer_input(ctx, PAST_KEY) && !op->evicts && !infer_input(ctx, TOKEN_COUNTS);
  if (keys && may_borrow && !dim_differs(keys->dims[1], dim_of(0))) key->rows = keys->dims[1];
  for (int index = KEY; index <= VALUE; index++)
    TRY(require_shape(ctx, index, 3,
                      (Dim[]){key->batch, key->rows, dim_mul(key->heads, key->columns)}));
  return require_attention_shapes(ctx, *query, *key, *key);
}

static Status check_quantization(InferContext *ctx, const GroupQuery *op, int which,
                                 HeadsShape key) {
  TRY(require_type(ctx, PAST_KEY + which, TYPE_BIT(op->quantized)));
  TRY(require_type(ctx, KEY_SCALES + which, TYPE_BIT(TYPE_F32)));
  if (op->scalings[which] == PER_TENSOR) return require_scalar(ctx, KEY_SCALES + which);
  return require_equal(ctx, fact_count(ctx->inputs[KEY_SCALES + which]),
                       dim_mul(key.heads, key.columns), "the numbers of scales and of channels");
}

// Whether `total` tokens can be those of the past and the new ones.
static Status check_capacity(InferContext *ctx, const GroupQuery *op, Dim past, Dim added,
                             Dim total) {
  if (!infer_input(ctx, PAST_KEY) || past.is_symbolic) return OK;
  const Value *cache = op->node->inputs[PAST_KEY];
  if (op->evicts && past.value < op->window)
    return status_from_input(fail(INVALID_ARGUMENT,
                                  "past_key has room for %" PRId64
                                  " tokens, but local_window_size is %" PRId64,
                                  past.value, op->window),
                             cache);
  if (op->evicts || infer_input(ctx, TOKEN_COUNTS) || added.is_symbolic || total.is_symbolic ||
      total.value - added.value <= past.value)
    return OK;
  Status status = fail(INVALID_ARGUMENT,
                       "\"%s\" has room for %" PRId64 " tokens and %" PRId64
                       " are new, but total_sequence_length is %" PRId64,
                       cache->name, past.value, added.value, total.value);
  return status_from_input(status, op->node->inputs[TOTAL_LENGTH]);
}

static Status infer_present(InferContext *ctx, const GroupQuery *op, HeadsShape key, Dim total) {
  HeadsShape stored = key;
  if (op->quantized == TYPE_U8)
    stored.columns = dim_floor_div(dim_add(key.columns, dim_of(1)), dim_of(2));
  Dim past[2];
  for (int i = 0; i < 2; i++) {
    TRY(op->quantized ? check_quantization(ctx, op, i, key)
                      : require_stored_type(ctx, PAST_KEY + i, QUERY));
    TRY(infer_cache(ctx, PAST_KEY + i, stored, &past[i]));
  }
  TRY(require_equal(ctx, past[0], past[1], "the lengths of past_key and past_value"));
  stored.rows = op->evicts ? past[0] : dim_max(total, past[0]);
  for (int i = 0; i < 2; i++)
    infer_heads_output(ctx, PRESENT_KEY + i, present_type(ctx, PAST_KEY + i, QUERY), 4, stored);
  return check_capacity(ctx, op, past[0], key.rows, total);
}

static Status check_extras(InferContext *ctx, const GroupQuery *op, HeadsShape query, Dim keys) {
  if (op->rotates) TRY(require_rotation_tables(ctx, COSINES, 2, query.columns));
  TRY(require_type(ctx, POSITIONS, TYPES_INDEX));
  TRY(require_shape(ctx, POSITIONS, 2, (Dim[]){query.batch, query.rows}));
  TRY(require_shape(ctx, SINKS, 1, &query.heads));
  TRY(require_shape(ctx, QUERY_NORM, 1, &query.columns));
  TRY(require_shape(ctx, KEY_NORM, 1, &query.columns));
  TRY(require_type(ctx, TOKEN_COUNTS, TYPES_INDEX));
  TRY(require_shape(ctx, TOKEN_COUNTS, 1, &query.batch));
  const Fact *bias = infer_input(ctx, BIAS);
  if (!bias) return OK;
  TRY(require_rank(ctx, BIAS, 4, 4));
  TRY(require_equal(ctx, bias->dims[3], keys, "the bias's width and total_sequence_length"));
  return require_broadcast_to(ctx, BIAS, 4, (Dim[]){query.batch, query.heads, query.rows, keys});
}

static Status infer_group_query(InferContext *ctx, const void *state) {
  ElementType type = ctx->inputs[QUERY]->type;
  TRY(require_same_types(ctx,
                         INPUT_BIT(KEY) | INPUT_BIT(VALUE) | INPUT_BIT(BIAS) | INPUT_BIT(SINKS) |
                             INPUT_BIT(QUERY_NORM) | INPUT_BIT(KEY_NORM),
                         QUERY));
  HeadsShape query, key;
  TRY(infer_operands(ctx, state, &query, &key));
  TRY(require_type(ctx, LAST_POSITIONS, TYPES_INDEX));
  TRY(require_equal(ctx, query.batch, fact_count(ctx->inputs[LAST_POSITIONS]),
                    "the batch size and the size of seqlens_k"));
  const Dim *total;
  Dim keys;
  int count;
  TRY(require_scalar(ctx, TOTAL_LENGTH));
  TRY(infer_values(ctx, TOTAL_LENGTH, 1, &total, &count));
  TRY(size_from_operand(ctx, total, 0, &keys));

  infer_heads_output(ctx, 0, type, 3, query);
  TRY(infer_present(ctx, state, key, keys));
  infer_heads_output(ctx, SCORES, type, 4,
                     (HeadsShape){query.batch, query.heads, query.rows, keys});
  return check_extras(ctx, state, query, keys);
}

// Where one run's tokens go.
typedef struct {
  int64_t tokens, total;
  int64_t capacity; // Of the past cache
  bool is_first;    // The new tokens are all there is, and shorter entries are padded at their end
  bool borrows;
  // By batch entry:
  CacheSpan *spans;
  int64_t *positions; // Of the first query
  int64_t *lengths;   // After the run
} Layout;

static Status read_in_range(const RunContext *ctx, const GroupQuery *op, int index, int64_t entry,
                            int64_t low, int64_t high, int64_t *value) {
  *value = tensor_integer_at(ctx->inputs[index], entry);
  if (*value >= low && *value <= high) return OK;
  Status status =
      fail(INVALID_ARGUMENT,
           "%s has %" PRId64 ", which is out of range: expected %" PRId64 " to %" PRId64,
           index == LAST_POSITIONS ? "seqlens_k" : "query_seqlens", *value, low, high);
  return status_from_input(status, op->node->inputs[index]);
}

static Status place_entry(const RunContext *ctx, const GroupQuery *op, int64_t entry,
                          Layout *layout) {
  int64_t fresh = layout->tokens, last;
  const bool is_counted = run_input(ctx, TOKEN_COUNTS);
  if (is_counted) TRY(read_in_range(ctx, op, TOKEN_COUNTS, entry, 0, layout->tokens, &fresh));
  const int64_t room =
      op->evicts ? layout->total : layout->capacity + (layout->borrows ? 0 : fresh);
  TRY(read_in_range(ctx, op, LAST_POSITIONS, entry, layout->is_first ? -1 : fresh - 1,
                    min_i64(layout->total, room) - 1, &last));
  const int64_t length = layout->lengths[entry] = last + 1;
  const int64_t position = layout->positions[entry] = layout->is_first ? 0 : length - fresh;
  CacheSpan *span = &layout->spans[entry];
  *span = layout->borrows ? (CacheSpan){length} : (CacheSpan){position, fresh};
  if (!op->evicts) return OK;
  span->added = length - position;
  span->old_first = kv_cache_first(position, layout->capacity, op->window);
  span->new_first = kv_cache_first(length, layout->capacity, op->window);
  return OK;
}

static Status read_layout(RunContext *ctx, const GroupQuery *op, const AttentionJob *job,
                          Layout *layout) {
  const int64_t batch = job->query.batch;
  *layout = (Layout){.tokens = job->query.rows,
                     .total = tensor_integer_at(ctx->inputs[TOTAL_LENGTH], 0),
                     .capacity = run_input(ctx, PAST_KEY) ? ctx->inputs[PAST_KEY]->dims[2] : 0,
                     .borrows = job->key.rows < job->query.rows,
                     .spans = NEW_BUFFER(ctx->scratch, CacheSpan, batch),
                     .positions = NEW_BUFFER(ctx->scratch, int64_t, batch),
                     .lengths = NEW_BUFFER(ctx->scratch, int64_t, batch)};
  layout->is_first = layout->tokens == layout->total && !run_input(ctx, TOKEN_COUNTS);
  for (int64_t entry = 0; entry < batch; entry++)
    TRY(place_entry(ctx, op, entry, layout));
  return OK;
}

static Heads normalize_heads(RunContext *ctx, Heads from, const float *weights, float epsilon) {
  Heads to = heads_new(ctx->scratch, from, from.rows);
  for (int64_t index = 0; index < from.batch * from.heads; index++)
    for (int64_t row = 0; row < from.rows; row++) {
      const float *values = heads_floats(&from, index / from.heads, index % from.heads, row);
      float *results = heads_floats(&to, index / from.heads, index % from.heads, row);
      double squares = 0;
      for (int64_t i = 0; i < from.columns; i++)
        squares += (double)values[i] * values[i];
      const float factor = (float)(1 / sqrt(squares / (double)from.columns + epsilon));
      for (int64_t i = 0; i < from.columns; i++)
        results[i] = values[i] * factor * weights[i];
    }
  return to;
}

// The padding that query_seqlens declares may lie past the end of the tables, so it gets position
// 0.
static const Tensor *token_positions(RunContext *ctx, const Layout *layout, int64_t batch) {
  const Tensor *given = run_input(ctx, POSITIONS), *counts = run_input(ctx, TOKEN_COUNTS);
  if (given && !counts) return given;
  Tensor *made = tensor_new(ctx->scratch, TYPE_I64, 2, (int64_t[]){batch, layout->tokens});
  int64_t *positions = made->data;
  for (int64_t i = 0; i < made->count; i++) {
    const int64_t entry = i / layout->tokens, token = i % layout->tokens;
    positions[i] = given ? tensor_integer_at(given, i) : layout->positions[entry] + token;
    if (counts && token >= layout->spans[entry].added) positions[i] = 0;
  }
  return made;
}

static Status rotate_operands(RunContext *ctx, const GroupQuery *op, const Layout *layout,
                              AttentionJob *job) {
  Rotation rotation = {ctx->inputs[COSINES], ctx->inputs[SINES], .interleaved = op->interleaved};
  Status status = read_positions(ctx, token_positions(ctx, layout, job->query.batch),
                                 layout->is_first, &job->query, &rotation);
  TRY(status_from_input(status,
                        op->node->inputs[run_input(ctx, POSITIONS) ? POSITIONS : LAST_POSITIONS]));
  Heads *operands[] = {&job->query, &job->key};
  for (int i = 0; i < (layout->borrows ? 1 : 2); i++) {
    Heads rotated = heads_new(ctx->scratch, *operands[i], layout->tokens);
    rotate_heads(ctx->pool, &rotation, *operands[i], rotated);
    *operands[i] = rotated;
  }
  return OK;
}

// A scale for each channel, or NULL if the cache is not quantized.
static const float *channel_scales(RunContext *ctx, const GroupQuery *op, int which, int64_t size) {
  if (!op->quantized) return NULL;
  const float *given = ctx->inputs[KEY_SCALES + which]->data;
  if (op->scalings[which] == PER_CHANNEL) return given;
  float *scales = NEW_BUFFER(ctx->scratch, float, (op->key_heads * size));
  for (int64_t i = 0; i < op->key_heads * size; i++)
    scales[i] = *given;
  return scales;
}

// The bias has a column for each position, of which the job's keys begin at `firsts`.
static Heads shifted_bias(RunContext *ctx, Heads bias, const int64_t *firsts,
                          const AttentionJob *job) {
  const int64_t dims[] = {job->query.batch, bias.heads, bias.rows, job->key.rows};
  const Tensor *terms = tensor_new(ctx->scratch, TYPE_F32, 4, dims);
  memset(terms->data, 0, tensor_bytes(terms));
  bias.batch = dims[0];
  for (int64_t entry = 0; entry < bias.batch; entry++) {
    Heads columns = heads_entry(bias, entry, 0, bias.rows);
    columns.start += firsts[entry];
    columns.columns = job->key_counts[entry];
    heads_copy(ctx->pool, columns, heads_entry(heads_of(terms, 0), entry, 0, bias.rows), 0);
  }
  return heads_broadcast(terms);
}

// Appends the job's keys and values to the caches, and makes it read those instead.
static void attach_caches(RunContext *ctx, const GroupQuery *op, Layout *layout,
                          AttentionJob *job) {
  const int64_t batch = job->query.batch;
  bool is_staged = false;
  for (const CacheSpan *span = layout->spans; op->evicts && span < layout->spans + batch; span++)
    is_staged |= span->new_first > max_i64(span->position - op->window + 1, 0);
  int64_t *firsts = NEW_BUFFER(ctx->scratch, int64_t, batch);
  int64_t rows = job->scores || (layout->is_first && !op->evicts) ? layout->total : 0;
  for (int64_t entry = 0; entry < batch; entry++) {
    firsts[entry] = is_staged ? layout->spans[entry].old_first : layout->spans[entry].new_first;
    layout->positions[entry] -= firsts[entry];
    layout->lengths[entry] -= firsts[entry];
    rows = max_i64(rows, layout->lengths[entry]);
  }
  job->offsets = layout->positions;
  job->key_counts = layout->lengths;
  job->key_scales = channel_scales(ctx, op, 0, job->key.columns);
  job->value_scales = channel_scales(ctx, op, 1, job->key.columns);
  Heads *operands[] = {&job->key, &job->value};
  for (int i = 0; i < 2; i++) {
    const KvCache cache = {.past = heads_of(run_input(ctx, PAST_KEY + i), 0),
                           .present = heads_of(run_output(ctx, PRESENT_KEY + i), 0),
                           .scales = i ? job->value_scales : job->key_scales,
                           .spans = layout->spans,
                           .is_staged = is_staged};
    *operands[i] = kv_cache_append(ctx, &cache, *operands[i], rows);
  }
  if (op->evicts && job->masks[0].tensor)
    job->masks[0] = shifted_bias(ctx, job->masks[0], firsts, job);
}

static void find_operands(RunContext *ctx, const GroupQuery *op, AttentionJob *job) {
  const int64_t size = job->output.columns;
  job->query = heads_within(ctx->inputs[QUERY], 0, op->heads, size);
  Heads *operands[] = {&job->query, &job->key, &job->value};
  for (int index = KEY; index <= VALUE; index++)
    *operands[index] =
        ctx->inputs[KEY]
            ? heads_of(ctx->inputs[index], op->key_heads)
            : heads_within(ctx->inputs[QUERY], (op->heads + (index - KEY) * op->key_heads) * size,
                           op->key_heads, size);
  for (int index = QUERY; index <= KEY && run_input(ctx, QUERY_NORM); index++)
    *operands[index] = normalize_heads(ctx, *operands[index], ctx->inputs[QUERY_NORM + index]->data,
                                       op->epsilons[index]);
}

// In output_qk, the scores of keys that are hidden by their position are zeros.
static void clear_hidden_scores(const AttentionJob *job) {
  const int64_t keys = job->key.rows, queries = job->query.rows;
  for (int64_t row = 0; row * keys < job->scores->count; row++) {
    const int64_t entry = row / queries / job->query.heads;
    const int64_t next = job->offsets[entry] + row % queries + 1;
    for (int64_t key = 0; key < keys; key++)
      if (key >= job->key_counts[entry] || (job->causal && key >= next) ||
          (job->window > 0 && key < next - job->window))
        ((float *)job->scores->data)[row * keys + key] = 0;
  }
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
  find_operands(ctx, op, &job);
  Layout layout;
  TRY(read_layout(ctx, op, &job, &layout));
  if (op->rotates) TRY(rotate_operands(ctx, op, &layout, &job));
  attach_caches(ctx, op, &layout, &job);
  if (run_input(ctx, SINKS))
    job.sinks = ctx->inputs[SINKS]->data;
  else if (op->has_zero_sinks)
    job.sinks = NEW_ARRAY(ctx->scratch, float, op->heads);
  attend_heads(ctx, &job);
  if (job.scores) clear_hidden_scores(&job);
  return OK;
}

static void lanes_group_query(Lanes *lanes, const void *state) {
  lane_batch(lanes, (INPUT_BIT(TOTAL_LENGTH) - 1) | INPUT_BIT(POSITIONS) | INPUT_BIT(BIAS) |
                        INPUT_BIT(TOKEN_COUNTS));
}

#define CACHES (INPUT_BIT(PAST_KEY) | INPUT_BIT(PAST_VALUE))

const Operator group_query_operators[] = {
    {"GroupQueryAttention", DOMAIN_MICROSOFT, .min_inputs = 1, .max_inputs = TOKEN_COUNTS + 1,
     .max_outputs = 4, .types = TYPES_SINGLE, .compute = COMPUTE_WIDENED, .state_inputs = CACHES,
     .state_outputs = INPUT_BIT(PRESENT_KEY) | INPUT_BIT(PRESENT_VALUE),
     .stored_inputs = CACHES | INPUT_BIT(COSINES) | INPUT_BIT(SINES),
     .state_size = sizeof(GroupQuery), .parse = parse_group_query, .infer = infer_group_query,
     .run = run_group_query, .lanes = lanes_group_query},
    {0},
};
