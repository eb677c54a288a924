// A span is read in two phases, keys and then values. Each phase fetches the next one's memory
// evenly while it computes, so that neither waits for the other.
#include "kernels/attention/decode.h"

#include "kernels/attention/simd/scores.h"
#include "kernels/matmul/f32/simd/tiles.h"
#include "kernels/vector/constant.h"

enum {
  TILE_HEADS = 4,
  MIXED_VECTORS = VECTOR_REGISTERS / 8,
  SCORE_STRIDE = MOST_SPAN_KEYS + LANES,
  LINE_BYTES = 64,
};

// Memory to fetch, by so many bytes for each key that a tile reads.
typedef struct {
  uintptr_t next, due, step;
} Lookahead;

INLINE void look_ahead(Lookahead *ahead, int keys) {
  for (ahead->due += ahead->step * keys; ahead->next < ahead->due; ahead->next += LINE_BYTES)
    prefetch_address(ahead->next);
}

// Up to TILE_HEADS heads of one query, on the keys of a span that it sees.
typedef struct {
  int64_t count, size; // Of the keys or values, and their elements
  const char *rows;
  int64_t row_bytes;
  float *weights; // [head][SCORE_STRIDE]
  Lookahead *ahead;
} Tile;

// The last key stands in for those past the end.
INLINE void score_tile(const Tile *tile, const float *queries, int heads, CacheType type) {
  const int keys = LANES / (heads == 3 ? 4 : heads);
  const int64_t size = tile->size, count = tile->count;
  Lookahead ahead = *tile->ahead;
  for (int64_t key = 0; key < count; key += keys) {
    const char *rows[LANES];
    Vec sums[LANES];
    UNROLL for (int k = 0; k < keys; k++) {
      rows[k] = tile->rows + min_i64(key + k, count - 1) * tile->row_bytes;
    }
    UNROLL for (int lane = 0; lane < LANES; lane++) sums[lane] = vec_zero();
    look_ahead(&ahead, keys);
    for (int64_t i = 0; i < size; i += LANES) {
      UNROLL for (int k = 0; k < keys; k++) {
        const Vec part = load_cached(type, rows[k], i);
        UNROLL for (int h = 0; h < heads; h++) {
          sums[h * keys + k] = vec_fma(part, vec_load(queries + h * size + i), sums[h * keys + k]);
        }
      }
    }
    float scores[LANES];
    vec_store(scores, vec_sum_each(sums));
    UNROLL for (int h = 0; h < heads; h++) {
      memcpy(tile->weights + h * SCORE_STRIDE + key, scores + h * keys, keys * sizeof(float));
    }
  }
  *tile->ahead = ahead;
}

INLINE void mix_columns(const Tile *tile, int64_t column, float *means, int64_t stride, int heads,
                        int vectors, CacheType type) {
  Vec sums[TILE_HEADS][MIXED_VECTORS] = {0};
  Lookahead ahead = *tile->ahead;
  const char *row = tile->rows;
  for (int64_t key = 0, count = tile->count; key < count; key++, row += tile->row_bytes) {
    Vec values[MIXED_VECTORS];
    look_ahead(&ahead, vectors);
    UNROLL for (int v = 0; v < vectors; v++) values[v] = load_cached(type, row, column + v * LANES);
    UNROLL for (int h = 0; h < heads; h++) {
      const Vec weight = vec_splat(tile->weights[h * SCORE_STRIDE + key]);
      UNROLL for (int v = 0; v < vectors; v++) {
        sums[h][v] = vec_accumulate(sums[h][v], weight, values[v]);
      }
    }
  }
  UNROLL for (int h = 0; h < heads; h++) {
    UNROLL for (int v = 0; v < vectors; v++) {
      vec_store(means + h * stride + column + v * LANES, sums[h][v]);
    }
  }
  *tile->ahead = ahead;
}

INLINE void mix_tile(const Tile *tile, float *means, int64_t stride, int heads, CacheType type) {
  int64_t column = 0;
  for (; column + MIXED_VECTORS * LANES <= tile->size; column += MIXED_VECTORS * LANES)
    mix_columns(tile, column, means, stride, heads, MIXED_VECTORS, type);
  for (; column < tile->size; column += LANES)
    mix_columns(tile, column, means, stride, heads, 1, type);
}

// Makes a copy of what follows for each type.
#define FOR_THE_TYPE(type, given)                                                                  \
  UNROLL for (CacheType type = CACHE_F32; (type) <= CACHE_INT8; (type)++) if ((type) == (given))

static void score_heads(const Tile *tile, const float *queries, int64_t count, CacheType given) {
  FOR_THE_TYPE(type, given) {
    WITH_CONSTANT(heads, count, TILE_HEADS, score_tile(tile, queries, heads, type));
  }
}

static void mix_heads(const Tile *tile, float *means, int64_t stride, int64_t count,
                      CacheType given) {
  FOR_THE_TYPE(type, given) {
    WITH_CONSTANT(heads, count, TILE_HEADS, mix_tile(tile, means, stride, heads, type));
  }
}

// With the attention's scale, and those of quantized keys.
static void load_query(const Attention *attention, QueryIndex query, int64_t key_head, float *to) {
  const int64_t size = attention->key_size, step = attention->query.column_stride;
  const float *from = heads_row(attention->query, sizeof(float), query, 0);
  for (int64_t i = 0; step != 1 && i < size; i++)
    to[i] = from[i * step];
  for (int64_t i = 0; i < size; i += LANES) {
    Vec part = vec_load((step == 1 ? from : to) + i) * attention->scale;
    if (attention->key_scales) part *= vec_load(attention->key_scales + key_head * size + i);
    vec_store(to + i, part);
  }
}

