// LinearRegressor and LinearClassifier.
#include <inttypes.h>

#include "kernels/matmul/gemm.h"
#include "ops/ml/common.h"
#include "tensor/convert.h"

typedef struct {
  int64_t features, targets;
  MatrixView weights;
  const Packed *packed;    // Or NULL
  const float *intercepts; // Or NULL
  PostTransform transform;
  const Tensor *labels; // NULL for a regressor
} Linear;

static Status parse_weights(ParseContext *ctx, Linear *op) {
  const Reals weights = parse_reals(ctx, "coefficients");
  const Reals intercepts = parse_reals(ctx, "intercepts");
  if (weights.count == 0 || weights.count % op->targets)
    return fail(INVALID_MODEL,
                "%" PRId64 " coefficients cannot be shared among %" PRId64 " targets",
                weights.count, op->targets);
  if (intercepts.count) TRY(require_entries("intercepts", intercepts.count, op->targets));
  op->features = weights.count / op->targets;
  op->weights = (MatrixView){weights.items, 1, op->features};
  op->intercepts = intercepts.count ? intercepts.items : NULL;
  op->transform = parse_post_transform(ctx);
  return OK;
}

static Status parse_linear_regressor(ParseContext *ctx, void *state) {
  Linear *op = state;
  op->targets = parse_bounded(ctx, "targets", 1, 1, INT32_MAX);
  return parse_weights(ctx, op);
}

// Two classes may share one row of weights, which scores the second against the first.
static Status parse_linear_classifier(ParseContext *ctx, void *state) {
  Linear *op = state;
  TRY(parse_labels(ctx, "classlabels_ints", "classlabels_strings", &op->labels));
  parse_ignore(ctx, "multi_class"); // How it was trained; post_transform says how it scores
  const bool is_binary = op->labels->count == 2 && parse_reals(ctx, "intercepts").count == 1;
  op->targets = is_binary ? 1 : op->labels->count;
  return parse_weights(ctx, op);
}

static Status infer_linear(InferContext *ctx, const void *state) {
  const Linear *op = state;
  Dim rows, features;
  TRY(infer_feature_rows(ctx, &rows, &features));
  if (op->labels)
    infer_classes(ctx, op->labels, rows, op->labels->count);
  else
    infer_scores(ctx, 0, TYPE_F32, rows, op->targets);
  return require_equal(ctx, features, dim_of(op->features),
                       "the numbers of features and of coefficients for each target");
}

static Status prepare_linear(PrepareContext *ctx, void *state) {
  Linear *op = state;
  const WeightSource source = matrix_source(OPERAND_F32, op->weights, op->features, op->targets);
  Packed *packed = NEW(ctx->arena, Packed);
  *packed =
      pack_weights(&(Packer){.arena = ctx->arena, .scratch = ctx->scratch, .lasts = true}, &source);
  op->packed = packed;
  return OK;
}

static Status run_linear(RunContext *ctx, const void *state) {
  const Linear *op = state;
  const int64_t rows = feature_rows(ctx->inputs[0]);
  const bool is_plain = !op->labels && op->transform == POST_NONE;
  const Gemm product = {
      .rows = rows,
      .columns = op->targets,
      .depth = op->features,
      .a = {tensor_as(ctx->scratch, ctx->inputs[0], TYPE_F32)->data, op->features, 1},
      .weights = op->packed,
      .b = op->weights,
      .scale = 1,
      .c = is_plain ? ctx->outputs[0]->data : NEW_BUFFER(ctx->scratch, float, rows * op->targets),
      .c_stride = op->targets,
      .epilogue.bias = op->intercepts,
  };
  gemm(ctx->pool, ctx->scratch, &product);
  if (is_plain) return OK;

  const int64_t columns = op->labels ? op->labels->count : op->targets;
  double *scores = NEW_BUFFER(ctx->scratch, double, columns);
  for (int64_t row = 0; row < rows; row++) {
    for (int64_t i = 0; i < op->targets; i++)
      scores[columns - op->targets + i] = ((const float *)product.c)[row * op->targets + i];
    if (columns > op->targets) scores[0] = -scores[1];
    if (op->labels) write_label(op->labels, best_score(scores, columns), ctx->outputs[0], row);
    write_scores(op->transform, scores, run_output(ctx, op->labels != NULL), row);
  }
  return OK;
}

#define LINEAR                                                                                     \
  .min_inputs = 1, .types = TYPES_FEATURE, .state_size = sizeof(Linear), .infer = infer_linear,    \
  .prepare = prepare_linear, .run = run_linear, .lanes = lanes_feature_rows

const Operator ml_linear_operators[] = {
    {"LinearRegressor", ML_DOMAIN, LINEAR, .parse = parse_linear_regressor},
    {"LinearClassifier", ML_DOMAIN, LINEAR, .max_outputs = 2, .parse = parse_linear_classifier},
    {0},
};
