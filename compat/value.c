// Tensors, of numbers and of strings.
#include "value.h"

#include "allocator.h"

#include <stdlib.h>
#include <string.h>

Choice translate_kind(gimbal_kind kind) {
  static const Choice kinds[] = {VALUE_TENSOR, VALUE_SEQUENCE, VALUE_MAP, VALUE_OPTIONAL,
                                 VALUE_SPARSE};
  return kinds[kind];
}

// ONNX Runtime took up the types of two bits before float8e8m0, and numbered them in that order.
enum { TYPE_UINT2 = 24, TYPE_INT2, TYPE_FLOAT8E8M0 };

Choice translate_type(gimbal_type type) {
  switch (type) {
  case GIMBAL_UINT2: return TYPE_UINT2;
  case GIMBAL_INT2: return TYPE_INT2;
  case GIMBAL_FLOAT8E8M0: return TYPE_FLOAT8E8M0;
  default: return type;
  }
}

gimbal_type engine_type(Choice type) {
  switch (type) {
  case TYPE_UINT2: return GIMBAL_UINT2;
  case TYPE_INT2: return GIMBAL_INT2;
  case TYPE_FLOAT8E8M0: return GIMBAL_FLOAT8E8M0;
  default: return type;
  }
}

OrtStatus *require_tensor(const OrtValue *value) {
  static const char *const kinds[] = {"", "a sequence", "a map", "an empty optional", "sparse"};
  if (value && gimbal_value_kind(engine_value(value)) == GIMBAL_TENSOR) return NULL;
  return failure(CODE_INVALID_ARGUMENT, "the value is %s, but must be a tensor",
                 value ? kinds[gimbal_value_kind(engine_value(value))] : "NULL");
}

OrtStatus *value_on(const OrtMemoryInfo *info, Choice type, const int64_t *shape, size_t rank,
                    void *buffer, OrtValue **value) {
  gimbal_memory memory;
  *value = NULL;
  TRY(engine_memory(info, &memory));
  return translate(
      gimbal_value_new_on(&memory, engine_type(type), shape, rank, buffer, (gimbal_value **)value));
}

static OrtStatus *value_from(OrtAllocator *allocator, Choice type, const int64_t *shape,
                             size_t rank, OrtValue **value) {
  // This works out the size without reading the buffer.
  gimbal_value *trial;
  *value = NULL;
  TRY(translate(gimbal_value_wrap(engine_type(type), shape, rank, &trial, SIZE_MAX, &trial)));
  const size_t bytes = gimbal_value_bytes(trial);
  gimbal_value_free(trial);
  void *data = NULL;
  if (bytes) TRY(AllocatorAlloc(allocator, bytes, &data));
  OrtStatus *status =
      CreateTensorWithDataAndDeleterAsOrtValue(allocator, data, bytes, shape, rank, type, value);
  if (status && data) allocator->release(allocator, data);
  return status;
}

OrtStatus *CreateTensorAsOrtValue(OrtAllocator *allocator, const int64_t *shape, size_t rank,
                                  Choice type, OrtValue **value) {
  const OrtMemoryInfo *memory =
      allocator && allocator->describe ? allocator->describe(allocator) : NULL;
  if (is_providers(memory) && type) return value_on(memory, type, shape, rank, NULL, value);
  if (is_clients(allocator) && type != GIMBAL_STRING)
    return value_from(allocator, type, shape, rank, value);
  return translate(gimbal_value_new(engine_type(type), shape, rank, (gimbal_value **)value));
}

OrtStatus *CreateTensorWithDataAsOrtValue(const OrtMemoryInfo *memory, void *data, size_t bytes,
                                          const int64_t *shape, size_t rank, Choice type,
                                          OrtValue **value) {
  // This checks the buffer's size without reading it.
  TRY(translate(
      gimbal_value_wrap(engine_type(type), shape, rank, data, bytes, (gimbal_value **)value)));
  if (!is_providers(memory) || memory->device_memory_type == HOST_ACCESSIBLE) return NULL;
  ReleaseValue(*value);
  return value_on(memory, type, shape, rank, data, value);
}

OrtStatus *CreateTensorWithDataAndDeleterAsOrtValue(OrtAllocator *deleter, void *data, size_t bytes,
                                                    const int64_t *shape, size_t rank, Choice type,
                                                    OrtValue **value) {
  *value = NULL;
  if (!deleter) return failure(CODE_INVALID_ARGUMENT, "the deleter is NULL");
  const OrtMemoryInfo *memory = deleter->describe ? deleter->describe(deleter) : NULL;
  TRY(CreateTensorWithDataAsOrtValue(memory, data, bytes, shape, rank, type, value));
  // The value may outlive a session's allocator, whose memory is that of the default one.
  if (deleter->release == default_allocator()->release) deleter = default_allocator();
  if (data) gimbal_value_adopt(engine_value(*value), data, release_with, deleter);
  return NULL;
}

