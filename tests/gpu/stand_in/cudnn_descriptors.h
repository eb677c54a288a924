// What the parts of the cuDNN stand-in share. A finalized descriptor never changes and is never
// freed, so one descriptor refers to another by a plain pointer.
#pragma once

#include <cudnn.h>

#include "stand_in.h"

enum { MOST_VALUES = 20, MOST_ATTRIBUTES = 8, MOST_INPUTS = 2, MOST_RANK = 5 };

typedef struct Descriptor Descriptor;

typedef union {
  int64_t integer; // Also for enumerations, booleans and addresses
  double real;
  const Descriptor *descriptor;
  cudnnHandle_t handle;
} Value;

typedef struct {
  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  int count;
  Value values[MOST_VALUES];
} Attribute;

// Axes past the rank have a size of 1.
typedef struct {
  int64_t id, alignment, count, sizes[MOST_RANK], strides[MOST_RANK];
  int rank;
  Number type;
  bool is_virtual, is_by_value;
} Tensor;

// An input that is left out is NULL.
typedef struct {
  const Descriptor *details; // Such as the window or the pointwise function
  const char *name;
  const Tensor *inputs[MOST_INPUTS], *output;
  double scales[2];
} Operation;

// The tensors are in the order of their first use, so the result is last.
typedef struct {
  const Descriptor *operations[MOST_VALUES];
  const Tensor *tensors[MOST_VALUES];
  int operation_count, tensor_count;
  char names[16 * MOST_VALUES]; // Of the operations, with spaces between
  bool is_attention;
} Graph;

// What the heuristics offer, in this order. The first is only for float32, which it rounds to
// float16. The second never gives a plan, which NVIDIA allows. The third rounds float32 to TF32.
// The last alone needs no workspace.
typedef enum { DOWN_CONVERTING, UNBUILDABLE, TENSOR_CORES, EXACT, ENGINE_COUNT } EngineKind;

typedef struct {
  const Descriptor *graph;
  EngineKind kind;
  int64_t workspace_bytes;
} Engine;

struct Descriptor {
  cudnnBackendDescriptorType_t type;
  bool is_final;
  Attribute attributes[MOST_ATTRIBUTES];
  // What finalizing makes of the attributes
  Operation operation; // Only an operation's has a name
  union {
    Tensor tensor;
    Graph graph;
    Engine engine; // Also of a configuration and a plan, and the first that a heuristic offers
  };
};

struct cudnnContext {
  CUcontext context;
  CUstream stream;
};

// cudnn_descriptors.c
cudnnStatus_t check_handle(cudnnHandle_t handle);
cudnnStatus_t check_final(const Descriptor *descriptor, cudnnBackendDescriptorType_t type);
const Attribute *attribute(const Descriptor *descriptor, int name); // Its count is 0 if not set
double real_or(const Descriptor *descriptor, int name, double otherwise);
static inline Value value_of(const Descriptor *descriptor, int name) {
  return attribute(descriptor, name)->values[0];
}

// cudnn_rules.c
cudnnStatus_t finalize(Descriptor *descriptor);
int index_of(const Graph *graph, int64_t id); // The count of tensors, if there is none such

// cudnn_execute.c
typedef struct {
  cudnnPointwiseMode_t mode;
  int arity;
  const char *name;
} Function;

const Function *function_of(const Descriptor *pointwise); // NULL if the stand-in lacks it
