// Products of operands that are rounded to bfloat16, on AMX.
#include "kernels/matmul/amx/amx_block.h"
#include "kernels/matmul/bfloat16/bfloat16_product.h"

_Static_assert(ROUNDED_TERMS == 2 * AMX_SLICE_WORDS && ROUNDED_PANEL_WIDTH - AMX_PANEL_WIDTH == 0,
               "the panels are those of amx_block.h");

static Blocking blocking(const Gemm *product, int workers) {
  return amx_blocking(product, rounded_words(product_taps(product) * product->depth) *
                                   (int64_t)sizeof(uint32_t));
}

static void finish(const Piece *piece, const AmxSums *sums) {
  bfloat16_kernels()->finish(&piece->block, &(FloatSums){.data = sums->data,
                                                         .stride = AMX_SUMS_STRIDE,
                                                         .row = sums->row,
                                                         .rows = sums->rows,
                                                         .column = sums->column,
                                                         .columns = sums->columns});
}

static void multiply(const Piece *piece) {
  const RoundedRows rows = loaded_rounded_rows(piece);
  amx_multiply(&(AmxBlock){.piece = piece,
                           .terms = AMX_BFLOAT16,
                           .slices = rounded_words(piece->terms) / AMX_SLICE_WORDS,
                           .a = rows.words,
                           .a_stride = rows.stride * (int64_t)sizeof *rows.words,
                           .panels = piece->product->weights->parts[0],
                           .finish = finish});
}

const ProductKernel amx_bfloat16_product = {.blocking = blocking,
                                            .start = start_rounded_rows,
                                            .load = load_rounded_rows,
                                            .multiply = multiply};
