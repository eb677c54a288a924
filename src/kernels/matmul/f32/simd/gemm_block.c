// GCC would trade the counter of the inner loop for more of them, and for code around each tile.
#ifndef __clang__
#pragma GCC optimize("no-ivopts")
#endif

#include "kernels/matmul/f32/gemm_block.h"

#include "base/integers.h"
#include "kernels/image/transpose.h"
#include "kernels/matmul/f32/simd/spread_tile.h"

enum {
  UNROLLED = 4,
  // With this few tiles under a panel, the time goes to fetching B, and memory delivers it faster
  // to several streams of prefetches. Taller blocks are bound by their FMAs, and have one stream.
  HUNGRY_TILES = 3,
  HUNGRY_STREAMS = 4,

  PACK_ROWS = 16,
};

// `a` points at the ends of the rows, so that one counter serves as index and as bound.
// `halves` is 0 unless the tile is spread.
INLINE void add_tap(Sums sums, int rows, int vectors, int halves, int streams, Strip *strip,
                    const float *const *a, const float *b) {
  int64_t k = -strip->block->depth, panel_stride = strip->block->b_panel_stride;
  if (!streams) {
    for (int64_t b_step = strip->b_step; k < 0; k++, b += b_step)
      add_products(sums, rows, vectors, a, k, b, panel_stride);
    return;
  }
  if (__builtin_expect(strip->plain_steps > 0, 0)) {
    for (int64_t end = k + strip->plain_steps; k < end; k++, b += strip->b_step) {
      if (halves)
        add_spread(sums, rows, halves, 1, a, k, b);
      else
        add_products(sums, rows, vectors, a, k, b, panel_stride);
    }
  }
  uintptr_t prefetch = strip->prefetch, step = strip->prefetch_step,
            distance = strip->stream_distance;
  strip->prefetch += strip->prefetch_tap_step;
  for (; k < 0; k += UNROLLED, b += UNROLLED * PANEL_WIDTH) {
    prefetch += step;
    UNROLL for (int i = 0; i < UNROLLED; i++) {
      if (i < streams) prefetch_panel_row(prefetch + i * distance);
      if (i == 2 && vectors > TILE_VECTORS) prefetch_panel_row(prefetch + distance);
      if (!halves)
        add_products(sums, rows, vectors, a, k + i, b + i * PANEL_WIDTH, panel_stride);
      else if (i % 2 == 0)
        add_spread(sums, rows, halves, 2, a, k + i, b + i * PANEL_WIDTH);
    }
  }
}

INLINE void sum_tile(Sums sums, int rows, int vectors, int halves, int streams, Strip *strip) {
  const GemmBlock *block = strip->block;
  const bool is_scaled = LANES == 16 && block->b_scales; // No other set pairs its weights
  const int width = halves ? halves : vectors;
  UNROLL for (int v = 0; v < width; v++) {
    Vec bias = is_scaled || halves ? vec_zero() : vec_load(strip->bias + v * LANES);
    UNROLL for (int r = 0; r < rows; r++) sums[r][v] = bias;
  }
  for (int64_t tap = 0; tap < strip->taps; tap++) {
    const float *a[TILE_ROWS];
    int64_t stride = block->a_stride, first = strip->row * stride;
    if (block->a_rows) {
      const float *const *pointers = block->a_rows + first + tap;
      UNROLL for (int r = 0; r < rows; r++, pointers += stride) {
        a[r] = *pointers + (block->a_offset + block->depth);
      }
    } else {
      a[0] = block->a + first + block->depth;
      UNROLL for (int r = 1; r < rows; r++) a[r] = a[r - 1] + stride;
    }
    add_tap(sums, rows, vectors, halves, streams, strip, a, strip->b + tap * strip->b_tap_step);
  }
  UNROLL for (int r = 0; r < rows && halves; r++) {
    join_spread(sums[r], halves);
    UNROLL for (int v = 0; v < vectors && !is_scaled; v++) sums[r][v] +=
        vec_load(strip->bias + v * LANES);
  }
  if (is_scaled) scale_and_shift(sums, rows, vectors, strip);
}

INLINE void run_tiles(Strip *strip, int rows, int vectors, int halves, int streams) {
  for (; strip->row < strip->end_row; strip->row += rows) {
    Sums sums;
    if (strip->block->b_next)
      prefetch_results(strip, rows, vectors > TILE_VECTORS && streams ? 2 : 1);
    sum_tile(sums, rows, vectors, halves, streams, strip);
    finish_tile(sums, rows, vectors, strip);
  }
}

