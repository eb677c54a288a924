#include "ops/movement/operands.h"

#include <inttypes.h>

Status parse_along_axis(ParseContext *ctx, void *state) {
  ((AlongAxis *)state)->axis = parse_axis(ctx);
  return OK;
}

const int64_t *lane_integers(const Lanes *lanes, int index, int64_t *integers, int *count) {
  const Fact *fact = index < lanes->input_count ? lanes->inputs[index] : NULL;
  if (!fact || !fact_is_concrete(fact)) return NULL;
  int64_t length = fact_count(fact).value;
  if (length > MAX_RANK || (length > 0 && !fact->values)) return NULL;
  for (int i = 0; i < length; i++) {
    if (fact->values[i].is_symbolic) return NULL;
    integers[i] = fact->values[i].value;
  }
  *count = length;
  return integers;
}

void lanes_except(Lanes *lanes, unsigned axes) {
  for (int axis = 0; axis < lanes->inputs[0]->rank; axis++)
    if (!(axes >> axis & 1)) lane_through(lanes, axis);
}

static bool is_element(const Symbol *symbol, void *context) { return !symbol->is_size; }

bool dim_is_of_sizes(Dim dim) {
  return !dim.is_symbolic || !dim_find_symbol(dim, is_element, NULL);
}

Status size_from_operand(InferContext *ctx, const Dim *values, int index, Dim *size) {
  *size = values && dim_is_of_sizes(values[index]) ? values[index] : infer_unknown(ctx);
  if (dim_is_integer(*size) && size->value < 0)
    return fail(RUN_FAILED, "the size at position %d is %" PRId64 ", but must not be negative",
                index, size->value);
  return OK;
}

Status require_equal_axis(InferContext *ctx, int input, int axis, int other, int other_axis) {
  Dim a = ctx->inputs[input]->dims[axis], b = ctx->inputs[other]->dims[other_axis];
  if (dim_equal(a, b)) return OK;
  return require_equal(ctx, a, b,
                       arena_format(ctx->arena, "axis %d of input %d and axis %d of input %d", axis,
                                    input, other_axis, other));
}

static Status fail_index(int64_t index, int64_t size) {
  if (size == 0)
    return fail(INVALID_ARGUMENT, "index %" PRId64 " is out of range: the axis is empty", index);
  return fail(INVALID_ARGUMENT,
              "index %" PRId64 " is out of range: expected %" PRId64 " to %" PRId64, index, -size,
              size - 1);
}

static bool all_below(const uint64_t *indices, int64_t count, uint64_t size) {
  for (int64_t i = 0; i < count; i++)
    if (indices[i] >= size) return false;
  return true;
}

Status resolve_indices(Arena *arena, const Tensor *indices, const int64_t *sizes, int64_t period,
                       const int64_t **resolved) {
  bool wide = indices->type == TYPE_I64;
  int64_t count = indices->count;
  if (wide && period == 1 && all_below(indices->data, count, sizes[0])) {
    *resolved = indices->data;
    return OK;
  }
  int64_t *result = NEW_BUFFER(arena, int64_t, count);
  for (int64_t i = 0, place = 0; i < count; i++, place = place + 1 < period ? place + 1 : 0) {
    int64_t index =
        wide ? ((const int64_t *)indices->data)[i] : ((const int32_t *)indices->data)[i];
    if (index < -sizes[place] || index >= sizes[place]) return fail_index(index, sizes[place]);
    result[i] = index < 0 ? index + sizes[place] : index;
  }
  *resolved = result;
  return OK;
}

Status require_length(int64_t length, int64_t most) {
  if (length >= 0 && length <= most) return OK;
  return fail(INVALID_ARGUMENT, "the length %" PRId64 " is out of range: expected 0 to %" PRId64,
              length, most);
}

// Lengths are a few nodes from their input. The search gives up on anything longer.
enum { MOST_SOURCE_STEPS = 64 };

// False if the value has a second source besides `*source`.
static bool find_source(const Value *value, const Value **source, int *steps) {
  if (!value || value_constant(value) || value == *source) return true;
  if (++*steps > MOST_SOURCE_STEPS) return false;
  if (!value->producer) {
    const bool is_first = !*source;
    *source = value;
    return is_first;
  }
  for (int i = 0; i < value->producer->input_count; i++)
    if (!find_source(value->producer->inputs[i], source, steps)) return false;
  return true;
}

Status status_from_input(Status status, const Value *value) {
  const Value *source = NULL;
  if (!status || !find_source(value, &source, &(int){0}) || !source) return status;
  return status_suffix(status, "; it comes from input \"%s\"", source->name);
}
