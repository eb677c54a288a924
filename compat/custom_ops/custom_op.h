// ONNX Runtime's custom operators, as operators of gimbal_operator.h: what these files share.
#pragma once

#include "custom_ops/operators.h"
#include "gimbal_operator.h"
#include "options.h"

enum { OPERAND_REQUIRED, OPERAND_OPTIONAL, OPERAND_VARIADIC };

// The client's. A member may be read only from the version that brought it.
struct OrtCustomOp {
  uint32_t version;
  void *(*create)(const OrtCustomOp *op, const void *api, const OrtKernelInfo *info);
  const char *(*name)(const OrtCustomOp *op);
  const char *(*provider)(const OrtCustomOp *op);
  Choice (*input_type)(const OrtCustomOp *op, size_t index);
  size_t (*input_count)(const OrtCustomOp *op);
  Choice (*output_type)(const OrtCustomOp *op, size_t index);
  size_t (*output_count)(const OrtCustomOp *op);
  void (*compute)(void *kernel, OrtKernelContext *context);
  void (*destroy)(void *kernel);
  // From version 8
  Choice (*input_kind)(const OrtCustomOp *op, size_t index);
  Choice (*output_kind)(const OrtCustomOp *op, size_t index);
  // From version 13
  int (*input_memory)(const OrtCustomOp *op, size_t index);
  // From version 14
  int (*fewest_variadic_inputs)(const OrtCustomOp *op);
  int (*variadic_inputs_are_alike)(const OrtCustomOp *op);
  int (*fewest_variadic_outputs)(const OrtCustomOp *op);
  int (*variadic_outputs_are_alike)(const OrtCustomOp *op);
  // From version 16
  OrtStatus *(*create_checked)(const OrtCustomOp *op, const void *api, const OrtKernelInfo *info,
                               void **kernel);
  OrtStatus *(*compute_checked)(void *kernel, OrtKernelContext *context);
  // From version 17
  OrtStatus *(*infer_shapes)(const OrtCustomOp *op, OrtShapeInferContext *context);
  int (*first_opset)(const OrtCustomOp *op);
  int (*last_opset)(const OrtCustomOp *op);
  // From version 18
  size_t (*list_in_place)(int **inputs, int **outputs);
  void (*release_in_place)(int *inputs, int *outputs);
  size_t (*list_aliases)(int **inputs, int **outputs);
  void (*release_aliases)(int *inputs, int *outputs);
};

// NULL if the operator is too old to have that member.
#define MEMBER_SINCE(op, first_version, member)                                                    \
  ((op)->version >= (first_version) ? (op)->member : NULL)

static inline int op_first_opset(const OrtCustomOp *op) {
  return MEMBER_SINCE(op, 17, first_opset) ? op->first_opset(op) : 1;
}

// ---- registration.c

// The operators that have a node's name and suit its opset, which differ in their types.
typedef struct {
  const OrtCustomOp **items; // For `free`
  size_t count;
} Candidates;

OrtStatus *find_candidates(const Registration *registration, const gimbal_custom_node *node,
                           Candidates *candidates);

// ---- signature.c

// Refuses a node that no candidate takes. Otherwise fills in what is known of `inputs` and
// `outputs`, which start as copies of the node's. `*op` stays NULL unless all types are known then.
OrtStatus *match_node(Candidates candidates, const gimbal_custom_node *node, gimbal_array *inputs,
                      gimbal_array *outputs, const OrtCustomOp **op);

// ---- kernel.c

// All but the names and `since`.
gimbal_operator bridge_operator(OperatorHost *host);

// What the kernels of one node share.
typedef struct {
  Logger logger;
  OrtKeyValuePairs config;
} Surroundings;

// It lasts as long as its kernel.
struct OrtKernelInfo {
  const OrtCustomOp *op;
  gimbal_custom_node node; // With all its types
  const Surroundings *surroundings;
  OrtValue **constants; // For each input, or NULL
  int *aliased_inputs;  // For each output: the input whose memory the kernel expects there, or -1
  void *kernel;
};

// ---- context.c

struct OrtKernelContext {
  gimbal_call *call;
  const OrtKernelInfo *info;
  OrtValue **inputs, **outputs; // NULL where left out, or not yet made
  gimbal_string **strings;      // For each output: where those of its value go, or NULL
};

OrtStatus *run_kernel(const OrtKernelInfo *info, gimbal_call *call);

// ---- arrays.c

// Borrows numbers, unless `copies`, and copies strings.
OrtStatus *value_of_array(const gimbal_array *array, bool copies, OrtValue **value);
// Makes `strings` borrow those of the value.
void borrow_strings(const OrtValue *value, gimbal_string *strings);
// Takes over the status, and says whether it was success.
bool report_failure(OrtStatus *status, gimbal_failure *reason);
OrtStatus *translate_failure(const gimbal_failure *reason);
// An error if there is none.
OrtStatus *find_attribute(const gimbal_custom_node *node, const char *name, Choice code,
                          const gimbal_array **attribute);

// ---- attributes.c

// The values of OrtOpAttrType.
enum {
  ATTRIBUTE_INT = 1,
  ATTRIBUTE_INTS,
  ATTRIBUTE_FLOAT,
  ATTRIBUTE_FLOATS,
  ATTRIBUTE_STRING,
  ATTRIBUTE_STRINGS,
  ATTRIBUTE_TENSOR = 8,
};

struct OrtOpAttr {
  gimbal_array array;
};

OrtStatus *require_attribute_type(const gimbal_array *attribute, Choice type, Choice code);
// For ReleaseOpAttr. Not for a tensor.
OrtStatus *copy_attribute(const gimbal_array *attribute, OrtOpAttr **copy);
