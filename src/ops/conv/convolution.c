// Conv, ConvTranspose and FusedConv, and the internal forms of the first two. Those add a residual,
// apply an activation, and may have the channels last on either side. A pointwise Conv may
// first multiply each channel of each image by a gate.
#include "ops/conv/convolution.h"
#include "kernels/conv/convolution_plain.h"
#include "kernels/image/pixel_rows.h"
#include "ops/elementwise/fused_activation.h"
#include "tensor/convert.h"

#include <string.h>

static Status parse_forward(ParseContext *ctx, void *state) {
  parse_window(ctx, WINDOW_OF_CONVOLUTION, &((Conv *)state)->window);
  return OK;
}

static Status parse_transposed(ParseContext *ctx, void *state) {
  parse_window(ctx, WINDOW_OF_TRANSPOSED_CONVOLUTION, &((Conv *)state)->window);
  return OK;
}

static Status parse_internal(ParseContext *ctx, void *state) {
  Conv *conv = state;
  const bool transposed = strcmp(ctx->node->op_type, "ConvTranspose") == 0;
  parse_window(ctx, transposed ? WINDOW_OF_TRANSPOSED_CONVOLUTION : WINDOW_OF_CONVOLUTION,
               &conv->window);
  conv->window.input_channels_last = parse_flag(ctx, "input_channels_last", false);
  conv->window.output_channels_last = parse_flag(ctx, "output_channels_last", false);
  conv->activation = parse_activation(ctx);
  conv->residual_last = parse_flag(ctx, "residual_last", false);
  return OK;
}

void conv_parse_channels_last(ParseContext *ctx, Conv *conv) {
  parse_window(ctx, WINDOW_OF_CONVOLUTION, &conv->window);
  conv->window.input_channels_last = conv->window.output_channels_last = true;
  conv->activation = parse_activation(ctx);
}

static Status parse_fused(ParseContext *ctx, void *state) {
  static const struct {
    ActivationKind kind;
    int parameters;
  } choices[] = {{ACTIVATION_RELU, 0},        {ACTIVATION_TANH, 0},       {ACTIVATION_SIGMOID, 0},
                 {ACTIVATION_HARD_SWISH, 0},  {ACTIVATION_LEAKY_RELU, 1}, {ACTIVATION_CLIP, 2},
                 {ACTIVATION_HARD_SIGMOID, 2}};
  Conv *conv = state;
  parse_window(ctx, WINDOW_OF_CONVOLUTION, &conv->window);
  const Reals parameters = parse_reals(ctx, "activation_params");
  if (!*parse_string(ctx, "activation", "")) return OK;
  const int choice =
      parse_choice(ctx, "activation", "Relu Tanh Sigmoid HardSwish LeakyRelu Clip HardSigmoid", 0);
  const int count = choices[choice].parameters;
  if (parameters.count < count)
    return fail(INVALID_MODEL, "activation_params has %lld entries; expected %d",
                (long long)parameters.count, count);
  conv->activation = (Activation){choices[choice].kind, count > 0 ? parameters.items[0] : 0,
                                  count > 1 ? parameters.items[1] : 0};
  return OK;
}

static Status infer(InferContext *ctx, const void *state) {
  const Conv *conv = state;
  for (int input = CONV_WEIGHTS; input <= CONV_RESIDUAL; input++)
    TRY(require_same_type(ctx, input, 0));
  TRY(infer_convolution(ctx, &conv->window, CONV_WEIGHTS, CONV_BIAS, ctx->inputs[0]->type));
  if (infer_input(ctx, CONV_GATE)) {
    const Fact *input = ctx->inputs[0];
    Dim dims[MAX_RANK];
    for (int axis = 0; axis < input->rank; axis++)
      dims[axis] = axis == 0 || axis == input->rank - 1 ? input->dims[axis] : dim_of(1);
    TRY(require_shape(ctx, CONV_GATE, input->rank, dims));
  }
  return require_shape(ctx, CONV_RESIDUAL, ctx->outputs[0].rank, ctx->outputs[0].dims);
}

