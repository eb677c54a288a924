// CumSum and CumProd.
#include "base/vectorize.h"
#include "ops/core/operator.h"
#include "ops/elementwise/elementwise.h"
#include "ops/reduce/fold.h"
#include "tensor/convert.h"

typedef struct {
  bool multiplies, exclusive, reverse;
} Cumulative;

static Status parse_cumulative(ParseContext *ctx, void *state) {
  *(Cumulative *)state =
      (Cumulative){*(const bool *)ctx->variant, parse_flag(ctx, "exclusive", false),
                   parse_flag(ctx, "reverse", false)};
  return OK;
}

static Status infer_cumulative(InferContext *ctx, const void *state) {
  TRY(require_type(ctx, 1, TYPES_INDEX));
  TRY(require_scalar(ctx, 1));
  const Tensor *given = infer_constant(ctx, 1);
  int axis;
  if (given) TRY(resolve_axis(tensor_integer_at(given, 0), ctx->inputs[0]->rank, &axis));
  if (!given && !ctx->analysis) ctx->deferred = true; // The kernel may never run to check it
  return infer_same(ctx, state);
}

static void lanes_cumulative(Lanes *lanes, const void *state) {
  const Tensor *given = lanes->inputs[1]->constant;
  int rank = lanes->inputs[0]->rank;
  for (int axis = 0; given && axis < rank; axis++)
    if (axis != (tensor_integer_at(given, 0) + rank) % rank) lane_through(lanes, axis);
}

typedef struct {
  Cumulative op;
  AxisSplit shape;
  const void *from;
  void *to;
} Scan;

// Each result is the one before it, joined with an element. A single column keeps it in a register.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define SCAN_TASK(name, Type)                                                                      \
  static void name(void *context, int64_t begin, int64_t end, int worker) {                        \
    const Scan scan = *(const Scan *)context;                                                      \
    int64_t count = scan.shape.count, inner = scan.shape.inner,                                    \
            step = scan.op.reverse ? -inner : inner;                                               \
    for (int64_t outer = begin; outer < end; outer++) {                                            \
      int64_t start = (outer * count + (scan.op.reverse ? count - 1 : 0)) * inner;                 \
      const Type *x = (const Type *)scan.from + start;                                             \
      Type *y = (Type *)scan.to + start;                                                           \
      for (int64_t j = 0; j < inner; j++)                                                          \
        y[j] = scan.op.exclusive ? scan.op.multiplies : x[j];                                      \
      Type total = *y;                                                                             \
      for (int64_t i = 1; i < count; i++, y += step) {                                             \
        const Type *next = x + (i - scan.op.exclusive) * step;                                     \
        if (inner == 1) {                                                                          \
          y[step] = total = scan.op.multiplies ? total * *next : total + *next;                    \
        } else if (scan.op.multiplies) {                                                           \
          FOR_EACH_INDEX(j, inner)                                                                 \
            y[step + j] = y[j] * next[j];                                                          \
        } else {                                                                                   \
          FOR_EACH_INDEX(j, inner)                                                                 \
            y[step + j] = y[j] + next[j];                                                          \
        }                                                                                          \
      }                                                                                            \
    }                                                                                              \
  }
// NOLINTEND(bugprone-macro-parentheses)
SCAN_TASK(scan_floats, float)
SCAN_TASK(scan_doubles, double)
SCAN_TASK(scan_integers, uint64_t)

static Status run_cumulative(RunContext *ctx, const void *state) {
  Tensor *output = ctx->outputs[0];
  int axis;
  TRY(resolve_axis(tensor_integer_at(ctx->inputs[1], 0), output->rank, &axis));
  ElementType type = arithmetic_type(output->type);
  Scan scan = {*(const Cumulative *)state, split_at_axes(output, axis, axis + 1),
               tensor_as(ctx->scratch, ctx->inputs[0], type)->data,
               type == output->type ? output->data
                                    : arena_buffer(ctx->scratch, output->count, type_size(type))};
  RangeTask task = type == TYPE_F32 ? scan_floats : type == TYPE_F64 ? scan_doubles : scan_integers;
  pool_run_ranges(ctx->pool, scan.shape.outer, ceil_div(8192, scan.shape.count * scan.shape.inner),
                  task, &scan);
  if (type != output->type)
    convert_elements(type, scan.to, 0, output->type, output->data, 0, output->count);
  return OK;
}

#define CUMULATIVE                                                                                 \
  .min_inputs = 2, .types = TYPES_NUMBER, .state_size = sizeof(Cumulative),                        \
  .parse = parse_cumulative, .infer = infer_cumulative, .run = run_cumulative,                     \
  .lanes = lanes_cumulative

const Operator cumulative_operators[] = {
    {"CumSum", CUMULATIVE, .variant = &(const bool){false}},
    {"CumProd", CUMULATIVE, .variant = &(const bool){true}},
    {0},
};
