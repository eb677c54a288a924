// Pad and CenterCropPad. Negative pads crop first, and the border is made from what is left.
#include "ops/movement/copy.h"
#include "ops/movement/operands.h"
#include "tensor/convert.h"

enum { PADS = 1, FILL, AXES };
typedef enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } PadMode;

typedef struct {
  PadMode mode;
  // Where they are attributes
  const Dim *pads;
  int pad_count;
  const Tensor *fill;
  Integers axes;
} Pad;

// The plan.
typedef struct {
  Dim before[MAX_RANK], after[MAX_RANK];
} Border;

static Status parse_pad(ParseContext *ctx, void *state) {
  Pad *op = state;
  op->mode = parse_choice(ctx, "mode", "constant reflect edge wrap", PAD_CONSTANT);
  if (ctx->opset >= 11) return OK;
  const char *name = ctx->opset < 2 ? "paddings" : "pads";
  parse_require(ctx, name);
  Integers pads = parse_integers(ctx, name);
  op->pad_count = min_i64(pads.count, 2 * MAX_RANK + 1);
  Dim *dims = NEW_ARRAY(ctx->arena, Dim, op->pad_count);
  for (int i = 0; i < op->pad_count; i++)
    dims[i] = dim_of(pads.items[i]);
  op->pads = dims;
  float fill = parse_real(ctx, "value", 0);
  op->fill = tensor_of(ctx->arena, TYPE_F32, 0, NULL, &fill);
  return OK;
}

static int listed_axis(const int64_t *axes, int index, int rank) {
  return axes ? axis_from_start(axes[index], rank) : index;
}

static Status infer_pad(InferContext *ctx, const void *state) {
  const Pad *op = state;
  const Fact *input = ctx->inputs[0], *fill = infer_input(ctx, FILL);
  TRY(require_same_type(ctx, FILL, 0));
  if (fill && !dim_is(fact_count(fill), 0)) TRY(require_scalar(ctx, FILL));
  const int64_t *axes = NULL;
  int count = input->rank, pad_count = op->pad_count;
  if (infer_input(ctx, AXES)) {
    unsigned padded;
    TRY(infer_integers(ctx, AXES, MAX_RANK, &axes, &count));
    if (!axes) return infer_unknown_output(ctx, 0, input->type, input->rank);
    TRY(resolve_axes(axes, count, input->rank, &padded));
  }
  const Dim *pads = op->pads;
  if (infer_input(ctx, PADS)) TRY(infer_values(ctx, PADS, 2 * MAX_RANK, &pads, &pad_count));
  if (pad_count >= 0 && pad_count != 2 * count)
    return fail(RUN_FAILED, "there are %d pads, but %d axes need %d", pad_count, count, 2 * count);

  Border *border = NEW(ctx->arena, Border);
  Dim *dims = infer_output(ctx, 0, input->type, input->rank)->dims;
  for (int axis = 0; axis < input->rank; axis++)
    dims[axis] = input->dims[axis];
  for (int i = 0; i < count; i++) {
    int axis = listed_axis(axes, i, input->rank);
    if (!pads || !dim_is_of_sizes(pads[i]) || !dim_is_of_sizes(pads[count + i])) {
      dims[axis] = infer_unknown(ctx);
      continue;
    }
    border->before[axis] = pads[i];
    border->after[axis] = pads[count + i];
    dims[axis] = dim_add(dims[axis], dim_add(pads[i], pads[count + i]));
  }
  if (!ctx->analysis) ctx->plan = border;
  return OK;
}

// Where the kept part of the input lies in the output.
typedef struct {
  Pool *pool;
  PadMode mode;
  const Tensor *fill;
  Tensor *output;
  int64_t start[MAX_RANK], length[MAX_RANK], strides[MAX_RANK];
} Padding;

// Fills `count` positions of an axis from `to` on: with the constant, or from position `from` on in
// steps of `step`. Later axes are complete by now, and earlier ones have only their kept part.
static void fill_strip(const Padding *job, int padded, int64_t to, int64_t count, int64_t from,
                       int step) {
  int64_t copies = job->mode != PAD_CONSTANT;
  StridedCopy copy;
  copy_begin(&copy, 0, 0);
  for (int axis = 0; axis < padded; axis++) {
    copy.to_start += job->start[axis] * job->strides[axis];
    copy_add_axis(&copy, job->length[axis], copies * job->strides[axis], job->strides[axis]);
  }
  int64_t stride = job->strides[padded];
  copy.from_start = copies * (copy.to_start + from * stride);
  copy.to_start += to * stride;
  copy_add_axis(&copy, count, copies * step * stride, stride);
  copy_add_axis(&copy, stride, copies, 1);
  strided_copy(job->pool, &copy, copies ? job->output : job->fill, job->output);
}

// A border wider than the kept part grows from itself, a period at a time.
static void fill_borders(const Padding *job, int axis) {
  int64_t length = job->length[axis], size = job->output->dims[axis];
  int step = job->mode == PAD_WRAP ? 1 : job->mode == PAD_REFLECT && length > 1 ? -1 : 0;
  int64_t most = step > 0 ? length : step < 0 ? length - 1 : size;
  for (int64_t low = job->start[axis], count; low > 0; low -= count) {
    count = min_i64(low, most);
    int64_t from = step > 0 ? low - count + length : step < 0 ? low + count : low;
    fill_strip(job, axis, low - count, count, from, step);
  }
  for (int64_t high = job->start[axis] + length, count; high < size; high += count) {
    count = min_i64(size - high, most);
    int64_t from = step > 0 ? high - length : step < 0 ? high - 2 : high - 1;
    fill_strip(job, axis, high, count, from, step);
  }
}

