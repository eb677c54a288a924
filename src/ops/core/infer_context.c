#include "ops/core/infer_context.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "tensor/convert.h"

// `input 1 ("weights")`
static const char *input_label(const InferContext *ctx, int index) {
  const Value *value = node_input(ctx->node, index);
  if (!value) return arena_format(ctx->arena, "input %d", index);
  return arena_format(ctx->arena, "input %d (\"%s\")", index, printable(ctx->arena, value->name));
}

// Unknowns are blamed on the node's first output.
static int32_t blamed_value(const InferContext *ctx) {
  for (int i = 0; i < ctx->node->output_count; i++)
    if (ctx->node->outputs[i]) return ctx->node->outputs[i]->id;
  return 0;
}

// The number of elements of an integer input, or -1.
static Status count_integers(InferContext *ctx, int index, int limit, int *count) {
  *count = -1;
  if (!infer_input(ctx, index)) return fail(INVALID_MODEL, "input %d is missing", index);
  TRY(require_type(ctx, index, TYPES_INTEGER | TYPE_BIT(TYPE_BOOL)));
  if (!fact_is_concrete(ctx->inputs[index])) return OK;
  const int64_t elements = fact_count(ctx->inputs[index]).value;
  if (elements > limit)
    return fail(INVALID_MODEL, "%s has %" PRId64 " elements, but may have at most %d",
                input_label(ctx, index), elements, limit);
  *count = (int)elements;
  return OK;
}

Status infer_values(InferContext *ctx, int index, int limit, const Dim **values, int *count) {
  *values = NULL;
  TRY(count_integers(ctx, index, limit, count));
  const Fact *fact = ctx->inputs[index];
  if (*count < 0) return OK;
  if (fact->values) {
    *values = fact->values;
  } else if (fact->constant || *count == 0) {
    Dim *read = NEW_ARRAY(ctx->arena, Dim, *count);
    for (int i = 0; i < *count; i++)
      read[i] = dim_of(tensor_integer_at(fact->constant, i));
    *values = read;
  }
  return OK;
}

Status infer_integers(InferContext *ctx, int index, int limit, const int64_t **values, int *count) {
  *values = NULL;
  const Dim *dims;
  TRY(infer_values(ctx, index, limit, &dims, count));
  if (!dims) return OK;
  int64_t *integers = NEW_ARRAY(ctx->arena, int64_t, *count);
  for (int i = 0; i < *count; i++) {
    if (!dim_is_integer(dims[i])) return OK;
    integers[i] = dims[i].value;
  }
  *values = integers;
  return OK;
}

Fact *infer_output(InferContext *ctx, int index, ElementType type, int rank) {
  Fact *output = index < ctx->output_count ? &ctx->outputs[index] : NEW(ctx->arena, Fact);
  *output = (Fact){KIND_TENSOR, type, rank, NEW_ARRAY(ctx->arena, Dim, rank < 0 ? 0 : rank)};
  return output;
}

Fact *infer_output_like(InferContext *ctx, int index, ElementType type, const Fact *like) {
  Fact *output = infer_output(ctx, index, type, like->rank);
  for (int axis = 0; axis < like->rank; axis++)
    output->dims[axis] = like->dims[axis];
  output->lost_at = like->lost_at;
  return output;
}

Dim infer_unknown(InferContext *ctx) {
  if (ctx->analysis) return dim_unknown(ctx->analysis->dims, blamed_value(ctx), true);
  ctx->deferred = true;
  return dim_of(1);
}

Status infer_unknown_output(InferContext *ctx, int index, ElementType type, int rank) {
  Fact *output = infer_output(ctx, index, type, rank);
  for (int axis = 0; axis < rank; axis++)
    output->dims[axis] = infer_unknown(ctx);
  if (!ctx->analysis) ctx->deferred = true;
  return OK;
}

static bool can_be_equal(InferContext *ctx, Dim a, Dim b) {
  if (dim_equal(a, b)) return true;
  if (!ctx->analysis || dim_differs(a, b)) return false;
  ctx->analysis->constrain(ctx->analysis, ctx->node, a, b);
  return true;
}

Status require_equal(InferContext *ctx, Dim a, Dim b, const char *what) {
  if (can_be_equal(ctx, a, b)) return OK;
  return fail(RUN_FAILED, "%s must be equal, but are %s and %s", what, dim_format(ctx->arena, a),
              dim_format(ctx->arena, b));
}

Status require_type(const InferContext *ctx, int index, TypeSet types) {
  const Fact *input = infer_input(ctx, index);
  if (!input || input->type == TYPE_UNKNOWN || type_in(input->type, types)) return OK;
  Text allowed = {ctx->arena};
  for (ElementType type = TYPE_F32; type < TYPE_COUNT; type++)
    if (type_in(type, types))
      text_add(&allowed, "%s%s", allowed.length ? ", " : "", type_name(type));
  return fail(INVALID_MODEL, "%s has the type %s, but must have one of: %s",
              input_label(ctx, index), type_name(input->type), text_string(&allowed));
}

Status require_same_type(const InferContext *ctx, int index, int other) {
  const Fact *a = infer_input(ctx, index), *b = infer_input(ctx, other);
  if (!a || !b || a->type == b->type || !a->type || !b->type) return OK;
  return fail(INVALID_MODEL, "%s has the type %s, but %s has %s", input_label(ctx, index),
              type_name(a->type), input_label(ctx, other), type_name(b->type));
}

static Status wrong_shape(const InferContext *ctx, int index, const char *expected) {
  return fail(RUN_FAILED, "%s has the shape %s, but must %s", input_label(ctx, index),
              fact_format(ctx->arena, ctx->inputs[index]), expected);
}

