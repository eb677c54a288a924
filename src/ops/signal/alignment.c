// ONNX Runtime's UnfoldTensor and DynamicTimeWarping, with which Whisper finds the times of words.
#include "ops/movement/copy.h"
#include "ops/movement/operands.h"

#include <math.h>
#include <string.h>

typedef struct {
  int64_t axis, size, step;
} Unfold;

static Status parse_unfold(ParseContext *ctx, void *state) {
  parse_require(ctx, "size");
  *(Unfold *)state =
      (Unfold){parse_integer(ctx, "dim", -1), parse_bounded(ctx, "size", 1, 1, INT32_MAX),
               parse_bounded(ctx, "step", 1, 1, INT32_MAX)};
  return OK;
}

static Status infer_unfold(InferContext *ctx, const void *state) {
  const Unfold *op = state;
  const Fact *input = ctx->inputs[0];
  int axis;
  TRY(require_rank(ctx, 0, 1, MAX_RANK - 1));
  TRY(resolve_axis(op->axis, input->rank, &axis));
  const Dim spare = dim_sub(input->dims[axis], dim_of(op->size));
  if (dim_is_integer(spare) && spare.value < 0)
    return fail(RUN_FAILED, "axis %d has size %lld, which is less than a window of %lld", axis,
                (long long)input->dims[axis].value, (long long)op->size);
  Dim *dims = infer_output(ctx, 0, input->type, input->rank + 1)->dims;
  memcpy(dims, input->dims, input->rank * sizeof *dims);
  dims[axis] = dim_add(dim_floor_div(spare, dim_of(op->step)), dim_of(1));
  dims[input->rank] = dim_of(op->size);

  int64_t strides[MAX_RANK];
  StridedCopy *copy = plan_copy(ctx, strides);
  if (!copy) return OK;
  for (int i = 0; i < input->rank; i++)
    copy_add_source_axis(copy, dims[i].value,
                         strides[i] * (i == axis && dims[i].value > 1 ? op->step : 1));
  copy_add_source_axis(copy, op->size, strides[axis]);
  return OK;
}

static void lanes_unfold(Lanes *lanes, const void *state) {
  lanes_except(lanes, 1U << axis_from_start(((const Unfold *)state)->axis, lanes->inputs[0]->rank));
}

static Status infer_warping(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0];
  TRY(require_rank(ctx, 0, 2, 3));
  if (input->rank == 3)
    TRY(require_equal(ctx, input->dims[0], dim_of(1), "the number of matrices and 1"));
  Dim *dims = infer_output(ctx, 0, TYPE_I32, 2)->dims;
  dims[0] = dim_of(2);
  dims[1] = infer_unknown(ctx);
  return OK;
}

// How the cheapest path arrives at an element.
enum { FROM_ABOVE = 1, FROM_LEFT = 2 };

// Where two ways tie, it comes from the left, as in Whisper.
static uint8_t *find_arrivals(Arena *arena, const float *costs, int64_t rows, int64_t columns) {
  uint8_t *arrivals = NEW_BUFFER(arena, uint8_t, (rows * columns));
  float *totals = NEW_BUFFER(arena, float, columns); // Of this row so far, then of the last
  for (int64_t column = 0; column < columns; column++)
    totals[column] = INFINITY;
  for (int64_t row = 0, at = 0; row < rows; row++) {
    float diagonal = row ? INFINITY : 0, left = INFINITY;
    for (int64_t column = 0; column < columns; column++, at++) {
      const float above = totals[column];
      const bool crosses = diagonal < above && diagonal < left,
                 descends = above < diagonal && above < left;
      arrivals[at] = crosses ? FROM_ABOVE | FROM_LEFT : descends ? FROM_ABOVE : FROM_LEFT;
      left = totals[column] = costs[at] + (crosses ? diagonal : descends ? above : left);
      diagonal = above;
    }
  }
  return arrivals;
}

static Status run_warping(RunContext *ctx, const void *state) {
  const Tensor *input = ctx->inputs[0];
  if (!input->count) return run_allocate(ctx, 0, TYPE_I32, 2, (int64_t[]){2, 0});
  const int64_t rows = input->dims[input->rank - 2], columns = input->dims[input->rank - 1];
  const uint8_t *arrivals = find_arrivals(ctx->scratch, input->data, rows, columns);
  int64_t *path = NEW_BUFFER(ctx->scratch, int64_t, (rows + columns)), length = 0;
  for (int64_t row = rows - 1, column = columns - 1; row >= 0 && column >= 0; length++) {
    path[length] = row * columns + column;
    row -= (arrivals[path[length]] & FROM_ABOVE) != 0;
    column -= (arrivals[path[length]] & FROM_LEFT) != 0;
  }
  TRY(run_allocate(ctx, 0, TYPE_I32, 2, (int64_t[]){2, length}));
  int32_t *to = ctx->outputs[0]->data;
  for (int64_t i = 0; i < length; i++) {
    to[i] = (int32_t)(path[length - 1 - i] / columns);
    to[length + i] = (int32_t)(path[length - 1 - i] % columns);
  }
  return OK;
}

const Operator alignment_operators[] = {
    {"UnfoldTensor", DOMAIN_MICROSOFT, .min_inputs = 1, .types = TYPES_UNPACKED,
     .state_size = sizeof(Unfold), .parse = parse_unfold, .infer = infer_unfold,
     .run = run_planned_copy, .lanes = lanes_unfold, .arithmetic = DOES_SELECT},
    // Without lanes: it takes one matrix, and every element has a say in the path.
    {"DynamicTimeWarping", DOMAIN_MICROSOFT, .min_inputs = 1, .types = TYPE_BIT(TYPE_F32),
     .infer = infer_warping, .run = run_warping},
    {0},
};
