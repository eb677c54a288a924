// com.microsoft's SparseAttention, as in Phi-3-small: causal attention on a cache of fixed
// capacity, in which each head's layout says which blocks of keys a block of queries sees.
#include <inttypes.h>
#include <math.h>

#include "kernels/image/window.h"
#include "ops/attention/attend.h"
#include "ops/attention/kv_cache.h"
#include "ops/attention/rotary.h"
#include "tensor/convert.h"

enum { QUERY, KEY, VALUE, PAST_KEY, PAST_VALUE, ROWS, COLUMNS, TOTAL, LENGTHS, COSINES, SINES };
enum { PRESENT_KEY = 1, PRESENT_VALUE };

typedef struct {
  int64_t heads, key_heads, block;
  float scale;
  bool rotates, interleaved;
} SparseAttention;

static Status parse_sparse(ParseContext *ctx, void *state) {
  SparseAttention *op = state;
  const Node *node = ctx->node;
  parse_require(ctx, "num_heads");
  parse_require(ctx, "kv_num_heads");
  parse_require(ctx, "sparse_block_size");
  op->heads = parse_bounded(ctx, "num_heads", 1, 1, INT32_MAX);
  op->key_heads = parse_bounded(ctx, "kv_num_heads", 1, 1, INT32_MAX);
  op->block = parse_bounded(ctx, "sparse_block_size", 1, 1, INT32_MAX);
  op->scale = parse_real(ctx, "scale", 0);
  op->rotates = parse_flag(ctx, "do_rotary", false);
  op->interleaved = parse_flag(ctx, "rotary_interleaved", false);
  for (int index = PAST_KEY; index <= (op->rotates ? SINES : LENGTHS); index++)
    if (!node_input(node, index)) return fail(INVALID_MODEL, "input %d is missing", index);
  TRY(require_pair(node, KEY, "key and value"));
  return require_result(node);
}

static Status check_layouts(InferContext *ctx, const SparseAttention *op) {
  TRY(require_rank(ctx, ROWS, 2, 2));
  TRY(require_rank(ctx, COLUMNS, 2, 2));
  const Dim layouts = ctx->inputs[ROWS]->dims[0];
  if (dim_is_integer(layouts) && (!layouts.value || op->heads % layouts.value))
    return fail(RUN_FAILED, "%" PRId64 " heads cannot share %" PRId64 " layouts evenly", op->heads,
                layouts.value);
  return require_equal(ctx, layouts, ctx->inputs[COLUMNS]->dims[0],
                       "the numbers of layouts in block_row_indices and block_col_indices");
}

// Without keys and values, the query input has their heads after its own.
static Status infer_sparse(InferContext *ctx, const void *state) {
  const SparseAttention *op = state;
  TRY(require_same_types(ctx, INPUT_BIT(KEY) | INPUT_BIT(VALUE), QUERY));
  TRY(require_rank(ctx, QUERY, 3, 3));
  HeadsShape query;
  TRY(infer_heads(ctx, QUERY, op->heads + (ctx->inputs[KEY] ? 0 : 2 * op->key_heads), &query));
  HeadsShape key = query;
  query.heads = dim_of(op->heads), key.heads = dim_of(op->key_heads);
  TRY(require_attention_shapes(ctx, query, key, key));
  for (int i = 0; i < 2; i++) {
    TRY(require_shape(ctx, KEY + i, 3,
                      (Dim[]){key.batch, key.rows, dim_mul(key.heads, key.columns)}));
    TRY(require_stored_type(ctx, PAST_KEY + i, QUERY));
    infer_output_like(ctx, PRESENT_KEY + i, ctx->inputs[PAST_KEY + i]->type,
                      ctx->inputs[PAST_KEY + i]);
  }
  Dim capacity;
  TRY(infer_cache(ctx, PAST_KEY, key, &capacity));
  TRY(require_shape(ctx, PAST_VALUE, 4, ctx->inputs[PAST_KEY]->dims));
  for (int index = ROWS; index <= LENGTHS; index++)
    TRY(require_type(ctx, index, TYPE_BIT(TYPE_I32)));
  TRY(check_layouts(ctx, op));
  TRY(require_scalar(ctx, TOTAL));
  TRY(require_equal(ctx, query.batch, fact_count(ctx->inputs[LENGTHS]),
                    "the batch size and the size of key_total_sequence_lengths"));
  if (op->rotates) TRY(require_rotation_tables(ctx, COSINES, 2, query.columns));
  infer_heads_output(ctx, 0, ctx->inputs[QUERY]->type, 3, query);
  return OK;
}