// Leaves weights that add up to 1, so that the mean of huge values cannot overflow.
static SpanSummary weigh_row(const Attention *attention, QueryIndex query, Interval keys,
                             float *scores) {
  const int64_t count = keys.end - keys.begin, padded = round_up(count, LANES);
  adjust_scores(attention, query, keys.begin, count, scores);
  hide_scores(scores, count, padded);
  const float largest = row_largest(scores, padded);
  const float sum = weigh_scores(scores, scores, padded, largest == -INFINITY ? 0 : largest);
  if (sum > 0) row_scale(scores, padded, 1 / sum);
  return (SpanSummary){largest, sum};
}

// Only rows that follow each other are fetched. `reads` counts the calls of look_ahead's keys.
static Lookahead lookahead_of(HeadsView view, CacheType type, int64_t size, Span span,
                              int64_t reads) {
  if (view.row_stride != size || reads == 0) return (Lookahead){0};
  const uintptr_t first = (uintptr_t)heads_row(
      view, cache_type_size(type), (QueryIndex){span.batch, span.key_head, span.keys.begin}, 0);
  const int64_t bytes = (span.keys.end - span.keys.begin) * size * cache_type_size(type);
  return (Lookahead){first, first, ceil_div(bytes, reads)};
}

static Tile tile_of(HeadsView view, CacheType type, int64_t size, Span span, float *weights,
                    Lookahead *ahead) {
  const QueryIndex first = {span.batch, span.key_head, span.keys.begin};
  return (Tile){.count = span.keys.end - span.keys.begin,
                .size = size,
                .rows = heads_row(view, cache_type_size(type), first, 0),
                .row_bytes = view.row_stride * cache_type_size(type),
                .weights = weights,
                .ahead = ahead};
}

// The first tile of heads fetches the values, and all tiles share the fetching of the next keys.
static void summarize(const Attention *attention, Span span, Span next, float *queries,
                      char *summaries) {
  const int64_t group = attention->heads / attention->key_heads, bytes = summary_bytes(attention);
  const int64_t tiles = ceil_div(group, TILE_HEADS), length = span.keys.end - span.keys.begin;
  const int64_t key_size = attention->key_size, value_size = attention->value_size;
  Lookahead values =
      lookahead_of(attention->value, attention->value_type, value_size, span, length);
  Lookahead keys = lookahead_of(attention->key, attention->key_type, key_size, next,
                                length * value_size / LANES * tiles * attention->queries);
  _Alignas(LINE_BYTES) float weights[TILE_HEADS * SCORE_STRIDE];
  for (int64_t row = 0; row < attention->queries; row++) {
    const Interval visible = visible_keys(attention, span.batch, row);
    Span seen = span;
    seen.keys.begin = clamp_i64(visible.begin, span.keys.begin, span.keys.end);
    seen.keys.end = clamp_i64(visible.end, seen.keys.begin, span.keys.end);
    for (int64_t done = 0, left = tiles; left > 0; left--) {
      const int64_t heads = ceil_div(group - done, left), first = span.key_head * group + done;
      for (int64_t h = 0; h < heads; h++)
        load_query(attention, (QueryIndex){span.batch, first + h, row}, span.key_head,
                   queries + h * key_size);
      Tile tile = tile_of(attention->key, attention->key_type, key_size, seen, weights, &values);
      score_heads(&tile, queries, heads, attention->key_type);
      values.step = 0;
      for (int64_t h = 0; h < heads; h++)
        *(SpanSummary *)(summaries + h * bytes) =
            weigh_row(attention, (QueryIndex){span.batch, first + h, row}, seen.keys,
                      weights + h * SCORE_STRIDE);
      tile = tile_of(attention->value, attention->value_type, value_size, seen, weights, &keys);
      mix_heads(&tile, (float *)(summaries + sizeof(SpanSummary)), bytes / 4, heads,
                attention->value_type);
      done += heads;
      summaries += heads * bytes;
    }
  }
}

static float share_of(const SpanSummary *summary, float largest) {
  return summary->largest == largest ? summary->sum
                                     : summary->sum * expf(summary->largest - largest);
}

static void merge(const Attention *attention, QueryIndex query, const char *summaries,
                  int64_t count, int64_t stride) {
  const int64_t size = attention->value_size;
  const float sink = attention->sinks ? attention->sinks[query.head] : -INFINITY;
  float largest = sink;
  for (int64_t i = 0; i < count; i++)
    largest = fmaxf(largest, ((const SpanSummary *)(summaries + i * stride))->largest);
  float sum = sink == -INFINITY ? 0 : share_of(&(SpanSummary){sink, 1}, largest);
  for (int64_t i = 0; i < count; i++)
    sum += share_of((const SpanSummary *)(summaries + i * stride), largest);

  float *output = heads_row(attention->output, sizeof(float), query, 0);
  const bool is_zero = gives_zeros(attention, sum);
  for (int64_t k = 0; k < size; k += LANES)
    vec_store(output + k, vec_splat(is_zero || sum > 0 ? 0 : NAN));
  for (int64_t i = 0; i < count && !is_zero; i++) {
    const SpanSummary *summary = (const SpanSummary *)(summaries + i * stride);
    const Vec share = vec_splat(share_of(summary, largest) / sum);
    const float *mean = (const float *)(summary + 1);
    for (int64_t k = 0; k < size; k += LANES)
      vec_store(output + k, vec_fma(share, vec_load(mean + k), vec_load(output + k)));
  }
  if (!attention->value_scales) return;
  const int64_t key_head = query.head / (attention->heads / attention->key_heads);
  for (int64_t k = 0; k < size; k++)
    output[k] *= attention->value_scales[key_head * size + k];
}

const DecodeKernels KERNELS(decode_kernels) = {LANES, summarize, merge};
