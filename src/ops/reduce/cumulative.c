// CumSum and CumProd.
#include "base/vectorize.h"
#include "ops/core/operator.h"
#include "ops/reduce/fold.h"
#include "tensor/convert.h"

enum { TILE = 1024 };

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
  ElementType type;
  AxisSplit shape;
  const void *from;
  void *to;
} Scan;

// Each result is the one before it, joined with an element. A single column keeps it in a register.
// Integers are unsigned and multiplied as `Wide`, so that they wrap.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define SCAN_TASK(name, Type, Wide)                                                                \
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
          y[step] = total = scan.op.multiplies ? (Wide)total * *next : total + *next;              \
        } else if (scan.op.multiplies) {                                                           \
          FOR_EACH_INDEX(j, inner)                                                                 \
            y[step + j] = (Wide)y[j] * next[j];                                                    \
        } else {                                                                                   \
          FOR_EACH_INDEX(j, inner)                                                                 \
            y[step + j] = y[j] + next[j];                                                          \
        }                                                                                          \
      }                                                                                            \
    }                                                                                              \
  }
// NOLINTEND(bugprone-macro-parentheses)
SCAN_TASK(scan_floats, float, float)
SCAN_TASK(scan_doubles, double, double)
SCAN_TASK(scan_8_bits, uint8_t, unsigned)
SCAN_TASK(scan_16_bits, uint16_t, unsigned)
SCAN_TASK(scan_32_bits, uint32_t, uint32_t)
SCAN_TASK(scan_64_bits, uint64_t, uint64_t)

// Inlined, so that the total of a single column stays in a register.
static inline __attribute__((always_inline)) void scan_tile(Cumulative op, float *restrict tile,
                                                            int64_t rows, int64_t columns,
                                                            float *restrict totals) {
  for (int64_t i = 0; i < rows; i++) {
    float *row = tile + (op.reverse ? rows - 1 - i : i) * columns;
    for (int64_t j = 0; j < columns; j++) {
      const float before = totals[j];
      totals[j] = op.multiplies ? before * row[j] : before + row[j];
      row[j] = op.exclusive ? before : totals[j];
    }
  }
}

// Goes down the columns from element `start` with totals in float, a tile at a time. A tile is
// several whole rows, or part of one.
static void scan_half_columns(const Scan *scan, int64_t start, int64_t columns) {
  const AxisSplit shape = scan->shape;
  const Cumulative op = scan->op;
  float totals[TILE], tile[TILE];
  for (int64_t j = 0; j < columns; j++)
    totals[j] = op.multiplies ? 1 : op.exclusive ? 0.0f : -0.0f;
  for (int64_t done = 0, rows; done < shape.count; done += rows) {
    rows = min_i64(max_i64(TILE / shape.inner, 1), shape.count - done);
    const int64_t first = start + (op.reverse ? shape.count - done - rows : done) * shape.inner;
    convert_elements(scan->type, scan->from, first, TYPE_F32, tile, 0, rows * columns);
    if (columns == 1)
      scan_tile(op, tile, rows, 1, totals);
    else
      scan_tile(op, tile, rows, columns, totals);
    convert_elements(TYPE_F32, tile, 0, scan->type, scan->to, first, rows * columns);
  }
}

static void scan_halves(void *context, int64_t begin, int64_t end, int worker) {
  const Scan *scan = context;
  const AxisSplit shape = scan->shape;
  for (int64_t outer = begin; outer < end; outer++)
    for (int64_t column = 0; column < shape.inner; column += TILE)
      scan_half_columns(scan, outer * shape.count * shape.inner + column,
                        min_i64(TILE, shape.inner - column));
}

static RangeTask scan_task(ElementType type) {
  static const RangeTask integers[] = {scan_8_bits, scan_16_bits, scan_32_bits, scan_64_bits};
  if (type_in(type, TYPES_INTEGER)) return integers[__builtin_ctz(type_size(type))];
  return type == TYPE_F32 ? scan_floats : type == TYPE_F64 ? scan_doubles : scan_halves;
}

static Status run_cumulative(RunContext *ctx, const void *state) {
  Tensor *output = ctx->outputs[0];
  int axis;
  TRY(resolve_axis(tensor_integer_at(ctx->inputs[1], 0), output->rank, &axis));
  Scan scan = {.op = *(const Cumulative *)state,
               .type = output->type,
               .shape = split_at_axes(output, axis, axis + 1),
               .from = ctx->inputs[0]->data,
               .to = output->data};
  pool_run_ranges(ctx->pool, scan.shape.outer, ceil_div(8192, scan.shape.count * scan.shape.inner),
                  scan_task(output->type), &scan);
  return OK;
}

#define CUMULATIVE                                                                                 \
  .min_inputs = 2, .types = TYPES_NUMBER, .state_size = sizeof(Cumulative),                        \
  .parse = parse_cumulative, .infer = infer_cumulative, .run = run_cumulative,                     \
  .lanes = lanes_cumulative

const Operator cumulative_operators[] = {
    {"CumSum", CUMULATIVE, .variant = &(const bool){false}, .arithmetic = DOES_SUM},
    {"CumProd", CUMULATIVE, .variant = &(const bool){true}},
    {0},
};
