// Making, reading and editing sequences.
#include <inttypes.h>

#include "ops/control/containers.h"
#include "ops/control/iteration.h"
#include "tensor/convert.h"

enum { MOST_TRACKED_ITEMS = 256 };

Status require_kind(const InferContext *ctx, int index, ValueKind kind) {
  static const char *const names[] = {"a tensor", "a sequence", "a map", "an empty optional"};
  const Fact *fact = infer_input(ctx, index);
  if (!fact || fact->kind == kind) return OK;
  bool could_be_anything = fact->kind == KIND_TENSOR && fact->type == TYPE_UNKNOWN;
  if (ctx->analysis && (could_be_anything || fact->kind == KIND_OPTIONAL)) return OK;
  return fail(INVALID_MODEL, "input %d is %s, but must be %s", index, names[fact->kind],
              names[kind]);
}

Fact *infer_sequence(InferContext *ctx, ElementType type, int64_t count) {
  ctx->outputs[0] = (Fact){KIND_SEQUENCE, type, -1};
  if (!ctx->analysis || count < 0 || count > MOST_TRACKED_ITEMS) return NULL;
  Fact *items = NEW_ARRAY(ctx->arena, Fact, count);
  ctx->outputs[0].items = items;
  ctx->outputs[0].item_count = count;
  return items;
}

Fact infer_any_item(InferContext *ctx, const Fact *sequence) {
  if (!sequence->items || sequence->item_count == 0) return (Fact){KIND_TENSOR, sequence->type, -1};
  Fact item = sequence->items[0];
  for (int i = 1; i < sequence->item_count; i++)
    item = infer_either(ctx, &item, &sequence->items[i]);
  return item;
}

// Counts a position from the start. `extra` is 1 where it may be the end itself.
static Status resolve_position(int64_t *position, int64_t length, int extra) {
  if (*position < -length || *position >= length + extra)
    return fail(INVALID_ARGUMENT,
                "position %" PRId64 " is out of range for a sequence of %" PRId64
                " items: expected %" PRId64 " to %" PRId64,
                *position, length, -length, length + extra - 1);
  if (*position < 0) *position += length;
  return OK;
}

// The position in input `index`, by default the last; -1 if it or the items are not known.
static Status infer_position(InferContext *ctx, int index, int extra, int64_t *position) {
  const Fact *sequence = ctx->inputs[0], *given = infer_input(ctx, index);
  TRY(require_kind(ctx, 0, KIND_SEQUENCE));
  TRY(require_kind(ctx, index, KIND_TENSOR));
  TRY(require_type(ctx, index, TYPES_INDEX));
  TRY(require_scalar(ctx, index));
  *position = -1;
  if (!sequence->items || (given && (!given->values || given->values->is_symbolic))) return OK;
  *position = given ? given->values->value : sequence->item_count + extra - 1;
  return resolve_position(position, sequence->item_count, extra);
}

static Status read_position(const RunContext *ctx, int index, int extra, int64_t *position) {
  int64_t length = ctx->inputs[0]->count;
  *position = run_input(ctx, index) ? tensor_integer_at(ctx->inputs[index], 0) : length + extra - 1;
  return resolve_position(position, length, extra);
}

static Status parse_empty(ParseContext *ctx, void *state) {
  *(ElementType *)state = parse_type(ctx, "dtype", TYPE_F32);
  return OK;
}

static Status infer_empty(InferContext *ctx, const void *state) {
  infer_sequence(ctx, *(const ElementType *)state, 0);
  return OK;
}

static Status run_empty(RunContext *ctx, const void *state) {
  run_set_output(ctx, 0,
                 container_new(ctx->lasting, KIND_SEQUENCE, *(const ElementType *)state, 0));
  return OK;
}

static Status infer_construct(InferContext *ctx, const void *state) {
  Fact *items = infer_sequence(ctx, ctx->inputs[0]->type, ctx->input_count);
  for (int i = 0; i < ctx->input_count; i++) {
    TRY(require_same_type(ctx, i, 0));
    if (items) items[i] = *ctx->inputs[i];
  }
  return OK;
}

static Status run_construct(RunContext *ctx, const void *state) {
  Tensor *sequence =
      container_new(ctx->lasting, KIND_SEQUENCE, ctx->inputs[0]->type, ctx->input_count);
  for (int i = 0; i < ctx->input_count; i++)
    container_items(sequence)[i] = tensor_clone(ctx->lasting, ctx->inputs[i]);
  run_set_output(ctx, 0, sequence);
  return OK;
}

