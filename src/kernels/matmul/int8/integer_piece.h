// What the kernels of 8-bit products share: their `start` and `load`, and what those give
// `multiply`.
#pragma once

#include "kernels/matmul/int8/integer_product.h"
#include "kernels/matmul/kernel.h"

// The kernel wants the levels less `row_shift`: 128, or what the vector kernels subtract.
void *start_integer_product(Arena *scratch, const BlockSizes *sizes, int row_shift);
bool load_integer_piece(const Piece *piece);

IntegerRows loaded_integer_rows(const Piece *piece);
const ColumnTerms *started_column_terms(const Piece *piece);
