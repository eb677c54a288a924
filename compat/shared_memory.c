#include "shared_memory.h"

#include "allocator.h"
#include "env.h"
#include "pairs.h"

#include <stdlib.h>
#include <string.h>

// The other settings say how ONNX Runtime's arena grows. A session plans its own memory.
struct OrtArenaCfg {
  size_t limit;
};

OrtStatus *CreateArenaCfg(size_t limit, int growth, int first_size, int waste, OrtArenaCfg **made) {
  TRY(allocated(*made = malloc(sizeof **made)));
  (*made)->limit = limit > INT64_MAX ? 0 : limit;
  return NULL;
}

OrtStatus *CreateArenaCfgV2(Names keys, const size_t *values, size_t count, OrtArenaCfg **made) {
  size_t limit = 0;
  for (size_t i = 0; i < count; i++)
    if (!strcmp(keys[i], "max_mem")) limit = values[i];
  return CreateArenaCfg(limit, -1, -1, -1, made);
}

void ReleaseArenaCfg(OrtArenaCfg *arena) { free(arena); }

OrtStatus *CreateAndRegisterAllocator(OrtEnv *env, const OrtMemoryInfo *info,
                                      const OrtArenaCfg *arena) {
  const size_t limit = arena ? arena->limit : 0;
  if (!is_providers(info)) env_memory(env)->limit = limit;
  if (!is_providers(info) || !limit) return NULL;
  return failure(CODE_NOT_IMPLEMENTED, "max_mem cannot limit memory of the kind \"%s\"",
                 info->name);
}

OrtStatus *CreateAndRegisterAllocatorV2(OrtEnv *env, const char *provider,
                                        const OrtMemoryInfo *info, const OrtArenaCfg *arena,
                                        Names keys, Names values, size_t count) {
  return CreateAndRegisterAllocator(env, info, arena);
}

OrtStatus *RegisterAllocator(OrtEnv *env, OrtAllocator *allocator) {
  if (!allocator) return failure(CODE_INVALID_ARGUMENT, "the allocator is NULL");
  const OrtMemoryInfo *info = allocator->describe(allocator);
  if (is_providers(info))
    return failure(CODE_NOT_IMPLEMENTED,
                   "memory of the kind \"%s\" cannot come from a client's allocator", info->name);
  env_memory(env)->allocator = allocator;
  return NULL;
}

OrtStatus *UnregisterAllocator(OrtEnv *env, const OrtMemoryInfo *info) {
  if (is_providers(info)) return NULL;
  env_memory(env)->allocator = NULL;
  env_memory(env)->limit = 0;
  return NULL;
}

OrtStatus *GetSharedAllocator(OrtEnv *env, const OrtMemoryInfo *info, OrtAllocator **allocator) {
  *allocator = is_providers(info) ? NULL : env_memory(env)->allocator;
  if (!*allocator) ReleaseStatus(CreateAllocator(NULL, info, allocator));
  return NULL;
}

// A device has one allocator of each kind already, so only the limit of the CPU's can be set.
OrtStatus *CreateSharedAllocator(OrtEnv *env, const OrtEpDevice *device, Choice memory_type,
                                 int allocator_type, const OrtKeyValuePairs *options,
                                 OrtAllocator **allocator) {
  const OrtMemoryInfo *info = EpDevice_MemoryInfo(device, memory_type);
  if (!info)
    return failure(CODE_INVALID_ARGUMENT, "the device has no memory of type %u", memory_type);
  const char *text = options ? GetKeyValue(options, "arena.max_mem") : NULL;
  const size_t limit = text ? strtoull(text, NULL, 10) : 0;
  TRY(UnregisterAllocator(env, info));
  TRY(CreateAndRegisterAllocator(env, info, &(OrtArenaCfg){limit > INT64_MAX ? 0 : limit}));
  return allocator ? GetSharedAllocator(env, info, allocator) : NULL;
}

OrtStatus *ReleaseSharedAllocator(OrtEnv *env, const OrtEpDevice *device, Choice memory_type) {
  const OrtMemoryInfo *info = EpDevice_MemoryInfo(device, memory_type);
  return info ? UnregisterAllocator(env, info) : NULL;
}

static bool is_wanted(const OrtKeyValuePairs *config) {
  return pairs_flag(config, "session.use_env_allocators");
}

OrtAllocator *registered_allocator(const SharedMemory *memory, const OrtKeyValuePairs *config) {
  OrtAllocator *allocator = memory->allocator;
  return is_wanted(config) && is_clients(allocator) ? allocator : NULL;
}

OrtStatus *apply_shared_memory(const SharedMemory *memory, const OrtKeyValuePairs *config,
                               gimbal_options *translated) {
  if (!is_wanted(config)) return NULL;
  OrtAllocator *allocator = registered_allocator(memory, config);
  if (allocator) gimbal_options_allocator(translated, allocate_with, release_with, allocator);
  const char *own = GetKeyValue(config, "gimbal.memory_limit");
  const size_t shared_limit = memory->limit, own_limit = own ? strtoull(own, NULL, 10) : 0;
  if (!shared_limit || (own_limit && own_limit < shared_limit)) return NULL;
  return translate(gimbal_options_set(translated, GIMBAL_MEMORY_LIMIT, (int64_t)shared_limit));
}
