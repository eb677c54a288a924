#include "ops/image/window.h"

// With these limits, no position of a tap can overflow.
#define LARGEST_ATTRIBUTE INT32_MAX
#define LARGEST_EXTENT (INT64_C(1) << 48)

static Integers parse_sizes(ParseContext *ctx, const char *name, int64_t lowest) {
  Integers sizes = parse_integers(ctx, name);
  for (int64_t i = 0; i < sizes.count && !ctx->error; i++)
    if (sizes.items[i] < lowest || sizes.items[i] > LARGEST_ATTRIBUTE)
      ctx->error = fail(INVALID_MODEL, "%s has the entry %lld; expected %lld to %d", name,
                        (long long)sizes.items[i], (long long)lowest, LARGEST_ATTRIBUTE);
  return sizes;
}

// A pool's pads give way to auto_pad, as in ONNX Runtime. A convolution cannot have both.
static void parse_auto_pad(ParseContext *ctx, bool convolves, WindowAttributes *attributes) {
  if (!*parse_string(ctx, "auto_pad", "")) return; // Some exporters write an empty string
  attributes->auto_pad = parse_choice(ctx, "auto_pad", "NOTSET SAME_UPPER SAME_LOWER VALID", 0);
  for (int64_t i = 0; convolves && i < attributes->pads.count && !ctx->error; i++)
    if (attributes->auto_pad != PAD_EXPLICIT && attributes->pads.items[i])
      ctx->error = fail(INVALID_MODEL, "pads and auto_pad are both given, but only one can apply");
}

void parse_window(ParseContext *ctx, WindowKind kind, WindowAttributes *attributes) {
  const bool convolves = kind == WINDOW_OF_CONVOLUTION || kind == WINDOW_OF_TRANSPOSED_CONVOLUTION;
  attributes->transposed = kind == WINDOW_OF_TRANSPOSED_CONVOLUTION || kind == WINDOW_OF_UNPOOLING;
  attributes->strides = parse_sizes(ctx, "strides", 1);
  attributes->pads = parse_sizes(ctx, "pads", 0);
  if (kind != WINDOW_OF_COLUMNS) attributes->kernel = parse_sizes(ctx, "kernel_shape", 1);
  if (kind != WINDOW_OF_UNPOOLING) attributes->dilations = parse_sizes(ctx, "dilations", 1);
  if (convolves || kind == WINDOW_OF_POOLING) parse_auto_pad(ctx, convolves, attributes);
  attributes->pools = kind == WINDOW_OF_POOLING;
  attributes->ceil_mode = attributes->pools && parse_flag(ctx, "ceil_mode", false);
  attributes->groups = convolves ? parse_bounded(ctx, "group", 1, 1, LARGEST_ATTRIBUTE) : 1;
  if (kind != WINDOW_OF_TRANSPOSED_CONVOLUTION) return;
  attributes->output_padding = parse_sizes(ctx, "output_padding", 0);
  attributes->output_shape = parse_sizes(ctx, "output_shape", 0);
}

static Status require_entries(Integers list, const char *name, int expected, int rank) {
  if (list.count == 0 || list.count == expected) return OK;
  return fail(INVALID_MODEL, "%s has %lld entries; expected %d for %d spatial axes", name,
              (long long)list.count, expected, rank);
}

static Status check_lists(const WindowAttributes *attributes, int rank) {
  TRY(require_entries(attributes->kernel, "kernel_shape", rank, rank));
  TRY(require_entries(attributes->strides, "strides", rank, rank));
  TRY(require_entries(attributes->dilations, "dilations", rank, rank));
  TRY(require_entries(attributes->pads, "pads", 2 * rank, rank));
  TRY(require_entries(attributes->output_padding, "output_padding", rank, rank));
  if (attributes->output_shape.count == rank + 2) return OK; // With the batch and the channels
  return require_entries(attributes->output_shape, "output_shape", rank, rank);
}

static int64_t entry_or(Integers list, int index, int64_t fallback) {
  return list.count ? list.items[index] : fallback;
}

static bool pads_to_same(const WindowAttributes *attributes) {
  return attributes->auto_pad == PAD_SAME_UPPER || attributes->auto_pad == PAD_SAME_LOWER;
}

// What the attributes alone say of an axis.
static WindowAxis stated_axis(const WindowAttributes *attributes, int index, int rank) {
  WindowAxis axis = {.stride = entry_or(attributes->strides, index, 1),
                     .dilation = entry_or(attributes->dilations, index, 1)};
  if (attributes->auto_pad == PAD_EXPLICIT && !attributes->output_shape.count) {
    axis.pad = entry_or(attributes->pads, index, 0);
    axis.end_pad = entry_or(attributes->pads, rank + index, 0);
  }
  return axis;
}

