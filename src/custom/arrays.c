// Between the engine's types and those that a custom operator sees.
#include <inttypes.h>
#include <string.h>

#include "custom/state.h"

_Static_assert(sizeof(gimbal_string) == sizeof(String) &&
                   offsetof(gimbal_string, size) == offsetof(String, size),
               "arrays of strings are shared as they are");

bool axis_of_code(const gimbal_custom_node *node, int64_t code, int *input, int *axis) {
  if (code >= 0 || code % AXIS_CODE_STEP) return false;
  const int64_t position = code / -AXIS_CODE_STEP - 1;
  if (position / MAX_RANK >= (int64_t)node->input_count) return false;
  *input = (int)(position / MAX_RANK);
  *axis = (int)(position % MAX_RANK);
  return *axis < node->inputs[*input].rank;
}

gimbal_array array_of_tensor(const char *name, const Tensor *tensor) {
  gimbal_array array = {.name = name,
                        .type = (gimbal_type)tensor->type,
                        .rank = tensor->rank,
                        .data = tensor->data,
                        .count = tensor->count};
  memcpy(array.shape, tensor->dims, tensor->rank * sizeof *array.shape);
  return array;
}

Status tensor_of_array(const gimbal_array *array, Tensor *tensor) {
  if (!type_is_valid(array->type))
    return fail(INVALID_ARGUMENT, "%d is not an element type", array->type);
  TRY(tensor_check_shape((ElementType)array->type, array->rank, array->shape));
  *tensor = tensor_shaped((ElementType)array->type, array->rank, array->shape);
  tensor->data = array->data;
  if (!tensor->count || (array->data && array->count == (size_t)tensor->count)) return OK;
  return fail(INVALID_ARGUMENT, "the shape needs %" PRId64 " elements, but there are %zu",
              tensor->count, array->data ? array->count : 0);
}

Status failure_status(const gimbal_failure *failure) {
  const bool is_code = failure->code >= GIMBAL_FAILED && failure->code <= GIMBAL_TERMINATED;
  return fail(is_code ? (StatusCode)failure->code : RUN_FAILED, "%.*s",
              (int)sizeof failure->message,
              *failure->message ? failure->message : "the custom operator failed");
}
