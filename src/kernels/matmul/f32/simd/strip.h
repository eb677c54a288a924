// The tiles of a GemmBlock: what they start from, and the epilogue that finishes them.
#pragma once

#include "kernels/matmul/f32/gemm_block.h"
#include "kernels/matmul/f32/simd/tiles.h"

#include <math.h>

// A tile of few rows spans more vectors, to have enough independent sums for the FMA units.
enum { WIDE_VECTORS = 4, WIDEST_VECTORS = 8 };

// The tiles of one panel, or of a few, from top to bottom. All that does not change from tile to
// tile is worked out beforehand: a tile starts after a mispredicted branch, so nothing hides its
// first and last instructions.
typedef struct {
  const GemmBlock *block;
  int64_t row, end_row, column;
  const float *b, *bias; // The bias has whole vectors
  int64_t taps, b_step, b_tap_step;
  int64_t plain_steps; // The terms of each tap that the unrolled loop leaves to the plain one
  // The next panel, as an integer since it may lie outside B; the bytes to move on for each turn of
  // the unrolled loop, and for a tap; and the distance between streams.
  uintptr_t prefetch, prefetch_step, prefetch_tap_step, stream_distance;
  uintptr_t upcoming, upcoming_step; // Likewise the next rows of A, in a paired product
  bool whole;  // All its vectors are full, and the residual comes before the activation
  bool stores; // There is nothing more to do with a sum than to store it
  bool clamps; // The activation is a clamp to these bounds, which is done in registers
  float low, high;
} Strip;

typedef Vec Sums[TILE_ROWS][WIDEST_VECTORS];

INLINE void add_products(Sums sums, int rows, int vectors, const float *const *a, int64_t k,
                         const float *b, int64_t panel_stride) {
  Vec weights[WIDEST_VECTORS];
  UNROLL for (int v = 0; v < vectors; v++) {
    weights[v] = vec_load(b + v / TILE_VECTORS * panel_stride + v % TILE_VECTORS * LANES);
  }
  UNROLL for (int r = 0; r < rows; r++) {
    Vec value = vec_splat(a[r][k]);
    UNROLL for (int v = 0; v < vectors; v++) {
      // One row uses each weight once, so its load may be part of the FMA.
      sums[r][v] = rows == 1 ? vec_fma(value, weights[v], sums[r][v])
                             : vec_accumulate(sums[r][v], value, weights[v]);
    }
  }
}

// For sums of scaled weights, which could not start from the bias.
INLINE void scale_and_shift(Sums sums, int rows, int vectors, const Strip *strip) {
  UNROLL for (int v = 0; v < vectors; v++) {
    const Vec scale = vec_load(strip->block->b_scales + strip->column + v * LANES),
              bias = vec_load(strip->bias + v * LANES);
    UNROLL for (int r = 0; r < rows; r++) sums[r][v] = vec_fma(sums[r][v], scale, bias);
  }
}

INLINE void add_rows(Sums sums, int rows, int vectors, const float *from, int64_t stride) {
  UNROLL for (int r = 0; r < rows; r++, from += stride) {
    UNROLL for (int v = 0; v < vectors; v++) sums[r][v] += vec_load(from + v * LANES);
  }
}

INLINE void store_rows(Sums sums, int rows, int vectors, float *to, int64_t stride) {
  UNROLL for (int r = 0; r < rows; r++, to += stride) {
    UNROLL for (int v = 0; v < vectors; v++) vec_store(to + v * LANES, sums[r][v]);
  }
}

// The rest of any epilogue on any number of columns, from sums in rows of `width`.
static void finish_any_tile(const Strip *strip, float *sums, int rows, int width) {
  const GemmBlock *block = strip->block;
  Epilogue epilogue = epilogue_at(block->epilogue, strip->row, strip->column);
  float *c = block->c + strip->row * block->c_stride + strip->column;
  int64_t columns = min_i64(width, block->columns - strip->column);
  const Clamp clamp = clamp_of(&epilogue.activation);
  if (clamp.is_all && !block->accumulate && !epilogue.residual_last) {
    for (int64_t i = 0; i < columns; i += LANES) {
      for (int r = 0; r < rows; r++) {
        Vec sum = vec_load(sums + r * width + i);
        if (epilogue.residual)
          sum += vec_load_up_to(epilogue.residual + r * epilogue.residual_stride + i, columns - i);
        vec_store_up_to(c + r * block->c_stride + i, vec_clamp(sum, clamp.low, clamp.high),
                        columns - i);
      }
    }
    return;
  }
  for (int64_t i = 0; i < columns && (block->accumulate || epilogue.residual); i += LANES) {
    for (int r = 0; r < rows; r++) {
      Vec sum = vec_load(sums + r * width + i);
      if (block->accumulate) sum += vec_load_up_to(c + r * block->c_stride + i, columns - i);
      if (epilogue.residual && !epilogue.residual_last)
        sum += vec_load_up_to(epilogue.residual + r * epilogue.residual_stride + i, columns - i);
      vec_store(sums + r * width + i, sum);
    }
  }
  if (epilogue.activation.kind != ACTIVATION_NONE)
    KERNELS(activation_kernels).apply(&epilogue.activation, sums, 0, sums, 0, 1, rows * width);
  for (int64_t i = 0; i < columns; i += LANES) {
    for (int r = 0; r < rows; r++) {
      Vec sum = vec_load(sums + r * width + i);
      if (epilogue.residual && epilogue.residual_last)
        sum += vec_load_up_to(epilogue.residual + r * epilogue.residual_stride + i, columns - i);
      vec_store_up_to(c + r * block->c_stride + i, sum, columns - i);
    }
  }
}

