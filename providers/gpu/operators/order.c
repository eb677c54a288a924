// Tensors that are stored channels-last. See Order in plan.h.
#include "gpu/operators/operators.h"

// What an axis runs along, outermost first in channels-last memory. A view can have an axis that
// straddles two of them.
typedef enum { IMAGES, PIXELS, CHANNELS, STRADDLING } Part;

static Part find_part(const gimbal_tensor *tensor, size_t axis, Order order) {
  if (!order.channels || !tensor->bytes || tensor->shape[axis] == 1) return IMAGES;
  const int stride = axis_stride(tensor, axis), span = stride * (int)tensor->shape[axis];
  const int image = order.channels * order.pixels;
  if (stride % image == 0) return IMAGES;
  if (order.pixels % span == 0) return PIXELS;
  return stride % order.pixels == 0 && image % span == 0 ? CHANNELS : STRADDLING;
}

Order channels_last(const gimbal_tensor *tensor) {
  if (tensor->rank < 3 || tensor->shape[1] < 2 || axis_stride(tensor, 1) < 2) return PLANAR;
  return (Order){(int)tensor->shape[1], axis_stride(tensor, 1)};
}

bool has_strides_in(const gimbal_tensor *tensor, Order order) {
  for (size_t axis = 0; axis < tensor->rank; axis++)
    if (find_part(tensor, axis, order) == STRADDLING) return false;
  return true;
}

int stride_in(const gimbal_tensor *tensor, size_t axis, Order order) {
  const int stride = axis_stride(tensor, axis);
  switch (find_part(tensor, axis, order)) {
  case PIXELS: return stride * order.channels;
  case CHANNELS: return stride / order.pixels;
  default: return stride;
  }
}

Layout layout_in(const Axis *axes, const gimbal_tensor *visited, Order order) {
  Axis sorted[MOST_AXES];
  size_t count = 0;
  for (int part = IMAGES; part <= CHANNELS; part++)
    for (size_t axis = 0; axis < visited->rank; axis++)
      if ((int)find_part(visited, axis, order) == part) sorted[count++] = axes[axis];
  return layout_of(sorted, count);
}

Order find_order(const Planner *planner, int step, const gimbal_tensor *tensor) {
  const Value *value = planner_value(planner, step, tensor);
  return value && has_strides_in(tensor, value->order) ? value->order : PLANAR;
}

Stored as_stored(Planner *planner, const gimbal_tensor *tensor) {
  const Order order = find_order(planner, planner->step, tensor);
  return (Stored){in_order(planner, tensor, order), order};
}

Stored store_in(Planner *planner, const gimbal_tensor *output, Order order) {
  Value *value = planner_value(planner, planner->step, output);
  if (value) value->order = order;
  if (!value) order = PLANAR;
  return (Stored){in_order(planner, output, order), order};
}

// Each image is a matrix, which is transposed.
static gimbal_tensor transpose(Planner *planner, const gimbal_tensor *tensor, int rows,
                               int columns) {
  const int image = rows * columns;
  const Axis axes[] = {{element_count(tensor) / image, image}, {columns, 1}, {rows, columns}};
  return rearrange(planner, tensor, (Move){layout_of(axes, COUNT_OF(axes)), DENSE});
}

static gimbal_tensor with_shape_of(gimbal_tensor elements, const gimbal_tensor *tensor) {
  elements.rank = tensor->rank;
  elements.shape = tensor->shape;
  return elements;
}

gimbal_tensor in_order(Planner *planner, const gimbal_tensor *tensor, Order order) {
  Value *value = planner_value(planner, planner->step, tensor);
  const Order own = value ? value->order : PLANAR;
  if (!tensor->bytes || (!own.channels && !order.channels)) return *tensor;
  if (is_same_order(own, order)) return with_shape_of(add_alias(planner, value), tensor);
  if (value && value->copy.bytes && is_same_order(value->copy_order, order))
    return with_shape_of(value->copy, tensor);
  const gimbal_tensor source =
      in_order(planner, value ? value->tensor : tensor, order.channels ? PLANAR : own);
  const gimbal_tensor copy = order.channels
                                 ? transpose(planner, &source, order.channels, order.pixels)
                                 : transpose(planner, &source, own.pixels, own.channels);
  if (value) {
    value->copy = copy;
    value->copy_order = order;
  }
  return with_shape_of(copy, tensor);
}

void attach_in(Planner *planner, Launch *launch, int slot, const gimbal_tensor *tensor,
               Order order) {
  const gimbal_tensor stored = in_order(planner, tensor, order);
  attach(planner, launch, slot, &stored);
}
