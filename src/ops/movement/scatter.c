// Operators that write at given indices. Updates are applied in order, so the last one wins.
#include <complex.h>
#include <inttypes.h>

#include "ops/movement/copy.h"
#include "ops/movement/gather.h"
#include "ops/movement/operands.h"
#include "tensor/convert.h"

typedef enum { REPLACE, ADD, MULTIPLY, MAXIMUM, MINIMUM, MEAN } Reduction;

typedef struct {
  AlongAxis along;
  Reduction reduction;
} Scatter;

static Status parse_reduction(ParseContext *ctx, void *state) {
  ((Scatter *)state)->reduction =
      parse_choice(ctx, "reduction", "none add mul max min mean", REPLACE);
  return OK;
}

static Status parse_scatter_elements(ParseContext *ctx, void *state) {
  TRY(parse_reduction(ctx, state));
  return parse_along_axis(ctx, &((Scatter *)state)->along);
}

static Status infer_updated(InferContext *ctx, const Scatter *op) {
  TypeSet types = TYPES_NUMBER;
  if (op->reduction != MEAN) types |= TYPE_BIT(TYPE_BOOL);
  if (op->reduction == ADD || op->reduction == MULTIPLY) types |= TYPES_COMPLEX;
  if (op->reduction != REPLACE) TRY(require_type(ctx, 0, types));
  TRY(require_same_type(ctx, 2, 0));
  return infer_same(ctx, NULL);
}

// Rounding a double sum or product to a narrower type gives what that type's own arithmetic does.
static inline double reduce_reals(Reduction reduction, double a, double b) {
  if (reduction == ADD) return a + b;
  if (reduction == MULTIPLY) return a * b;
  return (reduction == MAXIMUM ? b > a : b < a) || __builtin_isnan(b) ? b : a;
}

static uint64_t reduce_integers(Reduction reduction, uint64_t a, uint64_t b, bool is_signed) {
  if (reduction == ADD) return a + b;
  if (reduction == MULTIPLY) return a * b;
  bool is_greater = is_signed ? (int64_t)b > (int64_t)a : b > a;
  return is_greater == (reduction == MAXIMUM) ? b : a;
}

static void reduce_element(Reduction reduction, const Tensor *updates, int64_t from, Tensor *output,
                           int64_t to) {
  ElementType type = output->type;
  if (type_in(type, TYPES_COMPLEX)) {
    ElementType part = type == TYPE_COMPLEX64 ? TYPE_F32 : TYPE_F64;
    double complex a, b;
    convert_elements(part, output->data, 2 * to, TYPE_F64, &a, 0, 2);
    convert_elements(part, updates->data, 2 * from, TYPE_F64, &b, 0, 2);
    a = reduction == ADD ? a + b : a * b;
    convert_elements(TYPE_F64, &a, 0, part, output->data, 2 * to, 2);
  } else if (type_in(type, TYPES_FLOAT)) {
    double result =
        reduce_reals(reduction, tensor_real_at(output, to), tensor_real_at(updates, from));
    convert_elements(TYPE_F64, &result, 0, type, output->data, to, 1);
  } else {
    uint64_t result = reduce_integers(reduction, tensor_integer_at(output, to),
                                      tensor_integer_at(updates, from), type != TYPE_U64);
    convert_elements(TYPE_I64, &result, 0, type, output->data, to, 1);
  }
}

typedef struct {
  Reduction reduction;
  const Tensor *updates;
  Tensor *output;
  size_t size;
} Updating;

static inline void update(const Updating *job, int64_t from, int64_t to, int64_t count) {
  char *target = (char *)job->output->data + to * job->size;
  const char *source = (const char *)job->updates->data + from * job->size;
  ElementType type = job->output->type;
  if (job->reduction == REPLACE) {
    copy_block(target, source, count * job->size);
  } else if (type == TYPE_F32) {
    float *a = (float *)target;
    const float *b = (const float *)source;
    if (job->reduction == ADD)
      add_floats(a, b, a, count);
    else
      for (int64_t i = 0; i < count; i++)
        a[i] = reduce_reals(job->reduction, a[i], b[i]);
  } else if (type == TYPE_I64) {
    uint64_t *a = (uint64_t *)target;
    for (int64_t i = 0; i < count; i++)
      a[i] = reduce_integers(job->reduction, a[i], ((const uint64_t *)source)[i], true);
  } else {
    for (int64_t i = 0; i < count; i++)
      reduce_element(job->reduction, job->updates, from + i, job->output, to + i);
  }
}

