#include "kernels/matmul/int8/native_block.h"
#include "kernels/elementwise/simd/requantize.h"
#include "kernels/matmul/f32/simd/tiles.h"
#include "kernels/matmul/int8/integer_block.h"
#include "kernels/vector/dot_product.h"
#include "platform/memory.h"

// A tile spans one panel, or two where there are registers for them.
enum {
  ROWS = NATIVE_TILE_ROWS,
  PANEL_VECTORS = 2,
  WIDTH = PANEL_VECTORS * LANES,
  VECTORS = VECTOR_REGISTERS >= 32 ? 4 : 2,
};

// The tiles of one or two panels, from top to bottom.
typedef struct {
  const NativeBlock *job;
  const uint32_t *words;
  int64_t row, end_row, column;
  uintptr_t ahead; // The next panels, of which each step prefetches `pace` bytes
  int64_t pace;
  Addition addition;
} Strip;

typedef VecInt Sums[ROWS][4];

INLINE VecInt splat_terms(const void *terms) {
  int32_t word;
  memcpy(&word, terms, sizeof word);
  return word + (VecInt){0};
}

// `a` points at the ends of the rows, so that one counter serves as index and as bound.
INLINE void add_steps(Sums sums, int rows, int vectors, Strip *strip, const uint8_t *const *a,
                      const uint32_t *words) {
  const int64_t panel_words = strip->job->panel_words, pace = strip->pace;
  uintptr_t ahead = strip->ahead;
  for (int64_t k = -strip->job->steps * STEP_TERMS; k < 0; k += STEP_TERMS, words += WIDTH) {
    prefetch_address(ahead);
    if (rows < ROWS - 1 && vectors > PANEL_VECTORS) prefetch_address(ahead + pace / 2);
    ahead += pace;
    VecInt weights[4];
    UNROLL for (int v = 0; v < vectors; v++) {
      weights[v] =
          (VecInt)vec_load(words + v / PANEL_VECTORS * panel_words + v % PANEL_VECTORS * LANES);
    }
    UNROLL for (int r = 0; r < rows; r++) {
      const VecInt levels = splat_terms(a[r] + k);
      UNROLL for (int v = 0; v < vectors; v++) {
        sums[r][v] = vec_dot_natively(sums[r][v], levels, weights[v]);
      }
    }
  }
  strip->ahead = ahead;
}

// Whether the tap that `pointers` has for a tile's first row is on the padding in all of them.
INLINE bool lies_on_padding(const NativeBlock *job, const uint8_t *const *pointers, int rows) {
  if (*pointers != job->padding) return false;
  bool all = true;
  UNROLL for (int r = 1; r < rows; r++) all &= pointers[r * job->taps] == job->padding;
  return all;
}

// What the sums of all rows of a tile start from: the columns' offsets, and the taps that lie on
// the padding.
INLINE void start_sums(Strip *strip, int rows, int vectors, VecInt start[4]) {
  const NativeBlock *job = strip->job;
  const int32_t *offsets = job->terms->offsets + job->block.column + strip->column;
  Sums sums;
  UNROLL for (int v = 0; v < vectors; v++) {
    sums[0][v] = (VecInt)(job->result ? vec_load(offsets + v * LANES) : vec_zero());
  }
  for (int64_t tap = 0; job->a_rows && *job->padding && tap < job->taps; tap++) {
    const uint8_t *end = job->padding + job->steps * STEP_TERMS;
    if (lies_on_padding(job, job->a_rows + strip->row * job->taps + tap, rows))
      add_steps(sums, 1, vectors, strip, &end, strip->words + tap * job->steps * WIDTH);
  }
  UNROLL for (int v = 0; v < vectors; v++) start[v] = sums[0][v];
}

INLINE void sum_tile(Sums sums, int rows, int vectors, Strip *strip, const VecInt start[4]) {
  const NativeBlock *job = strip->job;
  const int64_t length = job->steps * STEP_TERMS;
  UNROLL for (int i = 0; i < rows * vectors; i++) sums[i / vectors][i % vectors] =
      start[i % vectors];
  for (int64_t tap = 0; tap < job->taps; tap++) {
    const uint8_t *a[ROWS];
    if (job->a_rows) {
      const uint8_t *const *pointers = job->a_rows + strip->row * job->taps + tap;
      if (lies_on_padding(job, pointers, rows)) continue;
      UNROLL for (int r = 0; r < rows; r++, pointers += job->taps) {
        a[r] = *pointers + (job->a_offset + length);
      }
    } else {
      a[0] = job->a + strip->row * job->a_stride + length;
      UNROLL for (int r = 1; r < rows; r++) a[r] = a[r - 1] + job->a_stride;
    }
    add_steps(sums, rows, vectors, strip, a, strip->words + tap * job->steps * WIDTH);
  }
}

