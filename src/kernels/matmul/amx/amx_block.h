// The single-threaded core of the products on AMX, for bytes and bfloat16 alike.
//
// A word is the terms of one column or row that fill 32 bits, and a slice is 16 words: what one
// instruction sums. B lies in panels of [word][column], which are padded with zeros to whole
// slices.
#pragma once

#include "kernels/matmul/amx/instructions.h"
#include "kernels/matmul/kernel.h"

enum { AMX_SLICE_WORDS = 16, AMX_PANEL_WIDTH = 32, AMX_SUMS_STRIDE = 2 * AMX_PANEL_WIDTH };

// Some finished sums of 32 bits, in rows of AMX_SUMS_STRIDE, and their place in the piece.
typedef struct {
  void *data;
  int64_t row, rows, column, columns;
} AmxSums;

typedef struct {
  const Piece *piece; // With all its terms
  AmxTerms terms;
  int64_t slices;
  const void *a;          // The piece's rows, of which whole slices are read
  int64_t a_stride;       // In bytes
  const uint32_t *panels; // Of the whole product
  // Is given each sum once, and may change it.
  void (*finish)(const Piece *piece, const AmxSums *sums);
} AmxBlock;

// Configures the thread's tiles, and releases them at the end.
void amx_multiply(const AmxBlock *block);

// For a product whose loaded rows have so many bytes.
Blocking amx_blocking(const Gemm *product, int64_t row_bytes);
