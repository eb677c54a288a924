#include "ops/attention/fused_attention.h"

#include "ops/attention/causal_mask.h"
#include "ops/movement/operands.h"
#include "tensor/convert.h"

enum { OUTPUT_ORDER = 3 };
enum { BATCH, HEADS, ROWS, COLUMNS };

typedef struct {
  const int64_t (*orders)[ATTENTION_RANK];
  int64_t groups;
  unsigned refuses_empty;
  Attention settings;
} FusedAttention;

static Status parse_fused_attention(ParseContext *ctx, void *state) {
  *(FusedAttention *)state = (FusedAttention){
      (const int64_t(*)[ATTENTION_RANK])parse_integers(ctx, "orders").items,
      parse_integer(ctx, "groups", 1),
      (unsigned)parse_integer(ctx, "refuses_empty", 0),
      {.scale = parse_real(ctx, "scale", 1),
       .softcap = parse_real(ctx, "softcap", 0),
       .fill = parse_real(ctx, "fill", 0),
       .fill_where = parse_flag(ctx, "fill_where", false),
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
    if (mask) TRY(infer_broadcast(ctx, dims, &rank, mask->dims, mask->rank));
  }
  TRY(require_equal(ctx, dims[rank - 1], value[0], "the numbers of keys and of values"));
  dims[rank - 1] = value[1];
  Fact *output = infer_output(ctx, 0, TYPE_F32, rank);
  for (int axis = 0; axis < rank; axis++)
    output->dims[axis] = dims[op->orders[OUTPUT_ORDER][axis]];
  return OK;
}

static void fused_attention_lanes(Lanes *lanes, const void *state) {
  const FusedAttention *op = state;
  const int rank = lanes->outputs[0]->rank, count = op->groups > 1 ? HEADS : rank - 2;
  if (lanes->inputs[ATTENTION_KEY_SHAPE] || lanes->inputs[ATTENTION_VALUE_SHAPE]) return;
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
} Strided;

static Strided strided(const Tensor *tensor, const int64_t *order) {
  Strided view = {.dims = {1, 1, 1, 1}};
  if (!tensor) return view;
  view.data = tensor->data;
  int64_t strides[MAX_RANK];
  dims_strides(tensor->dims, tensor->rank, strides);
  for (int axis = 0, to = ATTENTION_RANK - tensor->rank; axis < tensor->rank; axis++, to++) {
    int64_t from = order ? order[axis] : axis;
    view.dims[to] = tensor->dims[from];
    view.strides[to] = tensor->dims[from] == 1 ? 0 : strides[from];
  }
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
  HeadsView view = heads_view(strided(tensor, op->orders[index]), rows, columns);
  if (view.column_stride != 1) tensor = tensor_as(ctx->scratch, tensor, TYPE_F32);
  view.data = tensor->data;
  *type = tensor->type == TYPE_F32 ? CACHE_F32 : tensor->type == TYPE_F16 ? CACHE_F16 : CACHE_BF16;
  return view;
}

static Status run_fused_attention(RunContext *ctx, const void *state) {
  const FusedAttention *op = state;
  Strided inputs[ATTENTION_CONDITION + 1];
  for (int i = 0; i < COUNT_OF(inputs); i++)
    inputs[i] = strided(run_input(ctx, i), i <= ATTENTION_VALUE ? op->orders[i] : NULL);
  int64_t inverse[ATTENTION_RANK];
  for (int axis = 0; axis < ctx->outputs[0]->rank; axis++)
    inverse[op->orders[OUTPUT_ORDER][axis]] = axis;
  Strided output = strided(ctx->outputs[0], inverse), condition = inputs[ATTENTION_CONDITION];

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
  recognize_causal_mask(ctx->scratch, ctx->inputs, &job);
  attend(ctx->pool, ctx->scratch, &job);
  return OK;
}

const Operator fused_attention_operators[] = {
    {"FusedAttention", DOMAIN_INTERNAL, .min_inputs = 3, .max_inputs = ATTENTION_INPUTS,
     .size_inputs = INPUT_BIT(ATTENTION_KEY_SHAPE) | INPUT_BIT(ATTENTION_VALUE_SHAPE),
     .state_size = sizeof(FusedAttention), .parse = parse_fused_attention,
     .infer = infer_fused_attention, .run = run_fused_attention, .lanes = fused_attention_lanes},
    {0},
};
