#include "kernels/matmul/i8mm/i8mm_product.h"

#ifdef SIMD_NEON
#include "kernels/matmul/f32/simd/tiles.h"
#include "kernels/vector/dot_product.h"

// A tile has 8x8 sums, each vector those of two rows and two columns.
enum { PAIRS = 4, WIDTH = 2 * PAIRS, DOUBLE_STEP_WORDS = 2 * WIDTH };

static void pair_rows(const IntegerRows *given) {
  const IntegerRows rows = *given;
  for (int64_t row = 0; row < rows.count; row += 2) {
    uint8_t *upper = rows.bytes + row * rows.stride, *lower = upper + rows.stride;
    for (int64_t at = 0; at < rows.steps * STEP_TERMS; at += sizeof(Vec)) {
      const VecInt first = (VecInt)vec_load(upper + at), second = (VecInt)vec_load(lower + at);
      vec_store(upper + at, (Vec)vec_low_halves(first, second));
      vec_store(lower + at, (Vec)vec_high_halves(first, second));
    }
  }
}

INLINE void add_double_step(VecInt sums[][PAIRS], int pairs, const uint8_t *terms, int64_t stride,
                            const uint32_t *words) {
  VecInt weights[PAIRS];
  UNROLL for (int c = 0; c < PAIRS; c++) weights[c] = (VecInt)vec_load(words + c * LANES);
  UNROLL for (int r = 0; r < pairs; r++) {
    const VecInt levels = (VecInt)vec_load(terms + 2 * r * stride);
    UNROLL for (int c = 0; c < PAIRS; c++) sums[r][c] =
        vec_dot_pairs(sums[r][c], levels, weights[c]);
  }
}

// It prefetches the panel that lies right after this one.
INLINE void multiply_tile(const IntegerRows *rows, const uint32_t *words, int64_t first, int pairs,
                          int32_t *output, int64_t output_stride) {
  VecInt sums[PAIRS][PAIRS];
  UNROLL for (int i = 0; i < pairs * PAIRS; i++) sums[i / PAIRS][i % PAIRS] = (VecInt){0};
  const int64_t stride = rows->stride, panel_bytes = rows->steps * WIDTH * STEP_TERMS;
  const uint8_t *terms = rows->bytes + first * stride;
  int64_t left = rows->steps;
  for (; left >= 4; left -= 4, terms += sizeof(Vec), words += 2 * DOUBLE_STEP_WORDS) {
    prefetch_address((uintptr_t)words + panel_bytes);
    add_double_step(sums, pairs, terms, stride, words);
    prefetch_address((uintptr_t)(words + DOUBLE_STEP_WORDS) + panel_bytes);
    add_double_step(sums, pairs, terms + stride, stride, words + DOUBLE_STEP_WORDS);
  }
  if (left) add_double_step(sums, pairs, terms, stride, words);
  UNROLL for (int r = 0; r < pairs; r++) {
    int32_t *upper = output + (first + 2 * r) * output_stride, *lower = upper + output_stride;
    UNROLL for (int c = 0; c < PAIRS; c += 2) {
      vec_store(upper + 2 * c, (Vec)vec_low_halves(sums[r][c], sums[r][c + 1]));
      vec_store(lower + 2 * c, (Vec)vec_high_halves(sums[r][c], sums[r][c + 1]));
    }
  }
}

static void multiply(const IntegerRows *given, const IntegerPanel *panel, int32_t *sums,
                     int64_t stride) {
  const IntegerRows rows = *given;
  const uint32_t *words = panel->words;
  const int64_t count = round_up(rows.count, 2);
  int64_t row = 0;
  UNROLL for (int pairs = PAIRS; pairs > 0; pairs /= 2) {
    for (; row + 2 * pairs <= count; row += 2 * pairs)
      multiply_tile(&rows, words, row, pairs, sums, stride);
  }
}

const MatrixByteKernels KERNELS(matrix_byte_kernels) = {.pair_rows = pair_rows,
                                                        .multiply = multiply};
#endif
