#include "kernel_support.h"

#include "kernels/attention/decode.h"
#include "kernels/elementwise/conversion.h"

enum { MOST_KEYS = 600 };

static float *at(HeadsView view, int64_t batch, int64_t head, int64_t row, int64_t column) {
  return (float *)view.data + batch * view.batch_stride + head * view.head_stride +
         row * view.row_stride + column * view.column_stride;
}

// Heads outside rows, rows outside heads or, if allowed, transposed.
static HeadsView random_heads(Arena *arena, int64_t batch, int64_t heads, int64_t rows,
                              int64_t columns, bool may_transpose) {
  int64_t size = heads * rows * columns;
  const float *data = random_floats(arena, batch * size + 1);
  switch (random_between(0, 1 + may_transpose)) {
  case 0: return (HeadsView){data, size, rows * columns, columns, 1};
  case 1: return (HeadsView){data, size, columns, heads * columns, 1};
  default: return (HeadsView){data, size, rows * columns, 1, rows};
  }
}

static bool is_hidden(const Attention *job, int64_t batch, int64_t row, int64_t key) {
  int64_t position = row + (job->offsets ? job->offsets[batch] : job->offset);
  return (job->causal && key > position) || (job->window && key <= position - job->window) ||
         (job->key_counts && key >= job->key_counts[batch]);
}

static double plain_score(const Attention *job, int64_t batch, int64_t head, int64_t row,
                          int64_t key) {
  if (is_hidden(job, batch, row, key)) return -INFINITY;
  double score = 0;
  for (int64_t i = 0; i < job->key_size; i++)
    score += (double)*at(job->query, batch, head, row, i) *
             *at(job->key, batch, head / (job->heads / job->key_heads), key, i) * job->scale;
  if (job->softcap > 0) score = job->softcap * tanh(score / job->softcap);
  HeadsView flags = job->condition;
  if (flags.data &&
      ((const uint8_t *)flags.data)[batch * flags.batch_stride + row * flags.row_stride +
                                    key * flags.column_stride] == job->fill_where)
    score = job->fill;
  if (job->bias.data) score += *at(job->bias, batch, head, row, key);
  return score + (job->mask.data ? *at(job->mask, batch, head, row, key) : 0);
}

// `size` is that of the values.
static void check_query(const Attention *job, int64_t batch, int64_t head, int64_t row,
                        double size) {
  double weights[MOST_KEYS], sum = job->sinks ? exp((double)job->sinks[head]) : 0;
  for (int64_t key = 0; key < job->keys; key++)
    sum += weights[key] = exp(plain_score(job, batch, head, row, key));
  bool zero = (sum == 0 && job->undefined_rows != UNDEFINED_ROWS_NAN) ||
              (isnan(sum) && job->undefined_rows == UNDEFINED_ROWS_ZERO);
  for (int64_t i = 0; i < job->value_size; i++) {
    double expected = 0;
    for (int64_t key = 0; key < job->keys && !zero; key++)
      expected += weights[key] / sum *
                  (is_hidden(job, batch, row, key)
                       ? 0
                       : *at(job->value, batch, head / (job->heads / job->key_heads), key, i));
    assert_near(*at(job->output, batch, head, row, i), expected, 3e-5 * size);
  }
}

static void add_random_mask(Arena *arena, Attention *job) {
  job->mask = random_heads(arena, job->batch, job->heads, job->queries, job->keys, true);
  float *mask = (float *)job->mask.data;
  // Scores far from zero, and far from each other, make the kernel move its shift.
  float centre = (float)random_between(-1, 1) * 100, spread = random_bool() ? 1 : 100;
  int64_t size = job->batch * job->mask.batch_stride, hidden_share = random_between(0, 10);
  for (int64_t i = 0; i < size; i++)
    mask[i] = random_between(0, 9) < hidden_share ? -INFINITY : mask[i] * spread + centre;
  mask[random_between(0, size)] = NAN;
  if (random_bool()) job->mask.head_stride = 0;
  if (random_bool()) job->mask.row_stride = 0;
  if (random_between(0, 5) == 0) job->mask.column_stride = 0;
}

static void add_random_condition(Arena *arena, Attention *job) {
  int64_t size = job->queries * job->keys;
  uint8_t *flags = NEW_ARRAY(arena, uint8_t, job->batch * size);
  for (int64_t i = 0; i < job->batch * size; i++)
    flags[i] = random_bool();
  job->condition = (HeadsView){flags, size, 0, job->keys, random_between(0, 3) > 0};
  job->fill_where = random_bool();
  job->fill = random_bool() ? -INFINITY : -1;
}

