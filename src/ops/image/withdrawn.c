// ImageScaler and Crop, which ONNX withdrew with opset 10. Models from Core ML and Caffe2 have
// them.
#include "ops/elementwise/binary.h"
#include "ops/movement/copy.h"
#include "ops/movement/operands.h"

#include <string.h>

enum { WIDTH_AXIS = 3 };

typedef struct {
  const Tensor *scale, *bias;
} Scaler;

static Status parse_scaler(ParseContext *ctx, void *state) {
  Scaler *op = state;
  const float scale = parse_real(ctx, "scale", 1);
  const Reals bias = parse_reals(ctx, "bias");
  op->scale = tensor_of(ctx->arena, TYPE_F32, 0, NULL, &scale);
  if (bias.count)
    op->bias = tensor_of(ctx->arena, TYPE_F32, 3, (int64_t[]){bias.count, 1, 1}, bias.items);
  return OK;
}

static Status infer_scaler(InferContext *ctx, const void *state) {
  const Scaler *op = state;
  TRY(require_rank(ctx, 0, 4, 4));
  if (op->bias)
    TRY(require_equal(ctx, ctx->inputs[0]->dims[1], dim_of(op->bias->count),
                      "the channels and the entries of bias"));
  return infer_same(ctx, state);
}

static Status run_scaler(RunContext *ctx, const void *state) {
  const Scaler *op = state;
  Tensor *output = ctx->outputs[0];
  TRY(combine_tensors(ctx->pool, BINARY_MULTIPLY, ctx->inputs[0], op->scale, output));
  return op->bias ? combine_tensors(ctx->pool, BINARY_ADD, output, op->bias, output) : OK;
}

static void lanes_scaler(Lanes *lanes, const void *state) { lanes_except(lanes, 1U << 1); }

typedef struct {
  Integers border; // Left, top, right and bottom
  Integers size;   // If present: the height and the width, which overrule the last two borders
} Crop;

static Status check_sizes(const char *name, Integers list, int count) {
  if (list.count != count)
    return fail(INVALID_MODEL, "%s has %lld entries, but must have %d", name, (long long)list.count,
                count);
  for (int i = 0; i < count; i++)
    if (list.items[i] < 0 || list.items[i] > INT32_MAX)
      return fail(INVALID_MODEL, "%s holds %lld, which is no size", name, (long long)list.items[i]);
  return OK;
}

static Status parse_crop(ParseContext *ctx, void *state) {
  Crop *op = state;
  *op = (Crop){parse_integers(ctx, "border"), parse_integers(ctx, "scale")};
  TRY(check_sizes("border", op->border, 4));
  return op->size.count ? check_sizes("scale", op->size, 2) : OK;
}

static Status infer_crop(InferContext *ctx, const void *state) {
  const Crop *op = state;
  const Fact *input = ctx->inputs[0];
  TRY(require_rank(ctx, 0, 4, 4));
  Dim *dims = infer_output(ctx, 0, input->type, 4)->dims;
  memcpy(dims, input->dims, 4 * sizeof *dims);
  for (int axis = 2; axis <= WIDTH_AXIS; axis++) {
    const int64_t before = op->border.items[WIDTH_AXIS - axis],
                  after = op->border.items[WIDTH_AXIS - axis + 2],
                  size = op->size.count ? op->size.items[axis - 2] : 0;
    const int64_t needed = before + max_i64(after, size);
    if (dim_is_integer(dims[axis]) && dims[axis].value < needed)
      return fail(INVALID_ARGUMENT, "axis %d has size %lld, but the crop needs at least %lld", axis,
                  (long long)dims[axis].value, (long long)needed);
    dims[axis] = op->size.count ? dim_of(size) : dim_sub(dims[axis], dim_of(before + after));
  }
  int64_t strides[MAX_RANK];
  StridedCopy *copy = plan_copy(ctx, strides);
  if (!copy) return OK;
  copy->from_start = op->border.items[1] * strides[2] + op->border.items[0];
  for (int axis = 0; axis < 4; axis++)
    copy_add_source_axis(copy, dims[axis].value, strides[axis]);
  return OK;
}

static void lanes_crop(Lanes *lanes, const void *state) { lanes_except(lanes, 3U << 2); }

const Operator withdrawn_image_operators[] = {
    {"ImageScaler", .until = 9, .min_inputs = 1, .types = TYPE_BIT(TYPE_F32) | TYPES_HALF,
     .compute = COMPUTE_WIDENED, .state_size = sizeof(Scaler), .parse = parse_scaler,
     .infer = infer_scaler, .run = run_scaler, .lanes = lanes_scaler},
    {"Crop", .until = 9, .min_inputs = 1, .types = TYPES_FLOAT, .state_size = sizeof(Crop),
     .parse = parse_crop, .infer = infer_crop, PLANNED_COPY, .lanes = lanes_crop,
     .arithmetic = DOES_SELECT},
    {0},
};
