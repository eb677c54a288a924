// As in gemm_block.c.
#ifndef __clang__
#pragma GCC optimize("no-ivopts")
#endif

#include "kernels/matmul/f32/paired_product.h"

#include "kernels/matmul/f32/simd/strip.h"
#include "kernels/vector/compare.h"

// Sixteen sums and their pairs need 32 registers, and the loads they need must be of whole lines.
#if defined(SIMD_AVX512) || defined(SIMD_WIDE)

// Terms 0 and 1 of a turn are a pair that adds, and terms 4 and 5 one that subtracts.
enum { TURN = 8, EXPONENT = 0x7f800000 };

INLINE Vec power_of_two_below(Vec x) { return (Vec)((VecInt)x & EXPONENT); }
INLINE Vec inverse_power(Vec power) { return (Vec)(0x7f000000 - (VecInt)power); }

// The scales that bring a vector of columns to a norm of about 1, or 0 for columns of zeros. False
// if one has most of its weight in a few terms: such a filter picks small values from among large.
static bool measure_columns(const float *columns, int64_t depth, Vec *scales, VecInt *used_bits) {
  VecInt zeros = {0}, bits = {0};
  Vec largest = vec_zero(), sizes = vec_zero(), squares = vec_zero();
  for (int64_t k = 0; k < depth; k++) {
    const Vec weight = vec_abs(vec_load(columns + k * PANEL_WIDTH));
    largest = vec_max(weight, largest);
    zeros -= weight == 0;
    bits |= (VecInt)weight;
  }
  const Vec unit = power_of_two_below(vec_max(largest, vec_splat(0x1p-126f)));
  for (int64_t k = 0; k < depth; k++) {
    const Vec weight = vec_abs(vec_load(columns + k * PANEL_WIDTH)) * inverse_power(unit);
    sizes += weight;
    squares = vec_fma(weight, weight, squares);
  }
  const VecInt is_empty = bits == 0;
  const VecInt is_dense = (vec_from_int(zeros) <= (float)depth / 2) & (largest < 0x1p60f) &
                          (sizes * sizes >= squares * ((float)depth / 32));
  *scales =
      vec_keep(~is_empty, unit * power_of_two_below(vec_max(vec_sqrt(2 * squares), vec_splat(1))));
  *used_bits |= bits;
  return !vec_lane_bits(~(is_empty | is_dense));
}

// Returns their corrections.
static Vec scale_columns(float *columns, int64_t depth, Vec scales, float *squares) {
  const Vec factors = inverse_power(scales);
  Vec corrections = vec_zero();
  for (int64_t k = 0; k < depth; k += TURN) {
    Vec weights[TURN];
    UNROLL for (int i = 0; i < TURN; i++, columns += PANEL_WIDTH, squares += LANES) {
      weights[i] = vec_load(columns) * factors;
      vec_store(columns, weights[i]);
      vec_store(squares, vec_fma(weights[i], weights[i], vec_load(squares)));
    }
    corrections += vec_fma(weights[4], weights[5], -(weights[0] * weights[1]));
  }
  return corrections;
}

static bool scale_weights(float *packed, int64_t depth, int64_t columns, float *squares,
                          const PairedWeights *weights) {
  VecInt used_bits = {0};
  for (int64_t i = 0; i < columns; i += LANES) {
    Vec scales;
    if (!measure_columns(packed + (i - i % PANEL_WIDTH) * depth + i % PANEL_WIDTH, depth, &scales,
                         &used_bits))
      return false;
    vec_store(weights->scales + i, scales);
  }
  // Small integers are there to give exact sums.
  if (!vec_lane_bits((used_bits & 0x1ffff) != 0)) return false;

  for (int64_t i = 0; i < columns; i += LANES)
    vec_store(weights->corrections + i,
              scale_columns(packed + (i - i % PANEL_WIDTH) * depth + i % PANEL_WIDTH, depth,
                            vec_load(weights->scales + i), squares));
  float total = 0;
  for (int64_t k = 0; k < depth; k++)
    total += weights->energies[k] = vec_sum(vec_load(squares + k * LANES));
  for (int64_t k = 0; k < depth; k++)
    weights->energies[k] *= (float)depth / total;
  return true;
}

INLINE const float *run_of(const GemmBlock *block, int64_t row, int64_t tap) {
  return block->a_rows ? block->a_rows[row * block->a_stride + tap] + block->a_offset
                       : block->a + row * block->a_stride;
}

