// Between the types of gimbal_operator.h and those of ONNX Runtime.
#include "custom_ops/custom_op.h"
#include "value.h"

#include <stdio.h>
#include <string.h>

static gimbal_error *fill(gimbal_value *value, const gimbal_array *array) {
  if (gimbal_value_bytes(value))
    memcpy(gimbal_value_data(value), array->data, gimbal_value_bytes(value));
  gimbal_error *error = NULL;
  const gimbal_string *strings = array->data;
  for (size_t i = 0; !error && array->type == GIMBAL_STRING && i < array->count; i++)
    if (strings[i].size)
      error = gimbal_value_set_string(value, i, strings[i].bytes, strings[i].size);
  return error;
}

OrtStatus *value_of_array(const gimbal_array *array, bool copies, OrtValue **value) {
  gimbal_value **made = (gimbal_value **)value;
  if (!copies && array->type != GIMBAL_STRING)
    return translate(
        gimbal_value_wrap(array->type, array->shape, array->rank, array->data, SIZE_MAX, made));
  TRY(translate(gimbal_value_new(array->type, array->shape, array->rank, made)));
  gimbal_error *error = fill(*made, array);
  if (error) {
    ReleaseValue(*value);
    *value = NULL;
  }
  return translate(error);
}

void borrow_strings(const OrtValue *value, gimbal_string *strings) {
  for (size_t i = 0; i < gimbal_value_count(engine_value(value)); i++)
    strings[i].bytes = gimbal_value_string(engine_value(value), i, &strings[i].size);
}

static const struct {
  gimbal_code engine;
  Choice client;
} codes[] = {
    {GIMBAL_INVALID_ARGUMENT, CODE_INVALID_ARGUMENT}, {GIMBAL_NO_SUCH_FILE, CODE_NO_SUCH_FILE},
    {GIMBAL_INVALID_FILE, CODE_INVALID_PROTOBUF},     {GIMBAL_INVALID_MODEL, CODE_INVALID_GRAPH},
    {GIMBAL_UNSUPPORTED, CODE_NOT_IMPLEMENTED},       {GIMBAL_RUN_FAILED, CODE_RUNTIME_EXCEPTION},
};

bool report_failure(OrtStatus *status, gimbal_failure *reason) {
  const Choice code = GetErrorCode(status); // A status may also say that all is well
  if (code) {
    reason->code = GIMBAL_FAILED;
    for (size_t i = 0; i < COUNT_OF(codes); i++)
      if (codes[i].client == code) reason->code = codes[i].engine;
    snprintf(reason->message, sizeof reason->message, "%s", GetErrorMessage(status));
  }
  ReleaseStatus(status);
  return !code;
}

OrtStatus *translate_failure(const gimbal_failure *reason) {
  Choice code = CODE_FAIL;
  for (size_t i = 0; i < COUNT_OF(codes); i++)
    if (codes[i].engine == reason->code) code = codes[i].client;
  return CreateStatus(code, reason->message);
}

OrtStatus *find_attribute(const gimbal_custom_node *node, const char *name, Choice code,
                          const gimbal_array **attribute) {
  for (size_t i = 0; i < node->attribute_count; i++) {
    *attribute = &node->attributes[i];
    if (name && !strcmp(node->attributes[i].name, name)) return NULL;
  }
  *attribute = NULL;
  return failure(code, "the node has no attribute \"%s\"", name ? name : "");
}
