// Compiling and running a partition on OpenVINO.
//
// OpenVINO is fastest on a model compiled for fixed shapes, but each takes long to compile and
// holds its own weights. So the first few sets of shapes get one each, and all later ones, as a
// decoder brings with every token, share a model with open shapes.
#include <pthread.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "openvino/openvino.h"

enum { MOST_STATIC = 3 };

typedef struct {
  ov_dimension_t sizes[GIMBAL_MAX_RANK];
} InputShape;

typedef struct {
  InputShape *shapes; // By input
  ov_compiled_model_t *model;
} Variant;

typedef struct {
  const Instance *instance;
  const gimbal_partition *partition;
  char threads[16];
  ov_element_type_e *types; // Of the inputs, and then the outputs
  pthread_mutex_t mutex;    // For the rest
  ov_model_t *model;
  Variant variants[MOST_STATIC + 1];
  int variant_count;
} Compiled;

typedef struct {
  const Compiled *compiled;
  const gimbal_schedule *schedule;
  ov_compiled_model_t *own_model; // If it is not one of the variants
  ov_infer_request_t *request;
  ov_tensor_t *tensors[]; // Of the inputs, and then the outputs
} Bound;

static size_t port_count(const gimbal_partition *partition) {
  return partition->input_count + partition->output_count;
}

// Those of the schedule, or with NULL as declared. The caller frees them.
static InputShape *input_shapes(const gimbal_partition *partition,
                                const gimbal_schedule *schedule) {
  InputShape *shapes = calloc(partition->input_count + 1, sizeof *shapes);
  for (size_t i = 0; shapes && i < partition->input_count; i++) {
    const int64_t *shape = schedule ? schedule->inputs[i]->shape : partition->inputs[i]->shape;
    for (size_t axis = 0; axis < partition->inputs[i]->rank; axis++)
      shapes[i].sizes[axis] = (ov_dimension_t){shape[axis], shape[axis]};
  }
  return shapes;
}

static bool has_open_axes(const gimbal_partition *partition) {
  for (size_t i = 0; i < partition->input_count; i++)
    for (size_t axis = 0; axis < partition->inputs[i]->rank; axis++)
      if (partition->inputs[i]->shape[axis] < 0) return true;
  return false;
}

// All at once, since the sizes must agree at every moment.
static bool reshape(const Compiled *compiled, InputShape *shapes, gimbal_failure *failure) {
  const size_t count = compiled->partition->input_count;
  ov_partial_shape_t *described = malloc(count * (sizeof *described + sizeof(size_t)));
  if (!described) return report_no_memory(failure);
  size_t *indices = (size_t *)(described + count);
  size_t used = 0;
  for (size_t i = 0; i < count; i++) {
    const int64_t rank = (int64_t)compiled->partition->inputs[i]->rank;
    if (!rank) continue; // OpenVINO would make a vector of it
    described[used] = (ov_partial_shape_t){{rank, rank}, shapes[i].sizes};
    indices[used++] = i;
  }
  const ov_status_e status =
      ov.model_reshape_by_port_indexes(compiled->model, indices, described, used);
  free(described);
  return succeeded(status, "give a partition its shapes", failure);
}

static bool compile_for(const Compiled *compiled, InputShape *shapes, ov_compiled_model_t **model,
                        gimbal_failure *failure) {
  if (has_open_axes(compiled->partition) && !reshape(compiled, shapes, failure)) return false;
  const Instance *instance = compiled->instance;
  const bool is_cpu = !strcmp(instance->device, "CPU");
  const bool is_float = !strcmp(instance->precision, "f32");
  const char *const wanted[] = {
      "PERFORMANCE_HINT",
      "LATENCY",
      // Every device takes this, whereas only a single one takes the precision.
      "EXECUTION_MODE_HINT",
      is_float ? "ACCURACY" : "PERFORMANCE",
      "INFERENCE_PRECISION_HINT",
      is_cpu ? instance->precision : "",
      "INFERENCE_NUM_THREADS",
      is_cpu ? compiled->threads : "",
      "ENABLE_CPU_PINNING",
      is_cpu ? "NO" : "",
      "NUM_STREAMS",
      instance->streams,
      "CACHE_DIR",
      instance->cache_folder,
  };
  _Static_assert(COUNT_OF(wanted) / 2 <= MOST_PROPERTIES - MOST_CONFIGURED, "there is room");
  Properties properties = {0};
  for (size_t i = 0; i < COUNT_OF(wanted); i += 2)
    if (*wanted[i + 1]) set_property(&properties, wanted[i], wanted[i + 1]);
  for (size_t i = 0; i < instance->configured.count; i += 2)
    set_property(&properties, instance->configured.words[i], instance->configured.words[i + 1]);
  // OpenVINO takes them only as separate arguments.
  const char *const *words = properties.words;
#define EIGHT(i)                                                                                   \
  words[i], words[(i) + 1], words[(i) + 2], words[(i) + 3], words[(i) + 4], words[(i) + 5],        \
      words[(i) + 6], words[(i) + 7]
  _Static_assert(COUNT_OF(properties.words) == 48, "all are passed below");
  return succeeded(ov.core_compile_model(ov.core, compiled->model, instance->device,
                                         properties.count, model, EIGHT(0), EIGHT(8), EIGHT(16),
                                         EIGHT(24), EIGHT(32), EIGHT(40)),
                   "compile a partition", failure);
}

