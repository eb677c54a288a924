// A few rows are multiplied straight from the packed words. For more, the weights are expanded.
#include "kernels/matmul/int4/int4_product.h"

#include "kernels/matmul/f32/float_product.h"

#include <string.h>

enum { FEW_ROWS = 3 };

static const Int4Format *format_of(const Gemm *product) {
  return product->weights->parts[INT4_FORMAT];
}

// The zero points' share is taken out of each sum afterwards, which leaves a rounding error that is
// relative to the row's largest element, even where that meets a weight of zero. So a row must be
// finite, far from both ends of the range, and not mostly dwarfed by that element.
static bool is_ordinary_row(const float *row, int64_t depth) {
  enum { EXPONENT = 1 << 23, ONE = 127 * EXPONENT };
  int32_t largest = 0, dwarfed = 0, used = 0;
  _Pragma("omp simd reduction(max : largest)") for (int64_t k = 0; k < depth; k++) {
    int32_t bits;
    memcpy(&bits, row + k, sizeof bits);
    largest = (bits & INT32_MAX) > largest ? bits & INT32_MAX : largest;
  }
  if (largest == 0) return true;
  if (largest < ONE - 80 * EXPONENT || largest > ONE + 80 * EXPONENT) return false;
  const int32_t least = largest - 14 * EXPONENT;
  _Pragma("omp simd reduction(+ : dwarfed, used)") for (int64_t k = 0; k < depth; k++) {
    int32_t bits;
    memcpy(&bits, row + k, sizeof bits);
    used += (bits & INT32_MAX) != 0;
    dwarfed += (uint32_t)(bits & INT32_MAX) - 1 < (uint32_t)least;
  }
  return dwarfed < used / 2 + used % 2;
}

static bool takes_rows(const Gemm *product) {
  const Int4Format *format = format_of(product);
  const bool has_whole_words = format->blocks == 1 || format->block * format->bits % 32 == 0;
  if (product->rows > FEW_ROWS || format->bits < 4 || format->has_codebook || !has_whole_words)
    return false;
  for (int64_t row = 0; row < product->rows; row++)
    if (!is_ordinary_row(matrix_view_at(product->a, row, 0).data, product->depth)) return false;
  return true;
}

static Blocking blocking(const Gemm *product, int workers) {
  return (Blocking){.tasks_per_worker = 4, .task_products = 1 << 19};
}

// The rows as multiply_row wants them.
typedef struct {
  float *terms, *block_sums;
  int64_t stride;
} Rows;

static void *arrange_rows(Arena *scratch, const BlockSizes *sizes) {
  const Gemm *product = sizes->product;
  const Int4Format *format = format_of(product);
  float places[4];
  for (int i = 0; i < COUNT_OF(places); i++)
    places[i] = 1 / (float)(1 << (i * format->bits % 16));
  Rows *rows = NEW(scratch, Rows);
  rows->stride = format->words_per_column * 32 / format->bits;
  rows->terms = NEW_ARRAY(scratch, float, (product->rows * rows->stride));
  rows->block_sums = NEW_ARRAY(scratch, float, (product->rows * format->blocks));
  for (int64_t row = 0; row < product->rows; row++) {
    const float *a = matrix_view_at(product->a, row, 0).data;
    for (int64_t block = 0, term = 0; block < format->blocks; block++) {
      double sum = 0;
      for (const int64_t end = min_i64(product->depth, term + format->block); term < end; term++) {
        sum += a[term];
        rows->terms[row * rows->stride + term] = a[term] * places[term % 4];
      }
      rows->block_sums[row * format->blocks + block] = (float)sum;
    }
  }
  return rows;
}

static void multiply_rows(const Piece *piece) {
  const Rows *rows = piece->state;
  const GemmBlock *block = &piece->block;
  const int64_t width = gemm_kernels()->panel_width, blocks = format_of(piece->product)->blocks;
  for (int64_t done = 0; done < block->columns; done += width)
    for (int64_t i = 0, row = piece->row; i < block->rows; i++, row++)
      int4_kernels()->multiply_row(piece->product->weights, (piece->column + done) / width,
                                   rows->terms + row * rows->stride,
                                   rows->block_sums + row * blocks,
                                   block->c + i * block->c_stride + done, block->columns - done);
  finish_sums_in_place(*block);
}

const ProductKernel int4_row_product = {
    .takes = takes_rows, .blocking = blocking, .start = arrange_rows, .multiply = multiply_rows};

static const void *expand(const Piece *piece, int64_t panel, int64_t first, int64_t count,
                          float *to) {
  int4_kernels()->expand(piece->product->weights, panel, first, count, to);
  return NULL;
}

static void multiply_many(const Piece *piece) { multiply_expanded(piece, expand); }

const ProductKernel expanded_int4_product = {.blocking = expanded_blocking,
                                             .most_terms = expanded_terms,
                                             .start = start_expanded,
                                             .multiply = multiply_many};