// A quartet has one row of two panels, or two rows of one.
INLINE void store_bytes(Sums sums, int rows, int vectors, bool adds, const Strip *strip) {
  const NativeBlock *job = strip->job;
  const IntegerResult *result = job->result;
  const ByteFormat own = result->format, last = adds ? result->total_format : own;
  const Addition addition = strip->addition;
  const int64_t column = job->block.column + strip->column, stride = result->stride,
                start = (job->block.row + strip->row) * stride + column,
                left = min_i64(job->block.columns - strip->column, vectors * LANES);
  const float *factors = job->terms->factors + column, *shifts = job->terms->shifts + column;
  const uint8_t *residual = adds ? result->residual + start : NULL;
  uint8_t *to = (uint8_t *)result->data + start;
  UNROLL for (int first = 0; first < rows; first += 4 / vectors) {
    Vec steps[4];
    UNROLL for (int i = 0; i < 4; i++) {
      const int r = first + i / vectors < rows ? first + i / vectors : first, v = i % vectors;
      steps[i] = vec_fma(vec_from_int(sums[r][v]), vec_load(factors + v * LANES),
                         vec_load(shifts + v * LANES));
      if (!adds) continue;
      // A last vector that lies past the end reads the first one's residual.
      const int64_t at = v + 1 < vectors || left > v * LANES ? v * LANES : 0;
      steps[i] = add_levels(steps[i], &own, vec_load_bytes(residual + r * stride + at), &addition);
    }
    const VecInt bytes = quartet_in_order(pack_levels(steps, &last));
    quartet_store_up_to(to + first * stride, bytes, left);
    if (vectors < 4 && first + 1 < rows)
      quartet_store_up_to(to + (first + 1) * stride, quartet_second_half(bytes), left);
  }
}

// What the next strip will touch, or else the first one of the rows below. Rows lie too far apart
// for the processor to fetch them unasked.
INLINE void prefetch_results(int rows, const Strip *strip) {
  const NativeBlock *job = strip->job;
  const int64_t stride = job->result->stride, next = strip->column + CACHE_LINE;
  uintptr_t at = (job->block.row + strip->row) * stride + job->block.column +
                 (next < job->block.columns ? next : job->block.rows * stride);
  UNROLL for (int r = 0; r < rows; r++, at += stride) {
    prefetch_address((uintptr_t)job->result->data + at);
    if (job->result->residual) prefetch_address((uintptr_t)job->result->residual + at);
  }
}

INLINE void run_tiles(Strip *strip, int rows, int vectors) {
  const NativeBlock *job = strip->job;
  for (; strip->row < strip->end_row; strip->row += rows) {
    VecInt start[4];
    start_sums(strip, rows, vectors, start);
    if (job->result && strip->column % CACHE_LINE == 0) prefetch_results(rows, strip);
    Sums sums;
    sum_tile(sums, rows, vectors, strip, start);
    if (job->result && job->result->residual) {
      store_bytes(sums, rows, vectors, true, strip);
    } else if (job->result) {
      store_bytes(sums, rows, vectors, false, strip);
    } else {
      int32_t *to = job->block.sums + strip->row * job->block.stride + strip->column;
      const int64_t stride = job->block.stride;
      UNROLL for (int r = 0; r < rows; r++, to += stride) {
        UNROLL for (int v = 0; v < vectors; v++) vec_store(to + v * LANES, (Vec)sums[r][v]);
      }
    }
  }
}

// Each shape of tile is a function of its own, which has all the registers to itself.
#define DEFINE_HEIGHT(rows)                                                                        \
  static void narrow_##rows(Strip *strip) {                                                        \
    if (MAY_DOT_NATIVELY) run_tiles(strip, rows, PANEL_VECTORS);                                   \
  }                                                                                                \
  static void wide_##rows(Strip *strip) {                                                          \
    if (MAY_DOT_NATIVELY && VECTORS > PANEL_VECTORS) run_tiles(strip, rows, VECTORS);              \
  }
DEFINE_HEIGHT(1)
DEFINE_HEIGHT(2)
DEFINE_HEIGHT(3)
DEFINE_HEIGHT(4)
DEFINE_HEIGHT(5)
DEFINE_HEIGHT(6)

// Rows are shared evenly among tiles of two neighbouring heights.
static void multiply(const NativeBlock *job) {
  static void (*const tiles[2][ROWS + 1])(Strip *) = {
      {NULL, narrow_1, narrow_2, narrow_3, narrow_4, narrow_5, narrow_6},
      {NULL, wide_1, wide_2, wide_3, wide_4, wide_5, wide_6}};
  const int64_t rows = job->block.rows, count = ceil_div(rows, ROWS),
                height = ceil_div(rows, count), tall_rows = (rows - count * (height - 1)) * height;
  Strip strip = {.job = job, .words = job->panels};
  if (job->result && job->result->residual) strip.addition = addition_of(job->result);
  const int64_t pace = ceil_div((int64_t)WIDTH * STEP_TERMS, count);
  while (strip.column < job->block.columns) {
    const int panels = VECTORS > PANEL_VECTORS && job->block.columns - strip.column > WIDTH ? 2 : 1;
    const uint32_t *next = strip.words + panels * job->panel_words;
    strip.ahead = (uintptr_t)next;
    strip.pace = panels * pace;
    strip.row = 0;
    strip.end_row = tall_rows;
    tiles[panels - 1][height](&strip);
    strip.end_row = rows;
    if (tall_rows < rows) tiles[panels - 1][height - 1](&strip);
    strip.words = next;
    strip.column += (int64_t)panels * WIDTH;
  }
}

const NativeKernels KERNELS(native_kernels) = {.multiply = multiply};
