#include "ops/attention/attend.h"

#include <math.h>
#include <string.h>

#include "kernels/attention/attention.h"
#include "kernels/matmul/gemm.h"
#include "kernels/reduce/softmax.h"
#include "ops/movement/copy.h"
#include "platform/memory.h"
#include "tensor/convert.h"

enum { TASK_SCORES = 4096, BAND_QUERIES = 32, PIECE_QUERIES = 256 };

static double scale_of(const AttentionJob *job) {
  return job->scale ? job->scale : 1 / sqrt(max_i64(job->query.columns, 1));
}

static inline double real_at(const Tensor *tensor, int64_t index) {
  return tensor->type == TYPE_F32 ? ((const float *)tensor->data)[index]
                                  : ((const double *)tensor->data)[index];
}

static inline void set_real(const Tensor *tensor, int64_t index, double value) {
  if (tensor->type == TYPE_F32)
    ((float *)tensor->data)[index] = (float)value;
  else
    ((double *)tensor->data)[index] = value;
}

// For each head, result = scale * a * b, with b transposed or not. Heads of `a` share those of `b`.
typedef struct {
  Heads a, b, result;
  int64_t depth_stride, column_stride; // Of b
  double scale;
} HeadProduct;

static void locate_head(const void *context, int64_t index, Gemm *product) {
  const HeadProduct *job = context;
  int64_t entry = index / job->a.heads, head = index % job->a.heads;
  product->a.data = heads_floats(&job->a, entry, head, 0);
  product->b.data = heads_floats(&job->b, entry, head / (job->a.heads / job->b.heads), 0);
  product->c = heads_floats(&job->result, entry, head, 0);
}

static void multiply_head_plainly(void *context, int64_t index, int worker) {
  const HeadProduct *job = context;
  int64_t entry = index / job->a.heads, head = index % job->a.heads;
  int64_t b = heads_offset(&job->b, entry, head / (job->a.heads / job->b.heads), 0);
  for (int64_t row = 0; row < job->a.rows; row++)
    for (int64_t column = 0; column < job->result.columns; column++) {
      int64_t a = heads_offset(&job->a, entry, head, row);
      double sum = 0;
      for (int64_t i = 0; i < job->a.columns; i++)
        sum += real_at(job->a.tensor, a + i) *
               real_at(job->b.tensor, b + i * job->depth_stride + column * job->column_stride);
      set_real(job->result.tensor, heads_offset(&job->result, entry, head, row) + column,
               sum * job->scale);
    }
}

static void multiply_heads(RunContext *ctx, HeadProduct job) {
  if (job.result.tensor->count == 0) return;
  int64_t count = job.a.batch * job.a.heads;
  if (job.a.tensor->type != TYPE_F32 || job.b.tensor->type != TYPE_F32 ||
      job.result.tensor->type != TYPE_F32) {
    pool_run(ctx->pool, count, multiply_head_plainly, &job);
    return;
  }
  Gemm first = {.rows = job.a.rows,
                .columns = job.result.columns,
                .depth = job.a.columns,
                .count = count,
                .a = {NULL, job.a.row_stride, 1},
                .b = {NULL, job.depth_stride, job.column_stride},
                .scale = job.scale,
                .c_stride = job.result.row_stride,
                .hooks = {.context = &job, .locate = locate_head}};
  locate_head(&job, 0, &first);
  if (count) gemm(ctx->pool, ctx->scratch, &first);
}

Tensor *attention_scores(RunContext *ctx, const AttentionJob *job) {
  int64_t dims[] = {job->query.batch, job->query.heads, job->query.rows, job->key.rows};
  Tensor *scores = tensor_new(ctx->scratch, job->query.tensor->type, 4, dims);
  multiply_heads(ctx, (HeadProduct){job->query, job->key, heads_of(scores, 0), 1,
                                    job->key.row_stride, scale_of(job)});
  return scores;
}

void attention_mix(RunContext *ctx, const AttentionJob *job, const Tensor *weights) {
  multiply_heads(ctx, (HeadProduct){heads_of(weights, 0), job->value, job->output,
                                    job->value.row_stride, 1, 1});
}

typedef struct {
  const AttentionJob *job;
  Tensor *scores;
  char *rows; // For each worker, room for one row and a sink
  int64_t row_bytes;
} Weighing;

static void hide_keys(Tensor *row, int64_t begin, int64_t end) {
  for (int64_t key = begin; key < end; key++)
    set_real(row, key, -INFINITY);
}

