#include "ops/control/iteration.h"

#include <inttypes.h>

#include "ops/movement/copy.h"

Status require_body_operands(const Node *node, int body, int inputs, int outputs) {
  if (body < 0) return OK; // parse_body has the error
  const Graph *graph = node_body(node, body);
  if (graph->inputs.count == inputs && graph->outputs.count == outputs) return OK;
  return fail(INVALID_MODEL, "the body has %d inputs and %d outputs, but must have %d and %d",
              graph->inputs.count, graph->outputs.count, inputs, outputs);
}

// Forgets what `next` contradicts, and says whether there was any. The bits of `*open` are the axes
// already forgotten.
static bool widen(InferContext *ctx, Fact *carried, unsigned *open, const Fact *next) {
  Fact either = infer_either(ctx, carried, next);
  bool changed =
      either.kind != carried->kind || either.type != carried->type || either.rank != carried->rank;
  for (int axis = 0; axis < either.rank; axis++) {
    if (*open >> axis & 1 || dim_equal(either.dims[axis], carried->dims[axis])) continue;
    *open |= 1U << axis;
    changed = true;
  }
  *carried = either;
  return changed;
}

void infer_carried(InferContext *ctx, Fact *inputs, int first_input, Fact *outputs,
                   int first_output, int count, Fact *final) {
  Fact *carried = inputs + first_input;
  unsigned *open = NEW_ARRAY(ctx->arena, unsigned, count);
  for (int i = 0; i < count; i++)
    carried[i] = (Fact){carried[i].kind, carried[i].type, carried[i].rank, carried[i].dims,
                        .lost_at = carried[i].lost_at};
  for (bool changed = true; changed;) {
    infer_body(ctx, 0, inputs, outputs);
    changed = false;
    for (int i = 0; i < count; i++)
      changed |= widen(ctx, &carried[i], &open[i], &outputs[first_output + i]);
  }
  for (int i = 0; i < count; i++) {
    final[i] = carried[i];
    for (int axis = 0; axis < final[i].rank; axis++)
      if (open[i] >> axis & 1) final[i].dims[axis] = infer_unknown(ctx);
  }
}

static Status resolve_new_axis(int64_t axis, int rank, int *resolved) {
  *resolved = 0;
  if (rank < MAX_RANK) return resolve_axis(axis, rank + 1, resolved);
  return fail(UNSUPPORTED, "stacking would give %d axes, but the limit is %d", rank + 1, MAX_RANK);
}

Status fact_with_axis(Arena *arena, const Fact *item, int64_t axis, Dim size, Fact *stacked) {
  Fact result = {KIND_TENSOR, item->type, -1, .lost_at = item->lost_at};
  if (item->rank >= 0) {
    int added;
    TRY(resolve_new_axis(axis, item->rank, &added));
    result.rank = item->rank + 1;
    result.dims = NEW_ARRAY(arena, Dim, result.rank);
    for (int to = 0, from = 0; to < result.rank; to++)
      result.dims[to] = to == added ? size : item->dims[from++];
  }
  *stacked = result;
  return OK;
}

const Tensor *declared_items(ParseContext *ctx, int first) {
  const Graph *body = node_body(ctx->node, 0);
  Tensor *items = NEW_ARRAY(ctx->arena, Tensor, body->outputs.count - first);
  for (int index = first; index < body->outputs.count; index++) {
    const Declared *declared = body->outputs.items[index].declared;
    Tensor *item = &items[index - first];
    item->rank = -1;
    if (!declared || declared->kind != KIND_TENSOR) continue;
    item->type = declared->type;
    if (declared->rank <= MAX_RANK) item->rank = declared->rank;
    for (int axis = 0; axis < item->rank; axis++)
      item->dims[axis] = max_i64(declared->axes[axis].size, -1);
  }
  return items;
}

Status shape_empty_stacks(RunContext *ctx, const Tensor *declared, const Tensor *const *inputs,
                          const Tensor **results, int first, Stack *stacks, int count) {
  bool is_open = false;
  for (int i = 0; i < count; i++) {
    Tensor item = declared[i];
    is_open |= item.rank < 0 || item.type == TYPE_UNKNOWN;
    for (int axis = 0; axis < item.rank; axis++) {
      is_open |= item.dims[axis] < 0;
      item.dims[axis] = max_i64(item.dims[axis], 0);
    }
    stacks[i].item =
        tensor_shaped(item.type ? item.type : TYPE_F32, max_i64(item.rank, 0), item.dims);
  }
  if (!is_open) return OK;
  Status status = run_body(ctx, 0, inputs, results);
  if (status && status_code(status) == TERMINATED) return status;
  // A step that the model never asked for may well fail.
  for (int i = 0; i < count && !status; i++)
    if (results[first + i]->kind == KIND_TENSOR) stacks[i].item = *results[first + i];
  status_free(status);
  return OK;
}

Status stack_push(RunContext *ctx, Stack *stack, const Tensor *item) {
  if (item->kind != KIND_TENSOR)
    return fail(INVALID_MODEL, "a result that is stacked step by step must be a tensor");
  if (stack->length == 0) stack->item = *item;
  if (item->type != stack->item.type || !tensor_same_shape(item, &stack->item))
    return fail(RUN_FAILED, "step %" PRId64 " gives %s %s to be stacked, but the first gave %s %s",
                stack->length, type_name(item->type),
                dims_format(ctx->scratch, item->dims, item->rank), type_name(stack->item.type),
                dims_format(ctx->scratch, stack->item.dims, stack->item.rank));
  int64_t used = stack->length++ * item->count;
  if (used + item->count > stack->elements.count) {
    int64_t capacity = 2 * (used + item->count);
    Tensor *grown = tensor_new(ctx->scratch, item->type, 1, &capacity);
    copy_elements(ctx->pool, &stack->elements, 0, grown, 0, used);
    stack->elements = *grown;
  }
  copy_elements(ctx->pool, item, 0, &stack->elements, used, item->count);
  if (item->type != TYPE_STRING || !item->count) return OK;
  // The bytes of a body's strings last no longer than its results.
  Tensor pushed = *item;
  pushed.data = (String *)stack->elements.data + used;
  tensor_keep_strings(ctx->lasting, &pushed);
  return OK;
}

Status stack_to_output(RunContext *ctx, const Stack *stack, int index, int64_t axis,
                       bool reversed) {
  if (!run_output(ctx, index)) return OK;
  const Tensor *item = &stack->item;
  int added;
  TRY(resolve_new_axis(axis, item->rank, &added));
  int64_t dims[MAX_RANK];
  for (int to = 0, from = 0; to <= item->rank; to++)
    dims[to] = to == added ? stack->length : item->dims[from++];
  TRY(run_allocate(ctx, index, item->type, item->rank + 1, dims));
  if (ctx->outputs[index]->count == 0) return OK;

  int64_t inner = dims_product(item->dims, added, item->rank);
  StridedCopy copy;
  copy_begin(&copy, reversed ? (stack->length - 1) * item->count : 0, 0);
  copy_add_source_axis(&copy, item->count / inner, inner);
  copy_add_source_axis(&copy, stack->length, reversed ? -item->count : item->count);
  copy_add_source_axis(&copy, inner, 1);
  strided_copy(ctx->pool, &copy, &stack->elements, ctx->outputs[index]);
  return OK;
}
