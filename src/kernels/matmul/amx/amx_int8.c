// 8-bit products on AMX, whose sums are exact. The panels, the copies of rows and the epilogue are
// those of the vector kernels. Rows of either sign are multiplied as they are.
#include "kernels/matmul/amx/amx_block.h"
#include "kernels/matmul/int8/integer_piece.h"

_Static_assert(INTEGER_ROW_ALIGNMENT % AMX_ROW_BYTES == 0, "rows are read in whole slices");

void pack_amx_int8(const Packer *packer, const WeightSource *source, Packed *packed) {
  pack_integer_panels(packer, source, AMX_SLICE_WORDS, false, packed);
}

static Blocking blocking(const Gemm *product, int workers) {
  return amx_blocking(product, integer_format(product->weights)->steps * STEP_TERMS);
}

static void *start(Arena *scratch, const BlockSizes *sizes) {
  return start_integer_product(scratch, sizes,
                               byte_flip(sizes->product->quantized->format.is_signed));
}

static void finish(const Piece *piece, const AmxSums *sums) {
  const ColumnTerms *terms = started_column_terms(piece);
  const SumBlock block = {
      .sums = sums->data,
      .stride = AMX_SUMS_STRIDE,
      .row = piece->row + sums->row,
      .rows = sums->rows,
      .column = piece->group * piece->product->columns + piece->column + sums->column,
      .columns = sums->columns,
      .row_terms = terms->zeros ? loaded_integer_rows(piece).sums + sums->row : NULL};
  byte_kernels()->finish(&block, terms, &piece->product->quantized->result);
}

static void multiply(const Piece *piece) {
  const IntegerProduct *product = piece->product->quantized;
  const IntegerRows rows = loaded_integer_rows(piece);
  amx_multiply(
      &(AmxBlock){.terms = product->format.is_signed ? AMX_SIGNED_BYTES : AMX_UNSIGNED_BYTES,
                  .slices = rows.steps / AMX_SLICE_WORDS,
                  .a = rows.bytes,
                  .a_stride = rows.stride,
                  .panels = product->weights->parts[INT8_WORDS],
                  .finish = finish,
                  .piece = piece});
}

const ProductKernel amx_int8_product = {
    .blocking = blocking, .start = start, .load = load_integer_piece, .multiply = multiply};