static void cap_row(Tensor *row, float cap) {
  if (row->type == TYPE_F64) {
    for (int64_t key = 0; key < row->count; key++)
      set_real(row, key, cap * tanh(real_at(row, key) / cap));
    return;
  }
  float *scores = row->data;
  for (int64_t key = 0; key < row->count; key++)
    scores[key] /= cap;
  activate(&(Activation){ACTIVATION_TANH}, scores, scores, row->count);
  for (int64_t key = 0; key < row->count; key++)
    scores[key] *= cap;
}

// A mask has the scores' type.
static void mask_row(const AttentionJob *job, int64_t entry, int64_t head, int64_t query,
                     Tensor *row) {
  int64_t keys = row->count;
  for (const Heads *mask = job->masks; mask < job->masks + COUNT_OF(job->masks); mask++) {
    if (!mask->tensor) continue;
    int64_t first = heads_offset(mask, entry, head, query);
    if (row->type == TYPE_F32)
      add_floats(row->data, (const float *)mask->tensor->data + first, row->data, keys);
    else
      for (int64_t key = 0; key < keys; key++)
        ((double *)row->data)[key] += real_at(mask->tensor, first + key);
  }
}

typedef struct {
  int64_t begin, end;
} KeyRange;

static KeyRange keys_of_query(const AttentionJob *job, int64_t entry, int64_t query) {
  int64_t next = query + (job->offsets ? job->offsets[entry] : job->offset) + 1;
  int64_t end = job->key_counts ? job->key_counts[entry] : job->key.rows;
  end = clamp_i64(job->causal ? min_i64(end, next) : end, 0, job->key.rows);
  return (KeyRange){job->window > 0 ? clamp_i64(next - job->window, 0, end) : 0, end};
}

static void keep_stage(const AttentionJob *job, ScoreStage stage, const QueryIndex *query,
                       const Tensor *row) {
  if (!job->scores || job->stage != stage) return;
  const int64_t index =
      (query->batch * job->query.heads + query->head) * job->query.rows + query->row;
  convert_elements(row->type, row->data, 0, job->scores->type, job->scores->data,
                   index * row->count, row->count);
}

// All that comes before the softmax of a query's scores. A sink follows them as one more key.
// False if the query sees no key.
static bool adjust_row(const AttentionJob *job, const QueryIndex *query, Tensor *row) {
  keep_stage(job, SCORES_SCALED, query, row);
  if (job->softcap > 0) cap_row(row, job->softcap);
  keep_stage(job, SCORES_CAPPED, query, row);
  mask_row(job, query->batch, query->head, query->row, row);
  KeyRange visible = keys_of_query(job, query->batch, query->row);
  hide_keys(row, 0, visible.begin);
  hide_keys(row, visible.end, row->count);
  keep_stage(job, SCORES_MASKED, query, row);
  if (job->sinks) set_real(row, row->count, job->sinks[query->head]);
  while (visible.begin < visible.end && real_at(row, visible.begin) == -INFINITY)
    visible.begin++;
  return visible.begin < visible.end;
}

// After the softmax.
static void finish_row(const AttentionJob *job, const QueryIndex *query, Tensor *row,
                       bool sees_keys) {
  if (!sees_keys) memset(row->data, 0, tensor_bytes(row));
  keep_stage(job, SCORES_NORMALIZED, query, row);
}

static int64_t softmax_length(const AttentionJob *job) {
  return job->key.rows + (job->sinks != NULL);
}

static void weigh_rows(void *context, int64_t begin, int64_t end, int worker) {
  const Weighing *weighing = context;
  const AttentionJob *job = weighing->job;
  int64_t keys = job->key.rows, queries = job->query.rows, heads = job->query.heads;
  Tensor row = {
      KIND_TENSOR, weighing->scores->type, 1, keys, weighing->rows + worker * weighing->row_bytes,
      {keys}};
  for (int64_t index = begin; index < end; index++) {
    copy_elements(NULL, weighing->scores, index * keys, &row, 0, keys);
    const QueryIndex query = {index / queries / heads, index / queries % heads, index % queries};
    const bool sees_keys = adjust_row(job, &query, &row);
    if (row.type == TYPE_F32)
      softmax_kernels()->row(row.data, row.data, softmax_length(job), false);
    else
      double_softmax_kernels()->row(row.data, row.data, softmax_length(job), false);
    finish_row(job, &query, &row, sees_keys);
    copy_elements(NULL, &row, 0, weighing->scores, index * keys, keys);
  }
}

void attention_weights(RunContext *ctx, const AttentionJob *job, Tensor *scores) {
  if (scores->count == 0) return;
  int64_t keys = job->key.rows,
          row_bytes = round_up(type_bytes(scores->type, keys + 1), CACHE_LINE);
  Weighing weighing = {job, scores, arena_buffer(ctx->scratch, pool_size(ctx->pool), row_bytes),
                       row_bytes};
  pool_run_ranges(ctx->pool, scores->count / keys, ceil_div(TASK_SCORES, keys), weigh_rows,
                  &weighing);
}

