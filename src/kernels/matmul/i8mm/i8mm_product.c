// The 8-bit product, with its panels and its copies of rows rearranged for i8mm.
#include "kernels/matmul/i8mm/i8mm_product.h"

#include "kernels/matmul/int8/integer_piece.h"

#include <string.h>

enum { PANEL_WIDTH = 8 };

void pack_i8mm_int8(const Packer *packer, const WeightSource *source, Packed *packed) {
  pack_integer_panels(packer, source, 2, false, packed);
  IntegerFormat *format = packed->parts[INT8_FORMAT];
  if (format->is_depthwise) return;
  format->pairs_rows = true;
  uint32_t *words = packed->parts[INT8_WORDS], steps[2][PANEL_WIDTH];
  for (int64_t left = packed->sizes[INT8_WORDS]; left > 0; left -= sizeof steps) {
    memcpy(steps, words, sizeof steps);
    for (int column = 0; column < PANEL_WIDTH; column++) {
      *words++ = steps[0][column];
      *words++ = steps[1][column];
    }
  }
}

static void *start(Arena *scratch, const BlockSizes *sizes) {
  return start_integer_product(scratch, sizes, integer_kernels()->row_shift);
}

static bool load(const Piece *piece) {
  load_integer_piece(piece);
  const IntegerRows rows = loaded_integer_rows(piece);
  matrix_byte_kernels()->pair_rows(&rows);
  return true;
}

static void multiply(const Piece *piece) {
  multiply_integer_piece(piece, matrix_byte_kernels()->multiply);
}

const ProductKernel i8mm_int8_product = {
    .blocking = integer_blocking, .start = start, .load = load, .multiply = multiply};
