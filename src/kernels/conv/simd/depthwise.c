#include "kernels/conv/depthwise.h"

#include "kernels/matmul/f32/simd/tiles.h"

enum { LONGEST_RUN = 7, LONGEST_TILE = 8, UNROLLED = 4 };

// Neighbouring output pixels, whose runs overlap so that each input is loaded once.
INLINE void sum_tile(const DepthwisePlane *plane, int length, int run_length, int64_t stride,
                     const float *input, int lane, Vec *sums) {
  // Runs of one tap skip the pixels between them.
  const int64_t gap = run_length == 1 ? stride : 1, step = run_length == 1 ? 1 : stride;
  const int64_t span = (length - 1) * step + run_length;
  Vec weights[LONGEST_RUN];
  UNROLL for (int p = 0; p < length; p++) sums[p] = vec_load(plane->bias + lane);
  const float *taps = plane->weights + lane;
  const int64_t *offset = plane->run_offsets, *end = offset + plane->runs;
  do {
    const float *from = input + *offset + lane;
    UNROLL for (int tap = 0; tap < run_length; tap++) weights[tap] =
        vec_load(taps + tap * PANEL_WIDTH);

    UNROLL for (int i = 0; i < span; i++) {
      const Vec value = vec_load(from + i * gap * PANEL_WIDTH);
      UNROLL for (int tap = run_length - 1; tap >= 0; tap--) {
        const int64_t p = (i - tap) / step;
        if (i >= tap && (i - tap) % step == 0 && p < length)
          sums[p] = vec_accumulate(sums[p], value, weights[tap]);
      }
    }
    taps += run_length * PANEL_WIDTH;
  } while (++offset < end);
}

// Rows are no shorter than a tile. The last tile of one may overlap the one before it.
INLINE void run_tiles(const DepthwisePlane *shared, int length, int run_length, int64_t stride) {
  const DepthwisePlane plane = *shared;
  const Clamp clamp = clamp_of(&plane.activation);
  const int64_t pixel_stride = plane.output_pixel_stride;
  uintptr_t upcoming = plane.upcoming;
  for (int64_t row = 0; row < plane.rows; row++) {
    for (int64_t next = 0; next < plane.columns; next += length) {
      const int64_t x = min_i64(next, plane.columns - length);
      for (uintptr_t end = upcoming + length * plane.upcoming_step; upcoming < end; upcoming += 64)
        prefetch_address(upcoming);
      UNROLL for (int lane = 0; lane < PANEL_WIDTH; lane += LANES) {
        Vec sums[LONGEST_TILE];
        sum_tile(&plane, length, run_length, stride,
                 plane.input + row * plane.row_stride + x * stride * PANEL_WIDTH, lane, sums);
        if (clamp.is_all) clamp_vectors(sums, length, clamp);
        float *to = plane.output + row * plane.output_row_stride + x * pixel_stride + lane;
        UNROLL for (int p = 0; p < length; p++, to += pixel_stride) {
          OPAQUE(to);
          vec_store(to, sums[p]);
          if (lane % LINE_FLOATS == 0)
            prefetch_address((uintptr_t)to + plane.output_row_stride * sizeof(float));
        }
      }
    }
  }
}

// Tiles of 7 or 8 pixels, whichever leaves less over.
#define DEFINE_TILES(name, run_length, stride)                                                     \
  static __attribute__((noinline)) void name(const DepthwisePlane *plane) {                        \
    if (round_up(plane->columns, 7) < round_up(plane->columns, 8))                                 \
      run_tiles(plane, 7, run_length, stride);                                                     \
    else                                                                                           \
      run_tiles(plane, 8, run_length, stride);                                                     \
  }
DEFINE_TILES(any_tiles, 1, plane->stride)
DEFINE_TILES(tiles_3, 3, 1)
DEFINE_TILES(tiles_3_strided, 3, 2)
DEFINE_TILES(tiles_5, 5, 1)
DEFINE_TILES(tiles_5_strided, 5, 2)
DEFINE_TILES(tiles_7, 7, 1)

