// The internal operator PrologueConv: a Conv with its channels last, of an input that it first
// concatenates along the channels, scales and activates. The parts of that input are input 0 and
// those from PROLOGUE_PARTS on. The pass that makes it has checked the types, ranks and channels.
#include "kernels/conv/prologue.h"

#include "ops/conv/convolution.h"
#include "ops/elementwise/fused_activation.h"
#include "ops/movement/copy.h"
#include "ops/movement/operands.h"

typedef struct {
  Conv conv;
  Activation activation;
} PrologueConv;

static Status parse(ParseContext *ctx, void *state) {
  PrologueConv *op = state;
  conv_parse_channels_last(ctx, &op->conv);
  op->conv.residual_last = parse_flag(ctx, "residual_last", false);
  op->activation =
      (Activation){(ActivationKind)parse_integer(ctx, "input_activation", 0),
                   parse_real(ctx, "input_alpha", 0), parse_real(ctx, "input_beta", 0)};
  return OK;
}

static Status infer(InferContext *ctx, const void *state) {
  const PrologueConv *op = state;
  const Fact *const *inputs = ctx->inputs;
  Fact joined = *inputs[0];
  const int last = joined.rank - 1;
  joined.dims = arena_copy(ctx->arena, joined.dims, joined.rank * sizeof(Dim));
  for (int part = PROLOGUE_PARTS; part < ctx->input_count; part++) {
    joined.dims[last] = dim_add(joined.dims[last], inputs[part]->dims[last]);
    for (int axis = 0; axis < last; axis++) {
      TRY(require_equal_axis(ctx, 0, axis, part, axis));
      joined.dims[axis] = dim_merge(joined.dims[axis], inputs[part]->dims[axis]);
    }
  }
  ctx->inputs = (const Fact *[]){&joined, inputs[CONV_WEIGHTS], infer_input(ctx, CONV_BIAS)};
  const Status status = infer_convolution(ctx, &op->conv.window, CONV_WEIGHTS, CONV_BIAS, TYPE_F32);
  ctx->inputs = inputs;
  TRY(status);
  return require_shape(ctx, CONV_RESIDUAL, ctx->outputs[0].rank, ctx->outputs[0].dims);
}

static Status prepare(PrepareContext *ctx, void *state) {
  conv_prepare(ctx, &((PrologueConv *)state)->conv, ctx->facts ? ctx->facts[0] : NULL);
  return OK;
}

// In place if its pixels are evenly spaced, as in some channels of a wider image.
static ChannelPart part_of(RunContext *ctx, int index) {
  const Tensor *part = ctx->inputs[index];
  const int64_t channels = part->dims[part->rank - 1];
  int64_t strides[MAX_RANK];
  run_strides(ctx, index, strides);
  StridedCopy pixels;
  copy_begin(&pixels, 0, 0);
  for (int axis = 0; axis < part->rank - 1; axis++)
    copy_add_source_axis(&pixels, part->dims[axis], strides[axis]);
  if (pixels.rank == 1 && strides[part->rank - 1] == 1)
    return (ChannelPart){part->data, channels, pixels.axes[0].from};
  return (ChannelPart){dense_input(ctx, index)->data, channels, channels};
}

static Status run(RunContext *ctx, const void *state) {
  const PrologueConv *op = state;
  const Convolution job = conv_job(ctx, &op->conv);
  const int count = 1 + (int)max_i64(ctx->input_count - PROLOGUE_PARTS, 0);
  ChannelPart *parts = NEW_BUFFER(ctx->scratch, ChannelPart, count);
  for (int i = 0; i < count; i++)
    parts[i] = part_of(ctx, i ? PROLOGUE_PARTS + i - 1 : 0);
  Prologue prologue = {.parts = parts, .part_count = count, .activation = op->activation};
  const Tensor *scaling = run_input(ctx, PROLOGUE_SCALING);
  if (scaling) {
    prologue.scaling = scaling->data;
    prologue.scaling_stride = scaling->dims[0] > 1 ? scaling->count / scaling->dims[0] : 0;
  }
  return convolve_with_prologue(ctx->pool, ctx->scratch, &job, &prologue);
}

static void prologue_lanes(Lanes *lanes, const void *state) {
  lanes_of_window(lanes, &((const PrologueConv *)state)->conv.window, CONV_WEIGHTS);
  lane_input(lanes, 0, PROLOGUE_SCALING, 0);
  for (int axis = 0; axis < lanes->outputs[0]->rank; axis++) {
    if (lanes->output_lanes[0][axis] == NO_LANE) continue;
    lane_input(lanes, axis, CONV_RESIDUAL, axis);
    for (int part = PROLOGUE_PARTS; part < lanes->input_count; part++)
      lane_input(lanes, axis, part, axis);
  }
}

const Operator prologue_operators[] = {
    {"PrologueConv", DOMAIN_INTERNAL, .min_inputs = 2,
     .max_inputs = PROLOGUE_PARTS + MOST_PROLOGUE_PARTS - 1,
     .strided_inputs = INPUT_BIT(0) | ~(INPUT_BIT(PROLOGUE_PARTS) - 1),
     .weights = INPUT_BIT(CONV_WEIGHTS) | INPUT_BIT(CONV_BIAS), .state_size = sizeof(PrologueConv),
     .parse = parse, .infer = infer, .prepare = prepare, .run = run, .lanes = prologue_lanes},
    {0},
};
