// Sequences and maps. They copy what they are made from, and what they hand out.
#include "value.h"

#include <stdlib.h>
#include <string.h>

// A copy of a tensor, or with `order` a vector of those of its elements.
static OrtStatus *copy_tensor(const gimbal_value *tensor, const size_t *order, size_t count,
                              gimbal_value **copy) {
  const gimbal_type type = gimbal_value_type(tensor);
  const int64_t length = (int64_t)count;
  if (type != GIMBAL_STRING && !gimbal_value_data(tensor))
    return failure(CODE_INVALID_ARGUMENT, "the tensor is on a device; copy it to the CPU first");
  TRY(translate(gimbal_value_new(type, order ? &length : gimbal_value_shape(tensor),
                                 order ? 1 : gimbal_value_rank(tensor), copy)));
  char *target = gimbal_value_data(*copy);
  const char *source = gimbal_value_data(tensor);
  if (type != GIMBAL_STRING && !order) {
    if (count) memcpy(target, source, gimbal_value_bytes(tensor));
    return NULL;
  }
  for (size_t i = 0, size = gimbal_type_bits(type) / 8; i < count; i++) {
    const size_t from = order ? order[i] : i;
    if (type != GIMBAL_STRING) {
      memcpy(target + i * size, source + from * size, size);
      continue;
    }
    const char *bytes = gimbal_value_string(tensor, from, &size);
    TRY(translate(gimbal_value_set_string(*copy, i, bytes, size)));
  }
  return NULL;
}

static OrtStatus *create_sequence(const gimbal_value *const *items, size_t count,
                                  gimbal_value **sequence) {
  gimbal_value **copies = calloc(count + 1, sizeof *copies);
  OrtStatus *status = allocated(copies);
  for (size_t i = 0; i < count && !status; i++) {
    if (gimbal_value_kind(items[i]) == GIMBAL_TENSOR)
      status = copy_tensor(items[i], NULL, gimbal_value_count(items[i]), &copies[i]);
    else
      copies[i] = gimbal_value_retain(items[i]);
  }
  if (!status)
    status =
        translate(gimbal_value_new_sequence((const gimbal_value *const *)copies, count, sequence));
  for (size_t i = 0; copies && i < count; i++)
    gimbal_value_free(copies[i]);
  free(copies);
  return status;
}

static int compare_keys(const gimbal_value *keys, size_t a, size_t b) {
  if (gimbal_value_type(keys) == GIMBAL_STRING)
    return strcmp(gimbal_value_string(keys, a, NULL), gimbal_value_string(keys, b, NULL));
  const char *numbers = gimbal_value_data(keys); // At any address
  int64_t first, second;
  memcpy(&first, numbers + a * sizeof first, sizeof first);
  memcpy(&second, numbers + b * sizeof second, sizeof second);
  return (first > second) - (first < second);
}

static int compare_entries(const void *a, const void *b, void *keys) {
  const size_t first = *(const size_t *)a, second = *(const size_t *)b;
  const int order = compare_keys(keys, first, second);
  return order ? order : (first > second) - (first < second);
}

// ONNX Runtime's maps are sorted by key, and keep the first value of a key that repeats.
static OrtStatus *create_map(const gimbal_value *keys, const gimbal_value *values,
                             gimbal_value **map) {
  gimbal_value *unsorted; // Made for the engine's checks, which the sorting relies on
  TRY(translate(gimbal_value_new_map(keys, values, &unsorted)));
  gimbal_value_free(unsorted);

  const size_t count = gimbal_value_count(keys);
  size_t *order = calloc(count + 1, sizeof *order), distinct = 0;
  if (!order) return allocated(NULL);
  for (size_t i = 0; i < count; i++)
    order[i] = i;
  qsort_r(order, count, sizeof *order, compare_entries, (void *)keys);
  for (size_t i = 0; i < count; i++)
    if (i == 0 || compare_keys(keys, order[distinct - 1], order[i])) order[distinct++] = order[i];

  gimbal_value *own_keys = NULL, *own_values = NULL;
  OrtStatus *status = copy_tensor(keys, order, distinct, &own_keys);
  if (!status) status = copy_tensor(values, order, distinct, &own_values);
  if (!status) status = translate(gimbal_value_new_map(own_keys, own_values, map));
  gimbal_value_free(own_keys);
  gimbal_value_free(own_values);
  free(order);
  return status;
}

OrtStatus *CreateValue(const OrtValue *const *parts, size_t count, Choice type, OrtValue **value) {
  const gimbal_value *const *items = (const gimbal_value *const *)parts;
  *value = NULL;
  for (size_t i = 0; i < count; i++)
    if (!items[i]) return failure(CODE_INVALID_ARGUMENT, "item %zu is NULL", i);
  if (type == VALUE_SEQUENCE) return create_sequence(items, count, (gimbal_value **)value);
  if (type != VALUE_MAP)
    return failure(CODE_FAIL, "the type is %u, but must be a sequence (2) or a map (3)", type);
  if (count != 2)
    return failure(CODE_FAIL, "a map is made of keys and values, but %zu tensors are given", count);
  return create_map(items[0], items[1], (gimbal_value **)value);
}

OrtStatus *GetValueCount(const OrtValue *value, size_t *count) {
  const gimbal_kind kind = gimbal_value_kind(engine_value(value));
  if (kind != GIMBAL_SEQUENCE && kind != GIMBAL_MAP)
    return failure(CODE_FAIL, "the value is neither a sequence nor a map");
  *count = gimbal_value_count(engine_value(value));
  return NULL;
}

OrtStatus *GetValue(const OrtValue *value, int index, OrtAllocator *allocator, OrtValue **item) {
  size_t count = 0;
  TRY(GetValueCount(value, &count));
  if (index < 0 || (size_t)index >= count)
    return failure(CODE_FAIL, "index %d is out of range: the value has %zu items", index, count);
  const gimbal_value *original = gimbal_value_item(engine_value(value), index);
  gimbal_value *copy = NULL;
  // The parts of a map can be shared, since a client only ever gets copies of them.
  OrtStatus *status = gimbal_value_kind(original) == GIMBAL_MAP
                          ? translate(gimbal_value_new_map(gimbal_value_item(original, 0),
                                                           gimbal_value_item(original, 1), &copy))
                          : copy_tensor(original, NULL, gimbal_value_count(original), &copy);
  if (status) gimbal_value_free(copy);
  *item = status ? NULL : (OrtValue *)copy;
  return status;
}
