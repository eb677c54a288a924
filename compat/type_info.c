// Descriptions of types and shapes.
#include "type_info.h"

#include "value.h"

#include <stdlib.h>
#include <string.h>

struct OrtTensorTypeAndShapeInfo {
  gimbal_type type;
  bool has_shape;
  size_t rank;
  int64_t sizes[GIMBAL_MAX_RANK];
  char *symbols[GIMBAL_MAX_RANK]; // NULL where there is none
};

// Also stands behind the handles for the types of maps, sequences and optionals.
struct OrtTypeInfo {
  Choice kind;
  OrtTensorTypeAndShapeInfo tensor; // Of a map, only the type of its keys
  OrtTypeInfo *element;             // NULL for a tensor, and where it is unknown
  char *denotation;                 // May be NULL
};

// ---- Tensors

static void free_symbols(OrtTensorTypeAndShapeInfo *info) {
  for (size_t axis = 0; axis < GIMBAL_MAX_RANK; axis++) {
    free(info->symbols[axis]);
    info->symbols[axis] = NULL;
  }
}

static OrtStatus *check_rank(size_t rank) {
  if (rank <= GIMBAL_MAX_RANK) return NULL;
  return failure(CODE_INVALID_ARGUMENT, "the shape has %zu axes, but at most %d are supported",
                 rank, GIMBAL_MAX_RANK);
}

OrtStatus *CreateTensorTypeAndShapeInfo(OrtTensorTypeAndShapeInfo **info) {
  TRY(allocated(*info = calloc(1, sizeof **info)));
  (*info)->type = GIMBAL_FLOAT;
  return NULL;
}

void ReleaseTensorTypeAndShapeInfo(OrtTensorTypeAndShapeInfo *info) {
  if (info) free_symbols(info);
  free(info);
}

OrtStatus *SetTensorElementType(OrtTensorTypeAndShapeInfo *info, Choice type) {
  info->type = engine_type(type);
  return NULL;
}

OrtStatus *SetDimensions(OrtTensorTypeAndShapeInfo *info, const int64_t *sizes, size_t rank) {
  TRY(check_rank(rank));
  for (size_t axis = 0; axis < rank; axis++)
    info->sizes[axis] = sizes[axis];
  info->rank = rank;
  info->has_shape = true;
  return NULL;
}

OrtStatus *SetSymbolicDimensions(OrtTensorTypeAndShapeInfo *info, const char **symbols,
                                 size_t count) {
  TRY(check_rank(count));
  free_symbols(info);
  for (; info->rank < count; info->rank++)
    info->sizes[info->rank] = -1;
  info->has_shape = true;
  for (size_t axis = 0; axis < count; axis++)
    TRY(replace_string(&info->symbols[axis], symbols[axis]));
  return NULL;
}

OrtStatus *GetTensorElementType(const OrtTensorTypeAndShapeInfo *info, Choice *type) {
  *type = translate_type(info->type);
  return NULL;
}
bool TensorTypeAndShape_HasShape(const OrtTensorTypeAndShapeInfo *info) { return info->has_shape; }
OrtStatus *GetDimensionsCount(const OrtTensorTypeAndShapeInfo *info, size_t *rank) {
  *rank = info->rank;
  return NULL;
}

OrtStatus *GetDimensions(const OrtTensorTypeAndShapeInfo *info, int64_t *sizes, size_t room) {
  for (size_t axis = 0; axis < info->rank && axis < room; axis++)
    sizes[axis] = info->sizes[axis];
  return NULL;
}

OrtStatus *GetSymbolicDimensions(const OrtTensorTypeAndShapeInfo *info, const char **symbols,
                                 size_t room) {
  for (size_t axis = 0; axis < info->rank && axis < room; axis++)
    symbols[axis] = info->symbols[axis] ? info->symbols[axis] : "";
  return NULL;
}

