// ArgMax, ArgMin, Hardmax and TopK.
#include "base/vectorize.h"
#include "ops/core/operator.h"
#include "ops/reduce/candidates.h"
#include "ops/reduce/fold.h"
#include "tensor/convert.h"

#include <math.h>
#include <string.h>

enum { TASK_ELEMENTS = 16384, STRIP = 256, MOST_WIDENED = 1 << 18 };
#define MIDDLE_KEY (UINT64_C(1) << 63)

typedef struct {
  int64_t axis;
  bool smallest, takes_last, keeps_axis;
  bool flattens; // Hardmax before opset 13 works on all axes from `axis` on
  int64_t k;     // TopK before opset 10
} Ranking;

// For an axis that the rule has accepted.
static int ranked_axis(const Ranking *op, int rank) {
  return (int)(op->axis < 0 ? op->axis + rank : op->axis);
}

// Of a floating-point number's bits, given those of its sign and of infinity.
static inline uint64_t real_key(uint64_t bits, uint64_t sign, uint64_t infinity) {
  const uint64_t magnitude = bits & ~sign, negative = -(uint64_t)(bits != magnitude);
  return magnitude > infinity ? UINT64_MAX : MIDDLE_KEY + ((magnitude ^ negative) - negative);
}

// An integer that orders as the element does, with NaN above all else.
static inline uint64_t order_key(ElementType type, const void *data, int64_t index) {
  switch (type) {
  case TYPE_I8: return MIDDLE_KEY + ((const int8_t *)data)[index];
  case TYPE_I16: return MIDDLE_KEY + ((const int16_t *)data)[index];
  case TYPE_I32: return MIDDLE_KEY + ((const int32_t *)data)[index];
  case TYPE_I64: return MIDDLE_KEY + ((const int64_t *)data)[index];
  case TYPE_U8: return ((const uint8_t *)data)[index];
  case TYPE_U16: return ((const uint16_t *)data)[index];
  case TYPE_U32: return ((const uint32_t *)data)[index];
  case TYPE_U64: return ((const uint64_t *)data)[index];
  case TYPE_F16: return real_key(((const uint16_t *)data)[index], 0x8000, 0x7c00);
  case TYPE_BF16: return real_key(((const uint16_t *)data)[index], 0x8000, 0x7f80);
  case TYPE_F32: {
    uint32_t bits;
    memcpy(&bits, (const float *)data + index, sizeof bits);
    return real_key(bits, 0x80000000, 0x7f800000);
  }
  default: {
    uint64_t bits;
    memcpy(&bits, (const double *)data + index, sizeof bits);
    return real_key(bits, MIDDLE_KEY, UINT64_C(0x7ff) << 52);
  }
  }
}

// Each worker's room for the halves that it widens for the vector kernels.
typedef struct {
  float *floats; // NULL for other types, and for an axis that is longer than the room
  int64_t room;
} Widening;

static Widening widening_for(RunContext *ctx, AxisSplit shape, int64_t lines) {
  if (!type_in(ctx->inputs[0]->type, TYPES_HALF) || shape.count > MOST_WIDENED)
    return (Widening){0};
  const int64_t room = min_i64(shape.count * lines, MOST_WIDENED);
  return (Widening){NEW_BUFFER(ctx->scratch, float, room *pool_size(ctx->pool)), room};
}

typedef struct {
  const Ranking *op;
  const Tensor *input;
  AxisSplit shape;
  int64_t *positions;
  Widening widening;
} Search;

// NaN wins, for the smallest as for the largest.
static inline __attribute__((always_inline)) int64_t search_line(const Search *search,
                                                                 ElementType type, int64_t start) {
  bool has_nan = type_in(type, TYPES_FLOAT), smallest = search->op->smallest;
  uint64_t best = 0;
  int64_t position = 0;
  for (int64_t i = 0; i < search->shape.count; i++) {
    uint64_t key = order_key(type, search->input->data, start + i * search->shape.inner);
    if (smallest && !(has_nan && key == UINT64_MAX)) key = ~key;
    if (key > best || (key == best && search->op->takes_last)) {
      best = key;
      position = i;
    }
  }
  return position;
}

