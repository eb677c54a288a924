// The keys go by in blocks. Each query keeps a shift, and the sum of its weights exp(score -
// shift). Any shift gives the same result as long as the weights neither overflow nor all vanish,
// so it starts at zero and there is usually no search for the largest score. When the sum leaves a
// safe range, the shift moves to the largest score, and the sum and the partial output shrink to
// match. A query whose output has left the range of floats is taken again by itself.
#include "kernels/attention/attention.h"

#include "kernels/attention/simd/scores.h"
#include "kernels/matmul/f32/gemm_block.h"
#include "kernels/matmul/f32/simd/tiles.h"

#include <float.h>

enum {
  BLOCK_KEYS = 256,
  BAND_QUERIES = 4 * TILE_ROWS, // Their scores for one block stay in the first-level cache
  SCORE_STRIDE = BLOCK_KEYS + PANEL_WIDTH, // Not a power of two, which would crowd the cache's sets
};

static const float least_safe_sum = 1e-10f, largest_safe_sum = 1e15f, least_safe_output = 1e-30f;

// Some queries of one head. Rows, but for keys and values, count from the first of them.
typedef struct {
  const Attention *attention;
  QueryIndex first;
  int64_t key_head;
  MatrixView query;
  float *output;
  int64_t count;
  int64_t block, block_end; // The current keys
  bool has_final_shifts;
  float *weights; // A row of weights goes where the scores of the row before it were
  float *scores, *shifts, *sums, *packed_keys, *packed_values, *query_copy, *widened;
} Head;

static int64_t lay_out_scratch(Head *head, float *scratch) {
  const Attention *attention = head->attention;
  int64_t keys = round_up(min_i64(attention->keys, BLOCK_KEYS), PANEL_WIDTH);
  float **parts[] = {&head->weights,       &head->shifts,     &head->sums,   &head->packed_keys,
                     &head->packed_values, &head->query_copy, &head->widened};
  const bool widens = attention->key_type != CACHE_F32 || attention->value_type != CACHE_F32;
  int64_t sizes[] = {(min_i64(head->count, BAND_QUERIES) + 1) * SCORE_STRIDE,
                     head->count,
                     head->count,
                     keys * attention->key_size,
                     keys * round_up(attention->value_size, PANEL_WIDTH),
                     attention->query.column_stride == 1 ? 0 : head->count * attention->key_size,
                     widens ? keys * max_i64(attention->key_size, attention->value_size) : 0};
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

static Interval keys_of_row(const Head *head, int64_t row) {
  return visible_keys(head->attention, head->first.batch, head->first.row + row);
}

static const void *cached_row(const Head *head, HeadsView view, CacheType type, int64_t key) {
  return heads_row(view, cache_type_size(type),
                   (QueryIndex){head->first.batch, head->key_head, key}, 0);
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
  prefetch_next_head(cached_row(head, attention->key, attention->key_type, head->block + row),
                     attention->key_size);
  prefetch_next_head(cached_row(head, attention->value, attention->value_type, head->block + row),
                     attention->value_size);
  prefetch_next_head(head->output + row * attention->output.row_stride, attention->value_size);
}

static void weigh_band(const Head *head, int64_t first, int64_t rows, int64_t keys) {
  int64_t padded = round_up(keys, LANES);
  for (int64_t r = 0; r < rows; r++) {
    float *scores = head->scores + r * SCORE_STRIDE;
    const QueryIndex query = {head->first.batch, head->first.head, head->first.row + first + r};
    const Interval visible = keys_of_row(head, first + r);
    adjust_scores(head->attention, query, head->block, keys, scores);
    hide_scores(scores, 0, min_i64(visible.begin - head->block, keys));
    hide_scores(scores, clamp_i64(visible.end - head->block, 0, keys), padded);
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
  int64_t keys = clamp_i64(keys_of_row(head, first + rows - 1).end, head->block, head->block_end) -
                 head->block;
  if (keys_of_row(head, first).begin >= head->block_end) keys = 0;
  if (keys == 0 && !fresh) return;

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
  KERNELS(gemm_kernels).multiply(&mixing);
}

// The current keys or values as floats, which last until the next call.
static MatrixView block_floats(const Head *head, HeadsView view, CacheType type, int64_t size,
                               const float *scales) {
  if (type == CACHE_F32)
    return (MatrixView){cached_row(head, view, type, head->block), view.row_stride,
                        view.column_stride};
  float *to = head->widened;
  const int64_t whole = size / LANES * LANES, element = cache_type_size(type);
  for (int64_t key = head->block; key < head->block_end; key++, to += size) {
    const char *from = cached_row(head, view, type, key);
    for (int64_t i = 0; i < whole; i += LANES)
      vec_store(to + i, load_cached(type, from, i));
    if (whole < size) {
      char last[sizeof(Vec)] = {0};
      memcpy(last, from + whole * element, (size - whole) * element);
      vec_store_partial(to + whole, load_cached(type, last, 0), (int)(size - whole));
    }
    for (int64_t i = 0; scales && i < size; i += LANES)
      vec_store_up_to(to + i,
                      vec_load_up_to(to + i, size - i) *
                          vec_load_up_to(scales + head->key_head * size + i, size - i),
                      size - i);
  }
  return (MatrixView){head->widened, size, 1};
}

static void pack_block(const Head *head) {
  const Attention *attention = head->attention;
  const int64_t keys = head->block_end - head->block, size = attention->key_size;
  if (keys == 0) return;
  const MatrixView key =
      block_floats(head, attention->key, attention->key_type, size, attention->key_scales);
  KERNELS(gemm_kernels)
      .pack((MatrixView){key.data, key.column_stride, key.row_stride}, size, keys, attention->scale,
            head->packed_keys, size * PANEL_WIDTH);
  const MatrixView value = block_floats(head, attention->value, attention->value_type,
                                        attention->value_size, attention->value_scales);
  KERNELS(gemm_kernels)
      .pack(value, keys, attention->value_size, 1, head->packed_values, keys * PANEL_WIDTH);
}

static void attend_blocks(Head *head) {
  const int64_t count = head->count;
  const int64_t begin = keys_of_row(head, 0).begin, end = keys_of_row(head, count - 1).end;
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
  head.output += row * head.attention->output.row_stride;
  head.first.row += row;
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
    if (gives_zeros(attention, sum))
      memset(output, 0, (size_t)attention->value_size * sizeof(float));
    else
      row_scale(output, attention->value_size, 1 / sum);
  }
}

static void attend_queries(const Attention *attention, QueryIndex first, int64_t count,
                           float *scratch) {
  const int64_t key_size = attention->key_size;
  Head head = {.attention = attention,
               .first = first,
               .key_head = first.head / (attention->heads / attention->key_heads),
               .query = {heads_row(attention->query, sizeof(float), first, 0),
                         attention->query.row_stride, attention->query.column_stride},
               .output = heads_row(attention->output, sizeof(float), first, 0),
               .count = count};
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
  divide_by_sums(&head, attention->sinks ? attention->sinks + first.head : NULL);
}

const AttentionKernels KERNELS(attention_kernels) = {.scratch_size = scratch_size,
                                                     .queries = attend_queries};
