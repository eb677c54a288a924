#include "kernels/matmul/bfloat16/bfloat16_product.h"

#if defined(SIMD_AVX512) || defined(SIMD_WIDE)
#include "kernels/matmul/bfloat16/simd/instructions.h"
#include "kernels/matmul/f32/simd/tiles.h"

enum { WIDTH = ROUNDED_PANEL_WIDTH, VECTORS = WIDTH / LANES };
_Static_assert(WIDTH - PANEL_WIDTH == 0 && ROUNDED_TERMS == 2 * LANES, "as the floats are packed");

static void pack(const float *panel, int64_t terms, uint32_t *words) {
  for (int64_t k = 0; k < 2 * rounded_words(terms); k += 2)
    for (int i = 0; i < WIDTH; i += LANES, words += LANES) {
      const Vec even = k < terms ? vec_load(panel + k * WIDTH + i) : vec_zero(),
                odd = k + 1 < terms ? vec_load(panel + (k + 1) * WIDTH + i) : vec_zero();
      vec_store(words, (Vec)((VecBits)from_bfloat16(to_bfloat16(even)) >> 16 |
                             (VecBits)from_bfloat16(to_bfloat16(odd))));
    }
}

// Writes whole vectors, with zeros past the end.
INLINE void round_run(bool is_modelled, const float *from, int64_t count, uint16_t *to) {
  int64_t k = 0;
  for (; k + ROUNDED_TERMS <= count; k += ROUNDED_TERMS)
    vec_store(to + k,
              (Vec)vec_round_both(is_modelled, vec_load(from + k), vec_load(from + k + LANES)));
  const int64_t left = count - k;
  if (!left) return;
  const Vec high = left > LANES ? vec_load_up_to(from + k + LANES, left - LANES) : vec_zero();
  vec_store(to + k, (Vec)vec_round_both(is_modelled, vec_load_up_to(from + k, left), high));
}

INLINE void round_block(bool is_modelled, const GemmBlock *given, RoundedRows rows) {
  const GemmBlock block = *given;
  for (int64_t row = 0; row < block.rows; row++) {
    uint16_t *to = (uint16_t *)(rows.words + row * rows.stride);
    const int64_t start = row * block.a_stride;
    for (int64_t tap = 0; tap < block.taps; tap++, to += block.depth)
      round_run(is_modelled,
                block.a_rows ? block.a_rows[start + tap] + block.a_offset : block.a + start,
                block.depth, to);
    if (block.depth % ROUNDED_TERMS) vec_store(to, vec_zero());
  }
}

static void round_rows(const GemmBlock *block, RoundedRows rows) {
  if (instructions_are_modelled())
    round_block(true, block, rows);
  else
    round_block(false, block, rows);
}

// The next sums to the right are fetched on the way, since rows lie too far apart for the CPU to.
INLINE void finish_vector(const FloatSums *sums, const Epilogue *epilogue, Clamp clamp, float *c,
                          int64_t c_stride, int64_t column, int64_t left) {
  const Vec bias = epilogue->bias ? vec_load_up_to(epilogue->bias + column, left) : vec_zero();
  const uintptr_t ahead = sums->columns * sizeof(float);
  for (int64_t row = 0; row < sums->rows; row++) {
    Vec x = vec_load(sums->data + row * sums->stride + column) + bias;
    if (epilogue->residual && !epilogue->residual_last) {
      const float *residual = epilogue->residual + row * epilogue->residual_stride + column;
      prefetch_address((uintptr_t)residual + ahead);
      x += vec_load_up_to(residual, left);
    }
    float *to = c + row * c_stride + column;
    prefetch_address((uintptr_t)to + ahead);
    vec_store_up_to(to, vec_clamp(x, clamp.low, clamp.high), left);
  }
}

