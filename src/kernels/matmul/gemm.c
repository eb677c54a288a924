#include "kernels/matmul/gemm.h"

#include "base/integers.h"
#include "kernels/image/transpose.h"
#include "kernels/matmul/f32/dot_products.h"
#include "kernels/matmul/f32/sparse_product.h"

enum {
  // A block of A stays in half of a second-level cache of 512 kB. Long rows cost less than many,
  // since each tile's end is a mispredicted branch and a trip through C.
  BLOCK_FLOATS = 144 * 384,
  BLOCK_ROWS = 192,
  BLOCK_DEPTH = 768,
  // So much of B stays in the last-level cache while the blocks of A go by.
  REUSED_B_FLOATS = 1 << 20,
  // So much of B is packed at a time, when that happens on the fly.
  PACKED_DEPTH = 256,
  PACKED_COLUMNS = 128,
  // So many rows of B at a time are streams that the processor's prefetcher can follow, and
  // likewise rows of C where short sums make its writing the larger part of the work.
  STREAMED_DEPTH = 8,
  STREAMED_ROWS = 8,
  SHORT_DEPTH = 48,
  // With so few rows or half as many columns, packing or padding B costs more than it gains.
  THIN = 12,
  RESCALED_COLUMNS = 256, // So many are worth scaling the rows anew, for a paired product
  // Cores differ in speed from moment to moment, and small tasks let them finish together. With few
  // rows, though, the reading of B takes the time, and each task starts it anew.
  ROWS_PER_TASK_OF_WORKER = 6,
  MOST_TASKS_PER_WORKER = 24,
  TASK_PRODUCTS = 1 << 17,  // About three microseconds of multiplications
  MEMORY_BOUND_ROWS = 8,    // Fewer rows take as long as these, since B has to be read
  CACHED_B_FLOATS = 1 << 13 // A smaller B is not worth prefetching
};

int64_t gemm_packed_size(int64_t depth, int64_t columns) {
  return saturating_mul(depth, round_up(columns, gemm_kernels()->panel_width));
}

typedef struct {
  MatrixView b;
  int64_t depth, columns;
  float scale, *panels;
} Packing;

static void pack_panels(void *context, int64_t begin, int64_t end, int worker) {
  const Packing *job = context;
  const GemmKernels *kernels = gemm_kernels();
  int64_t first = begin * kernels->panel_width;
  kernels->pack(matrix_view_at(job->b, 0, first), job->depth,
                min_i64(end * kernels->panel_width, job->columns) - first, job->scale,
                job->panels + first * job->depth, job->depth * kernels->panel_width);
}

float *gemm_pack(Pool *pool, Arena *arena, MatrixView b, int64_t depth, int64_t columns,
                 float scale) {
  Packing job = {b, depth, columns, scale,
                 NEW_BUFFER(arena, float, gemm_packed_size(depth, columns))};
  int width = gemm_kernels()->panel_width;
  if (depth > 0)
    pool_run_ranges(pool, ceil_div(columns, width), ceil_div(1 << 16, depth * width), pack_panels,
                    &job);
  return job.panels;
}

// Each product is cut into a grid of pieces, and each piece is a task.
typedef struct {
  const GemmKernels *kernels;
  const Gemm *first;
  LocateGemm locate;
  const void *context;
  int64_t row_pieces, column_pieces;
  int64_t block_depth;
  // Per worker, or NULL where the operand is read in place.
  float *a_copies, *b_copies;
  int64_t a_copy_size, b_copy_size;
  PairedRows *paired_rows; // Per worker, or NULL
  bool goes_across;        // The pieces with the same rows follow each other
} Plan;

// Where piece `index` of `pieces` starts, when `count` items are shared in whole units.
static int64_t piece_start(int64_t index, int64_t pieces, int64_t count, int64_t unit) {
  if (index == 0 || index == pieces) return index ? count : 0;
  return min_i64(ceil_div(count, unit) * index / pieces * unit, count);
}