// The terms of a mean of integers are divided before they are added, so that nothing overflows.
typedef struct {
  uint64_t quotient; // Rounded down
  uint64_t remainder;
} IntegerMean;

static void add_integer_term(IntegerMean *mean, int64_t term, bool is_signed, int64_t terms) {
  const bool is_negative = is_signed && term < 0;
  const uint64_t size = is_negative ? ~(uint64_t)term : (uint64_t)term;
  mean->quotient += is_negative ? ~(size / terms) : size / terms;
  mean->remainder += is_negative ? terms - 1 - size % terms : size % terms;
  if (mean->remainder < (uint64_t)terms) return;
  mean->remainder -= terms;
  mean->quotient++;
}

static void average_integers(Arena *scratch, const Updating *job, const Picks *picks,
                             const int64_t *counts) {
  Tensor *output = job->output;
  const int64_t size = picks->block_size;
  const bool is_signed = output->type != TYPE_U64;
  IntegerMean *means = NEW_ARRAY(scratch, IntegerMean, output->count);
  for (int64_t i = 0; i < job->updates->count; i++) {
    const int64_t block = picks->blocks[i / size];
    add_integer_term(&means[block * size + i % size], tensor_integer_at(job->updates, i), is_signed,
                     counts[block] + 1);
  }
  for (int64_t i = 0; i < output->count; i++) {
    if (!counts[i / size]) continue;
    add_integer_term(&means[i], tensor_integer_at(output, i), is_signed, counts[i / size] + 1);
    convert_elements(TYPE_I64, &means[i].quotient, 0, output->type, output->data, i, 1);
  }
}

static void divide_blocks(double *sums, int64_t blocks, int64_t size, const int64_t *counts) {
  for (int64_t block = 0; block < blocks; block++)
    for (int64_t i = 0; counts[block] && i < size; i++)
      sums[block * size + i] /= (double)(counts[block] + 1);
}

// Only a sum of doubles could overflow a double, so only their terms are divided first.
static void average_reals(Arena *scratch, const Updating *job, const Picks *picks,
                          const int64_t *counts) {
  Tensor *output = job->output;
  const int64_t size = picks->block_size;
  const bool divides_first = output->type == TYPE_F64;
  double *sums = tensor_as(scratch, output, TYPE_F64)->data;
  const double *terms = tensor_as(scratch, job->updates, TYPE_F64)->data;
  if (divides_first) divide_blocks(sums, output->count / size, size, counts);
  for (int64_t pick = 0; pick < picks->count; pick++, terms += size) {
    const int64_t block = picks->blocks[pick];
    for (int64_t i = 0; i < size; i++)
      sums[block * size + i] += divides_first ? terms[i] / (double)(counts[block] + 1) : terms[i];
  }
  if (divides_first) return;
  divide_blocks(sums, output->count / size, size, counts);
  convert_elements(TYPE_F64, sums, 0, output->type, output->data, 0, output->count);
}

// Each block of the output becomes the mean of itself and of the updates that are meant for it.
static void average(Arena *scratch, const Updating *job, const Picks *picks) {
  int64_t *counts = NEW_ARRAY(scratch, int64_t, job->output->count / picks->block_size);
  for (int64_t pick = 0; pick < picks->count; pick++)
    counts[picks->blocks[pick]]++;
  (type_in(job->output->type, TYPES_FLOAT) ? average_reals : average_integers)(scratch, job, picks,
                                                                               counts);
}

// The output may have the memory of input 0, which another input may be too.
static const Tensor *apart_from_output(RunContext *ctx, int index) {
  const Tensor *input = ctx->inputs[index];
  return input->data == ctx->outputs[0]->data ? tensor_clone(ctx->scratch, input) : input;
}