static void run_plane(const DepthwisePlane *plane) {
  switch (plane->run_length) {
  case 3: (plane->stride == 1 ? tiles_3 : tiles_3_strided)(plane); break;
  case 5: (plane->stride == 1 ? tiles_5 : tiles_5_strided)(plane); break;
  case 7: tiles_7(plane); break;
  default: any_tiles(plane);
  }
}

typedef struct {
  SliceExpansion job; // Its input and offsets advance
  Clamp clamp;
  uintptr_t prefetch, prefetch_step;
} Cursor;

INLINE void add_products(Vec sums[TILE_ROWS][TILE_VECTORS], int rows, const float *const *a, int k,
                         const float *b) {
  UNROLL for (int r = 0; r < rows; r++) {
    const Vec value = vec_splat(a[r][k]);
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
      sums[r][v] = vec_accumulate(sums[r][v], value, vec_load(b + k * PANEL_WIDTH + v * LANES));
    }
  }
}

INLINE void expand_tiles(Cursor *cursor, int rows, int64_t tiles) {
  const int64_t depth = cursor->job.depth;
  const float *input = cursor->job.input;
  const int32_t *offsets = cursor->job.offsets;
  uintptr_t prefetch = cursor->prefetch;
  for (; tiles > 0; tiles--, offsets += rows) {
    Vec sums[TILE_ROWS][TILE_VECTORS];
    const float *ends[TILE_ROWS], *a[TILE_ROWS], *b = cursor->job.weights;
    UNROLL for (int r = 0; r < rows; r++) {
      input += depth;
      OPAQUE(input);
      ends[r] = input;
      UNROLL for (int v = 0; v < TILE_VECTORS; v++) sums[r][v] =
          vec_load(cursor->job.bias + v * LANES);
    }
    int64_t k = -depth;
    for (; k <= -UNROLLED;
         k += UNROLLED, b += UNROLLED * PANEL_WIDTH, prefetch += cursor->prefetch_step) {
      prefetch_panel_row(prefetch);
      UNROLL for (int r = 0; r < rows; r++) a[r] = ends[r] + k;
      UNROLL for (int i = 0; i < UNROLLED; i++) add_products(sums, rows, a, i, b);
    }
    for (; k < 0; k++, b += PANEL_WIDTH) {
      UNROLL for (int r = 0; r < rows; r++) a[r] = ends[r] + k;
      add_products(sums, rows, a, 0, b);
    }
    if (cursor->clamp.is_all) {
      UNROLL for (int r = 0; r < rows; r++) clamp_vectors(sums[r], TILE_VECTORS, cursor->clamp);
    }
    float *output = cursor->job.output;
    UNROLL for (int r = 0; r < rows; r++) {
      float *to = output + offsets[r];
      UNROLL for (int v = 0; v < TILE_VECTORS; v++) vec_store(to + v * LANES, sums[r][v]);
    }
  }
  cursor->job.input = input;
  cursor->job.offsets = offsets;
  cursor->prefetch = prefetch;
}

static __attribute__((noinline)) void expand_rows(Cursor *cursor, int64_t height, int64_t tiles) {
  UNROLL for (int rows = 1; rows <= TILE_ROWS; rows++) {
    if (rows == height) expand_tiles(cursor, rows, tiles);
  }
}

static void expand(const SliceExpansion *job) {
  const Tiling tiling = tiling_of(job->pixels);
  const int64_t row_bytes = PANEL_WIDTH * sizeof(float);
  Cursor cursor = {*job, clamp_of(&job->activation),
                   (uintptr_t)job->weights + job->depth * row_bytes,
                   ceil_div(UNROLLED * row_bytes, max_i64(tiling.tall + tiling.low, 1))};
  expand_rows(&cursor, tiling.height, tiling.tall);
  if (tiling.low) expand_rows(&cursor, tiling.height - 1, tiling.low);
}

const DepthwiseKernels KERNELS(depthwise_kernels) = {.plane = run_plane, .expand = expand};
