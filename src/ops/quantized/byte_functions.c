// ONNX Runtime's functions from levels to levels, and the internal Lookup, which is any function of
// one level as a table.
#include "kernels/elementwise/byte_moves.h"
#include "kernels/elementwise/quantize.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/operands.h"
#include "ops/quantized/byte_operands.h"
#include "ops/reduce/fold.h"

#include <math.h>
#include <string.h>

// By the byte, whether it is signed or not.
typedef struct {
  uint8_t entries[256];
} ByteTable;

static void quantize_floats(ByteFormat format, const float *from, uint8_t *to, int64_t count) {
  const float zero = (float)format.zero;
  quantize_kernels()->quantize(&(ByteScale){&format.scale, &zero, false, format.is_signed}, from,
                               to, count);
}

static ByteTable tabulate(ByteFormat from, const Activation *activation, ByteFormat to) {
  const int flip = byte_flip(from.is_signed);
  float reals[256];
  for (int byte = 0; byte < 256; byte++)
    reals[byte] = (float)((byte ^ flip) - flip - from.zero) * from.scale;
  activate(activation, reals, reals, 256);
  ByteTable table;
  quantize_floats(to, reals, table.entries, 256);
  return table;
}

static void look_up_tile(Tile *tile) {
  const ByteTable *table = tile->parameters;
  byte_moves()->look_up(table->entries, tile->inputs[0].data, tile->output, tile->count);
}

static Status run_table(RunContext *ctx, const ByteTable *table) {
  map_elements(
      ctx->pool,
      &(Elementwise){
          {ctx->inputs[0]}, ctx->outputs[0], .loop = look_up_tile, .parameters = table, .cost = 2});
  return OK;
}

typedef struct {
  ByteTable table;
  ElementType type;
} Lookup;

static Status parse_lookup(ParseContext *ctx, void *state) {
  Lookup *op = state;
  const Integers table = parse_integers(ctx, "table");
  for (int64_t i = 0; i < min_i64(table.count, 256); i++)
    op->table.entries[i] = (uint8_t)table.items[i];
  op->type = parse_type(ctx, "to", TYPE_U8);
  return OK;
}

static Status infer_lookup(InferContext *ctx, const void *state) {
  infer_output_like(ctx, 0, ((const Lookup *)state)->type, ctx->inputs[0]);
  return OK;
}

static Status run_lookup(RunContext *ctx, const void *state) {
  return run_table(ctx, &((const Lookup *)state)->table);
}

static Status parse_sigmoid(ParseContext *ctx, void *state) {
  *(Activation *)state = (Activation){ACTIVATION_SIGMOID};
  return OK;
}

static Status parse_leaky_relu(ParseContext *ctx, void *state) {
  *(Activation *)state = (Activation){ACTIVATION_LEAKY_RELU, parse_real(ctx, "alpha", 0.01f)};
  return OK;
}

// The inputs are the levels, their scale and zero point, and those of the output.
static Status infer_function(InferContext *ctx, const void *state) {
  TRY(check_byte_format(ctx, 1, TYPE_BIT(ctx->inputs[0]->type)));
  TRY(check_byte_format(ctx, 3, TYPE_BIT(ctx->inputs[0]->type)));
  return infer_same(ctx, state);
}

static Status run_function(RunContext *ctx, const void *state) {
  const ElementType type = ctx->inputs[0]->type;
  const ByteTable table = tabulate(run_format(ctx, 1, type), state, run_format(ctx, 3, type));
  return run_table(ctx, &table);
}

typedef struct {
  int64_t axis;
  bool flattens; // As Softmax did before opset 13
} ByteSoftmax;

static Status parse_byte_softmax(ParseContext *ctx, void *state) {
  parse_require(ctx, "opset");
  *(ByteSoftmax *)state =
      (ByteSoftmax){parse_integer(ctx, "axis", -1), parse_integer(ctx, "opset", 13) < 13};
  return OK;
}

static Status infer_byte_softmax(InferContext *ctx, const void *state) {
  int axis;
  TRY(resolve_axis(((const ByteSoftmax *)state)->axis, ctx->inputs[0]->rank, &axis));
  return infer_function(ctx, state);
}

