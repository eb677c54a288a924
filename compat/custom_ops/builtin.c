// OrtOp: one of the runtime's own operators, for a kernel to call.
#include "custom_ops/custom_op.h"
#include "value.h"

#include <stdlib.h>

struct OrtOp {
  char *op_type, *domain;
  gimbal_custom_node node; // Without its operands, but for their counts
  OrtOpAttr **copies;      // Which the node's attributes borrow from
};

void ReleaseOp(OrtOp *op) {
  if (!op) return;
  for (size_t i = 0; i < op->node.attribute_count; i++)
    ReleaseOpAttr(op->copies[i]);
  free(op->copies);
  free((void *)op->node.attributes);
  free(op->op_type);
  free(op->domain);
  free(op);
}

static OrtStatus *keep_attributes(OrtOp *op, const OrtOpAttr *const *attributes, size_t count) {
  gimbal_array *arrays = calloc(count + 1, sizeof *arrays);
  op->node.attributes = arrays;
  op->copies = calloc(count + 1, sizeof(void *));
  if (!arrays || !op->copies) return allocated(NULL);
  for (size_t i = 0; i < count; i++) {
    TRY(copy_attribute(&attributes[i]->array, &op->copies[i]));
    arrays[op->node.attribute_count++] = op->copies[i]->array;
  }
  return NULL;
}

// The types are checked in each call, on the values themselves.
static OrtStatus *check_operator(OrtOp *op) {
  op->node.op_type = op->op_type;
  op->node.domain = op->domain;
  gimbal_custom_node node = op->node;
  const size_t count = node.input_count + node.output_count;
  gimbal_array *operands = calloc(count, sizeof *operands);
  if (!operands) return allocated(NULL);
  for (size_t i = 0; i < count; i++)
    operands[i].name = "operand";
  node.inputs = operands;
  node.outputs = operands + node.input_count;
  gimbal_error *error = gimbal_builtin_check(&node);
  free(operands);
  return translate_as(CODE_FAIL, error);
}

OrtStatus *CreateOp(const OrtKernelInfo *info, const char *op_type, const char *domain, int opset,
                    const char **type_names, ElementTypes types, int type_count,
                    const OrtOpAttr *const *attributes, int attribute_count, int input_count,
                    int output_count, OrtOp **made) {
  *made = NULL;
  if (!op_type || attribute_count < 0 || input_count < 0 || output_count < 1)
    return failure(CODE_INVALID_ARGUMENT, "an operator needs a name and at least one output");
  OrtOp *op = calloc(1, sizeof *op);
  if (!op) return allocated(NULL);
  op->node = (gimbal_custom_node){
      .name = "", .opset = opset, .input_count = input_count, .output_count = output_count};
  OrtStatus *status = replace_string(&op->op_type, op_type);
  if (!status) status = replace_string(&op->domain, domain ? domain : "");
  if (!status) status = keep_attributes(op, attributes, attribute_count);
  if (!status) status = check_operator(op);
  if (status)
    ReleaseOp(op);
  else
    *made = op;
  return status;
}

// ---- Calls

// The elements of an array of strings are for `free`. NULL is an operand that is left out.
static OrtStatus *view_value(const OrtValue *value, const char *name, gimbal_array *array) {
  if (!value) return NULL;
  TRY(require_tensor(value));
  const gimbal_value *tensor = engine_value(value);
  *array = (gimbal_array){.name = name,
                          .type = gimbal_value_type(tensor),
                          .rank = (int)gimbal_value_rank(tensor),
                          .data = gimbal_value_data(tensor),
                          .count = gimbal_value_count(tensor)};
  for (int axis = 0; axis < array->rank; axis++)
    array->shape[axis] = gimbal_value_shape(tensor)[axis];
  if (array->type != GIMBAL_STRING) return NULL;
  array->data = calloc(array->count + 1, sizeof(gimbal_string));
  if (array->data) borrow_strings(value, array->data);
  return allocated(array->data);
}

static OrtStatus *store_strings(const gimbal_array *array, OrtValue *value) {
  const gimbal_string *strings = array->data;
  for (size_t i = 0; array->type == GIMBAL_STRING && i < array->count; i++)
    TRY(translate(
        gimbal_value_set_string(engine_value(value), i, strings[i].bytes, strings[i].size)));
  return NULL;
}

static OrtStatus *invoke(gimbal_call *call, gimbal_custom_node node, gimbal_array *operands,
                         const OrtValue *const *inputs, OrtValue *const *outputs) {
  gimbal_array *results = operands + node.input_count;
  for (size_t i = 0; i < node.input_count; i++)
    TRY(view_value(inputs[i], "input", &operands[i]));
  for (size_t i = 0; i < node.output_count; i++)
    TRY(view_value(outputs[i], "output", &results[i]));
  node.inputs = operands;
  node.outputs = results;
  gimbal_failure reason;
  if (!call->run_builtin(call, &node, &reason)) return translate_failure(&reason);
  for (size_t i = 0; i < node.output_count; i++)
    TRY(store_strings(&results[i], outputs[i]));
  return NULL;
}

OrtStatus *InvokeOp(const OrtKernelContext *context, const OrtOp *op, const OrtValue *const *inputs,
                    int input_count, OrtValue *const *outputs, int output_count) {
  if ((size_t)input_count != op->node.input_count || (size_t)output_count != op->node.output_count)
    return failure(
        CODE_INVALID_ARGUMENT, "%s is given %d inputs and %d outputs, but was made for %zu and %zu",
        op->op_type, input_count, output_count, op->node.input_count, op->node.output_count);
  const size_t count = op->node.input_count + op->node.output_count;
  gimbal_array *operands = calloc(count, sizeof *operands);
  if (!operands) return allocated(NULL);
  OrtStatus *status = invoke(context->call, op->node, operands, inputs, outputs);
  for (size_t i = 0; i < count; i++)
    if (operands[i].type == GIMBAL_STRING) free(operands[i].data);
  free(operands);
  return status;
}