// The common types have loops of their own.
static int64_t extreme_position(const Search *search, int64_t start) {
  switch (search->input->type) {
  case TYPE_I32: return search_line(search, TYPE_I32, start);
  case TYPE_I64: return search_line(search, TYPE_I64, start);
  case TYPE_F32: return search_line(search, TYPE_F32, start);
  case TYPE_F64: return search_line(search, TYPE_F64, start);
  default: return search_line(search, search->input->type, start);
  }
}

// The first extremes of some columns of floats: their values first, and then their places.
static void search_float_columns(const Search *search, const float *from, int64_t columns,
                                 int64_t *to) {
  const AxisSplit shape = search->shape;
  float best[STRIP];
  int32_t places[STRIP];
  reduce_kernels()->columns(search->op->smallest ? FOLD_MINIMUM : FOLD_MAXIMUM, from, shape.count,
                            shape.inner, columns, best);
  memset(places, 0, columns * sizeof *places);
  for (int32_t i = (int32_t)shape.count - 1; i >= 0; i--) {
    const float *row = from + i * shape.inner;
    FOR_EACH_INDEX(j, columns)
      places[j] ^= (places[j] ^ i) & -((row[j] == best[j]) | isunordered(row[j], 0.0f));
  }
  FOR_EACH_INDEX(j, columns)
    to[j] = places[j];
}

static void search_float_rows(const Search *search, int64_t first, int64_t rows) {
  const ReduceKernels *kernels = reduce_kernels();
  int64_t count = search->shape.count;
  const float *from = (const float *)search->input->data + first * count;
  float best[STRIP];
  kernels->rows(search->op->smallest ? FOLD_MINIMUM : FOLD_MAXIMUM, from, rows, count, best);
  for (int64_t row = 0; row < rows; row++)
    search->positions[first + row] = kernels->find(from + row * count, count, best[row]);
}

static void search_range(void *context, int64_t begin, int64_t end, int worker) {
  const Search *search = context;
  const AxisSplit shape = search->shape;
  bool is_fast =
      search->input->type == TYPE_F32 && !search->op->takes_last && shape.count <= INT32_MAX;
  for (int64_t at = begin, step; at < end; at += step) {
    int64_t column = at % shape.inner, start = (at - column) * shape.count + column;
    step = min_i64(end - at, STRIP);
    if (!is_fast) {
      step = 1;
      search->positions[at] = extreme_position(search, start);
    } else if (shape.inner == 1) {
      step = min_i64(step, ceil_div(4096, shape.count));
      search_float_rows(search, at, step);
    } else {
      step = min_i64(step, shape.inner - column);
      search_float_columns(search, (const float *)search->input->data + start, step,
                           search->positions + at);
    }
  }
}

// Widens some rows, or some columns, and searches those as a tensor of their own.
static void search_halves(void *context, int64_t begin, int64_t end, int worker) {
  const Search *search = context;
  const AxisSplit shape = search->shape;
  const Tensor *input = search->input;
  Tensor wide = {.type = TYPE_F32,
                 .data = search->widening.floats + worker * search->widening.room};
  for (int64_t at = begin, lines; at < end; at += lines) {
    const int64_t column = at % shape.inner, start = (at - column) * shape.count + column;
    lines = min_i64(end - at, search->widening.room / shape.count);
    Search part = {.op = search->op, .input = &wide, .positions = search->positions + at};
    if (shape.inner == 1) {
      part.shape = (AxisSplit){lines, shape.count, 1};
      convert_elements(input->type, input->data, start, TYPE_F32, wide.data, 0,
                       lines * shape.count);
    } else {
      lines = min_i64(lines, shape.inner - column);
      part.shape = (AxisSplit){1, shape.count, lines};
      for (int64_t i = 0; i < shape.count; i++)
        convert_elements(input->type, input->data, start + i * shape.inner, TYPE_F32, wide.data,
                         i * lines, lines);
    }
    search_range(&part, 0, lines, worker);
  }
}

static void find_extremes(RunContext *ctx, const Ranking *op, AxisSplit shape, int64_t *positions) {
  Search search = {.op = op,
                   .input = ctx->inputs[0],
                   .shape = shape,
                   .positions = positions,
                   .widening = widening_for(ctx, shape, STRIP)};
  int64_t grain = max_i64(ceil_div(TASK_ELEMENTS, shape.count), min_i64(shape.inner, 64));
  pool_run_ranges(ctx->pool, shape.outer * shape.inner, grain,
                  search.widening.floats ? search_halves : search_range, &search);
}