static void lanes_byte_softmax(Lanes *lanes, const void *state) {
  const ByteSoftmax *op = state;
  lanes_except(lanes, (op->flattens ? ~0U : 1U)
                          << axis_from_start(op->axis, lanes->inputs[0]->rank));
}

static Status run_byte_softmax(RunContext *ctx, const void *state) {
  const ByteSoftmax *op = state;
  const Tensor *input = ctx->inputs[0];
  const int axis = axis_from_start(op->axis, input->rank);
  const AxisSplit shape = split_at_axes(input, axis, op->flattens ? input->rank : axis + 1);
  const ByteFormat from = run_format(ctx, 1, input->type), to = run_format(ctx, 3, input->type);
  // Ranks a level by the real number that it stands for.
  const int flip = byte_flip(from.is_signed) ^ (from.scale < 0 ? 255 : 0);
  float below_largest[256], *reals = NEW_BUFFER(ctx->scratch, float, input->count);
  for (int steps = 0; steps < 256; steps++)
    below_largest[steps] = expf((float)-steps * fabsf(from.scale));
  for (int64_t line = 0; line < shape.outer * shape.inner; line++) {
    const int64_t start = line / shape.inner * shape.count * shape.inner + line % shape.inner,
                  end = start + shape.count * shape.inner;
    const uint8_t *levels = input->data;
    int64_t largest = 0;
    double sum = 0;
    for (int64_t i = start; i < end; i += shape.inner)
      largest = max_i64(largest, levels[i] ^ flip);
    for (int64_t i = start; i < end; i += shape.inner)
      sum += below_largest[largest - (levels[i] ^ flip)];
    for (int64_t i = start; i < end; i += shape.inner)
      reals[i] = below_largest[largest - (levels[i] ^ flip)] / (float)sum;
  }
  quantize_floats(to, reals, ctx->outputs[0]->data, input->count);
  return OK;
}

// Each operand is followed by its scale and zero point, and then come those of the result.
enum { SECOND = 3, RESULT_SCALE = 6 };

typedef struct {
  bool multiplies;
  LevelBounds bounds;
} ByteArithmetic;

static Status parse_byte_arithmetic(ParseContext *ctx, void *state) {
  *(ByteArithmetic *)state =
      (ByteArithmetic){strcmp(ctx->node->op_type, "QLinearMul") == 0, parse_level_bounds(ctx, "")};
  return OK;
}

static Status infer_byte_arithmetic(InferContext *ctx, const void *state) {
  if (!infer_input(ctx, SECOND)) return fail(INVALID_MODEL, "input %d, B, is missing", SECOND);
  TRY(require_type(ctx, SECOND, TYPES_BYTE));
  Dim dims[MAX_RANK];
  int rank = 0;
  for (int index = 0; index <= SECOND; index += SECOND) {
    const Fact *operand = ctx->inputs[index];
    TRY(check_byte_format(ctx, index + 1, TYPE_BIT(operand->type)));
    TRY(infer_broadcast(ctx, dims, &rank, operand->dims, operand->rank));
  }
  TRY(check_byte_format(ctx, RESULT_SCALE, TYPES_BYTE));
  const Fact *typed = ctx->inputs[infer_input(ctx, RESULT_SCALE + 1) ? RESULT_SCALE + 1 : 0];
  infer_output_like(ctx, 0, typed->type, &(Fact){.rank = rank, .dims = dims});
  return OK;
}

static void combine_tile(Tile *tile) {
  byte_kernels()->combine(tile->parameters, tile->inputs[0].data, tile->inputs[1].data,
                          tile->output, tile->count);
}

static Status run_byte_arithmetic(RunContext *ctx, const void *state) {
  const ByteArithmetic *op = state;
  const Tensor *a = ctx->inputs[0], *b = ctx->inputs[SECOND];
  const BytePair pair = {
      {run_format(ctx, 1, a->type), run_format(ctx, SECOND + 1, b->type)},
      bounded_format(run_format(ctx, RESULT_SCALE, ctx->outputs[0]->type), op->bounds),
      op->multiplies};
  map_elements(ctx->pool,
               &(Elementwise){
                   {a, b}, ctx->outputs[0], .loop = combine_tile, .parameters = &pair, .cost = 4});
  return OK;
}

