// Softmax and LogSoftmax.
#include "kernels/reduce/softmax.h"
#include "ops/core/operator.h"

typedef struct {
  int64_t axis;
  bool flattens; // Before opset 13, the axes from `axis` on count as one
  bool logarithm;
} Softmax;

static Status parse_softmax(ParseContext *ctx, void *state) {
  Softmax *op = state;
  op->flattens = ctx->opset < 13;
  op->axis = parse_axis(ctx);
  return OK;
}

static Status parse_log_softmax(ParseContext *ctx, void *state) {
  ((Softmax *)state)->logarithm = true;
  return parse_softmax(ctx, state);
}

static Status infer_softmax(InferContext *ctx, const void *state) {
  int axis;
  TRY(resolve_axis(((const Softmax *)state)->axis, ctx->inputs[0]->rank, &axis));
  return infer_same(ctx, state);
}

static void find_axes(const Softmax *op, int rank, int *begin, int *end) {
  *begin = (int)(op->axis < 0 ? op->axis + rank : op->axis);
  *end = op->flattens ? rank : *begin + 1;
}

static Status run_softmax(RunContext *ctx, const void *state) {
  const Softmax *op = state;
  const Tensor *input = ctx->inputs[0];
  void *output = ctx->outputs[0]->data;
  int begin, end;
  find_axes(op, input->rank, &begin, &end);
  int64_t outer = dims_product(input->dims, 0, begin),
          count = dims_product(input->dims, begin, end);
  int64_t inner = dims_product(input->dims, end, input->rank);
  if (input->type == TYPE_F32)
    softmax(ctx->pool, input->data, output, outer, count, inner, op->logarithm);
  else
    softmax_doubles(ctx->pool, input->data, output, outer, count, inner, op->logarithm);
  return OK;
}

static void softmax_lanes(Lanes *lanes, const void *state) {
  int rank = lanes->inputs[0]->rank, begin, end;
  find_axes(state, rank, &begin, &end);
  for (int axis = 0; axis < rank; axis++)
    if (axis < begin || axis >= end) lane_through(lanes, axis);
}

#define SOFTMAX                                                                                    \
  .min_inputs = 1, .types = TYPES_FLOAT, .compute = COMPUTE_WIDENED, .in_place = INPUT_BIT(0),     \
  .state_size = sizeof(Softmax), .infer = infer_softmax, .run = run_softmax,                       \
  .lanes = softmax_lanes
#define FLATTENING .until = 12, SOFTMAX, .axes = AXES_ONWARD, .default_axis = 1
#define ALONG_AXIS .since = 13, SOFTMAX, .axes = AXES_ONE, .default_axis = -1

const Operator softmax_operators[] = {
    {"Softmax", FLATTENING, .parse = parse_softmax, .arithmetic = DOES_SQUASH},
    {"Softmax", ALONG_AXIS, .parse = parse_softmax, .arithmetic = DOES_SQUASH},
    {"LogSoftmax", FLATTENING, .parse = parse_log_softmax},
    {"LogSoftmax", ALONG_AXIS, .parse = parse_log_softmax},
    {0},
};
