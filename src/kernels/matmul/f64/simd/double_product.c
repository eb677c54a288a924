#include "kernels/matmul/f64/double_product.h"
#include "kernels/vector/doubles.h"

// The sums of a tile fill three quarters of the registers.
enum {
  ROWS = VECTOR_REGISTERS >= 32 ? 8 : 6,
  VECTORS = VECTOR_REGISTERS >= 32 ? 3 : 2,
  WIDTH = VECTORS * DOUBLE_LANES,
  PANEL_TERMS = (24 << 10) / (WIDTH * sizeof(double)), // A panel stays in the first-level cache
  STREAMED_TERMS = 8, // So many rows of B are streams that the processor's prefetcher can follow
};

// Some terms of some columns, for any number of rows.
typedef struct {
  const double *a;
  const char *b; // Read in whole vectors
  double *c;
  int64_t a_stride, b_step, c_stride; // That of B is in bytes
  int64_t terms, columns;
  bool accumulates;
} Part;

INLINE void multiply_tile(const Part *part, int rows, int vectors, const char *b, double *c,
                          int64_t columns) {
  Doubles sums[ROWS][VECTORS];
  const double *a[ROWS];
  UNROLL for (int r = 0; r < rows; r++) {
    a[r] = part->a + r * part->a_stride;
    UNROLL for (int v = 0; v < vectors; v++) {
      sums[r][v] = (Doubles){0};
      __builtin_prefetch(c + r * part->c_stride + v * DOUBLE_LANES);
    }
  }
  for (int64_t k = 0, terms = part->terms, step = part->b_step; k < terms; k++, b += step) {
    Doubles weights[VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) weights[v] = (Doubles)vec_load(b + v * sizeof(Vec));
    UNROLL for (int r = 0; r < rows; r++) {
      const Doubles value = doubles_splat(a[r][k]);
      UNROLL for (int v = 0; v < vectors; v++) {
        sums[r][v] = doubles_fma(value, weights[v], sums[r][v]);
      }
    }
  }
  UNROLL for (int r = 0; r < rows; r++, c += part->c_stride) {
    UNROLL for (int v = 0; v < vectors; v++) {
      const int64_t left = v + 1 < vectors ? DOUBLE_LANES : columns - v * DOUBLE_LANES;
      if (part->accumulates) sums[r][v] += doubles_load_up_to(c + v * DOUBLE_LANES, left);
      doubles_store_up_to(c + v * DOUBLE_LANES, sums[r][v], left);
    }
  }
}

// A row of tiles that all have so many vectors.
INLINE void multiply_band(const Part *given, int rows, int vectors) {
  const Part part = *given;
  for (int64_t i = 0; i < part.columns; i += WIDTH)
    multiply_tile(&part, rows, vectors, part.b + i * sizeof(double), part.c + i, part.columns - i);
}

static void multiply_rows(Part part, int64_t count) {
  const int64_t vectors = min_i64(ceil_div(part.columns, DOUBLE_LANES), VECTORS);
  for (int64_t height; count > 0; count -= height) {
    height = count >= ROWS ? ROWS : count >= 4 ? 4 : count >= 2 ? 2 : 1;
    UNROLL for (int v = 1; v <= VECTORS; v++) {
      if (v != vectors) continue;
      if (height == ROWS) multiply_band(&part, ROWS, v);
      if (height == 4) multiply_band(&part, 4, v);
      if (height == 2) multiply_band(&part, 2, v);
      if (height == 1) multiply_band(&part, 1, v);
    }
    part.a += height * part.a_stride;
    part.c += height * part.c_stride;
  }
}

// With B in place.
static Part part_of(const DoubleBlock *block, int64_t term, int64_t most_terms, int64_t column,
                    int64_t most_columns) {
  const MatrixView b = block->b;
  return (Part){.a = block->a + term,
                .b = (const char *)b.data +
                     (term * b.row_stride + column * b.column_stride) * sizeof(double),
                .c = block->c + column,
                .a_stride = block->a_stride,
                .b_step = b.row_stride * (int64_t)sizeof(double),
                .c_stride = block->c_stride,
                .terms = min_i64(most_terms, block->depth - term),
                .columns = min_i64(most_columns, block->columns - column),
                .accumulates = term > 0};
}

static void copy_panel(Part *part, int64_t column_stride, double *panel) {
  const Part from = *part;
  part->b = (const char *)panel;
  part->b_step = WIDTH * sizeof(double);
  for (int64_t k = 0; k < from.terms; k++, panel += WIDTH) {
    const char *row = from.b + k * from.b_step;
    if (column_stride == 1) {
      for (int64_t i = 0; i < from.columns; i += DOUBLE_LANES) {
        vec_store(panel + i, (Vec)doubles_load_up_to(row + i * sizeof(double), from.columns - i));
        __builtin_prefetch(row + (i + WIDTH) * sizeof(double), 0, 2);
      }
      continue;
    }
    vec_store(panel + (from.columns - 1) / DOUBLE_LANES * DOUBLE_LANES, vec_zero());
    for (int64_t i = 0; i < from.columns; i++)
      memcpy(panel + i, row + i * column_stride * sizeof(double), sizeof(double));
  }
}

static void multiply(const DoubleBlock *block) {
  if (block->depth == 0) {
    for (int64_t row = 0; row < block->rows; row++)
      memset(block->c + row * block->c_stride, 0, block->columns * sizeof(double));
    return;
  }
  _Alignas(sizeof(Vec)) double panel[PANEL_TERMS * WIDTH];
  const bool streams = block->rows <= ROWS && block->b.column_stride == 1;
  const int64_t streamed = streams ? block->columns / WIDTH * WIDTH : 0;
  for (int64_t term = 0; streamed && term < block->depth; term += STREAMED_TERMS)
    multiply_rows(part_of(block, term, STREAMED_TERMS, 0, streamed), block->rows);
  const int64_t terms = ceil_div(block->depth, ceil_div(block->depth, PANEL_TERMS));
  for (int64_t term = 0; term < block->depth; term += terms)
    for (int64_t column = streamed; column < block->columns; column += WIDTH) {
      Part part = part_of(block, term, terms, column, WIDTH);
      copy_panel(&part, block->b.column_stride, panel);
      multiply_rows(part, block->rows);
    }
}

const DoubleKernels KERNELS(double_kernels) = {
    .tile_rows = ROWS, .panel_width = WIDTH, .multiply = multiply};
