// What the caller of a run provides.
#pragma once

#include <stdatomic.h>

#include "graph/graph.h"
#include "tensor/device.h"

typedef struct {
  void *data;
  const Device *device;
} Location;

// Where results go.
typedef struct {
  // Offers an output whose type and shape are known, before it is computed where that is possible.
  // Sets `*location` to where its elements go, or leaves it zeroed if the output is not wanted.
  // Strings and containers do not come this way.
  Status (*place)(void *context, int output, const Tensor *shape, Location *location);
  // Hands over a finished string tensor or container, which is only valid during the call.
  Status (*copy)(void *context, int output, const Tensor *value);
  void *context;
  // Optional, and asked before any step runs: the output may be computed in the memory of `input`.
  // True if that is where the caller wants it, and `place` then gives that memory.
  bool (*updates)(void *context, int output, const Tensor *input);
} OutputSink;

// A step that has run, under its names in the user's file.
typedef struct {
  const Node *node;
  int64_t start, end; // Nanoseconds
  int thread;
  const Tensor *const *inputs;
  Tensor *const *outputs;
} StepReport;

// All optional.
typedef struct {
  const atomic_bool *terminate;
  // Asked every few steps, on the calling thread only, whether to stop.
  bool (*interrupted)(void *context);
  void *interrupted_context;
  // In parallel mode, several threads call this at once.
  void (*observe)(void *context, const StepReport *report);
  void *observe_context;
} RunControl;

// A node as the user knows it. One without a name goes by its output.
static inline const char *origin_name(const NodeOrigin *origin) {
  return *origin->name || !origin->output ? origin->name : origin->output;
}
