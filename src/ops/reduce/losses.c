// NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss.
#include "kernels/reduce/softmax.h"
#include "ops/core/operator.h"
#include "ops/reduce/fold.h"
#include "tensor/convert.h"

#include <inttypes.h>

typedef struct {
  enum { LOSS_EACH, LOSS_SUM, LOSS_MEAN } reduction;
  bool ignores;
  int64_t ignored;
} Loss;

static Status parse_loss(ParseContext *ctx, void *state) {
  *(Loss *)state = (Loss){parse_choice(ctx, "reduction", "none sum mean", LOSS_MEAN),
                          parse_has(ctx, "ignore_index"), parse_integer(ctx, "ignore_index", 0)};
  return OK;
}

static Status infer_loss(InferContext *ctx, const void *state) {
  const Fact *scores = ctx->inputs[0];
  TRY(require_rank(ctx, 0, 2, MAX_RANK));
  Dim samples[MAX_RANK];
  for (int axis = 0; axis < scores->rank - 1; axis++)
    samples[axis] = scores->dims[axis + (axis > 0)];
  TRY(require_type(ctx, 1, TYPES_INDEX));
  TRY(require_shape(ctx, 1, scores->rank - 1, samples));
  TRY(require_same_type(ctx, 2, 0));
  TRY(require_shape(ctx, 2, 1, &scores->dims[1]));
  Fact *loss = infer_output(ctx, 0, scores->type,
                            ((const Loss *)state)->reduction == LOSS_EACH ? scores->rank - 1 : 0);
  for (int axis = 0; axis < loss->rank; axis++)
    loss->dims[axis] = samples[axis];
  infer_output_like(ctx, 1, scores->type, scores);
  return OK;
}

static void lanes_loss(Lanes *lanes, const void *state) {
  if (((const Loss *)state)->reduction != LOSS_EACH) return;
  for (int axis = 0; axis < lanes->inputs[1]->rank; axis++) {
    lane_input(lanes, axis, 0, axis + (axis > 0));
    lane_input(lanes, axis, 1, axis);
    lane_output(lanes, axis, 0, axis);
    lane_output(lanes, axis, 1, axis + (axis > 0));
  }
}

static Status compute_loss(RunContext *ctx, const Loss *op, const Tensor *logarithms) {
  const Tensor *labels = ctx->inputs[1], *weights = run_input(ctx, 2);
  Tensor *output = ctx->outputs[0];
  AxisSplit shape = split_at_axes(logarithms, 1, 2);
  double total = 0, total_weight = 0;
  for (int64_t i = 0; i < labels->count; i++) {
    int64_t label = tensor_integer_at(labels, i);
    double loss = 0;
    if (!op->ignores || label != op->ignored) {
      if (label < 0 || label >= shape.count)
        return fail(INVALID_ARGUMENT,
                    "label %" PRId64 " is out of range: there are %" PRId64 " classes", label,
                    shape.count);
      double weight = weights ? tensor_real_at(weights, label) : 1;
      loss = -weight *
             tensor_real_at(logarithms, (i / shape.inner * shape.count + label) * shape.inner +
                                            i % shape.inner);
      total += loss;
      total_weight += weight;
    }
    if (op->reduction == LOSS_EACH)
      convert_elements(TYPE_F64, &loss, 0, output->type, output->data, i, 1);
  }
  if (op->reduction == LOSS_MEAN) total /= total_weight;
  if (op->reduction != LOSS_EACH)
    convert_elements(TYPE_F64, &total, 0, output->type, output->data, 0, 1);
  return OK;
}

static Status run_likelihood(RunContext *ctx, const void *state) {
  return compute_loss(ctx, state, ctx->inputs[0]);
}

static Status run_cross_entropy(RunContext *ctx, const void *state) {
  const Tensor *scores = ctx->inputs[0];
  Tensor *logarithms = run_output(ctx, 1);
  if (!logarithms) logarithms = tensor_new(ctx->scratch, scores->type, scores->rank, scores->dims);
  AxisSplit shape = split_at_axes(scores, 1, 2);
  if (scores->type == TYPE_F32)
    softmax(ctx->pool, scores->data, logarithms->data, shape.outer, shape.count, shape.inner, true);
  else
    softmax_doubles(ctx->pool, scores->data, logarithms->data, shape.outer, shape.count,
                    shape.inner, true);
  return ctx->outputs[0] ? compute_loss(ctx, state, logarithms) : OK;
}

#define LOSS                                                                                       \
  .min_inputs = 2, .max_inputs = 3, .types = TYPES_FLOAT, .state_size = sizeof(Loss),              \
  .parse = parse_loss, .infer = infer_loss, .lanes = lanes_loss

const Operator loss_operators[] = {
    {"NegativeLogLikelihoodLoss", LOSS, .run = run_likelihood},
    {"SoftmaxCrossEntropyLoss", LOSS, .max_outputs = 2, .compute = COMPUTE_WIDENED,
     .run = run_cross_entropy},
    {0},
};
