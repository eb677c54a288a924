// Attention for a few queries on a long KV cache, whose reading takes the time. The cache is read
// once, where it lies, for all the query heads that share a key head.
//
// The keys are cut into spans, each a task that leaves a softmax of its own. Those are then merged.
// The spans do not depend on the number of threads, so neither does the result.
#pragma once

#include "kernels/attention/attention.h"

bool suits_decoding(const Attention *attention);
void attend_decoding(Pool *pool, Arena *scratch, const Attention *attention);

enum { MOST_SPAN_KEYS = 192 };

typedef struct {
  int64_t batch, key_head;
  Interval keys;
} Span;

// What a span leaves for one query of one head, followed by the weighted mean of its values.
typedef struct {
  _Alignas(64) float largest; // Of the scores
  float sum;                  // Of exp(score - largest)
} SpanSummary;

static inline int64_t summary_bytes(const Attention *attention) {
  return (int64_t)sizeof(SpanSummary) + round_up(attention->value_size * 4, sizeof(SpanSummary));
}

typedef struct {
  int lanes; // The head sizes are multiples of it
  // Writes a summary for each query, and within that for each head of the group. Meanwhile fetches
  // the keys of `next`. `queries` has room for four of them.
  void (*summarize)(const Attention *attention, Span span, Span next, float *queries,
                    char *summaries);
  // Writes a query's output from its `count` summaries, which lie `stride` bytes apart.
  void (*merge)(const Attention *attention, QueryIndex query, const char *summaries, int64_t count,
                int64_t stride);
} DecodeKernels;
DECLARE_KERNELS(DecodeKernels, decode_kernels)