static Updating begin_updating(RunContext *ctx, const Scatter *op) {
  Tensor *output = ctx->outputs[0];
  copy_tensor(ctx->pool, ctx->inputs[0], output);
  return (Updating){op->reduction, apart_from_output(ctx, 2), output, type_size(output->type)};
}

static Status infer_scatter_elements(InferContext *ctx, const void *state) {
  const Scatter *op = state;
  TRY(check_element_indices(ctx, op->along.axis));
  TRY(require_shape(ctx, 2, ctx->inputs[1]->rank, ctx->inputs[1]->dims));
  return infer_updated(ctx, op);
}

static Status run_scatter_elements(RunContext *ctx, const void *state) {
  const Scatter *op = state;
  const Tensor *data = ctx->inputs[0], *given = apart_from_output(ctx, 1);
  int axis = axis_from_start(op->along.axis, data->rank);
  const int64_t *indices;
  TRY(resolve_indices(ctx->scratch, given, &data->dims[axis], 1, &indices));
  Updating job = begin_updating(ctx, op);
  int64_t length = given->dims[data->rank - 1], step = axis != data->rank - 1;
  int64_t stride = dims_product(data->dims, axis + 1, data->rank);
  int64_t *targets = op->reduction == MEAN ? NEW_BUFFER(ctx->scratch, int64_t, given->count) : NULL;
  for (int64_t row = 0, first = 0; first < given->count; row++, first += length) {
    int64_t offset = element_row_offset(data, given, axis, row);
    for (int64_t i = 0; i < length; i++) {
      const int64_t target = offset + i * step + indices[first + i] * stride;
      if (targets)
        targets[first + i] = target;
      else
        update(&job, first + i, target, 1);
    }
  }
  if (targets)
    average(ctx->scratch, &job,
            &(Picks){.blocks = targets, .count = given->count, .block_size = 1});
  return OK;
}

static Status infer_scatter_nd(InferContext *ctx, const void *state) {
  Dim dims[MAX_RANK];
  int rank;
  TRY(shape_of_picks(ctx, 0, dims, &rank));
  if (rank >= 0) TRY(require_shape(ctx, 2, rank, dims));
  return infer_updated(ctx, state);
}

static Status run_scatter_nd(RunContext *ctx, const void *state) {
  Picks picks;
  TRY(resolve_picks(ctx, 0, &picks));
  Updating job = begin_updating(ctx, state);
  if (job.reduction == MEAN) {
    average(ctx->scratch, &job, &picks);
    return OK;
  }
  for (int64_t i = 0; i < picks.count; i++)
    update(&job, i * picks.block_size, picks.blocks[i] * picks.block_size, picks.block_size);
  return OK;
}

static void lanes_scatter_nd(Lanes *lanes, const void *state) {
  int rank = lanes->inputs[0]->rank, update_rank = lanes->inputs[2]->rank;
  for (int axis = lanes->inputs[1]->rank - 1; axis < update_rank; axis++) {
    int lane = axis - update_rank + rank;
    if (lane < 0) continue;
    lane_through(lanes, lane);
    lane_input(lanes, lane, 2, axis);
  }
}

typedef struct {
  int64_t axis;
  bool is_circular;
  const Node *node;
} TensorScatter;

static Status parse_tensor_scatter(ParseContext *ctx, void *state) {
  *(TensorScatter *)state = (TensorScatter){
      parse_integer(ctx, "axis", -2), parse_choice(ctx, "mode", "linear circular", 0), ctx->node};
  return OK;
}

