// Rows that are rounded to bytes, times words of 2, 4 or 8 bits. A mask picks the same field of
// each byte of a word, so a dot-product instruction takes four terms of a column at once. The sum
// of a chunk is exact, and is then scaled and added as a float.
#include "kernels/matmul/int4/simd/panel.h"
#include "kernels/vector/dot_product.h"

enum { CHUNK_VECTORS = CHUNK_TERMS / LANES };

// What the dot product takes from each weight.
INLINE int weight_shift(int bits) { return bits == 8 ? DOT_SHIFT : 0; }

// Written as one initializer, of which compilers make a shuffle.
INLINE void order_by_field(const int8_t *from, int8_t *to, int bits) {
  typedef int8_t Bytes __attribute__((vector_size(16)));
  UNROLL for (int first = 0; first < CHUNK_TERMS; first += sizeof(Bytes)) {
    Bytes x;
    memcpy(&x, from + first, sizeof x);
    if (bits == 4)
      x = (Bytes){x[0], x[2],  x[4],  x[6],  x[1], x[3],  x[5],  x[7],
                  x[8], x[10], x[12], x[14], x[9], x[11], x[13], x[15]};
    if (bits == 2)
      x = (Bytes){x[0], x[4], x[8],  x[12], x[1], x[5], x[9],  x[13],
                  x[2], x[6], x[10], x[14], x[3], x[7], x[11], x[15]};
    memcpy(to + first, &x, sizeof x);
  }
}

// Far from both ends of the range, a step times a scale is as exact as a term times it.
INLINE bool round_chunk(const float *terms, int bits, int32_t zero, RoundedChunk *chunk) {
  Vec parts[CHUNK_VECTORS], sizes = vec_zero(), sum = vec_zero();
  UNROLL for (int v = 0; v < CHUNK_VECTORS; v++) {
    parts[v] = vec_load(terms + v * LANES);
    sizes = vec_max(sizes, vec_abs(parts[v]));
  }
  const float largest = vec_largest(sizes), inverse = largest == 0 ? 0 : 127 / largest;
  int8_t bytes[CHUNK_TERMS];
  UNROLL for (int v = 0; v < CHUNK_VECTORS; v++) {
    const Vec rounded = vec_fma(parts[v], vec_splat(inverse), vec_splat(0x1.8p23f));
    vec_store_low_bytes(bytes + v * LANES, (VecInt)rounded);
    sum += rounded - 0x1.8p23f;
  }
  const float total = vec_sum(sum);
  if (isnan(total) || largest > 0x1p80f || (largest < 0x1p-80f && largest != 0)) return false;
  order_by_field(bytes, chunk->terms, bits);
  chunk->step = largest * (1.0f / 127);
  chunk->sum = total;
  chunk->offset = (weight_shift(bits) - zero) * (int32_t)total;
  return true;
}

INLINE bool round_row(const float *row, int64_t depth, int bits, int32_t zero,
                      RoundedChunk *chunk) {
  for (int64_t first = 0; first < depth; first += CHUNK_TERMS, chunk += CHUNK_ROWS) {
    float padded[CHUNK_TERMS];
    const float *terms = row + first;
    if (depth - first < CHUNK_TERMS) {
      memset(padded, 0, sizeof padded);
      terms = memcpy(padded, terms, (depth - first) * sizeof(float));
    }
    if (!round_chunk(terms, bits, zero, chunk)) return false;
  }
  return true;
}

static bool load(const Int4Format *format, const float *row, int64_t depth, void *chunks) {
  const int32_t zero = (int32_t)format->zero;
  return format->bits == 4   ? round_row(row, depth, 4, zero, chunks)
         : format->bits == 8 ? round_row(row, depth, 8, zero, chunks)
                             : round_row(row, depth, 2, zero, chunks);
}

INLINE VecInt splat_word(const void *from) {
  int32_t word;
  memcpy(&word, from, sizeof word);
  return (VecInt){0} + word;
}

typedef VecInt ChunkSums[CHUNK_ROWS][TILE_VECTORS];

INLINE void add_word(ChunkSums sums, int rows, int bits, bool is_native, const uint32_t *words,
                     const RoundedChunk *chunk, int term) {
  VecBits word[TILE_VECTORS];
  load_words(words, word);
  const int fields = 8 / bits;
  UNROLL for (int field = 0; field < fields; field++) {
    VecInt weights[TILE_VECTORS];
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
      weights[v] = (VecInt)((word[v] >> field * bits & 0x01010101U * ((1U << bits) - 1)) ^
                            0x01010101U * weight_shift(bits));
    }
    UNROLL for (int r = 0; r < rows; r++) {
      const VecInt terms = splat_word(chunk[r].terms + term + 4 * field);
      UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
        sums[r][v] = is_native ? vec_dot_natively(sums[r][v], weights[v], terms)
                               : vec_dot_small(sums[r][v], weights[v], terms);
      }
    }
  }
}

