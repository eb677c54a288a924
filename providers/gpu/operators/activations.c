// Further links of elementwise chains: the less common activations, and ONNX Runtime's own.
#include "gpu/operators/operators.h"

static bool has_bias(const gimbal_node *node) { return has_input(node, 1); }

static bool is_exact(const gimbal_node *node) {
  return string_attribute_is(node, "approximate", "none", true);
}

#define GELU(x) "(" x " < -20 ? 0 : 0.5f * " x " * erfc(-0.70710678f * " x "))"
#define TANH_GELU(x) x " / (1 + exp(-1.59576912f * " x " * (1 + 0.044715f * " x " * " x ")))"
#define SWISH "$0 / (1 + exp(-@0 * $0))"
#define BIASED "($0 + $1)"

const Operator activation_operators[] = {
    {"Swish", FLOATS, plan_link, SWISH, {{"alpha", 1}}},
    {"Selu", FLOATS, plan_link, "@1 * ($0 < 0 ? @0 * expm1($0) : $0)",
     .reals = {{"alpha", 1.67326319f}, {"gamma", 1.05070102f}}},
    {"Celu", FLOATS, plan_link, "$0 < 0 ? @0 * expm1($0 / @0) : $0", {{"alpha", 1}}},
    {"Softsign", FLOATS, plan_link, "$0 / (1 + fabs($0))"},
    {"ThresholdedRelu", FLOATS, plan_link, "$0 > @0 ? $0 : 0", {{"alpha", 1}}},
    {"Gelu", FLOATS, plan_link, GELU("$0"), .fits = is_exact, .domain = "com.microsoft"},
    {"Gelu", FLOATS, plan_link, TANH_GELU("$0"), .domain = "com.microsoft"},
    {"BiasGelu", FLOATS, plan_link, GELU(BIASED), .fits = is_exact, .domain = "com.microsoft"},
    {"FastGelu", FLOATS, plan_link, TANH_GELU(BIASED), .fits = has_bias, .domain = "com.microsoft"},
    {"FastGelu", FLOATS, plan_link, TANH_GELU("$0"), .domain = "com.microsoft"},
    {"QuickGelu", FLOATS, plan_link, SWISH, {{"alpha", 1.702f}}, .domain = "com.microsoft"},
    {0},
};
