// Rows that are rounded to bytes, times words of 2, 4 or 8 bits. One chunk of eight columns at a
// time is unpacked into 16 registers, and many pairs of rows go by it. Their totals stay in memory,
// each vector with those of two columns and, within them, two rows.
#include "kernels/matmul/i8mm/i8mm_product.h"

#ifdef SIMD_NEON
#include "kernels/matmul/int4/simd/panel.h"
#include "kernels/vector/dot_product.h"

enum {
  OCTETS = CHUNK_TERMS / 8,
  HELD_PAIRS = 4, // Of columns
  GROUP_ROWS = 32,
};

// Takes the place of the chunks of two neighbouring rows.
typedef struct {
  int8_t terms[OCTETS][2][8];
  float steps[2], sums[2];
  int32_t offsets[2];
} PairedChunk;
_Static_assert(sizeof(PairedChunk) == 2 * sizeof(RoundedChunk), "they are paired in place");

static bool load(const Int4Format *format, const float *row, int64_t depth, void *chunks) {
  return KERNELS(native_chunk_kernels).load(format, row, depth, chunks);
}

// Counted in rows' chunks.
INLINE int64_t first_chunk(int64_t row, int64_t chunks_per_row) {
  return row / CHUNK_ROWS * CHUNK_ROWS * chunks_per_row + row % CHUNK_ROWS;
}

// An odd last row is paired with itself.
static void pair_rows(void *chunks, int64_t rows, int64_t chunks_per_row) {
  for (int64_t row = 0; row < rows; row += 2) {
    RoundedChunk *chunk = (RoundedChunk *)chunks + first_chunk(row, chunks_per_row);
    for (int64_t i = 0; i < chunks_per_row; i++, chunk += CHUNK_ROWS) {
      PairedChunk pair;
      UNROLL for (int r = 0; r < 2; r++) {
        const RoundedChunk *from = row + r < rows ? chunk + r : chunk;
        UNROLL for (int o = 0; o < OCTETS; o++) memcpy(pair.terms[o][r], from->terms + 8 * o, 8);
        pair.steps[r] = from->step;
        pair.sums[r] = from->sum;
        pair.offsets[r] = from->offset;
      }
      memcpy(chunk, &pair, sizeof pair);
    }
  }
}

// The weights of four columns that meet terms 4 * quad and on of a rounded chunk, as signed bytes.
INLINE Vec unpack_quad(const uint32_t *words, int bits, int quad) {
  const int fields = 8 / bits;
  const VecBits word = (VecBits)vec_load(words + quad / fields * PANEL_WIDTH);
  return (Vec)(bits == 8 ? word ^ 0x01010101U * DOT_SHIFT
                         : word >> quad % fields * bits & 0x01010101U * ((1U << bits) - 1));
}

typedef VecInt HeldWeights[HELD_PAIRS][OCTETS];

INLINE void unpack(HeldWeights weights, const uint32_t *words, int bits) {
  UNROLL for (int c = 0; c < HELD_PAIRS; c += 2) {
    UNROLL for (int o = 0; o < OCTETS; o++) {
      const Vec first = unpack_quad(words + 2 * c, bits, 2 * o),
                second = unpack_quad(words + 2 * c, bits, 2 * o + 1);
      weights[c][o] = (VecInt)vec_zip_low(first, second);
      weights[c + 1][o] = (VecInt)vec_zip_high(first, second);
    }
  }
}

// The values of the two rows, for each of two columns.
INLINE Vec load_twice(const void *from) {
  uint64_t both;
  memcpy(&both, from, sizeof both);
  return (Vec)vdupq_n_u64(both);
}

// The value of each column twice, for each pair of columns.
INLINE void spread_columns(const Vec columns[TILE_VECTORS], Vec pairs[PANEL_WIDTH / 2]) {
  UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
    pairs[2 * v] = vec_zip_low(columns[v], columns[v]);
    pairs[2 * v + 1] = vec_zip_high(columns[v], columns[v]);
  }
}

// `shifts` are the format's zero point less the block's own, or NULL.
INLINE void add_pair(Vec *totals, HeldWeights weights, const Vec *scales, const Vec *shifts,
                     const PairedChunk *chunk) {
  VecInt sums[HELD_PAIRS];
  UNROLL for (int c = 0; c < HELD_PAIRS; c++) sums[c] = (VecInt)load_twice(chunk->offsets);
  UNROLL for (int o = 0; o < OCTETS; o++) {
    const VecInt terms = (VecInt)vec_load(chunk->terms[o]);
    UNROLL for (int c = 0; c < HELD_PAIRS; c++) sums[c] =
        vec_dot_pairs(sums[c], weights[c][o], terms);
  }
  const Vec steps = load_twice(chunk->steps);
  UNROLL for (int c = 0; c < HELD_PAIRS; c++) {
    Vec sum = vec_from_int(sums[c]);
    if (shifts) sum = vec_fma(shifts[c], load_twice(chunk->sums), sum);
    add_to_total(totals + c, sum, scales[c] * steps);
  }
}