INLINE void finish_tile(Sums sums, int rows, int vectors, const Strip *strip) {
  const GemmBlock *block = strip->block;
  const Epilogue *epilogue = &block->epilogue;
  int64_t stride = block->c_stride;
  float *c = block->c + strip->row * stride + strip->column;
  if (strip->stores) {
    store_rows(sums, rows, vectors, c, stride);
    return;
  }
  if (!strip->whole) {
    float spilled[TILE_ROWS * WIDEST_VECTORS * LANES];
    store_rows(sums, rows, vectors, spilled, vectors * LANES);
    finish_any_tile(strip, spilled, rows, vectors * LANES);
    return;
  }
  if (block->accumulate) add_rows(sums, rows, vectors, c, stride);
  if (epilogue->residual)
    add_rows(sums, rows, vectors, epilogue_at(*epilogue, strip->row, strip->column).residual,
             epilogue->residual_stride);
  if (strip->clamps) {
    UNROLL for (int r = 0; r < rows; r++) {
      UNROLL for (int v = 0; v < vectors; v++) sums[r][v] =
          vec_clamp(sums[r][v], strip->low, strip->high);
    }
  }
  store_rows(sums, rows, vectors, c, stride);
  if (!strip->clamps && epilogue->activation.kind != ACTIVATION_NONE)
    KERNELS(activation_kernels)
        .apply(&epilogue->activation, c, stride, c, stride, rows, vectors * LANES);
}

INLINE void prefetch_rows(const Strip *strip, int rows, int panels, const float *from,
                          int64_t stride) {
  from += strip->row * stride + strip->column;
  UNROLL for (int r = 0; r < rows; r++, from += stride) {
    UNROLL for (int i = 0; i < panels * PANEL_WIDTH; i += LINE_FLOATS) __builtin_prefetch(from + i);
  }
}

// C and the residual may be far away, and the tile would have nothing to do while it waited for
// them.
INLINE void prefetch_results(const Strip *strip, int rows, int panels) {
  const Epilogue *epilogue = &strip->block->epilogue;
  prefetch_rows(strip, rows, panels, strip->block->c, strip->block->c_stride);
  if (epilogue->residual)
    prefetch_rows(strip, rows, panels, epilogue->residual, epilogue->residual_stride);
}

static inline Strip new_strip(const GemmBlock *block) {
  Activation activation = block->epilogue.activation;
  bool clips = activation.kind == ACTIVATION_CLIP;
  return (Strip){.block = block,
                 .clamps = clips || activation.kind == ACTIVATION_RELU,
                 .low = clips ? activation.alpha : 0,
                 .high = clips ? activation.beta : INFINITY};
}

// Moves to the top of `width` columns. `padded_bias` has room for a panel.
INLINE void start_epilogue(Strip *strip, int64_t width, float *padded_bias) {
  static const float zeros[WIDEST_VECTORS * LANES];
  const GemmBlock *block = strip->block;
  const Epilogue *epilogue = &block->epilogue;
  int64_t left = block->columns - strip->column;
  strip->row = 0;
  strip->bias = epilogue->bias ? epilogue->bias + strip->column : zeros;
  if (left < width) {
    for (int64_t i = 0; i < width; i += LANES)
      vec_store(padded_bias + i, i < left ? vec_load_up_to(strip->bias + i, left - i) : vec_zero());
    strip->bias = padded_bias;
  }
  strip->whole = left >= width && !(epilogue->residual_last && epilogue->residual);
  strip->stores = strip->whole && !block->accumulate && !epilogue->residual &&
                  epilogue->activation.kind == ACTIVATION_NONE;
}

// The same, in B too.
INLINE void start_strip(Strip *strip, int64_t width, float *padded_bias) {
  const GemmBlock *block = strip->block;
  const int64_t left = block->columns - strip->column;
  start_epilogue(strip, width, padded_bias);
  strip->b = block->b + strip->column / PANEL_WIDTH * block->b_panel_stride;
  const int64_t panels = ceil_div(width, PANEL_WIDTH);
  strip->prefetch =
      (uintptr_t)(!block->b_next                ? strip->b
                  : left > panels * PANEL_WIDTH ? strip->b + panels * block->b_panel_stride
                                                : block->b_next);
}
