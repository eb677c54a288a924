// A classifier gives a map for each row. Two allocations for each would cost more than the model.
#include <string.h>

#include "api/handles.h"
#include "platform/memory.h"

// Filling the rows mostly waits for memory. Fetching ahead saves a tenth of it on Ice Lake.
enum { ROWS_AHEAD = 8 };

typedef struct {
  gimbal_value map, values;
  gimbal_value *items[2];
  const Tensor *tensors[2];
} Row;

bool maps_share_keys(const Tensor *sequence) {
  if (sequence->kind != KIND_SEQUENCE || sequence->count < 2) return false;
  const Tensor *const *maps = container_items(sequence);
  for (int64_t i = 0; i < sequence->count; i++)
    if (maps[i]->kind != KIND_MAP || container_items(maps[i])[0] != container_items(maps[0])[0] ||
        container_items(maps[i])[1]->type != TYPE_F32)
      return false;
  return true;
}

// The memory of `whole` has the rows, the two lists that a container has of them, and the numbers.
static void fill_rows(gimbal_value *copy, const Tensor *sequence, gimbal_value *whole) {
  gimbal_value *keys = whole->holder;
  const int64_t count = sequence->count, width = keys->tensor.count;
  const Tensor *const *maps = container_items(sequence);
  const gimbal_value map = {.tensor = *maps[0], .whole = whole};
  const gimbal_value values = {.tensor = *container_items(maps[0])[1], .whole = whole};
  Row *rows = whole->tensor.data;
  gimbal_value **items = (gimbal_value **)(rows + count);
  const Tensor **tensors = (const Tensor **)(items + count);
  float *numbers = (float *)(tensors + count);
  for (int64_t i = 0; i < count; i++) {
    Row *row = &rows[i];
    for (size_t at = 0; i + ROWS_AHEAD < count && at < sizeof *row; at += CACHE_LINE)
      __builtin_prefetch((char *)(row + ROWS_AHEAD) + at, 1);
    row->map = map;
    row->map.items = row->items;
    row->map.tensor.data = row->tensors;
    row->values = values;
    row->values.tensor.data = numbers + i * width;
    if (width)
      memcpy(row->values.tensor.data, container_items(maps[i])[1]->data, width * sizeof *numbers);
    row->items[0] = keys;
    row->items[1] = &row->values;
    row->tensors[0] = &keys->tensor;
    row->tensors[1] = &row->values.tensor;
    items[i] = &row->map;
    tensors[i] = &row->map.tensor;
  }
  copy->holder = whole;
  copy->items = items;
  copy->tensor.data = tensors;
}

Status value_handle_copy_maps(const Tensor *sequence, gimbal_value **handle) {
  const Tensor *keys = container_items(container_items(sequence)[0])[0];
  const int64_t row_bytes = sizeof(Row) + 2 * sizeof(void *) + keys->count * sizeof(float);
  const Tensor memory = tensor_shaped(TYPE_U8, 2, (int64_t[]){sequence->count, row_bytes});
  gimbal_value *whole;
  *handle = NULL;
  TRY(value_handle_new(&memory, &whole));
  Status status = value_handle_copy(keys, &whole->holder);
  if (!status) status = value_handle_empty(sequence, handle);
  if (status)
    gimbal_value_free(whole);
  else
    fill_rows(*handle, sequence, whole);
  return status;
}