static void copy_a(MatrixView a, GemmBlock *block, float *copy) {
  if (a.row_stride == 1) {
    transpose_kernels()->transpose(a.data, a.column_stride, copy, block->depth, block->depth,
                                   block->rows);
  } else {
    for (int64_t row = 0; row < block->rows; row++)
      for (int64_t k = 0; k < block->depth; k++)
        copy[row * block->depth + k] = *(const float *)matrix_view_at(a, row, k).data;
  }
  block->a = copy;
  block->a_stride = block->depth;
}

// One tile reads each element of B once, so a copy would gain nothing.
static bool reads_b_in_place(const Plan *plan, int64_t rows) {
  MatrixView b = plan->first->b;
  return rows <= plan->kernels->tile_rows && b.column_stride == 1 && b.row_stride != 0 &&
         plan->first->scale == 1 && (uintptr_t)b.data % sizeof(float) == 0;
}

static bool is_thin(const Gemm *product) {
  return !product->packed_b && product->b.row_stride == 1 && product->scale == 1 &&
         product->depth >= 16 && (product->rows <= THIN || product->columns <= THIN / 2);
}

static void multiply_thin(const Plan *plan, GemmBlock block, MatrixView b) {
  dot_kernels()->multiply(&(DotProducts){DOT_FLOAT, block.rows, block.columns, block.depth, block.a,
                                         b.data, block.c, block.a_stride, b.column_stride,
                                         block.c_stride});
  if (!block.epilogue.bias && !block.epilogue.residual &&
      block.epilogue.activation.kind == ACTIVATION_NONE)
    return;
  block.depth = block.b_panel_stride = 0;
  block.b = block.a;
  block.accumulate = true;
  plan->kernels->multiply(&block);
}

static void multiply_unpacked(const Plan *plan, const GemmBlock *block, MatrixView b, float scale,
                              float *copy) {
  int width = plan->kernels->panel_width;
  GemmBlock part = *block;
  int64_t done = 0;
  if (reads_b_in_place(plan, block->rows)) {
    done = part.columns = block->columns / width * width;
    part.b = b.data;
    part.b_panel_stride = width;
    part.b_row_stride = b.row_stride;
    plan->kernels->multiply(&part);
  }
  part.b = copy;
  part.b_panel_stride = block->depth * width;
  part.b_row_stride = 0;
  for (; done < block->columns; done += PACKED_COLUMNS) {
    part.columns = min_i64(PACKED_COLUMNS, block->columns - done);
    part.c = block->c + done;
    part.epilogue = epilogue_at(block->epilogue, 0, done);
    plan->kernels->pack(matrix_view_at(b, 0, done), part.depth, part.columns, scale, copy,
                        part.b_panel_stride);
    plan->kernels->multiply(&part);
  }
}

