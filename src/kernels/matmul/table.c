// The table of product kernels. Of the rows that can serve, the first does.
#include "kernels/matmul/kernel.h"

extern const ProductKernel sparse_row_product, sparse_product, paired_product, float_product,
    unpacked_product, dot_product, window_dot_product, half_product, expanded_half_product,
    rounded_int4_product, int4_product, expanded_int4_product, native_int8_product,
    bounded_int8_product, int8_product, double_product;
extern const ProductKernel amx_int8_product, i8mm_int8_product, amx_bfloat16_product,
    bfloat16_product;
Pack pack_floats, pack_halves, pack_rounded, pack_int4, pack_amx_int8, pack_i8mm_int8,
    pack_native_int8, pack_int8;
Tile float_tile(void), sparse_tile(void), dot_tile(void), int4_tile(void), int8_tile(void),
    amx_tile(void), double_tile(void), native_tile(void);

#define ROW(a, b, needs, tile, pack, kernel)                                                       \
  { #kernel, OPERAND_##a, OPERAND_##b, needs, tile, pack, &kernel##_product }

// clang-format off
static const ProductRow rows[] = {
  //  A     B        Needs             Tile         Packing           Kernel
  ROW(F32,  F32,     0,                sparse_tile, pack_floats,      sparse_row),
  ROW(F32,  F32,     CPU_AVX2,         sparse_tile, pack_floats,      sparse),
  ROW(F32,  F32,     CPU_SPARE_ADDERS, float_tile,  pack_floats,      paired),
  ROW(F32,  F32,     0,                float_tile,  pack_floats,      float),
  ROW(F32,  F16,     0,                float_tile,  pack_halves,      half),
  ROW(F32,  F16,     0,                float_tile,  pack_halves,      expanded_half),
  ROW(F32,  BF16,    0,                float_tile,  pack_halves,      half),
  ROW(F32,  BF16,    0,                float_tile,  pack_halves,      expanded_half),
  ROW(F32,  ROUNDED, CPU_AMX,          amx_tile,    pack_rounded,     amx_bfloat16),
  ROW(F32,  ROUNDED, CPU_AVX512_BF16,  float_tile,  pack_rounded,     bfloat16),
  ROW(F32,  INT4,    0,                int4_tile,   pack_int4,        rounded_int4),
  ROW(F32,  INT4,    0,                int4_tile,   pack_int4,        int4),
  ROW(F32,  INT4,    0,                float_tile,  pack_int4,        expanded_int4),
  ROW(INT8, INT8,    CPU_AMX,          amx_tile,    pack_amx_int8,    amx_int8),
  ROW(INT8, INT8,    CPU_NEON_MATRIX,  int8_tile,   pack_i8mm_int8,   i8mm_int8),
  ROW(INT8, INT8,    CPU_BYTE_DOTS,    native_tile, pack_native_int8, native_int8),
  ROW(INT8, INT8,    CPU_AVX2,         native_tile, pack_int8,        bounded_int8),
  ROW(INT8, INT8,    0,                int8_tile,   pack_int8,        int8),
  ROW(F32,  F32,     0,                float_tile,  NULL,             window_dot),
  ROW(F32,  F32,     0,                dot_tile,    NULL,             dot),
  ROW(F32,  F32,     0,                float_tile,  NULL,             unpacked),
  ROW(F64,  F64,     0,                dot_tile,    NULL,             dot),
  ROW(F64,  F64,     0,                double_tile, NULL,             double),
  ROW(I32,  I32,     0,                dot_tile,    NULL,             dot),
  ROW(I64,  I64,     0,                dot_tile,    NULL,             dot),
};
// clang-format on

static bool can_run(const ProductRow *row) { return !row->needs || row->needs & isa_features(); }

const ProductRow *product_row(const Gemm *product, const ProductRow *previous) {
  const ProductRow *packer = product->weights ? &rows[product->weights->traits.layout] : NULL;
  const ProductRow *row = previous ? previous + 1 : packer ? packer : rows;
  for (; row < rows + COUNT_OF(rows); row++) {
    const bool reads_b = packer ? row->pack == packer->pack && row->b == packer->b : !row->pack;
    if (reads_b && row->a == product->type &&
        (!row->kernel->takes || row->kernel->takes(product)) && can_run(row))
      return row;
  }
  return NULL;
}

OperandType packed_type(const Packed *packed) { return rows[packed->traits.layout].b; }

static int packing_row(OperandType type) {
  int index = 0;
  while (rows[index].b != type || !rows[index].pack || !can_run(&rows[index]))
    index++;
  return index;
}

// A small matrix stays in the cache, where the float kernels are the faster. A scale would round.
static OperandType stored_type(const WeightSource *source) {
  enum { FEWEST_HALVES = 1 << 16 };
  if (source->rounds) return OPERAND_ROUNDED;
  if (source->type != OPERAND_F16 && source->type != OPERAND_BF16) return source->type;
  const int64_t count = source->groups * source->columns * source->channels * source->taps;
  return count < FEWEST_HALVES || source->scale != 1 || source->needs_floats ? OPERAND_F32
                                                                             : source->type;
}

Packed pack_weights(const Packer *packer, const WeightSource *source) {
  Packed packed = {.traits.layout = packing_row(stored_type(source))};
  const ProductRow *first = &rows[packed.traits.layout];
  first->pack(packer, source, &packed);
  for (const ProductRow *row = first; packer->lasts && row < rows + COUNT_OF(rows); row++)
    if (row->pack == first->pack && row->kernel->refine && can_run(row))
      row->kernel->refine(packer, source, &packed);
  return packed;
}

const Packed *pack_for_one_run(Pool *pool, Arena *arena, const WeightSource *source) {
  Packed *packed = NEW(arena, Packed);
  *packed = pack_weights(&(Packer){pool, arena, arena}, source);
  return packed;
}

Packed panels_as_weights(const float *panels, bool is_finite) {
  return (Packed){.parts = {(void *)panels},
                  .traits = {.layout = packing_row(OPERAND_F32), .is_finite = is_finite}};
}
