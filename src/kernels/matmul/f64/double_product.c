// Doubles times doubles, where B is copied a panel at a time, or read in place for a few rows.
#include "kernels/matmul/f64/double_product.h"

#include "kernels/matmul/kernel.h"

// Each piece copies all its part of B, so it should have many rows.
enum { PIECE_ROWS = 384, TASK_PRODUCTS = 1 << 16 };

Tile double_tile(void) {
  return (Tile){double_kernels()->tile_rows, double_kernels()->panel_width};
}

static Blocking blocking(const Gemm *product, int workers) {
  return (Blocking){.most_rows = PIECE_ROWS,
                    .tasks_per_worker = product->rows > double_kernels()->tile_rows ? 4 : 1,
                    .fewest_rows = PIECE_ROWS / 8,
                    .task_products = TASK_PRODUCTS};
}

static void multiply(const Piece *piece) {
  const Gemm *product = piece->product;
  MatrixView b = product->b;
  b.data = (const char *)b.data + piece->column * b.column_stride * sizeof(double);
  double_kernels()->multiply(
      &(DoubleBlock){.rows = piece->block.rows,
                     .columns = piece->block.columns,
                     .depth = product->depth,
                     .a = (const double *)product->a.data + piece->row * product->a.row_stride,
                     .b = b,
                     .c = (double *)product->c + piece->row * product->c_stride + piece->column,
                     .a_stride = product->a.row_stride,
                     .c_stride = product->c_stride});
}

const ProductKernel double_product = {.blocking = blocking, .multiply = multiply};
