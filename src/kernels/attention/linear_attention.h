// Linear attention and the gated delta rule. Each head keeps a state S of [key size, value size],
// and for each token in turn:
//
//   S = decay * S, row by row
//   delta = rates ? rate * (value - key * S) : value
//   S += key x delta
//   output = scale * query * S
#pragma once

#include "base/pool.h"
#include "kernels/vector/isa.h"

// Floats [token, head, size], with tokens `stride` apart. With fewer heads than the state has,
// neighbouring heads of the state share one.
typedef struct {
  float *data; // NULL if absent
  int64_t heads, size, stride;
} TokenHeads;

// The state has the heads of `values`. If `queries` has more, several read each state.
typedef struct {
  TokenHeads queries, keys, values, outputs;
  TokenHeads
      decays;       // Optional factors, not logarithms: one for a head, or one for each key element
  TokenHeads rates; // Optional
  TokenHeads deltas; // Optional, and written
  float scale;
  int64_t sequences;
  const int64_t *starts; // The first token of each sequence, and the end of the last
  // [sequence, head, key size, value size]. Either may be NULL, and they may be the same.
  const float *past;
  float *present;
  bool is_value_major; // Those two have their last axes swapped
  float *states;       // Optional: the state after each token, [token, head, key size, value size]
} LinearAttention;

void linear_attention(Pool *pool, Arena *scratch, const LinearAttention *job);

enum { MOST_STRIP_COLUMNS = 64 };

typedef struct {
  // `head` has one head of the state, both its ends, key-major, and at least one token. `strip` has
  // room for MOST_STRIP_COLUMNS columns of a state.
  void (*scan)(const LinearAttention *head, int64_t tokens, float *strip);
} LinearAttentionKernels;
DECLARE_KERNELS(LinearAttentionKernels, linear_attention_kernels)