static Status run_pad(RunContext *ctx, const void *state) {
  const Pad *op = state;
  const Border *border = ctx->plan;
  const Tensor *input = ctx->inputs[0];
  String zero = {0};
  Tensor zeros = {.type = input->type, .count = 1, .data = &zero};
  const Tensor *fill =
      op->fill ? tensor_as(ctx->scratch, op->fill, input->type) : run_input(ctx, FILL);
  Padding job = {ctx->pool, op->mode, fill && fill->count ? fill : &zeros, ctx->outputs[0]};
  int64_t strides[MAX_RANK];
  dims_strides(input->dims, input->rank, strides);
  dims_strides(job.output->dims, input->rank, job.strides);

  StridedCopy kept;
  copy_begin(&kept, 0, 0);
  for (int axis = 0; axis < input->rank; axis++) {
    int64_t before = border->before[axis].value, cropped = min_i64(before, 0);
    job.start[axis] = max_i64(before, 0);
    job.length[axis] =
        saturating_add(input->dims[axis] + cropped, min_i64(border->after[axis].value, 0));
    if (job.length[axis] <= 0) {
      if (op->mode != PAD_CONSTANT)
        return fail(RUN_FAILED, "nothing is left of axis %d to make the padding from", axis);
      fill_tensor(ctx->pool, job.fill, 0, job.output);
      return OK;
    }
    kept.from_start -= cropped * strides[axis];
    kept.to_start += job.start[axis] * job.strides[axis];
    copy_add_axis(&kept, job.length[axis], strides[axis], job.strides[axis]);
  }
  strided_copy(ctx->pool, &kept, input, job.output);
  for (int axis = input->rank - 1; axis >= 0; axis--)
    fill_borders(&job, axis);
  return OK;
}

static void lanes_pad(Lanes *lanes, const void *state) {
  int rank = lanes->inputs[0]->rank, count = rank;
  const Dim *pads =
      lanes->input_count > PADS ? lanes->inputs[PADS]->values : ((const Pad *)state)->pads;
  int64_t integers[MAX_RANK];
  const int64_t *axes = lane_integers(lanes, AXES, integers, &count);
  if (!axes && lanes->input_count > AXES && lanes->inputs[AXES]) return;
  unsigned padded = 0;
  for (int i = 0; i < count; i++)
    if (!pads || !dim_is(pads[i], 0) || !dim_is(pads[count + i], 0))
      padded |= 1U << listed_axis(axes, i, rank);
  lanes_except(lanes, padded);
}

static Status parse_center(ParseContext *ctx, void *state) {
  ((Pad *)state)->axes = parse_integers(ctx, "axes");
  return OK;
}

static Status infer_center(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0];
  Integers axes = ((const Pad *)state)->axes;
  unsigned changed;
  TRY(resolve_axes(axes.items, axes.count, input->rank, &changed));
  int count = axes.items ? axes.count : input->rank, given;
  const Dim *sizes;
  TRY(require_shape(ctx, 1, 1, (Dim[]){dim_of(count)}));
  TRY(infer_values(ctx, 1, MAX_RANK, &sizes, &given));

  Border *border = NEW(ctx->arena, Border);
  Dim *dims = infer_output(ctx, 0, input->type, input->rank)->dims;
  for (int axis = 0; axis < input->rank; axis++)
    dims[axis] = input->dims[axis];
  for (int i = 0; i < count; i++) {
    int axis = listed_axis(axes.items, i, input->rank);
    TRY(size_from_operand(ctx, sizes, i, &dims[axis]));
    if (ctx->analysis) continue;
    int64_t growth = dims[axis].value - input->dims[axis].value;
    border->before[axis] = dim_of(growth / 2);
    border->after[axis] = dim_of(growth - growth / 2);
  }
  if (!ctx->analysis) ctx->plan = border;
  return OK;
}

static void lanes_center(Lanes *lanes, const void *state) {
  const Fact *input = lanes->inputs[0];
  Integers axes = ((const Pad *)state)->axes;
  unsigned changed = axes.items ? 0 : ~0U;
  for (int i = 0; i < axes.count; i++)
    changed |= 1U << listed_axis(axes.items, i, input->rank);
  for (int axis = 0; axis < input->rank; axis++)
    if (input->dims[axis].is_symbolic &&
        dim_equal(input->dims[axis], lanes->outputs[0]->dims[axis]))
      changed &= ~(1U << axis);
  lanes_except(lanes, changed);
}

const Operator pad_operators[] = {
    {"Pad", .until = 10, .min_inputs = 1, .types = TYPES_NUMBER, .state_size = sizeof(Pad),
     .parse = parse_pad, .infer = infer_pad, .run = run_pad, .lanes = lanes_pad,
     .size_inputs = INPUT_BIT(1), .steering_inputs = INPUT_BIT(3), .axes = AXES_PADDED,
     .arithmetic = DOES_SELECT},
    {"Pad", .since = 11, .min_inputs = 2, .max_inputs = 4, .moves = INPUT_BIT(0) | INPUT_BIT(FILL),
     .state_size = sizeof(Pad), .parse = parse_pad, .infer = infer_pad, .run = run_pad,
     .lanes = lanes_pad, .size_inputs = INPUT_BIT(1), .steering_inputs = INPUT_BIT(3),
     .axes = AXES_PADDED, .arithmetic = DOES_SELECT},
    {"CenterCropPad", .min_inputs = 2, .state_size = sizeof(Pad), .parse = parse_center,
     .infer = infer_center, .run = run_pad, .lanes = lanes_center},
    {0},
};
