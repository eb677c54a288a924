// For operators that have the store pack their weights.
#pragma once

#include "kernels/matmul/gemm.h"
#include "ops/core/operator.h"
#include "weights/store.h"

// Has the store pack the source, which lies in that constant input, and consumes the input.
const Packed *prepare_matrix(PrepareContext *ctx, int index, const WeightSource *source);

// For float, float16 and bfloat16.
static inline OperandType float_operand(ElementType type) {
  return type == TYPE_F16 ? OPERAND_F16 : type == TYPE_BF16 ? OPERAND_BF16 : OPERAND_F32;
}
