#include "ops/core/packing.h"

#include <string.h>

const Tensor *prepare_constant(const PrepareContext *ctx, int index) {
  const Value *value = node_input(ctx->node, index);
  if (!value_constant(value)) return NULL;
  return value->halves && input_in(index, ctx->weights) ? value->halves : value->initializer;
}

static Packed pack_matrix(const Packer *packer, const void *source) {
  return pack_weights(packer, source);
}

const Packed *prepare_matrix(PrepareContext *ctx, int index, const WeightSource *source) {
  const Tensor *tensor = prepare_constant(ctx, index);
  int32_t scale;
  memcpy(&scale, &source->scale, sizeof scale);
  ctx->consumed |= INPUT_BIT(index);
  return store_get(
      ctx->store,
      &(WeightRequest){.format = "matrix",
                       PARAMETERS((const char *)source->data - (const char *)tensor->data,
                                  source->groups, source->columns, source->channels, source->taps,
                                  source->column_stride, source->channel_stride, scale,
                                  source->may_pair, source->rounds, source->needs_floats,
                                  source->hint),
                       .tensors = {tensor},
                       .pack = pack_matrix,
                       .context = source});
}