static Attention random_attention(Arena *arena, int64_t most_queries, int64_t most_keys) {
  Attention job = {
      .batch = random_between(1, 2),
      .key_heads = random_between(1, 2),
      .queries = random_between(1, most_queries),
      .keys = random_between(0, most_keys),
      .key_size = random_between(0, 3) ? 16 * random_between(1, 2) : random_between(1, 20),
      .value_size = random_between(0, 3) ? 16 * random_between(1, most_queries < 10 ? 5 : 2)
                                         : random_between(1, 20),
      .scale = 0.7f,
      .softcap = random_between(0, 3) ? 0 : 2,
      .undefined_rows = (UndefinedRows)random_between(0, 2),
      .causal = random_bool()};
  job.heads = job.key_heads * random_between(1, most_queries < 10 ? 7 : 2);
  job.query = random_heads(arena, job.batch, job.heads, job.queries, job.key_size, true);
  job.key = random_heads(arena, job.batch, job.key_heads, job.keys, job.key_size, random_bool());
  job.value =
      random_heads(arena, job.batch, job.key_heads, job.keys, job.value_size, random_bool());
  job.output = random_heads(arena, job.batch, job.heads, job.queries, job.value_size, false);
  if (random_bool()) add_random_mask(arena, &job);
  if (random_between(0, 3) == 0) add_random_condition(arena, &job);
  if (random_between(0, 3) == 0)
    job.bias = random_heads(arena, job.batch, job.heads, job.queries, job.keys, true);
  if (random_between(0, 3) == 0) job.sinks = random_floats(arena, job.heads);
  job.offset = random_between(-2, job.keys);
  if (random_between(0, 3) == 0) job.window = random_between(1, most_keys);
  int64_t *per_batch = NEW_ARRAY(arena, int64_t, 4);
  for (int i = 0; i < 4; i++)
    per_batch[i] = random_between(0, job.keys);
  if (random_between(0, 3) == 0) job.key_counts = per_batch;
  if (random_between(0, 3) == 0) job.offsets = per_batch + 2;
  return job;
}

// Makes them huge or tiny, or one of them NaN, or leaves them. Returns their size.
static double vary_values(const Attention *job) {
  static const float sizes[] = {1, 1, 1, 1e38f, 1e-36f};
  const float size = sizes[random_between(0, COUNT_OF(sizes) - 1)];
  const int64_t count = job->batch * job->value.batch_stride;
  float *values = (float *)job->value.data;
  for (int64_t i = 0; i < count; i++)
    values[i] *= size;
  if (count > 0 && random_bool()) values[random_between(0, count - 1)] = NAN;
  return size;
}

// Stores the floats in a random type, and rounds them to what that holds.
static CacheType store_cache(Arena *arena, const Attention *job, HeadsView *view, int64_t columns,
                             const float **scales) {
  const CacheType type =
      view->column_stride == 1 && columns > 1 ? (CacheType)random_between(0, 3) : CACHE_F32;
  if (type == CACHE_F32) return type;
  const HeadsView floats = *view;
  const int64_t count = job->batch * view->batch_stride;
  void *stored = NEW_BUFFER(arena, uint16_t, count + 1);
  view->data = stored;
  if (type != CACHE_INT8) {
    const ConversionKernels *kernels = conversion_kernels();
    (type == CACHE_F16 ? kernels->narrow_float16 : kernels->narrow_bfloat16)(floats.data, stored,
                                                                             count);
    (type == CACHE_F16 ? kernels->widen_float16
                       : kernels->widen_bfloat16)(stored, (void *)floats.data, count);
    return type;
  }
  float *steps = random_floats(arena, job->key_heads * columns);
  for (int64_t i = 0; i < job->key_heads * columns; i++)
    steps[i] /= 128;
  for (int64_t i = 0; i < count; i++) {
    const int64_t row = i / columns, head = row / job->keys % job->key_heads;
    float *real = at(floats, row / job->keys / job->key_heads, head, row % job->keys, i % columns);
    const int8_t level = (int8_t)random_between(-128, 127);
    ((int8_t *)stored)[real - (const float *)floats.data] = level;
    *real = (float)level * steps[head * columns + i % columns];
  }
  *scales = steps;
  return type;
}

static void attention_matches_its_definition(void **state) {
  Fixture *fixture = *state;
  static const int64_t limits[][2] = {{3, MOST_KEYS}, {40, 40},        {3, 3},
                                      {450, 20},      {40, MOST_KEYS}, {8, 300}};
  int decoded = 0;
  for (int set = 0; isa_select(set); set++)
    for (int round = 0; round < 120; round++) {
      const int64_t *limit = limits[round % COUNT_OF(limits)];
      Attention job = random_attention(fixture->arena, limit[0], limit[1]);
      const double size = vary_values(&job);
      Attention stored = job;
      stored.key_type =
          store_cache(fixture->arena, &job, &stored.key, job.key_size, &stored.key_scales);
      if (size == 1)
        stored.value_type =
            store_cache(fixture->arena, &job, &stored.value, job.value_size, &stored.value_scales);
      decoded += suits_decoding(&stored);
      attend(random_bool() ? fixture->pool : NULL, fixture->arena, &stored);
      for (int64_t head = 0; head < job.batch * job.heads; head++)
        for (int64_t row = 0; row < job.queries; row++)
          check_query(&job, head / job.heads, head % job.heads, row, size);
      arena_reset(fixture->arena);
    }
  assert_true(decoded > 30);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(attention_matches_its_definition)};
  return cmocka_run_group_tests(tests, fixture_create, fixture_free);
}