// Where the tokens are all there is, shorter entries are padded at their end.
static Status read_spans(const RunContext *ctx, const SparseAttention *op, CacheSpan *spans) {
  const int64_t tokens = ctx->inputs[QUERY]->dims[1],
                total = tensor_integer_at(ctx->inputs[TOTAL], 0);
  const int64_t room = min_i64(ctx->inputs[PAST_KEY]->dims[2],
                               saturating_mul(ctx->inputs[ROWS]->dims[1] - 1, op->block));
  if (total < tokens || total > room)
    return fail(INVALID_ARGUMENT,
                "total_sequence_length is %" PRId64 "; expected from the %" PRId64
                " new tokens to the %" PRId64 " that past_key and the layouts have room for",
                total, tokens, room);
  for (int64_t entry = 0; entry < ctx->inputs[LENGTHS]->count; entry++) {
    const int64_t length = tensor_integer_at(ctx->inputs[LENGTHS], entry);
    const int64_t least = total == tokens ? 0 : tokens;
    if (length < least || length > total)
      return fail(INVALID_ARGUMENT,
                  "key_total_sequence_lengths has %" PRId64 "; expected %" PRId64 " to %" PRId64,
                  length, least, total);
    spans[entry] = (CacheSpan){total == tokens ? 0 : length - tokens, tokens};
  }
  return OK;
}

// The blocks of keys that one block of queries sees, as a range of block_col_indices.
static Interval seen_blocks(const RunContext *ctx, int64_t layout, int64_t block) {
  const int32_t *row =
      (const int32_t *)ctx->inputs[ROWS]->data + layout * ctx->inputs[ROWS]->dims[1];
  return (Interval){row[block], row[block + 1]};
}

static const int32_t *block_columns(const RunContext *ctx, int64_t layout) {
  return (const int32_t *)ctx->inputs[COLUMNS]->data + layout * ctx->inputs[COLUMNS]->dims[1];
}

static Status check_blocks(const RunContext *ctx, const SparseAttention *op, CacheSpan span) {
  const int64_t layouts = ctx->inputs[ROWS]->dims[0], blocks = ctx->inputs[ROWS]->dims[1] - 1;
  const int64_t end = ceil_div(span.position + span.added, op->block);
  for (int64_t i = span.position / op->block * layouts; i < end * layouts; i++) {
    const Interval seen = seen_blocks(ctx, i % layouts, i / layouts);
    if (seen.begin < 0 || seen.begin > seen.end || seen.end > ctx->inputs[COLUMNS]->dims[1])
      return fail(INVALID_ARGUMENT, "block_row_indices must rise, within block_col_indices");
    for (int64_t j = seen.begin; j < seen.end; j++)
      if ((uint64_t)block_columns(ctx, i % layouts)[j] >= (uint64_t)blocks)
        return fail(INVALID_ARGUMENT, "block_col_indices must be from 0 to %" PRId64, blocks - 1);
  }
  return OK;
}

// The mask is [head, key], for the queries of one block.
static void fill_mask(const RunContext *ctx, const SparseAttention *op, int64_t block,
                      const Tensor *mask) {
  const int64_t keys = mask->dims[3];
  float *terms = mask->data;
  for (int64_t head = 0; head < op->heads; head++, terms += keys) {
    for (int64_t key = 0; key < keys; key++)
      terms[key] = -INFINITY;
    const int64_t layout = head % ctx->inputs[ROWS]->dims[0];
    const Interval seen = seen_blocks(ctx, layout, block);
    for (int64_t i = seen.begin; i < seen.end; i++) {
      const int64_t first = block_columns(ctx, layout)[i] * op->block;
      for (int64_t key = first; key < min_i64(first + op->block, keys); key++)
        terms[key] = 0;
    }
  }
}

