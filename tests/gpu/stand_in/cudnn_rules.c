// What must hold when a cuDNN descriptor is finalized, and which graphs have an engine. The real
// library lets some of these faults pass until it looks for an engine, or runs one.
#include <regex.h>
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

static cudnnStatus_t check_precision(const Descriptor *descriptor, int name) {
  VALID(value_of(descriptor, name).integer == CUDNN_DATA_FLOAT, "the arithmetic is not float32");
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
  VALID(value_of(descriptor, CUDNN_ATTR_CONVOLUTION_CONV_MODE).integer <= CUDNN_CROSS_CORRELATION,
        "unknown mode");
  return check_precision(descriptor, CUDNN_ATTR_CONVOLUTION_COMP_TYPE);
}

// The attributes of an operation. 0 stands for a second input that it cannot have.
typedef struct {
  int details, output, inputs[MOST_INPUTS];
} Parts;

static cudnnStatus_t find_parts(Descriptor *descriptor, cudnnBackendDescriptorType_t details_type,
                                Parts names) {
  Operation *operation = &descriptor->operation;
  operation->details = value_of(descriptor, names.details).descriptor;
  TRY(check_final(operation->details, details_type));
  for (int i = 0; i <= MOST_INPUTS; i++) {
    const Descriptor *tensor =
        value_of(descriptor, i ? names.inputs[i - 1] : names.output).descriptor;
    if (!tensor) continue;
    TRY(check_final(tensor, CUDNN_BACKEND_TENSOR_DESCRIPTOR));
    *(i ? &operation->inputs[i - 1] : &operation->output) = &tensor->tensor;
    VALID(tensor->tensor.rank == operation->output->rank, "the tensors' ranks differ");
  }
  VALID(!operation->output->is_by_value, "an output cannot be by value");
  return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t finalize_convolution(Descriptor *descriptor, bool is_backward) {
#define NAME(forward, backward)                                                                    \
  (is_backward ? CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_##backward                              \
               : CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_##forward)
  Operation *operation = &descriptor->operation;
  TRY(find_parts(descriptor, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
                 (Parts){NAME(CONV_DESC, CONV_DESC), NAME(Y, DX), {NAME(X, DY), NAME(W, W)}}));
  const Descriptor *window = operation->details;
  operation->name = is_backward ? "backward_data" : "convolution";
  operation->scales[0] = value_of(descriptor, NAME(ALPHA, ALPHA)).real;
  VALID(value_of(descriptor, NAME(BETA, BETA)).real == 0, "the stand-in takes only a beta of 0");
#undef NAME
  const Tensor *x = is_backward ? operation->output : operation->inputs[0];
  const Tensor *y = is_backward ? operation->inputs[0] : operation->output;
  const Tensor *w = operation->inputs[1];
  const int rank = 2 + value_of(window, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS).integer;
  VALID(x->rank == rank, "the tensors need rank %d", rank);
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
  TRY(find_parts(
      descriptor, CUDNN_BACKEND_POINTWISE_DESCRIPTOR,
      (Parts){CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
              CUDNN_ATTR_OPERATION_POINTWISE_YDESC,
              {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC}}));
  operation->name = function_of(operation->details)->name;
  operation->scales[0] = real_or(descriptor, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, 1);
  operation->scales[1] = real_or(descriptor, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, 1);
  const int arity = function_of(operation->details)->arity;
  VALID(arity == 1 + !!operation->inputs[1], "the function takes %d inputs", arity);
  const Tensor *x = operation->inputs[0], *b = operation->inputs[arity - 1], *y = operation->output;
  for (int axis = 0; axis < y->rank; axis++)
    VALID(x->sizes[axis] == y->sizes[axis] &&
              (b->sizes[axis] == y->sizes[axis] || b->sizes[axis] == 1),
          "only B may be broadcast, and its axis %d must fit", axis);
  return CUDNN_STATUS_SUCCESS;
}

// The stand-in takes only tensors of batch, heads, rows and columns. B may have fewer heads.
static cudnnStatus_t finalize_product(Descriptor *descriptor) {
  Operation *operation = &descriptor->operation;
  TRY(find_parts(descriptor, CUDNN_BACKEND_MATMUL_DESCRIPTOR,
                 (Parts){CUDNN_ATTR_OPERATION_MATMUL_DESC,
                         CUDNN_ATTR_OPERATION_MATMUL_CDESC,
                         {CUDNN_ATTR_OPERATION_MATMUL_ADESC, CUDNN_ATTR_OPERATION_MATMUL_BDESC}}));
  operation->name = "matmul";
  const int64_t *a = operation->inputs[0]->sizes, *b = operation->inputs[1]->sizes;
  const int64_t *c = operation->output->sizes;
  VALID(operation->output->rank == 4 && !memcmp(a, c, 3 * sizeof *a) && b[0] == a[0] &&
            a[1] % b[1] == 0 && b[2] == a[3] && b[3] == c[3],
        "the matrices do not fit each other");
  return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t finalize_reduction(Descriptor *descriptor) {
  Operation *operation = &descriptor->operation;
  TRY(find_parts(descriptor, CUDNN_BACKEND_REDUCTION_DESCRIPTOR,
                 (Parts){CUDNN_ATTR_OPERATION_REDUCTION_DESC,
                         CUDNN_ATTR_OPERATION_REDUCTION_YDESC,
                         {CUDNN_ATTR_OPERATION_REDUCTION_XDESC}}));
  const int64_t mode = value_of(operation->details, CUDNN_ATTR_REDUCTION_OPERATOR).integer;
  const int64_t *x = operation->inputs[0]->sizes, *y = operation->output->sizes;
  operation->name = mode == CUDNN_REDUCE_TENSOR_MAX ? "max" : "sum";
  VALID((mode == CUDNN_REDUCE_TENSOR_MAX || mode == CUDNN_REDUCE_TENSOR_ADD) &&
            operation->output->rank == 4 && !memcmp(x, y, 3 * sizeof *x) && y[3] == 1,
        "the stand-in takes only the largest or the sum of each row");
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

static bool matches(const char *names, const char *pattern) {
  regex_t compiled;
  regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB);
  const bool found = !regexec(&compiled, names, 0, NULL, 0);
  regfree(&compiled);
  return found;
}

// The stand-in takes the operations in the order of running, and keeps only the last result.
// Attention must be spelled as NVIDIA's own frontend spells it.
static cudnnStatus_t finalize_graph(const Descriptor *descriptor, Graph *graph) {
  TRY(check_handle(value_of(descriptor, CUDNN_ATTR_OPERATIONGRAPH_HANDLE).handle));
  const Attribute *list = attribute(descriptor, CUDNN_ATTR_OPERATIONGRAPH_OPS);
  *graph = (Graph){.operation_count = list->count};
  char *end = graph->names;
  for (int i = 0; i < list->count; i++) {
    const Descriptor *step = graph->operations[i] = list->values[i].descriptor;
    const Operation *operation = &step->operation;
    VALID(is_live(step, NULL) && operation->name, "entry %d is not a live operation", i);
    for (int k = 0; k < MOST_INPUTS && operation->inputs[k]; k++)
      TRY(add_tensor(graph, operation->inputs[k], false));
    TRY(add_tensor(graph, operation->output, true));
    VALID(operation->output->is_virtual == (i + 1 < list->count),
          "each result but the last must be virtual");
    end = stpcpy(stpcpy(end, i ? " " : ""), operation->name);
  }
  graph->is_attention =
      matches(graph->names, "^matmul (mul )?(add )?max sub exp sum log add div matmul$");
  VALID(graph->is_attention ||
            (matches(graph->names, "^(convolution|backward_data)") &&
             !matches(graph->names, " (convolution|backward_data|matmul|max|sum)")),
        "neither attention nor a convolution with pointwise operations: %s", graph->names);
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

// The keys are given transposed.
static const char *obstacle_to_attention(const Graph *graph) {
  const Operation *first = &graph->operations[0]->operation;
  const Operation *last = &graph->operations[graph->operation_count - 1]->operation;
  const Tensor *const tensors[] = {first->inputs[0], first->inputs[1], last->inputs[1],
                                   last->output};
  if (capability() < 80) return "attention needs sm_80";
  for (size_t i = 0; i < COUNT_OF(tensors); i++) {
    const Tensor *tensor = tensors[i];
    const int features = i == 1 ? 2 : 3;
    if (tensor->type == FLOAT32 || tensor->type != last->inputs[0]->type)
      return "attention is for one type of 16 bits";
    if (tensor->sizes[features] % 8 || tensor->sizes[features] > 256 ||
        tensor->strides[features] != 1)
      return "the features must be adjacent, a multiple of 8, and at most 256";
    for (int axis = 0; axis < 4; axis++)
      if (tensor->alignment % 16 || (axis != features && tensor->strides[axis] % 8))
        return "each row must be aligned to 16 bytes";
  }
  return NULL;
}

// Why there is no engine, or NULL. A real library may lack one for further graphs.
static const char *obstacle_to(const Graph *graph) {
  if (graph->operation_count > setting("STAND_IN_CUDNN_OPERATIONS", MOST_VALUES))
    return "the setting allows fewer operations";
  if (graph->is_attention) return obstacle_to_attention(graph);
  const Tensor *x = graph->tensors[0], *w = graph->tensors[1];
  const Tensor *y = graph->tensors[graph->tensor_count - 1];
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
    VALID(function_of(descriptor), "the stand-in lacks the function");
    return check_precision(descriptor, CUDNN_ATTR_POINTWISE_MATH_PREC);
  case CUDNN_BACKEND_MATMUL_DESCRIPTOR:
    return check_precision(descriptor, CUDNN_ATTR_MATMUL_COMP_TYPE);
  case CUDNN_BACKEND_REDUCTION_DESCRIPTOR:
    return check_precision(descriptor, CUDNN_ATTR_REDUCTION_COMP_TYPE);
  case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
    return finalize_convolution(descriptor, false);
  case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
    return finalize_convolution(descriptor, true);
  case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR: return finalize_pointwise(descriptor);
  case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR: return finalize_product(descriptor);
  case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR: return finalize_reduction(descriptor);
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