// Finds or makes the model for the shapes of the schedule, or with NULL for those declared. Sets
// `*model` to NULL if that takes a fixed variant and there is no room for one.
static bool find_variant(Compiled *compiled, const gimbal_schedule *schedule,
                         ov_compiled_model_t **model, gimbal_failure *failure) {
  InputShape *shapes = input_shapes(compiled->partition, schedule);
  if (!shapes) return report_no_memory(failure);
  *model = NULL;
  for (int i = 0; i < compiled->variant_count; i++)
    if (!memcmp(compiled->variants[i].shapes, shapes,
                compiled->partition->input_count * sizeof *shapes))
      *model = compiled->variants[i].model;
  const bool is_new = !*model && (!schedule || compiled->variant_count < MOST_STATIC);
  if (is_new && compile_for(compiled, shapes, model, failure)) {
    compiled->variants[compiled->variant_count++] = (Variant){shapes, *model};
    return true;
  }
  free(shapes);
  return !is_new;
}

static bool find_types(Compiled *compiled, gimbal_failure *failure) {
  const size_t inputs = compiled->partition->input_count;
  for (size_t i = 0; i < port_count(compiled->partition); i++) {
    ov_output_const_port_t *port = NULL;
    ov_status_e status = i < inputs
                             ? ov.model_const_input_by_index(compiled->model, i, &port)
                             : ov.model_const_output_by_index(compiled->model, i - inputs, &port);
    if (!status) status = ov.port_get_element_type(port, &compiled->types[i]);
    ov.output_const_port_free(port);
    if (!succeeded(status, "describe a partition", failure)) return false;
  }
  return true;
}

void release_compiled(void *object) {
  Compiled *compiled = object;
  for (int i = 0; i < compiled->variant_count; i++) {
    ov.compiled_model_free(compiled->variants[i].model);
    free(compiled->variants[i].shapes);
  }
  ov.model_free(compiled->model);
  pthread_mutex_destroy(&compiled->mutex);
  free(compiled);
}

bool compile_partition(void *instance, const gimbal_partition *partition, int threads,
                       void **result, gimbal_failure *failure) {
  Compiled *compiled = *result =
      malloc(sizeof *compiled + port_count(partition) * sizeof *compiled->types);
  if (!compiled) return report_no_memory(failure);
  *compiled = (Compiled){instance, partition, .types = (ov_element_type_e *)(compiled + 1)};
  pthread_mutex_init(&compiled->mutex, NULL);
  const int asked = (int)strtol(compiled->instance->threads, NULL, 10);
  snprintf(compiled->threads, sizeof compiled->threads, "%d", asked ? asked : threads);
  ov_compiled_model_t *only;
  if (succeeded(ov.core_read_model_from_memory_buffer(ov.core, partition->onnx,
                                                      partition->onnx_size, NULL, &compiled->model),
                "read a partition", failure) &&
      find_types(compiled, failure) &&
      (has_open_axes(partition) || find_variant(compiled, NULL, &only, failure)))
    return true;
  release_compiled(compiled);
  return false;
}

void release_bound(void *object) {
  Bound *bound = object;
  ov.infer_request_free(bound->request);
  for (size_t i = 0; i < port_count(bound->compiled->partition); i++)
    ov.tensor_free(bound->tensors[i]);
  ov.compiled_model_free(bound->own_model);
  free(bound);
}

