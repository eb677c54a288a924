#include "ops/attention/fused_attention.h"

#include "ops/attention/causal_mask.h"
#include "ops/movement/operands.h"
#include "tensor/convert.h"

enum { OUTPUT_ORDER = 3 };
enum { BATCH, HEADS, ROWS, COLUMNS };

typedef struct {
  const int64_t (*orders)[ATTENTION_RANK];
  int64_t groups;
  unsigned refuses_empty, split_inputs;
  int64_t period;
  Attention settings;
} FusedAttention;

static Status parse_fused_attention(ParseContext *ctx, void *state) {
  *(FusedAttention *)state = (FusedAttention){
      (const int64_t(*)[ATTENTION_RANK])parse_integers(ctx, "orders").items,
      parse_integer(ctx, "groups", 1),
      (unsigned)parse_integer(ctx, "refuses_empty", 0),
      (unsigned)parse_integer(ctx, "split_inputs", 0),
      parse_integer(ctx, "period", 0),
      {.scale = parse_real(ctx, "scale", 1),
       .softcap = parse_real(ctx, "softcap", 0),
       .fill = parse_real(ctx, "fill", 0),
       .fill_where = parse_flag(ctx, "fill_where", false),
       .bias_first = parse_flag(ctx, "bias_first", false),
       .undefined_rows = (UndefinedRows)parse_integer(ctx, "undefined_rows", UNDEFINED_ROWS_NAN)}};
  return OK;
}

// Gives an operand with its heads repeated the sizes of a shape input, to which it must broadcast.
static Status broadcast_operand(InferContext *ctx, const FusedAttention *op, int index,
                                Dim *sizes) {
  const Dim *shape;
  int count;
  TRY(infer_values(ctx, index - ATTENTION_KEY + ATTENTION_KEY_SHAPE, ATTENTION_RANK, &shape,
                   &count));
  for (int axis = 0; axis < ATTENTION_RANK; axis++) {
    const int own = (int)op->orders[index][axis];
    const Dim given = sizes[axis];
    TRY(size_from_operand(ctx, shape, own, &sizes[axis]));
    if (shape && dim_differs(ctx->inputs[index]->dims[own], dim_of(1)) &&
        dim_differs(given, sizes[axis]))
      return fail(RUN_FAILED, "cannot broadcast %s, with its heads repeated, to %s",
                  fact_format(ctx->arena, ctx->inputs[index]),
                  dim_format_shape(ctx->arena, shape, count));
  }
  return OK;
}

// The sizes of q, k or v as its product reads it.
static Status operand_sizes(InferContext *ctx, const FusedAttention *op, int index, Dim *sizes) {
  const Fact *input = ctx->inputs[index];
  for (int axis = 0; axis < input->rank; axis++)
    sizes[axis] = input->dims[op->orders[index][axis]];
  if (index != ATTENTION_QUERY) {
    sizes[HEADS] = dim_mul(sizes[HEADS], dim_of(op->groups));
    if (infer_input(ctx, index - ATTENTION_KEY + ATTENTION_KEY_SHAPE))
      TRY(broadcast_operand(ctx, op, index, sizes));
  }
  if (input_in(index, op->refuses_empty) && dim_is(dim_product(sizes, 0, input->rank), 0) &&
      dim_differs(sizes[BATCH], dim_of(0)))
    return fail(RUN_FAILED, "cannot reshape the empty %s, since a 0 in a shape copies another axis",
                fact_format(ctx->arena, input));
  return OK;
}

// A Reshape joins the two axes again, and would refuse scores that a mask has made more of.
static Status require_split_masks(InferContext *ctx, const FusedAttention *op, const Dim *scores,
                                  int rank) {
  Dim split[MAX_RANK] = {dim_floor_div(scores[0], dim_of(op->period)), dim_of(op->period)};
  for (int axis = 1; axis < rank; axis++)
    split[axis + 1] = scores[axis];
  int split_rank = rank + 1;
  for (int i = ATTENTION_MASK; i <= ATTENTION_CONDITION; i++)
    if (input_in(i, op->split_inputs))
      TRY(infer_broadcast(ctx, split, &split_rank, ctx->inputs[i]->dims, ctx->inputs[i]->rank));
  return require_equal(ctx, dim_product(split, 0, split_rank), dim_product(scores, 0, rank),
                       "the numbers of scores with and without their masks");
}

