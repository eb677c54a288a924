// gimbal_adapter. Its file is a FlatBuffer.
#include <inttypes.h>
#include <string.h>

#include "api/handles.h"
#include "base/text.h"
#include "onnx/flatbuffer.h"

// The fields of the root table, and of each parameter.
enum { FORMAT_VERSION, ADAPTER_VERSION, MODEL_VERSION, PARAMETERS };
enum { NAME, DIMS, ELEMENT_TYPE, ELEMENTS };

typedef struct {
  const char *name;
  gimbal_value *value;
} Parameter;

struct gimbal_adapter {
  Arena *arena;
  LIST(Parameter) parameters;
  int version, model_version;
};

static Status fail_on_damage(void) {
  return fail(INVALID_FILE, "the adapter is truncated or damaged");
}

static Status read_value(FlatTable table, gimbal_value **value) {
  const FlatVector axes = flat_vector(table, DIMS, sizeof(int64_t));
  int64_t dims[MAX_RANK];
  for (int64_t axis = 0; axis < min_i64(axes.count, MAX_RANK); axis++)
    dims[axis] = (int64_t)flat_number_at(axes, axis);
  const uint64_t type = flat_number(table, ELEMENT_TYPE, sizeof(int32_t));
  const Bytes elements = flat_string(table, ELEMENTS);
  if (table.buffer->is_damaged) return fail_on_damage();
  if (type >= TYPE_COUNT || type == TYPE_STRING)
    return fail(INVALID_FILE, "the element type %" PRIu64 " is none of numbers", type);
  Tensor tensor;
  TRY(status_recode(value_describe((gimbal_type)type, dims, axes.count, &tensor), INVALID_FILE));
  if ((int64_t)elements.size != tensor_bytes(&tensor))
    return fail(INVALID_FILE, "found %zu bytes, but its type and shape need %" PRId64,
                elements.size, tensor_bytes(&tensor));
  tensor.data = (void *)elements.data;
  return value_handle_copy(&tensor, value);
}

static void release_value(void *value) { gimbal_value_free(value); }

static Status read_parameter(gimbal_adapter *adapter, FlatTable table, Map *names) {
  Arena *arena = adapter->arena;
  const Bytes text = flat_string(table, NAME);
  Parameter parameter = {arena_copy(arena, text.data, text.size)};
  if (!text.size || strlen(parameter.name) != text.size) return fail_on_damage();
  const char *shown = printable(names->arena, parameter.name);
  if (map_get(names, parameter.name))
    return fail(INVALID_FILE, "the adapter has the parameter \"%s\" twice", shown);
  TRY(status_prefix(read_value(table, &parameter.value), "parameter \"%s\": ", shown));
  arena_defer(arena, release_value, parameter.value);
  map_set(names, parameter.name, parameter.value);
  PUSH(arena, adapter->parameters, parameter);
  return OK;
}

static Status read_adapter(gimbal_adapter *adapter, Arena *scratch, Bytes bytes) {
  if (bytes.size < 8 || memcmp(bytes.data + 4, "TORT", 4) != 0)
    return fail(INVALID_FILE, "not a LoRA adapter: the bytes are of another format");
  FlatBuffer buffer;
  const FlatTable root = flat_root(&buffer, bytes);
  const uint64_t format = flat_number(root, FORMAT_VERSION, sizeof(int32_t));
  adapter->version = (int)flat_number(root, ADAPTER_VERSION, sizeof(int32_t));
  adapter->model_version = (int)flat_number(root, MODEL_VERSION, sizeof(int32_t));
  const FlatVector tables = flat_vector(root, PARAMETERS, FLAT_OFFSET);
  if (buffer.is_damaged) return fail_on_damage();
  if (format != 1)
    return fail(UNSUPPORTED, "the adapter has format version %" PRIu64 ", but only 1 is known",
                format);
  Map names = {scratch};
  for (int64_t i = 0; i < tables.count; i++)
    TRY(read_parameter(adapter, flat_table_at(tables, i), &names));
  return OK;
}

typedef struct {
  const char *path; // NULL to read the bytes
  Bytes bytes;
  Arena *arena;
  gimbal_adapter *adapter;
} Reading;

static Status read_source(Arena *scratch, void *context) {
  Reading *reading = context;
  gimbal_adapter *adapter = reading->adapter = NEW(reading->arena, gimbal_adapter);
  adapter->arena = reading->arena;
  if (!reading->path) return read_adapter(adapter, scratch, reading->bytes);
  TRY(file_read(scratch, reading->path, &reading->bytes));
  const char *shown = printable(scratch, reading->path);
  return status_prefix(read_adapter(adapter, scratch, reading->bytes),
                       "cannot load \"%s\": ", shown);
}

static Status make_adapter(Reading reading, gimbal_adapter **adapter) {
  *adapter = NULL;
  TRY(arena_create(&reading.arena));
  Status status = with_scratch(read_source, &reading);
  if (status)
    arena_free(reading.arena);
  else
    *adapter = reading.adapter;
  return status;
}

gimbal_error *gimbal_adapter_load(const char *path, gimbal_adapter **adapter) {
  return make_adapter((Reading){.path = path}, adapter);
}

gimbal_error *gimbal_adapter_parse(const void *bytes, size_t size, gimbal_adapter **adapter) {
  return make_adapter((Reading){.bytes = {bytes, bytes ? size : 0}}, adapter);
}

const gimbal_value *gimbal_adapter_parameter(const gimbal_adapter *adapter, size_t index,
                                             const char **name) {
  if (index >= (size_t)adapter->parameters.count) return NULL;
  *name = adapter->parameters.items[index].name;
  return adapter->parameters.items[index].value;
}

void gimbal_adapter_versions(const gimbal_adapter *adapter, int *own, int *of_model) {
  *own = adapter->version;
  *of_model = adapter->model_version;
}

void gimbal_adapter_free(gimbal_adapter *adapter) {
  if (adapter) arena_free(adapter->arena);
}