static void multiply_piece(void *context, int64_t index, int worker) {
  const Plan *plan = context;
  Gemm product = *plan->first;
  int64_t pieces = plan->row_pieces * plan->column_pieces;
  if (plan->locate) plan->locate(plan->context, index / pieces, &product);
  int width = plan->kernels->panel_width, height = plan->kernels->tile_rows;
  int64_t down = index % plan->row_pieces, across = index % pieces / plan->row_pieces;
  if (plan->goes_across)
    down = index % pieces / plan->column_pieces, across = index % plan->column_pieces;
  int64_t row = piece_start(down, plan->row_pieces, product.rows, height);
  int64_t column = piece_start(across, plan->column_pieces, product.columns, width);

  GemmBlock block = {
      .rows = piece_start(down + 1, plan->row_pieces, product.rows, height) - row,
      .columns = piece_start(across + 1, plan->column_pieces, product.columns, width) - column,
      .b_panel_stride = product.depth * width,
      .c = product.c + row * product.c_stride + column,
      .c_stride = product.c_stride,
      .b_scales = product.paired ? product.paired->scales + column : NULL};
  // After this piece comes the one below it, or else the top one of the next columns.
  const int64_t next_columns =
      down + 1 < plan->row_pieces && !plan->goes_across ? 0 : block.columns;
  if (plan->paired_rows) {
    GemmBlock whole = block;
    whole.depth = product.depth;
    whole.a = matrix_view_at(product.a, row, 0).data;
    whole.a_stride = product.a.row_stride;
    whole.b = product.packed_b + column * product.depth;
    whole.b_next = column + next_columns < product.columns ? whole.b + next_columns * product.depth
                                                           : product.packed_b;
    whole.epilogue = epilogue_at(product.epilogue, row, column);
    const bool has_more = down + 1 < plan->row_pieces && !plan->goes_across;
    plan->paired_rows[worker].upcoming = has_more ? whole.a + whole.rows * whole.a_stride : NULL;
    if (multiply_paired(whole, product.paired, column, plan->paired_rows + worker,
                        index / pieces * plan->row_pieces + down))
      return;
  }
  int64_t k = 0;
  do {
    block.depth = min_i64(plan->block_depth, product.depth - k);
    bool last = k + block.depth == product.depth;
    block.accumulate = k > 0;
    if (last) block.epilogue = epilogue_at(product.epilogue, row, column);
    MatrixView a = matrix_view_at(product.a, row, k);
    block.a = a.data;
    block.a_stride = a.row_stride;
    if (plan->a_copies) copy_a(a, &block, plan->a_copies + worker * plan->a_copy_size);

    if (product.packed_b) {
      const float *panel = product.packed_b + column * product.depth;
      block.b = panel + k * width;
      if (product.depth * product.columns > CACHED_B_FLOATS)
        block.b_next = last ? panel + next_columns * product.depth : block.b + block.depth * width;
      plan->kernels->multiply(&block);
    } else if (is_thin(&product)) {
      multiply_thin(plan, block, matrix_view_at(product.b, 0, column));
    } else {
      multiply_unpacked(plan, &block, matrix_view_at(product.b, k, column), product.scale,
                        plan->b_copies + worker * plan->b_copy_size);
    }
    k += block.depth;
  } while (k < product.depth);
}

static int64_t longest_depth(const Plan *plan) {
  const Gemm *product = plan->first;
  if (product->packed_b) return max_i64(BLOCK_DEPTH, BLOCK_FLOATS / product->rows);
  if (is_thin(product)) return product->depth;
  bool streams = reads_b_in_place(plan, product->rows) && product->columns >= 4 * PACKED_COLUMNS;
  return streams ? STREAMED_DEPTH : PACKED_DEPTH;
}

static void cut_for_caches(Plan *plan) {
  const Gemm *product = plan->first;
  int64_t depth = product->depth, height = plan->kernels->tile_rows, longest = longest_depth(plan);
  plan->block_depth =
      depth <= longest ? depth : round_up(ceil_div(depth, ceil_div(depth, longest)), 8);
  plan->row_pieces = plan->column_pieces = 1;
  if (product->rows <= height) return;
  bool streams = depth <= SHORT_DEPTH && product->packed_b && product->columns >= PACKED_COLUMNS &&
                 product->rows * product->columns > BLOCK_FLOATS;
  int64_t tiles = clamp_i64(BLOCK_FLOATS / max_i64(plan->block_depth, 1), height,
                            streams ? STREAMED_ROWS : BLOCK_ROWS) /
                  height;
  plan->row_pieces = ceil_div(product->rows, tiles * height);
  if (plan->row_pieces > 1)
    plan->column_pieces = clamp_i64(ceil_div(depth * product->columns, REUSED_B_FLOATS), 1,
                                    ceil_div(product->columns, PACKED_COLUMNS));
}

