// The keys go by in blocks. Each query keeps a shift, and the sum of its weights exp(score -
// shift). Any shift gives the same result as long as the weights neither overflow nor all vanish,
// so it starts at zero and there is usually no search for the largest score. When the sum leaves a
// safe range, the shift moves to the largest score, and the sum and the partial output shrink to
// match. A query whose output has left the range of floats is taken again by itself.
#include "kernels/attention/attention.h"

#include "kernels/matmul/f32/gemm_block.h"
#include "kernels/matmul/f32/simd/tiles.h"
#include "kernels/reduce/simd/softmax.h"

#include <float.h>

enum {
  BLOCK_KEYS = 256,
  BAND_QUERIES = 4 * TILE_ROWS, // Their scores for one block stay in the first-level cache
  FEW_QUERIES = 3,              // For so few, keys and values are read in place
  SCORE_STRIDE = BLOCK_KEYS + PANEL_WIDTH, // Not a power of two, which would crowd the cache's sets
};

static const float least_safe_sum = 1e-10f, largest_safe_sum = 1e15f, least_safe_output = 1e-30f;

// Some queries of one head. Rows, but for keys and values, count from the first of them.
typedef struct {
  const Attention *attention;
  MatrixView query, key, value, mask, bias;
  const uint8_t *condition;
  float *output;
  int64_t count, position, visible_keys;
  int64_t block, block_end; // The current keys
  bool keys_in_place, values_in_place;
  bool has_final_shifts;
  float *weights; // A row of weights goes where the scores of the row before it were
  float *scores, *shifts, *sums, *packed_keys, *packed_values, *query_copy;
} Head;

static int64_t lay_out_scratch(Head *head, float *scratch) {
  const Attention *attention = head->attention;
  int64_t keys = round_up(min_i64(attention->keys, BLOCK_KEYS), PANEL_WIDTH);
  float **parts[] = {&head->weights,     &head->shifts,        &head->sums,
                     &head->packed_keys, &head->packed_values, &head->query_copy};
  int64_t sizes[] = {(min_i64(head->count, BAND_QUERIES) + 1) * SCORE_STRIDE,
                     head->count,
                     head->count,
                     keys * attention->key_size,
                     keys * round_up(attention->value_size, PANEL_WIDTH),
                     attention->query.column_stride == 1 ? 0 : head->count * attention->key_size};
  int64_t total = 0;
  for (int i = 0; i < COUNT_OF(parts); i++) {
    if (scratch) *parts[i] = scratch + total;
    total += round_up(sizes[i], 16);
  }
  return total;
}

static int64_t scratch_size(const Attention *attention, int64_t count) {
  return lay_out_scratch(&(Head){attention, .count = count}, NULL);
}

static const float *row_of(MatrixView view, int64_t row) {
  return (const float *)view.data + row * view.row_stride;
}

static int64_t first_key(const Head *head, int64_t row) {
  int64_t window = head->attention->window;
  return window > 0 ? max_i64(saturating_sub(head->position + row + 1, window), 0) : 0;
}

static int64_t end_key(const Head *head, int64_t row) {
  return head->attention->causal ? min_i64(head->position + row + 1, head->visible_keys)
                                 : head->visible_keys;
}

static void score_in_place(const Head *head, int64_t row, int64_t keys, float *scores) {
  const float *query = row_of(head->query, row);
  int64_t size = head->attention->key_size;
  for (int64_t key = 0; key < keys; key += LANES) {
    const float *rows[LANES];
    Vec sums[LANES];
    UNROLL for (int lane = 0; lane < LANES; lane++) {
      rows[lane] = row_of(head->key, head->block + min_i64(key + lane, keys - 1));
      sums[lane] = vec_zero();
    }
    for (int64_t i = 0; i < size; i += LANES) {
      Vec part = vec_load(query + i);
      UNROLL for (int lane = 0; lane < LANES; lane++) {
        sums[lane] = vec_fma(part, vec_load(rows[lane] + i), sums[lane]);
      }
    }
    vec_transpose(sums);
    UNROLL for (int lane = 1; lane < LANES; lane++) sums[0] += sums[lane];
    vec_store(scores + key, sums[0] * head->attention->scale);
  }
}

