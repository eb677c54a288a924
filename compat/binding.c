// IoBinding: the arguments of Run, kept from one run to the next.
#include "allocator.h"
#include "session.h"
#include "value.h"

#include <stdlib.h>
#include <string.h>

// In the order in which the names were first bound. There is room for every name of the model.
typedef struct {
  char **names;
  OrtValue **values;
  OrtMemoryInfo *made_in; // Where each run makes a new value; without a name for a given one
  size_t count;
} Bound;

struct OrtIoBinding {
  OrtSession *session;
  Bound inputs, outputs;
};

static bool make_room(Bound *bound, size_t count) {
  bound->names = calloc(count + 1, sizeof *bound->names);
  bound->values = calloc(count + 1, sizeof *bound->values);
  bound->made_in = calloc(count + 1, sizeof *bound->made_in);
  return bound->names && bound->values && bound->made_in;
}

static void clear(Bound *bound) {
  for (size_t i = 0; i < bound->count; i++) {
    free(bound->names[i]);
    ReleaseValue(bound->values[i]);
    bound->names[i] = NULL;
    bound->values[i] = NULL;
  }
  bound->count = 0;
}

static void free_room(Bound *bound) {
  clear(bound);
  free(bound->names);
  free(bound->values);
  free(bound->made_in);
}

OrtStatus *CreateIoBinding(OrtSession *session, OrtIoBinding **made) {
  OrtIoBinding *binding = calloc(1, sizeof *binding);
  *made = NULL;
  TRY(allocated(binding));
  binding->session = session_retain(session);
  const gimbal_signature *signature = gimbal_session_signature(session->engine);
  const size_t inputs = gimbal_signature_count(signature, GIMBAL_INPUTS) +
                        gimbal_signature_count(signature, GIMBAL_OVERRIDABLE);
  if (make_room(&binding->inputs, inputs) &&
      make_room(&binding->outputs, gimbal_signature_count(signature, GIMBAL_OUTPUTS)))
    *made = binding;
  else
    ReleaseIoBinding(binding);
  return allocated(*made);
}

void ReleaseIoBinding(OrtIoBinding *binding) {
  if (!binding) return;
  free_room(&binding->inputs);
  free_room(&binding->outputs);
  ReleaseSession(binding->session);
  free(binding);
}

void ClearBoundInputs(OrtIoBinding *binding) { clear(&binding->inputs); }
void ClearBoundOutputs(OrtIoBinding *binding) { clear(&binding->outputs); }

// Without a value, each run makes a new one in `memory`.
static OrtStatus *bind_name(Bound *bound, const char *name, const OrtValue *value,
                            const OrtMemoryInfo *memory) {
  size_t index = 0;
  while (index < bound->count && strcmp(bound->names[index], name) != 0)
    index++;
  if (index == bound->count) {
    TRY(replace_string(&bound->names[index], name));
    bound->count++;
  }
  OrtValue *previous = bound->values[index];
  bound->values[index] = value ? value_retain(value) : NULL;
  bound->made_in[index] = value ? (OrtMemoryInfo){0} : *memory;
  ReleaseValue(previous);
  return NULL;
}

OrtStatus *BindInput(OrtIoBinding *binding, const char *name, const OrtValue *value) {
  if (!session_takes(binding->session, name))
    return failure(CODE_FAIL, "the model has no input \"%s\"", name ? name : "");
  if (!value) return failure(CODE_INVALID_ARGUMENT, "the value for input \"%s\" is NULL", name);
  return bind_name(&binding->inputs, name, value, host_memory());
}

static OrtStatus *bind_output(OrtIoBinding *binding, const char *name, const OrtValue *value,
                              const OrtMemoryInfo *memory) {
  if (!session_gives(binding->session, name))
    return failure(CODE_INVALID_ARGUMENT, "the model has no output \"%s\"", name ? name : "");
  return bind_name(&binding->outputs, name, value, memory);
}

OrtStatus *BindOutput(OrtIoBinding *binding, const char *name, const OrtValue *value) {
  return bind_output(binding, name, value, host_memory());
}