void ReleaseValue(OrtValue *value) { gimbal_value_free(engine_value(value)); }

OrtStatus *GetValueType(const OrtValue *value, Choice *type) {
  *type = translate_kind(gimbal_value_kind(engine_value(value)));
  return NULL;
}
OrtStatus *IsTensor(const OrtValue *value, int *answer) {
  *answer = gimbal_value_kind(engine_value(value)) == GIMBAL_TENSOR;
  return NULL;
}
OrtStatus *IsSparseTensor(const OrtValue *value, int *answer) {
  *answer = gimbal_value_kind(engine_value(value)) == GIMBAL_SPARSE;
  return NULL;
}
OrtStatus *HasValue(const OrtValue *value, int *answer) {
  *answer = value && gimbal_value_kind(engine_value(value)) != GIMBAL_OPTIONAL;
  return NULL;
}
OrtStatus *GetTensorMemoryInfo(const OrtValue *value, const OrtMemoryInfo **memory) {
  *memory = host_memory();
  if (value && gimbal_value_kind(engine_value(value)) == GIMBAL_SPARSE) return NULL;
  TRY(require_tensor(value));
  gimbal_memory place;
  if (!gimbal_value_device_buffer(engine_value(value), &place)) return NULL;
  OrtAllocator *allocator = NULL;
  TRY(device_allocator(&place, &allocator));
  return AllocatorGetInfo(allocator, memory);
}

// Each copy is complete on return, so there is nothing for a stream to order.
OrtStatus *CopyTensors(const OrtEnv *env, const OrtValue *const *sources, OrtValue *const *targets,
                       OrtSyncStream *stream, size_t count) {
  for (size_t i = 0; i < count; i++) {
    TRY(require_tensor(sources[i]));
    TRY(require_tensor(targets[i]));
    TRY(translate(gimbal_value_copy(engine_value(sources[i]), engine_value(targets[i]))));
  }
  return NULL;
}

OrtStatus *GetTensorElementTypeAndShapeDataReference(const OrtValue *value, Choice *type,
                                                     const int64_t **shape, size_t *rank) {
  TRY(require_tensor(value));
  *type = translate_type(gimbal_value_type(engine_value(value)));
  *rank = gimbal_value_rank(engine_value(value));
  *shape = *rank ? gimbal_value_shape(engine_value(value)) : NULL;
  return NULL;
}

// ---- Numbers

static OrtStatus *require_numbers(const OrtValue *value) {
  TRY(require_tensor(value));
  if (gimbal_value_type(engine_value(value)) != GIMBAL_STRING) return NULL;
  return failure(CODE_INVALID_ARGUMENT,
                 "a tensor of strings has no raw data; use GetStringTensorElement");
}

OrtStatus *GetTensorMutableData(OrtValue *value, void **data) {
  TRY(require_numbers(value));
  *data = gimbal_value_data(engine_value(value));
  if (!*data) *data = gimbal_value_device_buffer(engine_value(value), &(gimbal_memory){0});
  return NULL;
}
OrtStatus *GetTensorData(const OrtValue *value, const void **data) {
  return GetTensorMutableData((OrtValue *)value, (void **)data);
}
OrtStatus *GetTensorSizeInBytes(const OrtValue *value, size_t *bytes) {
  TRY(require_numbers(value));
  *bytes = gimbal_value_bytes(engine_value(value));
  return NULL;
}

OrtStatus *TensorAt(OrtValue *value, const int64_t *indices, size_t count, void **element) {
  TRY(require_numbers(value));
  const gimbal_value *tensor = engine_value(value);
  const int bits = gimbal_type_bits(gimbal_value_type(tensor));
  if (!gimbal_value_data(tensor))
    return failure(CODE_INVALID_ARGUMENT, "the tensor is on a device; copy it to the CPU first");
  if (bits < 8)
    return failure(CODE_INVALID_ARGUMENT, "elements of %d bits have no address of their own", bits);
  if (count != gimbal_value_rank(tensor))
    return failure(CODE_INVALID_ARGUMENT, "there are %zu indices, but the tensor has %zu axes",
                   count, gimbal_value_rank(tensor));
  int64_t offset = 0;
  for (size_t axis = 0; axis < count; axis++) {
    const int64_t size = gimbal_value_shape(tensor)[axis];
    if (indices[axis] < 0 || indices[axis] >= size)
      return failure(CODE_INVALID_ARGUMENT, "index %lld is outside axis %zu, whose size is %lld",
                     (long long)indices[axis], axis, (long long)size);
    offset = offset * size + indices[axis];
  }
  *element = (char *)gimbal_value_data(tensor) + offset * (bits / 8);
  return NULL;
}

