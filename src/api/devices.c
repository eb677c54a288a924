// Providers, and values in their memory.
#include <stdatomic.h>
#include <string.h>

#include "api/handles.h"

enum { MOST_KNOWN = 16 };
static atomic_bool is_usable[MOST_KNOWN];

const char *gimbal_provider_known(size_t index) { return provider_known_name(index); }

static void find_usable(void) {
  const char *name;
  for (size_t i = 0; strcmp(name = provider_known_name(i), CPU_PROVIDER) != 0; i++) {
    if (is_usable[i]) continue;
    Provider *provider;
    Status status = provider_open(name, NULL, NULL, 0, &provider);
    status_free(status);
    if (status) continue;
    provider_release(provider);
    is_usable[i] = true;
  }
}

// The program may have loaded a missing library since it last went through the list.
const char *gimbal_provider_name(size_t index) {
  static atomic_bool has_looked;
  if (index == 0) return CPU_PROVIDER;
  if (index == 1 || !has_looked) find_usable();
  has_looked = true;
  for (size_t i = 0; i < MOST_KNOWN; i++)
    if (is_usable[i] && --index == 0) return provider_known_name(i);
  return NULL;
}

typedef struct {
  gimbal_options *options;
  Provider *provider;
} Appending;

static Status append(void *context) {
  const Appending *appending = context;
  gimbal_options *options = appending->options;
  arena_defer(options->arena, provider_release, appending->provider);
  if (!options->has_cpu) PUSH(options->arena, options->session.providers, appending->provider);
  return OK;
}

gimbal_error *gimbal_options_add_provider(gimbal_options *options, const char *name,
                                          const char *const *keys, const char *const *values,
                                          size_t count) {
  if (!strcmp(name, CPU_PROVIDER)) {
    options->has_cpu = true;
    return OK;
  }
  Appending appending = {options};
  TRY(provider_open(name, keys, values, count, &appending.provider));
  return guarded(append, &appending);
}

bool gimbal_session_placement(const gimbal_session *session, size_t index,
                              gimbal_placement *placement) {
  const NodePlacementList placements = session_placements(session->session);
  if (index >= (size_t)placements.count) return false;
  const NodePlacement *found = &placements.items[index];
  *placement = (gimbal_placement){origin_name(found->origin), found->origin->op_type,
                                  found->provider, found->reason};
  return true;
}

const char *gimbal_session_placement_domain(const gimbal_session *session, size_t index) {
  const NodePlacementList placements = session_placements(session->session);
  return index < (size_t)placements.count ? placements.items[index].domain : NULL;
}

Status value_handle_allocate_on(gimbal_value *value, Provider *provider, bool pinned) {
  TRY(provider_allocate(provider, tensor_bytes(&value->tensor), pinned, &value->tensor.data));
  value->tensor.device = pinned ? NULL : provider->device;
  value->allocator = provider_retain(provider);
  return OK;
}

gimbal_error *gimbal_value_new_on(const gimbal_memory *memory, gimbal_type type,
                                  const int64_t *shape, size_t rank, void *buffer,
                                  gimbal_value **value) {
  *value = NULL;
  if (type == GIMBAL_STRING)
    return fail(INVALID_ARGUMENT, "strings cannot be in a provider's memory");
  const Device *device;
  TRY(device_find(memory->provider, memory->device_id, &device));
  Tensor tensor = {0};
  if (type != GIMBAL_UNDEFINED) TRY(value_describe(type, shape, rank, &tensor));
  TRY(value_handle_empty(&tensor, value));
  (*value)->tensor.device = memory->pinned && type ? NULL : device;
  (*value)->tensor.data = type ? buffer : NULL;
  Provider *provider = device_provider(device);
  if (memory->pinned && !type) (*value)->allocator = provider_retain(provider);
  Status status = buffer || !type ? OK : value_handle_allocate_on(*value, provider, memory->pinned);
  if (!status) return OK;
  gimbal_value_free(*value);
  *value = NULL;
  return status;
}

void *gimbal_value_device_buffer(const gimbal_value *value, gimbal_memory *memory) {
  const Device *device = value->allocator ? value->allocator->device : value->tensor.device;
  *memory = device ? (gimbal_memory){device->provider, device->id, !value->tensor.device}
                   : (gimbal_memory){CPU_PROVIDER};
  return device ? value->tensor.data : NULL;
}

gimbal_error *gimbal_value_copy(const gimbal_value *source, gimbal_value *target) {
  const Tensor *from = &source->tensor, *to = &target->tensor;
  if (from->kind != KIND_TENSOR || to->kind != KIND_TENSOR || from->type == TYPE_STRING ||
      from->type != to->type || !tensor_same_shape(from, to))
    return fail(INVALID_ARGUMENT,
                "a copy needs two tensors of numbers with the same type and shape");
  return device_copy(to->device, to->data, from->device, from->data, tensor_bytes(from));
}

gimbal_error *gimbal_memory_synchronize(const gimbal_memory *memory) {
  if (!strcmp(memory->provider, CPU_PROVIDER)) return OK;
  const Device *device;
  TRY(device_find(memory->provider, memory->device_id, &device));
  return device_synchronize(device);
}
