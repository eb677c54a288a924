// What a kernel can ask about its node.
#include "allocator.h"
#include "custom_ops/custom_op.h"
#include "type_info.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Without a buffer, only tells the count that one needs.
static OrtStatus *copy_out(const void *items, size_t count, size_t size, void *buffer,
                           size_t *room) {
  const size_t given = buffer ? *room : 0;
  *room = count;
  if (buffer && given < count)
    return failure(CODE_INVALID_ARGUMENT, "the buffer has room for %zu, but %zu are needed", given,
                   count);
  if (buffer && count) memcpy(buffer, items, count * size);
  return NULL;
}

static OrtStatus *copy_text(const char *text, char *buffer, size_t *room) {
  return copy_out(text ? text : "", text ? strlen(text) + 1 : 1, 1, buffer, room);
}

// ---- Attributes

static OrtStatus *get(const OrtKernelInfo *info, const char *name, Choice type,
                      const gimbal_array **attribute) {
  TRY(find_attribute(&info->node, name, CODE_FAIL, attribute));
  return require_attribute_type(*attribute, type, CODE_FAIL);
}

static OrtStatus *get_numbers(const OrtKernelInfo *info, const char *name, Choice type,
                              void *buffer, size_t *room) {
  const gimbal_array *attribute;
  TRY(get(info, name, type, &attribute));
  return copy_out(attribute->data, attribute->count, gimbal_type_bits(attribute->type) / 8, buffer,
                  room);
}

OrtStatus *KernelInfoGetAttribute_float(const OrtKernelInfo *info, const char *name, float *value) {
  return get_numbers(info, name, ATTRIBUTE_FLOAT, value, &(size_t){1});
}
OrtStatus *KernelInfoGetAttribute_int64(const OrtKernelInfo *info, const char *name,
                                        int64_t *value) {
  return get_numbers(info, name, ATTRIBUTE_INT, value, &(size_t){1});
}
OrtStatus *KernelInfoGetAttributeArray_float(const OrtKernelInfo *info, const char *name,
                                             float *values, size_t *room) {
  return get_numbers(info, name, ATTRIBUTE_FLOATS, values, room);
}
OrtStatus *KernelInfoGetAttributeArray_int64(const OrtKernelInfo *info, const char *name,
                                             int64_t *values, size_t *room) {
  return get_numbers(info, name, ATTRIBUTE_INTS, values, room);
}

// The string may hold zeros, as a tokenizer's whole model does.
OrtStatus *KernelInfoGetAttribute_string(const OrtKernelInfo *info, const char *name, char *buffer,
                                         size_t *room) {
  const gimbal_array *attribute;
  TRY(get(info, name, ATTRIBUTE_STRING, &attribute));
  const gimbal_string *string = attribute->data;
  return copy_out(string->size ? string->bytes : "", string->size + 1, 1, buffer, room);
}

OrtStatus *KernelInfoGetAttributeArray_string(const OrtKernelInfo *info, const char *name,
                                              OrtAllocator *allocator, char ***copies,
                                              size_t *count) {
  const gimbal_array *attribute;
  TRY(get(info, name, ATTRIBUTE_STRINGS, &attribute));
  *count = attribute->count;
  if (!copies) return NULL;
  const gimbal_string *strings = attribute->data;
  const char **texts = calloc(*count + 1, sizeof *texts);
  if (!texts) return allocated(NULL);
  for (size_t i = 0; i < *count; i++)
    texts[i] = strings[i].size ? strings[i].bytes : "";
  OrtStatus *status = hand_out_strings(allocator, texts, *count, copies);
  free(texts);
  return status;
}

OrtStatus *KernelInfoGetAttribute_tensor(const OrtKernelInfo *info, const char *name,
                                         OrtAllocator *allocator, OrtValue **value) {
  const gimbal_array *attribute;
  *value = NULL;
  TRY(get(info, name, ATTRIBUTE_TENSOR, &attribute));
  return value_of_array(attribute, true, value);
}

// ---- Inputs and outputs

OrtStatus *KernelInfo_GetInputCount(const OrtKernelInfo *info, size_t *count) {
  *count = info->node.input_count;
  return NULL;
}
OrtStatus *KernelInfo_GetOutputCount(const OrtKernelInfo *info, size_t *count) {
  *count = info->node.output_count;
  return NULL;
}

