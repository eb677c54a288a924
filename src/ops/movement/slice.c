#include <inttypes.h>

#include "ops/movement/copy.h"
#include "ops/movement/operands.h"

enum { STARTS = 1, ENDS, AXES, STEPS };

// Beyond every symbolic size.
static const int64_t FAR = (int64_t)1 << 48;

// The operands from STARTS on, where they are attributes: up to opset 9.
typedef struct {
  int count;
  const Dim *lists[STEPS + 1];
} Slice;

static Status parse_slice(ParseContext *ctx, void *state) {
  Slice *op = state;
  static const char *const names[] = {[STARTS] = "starts", "ends", "axes"};
  parse_require(ctx, "starts");
  parse_require(ctx, "ends");
  for (int index = STARTS; index <= AXES; index++) {
    Integers list = parse_integers(ctx, names[index]);
    if (index == STARTS) op->count = min_i64(list.count, MAX_RANK);
    if (index == AXES && !list.items) break;
    if (list.count != op->count)
      return fail(INVALID_MODEL, "%s has %" PRId64 " entries, but must have %d", names[index],
                  list.count, op->count);
    Dim *dims = NEW_ARRAY(ctx->arena, Dim, op->count);
    for (int i = 0; i < op->count; i++)
      dims[i] = dim_of(list.items[i]);
    op->lists[index] = dims;
  }
  return OK;
}

// Counts a bound from the start of the axis, without clamping it. False if its sign is not known.
static bool resolve_bound(Dim *bound, Dim size) {
  if (dim_is_integer(*bound)) {
    if (size.is_symbolic && bound->value >= FAR)
      *bound = size;
    else if (size.is_symbolic && bound->value < -FAR)
      *bound = dim_of(-1);
    else if (bound->value < 0)
      *bound = dim_add(size, *bound);
    return true;
  }
  if (dim_is_nonnegative(*bound)) return true;
  if (!dim_at_most(*bound, dim_of(-1))) return false;
  *bound = dim_add(size, *bound);
  return true;
}

// The number of elements taken from an axis. `*start` becomes the position of the first.
static Dim sliced_length(InferContext *ctx, Dim size, Dim *start, Dim end, Dim step) {
  if (step.is_symbolic || !resolve_bound(start, size) || !resolve_bound(&end, size))
    return infer_unknown(ctx);
  Dim span, zero = dim_of(0);
  if (step.value > 0) {
    end = dim_at_most(size, end) ? size : dim_min(end, size);
    // Clamping the span, and not the start, keeps the last k of n as min(k, n).
    span = dim_is_nonnegative(*start) ? dim_sub(end, *start) : dim_min(dim_sub(end, *start), end);
    *start = dim_max(*start, zero);
  } else {
    Dim last = dim_sub(size, dim_of(1));
    *start = dim_at_most(last, *start) ? last : dim_min(dim_max(*start, zero), last);
    span = dim_sub(*start, dim_max(end, dim_of(-1)));
  }
  int64_t stride = step.value > 0 ? step.value : saturating_sub(0, step.value);
  span = dim_max(span, zero);
  return stride == 1 ? span : dim_ceil_div(span, dim_of(stride));
}

// False if the axes are not known.
static bool sliced_axes(const Slice *slice, bool listed, int64_t *axes) {
  for (int i = 0; i < slice->count; i++) {
    if (listed && (!slice->lists[AXES] || slice->lists[AXES][i].is_symbolic)) return false;
    axes[i] = listed ? slice->lists[AXES][i].value : i;
  }
  return slice->count >= 0;
}

static Status read_operands(InferContext *ctx, Slice *slice) {
  for (int index = STARTS; index <= STEPS; index++) {
    if (!infer_input(ctx, index)) continue;
    int count;
    TRY(require_rank(ctx, index, 1, 1));
    TRY(require_equal_axis(ctx, STARTS, 0, index, 0));
    TRY(infer_values(ctx, index, MAX_RANK, &slice->lists[index], &count));
    if (index == STARTS) slice->count = count;
  }
  return OK;
}

