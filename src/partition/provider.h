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
  char name[];
} Provider;

static inline bool provider_needs_ordinary_values(const Provider *provider) {
  return provider->table->version >= 2 && provider->table->needs_ordinary_values;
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

// An error for a provider that has no memory of its own.
Status device_find(const char *name, int id, const Device **device);
Status device_allocate(const Device *device, size_t bytes, bool pinned, void **buffer);
void device_release(const Device *device, void *buffer, bool pinned);