static Status infer_tensor_scatter(InferContext *ctx, const void *state) {
  const Fact *cache = ctx->inputs[0], *entries = ctx->inputs[1];
  int time;
  TRY(resolve_axis(((const TensorScatter *)state)->axis, cache->rank, &time));
  if (time == 0) return fail(INVALID_MODEL, "axis must not be 0, which is the batch");
  TRY(require_same_type(ctx, 1, 0));
  TRY(require_rank(ctx, 1, cache->rank, cache->rank));
  TRY(require_type(ctx, 2, TYPES_INDEX));
  TRY(require_shape(ctx, 2, 1, cache->dims));
  for (int axis = 0; axis < cache->rank; axis++)
    if (axis != time) TRY(require_equal_axis(ctx, 0, axis, 1, axis));
  if (dim_at_most(dim_add(cache->dims[time], dim_of(1)), entries->dims[time]))
    return fail(RUN_FAILED, "the update %s is longer than the cache %s",
                fact_format(ctx->arena, entries), fact_format(ctx->arena, cache));
  return infer_same(ctx, NULL);
}

static Status run_tensor_scatter(RunContext *ctx, const void *state) {
  const TensorScatter *op = state;
  const Tensor *entries = apart_from_output(ctx, 1), *starts = run_input(ctx, 2);
  Tensor *cache = ctx->outputs[0];
  int time = axis_from_start(op->axis, cache->rank);
  int64_t capacity = cache->dims[time], length = entries->dims[time];
  int64_t outer = dims_product(cache->dims, 1, time);
  int64_t inner = dims_product(cache->dims, time + 1, cache->rank);
  for (int64_t row = 0; starts && !op->is_circular && row < cache->dims[0]; row++) {
    const int64_t start = tensor_integer_at(starts, row);
    if (start >= 0 && start <= capacity - length) continue;
    Status status =
        fail(INVALID_ARGUMENT, "write index %" PRId64 " is out of range: expected 0 to %" PRId64,
             start, capacity - length);
    return status_from_input(status, op->node->inputs[2]);
  }
  copy_tensor(ctx->pool, ctx->inputs[0], cache);
  for (int64_t row = 0; row < cache->dims[0]; row++) {
    int64_t start = starts ? (tensor_integer_at(starts, row) % capacity + capacity) % capacity : 0;
    for (int64_t done = 0, count; done < length; done += count, start = 0) {
      count = min_i64(length - done, capacity - start);
      StridedCopy copy;
      copy_begin(&copy, (row * outer * length + done) * inner,
                 (row * outer * capacity + start) * inner);
      copy_add_axis(&copy, outer, length * inner, capacity * inner);
      copy_add_axis(&copy, count * inner, 1, 1);
      strided_copy(ctx->pool, &copy, entries, cache);
    }
  }
  return OK;
}

static void lanes_tensor_scatter(Lanes *lanes, const void *state) {
  int rank = lanes->inputs[0]->rank;
  for (int axis = 0; axis < rank; axis++) {
    if (axis == axis_from_start(((const TensorScatter *)state)->axis, rank)) continue;
    lane_through(lanes, axis);
    lane_input(lanes, axis, 1, axis);
  }
  lane_input(lanes, 0, 2, 0);
}

#define SCATTER                                                                                    \
  .min_inputs = 3, .types = TYPES_UNPACKED, .moves = INPUT_BIT(0) | INPUT_BIT(2),                  \
  .in_place = INPUT_BIT(0), .state_size = sizeof(Scatter)

const Operator scatter_operators[] = {
    {"Scatter", SCATTER, .parse = parse_scatter_elements, .infer = infer_scatter_elements,
     .run = run_scatter_elements, .lanes = lanes_elements},
    {"ScatterElements", SCATTER, .parse = parse_scatter_elements, .infer = infer_scatter_elements,
     .run = run_scatter_elements, .lanes = lanes_elements},
    {"ScatterND", SCATTER, .parse = parse_reduction, .infer = infer_scatter_nd,
     .run = run_scatter_nd, .lanes = lanes_scatter_nd},
    {"TensorScatter", .min_inputs = 2, .max_inputs = 3, .moves = INPUT_BIT(0) | INPUT_BIT(1),
     .in_place = INPUT_BIT(0), .state_inputs = INPUT_BIT(0), .state_outputs = INPUT_BIT(0),
     .state_size = sizeof(TensorScatter), .parse = parse_tensor_scatter,
     .infer = infer_tensor_scatter, .run = run_tensor_scatter, .lanes = lanes_tensor_scatter},
    {0},
};