ConvolutionShape conv_shape(const Conv *conv, const Tensor *weights, const Window *window,
                            int64_t batch) {
  const WindowAttributes *attributes = &conv->window;
  const int64_t first = weights->dims[0];
  const int64_t second = saturating_mul(weights->dims[1], attributes->groups);
  return (ConvolutionShape){*window,
                            batch,
                            attributes->groups,
                            attributes->transposed ? first : second,
                            attributes->transposed ? second : first,
                            attributes->transposed};
}

typedef struct {
  const ConvolutionShape *shape;
  FilterPlan plan;
  const Tensor *weights;
} FilterOrder;

static Packed pack_ordered_filter(const Packer *packer, const void *context) {
  const FilterOrder *order = context;
  return pack_filter(packer, order->shape, order->plan, float_operand(order->weights->type),
                     order->weights->data);
}

static const Packed *stored_filter(WeightStore *store, const FilterOrder *order) {
  const ConvolutionShape *shape = order->shape;
  enum { LEADING = 8 };
  int64_t parameters[LEADING + 3 * MAX_RANK] = {
      order->plan.fastest, order->plan.exact, order->plan.may_pair,  order->plan.rounds,
      shape->transposed,   shape->groups,     shape->input_channels, shape->output_channels};
  int count = LEADING;
  for (const WindowAxis *axis = shape->window.axes; axis < shape->window.axes + shape->window.rank;
       axis++) {
    parameters[count++] = axis->kernel;
    parameters[count++] = axis->stride;
    parameters[count++] = axis->dilation;
  }
  return store_get(store, &(WeightRequest){.format = "filter",
                                           .parameters = parameters,
                                           .parameter_count = count,
                                           .tensors = {order->weights},
                                           .pack = pack_ordered_filter,
                                           .context = order});
}

void conv_prepare(PrepareContext *ctx, Conv *conv, const Fact *input) {
  const Tensor *weights = prepare_constant(ctx, CONV_WEIGHTS);
  Window window;
  if (!weights || !type_in(weights->type, TYPE_BIT(TYPE_F32) | TYPES_HALF) || weights->count == 0 ||
      !window_for_weights(&conv->window, input, weights, &window))
    return;
  const bool known = input && input->rank > 0 && dim_is_integer(input->dims[0]);
  ConvolutionShape shape = conv_shape(conv, weights, &window, known ? input->dims[0].value : 0);
  shape.zeros = node_real(ctx->node, "input_zeros", (float)likely_zeros(ctx->node->inputs[0]));
  FilterOrder order = {&shape, plan_filter(&shape, ctx->tuning.winograd), weights};
  if (ctx->tuning.may_round) order.plan = plan_with_rounding(&shape, order.plan);
  conv->filter = filter_of(&shape, stored_filter(ctx->store, &order));
  ctx->consumed |= INPUT_BIT(CONV_WEIGHTS);
}

static Status prepare(PrepareContext *ctx, void *state) {
  if (!node_input(ctx->node, CONV_GATE))
    conv_prepare(ctx, state, ctx->facts ? ctx->facts[0] : NULL);
  return OK;
}

static void *elements(const RunContext *ctx, int index) {
  return run_input(ctx, index) ? ctx->inputs[index]->data : NULL;
}

// A sum of no terms is that over one channel of zeros.
static void stand_in_for_no_channels(Arena *scratch, Convolution *job, const void **weights) {
  ConvolutionShape *shape = &job->shape;
  shape->groups = shape->input_channels = 1;
  shape->transposed = false;
  for (int i = 0; i < shape->window.rank; i++) {
    const int64_t size = shape->window.axes[i].output;
    shape->window.axes[i] = (WindowAxis){size, size, 1, 1, 1};
  }
  job->input = NEW_ARRAY(scratch, float, (shape->batch * window_output_pixels(&shape->window)));
  *weights = NEW_ARRAY(scratch, float, shape->output_channels);
}

