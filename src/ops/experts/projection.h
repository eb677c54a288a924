// One linear layer of every expert. Its weights are [expert, column, term]: floats, or integers
// packed into bytes, with a scale and a zero point for each column or for each block of its terms.
#pragma once

#include "ops/core/packing.h"

typedef struct {
  int weights, scales, zeros,
      bias;              // Inputs of the node. The middle two only where there are `bits`
  int bits;              // 0 for floats
  int64_t block;         // 0 if a column is one block
  bool terms_first;      // Floats that are [expert, term, column] instead
  bool may_round;        // Its input, to 8 bits
  const Packed **packed; // For each expert, if the weights are constant
} Projection;

typedef struct {
  Dim experts, columns, depth;
} ProjectionShape;

// Checks the weights against their scales, zero points and bias.
Status infer_projection(InferContext *ctx, const Projection *projection, ProjectionShape *shape);
void prepare_projection(PrepareContext *ctx, Projection *projection);

// Multiplies dense rows by one expert's weights, and reads no other's. `product` has the rows, A, C
// and the activation; the rest is filled in. Beside weights that are doubles, A and C are too.
void project(const RunContext *ctx, Arena *scratch, const Projection *projection, int64_t expert,
             Gemm product);
