#include "kernels/matmul/half/half_product.h"

#include "kernels/elementwise/conversion.h"
#include "kernels/matmul/f32/float_product.h"

enum { FEW_ROWS = 16 };

static const uint16_t *halves_of(const Piece *piece) {
  return piece->product->weights->parts[FLOAT_PANELS];
}

static bool is_float16(const Piece *piece) {
  return packed_type(piece->product->weights) == OPERAND_F16;
}

// AMD's cores widen in their spare adders, and Zen 3 is 5% faster so at any height. Where widening
// takes an FMA's place, a tile of six rows loses a seventh of its speed.
static bool widens_in_registers(const Gemm *product) {
  const bool is_free = isa_current() == ISA_AVX2 && cpu_description()->features & CPU_SPARE_ADDERS;
  return (is_free || product->rows <= FEW_ROWS) &&
         (!product->window || window_is_pointwise(product->window));
}

static void multiply_halves(const Piece *piece) {
  GemmBlock block = piece->block;
  block.b = (const float *)(halves_of(piece) + piece->b_offset);
  block.b_next = (const float *)(halves_of(piece) + piece->next_b_offset);
  block.b_panel_stride = piece->terms * gemm_kernels()->panel_width;
  (is_float16(piece) ? half_kernels()->multiply_float16
                     : half_kernels()->multiply_bfloat16)(&block);
}

const ProductKernel half_product = {.takes = widens_in_registers,
                                    .blocking = float_blocking,
                                    .most_terms = float_terms,
                                    .multiply = multiply_halves};

static const void *expand(const Piece *piece, int64_t panel, int64_t first, int64_t count,
                          float *to) {
  const int64_t width = gemm_kernels()->panel_width;
  const uint16_t *halves = halves_of(piece) + (panel * piece->terms + first) * width;
  const ConversionKernels *kernels = conversion_kernels();
  (is_float16(piece) ? kernels->widen_float16 : kernels->widen_bfloat16)(halves, to, count * width);
  const int64_t next = halves - halves_of(piece) + piece->terms * width;
  const int64_t end = piece->b_offset + piece->block.columns * piece->terms;
  return halves_of(piece) + (next < end ? next : piece->next_b_offset);
}

static void multiply(const Piece *piece) {
  multiply_expanded(piece, expand,
                    piece->terms * gemm_kernels()->panel_width * (int64_t)sizeof(uint16_t));
}

const ProductKernel expanded_half_product = {.blocking = expanded_blocking,
                                             .most_terms = expanded_terms,
                                             .start = start_expanded,
                                             .multiply = multiply};
