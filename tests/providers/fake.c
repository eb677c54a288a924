// A provider for testing the host side. Its device's memory is the host's, behind handles that
// crash whoever takes them for pointers. The option "operators" lists what it claims.
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gimbal_provider.h"

// The tests read and write these.
GIMBAL_API atomic_long fake_uploads, fake_downloads, fake_binds, fake_objects;
GIMBAL_API atomic_long fake_allocations_left = -1; // Negative for no limit
GIMBAL_API char fake_options[256];                 // Of the latest instance that was given any

static const uintptr_t HANDLE_BIT = (uintptr_t)1 << 54;

static void *flip(const void *handle_or_pointer) {
  return (void *)((uintptr_t)handle_or_pointer ^ HANDLE_BIT); // NOLINT(performance-no-int-to-ptr)
}

static void *make(size_t bytes) {
  void *object = calloc(bytes + 1, 1);
  if (!object) abort();
  fake_objects++;
  return object;
}

static void drop(void *object) {
  fake_objects -= object != NULL;
  free(object);
}

static bool refuse(gimbal_failure *failure, gimbal_code code, const char *message) {
  failure->code = code;
  snprintf(failure->message, sizeof failure->message, "%s", message);
  return false;
}

static bool open_fake(const char *const *keys, const char *const *values, size_t count,
                      void **instance, gimbal_failure *failure) {
  const char *operators = "Add Mul Neg Relu Reshape Flatten";
  for (size_t i = 0; i < count; i++) {
    const size_t used = i ? strlen(fake_options) : 0;
    snprintf(fake_options + used, sizeof fake_options - used, "%s=%s;", keys[i], values[i]);
    if (!strcmp(keys[i], "operators")) operators = values[i];
    if (!strcmp(keys[i], "device_id") && strtol(values[i], NULL, 10) > 1)
      return refuse(failure, GIMBAL_UNSUPPORTED, "there are only two fake devices");
  }
  *instance = memcpy(make(strlen(operators)), operators, strlen(operators));
  return true;
}

static const char *claim(void *operators, const gimbal_node *node) {
  if (!strstr(operators, node->op_type)) return "not among its operators";
  return node->inputs[0]->type == GIMBAL_FLOAT ? NULL : "not float";
}

typedef struct {
  const char *operators;
  size_t count, output_count;
  void *weights[]; // By operand
} Compiled;

static bool compile(void *instance, const gimbal_partition *partition, int threads, void **result,
                    gimbal_failure *failure) {
  if (strstr(instance, "fail_to_compile")) return refuse(failure, GIMBAL_FAILED, "no compiler");
  Compiled *compiled = *result = make(sizeof *compiled + partition->operand_count * sizeof(void *));
  compiled->operators = instance;
  compiled->count = partition->operand_count;
  compiled->output_count = partition->output_count;
  for (size_t n = 0; n < partition->node_count; n++)
    for (size_t i = 0; i < partition->nodes[n].input_count; i++) {
      const gimbal_operand *input = partition->nodes[n].inputs[i];
      if (!input->is_weight || compiled->weights[input->index]) continue;
      size_t bytes = input->type == GIMBAL_FLOAT ? sizeof(float) : sizeof(int64_t);
      for (size_t axis = 0; axis < input->rank; axis++)
        bytes *= input->shape[axis];
      compiled->weights[input->index] = memcpy(make(bytes), input->weights, bytes);
    }
  return true;
}

static void release_compiled(void *object) {
  Compiled *compiled = object;
  for (size_t i = 0; i < compiled->count; i++)
    drop(compiled->weights[i]);
  drop(compiled);
}

typedef struct {
  const Compiled *compiled;
  const gimbal_schedule *schedule;
  atomic_bool is_running;
  void *const *inputs, *const *outputs;
  _Alignas(16) char workspace[];
} Bound;

