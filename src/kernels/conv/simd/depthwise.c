// With a region for each loop, GCC would spill the weights of the innermost one.
#ifndef __clang__
#pragma GCC optimize("ira-region=one")
#endif

#include "kernels/conv/depthwise.h"

#include "kernels/matmul/f32/simd/tiles.h"
#include "kernels/vector/constant.h"
#include "platform/memory.h"

enum { LONGEST_RUN = 7, LONGEST_TILE = 8, UNROLLED = 4 };
// One row's sums are too few to hide the latency of an FMA, and its weights serve too few.
enum { TALLEST_TILE = VECTOR_REGISTERS >= 32 ? 2 : 1 };

typedef struct {
  int rows, length, run_length;
  int64_t stride;
  int64_t spacing; // Of the pixels of a tile, and of the taps of a run
} Form;
typedef Vec TileSums[TALLEST_TILE][LONGEST_TILE];

// Lane i of the result is lane sources[i] of x.
INLINE Vec permute(Vec x, VecInt sources) {
#if defined(SIMD_AVX512)
  return _mm512_permutexvar_ps((__m512i)sources, x);
#elif defined(SIMD_AVX2)
  return _mm256_permutevar8x32_ps(x, (__m256i)sources);
#elif defined(SIMD_NEON)
  return (Vec)vqtbl1q_u8((uint8x16_t)x, (uint8x16_t)(sources * 0x04040404 + 0x03020100));
#else
  Vec result = {0};
  UNROLL for (int i = 0; i < LANES; i++) result[i] = x[sources[i]];
  return result;
#endif
}

// One run of taps, for neighbouring output pixels. Their runs overlap, so each input is loaded
// once.
INLINE void add_run(Form form, const float *from, int64_t row_stride, const float *taps,
                    TileSums sums) {
  // Runs of one tap skip the pixels between them.
  const int64_t gap = form.run_length == 1 ? form.stride : form.spacing,
                step = form.run_length == 1 ? 1 : form.stride;
  const int64_t span = (form.length - 1) * step + form.run_length;
  Vec weights[LONGEST_RUN];
  UNROLL for (int tap = 0; tap < form.run_length; tap++) weights[tap] =
      vec_load(taps + tap * PANEL_WIDTH);
  const float *rows[TALLEST_TILE];
  UNROLL for (int r = 0; r < form.rows; r++) {
    rows[r] = from + r * row_stride;
    OPAQUE(rows[r]);
  }
  UNROLL for (int i = 0; i < span; i++) {
    UNROLL for (int r = 0; r < form.rows; r++) {
      const Vec value = vec_load(rows[r] + i * gap * PANEL_WIDTH);
      UNROLL for (int tap = form.run_length - 1; tap >= 0; tap--) {
        const int64_t p = (i - tap) / step;
        if (i >= tap && (i - tap) % step == 0 && p < form.length)
          sums[r][p] = vec_accumulate(sums[r][p], value, weights[tap]);
      }
    }
  }
}

// A tile's share of the upcoming memory is fetched evenly over its vectors and turns.
INLINE void prefetch_upcoming(DepthwisePlane *plane, Form form) {
  const uintptr_t bytes = form.rows * form.length * plane->upcoming_step / TILE_VECTORS;
  const uintptr_t end = plane->upcoming + (bytes >> __builtin_ctzll(plane->group_size));
  for (uintptr_t line = plane->upcoming & -CACHE_LINE; line + CACHE_LINE <= end; line += CACHE_LINE)
    prefetch_address(line);
  plane->upcoming = end;
}

INLINE void sum_tile(DepthwisePlane *plane, Form form, const float *input, int64_t lane,
                     const VecInt *turn, TileSums sums) {
  const Vec bias = vec_load(plane->bias + lane);
  UNROLL for (int i = 0; i < form.rows * form.length; i++) sums[i / form.length][i % form.length] =
      bias;
  const float *taps = plane->weights + lane;
  const int64_t *end = plane->run_offsets + plane->runs;
  int64_t turns = plane->group_size;
  do {
    prefetch_upcoming(plane, form);
    const int64_t *offset = plane->run_offsets;
    do {
      add_run(form, input + *offset + lane, plane->row_stride, taps, sums);
      taps += form.run_length * PANEL_WIDTH;
    } while (++offset < end);
    if (plane->group_size == 1) break;
    UNROLL for (int r = 0; r < form.rows; r++) {
      UNROLL for (int p = 0; p < form.length; p++) sums[r][p] = permute(sums[r][p], *turn);
    }
  } while (--turns);
}

