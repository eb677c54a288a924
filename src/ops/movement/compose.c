// The axes of the first copy are the digits of a position in the tensor that it fills. The second
// copy can be followed back as long as counting along its axes never carries from one digit into
// the next, except where an axis can be split in two at that point.
#include "ops/movement/compose.h"

bool copy_fills_densely(const StridedCopy *copy, int64_t count) {
  int64_t stride = 1;
  for (int axis = copy->rank - 1; axis >= 0; stride *= copy->axes[axis--].size)
    if (copy->axes[axis].to != stride) return false;
  return copy->to_start == 0 && copy->count == count;
}

// Adds to `both` what an axis of the second copy becomes. `highest` holds the largest value that
// each digit has been found to take.
static bool follow_axis(const StridedCopy *first, CopyAxis axis, int64_t *highest,
                        StridedCopy *both) {
  int64_t from = 0;
  if (axis.size > 1 && axis.from != 0) {
    int index = 0;
    while (index < first->rank && first->axes[index].to > axis.from)
      index++;
    if (index == first->rank || axis.from % first->axes[index].to) return false;
    const CopyAxis digit = first->axes[index];
    const int64_t step = axis.from / digit.to, lap = digit.size / step;
    if (step * (axis.size - 1) >= digit.size) {
      if (lap < 2 || digit.size % step || axis.size % lap) return false;
      const CopyAxis laps = {axis.size / lap, axis.from * lap, axis.to * lap};
      if (!follow_axis(first, laps, highest, both)) return false;
      axis.size = lap;
    }
    highest[index] += step * (axis.size - 1);
    if (highest[index] >= digit.size) return false;
    from = step * digit.from;
  }
  if (both->rank == COUNT_OF(both->axes)) return false;
  copy_add_axis(both, axis.size, from, axis.to);
  return true;
}

bool copy_compose(const StridedCopy *first, const StridedCopy *second, StridedCopy *both) {
  int64_t highest[COUNT_OF(first->axes)];
  copy_begin(both, first->from_start, second->to_start);
  for (int index = 0; index < first->rank; index++) {
    const CopyAxis digit = first->axes[index];
    highest[index] = second->from_start / digit.to % digit.size;
    both->from_start += highest[index] * digit.from;
  }
  for (int axis = 0; axis < second->rank; axis++)
    if (!follow_axis(first, second->axes[axis], highest, both)) return false;
  return true;
}

bool copy_source_strides(const StridedCopy *first, const Tensor *shape, int64_t *strides) {
  int64_t highest[COUNT_OF(first->axes)] = {0};
  dims_strides(shape->dims, shape->rank, strides);
  for (int axis = 0; axis < shape->rank; axis++) {
    StridedCopy along;
    copy_begin(&along, 0, 0);
    if (!follow_axis(first, (CopyAxis){shape->dims[axis], strides[axis], 1}, highest, &along) ||
        along.rank > 1)
      return false;
    strides[axis] = along.rank ? along.axes[0].from : 0;
  }
  return true;
}
