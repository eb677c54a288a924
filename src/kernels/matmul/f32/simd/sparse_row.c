#include "kernels/matmul/f32/sparse_row.h"

#include "kernels/matmul/f32/simd/tiles.h"

INLINE void multiply_panels(const GemmBlock *block, const SparseRow *row, int64_t column,
                            int panels) {
  const float *b = block->b + column / PANEL_WIDTH * block->b_panel_stride;
  const int64_t stride = block->b_panel_stride;
  Vec sums[SPARSE_ROW_PANELS][TILE_VECTORS] = {0};
  for (int64_t i = 0; i < row->count; i++) {
    const Vec value = vec_splat(row->values[i]);
    const float *weights = b + row->offsets[i];
    const uintptr_t ahead = (uintptr_t)b + row->offsets[i + SPARSE_ROW_AHEAD] * sizeof(float);
    UNROLL for (int p = 0; p < panels; p++) {
      prefetch_panel_row(ahead + p * stride * sizeof(float));
      UNROLL for (int v = 0; v < TILE_VECTORS; v++) sums[p][v] =
          vec_fma(value, vec_load(weights + p * stride + v * LANES), sums[p][v]);
    }
  }
  UNROLL for (int i = 0; i < panels * TILE_VECTORS; i++, column += LANES) {
    if (column >= block->columns) break;
    Vec sum = sums[i / TILE_VECTORS][i % TILE_VECTORS];
    if (block->b_scales) sum *= vec_load(block->b_scales + column);
    vec_store_up_to(block->c + column, sum, block->columns - column);
  }
}

static void multiply(const GemmBlock *block, const SparseRow *row) {
  enum { WIDTH = SPARSE_ROW_PANELS * PANEL_WIDTH };
  int64_t column = 0;
  for (; column + WIDTH - PANEL_WIDTH < block->columns; column += WIDTH)
    multiply_panels(block, row, column, SPARSE_ROW_PANELS);
  for (; column < block->columns; column += PANEL_WIDTH)
    multiply_panels(block, row, column, 1);
}

const SparseRowKernels KERNELS(sparse_row_kernels) = {multiply};
