// What a kernel works with.
#pragma once

#include "base/pool.h"
#include "tensor/tensor.h"

typedef struct RunContext RunContext;

// The services of whoever runs the kernel.
typedef struct {
  void *(*allocate)(RunContext *ctx, int output, int64_t bytes);
  Status (*body)(RunContext *ctx, int body, const Tensor *const *inputs, const Tensor *const *homes,
                 const Tensor **outputs);
} Runner;

struct RunContext {
  int input_count, output_count;
  const Tensor *const *inputs; // NULL where absent
  Tensor *const *outputs;      // NULL where absent; else shaped and allocated, unless deferred
  const void *plan;            // What the rule left
  Pool *pool;
  Arena *scratch; // Reset after the kernel. Take per-worker memory before pool_run
  // For the bytes of new strings, and containers' items. It lasts as long as the outputs.
  Arena *lasting;
  const Runner *runner;
  void *host;
  const int64_t *const *strides; // See run_strides
};

// NULL if absent or past the end.
static inline const Tensor *run_input(const RunContext *ctx, int index) {
  return index < ctx->input_count ? ctx->inputs[index] : NULL;
}
static inline Tensor *run_output(const RunContext *ctx, int index) {
  return index < ctx->output_count ? ctx->outputs[index] : NULL;
}
// The strides, in elements, of an input that is present. They are those of its shape unless it is
// one of Operator.strided_inputs.
static inline void run_strides(const RunContext *ctx, int index, int64_t *strides) {
  const Tensor *input = ctx->inputs[index];
  dims_strides(input->dims, input->rank, strides);
  for (int axis = 0; ctx->strides && ctx->strides[index] && axis < input->rank; axis++)
    if (input->dims[axis] > 1) strides[axis] = ctx->strides[index][axis];
}

// For a deferred rule: shapes and allocates a tensor output, which must be present, once. The
// kernel must make every output that is present, and gets no help from `compute` for them.
Status run_allocate(RunContext *ctx, int index, ElementType type, int rank, const int64_t *dims);
// Makes an output (if present) from a value of any kind. A tensor's elements are copied. A
// container's array and items are shared, so they must come from an input or from `lasting`.
void run_set_output(RunContext *ctx, int index, const Tensor *value);

// Runs a body on one value for each of its inputs, and fails if the run is to stop. The results,
// with their strings and items, last until the next call of the same body, which may take them as
// inputs, and no longer. The last call's may become outputs.
static inline Status run_body(RunContext *ctx, int body, const Tensor *const *inputs,
                              const Tensor **outputs) {
  return ctx->runner->body(ctx, body, inputs, NULL, outputs);
}
// The same, where `homes` has, for each result, NULL or one of `inputs` that the kernel owns. If
// the result is that state continued, it may be computed in its memory, and is then that very
// tensor.
static inline Status run_body_updating(RunContext *ctx, int body, const Tensor *const *inputs,
                                       const Tensor *const *homes, const Tensor **outputs) {
  return ctx->runner->body(ctx, body, inputs, homes, outputs);
}
