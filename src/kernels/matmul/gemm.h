// Matrix products (GEMM) of any size and in every format, on the pool.
#pragma once

#include "kernels/image/window.h"
#include "kernels/matmul/f32/gemm_block.h"
#include "kernels/matmul/packed.h"

// What the elements of A or B are.
typedef enum {
  OPERAND_F32,
  OPERAND_F16,
  OPERAND_BF16,
  OPERAND_F64,
  OPERAND_I32, // Integers wrap, so these two serve unsigned ones too
  OPERAND_I64,
  OPERAND_INT8,    // Quantized, of either sign
  OPERAND_INT4,    // Quantized to 2, 4 or 8 bits, with a scale for each block of terms
  OPERAND_ROUNDED, // Of packed weights only: bfloat16, beside which A is rounded to it too
} OperandType;

// Where most of the quantized values of A will be, which is near their zero point. Only speed
// depends on it.
typedef enum { LEVELS_ANYWHERE, LEVELS_LOW, LEVELS_CENTRAL } LevelHint;

// B as a model holds it, without any alignment. Groups follow each other, each with `columns`
// columns. Term (tap, channel) of a column is at
// column * column_stride + channel * channel_stride + tap.
typedef struct {
  OperandType type;
  const void *data;
  int64_t groups, columns, channels, taps;
  int64_t column_stride, channel_stride; // Of floats one is 1, or else channel_stride is `taps`
  float scale;                           // Floats are multiplied by it
  bool may_pair;                         // Paired products are allowed
  bool rounds;                           // They become OPERAND_ROUNDED. See gains_from_rounding
  bool needs_floats;                     // 16-bit floats are widened whatever their number
  bool is_signed;                        // Of quantized values
  LevelHint hint;
  const struct BlockScales *blocks; // For OPERAND_INT4
} WeightSource;

// A matrix of `depth` rows.
static inline WeightSource matrix_source(OperandType type, MatrixView b, int64_t depth,
                                         int64_t columns) {
  return (WeightSource){.type = type,
                        .data = b.data,
                        .groups = 1,
                        .columns = columns,
                        .channels = depth,
                        .taps = 1,
                        .column_stride = b.column_stride,
                        .channel_stride = b.row_stride,
                        .scale = 1};
}

// Whether this processor multiplies by such floats faster in bfloat16. Only then may `rounds` be
// set, and the rows of A must then be contiguous.
bool gains_from_rounding(const WeightSource *source);

// For the best kernel that this processor has for the type.
Packed pack_weights(const Packer *packer, const WeightSource *source);
// The same, all in the arena, for weights that are not constant.
const Packed *pack_for_one_run(Pool *pool, Arena *arena, const WeightSource *source);
// The type that they have kept: small or scaled matrices of 16-bit floats become floats.
OperandType packed_type(const Packed *packed);

// Reads back one column of a packed matrix of floats, float16 or bfloat16.
void unpack_column(const Packed *packed, int64_t depth, int64_t column, float *to);

// The panels of GemmBlock, for kernels that arrange floats themselves. Panel p starts at
// p * depth * panel_width. Packed floats have them as part 0.
int64_t gemm_packed_size(int64_t depth, int64_t columns);
Packed panels_as_weights(const float *panels, bool is_finite);

typedef struct Gemm Gemm;

// Optional, and called on any thread.
typedef struct {
  void *context;
  // Called first, on the caller's thread: a worker has at most so many rows at a time.
  void (*reserve)(void *context, Arena *scratch, int workers, int64_t rows);
  // Moves the pointers of a copy of the first product to those of product `index`.
  void (*locate)(const void *context, int64_t index, Gemm *product);
  // In place of the window: writes where each of `count` rows from `first` on lies.
  void (*point)(const void *context, int64_t first, int64_t count, int worker, const float **rows);
  // In place of `c`: takes some columns of `count` finished rows, which lie c_stride apart.
  void (*store)(const void *context, const float *results, int64_t first, int64_t count,
                Interval columns);
} GemmHooks;

// c = epilogue(a * b). The result overlaps neither operand.
struct Gemm {
  int64_t rows, columns, depth; // Any, zero included. The last two are those of one group and tap
  // Or 0 for one. Group g of B meets the g-th `depth` elements of a row, and gives the g-th
  // `columns` of a result.
  int64_t groups;
  int64_t count; // Or 0 for one: products of the same sizes and strides, found by `locate`

  OperandType type;
  MatrixView a; // Aligned for its type
  // If set, A is images whose pixels lie a.row_stride apart, and a row is a window on them.
  const Window *window;
  bool may_be_sparse; // Many elements of A are likely to be zero
  bool may_round;     // Beside OPERAND_INT4, A may be rounded to 8 bits in blocks

  // If `weights` is NULL, B is scale * b, of A's type. Other types than float need a scale of 1
  // and an A that is contiguous along the sum, and integers such a B too.
  const Packed *weights;
  MatrixView b;
  float scale;

  void *c;
  int64_t c_stride;
  Epilogue epilogue;                      // Of floats. Its residual must not be `c`
  const struct IntegerProduct *quantized; // For OPERAND_INT8: the scales, zero points and result
  GemmHooks hooks;
};

void gemm(Pool *pool, Arena *scratch, const Gemm *product);

// The name of the kernel that would take it.
const char *gemm_kernel_name(const Gemm *product);
