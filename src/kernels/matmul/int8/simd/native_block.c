#include "kernels/matmul/int8/native_block.h"
#include "kernels/elementwise/simd/requantize.h"
#include "kernels/matmul/f32/simd/tiles.h"
#include "kernels/matmul/int8/integer_block.h"
#include "kernels/vector/dot_product.h"
#include "platform/memory.h"

// A tile spans one panel, or two where there are registers for them, or half of a last one.
enum {
  ROWS = NATIVE_TILE_ROWS,
  PANEL_VECTORS = 2,
  WIDTH = PANEL_VECTORS * LANES,
  VECTORS = VECTOR_REGISTERS >= 32 ? 4 : 2,
  IS_USED = MAY_DOT_NATIVELY || DOT_SATURATES, // On this instruction set
};

// The tiles of one or two panels, from top to bottom. All that does not change from tile to tile
// is worked out beforehand, since a shallow tile has only a few dozen multiplications.
typedef struct {
  Requantizing requantizing;
  VecInt offsets[4];
  Vec factors[4], shifts[4];
  int64_t tiles, columns;
  const uint8_t *const *a_rows, *padding;
  int64_t taps, begin, end; // The last two in bytes from a tap's pointer
  bool is_native, sums_padding;
  const uint32_t *words;
  int64_t panel_words;
  uintptr_t ahead, pace; // The next panels, of each of which a step prefetches `pace` bytes
  // Where the tile's results go, which are bytes or else sums; and its residual, or NULL.
  uint8_t *output;
  const uint8_t *residual;
  int64_t stride;   // In bytes
  int64_t upcoming; // How far on the results lie that a tile prefetches, or 0
  bool gives_bytes;
} Strip;

typedef VecInt Sums[ROWS][4];

INLINE VecInt splat_terms(const void *terms) {
  int32_t word;
  memcpy(&word, terms, sizeof word);
  return word + (VecInt){0};
}

INLINE void add_steps_by(bool is_native, Sums sums, int rows, int vectors, Strip *strip,
                         const uint8_t *const *a, int64_t tap) {
  const int64_t panel_words = strip->panel_words, end = strip->end;
  const uint32_t *words = strip->words + tap * (end - strip->begin) * (WIDTH / STEP_TERMS);
  uintptr_t ahead = strip->ahead;
  for (int64_t k = strip->begin; k < end; k += STEP_TERMS, words += WIDTH, ahead += strip->pace) {
    VecInt weights[4];
    UNROLL for (int v = 0; v < vectors; v++) {
      const int64_t at = v / PANEL_VECTORS * panel_words + v % PANEL_VECTORS * LANES;
      weights[v] = (VecInt)vec_load(words + at);
      // Low tiles are few, so each has more to fetch.
      if (v % PANEL_VECTORS == 0 || rows < ROWS - 1) prefetch_address(ahead + at * sizeof *words);
    }
    UNROLL for (int r = 0; r < rows; r++) {
      const VecInt levels = splat_terms(a[r] + k);
      UNROLL for (int v = 0; v < vectors; v++) {
        sums[r][v] = is_native ? vec_dot_natively(sums[r][v], levels, weights[v])
                               : vec_dot(sums[r][v], levels, weights[v]);
      }
    }
  }
  strip->ahead = ahead;
}

INLINE void add_steps(Sums sums, int rows, int vectors, Strip *strip, const uint8_t *const *a,
                      int64_t tap) {
  if (!DOT_SATURATES || (MAY_DOT_NATIVELY && strip->is_native))
    add_steps_by(true, sums, rows, vectors, strip, a, tap);
  else
    add_steps_by(false, sums, rows, vectors, strip, a, tap);
}

// Points at a tap in the rows of a tile. False if it lies on the padding in all of them.
INLINE bool point_at_tap(const Strip *strip, int rows, int64_t tap, const uint8_t *a[ROWS]) {
  const uint8_t *const *pointers = strip->a_rows + tap;
  UNROLL for (int r = 0; r < rows; r++, pointers += strip->taps) {
    OPAQUE(pointers);
    a[r] = *pointers;
  }
  UNROLL for (int r = 0; r < rows; r++) {
    if (a[r] != strip->padding) return true;
  }
  return false;
}