static Status infer_fused_attention(InferContext *ctx, const void *state) {
  const FusedAttention *op = state;
  int rank = ctx->inputs[ATTENTION_QUERY]->rank, batch_rank = 0;
  Dim operands[3][ATTENTION_RANK] = {0}, dims[MAX_RANK];
  for (int i = 0; i < 3; i++) {
    TRY(operand_sizes(ctx, op, i, operands[i]));
    TRY(infer_broadcast(ctx, dims, &batch_rank, operands[i], rank - 2));
  }
  const Dim *query = operands[0] + rank - 2, *key = operands[1] + rank - 2,
            *value = operands[2] + rank - 2;
  TRY(require_equal(ctx, query[1], key[0], "the sizes of a query and of a key"));
  dims[rank - 2] = query[0];
  dims[rank - 1] = key[1];
  for (int i = ATTENTION_MASK; i <= ATTENTION_CONDITION; i++) {
    const Fact *mask = infer_input(ctx, i);
    if (mask && !input_in(i, op->split_inputs))
      TRY(infer_broadcast(ctx, dims, &rank, mask->dims, mask->rank));
  }
  if (op->period) TRY(require_split_masks(ctx, op, dims, rank));
  TRY(require_equal(ctx, dims[rank - 1], value[0], "the numbers of keys and of values"));
  dims[rank - 1] = value[1];
  Fact *output = infer_output(ctx, 0, ctx->inputs[ATTENTION_QUERY]->type, rank);
  for (int axis = 0; axis < rank; axis++)
    output->dims[axis] = dims[op->orders[OUTPUT_ORDER][axis]];
  return OK;
}

static void fused_attention_lanes(Lanes *lanes, const void *state) {
  const FusedAttention *op = state;
  const int rank = lanes->outputs[0]->rank, count = op->groups > 1 ? HEADS : rank - 2;
  if (lanes->inputs[ATTENTION_KEY_SHAPE] || lanes->inputs[ATTENTION_VALUE_SHAPE] || op->period)
    return;
  for (int axis = 0; axis < rank; axis++)
    if (op->orders[OUTPUT_ORDER][axis] < count)
      lane_output(lanes, (int)op->orders[OUTPUT_ORDER][axis], 0, axis);
  for (int lane = 0; lane < count; lane++)
    for (int i = 0; i < lanes->input_count; i++)
      if (lanes->inputs[i])
        lane_input(lanes, lane, i,
                   i <= ATTENTION_VALUE ? (int)op->orders[i][lane]
                                        : lane - rank + lanes->inputs[i]->rank);
}

// A tensor with ATTENTION_RANK axes, of which those of size 1 broadcast.
typedef struct {
  const void *data;
  int64_t dims[ATTENTION_RANK], strides[ATTENTION_RANK];
  int64_t period_stride; // From one period of the scores' first axis to the next
} Strided;

static Strided strided(const Tensor *tensor, const int64_t *strides, const int64_t *order) {
  Strided view = {.dims = {1, 1, 1, 1}};
  if (!tensor) return view;
  view.data = tensor->data;
  for (int axis = 0, to = ATTENTION_RANK - tensor->rank; axis < tensor->rank; axis++, to++) {
    int64_t from = order ? order[axis] : axis;
    view.dims[to] = tensor->dims[from];
    view.strides[to] = tensor->dims[from] == 1 ? 0 : strides[from];
  }
  return view;
}

static Strided strided_input(const RunContext *ctx, const FusedAttention *op, int index) {
  const Tensor *input = run_input(ctx, index);
  if (!input) return strided(NULL, NULL, NULL);
  int64_t strides[MAX_RANK];
  run_strides(ctx, index, strides);
  const int rank = ctx->outputs[0]->rank;
  if (input->rank <= rank) {
    Strided view = strided(input, strides, index <= ATTENTION_VALUE ? op->orders[index] : NULL);
    if (!input_in(index, op->split_inputs))
      view.period_stride = op->period * view.strides[ATTENTION_RANK - rank];
    return view;
  }
  Tensor period = tensor_shaped(input->type, rank, input->dims + 1);
  period.data = input->data;
  Strided view = strided(&period, strides + 1, NULL);
  view.period_stride = input->dims[0] == 1 ? 0 : strides[0];
  return view;
}

static HeadsView heads_view(Strided view, int rows, int columns) {
  return (HeadsView){view.data, view.strides[BATCH], view.strides[HEADS], view.strides[rows],
                     view.strides[columns]};
}

// The kernel reads halves as they are where their columns are neighbours.
static HeadsView cache_view(RunContext *ctx, const FusedAttention *op, int index, CacheType *type) {
  const int rows = index == ATTENTION_KEY ? COLUMNS : ROWS, columns = ROWS + COLUMNS - rows;
  const Tensor *tensor = ctx->inputs[index];
  HeadsView view = heads_view(strided_input(ctx, op, index), rows, columns);
  if (view.column_stride != 1) tensor = tensor_as(ctx->scratch, tensor, TYPE_F32);
  view.data = tensor->data;
  *type = tensor->type == TYPE_F32 ? CACHE_F32 : tensor->type == TYPE_F16 ? CACHE_F16 : CACHE_BF16;
  return view;
}

