// Floats times floats that are not constant, and are packed a little at a time.
#include "kernels/matmul/f32/dot_products.h"
#include "kernels/matmul/f32/float_product.h"

enum {
  PACKED_TERMS = 256,
  PACKED_COLUMNS = 128,
  STREAMED_TERMS = 8, // So many rows of B are streams that the processor's prefetcher can follow
  PIECE_ROWS = 192,
};

// One tile reads each element of B once, so a copy would gain nothing.
static bool reads_b_in_place(const Gemm *product, int64_t rows) {
  const MatrixView b = product->b;
  return rows <= gemm_kernels()->tile_rows && b.column_stride == 1 && b.row_stride != 0 &&
         product->scale == 1 && (uintptr_t)b.data % sizeof(float) == 0;
}

static bool is_short_row(const Gemm *product) {
  return product->rows == 1 && product->columns <= dot_kernels()->row_columns &&
         reads_b_in_place(product, 1);
}

static Blocking blocking(const Gemm *product, int workers) {
  Blocking sizes = float_blocking(product, workers);
  sizes.most_rows = PIECE_ROWS;
  // Narrower parts of the rows of B would be shorter streams.
  sizes.tasks_per_worker =
      min_i64(sizes.tasks_per_worker, reads_b_in_place(product, product->rows) ? 1 : 4);
  return sizes;
}

static int64_t most_terms(const Gemm *product, int64_t rows) {
  if (is_short_row(product)) return 0;
  return reads_b_in_place(product, product->rows) && product->columns >= 4 * PACKED_COLUMNS
             ? STREAMED_TERMS
             : PACKED_TERMS;
}

typedef struct {
  float *panels;
  int64_t size; // For each worker
} Copies;

// NULL for a short row, which needs no copies.
static void *start(Arena *scratch, const BlockSizes *sizes) {
  if (is_short_row(sizes->product)) return NULL;
  Copies *copies = NEW(scratch, Copies);
  copies->size = gemm_packed_size(sizes->terms, min_i64(sizes->product->columns, PACKED_COLUMNS));
  copies->panels = NEW_BUFFER(scratch, float, copies->size * sizes->workers);
  return copies;
}

static void multiply(const Piece *piece) {
  const GemmKernels *kernels = gemm_kernels();
  const GemmBlock *block = &piece->block;
  const MatrixView b = matrix_view_at(piece->product->b, piece->term, piece->column);
  if (!piece->state) {
    dot_kernels()->multiply_row(&(DotProducts){.columns = block->columns,
                                               .depth = block->depth,
                                               .a = block->a,
                                               .b = b.data,
                                               .c = block->c,
                                               .b_stride = b.row_stride});
    finish_sums_in_place(*block);
    return;
  }
  const int width = kernels->panel_width;
  GemmBlock part = *block;
  int64_t done = 0;
  if (reads_b_in_place(piece->product, block->rows)) {
    done = part.columns = block->columns / width * width;
    part.b = b.data;
    part.b_panel_stride = width;
    part.b_row_stride = b.row_stride;
    kernels->multiply(&part);
  }
  const Copies *copies = piece->state;
  float *copy = copies->panels + piece->worker * copies->size;
  part.b = copy;
  part.b_panel_stride = block->depth * width;
  part.b_row_stride = 0;
  for (; done < block->columns; done += PACKED_COLUMNS) {
    part.columns = min_i64(PACKED_COLUMNS, block->columns - done);
    part.c = block->c + done;
    part.epilogue = epilogue_at(block->epilogue, 0, done);
    kernels->pack(matrix_view_at(b, 0, done), part.depth, part.columns, piece->product->scale, copy,
                  part.b_panel_stride);
    kernels->multiply(&part);
  }
}

const ProductKernel unpacked_product = {.blocking = blocking,
                                        .most_terms = most_terms,
                                        .start = start,
                                        .multiply = multiply,
                                        .packs_b = true};
