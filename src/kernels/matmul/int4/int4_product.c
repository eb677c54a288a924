// A few rows are multiplied straight from the packed words. For more, a piece of a panel at a time
// becomes floats in the first-level cache, for the float kernel.
#include "kernels/matmul/int4/int4_product.h"

#include "base/integers.h"
#include "kernels/matmul/f32/gemm_block.h"

#include <math.h>
#include <string.h>

enum { FEW_ROWS = 3, PIECE_ROWS = 192, PIECE_TERMS = 256, PIECE_PANELS = 8, WIDEST_PANEL = 64 };

typedef struct {
  const NarrowSource *source;
  NarrowWeights *weights;
} NarrowPacking;

static uint32_t read_word(const NarrowSource *source, int64_t column, int64_t word) {
  const int bits = source->shape.bits;
  const int64_t per_word = 32 / bits, first = word * per_word,
                count = min_i64(per_word, source->shape.depth - first),
                start = column * source->column_stride + first * source->term_stride;
  uint32_t packed = 0;
  if (count == per_word && source->term_stride == 1 && start * bits % 8 == 0 &&
      !source->starts_high)
    memcpy(&packed, source->levels + start * bits / 8, sizeof packed);
  else
    for (int64_t i = 0; i < count; i++)
      packed |= narrow_level(source->levels, bits,
                             (start + i * source->term_stride) ^ source->starts_high)
                << (i * bits);
  const uint32_t signs = UINT32_MAX / ((1U << bits) - 1) << (bits - 1);
  return source->is_signed ? packed ^ signs : packed;
}

static void pack_narrow_panels(void *context, int64_t begin, int64_t end, int worker) {
  const NarrowSource source = *((const NarrowPacking *)context)->source;
  const NarrowWeights weights = *((const NarrowPacking *)context)->weights;
  const int64_t width = gemm_kernels()->panel_width;
  for (int64_t column = begin * width; column < end * width; column++) {
    const int64_t panel = column / width, lane = column % width,
                  from = min_i64(column, source.shape.columns - 1); // Padding repeats the last
    for (int64_t word = 0; word < weights.words_per_column; word++)
      weights.words[(panel * weights.words_per_column + word) * width + lane] =
          read_word(&source, from, word);
    for (int64_t block = 0; block < weights.blocks; block++) {
      const int64_t at = (panel * weights.blocks + block) * width + lane,
                    entry = from * source.scale_column_stride + block * source.scale_block_stride;
      weights.scales[at] = source.scales[entry];
      if (weights.zeros) weights.zeros[at] = weights.zero - source.zero + source.zeros[entry];
    }
  }
}

NarrowWeights *narrow_weights_pack(Pool *pool, Arena *arena, const NarrowSource *source) {
  const NarrowShape shape = source->shape;
  const int64_t width = gemm_kernels()->panel_width, columns = round_up(shape.columns, width),
                words = ceil_div(shape.depth, 32 / shape.bits),
                blocks = ceil_div(shape.depth, shape.block);
  NarrowWeights *weights = NEW(arena, NarrowWeights);
  *weights = (NarrowWeights){shape,
                             words,
                             blocks,
                             NEW_BUFFER(arena, uint32_t, (columns * words)),
                             NEW_BUFFER(arena, float, (columns * blocks)),
                             source->zeros ? NEW_BUFFER(arena, float, (columns * blocks)) : NULL,
                             source->zero + (float)(source->is_signed << (shape.bits - 1))};
  pool_run_ranges(pool, columns / width, ceil_div(256, words + 1), pack_narrow_panels,
                  &(NarrowPacking){source, weights});
  return weights;
}

typedef struct {
  const NarrowWeights *weights;
  const float *a, *bias;
  float *c;
  int64_t rows, width;
  float *terms, *block_sums; // For a few rows
  float *pieces;             // Or else one for each worker
  int64_t piece_rows, pieces_across;
} NarrowJob;

