#include "optimize/patterns/activations.h"

#include "ops/elementwise/fused_activation.h"

#include <math.h>
#include <string.h>

static bool clip_bound(const Node *clip, int index, const char *name, float *bound) {
  if (clip->opset < 11) *bound = node_real(clip, name, *bound);
  const Value *input = node_input(clip, index);
  if (!input) return true;
  double number;
  if (!rewrite_scalar(input, &number) || isnan(number)) return false;
  *bound = (float)number;
  return true;
}

static Activation activation_of(const Node *node) {
  static const struct {
    const char *domain, *op_type;
    Activation defaults;
  } simple[] = {{DOMAIN_ONNX, "Relu", {ACTIVATION_RELU}},
                {DOMAIN_ONNX, "LeakyRelu", {ACTIVATION_LEAKY_RELU, 0.01f}},
                {DOMAIN_ONNX, "Sigmoid", {ACTIVATION_SIGMOID}},
                {DOMAIN_ONNX, "Tanh", {ACTIVATION_TANH}},
                {DOMAIN_ONNX, "HardSigmoid", {ACTIVATION_HARD_SIGMOID, 0.2f, 0.5f}},
                {DOMAIN_ONNX, "HardSwish", {ACTIVATION_HARD_SWISH}},
                {DOMAIN_ONNX, "Swish", {ACTIVATION_QUICK_GELU, 1}},
                {DOMAIN_MICROSOFT, "Gelu", {ACTIVATION_GELU}},
                {DOMAIN_MICROSOFT, "FastGelu", {ACTIVATION_GELU_TANH}},
                {DOMAIN_MICROSOFT, "QuickGelu", {ACTIVATION_QUICK_GELU, 1.702f}}};
  if (node_is_in(node, DOMAIN_INTERNAL, "Activation")) return node_activation(node);
  if (node_is(node, "Gelu")) {
    bool approximate = strcmp(node_string(node, "approximate", "none"), "tanh") == 0;
    return (Activation){approximate ? ACTIVATION_GELU_TANH : ACTIVATION_GELU};
  }
  if (node_is(node, "Clip")) {
    Activation clip = {ACTIVATION_CLIP, -INFINITY, INFINITY};
    if (clip_bound(node, 1, "min", &clip.alpha) && clip_bound(node, 2, "max", &clip.beta))
      return clip;
  }
  for (int i = 0; i < COUNT_OF(simple); i++) {
    if (!node_is_in(node, simple[i].domain, simple[i].op_type) || node_input(node, 1)) continue;
    Activation defaults = simple[i].defaults;
    return (Activation){defaults.kind, node_real(node, "alpha", defaults.alpha),
                        node_real(node, "beta", defaults.beta)};
  }
  return (Activation){ACTIVATION_NONE};
}

bool rewrite_activation(Rewriter *rewriter, const Node *node, Activation *activation) {
  if (!node) return false;
  Activation found = activation_of(node);
  if (found.kind == ACTIVATION_NONE ||
      !rewrite_fuses(rewriter, rewrite_fact(rewriter, node->inputs[0])->type))
    return false;
  *activation = found;
  return true;
}

void explain_shared_result(Rewriter *rewriter, const Value *result) {
  Activation activation;
  FOR_EACH_USE(use, result)
    if (use->node && use->slot == 0 && rewrite_activation(rewriter, use->node, &activation))
      rewrite_decline(rewriter, use->node, "its input is also needed without the activation");
}