static HeadsView view_of(const Heads *heads) {
  if (!heads->tensor) return (HeadsView){0};
  return (HeadsView){.data = (char *)heads->tensor->data +
                             heads->start * type_size(heads->tensor->type),
                     .batch_stride = heads->batch_stride,
                     .head_stride = heads->head_stride,
                     .row_stride = heads->row_stride,
                     .column_stride = 1};
}

static CacheType cache_type(const Heads *heads) {
  switch (heads->tensor->type) {
  case TYPE_F16: return CACHE_F16;
  case TYPE_BF16: return CACHE_BF16;
  case TYPE_I8: return CACHE_INT8;
  default: return CACHE_F32;
  }
}

static Heads widened(Arena *arena, Heads cache, const float *scales) {
  if (cache_type(&cache) == CACHE_F32) return cache;
  const int64_t dims[] = {cache.batch, cache.heads, cache.rows, cache.columns};
  Tensor *floats = tensor_new(arena, TYPE_F32, 4, dims);
  for (int64_t at = 0; at < floats->count; at += cache.columns) {
    const int64_t row = at / cache.columns, head = row / cache.rows % cache.heads;
    convert_elements(cache.tensor->type, cache.tensor->data,
                     heads_offset(&cache, row / cache.rows / cache.heads, head, row % cache.rows),
                     TYPE_F32, floats->data, at, cache.columns);
    for (int64_t i = 0; scales && i < cache.columns; i++)
      ((float *)floats->data)[at + i] *= scales[head * cache.columns + i];
  }
  return heads_of(floats, cache.heads);
}

// Floats take all the steps for a band of queries at a time, whose scores stay in the cache.
typedef struct {
  const AttentionJob *job;
  int64_t pieces, score_stride;
  int64_t key_floats, value_floats, worker_floats;
  float *memory; // For each worker: packed keys, packed values, and a band of scores
} Bands;

static void weigh_band(const Bands *bands, QueryIndex first, int64_t rows, float *scores) {
  const AttentionJob *job = bands->job;
  Tensor row = {.type = TYPE_F32, .rank = 1, .count = job->key.rows, .dims = {job->key.rows}};
  bool sees_keys[BAND_QUERIES];
  for (int64_t i = 0; i < rows; i++) {
    row.data = scores + i * bands->score_stride;
    const QueryIndex query = {first.batch, first.head, first.row + i};
    sees_keys[i] = adjust_row(job, &query, &row);
  }
  softmax_kernels()->rows(scores, scores, softmax_length(job), bands->score_stride, rows, false);
  for (int64_t i = 0; i < rows; i++) {
    row.data = scores + i * bands->score_stride;
    finish_row(job, &(QueryIndex){first.batch, first.head, first.row + i}, &row, sees_keys[i]);
  }
}

static void attend_bands(void *context, int64_t index, int worker) {
  const Bands *bands = context;
  const AttentionJob *job = bands->job;
  const GemmKernels *kernels = gemm_kernels();
  const int64_t entry = index / bands->pieces / job->query.heads,
                head = index / bands->pieces % job->query.heads,
                key_head = head / (job->query.heads / job->key.heads),
                first = index % bands->pieces * PIECE_QUERIES,
                end = min_i64(first + PIECE_QUERIES, job->query.rows), keys = job->key.rows;
  float *packed_keys = bands->memory + worker * bands->worker_floats,
        *packed_values = packed_keys + bands->key_floats,
        *scores = packed_values + bands->value_floats;
  GemmBlock scoring = {.columns = keys,
                       .depth = job->key.columns,
                       .a_stride = job->query.row_stride,
                       .b = packed_keys,
                       .b_panel_stride = job->key.columns * kernels->panel_width,
                       .c = scores,
                       .c_stride = bands->score_stride};
  GemmBlock mixing = {.columns = job->value.columns,
                      .depth = keys,
                      .a = scores,
                      .a_stride = bands->score_stride,
                      .b = packed_values,
                      .b_panel_stride = keys * kernels->panel_width,
                      .c_stride = job->output.row_stride};
  kernels->pack((MatrixView){heads_floats(&job->key, entry, key_head, 0), 1, job->key.row_stride},
                scoring.depth, keys, (float)scale_of(job), packed_keys, scoring.b_panel_stride);
  kernels->pack(
      (MatrixView){heads_floats(&job->value, entry, key_head, 0), job->value.row_stride, 1}, keys,
      mixing.columns, 1, packed_values, mixing.b_panel_stride);
  for (int64_t query = first; query < end; query += BAND_QUERIES) {
    scoring.rows = mixing.rows = min_i64(BAND_QUERIES, end - query);
    scoring.a = heads_floats(&job->query, entry, head, query);
    mixing.c = heads_floats(&job->output, entry, head, query);
    kernels->multiply(&scoring);
    weigh_band(bands, (QueryIndex){entry, head, query}, scoring.rows, scores);
    kernels->multiply(&mixing);
  }
}