// One period at a time, since the kernel's operands have no axis to spare.
static void attend_periods(RunContext *ctx, const FusedAttention *op, const Strided *inputs,
                           Strided output, Attention job) {
  const int first = ATTENTION_RANK - ctx->outputs[0]->rank;
  if (first == BATCH)
    job.batch = op->period;
  else
    job.heads = job.key_heads = op->period;
  HeadsView *views[] = {&job.query, &job.key, &job.value, &job.mask, &job.bias, &job.condition};
  const int64_t sizes[] = {sizeof(float),
                           cache_type_size(job.key_type),
                           cache_type_size(job.value_type),
                           sizeof(float),
                           sizeof(float),
                           1};
  Arena *scratch = arena_child(ctx->scratch);
  for (int64_t done = 0; done < output.dims[first]; done += op->period) {
    for (int i = 0; done > 0 && i < COUNT_OF(views); i++)
      if (views[i]->data)
        views[i]->data = (const char *)views[i]->data + inputs[i].period_stride * sizes[i];
    job.output.data = (const float *)output.data + done * output.strides[first];
    attend(ctx->pool, scratch, &job);
    arena_reset(scratch);
  }
}

static Status run_fused_attention(RunContext *ctx, const void *state) {
  const FusedAttention *op = state;
  Strided inputs[ATTENTION_CONDITION + 1];
  for (int i = 0; i < COUNT_OF(inputs); i++)
    inputs[i] = strided_input(ctx, op, i);
  int64_t inverse[ATTENTION_RANK], strides[ATTENTION_RANK];
  dims_strides(ctx->outputs[0]->dims, ctx->outputs[0]->rank, strides);
  for (int axis = 0; axis < ctx->outputs[0]->rank; axis++)
    inverse[op->orders[OUTPUT_ORDER][axis]] = axis;
  Strided output = strided(ctx->outputs[0], strides, inverse),
          condition = inputs[ATTENTION_CONDITION];

  Attention job = op->settings;
  job.batch = output.dims[BATCH];
  job.heads = output.dims[HEADS];
  job.key_heads = job.heads / op->groups;
  job.queries = output.dims[ROWS];
  const Tensor *value_shape = run_input(ctx, ATTENTION_VALUE_SHAPE);
  job.keys = value_shape ? tensor_integer_at(value_shape, op->orders[ATTENTION_VALUE][ROWS])
                         : inputs[ATTENTION_VALUE].dims[ROWS];
  job.key_size = inputs[ATTENTION_QUERY].dims[COLUMNS];
  job.value_size = output.dims[COLUMNS];
  job.query = heads_view(inputs[ATTENTION_QUERY], ROWS, COLUMNS);
  job.key = cache_view(ctx, op, ATTENTION_KEY, &job.key_type);
  job.value = cache_view(ctx, op, ATTENTION_VALUE, &job.value_type);
  job.mask = heads_view(inputs[ATTENTION_MASK], ROWS, COLUMNS);
  job.bias = heads_view(inputs[ATTENTION_BIAS], ROWS, COLUMNS);
  job.condition = (HeadsView){condition.data, condition.strides[BATCH], condition.strides[HEADS],
                              condition.strides[ROWS], condition.strides[COLUMNS]};
  job.output = heads_view(output, ROWS, COLUMNS);
  if (op->period) {
    attend_periods(ctx, op, inputs, output, job);
    return OK;
  }
  recognize_causal_mask(ctx->scratch, ctx->inputs, &job);
  attend(ctx->pool, ctx->scratch, &job);
  return OK;
}

const Operator fused_attention_operators[] = {
    {"FusedAttention", DOMAIN_INTERNAL, .min_inputs = 3, .max_inputs = ATTENTION_INPUTS,
     .size_inputs = INPUT_BIT(ATTENTION_KEY_SHAPE) | INPUT_BIT(ATTENTION_VALUE_SHAPE),
     .compute = COMPUTE_WIDENED,
     .stored_inputs = INPUT_BIT(ATTENTION_KEY) | INPUT_BIT(ATTENTION_VALUE),
     .strided_inputs = INPUT_BIT(ATTENTION_CONDITION + 1) - 1, .state_size = sizeof(FusedAttention),
     .parse = parse_fused_attention, .infer = infer_fused_attention, .run = run_fused_attention,
     .lanes = fused_attention_lanes},
    {0},
};
