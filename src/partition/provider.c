#include "partition/provider.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/ascii.h"
#include "base/integers.h"
#include "platform/library.h"
#include "platform/memory.h"
#include "platform/thread.h"

#define SUFFIX "ExecutionProvider"
enum { LONGEST_NAME = 64 };

// While any provider is on a caller's stream, a device's values may still be being written there.
static atomic_int callers_streams;

const char *provider_known_name(size_t index) {
  static const char *const names[] = {"Tensorrt" SUFFIX, "CUDA" SUFFIX,   "ROCM" SUFFIX,
                                      "OpenVINO" SUFFIX, "OpenCL" SUFFIX, CPU_PROVIDER};
  return index < COUNT_OF(names) ? names[index] : NULL;
}

Status provider_error(const char *name, gimbal_failure *failure) {
  failure->message[sizeof failure->message - 1] = 0;
  return fail(failure->code ? (StatusCode)failure->code : FAILED, "%s: %s", name, failure->message);
}

typedef struct {
  const char *name;
  const gimbal_provider *table;
} Search;

static Status plugin_file_name(Arena *arena, const char *name, const char **file) {
  const size_t length = strlen(name), stem_length = length - strlen(SUFFIX);
  if (length > strlen(SUFFIX) && length < LONGEST_NAME && !strcmp(name + stem_length, SUFFIX)) {
    char *stem = arena_copy(arena, name, stem_length), *next = stem;
    for (; isalnum((unsigned char)*next); next++)
      *next = (char)tolower((unsigned char)*next);
    *file = arena_format(arena, "libgimbal_provider_%s" LIBRARY_SUFFIX, stem);
    if (!*next) return OK;
  }
  return fail(INVALID_ARGUMENT, "\"%s\" is not a provider's name, such as " CPU_PROVIDER, name);
}

// A plug-in is never unloaded, since vendors' libraries leave threads and exit handlers behind.
static Status load_plugin(const char *path, Search *search) {
  const gimbal_provider *(*entry)(void) = NULL;
  TRY(status_prefix(library_load(path, "gimbal_provider_entry", (void **)&entry),
                    "%s: ", search->name));
  search->table = entry ? entry() : NULL;
  if (search->table && search->table->version >= 1) return OK;
  return fail(UNSUPPORTED, "%s: \"%s\" is not a provider for Gimbal", search->name, path);
}

static Status find_plugin(Arena *arena, void *context) {
  Search *search = context;
  const char *file = NULL;
  TRY(plugin_file_name(arena, search->name, &file));
  const char *own = library_own_folder(arena);
  // pip puts the command into an environment's bin, and the plug-ins into the package.
  const char *package = library_first_match(
      arena, arena_format(arena, "%s/../lib/python3*/*-packages/gimbal/providers", own));
  // In a build or a package, beside libonnxruntime.so in a build, and in installed trees.
  static const char *const nearby[] = {"providers", "../providers", "../lib/gimbal", "../gimbal"};
  const char *path = library_find(arena, library_path_setting(arena, "GIMBAL_PROVIDER_PATH"), file);
  for (int i = 0; !path && i < COUNT_OF(nearby); i++)
    path = library_find(arena, arena_format(arena, "%s/%s", own, nearby[i]), file);
  if (!path) path = library_find(arena, package, file);
  if (path) return load_plugin(path, search);
  return fail(UNSUPPORTED, "%s: its plug-in %s is not in this build, nor in GIMBAL_PROVIDER_PATH",
              search->name, file);
}

static Status open_instance(const char *name, const char *const *keys, const char *const *values,
                            size_t count, Provider **opened) {
  Search search = {name};
  TRY(with_scratch(find_plugin, &search));
  const size_t bytes = sizeof(Provider) + strlen(name) + 1;
  Provider *provider = memory_allocate(bytes);
  if (!provider) return fail_out_of_memory(bytes);
  *provider = (Provider){1, search.table};
  memcpy(provider->name, name, strlen(name) + 1);
  gimbal_failure failure = {GIMBAL_UNSUPPORTED};
  if (!search.table->open(keys, values, count, &provider->instance, &failure)) {
    memory_free(provider);
    return provider_error(name, &failure);
  }
  *opened = provider;
  return OK;
}

