#include "kernels/attention/attention.h"

#include "kernels/attention/decode.h"

#include <string.h>

enum {
  // Every task packs the keys and values anew, so it should have many queries.
  MOST_QUERIES = 384,
  FEWEST_QUERIES = 48,
  TASKS_PER_WORKER = 4,
  SHARED_PRODUCTS = 1 << 15, // Less work stays on one thread
};

typedef struct {
  const Attention *attention;
  int64_t pieces, piece_queries;
  float *scratch;
  int64_t scratch_size;
} AttentionPlan;

static void attend_piece(void *context, int64_t index, int worker) {
  const AttentionPlan *plan = context;
  const Attention *attention = plan->attention;
  int64_t head = index / plan->pieces, first = index % plan->pieces * plan->piece_queries;
  attention_kernels()->queries(
      attention, (QueryIndex){head / attention->heads, head % attention->heads, first},
      min_i64(plan->piece_queries, attention->queries - first),
      plan->scratch + worker * plan->scratch_size);
}

// A mask for padding has the same row for each query, and without padding it is all zeros. All
// heads would read the whole of it.
static HeadsView simplest_mask(const Attention *attention) {
  HeadsView mask = attention->mask;
  if (!mask.data || mask.head_stride || mask.column_stride != 1 ||
      attention->queries < FEWEST_QUERIES)
    return mask;
  const size_t bytes = attention->keys * sizeof(float);
  bool is_zero = true;
  for (int64_t batch = 0; batch < (mask.batch_stride ? attention->batch : 1); batch++) {
    const float *first = (const float *)mask.data + batch * mask.batch_stride;
    for (int64_t row = 1; mask.row_stride && row < attention->queries; row++)
      if (memcmp(first, first + row * mask.row_stride, bytes) != 0) return mask;
    for (int64_t key = 0; is_zero && key < attention->keys; key++)
      is_zero = first[key] == 0;
  }
  mask.row_stride = 0;
  return is_zero ? (HeadsView){0} : mask;
}

void attend(Pool *pool, Arena *scratch, const Attention *attention) {
  int64_t heads = attention->batch * attention->heads, queries = attention->queries;
  if (heads == 0 || queries == 0 || attention->value_size == 0) return;
  int64_t products = saturating_mul(saturating_mul(heads * queries, attention->keys),
                                    attention->key_size + attention->value_size);
  if (products < SHARED_PRODUCTS) pool = NULL;
  if (suits_decoding(attention)) {
    attend_decoding(pool, scratch, attention);
    return;
  }

  int64_t wanted = pool ? ceil_div((int64_t)pool_size(pool) * TASKS_PER_WORKER, heads) : 1;
  int64_t pieces =
      max_i64(ceil_div(queries, MOST_QUERIES), min_i64(wanted, queries / FEWEST_QUERIES));
  Attention simpler = *attention;
  simpler.mask = simplest_mask(attention);
  AttentionPlan plan = {&simpler, .piece_queries = ceil_div(queries, pieces)};
  plan.pieces = ceil_div(queries, plan.piece_queries);
  plan.scratch_size = attention_kernels()->scratch_size(attention, plan.piece_queries);
  plan.scratch = NEW_BUFFER(scratch, float, saturating_mul(plan.scratch_size, pool_size(pool)));
  pool_run(pool, heads * plan.pieces, attend_piece, &plan);
}