static bool choose_model(Compiled *compiled, Bound *bound, ov_compiled_model_t **model,
                         gimbal_failure *failure) {
  if (!find_variant(compiled, bound->schedule, model, failure)) return false;
  if (*model) return true;
  if (!compiled->instance->is_always_static) return find_variant(compiled, NULL, model, failure);
  InputShape *shapes = input_shapes(compiled->partition, bound->schedule);
  if (!shapes) return report_no_memory(failure);
  const bool is_made = compile_for(compiled, shapes, &bound->own_model, failure);
  free(shapes);
  *model = bound->own_model;
  return is_made;
}

bool bind_partition(void *object, const gimbal_schedule *schedule, void **result,
                    gimbal_failure *failure) {
  Compiled *compiled = object;
  Bound *bound = *result =
      calloc(1, sizeof *bound + port_count(compiled->partition) * sizeof(void *));
  if (!bound) return report_no_memory(failure);
  *bound = (Bound){compiled, schedule};
  ov_compiled_model_t *model = NULL;
  pthread_mutex_lock(&compiled->mutex);
  const bool has_model = choose_model(compiled, bound, &model, failure);
  pthread_mutex_unlock(&compiled->mutex);
  if (has_model && succeeded(ov.compiled_model_create_infer_request(model, &bound->request),
                             "prepare a run", failure))
    return true;
  release_bound(bound);
  return false;
}

// OpenVINO reads and writes the caller's memory.
static ov_status_e lend(Bound *bound, size_t port, const gimbal_tensor *tensor, void *data) {
  static max_align_t no_elements;
  ov.tensor_free(bound->tensors[port]);
  bound->tensors[port] = NULL;
  const ov_status_e status = ov.tensor_create_from_host_ptr(
      bound->compiled->types[port], (ov_shape_t){(int64_t)tensor->rank, (int64_t *)tensor->shape},
      data ? data : &no_elements, &bound->tensors[port]);
  if (status) return status;
  const size_t inputs = bound->compiled->partition->input_count;
  return port < inputs ? ov.infer_request_set_input_tensor_by_index(bound->request, port,
                                                                    bound->tensors[port])
                       : ov.infer_request_set_output_tensor_by_index(bound->request, port - inputs,
                                                                     bound->tensors[port]);
}

// Where OpenVINO sees that an output equals an input or another output, the two share one tensor.
// Its idea of a type or a shape may also differ from the specification's.
static bool collect(const Bound *bound, size_t output, void *target, gimbal_failure *failure) {
  const size_t wanted = bound->schedule->outputs[output]->bytes;
  ov_tensor_t *tensor = NULL;
  size_t bytes = 0;
  void *data = NULL;
  ov_status_e status = ov.infer_request_get_output_tensor_by_index(bound->request, output, &tensor);
  if (!status) status = ov.tensor_get_byte_size(tensor, &bytes);
  if (!status) status = ov.tensor_data(tensor, &data);
  if (!status && bytes && bytes == wanted && data != target) memcpy(target, data, bytes);
  ov.tensor_free(tensor);
  if (!succeeded(status, "get a result", failure)) return false;
  return bytes == wanted ||
         report(failure, GIMBAL_FAILED, "OpenVINO gives \"%s\" %zu bytes, but it must have %zu",
                bound->compiled->partition->outputs[output]->name, bytes, wanted);
}

bool run_partition(void *object, void *const *inputs, void *const *outputs,
                   gimbal_failure *failure) {
  Bound *bound = object;
  const gimbal_schedule *schedule = bound->schedule;
  const gimbal_partition *partition = bound->compiled->partition;
  // The outputs first, so that a shared tensor ends up as the input.
  for (size_t i = 0; i < partition->output_count; i++)
    if (!succeeded(lend(bound, partition->input_count + i, schedule->outputs[i], outputs[i]),
                   "pass an output", failure))
      return false;
  for (size_t i = 0; i < partition->input_count; i++)
    if (!succeeded(lend(bound, i, schedule->inputs[i], inputs[i]), "pass an input", failure))
      return false;
  if (!succeeded(ov.infer_request_infer(bound->request), "run a partition", failure)) return false;
  for (size_t i = 0; i < partition->output_count; i++)
    if (!collect(bound, i, outputs[i], failure)) return false;
  return true;
}
