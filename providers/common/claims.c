#include "common/claims.h"

#include <string.h>

#include "common/plugin.h"

bool is_operator(const gimbal_node *node, const char *op_types) {
  return is_listed(op_types, node->op_type);
}

const gimbal_operand *node_input(const gimbal_node *node, size_t index) {
  return index < node->input_count ? node->inputs[index] : NULL;
}

const gimbal_attribute *node_attribute(const gimbal_node *node, const char *name) {
  for (size_t i = 0; i < node->attribute_count; i++)
    if (!strcmp(node->attributes[i].name, name)) return &node->attributes[i];
  return NULL;
}

bool has_unusual(const gimbal_node *node, const char *name, int64_t usual) {
  const gimbal_attribute *attribute = node_attribute(node, name);
  for (size_t i = 0; attribute && attribute->integers && i < attribute->count; i++)
    if (attribute->integers[i] != usual) return true;
  return false;
}

bool is_absent_or(const gimbal_node *node, const char *name, const char *words) {
  const gimbal_attribute *attribute = node_attribute(node, name);
  return !attribute || (attribute->string && is_listed(words, attribute->string));
}

// With other factors, vendors pick other pixels, and a factor near 1 may have to be a copy.
static bool has_simple_scales(const gimbal_operand *scales) {
  if (!scales) return true;
  if (scales->rank != 1) return false;
  for (int64_t i = 0; scales->is_weight && i < scales->shape[0]; i++) {
    float scale;
    memcpy(&scale, (const char *)scales->weights + i * sizeof scale, sizeof scale);
    if (scale != 0.25f && scale != 0.5f &&
        !(scale >= 1 && scale <= 64 && scale == (float)(int)scale))
      return false;
  }
  return scales->is_weight;
}

bool is_plain_resize(const gimbal_node *node) {
  return node->opset >= 11 && is_absent_or(node, "mode", "nearest linear") &&
         has_simple_scales(node_input(node, 2)) && !has_unusual(node, "antialias", 0) &&
         is_absent_or(node, "keep_aspect_ratio_policy", "stretch") &&
         is_absent_or(node, "coordinate_transformation_mode",
                      "half_pixel pytorch_half_pixel asymmetric align_corners");
}

static bool are_among(const gimbal_operand *const *operands, size_t count, unsigned types) {
  for (size_t i = 0; i < count; i++)
    if (operands[i] && !(types >> operands[i]->type & 1)) return false;
  return true;
}

static bool is_empty(const gimbal_operand *operand) {
  for (size_t axis = 0; operand && axis < operand->rank; axis++)
    if (operand->shape[axis] == 0) return true;
  return false;
}

const char *refusal_by_rules(const gimbal_node *node, const ClaimRule *rules, unsigned types) {
  while (rules->operators && !is_operator(node, rules->operators))
    rules++;
  if (!rules->operators || *node->domain) return "the operator is not supported";
  if (!are_among(node->inputs, 1, rules->types) ||
      !are_among(node->inputs, node->input_count, types) ||
      !are_among(node->outputs, node->output_count, types))
    return "the operator is not supported for this element type";
  if (has_unusual(node, "broadcast", 0) && node_attribute(node, "axis"))
    return "broadcasting along a given axis is not supported";
  if (is_operator(node, "Gemm") && node->inputs[0]->rank != 2) return "its input is not a matrix";
  if (is_empty(node->inputs[0]) || is_empty(node->outputs[0])) return "a tensor is always empty";
  return NULL;
}
