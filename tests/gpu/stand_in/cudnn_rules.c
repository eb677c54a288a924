// What must hold when a cuDNN descriptor is finalized, and which graphs have an engine. The real
// library lets some of these faults pass until it looks for an engine, or runs one.
#include <string.h>

#include "cudnn_descriptors.h"

#define VALID(condition, ...) REQUIRE(condition, CUDNN_STATUS_BAD_PARAM, __VA_ARGS__)

static cudnnStatus_t finalize_tensor(const Descriptor *descriptor, Tensor *tensor) {
  const Attribute *sizes = attribute(descriptor, CUDNN_ATTR_TENSOR_DIMENSIONS);
  const Attribute *strides = attribute(descriptor, CUDNN_ATTR_TENSOR_STRIDES);
  const int64_t type = value_of(descriptor, CUDNN_ATTR_TENSOR_DATA_TYPE).integer;
  *tensor = (Tensor){.id = value_of(descriptor, CUDNN_ATTR_TENSOR_UNIQUE_ID).integer,
                     .alignment = value_of(descriptor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT).integer,
                     .count = 1,
                     .rank = sizes->count,
                     .type = type == CUDNN_DATA_FLOAT      ? FLOAT32
                             : type == CUDNN_DATA_HALF     ? FLOAT16
                             : type == CUDNN_DATA_BFLOAT16 ? BFLOAT16
                                                           : UNKNOWN_TYPE,
                     .is_virtual = value_of(descriptor, CUDNN_ATTR_TENSOR_IS_VIRTUAL).integer,
                     .is_by_value = value_of(descriptor, CUDNN_ATTR_TENSOR_IS_BY_VALUE).integer};
  VALID(tensor->type != UNKNOWN_TYPE && tensor->rank <= MOST_RANK,
        "the stand-in lacks tensors of type %ld and rank %d", type, tensor->rank);
  VALID(strides->count == tensor->rank, "there must be a stride for each dimension");
  VALID(tensor->alignment > 0 && tensor->alignment % number_size(tensor->type) == 0,
        "the alignment must be a multiple of an element's size");
  for (int axis = 0; axis < MOST_RANK; axis++) {
    tensor->count *= tensor->sizes[axis] = axis < tensor->rank ? sizes->values[axis].integer : 1;
    tensor->strides[axis] = axis < tensor->rank ? strides->values[axis].integer : 1;
    VALID(tensor->sizes[axis] > 0 && tensor->strides[axis] > 0,
          "dimensions and strides must be positive");
  }
  VALID(!tensor->is_by_value || (tensor->count == 1 && !tensor->is_virtual),
        "a tensor by value must be one element, and not virtual");
  return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t check_window(const Descriptor *descriptor) {
  const int64_t rank = value_of(descriptor, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS).integer;
  const int names[] = {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS,
                       CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES};
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    const Attribute *list = attribute(descriptor, names[i]);
    VALID(list->count == rank, "attribute %d needs a value for each spatial dimension", names[i]);
    for (int axis = 0; axis < rank; axis++)
      VALID(list->values[axis].integer >= (i >= 2), "attribute %d is too small", names[i]);
  }
  VALID(value_of(descriptor, CUDNN_ATTR_CONVOLUTION_COMP_TYPE).integer == CUDNN_DATA_FLOAT &&
            value_of(descriptor, CUDNN_ATTR_CONVOLUTION_CONV_MODE).integer <=
                CUDNN_CROSS_CORRELATION,
        "the mode is unknown, or the sums are not in float32");
  return CUDNN_STATUS_SUCCESS;
}

