// The internal operator Activation, and the attributes that it shares with other fused operators.
#include "ops/elementwise/fused_activation.h"

#include <string.h>

#include "graph/edit.h"
#include "ops/core/operator.h"

enum { TASK_ELEMENTS = 8192 };

Activation node_activation(const Node *node) {
  return (Activation){(ActivationKind)node_integer(node, "activation", ACTIVATION_NONE),
                      node_real(node, "activation_alpha", 0),
                      node_real(node, "activation_beta", 0)};
}

double likely_zeros(const Value *value) {
  enum { FURTHEST = 4, RESIDUAL = 3 };
  static const char *const carriers[] = {"Concat", "Flatten", "MaxPool", "Reshape", "Transpose"};
  for (int distance = 0; distance < FURTHEST && value && value->producer; distance++) {
    const Node *node = value->producer;
    const Activation activation = node_activation(node);
    if (node_is(node, "Relu") || activation.kind == ACTIVATION_RELU ||
        (activation.kind == ACTIVATION_CLIP && activation.alpha == 0))
      return distance > 0 || node_input(node, RESIDUAL) ? 0.3
                                                        : 0.5; // Maxima and residuals fill some
    value = NULL;
    for (int i = 0; i < COUNT_OF(carriers); i++)
      if (strcmp(node->op_type, carriers[i]) == 0) value = node_input(node, 0);
  }
  return 0;
}

Activation parse_activation(ParseContext *ctx) { return node_activation(ctx->node); }

void node_set_activation(Node *node, Activation activation) {
  node_set_integer(node, "activation", activation.kind);
  node_set_real(node, "activation_alpha", activation.alpha);
  node_set_real(node, "activation_beta", activation.beta);
}

static Status parse(ParseContext *ctx, void *state) {
  *(Activation *)state = parse_activation(ctx);
  return OK;
}

typedef struct {
  const Activation *activation;
  const float *from;
  float *to;
} Job;

static void activate_range(void *context, int64_t begin, int64_t end, int worker) {
  const Job *job = context;
  activate(job->activation, job->from + begin, job->to + begin, end - begin);
}

static Status run(RunContext *ctx, const void *state) {
  Job job = {state, ctx->inputs[0]->data, ctx->outputs[0]->data};
  pool_run_ranges(ctx->pool, ctx->outputs[0]->count, TASK_ELEMENTS, activate_range, &job);
  return OK;
}

const Operator fused_activation_operators[] = {
    {"Activation", DOMAIN_INTERNAL, .min_inputs = 1, .types = TYPE_BIT(TYPE_F32) | TYPES_HALF,
     .flags = OP_ELEMENTWISE, .compute = COMPUTE_WIDENED, .in_place = INPUT_BIT(0),
     .state_size = sizeof(Activation), .parse = parse, .infer = infer_same, .run = run,
     .lanes = lanes_elementwise},
    {0},
};
