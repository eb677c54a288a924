// One step of Adagrad, Adam or Momentum. After the rate and the step's number, the inputs are the
// tensors, their gradients, and one or two groups of accumulators. All but gradients come out anew.
#include "ops/core/operator.h"
#include "tensor/convert.h"

#include <math.h>

#define DOMAIN_TRAINING "ai.onnx.preview.training"

typedef enum { ADAGRAD, ADAM, MOMENTUM } Method;

typedef struct {
  Method method;
  int groups, tensors; // Of inputs, and in each group
  double alpha, beta, epsilon, decay, regularization, shrinking;
  bool nesterov;
} Optimizer;

static Status parse_optimizer(ParseContext *ctx, void *state) {
  Optimizer *op = state;
  op->method = *(const Method *)ctx->variant;
  static const char *const required[] = {"alpha", "beta", "mode", "norm_coefficient"};
  for (int i = 0; op->method == MOMENTUM && i < COUNT_OF(required); i++)
    parse_require(ctx, required[i]);
  op->regularization = parse_real(ctx, "norm_coefficient", 0);
  if (op->method != ADAGRAD) {
    op->alpha = parse_real(ctx, "alpha", 0.9f);
    op->beta = parse_real(ctx, "beta", 0.999f);
  }
  if (op->method != MOMENTUM) op->epsilon = parse_real(ctx, "epsilon", 1e-6f);
  if (op->method == ADAGRAD) op->decay = parse_real(ctx, "decay_factor", 0);
  if (op->method == ADAM) op->shrinking = parse_real(ctx, "norm_coefficient_post", 0);
  if (op->method == MOMENTUM) op->nesterov = parse_choice(ctx, "mode", "standard nesterov", 0);
  op->groups = op->method == ADAM ? 4 : 3;
  op->tensors = (ctx->node->input_count - 2) / op->groups;
  if (ctx->node->input_count != 2 + op->groups * op->tensors ||
      ctx->node->output_count != (op->groups - 1) * op->tensors)
    return fail(INVALID_MODEL,
                "there are %d inputs and %d outputs, but n tensors need 2 + %dn and %dn",
                ctx->node->input_count, ctx->node->output_count, op->groups, op->groups - 1);
  return OK;
}

static Status infer_optimizer(InferContext *ctx, const void *state) {
  const Optimizer *op = state;
  TRY(require_type(ctx, 1, TYPE_BIT(TYPE_I64)));
  TRY(require_scalar(ctx, 0));
  TRY(require_scalar(ctx, 1));
  for (int i = 0; i < op->groups * op->tensors; i++) {
    const Fact *tensor = ctx->inputs[2 + i % op->tensors];
    TRY(require_type(ctx, 2 + i, TYPES_FLOAT));
    TRY(require_shape(ctx, 2 + i, tensor->rank, tensor->dims));
    if (i < ctx->output_count)
      infer_output_like(ctx, i, ctx->inputs[2 + i + (i < op->tensors ? 0 : op->tensors)]->type,
                        tensor);
  }
  return OK;
}

// `values` holds an element of the tensor and of its accumulators.
static void update(const Optimizer *op, double rate, bool is_first, double gradient,
                   double *values) {
  gradient += op->regularization * values[0];
  if (op->method == ADAGRAD) {
    values[1] += gradient * gradient;
    values[0] -= rate * gradient / (sqrt(values[1]) + op->epsilon);
  } else if (op->method == ADAM) {
    values[1] = op->alpha * values[1] + (1 - op->alpha) * gradient;
    values[2] = op->beta * values[2] + (1 - op->beta) * gradient * gradient;
    values[0] =
        (1 - op->shrinking) * (values[0] - rate * values[1] / (sqrt(values[2]) + op->epsilon));
  } else {
    values[1] = op->alpha * values[1] + (is_first ? 1 : op->beta) * gradient;
    values[0] -= rate * (op->nesterov ? gradient + op->alpha * values[1] : values[1]);
  }
}

static Status run_optimizer(RunContext *ctx, const void *state) {
  const Optimizer *op = state;
  double rate = tensor_real_at(ctx->inputs[0], 0), step = tensor_real_at(ctx->inputs[1], 0);
  if (op->method == ADAGRAD) rate /= 1 + step * op->decay;
  if (op->method == ADAM && step > 0)
    rate *= sqrt(1 - pow(op->beta, step)) / (1 - pow(op->alpha, step));
  for (int t = 0; t < op->tensors; t++) {
    const Tensor *const *inputs = ctx->inputs + 2 + t;
    for (int64_t i = 0; i < inputs[0]->count; i++) {
      double values[3] = {0};
      for (int k = 0; k < op->groups - 1; k++)
        values[k] = ((const double *)inputs[(k + (k > 0)) * op->tensors]->data)[i];
      update(op, rate, step <= 0, ((const double *)inputs[op->tensors]->data)[i], values);
      for (int k = 0; k < op->groups - 1; k++)
        if (ctx->outputs[k * op->tensors + t])
          ((double *)ctx->outputs[k * op->tensors + t]->data)[i] = values[k];
    }
  }
  return OK;
}

#define OPTIMIZER(method)                                                                          \
  DOMAIN_TRAINING, .min_inputs = 5, .max_inputs = VARIADIC, .max_outputs = VARIADIC,               \
                   .types = TYPES_FLOAT, .compute = COMPUTE_DOUBLE,                                \
                   .variant = &(const Method){method}, .state_size = sizeof(Optimizer),            \
                   .parse = parse_optimizer, .infer = infer_optimizer, .run = run_optimizer

const Operator training_operators[] = {
    {"Adagrad", OPTIMIZER(ADAGRAD)},
    {"Adam", OPTIMIZER(ADAM)},
    {"Momentum", OPTIMIZER(MOMENTUM)},
    {0},
};
