#include "kernels/matmul/int8/integer_block.h"
#include "kernels/matmul/f32/simd/tiles.h"
#include "kernels/vector/compare.h"
#include "kernels/vector/dot_product.h"

#define SIGNS 0x80808080u
enum { VECTORS = 2, WIDTH = VECTORS * LANES, ROWS = INTEGER_TILE_ROWS };

// The sum of each two neighbouring levels, in 16 bits.
INLINE VecBits pair_sums(VecBits levels) {
  return (levels & EVEN_TERMS) + (levels >> 8 & EVEN_TERMS);
}

static int32_t sum_levels(const uint8_t *row, int64_t steps, uint32_t flip) {
  VecBits sums = {0};
  for (int64_t step = 0; step < steps; step += LANES) {
    const VecBits pairs = pair_sums((VecBits)vec_load(row + step * STEP_TERMS) ^ flip);
    sums += (pairs & 0xffff) + (pairs >> 16);
  }
  uint32_t sum = 0;
  for (int lane = 0; lane < LANES; lane++)
    sum += sums[lane];
  return (int32_t)sum;
}

static SplitStep split_step(uint8_t *tile, int64_t stride, int64_t step, uint32_t kept) {
  SplitStep split = {(uint32_t)step};
  UNROLL for (int row = 0; row < ROWS; row++) {
    uint32_t *terms = (uint32_t *)(tile + row * stride) + step;
    split.terms[row] = *terms & ~kept;
    *terms &= kept;
  }
  return split;
}

// Sums of levels, each in 16 bits, that reach 512 where they pass their bound.
typedef struct {
  VecBits twos, fours; // An odd lane has the fours of its double step
} Excess;

INLINE void add_excess(Excess *excess, VecBits levels, uint32_t bound) {
  typedef uint64_t VecDoubleSteps __attribute__((vector_size(sizeof(Vec))));
  const VecBits pairs = pair_sums(levels), twos = pairs + (511 - bound) * 0x10001;
  excess->twos |= twos;
  excess->fours |= twos + (VecBits)((VecDoubleSteps)pairs << 32);
}

// Centred levels of each sign count by themselves, since those of the other may meet weights of 0.
INLINE void add_centred_excess(Excess *excess, VecBits levels) {
  typedef int8_t VecSigned __attribute__((vector_size(sizeof(Vec))));
  typedef uint8_t VecUnsigned __attribute__((vector_size(sizeof(Vec))));
  const VecBits negative = (VecBits)((VecSigned)levels < 0);
  add_excess(excess, levels & ~negative, 128);
  add_excess(excess, (VecBits)(-(VecUnsigned)levels) & negative, 128);
}

INLINE unsigned large_lanes(VecBits sums) { return vec_lane_bits((sums & 0x06000600) != 0); }

INLINE TileSplits split_tile(const IntegerRows *rows, bool centred, uint8_t *tile,
                             int64_t first_split) {
  const int64_t stride = rows->stride;
  SplitStep *split = rows->splits + first_split;
  int64_t parted = 0;
  for (int64_t step = 0; step < rows->steps; step += LANES) {
    Excess excess = {0};
    UNROLL for (int row = 0; row < ROWS; row++) {
      const VecBits levels = (VecBits)vec_load(tile + row * stride + step * STEP_TERMS);
      if (centred)
        add_centred_excess(&excess, levels);
      else
        add_excess(&excess, levels, 256);
    }
    const unsigned second_steps = large_lanes(excess.fours) & 0xaaaa;
    if (!second_steps) continue;
    for (unsigned lanes = second_steps; lanes; lanes &= lanes - 1)
      rows->parted[parted++] = (uint32_t)step + __builtin_ctz(lanes);
    for (unsigned lanes = large_lanes(excess.twos); lanes; lanes &= lanes - 1)
      *split++ = split_step(tile, stride, step + __builtin_ctz(lanes), EVEN_TERMS);
  }
  const bool doubles = doubling_pays(parted, rows->steps);
  for (int64_t i = 0; doubles && i < parted; i++)
    *split++ = split_step(tile, stride, rows->parted[i], 0);
  return (TileSplits){first_split, split - rows->splits, doubles};
}

static void settle(const IntegerRows *given, bool is_signed) {
  const IntegerRows rows = *given;
  const uint32_t to_levels = is_signed ? SIGNS : 0,
                 flip = DOT_SHIFT != 0 || rows.centred ? to_levels ^ SIGNS : to_levels;
  for (int64_t row = 0; rows.sums && row < rows.count; row++)
    rows.sums[row] =
        sum_levels(rows.bytes + row * rows.stride, rows.stride / STEP_TERMS, to_levels);
  for (int64_t index = 0; index * ROWS < rows.count; index++) {
    uint8_t *tile = rows.bytes + index * ROWS * rows.stride;
    for (int64_t at = 0; flip && at < ROWS * rows.stride; at += sizeof(Vec))
      vec_store(tile + at, (Vec)((VecBits)vec_load(tile + at) ^ flip));
    if (!rows.splits) continue;
    const int64_t first = index ? rows.tiles[index - 1].end_split : 0;
    rows.tiles[index] =
        rows.centred ? split_tile(&rows, true, tile, first) : split_tile(&rows, false, tile, first);
  }
}

typedef enum { DOT_USUAL, DOT_CENTRED } Dot;

