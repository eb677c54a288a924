// Finding a node's custom operator, its shape rule, and its state.
#include "custom/custom.h"

#include <string.h>

#include "custom/state.h"
#include "exec/constants.h"
#include "graph/edit.h"

// ---- The node as its operator sees it

static gimbal_array plain_attribute(const Attribute *attribute, gimbal_type type, bool is_list,
                                    const void *data) {
  const int64_t count = is_list ? attribute->count : 1;
  return (gimbal_array){.name = attribute->name,
                        .type = type,
                        .rank = is_list,
                        .shape = {count},
                        .data = (void *)data,
                        .count = count};
}

// Without a name for the kinds that no custom operator can read.
static gimbal_array view_attribute(const Attribute *attribute) {
  switch (attribute->kind) {
  case ATTRIBUTE_FLOAT: return plain_attribute(attribute, GIMBAL_FLOAT, false, &attribute->real);
  case ATTRIBUTE_INT: return plain_attribute(attribute, GIMBAL_INT64, false, &attribute->integer);
  case ATTRIBUTE_STRING:
    return plain_attribute(attribute, GIMBAL_STRING, false, &attribute->string);
  case ATTRIBUTE_FLOATS: return plain_attribute(attribute, GIMBAL_FLOAT, true, attribute->reals);
  case ATTRIBUTE_INTS: return plain_attribute(attribute, GIMBAL_INT64, true, attribute->integers);
  case ATTRIBUTE_STRINGS:
    return plain_attribute(attribute, GIMBAL_STRING, true, attribute->strings);
  case ATTRIBUTE_TENSOR: {
    gimbal_array array = array_of_tensor(attribute->name, attribute->tensor);
    array.is_tensor = true;
    return array;
  }
  default: return (gimbal_array){0};
  }
}

static gimbal_custom_node view_node(Arena *arena, const Node *node) {
  gimbal_array *attributes = NEW_ARRAY(arena, gimbal_array, node->attribute_count);
  size_t count = 0;
  for (int i = 0; i < node->attribute_count; i++) {
    attributes[count] = view_attribute(&node->attributes[i]);
    count += attributes[count].name != NULL;
  }
  return (gimbal_custom_node){.name = node->name,
                              .op_type = node->op_type,
                              .domain = node->domain,
                              .opset = node->opset,
                              .attributes = attributes,
                              .attribute_count = count,
                              .input_count = node->input_count,
                              .output_count = node->output_count};
}

static gimbal_array *view_inputs(Arena *arena, const Node *node, const Fact *const *facts) {
  gimbal_array *inputs = NEW_ARRAY(arena, gimbal_array, node->input_count);
  for (int i = 0; i < node->input_count; i++) {
    const Fact *fact = facts[i];
    inputs[i] = (gimbal_array){fact ? node->inputs[i]->name : NULL, .rank = -1};
    if (!fact || fact->kind != KIND_TENSOR) continue;
    inputs[i].type = (gimbal_type)fact->type;
    inputs[i].rank = fact->rank;
    for (int axis = 0; axis < fact->rank; axis++)
      inputs[i].shape[axis] =
          dim_is_integer(fact->dims[axis]) ? fact->dims[axis].value : axis_code(i, axis);
  }
  return inputs;
}

static gimbal_type declared_type(const Value *value) {
  const Declared *declared = value->declared;
  FOR_EACH_USE(use, value)
    if (!use->node && !declared) declared = use->graph->outputs.items[use->slot].declared;
  return declared && declared->kind == KIND_TENSOR ? (gimbal_type)declared->type : GIMBAL_UNDEFINED;
}

// Completes `view`, which has its inputs.
static Status describe_outputs(Arena *arena, const Custom *custom, gimbal_custom_node *view) {
  const Node *node = custom->source;
  gimbal_array *outputs = NEW_ARRAY(arena, gimbal_array, node->output_count);
  view->outputs = outputs;
  for (int i = 0; i < node->output_count; i++) {
    const Value *value = node->outputs[i];
    outputs[i] = (gimbal_array){value ? value->name : NULL, .rank = -1};
    if (value && custom->op.describe) outputs[i].type = declared_type(value);
  }
  gimbal_failure failure;
  failure_start(&failure, INVALID_MODEL);
  if (custom->op.describe && !custom->op.describe(custom->op.user, view, outputs, &failure))
    return failure_status(&failure);
  for (int i = 0; i < node->output_count; i++) {
    if (outputs[i].rank > MAX_RANK || (outputs[i].type && !type_is_valid(outputs[i].type)))
      return fail(INVALID_MODEL, "the operator describes output %d with type %d and %d axes", i,
                  outputs[i].type, outputs[i].rank);
    // So that a whole input may be copied to describe an output.
    outputs[i].name = node->outputs[i] ? node->outputs[i]->name : NULL;
    outputs[i].data = NULL;
  }
  return OK;
}

// ---- The operation