typedef struct {
  int64_t pairs;
  const RoundedChunk *chunks[GROUP_ROWS / 2]; // The first of each pair of rows
  Vec totals[GROUP_ROWS / 2][PANEL_WIDTH / 2];
} RowGroup;

INLINE void add_chunk(RowGroup *group, const Panel *panel, int bits, bool has_zeros, int64_t index,
                      int64_t block) {
  const uint32_t *words = panel->words + index * bits * PANEL_WIDTH;
  UNROLL for (int i = 0; i < bits; i++) __builtin_prefetch(words + AHEAD_WORDS + i * PANEL_WIDTH);
  Vec columns[TILE_VECTORS] = {0}, scales[PANEL_WIDTH / 2], shifts[PANEL_WIDTH / 2];
  load_block(panel->format->scale_type, panel->scales, block, columns);
  spread_columns(columns, scales);
  if (has_zeros) {
    load_block(panel->format->zero_type, panel->zeros, block, columns);
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) columns[v] = panel->format->zero - columns[v];
    spread_columns(columns, shifts);
  }
  const int64_t pairs = group->pairs;
  for (int first = 0; first < PANEL_WIDTH / 2; first += HELD_PAIRS) {
    HeldWeights weights;
    unpack(weights, words + 2 * first, bits);
    for (int64_t pair = 0; pair < pairs; pair++)
      add_pair(group->totals[pair] + first, weights, scales + first,
               has_zeros ? shifts + first : NULL,
               (const PairedChunk *)(group->chunks[pair] + index * CHUNK_ROWS));
  }
}

static __attribute__((noinline)) void add_panel(RowGroup *group, const Panel *panel) {
  UNROLL for (int bits = 2; bits <= 8; bits *= 2) {
    if (bits != panel->format->bits) continue;
    ChunkCount at = count_chunks(panel->format, bits);
    for (int64_t index = 0; at.left; next_chunk(&at), index++) {
      if (panel->zeros)
        add_chunk(group, panel, bits, true, index, at.block);
      else
        add_chunk(group, panel, bits, false, index, at.block);
    }
  }
}

// The rows of a strip from its present one on, as many as a group has.
static void multiply_group(const Strip *strip, const Panel *panel, const RoundedChunk *chunks) {
  const int64_t rows = min_i64(GROUP_ROWS, strip->block->rows - strip->row);
  RowGroup group;
  group.pairs = ceil_div(rows, 2);
  Vec bias[TILE_VECTORS], results[GROUP_ROWS][TILE_VECTORS];
  memcpy(bias, strip->bias, sizeof bias);
  for (int64_t pair = 0; pair < group.pairs; pair++) {
    group.chunks[pair] =
        chunks + first_chunk(strip->row + 2 * pair, ceil_div(strip->block->depth, CHUNK_TERMS));
    spread_columns(bias, group.totals[pair]);
  }
  add_panel(&group, panel);
  for (int64_t pair = 0; pair < group.pairs; pair++) {
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
      const Vec left = group.totals[pair][2 * v], right = group.totals[pair][2 * v + 1];
      results[2 * pair][v] = vuzp1q_f32(left, right);
      results[2 * pair + 1][v] = vuzp2q_f32(left, right);
    }
  }
  finish_any_tile(strip, (float *)results, (int)rows, PANEL_WIDTH);
}

static void multiply(const Packed *weights, int64_t index, const void *chunks,
                     const GemmBlock *block) {
  Strip strip = new_strip(block);
  float padded_bias[PANEL_WIDTH];
  for (; strip.column < block->columns; strip.column += PANEL_WIDTH, index++) {
    const Panel panel = panel_of(weights, index);
    start_epilogue(&strip, PANEL_WIDTH, padded_bias);
    for (; strip.row < block->rows; strip.row += GROUP_ROWS)
      multiply_group(&strip, &panel, chunks);
  }
}

const ChunkKernels KERNELS(matrix_chunk_kernels) = {.load = load,
                                                    .pair_rows = pair_rows,
                                                    .multiply = multiply,
                                                    .chunk_size = sizeof(RoundedChunk),
                                                    .tile_rows = CHUNK_ROWS};
#endif
