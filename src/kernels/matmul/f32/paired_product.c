#include "kernels/matmul/f32/paired_product.h"

#include "base/integers.h"

enum {
  // With less, scaling the rows and the sums costs what the pairs gain.
  FEWEST_TERMS = 128,
  FEWEST_COLUMNS = 128,
  BLOCK_FLOATS = 100 << 10, // Of A, in a second-level cache of 1 MB
  SHORTEST_BLOCK = 256,
};

const PairedWeights *pair_weights(Arena *arena, Arena *scratch, float *packed, int64_t depth,
                                  int64_t columns) {
  const int lanes = gemm_kernels()->lanes;
  if (depth < FEWEST_TERMS || depth % lanes || columns < FEWEST_COLUMNS ||
      !paired_kernels()->pays())
    return NULL;
  columns = round_up(columns, gemm_kernels()->panel_width);
  PairedWeights *weights = NEW(arena, PairedWeights);
  *weights = (PairedWeights){NEW_BUFFER(arena, float, columns), NEW_BUFFER(arena, float, columns),
                             NEW_BUFFER(arena, float, depth)};
  float *squares = NEW_ARRAY(scratch, float, (depth * lanes));
  return paired_kernels()->scale_weights(packed, depth, columns, squares, weights) ? weights : NULL;
}

PairedRows *paired_rows_new(Arena *scratch, int workers, int64_t rows, int64_t depth) {
  const int64_t stride = depth | 16; // An odd number of cache lines
  PairedRows *copies = NEW_ARRAY(scratch, PairedRows, workers);
  for (int i = 0; i < workers; i++)
    copies[i] = (PairedRows){NEW_BUFFER(scratch, float, (rows * stride)),
                             NEW_BUFFER(scratch, float, rows),
                             NEW_BUFFER(scratch, float, rows),
                             stride,
                             .piece = -1,
                             .folds = paired_kernels()->folding_pays()};
  return copies;
}

bool multiply_paired(GemmBlock block, const PairedWeights *weights, int64_t column,
                     PairedRows *rows, int64_t piece) {
  const PairedKernels *kernels = paired_kernels();
  const int lanes = gemm_kernels()->lanes, width = gemm_kernels()->panel_width;
  if (block.rows < FEWEST_PAIRED_ROWS || block.depth % lanes) return false;
  if (rows->piece != piece) rows->are_fit = kernels->scale_rows(&block, weights->energies, rows);
  rows->piece = piece;
  if (!rows->are_fit) return false;

  const int64_t depth = block.depth * (block.a_rows ? block.taps : 1);
  const int64_t longest = max_i64(BLOCK_FLOATS / block.rows, SHORTEST_BLOCK);
  const int64_t step = round_up(ceil_div(depth, ceil_div(depth, longest)), lanes);
  for (int64_t k = 0; k < depth; k += step) {
    GemmBlock part = block;
    part.depth = min_i64(step, depth - k);
    part.a = rows->values + k;
    part.b += k * width;
    part.b_scales = weights->scales + column;
    part.accumulate = k > 0;
    if (k + step < depth) {
      part.b_next = part.b + step * width;
      part.epilogue = (Epilogue){0};
    }
    kernels->multiply(&part, rows, weights->corrections + column);
  }
  return true;
}
