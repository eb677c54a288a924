// ONNX Runtime's QLinearAveragePool and QLinearGlobalAveragePool.
#include "kernels/image/byte_images.h"
#include "ops/image/window.h"
#include "ops/quantized/byte_operands.h"

typedef struct {
  WindowAttributes window;
  PoolKind kind;
  bool is_global;
} ByteAverage;

static Status parse_byte_average(ParseContext *ctx, void *state) {
  ByteAverage *op = state;
  op->is_global = strcmp(ctx->node->op_type, "QLinearGlobalAveragePool") == 0;
  op->window.input_channels_last = op->window.output_channels_last =
      parse_flag(ctx, "channels_last", false);
  const bool counts_padding = !op->is_global && parse_flag(ctx, "count_include_pad", false);
  op->kind = counts_padding ? POOL_PADDED_AVERAGE : POOL_AVERAGE;
  if (op->is_global) return OK;
  parse_require(ctx, "kernel_shape");
  parse_window(ctx, WINDOW_OF_POOLING, &op->window);
  return OK;
}

static Status infer_byte_average(InferContext *ctx, const void *state) {
  const ByteAverage *op = state;
  const Fact *input = ctx->inputs[0];
  TRY(require_rank(ctx, 0, 3, MAX_RANK));
  TRY(check_byte_format(ctx, 1, TYPE_BIT(input->type)));
  TRY(check_byte_format(ctx, 3, TYPES_BYTE));
  const int first = first_spatial_axis(op->window.input_channels_last), rank = input->rank - 2;
  Fact *output = infer_output(ctx, 0, ctx->inputs[infer_input(ctx, 4) ? 4 : 0]->type, input->rank);
  memcpy(output->dims, input->dims, input->rank * sizeof(Dim));
  if (!op->is_global)
    return infer_window(ctx, &op->window, rank, input->dims + first, NULL, output->dims + first);
  for (int axis = first; axis < first + rank; axis++)
    output->dims[axis] = dim_of(1);
  return OK;
}

static void lanes_byte_average(Lanes *lanes, const void *state) {
  const ByteAverage *op = state;
  lane_through(lanes, 0);
  lane_through(lanes, channel_axis(lanes->inputs[0]->rank, op->window.input_channels_last));
  if (!op->is_global) lanes_of_window(lanes, &op->window, -1);
}

static Status run_byte_average(RunContext *ctx, const void *state) {
  const ByteAverage *op = state;
  const Tensor *input = ctx->inputs[0], *output = ctx->outputs[0];
  const ImageLayout layout = image_layout(input, op->window.input_channels_last);
  const Window whole = {1, {{layout.pixels, 1, max_i64(layout.pixels, 1), 1, 1}}};
  const Window *window = op->is_global ? &whole : ctx->plan;
  pool_bytes(ctx->pool, ctx->scratch,
             &(BytePooling){window, layout.batch, layout.channels, op->kind,
                            !op->window.input_channels_last, input->data, output->data,
                            run_format(ctx, 1, input->type), run_format(ctx, 3, output->type)});
  return OK;
}

#define AVERAGE                                                                                    \
  .min_inputs = 2, .max_inputs = 5, .types = TYPES_BYTE, .state_size = sizeof(ByteAverage),        \
  .parse = parse_byte_average, .infer = infer_byte_average, .run = run_byte_average,               \
  .lanes = lanes_byte_average

const Operator byte_pooling_operators[] = {
    {"QLinearAveragePool", DOMAIN_MICROSOFT, AVERAGE, .axes = AXES_QUANTIZED},
    {"QLinearGlobalAveragePool", DOMAIN_MICROSOFT, AVERAGE, .axes = AXES_QUANTIZED},
    {0},
};