Convolution conv_job(RunContext *ctx, const Conv *conv) {
  const void *weights = elements(ctx, CONV_WEIGHTS);
  const bool gated = run_input(ctx, CONV_GATE);
  Convolution job = {
      conv_shape(conv, ctx->inputs[CONV_WEIGHTS], ctx->plan, ctx->inputs[0]->dims[0]),
      conv->filter,
      ctx->inputs[0]->data,
      ctx->outputs[0]->data,
      !conv->window.input_channels_last,
      !conv->window.output_channels_last};
  job.epilogue = (Epilogue){elements(ctx, CONV_BIAS), elements(ctx, CONV_RESIDUAL),
                            job.shape.output_channels, conv->residual_last, conv->activation};
  if (job.shape.input_channels == 0) stand_in_for_no_channels(ctx->scratch, &job, &weights);
  if (!job.filter.method && !gated)
    job.filter =
        filter_new(&(Packer){ctx->pool, ctx->scratch, ctx->scratch}, &job.shape, weights, false);
  return job;
}

// A large image has many more elements than the weights, so those take the gate instead.
static void convolve_gated(RunContext *ctx, Convolution job) {
  const Tensor *weights = ctx->inputs[CONV_WEIGHTS];
  const int64_t channels = job.shape.input_channels, outputs = job.shape.output_channels;
  const int64_t pixels = window_output_pixels(&job.shape.window), batch = job.shape.batch;
  const float *gate = ctx->inputs[CONV_GATE]->data, *plain = weights->data;
  float *gated = NEW_BUFFER(ctx->scratch, float, weights->count);
  job.shape.batch = 1;
  for (int64_t image = 0; image < batch; image++, gate += channels) {
    memset(gated, 0, weights->count * sizeof(float));
    pixel_row_kernels()->add(plain, channels, gate, gated, channels, outputs, channels);
    job.filter = filter_new(&(Packer){NULL, ctx->scratch, ctx->scratch}, &job.shape, gated, false);
    convolve(ctx->pool, ctx->scratch, &job);
    job.input += pixels * channels;
    job.output += pixels * outputs;
    job.epilogue = epilogue_at(job.epilogue, pixels, 0);
  }
}

Status conv_run(RunContext *ctx, const void *state) {
  const Tensor *input = ctx->inputs[0], *weights = ctx->inputs[CONV_WEIGHTS];
  if (input->type == TYPE_F64) {
    const ConvolutionShape shape = conv_shape(state, weights, ctx->plan, input->dims[0]);
    convolve_plainly(&shape, input->data, weights->data, elements(ctx, CONV_BIAS),
                     ctx->outputs[0]->data);
  } else if (run_input(ctx, CONV_GATE)) {
    convolve_gated(ctx, conv_job(ctx, state));
  } else {
    const Convolution job = conv_job(ctx, state);
    convolve(ctx->pool, ctx->scratch, &job);
  }
  return OK;
}

// ONNX Runtime's ConvTransposeWithDynamicPads has the pads as an input, before the bias.
enum { DYNAMIC_PADS = CONV_BIAS, DYNAMIC_BIAS };

static Status parse_dynamic_pads(ParseContext *ctx, void *state) {
  parse_unless_input(ctx, "pads", DYNAMIC_PADS);
  return parse_transposed(ctx, state);
}

