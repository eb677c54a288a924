#include "kernels/matmul/f32/sparse_product.h"

#include "kernels/matmul/f32/float_product.h"

enum {
  FEWEST_TERMS = 64,
  LONGEST_DEPTH = 1 << 16,
  // With fewer rows, fetching B takes the time. With more, their sums leave the cache.
  FEWEST_ROWS = 24,
  SHORTEST_PIECE = 48,
  LONGEST_PIECE = 112,
  TASKS_PER_WORKER = 8,
  SAMPLED_ROWS = 16,
  SAMPLED_TERMS = 64,
};

// Measured on Zen 5, in the time of a dense product at the FMA units' peak.
static double relative_cost(double density, int64_t columns) {
  const int64_t width = gemm_kernels()->panel_width, panels = ceil_div(columns, width);
  const double together = (double)panels / (double)ceil_div(panels, SPARSE_PANELS);
  return 1.25 * density + 0.64 / together + 0.4 / (double)panels;
}

static const double paired_cost = 0.91;

// On Ice Lake, whose loads are costly, the lists take half as long again as the costs above.
static double plain_cost(void) { return has_costly_loads() ? 0.68 : 1.04; }

bool sparse_product_suits(int64_t depth, int64_t columns) {
  return isa_features() & CPU_AVX2 && depth >= FEWEST_TERMS && depth <= LONGEST_DEPTH &&
         columns > gemm_kernels()->panel_width && relative_cost(0.3, columns) < plain_cost();
}

static bool has_enough_zeros(const Gemm *product) {
  const Window *window = product->window;
  const int64_t rows =
      window ? product->rows / window_output_pixels(window) * window_input_pixels(window)
             : product->rows;
  const int64_t terms = min_i64(SAMPLED_TERMS, product->depth);
  int64_t zeros = 0;
  for (int64_t i = 0; i < SAMPLED_ROWS && rows; i++) {
    const int64_t row = rows * (2 * i + 1) / (2 * SAMPLED_ROWS),
                  first = i % (product->depth / terms) * terms;
    zeros += sparse_kernels()->count_zeros(matrix_view_at(product->a, row, first).data, terms);
  }
  const double density = 1 - (double)zeros / (double)(SAMPLED_ROWS * terms);
  return relative_cost(density, product->columns) <
         (product->weights->parts[FLOAT_SCALES] ? paired_cost : plain_cost());
}

// Zero times any of the weights must be zero.
static bool takes(const Gemm *product) {
  return product->may_be_sparse && product->weights->traits.is_finite &&
         product->rows >= FEWEST_ROWS && product->groups <= 1 && product->a.column_stride == 1 &&
         !product->hooks.point && sparse_product_suits(product->depth, product->columns) &&
         has_enough_zeros(product);
}

static Blocking blocking(const Gemm *product, int workers) {
  return (Blocking){.most_rows = LONGEST_PIECE,
                    .most_columns = (int64_t)SPARSE_PANELS * gemm_kernels()->panel_width,
                    .tasks_per_worker = TASKS_PER_WORKER,
                    .fewest_rows =
                        ceil_div(product->rows, max_i64(product->rows / SHORTEST_PIECE, 1)),
                    .task_products = 1 << 17,
                    .cuts_rows_first = true,
                    .columns_worth_a_load = INT64_MAX};
}

Tile sparse_tile(void) { return (Tile){1, gemm_kernels()->panel_width}; }

typedef struct {
  SparseRows rows;
  float *sums;
} Workspace;

static void *start(Arena *scratch, const BlockSizes *sizes) {
  const int64_t runs = sizes->rows * sizes->taps, depth = sizes->product->depth;
  const int64_t lists = runs * ceil_div(depth, sparse_kernels()->slice);
  const int64_t entries = runs * round_up(depth, SPARSE_TURN) + SPARSE_SLACK;
  const int64_t sums = sizes->rows * SPARSE_PANELS * gemm_kernels()->panel_width;
  Workspace *spaces = NEW_ARRAY(scratch, Workspace, sizes->workers);
  for (int64_t i = 0; i < sizes->workers; i++)
    spaces[i] =
        (Workspace){{NEW_BUFFER(scratch, float, entries), NEW_BUFFER(scratch, uint16_t, entries),
                     NEW_BUFFER(scratch, int32_t, lists)},
                    NEW_BUFFER(scratch, float, sums)};
  return spaces;
}

static bool load(const Piece *piece) {
  const Workspace *space = (const Workspace *)piece->state + piece->worker;
  sparse_kernels()->compress(&piece->block, &space->rows);
  return true;
}

static void multiply(const Piece *piece) {
  const Workspace *space = (const Workspace *)piece->state + piece->worker;
  GemmBlock block = float_block(piece);
  if (!block.b_next) block.b_next = block.b;
  sparse_kernels()->multiply(&block, &space->rows, space->sums);
}

const ProductKernel sparse_product = {
    .takes = takes, .blocking = blocking, .start = start, .load = load, .multiply = multiply};
