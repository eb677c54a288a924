// MaxUnpool and Col2Im, which put elements back where a window took them from.
#include "ops/image/window.h"
#include "tensor/convert.h"

static Status parse_unpool(ParseContext *ctx, void *state) {
  parse_require(ctx, "kernel_shape");
  parse_window(ctx, WINDOW_OF_UNPOOLING, state);
  return OK;
}

static Status infer_unpool(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0];
  const int rank = input->rank;
  TRY(require_rank(ctx, 0, 3, MAX_RANK));
  TRY(require_type(ctx, 1, TYPE_BIT(TYPE_I64)));
  TRY(require_shape(ctx, 1, rank, input->dims));
  Fact *output = infer_output(ctx, 0, input->type, rank);
  memcpy(output->dims, input->dims, 2 * sizeof(Dim));
  TRY(infer_window(ctx, state, rank - 2, input->dims + 2, NULL, output->dims + 2));
  if (!infer_input(ctx, 2)) return OK;

  const Dim *shape;
  int count;
  TRY(require_shape(ctx, 2, 1, &(Dim){.value = rank}));
  TRY(infer_values(ctx, 2, MAX_RANK, &shape, &count));
  for (int axis = 0; axis < rank; axis++) {
    if (axis >= 2)
      output->dims[axis] = shape ? shape[axis] : infer_unknown(ctx);
    else if (shape)
      TRY(require_equal(ctx, shape[axis], input->dims[axis],
                        "the leading sizes of output_shape and of the input"));
  }
  return OK;
}

// Indices count through the output, as MaxPool's do through the input whose shape that is given.
static Status run_unpool(RunContext *ctx, const void *state) {
  const Tensor *input = ctx->inputs[0];
  Tensor *output = ctx->outputs[0];
  const int64_t *indices = ctx->inputs[1]->data;
  const size_t size = type_size(input->type);
  memset(output->data, 0, tensor_bytes(output));
  for (int64_t i = 0; i < input->count; i++) {
    if (indices[i] < 0 || indices[i] >= output->count)
      return fail(INVALID_ARGUMENT, "index %lld is out of range; expected 0 to %lld",
                  (long long)indices[i], (long long)output->count - 1);
    memcpy((char *)output->data + indices[i] * size, (const char *)input->data + i * size, size);
  }
  return OK;
}

static Status parse_columns(ParseContext *ctx, void *state) {
  parse_window(ctx, WINDOW_OF_COLUMNS, state);
  return OK;
}

static Status infer_columns(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0];
  TRY(require_rank(ctx, 0, 3, 3));
  TRY(require_rank(ctx, 1, 1, 1));
  TRY(require_shape(ctx, 2, 1, ctx->inputs[1]->dims));
  const Dim *image, *block;
  int rank;
  TRY(infer_values(ctx, 2, MAX_WINDOW_RANK, &block, &rank));
  TRY(infer_values(ctx, 1, MAX_WINDOW_RANK, &image, &rank));
  if (!image || !block) {
    const Dim axes = ctx->inputs[1]->dims[0];
    const bool known = dim_is_integer(axes) && axes.value <= MAX_WINDOW_RANK;
    TRY(infer_unknown_output(ctx, 0, input->type, known ? (int)axes.value + 2 : -1));
    if (known) ctx->outputs[0].dims[0] = input->dims[0];
    return OK;
  }
  if (rank == 0) return fail(INVALID_MODEL, "image_shape is empty; expected a size for each axis");
  for (int i = 0; i < rank; i++)
    if (dim_is_integer(image[i]) && (image[i].value < 0 || image[i].value > INT32_MAX))
      return fail(INVALID_ARGUMENT, "image_shape has the entry %lld; expected 0 to %d",
                  (long long)image[i].value, INT32_MAX);
  Dim positions[MAX_RANK];
  TRY(infer_window(ctx, state, rank, image, block, positions));
  TRY(require_equal(ctx, input->dims[2], dim_product(positions, 0, rank),
                    "the input's last axis and the number of blocks"));
  Fact *output = infer_output(ctx, 0, input->type, rank + 2);
  const Dim taps = dim_product(block, 0, rank);
  output->dims[0] = input->dims[0];
  output->dims[1] = dim_floor_div(input->dims[1], taps);
  memcpy(output->dims + 2, image, rank * sizeof(Dim));
  return require_equal(ctx, input->dims[1], dim_mul(output->dims[1], taps),
                       "the input's second axis and a whole number of blocks");
}

// Integers are added as uint64, whose sums wrap as those of any narrower integer do.
static void add_element(ElementType type, const void *terms, int64_t term, void *sums,
                        int64_t sum) {
  const int parts = type_in(type, TYPES_COMPLEX) ? 2 : 1;
  for (int64_t from = term * parts, to = sum * parts; to < (sum + 1) * parts; from++, to++) {
    if (type == TYPE_F32 || type == TYPE_COMPLEX64)
      ((float *)sums)[to] += ((const float *)terms)[from];
    else if (type == TYPE_U64)
      ((uint64_t *)sums)[to] += ((const uint64_t *)terms)[from];
    else
      ((double *)sums)[to] += ((const double *)terms)[from];
  }
}

static Status run_columns(RunContext *ctx, const void *state) {
  const Window *window = ctx->plan;
  Tensor *output = ctx->outputs[0];
  const bool widens = !type_in(output->type, TYPES_FLOAT | TYPES_COMPLEX);
  const Tensor *input = widens ? tensor_as(ctx->scratch, ctx->inputs[0], TYPE_U64) : ctx->inputs[0];
  void *sums = widens ? NEW_ARRAY(ctx->scratch, uint64_t, output->count)
                      : memset(output->data, 0, tensor_bytes(output));
  const WindowAxis across = window_horizontal(window);
  const int64_t taps = window_taps(window), planes = output->dims[0] * output->dims[1];
  const int64_t rows = input->count ? window_output_pixels(window) / across.output : 0;
  for (int64_t line = 0; line < planes * taps * rows; line++) {
    const int64_t tap = line / rows % taps;
    const int64_t row =
        window_input_row(window, line / rows / taps * rows + line % rows, tap / across.kernel);
    const int64_t start = tap % across.kernel * across.dilation - across.pad;
    const Interval inside = steps_within(start, across.stride, across.output, 0, across.input);
    for (int64_t x = inside.begin; x < inside.end && row >= 0; x++)
      add_element(input->type, input->data, line * across.output + x, sums,
                  row * across.input + start + x * across.stride);
  }
  if (widens) convert_elements(TYPE_U64, sums, 0, output->type, output->data, 0, output->count);
  return OK;
}

const Operator unpool_operators[] = {
    {"MaxUnpool", .since = 9, .min_inputs = 2, .max_inputs = 3, .types = TYPES_FLOAT,
     .state_size = sizeof(WindowAttributes), .parse = parse_unpool, .infer = infer_unpool,
     .run = run_unpool},
    {"Col2Im", .since = 18, .min_inputs = 3,
     .types = TYPES_NUMBER | TYPES_COMPLEX | TYPE_BIT(TYPE_BOOL), .compute = COMPUTE_WIDENED,
     .state_size = sizeof(WindowAttributes), .parse = parse_columns, .infer = infer_columns,
     .run = run_columns, .lanes = lanes_leading},
    {0},
};
