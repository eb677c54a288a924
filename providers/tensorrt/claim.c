// The nodes that TensorRT's ONNX parser is documented to take. None has been tried on it.
#include "tensorrt/claim.h"

#include "common/claims.h"

enum {
  MOST_AXES = 8,
  OLDEST_OPSET = 7,
  OF_REALS = OF_FLOAT | 1 << GIMBAL_FLOAT16,
  OF_ANY = OF_REALS | OF_INDICES | OF_BOOL,
};

#define REDUCTIONS "ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum"

static const ClaimRule rules[] = {
    {"AveragePool BatchNormalization Ceil Clip Conv ConvTranspose Cos Elu Erf Exp Floor Gelu Gemm "
     "GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish InstanceNormalization "
     "LayerNormalization LeakyRelu Log LogSoftmax MatMul MaxPool Mish Pow PRelu Reciprocal Relu "
     "Resize Round Selu Sigmoid Sin Softmax Softplus Sqrt Tanh " REDUCTIONS,
     OF_REALS},
    {"Abs Add ArgMax ArgMin DepthToSpace Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min "
     "Mul Neg Pad SpaceToDepth Sub Sum",
     OF_REALS | OF_INDICES},
    {"And Not Or Where Xor", OF_BOOL},
    {"Cast Concat Expand Flatten Gather GatherElements Identity Reshape Slice Split Squeeze Tile "
     "Transpose Trilu Unsqueeze",
     OF_ANY},
    {NULL},
};

static bool is_absent_or_weight(const gimbal_node *node, size_t index) {
  return !node_input(node, index) || node->inputs[index]->is_weight;
}

static bool is_supported_form(const gimbal_node *node) {
  const size_t rank = node->inputs[0]->rank;
  if (node->output_count > 1 && !is_operator(node, "Split")) return false;
  if (is_operator(node, "Squeeze Unsqueeze " REDUCTIONS)) return is_absent_or_weight(node, 1);
  if (is_operator(node, "Pad Slice")) return is_absent_or_weight(node, 3);
  if (is_operator(node, "SpaceToDepth")) return is_absent_or(node, "mode", "DCR");
  if (is_operator(node, "AveragePool MaxPool"))
    return (rank == 4 || rank == 5) && !has_unusual(node, "dilations", 1);
  if (is_operator(node, "Conv ConvTranspose"))
    return rank <= 5 && is_absent_or_weight(node, 1) && is_absent_or_weight(node, 2);
  if (is_operator(node, "InstanceNormalization")) return rank <= 5;
  if (is_operator(node, "Pow")) return node->inputs[1]->type == node->inputs[0]->type;
  if (is_operator(node, "Resize")) return is_plain_resize(node);
  return !has_unusual(node, "training_mode", 0);
}

const char *claim_for_tensorrt(void *instance, const gimbal_node *node) {
  const char *refusal = refusal_by_rules(node, rules, OF_ANY);
  if (refusal) return refusal;
  if (node->opset < OLDEST_OPSET) return "its opset is older than 7";
  if (!is_supported_form(node)) return "this form of the operator is not supported";
  const bool fits = node->inputs[0]->rank <= MOST_AXES && node->outputs[0]->rank <= MOST_AXES;
  return fits ? NULL : "a tensor has more than 8 axes";
}