static Status infer_insert(InferContext *ctx, const void *state) {
  const Fact *sequence = ctx->inputs[0];
  int64_t position;
  TRY(infer_position(ctx, 2, 1, &position));
  TRY(require_kind(ctx, 1, KIND_TENSOR));
  TRY(require_same_type(ctx, 1, 0));
  Fact *items =
      infer_sequence(ctx, ctx->inputs[1]->type, position < 0 ? -1 : sequence->item_count + 1);
  for (int i = 0; items && i <= sequence->item_count; i++)
    items[i] = i == position ? *ctx->inputs[1] : sequence->items[i - (i > position)];
  return OK;
}

// A loop that appends would copy its array at every step, in quadratic time. So a grown array has
// empty slots to spare, and the first to append claims the next one. A
// container has no use for `dims`, which therefore hold the array's capacity and its address.
static bool append_in_place(const Tensor *sequence, const Tensor *item) {
  if (sequence->dims[1] != (intptr_t)sequence->data || sequence->count >= sequence->dims[0])
    return false;
  return __sync_bool_compare_and_swap(&container_items(sequence)[sequence->count], NULL, item);
}

static Status run_insert(RunContext *ctx, const void *state) {
  const Tensor *sequence = ctx->inputs[0];
  int64_t position, length = sequence->count;
  TRY(read_position(ctx, 2, 1, &position));
  const Tensor *item = tensor_clone(ctx->lasting, ctx->inputs[1]);
  Tensor result = *sequence;
  if (position < length || !append_in_place(sequence, item)) {
    int64_t capacity = position < length ? length + 1 : 2 * length + 1;
    const Tensor **items = NEW_ARRAY(ctx->lasting, const Tensor *, capacity);
    for (int64_t i = 0; i <= length; i++)
      items[i] = i == position ? item : container_items(sequence)[i - (i > position)];
    result =
        (Tensor){KIND_SEQUENCE, item->type, .data = items, .dims = {capacity, (intptr_t)items}};
  }
  result.count = length + 1;
  run_set_output(ctx, 0, &result);
  return OK;
}

static Status infer_erase(InferContext *ctx, const void *state) {
  const Fact *sequence = ctx->inputs[0];
  int64_t position;
  TRY(infer_position(ctx, 1, 0, &position));
  Fact *items = infer_sequence(ctx, sequence->type, position < 0 ? -1 : sequence->item_count - 1);
  for (int i = 0; items && i < sequence->item_count - 1; i++)
    items[i] = sequence->items[i + (i >= position)];
  return OK;
}

static Status run_erase(RunContext *ctx, const void *state) {
  const Tensor *sequence = ctx->inputs[0];
  int64_t position;
  TRY(read_position(ctx, 1, 0, &position));
  Tensor *result = container_new(ctx->lasting, KIND_SEQUENCE, sequence->type, sequence->count - 1);
  for (int64_t i = 0; i < result->count; i++)
    container_items(result)[i] = container_items(sequence)[i + (i >= position)];
  run_set_output(ctx, 0, result);
  return OK;
}

static Status infer_at(InferContext *ctx, const void *state) {
  int64_t position;
  TRY(infer_position(ctx, 1, 0, &position));
  const Fact *sequence = ctx->inputs[0];
  ctx->outputs[0] = position < 0 ? infer_any_item(ctx, sequence) : sequence->items[position];
  return OK;
}

static Status run_at(RunContext *ctx, const void *state) {
  int64_t position;
  TRY(read_position(ctx, 1, 0, &position));
  run_set_output(ctx, 0, container_items(ctx->inputs[0])[position]);
  return OK;
}

static Status infer_length(InferContext *ctx, const void *state) {
  TRY(require_kind(ctx, 0, KIND_SEQUENCE));
  const Fact *sequence = ctx->inputs[0];
  Fact *output = infer_output(ctx, 0, TYPE_I64, 0);
  if (!ctx->analysis) return OK;
  Dim *length = NEW(ctx->arena, Dim);
  *length = sequence->items ? dim_of(sequence->item_count) : infer_unknown(ctx);
  output->values = length;
  return OK;
}

static Status run_length(RunContext *ctx, const void *state) {
  *(int64_t *)ctx->outputs[0]->data = ctx->inputs[0]->count;
  return OK;
}

