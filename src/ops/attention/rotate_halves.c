// The internal operator RotateHalves(x, cosines, sines), for rotary embedding that was spelled out:
//
//   x * cosines + Concat(-second half of x, first half of x) * sines
//
// All three are floats with one even size of the last axis, and broadcast on the others. The two
// halves of a table need not be equal. `perm` first transposes x, and leaves its last axis alone.
#include "ops/core/operator.h"

enum { X, COSINES, SINES, OPERANDS };
enum { TASK_FLOATS = 8192 };

static Status parse(ParseContext *ctx, void *state) {
  *(Integers *)state = parse_integers(ctx, "perm");
  return OK;
}

// The axis of an operand that lines up with an axis of the output; negative if there is none.
static int own_axis(const Integers *perm, int operand, int own_rank, int rank, int axis) {
  axis -= rank - own_rank;
  return operand == X && perm->count && axis >= 0 ? (int)perm->items[axis] : axis;
}

static Status infer(InferContext *ctx, const void *state) {
  Dim own[MAX_RANK], dims[MAX_RANK];
  int rank = 0;
  for (int operand = 0; operand < OPERANDS; operand++) {
    const Fact *input = ctx->inputs[operand];
    for (int axis = 0; axis < input->rank; axis++)
      own[axis] = input->dims[own_axis(state, operand, input->rank, input->rank, axis)];
    TRY(infer_broadcast(ctx, dims, &rank, own, input->rank));
  }
  infer_output_like(ctx, 0, ctx->inputs[X]->type, &(Fact){.rank = rank, .dims = dims});
  return OK;
}

typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));

static inline Four four_at(const float *row, int64_t index) { return *(const Four *)(row + index); }

static void rotate_row(const float *x, const float *cosines, const float *sines, float *to,
                       int64_t half) {
  int64_t i = 0, j = half;
  for (; i + 4 <= half; i += 4, j += 4) {
    const Four first = four_at(x, i), second = four_at(x, j);
    *(Four *)(to + i) = first * four_at(cosines, i) - second * four_at(sines, i);
    *(Four *)(to + j) = second * four_at(cosines, j) + first * four_at(sines, j);
  }
  for (; i < half; i++, j++) {
    to[i] = x[i] * cosines[i] - x[j] * sines[i];
    to[j] = x[j] * cosines[j] + x[i] * sines[j];
  }
}

typedef struct {
  const float *operands[OPERANDS];
  int64_t strides[MAX_RANK][OPERANDS]; // By the output's axes
  const Tensor *output;
} Job;

static void rotate_rows(void *context, int64_t begin, int64_t end, int worker) {
  const Job *job = context;
  const int64_t *dims = job->output->dims;
  const int last = job->output->rank - 1;
  for (int64_t row = begin; row < end; row++) {
    const float *from[] = {job->operands[X], job->operands[COSINES], job->operands[SINES]};
    for (int64_t axis = last - 1, rest = row; rest > 0; rest /= dims[axis--])
      for (int operand = 0; operand < OPERANDS; operand++)
        from[operand] += rest % dims[axis] * job->strides[axis][operand];
    rotate_row(from[X], from[COSINES], from[SINES], (float *)job->output->data + row * dims[last],
               dims[last] / 2);
  }
}

static Status run(RunContext *ctx, const void *state) {
  const Tensor *output = ctx->outputs[0];
  Job job = {.output = output};
  for (int operand = 0; operand < OPERANDS; operand++) {
    const Tensor *input = ctx->inputs[operand];
    int64_t strides[MAX_RANK];
    dims_strides(input->dims, input->rank, strides);
    job.operands[operand] = input->data;
    for (int axis = 0; axis < output->rank; axis++) {
      const int own = own_axis(state, operand, input->rank, output->rank, axis);
      if (own >= 0 && input->dims[own] != 1) job.strides[axis][operand] = strides[own];
    }
  }
  const int64_t columns = output->dims[output->rank - 1];
  pool_run_ranges(ctx->pool, output->count / columns, ceil_div(TASK_FLOATS, columns), rotate_rows,
                  &job);
  return OK;
}

static void lanes(Lanes *lanes, const void *state) {
  const int rank = lanes->outputs[0]->rank;
  for (int axis = 0; axis < rank - 1; axis++) {
    lane_output(lanes, axis, 0, axis);
    for (int operand = 0; operand < OPERANDS; operand++)
      lane_input(lanes, axis, operand,
                 own_axis(state, operand, lanes->inputs[operand]->rank, rank, axis));
  }
}

const Operator rotate_halves_operators[] = {
    {"RotateHalves", DOMAIN_INTERNAL, .min_inputs = OPERANDS,
     .types = TYPE_BIT(TYPE_F32) | TYPES_HALF, .flags = OP_SHAPED_BY_SHAPES,
     .compute = COMPUTE_WIDENED, .state_size = sizeof(Integers), .parse = parse, .infer = infer,
     .run = run, .lanes = lanes},
    {0},
};