INLINE bool measure_row(const GemmBlock *block, int64_t row, int64_t taps, const float *energies,
                        const PairedRows *rows) {
  typedef uint64_t VecPairs __attribute__((vector_size(sizeof(Vec))));
  static const Vec signs = {-1, 0, 0, 0, 1, 0, 0, 0, -1, 0, 0, 0, 1, 0, 0, 0};
  Vec squares = vec_zero(), felt = vec_zero(), crossed = vec_zero();
  VecInt bits = {0};
  for (int64_t tap = 0; tap < taps; tap++) {
    const float *run = run_of(block, row, tap);
    for (int64_t k = 0; k < block->depth; k += LANES, energies += LANES) {
      const Vec x = vec_load(run + k), square = x * x;
      bits |= (VecInt)x;
      squares += square;
      felt = vec_fma(square, vec_load(energies), felt);
      crossed = vec_fma(x, (Vec)((VecPairs)x >> 32), crossed);
    }
  }
  const float sum = vec_sum(squares), scale = power_of_two_below(vec_splat(sqrtf(2 * sum)))[0];
  rows->scales[row] = scale;
  rows->corrections[row] = scale ? vec_sum(crossed * signs) / scale / scale : 0;
  // A row whose large elements meet small weights would lose its small elements.
  if (sum >= 0x1p-100f && sum <= 0x1p100f) return vec_sum(felt) >= sum / 64;
  return !vec_lane_bits((bits & INT32_MAX) != 0);
}

static bool scale_rows(const GemmBlock *block, const float *energies, const PairedRows *rows) {
  const int64_t taps = block->a_rows ? block->taps : 1, depth = block->depth;
  for (int64_t first = 0; first < block->rows; first += TILE_ROWS) {
    const int64_t end = min_i64(first + TILE_ROWS, block->rows);
    for (int64_t row = first; row < end; row++)
      if (!measure_row(block, row, taps, energies, rows)) return false;
    for (int64_t row = first; row < end; row++) {
      const Vec factor = inverse_power(vec_splat(rows->scales[row]));
      for (int64_t tap = 0; tap < taps; tap++) {
        const float *from = run_of(block, row, tap);
        float *to = rows->values + row * rows->stride + tap * depth;
        for (int64_t k = 0; k < depth; k += LANES)
          vec_store(to + k, vec_load(from + k) * factor);
      }
    }
  }
  return true;
}

INLINE void add_pair(Sums sums, int rows, bool subtracts, const float *const *a, int64_t k,
                     const float *b) {
  Vec first[TILE_VECTORS], second[TILE_VECTORS];
  UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
    first[v] = vec_load(b + v * LANES);
    second[v] = vec_load(b + PANEL_WIDTH + v * LANES);
  }
  UNROLL for (int r = 0; r < rows; r++) {
    const Vec x = vec_splat(a[r][k]), y = vec_splat(a[r][k + 1]);
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
      sums[r][v] = subtracts ? vec_accumulate(sums[r][v], second[v] - x, y - first[v])
                             : vec_accumulate(sums[r][v], second[v] + x, y + first[v]);
    }
  }
}

// results = x + *from, or x - *from. Given one instruction at a time, GCC spills the addresses.
INLINE void add_broadcast(Vec *results, const Vec *x, bool subtracts, const float *from) {
#ifdef SIMD_AVX512
  _Static_assert(TILE_VECTORS == 2, "one instruction for each vector");
#define TWICE(name)                                                                                \
  __asm__(name " %4%{1to16%}, %2, %0\n" name " %4%{1to16%}, %3, %1"                                \
          : "=&v"(results[0]), "=v"(results[1])                                                    \
          : "v"(x[0]), "v"(x[1]), "m"(*from))
  if (subtracts)
    TWICE("vsubps");
  else
    TWICE("vaddps");
#else
  for (int v = 0; v < TILE_VECTORS; v++)
    results[v] = subtracts ? x[v] - *from : x[v] + *from;
#endif
}

// On Zen 4 a broadcast of its own competes with the additions, and one inside an addition does not.
// That takes more loads, which Zen 5, with twice the arithmetic in a cycle, cannot spare. It does a
// pair and two plain terms, row by row, so that a small scheduler has work for both kinds of unit.
INLINE void add_folded_terms(Sums sums, int rows, bool subtracts, const float *const *a, int64_t k,
                             const float *b) {
  Vec weights[4][TILE_VECTORS], left[TILE_VECTORS], right[TILE_VECTORS];
  UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
    UNROLL for (int i = 0; i < 4; i++) weights[i][v] = vec_load(b + i * PANEL_WIDTH + v * LANES);
    if (subtracts) weights[0][v] = -weights[0][v];
  }
  UNROLL for (int r = 0; r < rows; r++) {
    add_broadcast(left, weights[1], subtracts, a[r] + k);
    add_broadcast(right, weights[0], false, a[r] + k + 1);
    const Vec third = vec_splat(a[r][k + 2]), fourth = vec_splat(a[r][k + 3]);
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
      sums[r][v] = vec_accumulate(sums[r][v], left[v], right[v]);
      sums[r][v] = vec_accumulate(sums[r][v], third, weights[2][v]);
      sums[r][v] = vec_accumulate(sums[r][v], fourth, weights[3][v]);
    }
  }
}