// Each shape of tile is a function of its own, which has all the registers to itself.
#define DEFINE_TILES(name, rows, vectors, halves, streams)                                         \
  static void name(Strip *strip) {                                                                 \
    if ((rows) <= TILE_ROWS && (SPREADS_ODD || (halves) % 2 == 0))                                 \
      run_tiles(strip, rows, vectors, halves, streams);                                            \
  }
#define DEFINE_HEIGHT(rows)                                                                        \
  DEFINE_TILES(one_half_##rows, rows, 1, 1, 1)                                                     \
  DEFINE_TILES(narrow_##rows, rows, TILE_VECTORS / 2, 2 * SPREADS_TWO, 1)                          \
  DEFINE_TILES(three_halves_##rows, rows, 2, 3, 1)                                                 \
  DEFINE_TILES(panel_##rows, rows, TILE_VECTORS, 0, 1)                                             \
  DEFINE_TILES(hungry_##rows, rows, TILE_VECTORS, 0, HUNGRY_STREAMS)
DEFINE_HEIGHT(1)
DEFINE_HEIGHT(2)
DEFINE_HEIGHT(3)
DEFINE_HEIGHT(4)
DEFINE_HEIGHT(5)
DEFINE_HEIGHT(6)
DEFINE_HEIGHT(7)
DEFINE_HEIGHT(8)
DEFINE_TILES(wide_1, 1, WIDEST_VECTORS, 0, 0)
DEFINE_TILES(wide_2, 2, WIDE_VECTORS, 0, 0)
#define DEFINE_DOUBLE(rows)                                                                        \
  static void double_##rows(Strip *strip) {                                                        \
    if (HAS_DOUBLE_TILES) run_tiles(strip, rows, 2 * TILE_VECTORS, 0, 1);                          \
  }
DEFINE_DOUBLE(4)
DEFINE_DOUBLE(5)
DEFINE_DOUBLE(6)

typedef void (*Tiles)(Strip *strip);
#define BY_HEIGHT(name)                                                                            \
  { NULL, name##_1, name##_2, name##_3, name##_4, name##_5, name##_6, name##_7, name##_8 }
static const Tiles hungry_tiles[] = BY_HEIGHT(hungry), panel_tiles[] = BY_HEIGHT(panel);
// By the quarters of a panel that they cover.
static const Tiles partial_tiles[][9] = {BY_HEIGHT(one_half), BY_HEIGHT(narrow),
                                         BY_HEIGHT(three_halves)};

static const Tiles double_tiles[] = {[4] = double_4, double_5, double_6};

static Strip plan_strips(const GemmBlock *block, int64_t tiles, int64_t streams) {
  Strip strip = new_strip(block);
  strip.taps = block->a_rows ? block->taps : 1;
  strip.b_step = block->b_row_stride ? block->b_row_stride : PANEL_WIDTH;
  strip.b_tap_step = block->depth * strip.b_step;
  strip.plain_steps = strip.b_step == PANEL_WIDTH ? block->depth % UNROLLED : block->depth;
  if (block->b_next) {
    const int64_t row_bytes = PANEL_WIDTH * sizeof(float);
    strip.prefetch_step = ceil_div(UNROLLED * row_bytes, tiles * streams);
    strip.prefetch_tap_step = block->depth * strip.prefetch_step / UNROLLED;
    strip.stream_distance = strip.taps * block->depth * row_bytes / HUNGRY_STREAMS;
  }
  return strip;
}

// Returns the columns that it has done.
static int64_t multiply_double_panels(const GemmBlock *block) {
  const Tiling tiling = tiling_within(block->rows, DOUBLE_ROWS);
  Strip strip = plan_strips(block, tiling.tall + tiling.low, 1);
  strip.stream_distance =
      block->next_panel_bytes ? block->next_panel_bytes : block->b_panel_stride * 4;
  for (; strip.column + 2 * PANEL_WIDTH <= block->columns; strip.column += 2 * PANEL_WIDTH) {
    start_strip(&strip, 2 * PANEL_WIDTH, NULL);
    strip.end_row = tiling.tall * tiling.height;
    double_tiles[tiling.height](&strip);
    strip.end_row = block->rows;
    if (tiling.low) double_tiles[tiling.height - 1](&strip);
  }
  return strip.column;
}

static void multiply(const GemmBlock *block) {
  if (block->rows == 0) return;
  const int64_t tiles = ceil_div(block->rows, TILE_ROWS);
  const bool is_hungry = block->b_next && tiles <= HUNGRY_TILES;
  Strip strip = plan_strips(block, tiles, is_hungry ? HUNGRY_STREAMS : 1);
  float padded_bias[PANEL_WIDTH];
  if (HAS_DOUBLE_TILES && !is_hungry && block->rows >= TILE_ROWS && has_costly_loads())
    strip.column = multiply_double_panels(block);

  int64_t wide = (block->rows == 1 ? WIDEST_VECTORS : WIDE_VECTORS) * LANES;
  for (; block->rows <= 2 && strip.column + wide <= block->columns; strip.column += wide) {
    start_strip(&strip, wide, padded_bias);
    strip.end_row = block->rows;
    (block->rows == 1 ? wide_1 : wide_2)(&strip);
  }

  const Tiling tiling = tiling_of(block->rows);
  const int64_t height = tiling.height, tall_rows = tiling.tall * height;
  const Tiles *full_tiles = is_hungry ? hungry_tiles : panel_tiles;
  for (; strip.column < block->columns; strip.column += PANEL_WIDTH) {
    const int64_t quarters =
        round_up(ceil_div(block->columns - strip.column, PANEL_WIDTH / 4), SPREADS_ODD ? 1 : 2);
    const Tiles *by_height = quarters < 4 ? partial_tiles[quarters - 1] : full_tiles;
    start_strip(&strip, quarters <= 2 ? PANEL_WIDTH / 2 : PANEL_WIDTH, padded_bias);
    strip.end_row = tall_rows;
    by_height[height](&strip);
    strip.end_row = block->rows;
    if (tall_rows < block->rows) by_height[height - 1](&strip);
  }
}

// A band of rows at a time, so that both the reads and the writes come in long runs.
static void pack_rows(MatrixView b, int64_t depth, int64_t columns, float *panels,
                      int64_t panel_stride) {
  for (int64_t band = 0; band < depth; band += PACK_ROWS) {
    int64_t band_end = min_i64(band + PACK_ROWS, depth);
    for (int64_t column = 0; column < columns; column += PANEL_WIDTH) {
      float *to = panels + column / PANEL_WIDTH * panel_stride + band * PANEL_WIDTH;
      for (int64_t k = band; k < band_end; k++, to += PANEL_WIDTH) {
        const char *from = matrix_view_at(b, k, column).data;
        UNROLL for (int i = 0; i < PANEL_WIDTH; i += LANES) {
          int64_t left = columns - column - i;
          vec_store(to + i, left > 0 ? vec_load_up_to(from + 4 * i, left) : vec_zero());
        }
      }
    }
  }
}

static void pack_columns(MatrixView b, int64_t depth, int64_t columns, float *panel) {
  if (columns < PANEL_WIDTH) memset(panel, 0, (size_t)depth * PANEL_WIDTH * sizeof(float));
  if (b.row_stride == 1) {
    KERNELS(transpose_kernels)
        .transpose(b.data, b.column_stride, panel, PANEL_WIDTH, columns, depth);
    return;
  }
  for (int64_t k = 0; k < depth; k++)
    for (int64_t i = 0; i < columns; i++)
      memcpy(panel + k * PANEL_WIDTH + i, matrix_view_at(b, k, i).data, sizeof(float));
}

static void pack(MatrixView b, int64_t depth, int64_t columns, float scale, float *panels,
                 int64_t panel_stride) {
  if (depth == 0) return;
  if (b.column_stride == 1) pack_rows(b, depth, columns, panels, panel_stride);
  for (int64_t column = 0; column < columns; column += PANEL_WIDTH) {
    float *panel = panels + column / PANEL_WIDTH * panel_stride;
    if (b.column_stride != 1)
      pack_columns(matrix_view_at(b, 0, column), depth, min_i64(PANEL_WIDTH, columns - column),
                   panel);
    if (scale != 1)
      for (int64_t i = 0; i < depth * PANEL_WIDTH; i += LANES)
        vec_store(panel + i, vec_load(panel + i) * scale);
  }
}

const GemmKernels KERNELS(gemm_kernels) = {.lanes = LANES,
                                           .panel_width = PANEL_WIDTH,
                                           .tile_rows = TILE_ROWS,
                                           .multiply = multiply,
                                           .pack = pack};
