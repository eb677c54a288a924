// ONNX Runtime's MatMul with transposed operands and a factor.
#include "gpu/operators/operators.h"

static bool keeps_batch_axes(const gimbal_node *node) {
  return !integer_attribute(node, "transBatchA", 0) && !integer_attribute(node, "transBatchB", 0);
}

const Operator fused_product_operators[] = {
    {"FusedMatMul", FLOATS, plan_matmul, .fits = keeps_batch_axes, .domain = "com.microsoft"},
    {0},
};
