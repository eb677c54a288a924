// Floats times words of 4 or 8 bits. A weight is masked where it lies, which saves a shift, and the
// terms make up for its place value.
#include "kernels/matmul/int4/simd/panel.h"

// The zero points' share is taken out of each sum afterwards, which leaves a rounding error that is
// relative to the row's largest element, even where that meets a weight of zero. So a row must be
// finite, far from both ends of the range, and not mostly dwarfed by that element.
static bool is_ordinary_row(const float *row, int64_t depth) {
  enum { EXPONENT = 1 << 23, ONE = 127 * EXPONENT };
  int32_t largest = 0, dwarfed = 0, used = 0;
  _Pragma("omp simd reduction(max : largest)") for (int64_t k = 0; k < depth; k++) {
    int32_t bits;
    memcpy(&bits, row + k, sizeof bits);
    largest = (bits & INT32_MAX) > largest ? bits & INT32_MAX : largest;
  }
  if (largest == 0) return true;
  if (largest < ONE - 80 * EXPONENT || largest > ONE + 80 * EXPONENT) return false;
  const int32_t least = largest - 14 * EXPONENT;
  _Pragma("omp simd reduction(+ : dwarfed, used)") for (int64_t k = 0; k < depth; k++) {
    int32_t bits;
    memcpy(&bits, row + k, sizeof bits);
    used += (bits & INT32_MAX) != 0;
    dwarfed += (uint32_t)(bits & INT32_MAX) - 1 < (uint32_t)least;
  }
  return dwarfed < used / 2 + used % 2;
}

static bool load(const Int4Format *format, const float *row, int64_t depth, void *chunks) {
  if (!is_ordinary_row(row, depth)) return false;
  Vec places = vec_zero();
  for (int lane = 0; lane < LANES; lane++)
    places[lane] = 1 / (float)(1 << (lane * format->bits % 16));
  FloatChunk *chunk = chunks;
  for (int64_t first = 0; first < depth; first += CHUNK_TERMS, chunk += CHUNK_ROWS) {
    Vec sum = vec_zero();
    UNROLL for (int i = 0; i < CHUNK_TERMS; i += LANES) {
      const int64_t left = depth - first - i;
      const Vec terms = left > 0 ? vec_load_up_to(row + first + i, left) : vec_zero();
      vec_store(chunk->terms + i, terms * places);
      sum += terms;
    }
    chunk->negated_sum = -vec_sum(sum);
  }
  return true;
}

// One row has a sum for each half of the word, to keep the FMA units busy.
INLINE void add_chunk(Sums sums, int rows, int bits, const uint32_t *words,
                      const FloatChunk *chunk) {
  const int per_half = 16 / bits;
  for (int term = 0; term < CHUNK_TERMS; term += 2 * per_half, words += PANEL_WIDTH) {
    VecBits word[TILE_VECTORS];
    load_words(words, word);
    UNROLL for (int i = 0; i < 2 * per_half; i++) {
      Vec weights[TILE_VECTORS];
      UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
        if (i == per_half) word[v] >>= 16;
        weights[v] =
            vec_from_int((VecInt)(word[v] & (((1U << bits) - 1) << (i % per_half * bits))));
      }
      UNROLL for (int r = 0; r < rows; r++) {
        const Vec value = vec_splat(chunk[r].terms[term + i]);
        Vec *sum = sums[rows == 1 ? i % 2 : r];
        UNROLL for (int v = 0; v < TILE_VECTORS; v++) sum[v] =
            vec_accumulate(sum[v], value, weights[v]);
      }
    }
  }
}

INLINE void multiply_rows(const Panel *panel, const FloatChunk *chunk, int rows, int bits,
                          const float *bias, Totals totals) {
  const uint32_t *words = panel->words;
  start_totals(&totals, rows, bias);
  for (ChunkCount at = count_chunks(panel->format, bits); at.left; next_chunk(&at)) {
    Sums sums;
    Vec zeros[TILE_VECTORS], scales[TILE_VECTORS] = {0};
    load_zeros(panel, at.block, zeros);
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
      if (rows == 1) sums[1][v] = vec_zero();
      UNROLL for (int r = 0; r < rows; r++) sums[r][v] = zeros[v] * chunk[r].negated_sum;
    }
    add_chunk(sums, rows, bits, words, chunk);
    OPAQUE(totals.stored);
    load_block(panel->format->scale_type, panel->scales, at.block, scales);
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
      if (rows == 1) sums[0][v] += sums[1][v];
      UNROLL for (int r = 0; r < rows; r++)
          add_to_total(totals_row(&totals, rows, r) + v, sums[r][v], scales[v]);
    }
    words += (int64_t)bits * PANEL_WIDTH;
    chunk += CHUNK_ROWS;
  }
  store_totals(&totals, rows);
}

static __attribute__((noinline)) void multiply_tile(const Panel *panel, const void *chunks,
                                                    int64_t count, const float *bias,
                                                    Vec (*results)[TILE_VECTORS]) {
  UNROLL for (int rows = 1; rows <= CHUNK_ROWS; rows++) {
    UNROLL for (int bits = 4; bits <= 8; bits *= 2) {
      if (is_tile_height(rows) && rows == count && bits == panel->format->bits)
        multiply_rows(panel, chunks, rows, bits, bias, (Totals){.stored = results});
    }
  }
}

static void multiply(const Packed *weights, int64_t panel, const void *chunks,
                     const GemmBlock *block) {
  multiply_tiles(weights, panel, chunks, sizeof(FloatChunk), block, multiply_tile);
}

const ChunkKernels KERNELS(float_chunk_kernels) = {
    .load = load, .multiply = multiply, .chunk_size = sizeof(FloatChunk), .tile_rows = CHUNK_ROWS};
