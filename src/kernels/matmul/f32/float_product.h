// What the kernels that multiply floats by panels share.
#pragma once

#include "kernels/matmul/kernel.h"

// The parts of packed floats. Paired products add all but the first, and scale the panels.
enum { FLOAT_PANELS, FLOAT_SCALES, FLOAT_CORRECTIONS, FLOAT_ENERGIES };

Tile float_tile(void);
Pack pack_floats;
Blocking float_blocking(const Gemm *product, int workers);
int64_t float_terms(const Gemm *product, int64_t rows);
// The piece's block with its B.
GemmBlock float_block(const Piece *piece);

// For weights that are kept in fewer bits. A block of one panel at a time becomes floats in the
// first-level cache, for the float kernel. `expand` writes `count` terms from `first` on, and
// returns what to prefetch meanwhile, or NULL.
typedef const void *Expand(const Piece *piece, int64_t panel, int64_t first, int64_t count,
                           float *to);
Blocking expanded_blocking(const Gemm *product, int workers);
int64_t expanded_terms(const Gemm *product, int64_t rows);
void *start_expanded(Arena *scratch, const BlockSizes *sizes);
// `panel_bytes` lie between two panels of what `expand` returns.
void multiply_expanded(const Piece *piece, Expand *expand, int64_t panel_bytes);

// Applies a block's epilogue to the sums that lie in its C.
void finish_sums_in_place(GemmBlock block);