static Status infer_slice(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0];
  Slice slice = *(const Slice *)state;
  TRY(read_operands(ctx, &slice));
  int64_t axes[MAX_RANK], first[MAX_RANK] = {0}, steps[MAX_RANK];
  if (!sliced_axes(&slice, slice.lists[AXES] || infer_input(ctx, AXES), axes))
    return infer_unknown_output(ctx, 0, input->type, input->rank);
  unsigned sliced;
  TRY(resolve_axes(axes, slice.count, input->rank, &sliced));

  Dim *dims = infer_output(ctx, 0, input->type, input->rank)->dims;
  for (int axis = 0; axis < input->rank; axis++)
    dims[axis] = input->dims[axis], steps[axis] = 1;
  for (int i = 0; i < slice.count; i++) {
    int axis = axis_from_start(axes[i], input->rank);
    if (!slice.lists[STARTS] || !slice.lists[ENDS] ||
        (infer_input(ctx, STEPS) && !slice.lists[STEPS])) {
      dims[axis] = infer_unknown(ctx);
      continue;
    }
    Dim start = slice.lists[STARTS][i];
    Dim step = slice.lists[STEPS] ? slice.lists[STEPS][i] : dim_of(1);
    if (dim_is(step, 0)) return fail(RUN_FAILED, "the step along axis %d must not be 0", axis);
    dims[axis] = sliced_length(ctx, dims[axis], &start, slice.lists[ENDS][i], step);
    first[axis] = start.value;
    if (!dim_is(dims[axis], 1)) steps[axis] = step.value;
  }

  int64_t strides[MAX_RANK];
  StridedCopy *copy = plan_copy(ctx, strides);
  for (int axis = 0; copy && axis < input->rank; axis++) {
    copy->from_start += first[axis] * strides[axis];
    copy_add_source_axis(copy, dims[axis].value, steps[axis] * strides[axis]);
  }
  return OK;
}

// Taken whole at every size: from 0 to an open end, or to the symbolic size itself.
static bool takes_all(const Slice *slice, int i, Dim size) {
  if (!slice->lists[STARTS] || !slice->lists[ENDS]) return false;
  Dim end = slice->lists[ENDS][i];
  return dim_is(slice->lists[STARTS][i], 0) &&
         (end.is_symbolic ? dim_equal(end, size) : end.value >= INT32_MAX);
}

static void lanes_slice(Lanes *lanes, const void *state) {
  const Fact *input = lanes->inputs[0];
  Slice slice = *(const Slice *)state;
  bool given[STEPS + 1] = {[AXES] = slice.lists[AXES] != NULL};
  for (int index = STARTS; index < lanes->input_count; index++) {
    const Fact *list = lanes->inputs[index];
    if (!list) continue;
    given[index] = true;
    slice.lists[index] = list->values;
    if (index == STARTS) slice.count = list->dims[0].is_symbolic ? -1 : list->dims[0].value;
  }
  int64_t axes[MAX_RANK];
  if (!sliced_axes(&slice, given[AXES], axes)) return;
  unsigned cut = 0;
  for (int i = 0; i < slice.count; i++) {
    int axis = axis_from_start(axes[i], input->rank);
    bool skips = given[STEPS] && !(slice.lists[STEPS] && dim_is(slice.lists[STEPS][i], 1));
    if (skips || !takes_all(&slice, i, input->dims[axis])) cut |= 1U << axis;
  }
  lanes_except(lanes, cut);
}

const Operator slice_operators[] = {
    {"Slice", .until = 9, .min_inputs = 1, .moves = INPUT_BIT(0), .state_size = sizeof(Slice),
     .parse = parse_slice, .infer = infer_slice, PLANNED_COPY, .lanes = lanes_slice,
     .size_inputs = ~INPUT_BIT(0), .axes = AXES_SLICED, .arithmetic = DOES_SELECT},
    {"Slice", .since = 10, .min_inputs = 3, .max_inputs = 5, .moves = INPUT_BIT(0),
     .state_size = sizeof(Slice), .infer = infer_slice, PLANNED_COPY, .lanes = lanes_slice,
     .size_inputs = ~INPUT_BIT(0), .axes = AXES_SLICED, .arithmetic = DOES_SELECT},
    {"DynamicSlice", .until = 9, .min_inputs = 3, .max_inputs = 4, .moves = INPUT_BIT(0),
     .state_size = sizeof(Slice), .infer = infer_slice, PLANNED_COPY, .lanes = lanes_slice,
     .size_inputs = ~INPUT_BIT(0), .arithmetic = DOES_SELECT},
    {0},
};
