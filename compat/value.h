// An OrtValue is a gimbal_value, so that a run passes its arrays straight through.
#pragma once

#include "status.h"

// The numbers of ONNX Runtime's ONNXType.
enum { VALUE_TENSOR = 1, VALUE_SEQUENCE = 2, VALUE_MAP = 3, VALUE_SPARSE = 5, VALUE_OPTIONAL = 6 };

static inline gimbal_value *engine_value(const OrtValue *value) { return (gimbal_value *)value; }
// Another reference, for ReleaseValue.
static inline OrtValue *value_retain(const void *value) {
  return (OrtValue *)gimbal_value_retain(value);
}

Choice translate_kind(gimbal_kind kind);
// Between ONNX's numbers for element types, which are the engine's, and ONNX Runtime's.
Choice translate_type(gimbal_type type);
gimbal_type engine_type(Choice type);
OrtStatus *require_tensor(const OrtValue *value);
// gimbal_value_new_on, for memory that is a provider's.
OrtStatus *value_on(const OrtMemoryInfo *info, Choice type, const int64_t *shape, size_t rank,
                    void *buffer, OrtValue **value);