// The names are those of the output and then the inputs.
static cudnnStatus_t find_tensors(Descriptor *descriptor, const int names[1 + MOST_INPUTS]) {
  Operation *operation = &descriptor->operation;
  for (int i = 0; i <= MOST_INPUTS; i++) {
    const Descriptor *tensor = value_of(descriptor, names[i]).descriptor;
    if (!tensor) continue;
    TRY(check_final(tensor, CUDNN_BACKEND_TENSOR_DESCRIPTOR));
    *(i ? &operation->inputs[i - 1] : &operation->output) = &tensor->tensor;
  }
  VALID(!operation->output->is_by_value, "an output cannot be by value");
  return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t finalize_convolution(Descriptor *descriptor, bool is_backward) {
#define NAME(forward, backward)                                                                    \
  (is_backward ? CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_##backward                              \
               : CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_##forward)
  Operation *operation = &descriptor->operation;
  TRY(find_tensors(descriptor, (int[1 + MOST_INPUTS]){NAME(Y, DX), NAME(X, DY), NAME(W, W)}));
  const Descriptor *window = operation->details =
      value_of(descriptor, NAME(CONV_DESC, CONV_DESC)).descriptor;
  TRY(check_final(window, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR));
  operation->scales[0] = value_of(descriptor, NAME(ALPHA, ALPHA)).real;
  VALID(value_of(descriptor, NAME(BETA, BETA)).real == 0, "the stand-in takes only a beta of 0");
#undef NAME
  const Tensor *x = is_backward ? operation->output : operation->inputs[0];
  const Tensor *y = is_backward ? operation->inputs[0] : operation->output;
  const Tensor *w = operation->inputs[1];
  const int rank = 2 + value_of(window, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS).integer;
  VALID(x->rank == rank && w->rank == rank && y->rank == rank, "the tensors need rank %d", rank);
  VALID(x->sizes[0] == y->sizes[0] && y->sizes[1] == w->sizes[0] &&
            x->sizes[1] % w->sizes[1] == 0 && w->sizes[0] % (x->sizes[1] / w->sizes[1]) == 0,
        "the batches or the channels do not fit each other");
  for (int axis = 2; axis < rank; axis++) {
#define AT(name) attribute(window, CUDNN_ATTR_CONVOLUTION_##name)->values[axis - 2].integer
    const int64_t room = x->sizes[axis] + AT(PRE_PADDINGS) + AT(POST_PADDINGS) -
                         (w->sizes[axis] - 1) * AT(DILATIONS) - 1;
    VALID(room >= 0 && y->sizes[axis] == room / AT(FILTER_STRIDES) + 1,
          "the sizes of axis %d do not fit the window", axis);
#undef AT
  }
  return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t finalize_pointwise(Descriptor *descriptor) {
  Operation *operation = &descriptor->operation;
  TRY(find_tensors(descriptor, (int[1 + MOST_INPUTS]){CUDNN_ATTR_OPERATION_POINTWISE_YDESC,
                                                      CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                                      CUDNN_ATTR_OPERATION_POINTWISE_BDESC}));
  operation->details =
      value_of(descriptor, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR).descriptor;
  TRY(check_final(operation->details, CUDNN_BACKEND_POINTWISE_DESCRIPTOR));
  operation->scales[0] = real_or(descriptor, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, 1);
  operation->scales[1] = real_or(descriptor, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, 1);
  const int arity = arity_of(value_of(operation->details, CUDNN_ATTR_POINTWISE_MODE).integer);
  VALID(arity == 1 + !!operation->inputs[1], "the function takes %d inputs", arity);
  const Tensor *x = operation->inputs[0], *b = operation->inputs[arity - 1], *y = operation->output;
  VALID(x->rank == y->rank && b->rank == y->rank, "the ranks differ");
  for (int axis = 0; axis < y->rank; axis++)
    VALID(x->sizes[axis] == y->sizes[axis] &&
              (b->sizes[axis] == y->sizes[axis] || b->sizes[axis] == 1),
          "only B may be broadcast, and its axis %d must fit", axis);
  return CUDNN_STATUS_SUCCESS;
}

// Each tensor is batch, heads, positions, features.
static cudnnStatus_t finalize_attention(Descriptor *descriptor) {
  TRY(find_tensors(descriptor,
                   (int[]){CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC,
                           CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC,
                           CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC}));
  const Tensor *const *inputs = descriptor->operation.inputs,
                      *output = descriptor->operation.output;
  const int64_t *q = inputs[QUERY]->sizes, *k = inputs[KEY]->sizes, *v = inputs[VALUE]->sizes;
  for (int i = QUERY; i <= VALUE; i++)
    VALID(inputs[i]->rank == 4 && inputs[i]->sizes[0] == q[0] && q[1] % inputs[i]->sizes[1] == 0,
          "the rank, batch or heads of input %d do not fit the queries", i);
  VALID(k[3] == q[3] && k[2] == v[2] && output->rank == 4 && output->sizes[3] == v[3] &&
            !memcmp(output->sizes, q, 3 * sizeof *q),
        "the positions or the features do not fit each other");
  VALID(!inputs[SCALE] || (inputs[SCALE]->count == 1 && inputs[SCALE]->type == FLOAT32),
        "the scale must be one float32");
  return CUDNN_STATUS_SUCCESS;
}

int index_of(const Graph *graph, int64_t id) {
  int i = 0;
  while (i < graph->tensor_count && graph->tensors[i]->id != id)
    i++;
  return i;
}

static cudnnStatus_t add_tensor(Graph *graph, const Tensor *tensor, bool is_output) {
  const int i = index_of(graph, tensor->id);
  VALID(i < MOST_VALUES, "the graph is too large for the stand-in");
  if (i == graph->tensor_count) {
    VALID(is_output || !tensor->is_virtual, "no operation makes virtual tensor %ld", tensor->id);
    graph->tensors[graph->tensor_count++] = tensor;
  } else {
    const Tensor *known = graph->tensors[i];
    VALID(!is_output && known->type == tensor->type && known->is_virtual == tensor->is_virtual &&
              !memcmp(known->sizes, tensor->sizes, sizeof known->sizes) &&
              !memcmp(known->strides, tensor->strides, sizeof known->strides),
          "two tensors have the id %ld", tensor->id);
  }
  return CUDNN_STATUS_SUCCESS;
}

// The stand-in takes a chain in which only the last result is kept, given in its order.
static cudnnStatus_t finalize_graph(const Descriptor *descriptor, Graph *graph) {
  TRY(check_handle(value_of(descriptor, CUDNN_ATTR_OPERATIONGRAPH_HANDLE).handle));
  const Attribute *list = attribute(descriptor, CUDNN_ATTR_OPERATIONGRAPH_OPS);
  *graph = (Graph){.operation_count = list->count};
  for (int i = 0; i < list->count; i++) {
    const Descriptor *step = graph->operations[i] = list->values[i].descriptor;
    const cudnnBackendDescriptorType_t type = step->type;
    const bool leads = type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR ||
                       type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR ||
                       type == CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR;
    VALID(leads == !i, "the stand-in takes a convolution or attention, then pointwise operations");
    TRY(check_final(step, leads ? type : CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR));
    bool continues = leads;
    for (int k = 0; k < MOST_INPUTS && step->operation.inputs[k]; k++) {
      continues |=
          i && step->operation.inputs[k]->id == graph->operations[i - 1]->operation.output->id;
      TRY(add_tensor(graph, step->operation.inputs[k], false));
    }
    TRY(add_tensor(graph, step->operation.output, true));
    VALID(continues && step->operation.output->is_virtual == (i + 1 < list->count),
          "each result but the last must be virtual, and be read by the next operation");
  }
  return CUDNN_STATUS_SUCCESS;
}

static bool is_packed(const Tensor *tensor, bool has_channels_last) {
  int64_t stride = 1;
  for (int place = tensor->rank; place-- > 0;) {
    const int axis = !has_channels_last || !place ? place
                     : place + 1 == tensor->rank  ? 1
                                                  : place + 1;
    if (tensor->sizes[axis] > 1 && tensor->strides[axis] != stride) return false;
    stride *= tensor->sizes[axis];
  }
  return true;
}

static const char *obstacle_to_attention(const Graph *graph) {
  if (capability() < 80 || graph->operation_count > 1) return "attention runs alone, from sm_80 on";
  const Operation *operation = &graph->operations[0]->operation;
  for (int i = QUERY; i <= VALUE + 1; i++) {
    const Tensor *tensor = i <= VALUE ? operation->inputs[i] : operation->output;
    if (tensor->type == FLOAT32 || tensor->type != operation->output->type)
      return "attention is for one type of 16 bits";
    if (tensor->sizes[3] % 8 || tensor->sizes[3] > 256 || tensor->strides[3] != 1)
      return "the features must be adjacent, a multiple of 8, and at most 256";
    for (int axis = 0; axis < 3; axis++)
      if (tensor->alignment % 16 || (tensor->sizes[axis] > 1 && tensor->strides[axis] % 8))
        return "each row must be aligned to 16 bytes";
  }
  return NULL;
}

// Why there is no engine, or NULL. A real library may lack one for further graphs.
static const char *obstacle_to(const Graph *graph) {
  if (graph->operation_count > setting("STAND_IN_CUDNN_OPERATIONS", MOST_VALUES))
    return "the setting allows fewer operations";
  const Descriptor *first = graph->operations[0];
  const Tensor *x = first->operation.inputs[0], *w = first->operation.inputs[1];
  const Tensor *y = graph->operations[graph->operation_count - 1]->operation.output;
  if (first->type == CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR)
    return obstacle_to_attention(graph);
  if (x->rank < 4) return "a convolution has two or three spatial dimensions";
  if (x->type != w->type || x->type != y->type) return "the types differ";
  if (x->type == BFLOAT16 && capability() < 80) return "bfloat16 needs sm_80";
  bool fits[2] = {true, true};
  for (int i = 0; i < 2 * graph->tensor_count; i++)
    fits[i % 2] &= is_packed(graph->tensors[i / 2], i % 2);
  return fits[0] || fits[1] ? NULL : "the tensors are not all packed in one layout";
}

static cudnnStatus_t finalize_heuristic(const Descriptor *descriptor, Engine *first) {
  first->graph = value_of(descriptor, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH).descriptor;
  TRY(check_final(first->graph, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR));
  TRY(check_handle(value_of(first->graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE).handle));
  const int64_t mode = value_of(descriptor, CUDNN_ATTR_ENGINEHEUR_MODE).integer;
  VALID(mode >= 0 && mode < CUDNN_HEUR_MODES_COUNT, "unknown mode");
  const char *obstacle = obstacle_to(&first->graph->graph);
  if (obstacle) note_text("unsupported", obstacle);
  first->kind = obstacle                                          ? ENGINE_COUNT
                : first->graph->graph.tensors[0]->type == FLOAT32 ? DOWN_CONVERTING
                                                                  : UNBUILDABLE;
  return CUDNN_STATUS_SUCCESS;
}

// Making a plan may compile and load a kernel.
static cudnnStatus_t finalize_plan(const Descriptor *descriptor, Engine *engine) {
  const Descriptor *choice =
      value_of(descriptor, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).descriptor;
  TRY(check_handle(value_of(descriptor, CUDNN_ATTR_EXECUTION_PLAN_HANDLE).handle));
  TRY_AS(CUDNN_STATUS_INTERNAL_ERROR, require_no_capture());
  TRY(check_final(choice, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR));
  *engine = choice->engine;
  engine->workspace_bytes = engine->kind == EXACT ? 0 : setting("STAND_IN_CUDNN_WORKSPACE", 1000);
  TRY(check_final(engine->graph, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR));
  return engine->kind == UNBUILDABLE ? refusal(CUDNN_STATUS_NOT_SUPPORTED_SHAPE) : 0;
}

cudnnStatus_t finalize(Descriptor *descriptor) {
  switch (descriptor->type) {
  case CUDNN_BACKEND_TENSOR_DESCRIPTOR: return finalize_tensor(descriptor, &descriptor->tensor);
  case CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR: return check_window(descriptor);
  case CUDNN_BACKEND_POINTWISE_DESCRIPTOR:
    VALID(arity_of(value_of(descriptor, CUDNN_ATTR_POINTWISE_MODE).integer) &&
              value_of(descriptor, CUDNN_ATTR_POINTWISE_MATH_PREC).integer == CUDNN_DATA_FLOAT,
          "the stand-in lacks the function, or it is not computed in float32");
    return CUDNN_STATUS_SUCCESS;
  case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
    return finalize_convolution(descriptor, false);
  case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
    return finalize_convolution(descriptor, true);
  case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR: return finalize_pointwise(descriptor);
  case CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR: return finalize_attention(descriptor);
  case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
    return finalize_graph(descriptor, &descriptor->graph);
  case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
    return finalize_heuristic(descriptor, &descriptor->engine);
  case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
    return finalize_plan(descriptor, &descriptor->engine);
  case CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR:
    VALID(attribute(descriptor, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS)->count ==
              attribute(descriptor, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)->count,
          "there must be a pointer for each id");
    return CUDNN_STATUS_SUCCESS;
  default: return violation(CUDNN_STATUS_BAD_PARAM, "the stand-in cannot finalize this type");
  }
}
