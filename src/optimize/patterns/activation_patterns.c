// Activations that are spelled out in small nodes: GELU, SiLU, HardSwish and their kin.
//
// Each is x times an affine function of a gate, such as Erf, whose argument is a polynomial in x.
// Exporters order and group that arithmetic in many ways, so the pass multiplies it out and
// compares coefficients.
#include "ops/elementwise/fused_activation.h"
#include "optimize/fusion/matrix_passes.h"
#include "optimize/patterns/activations.h"

#include <math.h>

enum { POWERS = 4, MOST_DEPTH = 6 };

// terms[g][p] is the coefficient of gate^g * x^p.
typedef struct {
  double terms[2][POWERS];
  double rounding; // The relative error that the type of a 16-bit model gives its constants
} Expansion;

typedef struct {
  const Value *x, *gate;
  int rank;
} Variables;

static bool multiply_out(const Expansion *a, const Expansion *b, Expansion *product) {
  Expansion result = {.rounding = fmax(a->rounding, b->rounding)};
  for (int i = 0; i < 2 * POWERS; i++)
    for (int j = 0; j < 2 * POWERS; j++) {
      double term = a->terms[i / POWERS][i % POWERS] * b->terms[j / POWERS][j % POWERS];
      if (term == 0) continue;
      int gates = i / POWERS + j / POWERS, power = i % POWERS + j % POWERS;
      if (gates > 1 || power >= POWERS) return false;
      result.terms[gates][power] += term;
    }
  *product = result;
  return true;
}

// Like terms are refused: in floats they could cancel in a way that the algebra does not see.
static bool add_unlike(Expansion *sum, const Expansion *addend) {
  sum->rounding = fmax(sum->rounding, addend->rounding);
  for (int gates = 0; gates < 2; gates++)
    for (int power = 0; power < POWERS; power++) {
      if (sum->terms[gates][power] != 0 && addend->terms[gates][power] != 0) return false;
      sum->terms[gates][power] += addend->terms[gates][power];
    }
  return true;
}

static bool is_polynomial_step(const Node *node) {
  return is_arithmetic(node, "Add") || is_arithmetic(node, "Mul") || is_arithmetic(node, "Div") ||
         is_arithmetic(node, "Pow");
}

static bool expand(const Variables *variables, const Value *value, int depth, Expansion *result) {
  *result = (Expansion){0};
  if (value == variables->x || value == variables->gate) {
    result->terms[value != variables->x][value == variables->x] = 1;
    return true;
  }
  double number;
  if (scalar_within(value, variables->rank, &number)) {
    result->terms[0][0] = number;
    const ElementType type = (value->halves ? value->halves : value_constant(value))->type;
    result->rounding = type == TYPE_F16 ? 0x1p-10 : type == TYPE_BF16 ? 0x1p-7 : 0;
    return isfinite(number) && number != 0;
  }
  const Node *node = value->producer;
  Expansion left, right;
  if (depth == 0 || !is_polynomial_step(node) ||
      !expand(variables, node->inputs[0], depth - 1, &left) ||
      !expand(variables, node->inputs[1], depth - 1, &right))
    return false;
  *result = left;
  if (node_is(node, "Add")) return add_unlike(result, &right);
  if (node_is(node, "Mul")) return multiply_out(&left, &right, result);
  if (!rewrite_scalar(node->inputs[1], &number)) return false;
  if (node_is(node, "Div"))
    return multiply_out(&left, &(Expansion){{{1 / number}}, right.rounding}, result);
  return (number == 2 || number == 3) && multiply_out(&left, &left, result) &&
         (number == 2 || multiply_out(result, &left, result));
}

// Exporters write the constants with anything from six digits on.
static bool is_close(double actual, double expected) {
  return fabs(actual - expected) <= 2e-6 * fabs(expected);
}

// A coefficient that no float holds exactly may be off by the model's own rounding.
static bool matches(const Expansion *actual, Expansion expected) {
  for (int gates = 0; gates < 2; gates++)
    for (int power = 0; power < POWERS; power++) {
      const double found = actual->terms[gates][power], wanted = expected.terms[gates][power];
      const double rounding = wanted == (float)wanted ? 0 : actual->rounding;
      if (!is_close(found, wanted) && !(fabs(found - wanted) <= rounding * fabs(wanted)))
        return false;
    }
  return true;
}