static void fill_scores(const Head *head, int64_t row, int64_t keys, float *scores) {
  typedef uint8_t Flags __attribute__((vector_size(LANES)));
  const Attention *attention = head->attention;
  int64_t step = attention->condition.column_stride, i = 0;
  const uint8_t *flags =
      head->condition + row * attention->condition.row_stride + head->block * step;
  for (; step == 1 && i + LANES <= keys; i += LANES) {
    Flags some;
    memcpy(&some, flags + i, sizeof some);
    VecInt keep = (__builtin_convertvector(some, VecInt) != 0) ^ -(int32_t)attention->fill_where;
    vec_store(scores + i, vec_select(keep, vec_load(scores + i), vec_splat(attention->fill)));
  }
  for (; i < keys; i++)
    if ((flags[i * step] != 0) == attention->fill_where) scores[i] = attention->fill;
}

INLINE void add_to_scores(MatrixView addend, int64_t keys, float *scores) {
  const float *terms = addend.data;
  int64_t i = 0;
  for (; addend.column_stride == 1 && i + LANES <= keys; i += LANES)
    vec_store(scores + i, vec_load(scores + i) + vec_load(terms + i));
  for (; i < keys; i++)
    scores[i] += terms[i * addend.column_stride];
}

// Rows of scores are padded to whole vectors.
static void adjust_scores(const Head *head, int64_t row, int64_t keys, float *scores) {
  float cap = head->attention->softcap;
  for (int64_t i = 0; cap > 0 && i < keys; i += LANES)
    vec_store(scores + i, vec_tanh(vec_load(scores + i) / cap) * cap);
  if (head->condition) fill_scores(head, row, keys, scores);
  if (head->bias.data) add_to_scores(matrix_view_at(head->bias, row, head->block), keys, scores);
  if (head->mask.data) add_to_scores(matrix_view_at(head->mask, row, head->block), keys, scores);
}

static void hide_scores(float *scores, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; i++)
    scores[i] = -INFINITY;
}

// Returns the sum of the weights. `count` fills whole vectors.
INLINE float weigh_scores(const float *scores, float *weights, int64_t count, float shift) {
  Vec sum = vec_zero();
  for (int64_t i = 0; i < count; i += LANES) {
    Vec weight = vec_exp_roughly(vec_min(vec_splat(88), vec_load(scores + i) - shift));
    vec_store(weights + i, weight);
    sum += weight;
  }
  return vec_sum(sum);
}

static void weigh_with_new_shift(const Head *head, int64_t row, const float *scores, float *weights,
                                 int64_t count) {
  float largest = row_largest(scores, count), *shift = head->shifts + row, *sum = head->sums + row;
  if (*sum == 0) {
    *shift = largest == -INFINITY ? 0 : largest;
  } else if (largest > *shift) {
    float shrink = expf(*shift - largest);
    *sum *= shrink;
    row_scale(head->output + row * head->attention->output.row_stride, head->attention->value_size,
              shrink);
    *shift = largest;
  }
  *sum += weigh_scores(scores, weights, count, *shift);
}

// Where the heads of a token lie side by side, its part for the next head is in the next lines, and
// too far from the next token's for the processor to fetch it unasked.
INLINE void prefetch_next_head(const float *row, int64_t size) {
  for (int64_t i = size; i < 2 * size; i += LINE_FLOATS)
    prefetch_address((uintptr_t)row + i * sizeof(float));
}

INLINE void prefetch_token(const Head *head, int64_t row) {
  const Attention *attention = head->attention;
  if (head->block + row >= head->block_end) return;
  prefetch_next_head(row_of(head->query, row), attention->key_size);
  prefetch_next_head(row_of(head->key, head->block + row), attention->key_size);
  prefetch_next_head(row_of(head->value, head->block + row), attention->value_size);
  prefetch_next_head(head->output + row * attention->output.row_stride, attention->value_size);
}