OrtStatus *GetTensorShapeElementCount(const OrtTensorTypeAndShapeInfo *info, size_t *count) {
  *count = 1;
  for (size_t axis = 0; axis < info->rank; axis++) {
    if (info->sizes[axis] < 0)
      return failure(CODE_FAIL, "the elements cannot be counted: axis %zu has no fixed size", axis);
    if (__builtin_mul_overflow(*count, info->sizes[axis], count))
      return failure(CODE_FAIL, "the shape has too many elements to count");
  }
  return NULL;
}

static OrtStatus *read_tensor(OrtTensorTypeAndShapeInfo *info, const gimbal_value *tensor) {
  info->type = gimbal_value_type(tensor);
  return SetDimensions(info, gimbal_value_shape(tensor), gimbal_value_rank(tensor));
}

OrtStatus *GetTensorTypeAndShape(const OrtValue *value, OrtTensorTypeAndShapeInfo **info) {
  if (!value || gimbal_value_kind(engine_value(value)) != GIMBAL_SPARSE) TRY(require_tensor(value));
  TRY(CreateTensorTypeAndShapeInfo(info));
  return read_tensor(*info, engine_value(value));
}

// ---- Any type

// Each of these makes `*info`, which is left to be released if something fails later.
static OrtStatus *new_type(Choice kind, gimbal_type type, OrtTypeInfo **info) {
  TRY(allocated(*info = calloc(1, sizeof **info)));
  (*info)->kind = kind;
  (*info)->tensor.type = type;
  return NULL;
}

static OrtStatus *build_from_port(const gimbal_port *port, OrtTypeInfo **info) {
  const gimbal_kind kind = gimbal_port_is_sparse(port) ? GIMBAL_SPARSE : gimbal_port_kind(port);
  TRY(new_type(translate_kind(kind), gimbal_port_type(port), info));
  TRY(replace_string(&(*info)->denotation, gimbal_port_denotation(port)));
  if (gimbal_port_element(port))
    return build_from_port(gimbal_port_element(port), &(*info)->element);
  if (gimbal_port_rank(port) < 0) return NULL;

  OrtTensorTypeAndShapeInfo *tensor = &(*info)->tensor;
  TRY(check_rank(gimbal_port_rank(port)));
  tensor->has_shape = true;
  tensor->rank = gimbal_port_rank(port);
  for (int axis = 0; axis < gimbal_port_rank(port); axis++) {
    tensor->sizes[axis] = gimbal_port_size(port, axis);
    TRY(replace_string(&tensor->symbols[axis], gimbal_port_symbol(port, axis)));
  }
  return NULL;
}

static OrtStatus *build_from_value(const gimbal_value *value, OrtTypeInfo **info) {
  const gimbal_kind kind = gimbal_value_kind(value);
  TRY(new_type(translate_kind(kind), gimbal_value_type(value), info));
  if (kind == GIMBAL_TENSOR || kind == GIMBAL_SPARSE) return read_tensor(&(*info)->tensor, value);
  if (kind == GIMBAL_OPTIONAL) return NULL;
  const gimbal_value *item = gimbal_value_item(value, kind == GIMBAL_MAP ? 1 : 0);
  if (item && gimbal_value_kind(item) != GIMBAL_TENSOR)
    return build_from_value(item, &(*info)->element);
  return new_type(VALUE_TENSOR, gimbal_value_type(item ? item : value), &(*info)->element);
}

static OrtStatus *build_copy(const OrtTypeInfo *original, OrtTypeInfo **info) {
  const OrtTensorTypeAndShapeInfo *source = &original->tensor;
  TRY(new_type(original->kind, source->type, info));
  TRY(replace_string(&(*info)->denotation, original->denotation));
  if (source->has_shape) {
    TRY(SetDimensions(&(*info)->tensor, source->sizes, source->rank));
    TRY(SetSymbolicDimensions(&(*info)->tensor, (const char **)source->symbols, source->rank));
  }
  return original->element ? build_copy(original->element, &(*info)->element) : NULL;
}