static Status parse_map(ParseContext *ctx, void *state) {
  const Node *node = ctx->node;
  for (int index = 0; index < node->input_count; index++)
    if (!node->inputs[index]) return fail(INVALID_MODEL, "input %d is missing", index);
  if (parse_body(ctx, "body") < 0) return OK;
  if (node_body_count(node) != 1) return fail(INVALID_MODEL, "there must be only one body");
  *(const Tensor **)state = declared_items(ctx, 0);
  return require_body_operands(node, 0, node->input_count, node->output_count);
}

static Status infer_map(InferContext *ctx, const void *state) {
  TRY(require_kind(ctx, 0, KIND_SEQUENCE));
  Fact *inputs = NEW_ARRAY(ctx->arena, Fact, ctx->input_count);
  for (int i = 0; i < ctx->input_count; i++) {
    const Fact *input = ctx->inputs[i];
    inputs[i] = input->kind == KIND_SEQUENCE ? infer_any_item(ctx, input) : *input;
  }
  infer_body(ctx, 0, inputs, ctx->outputs);
  for (int i = 0; i < ctx->output_count; i++)
    ctx->outputs[i] = (Fact){KIND_SEQUENCE, ctx->outputs[i].type, -1};
  return OK;
}

static Status run_map(RunContext *ctx, const void *state) {
  const Tensor *declared = *(const Tensor *const *)state;
  if (ctx->inputs[0]->kind != KIND_SEQUENCE)
    return fail(INVALID_MODEL, "input 0 must be a sequence");
  int64_t length = ctx->inputs[0]->count;
  for (int i = 1; i < ctx->input_count; i++)
    if (ctx->inputs[i]->kind == KIND_SEQUENCE && ctx->inputs[i]->count != length)
      return fail(RUN_FAILED, "input %d has %" PRId64 " items, but input 0 has %" PRId64, i,
                  ctx->inputs[i]->count, length);
  const Tensor **inputs = NEW_ARRAY(ctx->scratch, const Tensor *, ctx->input_count);
  const Tensor **results = NEW_ARRAY(ctx->scratch, const Tensor *, ctx->output_count);
  Tensor **sequences = NEW_ARRAY(ctx->scratch, Tensor *, ctx->output_count);
  for (int i = 0; i < ctx->output_count; i++)
    sequences[i] = container_new(ctx->lasting, KIND_SEQUENCE, declared[i].type, length);

  for (int64_t item = 0; item < length; item++) {
    for (int i = 0; i < ctx->input_count; i++) {
      const Tensor *input = ctx->inputs[i];
      inputs[i] = input->kind == KIND_SEQUENCE ? container_items(input)[item] : input;
    }
    TRY(run_body(ctx, 0, inputs, results));
    for (int i = 0; i < ctx->output_count; i++) {
      if (results[i]->kind != KIND_TENSOR || (item > 0 && results[i]->type != sequences[i]->type))
        return fail(RUN_FAILED, "output %d of the body must always be a tensor of one type", i);
      sequences[i]->type = results[i]->type;
      container_items(sequences[i])[item] = tensor_clone(ctx->lasting, results[i]);
    }
  }
  for (int i = 0; i < ctx->output_count; i++)
    run_set_output(ctx, i, sequences[i]);
  return OK;
}

const Operator sequence_operators[] = {
    {"SequenceEmpty", .flags = CONTAINER_FLAGS, .state_size = sizeof(ElementType),
     .parse = parse_empty, .infer = infer_empty, .run = run_empty},
    {"SequenceConstruct", .min_inputs = 1, .max_inputs = VARIADIC, .flags = OP_PARTIAL_FACTS,
     .infer = infer_construct, .run = run_construct},
    {"SequenceInsert", .min_inputs = 2, .max_inputs = 3, .flags = CONTAINER_FLAGS,
     .infer = infer_insert, .run = run_insert},
    {"SequenceErase", .min_inputs = 1, .max_inputs = 2, .flags = CONTAINER_FLAGS,
     .infer = infer_erase, .run = run_erase},
    {"SequenceAt", .min_inputs = 2, .flags = CONTAINER_FLAGS, .infer = infer_at, .run = run_at},
    {"SequenceLength", .min_inputs = 1, .flags = CONTAINER_FLAGS, .infer = infer_length,
     .run = run_length},
    {"SequenceMap", .min_inputs = 1, .max_inputs = VARIADIC, .max_outputs = VARIADIC,
     .flags = CONTAINER_FLAGS, .state_size = sizeof(const Tensor *), .parse = parse_map,
     .infer = infer_map, .run = run_map},
    {0},
};
