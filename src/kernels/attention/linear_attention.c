// Shares the heads of linear attention among the threads.
#include "kernels/attention/linear_attention.h"

#include <string.h>

#include "base/integers.h"
#include "kernels/image/transpose.h"

enum { SERIAL_PRODUCTS = 1 << 15 };

typedef struct {
  const LinearAttention *job;
  int64_t cells, room; // Of a head's state, and of a worker's strip and state together
  float *memory;
} Plan;

#define TOKEN_OPERANDS(job)                                                                        \
  &(job).queries, &(job).keys, &(job).values, &(job).outputs, &(job).decays, &(job).rates,         \
      &(job).deltas

// What belongs to one of the state's heads, from a token on.
static TokenHeads head_of(TokenHeads all, int64_t token, int64_t head, int64_t heads) {
  if (!all.data) return all;
  const int64_t first = all.heads < heads ? head / (heads / all.heads) : head * (all.heads / heads);
  all.data += token * all.stride + first * all.size;
  all.heads = ceil_div(all.heads, heads);
  return all;
}

// Takes the tokens one at a time, so that each leaves its state in `states`, `stride` apart.
static void scan_recording(LinearAttention head, int64_t tokens, float *states, int64_t stride,
                           float *strip) {
  float *last = head.present;
  TokenHeads *operands[] = {TOKEN_OPERANDS(head)};
  for (int64_t token = 0; token < tokens; token++, head.past = head.present) {
    head.present = states + token * stride;
    for (int i = 0; token && i < COUNT_OF(operands); i++)
      if (operands[i]->data) operands[i]->data += operands[i]->stride;
    linear_attention_kernels()->scan(&head, 1, strip);
  }
  memcpy(last, head.present, head.keys.size * head.values.size * sizeof *last);
}

static void scan_head(void *context, int64_t index, int worker) {
  const Plan *plan = context;
  const LinearAttention *job = plan->job;
  const int64_t heads = job->values.heads, keys = job->keys.size, values = job->values.size;
  const int64_t first = job->starts[index / heads], tokens = job->starts[index / heads + 1] - first;
  float *strip = plan->memory + worker * plan->room, *own = strip + keys * MOST_STRIP_COLUMNS;
  float *present = job->present ? job->present + index * plan->cells : NULL;

  LinearAttention head = *job;
  TokenHeads *operands[] = {TOKEN_OPERANDS(head)};
  for (int i = 0; i < COUNT_OF(operands); i++)
    *operands[i] = head_of(*operands[i], first, index % heads, heads);
  head.past = head.present = present && !job->is_value_major ? present : own;
  if (!job->past)
    memset(head.present, 0, plan->cells * sizeof(float));
  else if (job->is_value_major)
    transpose_kernels()->transpose(job->past + index * plan->cells, keys, own, values, values,
                                   keys);
  else
    head.past = job->past + index * plan->cells;

  if (tokens && job->states)
    scan_recording(head, tokens, job->states + (first * heads + index % heads) * plan->cells,
                   heads * plan->cells, strip);
  else if (tokens)
    linear_attention_kernels()->scan(&head, tokens, strip);
  else
    memmove(head.present, head.past, plan->cells * sizeof(float));
  if (present && job->is_value_major)
    transpose_kernels()->transpose(own, values, present, keys, keys, values);
}

void linear_attention(Pool *pool, Arena *scratch, const LinearAttention *job) {
  Plan plan = {.job = job, .cells = saturating_mul(job->keys.size, job->values.size)};
  const int64_t terms = saturating_mul(job->starts[job->sequences], job->values.heads);
  if (saturating_mul(terms, plan.cells) < SERIAL_PRODUCTS) pool = NULL;
  plan.room = saturating_mul(job->keys.size, MOST_STRIP_COLUMNS + round_up(job->values.size, 16));
  plan.memory = NEW_BUFFER(scratch, float, saturating_mul(plan.room, pool_size(pool)));
  pool_run(pool, job->sequences * job->values.heads, scan_head, &plan);
}