static void weigh_band(const Head *head, int64_t first, int64_t rows, int64_t keys) {
  int64_t padded = round_up(keys, LANES);
  for (int64_t r = 0; r < rows; r++) {
    float *scores = head->scores + r * SCORE_STRIDE;
    adjust_scores(head, first + r, keys, scores);
    hide_scores(scores, 0, min_i64(first_key(head, first + r) - head->block, keys));
    hide_scores(scores, clamp_i64(end_key(head, first + r) - head->block, 0, keys), padded);
  }
  for (int64_t r = 0, row = first; r < rows; r++, row++) {
    float *scores = head->scores + r * SCORE_STRIDE, *weights = head->weights + r * SCORE_STRIDE;
    prefetch_token(head, row);
    float sum = head->sums[row] + weigh_scores(scores, weights, padded, head->shifts[row]);
    if ((sum >= least_safe_sum && sum <= largest_safe_sum) || head->has_final_shifts)
      head->sums[row] = sum;
    else
      weigh_with_new_shift(head, row, scores, weights, padded);
  }
}

static void attend_band(const Head *head, int64_t first, int64_t rows, bool fresh) {
  const Attention *attention = head->attention;
  int64_t keys =
      clamp_i64(end_key(head, first + rows - 1), head->block, head->block_end) - head->block;
  if (first_key(head, first) >= head->block_end) keys = 0;
  if (keys == 0 && !fresh) return;

  if (head->keys_in_place) {
    for (int64_t r = 0; r < rows; r++)
      score_in_place(head, first + r, keys, head->scores + r * SCORE_STRIDE);
  } else {
    GemmBlock scoring = {rows,
                         round_up(keys, LANES),
                         attention->key_size,
                         .a = row_of(head->query, first),
                         .a_stride = head->query.row_stride,
                         .b = head->packed_keys,
                         .b_panel_stride = attention->key_size * PANEL_WIDTH,
                         .c = head->scores,
                         .c_stride = SCORE_STRIDE};
    KERNELS(gemm_kernels).multiply(&scoring);
  }
  weigh_band(head, first, rows, keys);

  GemmBlock mixing = {rows,
                      attention->value_size,
                      keys,
                      .a = head->weights,
                      .a_stride = SCORE_STRIDE,
                      .b = head->packed_values,
                      .b_panel_stride = (head->block_end - head->block) * PANEL_WIDTH,
                      .c = head->output + first * attention->output.row_stride,
                      .c_stride = attention->output.row_stride,
                      .accumulate = !fresh};
  if (head->values_in_place) {
    mixing.b = row_of(head->value, head->block);
    mixing.b_panel_stride = PANEL_WIDTH;
    mixing.b_row_stride = head->value.row_stride;
  }
  KERNELS(gemm_kernels).multiply(&mixing);
}

static void pack_block(const Head *head) {
  const Attention *attention = head->attention;
  int64_t keys = head->block_end - head->block;
  if (keys == 0) return;
  if (!head->keys_in_place) {
    MatrixView transposed = {row_of(head->key, head->block), head->key.column_stride,
                             head->key.row_stride};
    KERNELS(gemm_kernels)
        .pack(transposed, attention->key_size, keys, attention->scale, head->packed_keys,
              attention->key_size * PANEL_WIDTH);
  }
  if (!head->values_in_place)
    KERNELS(gemm_kernels)
        .pack(matrix_view_at(head->value, head->block, 0), keys, attention->value_size, 1,
              head->packed_values, keys * PANEL_WIDTH);
}

static void attend_blocks(Head *head) {
  const int64_t count = head->count;
  int64_t end = max_i64(end_key(head, count - 1), 0), begin = min_i64(first_key(head, 0), end);
  int64_t bands = ceil_div(count, BAND_QUERIES), band = round_up(ceil_div(count, bands), TILE_ROWS);
  head->block = begin;
  do {
    head->block_end = min_i64(head->block + BLOCK_KEYS, end);
    pack_block(head);
    for (int64_t row = 0; row < count; row += band)
      attend_band(head, row, min_i64(band, count - row), head->block == begin);
    head->block = head->block_end;
  } while (head->block < end);
}

// Weights that are far from their final size can make huge values overflow, and tiny ones vanish.
// And a band multiplies by zero the values that are hidden by position from only some of its
// queries, which does not hide a NaN.
static bool is_out_of_range(const Head *head, int64_t row) {
  const int64_t count = head->attention->value_size;
  const float *output = head->output + row * head->attention->output.row_stride;
  Vec sizes = vec_zero();
  for (int64_t i = 0; i < count; i += LANES)
    sizes += vec_abs(vec_load_up_to(output + i, count - i));
  const float size = vec_sum(sizes), sum = head->sums[row];
  if (size <= FLT_MAX) return size < least_safe_output && sum > 0 && sum < 1;
  return !isnan(sum);
}

