// Providers as the host holds them: finding the plug-ins, their instances, and their memory.
#pragma once

#include <stdatomic.h>

#include "gimbal_provider.h"
#include "tensor/device.h"

#define CPU_PROVIDER "CPUExecutionProvider"

typedef struct {
  atomic_int references;
  const gimbal_provider *table;
  void *instance;
  const Device *device; // NULL if it works in host memory
  bool has_callers_stream;
  char name[];
} Provider;

static inline bool provider_needs_ordinary_values(const Provider *provider) {
  return provider->table->version >= 2 && provider->table->needs_ordinary_values;
}

static inline bool provider_can(const Provider *provider, unsigned ability) {
  const gimbal_provider *table = provider->table;
  return table->version >= 3 && table->abilities && table->abilities(provider->instance) & ability;
}

// The providers that are made with Gimbal, whether or not they can be used here; NULL past the end.
const char *provider_known_name(size_t index);

// None of these needs a guard.
Status provider_open(const char *name, const char *const *keys, const char *const *values,
                     size_t count, Provider **provider);
Provider *provider_retain(Provider *provider);
void provider_release(void *resource);
// The error for a call that returned false.
Status provider_error(const char *name, gimbal_failure *failure);

Status provider_allocate(const Provider *provider, size_t bytes, bool pinned, void **buffer);
void provider_deallocate(const Provider *provider, void *buffer, bool pinned);

// An error for a provider that has no memory of its own.
Status device_find(const char *name, int id, const Device **device);
// The instance with default options that a device keeps for good.
Provider *device_provider(const Device *device);
Status device_synchronize(const Device *device);
