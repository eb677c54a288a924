// LogCumSumExp. A prefix's result is peak + log1p(rest), where the peak is its largest element, and
// the rest is the sum of exp(x - peak) over the others. So nothing overflows, and a small rest is
// not lost beside 1.
#include <math.h>

#include "kernels/elementwise/arithmetic.h"
#include "ops/movement/operands.h"
#include "ops/reduce/fold.h"
#include "tensor/convert.h"

enum { TILE = 512, TASK_ELEMENTS = 4096 };

static Status infer_log_cumulative(InferContext *ctx, const void *state) {
  int axis;
  TRY(resolve_axis(((const AlongAxis *)state)->axis, ctx->inputs[0]->rank, &axis));
  return infer_same(ctx, state);
}

static void lanes_log_cumulative(Lanes *lanes, const void *state) {
  lanes_except(lanes,
               1U << axis_from_start(((const AlongAxis *)state)->axis, lanes->inputs[0]->rank));
}

// In place, and only as precisely as the tensor's type needs.
static void apply(UnaryKind kind, ElementType type, double *values, int64_t count) {
  if (type == TYPE_F64) {
    for (int64_t i = 0; i < count; i++)
      values[i] = kind == UNARY_EXP ? exp(values[i]) : log1p(values[i]);
    return;
  }
  float floats[TILE];
  convert_elements(TYPE_F64, values, 0, TYPE_F32, floats, 0, count);
  arithmetic_kernels()->unary(kind, 0, 0, floats, floats, count);
  convert_elements(TYPE_F32, floats, 0, TYPE_F64, values, 0, count);
}

// Of the columns of a strip, so far.
typedef struct {
  int64_t columns;
  double peaks[TILE], rests[TILE];
} Prefixes;

// Replaces `count` values, which are whole rows of the strip, with their results.
static void scan_tile(Prefixes *prefixes, ElementType type, double *values, int64_t count) {
  const int64_t columns = prefixes->columns;
  double terms[TILE], earlier[TILE];
  for (int64_t i = 0, column = 0; i < count; i++, column = column + 1 < columns ? column + 1 : 0) {
    const double x = values[i], peak = earlier[i] = prefixes->peaks[column];
    values[i] = prefixes->peaks[column] = x > peak || isnan(x) ? x : peak;
    terms[i] = x - values[i];
  }
  apply(UNARY_EXP, type, terms, count);
  for (int64_t i = 0, column = 0; i < count; i++, column = column + 1 < columns ? column + 1 : 0) {
    double *rest = &prefixes->rests[column];
    if (!isfinite(values[i]))
      *rest = 0;
    else if (values[i] > earlier[i]) // These factors compound, so they need all their bits
      *rest = (*rest + 1) * exp(earlier[i] - values[i]);
    else
      *rest += terms[i];
    terms[i] = *rest;
  }
  apply(UNARY_LOG1P, type, terms, count);
  for (int64_t i = 0; i < count; i++)
    values[i] += terms[i];
}

typedef struct {
  const Tensor *input, *output;
  AxisSplit shape;
} Scan;

// A strip has up to TILE columns, so a tile is several whole rows, or part of one.
static void scan_strips(void *context, int64_t begin, int64_t end, int worker) {
  const Scan *scan = context;
  const AxisSplit shape = scan->shape;
  const ElementType type = scan->input->type;
  const int64_t strips = ceil_div(shape.inner, TILE), step = max_i64(TILE / shape.inner, 1);
  Prefixes prefixes;
  double values[TILE];
  for (int64_t strip = begin; strip < end; strip++) {
    const int64_t column = strip % strips * TILE;
    prefixes.columns = min_i64(TILE, shape.inner - column);
    for (int64_t i = 0; i < prefixes.columns; i++)
      prefixes.peaks[i] = -INFINITY, prefixes.rests[i] = 0;
    for (int64_t row = 0; row < shape.count; row += step) {
      const int64_t first = (strip / strips * shape.count + row) * shape.inner + column,
                    count = min_i64(step, shape.count - row) * prefixes.columns;
      convert_elements(type, scan->input->data, first, TYPE_F64, values, 0, count);
      scan_tile(&prefixes, type, values, count);
      convert_elements(TYPE_F64, values, 0, type, scan->output->data, first, count);
    }
  }
}

static Status run_log_cumulative(RunContext *ctx, const void *state) {
  const Tensor *input = ctx->inputs[0];
  const int axis = axis_from_start(((const AlongAxis *)state)->axis, input->rank);
  const AxisSplit shape = split_at_axes(input, axis, axis + 1);
  pool_run_ranges(ctx->pool, shape.outer * ceil_div(shape.inner, TILE),
                  ceil_div(TASK_ELEMENTS, shape.count * min_i64(shape.inner, TILE)), scan_strips,
                  &(Scan){input, ctx->outputs[0], shape});
  return OK;
}

const Operator log_cumulative_operators[] = {
    {"LogCumSumExp", .since = 29, .min_inputs = 1, .types = TYPES_FLOAT, .in_place = INPUT_BIT(0),
     .axes = AXES_ONE, .state_size = sizeof(AlongAxis), .parse = parse_along_axis,
     .infer = infer_log_cumulative, .run = run_log_cumulative, .lanes = lanes_log_cumulative},
    {0},
};
