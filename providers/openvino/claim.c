// The nodes that OpenVINO gets right on ordinary values, as test_differential.py shows. It computes
// integers with 32 bits, some of them as floats, and 8-bit products saturate on many CPUs. So it
// gets float arithmetic, and only moves integers.
#include <string.h>

#include "common/claims.h"
#include "openvino/openvino.h"

enum { MOST_AXES = 6, OF_ANY = OF_FLOAT | OF_BOOL | OF_INDICES };

static const ClaimRule rules[] = {
    {"Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Celu Clip Cos Cosh Div Elu Erf Exp Floor Gelu "
     "HardSigmoid HardSwish LeakyRelu Log Max Mean Min Mish Mul Neg Pow PRelu Reciprocal Relu "
     "Round "
     "Selu Sigmoid Sign Sin Sinh Softsign Sqrt Sub Sum Tan Tanh ThresholdedRelu "
     "Equal Greater GreaterOrEqual Less LessOrEqual IsInf IsNaN",
     OF_FLOAT},
    {"AveragePool BatchNormalization Conv ConvTranspose Einsum Gemm GlobalAveragePool "
     "GlobalMaxPool "
     "GroupNormalization InstanceNormalization LayerNormalization LRN MatMul MaxPool "
     "Resize Softmax GRU LSTM",
     OF_FLOAT},
    {"ArgMax ArgMin CumSum ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum "
     "ReduceSumSquare DepthToSpace Pad SpaceToDepth Trilu",
     OF_FLOAT},
    {"And Not Or Where Xor", OF_BOOL},
    {"Cast Concat Expand Flatten Gather Identity Reshape Slice Split "
     "Squeeze "
     "Tile Transpose Unsqueeze",
     OF_ANY},
    {NULL},
};

static bool are_weights(const gimbal_node *node, size_t first, size_t end) {
  for (size_t i = first; i < end; i++)
    if (node_input(node, i) && !node->inputs[i]->is_weight) return false;
  return true;
}

static int64_t integer_at(const gimbal_node *node, const char *name, size_t index, int64_t usual) {
  const gimbal_attribute *attribute = node_attribute(node, name);
  return attribute && index < attribute->count ? attribute->integers[index] : usual;
}

// With ceil_mode, OpenVINO keeps a last window that starts past the input.
static bool may_start_in_padding(const gimbal_node *node) {
  const size_t axes = node->inputs[0]->rank - 2;
  for (size_t axis = 0; axis < axes && has_unusual(node, "ceil_mode", 0); axis++)
    if (integer_at(node, "pads", axes + axis, 0) >
        integer_at(node, "kernel_shape", axis, 1) - integer_at(node, "strides", axis, 1))
      return true;
  return false;
}

// Where a coordinate falls between two pixels, the last bit of the sizes' quotient chooses one.
static bool has_whole_factors(const gimbal_operand *image, const gimbal_operand *result) {
  for (size_t axis = 2; axis < image->rank; axis++)
    if (image->shape[axis] <= 0 || result->shape[axis] <= 0 ||
        result->shape[axis] % image->shape[axis])
      return false;
  return true;
}

// OpenVINO aligns corners by the rounded size, which is the specification's only if it is given.
static bool is_image_resize(const gimbal_node *node) {
  const gimbal_operand *image = node->inputs[0], *result = node->outputs[0];
  const gimbal_attribute *mode = node_attribute(node, "coordinate_transformation_mode");
  const bool aligns = mode && !strcmp(mode->string, "align_corners");
  const bool is_nearest = is_absent_or(node, "mode", "nearest"), has_sizes = node_input(node, 3);
  if (aligns && (is_nearest || !has_sizes)) return false;
  if (is_nearest && has_sizes && !has_whole_factors(image, result)) return false;
  return is_plain_resize(node) && image->rank == 4 && image->shape[0] == result->shape[0] &&
         image->shape[1] == result->shape[1];
}

// OpenVINO refuses a last part that is smaller than the others.
static bool splits_evenly(const gimbal_node *node) {
  if (!node_attribute(node, "num_outputs")) return true;
  const int64_t axis = integer_at(node, "axis", 0, 0), rank = (int64_t)node->inputs[0]->rank;
  const int64_t size = node->inputs[0]->shape[axis < 0 ? axis + rank : axis];
  return size > 0 && size % (int64_t)node->output_count == 0;
}

// OpenVINO does not broadcast a scale or a bias within the normalized axes.
static bool has_whole_scales(const gimbal_node *node) {
  const gimbal_operand *input = node->inputs[0];
  const int64_t axis = integer_at(node, "axis", 0, -1);
  const size_t rank = axis < 0 ? (size_t)-axis : input->rank - (size_t)axis;
  for (size_t i = 1; i < node->input_count; i++)
    if (node->inputs[i] && (node->inputs[i]->rank != rank ||
                            memcmp(node->inputs[i]->shape, input->shape + input->rank - rank,
                                   rank * sizeof(int64_t)) != 0))
      return false;
  return true;
}

static bool is_usual_form(const gimbal_node *node) {
  const gimbal_operand *first = node->inputs[0], *result = node->outputs[0];
  if (is_operator(node, "GRU LSTM"))
    return are_weights(node, 1, 4) && !node_input(node, 4) && !node_input(node, 7) &&
           !node_attribute(node, "activations") && !node_attribute(node, "clip") &&
           !has_unusual(node, "layout", 0) && !has_unusual(node, "input_forget", 0);
  if (is_operator(node, "Split")) return splits_evenly(node);
  if (node->output_count > 1) return false;
  if (is_operator(node, "Cast"))
    return first->type != GIMBAL_FLOAT || !(OF_INDICES >> result->type & 1);
  if (is_operator(node, "AveragePool MaxPool"))
    return !may_start_in_padding(node) &&
           !(has_unusual(node, "ceil_mode", 0) && has_unusual(node, "count_include_pad", 0));
  if (is_operator(node, "ConvTranspose"))
    return !node_attribute(node, "output_shape") && is_absent_or(node, "auto_pad", "NOTSET VALID");
  if (is_operator(node, "Pad")) return is_absent_or(node, "mode", "constant");
  if (is_operator(node, "SpaceToDepth")) return is_absent_or(node, "mode", "DCR");
  if (is_operator(node, "LayerNormalization")) return has_whole_scales(node);
  if (is_operator(node, "LRN")) return integer_at(node, "size", 0, 0) % 2;
  if (is_operator(node, "Resize")) return is_image_resize(node);
  if (is_operator(node, "Where")) return result->type == GIMBAL_FLOAT;
  if (is_operator(node, "Pow")) return node->inputs[1]->type == GIMBAL_FLOAT;
  if (is_operator(node, "BatchNormalization")) return !has_unusual(node, "training_mode", 0);
  if (is_operator(node, "CumSum Trilu")) return are_weights(node, 1, 2);
  return !has_unusual(node, "noop_with_empty_axes", 0) &&
         !has_unusual(node, "select_last_index", 0);
}

const char *claim_node(void *instance, const gimbal_node *node) {
  const char *refusal = refusal_by_rules(node, rules, OF_ANY);
  if (refusal) return refusal;
  for (size_t i = 0; i < node->input_count; i++)
    if (node->inputs[i] && node->inputs[i]->rank > MOST_AXES)
      return "a tensor has more than 6 axes";
  return is_usual_form(node) ? NULL : "this form of the operator is refused or computed wrongly";
}