// Cuts further than the caches demand, until every worker has a few tasks. Columns go first: the
// workers then share A, and each reads only its part of B, which is usually the larger.
static void cut_for_workers(Plan *plan, int64_t count, int64_t workers) {
  const Gemm *product = plan->first;
  int64_t products = saturating_mul(max_i64(product->rows, MEMORY_BOUND_ROWS) * product->columns,
                                    max_i64(product->depth, 8));
  int64_t each = clamp_i64(product->rows / ROWS_PER_TASK_OF_WORKER, 2,
                           product->packed_b ? MOST_TASKS_PER_WORKER : 4);
  int64_t wanted = min_i64(ceil_div(workers * each, count), products / TASK_PRODUCTS);
  if (wanted > workers) wanted -= wanted % workers;
  if (wanted <= plan->row_pieces * plan->column_pieces) return;
  int64_t panels = ceil_div(product->columns, plan->kernels->panel_width);
  plan->column_pieces = clamp_i64(panels / 2, 1, ceil_div(wanted, plan->row_pieces));
  const int64_t most =
      product->paired && product->rows >= FEWEST_PAIRED_ROWS && panels >= 2 * workers
          ? product->rows / (FEWEST_PAIRED_ROWS + plan->kernels->tile_rows)
          : ceil_div(product->rows, plan->kernels->tile_rows);
  plan->row_pieces = max_i64(min_i64(wanted / plan->column_pieces, most), plan->row_pieces);
}

void gemm_batched(Pool *pool, Arena *scratch, const Gemm *first, int64_t count, LocateGemm locate,
                  const void *context) {
  if (count == 0 || first->rows == 0 || first->columns == 0) return;
  int64_t products = saturating_mul(count * first->rows * first->columns, first->depth);
  if (products < TASK_PRODUCTS / MEMORY_BOUND_ROWS) pool = NULL;
  int workers = pool_size(pool);
  Plan plan = {gemm_kernels(), first, locate, context};
  cut_for_caches(&plan);
  if (workers > 1) cut_for_workers(&plan, count, workers);

  const int64_t height = plan.kernels->tile_rows,
                piece_rows = ceil_div(ceil_div(first->rows, height), plan.row_pieces) * height;
  if (first->a.column_stride != 1) {
    plan.a_copy_size = piece_rows * plan.block_depth;
    plan.a_copies = NEW_BUFFER(scratch, float, plan.a_copy_size *workers);
  } else if (first->paired && piece_rows >= FEWEST_PAIRED_ROWS) {
    plan.paired_rows = paired_rows_new(scratch, workers, piece_rows, first->depth);
    plan.goes_across = first->columns < plan.column_pieces * RESCALED_COLUMNS;
  }
  if (!first->packed_b && !is_thin(first)) {
    plan.b_copy_size = gemm_packed_size(plan.block_depth, min_i64(first->columns, PACKED_COLUMNS));
    plan.b_copies = NEW_BUFFER(scratch, float, plan.b_copy_size *workers);
  }

  pool_run(pool, count * plan.row_pieces * plan.column_pieces, multiply_piece, &plan);
}

static bool multiply_if_sparse(Pool *pool, Arena *scratch, const Gemm *dense) {
  const SparseProduct product = {
      dense->rows,     dense->columns, dense->depth, dense->a.data,   dense->a.row_stride, NULL,
      dense->packed_b, dense->paired,  dense->c,     dense->c_stride, dense->epilogue};
  if (dense->a.column_stride != 1 || !has_enough_zeros(&product)) return false;
  multiply_sparse(pool, scratch, &product);
  return true;
}

void gemm(Pool *pool, Arena *scratch, const Gemm *product) {
  if (product->may_skip_zeros && multiply_if_sparse(pool, scratch, product)) return;
  Gemm packed;
  // Every block of rows would pack B again.
  if (!product->packed_b && product->rows > BLOCK_ROWS && !is_thin(product)) {
    packed = *product;
    packed.packed_b =
        gemm_pack(pool, scratch, product->b, product->depth, product->columns, product->scale);
    product = &packed;
  }
  // A tiny product would take less time than its plan.
  if (product->packed_b && !product->paired && product->a.column_stride == 1 &&
      product->depth * product->columns <= CACHED_B_FLOATS && product->rows <= MEMORY_BOUND_ROWS) {
    const GemmKernels *kernels = gemm_kernels();
    kernels->multiply(&(GemmBlock){product->rows, product->columns, product->depth, product->a.data,
                                   NULL, product->a.row_stride, 0, 0, product->packed_b,
                                   product->depth * kernels->panel_width, 0, NULL, product->c,
                                   product->c_stride, false, product->epilogue});
    return;
  }
  gemm_batched(pool, scratch, product, 1, NULL, NULL);
}
