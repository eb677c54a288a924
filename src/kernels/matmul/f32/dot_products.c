// Products whose operands are both contiguous along the sum.
#include "kernels/matmul/f32/dot_products.h"

#include "kernels/image/pixel_rows.h"
#include "kernels/matmul/f32/float_product.h"

enum {
  PIECE_ROWS = 48,
  PIECE_COLUMNS = 96,
  // With so few rows or half as many columns, packing or padding floats costs more than it gains.
  THIN = 12,
};

Tile dot_tile(void) { return (Tile){THIN, THIN}; }

static bool takes(const Gemm *product) {
  return product->type == OPERAND_I32 || product->type == OPERAND_I64 ||
         (product->b.row_stride == 1 && product->scale == 1 && product->depth >= 16 &&
          (product->rows <= THIN || product->columns <= THIN / 2));
}

static Blocking blocking(const Gemm *product, int workers) {
  return (Blocking){.most_rows = PIECE_ROWS,
                    .most_columns = product->rows > THIN ? PIECE_COLUMNS : 0,
                    .tasks_per_worker = 4,
                    .task_products = product->type == OPERAND_F32 ? 1 << 17 : 1 << 15,
                    .columns_worth_a_load = INT64_MAX};
}

static void multiply(const Piece *piece) {
  const Gemm *product = piece->product;
  const GemmBlock *block = &piece->block;
  const DotKind kind = product->type == OPERAND_F32   ? DOT_FLOAT
                       : product->type == OPERAND_F64 ? DOT_DOUBLE
                       : product->type == OPERAND_I32 ? DOT_32_BITS
                                                      : DOT_64_BITS;
  const int64_t size = dot_element_size(kind);
  const char *a = (const char *)product->a.data + piece->row * product->a.row_stride * size;
  dot_kernels()->multiply(&(DotProducts){
      .kind = kind,
      .rows = block->rows,
      .columns = block->columns,
      .depth = block->depth,
      .a = kind == DOT_FLOAT ? (const void *)block->a : a,
      .b = (const char *)product->b.data + piece->column * product->b.column_stride * size,
      .c = (char *)product->c + (piece->row * product->c_stride + piece->column) * size,
      .a_stride = kind == DOT_FLOAT ? block->a_stride : product->a.row_stride,
      .b_stride = product->b.column_stride,
      .c_stride = product->c_stride});
  if (kind == DOT_FLOAT) finish_sums_in_place(*block);
}

const ProductKernel dot_product = {.takes = takes, .blocking = blocking, .multiply = multiply};

static bool has_window(const Gemm *product) { return product->window; }

// A convolution with so few outputs in a group that vectors are better spent on the channels.
static void multiply_windows(const Piece *piece) {
  const GemmBlock *block = &piece->block;
  const int64_t first = piece->group * piece->product->columns + piece->column;
  for (int64_t i = 0; i < block->columns; i++)
    pixel_row_kernels()->dot(block->a_rows, block->a_offset, block->rows, block->taps, block->depth,
                             matrix_view_at(piece->product->b, 0, first + i).data, block->c + i,
                             block->c_stride);
  finish_sums_in_place(*block);
}

const ProductKernel window_dot_product = {
    .takes = has_window, .blocking = float_blocking, .multiply = multiply_windows};