// False if a term is not finite: the zero point's share of its sum could not be taken out again.
static bool arrange_rows(Arena *scratch, NarrowJob *job) {
  const NarrowWeights *weights = job->weights;
  const NarrowShape shape = weights->shape;
  const int64_t stride = weights->words_per_column * 32 / shape.bits;
  float places[4];
  for (int i = 0; i < COUNT_OF(places); i++)
    places[i] = 1 / (float)(1 << (i * shape.bits % 16));
  job->terms = NEW_ARRAY(scratch, float, (job->rows * stride));
  job->block_sums = NEW_ARRAY(scratch, float, (job->rows * weights->blocks));
  for (int64_t row = 0; row < job->rows; row++)
    for (int64_t block = 0, term = 0; block < weights->blocks; block++) {
      double sum = 0;
      for (const int64_t end = min_i64(shape.depth, term + shape.block); term < end; term++) {
        sum += job->a[row * shape.depth + term];
        job->terms[row * stride + term] = job->a[row * shape.depth + term] * places[term % 4];
      }
      if (!isfinite(sum)) return false;
      job->block_sums[row * weights->blocks + block] = (float)sum;
    }
  return true;
}

static void multiply_few_rows(void *context, int64_t begin, int64_t end, int worker) {
  const NarrowJob *job = context;
  const NarrowWeights *weights = job->weights;
  const int64_t stride = weights->words_per_column * 32 / weights->shape.bits,
                columns = weights->shape.columns;
  for (int64_t panel = begin; panel < end; panel++)
    for (int64_t row = 0, first = panel * job->width; row < job->rows; row++) {
      float sums[WIDEST_PANEL];
      narrow_kernels()->multiply_row(weights, panel, job->terms + row * stride,
                                     job->block_sums + row * weights->blocks, sums);
      for (int64_t i = 0; i < min_i64(job->width, columns - first); i++)
        job->c[row * columns + first + i] = sums[i] + (job->bias ? job->bias[first + i] : 0);
    }
}

static void multiply_pieces(void *context, int64_t index, int worker) {
  const NarrowJob *job = context;
  const NarrowShape shape = job->weights->shape;
  const int64_t row = index / job->pieces_across * job->piece_rows,
                left = index % job->pieces_across * PIECE_PANELS * job->width,
                right = min_i64(shape.columns, left + PIECE_PANELS * job->width);
  float *piece = job->pieces + job->width * PIECE_TERMS * worker;
  for (int64_t term = 0; term < max_i64(shape.depth, 1); term += PIECE_TERMS)
    for (int64_t column = left; column < right; column += job->width) {
      const GemmBlock block = {
          min_i64(job->piece_rows, job->rows - row),
          min_i64(job->width, right - column),
          min_i64(PIECE_TERMS, shape.depth - term),
          .a = job->a + row * shape.depth + term,
          .a_stride = shape.depth,
          .b = piece,
          .c = job->c + row * shape.columns + column,
          .c_stride = shape.columns,
          .accumulate = term > 0,
          .epilogue = {job->bias && term + PIECE_TERMS >= shape.depth ? job->bias + column : NULL}};
      narrow_kernels()->expand(job->weights, column / job->width, term, block.depth, piece);
      gemm_kernels()->multiply(&block);
    }
}

void narrow_multiply(Pool *pool, Arena *scratch, const NarrowWeights *weights, const float *a,
                     int64_t rows, const float *bias, float *c) {
  const NarrowShape shape = weights->shape;
  if (!rows) return;
  NarrowJob job = {weights, a, bias, c, rows, gemm_kernels()->panel_width};
  const int64_t panels = ceil_div(shape.columns, job.width);
  const bool has_whole_words = weights->blocks == 1 || shape.block * shape.bits % 32 == 0;
  if (rows <= FEW_ROWS && shape.bits >= 4 && !shape.codebook && has_whole_words &&
      arrange_rows(scratch, &job)) {
    pool_run_ranges(pool, panels, ceil_div(8192, shape.depth + 1), multiply_few_rows, &job);
    return;
  }
  job.pieces = NEW_BUFFER(scratch, float, (job.width * PIECE_TERMS * pool_size(pool)));
  job.piece_rows = ceil_div(rows, ceil_div(rows, PIECE_ROWS));
  job.pieces_across = ceil_div(panels, PIECE_PANELS);
  pool_run(pool, ceil_div(rows, job.piece_rows) * job.pieces_across, multiply_pieces, &job);
}
