// cuDNN's handle, and the attributes of its backend descriptors.
#include "cudnn_descriptors.h"

#include <stdio.h>
#include <string.h>

static const char descriptor_kind[] = "cuDNN descriptor", handle_kind[] = "cuDNN handle";

size_t cudnnGetVersion(void) { return setting("STAND_IN_CUDNN_VERSION", 91900); }
const char *cudnnGetErrorString(cudnnStatus_t status) { return "an error of the stand-in"; }

void cudnnGetLastErrorString(char *message, size_t max_size) {
  snprintf(message, max_size, "%s", last_violation());
}

cudnnStatus_t check_handle(cudnnHandle_t handle) {
  REQUIRE_LIVE(handle, handle_kind, CUDNN_STATUS_BAD_PARAM);
  REQUIRE(handle->context == current_context(), CUDNN_STATUS_BAD_PARAM,
          "the handle's context is not current");
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
  CALL;
  TRY_AS(CUDNN_STATUS_NOT_INITIALIZED, require_context() || require_no_capture());
  *handle = new_handle(handle_kind, sizeof **handle);
  (*handle)->context = current_context();
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  CALL;
  TRY(check_handle(handle));
  // NVIDIA documents that this synchronizes the device.
  TRY_AS(CUDNN_STATUS_INTERNAL_ERROR, require_no_capture() || wait_for_context());
  end_handle(handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
  CALL;
  TRY(check_handle(handle));
  handle->stream = streamId;
  TRY_AS(CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH, find_stream(&streamId));
  return CUDNN_STATUS_SUCCESS;
}

typedef enum { OPTIONAL, REQUIRED, LIST } Need; // A list is required too

// What may be set. A DOUBLE may also be given as a FLOAT.
typedef struct {
  cudnnBackendDescriptorType_t owner;
  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  Need need;
  const char *text;
} Rule;

#define RULE(owner, name, type, need)                                                              \
  { CUDNN_BACKEND_##owner##_DESCRIPTOR, CUDNN_ATTR_##name, CUDNN_TYPE_##type, need, #name }
#define OWN(owner, name, type, need) RULE(owner, owner##_##name, type, need)
#define BACKWARD(name, type)                                                                       \
  RULE(OPERATION_CONVOLUTION_BACKWARD_DATA, OPERATION_CONVOLUTION_BWD_DATA_##name, type, REQUIRED)

static const Rule rules[] = {
    OWN(TENSOR, UNIQUE_ID, INT64, REQUIRED),
    OWN(TENSOR, DATA_TYPE, DATA_TYPE, REQUIRED),
    OWN(TENSOR, BYTE_ALIGNMENT, INT64, REQUIRED),
    OWN(TENSOR, DIMENSIONS, INT64, LIST),
    OWN(TENSOR, STRIDES, INT64, LIST),
    OWN(TENSOR, IS_VIRTUAL, BOOLEAN, OPTIONAL),
    OWN(TENSOR, IS_BY_VALUE, BOOLEAN, OPTIONAL),
    OWN(CONVOLUTION, COMP_TYPE, DATA_TYPE, REQUIRED),
    OWN(CONVOLUTION, CONV_MODE, CONVOLUTION_MODE, REQUIRED),
    OWN(CONVOLUTION, SPATIAL_DIMS, INT64, REQUIRED),
    OWN(CONVOLUTION, DILATIONS, INT64, LIST),
    OWN(CONVOLUTION, FILTER_STRIDES, INT64, LIST),
    OWN(CONVOLUTION, PRE_PADDINGS, INT64, LIST),
    OWN(CONVOLUTION, POST_PADDINGS, INT64, LIST),
    OWN(POINTWISE, MODE, POINTWISE_MODE, REQUIRED),
    OWN(POINTWISE, MATH_PREC, DATA_TYPE, REQUIRED),
    OWN(POINTWISE, NAN_PROPAGATION, NAN_PROPOGATION, OPTIONAL),
    OWN(OPERATION_CONVOLUTION_FORWARD, ALPHA, DOUBLE, REQUIRED),
    OWN(OPERATION_CONVOLUTION_FORWARD, BETA, DOUBLE, REQUIRED),
    OWN(OPERATION_CONVOLUTION_FORWARD, CONV_DESC, BACKEND_DESCRIPTOR, REQUIRED),
    OWN(OPERATION_CONVOLUTION_FORWARD, X, BACKEND_DESCRIPTOR, REQUIRED),
    OWN(OPERATION_CONVOLUTION_FORWARD, W, BACKEND_DESCRIPTOR, REQUIRED),
    OWN(OPERATION_CONVOLUTION_FORWARD, Y, BACKEND_DESCRIPTOR, REQUIRED),
    BACKWARD(ALPHA, DOUBLE),
    BACKWARD(BETA, DOUBLE),
    BACKWARD(CONV_DESC, BACKEND_DESCRIPTOR),
    BACKWARD(DX, BACKEND_DESCRIPTOR),
    BACKWARD(W, BACKEND_DESCRIPTOR),
    BACKWARD(DY, BACKEND_DESCRIPTOR),
    OWN(OPERATION_POINTWISE, PW_DESCRIPTOR, BACKEND_DESCRIPTOR, REQUIRED),
    OWN(OPERATION_POINTWISE, XDESC, BACKEND_DESCRIPTOR, REQUIRED),
    OWN(OPERATION_POINTWISE, BDESC, BACKEND_DESCRIPTOR, OPTIONAL),
    OWN(OPERATION_POINTWISE, YDESC, BACKEND_DESCRIPTOR, REQUIRED),
    OWN(OPERATION_POINTWISE, ALPHA1, DOUBLE, OPTIONAL),
    OWN(OPERATION_POINTWISE, ALPHA2, DOUBLE, OPTIONAL),
    OWN(MATMUL, COMP_TYPE, DATA_TYPE, REQUIRED),
    OWN(OPERATION_MATMUL, DESC, BACKEND_DESCRIPTOR, REQUIRED),
    OWN(OPERATION_MATMUL, ADESC, BACKEND_DESCRIPTOR, REQUIRED),
    OWN(OPERATION_MATMUL, BDESC, BACKEND_DESCRIPTOR, REQUIRED),
    OWN(OPERATION_MATMUL, CDESC, BACKEND_DESCRIPTOR, REQUIRED),
    OWN(REDUCTION, COMP_TYPE, DATA_TYPE, REQUIRED),
    OWN(REDUCTION, OPERATOR, REDUCTION_OPERATOR_TYPE, REQUIRED),
    OWN(OPERATION_REDUCTION, DESC, BACKEND_DESCRIPTOR, REQUIRED),
    OWN(OPERATION_REDUCTION, XDESC, BACKEND_DESCRIPTOR, REQUIRED),
    OWN(OPERATION_REDUCTION, YDESC, BACKEND_DESCRIPTOR, REQUIRED),
    OWN(OPERATIONGRAPH, HANDLE, HANDLE, REQUIRED),
    OWN(OPERATIONGRAPH, OPS, BACKEND_DESCRIPTOR, LIST),
    OWN(ENGINEHEUR, OPERATION_GRAPH, BACKEND_DESCRIPTOR, REQUIRED),
    OWN(ENGINEHEUR, MODE, HEUR_MODE, REQUIRED),
    OWN(EXECUTION_PLAN, HANDLE, HANDLE, REQUIRED),
    OWN(EXECUTION_PLAN, ENGINE_CONFIG, BACKEND_DESCRIPTOR, REQUIRED),
    OWN(VARIANT_PACK, UNIQUE_IDS, INT64, LIST),
    OWN(VARIANT_PACK, DATA_POINTERS, VOID_PTR, LIST),
    OWN(VARIANT_PACK, WORKSPACE, VOID_PTR, REQUIRED),
};

const Attribute *attribute(const Descriptor *descriptor, int name) {
  static const Attribute unset;
  for (int i = 0; i < MOST_ATTRIBUTES && descriptor->attributes[i].count; i++)
    if ((int)descriptor->attributes[i].name == name) return &descriptor->attributes[i];
  return &unset;
}

double real_or(const Descriptor *descriptor, int name, double otherwise) {
  return attribute(descriptor, name)->count ? value_of(descriptor, name).real : otherwise;
}

static cudnnStatus_t check_open(const Descriptor *descriptor) {
  REQUIRE_LIVE(descriptor, descriptor_kind, CUDNN_STATUS_BAD_PARAM);
  REQUIRE(!descriptor->is_final, CUDNN_STATUS_BAD_PARAM, "the descriptor is already finalized");
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t check_final(const Descriptor *descriptor, cudnnBackendDescriptorType_t type) {
  REQUIRE_LIVE(descriptor, descriptor_kind, CUDNN_STATUS_BAD_PARAM);
  REQUIRE(descriptor->type == type, CUDNN_STATUS_BAD_PARAM_DESCRIPTOR_TYPE,
          "a descriptor of type %d is given for one of type %d", descriptor->type, type);
  REQUIRE(descriptor->is_final, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED,
          "a descriptor of type %d is not finalized", type);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor) {
  CALL;
  Descriptor *made = *descriptor = new_handle(descriptor_kind, sizeof *made);
  made->type = descriptorType;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  CALL;
  REQUIRE_LIVE(descriptor, descriptor_kind, CUDNN_STATUS_BAD_PARAM);
  end_handle(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

static Value read_value(cudnnBackendAttributeType_t type, const void *values, int i) {
  switch (type) {
  case CUDNN_TYPE_FLOAT: return (Value){.real = ((const float *)values)[i]};
  case CUDNN_TYPE_BOOLEAN: return (Value){.integer = ((const uint8_t *)values)[i]};
  case CUDNN_TYPE_HANDLE:
  case CUDNN_TYPE_INT64:
  case CUDNN_TYPE_DOUBLE:
  case CUDNN_TYPE_VOID_PTR:
  case CUDNN_TYPE_BACKEND_DESCRIPTOR: return ((const Value *)values)[i];
  default: return (Value){.integer = ((const int *)values)[i]};
  }
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t elementCount, const void *arrayOfElements) {
  CALL;
  Descriptor *target = descriptor;
  TRY(check_open(target));
  const Rule *rule = rules;
  while (rule->owner != target->type || rule->name != attributeName)
    REQUIRE(++rule < rules + COUNT_OF(rules), CUDNN_STATUS_BAD_PARAM,
            "the stand-in cannot set attribute %d of type %d", attributeName, target->type);
  REQUIRE((attributeType == CUDNN_TYPE_FLOAT ? CUDNN_TYPE_DOUBLE : attributeType) == rule->type,
          CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE, "%s is not of type %d", rule->text, attributeType);
  REQUIRE(arrayOfElements && elementCount > 0 &&
              elementCount <= (rule->need == LIST ? MOST_VALUES : 1),
          CUDNN_STATUS_BAD_PARAM, "%s cannot have %ld elements", rule->text, elementCount);
  Attribute given = {.name = attributeName, .type = attributeType, .count = elementCount};
  for (int i = 0; i < elementCount; i++) {
    given.values[i] = read_value(attributeType, arrayOfElements, i);
    const Descriptor *other = given.values[i].descriptor;
    REQUIRE(attributeType != CUDNN_TYPE_BACKEND_DESCRIPTOR ||
                (is_live(other, descriptor_kind) && other->is_final),
            CUDNN_STATUS_BAD_PARAM, "%s is not a finalized descriptor", rule->text);
  }
  Attribute *slot = target->attributes;
  while (slot->count && slot->name != attributeName)
    slot++;
  *slot = given;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  CALL;
  Descriptor *target = descriptor;
  TRY(check_open(target));
  note("type", "%d", target->type);
  for (const Rule *rule = rules; rule < rules + COUNT_OF(rules); rule++)
    REQUIRE(rule->owner != target->type || rule->need == OPTIONAL ||
                attribute(target, rule->name)->count,
            CUDNN_STATUS_BAD_PARAM, "%s is not set", rule->text);
  TRY(finalize(target));
  target->is_final = true;
  return CUDNN_STATUS_SUCCESS;
}

// Descriptors that are asked for are made by the caller, and filled in here.
static cudnnStatus_t give_engines(Engine first, cudnnBackendDescriptorType_t type, int64_t count,
                                  Descriptor **targets) {
  for (int i = 0; i < count; i++) {
    TRY(check_open(targets[i]));
    targets[i]->engine = (Engine){.graph = first.graph, .kind = first.kind + i};
    targets[i]->is_final = true;
    TRY(check_final(targets[i], type));
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t requestedElementCount, int64_t *elementCount,
                                       void *arrayOfElements) {
  CALL;
  static const Rule readable[] = {OWN(ENGINEHEUR, RESULTS, BACKEND_DESCRIPTOR, LIST),
                                  OWN(ENGINECFG, ENGINE, BACKEND_DESCRIPTOR, REQUIRED),
                                  OWN(ENGINE, NUMERICAL_NOTE, NUMERICAL_NOTE, LIST),
                                  OWN(ENGINE, BEHAVIOR_NOTE, BEHAVIOR_NOTE, LIST),
                                  OWN(EXECUTION_PLAN, WORKSPACE_SIZE, INT64, REQUIRED)};
  static const cudnnBackendNumericalNote_t notes[] = {CUDNN_NUMERICAL_NOTE_TENSOR_CORE,
                                                      CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS};
  const Rule *rule = readable;
  while (rule->name != attributeName)
    REQUIRE(++rule < readable + COUNT_OF(readable), CUDNN_STATUS_BAD_PARAM,
            "the stand-in cannot give attribute %d", attributeName);
  TRY(check_final(descriptor, rule->owner));
  REQUIRE(attributeType == rule->type, CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE,
          "%s is not of type %d", rule->text, attributeType);
  REQUIRE(rule->need == LIST ? elementCount && requestedElementCount >= 0
                             : requestedElementCount == 1,
          CUDNN_STATUS_BAD_PARAM, "the count of %s is wrong, or has nowhere to go", rule->text);
  REQUIRE(arrayOfElements || !requestedElementCount, CUDNN_STATUS_BAD_PARAM, "the array is null");
  const Engine engine = ((const Descriptor *)descriptor)->engine;
  int64_t count = rule->need != LIST;
  if (attributeName == CUDNN_ATTR_ENGINEHEUR_RESULTS) count = ENGINE_COUNT - engine.kind;
  if (attributeName == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE)
    count = (engine.kind != EXACT) + (engine.kind == DOWN_CONVERTING);
  if (attributeName == CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE) count = engine.graph->graph.is_attention;
  if (requestedElementCount && count > requestedElementCount) count = requestedElementCount;
  if (elementCount) *elementCount = count;
  if (!requestedElementCount) return CUDNN_STATUS_SUCCESS;
  if (attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR)
    return give_engines(engine,
                        rule->need == LIST ? CUDNN_BACKEND_ENGINECFG_DESCRIPTOR
                                           : CUDNN_BACKEND_ENGINE_DESCRIPTOR,
                        count, arrayOfElements);
  if (attributeType == CUDNN_TYPE_INT64)
    *(int64_t *)arrayOfElements = engine.workspace_bytes;
  else if (attributeType == CUDNN_TYPE_BEHAVIOR_NOTE)
    *(cudnnBackendBehaviorNote_t *)arrayOfElements = CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
  else
    memcpy(arrayOfElements, notes, count * sizeof *notes);
  return CUDNN_STATUS_SUCCESS;
}
