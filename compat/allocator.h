// Allocators, and descriptions of where memory lies.
#pragma once

#include "status.h"

// Clients call through these members, and bring allocators of their own.
struct OrtAllocator {
  uint32_t version;
  void *(*allocate)(OrtAllocator *self, size_t size);
  void (*release)(OrtAllocator *self, void *memory);
  const OrtMemoryInfo *(*describe)(const OrtAllocator *self);
  void *(*reserve)(OrtAllocator *self, size_t size); // From version 18
  OrtStatus *(*get_statistics)(const OrtAllocator *self, OrtKeyValuePairs **pairs); // From 23
};

enum { DEVICE_CPU, DEVICE_GPU };
enum { HOST_ACCESSIBLE = 5 };
enum { NVIDIA = 0x10DE, AMD = 0x1002 };

struct OrtMemoryInfo {
  char name[64];
  int allocator_type, id, memory_type;
  Choice device;
  uint32_t vendor;
  Choice device_memory_type;
};

const OrtMemoryInfo *host_memory(void);
// False for the CPU's memory, which NULL stands for too.
static inline bool is_providers(const OrtMemoryInfo *info) {
  return info && info->device != DEVICE_CPU;
}
// Between the two descriptions of a provider's memory.
OrtStatus *engine_memory(const OrtMemoryInfo *info, gimbal_memory *memory);
OrtMemoryInfo describe_memory(const gimbal_memory *memory);
// It lasts as long as the process, as does the description that it gives.
OrtStatus *device_allocator(const gimbal_memory *memory, OrtAllocator **allocator);

// Copies that the client frees with `allocator`. An array has no memory if it is empty.
OrtStatus *hand_out_string(OrtAllocator *allocator, const char *text, char **copy);
OrtStatus *hand_out_strings(OrtAllocator *allocator, Names texts, size_t count, char ***copies);
OrtAllocator *default_allocator(void);
// False for NULL, and for the CPU's allocators of this library.
bool is_clients(const OrtAllocator *allocator);
// An OrtAllocator's functions, as gimbal.h takes them.
void *allocate_with(void *allocator, size_t size);
void release_with(void *allocator, void *memory);
