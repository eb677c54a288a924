// What the files of this folder share.
#pragma once

#include "gimbal_operator.h"
#include "ops/core/operator.h"

// The state of a custom node's operation.
typedef struct {
  gimbal_operator op;
  const Node *source;
  // It has its inputs and outputs once it is prepared. The outputs are what `describe` promised.
  gimbal_custom_node node;
  void *state;
} Custom;

// In a shape that is not all known, an input's axis is named by a negative number. They lie far
// apart, so that arithmetic on one gives no other.
enum { AXIS_CODE_STEP = 1000003 };
static inline int64_t axis_code(int input, int axis) {
  return -((int64_t)input * MAX_RANK + axis + 1) * AXIS_CODE_STEP;
}
// False for a number that names no axis of these inputs.
bool axis_of_code(const gimbal_custom_node *node, int64_t code, int *input, int *axis);

// The array shares the elements.
gimbal_array array_of_tensor(const char *name, const Tensor *tensor);
// The same the other way, for an array that a custom operator has made.
Status tensor_of_array(const gimbal_array *array, Tensor *tensor);

// Readies a failure, for the case that a function fails without a word.
static inline void failure_start(gimbal_failure *failure, StatusCode code) {
  failure->code = (gimbal_code)code;
  failure->message[0] = 0;
}
Status failure_status(const gimbal_failure *failure);

// The kernel of every custom node.
Status custom_run(RunContext *ctx, const void *state);