static Status parse_position(ParseContext *ctx, void *state) {
  *(Ranking *)state =
      (Ranking){parse_axis(ctx), *(const bool *)ctx->variant,
                parse_flag(ctx, "select_last_index", false), parse_flag(ctx, "keepdims", true)};
  return OK;
}

static Status infer_position(InferContext *ctx, const void *state) {
  const Ranking *op = state;
  const Fact *input = ctx->inputs[0];
  int ranked;
  TRY(resolve_axis(op->axis, input->rank, &ranked));
  Fact *output = infer_output(ctx, 0, TYPE_I64, input->rank - !op->keeps_axis);
  for (int axis = 0, kept = 0; axis < input->rank; axis++)
    if (axis != ranked || op->keeps_axis)
      output->dims[kept++] = axis == ranked ? dim_of(1) : input->dims[axis];
  return OK;
}

static Status run_position(RunContext *ctx, const void *state) {
  int axis = ranked_axis(state, ctx->inputs[0]->rank);
  AxisSplit shape = split_at_axes(ctx->inputs[0], axis, axis + 1);
  if (shape.count == 0)
    return fail(RUN_FAILED, "axis %d is empty, so it has no largest or smallest element", axis);
  find_extremes(ctx, state, shape, ctx->outputs[0]->data);
  return OK;
}

static void lanes_ranking(Lanes *lanes, const void *state) {
  const Ranking *op = state;
  int rank = lanes->inputs[0]->rank, ranked = ranked_axis(op, rank);
  for (int axis = 0; axis < (op->flattens ? ranked : rank); axis++) {
    if (axis == ranked) continue;
    lane_input(lanes, axis, 0, axis);
    for (int output = 0; output < lanes->output_count; output++)
      lane_output(lanes, axis, output, axis - (axis > ranked && !op->keeps_axis));
  }
}

static Status parse_hardmax(ParseContext *ctx, void *state) {
  *(Ranking *)state = (Ranking){parse_axis(ctx), .keeps_axis = true, .flattens = ctx->opset < 13};
  return OK;
}

static Status infer_hardmax(InferContext *ctx, const void *state) {
  int axis;
  TRY(resolve_axis(((const Ranking *)state)->axis, ctx->inputs[0]->rank, &axis));
  return infer_same(ctx, state);
}

static Status run_hardmax(RunContext *ctx, const void *state) {
  const Ranking *op = state;
  Tensor *output = ctx->outputs[0];
  int axis = ranked_axis(op, output->rank);
  AxisSplit shape = split_at_axes(output, axis, op->flattens ? output->rank : axis + 1);
  int64_t *positions = NEW_BUFFER(ctx->scratch, int64_t, shape.outer * shape.inner);
  find_extremes(ctx, op, shape, positions);
  memset(output->data, 0, tensor_bytes(output));
  for (int64_t at = 0; at < shape.outer * shape.inner; at++) {
    int64_t index =
        (at / shape.inner * shape.count + positions[at]) * shape.inner + at % shape.inner;
    convert_elements(TYPE_F32, &(float){1}, 0, output->type, output->data, index, 1);
  }
  return OK;
}

static Status parse_top(ParseContext *ctx, void *state) {
  Ranking *op = state;
  *op = (Ranking){parse_axis(ctx), !parse_flag(ctx, "largest", true), .keeps_axis = true};
  parse_ignore(ctx, "sorted"); // 0 allows any order
  if (ctx->opset >= 10) return OK;
  parse_require(ctx, "k");
  op->k = parse_integer(ctx, "k", 0);
  return OK;
}

static Status infer_top(InferContext *ctx, const void *state) {
  const Ranking *op = state;
  const Fact *input = ctx->inputs[0];
  int axis, count;
  TRY(resolve_axis(op->axis, input->rank, &axis));
  Dim k = dim_of(op->k), size = input->dims[axis];
  if (ctx->input_count > 1) {
    const Dim *values;
    TRY(require_scalar(ctx, 1));
    TRY(infer_values(ctx, 1, 1, &values, &count));
    k = values ? values[0] : infer_unknown(ctx);
  }
  if (dim_at_most(k, dim_of(-1)) || (dim_at_most(size, k) && dim_differs(size, k)))
    return fail(INVALID_ARGUMENT, "k is %s, but must be from 0 to %s, the size of axis %d",
                dim_format(ctx->arena, k), dim_format(ctx->arena, size), axis);
  infer_output_like(ctx, 0, input->type, input)->dims[axis] = k;
  infer_output_like(ctx, 1, TYPE_I64, input)->dims[axis] = k;
  return OK;
}

