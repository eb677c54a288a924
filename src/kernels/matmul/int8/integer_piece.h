// What the kernels of 8-bit products share.
#pragma once

#include "kernels/matmul/int8/integer_product.h"
#include "kernels/matmul/kernel.h"

Blocking integer_blocking(const Gemm *product, int workers);
// The kernel wants the levels less `row_shift`: 128, or what the vector kernels subtract.
void *start_integer_product(Arena *scratch, const BlockSizes *sizes, int row_shift);
bool load_integer_piece(const Piece *piece);

IntegerRows loaded_integer_rows(const Piece *piece);
const ColumnTerms *started_column_terms(const Piece *piece);

// Goes through the piece panel by panel, and finishes the sums.
typedef void MultiplyPanel(const IntegerRows *rows, const IntegerPanel *panel, int32_t *sums,
                           int64_t stride);
void multiply_integer_piece(const Piece *piece, MultiplyPanel *multiply);
