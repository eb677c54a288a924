// A panel of packed weights, and the order in which a block's tiles go through the panels.
#pragma once

#include "kernels/matmul/f32/simd/strip.h"
#include "kernels/matmul/int4/int4_product.h"
#include "kernels/vector/bytes.h"
#include "kernels/vector/halves.h"

// The sums of a chunk take half of the registers.
enum {
  CHUNK_ROWS = VECTOR_REGISTERS / 2 / TILE_VECTORS,
  LOW_ROWS = 4,
  AHEAD_WORDS = 1024,
  AHEAD_SCALE_BYTES = 512
};

typedef struct {
  const Int4Format *format;
  const uint32_t *words;
  const char *scales, *zeros;
} Panel;

INLINE Panel panel_of(const Packed *weights, int64_t index) {
  const Int4Format *format = weights->parts[INT4_FORMAT];
  const uint32_t *words = weights->parts[INT4_WORDS];
  const char *scales = weights->parts[INT4_SCALES], *zeros = weights->parts[INT4_ZEROS];
  const int64_t at = index * format->blocks * PANEL_WIDTH;
  return (Panel){.format = format,
                 .words = words + index * format->words_per_column * PANEL_WIDTH,
                 .scales = scales + at * stored_size(format->scale_type),
                 .zeros = zeros ? zeros + at * stored_size(format->zero_type) : NULL};
}

INLINE Vec load_stored(StoredType type, const char *values, int64_t index) {
  if (type == STORED_F32) return vec_load(values + index * sizeof(float));
  if (type == STORED_BYTE) return vec_from_int(vec_load_bytes(values + index));
  VecHalf halves;
  memcpy(&halves, values + index * sizeof(uint16_t), sizeof halves);
  return type == STORED_F16 ? from_float16(halves) : from_bfloat16(halves);
}

INLINE void load_block(StoredType type, const char *values, int64_t block, Vec to[TILE_VECTORS]) {
  UNROLL for (StoredType known = STORED_BYTE; known <= STORED_F32; known++) {
    if (known != type) continue;
    const char *first = values + block * PANEL_WIDTH * stored_size(known);
    UNROLL for (int i = 0; i < PANEL_WIDTH * stored_size(known); i += 64) {
      __builtin_prefetch(first + AHEAD_SCALE_BYTES + i);
    }
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) to[v] = load_stored(known, first, v * LANES);
  }
}

INLINE void load_zeros(const Panel *panel, int64_t block, Vec to[TILE_VECTORS]) {
  UNROLL for (int v = 0; v < TILE_VECTORS; v++) to[v] = vec_splat(panel->format->zero);
  if (panel->zeros) load_block(panel->format->zero_type, panel->zeros, block, to);
}

// One word of each column.
INLINE void load_words(const uint32_t *words, VecBits to[TILE_VECTORS]) {
  UNROLL for (int i = 0; i < PANEL_WIDTH; i += LINE_FLOATS)
      __builtin_prefetch(words + AHEAD_WORDS + i);
  UNROLL for (int v = 0; v < TILE_VECTORS; v++) to[v] = (VecBits)vec_load(words + v * LANES);
}

// A tile's results so far. Those of a low tile stay in registers, and others in memory, where the
// compiler cannot be tempted to spill the sums of the innermost loop instead.
typedef struct {
  Vec held[CHUNK_ROWS / 2][TILE_VECTORS];
  Vec (*stored)[TILE_VECTORS];
} Totals;

INLINE Vec *totals_row(Totals *totals, int rows, int row) {
  return rows <= CHUNK_ROWS / 2 ? totals->held[row] : totals->stored[row];
}

INLINE void add_to_total(Vec *total, Vec a, Vec b) { *total = vec_fma(a, b, *total); }

INLINE void start_totals(Totals *totals, int rows, const float *bias) {
  UNROLL for (int r = 0; r < rows; r++) {
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) totals_row(totals, rows, r)[v] =
        vec_load(bias + v * LANES);
  }
}

INLINE void store_totals(Totals *totals, int rows) {
  UNROLL for (int r = 0; r < rows; r++) {
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) totals->stored[r][v] =
        totals_row(totals, rows, r)[v];
  }
}

// Counts the chunks of a column, and says which block each is in.
typedef struct {
  int64_t left, block, left_in_block, per_block;
} ChunkCount;

INLINE ChunkCount count_chunks(const Int4Format *format, int bits) {
  const int64_t per_block = ceil_div(format->block, CHUNK_TERMS);
  return (ChunkCount){
      .left = format->words_per_column / bits, .left_in_block = per_block, .per_block = per_block};
}

INLINE void next_chunk(ChunkCount *count) {
  count->left--;
  if (--count->left_in_block) return;
  count->left_in_block = count->per_block;
  count->block++;
}

// Each height is a copy of the kernel.
// NOLINTNEXTLINE(misc-redundant-expression): under some sets the two heights are the same
INLINE bool is_tile_height(int rows) { return rows <= LOW_ROWS || rows == CHUNK_ROWS; }

typedef void MultiplyTile(const Panel *panel, const void *chunks, int64_t rows, const float *bias,
                          Vec (*results)[TILE_VECTORS]);

static inline void multiply_tiles(const Packed *weights, int64_t index, const char *chunks,
                                  int64_t chunk_size, const GemmBlock *block,
                                  MultiplyTile *multiply) {
  const int64_t row_bytes = ceil_div(block->depth, CHUNK_TERMS) * chunk_size;
  Strip strip = new_strip(block);
  float padded_bias[PANEL_WIDTH];
  Vec results[CHUNK_ROWS][TILE_VECTORS];
  for (; strip.column < block->columns; strip.column += PANEL_WIDTH, index++) {
    const Panel panel = panel_of(weights, index);
    start_epilogue(&strip, PANEL_WIDTH, padded_bias);
    for (int rows; strip.row < block->rows; strip.row += rows) {
      const int64_t left = block->rows - strip.row, within = strip.row % CHUNK_ROWS;
      rows = left >= CHUNK_ROWS ? CHUNK_ROWS : (int)min_i64(left, LOW_ROWS);
      multiply(&panel, chunks + (strip.row - within) * row_bytes + within * chunk_size, rows,
               strip.bias, results);
      float *c = block->c + strip.row * block->c_stride + strip.column;
      for (int r = 0; strip.stores && r < rows; r++)
        memcpy(c + r * block->c_stride, results[r], sizeof results[r]);
      if (!strip.stores) finish_any_tile(&strip, (float *)results, rows, PANEL_WIDTH);
    }
  }
}
