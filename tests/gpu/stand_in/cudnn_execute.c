// Carrying out a cuDNN plan. Each tensor is held as doubles, in the order of its dimensions.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cudnn_descriptors.h"

typedef struct {
  Work work;
  const Graph *graph;
  Number factors;                   // What the first operation's inputs are rounded to
  uintptr_t addresses[MOST_VALUES]; // In the order of the graph's tensors, as is the next
  double scalars[MOST_VALUES];      // A tensor by value is read during the call
} Execution;

static void coordinates_of(const Tensor *tensor, int64_t position, int64_t *coordinates) {
  for (int axis = MOST_RANK; axis-- > 0; position /= tensor->sizes[axis])
    coordinates[axis] = position % tensor->sizes[axis];
}

// An axis of size 1 is broadcast.
static int64_t position_of(const Tensor *tensor, const int64_t *coordinates) {
  int64_t position = 0;
  for (int axis = 0; axis < MOST_RANK; axis++)
    if (tensor->sizes[axis] > 1) position = position * tensor->sizes[axis] + coordinates[axis];
  return position;
}

static int64_t offset_of(const Tensor *tensor, int64_t position) {
  int64_t coordinates[MOST_RANK], offset = 0;
  coordinates_of(tensor, position, coordinates);
  for (int axis = 0; axis < MOST_RANK; axis++)
    offset += coordinates[axis] * tensor->strides[axis];
  return offset;
}

// Backward, the same pairs of elements are visited, and the sums go the other way.
static void convolve(const Operation *operation, bool is_backward, double **inputs,
                     double *output) {
  const Tensor *x = is_backward ? operation->output : operation->inputs[0];
  const Tensor *y = is_backward ? operation->inputs[0] : operation->output;
  const Tensor *w = operation->inputs[1];
  const Descriptor *window = operation->details;
  const Value *strides = attribute(window, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES)->values;
  const Value *dilations = attribute(window, CUDNN_ATTR_CONVOLUTION_DILATIONS)->values;
  const Value *pads = attribute(window, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS)->values;
  const bool flips =
      value_of(window, CUDNN_ATTR_CONVOLUTION_CONV_MODE).integer == CUDNN_CONVOLUTION;
  const int64_t channels = w->sizes[1], taps = w->count / w->sizes[0] / channels;
  const int64_t plane = x->count / x->sizes[0] / x->sizes[1];
  for (int64_t i = 0; i < y->count * taps; i++) {
    int64_t at_y[MOST_RANK], at_w[MOST_RANK];
    coordinates_of(y, i / taps, at_y);
    coordinates_of(w, flips ? taps - 1 - i % taps : i % taps, at_w);
    int64_t at_x[MOST_RANK] = {at_y[0],
                               at_y[1] / (w->sizes[0] / (x->sizes[1] / channels)) * channels};
    bool is_inside = true;
    for (int axis = 2; axis < x->rank; axis++) {
      at_x[axis] = at_y[axis] * strides[axis - 2].integer +
                   at_w[axis] * dilations[axis - 2].integer - pads[axis - 2].integer;
      is_inside &= at_x[axis] >= 0 && at_x[axis] < x->sizes[axis];
    }
    const int64_t start = position_of(x, at_x);
    for (int64_t channel = 0; is_inside && channel < channels; channel++) {
      const double weight = inputs[1][(at_y[1] * channels + channel) * taps + i % taps];
      const int64_t in_x = start + channel * plane, in_y = i / taps;
      output[is_backward ? in_x : in_y] +=
          operation->scales[0] * weight * inputs[0][is_backward ? in_y : in_x];
    }
  }
}

static void multiply(const Operation *operation, double **inputs, double *output) {
  const int64_t *a = operation->inputs[0]->sizes, *b = operation->inputs[1]->sizes;
  for (int64_t row = 0; row < a[0] * a[1] * a[2]; row++) {
    const double *right = inputs[1] + row / a[2] / (a[1] / b[1]) * b[2] * b[3];
    for (int64_t k = 0; k < b[2]; k++)
      for (int64_t j = 0; j < b[3]; j++)
        output[row * b[3] + j] += inputs[0][row * b[2] + k] * right[k * b[3] + j];
  }
}

