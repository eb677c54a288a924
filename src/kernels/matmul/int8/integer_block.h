// The single-threaded core of every 8-bit product: exact 32-bit sums of unsigned rows times signed
// weights. A step is four terms of a sum, which one instruction multiplies and adds.
//
// Without a dot-product instruction, x86 adds each pair of terms in 16 bits, and saturates. That
// takes both two weights whose sum is beyond 128 and two levels whose sum is beyond 256. So one
// operand has each step with such a pair split: its odd terms move to an extra step of their own.
//
// By the same bounds on four terms, two steps can be added in 16 bits before they are widened,
// which saves a quarter of the multiplications. Where few such double steps pass the bound, the
// second step of those becomes an extra one too.
//
// Levels around 128 times large weights would have most steps split. For those the signs change
// sides: levels less 128 meet weights plus 128, and then few pairs of levels are beyond 128.
#pragma once

#include "kernels/vector/isa.h"

#include <stdint.h>

enum { STEP_TERMS = 4, INTEGER_TILE_ROWS = 4, INTEGER_ROW_ALIGNMENT = 64 };
#define EVEN_TERMS 0x00ff00ffu

// Whether double steps are the faster way, if so many of them have to be taken apart.
static inline bool doubling_pays(int64_t parted, int64_t steps) { return parted * 8 <= steps; }

// Terms that were moved out of one step of a tile of rows.
typedef struct {
  uint32_t step, terms[INTEGER_TILE_ROWS];
} SplitStep;

typedef struct {
  int64_t first_split, end_split;
  bool doubles; // Every double step is safe
} TileSplits;

// Rows in a buffer that the kernels may change, and that has room for whole tiles.
typedef struct {
  uint8_t *bytes;
  int64_t count, steps; // The steps are even
  int64_t stride;       // A multiple of INTEGER_ROW_ALIGNMENT. Past its last term a row is padded
  int32_t *sums;        // Of each row's levels, with its padding; NULL if they are not needed
  SplitStep *splits;    // Room for twice the steps in each tile, or NULL to leave the rows whole
  TileSplits *tiles;    // Zeroed at first
  uint32_t *parted;     // With `splits`: scratch, one for each step
  bool
      centred; // The bytes are the levels less 128, and the padding is level 128 instead of level 0
} IntegerRows;

// `panel_width` columns of weights, with a step's terms in each word.
typedef struct {
  const uint32_t *words;       // [step][column]
  const uint32_t *split_words; // [split][column]
  const int64_t *split_steps;
  int64_t split_count;
  bool doubles; // Every double step is safe
} IntegerPanel;

typedef struct {
  int panel_width;
  int row_shift;  // What `multiply` subtracts from every level of the rows
  bool saturates; // `multiply` does, so one operand needs its steps split
  // Makes signed bytes unsigned levels by adding 128, and fills in the sums and the splits.
  void (*settle)(const IntegerRows *rows, bool is_signed);
  // Writes sums[row * stride + column], and prefetches a panel that lies right after this one.
  void (*multiply)(const IntegerRows *rows, const IntegerPanel *panel, int32_t *sums,
                   int64_t stride);
} IntegerKernels;
DECLARE_KERNELS(IntegerKernels, integer_kernels)