static void attend_entry(RunContext *ctx, const SparseAttention *op, const AttentionJob *whole,
                         int64_t entry, CacheSpan span) {
  const int64_t length = tensor_integer_at(ctx->inputs[LENGTHS], entry);
  RunContext own = *ctx;
  own.scratch = arena_child(ctx->scratch);
  for (int64_t row = 0, rows; row < span.added; row += rows) {
    const int64_t position = span.position + row;
    rows = min_i64(span.added - row, op->block - position % op->block);
    const int64_t keys = position + rows;
    const Tensor *mask = tensor_new(own.scratch, TYPE_F32, 4, (int64_t[]){1, op->heads, 1, keys});
    fill_mask(ctx, op, position / op->block, mask);
    attend_heads(&own, &(AttentionJob){.query = heads_entry(whole->query, entry, row, rows),
                                       .key = heads_entry(whole->key, entry, 0, keys),
                                       .value = heads_entry(whole->value, entry, 0, keys),
                                       .output = heads_entry(whole->output, entry, row, rows),
                                       .masks = {heads_broadcast(mask)},
                                       .scale = op->scale,
                                       .causal = true,
                                       .offset = position,
                                       .key_counts = &length});
    arena_reset(own.scratch);
  }
}

static Status rotate_operands(RunContext *ctx, const SparseAttention *op, const CacheSpan *spans,
                              AttentionJob *job) {
  const int64_t tokens = job->query.rows;
  Tensor *positions = tensor_new(ctx->scratch, TYPE_I64, 2, (int64_t[]){job->query.batch, tokens});
  for (int64_t i = 0; i < positions->count; i++)
    ((int64_t *)positions->data)[i] = spans[i / tokens].position + i % tokens;
  Rotation rotation = {ctx->inputs[COSINES], ctx->inputs[SINES], .interleaved = op->interleaved};
  TRY(read_positions(ctx, positions, false, &job->query, &rotation));
  Heads *operands[] = {&job->query, &job->key};
  for (int i = 0; i < 2; i++) {
    const Heads rotated = heads_new(ctx->scratch, *operands[i], tokens);
    rotate_heads(ctx->pool, &rotation, *operands[i], rotated);
    *operands[i] = rotated;
  }
  return OK;
}

static Status run_sparse(RunContext *ctx, const void *state) {
  const SparseAttention *op = state;
  const int64_t size = ctx->inputs[PAST_KEY]->dims[3], batch = ctx->inputs[QUERY]->dims[0];
  AttentionJob job = {.query = heads_within(ctx->inputs[QUERY], 0, op->heads, size),
                      .output = heads_of(ctx->outputs[0], op->heads)};
  Heads *stored[] = {&job.key, &job.value};
  for (int i = 0; i < 2; i++)
    *stored[i] = ctx->inputs[KEY]
                     ? heads_of(ctx->inputs[KEY + i], op->key_heads)
                     : heads_within(ctx->inputs[QUERY], (op->heads + i * op->key_heads) * size,
                                    op->key_heads, size);
  CacheSpan *spans = NEW_BUFFER(ctx->scratch, CacheSpan, batch);
  TRY(read_spans(ctx, op, spans));
  for (int64_t entry = 0; entry < batch; entry++)
    TRY(check_blocks(ctx, op, spans[entry]));
  if (op->rotates) TRY(rotate_operands(ctx, op, spans, &job));
  for (int i = 0; i < 2; i++) {
    const KvCache cache = {.past = heads_of(ctx->inputs[PAST_KEY + i], 0),
                           .present = heads_of(run_output(ctx, PRESENT_KEY + i), 0),
                           .spans = spans};
    *stored[i] = kv_cache_append(ctx, &cache, *stored[i], tensor_integer_at(ctx->inputs[TOTAL], 0));
  }
  for (int64_t entry = 0; entry < batch; entry++)
    attend_entry(ctx, op, &job, entry, spans[entry]);
  return OK;
}

static void lanes_sparse(Lanes *lanes, const void *state) {
  lane_batch(lanes, (INPUT_BIT(ROWS) - 1) | INPUT_BIT(LENGTHS));
}

#define CACHES (INPUT_BIT(PAST_KEY) | INPUT_BIT(PAST_VALUE))

const Operator sparse_attention_operators[] = {
    {"SparseAttention", DOMAIN_MICROSOFT, .min_inputs = 1, .max_inputs = SINES + 1,
     .max_outputs = 3, .types = TYPES_SINGLE, .compute = COMPUTE_WIDENED, .state_inputs = CACHES,
     .state_outputs = INPUT_BIT(PRESENT_KEY) | INPUT_BIT(PRESENT_VALUE),
     .stored_inputs = CACHES | INPUT_BIT(COSINES) | INPUT_BIT(SINES),
     .state_size = sizeof(SparseAttention), .parse = parse_sparse, .infer = infer_sparse,
     .run = run_sparse, .lanes = lanes_sparse},
    {0},
};
