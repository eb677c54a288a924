// ConvInteger, QLinearConv, and the internal QuantizedConv, which may have the channels last on
// either side. ONNX Runtime's own QLinearConv may have them last on both.
#include "kernels/image/byte_images.h"
#include "kernels/image/planar.h"
#include "ops/image/window.h"
#include "ops/quantized/byte_operands.h"

typedef struct {
  QuantizedProduct product;
  WindowAttributes window;
} IntegerConvolution;

static Status parse_integer_convolution(ParseContext *ctx, void *state) {
  IntegerConvolution *op = state;
  parse_quantized_product(ctx, &op->product);
  parse_window(ctx, WINDOW_OF_CONVOLUTION, &op->window);
  if (!strcmp(ctx->node->domain, DOMAIN_MICROSOFT))
    op->window.input_channels_last = op->window.output_channels_last =
        parse_flag(ctx, "channels_last", false);
  if (!op->product.places.is_fused) return OK;
  op->window.input_channels_last = parse_flag(ctx, "input_channels_last", false);
  op->window.output_channels_last = parse_flag(ctx, "output_channels_last", false);
  return OK;
}

static Status infer_integer_convolution(InferContext *ctx, const void *state) {
  const IntegerConvolution *op = state;
  const QuantizedInputs *places = &op->product.places;
  ElementType type;
  TRY(check_quantized_inputs(ctx, places, TYPES_BYTE, &type));
  TRY(infer_convolution(ctx, &op->window, places->second, places->bias, type));
  TRY(check_column_parameters(ctx, places, ctx->inputs[places->second]->dims[0]));
  return check_fused_residual(ctx, places);
}

static void lanes_integer_convolution(Lanes *lanes, const void *state) {
  const IntegerConvolution *op = state;
  lanes_of_window(lanes, &op->window, op->product.places.second);
  for (int axis = 0; op->product.places.is_fused && axis < lanes->outputs[0]->rank; axis++)
    if (lanes->output_lanes[0][axis] != NO_LANE) lane_input(lanes, axis, FUSED_RESIDUAL, axis);
}

static WeightSource filter_weights(const Tensor *weights, int64_t groups) {
  const int64_t channels = weights->dims[1], taps = dims_product(weights->dims, 2, weights->rank);
  return (WeightSource){.type = OPERAND_INT8,
                        .data = weights->data,
                        .groups = groups,
                        .columns = weights->dims[0] / groups,
                        .channels = channels,
                        .taps = taps,
                        .column_stride = channels * taps,
                        .channel_stride = taps,
                        .is_signed = weights->type == TYPE_I8};
}

static Status prepare_integer_convolution(PrepareContext *ctx, void *state) {
  IntegerConvolution *op = state;
  const Tensor *weights = prepare_constant(ctx, op->product.places.second);
  if (!weights || !type_in(weights->type, TYPES_BYTE) || weights->rank < 3 || !weights->count ||
      weights->dims[0] % op->window.groups)
    return OK;
  const WeightSource source = filter_weights(weights, op->window.groups);
  prepare_integer_weights(ctx, &op->product, &source);
  return OK;
}

// Each image is `rows` by `columns` elements of this tensor's type.
static void transpose_like(Pool *pool, const Tensor *like, const void *from, void *to, int64_t rows,
                           int64_t columns) {
  if (type_in(like->type, TYPES_BYTE))
    transpose_bytes(pool, from, to, like->dims[0], rows, columns);
  else
    transpose_images(pool, from, to, like->dims[0], rows, columns);
}

static const void *with_channels_last(const RunContext *ctx, const Tensor *planar) {
  const ImageLayout layout = image_layout(planar, false);
  if (!planar->count || layout.channels == 1) return planar->data;
  void *pixels = NEW_BUFFER(ctx->scratch, uint8_t, tensor_bytes(planar));
  transpose_like(ctx->pool, planar, planar->data, pixels, layout.channels, layout.pixels);
  return pixels;
}

static Status run_integer_convolution(RunContext *ctx, const void *state) {
  const IntegerConvolution *op = state;
  const Tensor *output = ctx->outputs[0];
  const ImageLayout layout = image_layout(output, op->window.output_channels_last);
  IntegerProduct product = describe_product(ctx, &op->product, output, layout.channels);
  product.window = ctx->plan;
  product.rows = layout.batch * layout.pixels;
  if (!product.weights) {
    const WeightSource source =
        filter_weights(ctx->inputs[op->product.places.second], op->window.groups);
    product.weights = pack_for_one_run(ctx->pool, ctx->scratch, &source);
  }
  if (!op->window.input_channels_last) product.input = with_channels_last(ctx, ctx->inputs[0]);
  if (!op->window.output_channels_last) {
    product.result.data = NEW_BUFFER(ctx->scratch, uint8_t, tensor_bytes(output));
    if (product.result.residual)
      product.result.residual = with_channels_last(ctx, ctx->inputs[FUSED_RESIDUAL]);
    if (product.result.epilogue.residual)
      product.result.epilogue.residual = with_channels_last(ctx, ctx->inputs[FUSED_RESIDUAL]);
  }
  integer_multiply(ctx->pool, ctx->scratch, &product);
  if (!op->window.output_channels_last)
    transpose_like(ctx->pool, output, product.result.data, output->data, layout.pixels,
                   layout.channels);
  return OK;
}

#define CONVOLUTION                                                                                \
  .types = TYPES_BYTE, .compute = COMPUTE_WIDENED, .state_size = sizeof(IntegerConvolution),       \
  .parse = parse_integer_convolution, .infer = infer_integer_convolution,                          \
  .prepare = prepare_integer_convolution, .run = run_integer_convolution,                          \
  .lanes = lanes_integer_convolution

const Operator integer_convolution_operators[] = {
    {"ConvInteger", CONVOLUTION, .min_inputs = 2, .max_inputs = 4, .variant = &integer_inputs},
    {"QLinearConv", CONVOLUTION, .min_inputs = 8, .max_inputs = 9, .variant = &linear_inputs},
    {"QLinearConv", DOMAIN_MICROSOFT, CONVOLUTION, .min_inputs = 8, .max_inputs = 9,
     .variant = &linear_inputs},
    {"QuantizedConv", DOMAIN_INTERNAL, CONVOLUTION, .min_inputs = 2,
     .max_inputs = FUSED_INPUT_COUNT, .variant = &fused_inputs},
    {0},
};
