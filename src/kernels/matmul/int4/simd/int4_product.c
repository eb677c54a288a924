#include "kernels/matmul/int4/int4_product.h"
#include "kernels/vector/vector.h"

enum { WIDTH = TILE_VECTORS * LANES, PREFETCH_WORDS = 512 };

typedef struct {
  const Int4Format *format;
  const uint32_t *words;
  const float *scales, *zeros;
} Panel;

INLINE Panel panel_of(const Packed *weights, int64_t index) {
  const Int4Format *format = weights->parts[INT4_FORMAT];
  const uint32_t *words = weights->parts[INT4_WORDS];
  const float *scales = weights->parts[INT4_SCALES], *zeros = weights->parts[INT4_ZEROS];
  const int64_t at = index * format->blocks * WIDTH;
  return (Panel){.format = format,
                 .words = words + index * format->words_per_column * WIDTH,
                 .scales = scales + at,
                 .zeros = zeros ? zeros + at : NULL};
}

INLINE Vec block_zero(const Panel *panel, int64_t at) {
  return panel->zeros ? vec_load(panel->zeros + at) : vec_splat(panel->format->zero);
}

INLINE Vec decode(const float *codebook, VecInt levels) {
  Vec reals = {0};
  UNROLL for (int lane = 0; lane < LANES; lane++) reals[lane] = codebook[levels[lane]];
  return reals;
}

static void expand(const Packed *packed, int64_t index, int64_t first, int64_t count, float *to) {
  const Panel weights = panel_of(packed, index);
  const Int4Format shape = *weights.format;
  const uint32_t *words = weights.words, mask = (1U << shape.bits) - 1;
  for (int64_t term = first, end; term < first + count; term = end) {
    const int64_t block = term / shape.block, at = block * WIDTH;
    end = min_i64(first + count, (block + 1) * shape.block);
    Vec scales[TILE_VECTORS], zeros[TILE_VECTORS];
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
      scales[v] = vec_load(weights.scales + at + v * LANES);
      zeros[v] = block_zero(&weights, at + v * LANES);
    }
    for (uint64_t bit = term * shape.bits; bit < (uint64_t)end * shape.bits; bit += shape.bits) {
      UNROLL for (int v = 0; v < TILE_VECTORS; v++, to += LANES) {
        const VecInt levels =
            (VecInt)((VecBits)vec_load(words + bit / 32 * WIDTH + v * LANES) >> (bit % 32) & mask);
        vec_store(to, scales[v] * (shape.has_codebook ? decode(weights.format->codebook, levels)
                                                      : vec_from_int(levels) - zeros[v]));
      }
    }
  }
}

// A level is masked where it lies, which saves a shift; the terms make up for its place value.
INLINE void add_word(Vec sums[2][TILE_VECTORS], const uint32_t *words, const float *terms,
                     int bits) {
  const int per_half = 16 / bits;
  UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
    const VecBits word = (VecBits)vec_load(words + v * LANES), halves[] = {word, word >> 16};
    UNROLL for (int i = 0; i < 2 * per_half; i++) {
      const VecBits level = halves[i % 2] & (((1U << bits) - 1) << (i / 2 * bits));
      sums[i % 2][v] = vec_fma(vec_from_int((VecInt)level),
                               vec_splat(terms[i % 2 * per_half + i / 2]), sums[i % 2][v]);
    }
  }
}

INLINE void multiply_words(const Panel *weights, const float *terms, const float *block_sums,
                           int bits, float *to, int64_t columns) {
  const int64_t per_word = 32 / bits, block_words = ceil_div(weights->format->block, per_word);
  const uint32_t *words = weights->words;
  Vec totals[TILE_VECTORS] = {0};
  for (int64_t block = 0, left = weights->format->words_per_column; left > 0;
       block++, left -= block_words) {
    Vec sums[2][TILE_VECTORS] = {0};
    for (int64_t i = min_i64(left, block_words); i > 0; i--, words += WIDTH, terms += per_word) {
      __builtin_prefetch(words + PREFETCH_WORDS);
      add_word(sums, words, terms, bits);
    }
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
      const int64_t at = block * WIDTH + v * LANES;
      const Vec sum =
          vec_fma(block_zero(weights, at), vec_splat(-block_sums[block]), sums[0][v] + sums[1][v]);
      totals[v] = vec_fma(sum, vec_load(weights->scales + at), totals[v]);
    }
  }
  UNROLL for (int i = 0; i < WIDTH; i += LANES) {
    if (i < columns) vec_store_up_to(to + i, totals[i / LANES], columns - i);
  }
}

static void multiply_row(const Packed *weights, int64_t index, const float *terms,
                         const float *block_sums, float *to, int64_t columns) {
  const Panel panel = panel_of(weights, index);
  if (panel.format->bits == 4)
    multiply_words(&panel, terms, block_sums, 4, to, columns);
  else
    multiply_words(&panel, terms, block_sums, 8, to, columns);
}

const Int4Kernels KERNELS(int4_kernels) = {expand, multiply_row};