static void finish(const GemmBlock *block, const FloatSums *given) {
  const FloatSums sums = *given;
  const Epilogue epilogue = epilogue_at(block->epilogue, sums.row, sums.column);
  const Clamp clamp = clamp_of(&epilogue.activation);
  const int64_t stride = block->c_stride;
  float *c = block->c + sums.row * stride + sums.column;
  int64_t column = 0;
  for (; column + LANES <= sums.columns; column += LANES)
    finish_vector(&sums, &epilogue, clamp, c, stride, column, LANES);
  if (column < sums.columns)
    finish_vector(&sums, &epilogue, clamp, c, stride, column, sums.columns - column);
  if (!clamp.is_all)
    KERNELS(activation_kernels)
        .apply(&block->epilogue.activation, c, stride, c, stride, sums.rows, sums.columns);
  for (int64_t row = 0; epilogue.residual && epilogue.residual_last && row < sums.rows; row++) {
    const float *residual = epilogue.residual + row * epilogue.residual_stride;
    float *to = c + row * stride;
    for (int64_t i = 0, left = sums.columns; left > 0; i += LANES, left -= LANES)
      vec_store_up_to(to + i, vec_load_up_to(to + i, left) + vec_load_up_to(residual + i, left),
                      left);
  }
}

// Some rows and a panel. Each word prefetches from `ahead`, and moves that on by `pace` bytes.
typedef struct {
  RoundedRows rows;
  const uint32_t *panel;
  int64_t words, pace;
  uintptr_t ahead;
} DotTile;

INLINE void multiply_rows(bool is_modelled, DotTile tile, int rows, float *output) {
  Vec sums[TILE_ROWS][VECTORS];
  UNROLL for (int i = 0; i < rows * VECTORS; i++) sums[i / VECTORS][i % VECTORS] = vec_zero();
  for (int64_t k = 0; k < tile.words; k++, tile.panel += WIDTH, tile.ahead += tile.pace) {
    prefetch_address(tile.ahead);
    VecBits weights[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; v++) weights[v] = (VecBits)vec_load(tile.panel + v * LANES);
    UNROLL for (int r = 0; r < rows; r++) {
      const VecBits terms = tile.rows.words[r * tile.rows.stride + k] + (VecBits){0};
      UNROLL for (int v = 0; v < VECTORS; v++) {
        sums[r][v] = vec_dot_bfloat16(is_modelled, sums[r][v], terms, weights[v]);
      }
    }
  }
  UNROLL for (int i = 0; i < rows * VECTORS; i++) {
    vec_store(output + i * LANES, sums[i / VECTORS][i % VECTORS]);
  }
}

static __attribute__((noinline)) void multiply_tile(const DotTile *tile, int64_t height,
                                                    float *sums) {
  UNROLL for (int rows = 1; rows <= TILE_ROWS; rows++) {
    if (rows != height) continue;
    if (instructions_are_modelled())
      multiply_rows(true, *tile, rows, sums);
    else
      multiply_rows(false, *tile, rows, sums);
  }
}

// The tiles of a panel share the prefetching of the next.
static void multiply(const GemmBlock *block, RoundedRows rows, const uint32_t *panels) {
  const int64_t terms = block->taps * block->depth, panel_size = rounded_words(terms) * WIDTH;
  const Tiling tiling = tiling_of(block->rows);
  _Alignas(Vec) float buffer[TILE_ROWS * WIDTH];
  for (int64_t column = 0; column < block->columns; column += WIDTH, panels += panel_size) {
    DotTile tile = {.rows = rows,
                    .panel = panels,
                    .words = ceil_div(terms, 2),
                    .pace = ceil_div(WIDTH * sizeof *panels, max_i64(tiling.tall + tiling.low, 1)),
                    .ahead = (uintptr_t)(panels + panel_size)};
    FloatSums sums = {.data = buffer,
                      .stride = WIDTH,
                      .column = column,
                      .columns = min_i64(WIDTH, block->columns - column)};
    for (int64_t index = 0; sums.row < block->rows; index++, sums.row += sums.rows) {
      sums.rows = tiling.height - (index >= tiling.tall);
      tile.rows.words = rows.words + sums.row * rows.stride;
      multiply_tile(&tile, sums.rows, buffer);
      finish(block, &sums);
      tile.ahead += tile.pace * tile.words;
    }
  }
}

const Bfloat16Kernels KERNELS(bfloat16_kernels) = {
    .pack = pack, .round_rows = round_rows, .finish = finish, .multiply = multiply};
#endif
