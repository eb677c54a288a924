// Floats times packed floats: the kernel that all others are measured against.
//
// The sizes here were measured on Zen 3, whose second-level cache has 512 kB, and checked on Zen 4,
// Zen 5 and Ice Lake. They shrink with smaller caches. Growing with Ice Lake's 1.25 MB gains
// nothing.
#include "kernels/matmul/f32/float_product.h"

#include "kernels/matmul/f32/shallow_product.h"

enum {
  MATRIX_ROWS = 192,
  // Long rows cost less than many, since each tile's end is a mispredicted branch and a trip
  // through C.
  MATRIX_TERMS = 768,
  IMAGE_ROWS = 144,
  WHOLE_IMAGE_ROWS = 256, // Up to here one piece takes all rows, so that the weights are read once
  IMAGE_TERMS = 512,
  TABLE_ENTRIES = 1 << 15,
  // So many rows of C at a time are streams that the processor's prefetcher can follow, where
  // short sums make its writing the larger part of the work.
  STREAMED_ROWS = 8,
  SHORT_DEPTH = 48,
  WIDE_COLUMNS = 128,
  // With few rows the reading of B takes the time, and each task starts it anew.
  ROWS_PER_TASK_OF_WORKER = 6,
  TASK_PRODUCTS = 1 << 17,   // About three microseconds
  CACHED_B_FLOATS = 1 << 13, // A smaller B is not worth prefetching
  EXPANDED_ROWS = 192,
  EXPANDED_TERMS = 256,
  EXPANDED_PANELS = 8,
};

Tile float_tile(void) { return (Tile){gemm_kernels()->tile_rows, gemm_kernels()->panel_width}; }

// A block of A stays in a little under half of the second-level cache.
static int64_t block_floats(void) {
  return min_i64(cpu_description()->second_cache, 512 << 10) * 7 / 16 / (int64_t)sizeof(float);
}

// So much of B stays in the last-level cache while the blocks of A go by.
static int64_t reused_floats(void) {
  return min_i64(cpu_description()->last_cache, 4 << 20) / (int64_t)sizeof(float);
}

int64_t float_terms(const Gemm *product, int64_t rows) {
  if (product->window) return clamp_i64(block_floats() / rows, 64, IMAGE_TERMS);
  return max_i64(MATRIX_TERMS, block_floats() / product->rows);
}

// The sums are so short that writing C is the larger part of the work.
static bool streams_results(const Gemm *product) {
  return product->depth <= SHORT_DEPTH && product->columns >= WIDE_COLUMNS &&
         product->rows * product->columns > block_floats();
}

static int64_t panels_together(void) { return has_costly_loads() ? 2 : 1; }

static Blocking matrix_blocking(const Gemm *product) {
  const Tile tile = float_tile();
  const int64_t depth = max_i64(product->depth, 1);
  const int64_t terms = ceil_div(depth, ceil_div(depth, float_terms(product, 0)));
  const GemmBlock whole = {.rows = product->rows,
                           .columns = product->columns,
                           .depth = depth,
                           .c = product->c,
                           .epilogue = product->epilogue};
  // The shallow kernel takes its rows in bands by itself.
  const bool streams =
      streams_results(product) && !(product->weights && is_shallow_product(&whole));
  const int64_t rows =
      clamp_i64(block_floats() / terms, tile.rows, streams ? STREAMED_ROWS : MATRIX_ROWS) /
      tile.rows * tile.rows;
  return (Blocking){.most_rows = rows,
                    .most_columns =
                        product->rows > rows ? max_i64(reused_floats() / depth, WIDE_COLUMNS) : 0,
                    .tasks_per_worker = clamp_i64(product->rows / ROWS_PER_TASK_OF_WORKER, 2, 24),
                    .fewest_rows = streams_results(product) ? rows / 2 : 0,
                    .fewest_columns = 2 * (int64_t)tile.columns,
                    .cuts_rows_first = streams_results(product) && product->rows >= rows * 2,
                    .task_products = TASK_PRODUCTS};
}

