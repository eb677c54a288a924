// The internal operator DepthwiseBlock: a depthwise convolution on images with their channels last.
// It may first expand its input by a pointwise convolution, and may give each channel's mean as a
// second output. The pass that makes it has checked the weights, which are constant floats.
#include "kernels/matmul/gemm.h"
#include "ops/conv/convolution.h"
#include "ops/elementwise/fused_activation.h"

#include <math.h>

typedef struct {
  Conv conv;
  Expansion expansion;
} Block;

static Status parse(ParseContext *ctx, void *state) {
  Block *block = state;
  conv_parse_channels_last(ctx, &block->conv);
  block->expansion.activation =
      (Activation){(ActivationKind)parse_integer(ctx, "expansion_activation", 0),
                   parse_real(ctx, "expansion_alpha", 0), parse_real(ctx, "expansion_beta", 0)};
  return OK;
}

static Status infer(InferContext *ctx, const void *state) {
  const Block *block = state;
  const Fact *const *inputs = ctx->inputs, *weights = infer_input(ctx, BLOCK_EXPANSION_WEIGHTS);
  const int rank = inputs[CONV_WEIGHTS]->rank;
  TRY(require_rank(ctx, 0, rank, rank));
  Fact expanded = *inputs[0];
  expanded.dims = arena_copy(ctx->arena, expanded.dims, rank * sizeof(Dim));
  if (weights) {
    TRY(require_equal(ctx, expanded.dims[rank - 1], weights->dims[1],
                      "the channels of the input and of the weights"));
    expanded.dims[rank - 1] = weights->dims[0];
  }
  ctx->inputs = (const Fact *[]){&expanded, inputs[CONV_WEIGHTS]};
  const Status status = infer_convolution(ctx, &block->conv.window, CONV_WEIGHTS, -1, TYPE_F32);
  ctx->inputs = inputs;
  TRY(status);
  Fact *means = infer_output(ctx, 1, TYPE_F32, rank);
  for (int axis = 0; axis < rank; axis++)
    means->dims[axis] = axis == 0 || axis == rank - 1 ? ctx->outputs[0].dims[axis] : dim_of(1);
  return OK;
}

static WeightSource expansion_weights(const Tensor *weights) {
  WeightSource source =
      matrix_source(float_operand(weights->type), (MatrixView){weights->data, 1, weights->dims[1]},
                    weights->dims[1], weights->dims[0]);
  source.needs_floats = true;
  return source;
}

static Status prepare(PrepareContext *ctx, void *state) {
  Block *block = state;
  conv_prepare(ctx, &block->conv, NULL);
  const Tensor *weights = prepare_constant(ctx, BLOCK_EXPANSION_WEIGHTS);
  if (!weights) return OK;
  const WeightSource source = expansion_weights(weights);
  block->expansion.weights = prepare_matrix(ctx, BLOCK_EXPANSION_WEIGHTS, &source)->parts[0];
  return OK;
}

static Status run(RunContext *ctx, const void *state) {
  const Block *block = state;
  Convolution job = conv_job(ctx, &block->conv);
  const Tensor *weights = run_input(ctx, BLOCK_EXPANSION_WEIGHTS),
               *bias = run_input(ctx, BLOCK_EXPANSION_BIAS);
  Expansion expansion = block->expansion;
  if (weights) {
    const WeightSource source = expansion_weights(weights);
    if (!expansion.weights)
      expansion.weights = pack_for_one_run(ctx->pool, ctx->scratch, &source)->parts[0];
    expansion.channels = weights->dims[1];
    expansion.bias = bias ? bias->data : NULL;
    job.expansion = &expansion;
  }
  if (run_output(ctx, 1)) job.means = ctx->outputs[1]->data;
  if (ctx->outputs[0]->count > 0) {
    convolve(ctx->pool, ctx->scratch, &job);
    return OK;
  }
  for (int64_t i = 0; i < ctx->outputs[1]->count; i++)
    job.means[i] = NAN;
  return OK;
}

const Operator depthwise_block_operators[] = {
    {"DepthwiseBlock", DOMAIN_INTERNAL, .min_inputs = 2, .max_inputs = BLOCK_EXPANSION_BIAS + 1,
     .max_outputs = 2, .types = TYPE_BIT(TYPE_F32), .state_size = sizeof(Block), .parse = parse,
     .weights = INPUT_BIT(CONV_WEIGHTS) | INPUT_BIT(CONV_BIAS) |
                INPUT_BIT(BLOCK_EXPANSION_WEIGHTS) | INPUT_BIT(BLOCK_EXPANSION_BIAS),
     .infer = infer, .prepare = prepare, .run = run, .lanes = lanes_leading},
    {0},
};
