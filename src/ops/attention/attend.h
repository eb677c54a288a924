// Scaled dot-product attention, as all the operators of this folder come down to it.
#pragma once

#include "ops/attention/heads.h"

typedef enum { SCORES_SCALED, SCORES_CAPPED, SCORES_MASKED, SCORES_NORMALIZED } ScoreStage;

// The tensors are of float or double. Beside floats, keys and values may also be of float16,
// bfloat16 or int8. A query that sees no key gives zeros.
typedef struct {
  Heads query, key, value, output;
  const float *key_scales, *value_scales; // Of int8, as [key head, column]
  Heads masks[2]; // Added to the scores, with a column for each key; may be absent
  double scale;   // 0 for one over the root of the head size
  float softcap;
  // Keys hidden by position, as in kernels/attention/attention.h.
  bool causal;
  int64_t window, offset;
  const int64_t *offsets, *key_counts;
  const float *sinks; // Per head, the score of one more key, whose value is zero; or NULL
  // Optionally receives the scores, as [batch, head, query, key], at one stage.
  Tensor *scores;
  ScoreStage stage;
} AttentionJob;

// Uses the fused kernel where it can, and otherwise the steps below.
void attend_heads(RunContext *ctx, const AttentionJob *job);
// The same where each entry of the keys and values serves as many consecutive ones of the queries.
// There are no scores, sinks, scales, or lengths by entry.
Status attend_for_beams(RunContext *ctx, const AttentionJob *job);

// These take keys and values only of float or double.
// scale * query * key, in scratch memory.
Tensor *attention_scores(RunContext *ctx, const AttentionJob *job);
// Turns scores into weights, in place.
void attention_weights(RunContext *ctx, const AttentionJob *job, Tensor *scores);
// output = weights * value.
void attention_mix(RunContext *ctx, const AttentionJob *job, const Tensor *weights);