static Blocking image_blocking(const Gemm *product) {
  const int64_t rows = product->rows <= WHOLE_IMAGE_ROWS ? WHOLE_IMAGE_ROWS : IMAGE_ROWS;
  return (Blocking){.most_rows = min_i64(rows, max_i64(TABLE_ENTRIES / product_taps(product), 1)),
                    .tasks_per_worker = 4,
                    .task_products = TASK_PRODUCTS,
                    .cuts_rows_first = product->groups * product->columns <= product->rows / 2,
                    .columns_worth_a_load = INT64_MAX};
}

Blocking float_blocking(const Gemm *product, int workers) {
  Blocking blocking = product->window ? image_blocking(product) : matrix_blocking(product);
  blocking.panels_together = panels_together();
  return blocking;
}

GemmBlock float_block(const Piece *piece) {
  const Gemm *product = piece->product;
  const float *panels = product->weights->parts[FLOAT_PANELS],
              *scales = product->weights->parts[FLOAT_SCALES];
  GemmBlock block = piece->block;
  block.b = panels + piece->b_offset;
  block.b_panel_stride = piece->terms * gemm_kernels()->panel_width;
  if (piece->terms * product->columns > CACHED_B_FLOATS)
    block.b_next = panels + piece->next_b_offset;
  if (scales) block.b_scales = scales + piece->column;
  return block;
}

static void multiply_floats(const Piece *piece) {
  const GemmBlock block = float_block(piece);
  const bool is_whole = block.taps * block.depth == piece->terms;
  if ((piece->product->window || streams_results(piece->product)) && is_whole &&
      is_shallow_product(&block))
    shallow_product_kernels()->multiply(&block);
  else
    gemm_kernels()->multiply(&block);
}

const ProductKernel float_product = {
    .blocking = float_blocking, .most_terms = float_terms, .multiply = multiply_floats};

Blocking expanded_blocking(const Gemm *product, int workers) {
  return (Blocking){.most_rows = EXPANDED_ROWS,
                    .most_columns = (int64_t)EXPANDED_PANELS * float_tile().columns,
                    .tasks_per_worker = 4,
                    .fewest_rows = EXPANDED_ROWS / 4,
                    .panels_together = panels_together(),
                    .task_products = TASK_PRODUCTS,
                    .columns_worth_a_load = INT64_MAX};
}

int64_t expanded_terms(const Gemm *product, int64_t rows) {
  return EXPANDED_TERMS / panels_together();
}

void *start_expanded(Arena *scratch, const BlockSizes *sizes) {
  return NEW_BUFFER(scratch, float, sizes->workers *EXPANDED_TERMS *float_tile().columns);
}

void multiply_expanded(const Piece *piece, Expand *expand, int64_t panel_bytes) {
  const GemmKernels *kernels = gemm_kernels();
  const int64_t width = kernels->panel_width;
  const int64_t first =
      piece->group * ceil_div(piece->product->columns, width) + piece->column / width;
  float *floats = (float *)piece->state + piece->worker * width * EXPANDED_TERMS;
  GemmBlock block = piece->block;
  const int64_t terms = block.taps * block.depth, step = panels_together() * width;
  block.b = floats;
  block.b_panel_stride = terms * width;
  block.next_panel_bytes = panel_bytes;
  for (int64_t done = 0; done < piece->block.columns; done += step) {
    block.columns = min_i64(step, piece->block.columns - done);
    block.c = piece->block.c + done;
    block.epilogue = epilogue_at(piece->block.epilogue, 0, done);
    for (int64_t i = 0; i < block.columns; i += width)
      block.b_next =
          expand(piece, first + (done + i) / width, piece->term, terms, floats + i * terms);
    kernels->multiply(&block);
  }
}

// As a product without terms.
void finish_sums_in_place(GemmBlock block) {
  if (!block.epilogue.bias && !block.epilogue.residual &&
      block.epilogue.activation.kind == ACTIVATION_NONE)
    return;
  block.depth = block.a_stride = 0;
  block.a_rows = NULL;
  block.a = block.b = block.c;
  block.accumulate = true;
  gemm_kernels()->multiply(&block);
}