static bool bind_fake(void *compiled, const gimbal_schedule *schedule, void **result,
                      gimbal_failure *failure) {
  if (strstr(((Compiled *)compiled)->operators, "fail_to_bind"))
    return refuse(failure, GIMBAL_FAILED, "cannot bind");
  Bound *bound = *result = make(sizeof *bound + schedule->workspace_bytes);
  *bound = (Bound){compiled, schedule};
  fake_binds++;
  return true;
}

static float *find(Bound *bound, const gimbal_tensor *tensor) {
  switch (tensor->place) {
  case GIMBAL_IN_INPUT: return flip(bound->inputs[tensor->index]);
  case GIMBAL_IN_OUTPUT: return flip(bound->outputs[tensor->index]);
  case GIMBAL_IN_WORKSPACE: return (void *)(bound->workspace + tensor->index);
  case GIMBAL_IN_WEIGHT: return bound->compiled->weights[tensor->index];
  default: return (float *)tensor->elements;
  }
}

// Operands are repeated whole, which is broadcasting along the leading axes.
static void compute(Bound *bound, const gimbal_step *step) {
  const gimbal_tensor *first = step->inputs[0], *last = step->inputs[step->node->input_count - 1];
  const float *left = find(bound, first), *right = find(bound, last);
  float *result = find(bound, step->outputs[0]);
  for (size_t i = 0; i < step->outputs[0]->bytes / sizeof(float); i++) {
    const float a = left[i % (first->bytes / sizeof a)], b = right[i % (last->bytes / sizeof b)];
    switch (step->node->op_type[0]) {
    case 'A': result[i] = a + b; break;
    case 'M': result[i] = a * b; break;
    case 'N': result[i] = -a; break;
    default: result[i] = a > 0 ? a : 0;
    }
  }
}

static bool run(void *object, void *const *inputs, void *const *outputs, gimbal_failure *failure) {
  Bound *bound = object;
  if (strstr(bound->compiled->operators, "fail_to_run"))
    return refuse(failure, GIMBAL_FAILED, "cannot run");
  if (atomic_exchange(&bound->is_running, true))
    return refuse(failure, GIMBAL_INVALID_ARGUMENT, "two runs at once");
  bound->inputs = inputs;
  bound->outputs = outputs;
  const gimbal_schedule *schedule = bound->schedule;
  for (size_t i = 0; i < schedule->step_count; i++)
    compute(bound, &schedule->steps[i]);
  for (size_t i = 0; i < bound->compiled->output_count; i++)
    memmove(flip(outputs[i]), find(bound, schedule->outputs[i]), schedule->outputs[i]->bytes);
  bound->is_running = false;
  return true;
}

static bool allocate(void *instance, size_t bytes, bool pinned, void **buffer,
                     gimbal_failure *failure) {
  if (fake_allocations_left == 0)
    return refuse(failure, GIMBAL_OUT_OF_MEMORY, "the fake device's memory is exhausted");
  if (fake_allocations_left > 0) fake_allocations_left--;
  void *memory = memset(make(bytes), 0xff, bytes);
  *buffer = pinned ? memory : flip(memory);
  return true;
}

static void release(void *instance, void *buffer, bool pinned) {
  drop(pinned ? buffer : flip(buffer));
}

static bool copy(void *instance, void *target, const void *source, size_t bytes,
                 gimbal_direction direction, gimbal_failure *failure) {
  fake_uploads += direction == GIMBAL_TO_DEVICE;
  fake_downloads += direction == GIMBAL_TO_HOST;
  memmove(direction == GIMBAL_TO_HOST ? target : flip(target),
          direction == GIMBAL_TO_DEVICE ? source : flip(source), bytes);
  return true;
}

const gimbal_provider *gimbal_provider_entry(void) {
  static const gimbal_provider provider = {GIMBAL_PROVIDER_VERSION,
                                           false,
                                           open_fake,
                                           drop,
                                           claim,
                                           compile,
                                           release_compiled,
                                           bind_fake,
                                           drop,
                                           run,
                                           allocate,
                                           release,
                                           copy};
  return &provider;
}
