// The one driver of matrix products. kernel.h says how it works with the kernels.
#include "kernels/matmul/gemm.h"

#include "kernels/image/transpose.h"
#include "kernels/matmul/kernel.h"

enum {
  MEMORY_BOUND_ROWS = 8, // Fewer rows take as long as these, since B has to be read
  TERM_UNIT = 16,        // Blocks start at whole vectors
  // A product this small would take less time than its plan, and is not worth waking a worker.
  TINY_B = 1 << 13,
  SERIAL_PRODUCTS = 1 << 14,
  REPACKED_ROWS = 192, // With more, every piece would pack the same B again
};

// A kernel at work. A block has whole taps, or part of one.
typedef struct {
  const ProductKernel *kernel;
  void *state;
  int64_t tap_step, depth_step;
} Engine;

typedef struct {
  _Alignas(CACHE_LINE) int64_t pointed; // The rows that `table` has
  int64_t loaded;                       // The rows and the group that `engine` has
  const Engine *engine;
  // Each is NULL unless the product needs it.
  const float **table;
  float *transposed, *results;
} Worker;

typedef struct {
  const Gemm *first;
  Tile tile;
  int64_t taps, row_pieces, column_pieces, piece_rows, column_unit;
  bool goes_across;  // The pieces with the same rows follow each other
  Engine engines[2]; // The second takes the rows that the first refuses
  const float *padding;
  Worker *workers;
} Plan;

// Where piece `index` of `pieces` starts, when `count` items are shared in whole units.
static int64_t piece_start(int64_t index, int64_t pieces, int64_t count, int64_t unit) {
  if (index == 0 || index == pieces) return index ? count : 0;
  return min_i64(ceil_div(count, unit) * index / pieces * unit, count);
}