typedef struct {
  const RunContext *ctx;
  AxisSplit shape;
  int64_t k, room;
  uint64_t flip;
  Candidate *candidates; // Twice `room` for each worker
  Widening widening;
} Selection;

// Elements `step` apart. Their keys are flipped where the smallest are wanted.
typedef struct {
  const void *data;
  int64_t start, step, count;
  uint64_t flip;
} Line;

// Holds on to the elements from `first` on that beat element `rival`, until the room is full or the
// line ends. Returns where it stopped.
static inline __attribute__((always_inline)) int64_t gather_better(ElementType type, Line line,
                                                                   int64_t first, int64_t rival,
                                                                   Candidate **next,
                                                                   const Candidate *end) {
  const ReduceKernels *kernels = reduce_kernels();
  const uint64_t threshold = order_key(type, line.data, line.start + rival * line.step) ^ line.flip;
  // Vectors of floats reject most elements much sooner than their keys can be made.
  const float *floats =
      type == TYPE_F32 && line.step == 1 ? (const float *)line.data + line.start : NULL;
  const float sign = line.flip ? -1 : 1, bar = floats ? sign * floats[rival] : 0;
  Candidate *to = *next;
  int64_t i = first;
  for (; i < line.count; i++) {
    if (floats) i += kernels->find_above(floats + i, line.count - i, sign, bar);
    if (i == line.count) break;
    const uint64_t key = order_key(type, line.data, line.start + i * line.step) ^ line.flip;
    if (key <= threshold) continue;
    if (to == end) break;
    *to++ = (Candidate){key, i};
  }
  *next = to;
  return i;
}

// Leaves the best k in `room`, in the line's order, and returns the index of the least of them.
// Whenever the room is full, it keeps the best so far, whose least the others then have to beat.
// If `rival` is not -1, they have to beat that element from the start, and -1 says that too few do.
static inline __attribute__((always_inline)) int64_t
select_typed(ElementType type, Line line, int64_t k, int64_t rival, Candidate *room, int64_t size) {
  Candidate *next = room;
  int64_t i = 0;
  for (; rival < 0 && i < min_i64(size, line.count); i++)
    *next++ = (Candidate){order_key(type, line.data, line.start + i * line.step) ^ line.flip, i};
  for (;; next = room + k) {
    if (rival >= 0) i = gather_better(type, line, i, rival, &next, room + size);
    if (next - room < k) return -1;
    rival = room[keep_best(room, next - room, k, room + size)].index;
    if (i == line.count) return rival;
  }
}

// The common types have loops of their own.
static int64_t select_unsorted(ElementType type, Line line, int64_t k, int64_t rival,
                               Candidate *room, int64_t size) {
  switch (type) {
  case TYPE_I32: return select_typed(TYPE_I32, line, k, rival, room, size);
  case TYPE_I64: return select_typed(TYPE_I64, line, k, rival, room, size);
  case TYPE_F32: return select_typed(TYPE_F32, line, k, rival, room, size);
  case TYPE_F64: return select_typed(TYPE_F64, line, k, rival, room, size);
  default: return select_typed(type, line, k, rival, room, size);
  }
}

// An element that about 2k others beat, by a sample of the line; or -1 if that is not worth
// finding.
static int64_t guess_rival(ElementType type, Line line, int64_t k, Candidate *room) {
  enum { SAMPLED_RANK = 16, LEAST_GAP = 8 };
  const int64_t gap = 2 * k / SAMPLED_RANK | 1; // Odd, since data often repeat by powers of two
  if (gap < LEAST_GAP || line.count < 8 * k) return -1;
  line.step *= gap;
  line.count /= gap;
  return gap * select_unsorted(type, line, SAMPLED_RANK, -1, room, 3L * SAMPLED_RANK);
}