static void reduce(const Operation *operation, const double *input, double *output) {
  const int64_t length = operation->inputs[0]->sizes[3];
  const bool adds = !strcmp(operation->name, "sum");
  for (int64_t i = 0; i < operation->inputs[0]->count; i++) {
    double *result = &output[i / length];
    *result = i % length == 0 ? input[i] : adds ? *result + input[i] : fmax(*result, input[i]);
  }
}

const Function *function_of(const Descriptor *pointwise) {
  static const Function functions[] = {
      {CUDNN_POINTWISE_ADD, 2, "add"},      {CUDNN_POINTWISE_SUB, 2, "sub"},
      {CUDNN_POINTWISE_MUL, 2, "mul"},      {CUDNN_POINTWISE_DIV, 2, "div"},
      {CUDNN_POINTWISE_EXP, 1, "exp"},      {CUDNN_POINTWISE_LOG, 1, "log"},
      {CUDNN_POINTWISE_RELU_FWD, 1, "relu"}};
  for (size_t i = 0; i < COUNT_OF(functions); i++)
    if (functions[i].mode == value_of(pointwise, CUDNN_ATTR_POINTWISE_MODE).integer)
      return &functions[i];
  return NULL;
}

static double apply(const Descriptor *details, double x, double b) {
  switch (value_of(details, CUDNN_ATTR_POINTWISE_MODE).integer) {
  case CUDNN_POINTWISE_ADD: return x + b;
  case CUDNN_POINTWISE_SUB: return x - b;
  case CUDNN_POINTWISE_MUL: return x * b;
  case CUDNN_POINTWISE_DIV: return x / b;
  case CUDNN_POINTWISE_EXP: return exp(x);
  case CUDNN_POINTWISE_LOG: return log(x);
  default: // ReLU
    return x > 0 || (isnan(x) && value_of(details, CUDNN_ATTR_POINTWISE_NAN_PROPAGATION).integer)
               ? x
               : 0;
  }
}

static void map(const Operation *operation, double **inputs, double *output) {
  for (int64_t i = 0, at[MOST_RANK]; i < operation->output->count; i++) {
    coordinates_of(operation->output, i, at);
    const double b = inputs[1] ? inputs[1][position_of(operation->inputs[1], at)] : 0;
    output[i] =
        apply(operation->details, operation->scales[0] * inputs[0][i], operation->scales[1] * b);
  }
}

static double *load_tensor(const Execution *execution, int index) {
  const Tensor *tensor = execution->graph->tensors[index];
  double *values = calloc(tensor->count, sizeof *values);
  *values = execution->scalars[index];
  if (tensor->is_virtual || tensor->is_by_value || index + 1 == execution->graph->tensor_count)
    return values;
  const void *contents = contents_at(execution->addresses[index]);
  for (int64_t i = 0; i < tensor->count; i++)
    values[i] = round_to(index < 2 ? execution->factors : FLOAT64,
                         load_number(tensor->type, contents, offset_of(tensor, i)));
  return values;
}

