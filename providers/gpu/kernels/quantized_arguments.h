// For quantized_product.cl and quantized_gather.cl.
#ifndef GPU_QUANTIZED_ARGUMENTS_H
#define GPU_QUANTIZED_ARGUMENTS_H

// SOURCE is the input or the indices.
enum { LEVELS = SECOND, SCALES = THIRD, ZERO_POINTS = EXTRA, COLUMN_BIAS };
enum { TEAM_COLUMNS = 4 };

// Each column's `depth` levels lie together, in whole blocks.
typedef struct {
  int rows, columns, depth;
  int blocks, block_shift; // In a column, and the logarithm of their size
  int lanes;               // The threads of a team, which share TEAM_COLUMNS columns
} QuantizedProduct;

// The table has `choices` slices of `slice` levels, in lines of `length` along its last axis.
typedef struct {
  int choices, slice, length;
  int block, blocks, zero_stride; // The last two for each line
  int bits, flip, zero;           // `flip` makes a level unsigned, and `zero` is the default
} QuantizedGather;

#endif