INLINE VecInt splat_terms(const void *terms) {
  int32_t word;
  memcpy(&word, terms, sizeof word);
  return word + (VecInt){0};
}

INLINE void add_double_step(VecInt sums[][VECTORS], int count, Dot dot, const uint8_t *terms,
                            int64_t stride, const uint32_t *words) {
  UNROLL for (int row = 0; row < count; row++) {
    const VecInt levels[] = {splat_terms(terms + row * stride),
                             splat_terms(terms + row * stride + STEP_TERMS)};
    UNROLL for (int v = 0; v < VECTORS; v++) {
      const VecInt weights[] = {(VecInt)vec_load(words + v * LANES),
                                (VecInt)vec_load(words + WIDTH + v * LANES)};
      sums[row][v] = dot == DOT_CENTRED
                         ? vec_dot_twice(sums[row][v], weights, levels[0], levels[1])
                         : vec_dot_twice(sums[row][v], levels, weights[0], weights[1]);
    }
  }
}

INLINE void add_step(VecInt sums[][VECTORS], int count, Dot dot, const void *terms, int64_t stride,
                     const uint32_t *words) {
  VecInt weights[VECTORS];
  UNROLL for (int v = 0; v < VECTORS; v++) weights[v] = (VecInt)vec_load(words + v * LANES);
  UNROLL for (int row = 0; row < count; row++) {
    const VecInt levels = splat_terms((const char *)terms + row * stride);
    UNROLL for (int v = 0; v < VECTORS; v++) {
      sums[row][v] = dot == DOT_CENTRED ? vec_dot(sums[row][v], weights[v], levels)
                                        : vec_dot(sums[row][v], levels, weights[v]);
    }
  }
}

// Each step prefetches from `ahead`, and moves that on by `pace` bytes.
INLINE void multiply_tile(const IntegerRows *rows, const IntegerPanel *panel, int64_t first,
                          int count, Dot dot, uintptr_t ahead, int64_t pace, int32_t *output,
                          int64_t output_stride) {
  VecInt sums[ROWS][VECTORS];
  UNROLL for (int i = 0; i < count * VECTORS; i++) sums[i / VECTORS][i % VECTORS] = (VecInt){0};
  const int64_t stride = rows->stride;
  const uint8_t *const tile = rows->bytes + first * stride, *terms = tile;
  const uint32_t *words = panel->words, *const end = words + rows->steps * WIDTH;
  const TileSplits *splits = &rows->tiles[first / ROWS];
  if (DOT_SATURATES && (panel->doubles || splits->doubles))
    for (; words < end; words += 2 * WIDTH, terms += 2 * STEP_TERMS, ahead += 2 * pace) {
      prefetch_address(ahead);
      prefetch_address(ahead + pace);
      add_double_step(sums, count, dot, terms, stride, words);
    }
  for (; words < end; words += 2 * WIDTH, terms += 2 * STEP_TERMS, ahead += 2 * pace) {
    UNROLL for (int i = 0; i < 2; i++) {
      prefetch_address(ahead + i * pace);
      add_step(sums, count, dot, terms + i * STEP_TERMS, stride, words + i * WIDTH);
    }
  }
  if (DOT_SATURATES) {
    for (int64_t i = 0; i < panel->split_count; i++)
      add_step(sums, count, dot, tile + panel->split_steps[i] * STEP_TERMS, stride,
               panel->split_words + i * WIDTH);
    for (int64_t i = splits->first_split; i < splits->end_split; i++)
      add_step(sums, count, dot, rows->splits[i].terms + first % ROWS, STEP_TERMS,
               panel->words + (int64_t)rows->splits[i].step * WIDTH);
  }
  UNROLL for (int i = 0; i < count * VECTORS; i++) {
    vec_store(output + (first + i / VECTORS) * output_stride + i % VECTORS * LANES,
              (Vec)sums[i / VECTORS][i % VECTORS]);
  }
}

INLINE void multiply_rows(const IntegerRows *given, const IntegerPanel *weights, Dot dot,
                          int32_t *sums, int64_t stride) {
  const IntegerRows rows = *given;
  const IntegerPanel panel = *weights;
  const int64_t tiles = rows.count / ROWS, step_bytes = (int64_t)WIDTH * STEP_TERMS;
  const int64_t pace = tiles ? (step_bytes + tiles - 1) / tiles : step_bytes;
  uintptr_t ahead = (uintptr_t)(panel.words + rows.steps * WIDTH);
  int64_t row = 0;
  for (; row + ROWS <= rows.count; row += ROWS, ahead += pace * rows.steps)
    multiply_tile(&rows, &panel, row, ROWS, dot, ahead, pace, sums, stride);
  for (; row < rows.count; row++)
    multiply_tile(&rows, &panel, row, 1, dot, ahead, row ? 0 : pace, sums, stride);
}

static void multiply(const IntegerRows *rows, const IntegerPanel *panel, int32_t *sums,
                     int64_t stride) {
  if (DOT_SATURATES && rows->centred)
    multiply_rows(rows, panel, DOT_CENTRED, sums, stride);
  else
    multiply_rows(rows, panel, DOT_USUAL, sums, stride);
}

const IntegerKernels KERNELS(integer_kernels) = {.panel_width = WIDTH,
                                                 .row_shift = DOT_SHIFT,
                                                 .saturates = DOT_SATURATES,
                                                 .settle = settle,
                                                 .multiply = multiply};