// The condition, each choice with its scale and zero point, and then those of the result.
enum { IF_TRUE = 1, IF_FALSE = 4, CHOSEN_SCALE = 7 };

static Status infer_byte_where(InferContext *ctx, const void *state) {
  const ElementType type = ctx->inputs[IF_TRUE]->type;
  TRY(require_type(ctx, IF_TRUE, TYPES_BYTE));
  TRY(require_same_type(ctx, IF_FALSE, IF_TRUE));
  static const int operands[] = {0, IF_TRUE, IF_FALSE},
                   scales[] = {IF_TRUE + 1, IF_FALSE + 1, CHOSEN_SCALE};
  Dim dims[MAX_RANK];
  int rank = 0;
  for (int i = 0; i < COUNT_OF(operands); i++) {
    const Fact *operand = ctx->inputs[operands[i]];
    TRY(check_byte_format(ctx, scales[i], TYPE_BIT(type)));
    TRY(infer_broadcast(ctx, dims, &rank, operand->dims, operand->rank));
  }
  infer_output_like(ctx, 0, type, &(Fact){.rank = rank, .dims = dims});
  return OK;
}

static void choose_tile(Tile *tile) {
  const ByteTable *tables = tile->parameters;
  const uint8_t *condition = tile->inputs[0].data, *a = tile->inputs[1].data,
                *b = tile->inputs[2].data;
  for (int64_t i = 0; i < tile->count; i++) {
    const uint8_t levels[] = {tables[0].entries[a[i]], tables[1].entries[b[i]]};
    ((uint8_t *)tile->output)[i] = levels[!condition[i]];
  }
}

static Status run_byte_where(RunContext *ctx, const void *state) {
  const ElementType type = ctx->outputs[0]->type;
  const ByteFormat result = run_format(ctx, CHOSEN_SCALE, type);
  const ByteTable tables[] = {
      tabulate(run_format(ctx, IF_TRUE + 1, type), &(Activation){0}, result),
      tabulate(run_format(ctx, IF_FALSE + 1, type), &(Activation){0}, result)};
  map_elements(ctx->pool,
               &(Elementwise){{ctx->inputs[0], ctx->inputs[IF_TRUE], ctx->inputs[IF_FALSE]},
                              ctx->outputs[0],
                              .loop = choose_tile,
                              .parameters = tables,
                              .cost = 8});
  return OK;
}

// The result's scale and zero point, and then each piece with its own.
enum { FIRST_PIECE = 2, PIECE_INPUTS = 3 };

static Status parse_byte_concat(ParseContext *ctx, void *state) {
  parse_require(ctx, "axis");
  if ((ctx->node->input_count - FIRST_PIECE) % PIECE_INPUTS)
    return fail(INVALID_MODEL, "there are %d inputs; expected two, and three for each piece",
                ctx->node->input_count);
  return parse_along_axis(ctx, state);
}

static Status infer_byte_concat(InferContext *ctx, const void *state) {
  const Fact *first = ctx->inputs[FIRST_PIECE];
  int axis;
  TRY(resolve_axis(((const AlongAxis *)state)->axis, first->rank, &axis));
  TRY(check_byte_format(ctx, 0, TYPES_BYTE));
  Fact *output = infer_output(ctx, 0, ctx->inputs[1]->type, first->rank);
  memcpy(output->dims, first->dims, first->rank * sizeof(Dim));
  output->dims[axis] = dim_of(0);
  for (int index = FIRST_PIECE; index < ctx->input_count; index += PIECE_INPUTS) {
    TRY(require_type(ctx, index, TYPES_BYTE));
    TRY(check_byte_format(ctx, index + 1, TYPE_BIT(ctx->inputs[index]->type)));
    TRY(require_rank(ctx, index, first->rank, first->rank));
    for (int other = 0; other < first->rank; other++)
      if (other != axis) TRY(require_equal_axis(ctx, index, other, FIRST_PIECE, other));
    output->dims[axis] = dim_add(output->dims[axis], ctx->inputs[index]->dims[axis]);
  }
  return OK;
}