static void transpose_rows(MatrixView a, GemmBlock *block, float *copy) {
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

static void multiply_block(const Worker *own, Piece *piece, int64_t k) {
  if (own->transposed)
    transpose_rows(matrix_view_at(piece->product->a, piece->row, k), &piece->block,
                   own->transposed);
  own->engine->kernel->multiply(piece);
}

// Only the last block has the epilogue.
static void multiply_blocks(const Plan *plan, const Worker *own, Piece *whole) {
  const Engine *engine = own->engine;
  const int64_t depth = whole->product->depth, terms = whole->terms;
  whole->state = engine->state;
  if (engine->tap_step * engine->depth_step >= terms) {
    multiply_block(own, whole, 0);
    return;
  }
  for (int64_t tap = 0; tap < plan->taps; tap += engine->tap_step) {
    for (int64_t k = 0; k < depth; k += engine->depth_step) {
      Piece piece = *whole;
      GemmBlock *block = &piece.block;
      block->taps = min_i64(engine->tap_step, plan->taps - tap);
      block->depth = min_i64(engine->depth_step, depth - k);
      if (block->a_rows) {
        block->a_rows += tap;
        block->a_offset += k;
      } else {
        block->a += k;
      }
      piece.term = tap * depth + k;
      piece.b_offset += piece.term * plan->tile.columns;
      block->accumulate = piece.term > 0;
      const int64_t end = piece.term + block->taps * block->depth;
      if (end < terms) {
        piece.next_b_offset = whole->b_offset + end * plan->tile.columns;
        block->epilogue = (Epilogue){0};
      }
      multiply_block(own, &piece, k);
    }
  }
}

static void point_at_rows(const Plan *plan, const Piece *piece, const float **table) {
  const Gemm *product = piece->product;
  if (product->hooks.point)
    product->hooks.point(product->hooks.context, piece->row, piece->block.rows, piece->worker,
                         table);
  else
    window_point(product->window, product->a.data, product->a.row_stride * (int64_t)sizeof(float),
                 plan->padding, piece->row, piece->block.rows, (const void **)table);
}

static void describe_floats(const Plan *plan, const Worker *own, Piece *piece) {
  const Gemm *product = piece->product;
  GemmBlock *block = &piece->block;
  const int64_t column = piece->group * product->columns + piece->column;
  block->a_rows = own->table;
  block->a_stride = own->table ? plan->taps : product->a.row_stride;
  if (own->table)
    block->a_offset = piece->group * product->depth;
  else
    block->a = matrix_view_at(product->a, piece->row, piece->group * product->depth).data;
  block->c = own->results ? own->results + column
                          : (float *)product->c + piece->row * product->c_stride + column;
  block->c_stride = product->c_stride;
  block->epilogue = epilogue_at(product->epilogue, piece->row, column);
}

// `rows` tells apart the rows of all the pieces.
static void multiply_group(const Plan *plan, Worker *own, Piece *piece, int64_t rows) {
  const Gemm *product = piece->product;
  const int64_t terms = piece->terms;
  const int64_t padded = round_up(product->columns, plan->tile.columns);
  const int64_t first = piece->group * padded + piece->column;
  const int64_t end = first + round_up(piece->block.columns, plan->tile.columns);
  piece->b_offset = first * terms;
  // If no further rows need this B, what follows it in memory is likely to be the next layer's.
  const bool wraps = end == product->groups * padded && plan->row_pieces > 1;
  piece->next_b_offset = (piece->goes_down ? first : wraps ? 0 : end) * terms;
  if (product->type == OPERAND_F32) describe_floats(plan, own, piece);

  const Engine *best = plan->engines;
  if (best->kernel->load && own->loaded != rows * product->groups + piece->group) {
    own->loaded = rows * product->groups + piece->group;
    piece->state = best->state;
    own->engine = best->kernel->load(piece) ? best : best + 1;
  }
  multiply_blocks(plan, own, piece);
}

// The pieces of a row share the panels of the only group, or else whole groups.
static void multiply_piece(void *context, int64_t index, int worker) {
  const Plan *plan = context;
  const Gemm *product = plan->first;
  const int64_t pieces = plan->row_pieces * plan->column_pieces, within = index % pieces;
  Gemm located;
  if (product->hooks.locate) {
    located = *product;
    product->hooks.locate(product->hooks.context, index / pieces, &located);
    product = &located;
  }
  const int64_t down = plan->goes_across ? within / plan->column_pieces : within % plan->row_pieces;
  const int64_t across =
      plan->goes_across ? within % plan->column_pieces : within / plan->row_pieces;
  Piece piece = {.product = product,
                 .worker = worker,
                 .row = piece_start(down, plan->row_pieces, product->rows, plan->tile.rows),
                 .terms = plan->taps * product->depth,
                 .goes_down = !plan->goes_across && down + 1 < plan->row_pieces,
                 .block = {.depth = product->depth, .taps = plan->taps}};
  piece.block.rows =
      piece_start(down + 1, plan->row_pieces, product->rows, plan->tile.rows) - piece.row;
  Worker *own = &plan->workers[worker];
  const int64_t rows = index / pieces * plan->row_pieces + down;
  if (own->table && own->pointed != rows) point_at_rows(plan, &piece, own->table);
  own->pointed = rows;

  const int64_t width = product->groups * product->columns;
  const int64_t unit = product->groups > 1 ? product->columns : plan->column_unit;
  const Interval columns = {piece_start(across, plan->column_pieces, width, unit),
                            piece_start(across + 1, plan->column_pieces, width, unit)};
  piece.block.columns = min_i64(columns.end - columns.begin, product->columns);
  piece.group = columns.begin / product->columns;
  piece.column = columns.begin % product->columns;
  for (; piece.group * product->columns < columns.end; piece.group++)
    multiply_group(plan, own, &piece, rows);
  if (own->results)
    product->hooks.store(product->hooks.context, own->results, piece.row, piece.block.rows,
                         columns);
}

// How many pieces of at least so many columns there can be.
static int64_t most_column_pieces(const Plan *plan, int64_t fewest) {
  const Gemm *product = plan->first;
  if (product->groups > 1) return product->groups;
  const int64_t units = ceil_div(product->columns, plan->column_unit);
  return max_i64(units / max_i64(fewest / plan->column_unit, 1), 1);
}

static void cut_for_caches(Plan *plan, const Blocking *blocking) {
  const Gemm *product = plan->first;
  plan->row_pieces = blocking->most_rows ? ceil_div(product->rows, blocking->most_rows) : 1;
  plan->column_pieces = 1;
  if (blocking->most_columns)
    plan->column_pieces =
        min_i64(ceil_div(product->groups * product->columns, blocking->most_columns),
                most_column_pieces(plan, 0));
}

// Cuts further, until every worker has a few tasks and as many as the others.
static void cut_for_workers(Plan *plan, const Blocking *blocking, int64_t workers) {
  const Gemm *product = plan->first;
  const int64_t products =
      saturating_mul(max_i64(product->rows, MEMORY_BOUND_ROWS) * product->groups * product->columns,
                     max_i64(plan->taps * product->depth, 8));
  int64_t wanted = min_i64(ceil_div(workers * blocking->tasks_per_worker, product->count),
                           products / blocking->task_products);
  if (wanted < 2) return;
  if (wanted > workers) wanted -= wanted % workers;
  if (wanted > plan->row_pieces * plan->column_pieces) {
    const int64_t across = min_i64(round_up(ceil_div(wanted, plan->row_pieces), workers),
                                   most_column_pieces(plan, blocking->fewest_columns));
    if (!blocking->cuts_rows_first) plan->column_pieces = max_i64(plan->column_pieces, across);
    const int64_t most = ceil_div(product->rows, max_i64(blocking->fewest_rows, plan->tile.rows));
    plan->row_pieces = max_i64(plan->row_pieces, min_i64(wanted / plan->column_pieces, most));
  }
  const bool is_uneven = product->count * plan->row_pieces * plan->column_pieces % workers;
  if (is_uneven &&
      (plan->column_pieces == 1 || (blocking->cuts_rows_first && plan->row_pieces >= workers)))
    plan->row_pieces = round_up(plan->row_pieces, workers);
}

static void cut_into_pieces(Plan *plan, const ProductKernel *kernel, int workers) {
  const Gemm *product = plan->first;
  const Blocking blocking = kernel->blocking(product, workers);
  plan->column_unit = max_i64(blocking.panels_together, 1) * plan->tile.columns;
  cut_for_caches(plan, &blocking);
  if (workers > 1) cut_for_workers(plan, &blocking, workers);
  const int64_t tiles = ceil_div(product->rows, plan->tile.rows);
  plan->row_pieces = min_i64(plan->row_pieces, tiles);
  plan->piece_rows = ceil_div(tiles, plan->row_pieces) * plan->tile.rows;
  plan->goes_across =
      product->groups > 1 || product->columns / plan->column_pieces < blocking.columns_worth_a_load;
}

static Engine start_engine(Arena *scratch, const Plan *plan, const ProductKernel *kernel,
                           int workers) {
  const int64_t depth = plan->first->depth, taps = plan->taps;
  Engine engine = {.kernel = kernel, .tap_step = taps, .depth_step = depth};
  const int64_t most = kernel->most_terms ? kernel->most_terms(plan->first, plan->piece_rows) : 0;
  if (most && taps * depth > most) {
    engine.tap_step = ceil_div(taps, ceil_div(taps, max_i64(most / depth, 1)));
    if (depth > most)
      engine.depth_step =
          round_up(ceil_div(depth, ceil_div(depth, most)), min_i64(TERM_UNIT, most));
  }
  if (kernel->start)
    engine.state =
        kernel->start(scratch, &(BlockSizes){.product = plan->first,
                                             .taps = taps,
                                             .workers = workers,
                                             .rows = plan->piece_rows,
                                             .terms = engine.tap_step * engine.depth_step});
  return engine;
}

// Integer kernels copy their rows, and so read a window themselves.
static bool needs_table(const Gemm *product) {
  return product->type == OPERAND_F32 && product->window &&
         (product->hooks.point || !product->weights || !window_is_pointwise(product->window));
}

static void reserve_workers(Arena *scratch, Plan *plan, int workers) {
  const Gemm *product = plan->first;
  const int64_t rows = plan->piece_rows;
  const bool points = needs_table(product);
  if (product->hooks.reserve)
    product->hooks.reserve(product->hooks.context, scratch, workers, rows);
  if (points && !product->hooks.point)
    plan->padding = NEW_ARRAY(scratch, float, product->a.row_stride);
  plan->workers = NEW_BUFFER(scratch, Worker, workers);
  for (Worker *own = plan->workers; own < plan->workers + workers; own++) {
    *own = (Worker){.pointed = -1, .loaded = -1, .engine = plan->engines};
    if (points) own->table = NEW_BUFFER(scratch, const float *, (rows * plan->taps));
    if (product->a.column_stride != 1)
      own->transposed = NEW_BUFFER(scratch, float, (rows * plan->engines->depth_step));
    if (product->hooks.store) own->results = NEW_BUFFER(scratch, float, (rows * product->c_stride));
  }
}

static bool multiply_if_tiny(const Gemm *product, const ProductKernel *kernel) {
  if (product->rows > MEMORY_BOUND_ROWS || product->depth * product->columns > TINY_B ||
      product->groups > 1 || product->window || product->hooks.locate || !product->weights ||
      product->a.column_stride != 1 || kernel->start)
    return false;
  kernel->multiply(&(Piece){.product = product,
                            .terms = product->depth,
                            .block = {.rows = product->rows,
                                      .columns = product->columns,
                                      .depth = product->depth,
                                      .taps = 1,
                                      .a = product->a.data,
                                      .a_stride = product->a.row_stride,
                                      .c = product->c,
                                      .c_stride = product->c_stride,
                                      .epilogue = product->epilogue}});
  return true;
}

static void multiply_in_pieces(Pool *pool, Arena *scratch, const Gemm *product,
                               const ProductRow *row) {
  Plan plan = {.first = product, .tile = row->tile(), .taps = product_taps(product)};
  const int64_t results = product->count * product->rows * product->groups * product->columns;
  if (saturating_mul(results, plan.taps * product->depth) < SERIAL_PRODUCTS) pool = NULL;
  const int workers = pool_size(pool);
  cut_into_pieces(&plan, row->kernel, workers);
  plan.engines[0] = start_engine(scratch, &plan, row->kernel, workers);
  if (row->kernel->may_refuse)
    plan.engines[1] = start_engine(scratch, &plan, product_row(product, row)->kernel, workers);
  reserve_workers(scratch, &plan, workers);
  pool_run(pool, product->count * plan.row_pieces * plan.column_pieces, multiply_piece, &plan);
}

void gemm(Pool *pool, Arena *scratch, const Gemm *product) {
  if (product->rows == 0 || product->columns == 0) return;
  const ProductRow *row = product_row(product, NULL);
  if (multiply_if_tiny(product, row->kernel)) return;
  Gemm whole = *product;
  whole.groups = max_i64(whole.groups, 1);
  whole.count = max_i64(whole.count, 1);
  if (row->kernel->packs_b && whole.rows > REPACKED_ROWS && !whole.hooks.locate) {
    WeightSource source = matrix_source(OPERAND_F32, whole.b, whole.depth, whole.columns);
    source.scale = whole.scale;
    whole.weights = pack_for_one_run(pool, scratch, &source);
    row = product_row(&whole, NULL);
  }
  multiply_in_pieces(pool, scratch, &whole, row);
}

const char *gemm_kernel_name(const Gemm *product) { return product_row(product, NULL)->name; }