// Runs never ask the operator again: what it said when it was prepared is enough for any sizes.
static Status infer_custom(InferContext *ctx, const void *state) {
  const Custom *custom = state;
  gimbal_custom_node view = custom->node;
  if (ctx->analysis) {
    view.inputs = view_inputs(ctx->arena, ctx->node, ctx->inputs);
    TRY(describe_outputs(ctx->arena, custom, &view));
  }
  for (int i = 0; view.outputs && i < ctx->output_count; i++) {
    const gimbal_array *promised = &view.outputs[i];
    if (!promised->name) continue;
    Fact *output =
        infer_output(ctx, i, (ElementType)promised->type, (int)max_i64(promised->rank, -1));
    for (int axis = 0, input, along; axis < promised->rank; axis++) {
      const int64_t size = promised->shape[axis];
      const bool is_copied =
          axis_of_code(&view, size, &input, &along) && along < ctx->inputs[input]->rank;
      output->dims[axis] = size >= 0   ? dim_of(size)
                           : is_copied ? ctx->inputs[input]->dims[along]
                                       : infer_unknown(ctx);
    }
  }
  // The operator is called even if there is nothing to fill in, since it may do more than that.
  bool has_elements = false;
  for (int i = 0; !ctx->analysis && i < ctx->output_count; i++)
    has_elements |= fact_is_concrete(&ctx->outputs[i]) && fact_count(&ctx->outputs[i]).value > 0;
  if (!ctx->analysis && !has_elements) ctx->deferred = true;
  return OK;
}

static void release_state(void *resource) {
  const Custom *custom = resource;
  custom->op.release(custom->state);
}

static Status prepare_custom(PrepareContext *ctx, void *state) {
  Custom *custom = state;
  const Node *node = ctx->node;
  gimbal_array *inputs = view_inputs(ctx->arena, node, ctx->facts);
  custom->node.inputs = inputs;
  TRY(describe_outputs(ctx->arena, custom, &custom->node));
  // The store gives the program the same memory for a large one.
  for (int i = 0; custom->op.create && i < node->input_count; i++)
    if (value_constant(node->inputs[i]))
      inputs[i] = array_of_tensor(inputs[i].name,
                                  keep_constant(ctx->arena, ctx->store, node->inputs[i], false));

  custom->state = custom->op.user;
  gimbal_failure failure;
  failure_start(&failure, INVALID_MODEL);
  if (custom->op.create &&
      !custom->op.create(custom->op.user, &custom->node, &custom->state, &failure))
    return failure_status(&failure);
  if (custom->op.release) arena_defer(ctx->arena, release_state, custom);
  return OK;
}

// ---- Finding

// A domain that the model does not import is taken at its latest opset, as in ONNX Runtime.
static const gimbal_operator *find(CustomList operators, const char *domain, const char *op_type,
                                   int opset) {
  const gimbal_operator *best = NULL;
  for (int i = 0; i < operators.count; i++) {
    const gimbal_operator *op = operators.items[i];
    if (!strcmp(op->op_type, op_type) && !strcmp(op->domain, domain) &&
        (!opset || op->since <= opset) && (!best || op->since > best->since))
      best = op;
  }
  return best;
}

const Model *custom_hide_functions(Arena *arena, const Model *model, CustomList operators) {
  if (!operators.count) return model;
  Model *copy = arena_copy(arena, model, sizeof *model);
  copy->functions.items = NULL;
  copy->functions.count = copy->functions.capacity = 0;
  for (int i = 0; i < model->functions.count; i++) {
    const Function *function = &model->functions.items[i];
    if (!find(operators, function->domain, function->name, model_opset(model, function->domain)))
      PUSH(arena, copy->functions, *function);
  }
  return copy;
}

static Status attach(Node *node, const gimbal_operator *found) {
  // Impure, since nothing says that it gives the same result twice.
  static const Operator op = {"Custom",
                              DOMAIN_INTERNAL,
                              .flags = OP_IMPURE | OP_PARTIAL_FACTS,
                              .infer = infer_custom,
                              .prepare = prepare_custom,
                              .run = custom_run};
  if (node_body_count(node))
    return fail(INVALID_MODEL, "an attribute holds a graph, which a custom operator cannot run");
  if (!node->output_count || (node->output_count == 1 && !node->outputs[0]))
    return fail(INVALID_MODEL, "the output is missing");
  Arena *arena = node->graph->model->arena;
  Custom *custom = NEW(arena, Custom);
  *custom = (Custom){*found, node, view_node(arena, node)};
  const Operation operation = {&op, node, custom, "CPUExecutionProvider"};
  node->delegate = arena_copy(arena, &operation, sizeof operation);
  return OK;
}

Status custom_attach(Graph *graph, CustomList operators) {
  if (!operators.count) return OK;
  FOR_EACH_NODE(node, graph) {
    const gimbal_operator *found = find(operators, node->domain, node->op_type, node->opset);
    if (found) TRY(status_in_node(attach(node, found), node));
    for (int body = 0; body < node_body_count(node); body++)
      TRY(custom_attach(node_body(node, body), operators));
  }
  return OK;
}

static bool reaches_custom_node(const Value *value, int depth) {
  FOR_EACH_USE(use, value) {
    const Node *reader = use->node;
    if (reader && reader->delegate) return true;
    if (node_is(reader, "Identity") && node_output(reader, 0) && depth < MAX_NESTING &&
        reaches_custom_node(reader->outputs[0], depth + 1))
      return true;
  }
  return false;
}

void custom_open_scalars(Graph *graph) {
  for (int i = 0; i < graph->inputs.count; i++) {
    Value *input = graph->inputs.items[i];
    const Declared *declared = input->declared;
    if (!declared || declared->kind != KIND_TENSOR || declared->rank != 0 ||
        !reaches_custom_node(input, 0))
      continue;
    Declared *open = NEW(graph->model->arena, Declared);
    *open = (Declared){KIND_TENSOR, declared->type, .rank = -1};
    value_declare(input, open);
  }
}
