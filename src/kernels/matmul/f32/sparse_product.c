#include "kernels/matmul/f32/sparse_product.h"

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

// Measured, in the time of a dense product at the FMA units' peak.
static double relative_cost(double density, int64_t columns) {
  const int64_t width = gemm_kernels()->panel_width, panels = ceil_div(columns, width);
  const double together = (double)panels / (double)ceil_div(panels, SPARSE_PANELS);
  return 1.25 * density + 0.64 / together + 0.4 / (double)panels;
}

static const double plain_cost = 1.04, paired_cost = 0.91;

bool sparse_product_suits(int64_t depth, int64_t columns) {
  return sparse_kernels()->pays && depth >= FEWEST_TERMS && depth <= LONGEST_DEPTH &&
         columns > gemm_kernels()->panel_width && relative_cost(0.3, columns) < plain_cost;
}

bool may_skip_zeros(const float *packed, const PairedWeights *paired, int64_t depth,
                    int64_t columns) {
  return sparse_product_suits(depth, columns) &&
         (paired || sparse_kernels()->are_finite(
                        packed, depth * round_up(columns, gemm_kernels()->panel_width)));
}

bool has_enough_zeros(const SparseProduct *product) {
  if (product->rows < FEWEST_ROWS) return false;
  const Window *window = product->window;
  const int64_t rows =
      window ? product->rows / window_output_pixels(window) * window_input_pixels(window)
             : product->rows;
  const int64_t terms = min_i64(SAMPLED_TERMS, product->depth);
  int64_t zeros = 0;
  for (int64_t i = 0; i < SAMPLED_ROWS && rows; i++) {
    const int64_t row = rows * (2 * i + 1) / (2 * SAMPLED_ROWS),
                  first = i % (product->depth / terms) * terms;
    zeros += sparse_kernels()->count_zeros(product->a + row * product->a_stride + first, terms);
  }
  const double density = 1 - (double)zeros / (double)(SAMPLED_ROWS * terms);
  return relative_cost(density, product->columns) < (product->paired ? paired_cost : plain_cost);
}

typedef struct {
  _Alignas(CACHE_LINE) SparseRows rows;
  int64_t piece; // Whose rows these are
  const float **table;
  float *sums;
} Worker;

typedef struct {
  const SparseProduct *product;
  int64_t taps, pieces, groups; // Of rows, and of panels
  const float *zeros;
  Worker *workers;
} Plan;

static void multiply_group(void *context, int64_t index, int worker) {
  const Plan *plan = context;
  const SparseProduct *product = plan->product;
  Worker *own = &plan->workers[worker];
  const int64_t piece = index / plan->groups, group = index % plan->groups;
  const int64_t width = gemm_kernels()->panel_width, panels = ceil_div(product->columns, width);
  const int64_t row = product->rows * piece / plan->pieces, terms = plan->taps * product->depth;
  const int64_t column = panels * group / plan->groups * width,
                end = panels * (group + 1) / plan->groups * width;
  const GemmBlock block = {product->rows * (piece + 1) / plan->pieces - row,
                           min_i64(end, product->columns) - column,
                           product->depth,
                           product->window ? NULL : product->a + row * product->a_stride,
                           own->table,
                           product->window ? plan->taps : product->a_stride,
                           plan->taps,
                           .b = product->b + column * terms,
                           .b_panel_stride = terms * width,
                           .b_next = product->b + (end < product->columns ? end * terms : 0),
                           .c = product->c + row * product->c_stride + column,
                           .c_stride = product->c_stride,
                           .epilogue = epilogue_at(product->epilogue, row, column),
                           .b_scales = product->paired ? product->paired->scales + column : NULL};
  if (own->piece != piece) {
    if (product->window)
      window_point(product->window, product->a, product->a_stride * (int64_t)sizeof(float),
                   plan->zeros, row, block.rows, (const void **)own->table);
    sparse_kernels()->compress(&block, &own->rows);
    own->piece = piece;
  }
  sparse_kernels()->multiply(&block, &own->rows, own->sums);
}

static int64_t count_pieces(const Plan *plan, int64_t workers) {
  const int64_t rows = plan->product->rows;
  int64_t pieces = ceil_div(rows, LONGEST_PIECE);
  if (workers == 1) return pieces;
  const int64_t wanted = ceil_div(workers * TASKS_PER_WORKER, plan->groups);
  pieces = max_i64(pieces, min_i64(wanted, rows / SHORTEST_PIECE));
  if (pieces * plan->groups < workers) pieces = ceil_div(workers, plan->groups);
  return min_i64(pieces * plan->groups % workers && pieces >= workers ? round_up(pieces, workers)
                                                                      : pieces,
                 rows);
}

void multiply_sparse(Pool *pool, Arena *scratch, const SparseProduct *product) {
  const int64_t width = gemm_kernels()->panel_width, workers = pool_size(pool);
  Plan plan = {product, product->window ? window_taps(product->window) : 1,
               .groups = ceil_div(product->columns, SPARSE_PANELS * width),
               .zeros = product->window ? NEW_ARRAY(scratch, float, product->depth) : NULL,
               .workers = NEW_BUFFER(scratch, Worker, workers)};
  plan.pieces = count_pieces(&plan, workers);
  const int64_t rows = ceil_div(product->rows, plan.pieces);
  const int64_t lists = rows * plan.taps * ceil_div(product->depth, sparse_kernels()->slice);
  const int64_t entries = rows * plan.taps * round_up(product->depth, SPARSE_TURN) + SPARSE_SLACK;
  for (int64_t i = 0; i < workers; i++)
    plan.workers[i] =
        (Worker){{NEW_BUFFER(scratch, float, entries), NEW_BUFFER(scratch, uint16_t, entries),
                  NEW_BUFFER(scratch, int32_t, lists)},
                 -1,
                 product->window ? NEW_BUFFER(scratch, const float *, (rows * plan.taps)) : NULL,
                 NEW_BUFFER(scratch, float, (rows * SPARSE_PANELS * width))};
  pool_run(pool, plan.pieces * plan.groups, multiply_group, &plan);
}
