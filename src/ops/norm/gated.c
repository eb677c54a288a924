// ONNX Runtime's GatedRMSNorm and GatedAdd, which end the blocks of linear attention and of
// experts.
#include <math.h>

#include "kernels/elementwise/gating.h"
#include "kernels/reduce/normalize.h"
#include "ops/attention/heads.h"

enum { SCALE = 1, ADDEND = 1, GATE, GATE_WEIGHT };
enum { TASK_FLOATS = 8192, CACHED_FLOATS = 2048 };

typedef struct {
  Gating gating;
  float epsilon;
} GatedNorm;

static Status parse_gated_norm(ParseContext *ctx, void *state) {
  const bool is_sigmoid = parse_choice(ctx, "activation", "sigmoid silu swish", 1) == 0;
  *(GatedNorm *)state = (GatedNorm){
      {.activation = {is_sigmoid ? ACTIVATION_SIGMOID : ACTIVATION_SILU}, .limit = INFINITY},
      parse_real(ctx, "epsilon", 1e-5f)};
  return OK;
}

static Status infer_gated_norm(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0];
  TRY(require_same_types(ctx, ALL_INPUTS, 0));
  TRY(require_rank(ctx, 0, 1, MAX_RANK));
  TRY(require_rank(ctx, SCALE, 1, 1));
  TRY(require_shape(ctx, GATE, input->rank, input->dims));
  const Dim width = input->dims[input->rank - 1], size = ctx->inputs[SCALE]->dims[0];
  if (dim_is_integer(width) && dim_is_integer(size) && (!size.value || width.value % size.value))
    return fail(RUN_FAILED, "the last axis has size %lld; expected a multiple of the scale's %lld",
                (long long)width.value, (long long)size.value);
  return infer_same(ctx, NULL);
}

typedef struct {
  RowNormalization norm;
  const Gating *gating;
  const float *gates;
} GatedNormJob;

static void normalize_and_gate(void *context, int64_t begin, int64_t end, int worker) {
  const GatedNormJob *job = context;
  const int64_t size = job->norm.columns, step = ceil_div(CACHED_FLOATS, size);
  for (int64_t row = begin; row < end; row += step) {
    const int64_t rows = min_i64(step, end - row);
    float *results = job->norm.output + row * size;
    normalize_kernels()->rows(&job->norm, row, row + rows);
    gating_kernels()->gate(job->gating, job->gates + row * size, results, results, rows * size);
  }
}

static Status run_gated_norm(RunContext *ctx, const void *state) {
  const GatedNorm *op = state;
  const int64_t size = ctx->inputs[SCALE]->count;
  GatedNormJob job = {{.rows = ctx->inputs[0]->count / size,
                       .columns = size,
                       .input = ctx->inputs[0]->data,
                       .scale = ctx->inputs[SCALE]->data,
                       .epsilon = op->epsilon,
                       .root_mean_square = true,
                       .output = ctx->outputs[0]->data},
                      &op->gating,
                      ctx->inputs[GATE]->data};
  pool_run_ranges(ctx->pool, job.norm.rows, ceil_div(TASK_FLOATS, size), normalize_and_gate, &job);
  return OK;
}

static Status parse_gated_add(ParseContext *ctx, void *state) {
  return node_input(ctx->node, GATE_WEIGHT) ? fail(UNSUPPORTED, "gate_weight is not supported")
                                            : OK;
}

static Status infer_gated_add(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0];
  TRY(require_same_types(ctx, ALL_INPUTS, 0));
  TRY(require_rank(ctx, 0, 1, MAX_RANK));
  TRY(require_shape(ctx, ADDEND, input->rank, input->dims));
  Dim rows[MAX_RANK];
  for (int axis = 0; axis < input->rank; axis++)
    rows[axis] = axis < input->rank - 1 ? input->dims[axis] : dim_of(1);
  TRY(require_shape(ctx, GATE, input->rank, rows));
  return infer_same(ctx, NULL);
}

static void add_rows(void *context, int64_t begin, int64_t end, int worker) {
  const RunContext *ctx = context;
  const int64_t size = ctx->inputs[0]->dims[ctx->inputs[0]->rank - 1];
  const float *bases = ctx->inputs[0]->data, *values = ctx->inputs[ADDEND]->data,
              *gates = ctx->inputs[GATE]->data;
  for (int64_t row = begin; row < end; row++)
    gating_kernels()->add_scaled(bases + row * size, values + row * size, gates[row],
                                 (float *)ctx->outputs[0]->data + row * size, size);
}

static Status run_gated_add(RunContext *ctx, const void *state) {
  const int64_t rows = ctx->inputs[GATE]->count;
  pool_run_ranges(ctx->pool, rows, ceil_div(4 * TASK_FLOATS, ctx->inputs[0]->count / rows),
                  add_rows, ctx);
  return OK;
}

static void lanes_rows(Lanes *lanes, const void *state) {
  for (int axis = 0; axis < lanes->inputs[0]->rank - 1; axis++)
    lane_broadcast(lanes, axis);
}

#define GATED                                                                                      \
  .min_inputs = 3, .types = TYPES_SINGLE, .compute = COMPUTE_WIDENED, .lanes = lanes_rows

const Operator gated_operators[] = {
    {"GatedRMSNorm", DOMAIN_MICROSOFT, GATED, .state_size = sizeof(GatedNorm),
     .parse = parse_gated_norm, .infer = infer_gated_norm, .run = run_gated_norm},
    {"GatedAdd", DOMAIN_MICROSOFT, GATED, .max_inputs = 4,
     .in_place = INPUT_BIT(0) | INPUT_BIT(ADDEND), .parse = parse_gated_add,
     .infer = infer_gated_add, .run = run_gated_add},
    {0},
};
