#include "ops/elementwise/broadcast.h"

#include "tensor/convert.h"

#include <math.h>

Status parse_alignment(ParseContext *ctx, void *state) {
  if (ctx->opset >= 7) return OK;
  const bool broadcasts = parse_flag(ctx, "broadcast", false);
  if (!parse_has(ctx, "axis")) return OK;
  if (!broadcasts)
    return fail(INVALID_MODEL, "attribute \"axis\" is given, but \"broadcast\" is 0");
  *(Alignment *)state = (Alignment){true, (int)parse_bounded(ctx, "axis", 0, -MAX_RANK, MAX_RANK)};
  return OK;
}

// How many axes of the first input lie past the end of the second.
static int trailing_axes(const Alignment *alignment, int first_rank, int second_rank) {
  if (!alignment || !alignment->is_set || second_rank == 0) return 0;
  return (alignment->axis < 0 ? 0 : first_rank) - alignment->axis - second_rank;
}

const Tensor *aligned_operand(const RunContext *ctx, const Alignment *alignment, Tensor *storage) {
  if (!alignment->is_set) return ctx->inputs[1];
  *storage = *ctx->inputs[1];
  for (int left = trailing_axes(alignment, ctx->inputs[0]->rank, storage->rank); left > 0; left--)
    storage->dims[storage->rank++] = 1;
  return storage;
}

void lanes_aligned(Lanes *lanes, const void *state) {
  int rank = lanes->outputs[0]->rank, first = lanes->inputs[0]->rank,
      second = lanes->inputs[1]->rank;
  int second_start = rank - second - trailing_axes(state, first, second);
  for (int axis = 0; axis < rank; axis++) {
    lane_output(lanes, axis, 0, axis);
    lane_input(lanes, axis, 0, axis - (rank - first));
    lane_input(lanes, axis, 1, axis - second_start);
  }
}

Status infer_broadcast_output(InferContext *ctx, const Alignment *alignment, ElementType type) {
  Dim dims[MAX_RANK];
  int rank = 0;
  for (int i = 0; i < ctx->input_count; i++) {
    const Fact *input = ctx->inputs[i];
    int trailing = i == 1 ? trailing_axes(alignment, rank, input->rank) : 0;
    if (trailing == 0) {
      TRY(infer_broadcast(ctx, dims, &rank, input->dims, input->rank));
      continue;
    }
    if (trailing < 0 || trailing + input->rank > rank)
      return fail(INVALID_MODEL, "an input with %d axes cannot start at axis %d of one with %d",
                  input->rank, alignment->axis, rank);
    Dim padded[MAX_RANK];
    for (int axis = 0; axis < input->rank + trailing; axis++)
      padded[axis] = axis < input->rank ? input->dims[axis] : dim_of(1);
    TRY(infer_broadcast(ctx, dims, &rank, padded, input->rank + trailing));
  }
  Fact *output = infer_output(ctx, 0, type, rank);
  for (int axis = 0; axis < rank; axis++)
    output->dims[axis] = dims[axis];
  return OK;
}

bool is_trackable(const InferContext *ctx, const Fact *fact) {
  TypeSet types = (TYPES_INTEGER & ~TYPE_BIT(TYPE_U64)) | TYPE_BIT(TYPE_BOOL) | TYPE_BIT(TYPE_F32) |
                  TYPE_BIT(TYPE_F64);
  if (!ctx->analysis || !type_in(fact->type, types) || !fact_is_concrete(fact)) return false;
  return fact_count(fact).value <= MAX_TRACKED;
}

static bool may_be_huge(const Symbol *symbol, void *context) { return !symbol->is_size; }

static bool holds_exactly(ElementType type, Dim value) {
  if (value.is_symbolic) {
    if (type == TYPE_I64 || type == TYPE_BOOL) return true;
    return type_in(type, TYPES_INDEX | TYPES_FLOAT) && !dim_find_symbol(value, may_be_huge, NULL);
  }
  int bits = type == TYPE_F32 ? 25 : type == TYPE_F64 ? 54 : type_bits(type);
  if (type_in(type, TYPES_UNSIGNED)) return value.value >> bits == 0;
  return value.value >> (bits - 1) == 0 || value.value >> (bits - 1) == -1;
}

Dim tracked_result(InferContext *ctx, bool found, Dim result) {
  if (found && holds_exactly(ctx->outputs[0].type, result)) return result;
  return dim_unknown(ctx->analysis->dims, ctx->node->outputs[0]->id, false);
}

bool known_element(const InferContext *ctx, int input, int64_t at, Dim *element) {
  const Fact *fact = ctx->inputs[input];
  if (fact->values) {
    *element = fact->values[at];
    return true;
  }
  if (!fact->constant) return false;
  double real = tensor_real_at(fact->constant, at);
  if (real != floor(real) || fabs(real) > 0x1p53 || (real == 0 && signbit(real))) return false;
  *element = (Dim){.value = (int64_t)real, .origin = ctx->node->inputs[input]->id};
  return true;
}

// The element of an input that meets element `index` of output 0, if it is known.
static bool element_for(const InferContext *ctx, int input, int64_t index, Dim *element) {
  const Fact *fact = ctx->inputs[input], *output = &ctx->outputs[0];
  int64_t at = 0, stride = 1;
  for (int back = 1; back <= fact->rank; back++) {
    int64_t size = fact->dims[fact->rank - back].value,
            extent = output->dims[output->rank - back].value;
    at += (size == 1 ? 0 : index % extent) * stride;
    stride *= size;
    index /= extent;
  }
  return known_element(ctx, input, at, element);
}

void track_elements(InferContext *ctx, int input_count, TrackRule rule, const void *state) {
  Fact *output = &ctx->outputs[0];
  if (!is_trackable(ctx, output)) return;
  bool has_values = false;
  for (int i = 0; i < input_count; i++) {
    if (!is_trackable(ctx, ctx->inputs[i])) return;
    has_values |= ctx->inputs[i]->values != NULL;
  }
  if (!has_values) return;
  int64_t count = fact_count(output).value;
  Dim *values = NEW_ARRAY(ctx->arena, Dim, count),
      *operands = NEW_ARRAY(ctx->arena, Dim, input_count);
  for (int64_t index = 0; index < count; index++) {
    for (int i = 0; i < input_count; i++)
      if (!element_for(ctx, i, index, &operands[i])) return;
    Dim result = dim_of(0);
    bool found = rule(ctx, state, operands, &result);
    // An unknown stands for some integer, which a float need not be.
    if (type_in(output->type, TYPES_FLOAT) && !(found && holds_exactly(output->type, result)))
      return;
    values[index] = tracked_result(ctx, found, result);
  }
  output->values = values;
}