// All rows start from the columns' offsets, and from the taps that lie on the padding.
INLINE void sum_tile(Sums sums, int rows, int vectors, Strip *strip) {
  const uint8_t *a[ROWS];
  UNROLL for (int v = 0; v < vectors; v++) sums[0][v] = strip->offsets[v];
  for (int64_t tap = 0; strip->sums_padding && tap < strip->taps; tap++)
    if (!point_at_tap(strip, rows, tap, a)) add_steps(sums, 1, vectors, strip, a, tap);
  UNROLL for (int i = vectors; i < rows * vectors; i++) {
    sums[i / vectors][i % vectors] = sums[0][i % vectors];
  }
  for (int64_t tap = 0; tap < strip->taps; tap++)
    if (point_at_tap(strip, rows, tap, a)) add_steps(sums, rows, vectors, strip, a, tap);
}

// A quartet has one row of two panels, two rows of one, or four rows of half a panel.
INLINE void store_bytes(Sums sums, int rows, int vectors, bool adds, const Strip *strip) {
  const int64_t stride = strip->stride, columns = strip->columns;
  // A last vector that lies past the end reads the first one's residual.
  const int64_t last = columns > (vectors - 1) * LANES ? (vectors - 1) * LANES : 0;
  const uint8_t *residual = strip->residual;
  uint8_t *to = strip->output;
  const int together = 4 / vectors;
  UNROLL for (int first = 0; first < rows; first += together) {
    Vec steps[4];
    UNROLL for (int i = 0; i < 4; i++) {
      const int r = first + i / vectors < rows ? i / vectors : 0, v = i % vectors;
      steps[i] = vec_fma(vec_from_int(sums[first + r][v]), strip->factors[v], strip->shifts[v]);
      if (!adds) continue;
      const uint8_t *other = residual + r * stride + (v + 1 < vectors ? v * LANES : last);
      steps[i] = add_levels(steps[i], vec_load_bytes(other), &strip->requantizing);
    }
    const VecInt bytes = quartet_in_order(pack_levels(steps, &strip->requantizing.last));
    UNROLL for (int r = 0; r < together; r++) {
      if (first + r < rows)
        quartet_store_up_to(to + r * stride, quartet_from_quarter(bytes, r * vectors), columns);
    }
    if (first + together >= rows) break;
    to += together * stride;
    if (adds) residual += together * stride;
  }
}

INLINE void prefetch_rows(const Strip *strip, int rows, const uint8_t *first) {
  uintptr_t address = (uintptr_t)first + strip->upcoming;
  UNROLL for (int r = 0; r < rows; r++, address += strip->stride) prefetch_address(address);
}

INLINE void run_tiles(Strip *strip, int rows, int vectors) {
  for (; strip->tiles > 0; strip->tiles--) {
    if (strip->upcoming) prefetch_rows(strip, rows, strip->output);
    if (strip->upcoming && strip->residual) prefetch_rows(strip, rows, strip->residual);
    Sums sums;
    sum_tile(sums, rows, vectors, strip);
    if (strip->residual) {
      store_bytes(sums, rows, vectors, true, strip);
      strip->residual += rows * strip->stride;
    } else if (strip->gives_bytes) {
      store_bytes(sums, rows, vectors, false, strip);
    } else {
      uint8_t *to = strip->output;
      const int64_t stride = strip->stride;
      UNROLL for (int r = 0; r < rows; r++, to += stride) {
        UNROLL for (int v = 0; v < vectors; v++) vec_store(to + v * sizeof(Vec), (Vec)sums[r][v]);
      }
    }
    strip->output += rows * strip->stride;
    strip->a_rows += rows * strip->taps;
  }
}

