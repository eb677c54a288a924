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

Layout broadcast_layout_in(const Stored *from, const gimbal_tensor *to, Order order) {
  const gimbal_tensor *tensor = &from->tensor;
  Axis axes[MOST_AXES];
  for (size_t axis = 0; axis < to->rank; axis++) {
    const int own = (int)(axis + tensor->rank) - (int)to->rank;
    const bool repeats = own < 0 || tensor->shape[own] == 1;
    axes[axis] = (Axis){to->shape[axis], repeats ? 0 : stride_in(tensor, own, from->order)};
  }
  return layout_in(axes, to, order);
}

Layout broadcast_layout(const gimbal_tensor *from, const gimbal_tensor *to) {
  return broadcast_layout_in(&(Stored){*from}, to, PLANAR);
}

bool keeps_bundles(const Layout *layout, int lanes) {
  if (layout->base % lanes) return false;
  if (layout->is_dense) return true;
  const Term *terms = layout->terms;
  if (!layout->term_count || terms->divisor != 1 || terms->stride != 1 || terms->size % lanes)
    return false;
  for (int i = 1; i < layout->term_count; i++)
    if (terms[i].divisor % lanes || terms[i].stride % lanes) return false;
  return true;
}

Layout channel_layout(const gimbal_tensor *to) {
  return layout_of((Axis[]){{to->shape[0], 0}, {to->shape[1], 1}, {axis_stride(to, 1), 0}}, 3);
}

Rows rows_along(const gimbal_tensor *tensor, unsigned along, Order order) {
  Axis kept[MOST_AXES], crossed[MOST_AXES];
  int length = 1;
  for (size_t axis = 0; axis < tensor->rank; axis++) {
    const Axis whole = {tensor->shape[axis], stride_in(tensor, axis, order)}, none = {1, 0};
    kept[axis] = along >> axis & 1 ? none : whole;
    crossed[axis] = along >> axis & 1 ? whole : none;
    length *= (int)crossed[axis].size;
  }
  return (Rows){length, layout_of(kept, tensor->rank), layout_of(crossed, tensor->rank)};
}
