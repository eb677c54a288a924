// Rows that may be rounded to bytes, and a few rows of floats, are multiplied straight from the
// packed words. For any others, the weights are expanded.
#include "kernels/matmul/int4/int4_product.h"

#include "kernels/matmul/f32/float_product.h"
#include "kernels/matmul/i8mm/i8mm_product.h"
#include "platform/memory.h"

#include <math.h>

enum {
  FEW_ROWS = 16,
  LOADED_BYTES = 192 << 10, // Of A, which stay in the second-level cache while B goes by
  TASK_PRODUCTS = 1 << 18,
};

static const Int4Format *format_of(const Gemm *product) {
  return product->weights->parts[INT4_FORMAT];
}

static int64_t chunks_per_row(const Gemm *product) { return ceil_div(product->depth, CHUNK_TERMS); }

static bool has_chunks(const Int4Format *format) {
  return !format->has_codebook && (format->blocks == 1 || format->block % CHUNK_TERMS == 0);
}

// Without dot-product instructions, the products of two bytes could overflow 16 bits.
static bool rounds(const Gemm *product) {
  const Int4Format *format = format_of(product);
  return product->may_round && has_chunks(format) && format->zero == truncf(format->zero) &&
         (format->bits < 8 || isa_features() & CPU_BYTE_DOTS);
}

static bool takes_floats(const Gemm *product) {
  return product->rows <= FEW_ROWS && format_of(product)->bits >= 4 &&
         has_chunks(format_of(product)) && !rounds(product);
}

Tile int4_tile(void) {
  return (Tile){float_chunk_kernels()->tile_rows, gemm_kernels()->panel_width};
}

static Blocking blocking(const Gemm *product, int workers) {
  const int64_t row_bytes = max_i64(chunks_per_row(product), 1) * (int64_t)sizeof(RoundedChunk);
  return (Blocking){.most_rows = max_i64(LOADED_BYTES / row_bytes / FEW_ROWS, 1) * FEW_ROWS,
                    .tasks_per_worker = 4,
                    .fewest_rows = FEW_ROWS,
                    .task_products = TASK_PRODUCTS,
                    .cuts_rows_first = product->rows >= 2 * workers * FEW_ROWS,
                    .columns_worth_a_load = INT64_MAX};
}

// Each worker loads the rows for itself, which takes less time than handing them over.
typedef struct {
  const ChunkKernels *kernels;
  char *chunks;
  int64_t worker_bytes;
} Loaded;

static void *start_chunks(Arena *scratch, const BlockSizes *sizes, const ChunkKernels *kernels) {
  Loaded *loaded = NEW(scratch, Loaded);
  loaded->kernels = kernels;
  loaded->worker_bytes =
      round_up(sizes->rows * chunks_per_row(sizes->product) * kernels->chunk_size, CACHE_LINE);
  loaded->chunks = arena_buffer(scratch, sizes->workers, loaded->worker_bytes);
  return loaded;
}

static void *start_floats(Arena *scratch, const BlockSizes *sizes) {
  return start_chunks(scratch, sizes, float_chunk_kernels());
}

static void *start_rounded(Arena *scratch, const BlockSizes *sizes) {
  if (isa_features() & CPU_NEON_MATRIX && sizes->product->rows >= FEWEST_MATRIX_CHUNK_ROWS)
    return start_chunks(scratch, sizes, matrix_chunk_kernels());
  return start_chunks(scratch, sizes,
                      isa_features() & CPU_BYTE_DOTS ? native_chunk_kernels()
                                                     : rounded_chunk_kernels());
}

static bool load_chunks(const Piece *piece) {
  const Loaded *loaded = piece->state;
  const GemmBlock *block = &piece->block;
  const int64_t height = loaded->kernels->tile_rows, chunks = chunks_per_row(piece->product);
  char *own = loaded->chunks + piece->worker * loaded->worker_bytes;
  for (int64_t row = 0; row < block->rows; row++) {
    const int64_t first = row / height * height * chunks + row % height;
    if (!loaded->kernels->load(format_of(piece->product), block->a + row * block->a_stride,
                               block->depth, own + first * loaded->kernels->chunk_size))
      return false;
  }
  if (loaded->kernels->pair_rows) loaded->kernels->pair_rows(own, block->rows, chunks);
  return true;
}

static void multiply_chunks(const Piece *piece) {
  const Loaded *loaded = piece->state;
  loaded->kernels->multiply(piece->product->weights, piece->column / gemm_kernels()->panel_width,
                            loaded->chunks + piece->worker * loaded->worker_bytes, &piece->block);
}

const ProductKernel rounded_int4_product = {.takes = rounds,
                                            .blocking = blocking,
                                            .start = start_rounded,
                                            .load = load_chunks,
                                            .multiply = multiply_chunks,
                                            .may_refuse = true};

const ProductKernel int4_product = {.takes = takes_floats,
                                    .blocking = blocking,
                                    .start = start_floats,
                                    .load = load_chunks,
                                    .multiply = multiply_chunks,
                                    .may_refuse = true};

static const void *expand(const Piece *piece, int64_t panel, int64_t first, int64_t count,
                          float *to) {
  int4_kernels()->expand(piece->product->weights, panel, first, count, to);
  return NULL;
}

static void multiply_many(const Piece *piece) { multiply_expanded(piece, expand, 0); }

const ProductKernel expanded_int4_product = {.blocking = expanded_blocking,
                                             .most_terms = expanded_terms,
                                             .start = start_expanded,
                                             .multiply = multiply_many};
