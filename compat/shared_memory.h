// What a client registers with the environment for its sessions' memory.
#pragma once

#include "status.h"

typedef struct {
  _Atomic size_t limit;              // The max_mem of the CPU's arena, or 0
  _Atomic(OrtAllocator *) allocator; // The client's own for the CPU, or NULL
} SharedMemory;

// Neither has an effect unless `config` sets session.use_env_allocators.
OrtAllocator *registered_allocator(const SharedMemory *memory, const OrtKeyValuePairs *config);
OrtStatus *apply_shared_memory(const SharedMemory *memory, const OrtKeyValuePairs *config,
                               gimbal_options *translated);
