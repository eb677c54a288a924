#include "kernels/attention/decode.h"

enum {
  // Beyond these, it pays to pack the keys and values for the product kernel. Measured on Zen 4.
  MOST_QUERIES = 3,
  MOST_GROUPED_QUERIES = 8,
  TILE_HEADS = 4,
  SHARED_MERGE_FLOATS = 1 << 15, // Less stays on one thread
};

typedef struct {
  const Attention *attention;
  int64_t group, spans; // The query heads of a key head, and its spans
  int64_t span_bytes;   // Of all the summaries of one
  char *summaries;
  float *queries;
} DecodePlan;

bool suits_decoding(const Attention *attention) {
  const int lanes = decode_kernels()->lanes;
  const bool is_grouped = attention->heads > attention->key_heads;
  return attention->queries <= (is_grouped ? MOST_GROUPED_QUERIES : MOST_QUERIES) &&
         attention->key.column_stride == 1 && attention->value.column_stride == 1 &&
         attention->key_size % lanes == 0 && attention->value_size % lanes == 0;
}

// Those that any query of the entry sees.
static Interval keys_of_entry(const Attention *attention, int64_t batch) {
  return (Interval){visible_keys(attention, batch, 0).begin,
                    visible_keys(attention, batch, attention->queries - 1).end};
}

static int64_t span_count(Interval keys) { return ceil_div(keys.end - keys.begin, MOST_SPAN_KEYS); }

// An entry that is shorter than others has empty spans at its end.
static Span span_at(const DecodePlan *plan, int64_t index) {
  const Attention *attention = plan->attention;
  const int64_t head = index / plan->spans, batch = head / attention->key_heads;
  if (batch >= attention->batch) return (Span){0};
  const Interval all = keys_of_entry(attention, batch);
  const int64_t length = round_up(ceil_div(all.end - all.begin, max_i64(span_count(all), 1)), 16);
  const int64_t begin = min_i64(all.begin + index % plan->spans * length, all.end);
  return (Span){batch, head % attention->key_heads, {begin, min_i64(begin + length, all.end)}};
}

static void summarize_span(void *context, int64_t index, int worker) {
  const DecodePlan *plan = context;
  decode_kernels()->summarize(plan->attention, span_at(plan, index), span_at(plan, index + 1),
                              plan->queries + worker * plan->attention->key_size * TILE_HEADS,
                              plan->summaries + index * plan->span_bytes);
}

static void merge_head(void *context, int64_t index, int worker) {
  const DecodePlan *plan = context;
  const Attention *attention = plan->attention;
  const char *first = plan->summaries + index / plan->group * plan->spans * plan->span_bytes;
  for (int64_t row = 0; row < attention->queries; row++)
    decode_kernels()->merge(
        attention, (QueryIndex){index / attention->heads, index % attention->heads, row},
        first + (row * plan->group + index % plan->group) * summary_bytes(attention), plan->spans,
        plan->span_bytes);
}

void attend_decoding(Pool *pool, Arena *scratch, const Attention *attention) {
  DecodePlan plan = {.attention = attention, .group = attention->heads / attention->key_heads};
  for (int64_t batch = 0; batch < attention->batch; batch++)
    plan.spans = max_i64(plan.spans, span_count(keys_of_entry(attention, batch)));
  const int64_t tasks = saturating_mul(attention->batch * attention->key_heads, plan.spans);
  plan.span_bytes = attention->queries * plan.group * summary_bytes(attention);
  plan.summaries = arena_buffer(scratch, tasks, plan.span_bytes);
  plan.queries = NEW_BUFFER(scratch, float, pool_size(pool) * attention->key_size * TILE_HEADS);
  pool_run(pool, tasks, summarize_span, &plan);
  pool_run(tasks * plan.span_bytes / 4 < SHARED_MERGE_FLOATS ? NULL : pool,
           attention->batch * attention->heads, merge_head, &plan);
}
