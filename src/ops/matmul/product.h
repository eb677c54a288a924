// What the operators that multiply matrices have in common.
#pragma once

#include "ops/core/packing.h"

// The state of such an operator. Inputs 0 and 1 are A and B.
typedef struct {
  bool transposed[2];
  // The operand's first axis is really its last but one, as FusedMatMul's transBatch has it.
  bool rotated[2];
  float alpha;
  float beta; // Of Gemm's C
  Activation activation;
  bool residual_last;
  bool is_gathered; // B is read back as a table, so it must not be rounded
  // A constant B of `depth` rows and `columns`: floats, packed and times alpha.
  const Packed *packed_b;
  bool may_be_sparse; // A is likely to have many zeros
  int64_t depth, columns;
} Product;

// The axis of an operand that holds axis `axis` of the stack of matrices which it stands for.
int product_axis(const Product *product, int operand, int rank, int axis);

// NumPy's matmul. `dims` has room for MAX_RANK.
Status product_shape(InferContext *ctx, const Product *product, Dim *dims, int *rank);
void product_lanes(Lanes *lanes, const void *state);
// Describes a B that is one matrix of floats, and notes its sizes.
WeightSource product_weights(Product *product, const Tensor *b);
// Packs B if it is one constant matrix.
Status product_prepare(PrepareContext *ctx, void *state);

// Fills `result` with epilogue(alpha * A * B) on floats. A residual is allowed only if B is one
// matrix.
void multiply_floats(RunContext *ctx, const Product *product, Epilogue epilogue, Tensor *result);
// A * B without alpha, into `result`. It has the output's shape and the type to compute in: double,
// or an integer of 32 or 64 bits, whose sums wrap.
void multiply_plainly(RunContext *ctx, const Product *product, Tensor *result);
