// GroupedMatMul, which multiplies each token by the matrices of the groups that it has chosen. The
// tokens of a group are gathered, so that its matrix is read once, and not at all if it has none.
#include <inttypes.h>
#include <string.h>

#include "base/vectorize.h"
#include "ops/experts/projection.h"
#include "ops/movement/operands.h"
#include "tensor/convert.h"

enum { WEIGHTS = 1, GROUPS, BIAS, NO_INPUT };
enum { TASK_ELEMENTS = 16384 };

// The bias is added as the results go to their places, where it serves doubles too.
static Status parse_grouped(ParseContext *ctx, void *state) {
  *(Projection *)state = (Projection){
      .weights = WEIGHTS, .bias = NO_INPUT, .terms_first = !parse_integer(ctx, "transB", 0)};
  return OK;
}

static Status infer_grouped(InferContext *ctx, const void *state) {
  const bool terms_first = ((const Projection *)state)->terms_first;
  const Fact *input = ctx->inputs[0], *weights = ctx->inputs[WEIGHTS],
             *groups = ctx->inputs[GROUPS];
  // A 16-bit model runs on floats, but its weights stay as they are.
  if (input->type != TYPE_F32 || !type_in(weights->type, TYPES_HALF))
    TRY(require_same_type(ctx, WEIGHTS, 0));
  TRY(require_same_type(ctx, BIAS, 0));
  TRY(require_type(ctx, GROUPS, TYPES_INDEX));
  TRY(require_rank(ctx, 0, 2, 2));
  TRY(require_rank(ctx, WEIGHTS, 3, 3));
  TRY(require_rank(ctx, GROUPS, 2, 2));
  TRY(require_equal_axis(ctx, 0, 0, GROUPS, 0));
  TRY(require_equal_axis(ctx, 0, 1, WEIGHTS, terms_first ? 1 : 2));
  const Dim columns = weights->dims[terms_first ? 2 : 1];
  Dim dims[] = {dim_merge(input->dims[0], groups->dims[0]), groups->dims[1], columns};
  infer_output_like(ctx, 0, input->type, &(Fact){.rank = 3, .dims = dims});
  return require_shape(ctx, BIAS, 2, (Dim[]){weights->dims[0], columns});
}

static void lanes_grouped(Lanes *lanes, const void *state) {
  lane_input(lanes, 0, 0, 0);
  for (int axis = 0; axis < 2; axis++) {
    lane_input(lanes, axis, GROUPS, axis);
    lane_output(lanes, axis, 0, axis);
  }
}

static Status prepare_grouped(PrepareContext *ctx, void *state) {
  prepare_projection(ctx, state);
  return OK;
}

// Group g was chosen by the entries from places[starts[g]] up to places[starts[g + 1]].
typedef struct {
  int64_t *starts, *places;
  int64_t most; // That any group has
} Choices;

static Status sort_choices(Arena *scratch, const Tensor *chosen, int64_t groups, Choices *choices) {
  int64_t *starts = NEW_ARRAY(scratch, int64_t, saturating_add(groups, 1));
  *choices = (Choices){starts, NEW_BUFFER(scratch, int64_t, chosen->count)};
  for (int64_t i = 0; i < chosen->count; i++) {
    const int64_t group = tensor_integer_at(chosen, i);
    if (group < 0 || group >= groups)
      return fail(INVALID_ARGUMENT, "group %" PRId64 " is out of range: there are %" PRId64, group,
                  groups);
    choices->most = max_i64(choices->most, ++starts[group]);
  }
  for (int64_t group = 0; group < groups; group++)
    starts[group + 1] += starts[group];
  for (int64_t i = chosen->count - 1; i >= 0; i--)
    choices->places[--starts[tensor_integer_at(chosen, i)]] = i;
  return OK;
}

// One group at work.
typedef struct {
  const Tensor *input, *output;
  int64_t size; // Of an element
  const int64_t *places;
  const char *bias;
  char *rows, *results;
} Job;

static void gather_rows(void *context, int64_t begin, int64_t end, int worker) {
  const Job *job = context;
  const int64_t bytes = job->input->dims[1] * job->size, choices = job->output->dims[1];
  for (int64_t row = begin; row < end; row++)
    memcpy(job->rows + row * bytes,
           (const char *)job->input->data + job->places[row] / choices * bytes, bytes);
}

static void place_results(void *context, int64_t begin, int64_t end, int worker) {
  const Job *job = context;
  const int64_t columns = job->output->dims[2], bytes = columns * job->size;
  for (int64_t row = begin; row < end; row++) {
    void *to = (char *)job->output->data + job->places[row] * bytes;
    const void *from = job->results + row * bytes, *bias = job->bias;
    if (!bias) {
      memcpy(to, from, bytes);
    } else if (job->output->type == TYPE_F32) {
      FOR_EACH_INDEX(i, columns)
        ((float *)to)[i] = ((const float *)from)[i] + ((const float *)bias)[i];
    } else {
      FOR_EACH_INDEX(i, columns)
        ((double *)to)[i] = ((const double *)from)[i] + ((const double *)bias)[i];
    }
  }
}

static Status run_grouped(RunContext *ctx, const void *state) {
  const Tensor *bias = run_input(ctx, BIAS);
  Job job = {ctx->inputs[0], ctx->outputs[0], (int64_t)type_size(ctx->outputs[0]->type)};
  const int64_t groups = ctx->inputs[WEIGHTS]->dims[0], depth = job.input->dims[1],
                columns = job.output->dims[2];
  Choices choices;
  TRY(sort_choices(ctx->scratch, ctx->inputs[GROUPS], groups, &choices));
  job.rows = arena_buffer(ctx->scratch, saturating_mul(choices.most, depth), job.size);
  job.results = arena_buffer(ctx->scratch, choices.most * columns, job.size);
  if (!depth) memset(job.results, 0, choices.most * columns * job.size);
  Arena *scratch = arena_child(ctx->scratch);
  for (int64_t group = 0; group < groups; group++) {
    const int64_t rows = choices.starts[group + 1] - choices.starts[group];
    job.places = choices.places + choices.starts[group];
    job.bias = bias ? (const char *)bias->data + group * columns * job.size : NULL;
    if (rows && depth) {
      pool_run_ranges(ctx->pool, rows, ceil_div(TASK_ELEMENTS, depth), gather_rows, &job);
      project(ctx, scratch, state, group, (Gemm){.rows = rows, .a = {job.rows}, .c = job.results});
      arena_reset(scratch);
    }
    pool_run_ranges(ctx->pool, rows, ceil_div(TASK_ELEMENTS, columns), place_results, &job);
  }
  return OK;
}

const Operator grouped_matmul_operators[] = {
    {"GroupedMatMul", .since = 29, .min_inputs = 3, .max_inputs = 4, .types = TYPES_FLOAT,
     .flags = OP_WHOLE_BATCH | OP_SHAPED_BY_SHAPES, .compute = COMPUTE_WIDENED,
     .weights = INPUT_BIT(WEIGHTS), .stored_inputs = INPUT_BIT(WEIGHTS),
     .state_size = sizeof(Projection), .parse = parse_grouped, .infer = infer_grouped,
     .prepare = prepare_grouped, .run = run_grouped, .lanes = lanes_grouped},
    {0},
};