Status provider_open(const char *name, const char *const *keys, const char *const *values,
                     size_t count, Provider **provider) {
  TRY(open_instance(name, keys, values, count, provider));
  if (!(*provider)->table->allocate) return OK;
  long id = 0;
  for (size_t i = 0; i < count; i++) {
    if (!strcmp(keys[i], "device_id")) id = strtol(values[i], NULL, 10);
    if (!strcmp(keys[i], "user_compute_stream"))
      (*provider)->has_callers_stream = strtoull(values[i], NULL, 10) != 0;
  }
  callers_streams += (*provider)->has_callers_stream;
  Status status = device_find(name, (int)id, &(*provider)->device);
  if (status) provider_release(*provider);
  return status;
}

Provider *provider_retain(Provider *provider) {
  provider->references++;
  return provider;
}

void provider_release(void *resource) {
  Provider *provider = resource;
  if (--provider->references) return;
  callers_streams -= provider->has_callers_stream;
  provider->table->close(provider->instance);
  memory_free(provider);
}

Status provider_allocate(const Provider *provider, size_t bytes, bool pinned, void **buffer) {
  gimbal_failure failure = {GIMBAL_OUT_OF_MEMORY};
  if (provider->table->allocate(provider->instance, bytes + !bytes, pinned, buffer, &failure))
    return OK;
  *buffer = NULL;
  return provider_error(provider->name, &failure);
}

void provider_deallocate(const Provider *provider, void *buffer, bool pinned) {
  if (buffer) provider->table->release(provider->instance, buffer, pinned);
}

// A device has an instance of its own, so that its values outlive any session.
typedef struct OpenDevice {
  Device device;
  Provider *provider;
  struct OpenDevice *next;
} OpenDevice;

Provider *device_provider(const Device *device) { return ((const OpenDevice *)device)->provider; }

static Status copy_with_provider(const Device *to, void *target, const Device *from,
                                 const void *source, size_t bytes) {
  if (callers_streams) TRY(device_synchronize(to ? to : from));
  const Provider *provider = device_provider(to ? to : from);
  const gimbal_direction direction = !from ? GIMBAL_TO_DEVICE
                                     : !to ? GIMBAL_TO_HOST
                                           : GIMBAL_ON_DEVICE;
  gimbal_failure failure = {0};
  if (provider->table->copy(provider->instance, target, source, bytes, direction, &failure))
    return OK;
  return provider_error(provider->name, &failure);
}

static Status open_device(const char *name, int id, OpenDevice **opened) {
  char number[16];
  snprintf(number, sizeof number, "%d", id);
  Provider *provider = NULL;
  TRY(open_instance(name, (const char *[]){"device_id"}, (const char *[]){number}, 1, &provider));
  const bool has_memory = provider->table->allocate;
  if (has_memory && (*opened = memory_allocate(sizeof **opened))) {
    **opened = (OpenDevice){{provider->name, id, copy_with_provider}, provider};
    provider->device = &(*opened)->device;
    return OK;
  }
  provider_release(provider);
  if (has_memory) return fail_out_of_memory(sizeof **opened);
  return fail(INVALID_ARGUMENT, "%s has no memory of its own", name);
}

Status device_find(const char *name, int id, const Device **device) {
  static Lock lock = LOCK_READY;
  static OpenDevice *devices;
  lock_acquire(&lock);
  OpenDevice **link = &devices;
  while (*link && ((*link)->device.id != id || !ascii_same((*link)->device.provider, name)))
    link = &(*link)->next;
  Status status = *link ? OK : open_device(name, id, link);
  *device = status ? NULL : &(*link)->device;
  lock_release(&lock);
  return status;
}

Status device_synchronize(const Device *device) {
  const Provider *provider = device_provider(device);
  const gimbal_provider *table = provider->table;
  gimbal_failure failure = {0};
  if (table->version < 3 || !table->synchronize || table->synchronize(provider->instance, &failure))
    return OK;
  return provider_error(provider->name, &failure);
}
