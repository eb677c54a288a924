#include "ops/attention/kv_cache.h"

#include <math.h>
#include <string.h>

#include "base/vectorize.h"
#include "tensor/convert.h"

enum { TASK_BYTES = 64 << 10 };
// A 4-bit value is stored with this added, and the first of two in the low half of their byte.
enum { NIBBLE_ZERO = 8 };

int64_t kv_cache_first(int64_t tokens, int64_t capacity, int64_t window) {
  return tokens <= capacity ? 0 : round_up(tokens - capacity, capacity - window + 1);
}

static int64_t row_bytes(const Heads *heads) {
  return heads->columns * type_size(heads->tensor->type);
}

static char *row_at(const Heads *heads, int64_t entry, int64_t head, int64_t row) {
  return (char *)heads->tensor->data +
         heads_offset(heads, entry, head, row) * type_size(heads->tensor->type);
}

// NaN becomes the largest value, as in ONNX Runtime.
static inline int quantize(float value, float scale, float largest) {
  const float scaled = value / scale, below = scaled < largest ? scaled : largest;
  return (int)rintf(below > -largest - 1 ? below : -largest - 1);
}

static void store_row(const float *row, int64_t columns, const float *scales, ElementType type,
                      void *target) {
  if (type == TYPE_I8) {
    FOR_EACH_INDEX(i, columns)
      ((int8_t *)target)[i] = (int8_t)quantize(row[i], scales[i], INT8_MAX);
  } else if (type == TYPE_U8) {
    for (int64_t i = 0; i < columns; i += 2) {
      const int low = quantize(row[i], scales[i], NIBBLE_ZERO - 1);
      const int high = i + 1 < columns ? quantize(row[i + 1], scales[i + 1], NIBBLE_ZERO - 1) : 0;
      ((uint8_t *)target)[i / 2] = (low + NIBBLE_ZERO) | (high + NIBBLE_ZERO) << 4;
    }
  } else {
    convert_elements(TYPE_F32, row, 0, type, target, 0, columns);
  }
}

typedef struct {
  const KvCache *cache;
  Heads entries;
  Heads gathered; // Where the old rows and the new ones meet: the present cache, or a stage
  Heads unpacked; // Of a 4-bit cache
} Appending;

static void move_rows(const Heads *from, int64_t first, int64_t count, const Heads *to,
                      int64_t entry, int64_t head) {
  if (count > 0 && row_at(from, entry, head, first) != row_at(to, entry, head, 0))
    memmove(row_at(to, entry, head, 0), row_at(from, entry, head, first), count * row_bytes(to));
}

static void clear_rows(const Heads *heads, int64_t entry, int64_t head, int64_t first) {
  memset(row_at(heads, entry, head, first), 0, (heads->rows - first) * row_bytes(heads));
}

static void unpack_rows(const Appending *job, int64_t entry, int64_t head) {
  for (int64_t row = 0; row < job->unpacked.rows; row++) {
    const uint8_t *pairs = (uint8_t *)row_at(&job->gathered, entry, head, row);
    int8_t *values = (int8_t *)row_at(&job->unpacked, entry, head, row);
    const int64_t columns = job->unpacked.columns;
    FOR_EACH_INDEX(i, columns / 2) {
      values[2 * i] = (int8_t)((pairs[i] & 15) - NIBBLE_ZERO);
      values[2 * i + 1] = (int8_t)((pairs[i] >> 4) - NIBBLE_ZERO);
    }
    if (columns % 2) values[columns - 1] = (int8_t)((pairs[columns / 2] & 15) - NIBBLE_ZERO);
  }
}

static bool is_past(const KvCache *cache, const Heads *heads) {
  return cache->past.tensor && cache->past.tensor->data == heads->tensor->data;
}

static void append_head(const Appending *job, int64_t entry, int64_t head) {
  const KvCache *cache = job->cache;
  const CacheSpan *span = &cache->spans[entry];
  const Heads *gathered = &job->gathered, *present = &cache->present;
  const int64_t first = cache->is_staged ? span->old_first : span->new_first;
  const int64_t kept = span->position - first, columns = job->entries.columns;
  move_rows(&cache->past, first - span->old_first, kept, gathered, entry, head);
  for (int64_t row = 0; row < span->added; row++)
    store_row(heads_floats(&job->entries, entry, head, row), columns,
              cache->scales ? cache->scales + head * columns : NULL, gathered->tensor->type,
              row_at(gathered, entry, head, kept + row));
  if (!is_past(cache, gathered)) clear_rows(gathered, entry, head, kept + span->added);
  if (job->unpacked.tensor) unpack_rows(job, entry, head);
  if (!cache->is_staged || !present->tensor) return;

  const int64_t resident = span->position + span->added - span->new_first;
  move_rows(gathered, span->new_first - first, resident, present, entry, head);
  if (!is_past(cache, present)) clear_rows(present, entry, head, resident);
}

static void append_heads(void *context, int64_t begin, int64_t end, int worker) {
  const Appending *job = context;
  for (int64_t index = begin; index < end; index++)
    append_head(job, index / job->entries.heads, index % job->entries.heads);
}

static Heads gathering_place(RunContext *ctx, const KvCache *cache, Heads entries, int64_t rows) {
  if (cache->present.tensor && !cache->is_staged) return cache->present;
  if (cache->past.tensor && !entries.rows && rows <= cache->past.rows) return cache->past;
  return heads_new(ctx->scratch, cache->past.tensor ? cache->past : entries, rows);
}

Heads kv_cache_append(RunContext *ctx, const KvCache *cache, Heads entries, int64_t rows) {
  Appending job = {cache, entries, gathering_place(ctx, cache, entries, rows)};
  if (job.gathered.tensor->type == TYPE_U8) {
    const int64_t dims[] = {entries.batch, entries.heads, rows, entries.columns};
    job.unpacked = heads_of(tensor_new(ctx->scratch, TYPE_I8, 4, dims), 0);
  }
  const bool only_appends = is_past(cache, &job.gathered) && !job.unpacked.tensor;
  const int64_t bytes =
      (only_appends ? entries.rows : job.gathered.rows) * row_bytes(&job.gathered);
  if (job.gathered.tensor->count)
    pool_run_ranges(ctx->pool, entries.batch * entries.heads, ceil_div(TASK_BYTES, bytes + 1),
                    append_heads, &job);
  job.gathered.rows = rows;
  return job.unpacked.tensor ? job.unpacked : job.gathered;
}
