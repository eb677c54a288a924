// OrtOpAttr: an attribute that a shape rule reads, or that a kernel makes for CreateOp.
#include "custom_ops/custom_op.h"

#include <stdlib.h>
#include <string.h>

static const struct {
  gimbal_type type;
  int rank;
  const char *name;
} types[] = {
    [ATTRIBUTE_INT] = {GIMBAL_INT64, 0, "an integer"},
    [ATTRIBUTE_INTS] = {GIMBAL_INT64, 1, "a list of integers"},
    [ATTRIBUTE_FLOAT] = {GIMBAL_FLOAT, 0, "a float"},
    [ATTRIBUTE_FLOATS] = {GIMBAL_FLOAT, 1, "a list of floats"},
    [ATTRIBUTE_STRING] = {GIMBAL_STRING, 0, "a string"},
    [ATTRIBUTE_STRINGS] = {GIMBAL_STRING, 1, "a list of strings"},
    [ATTRIBUTE_TENSOR] = {.name = "a tensor"},
};

static Choice type_of(const gimbal_array *attribute) {
  for (Choice type = ATTRIBUTE_INT; !attribute->is_tensor && type <= ATTRIBUTE_STRINGS; type++)
    if (types[type].type == attribute->type && types[type].rank == attribute->rank) return type;
  return ATTRIBUTE_TENSOR;
}

static OrtStatus *require_plain(Choice type) {
  if (type >= ATTRIBUTE_INT && type <= ATTRIBUTE_STRINGS) return NULL;
  return failure(CODE_INVALID_ARGUMENT, "attribute type %u is no number, string or list of them",
                 type);
}

OrtStatus *require_attribute_type(const gimbal_array *attribute, Choice type, Choice code) {
  if (type_of(attribute) == type) return NULL;
  return failure(code, "attribute \"%s\" is %s, but %s was asked for", attribute->name,
                 types[type_of(attribute)].name, types[type].name);
}

static size_t element_bytes(const gimbal_array *attribute) {
  const size_t size = attribute->type == GIMBAL_STRING
                          ? sizeof(gimbal_string)
                          : (size_t)gimbal_type_bits(attribute->type) / 8;
  return attribute->count * size;
}

// With a zero after each.
static size_t string_bytes(const gimbal_array *attribute) {
  size_t bytes = 0;
  for (size_t i = 0; attribute->type == GIMBAL_STRING && i < attribute->count; i++)
    bytes += ((const gimbal_string *)attribute->data)[i].size + 1;
  return bytes;
}

// ---- Making

// One allocation holds the struct, the elements, the name and the bytes of strings.
OrtStatus *copy_attribute(const gimbal_array *attribute, OrtOpAttr **copy) {
  *copy = NULL;
  TRY(require_plain(type_of(attribute)));
  const size_t elements = element_bytes(attribute), name = strlen(attribute->name) + 1;
  OrtOpAttr *made = calloc(1, sizeof *made + elements + name + string_bytes(attribute));
  if (!made) return allocated(NULL);
  char *next = (char *)(made + 1);
  made->array = *attribute;
  made->array.data = elements ? memcpy(next, attribute->data, elements) : next;
  made->array.name = memcpy(next + elements, attribute->name, name);
  next += elements + name;
  gimbal_string *strings = made->array.data;
  for (size_t i = 0; attribute->type == GIMBAL_STRING && i < attribute->count; i++) {
    if (strings[i].size) memcpy(next, strings[i].bytes, strings[i].size);
    strings[i].bytes = next;
    next += strings[i].size + 1;
  }
  *copy = made;
  return NULL;
}

OrtStatus *CreateOpAttr(const char *name, const void *data, int length, Choice type,
                        OrtOpAttr **attribute) {
  *attribute = NULL;
  TRY(require_plain(type));
  const size_t count = types[type].rank ? (size_t)length : 1;
  if (!name || length < 0 || (!data && (type == ATTRIBUTE_STRING ? length > 0 : count > 0)))
    return failure(CODE_INVALID_ARGUMENT, "an attribute needs a name, data and a length from 0 up");
  gimbal_array array = {.name = name,
                        .type = types[type].type,
                        .rank = types[type].rank,
                        .shape = {(int64_t)count},
                        .data = (void *)data,
                        .count = count};
  if (array.type != GIMBAL_STRING) return copy_attribute(&array, attribute);

  gimbal_string *strings = array.data = calloc(count + 1, sizeof *strings);
  if (!strings) return allocated(NULL);
  // The length of one string may count its zero.
  if (type == ATTRIBUTE_STRING && length) {
    const char *end = memchr(data, 0, length);
    *strings = (gimbal_string){data, end ? (size_t)(end - (const char *)data) : (size_t)length};
  }
  for (size_t i = 0; type == ATTRIBUTE_STRINGS && i < count; i++)
    strings[i] = (gimbal_string){((Names)data)[i], strlen(((Names)data)[i])};
  OrtStatus *status = copy_attribute(&array, attribute);
  free(strings);
  return status;
}

void ReleaseOpAttr(OrtOpAttr *attribute) { free(attribute); }

// ---- Reading

OrtStatus *OpAttr_GetName(const OrtOpAttr *attribute, const char **name) {
  *name = attribute->array.name;
  return NULL;
}

OrtStatus *OpAttr_GetType(const OrtOpAttr *attribute, Choice *type) {
  *type = type_of(&attribute->array);
  return NULL;
}

OrtStatus *OpAttr_GetTensorAttributeAsOrtValue(const OrtOpAttr *attribute, OrtValue **value) {
  *value = NULL;
  TRY(require_attribute_type(&attribute->array, ATTRIBUTE_TENSOR, CODE_INVALID_ARGUMENT));
  return value_of_array(&attribute->array, true, value);
}

// The strings of a list each end in a zero, and a single one does not.
OrtStatus *ReadOpAttr(const OrtOpAttr *attribute, Choice type, void *buffer, size_t room,
                      size_t *bytes) {
  *bytes = 0;
  if (!attribute) return failure(CODE_INVALID_ARGUMENT, "the attribute is NULL");
  const gimbal_array *array = &attribute->array;
  TRY(require_plain(type));
  TRY(require_attribute_type(array, type, CODE_INVALID_ARGUMENT));
  const bool has_strings = array->type == GIMBAL_STRING;
  *bytes = has_strings ? string_bytes(array) - (type == ATTRIBUTE_STRING) : element_bytes(array);
  if (room < *bytes)
    return failure(CODE_INVALID_ARGUMENT, "the buffer has %zu bytes, but %zu are needed", room,
                   *bytes);
  if (!has_strings && *bytes) memcpy(buffer, array->data, *bytes);
  const gimbal_string *strings = array->data;
  for (size_t i = 0, at = 0; has_strings && i < array->count; i++) {
    if (strings[i].size) memcpy((char *)buffer + at, strings[i].bytes, strings[i].size);
    at += strings[i].size;
    if (at < room) ((char *)buffer)[at++] = 0;
  }
  return NULL;
}
