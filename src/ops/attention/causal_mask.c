#include "ops/attention/causal_mask.h"

#include <math.h>

#include "ops/attention/fused_attention.h"
#include "tensor/convert.h"

enum {
  // With fewer, or with more keys, the checks cost about what they save.
  FEWEST_QUERIES = 96,
  MOST_KEYS_PER_QUERY = 4,
  VANISHING_GAP = 128, // A score so far below another has a weight of zero in floats
};

typedef int32_t Bits __attribute__((vector_size(16), aligned(4), may_alias));
typedef float Floats __attribute__((vector_size(16), aligned(4), may_alias));

// NaN if there is one.
static double sum_of_squares(const float *floats, int64_t count) {
  Floats sums = {0};
  int64_t i = 0;
  for (; i + 4 <= count; i += 4)
    sums += *(const Floats *)(floats + i) * *(const Floats *)(floats + i);
  for (; i < count; i++)
    sums[0] += floats[i] * floats[i];
  return (double)sums[0] + sums[1] + sums[2] + sums[3];
}

// Of the rows of the queries, the keys or the values. NaN unless all are finite.
static double largest_norm(Arena *scratch, const Tensor *const *operands, const Attention *job,
                           int operand) {
  HeadsView view = (const HeadsView[]){job->query, job->key, job->value}[operand];
  view.data = tensor_as(scratch, operands[operand], TYPE_F32)->data;
  const int64_t heads = !view.head_stride ? 1
                        : operand         ? job->key_heads
                                          : job->heads,
                rows = operand ? job->keys : job->queries,
                length = operand == ATTENTION_VALUE ? job->value_size : job->key_size;
  double largest = 0;
  for (QueryIndex at = {0}; at.batch < (view.batch_stride ? job->batch : 1); at.batch++)
    for (at.row = 0; at.row < rows; at.row++)
      for (at.head = 0; at.head < heads; at.head++) {
        const double squares = sum_of_squares(heads_row(view, sizeof(float), at, 0), length);
        if (!isfinite(squares)) return NAN;
        if (squares > largest) largest = squares;
      }
  return sqrt(largest);
}

static bool all_at_most(const float *floats, int64_t count, float limit) {
  Bits holds = {-1, -1, -1, -1};
  int64_t i = 0;
  for (; i + 4 <= count; i += 4)
    holds &= *(const Floats *)(floats + i) <= limit;
  for (; i < count; i++)
    holds[0] &= floats[i] <= limit;
  return holds[0] & holds[1] & holds[2] & holds[3];
}

// Whether each query's own key has a mask of zero, and all later ones at most `limit`.
static bool hides_later_keys(const Attention *job, float limit) {
  const HeadsView mask = job->mask;
  for (int64_t batch = 0; batch < (mask.batch_stride ? job->batch : 1); batch++)
    for (int64_t row = 0, own = job->keys - job->queries; row < job->queries; row++, own++) {
      const float *from = heads_row(mask, sizeof(float), (QueryIndex){batch, 0, row}, own);
      if (*from != 0 || !all_at_most(from + 1, job->keys - own - 1, limit)) return false;
    }
  return true;
}

void recognize_causal_mask(Arena *scratch, const Tensor *const *operands, Attention *job) {
  if (!job->mask.data || job->mask.head_stride || job->mask.column_stride != 1 || job->bias.data ||
      job->condition.data || job->query.column_stride != 1 || job->key.column_stride != 1 ||
      job->value.column_stride != 1 || job->queries < FEWEST_QUERIES || job->keys < job->queries ||
      job->keys > MOST_KEYS_PER_QUERY * job->queries)
    return;
  const float *first =
      heads_row(job->mask, sizeof(float), (QueryIndex){0}, job->keys - job->queries);
  if (!(first[1] < -VANISHING_GAP)) return;
  const double product = largest_norm(scratch, operands, job, ATTENTION_QUERY) *
                         largest_norm(scratch, operands, job, ATTENTION_KEY);
  // Twice what two scores can differ by, for the sake of rounding.
  const double gap = 4 * product * fabsf(job->scale) + VANISHING_GAP;
  if (!(gap < 1e30) || isnan(largest_norm(scratch, operands, job, ATTENTION_VALUE)) ||
      !hides_later_keys(job, (float)-gap))
    return;
  job->causal = true;
  job->offset = job->keys - job->queries;
}
