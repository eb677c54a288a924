// Optionals. A full one is just its content, so only an empty one is of KIND_OPTIONAL.
#include "ops/control/containers.h"

static Status parse_optional(ParseContext *ctx, void *state) {
  const Declared *content = parse_declared(ctx, "type");
  if (!content && !node_input(ctx->node, 0))
    return fail(INVALID_MODEL, "without an input, the attribute \"type\" is needed");
  while (content && content->kind != KIND_TENSOR)
    content = content->element;
  *(ElementType *)state = content ? content->type : TYPE_UNKNOWN;
  return OK;
}

static Status infer_optional(InferContext *ctx, const void *state) {
  const Fact *content = infer_input(ctx, 0);
  if (!content)
    ctx->outputs[0] = (Fact){KIND_OPTIONAL, *(const ElementType *)state, -1};
  else if (ctx->analysis)
    ctx->outputs[0] = *content;
  return OK;
}

static Status run_optional(RunContext *ctx, const void *state) {
  Tensor empty = {KIND_OPTIONAL, *(const ElementType *)state};
  run_set_output(ctx, 0, run_input(ctx, 0) ? ctx->inputs[0] : &empty);
  return OK;
}

static Status infer_has_element(InferContext *ctx, const void *state) {
  infer_output(ctx, 0, TYPE_BOOL, 0);
  return OK;
}

static Status run_has_element(RunContext *ctx, const void *state) {
  *(bool *)ctx->outputs[0]->data = run_input(ctx, 0) && ctx->inputs[0]->kind != KIND_OPTIONAL;
  return OK;
}

static Status infer_get_element(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0];
  if (!ctx->analysis) return OK;
  if (input->kind != KIND_OPTIONAL)
    ctx->outputs[0] = *input;
  else if (input->items)
    ctx->outputs[0] = input->items[0];
  return OK;
}

static Status run_get_element(RunContext *ctx, const void *state) {
  if (ctx->inputs[0]->kind == KIND_OPTIONAL) return fail(RUN_FAILED, "the optional is empty");
  run_set_output(ctx, 0, ctx->inputs[0]);
  return OK;
}

const Operator optional_operators[] = {
    {"Optional", .max_inputs = 1, .flags = CONTAINER_FLAGS, .state_size = sizeof(ElementType),
     .parse = parse_optional, .infer = infer_optional, .run = run_optional},
    {"OptionalHasElement", .max_inputs = 1, .flags = CONTAINER_FLAGS, .infer = infer_has_element,
     .run = run_has_element},
    {"OptionalGetElement", .min_inputs = 1, .flags = CONTAINER_FLAGS, .infer = infer_get_element,
     .run = run_get_element},
    {0},
};
