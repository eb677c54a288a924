#include "kernels/matmul/half/half_product.h"

#include "kernels/matmul/f32/simd/strip.h"
#include "kernels/vector/constant.h"
#include "kernels/vector/halves.h"

enum {
  TALLEST = TILE_ROWS < 6 ? TILE_ROWS : 6,
  ROW_BYTES = PANEL_WIDTH * sizeof(uint16_t),
  PREFETCH_BYTES = 2048, // Ahead in each panel, where one tile has all the rows
};

INLINE Vec load_weights(const uint16_t *from, bool is_bfloat16) {
  VecHalf halves;
  memcpy(&halves, from, sizeof halves);
  return is_bfloat16 ? from_bfloat16(halves) : from_float16(halves);
}

INLINE void multiply_tile(Strip *strip, int rows, int vectors, bool is_bfloat16) {
  const GemmBlock *block = strip->block;
  const int64_t panel_stride = block->b_panel_stride, depth = block->depth;
  const uint16_t *b = (const uint16_t *)block->b + strip->column / PANEL_WIDTH * panel_stride;
  const float *a[TILE_ROWS];
  Sums sums;
  UNROLL for (int r = 0; r < rows; r++) {
    a[r] = block->a + (strip->row + r) * block->a_stride;
    UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = vec_load(strip->bias + v * LANES);
  }
  uintptr_t prefetch = strip->prefetch;
  const uintptr_t step = strip->prefetch_step;
  for (int64_t k = 0; k < depth; k++, b += PANEL_WIDTH, prefetch += step) {
    Vec weights[WIDEST_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) {
      const uint16_t *from = b + v / TILE_VECTORS * panel_stride + v % TILE_VECTORS * LANES;
      if (v % TILE_VECTORS == 0)
        prefetch_address(prefetch + v / TILE_VECTORS * panel_stride * sizeof *b);
      weights[v] = load_weights(from, is_bfloat16);
    }
    UNROLL for (int r = 0; r < rows; r++) {
      const Vec value = vec_splat(a[r][k]);
      UNROLL for (int v = 0; v < vectors; v++) sums[r][v] =
          vec_accumulate(sums[r][v], value, weights[v]);
    }
  }
  strip->prefetch = prefetch;
  finish_tile(sums, rows, vectors, strip);
}

// Several tiles fetch the next panel between them.
INLINE void start_panel(Strip *strip, int64_t width, int64_t tiles, float *padded_bias) {
  const GemmBlock *block = strip->block;
  const uintptr_t panel_bytes = block->b_panel_stride * sizeof(uint16_t);
  const uintptr_t panel = (uintptr_t)block->b + strip->column / PANEL_WIDTH * panel_bytes;
  const bool is_last = strip->column + PANEL_WIDTH >= block->columns;
  start_epilogue(strip, width, padded_bias);
  strip->prefetch = tiles == 1 ? panel + PREFETCH_BYTES
                    : is_last  ? (uintptr_t)block->b_next
                               : panel + panel_bytes;
  strip->prefetch_step = ceil_div(ROW_BYTES, tiles);
}

INLINE void multiply(const GemmBlock *block, bool is_bfloat16) {
  if (block->rows == 0) return;
  const int64_t tiles = ceil_div(block->rows, TALLEST), tallest = ceil_div(block->rows, tiles);
  const int64_t tall_tiles = block->rows - tiles * (tallest - 1);
  Strip strip = new_strip(block);
  float padded_bias[PANEL_WIDTH];
  const int64_t wide = (block->rows == 1 ? WIDEST_VECTORS : WIDE_VECTORS) * LANES;
  for (; block->rows <= 2 && strip.column + wide <= block->columns; strip.column += wide) {
    start_panel(&strip, wide, 1, padded_bias);
    if (block->rows == 1) multiply_tile(&strip, 1, WIDEST_VECTORS, is_bfloat16);
    if (block->rows == 2) multiply_tile(&strip, 2, WIDE_VECTORS, is_bfloat16);
  }
  for (; strip.column < block->columns; strip.column += PANEL_WIDTH) {
    start_panel(&strip, PANEL_WIDTH, tiles, padded_bias);
    for (int64_t tile = 0; tile < tiles; tile++) {
      const int64_t height = tallest - (tile >= tall_tiles);
      WITH_CONSTANT(rows, height, TALLEST, multiply_tile(&strip, rows, TILE_VECTORS, is_bfloat16));
      strip.row += height;
    }
  }
}

static void multiply_float16(const GemmBlock *block) { multiply(block, false); }
static void multiply_bfloat16(const GemmBlock *block) { multiply(block, true); }

const HalfKernels KERNELS(half_kernels) = {multiply_float16, multiply_bfloat16};