static void split_padding(WindowAxis *axis, int64_t total, AutoPad auto_pad) {
  axis->pad = auto_pad == PAD_SAME_UPPER ? total / 2 : total - total / 2;
  axis->end_pad = total - axis->pad;
}

// `room` is what the padded input has beyond one window. As in ONNX Runtime, a pool over an input
// that falls short of a window by less than a stride still has one, where the formula gives none.
static Dim count_windows(const WindowAttributes *attributes, const WindowAxis *axis, Dim input,
                         Dim span, Dim room) {
  const Dim one = dim_of(1), stride = dim_of(axis->stride);
  const Dim fitting = dim_add(dim_floor_div(room, stride), one);
  const bool always_fits = dim_at_most(span, dim_of(axis->pad + axis->end_pad + 1));
  if (!attributes->pools || axis->stride == 1 || always_fits) return fitting;
  return dim_max(fitting, dim_min(dim_min(input, one), dim_add(room, stride)));
}

static Dim forward_size(const WindowAttributes *attributes, WindowAxis *axis, Dim input, Dim span) {
  Dim stride = dim_of(axis->stride);
  if (pads_to_same(attributes)) {
    Dim output = dim_ceil_div(input, stride);
    Dim total = dim_sub(dim_add(dim_mul(dim_sub(output, dim_of(1)), stride), span), input);
    if (dim_is_integer(total)) split_padding(axis, max_i64(total.value, 0), attributes->auto_pad);
    return output;
  }
  Dim room = dim_sub(dim_add(input, dim_of(axis->pad + axis->end_pad)), span);
  if (!attributes->ceil_mode) return count_windows(attributes, axis, input, span, room);
  Dim output = dim_add(dim_floor_div(dim_add(room, dim_of(axis->stride - 1)), stride), dim_of(1));
  if (dim_at_most(dim_of(axis->end_pad + axis->stride), span)) return output;
  // No window starts past the input's end.
  return dim_min(output, dim_ceil_div(dim_add(input, dim_of(axis->pad)), stride));
}

static Dim transposed_size(const WindowAttributes *attributes, WindowAxis *axis, int index,
                           int rank, Dim input, Dim span) {
  Integers shape = attributes->output_shape;
  Dim full = dim_add(dim_mul(dim_sub(input, dim_of(1)), dim_of(axis->stride)), span);
  full = dim_add(full, dim_of(entry_or(attributes->output_padding, index, 0)));
  if (!shape.count && !pads_to_same(attributes))
    return dim_sub(full, dim_of(axis->pad + axis->end_pad));
  Dim output = shape.count ? dim_of(shape.items[shape.count - rank + index])
                           : dim_mul(input, dim_of(axis->stride));
  Dim total = dim_sub(full, output);
  if (dim_is_integer(total)) split_padding(axis, max_i64(total.value, 0), attributes->auto_pad);
  return output;
}

static Status resolve_window_axis(const WindowAttributes *attributes, int index, int rank,
                                  Dim input, Dim kernel, WindowAxis *axis, Dim *output) {
  *axis = stated_axis(attributes, index, rank);
  Dim span = dim_add(dim_mul(dim_sub(kernel, dim_of(1)), dim_of(axis->dilation)), dim_of(1));
  if (dim_is_integer(kernel) && (kernel.value < 1 || span.value > LARGEST_EXTENT))
    return fail(INVALID_MODEL,
                "the window spans %lld elements on spatial axis %d; expected 1 to 2^48",
                (long long)span.value, index);
  if (attributes->transposed && dim_is_integer(input) &&
      saturating_mul(input.value, axis->stride) > LARGEST_EXTENT)
    return fail(RUN_FAILED,
                "a stride of %lld spreads the %lld elements of spatial axis %d past 2^48",
                (long long)axis->stride, (long long)input.value, index);
  *output = attributes->transposed ? transposed_size(attributes, axis, index, rank, input, span)
                                   : forward_size(attributes, axis, input, span);
  if (dim_is_integer(kernel)) axis->kernel = kernel.value;
  if (!dim_is_integer(input) || !dim_is_integer(*output)) return OK;
  if (input.value == 0 && axis->pad + axis->end_pad == 0) output->value = max_i64(output->value, 0);
  if (output->value < 0)
    return fail(
        RUN_FAILED,
        "a window of %lld does not fit spatial axis %d, of size %lld with pads %lld and %lld",
        (long long)span.value, index, (long long)input.value, (long long)axis->pad,
        (long long)axis->end_pad);
  axis->input = input.value;
  axis->output = output->value;
  return OK;
}

