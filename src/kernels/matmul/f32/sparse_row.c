#include "kernels/matmul/f32/sparse_row.h"

#include "kernels/matmul/f32/float_product.h"
#include "kernels/matmul/f32/sparse_product.h"

// On Ice Lake it gains a tenth at 30% of zeros, and is twice as fast at 70%.
enum { FEWEST_WEIGHTS = 1 << 16, FEWEST_COLUMNS = 64, LEAST_ZERO_PERCENT = 30 };

// Zero times any of the weights must be zero.
static bool takes(const Gemm *product) {
  return product->rows == 1 && !product->window && product->weights->traits.is_finite &&
         product->groups <= 1 && product->a.column_stride == 1 &&
         product->columns >= FEWEST_COLUMNS &&
         product->depth * product->columns >= FEWEST_WEIGHTS &&
         100 * sparse_kernels()->count_zeros(product->a.data, product->depth) >=
             LEAST_ZERO_PERCENT * product->depth;
}

static Blocking blocking(const Gemm *product, int workers) {
  return (Blocking){.tasks_per_worker = 2,
                    .panels_together = SPARSE_ROW_PANELS,
                    .task_products = 1 << 18,
                    .columns_worth_a_load = INT64_MAX};
}

static void *start(Arena *scratch, const BlockSizes *sizes) {
  SparseRow *rows = NEW_ARRAY(scratch, SparseRow, sizes->workers);
  for (SparseRow *row = rows; row < rows + sizes->workers; row++) {
    row->values = NEW_BUFFER(scratch, float, sizes->terms);
    row->offsets = NEW_BUFFER(scratch, int64_t, sizes->terms + SPARSE_ROW_AHEAD);
  }
  return rows;
}

static bool load(const Piece *piece) {
  SparseRow *row = (SparseRow *)piece->state + piece->worker;
  const int64_t width = gemm_kernels()->panel_width;
  int64_t count = 0;
  for (int64_t k = 0; k < piece->terms; k++) {
    row->values[count] = piece->block.a[k];
    row->offsets[count] = k * width;
    count += piece->block.a[k] != 0;
  }
  for (int64_t i = 0; i < SPARSE_ROW_AHEAD && count; i++)
    row->offsets[count + i] = row->offsets[i] + SPARSE_ROW_PANELS * piece->terms * width;
  row->count = count;
  return true;
}

static void multiply(const Piece *piece) {
  GemmBlock block = float_block(piece);
  sparse_row_kernels()->multiply(&block, (const SparseRow *)piece->state + piece->worker);
  finish_sums_in_place(piece->block);
}

const ProductKernel sparse_row_product = {
    .takes = takes, .blocking = blocking, .start = start, .load = load, .multiply = multiply};
