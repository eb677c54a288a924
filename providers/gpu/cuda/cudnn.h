// What the convolutions and the attention share of cuDNN's backend API. None of it has run on a
// GPU.
#pragma once

#include "gpu/cuda/cuda.h"
#include "gpu/cuda/cudnn_api.h"

typedef void *Descriptor;

typedef struct {
  unsigned name, type;
  int64_t count;
  const void *values;
} Attribute;

#define ATTRIBUTE(name, type, count, values)                                                       \
  { VENDOR_CUDNN_ATTR_##name, VENDOR_CUDNN_TYPE_##type, count, values }
#define CHOICE(name, type, value) ATTRIBUTE(name, type, 1, &(unsigned){value})
#define PART(name, descriptor) ATTRIBUTE(name, BACKEND_DESCRIPTOR, 1, &(Descriptor){descriptor})
#define IN_FLOAT(name) CHOICE(name, DATA_TYPE, VENDOR_CUDNN_DATA_FLOAT)

// A graph of operations that is being described. After an error, the calls on it do nothing.
typedef struct Graph Graph;

Descriptor describe(Graph *graph, unsigned kind, const Attribute *attributes, size_t count);
#define DESCRIBE(graph, kind, ...)                                                                 \
  describe(graph, VENDOR_CUDNN_BACKEND_##kind##_DESCRIPTOR, (Attribute[]){__VA_ARGS__},            \
           COUNT_OF(((Attribute[]){__VA_ARGS__})))

typedef struct {
  int64_t sizes[4], strides[4];
} Extent;

// A tensor is in a slot of the launch, the last of which is for the workspace. Or else it passes
// between operations, or is the problem's `scale`.
enum { WORKSPACE_SLOT = OPERAND_COUNT - 1, VIRTUAL, SCALE };

Descriptor describe_tensor(Graph *graph, int slot, gimbal_type type, Extent extent);
// Operations are added in the order in which they run.
void add_operation(Graph *graph, Descriptor operation);
// The second input may be NULL. Returns the output.
Descriptor add_pointwise(Graph *graph, unsigned mode, Descriptor first, Descriptor second,
                         Descriptor output);

// All that a plan depends on. Its bytes are compared, so it has no padding.
typedef struct Problem {
  void (*describe)(Graph *graph, const struct Problem *problem);
  Extent extents[EXTRA + 1]; // By slot. One that is left out is zeros
  Window windows[2];
  gimbal_type type;
  float scale;
  int rectifies;
  int may_compile; // It may take an engine that is compiled for it, in about a second
} Problem;

// Finds the plan or makes it. NULL if no engine will do, or if planning has failed.
Routine *find_routine(Planner *planner, const Problem *problem);
// Attaches a workspace, and then is emit_routine.
void emit_with_workspace(Planner *planner, Launch *launch, Routine *routine);