static OrtStatus *finish(OrtStatus *status, OrtTypeInfo **info) {
  if (status) {
    ReleaseTypeInfo(*info);
    *info = NULL;
  }
  return status;
}

OrtStatus *describe_port(const gimbal_port *port, OrtTypeInfo **info) {
  return finish(build_from_port(port, info), info);
}
OrtStatus *GetTypeInfo(const OrtValue *value, OrtTypeInfo **info) {
  return finish(build_from_value(engine_value(value), info), info);
}

OrtStatus *describe_tensor(gimbal_type type, const int64_t *sizes, int rank, OrtTypeInfo **info) {
  TRY(new_type(VALUE_TENSOR, type, info));
  OrtTensorTypeAndShapeInfo *tensor = &(*info)->tensor;
  tensor->has_shape = rank >= 0;
  for (; (int)tensor->rank < rank; tensor->rank++)
    tensor->sizes[tensor->rank] = sizes[tensor->rank] < 0 ? -1 : sizes[tensor->rank];
  return NULL;
}

void ReleaseTypeInfo(OrtTypeInfo *info) {
  if (!info) return;
  ReleaseTypeInfo(info->element);
  free_symbols(&info->tensor);
  free(info->denotation);
  free(info);
}

OrtStatus *GetOnnxTypeFromTypeInfo(const OrtTypeInfo *info, Choice *kind) {
  *kind = info->kind;
  return NULL;
}

OrtStatus *GetDenotationFromTypeInfo(const OrtTypeInfo *info, const char **text, size_t *size) {
  *text = info->denotation ? info->denotation : "";
  *size = strlen(*text);
  return NULL;
}

static const void *if_kind(const OrtTypeInfo *info, Choice kind) {
  return info->kind == kind ? info : NULL;
}
OrtStatus *CastTypeInfoToTensorInfo(const OrtTypeInfo *info,
                                    const OrtTensorTypeAndShapeInfo **tensor) {
  *tensor = info->kind == VALUE_TENSOR || info->kind == VALUE_SPARSE ? &info->tensor : NULL;
  return NULL;
}
OrtStatus *CastTypeInfoToMapTypeInfo(const OrtTypeInfo *info, const OrtMapTypeInfo **map) {
  *map = if_kind(info, VALUE_MAP);
  return NULL;
}
OrtStatus *CastTypeInfoToSequenceTypeInfo(const OrtTypeInfo *info,
                                          const OrtSequenceTypeInfo **sequence) {
  *sequence = if_kind(info, VALUE_SEQUENCE);
  return NULL;
}
OrtStatus *CastTypeInfoToOptionalTypeInfo(const OrtTypeInfo *info,
                                          const OrtOptionalTypeInfo **optional) {
  *optional = if_kind(info, VALUE_OPTIONAL);
  return NULL;
}

static OrtStatus *copy_element(const void *container, OrtTypeInfo **element) {
  const OrtTypeInfo *info = container;
  if (!info || !info->element) return failure(CODE_FAIL, "the type of the contents is not known");
  return finish(build_copy(info->element, element), element);
}
OrtStatus *GetMapKeyType(const OrtMapTypeInfo *map, Choice *type) {
  return GetTensorElementType(&((const OrtTypeInfo *)map)->tensor, type);
}
OrtStatus *GetMapValueType(const OrtMapTypeInfo *map, OrtTypeInfo **element) {
  return copy_element(map, element);
}
OrtStatus *GetSequenceElementType(const OrtSequenceTypeInfo *sequence, OrtTypeInfo **element) {
  return copy_element(sequence, element);
}
OrtStatus *GetOptionalContainedTypeInfo(const OrtOptionalTypeInfo *optional,
                                        OrtTypeInfo **element) {
  return copy_element(optional, element);
}