static const Candidate *select_best(const Selection *job, ElementType type, const void *data,
                                    int64_t start, Candidate *room) {
  const Line line = {.data = data,
                     .start = start,
                     .step = job->shape.inner,
                     .count = job->shape.count,
                     .flip = job->flip};
  const int64_t rival = guess_rival(type, line, job->k, room);
  if (select_unsorted(type, line, job->k, rival, room, job->room) < 0)
    select_unsorted(type, line, job->k, -1, room, job->room);
  return sort_candidates(room, room + job->room, job->k);
}

static const Candidate *select_in_line(const Selection *job, int64_t start, int worker) {
  const Tensor *input = job->ctx->inputs[0];
  Candidate *room = job->candidates + 2 * job->room * worker;
  if (!job->widening.floats) return select_best(job, input->type, input->data, start, room);
  float *wide = job->widening.floats + worker * job->widening.room;
  convert_elements(input->type, input->data, start, TYPE_F32, wide, 0, job->shape.count);
  return select_best(job, TYPE_F32, wide, 0, room);
}

static void select_range(void *context, int64_t begin, int64_t end, int worker) {
  const Selection *job = context;
  const AxisSplit shape = job->shape;
  const Tensor *input = job->ctx->inputs[0], *values = run_output(job->ctx, 0),
               *indices = run_output(job->ctx, 1);
  size_t size = type_size(input->type);
  for (int64_t at = begin; at < end; at++) {
    int64_t column = at % shape.inner, start = (at - column) * shape.count + column;
    const Candidate *best = select_in_line(job, start, worker);
    for (int64_t i = 0, to = (at - column) * job->k + column; i < job->k; i++, to += shape.inner) {
      if (values)
        memcpy((char *)values->data + to * size,
               (const char *)input->data + (start + best[i].index * shape.inner) * size, size);
      if (indices) ((int64_t *)indices->data)[to] = best[i].index;
    }
  }
}

static Status run_top(RunContext *ctx, const void *state) {
  const Ranking *op = state;
  const Tensor *input = ctx->inputs[0];
  int axis = ranked_axis(op, input->rank);
  AxisSplit shape = split_at_axes(input, axis, axis + 1);
  int64_t k = ctx->outputs[ctx->outputs[0] ? 0 : 1]->dims[axis];
  const int64_t room = min_i64(3 * k + 2, shape.count);
  Selection job = {.ctx = ctx,
                   .shape = shape,
                   .k = k,
                   .room = room,
                   .flip = op->smallest ? UINT64_MAX : 0,
                   .candidates =
                       NEW_BUFFER(ctx->scratch, Candidate, 2 * room * pool_size(ctx->pool)),
                   .widening = shape.inner == 1 ? widening_for(ctx, shape, 1) : (Widening){0}};
  pool_run_ranges(ctx->pool, shape.outer * shape.inner, ceil_div(TASK_ELEMENTS / 4, shape.count),
                  select_range, &job);
  return OK;
}

#define RANKING .state_size = sizeof(Ranking), .lanes = lanes_ranking
#define POSITION                                                                                   \
  RANKING, .min_inputs = 1, .types = TYPES_NUMBER, .parse = parse_position,                        \
           .infer = infer_position, .run = run_position, .axes = AXES_PICKED
#define HARDMAX                                                                                    \
  RANKING, .min_inputs = 1, .types = TYPES_FLOAT, .parse = parse_hardmax, .infer = infer_hardmax,  \
           .run = run_hardmax
#define TOP                                                                                        \
  RANKING, .max_outputs = 2, .types = TYPES_NUMBER, .parse = parse_top, .infer = infer_top,        \
           .run = run_top, .size_inputs = INPUT_BIT(1), .axes = AXES_ONE, .default_axis = -1

const Operator ranking_operators[] = {
    {"ArgMax", POSITION, .variant = &(const bool){false}},
    {"ArgMin", POSITION, .variant = &(const bool){true}},
    {"Hardmax", .until = 12, HARDMAX, .axes = AXES_ONWARD, .default_axis = 1,
     .arithmetic = DOES_STEP},
    {"Hardmax", .since = 13, HARDMAX, .axes = AXES_ONE, .default_axis = -1,
     .arithmetic = DOES_STEP},
    {"TopK", .until = 9, TOP, .min_inputs = 1},
    {"TopK", .since = 10, TOP, .min_inputs = 2},
    {0},
};
