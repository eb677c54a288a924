#include "tensor/sparse.h"

#include <inttypes.h>
#include <string.h>

#include "tensor/convert.h"

Status sparse_check_type(ElementType type) {
  if (!type_in(type, TYPES_PACKED)) return OK;
  return fail(UNSUPPORTED, "sparse tensors of %s are not supported", type_name(type));
}

// ONNX Runtime writes indices in the narrowest type that holds them.
static bool has_indices(const Tensor *tensor, int rank) {
  return tensor && type_in(tensor->type, TYPES_SIGNED) && tensor->rank == rank;
}

static bool is_list(const Tensor *tensor, int64_t count) {
  return has_indices(tensor, 1) && tensor->count == count;
}

Status sparse_check(const Tensor *dense, SparseEntries entries) {
  const int64_t count = entries.values->count;
  const Tensor *indices = entries.indices;
  if (!count) return OK;
  if (entries.row_starts) {
    if (dense->rank != 2)
      return fail(INVALID_ARGUMENT, "compressed rows need a matrix, but the tensor has %d axes",
                  dense->rank);
    if (is_list(indices, count) && is_list(entries.row_starts, dense->dims[0] + 1)) return OK;
    return fail(INVALID_ARGUMENT,
                "compressed rows need int64 [%" PRId64 "] columns and [%" PRId64 "] starts of rows",
                count, dense->dims[0] + 1);
  }
  const bool has_coordinates =
      has_indices(indices, 2) && indices->dims[0] == count && indices->dims[1] == dense->rank;
  if (has_coordinates || is_list(indices, count)) return OK;
  return fail(INVALID_ARGUMENT,
              "the indices of a sparse tensor must be int64 [%" PRId64 "] or [%" PRId64 ",%d]",
              count, count, dense->rank);
}

static Status check_row_starts(const Tensor *starts, int64_t count) {
  for (int64_t row = 0, previous = 0; row < starts->count; row++) {
    const int64_t start = tensor_integer_at(starts, row);
    if (start < previous || (row == 0 && start) || (row == starts->count - 1 && start != count))
      return fail(INVALID_ARGUMENT,
                  "the starts of rows must rise from 0 to %" PRId64 ", but number %" PRId64
                  " is %" PRId64,
                  count, row, start);
    previous = start;
  }
  return OK;
}

// From `axes` indices into a shape; -1 if they are out of range.
static int64_t position_in(const int64_t *dims, int64_t axes, const Tensor *indices,
                           int64_t entry) {
  int64_t position = 0;
  for (int64_t axis = 0; axis < axes; axis++) {
    const int64_t index = tensor_integer_at(indices, entry * axes + axis);
    if (index < 0 || index >= dims[axis]) return -1;
    position = position * dims[axis] + index;
  }
  return position;
}

// Adding to an element that is still zero would lose the sign of -0.
static void enter(ElementType type, void *element, const void *value, bool adds_up) {
  const size_t size = type_size(type);
  union {
    float f32;
    double f64;
    uint64_t bits;
  } sum = {.bits = 0}, term = {.bits = 0};
  if (adds_up && type_in(type, TYPE_BIT(TYPE_F32) | TYPE_BIT(TYPE_F64) | TYPES_INDEX |
                                   TYPE_BIT(TYPE_U32) | TYPE_BIT(TYPE_U64)))
    memcpy(&sum, element, size);
  if (sum.bits) {
    memcpy(&term, value, size);
    if (type == TYPE_F32)
      sum.f32 += term.f32;
    else if (type == TYPE_F64)
      sum.f64 += term.f64;
    else
      sum.bits += term.bits;
    value = &sum;
  }
  memcpy(element, value, size);
}

Status sparse_scatter(Tensor *dense, SparseEntries entries) {
  const Tensor *indices = entries.indices, *starts = entries.row_starts;
  const int64_t count = entries.values->count;
  TRY(sparse_check(dense, entries));
  if (count && starts) TRY(check_row_starts(starts, count));
  const size_t size = type_size(dense->type);
  for (int64_t i = 0, row = 0; i < count; i++) {
    int64_t position = indices->rank == 2
                           ? position_in(dense->dims, dense->rank, indices, i)
                           : position_in(starts ? &dense->dims[1] : &dense->count, 1, indices, i);
    if (position < 0)
      return fail(INVALID_ARGUMENT, "index %" PRId64 " of a sparse tensor is out of range", i);
    while (starts && tensor_integer_at(starts, row + 1) <= i)
      row++;
    if (starts) position += row * dense->dims[1];
    enter(dense->type, (char *)dense->data + position * size,
          (const char *)entries.values->data + i * size, entries.adds_up);
  }
  return OK;
}
