// Boolean and bitwise operators, which work on bytes whatever the type, and BitShift.
#include "base/vectorize.h"
#include "ops/elementwise/binary.h"
#include "ops/elementwise/broadcast.h"

typedef enum { GATE_AND, GATE_OR, GATE_XOR, GATE_NOT } Gate;

typedef struct {
  Alignment alignment;
  Gate gate;
  bool shifts_left;
} Logic;

typedef struct {
  Gate gate;
  size_t element_size;
} Bitwise;

static Status parse_logic(ParseContext *ctx, void *state) {
  ((Logic *)state)->gate = *(const Gate *)ctx->variant;
  return ctx->node->input_count == 2 ? parse_alignment(ctx, state) : OK;
}

static bool track_logic(const InferContext *ctx, const void *state, const Dim *operands,
                        Dim *result) {
  Gate gate = ((const Logic *)state)->gate;
  Dim a = operands[0], b = gate == GATE_NOT ? dim_of(1) : operands[1];
  if (dim_is_integer(b)) {
    b = a;
    a = gate == GATE_NOT ? dim_of(1) : operands[1];
  }
  if (!dim_is_integer(a)) return false;
  if (gate == GATE_AND)
    *result = a.value ? b : a;
  else if (gate == GATE_OR)
    *result = a.value ? a : b;
  else
    *result = a.value ? dim_sub(a, b) : b;
  return true;
}

static Status infer_logic(InferContext *ctx, const void *state) {
  const Logic *op = state;
  ElementType type = ctx->inputs[0]->type;
  TRY(require_same_type(ctx, 1, 0));
  TRY(infer_broadcast_output(ctx, &op->alignment, type));
  if (type == TYPE_BOOL && !op->alignment.is_set)
    track_elements(ctx, ctx->input_count, track_logic, op);
  return OK;
}

static void combine_truths(Tile *tile) {
  const uint8_t *a = tile->inputs[0].data, *b = tile->inputs[1].data;
  uint8_t *y = tile->output;
  switch (((const Bitwise *)tile->parameters)->gate) {
  case GATE_AND:
    FOR_EACH_INDEX(i, tile->count)
      y[i] = (a[i] != 0) & (b[i] != 0);
    break;
  case GATE_OR:
    FOR_EACH_INDEX(i, tile->count)
      y[i] = (a[i] | b[i]) != 0;
    break;
  case GATE_XOR:
    FOR_EACH_INDEX(i, tile->count)
      y[i] = (a[i] != 0) ^ (b[i] != 0);
    break;
  case GATE_NOT:
    FOR_EACH_INDEX(i, tile->count)
      y[i] = a[i] == 0;
    break;
  }
}

static void combine_bits(Tile *tile) {
  const Bitwise *bitwise = tile->parameters;
  const uint8_t *a = tile->inputs[0].data, *b = tile->inputs[1].data;
  uint8_t *y = tile->output;
  int64_t bytes = tile->count * bitwise->element_size;
  switch (bitwise->gate) {
  case GATE_AND:
    FOR_EACH_INDEX(i, bytes)
      y[i] = a[i] & b[i];
    break;
  case GATE_OR:
    FOR_EACH_INDEX(i, bytes)
      y[i] = a[i] | b[i];
    break;
  case GATE_XOR:
    FOR_EACH_INDEX(i, bytes)
      y[i] = a[i] ^ b[i];
    break;
  case GATE_NOT:
    FOR_EACH_INDEX(i, bytes)
      y[i] = ~a[i];
    break;
  }
}

static Status run_logic(RunContext *ctx, const void *state) {
  const Logic *op = state;
  Tensor storage, *output = ctx->outputs[0];
  const Tensor *second =
      op->gate == GATE_NOT ? NULL : aligned_operand(ctx, &op->alignment, &storage);
  Bitwise bitwise = {op->gate, type_size(output->type)};
  Elementwise job = {{ctx->inputs[0], second},
                     output,
                     .parameters = &bitwise,
                     .loop = output->type == TYPE_BOOL ? combine_truths : combine_bits};
  map_elements(ctx->pool, &job);
  return OK;
}

static Status parse_shift(ParseContext *ctx, void *state) {
  parse_require(ctx, "direction");
  ((Logic *)state)->shifts_left = parse_choice(ctx, "direction", "RIGHT LEFT", 0);
  return OK;
}

static void shift_bits(Tile *tile) {
  const uint64_t *a = tile->inputs[0].data, *b = tile->inputs[1].data;
  uint64_t *y = tile->output;
  bool left = *(const bool *)tile->parameters;
  for (int64_t i = 0; i < tile->count; i++)
    y[i] = b[i] >= 64 ? 0 : left ? a[i] << b[i] : a[i] >> b[i];
}

// To the right, the sign fills the places. A negative distance moves every bit out.
static void shift_signed_bits(Tile *tile) {
  if (*(const bool *)tile->parameters) {
    shift_bits(tile);
    return;
  }
  const int64_t *a = tile->inputs[0].data;
  const uint64_t *b = tile->inputs[1].data;
  for (int64_t i = 0; i < tile->count; i++)
    ((int64_t *)tile->output)[i] = a[i] >> (b[i] < 63 ? b[i] : 63);
}

static Status run_shift(RunContext *ctx, const void *state) {
  static const PairLoops loops = {.int64s = shift_signed_bits, .uint64s = shift_bits};
  const Logic *op = state;
  map_pair(ctx->pool, &loops, &op->shifts_left, 4, ctx->inputs[0], ctx->inputs[1], ctx->outputs[0]);
  return OK;
}

static const Gate and_gate = GATE_AND, or_gate = GATE_OR, xor_gate = GATE_XOR, not_gate = GATE_NOT;

#define GATE                                                                                       \
  .flags = OP_ELEMENTWISE, .in_place = ALL_INPUTS, .state_size = sizeof(Logic),                    \
  .parse = parse_logic, .infer = infer_logic, .run = run_logic
#define PAIR GATE, .min_inputs = 2, .lanes = lanes_aligned
#define SINGLE GATE, .min_inputs = 1, .lanes = lanes_elementwise

const Operator logic_operators[] = {
    {"And", PAIR, .types = TYPE_BIT(TYPE_BOOL), .variant = &and_gate},
    {"Or", PAIR, .types = TYPE_BIT(TYPE_BOOL), .variant = &or_gate},
    {"Xor", PAIR, .types = TYPE_BIT(TYPE_BOOL), .variant = &xor_gate},
    {"Not", SINGLE, .types = TYPE_BIT(TYPE_BOOL), .variant = &not_gate},
    {"BitwiseAnd", PAIR, .types = TYPES_INTEGER, .variant = &and_gate},
    {"BitwiseOr", PAIR, .types = TYPES_INTEGER, .variant = &or_gate},
    {"BitwiseXor", PAIR, .types = TYPES_INTEGER, .variant = &xor_gate},
    {"BitwiseNot", SINGLE, .types = TYPES_INTEGER, .variant = &not_gate},
    {"BitShift", .min_inputs = 2, .types = TYPES_INTEGER, .flags = OP_ELEMENTWISE,
     .state_size = sizeof(Logic), .parse = parse_shift, .infer = infer_logic, .run = run_shift,
     .lanes = lanes_elementwise},
    {0},
};