OrtStatus *BindOutputToDevice(OrtIoBinding *binding, const char *name, const OrtMemoryInfo *info) {
  if (!is_providers(info)) return BindOutput(binding, name, NULL);
  OrtAllocator *allocator = NULL;
  TRY(CreateAllocator(binding->session, info, &allocator));
  return bind_output(binding, name, NULL, allocator->describe(allocator));
}

static void drop_results(const Bound *outputs) {
  for (size_t i = 0; i < outputs->count; i++) {
    if (!*outputs->made_in[i].name) continue;
    ReleaseValue(outputs->values[i]);
    outputs->values[i] = NULL;
  }
}

OrtStatus *RunWithBinding(OrtSession *session, const OrtRunOptions *options,
                          const OrtIoBinding *binding) {
  const Bound *inputs = &binding->inputs, *outputs = &binding->outputs;
  drop_results(outputs);
  OrtStatus *status = NULL;
  for (size_t i = 0; i < outputs->count && !status; i++)
    if (is_providers(&outputs->made_in[i]))
      status = value_on(&outputs->made_in[i], GIMBAL_UNDEFINED, NULL, 0, NULL, &outputs->values[i]);
  if (!status)
    status = run_unadapted(session, options, (Names)inputs->names,
                           (const OrtValue *const *)inputs->values, inputs->count,
                           (Names)outputs->names, outputs->count, outputs->values);
  if (status) drop_results(outputs);
  return status;
}

static bool find_device(const OrtValue *value, gimbal_memory *memory) {
  return value && gimbal_value_device_buffer(engine_value(value), memory);
}

// Waits once for each device that a value is on or pinned for.
static OrtStatus *synchronize(const Bound *bound) {
  for (size_t i = 0; i < bound->count; i++) {
    gimbal_memory memory, other;
    bool is_new = find_device(bound->values[i], &memory);
    for (size_t before = 0; is_new && before < i; before++)
      is_new = !find_device(bound->values[before], &other) || other.device_id != memory.device_id ||
               strcmp(other.provider, memory.provider) != 0;
    if (is_new) TRY(translate(gimbal_memory_synchronize(&memory)));
  }
  return NULL;
}

OrtStatus *SynchronizeBoundInputs(OrtIoBinding *binding) { return synchronize(&binding->inputs); }
OrtStatus *SynchronizeBoundOutputs(OrtIoBinding *binding) { return synchronize(&binding->outputs); }

// The names come back to back, without zeros.
OrtStatus *GetBoundOutputNames(const OrtIoBinding *binding, OrtAllocator *allocator, char **names,
                               size_t **lengths, size_t *count) {
  const Bound *outputs = &binding->outputs;
  *names = NULL;
  *lengths = NULL;
  *count = 0;
  if (outputs->count == 0) return NULL;
  size_t total = 1;
  for (size_t i = 0; i < outputs->count; i++)
    total += strlen(outputs->names[i]);
  void *text, *sizes;
  TRY(AllocatorAlloc(allocator, total, &text));
  OrtStatus *status = AllocatorAlloc(allocator, outputs->count * sizeof(size_t), &sizes);
  if (status) {
    allocator->release(allocator, text);
    return status;
  }
  char *end = *names = text;
  *lengths = sizes;
  *count = outputs->count;
  for (size_t i = 0; i < outputs->count; i++) {
    (*lengths)[i] = strlen(outputs->names[i]);
    end = stpcpy(end, outputs->names[i]);
  }
  return NULL;
}

OrtStatus *GetBoundOutputValues(const OrtIoBinding *binding, OrtAllocator *allocator,
                                OrtValue ***values, size_t *count) {
  const Bound *outputs = &binding->outputs;
  *values = NULL;
  *count = 0;
  if (outputs->count == 0) return NULL;
  void *memory;
  TRY(AllocatorAlloc(allocator, outputs->count * sizeof(OrtValue *), &memory));
  *values = memory;
  *count = outputs->count;
  for (size_t i = 0; i < outputs->count; i++)
    (*values)[i] = outputs->values[i] ? value_retain(outputs->values[i]) : NULL;
  return NULL;
}