// ---- Strings

static OrtStatus *count_strings(const OrtValue *value, size_t *count) {
  TRY(require_tensor(value));
  const gimbal_type type = gimbal_value_type(engine_value(value));
  *count = gimbal_value_count(engine_value(value));
  if (type == GIMBAL_STRING) return NULL;
  return failure(CODE_INVALID_ARGUMENT, "the tensor holds %s, but must hold strings",
                 gimbal_type_name(type));
}

static OrtStatus *require_string_count(const OrtValue *value, size_t given, Choice code) {
  size_t count;
  TRY(count_strings(value, &count));
  if (given == count) return NULL;
  return failure(code, "the array has %zu entries, but the tensor %zu strings", given, count);
}

static OrtStatus *require_room(size_t room, size_t needed) {
  if (room >= needed) return NULL;
  return failure(CODE_FAIL, "the buffer has %zu bytes, but %zu are needed", room, needed);
}

OrtStatus *GetStringTensorElementLength(const OrtValue *value, size_t index, size_t *size) {
  size_t count;
  TRY(count_strings(value, &count));
  if (gimbal_value_string(engine_value(value), index, size)) return NULL;
  return failure(CODE_INVALID_ARGUMENT, "index %zu is out of range: the tensor has %zu strings",
                 index, count);
}

OrtStatus *GetStringTensorElement(const OrtValue *value, size_t room, size_t index, void *buffer) {
  size_t size;
  TRY(GetStringTensorElementLength(value, index, &size));
  TRY(require_room(room, size));
  if (size) memcpy(buffer, gimbal_value_string(engine_value(value), index, NULL), size);
  return NULL;
}

OrtStatus *GetStringTensorDataLength(const OrtValue *value, size_t *total) {
  size_t count, size;
  TRY(count_strings(value, &count));
  *total = 0;
  for (size_t i = 0; i < count; i++) {
    gimbal_value_string(engine_value(value), i, &size);
    *total += size;
  }
  return NULL;
}

OrtStatus *GetStringTensorContent(const OrtValue *value, void *buffer, size_t room, size_t *offsets,
                                  size_t count) {
  size_t total, size;
  TRY(require_string_count(value, count, CODE_FAIL));
  TRY(GetStringTensorDataLength(value, &total));
  TRY(require_room(room, total));
  for (size_t i = 0, offset = 0; i < count; i++, offset += size) {
    const char *bytes = gimbal_value_string(engine_value(value), i, &size);
    if (size) memcpy((char *)buffer + offset, bytes, size);
    offsets[i] = offset;
  }
  return NULL;
}

OrtStatus *FillStringTensorElement(OrtValue *value, const char *text, size_t index) {
  if (!text) return failure(CODE_INVALID_ARGUMENT, "string %zu is NULL", index);
  TRY(require_tensor(value));
  return translate(gimbal_value_set_string(engine_value(value), index, text, strlen(text)));
}

OrtStatus *FillStringTensor(OrtValue *value, Names texts, size_t count) {
  TRY(require_string_count(value, count, CODE_INVALID_ARGUMENT));
  for (size_t i = 0; i < count; i++)
    TRY(FillStringTensorElement(value, texts[i], i));
  return NULL;
}

// As with a C++ string, the old bytes stay and new ones are zero.
OrtStatus *GetResizedStringTensorElementBuffer(OrtValue *value, size_t index, size_t size,
                                               char **buffer) {
  size_t old_size;
  TRY(GetStringTensorElementLength(value, index, &old_size));
  gimbal_value *tensor = engine_value(value);
  char *resized = calloc(size ? size : 1, 1);
  if (!resized) return allocated(NULL);
  memcpy(resized, gimbal_value_string(tensor, index, NULL), size < old_size ? size : old_size);
  gimbal_error *error = gimbal_value_set_string(tensor, index, resized, size);
  free(resized);
  *buffer = (char *)gimbal_value_string(tensor, index, NULL);
  return translate(error);
}