// Each shape of tile is a function of its own, which has all the registers to itself.
#define DEFINE_HEIGHT(rows)                                                                        \
  static void narrow_##rows(Strip *strip) {                                                        \
    if (IS_USED) run_tiles(strip, rows, PANEL_VECTORS);                                            \
  }                                                                                                \
  static void wide_##rows(Strip *strip) {                                                          \
    if (IS_USED && VECTORS > PANEL_VECTORS) run_tiles(strip, rows, VECTORS);                       \
  }
DEFINE_HEIGHT(1)
DEFINE_HEIGHT(2)
DEFINE_HEIGHT(3)
DEFINE_HEIGHT(4)
DEFINE_HEIGHT(5)
DEFINE_HEIGHT(6)

static void half_panel(Strip *strip) {
  if (IS_USED) run_tiles(strip, ROWS, 1);
}

// Moves to the top of the columns from `first` on. Rows of bytes lie too far apart for the
// processor to fetch them unasked, so tiles prefetch the line to their right, or else the next
// block's first.
static void start_strip(Strip *strip, const NativeBlock *job, int64_t first, int vectors) {
  const SumBlock *block = &job->block;
  const IntegerResult *result = job->result;
  strip->columns = min_i64(block->columns - first, (int64_t)vectors * LANES);
  strip->a_rows = job->a_rows;
  strip->words = job->panels + first / WIDTH * job->panel_words;
  strip->ahead = (uintptr_t)(strip->words + vectors / PANEL_VECTORS * job->panel_words);
  if (!result) {
    strip->output = (uint8_t *)(block->sums + first);
    return;
  }
  const int64_t column = block->column + first, start = block->row * result->stride + column;
  strip->output = (uint8_t *)result->data + start;
  strip->residual = result->residual ? result->residual + start : NULL;
  strip->upcoming = first % CACHE_LINE                    ? 0
                    : first + CACHE_LINE < block->columns ? CACHE_LINE
                                                          : block->rows * result->stride - first;
  for (int v = 0; v < vectors; v++) {
    strip->offsets[v] = (VecInt)vec_load(job->terms->offsets + column + v * LANES);
    strip->factors[v] = vec_load(job->terms->factors + column + v * LANES);
    strip->shifts[v] = vec_load(job->terms->shifts + column + v * LANES);
  }
}

// Rows are shared evenly among tiles of two neighbouring heights.
static void multiply(const NativeBlock *job) {
  static void (*const tiles[2][ROWS + 1])(Strip *) = {
      {NULL, narrow_1, narrow_2, narrow_3, narrow_4, narrow_5, narrow_6},
      {NULL, wide_1, wide_2, wide_3, wide_4, wide_5, wide_6}};
  const int64_t count = ceil_div(job->block.rows, ROWS), height = ceil_div(job->block.rows, count),
                tall = job->block.rows - count * (height - 1);
  Strip strip = {.is_native = job->is_native,
                 .padding = job->padding,
                 .taps = job->taps,
                 .begin = job->a_offset,
                 .end = job->a_offset + job->steps * STEP_TERMS,
                 .sums_padding = job->padding && *job->padding,
                 .panel_words = job->panel_words,
                 .pace = ceil_div((int64_t)WIDTH * STEP_TERMS, count),
                 .stride = job->result ? job->result->stride
                                       : job->block.stride * (int64_t)sizeof(int32_t),
                 .gives_bytes = job->result};
  if (job->result) start_requantizing(job->result, &strip.requantizing);
  for (int64_t first = 0; first < job->block.columns; first += strip.columns) {
    const bool is_wide = VECTORS > PANEL_VECTORS && job->block.columns - first > WIDTH;
    start_strip(&strip, job, first, is_wide ? VECTORS : PANEL_VECTORS);
    strip.tiles = tall;
    (height == ROWS && strip.columns <= LANES ? half_panel : tiles[is_wide][height])(&strip);
    strip.tiles = count - tall;
    if (strip.tiles) tiles[is_wide][height - 1](&strip);
  }
}

const NativeKernels KERNELS(native_kernels) = {.multiply = multiply};
