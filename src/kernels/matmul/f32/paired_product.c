#include "kernels/matmul/f32/paired_product.h"

#include "kernels/matmul/f32/float_product.h"

// Measured on Zen 5.
enum {
  // With less, scaling the rows and the sums costs what the pairs gain.
  FEWEST_TERMS = 128,
  FEWEST_COLUMNS = 128,
  RESCALED_COLUMNS = 256,   // So many are worth scaling the rows anew
  BLOCK_FLOATS = 100 << 10, // Of A, in the second-level cache of 1 MB that all these cores have
  SHORTEST_BLOCK = 256,
};

// Scales the panels in place, or leaves them where pairing would not do.
static void pair_weights(const Packer *packer, const WeightSource *source, Packed *packed) {
  const int64_t lanes = gemm_kernels()->lanes, terms = source->channels * source->taps;
  if (!source->may_pair || source->groups > 1 || terms < FEWEST_TERMS || source->channels % lanes ||
      source->columns < FEWEST_COLUMNS)
    return;
  const int64_t columns = round_up(source->columns, gemm_kernels()->panel_width);
  Packed paired = *packed;
  const PairedWeights weights = {
      packed_part(packer, &paired, FLOAT_SCALES, columns, sizeof(float)),
      packed_part(packer, &paired, FLOAT_CORRECTIONS, columns, sizeof(float)),
      packed_part(packer, &paired, FLOAT_ENERGIES, terms, sizeof(float))};
  float *squares = NEW_ARRAY(packer->scratch, float, (terms * lanes));
  if (paired_kernels()->scale_weights(packed->parts[FLOAT_PANELS], terms, columns, squares,
                                      &weights))
    *packed = paired;
}

static bool takes(const Gemm *product) {
  return product->weights->parts[FLOAT_SCALES] && product->rows >= FEWEST_PAIRED_ROWS &&
         product->a.column_stride == 1;
}

static Blocking blocking(const Gemm *product, int workers) {
  Blocking sizes = float_blocking(product, workers);
  if (product->window) return sizes;
  sizes.columns_worth_a_load = RESCALED_COLUMNS;
  // With few columns, pieces too low to be paired are better than idle workers.
  const int64_t rows = FEWEST_PAIRED_ROWS + gemm_kernels()->tile_rows;
  if (ceil_div(product->columns, gemm_kernels()->panel_width) >= 2 * (int64_t)workers)
    sizes.fewest_rows = ceil_div(product->rows, max_i64(product->rows / rows, 1));
  return sizes;
}

static int64_t most_terms(const Gemm *product, int64_t rows) {
  return max_i64(BLOCK_FLOATS / rows, SHORTEST_BLOCK);
}

static void *start(Arena *scratch, const BlockSizes *sizes) {
  const int64_t stride = sizes->taps * sizes->product->depth | 16; // An odd number of cache lines
  PairedRows *copies = NEW_ARRAY(scratch, PairedRows, sizes->workers);
  for (int i = 0; i < sizes->workers; i++)
    copies[i] = (PairedRows){.values = NEW_BUFFER(scratch, float, (sizes->rows * stride)),
                             .scales = NEW_BUFFER(scratch, float, sizes->rows),
                             .corrections = NEW_BUFFER(scratch, float, sizes->rows),
                             .stride = stride,
                             .folds = isa_features() & CPU_COSTLY_BROADCASTS};
  return copies;
}

static bool load(const Piece *piece) {
  return piece->block.rows >= FEWEST_PAIRED_ROWS &&
         paired_kernels()->scale_rows(&piece->block, piece->product->weights->parts[FLOAT_ENERGIES],
                                      (PairedRows *)piece->state + piece->worker);
}

static void multiply(const Piece *piece) {
  PairedRows rows = ((const PairedRows *)piece->state)[piece->worker];
  GemmBlock block = float_block(piece);
  if (piece->goes_down)
    rows.upcoming = matrix_view_at(piece->product->a, piece->row + block.rows, 0).data;
  block.a = rows.values + piece->term;
  block.depth *= block.taps;
  const float *corrections = piece->product->weights->parts[FLOAT_CORRECTIONS];
  paired_kernels()->multiply(&block, &rows, corrections + piece->column);
}

const ProductKernel paired_product = {.takes = takes,
                                      .blocking = blocking,
                                      .most_terms = most_terms,
                                      .start = start,
                                      .load = load,
                                      .multiply = multiply,
                                      .refine = pair_weights,
                                      .may_refuse = true};
