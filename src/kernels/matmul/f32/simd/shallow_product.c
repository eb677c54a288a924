#include "kernels/matmul/f32/shallow_product.h"

#include "kernels/matmul/f32/simd/tiles.h"

enum { UNROLLED = 4, WIDE_VECTORS = TILE_VECTORS * 3 / 2, DOUBLE_VECTORS = 2 * TILE_VECTORS };
// A band is two tiles of one panel, or a few lower ones of the last panel and a half.
enum { BAND_ROWS = 2 * TILE_ROWS, WIDE_ROWS = TILE_ROWS == 6 ? 4 : TILE_ROWS / 2 };
// Where loads are costly, tiles are larger, and a band has a whole number of each kind.
enum { DOUBLE_BAND_ROWS = 4 * DOUBLE_ROWS };

typedef Vec Sums[TILE_ROWS][DOUBLE_VECTORS];

// What all tiles of a block need, in one place that stores to C cannot alias.
typedef struct {
  const float *b, *bias, *residual;
  float *c;
  int64_t depth, panel_stride, c_stride, residual_stride;
  Clamp clamp;
  bool clamps;
} Band;

INLINE void add_products(Sums sums, int rows, int vectors, const float *const *a, int64_t k,
                         const float *b, const float *next_b) {
  Vec weights[DOUBLE_VECTORS];
  UNROLL for (int v = 0; v < vectors; v++) {
    weights[v] = vec_load((v < TILE_VECTORS ? b : next_b) + v % TILE_VECTORS * LANES);
  }
  UNROLL for (int r = 0; r < rows; r++) {
    const Vec value = vec_splat(a[r][k]);
    UNROLL for (int v = 0; v < vectors; v++) sums[r][v] =
        vec_accumulate(sums[r][v], value, weights[v]);
  }
}

INLINE void prefetch_next_band(const float *row, int64_t stride, int vectors) {
  UNROLL for (int panel = 0; panel < vectors / TILE_VECTORS; panel++) {
    prefetch_panel_row((uintptr_t)row + (BAND_ROWS * stride + panel * PANEL_WIDTH) * sizeof(float));
  }
}

// `a` points to the ends of the rows.
INLINE void run_tile(const Band *band, int rows, int vectors, const float *const *a, int64_t row,
                     int64_t column, const float *b) {
  Sums sums;
  UNROLL for (int v = 0; v < vectors; v++) {
    const Vec bias = band->bias ? vec_load(band->bias + column + v * LANES) : vec_zero();
    UNROLL for (int r = 0; r < rows; r++) sums[r][v] = bias;
  }
  int64_t k = -band->depth;
  for (; k <= -UNROLLED; k += UNROLLED) {
    UNROLL for (int i = 0; i < UNROLLED; i++, b += PANEL_WIDTH) {
      add_products(sums, rows, vectors, a, k + i, b, b + band->panel_stride);
    }
  }
  for (; k < 0; k++, b += PANEL_WIDTH)
    add_products(sums, rows, vectors, a, k, b, b + band->panel_stride);
  if (band->residual) {
    const float *from = band->residual + row * band->residual_stride + column;
    UNROLL for (int r = 0; r < rows; r++, from += band->residual_stride) {
      OPAQUE(from);
      UNROLL for (int v = 0; v < vectors; v++) sums[r][v] += vec_load(from + v * LANES);
      prefetch_next_band(from, band->residual_stride, vectors);
    }
  }
  if (band->clamps) {
    UNROLL for (int r = 0; r < rows; r++) clamp_vectors(sums[r], vectors, band->clamp);
  }
  float *to = band->c + row * band->c_stride + column;
  UNROLL for (int r = 0; r < rows; r++, to += band->c_stride) {
    OPAQUE(to);
    UNROLL for (int v = 0; v < vectors; v++) vec_store(to + v * LANES, sums[r][v]);
    prefetch_next_band(to, band->c_stride, vectors);
  }
}

// The tiles of `count` rows from `first` on. The last one may overlap the one before it.
INLINE void run_rows(const GemmBlock *block, const Band *shared, int rows, int vectors,
                     int64_t first, int64_t count, int64_t begin, int64_t end) {
  const Band band = *shared;
  for (int64_t next = first; next < first + count; next += rows) {
    const int64_t row = min_i64(next, first + count - rows);
    const float *a[TILE_ROWS];
    UNROLL for (int r = 0; r < rows; r++) {
      const int64_t start = (row + r) * block->a_stride;
      a[r] =
          (block->a_rows ? block->a_rows[start] + block->a_offset : block->a + start) + band.depth;
    }
    const float *b = band.b + begin / PANEL_WIDTH * band.panel_stride;
    for (int64_t column = begin; column < end;
         column += vectors * LANES, b += vectors / TILE_VECTORS * band.panel_stride)
      run_tile(&band, rows, vectors, a, row, column, b);
  }
}

#define DEFINE_ROWS(name, rows, vectors)                                                           \
  static __attribute__((noinline)) void name(const GemmBlock *block, const Band *band,             \
                                             int64_t first, int64_t count, int64_t begin,          \
                                             int64_t end) {                                        \
    run_rows(block, band, rows, vectors, first, count, begin, end);                                \
  }
DEFINE_ROWS(panel_rows, TILE_ROWS, TILE_VECTORS)
DEFINE_ROWS(wide_rows, WIDE_ROWS, WIDE_VECTORS)
DEFINE_ROWS(tall_wide_rows, TILE_ROWS, WIDE_VECTORS)
DEFINE_ROWS(double_rows, DOUBLE_ROWS, DOUBLE_VECTORS)

static void multiply(const GemmBlock *block) {
  const Epilogue *epilogue = &block->epilogue;
  const Clamp clamp = clamp_of(&epilogue->activation);
  const Band band = {block->b,
                     epilogue->bias,
                     epilogue->residual,
                     block->c,
                     block->depth,
                     block->b_panel_stride,
                     block->c_stride,
                     epilogue->residual_stride,
                     clamp,
                     clamp.is_all && epilogue->activation.kind != ACTIVATION_NONE};
  const int64_t columns = block->columns;
  const int64_t whole = columns % PANEL_WIDTH ? columns - WIDE_VECTORS * LANES : columns;
  const bool is_large = HAS_DOUBLE_TILES && has_costly_loads();
  const int64_t doubled = is_large ? whole - whole % (2 * PANEL_WIDTH) : 0;
  const int64_t band_rows = is_large ? DOUBLE_BAND_ROWS : BAND_ROWS;
  for (int64_t row = 0, count; row < block->rows; row += count) {
    count = block->rows - row < band_rows + TILE_ROWS ? block->rows - row : band_rows;
    if (doubled) double_rows(block, &band, row, count, 0, doubled);
    if (doubled < whole) panel_rows(block, &band, row, count, doubled, whole);
    if (whole < columns)
      (is_large ? tall_wide_rows : wide_rows)(block, &band, row, count, whole, columns);
    float *c = block->c + row * block->c_stride;
    if (clamp.is_all) continue;
    const bool dense = columns == block->c_stride;
    KERNELS(activation_kernels)
        .apply(&epilogue->activation, c, block->c_stride, c, block->c_stride, dense ? 1 : count,
               dense ? count * columns : columns);
  }
}

const ShallowProductKernels KERNELS(shallow_product_kernels) = {.multiply = multiply};
