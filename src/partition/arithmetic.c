#include "partition/arithmetic.h"

#include <string.h>

#include "base/integers.h"

// Each name has a space on both sides.
// NOLINTBEGIN(bugprone-suspicious-missing-comma)
static const char *const operators[] = {
    [DOES_SELECT] = " Abs Cast CastLike Clip Concat DepthToSpace Expand Flatten Gather "
                    "GatherElements GatherND GlobalMaxPool Identity Max MaxPool Min Neg Pad "
                    "ReduceMax ReduceMin Relu Reshape Shape Size Slice SpaceToDepth Split Squeeze "
                    "Tile Transpose Trilu Unsqueeze Where ",
    [DOES_STEP] = " Binarizer Ceil Floor Hardmax LabelEncoder Mod OneHot OneHotEncoder Range Round "
                  "Shrink Sign ThresholdedRelu TreeEnsemble TreeEnsembleRegressor ",
    [DOES_ADD] = " Add Sub Sum ",
    [DOES_MULTIPLY] = " Mul PRelu ",
    [DOES_DIVIDE] = " Div ",
    [DOES_POWER] = " Pow ",
    [DOES_SUM] = " AveragePool CumSum GlobalAveragePool Mean ReduceL1 ReduceMean ReduceSum Resize ",
    [DOES_PRODUCT] = " Conv ConvTranspose Gemm MatMul ",
    [DOES_NORMALIZE] = " GroupNormalization InstanceNormalization LayerNormalization ",
    [DOES_SQUASH] = " Cos Erf HardSigmoid Sigmoid Sin Softmax Softsign Tanh ",
    [DOES_ACTIVATE] = " Elu Gelu HardSwish LeakyRelu Mish Selu Softplus ",
};
// NOLINTEND(bugprone-suspicious-missing-comma)

Arithmetic arithmetic_of(const Node *node) {
  const size_t length = strlen(node->op_type);
  for (int kind = DOES_SELECT; kind < COUNT_OF(operators); kind++)
    for (const char *space = operators[kind]; space[1]; space = strchr(space + 1, ' '))
      if (!strncmp(space + 1, node->op_type, length) && space[length + 1] == ' ')
        return (Arithmetic)kind;
  return DOES_OTHER;
}