Status infer_window(InferContext *ctx, const WindowAttributes *attributes, int rank,
                    const Dim *input, const Dim *kernel, Dim *output) {
  TRY(check_lists(attributes, rank));
  if (!kernel && !attributes->kernel.count)
    return fail(INVALID_MODEL, "kernel_shape is missing; expected %d entries", rank);
  Window *window = NEW(ctx->arena, Window);
  window->rank = rank;
  for (int i = 0; i < rank; i++) {
    Dim size = attributes->kernel.count ? dim_of(attributes->kernel.items[i]) : kernel[i];
    if (kernel) TRY(require_equal(ctx, size, kernel[i], "kernel_shape and the weights' size"));
    TRY(resolve_window_axis(attributes, i, rank, input[i], size, &window->axes[i], &output[i]));
  }
  if (!ctx->analysis) ctx->plan = window;
  return OK;
}

Status infer_convolution(InferContext *ctx, const WindowAttributes *attributes, int weights,
                         int bias, ElementType output_type) {
  const Fact *input = infer_input(ctx, 0), *filter = infer_input(ctx, weights);
  const int rank = input->rank;
  TRY(require_rank(ctx, 0, 3, MAX_RANK));
  TRY(require_rank(ctx, weights, rank, rank));
  if (dim_is_integer(filter->dims[0]) && filter->dims[0].value % attributes->groups)
    return fail(INVALID_MODEL,
                "the weights' first axis is %lld; expected a multiple of group, %lld",
                (long long)filter->dims[0].value, (long long)attributes->groups);
  Dim all_groups = dim_mul(filter->dims[1], dim_of(attributes->groups));
  Dim channels = attributes->transposed ? all_groups : filter->dims[0];
  TRY(require_equal(ctx, input->dims[channel_axis(rank, attributes->input_channels_last)],
                    attributes->transposed ? filter->dims[0] : all_groups,
                    "the channels of the input and of the weights"));
  if (bias >= 0) TRY(require_shape(ctx, bias, 1, &channels));

  Fact *output = infer_output(ctx, 0, output_type, rank);
  output->dims[0] = input->dims[0];
  output->dims[channel_axis(rank, attributes->output_channels_last)] = channels;
  const Dim *from = input->dims + first_spatial_axis(attributes->input_channels_last);
  Dim *to = output->dims + first_spatial_axis(attributes->output_channels_last);
  TRY(infer_window(ctx, attributes, rank - 2, from, filter->dims + 2, to));
  for (int i = 0; i < rank - 2; i++) {
    const WindowAxis axis = stated_axis(attributes, i, rank - 2);
    if (dim_is(to[i], 0) && dim_is_integer(from[i]) && from[i].value + axis.pad + axis.end_pad > 0)
      return fail(RUN_FAILED, "the kernel %s does not fit the input %s",
                  fact_format(ctx->arena, filter), fact_format(ctx->arena, input));
  }
  return OK;
}

bool window_for_weights(const WindowAttributes *attributes, const Fact *input,
                        const Tensor *weights, Window *window) {
  const int rank = window->rank = weights->rank - 2;
  if (rank < 1 || weights->dims[0] % attributes->groups) return false;
  Status status = check_lists(attributes, rank);
  for (int i = 0; i < rank && !status; i++) {
    int axis = first_spatial_axis(attributes->input_channels_last) + i;
    bool known = input && input->rank == weights->rank && dim_is_integer(input->dims[axis]);
    const Dim kernel = dim_of(weights->dims[2 + i]);
    Dim output;
    status = resolve_window_axis(attributes, i, rank, known ? input->dims[axis] : dim_of(1 << 16),
                                 kernel, &window->axes[i], &output);
    if (!known) window->axes[i].input = window->axes[i].output = 0;
  }
  const bool accepted = status == OK;
  status_free(status);
  return accepted;
}

void lanes_of_window(Lanes *lanes, const WindowAttributes *attributes, int weights) {
  const int rank = lanes->inputs[0]->rank - 2;
  lane_through(lanes, 0);
  for (int i = 0; i < rank && !attributes->output_shape.count; i++) {
    WindowAxis axis = stated_axis(attributes, i, rank);
    axis.kernel =
        weights < 0 ? attributes->kernel.items[i] : dim_is(lanes->inputs[weights]->dims[2 + i], 1);
    if (!window_axis_is_pointwise(&axis) || entry_or(attributes->output_padding, i, 0)) continue;
    int lane = first_spatial_axis(attributes->output_channels_last) + i;
    lane_input(lanes, lane, 0, first_spatial_axis(attributes->input_channels_last) + i);
    for (int output = 0; output < lanes->output_count; output++)
      lane_output(lanes, lane, output, lane);
  }
}