Status require_rank(const InferContext *ctx, int index, int low, int high) {
  const Fact *input = infer_input(ctx, index);
  if (!input || input->rank < 0 || (input->rank >= low && input->rank <= high)) return OK;
  if (low == high) return wrong_shape(ctx, index, arena_format(ctx->arena, "have rank %d", low));
  return wrong_shape(ctx, index, arena_format(ctx->arena, "have a rank from %d to %d", low, high));
}

Status require_scalar(InferContext *ctx, int index) {
  const Fact *input = infer_input(ctx, index);
  if (!input || input->rank < 0 || can_be_equal(ctx, fact_count(input), dim_of(1))) return OK;
  return wrong_shape(ctx, index, "have one element");
}

Status require_shape(InferContext *ctx, int index, int rank, const Dim *dims) {
  const Fact *input = infer_input(ctx, index);
  if (!input || input->rank < 0) return OK;
  bool fits = input->rank == rank;
  for (int axis = 0; fits && axis < rank; axis++)
    fits = can_be_equal(ctx, input->dims[axis], dims[axis]);
  if (fits) return OK;
  const char *shape = dim_format_shape(ctx->arena, dims, rank);
  return wrong_shape(ctx, index, arena_format(ctx->arena, "have %s", shape));
}

// A symbolic size may be 1 at run time, so only an integer can be refuted here. The constraint is
// recorded all the same, since it is what must hold for every other size.
static bool can_stretch(InferContext *ctx, Dim from, Dim to) {
  return dim_is(from, 1) || can_be_equal(ctx, from, to) || !dim_is_integer(from);
}

Status require_broadcast_to(InferContext *ctx, int index, int rank, const Dim *dims) {
  const Fact *input = infer_input(ctx, index);
  if (!input || input->rank < 0) return OK;
  bool fits = input->rank <= rank;
  for (int back = 1; fits && back <= input->rank; back++)
    fits = can_stretch(ctx, input->dims[input->rank - back], dims[rank - back]);
  if (fits) return OK;
  const char *shape = dim_format_shape(ctx->arena, dims, rank);
  return wrong_shape(ctx, index, arena_format(ctx->arena, "broadcast to %s", shape));
}

Status infer_broadcast(InferContext *ctx, Dim *into, int *into_rank, const Dim *dims, int rank) {
  const int result_rank = (int)max_i64(*into_rank, rank);
  Dim result[MAX_RANK];
  for (int back = 1; back <= result_rank; back++) {
    const Dim a = back <= *into_rank ? into[*into_rank - back] : dim_of(1);
    const Dim b = back <= rank ? dims[rank - back] : dim_of(1);
    if (!dim_is(b, 1) && !can_stretch(ctx, a, b) && dim_is_integer(b))
      return fail(RUN_FAILED, "the shapes %s and %s cannot be broadcast together",
                  dim_format_shape(ctx->arena, into, *into_rank),
                  dim_format_shape(ctx->arena, dims, rank));
    result[result_rank - back] = back > *into_rank ? b : dim_broadcast(a, b);
  }
  memcpy(into, result, result_rank * sizeof *into);
  *into_rank = result_rank;
  return OK;
}

Status resolve_axis(int64_t axis, int rank, int *resolved) {
  *resolved = 0;
  if (axis < -rank || axis >= rank)
    return fail(RUN_FAILED, "axis %" PRId64 " is out of range for a tensor of rank %d", axis, rank);
  *resolved = (int)(axis < 0 ? axis + rank : axis);
  return OK;
}

Status resolve_axes(const int64_t *axes, int64_t count, int rank, unsigned *mask) {
  *mask = 0;
  if (rank > MAX_RANK) return tensor_check_shape(TYPE_UNKNOWN, rank, NULL);
  for (int64_t i = 0; i < count; i++) {
    int axis;
    TRY(resolve_axis(axes[i], rank, &axis));
    if (*mask >> axis & 1) return fail(INVALID_MODEL, "axis %d is listed twice", axis);
    *mask |= 1U << axis;
  }
  return OK;
}

void infer_body(InferContext *ctx, int body, const Fact *inputs, Fact *outputs) {
  ctx->analysis->body(ctx->analysis, node_body(ctx->node, body), inputs, outputs);
}

static bool same_values(const Fact *a, const Fact *b) {
  if (!a->values || !b->values || !fact_same_shape(a, b)) return false;
  for (int64_t i = fact_count(a).value - 1; i >= 0; i--)
    if (!dim_equal(a->values[i], b->values[i])) return false;
  return true;
}

Fact infer_either(InferContext *ctx, const Fact *a, const Fact *b) {
  Fact either = {.rank = -1, .lost_at = a->lost_at ? a->lost_at : b->lost_at};
  if (a->kind != b->kind) return either;
  either.kind = a->kind;
  if (a->type == b->type) either.type = a->type;
  if (a->rank < 0 || a->rank != b->rank) return either;

  either.rank = a->rank;
  either.dims = NEW_ARRAY(ctx->arena, Dim, a->rank);
  for (int axis = 0; axis < a->rank; axis++)
    either.dims[axis] =
        dim_equal(a->dims[axis], b->dims[axis]) ? a->dims[axis] : infer_unknown(ctx);
  if (either.type && same_values(a, b)) either.values = a->values;
  return either;
}

Status infer_same(InferContext *ctx, const void *state) {
  infer_output_like(ctx, 0, ctx->inputs[0]->type, ctx->inputs[0]);
  return OK;
}
