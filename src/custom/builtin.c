#include "custom/builtin.h"

#include <string.h>

#include "graph/edit.h"

static Status add_attribute(Node *node, const gimbal_array *array) {
  Tensor tensor;
  TRY(tensor_of_array(array, &tensor));
  Attribute attribute = {array->name, .count = tensor.count};
  const bool is_list = array->rank == 1;
  if (array->is_tensor) {
    attribute.kind = ATTRIBUTE_TENSOR;
    attribute.tensor = tensor_clone(node->graph->model->arena, &tensor);
  } else if (array->rank <= 1 && array->type == GIMBAL_FLOAT) {
    attribute.kind = is_list ? ATTRIBUTE_FLOATS : ATTRIBUTE_FLOAT;
    attribute.reals = array->data;
    if (!is_list) attribute.real = *attribute.reals;
  } else if (array->rank <= 1 && array->type == GIMBAL_INT64) {
    attribute.kind = is_list ? ATTRIBUTE_INTS : ATTRIBUTE_INT;
    attribute.integers = array->data;
    if (!is_list) attribute.integer = *attribute.integers;
  } else if (array->rank <= 1 && array->type == GIMBAL_STRING) {
    attribute.kind = is_list ? ATTRIBUTE_STRINGS : ATTRIBUTE_STRING;
    attribute.strings = array->data;
    if (!is_list) attribute.string = *(const String *)array->data;
  } else {
    return fail(INVALID_ARGUMENT, "it is neither a number, a string, a list nor a tensor");
  }
  node_set_attribute(node, attribute);
  return OK;
}

Status builtin_parse(Arena *arena, const gimbal_custom_node *node, Operation *operation) {
  if (node->input_count > VARIADIC || node->output_count > VARIADIC || !node->output_count)
    return fail(INVALID_ARGUMENT, "no operator has %zu inputs and %zu outputs", node->input_count,
                node->output_count);
  const char *domain =
      node->domain && strcmp(node->domain, "ai.onnx") != 0 ? node->domain : DOMAIN_ONNX;
  if (!strcmp(domain, DOMAIN_INTERNAL))
    return fail(UNSUPPORTED, "the operators of the domain \"%s\" are private", domain);
  Graph *graph = model_new(arena)->graph;
  Value **inputs = NEW_ARRAY(arena, Value *, (int64_t)node->input_count);
  for (size_t i = 0; i < node->input_count; i++)
    if (node->inputs[i].name) inputs[i] = graph_add_input(graph, node->inputs[i].name, NULL);
  Node *made = graph_add_node(graph, NULL,
                              (NodeSpec){.op_type = node->op_type,
                                         .domain = domain,
                                         .inputs = inputs,
                                         .input_count = (int)node->input_count,
                                         .output_count = (int)node->output_count});
  made->opset = node->opset;
  for (int i = 0; i < made->output_count; i++)
    if (!node->outputs[i].name) made->outputs[i] = NULL;
  for (size_t i = 0; i < node->attribute_count; i++)
    TRY(status_prefix(add_attribute(made, &node->attributes[i]),
                      "attribute \"%s\": ", node->attributes[i].name));
  return operation_parse(arena, made, operation);
}

static Status copy_result(Arena *arena, const Tensor *result, const gimbal_array *output) {
  if (result->kind != KIND_TENSOR) return fail(UNSUPPORTED, "the result is not a tensor");
  if (result->type != (ElementType)output->type || (size_t)result->count != output->count ||
      (result->count && !output->data))
    return fail(INVALID_ARGUMENT, "the result is %s %s, but there is room for %zu of %s",
                type_name(result->type), dims_format(arena, result->dims, result->rank),
                output->data ? output->count : 0,
                type_name(type_is_valid(output->type) ? (ElementType)output->type : TYPE_UNKNOWN));
  if (result->count) memmove(output->data, result->data, tensor_bytes(result));
  return OK;
}

Status builtin_run(Arena *arena, Pool *pool, const gimbal_custom_node *node) {
  Operation operation;
  TRY(builtin_parse(arena, node, &operation));
  const Node *made = operation.node;
  const Tensor **inputs = NEW_ARRAY(arena, const Tensor *, made->input_count);
  const Tensor **results = NEW_ARRAY(arena, const Tensor *, made->output_count);
  for (int i = 0; i < made->input_count; i++) {
    if (!made->inputs[i]) continue;
    Tensor *input = NEW(arena, Tensor);
    TRY(status_prefix(tensor_of_array(&node->inputs[i], input), "input %d: ", i));
    // Kernels rely on a zero after each string.
    inputs[i] = input->type == TYPE_STRING ? tensor_clone(arena, input) : input;
  }
  TRY(operation_evaluate(&operation, arena, pool, inputs, results));
  for (int i = 0; i < made->output_count; i++)
    if (results[i])
      TRY(status_prefix(copy_result(arena, results[i], &node->outputs[i]), "output %d: ", i));
  return OK;
}