static void lanes_byte_concat(Lanes *lanes, const void *state) {
  const int rank = lanes->outputs[0]->rank;
  for (int axis = 0; axis < rank; axis++) {
    if (axis == axis_from_start(((const AlongAxis *)state)->axis, rank)) continue;
    lane_output(lanes, axis, 0, axis);
    for (int index = FIRST_PIECE; index < lanes->input_count; index += PIECE_INPUTS)
      lane_input(lanes, axis, index, axis);
  }
}

static Status run_byte_concat(RunContext *ctx, const void *state) {
  const Tensor *output = ctx->outputs[0];
  const int axis = axis_from_start(((const AlongAxis *)state)->axis, output->rank);
  const int64_t rows = dims_product(output->dims, 0, axis), stride = output->count / rows;
  uint8_t *to = output->data;
  for (int index = FIRST_PIECE; index < ctx->input_count; index += PIECE_INPUTS) {
    const Tensor *piece = ctx->inputs[index];
    const ByteTable table = tabulate(run_format(ctx, index + 1, piece->type), &(Activation){0},
                                     run_format(ctx, 0, output->type));
    const int64_t width = piece->count / rows;
    for (int64_t row = 0; width && row < rows; row++)
      byte_moves()->look_up(table.entries, (const uint8_t *)piece->data + row * width,
                            to + row * stride, width);
    to += width;
  }
  return OK;
}

#define ELEMENTWISE .types = TYPES_BYTE, .flags = OP_ELEMENTWISE, .lanes = lanes_elementwise
#define FUNCTION                                                                                   \
  ELEMENTWISE, .min_inputs = 2, .max_inputs = 5, .state_size = sizeof(Activation),                 \
               .infer = infer_function, .run = run_function
#define ARITHMETIC                                                                                 \
  ELEMENTWISE, .min_inputs = 2, .max_inputs = 8, .state_size = sizeof(ByteArithmetic),             \
               .parse = parse_byte_arithmetic, .infer = infer_byte_arithmetic,                     \
               .run = run_byte_arithmetic

const Operator byte_function_operators[] = {
    {"Lookup", DOMAIN_INTERNAL, ELEMENTWISE, .min_inputs = 1, .in_place = INPUT_BIT(0),
     .state_size = sizeof(Lookup), .parse = parse_lookup, .infer = infer_lookup, .run = run_lookup},
    {"QLinearSigmoid", DOMAIN_MICROSOFT, FUNCTION, .parse = parse_sigmoid},
    {"QLinearLeakyRelu", DOMAIN_MICROSOFT, FUNCTION, .parse = parse_leaky_relu},
    {"QLinearSoftmax", DOMAIN_MICROSOFT, .types = TYPES_BYTE, .min_inputs = 2, .max_inputs = 5,
     .state_size = sizeof(ByteSoftmax), .parse = parse_byte_softmax, .infer = infer_byte_softmax,
     .run = run_byte_softmax, .lanes = lanes_byte_softmax},
    {"QLinearAdd", DOMAIN_MICROSOFT, ARITHMETIC},
    {"QLinearMul", DOMAIN_MICROSOFT, ARITHMETIC},
    {"QLinearAdd", DOMAIN_INTERNAL, ARITHMETIC},
    {"QLinearMul", DOMAIN_INTERNAL, ARITHMETIC},
    {"QLinearWhere", DOMAIN_MICROSOFT, .min_inputs = CHOSEN_SCALE + 2, .types = TYPE_BIT(TYPE_BOOL),
     .flags = OP_ELEMENTWISE, .infer = infer_byte_where, .run = run_byte_where,
     .lanes = lanes_elementwise},
    {"QLinearConcat", DOMAIN_MICROSOFT, .min_inputs = FIRST_PIECE + PIECE_INPUTS,
     .max_inputs = VARIADIC, .state_size = sizeof(AlongAxis), .parse = parse_byte_concat,
     .infer = infer_byte_concat, .run = run_byte_concat, .lanes = lanes_byte_concat},
    {0},
};