static OrtStatus *check_index(const char *word, size_t index, size_t count) {
  if (index < count) return NULL;
  return failure(CODE_INVALID_ARGUMENT, "index %zu is out of range: the node has %zu %ss", index,
                 count, word);
}

OrtStatus *KernelInfo_GetInputName(const OrtKernelInfo *info, size_t index, char *buffer,
                                   size_t *room) {
  TRY(check_index("input", index, info->node.input_count));
  return copy_text(info->node.inputs[index].name, buffer, room);
}
OrtStatus *KernelInfo_GetOutputName(const OrtKernelInfo *info, size_t index, char *buffer,
                                    size_t *room) {
  TRY(check_index("output", index, info->node.output_count));
  return copy_text(info->node.outputs[index].name, buffer, room);
}

static OrtStatus *describe_operand(const gimbal_array *operand, OrtTypeInfo **type) {
  *type = NULL;
  if (!operand->name) return failure(CODE_INVALID_GRAPH, "an operand that is left out has no type");
  return describe_tensor(operand->type, operand->shape, operand->rank, type);
}
OrtStatus *KernelInfo_GetInputTypeInfo(const OrtKernelInfo *info, size_t index,
                                       OrtTypeInfo **type) {
  TRY(check_index("input", index, info->node.input_count));
  return describe_operand(&info->node.inputs[index], type);
}
OrtStatus *KernelInfo_GetOutputTypeInfo(const OrtKernelInfo *info, size_t index,
                                        OrtTypeInfo **type) {
  TRY(check_index("output", index, info->node.output_count));
  return describe_operand(&info->node.outputs[index], type);
}

OrtStatus *KernelInfoGetConstantInput_tensor(const OrtKernelInfo *info, size_t index,
                                             int *is_constant, const OrtValue **value) {
  *value = index < info->node.input_count ? info->constants[index] : NULL;
  *is_constant = *value != NULL;
  return NULL;
}

// ---- The node and its session

OrtStatus *KernelInfo_GetNodeName(const OrtKernelInfo *info, char *buffer, size_t *room) {
  return copy_text(info->node.name, buffer, room);
}
OrtStatus *KernelInfo_GetOperatorDomain(const OrtKernelInfo *info, char *buffer, size_t *room) {
  return copy_text(info->node.domain, buffer, room);
}
OrtStatus *KernelInfo_GetOperatorType(const OrtKernelInfo *info, char *buffer, size_t *room) {
  return copy_text(info->node.op_type, buffer, room);
}
OrtStatus *KernelInfo_GetOperatorSinceVersion(const OrtKernelInfo *info, int *opset) {
  *opset = op_first_opset(info->op);
  return NULL;
}

OrtStatus *KernelInfo_GetConfigEntries(const OrtKernelInfo *info, OrtKeyValuePairs **entries) {
  return GetSessionOptionsConfigEntries(&(OrtSessionOptions){.config = info->surroundings->config},
                                        entries);
}

OrtStatus *KernelInfoGetAllocator(const OrtKernelInfo *info, int memory_type,
                                  OrtAllocator **allocator) {
  return GetAllocatorWithDefaultOptions(allocator);
}

// It never changes, and lasts as long as a copy could be used.
OrtStatus *CopyKernelInfo(const OrtKernelInfo *info, OrtKernelInfo **copy) {
  *copy = (OrtKernelInfo *)info;
  return NULL;
}

// ---- Logging

OrtStatus *KernelInfo_GetLogger(const OrtKernelInfo *info, const OrtLogger **logger) {
  *logger = (const OrtLogger *)&info->surroundings->logger;
  return NULL;
}

OrtStatus *Logger_GetLoggingSeverityLevel(const OrtLogger *logger, Choice *level) {
  *level = log_threshold((const Logger *)logger);
  return NULL;
}

OrtStatus *Logger_LogMessage(const OrtLogger *logger, Choice level, const char *message, Path path,
                             int line, const char *function) {
  TRY(check_log_level(level));
  char *file = NULL;
  TRY(replace_path(&file, path));
  const char *name = file ? file : "";
  for (const char *next = name; *next; next++)
    if (*next == '/' || *next == '\\') name = next + 1;
  char place[256];
  snprintf(place, sizeof place, "%s:%d %s", name, line, function ? function : "");
  free(file);
  write_log_from((const Logger *)logger, (int)level, place, message ? message : "");
  return NULL;
}