INLINE void sum_tile(Sums sums, int rows, bool folds, Strip *strip, const PairedRows *copy,
                     const float *corrections) {
  const GemmBlock *block = strip->block;
  const float *a[TILE_ROWS], *b = strip->b;
  UNROLL for (int r = 0; r < rows; r++) {
    a[r] = block->a + (strip->row + r) * copy->stride + block->depth;
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
      sums[r][v] = block->accumulate
                       ? vec_zero()
                       : vec_load(corrections + v * LANES) + copy->corrections[strip->row + r];
    }
  }
  uintptr_t prefetch = strip->prefetch, upcoming = strip->upcoming;
  const uintptr_t step = strip->prefetch_step, upcoming_step = strip->upcoming_step;
  for (int64_t k = -block->depth; k < 0; k += TURN, b += TURN * PANEL_WIDTH) {
    prefetch_address(upcoming += upcoming_step);
    UNROLL for (int i = 0; i < TURN; i += 4, prefetch += step) {
      prefetch_panel_row(prefetch);
      if (folds) {
        add_folded_terms(sums, rows, i, a, k + i, b + i * PANEL_WIDTH);
        continue;
      }
      add_pair(sums, rows, i, a, k + i, b + i * PANEL_WIDTH);
      add_products(sums, rows, TILE_VECTORS, a, k + i + 2, b + (i + 2) * PANEL_WIDTH, 0);
      add_products(sums, rows, TILE_VECTORS, a, k + i + 3, b + (i + 3) * PANEL_WIDTH, 0);
    }
  }
  strip->prefetch = prefetch;
  strip->upcoming = upcoming;
  UNROLL for (int r = 0; r < rows; r++) {
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) sums[r][v] *= copy->scales[strip->row + r];
  }
}

INLINE void run_tiles(Strip *strip, int rows, bool folds, const PairedRows *copy,
                      const float *corrections) {
  for (; strip->row < strip->end_row; strip->row += rows) {
    Sums sums;
    prefetch_results(strip, rows, 1);
    sum_tile(sums, rows, folds, strip, copy, corrections);
    scale_and_shift(sums, rows, TILE_VECTORS, strip);
    finish_tile(sums, rows, TILE_VECTORS, strip);
  }
}

#define DEFINE_TILES(rows)                                                                         \
  static void paired_##rows(Strip *strip, const PairedRows *copy, const float *corrections) {      \
    run_tiles(strip, rows, false, copy, corrections);                                              \
  }                                                                                                \
  static void folded_##rows(Strip *strip, const PairedRows *copy, const float *corrections) {      \
    run_tiles(strip, rows, true, copy, corrections);                                               \
  }
DEFINE_TILES(6)
DEFINE_TILES(7)
DEFINE_TILES(8)

static void multiply(const GemmBlock *block, const PairedRows *rows, const float *corrections) {
  typedef void (*Tiles)(Strip *, const PairedRows *, const float *);
  static const Tiles paired[] = {[6] = paired_6, paired_7, paired_8};
  static const Tiles folded[] = {[6] = folded_6, folded_7, folded_8};
  const Tiles *by_height = rows->folds ? folded : paired;
  const Tiling tiling = tiling_of(block->rows);
  Strip strip = new_strip(block);
  strip.prefetch_step = ceil_div(sizeof(float) * PANEL_WIDTH * TURN / 2, tiling.tall + tiling.low);
  const int64_t turns = ceil_div(block->columns, PANEL_WIDTH) * (tiling.tall + tiling.low);
  strip.upcoming = (uintptr_t)(rows->upcoming ? rows->upcoming : block->a);
  if (rows->upcoming) {
    strip.upcoming += (block->a - rows->values) * block->rows * sizeof(float);
    strip.upcoming_step = ceil_div(sizeof(float) * block->rows * TURN, turns);
  }
  float padded_bias[PANEL_WIDTH];
  for (; strip.column < block->columns; strip.column += PANEL_WIDTH) {
    start_strip(&strip, PANEL_WIDTH, padded_bias);
    strip.end_row = tiling.tall * tiling.height;
    by_height[tiling.height](&strip, rows, corrections + strip.column);
    strip.end_row = block->rows;
    if (tiling.low) by_height[tiling.height - 1](&strip, rows, corrections + strip.column);
  }
}

const PairedKernels KERNELS(paired_kernels) = {scale_weights, scale_rows, multiply};
#else
const PairedKernels KERNELS(paired_kernels) = {0};
#endif
