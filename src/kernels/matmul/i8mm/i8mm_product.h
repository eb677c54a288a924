// Products with Arm's i8mm, whose instruction multiplies two rows by two columns of eight signed
// bytes: twice the work of a dot product. They are tested under emulation, and have not been timed.
#pragma once

#include "kernels/matmul/int4/int4_product.h"
#include "kernels/matmul/int8/integer_block.h"

// A panel of 8-bit weights is [double step][column][2] words.
typedef struct {
  // In each 16 bytes of two neighbouring rows, the first row gets the first eight terms of both,
  // and the second the rest.
  void (*pair_rows)(const IntegerRows *rows);
  // As that of IntegerKernels, but it writes both rows of the last pair.
  void (*multiply)(const IntegerRows *rows, const IntegerPanel *panel, int32_t *sums,
                   int64_t stride);
} MatrixByteKernels;
DECLARE_NEON_KERNELS(MatrixByteKernels, matrix_byte_kernels)

// For rounded rows and weights of 2, 4 or 8 bits, with the results of native_chunk_kernels. By the
// count of instructions, they gain from so many rows on.
enum { FEWEST_MATRIX_CHUNK_ROWS = 8 };
DECLARE_NEON_KERNELS(ChunkKernels, matrix_chunk_kernels)
