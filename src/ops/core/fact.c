#include "ops/core/fact.h"

Fact fact_of_shape(Arena *arena, const Tensor *tensor) {
  if (tensor->kind != KIND_TENSOR) return (Fact){tensor->kind, tensor->type, .rank = -1};
  Fact fact = {KIND_TENSOR, tensor->type, tensor->rank, NEW_ARRAY(arena, Dim, tensor->rank)};
  for (int axis = 0; axis < tensor->rank; axis++)
    fact.dims[axis] = dim_of(tensor->dims[axis]);
  return fact;
}

Fact fact_of_tensor(Arena *arena, const Tensor *tensor) {
  Fact fact = fact_of_shape(arena, tensor);
  fact.constant = tensor;
  return fact;
}

bool fact_is_concrete(const Fact *fact) {
  if (fact->kind != KIND_TENSOR || fact->type == TYPE_UNKNOWN || fact->rank < 0) return false;
  for (int axis = 0; axis < fact->rank; axis++)
    if (!dim_is_integer(fact->dims[axis])) return false;
  return true;
}

Tensor fact_shaped(const Fact *fact) {
  int64_t dims[MAX_RANK] = {0};
  for (int axis = 0; axis < fact->rank; axis++)
    dims[axis] = fact->dims[axis].value;
  return tensor_shaped(fact->type, fact->rank, dims);
}

bool fact_same_shape(const Fact *a, const Fact *b) {
  if (a->rank < 0 || a->rank != b->rank) return false;
  for (int axis = 0; axis < a->rank; axis++)
    if (!dim_equal(a->dims[axis], b->dims[axis])) return false;
  return true;
}

const char *fact_format(Arena *arena, const Fact *fact) {
  return fact->rank < 0 ? "[...]" : dim_format_shape(arena, fact->dims, fact->rank);
}
