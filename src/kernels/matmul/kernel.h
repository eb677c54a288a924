// What the driver (gemm.c) and a row of the table of product kernels (table.c) ask of each other.
//
// The driver cuts the result into a grid of pieces, each a task for a worker, and the sums of a
// piece into blocks of terms. A kernel says what sizes suit it, and multiplies one block.
#pragma once

#include "kernels/matmul/gemm.h"

enum { CPU_BYTE_DOTS = CPU_AVX_VNNI | CPU_AVX512_VNNI | CPU_NEON_DOT };

// Pieces start at multiples of these, and a packed panel has as many columns.
typedef struct {
  int rows, columns;
} Tile;

typedef struct {
  int64_t most_rows, most_columns; // Of a piece, for the caches. 0 is no limit
  // How far pieces are cut to give each worker its tasks. Cores differ in speed from moment to
  // moment, and small tasks let them finish together.
  int64_t tasks_per_worker, fewest_rows, fewest_columns;
  int64_t panels_together; // Pieces start at multiples of so many panels, if it is not 0
  int64_t task_products;   // The multiplications that are worth a task
  // Workers get rows of their own. Otherwise they share A, and each reads only its part of B.
  bool cuts_rows_first;
  // A worker goes down the rows while its part of B is in the cache, unless pieces have fewer
  // columns than these: then it goes across, and keeps the rows that it has loaded.
  int64_t columns_worth_a_load;
} Blocking;

// What a kernel sets its memory up for.
typedef struct {
  const Gemm *product; // Its groups and count are at least 1
  int64_t taps, workers;
  int64_t rows, terms; // The most that a block has
} BlockSizes;

// One block of one piece.
typedef struct {
  const Gemm *product;
  void *state; // From `start`
  int worker;
  int64_t row, group, column; // Of the piece's first result; the column within its group
  int64_t term, terms; // The first of the block, counted through the taps, and all of the sum
  // In elements of packed panels: where the block's B starts, and where the next block's does.
  int64_t b_offset, next_b_offset;
  bool goes_down; // The piece below this one is likely to be the worker's next
  // The sizes, and for a float A also that operand, the result and the epilogue. B is left out.
  GemmBlock block;
} Piece;

typedef struct {
  // Optional: whether it can multiply these operands, and gains by it.
  bool (*takes)(const Gemm *product);
  Blocking (*blocking)(const Gemm *product, int workers);
  // Optional: the most terms in a block of so many rows. Without it a block has all of them.
  int64_t (*most_terms)(const Gemm *product, int64_t rows);
  // Optional: makes the state, which has room for each worker.
  void *(*start)(Arena *scratch, const BlockSizes *sizes);
  // Optional: copies, scales or compresses the rows of a piece, which has all its terms here, if
  // they differ from the worker's last. False leaves them to the next kernel of the table.
  bool (*load)(const Piece *piece);
  void (*multiply)(const Piece *piece);
  // Optional: may rework weights that last, for this kernel's sake.
  void (*refine)(const Packer *packer, const WeightSource *source, Packed *packed);
  bool may_refuse; // Its `load` may return false
  bool packs_b;    // For each block anew, so that a tall product had better pack it all first
} ProductKernel;

typedef void Pack(const Packer *packer, const WeightSource *source, Packed *packed);

typedef struct {
  const char *name;
  OperandType a, b;
  CpuFeatures needs; // Any one of them, or nothing if 0
  Tile (*tile)(void);
  Pack *pack; // Rows with the same one can use each other's weights. NULL reads B as it is
  const ProductKernel *kernel;
} ProductRow;

// The first row after `previous`, which may be NULL, that takes the product.
const ProductRow *product_row(const Gemm *product, const ProductRow *previous);

static inline int64_t product_taps(const Gemm *product) {
  return product->window && !product->hooks.point ? window_taps(product->window) : 1;
}