// With a few queries, packing the keys and values would cost more than it gains.
static bool suits_bands(const AttentionJob *job) {
  return job->query.tensor->type == TYPE_F32 && job->value.tensor->type == TYPE_F32 &&
         job->query.rows >= BAND_QUERIES / 2 && job->query.tensor->count &&
         job->value.tensor->count && job->key.rows;
}

static void attend_in_bands(RunContext *ctx, const AttentionJob *job) {
  const int64_t keys = job->key.rows, line = CACHE_LINE / sizeof(float);
  Bands bands = {.job = job,
                 .pieces = ceil_div(job->query.rows, PIECE_QUERIES),
                 .score_stride = round_up(keys + 1, line),
                 .key_floats = gemm_packed_size(job->key.columns, keys),
                 .value_floats = gemm_packed_size(keys, job->value.columns)};
  bands.worker_floats = bands.key_floats + bands.value_floats + BAND_QUERIES * bands.score_stride;
  bands.memory =
      NEW_BUFFER(ctx->scratch, float, saturating_mul(bands.worker_floats, pool_size(ctx->pool)));
  pool_run(ctx->pool, job->query.batch * job->query.heads * bands.pieces, attend_bands, &bands);
}

static void attend_in_steps(RunContext *ctx, AttentionJob job) {
  job.key = widened(ctx->scratch, job.key, job.key_scales);
  job.value = widened(ctx->scratch, job.value, job.value_scales);
  if (suits_bands(&job)) {
    attend_in_bands(ctx, &job);
    return;
  }
  Tensor *scores = attention_scores(ctx, &job);
  attention_weights(ctx, &job, scores);
  attention_mix(ctx, &job, scores);
}

void attend_heads(RunContext *ctx, const AttentionJob *job) {
  if (job->scores || job->query.tensor->type == TYPE_F64 || job->value.tensor->type == TYPE_F64) {
    attend_in_steps(ctx, *job);
    return;
  }
  Attention fused = {.batch = job->query.batch,
                     .heads = job->query.heads,
                     .key_heads = job->key.heads,
                     .queries = job->query.rows,
                     .keys = job->key.rows,
                     .key_size = job->key.columns,
                     .value_size = job->value.columns,
                     .query = view_of(&job->query),
                     .key = view_of(&job->key),
                     .value = view_of(&job->value),
                     .mask = view_of(&job->masks[0]),
                     .bias = view_of(&job->masks[1]),
                     .output = view_of(&job->output),
                     .key_type = cache_type(&job->key),
                     .value_type = cache_type(&job->value),
                     .key_scales = job->key_scales,
                     .value_scales = job->value_scales,
                     .scale = scale_of(job),
                     .softcap = job->softcap,
                     .undefined_rows = MASKED_ROWS_ZERO,
                     .key_counts = job->key_counts,
                     .causal = job->causal,
                     .window = job->window,
                     .offset = job->offset,
                     .offsets = job->offsets,
                     .sinks = job->sinks};
  attend(ctx->pool, ctx->scratch, &fused);
}

// One entry, with its heads as the batch and its beams as the heads.
static Heads beams_as_heads(Heads whole, int64_t entry, int64_t beams) {
  Heads part = whole;
  part.start += entry * beams * whole.batch_stride;
  part.batch = whole.heads;
  part.batch_stride = whole.head_stride;
  part.heads = beams;
  part.head_stride = whole.batch_stride;
  return part;
}

// The beams become a group of query heads, for which the kernels read the keys only once.
Status attend_for_beams(RunContext *ctx, const AttentionJob *job) {
  const int64_t entries = job->key.batch, beams = job->query.batch / max_i64(entries, 1);
  if (job->value.batch != entries || entries * beams != job->query.batch)
    return fail(RUN_FAILED,
                "the queries must have the same number of beams for each entry of the keys");
  for (int64_t entry = 0; entry < entries; entry++) {
    AttentionJob part = *job;
    part.key = beams_as_heads(job->key, entry, 1);
    part.value = beams_as_heads(job->value, entry, 1);
    Heads *const by_beam[] = {&part.query, &part.output, &part.masks[0], &part.masks[1]};
    for (int i = 0; i < COUNT_OF(by_beam); i++)
      *by_beam[i] = beams_as_heads(*by_beam[i], entry, beams);
    attend_heads(ctx, &part);
  }
  return OK;
}