// The activation that the whole is, given the gate and its argument.
static Activation recognize(const Node *node, Activation gate, const Expansion *argument,
                            const Expansion *whole) {
  const Expansion x_times_gate = {{{0}, {0, 1}}}, half_sum = {{{0, 0.5}, {0, 0.5}}};
  double slope = argument->terms[0][1];
  if (node_is(node, "Erf") && matches(argument, (Expansion){{{0, M_SQRT1_2}}}) &&
      matches(whole, half_sum))
    return (Activation){ACTIVATION_GELU};
  if (gate.kind == ACTIVATION_TANH && matches(whole, half_sum) &&
      matches(argument, (Expansion){{{0, sqrt(M_2_PI), 0, 0.044715 * sqrt(M_2_PI)}}}))
    return (Activation){ACTIVATION_GELU_TANH};
  if (gate.kind == ACTIVATION_SIGMOID && matches(argument, (Expansion){{{0, slope}}}) &&
      matches(whole, x_times_gate))
    return (Activation){slope == 1 ? ACTIVATION_SILU : ACTIVATION_QUICK_GELU, (float)slope};
  if (gate.kind == ACTIVATION_HARD_SIGMOID && is_close(gate.alpha, 1.0 / 6) && gate.beta == 0.5f &&
      matches(argument, (Expansion){{{0, 1}}}) && matches(whole, x_times_gate))
    return (Activation){ACTIVATION_HARD_SWISH};
  if (gate.kind == ACTIVATION_CLIP && gate.alpha == 0 && gate.beta == 6 &&
      matches(argument, (Expansion){{{3, 1}}})) {
    if (matches(whole, (Expansion){{{0}, {0, 1.0 / 6}}}))
      return (Activation){ACTIVATION_HARD_SWISH};
    if (matches(whole, (Expansion){{{0}, {1.0 / 6}}}))
      return (Activation){ACTIVATION_HARD_SIGMOID, 1.0f / 6, 0.5f};
  }
  return (Activation){ACTIVATION_NONE};
}

// Follows the gate's readers, and returns the last value that is an activation of x.
static Value *find_result(Rewriter *rewriter, const Node *node, Activation gate, const Value *x,
                          Activation *activation) {
  Variables variables = {x, node->outputs[0], rewrite_fact(rewriter, x)->rank};
  Expansion argument, whole;
  if (!expand(&variables, node->inputs[0], MOST_DEPTH, &argument)) return NULL;
  Value *result = NULL;
  const Node *reader = value_sole_reader(node->outputs[0]);
  for (; is_polynomial_step(reader) && expand(&variables, reader->outputs[0], MOST_DEPTH, &whole);
       reader = value_sole_reader(reader->outputs[0])) {
    Activation found = recognize(node, gate, &argument, &whole);
    if (found.kind == ACTIVATION_NONE) continue;
    *activation = found;
    result = reader->outputs[0];
  }
  return result;
}

// A provider knows each by the name that ONNX has for it.
static Node *add_activation(Rewriter *rewriter, Node *before, const Node *like, Value *x,
                            Activation activation) {
  enum { OPSET_WITH_ALL = 24 };
  const ActivationKind kind = activation.kind;
  if (!rewriter->taker) {
    Node *node = graph_add_node(rewriter->graph, before,
                                (NodeSpec){"Activation", DOMAIN_INTERNAL, like, INPUTS(x)});
    node_set_activation(node, activation);
    return node;
  }
  const bool is_swish = kind == ACTIVATION_SILU || kind == ACTIVATION_QUICK_GELU;
  const char *op_type = is_swish                          ? "Swish"
                        : kind == ACTIVATION_HARD_SWISH   ? "HardSwish"
                        : kind == ACTIVATION_HARD_SIGMOID ? "HardSigmoid"
                                                          : "Gelu";
  Node *node =
      graph_add_node(rewriter->graph, before,
                     (NodeSpec){op_type, .like = like, INPUTS(x), .opset = OPSET_WITH_ALL});
  if (is_swish || kind == ACTIVATION_HARD_SIGMOID) node_set_real(node, "alpha", activation.alpha);
  if (kind == ACTIVATION_GELU_TANH) node_set_string(node, "approximate", "tanh");
  return node;
}

static Status fuse_around_gate(Rewriter *rewriter, const Node *node, Activation gate) {
  // Every leaf of the argument that is not constant is x, so any path down leads to it.
  Value *x = node->inputs[0];
  for (int depth = 0;
       depth <= MOST_DEPTH && rewrite_fuses(rewriter, rewrite_fact(rewriter, x)->type); depth++) {
    Activation activation;
    Value *result = find_result(rewriter, node, gate, x, &activation);
    if (result)
      return rewrite_fuse(rewriter, result,
                          add_activation(rewriter, result->producer, node, x, activation));
    if (!is_polynomial_step(x->producer)) break;
    x = x->producer->inputs[value_constant(x->producer->inputs[0]) != NULL];
  }
  return OK;
}

Status fuse_activation_patterns(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph) {
    Activation gate = {ACTIVATION_NONE};
    if (node_is(node, "Erf") || rewrite_activation(rewriter, node, &gate))
      TRY(fuse_around_gate(rewriter, node, gate));
  }
  return OK;
}
