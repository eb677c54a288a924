// Tensors and types.
#include "onnx/writer.h"

// Shape inference in other tools cannot see into external data, so small tensors stay inside.
enum { SMALLEST_MOVED = 1024, DATA_ALIGNMENT = 64, PAGE_ALIGNMENT = 4096 };

static bool is_large(const Tensor *tensor) {
  return tensor->type != TYPE_STRING && tensor_bytes(tensor) >= SMALLEST_MOVED;
}

bool tensor_must_move(const Writer *writer, const Tensor *tensor, bool was_external) {
  if (writer->place == WEIGHTS_ALL_LARGE && is_large(tensor)) return true;
  return writer->place != WEIGHTS_UNMOVED && was_external;
}

void write_entry(Rope *rope, uint32_t tag, const char *key, const char *value) {
  const OpenMessage entry = rope_open(rope, tag);
  rope_add_string(rope, TAG_ENTRY_KEY, key);
  rope_add_string(rope, TAG_ENTRY_VALUE, value);
  rope_close(rope, entry);
}

static void write_external(Writer *writer, Bytes elements) {
  static const uint8_t padding[PAGE_ALIGNMENT];
  Rope *file = &writer->file, *data = &writer->data;
  const int64_t alignment = elements.size >= PAGE_ALIGNMENT ? PAGE_ALIGNMENT : DATA_ALIGNMENT;
  rope_add(data, (Bytes){padding, round_up((int64_t)data->size, alignment) - data->size});
  write_entry(file, TAG_TENSOR_EXTERNAL, "location", writer->data_name);
  write_entry(file, TAG_TENSOR_EXTERNAL, "offset", arena_format(file->arena, "%zu", data->size));
  write_entry(file, TAG_TENSOR_EXTERNAL, "length", arena_format(file->arena, "%zu", elements.size));
  rope_add_number(file, TAG_TENSOR_LOCATION, LOCATION_EXTERNAL);
  rope_add(data, elements);
}

void write_tensor(Writer *writer, uint32_t tag, const char *name, const Tensor *tensor,
                  bool was_external, Bytes source) {
  static const uint32_t known[] = {TAG_TENSOR_DIMS,
                                   TAG_TENSOR_TYPE,
                                   TAG_TENSOR_FLOATS,
                                   TAG_TENSOR_INT32S,
                                   TAG_TENSOR_STRINGS,
                                   TAG_TENSOR_INT64S,
                                   TAG_TENSOR_NAME,
                                   TAG_TENSOR_RAW,
                                   TAG_TENSOR_DOUBLES,
                                   TAG_TENSOR_UINT64S,
                                   TAG_TENSOR_EXTERNAL,
                                   TAG_TENSOR_LOCATION,
                                   0};
  Rope *rope = &writer->file;
  const OpenMessage message = rope_open(rope, tag);
  for (int axis = 0; axis < tensor->rank; axis++)
    rope_add_number(rope, TAG_TENSOR_DIMS, tensor->dims[axis]);
  rope_add_number(rope, TAG_TENSOR_TYPE, tensor->type);
  if (*name) rope_add_string(rope, TAG_TENSOR_NAME, name);
  const Bytes elements = {tensor->data, tensor_bytes(tensor)};
  if (tensor->type == TYPE_STRING) {
    const String *strings = tensor->data;
    for (int64_t i = 0; i < tensor->count; i++)
      rope_add_bytes(rope, TAG_TENSOR_STRINGS,
                     (Bytes){(uint8_t *)strings[i].bytes, strings[i].size});
  } else if (writer->place >= WEIGHTS_BESIDE && tensor->count &&
             (was_external || is_large(tensor))) {
    write_external(writer, elements);
  } else {
    rope_add_bytes(rope, TAG_TENSOR_RAW, elements);
  }
  rope_add_others(rope, source, known);
  rope_close(rope, message);
}

static void write_shape(Rope *rope, const Declared *declared) {
  const OpenMessage shape = rope_open(rope, TAG_TENSOR_TYPE_SHAPE);
  for (int i = 0; i < declared->rank; i++) {
    const DeclaredAxis *axis = &declared->axes[i];
    const OpenMessage message = rope_open(rope, TAG_SHAPE_AXIS);
    if (axis->size >= 0)
      rope_add_number(rope, TAG_AXIS_SIZE, axis->size);
    else if (axis->symbol)
      rope_add_string(rope, TAG_AXIS_SYMBOL, axis->symbol);
    if (axis->denotation) rope_add_string(rope, TAG_AXIS_DENOTATION, axis->denotation);
    rope_close(rope, message);
  }
  rope_close(rope, shape);
}

void write_type(Rope *rope, uint32_t tag, const Declared *declared, const Declared *original) {
  static const uint32_t forms[] = {
      [KIND_TENSOR] = TAG_TYPE_TENSOR, [KIND_SEQUENCE] = TAG_TYPE_SEQUENCE,
      [KIND_MAP] = TAG_TYPE_MAP,       [KIND_OPTIONAL] = TAG_TYPE_OPTIONAL,
      TAG_TYPE_SPARSE_TENSOR,          0};
  if (!declared) return;
  if (declared_equal(declared, original)) {
    rope_add_bytes(rope, tag, original->source);
    return;
  }
  const OpenMessage type = rope_open(rope, tag);
  const OpenMessage form =
      rope_open(rope, declared->is_sparse ? TAG_TYPE_SPARSE_TENSOR : forms[declared->kind]);
  if (declared->kind == KIND_TENSOR) {
    rope_add_number(rope, TAG_TENSOR_TYPE_ELEMENT, declared->type);
    if (declared->rank >= 0) write_shape(rope, declared);
  } else {
    if (declared->kind == KIND_MAP) rope_add_number(rope, TAG_MAP_KEY, declared->type);
    write_type(rope, declared->kind == KIND_MAP ? TAG_MAP_VALUE : TAG_CONTAINER_ELEMENT,
               declared->element, original ? original->element : NULL);
  }
  rope_close(rope, form);
  rope_add_others(rope, original ? original->source : declared->source, forms);
  rope_close(rope, type);
}