// The chunks' offsets stand for the format's zero point, from which a block's own may differ.
INLINE void add_sums(Totals *totals, ChunkSums sums, int rows, bool is_native, bool has_zeros,
                     const Panel *panel, int64_t block, const RoundedChunk *chunk) {
  Vec scales[TILE_VECTORS] = {0}, zeros[TILE_VECTORS] = {0};
  load_block(panel->format->scale_type, panel->scales, block, scales);
  if (has_zeros) load_block(panel->format->zero_type, panel->zeros, block, zeros);
  UNROLL for (int r = 0; r < rows; r++) {
    const Vec step = (Vec)splat_word(&chunk[r].step);
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
      Vec sum = vec_from_int(
          is_native ? sums[r][v] : vec_finish_small(sums[r][v]) + splat_word(&chunk[r].offset));
      if (has_zeros)
        sum = vec_fma(panel->format->zero - zeros[v], (Vec)splat_word(&chunk[r].sum), sum);
      add_to_total(totals_row(totals, rows, r) + v, sum, scales[v] * step);
    }
  }
}

INLINE void multiply_rows(const Panel *panel, const RoundedChunk *chunk, int rows, int bits,
                          bool is_native, const float *bias, Totals totals) {
  const uint32_t *words = panel->words;
  start_totals(&totals, rows, bias);
  for (ChunkCount at = count_chunks(panel->format, bits); at.left;
       next_chunk(&at), chunk += CHUNK_ROWS) {
    ChunkSums sums;
    UNROLL for (int r = 0; r < rows; r++) {
      UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
        sums[r][v] = is_native ? splat_word(&chunk[r].offset) : (VecInt){0};
      }
    }
    UNROLL for (int word = 0; word < bits; word++, words += PANEL_WIDTH) {
      add_word(sums, rows, bits, is_native, words, chunk, word * 32 / bits);
    }
    OPAQUE(totals.stored);
    if (panel->zeros)
      add_sums(&totals, sums, rows, is_native, true, panel, at.block, chunk);
    else
      add_sums(&totals, sums, rows, is_native, false, panel, at.block, chunk);
  }
  store_totals(&totals, rows);
}

INLINE void multiply_tile(const Panel *panel, const void *chunks, int64_t count, bool is_native,
                          const float *bias, Vec (*results)[TILE_VECTORS]) {
  UNROLL for (int rows = 1; rows <= CHUNK_ROWS; rows++) {
    UNROLL for (int bits = 2; bits <= 8; bits *= 2) {
      if (is_tile_height(rows) && rows == count && bits == panel->format->bits &&
          (is_native || bits < 8))
        multiply_rows(panel, chunks, rows, bits, is_native, bias, (Totals){.stored = results});
    }
  }
}

static __attribute__((noinline)) void multiply_tile_in_pairs(const Panel *panel, const void *chunks,
                                                             int64_t rows, const float *bias,
                                                             Vec (*results)[TILE_VECTORS]) {
  multiply_tile(panel, chunks, rows, false, bias, results);
}

static __attribute__((noinline)) void multiply_tile_natively(const Panel *panel, const void *chunks,
                                                             int64_t rows, const float *bias,
                                                             Vec (*results)[TILE_VECTORS]) {
  multiply_tile(panel, chunks, rows, true, bias, results);
}

static void multiply(const Packed *weights, int64_t panel, const void *chunks,
                     const GemmBlock *block) {
  multiply_tiles(weights, panel, chunks, sizeof(RoundedChunk), block, multiply_tile_in_pairs);
}

static void multiply_natively(const Packed *weights, int64_t panel, const void *chunks,
                              const GemmBlock *block) {
  multiply_tiles(weights, panel, chunks, sizeof(RoundedChunk), block, multiply_tile_natively);
}

const ChunkKernels KERNELS(rounded_chunk_kernels) = {.load = load,
                                                     .multiply = multiply,
                                                     .chunk_size = sizeof(RoundedChunk),
                                                     .tile_rows = CHUNK_ROWS};
const ChunkKernels KERNELS(native_chunk_kernels) = {.load = load,
                                                    .multiply = multiply_natively,
                                                    .chunk_size = sizeof(RoundedChunk),
                                                    .tile_rows = CHUNK_ROWS};
