// What the kernels that multiply by one packed panel of weights share.
#pragma once

#include "base/integers.h"
#include "kernels/elementwise/clamp.h"
#include "kernels/vector/vector.h"

enum { PANEL_WIDTH = TILE_VECTORS * LANES, LINE_FLOATS = 16 };

INLINE void clamp_vectors(Vec *vectors, int count, Clamp clamp) {
  UNROLL for (int i = 0; i < count; i++) vectors[i] = vec_clamp(vectors[i], clamp.low, clamp.high);
}

// Rows in tiles of two neighbouring heights, since a low one at the end would leave the FMA units
// idle. There are `tall` tiles of `height` rows, and then `low` ones of a row less.
typedef struct {
  int64_t height, tall, low;
} Tiling;

static inline Tiling tiling_within(int64_t rows, int64_t most) {
  if (rows == 0) return (Tiling){0};
  const int64_t count = ceil_div(rows, most), height = ceil_div(rows, count);
  const int64_t tall = rows - count * (height - 1);
  return (Tiling){height, tall, count - tall};
}

static inline Tiling tiling_of(int64_t rows) { return tiling_within(rows, TILE_ROWS); }

// A double tile spans two panels, and so has ten loads for 24 FMAs instead of 16. On Ice Lake that
// takes a product from 82% of the peak to 93%. Of TILE_ROWS or more rows, no tile has under four.
enum { HAS_DOUBLE_TILES = LANES == 16, DOUBLE_ROWS = 6 };

// Into the second-level cache. Addresses are integers, since they may lie outside any object.
INLINE void prefetch_address(uintptr_t address) {
  __builtin_prefetch((const void *)address, 0, 2); // NOLINT(performance-no-int-to-ptr)
}

INLINE void prefetch_panel_row(uintptr_t address) {
  UNROLL for (int i = 0; i < PANEL_WIDTH; i += LINE_FLOATS)
      prefetch_address(address + i * sizeof(float));
}

// Hides where a pointer came from. Otherwise GCC works out every row's address ahead of the loops,
// and keeps them all on the stack.
#define OPAQUE(pointer) __asm__("" : "+r"(pointer))
