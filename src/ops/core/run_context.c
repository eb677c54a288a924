#include "ops/core/run_context.h"

#include <string.h>

Status run_allocate(RunContext *ctx, int index, ElementType type, int rank, const int64_t *dims) {
  TRY(tensor_check_shape(type, rank, dims));
  Tensor *output = ctx->outputs[index];
  *output = tensor_shaped(type, rank, dims);
  output->data = ctx->runner->allocate(ctx, index, tensor_bytes(output));
  return OK;
}

void run_set_output(RunContext *ctx, int index, const Tensor *value) {
  Tensor *output = run_output(ctx, index);
  if (!output) return;
  *output = *value;
  if (value->kind != KIND_TENSOR) return;
  output->data = ctx->runner->allocate(ctx, index, tensor_bytes(value));
  if (value->count) memcpy(output->data, value->data, tensor_bytes(value));
}
