#include "ops/movement/expand.h"

#include <string.h>

// Returns the end of what it wrote. `own` holds the source's sizes, lined up with `dims`.
static char *repeat_axis(char *to, const char *from, int rank, const int64_t *own,
                         const int64_t *dims, int64_t size) {
  int64_t bytes = dims_product(own, 0, rank) * size;
  if (bytes == dims_product(dims, 0, rank) * size) return (char *)memcpy(to, from, bytes) + bytes;
  for (int64_t i = 0; i < dims[0]; i++)
    to = repeat_axis(to, from + i % own[0] * (bytes / own[0]), rank - 1, own + 1, dims + 1, size);
  return to;
}

const void *expanded_elements(Arena *arena, const Tensor *tensor, int rank, const int64_t *dims) {
  int64_t count = dims_product(dims, 0, rank), own[MAX_RANK];
  if (count == tensor->count || count == 0) return tensor->data;
  for (int axis = 0; axis < rank; axis++)
    own[axis] = axis < rank - tensor->rank ? 1 : tensor->dims[axis - rank + tensor->rank];
  char *elements = arena_buffer(arena, count, type_size(tensor->type));
  repeat_axis(elements, tensor->data, rank, own, dims, (int64_t)type_size(tensor->type));
  return elements;
}

bool spans_last_axes(const Tensor *tensor, const Tensor *shape, int axes) {
  int first = (int)max_i64(tensor->rank - axes, 0);
  return dims_product(tensor->dims, 0, first) == 1 &&
         tensor->count == dims_product(shape->dims, shape->rank - axes, shape->rank);
}
