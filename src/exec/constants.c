#include "exec/constants.h"

#include <string.h>

#include "kernels/matmul/subnormals.h"
#include "tensor/convert.h"

enum {
  LARGEST_PRIVATE = 4096,
  COPY_PIECE = 2 << 20, // So that the file's pages and the copy are never both resident
};

typedef struct {
  const Tensor *source;
  ElementType type; // Float for halves, or else the source's
  bool flushes;
} Copy;

static Packed copy_elements(const Packer *packer, const void *context) {
  const Copy *copy = context;
  const Tensor *source = copy->source;
  const int64_t bytes = type_bytes(copy->type, source->count);
  Packed packed = {0};
  char *elements = packed_part(packer, &packed, 0, bytes, 1);
  if (copy->type != source->type)
    convert_elements(source->type, source->data, 0, copy->type, elements, 0, source->count);
  for (int64_t done = 0; copy->type == source->type && done < bytes; done += COPY_PIECE) {
    const int64_t size = min_i64(COPY_PIECE, bytes - done);
    memcpy(elements + done, (const char *)source->data + done, size);
    if (bytes > LARGEST_PRIVATE) mapping_release((const char *)source->data + done, size);
  }
  if (copy->flushes && has_ordinary_weight(elements, source->count, sizeof(float)))
    settle_weights(packer->pool, (float *)elements, source->count, true);
  return packed;
}

const Tensor *keep_constant(Arena *arena, WeightStore *store, const Value *value, bool is_weight) {
  const Tensor *constant = value->initializer;
  const Copy copy = {value->halves ? value->halves : constant, constant->type,
                     is_weight && constant->type == TYPE_F32};
  Tensor *kept = NEW(arena, Tensor);
  *kept = tensor_shaped(constant->type, constant->rank, constant->dims);
  if (store && kept->type != TYPE_STRING && tensor_bytes(kept) > LARGEST_PRIVATE) {
    const WeightRequest request = {.format = "plain",
                                   PARAMETERS(copy.type, copy.flushes),
                                   .tensors = {copy.source},
                                   .pack = copy_elements,
                                   .context = &copy};
    kept->data = store_get(store, &request)->parts[0];
  } else {
    kept->data = copy_elements(&(Packer){.arena = arena}, &copy).parts[0];
  }
  tensor_keep_strings(arena, kept);
  return kept;
}