static Status infer_dynamic_pads(InferContext *ctx, const void *state) {
  WindowAttributes window = ((const Conv *)state)->window;
  const Fact *input = ctx->inputs[0];
  TRY(require_same_type(ctx, CONV_WEIGHTS, 0));
  TRY(require_same_type(ctx, DYNAMIC_BIAS, 0));
  if (infer_input(ctx, DYNAMIC_PADS)) {
    int count;
    TRY(infer_integers(ctx, DYNAMIC_PADS, 2 * MAX_RANK, &window.pads.items, &count));
    if (!window.pads.items) return infer_unknown_output(ctx, 0, input->type, input->rank);
    window.pads.count = count;
  }
  for (int64_t i = 0; i < window.pads.count; i++) {
    const int64_t pad = window.pads.items[i];
    if (pad < 0 || pad > INT32_MAX)
      return fail(RUN_FAILED, "Pads holds %lld, which is no size", (long long)pad);
  }
  return infer_convolution(ctx, &window, CONV_WEIGHTS, DYNAMIC_BIAS, input->type);
}

static Status run_dynamic_pads(RunContext *ctx, const void *state) {
  RunContext plain = *ctx;
  plain.inputs =
      (const Tensor *[]){ctx->inputs[0], ctx->inputs[CONV_WEIGHTS], run_input(ctx, DYNAMIC_BIAS)};
  plain.input_count = CONV_BIAS + 1;
  return conv_run(&plain, state);
}

static void conv_lanes(Lanes *lanes, const void *state) {
  const WindowAttributes *window = &((const Conv *)state)->window;
  const int rank = lanes->outputs[0]->rank;
  lanes_of_window(lanes, window, CONV_WEIGHTS);
  lane_input(lanes, 0, CONV_GATE, 0);
  if (window->groups == 1) {
    const int lane = channel_axis(rank, window->output_channels_last);
    lane_output(lanes, lane, 0, lane);
    lane_input(lanes, lane, CONV_WEIGHTS, window->transposed);
    lane_input(lanes, lane, CONV_BIAS, 0);
  }
  for (int axis = 0; axis < rank; axis++)
    if (lanes->output_lanes[0][axis] != NO_LANE) lane_input(lanes, axis, CONV_RESIDUAL, axis);
}

#define CONVOLUTION                                                                                \
  .min_inputs = 2, .compute = COMPUTE_WIDENED, .state_size = sizeof(Conv), .infer = infer,         \
  .weights = INPUT_BIT(CONV_WEIGHTS) | INPUT_BIT(CONV_BIAS), .prepare = prepare, .run = conv_run,  \
  .lanes = conv_lanes
#define TYPES_FUSED (TYPE_BIT(TYPE_F32) | TYPES_HALF)

const Operator convolution_operators[] = {
    {"Conv", CONVOLUTION, .max_inputs = 3, .types = TYPES_FLOAT, .parse = parse_forward,
     .arithmetic = DOES_PRODUCT, .flags = OP_SHAPED_BY_SHAPES},
    {"ConvTranspose", CONVOLUTION, .max_inputs = 3, .types = TYPES_FLOAT, .parse = parse_transposed,
     .arithmetic = DOES_PRODUCT, .flags = OP_SHAPED_BY_SHAPES},
    {"FusedConv", DOMAIN_MICROSOFT, CONVOLUTION, .types = TYPES_FUSED, .max_inputs = 4,
     .parse = parse_fused},
    {"ConvTransposeWithDynamicPads", DOMAIN_MICROSOFT, .min_inputs = 2, .max_inputs = 4,
     .types = TYPE_BIT(TYPE_F32), .state_size = sizeof(Conv), .parse = parse_dynamic_pads,
     .infer = infer_dynamic_pads, .run = run_dynamic_pads, .lanes = lanes_leading,
     .steering_inputs = INPUT_BIT(DYNAMIC_PADS)},
    {"Conv", DOMAIN_INTERNAL, CONVOLUTION, .types = TYPES_FUSED, .max_inputs = 5,
     .parse = parse_internal},
    {"ConvTranspose", DOMAIN_INTERNAL, CONVOLUTION, .types = TYPES_FUSED, .max_inputs = 4,
     .parse = parse_internal},
    {0},
};
