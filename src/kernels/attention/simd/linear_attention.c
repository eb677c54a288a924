// The columns of a state are independent, so a strip of them goes through all the tokens while it
// stays in the first-level cache. One pass for each token updates the strip, reads it with the
// token's query, and reads it with the next token's key.
#include "kernels/attention/linear_attention.h"

#include "kernels/vector/vector.h"

enum { STRIP_VECTORS = VECTOR_REGISTERS >= 32 ? 4 : 2 };

// Where a strip lies. Its width is `vectors` vectors of `lanes` columns.
typedef struct {
  float *cells;
  int64_t stride;
  int vectors;
  int64_t lanes;
} Strip;

INLINE float *at_token(const TokenHeads *operand, int64_t token) {
  return operand->data + token * operand->stride;
}

// sums = weights * factors * S, with `factors` optional.
INLINE void read_strip(Strip strip, int64_t rows, const float *weights, const float *factors,
                       Vec sums[STRIP_VECTORS]) {
  UNROLL for (int v = 0; v < strip.vectors; v++) sums[v] = vec_zero();
  for (int64_t row = 0; row < rows; row++, strip.cells += strip.stride) {
    const Vec weight = vec_splat(factors ? weights[row] * factors[row] : weights[row]);
    UNROLL for (int v = 0; v < strip.vectors; v++) {
      sums[v] = vec_fma(vec_load_up_to(strip.cells + v * LANES, strip.lanes), weight, sums[v]);
    }
  }
}

INLINE void write_columns(Strip strip, float *to, const Vec sums[STRIP_VECTORS], float scale) {
  UNROLL for (int v = 0; v < strip.vectors; v++) {
    vec_store_up_to(to + v * LANES, sums[v] * scale, strip.lanes);
  }
}

// The one decay of a head, or 1 if it has none or many.
INLINE float whole_decay(const LinearAttention *head, int64_t token, bool by_row) {
  return head->decays.data && !by_row ? *at_token(&head->decays, token) : 1;
}

// Leaves query * S in `sums`. With `recalls`, it leaves the next token's key * S in `recalled`,
// with that token's decays if they are `by_row`.
INLINE void update_strip(const LinearAttention *head, int64_t token, Strip from, Strip to,
                         const Vec *deltas, Vec *sums, Vec *recalled, bool by_row, bool recalls) {
  const float *key = at_token(&head->keys, token), *query = at_token(&head->queries, token);
  const float *decay = by_row ? at_token(&head->decays, token) : NULL;
  const int64_t rows = head->keys.size, key_step = head->keys.stride,
                decay_step = head->decays.stride;
  Vec kept = vec_splat(whole_decay(head, token, by_row)), next = vec_zero();
  UNROLL for (int v = 0; v < from.vectors; v++) sums[v] = recalled[v] = vec_zero();
  for (int64_t row = 0; row < rows; row++, from.cells += from.stride, to.cells += to.stride) {
    const Vec weight = vec_splat(key[row]), asked = vec_splat(query[row]);
    if (by_row) kept = vec_splat(decay[row]);
    if (recalls) next = vec_splat(key[row + key_step]);
    if (recalls && by_row) next *= decay[row + decay_step];
    UNROLL for (int v = 0; v < from.vectors; v++) {
      const Vec old = vec_load_up_to(from.cells + v * LANES, from.lanes);
      const Vec cell = vec_fma(weight, deltas[v], old * kept);
      vec_store_up_to(to.cells + v * LANES, cell, from.lanes);
      sums[v] = vec_fma(cell, asked, sums[v]);
      if (recalls) recalled[v] = vec_fma(cell, next, recalled[v]);
    }
  }
}

// A head's tokens lie too far apart for the processor to foresee them.
INLINE void prefetch_token(const LinearAttention *head, int64_t token, int64_t column) {
  enum { LINE_FLOATS = CACHE_LINE / sizeof(float) };
  for (int64_t i = 0; i < head->keys.size; i += LINE_FLOATS) {
    __builtin_prefetch(at_token(&head->keys, token) + i);
    __builtin_prefetch(at_token(&head->queries, token) + i);
  }
  for (int64_t i = 0; i < STRIP_VECTORS * LANES; i += LINE_FLOATS) {
    __builtin_prefetch(at_token(&head->values, token) + column + i);
    __builtin_prefetch(at_token(&head->outputs, token) + column + i, 1);
  }
}

INLINE void scan_strip(const LinearAttention *head, int64_t tokens, int64_t column, Strip own,
                       bool by_row) {
  const int64_t rows = head->keys.size, size = head->values.size;
  const bool corrects = head->rates.data != NULL;
  Strip from = own;
  from.cells = (float *)head->past + column, from.stride = size;
  Vec deltas[STRIP_VECTORS], sums[STRIP_VECTORS], recalled[STRIP_VECTORS] = {0};
  if (corrects)
    read_strip(from, rows, head->keys.data, by_row ? head->decays.data : NULL, recalled);
  for (int64_t token = 0; token < tokens; token++) {
    if (token + 2 < tokens) prefetch_token(head, token + 2, column);
    UNROLL for (int v = 0; v < own.vectors; v++) {
      deltas[v] = vec_load_up_to(at_token(&head->values, token) + column + v * LANES, own.lanes);
      if (!corrects) continue;
      deltas[v] -= recalled[v] * whole_decay(head, token, by_row);
      deltas[v] *= *at_token(&head->rates, token);
    }
    if (head->deltas.data) write_columns(own, at_token(&head->deltas, token) + column, deltas, 1);

    Strip to = own;
    if (token + 1 == tokens) to.cells = head->present + column, to.stride = size;
    if (corrects && token + 1 < tokens)
      update_strip(head, token, from, to, deltas, sums, recalled, by_row, true);
    else
      update_strip(head, token, from, to, deltas, sums, recalled, by_row, false);
    for (int64_t reader = 0; reader < head->queries.heads; reader++) {
      if (reader) read_strip(to, rows, at_token(&head->queries, token) + reader * rows, NULL, sums);
      write_columns(own, at_token(&head->outputs, token) + reader * size + column, sums,
                    head->scale);
    }
    from = to;
  }
}

INLINE void scan_strips(const LinearAttention *head, int64_t tokens, float *cells, bool by_row) {
  const Strip wide = {
      .cells = cells, .stride = STRIP_VECTORS * LANES, .vectors = STRIP_VECTORS, .lanes = LANES};
  int64_t column = 0;
  for (; column + wide.stride <= head->values.size; column += wide.stride)
    scan_strip(head, tokens, column, wide, by_row);
  for (; column < head->values.size; column += LANES) {
    const Strip narrow = {
        .cells = cells, .stride = LANES, .vectors = 1, .lanes = head->values.size - column};
    scan_strip(head, tokens, column, narrow, by_row);
  }
}

static void scan(const LinearAttention *head, int64_t tokens, float *strip) {
  if (head->decays.data && head->decays.size != 1)
    scan_strips(head, tokens, strip, true);
  else
    scan_strips(head, tokens, strip, false);
}

const LinearAttentionKernels KERNELS(linear_attention_kernels) = {.scan = scan};