static CUresult run_execution(const Work *work) {
  const Execution *execution = (const Execution *)work;
  const Graph *graph = execution->graph;
  double *values[MOST_VALUES];
  for (int i = 0; i < graph->tensor_count; i++)
    values[i] = load_tensor(execution, i);
  for (int step = 0; step < graph->operation_count; step++) {
    const cudnnBackendDescriptorType_t type = graph->operations[step]->type;
    const Operation *operation = &graph->operations[step]->operation;
    double *inputs[MOST_INPUTS] = {0}, *output = values[index_of(graph, operation->output->id)];
    for (int i = 0; i < MOST_INPUTS && operation->inputs[i]; i++)
      inputs[i] = values[index_of(graph, operation->inputs[i]->id)];
    if (type == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
      map(operation, inputs, output);
    else if (type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
      multiply(operation, inputs, output);
    else if (type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
      reduce(operation, inputs[0], output);
    else
      convolve(operation, type != CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, inputs,
               output);
    for (int64_t i = 0; i < operation->output->count; i++)
      output[i] = round_to(operation->output->type, output[i]);
  }
  const int last = graph->tensor_count - 1;
  const Tensor *result = graph->tensors[last];
  void *contents = contents_at(execution->addresses[last]);
  for (int64_t i = 0; i < result->count; i++)
    store_number(result->type, contents, offset_of(result, i), values[last][i]);
  for (int i = 0; i <= last; i++)
    free(values[i]);
  return CUDA_SUCCESS;
}

static Range range_of(const Execution *execution, int index) {
  const Tensor *tensor = execution->graph->tensors[index];
  return (Range){"a tensor", execution->addresses[index],
                 (offset_of(tensor, tensor->count - 1) + 1) * number_size(tensor->type)};
}

static cudnnStatus_t bind(Execution *execution, const Descriptor *pack) {
  const Graph *graph = execution->graph;
  const Attribute *ids = attribute(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const Value *pointers = attribute(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)->values;
  for (int k = 0; k < ids->count; k++) {
    const int i = index_of(graph, ids->values[k].integer);
    REQUIRE(i < graph->tensor_count && !graph->tensors[i]->is_virtual && !execution->addresses[i],
            CUDNN_STATUS_BAD_PARAM, "id %ld is unknown, virtual or repeated",
            ids->values[k].integer);
    execution->addresses[i] = pointers[k].integer;
  }
  const Range result = range_of(execution, graph->tensor_count - 1);
  for (int i = 0; i < graph->tensor_count; i++) {
    const Tensor *tensor = graph->tensors[i];
    const Range range = range_of(execution, i);
    if (tensor->is_virtual) continue;
    REQUIRE(range.address, CUDNN_STATUS_BAD_PARAM, "tensor %ld has no pointer", tensor->id);
    if (tensor->is_by_value) {
      REQUIRE((uintptr_t)contents_at(range.address) == range.address, CUDNN_STATUS_BAD_PARAM,
              "tensor %ld is by value, and so must be on the host", tensor->id);
      execution->scalars[i] = load_number(tensor->type, contents_at(range.address), 0);
      continue;
    }
    REQUIRE(range.address % tensor->alignment == 0, CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER,
            "tensor %ld lacks its alignment of %ld", tensor->id, tensor->alignment);
    // The result may take the place of a pointwise operation's input.
    const bool is_pointwise =
        !graph->is_attention && i > index_of(graph, graph->operations[0]->operation.output->id);
    REQUIRE(i + 1 == graph->tensor_count || !overlap(range, result) ||
                (is_pointwise && range.address == result.address && range.bytes == result.bytes),
            CUDNN_STATUS_BAD_PARAM, "tensor %ld overlaps the result", tensor->id);
    add_range(&execution->work, range.name, range.address, range.bytes);
  }
  return CUDNN_STATUS_SUCCESS;
}

static void note_execution(const Execution *execution) {
  const Graph *graph = execution->graph;
  const Tensor *input = graph->tensors[0], *result = graph->tensors[graph->tensor_count - 1];
  note_text("operations", graph->names);
  note_text("factors", number_name(execution->factors));
  note_text("result", number_name(result->type));
  note_list("input_shape", input->sizes, input->rank);
  note_list("input_strides", input->strides, input->rank);
  note_list("shape", result->sizes, result->rank);
  note_list("strides", result->strides, result->rank);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
  CALL;
  TRY(check_handle(handle));
  TRY(check_final(executionPlan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR));
  TRY(check_final(variantPack, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR));
  const Engine engine = ((const Descriptor *)executionPlan)->engine;
  const Range workspace = {"the workspace",
                           value_of(variantPack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE).integer,
                           engine.workspace_bytes};
  Execution execution = {.work = {.run = run_execution,
                                  .size = sizeof execution,
                                  .owner = executionPlan,
                                  .workspace = workspace},
                         .graph = &engine.graph->graph,
                         .factors = engine.graph->graph.tensors[0]->type};
  if (engine.kind == DOWN_CONVERTING) execution.factors = FLOAT16;
  if (engine.kind == TENSOR_CORES && execution.factors == FLOAT32) execution.factors = TF32;
  note_execution(&execution);
  REQUIRE(workspace.address % 16 == 0, CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER,
          "the workspace is not aligned to 16 bytes");
  TRY(bind(&execution, variantPack));
  CUstream stream = handle->stream;
  TRY_AS(CUDNN_STATUS_EXECUTION_FAILED, find_stream(&stream) || submit(stream, &execution.work));
  return CUDNN_STATUS_SUCCESS;
}
