#include "gpu/operators/operators.h"

size_t element_size(gimbal_type type) {
  switch (type) {
  case GIMBAL_BOOL:
  case GIMBAL_INT8:
  case GIMBAL_UINT8: return 1;
  case GIMBAL_INT16:
  case GIMBAL_UINT16:
  case GIMBAL_FLOAT16:
  case GIMBAL_BFLOAT16: return 2;
  case GIMBAL_INT32:
  case GIMBAL_UINT32:
  case GIMBAL_FLOAT: return 4;
  case GIMBAL_INT64:
  case GIMBAL_UINT64:
  case GIMBAL_DOUBLE: return 8;
  default: return 0;
  }
}

int size_between(const gimbal_tensor *tensor, size_t begin, size_t end) {
  int64_t size = 1;
  for (size_t axis = begin; axis < end; axis++)
    size *= tensor->shape[axis];
  return (int)size;
}

Layout layout_of(const Axis *axes, size_t count) {
  Layout layout = {0};
  Term *last = NULL;
  int64_t total = 1;
  while (count--) {
    const Axis axis = axes[count];
    if (!axis.size) return (Layout){0};
    if (axis.size > 1 && axis.stride) {
      if (last && last->divisor * last->size == total &&
          (int64_t)last->stride * last->size == axis.stride) {
        last->size *= axis.size;
      } else {
        last = &layout.terms[layout.term_count++];
        *last = (Term){total, axis.size, (int)axis.stride};
      }
    }
    total *= axis.size;
  }
  layout.is_dense = layout.term_count == 1 && last->size == total && last->stride == 1;
  return layout;
}

Layout broadcast_layout(const gimbal_tensor *from, const gimbal_tensor *to) {
  Axis axes[MOST_AXES];
  for (size_t axis = 0; axis < to->rank; axis++) {
    const int own = (int)(axis + from->rank) - (int)to->rank;
    const bool repeats = own < 0 || from->shape[own] == 1;
    axes[axis] = (Axis){to->shape[axis], repeats ? 0 : axis_stride(from, own)};
  }
  return layout_of(axes, to->rank);
}

Layout channel_layout(const gimbal_tensor *to) {
  return layout_of((Axis[]){{to->shape[0], 0}, {to->shape[1], 1}, {axis_stride(to, 1), 0}}, 3);
}

Rows rows_along(const gimbal_tensor *tensor, unsigned along) {
  Axis kept[MOST_AXES], crossed[MOST_AXES];
  int length = 1;
  for (size_t axis = 0; axis < tensor->rank; axis++) {
    const Axis whole = {tensor->shape[axis], axis_stride(tensor, axis)}, none = {1, 0};
    kept[axis] = along >> axis & 1 ? none : whole;
    crossed[axis] = along >> axis & 1 ? whole : none;
    length *= (int)crossed[axis].size;
  }
  return (Rows){length, layout_of(kept, tensor->rank), layout_of(crossed, tensor->rank)};
}