// With only the keys that it sees, and the shift at which its weights add up to 1.
static void attend_again(Head head, int64_t row) {
  head.query = matrix_view_at(head.query, row, 0);
  if (head.mask.data) head.mask = matrix_view_at(head.mask, row, 0);
  if (head.bias.data) head.bias = matrix_view_at(head.bias, row, 0);
  if (head.condition) head.condition += row * head.attention->condition.row_stride;
  head.output += row * head.attention->output.row_stride;
  head.position += row;
  head.shifts += row;
  head.sums += row;
  head.count = 1;
  if (*head.sums > 0) *head.shifts += logf(*head.sums);
  *head.sums = 0;
  head.has_final_shifts = true;
  attend_blocks(&head);
}

static void divide_by_sums(const Head *head, const float *sink) {
  const Attention *attention = head->attention;
  for (int64_t row = 0; row < head->count; row++) {
    float *output = head->output + row * attention->output.row_stride, sum = head->sums[row];
    if (sink) sum += expf(*sink - head->shifts[row]);
    bool zero = (sum == 0 && attention->undefined_rows != UNDEFINED_ROWS_NAN) ||
                (isnan(sum) && attention->undefined_rows == UNDEFINED_ROWS_ZERO);
    if (zero)
      memset(output, 0, (size_t)attention->value_size * sizeof(float));
    else if (attention->keys > 0)
      row_scale(output, attention->value_size, 1 / sum);
  }
}

static MatrixView view_of_head(HeadsView view, int64_t batch, int64_t head, int64_t row) {
  if (!view.data) return (MatrixView){0};
  return (MatrixView){view.data + batch * view.batch_stride + head * view.head_stride +
                          row * view.row_stride,
                      view.row_stride, view.column_stride};
}

static void attend_queries(const Attention *attention, int64_t batch, int64_t head_index,
                           int64_t first, int64_t count, float *scratch) {
  int64_t key_head = head_index / (attention->heads / attention->key_heads);
  int64_t key_size = attention->key_size;
  bool few = count <= FEW_QUERIES;
  Head head = {attention,
               .query = view_of_head(attention->query, batch, head_index, first),
               .key = view_of_head(attention->key, batch, key_head, 0),
               .value = view_of_head(attention->value, batch, key_head, 0),
               .mask = view_of_head(attention->mask, batch, head_index, first),
               .bias = view_of_head(attention->bias, batch, head_index, first),
               .output = (float *)view_of_head(attention->output, batch, head_index, first).data,
               .count = count,
               .position =
                   first + (attention->offsets ? attention->offsets[batch] : attention->offset),
               .visible_keys = attention->key_counts
                                   ? clamp_i64(attention->key_counts[batch], 0, attention->keys)
                                   : attention->keys,
               .keys_in_place = few && attention->key.column_stride == 1 && key_size % LANES == 0,
               .values_in_place = few && attention->value.column_stride == 1 &&
                                  attention->value.row_stride != 0 &&
                                  attention->value_size % PANEL_WIDTH == 0};
  FlagsView flags = attention->condition;
  if (flags.data)
    head.condition = flags.data + batch * flags.batch_stride + head_index * flags.head_stride +
                     first * flags.row_stride;
  lay_out_scratch(&head, scratch);
  head.scores = head.weights + SCORE_STRIDE;
  if (head.query.column_stride != 1) {
    for (int64_t row = 0; row < count; row++)
      for (int64_t i = 0; i < key_size; i++)
        head.query_copy[row * key_size + i] = row_of(head.query, row)[i * head.query.column_stride];
    head.query = (MatrixView){head.query_copy, key_size, 1};
  }
  memset(head.shifts, 0, (size_t)count * sizeof(float));
  memset(head.sums, 0, (size_t)count * sizeof(float));

  attend_blocks(&head);
  for (int64_t row = 0; row < count; row++)
    if (is_out_of_range(&head, row)) attend_again(head, row);
  divide_by_sums(&head, attention->sinks ? attention->sinks + head_index : NULL);
}

const AttentionKernels KERNELS(attention_kernels) = {.scratch_size = scratch_size,
                                                     .queries = attend_queries};