INLINE void store_tile(const DepthwisePlane *plane, Form form, Clamp clamp, int64_t x, int64_t lane,
                       TileSums sums) {
  const int64_t pixel_stride = plane->output_pixel_stride, row_stride = plane->output_row_stride;
  UNROLL for (int r = 0; r < form.rows; r++) {
    if (clamp.is_all) clamp_vectors(sums[r], form.length, clamp);
    float *to = plane->output + r * row_stride + x * pixel_stride + lane;
    UNROLL for (int p = 0; p < form.length; p++, to += form.spacing * pixel_stride) {
      OPAQUE(to);
      vec_store(to, sums[r][p]);
      if (lane % LINE_FLOATS == 0)
        prefetch_address((uintptr_t)to + form.rows * row_stride * sizeof(float));
    }
  }
}

// Rows are no shorter than a tile. The last tile of one may overlap the one before it.
INLINE void run_band(DepthwisePlane *plane, Form form, Clamp clamp, const VecInt *turn) {
  for (int64_t phase = 0; phase < form.spacing; phase++) {
    const int64_t count = ceil_div(plane->columns - phase, form.spacing);
    for (int64_t next = 0; next < count; next += form.length) {
      const int64_t x = phase + min_i64(next, count - form.length) * form.spacing;
      for (int64_t lane = 0; lane < plane->channels; lane += LANES) {
        TileSums sums;
        sum_tile(plane, form, plane->input + x * form.stride * PANEL_WIDTH, lane, turn, sums);
        store_tile(plane, form, clamp, x, lane, sums);
      }
    }
  }
  plane->input += form.rows * plane->row_stride;
  plane->output += form.rows * plane->output_row_stride;
  plane->rows -= form.rows;
}

INLINE void run_tiles(const DepthwisePlane *shared, int length, int run_length, int64_t stride,
                      int64_t spacing) {
  DepthwisePlane plane = *shared;
  const Clamp clamp = clamp_of(&plane.activation);
  VecInt turn = {0};
  for (int i = 0; i < LANES && plane.group_size > 1; i++)
    turn[i] = (int32_t)turned_lane(i, 1, plane.group_size);
  while (plane.rows >= TALLEST_TILE)
    run_band(&plane, (Form){TALLEST_TILE, length, run_length, stride, spacing}, clamp, &turn);
  if (TALLEST_TILE > 1 && plane.rows)
    run_band(&plane, (Form){1, length, run_length, stride, spacing}, clamp, &turn);
}

// Tiles of 7 or 8 pixels, whichever leaves less over.
#define DEFINE_TILES(name, run_length, stride, spacing)                                            \
  static __attribute__((noinline)) void name(const DepthwisePlane *plane) {                        \
    const int64_t count = plane->columns / (spacing);                                              \
    if (round_up(count, 7) < round_up(count, 8))                                                   \
      run_tiles(plane, 7, run_length, stride, spacing);                                            \
    else                                                                                           \
      run_tiles(plane, 8, run_length, stride, spacing);                                            \
  }
DEFINE_TILES(any_tiles, 1, plane->stride, 1)
DEFINE_TILES(tiles_3, 3, 1, 1)
DEFINE_TILES(tiles_3_strided, 3, 2, 1)
DEFINE_TILES(tiles_3_dilated, 3, 1, plane->dilation)
DEFINE_TILES(tiles_5, 5, 1, 1)
DEFINE_TILES(tiles_5_strided, 5, 2, 1)
DEFINE_TILES(tiles_5_dilated, 5, 1, plane->dilation)
DEFINE_TILES(tiles_7, 7, 1, 1)

static void run_plane(const DepthwisePlane *plane) {
  const bool is_strided = plane->stride > 1, is_dilated = plane->dilation > 1;
  switch (plane->run_length) {
  case 3: (is_dilated ? tiles_3_dilated : is_strided ? tiles_3_strided : tiles_3)(plane); break;
  case 5: (is_dilated ? tiles_5_dilated : is_strided ? tiles_5_strided : tiles_5)(plane); break;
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
  WITH_CONSTANT(rows, height, TILE_ROWS, expand_tiles(cursor, rows, tiles));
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
