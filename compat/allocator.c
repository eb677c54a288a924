#include "allocator.h"

#include "exceptions.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SUFFIX "ExecutionProvider"

enum { ALIGNMENT = 64, CPU_OUTPUT = -1 };

static const struct {
  const char *name;
  Choice device, device_memory_type;
  uint32_t vendor;
  const char *provider;
} kinds[] = {
    {"Cpu", DEVICE_CPU},
    {"OpenVINO_CPU", DEVICE_CPU},
    {"Cuda", DEVICE_GPU, 0, NVIDIA, "CUDA" SUFFIX},
    {"CudaPinned", DEVICE_GPU, HOST_ACCESSIBLE, NVIDIA, "CUDA" SUFFIX},
    {"Hip", DEVICE_GPU, 0, AMD, "ROCM" SUFFIX},
    {"HipPinned", DEVICE_GPU, HOST_ACCESSIBLE, AMD, "ROCM" SUFFIX},
    {"OpenCL", DEVICE_GPU, 0, 0, "OpenCL" SUFFIX},
    {"OpenCLPinned", DEVICE_GPU, HOST_ACCESSIBLE, 0, "OpenCL" SUFFIX},
    {"OpenVINO_GPU", DEVICE_GPU},
    {"DML", DEVICE_GPU},
};

const OrtMemoryInfo *host_memory(void) {
  static const OrtMemoryInfo info = {"Cpu"};
  return &info;
}

OrtStatus *engine_memory(const OrtMemoryInfo *info, gimbal_memory *memory) {
  *memory = (gimbal_memory){NULL, info->id, info->device_memory_type == HOST_ACCESSIBLE};
  for (size_t i = 0; i < COUNT_OF(kinds) && !memory->provider; i++)
    if (info->vendor ? info->vendor == kinds[i].vendor : !strcmp(info->name, kinds[i].name))
      memory->provider = kinds[i].provider;
  if (memory->provider) return NULL;
  return failure(CODE_NOT_IMPLEMENTED, "no provider has memory of the kind \"%s\"", info->name);
}

OrtMemoryInfo describe_memory(const gimbal_memory *memory) {
  OrtMemoryInfo info = {"",
                        0,
                        memory->device_id,
                        memory->pinned ? CPU_OUTPUT : 0,
                        DEVICE_GPU,
                        0,
                        memory->pinned ? HOST_ACCESSIBLE : 0};
  for (size_t i = 0; i < COUNT_OF(kinds); i++) {
    if (!kinds[i].provider || strcasecmp(kinds[i].provider, memory->provider) != 0 ||
        kinds[i].device_memory_type != info.device_memory_type)
      continue;
    memcpy(info.name, kinds[i].name, strlen(kinds[i].name));
    info.vendor = kinds[i].vendor;
  }
  return info;
}

OrtStatus *CreateMemoryInfo_V2(const char *name, Choice device, uint32_t vendor, int32_t id,
                               Choice device_memory_type, size_t alignment, int allocator_type,
                               OrtMemoryInfo **info) {
  *info = NULL;
  if (!name || strlen(name) >= sizeof(*info)->name)
    return failure(CODE_INVALID_ARGUMENT, "memory needs a name of fewer than %zu bytes",
                   sizeof(*info)->name);
  TRY(allocated(*info = malloc(sizeof **info)));
  **info = (OrtMemoryInfo){"", allocator_type, id, 0, device, vendor, device_memory_type};
  memcpy((*info)->name, name, strlen(name) + 1);
  return NULL;
}

OrtStatus *CreateMemoryInfo(const char *name, int allocator_type, int id, int memory_type,
                            OrtMemoryInfo **info) {
  *info = NULL;
  for (size_t i = 0; name && i < COUNT_OF(kinds); i++) {
    if (strcmp(name, kinds[i].name) != 0) continue;
    TRY(CreateMemoryInfo_V2(name, kinds[i].device, kinds[i].vendor, id, kinds[i].device_memory_type,
                            0, allocator_type, info));
    (*info)->memory_type = memory_type;
    return NULL;
  }
  return failure(CODE_INVALID_ARGUMENT, "there is no memory named \"%s\"; the CPU's is \"Cpu\"",
                 name ? name : "");
}

OrtStatus *CreateCpuMemoryInfo(int allocator_type, int memory_type, OrtMemoryInfo **info) {
  return CreateMemoryInfo("Cpu", allocator_type, 0, memory_type, info);
}
void ReleaseMemoryInfo(OrtMemoryInfo *info) { free(info); }

OrtStatus *CompareMemoryInfo(const OrtMemoryInfo *a, const OrtMemoryInfo *b, int *difference) {
  // The struct has no padding, and names are filled up with zeros.
  *difference = memcmp(a, b, sizeof *a) ? -1 : 0;
  return NULL;
}
OrtStatus *MemoryInfoGetName(const OrtMemoryInfo *info, const char **name) {
  *name = info->name;
  return NULL;
}
OrtStatus *MemoryInfoGetId(const OrtMemoryInfo *info, int *id) {
  *id = info->id;
  return NULL;
}
OrtStatus *MemoryInfoGetMemType(const OrtMemoryInfo *info, int *type) {
  *type = info->memory_type;
  return NULL;
}
OrtStatus *MemoryInfoGetType(const OrtMemoryInfo *info, int *type) {
  *type = info->allocator_type;
  return NULL;
}
void MemoryInfoGetDeviceType(const OrtMemoryInfo *info, Choice *device) { *device = info->device; }
Choice MemoryInfoGetDeviceMemType(const OrtMemoryInfo *info) { return info->device_memory_type; }
uint32_t MemoryInfoGetVendorId(const OrtMemoryInfo *info) { return info->vendor; }

// ---- Allocators

static void *allocate_aligned(OrtAllocator *self, size_t size) {
  return size ? host_allocate_aligned(ALIGNMENT, size) : NULL;
}
static void release(OrtAllocator *self, void *memory) { host_free_aligned(memory); }
static const OrtMemoryInfo *describe(const OrtAllocator *self) { return host_memory(); }

OrtAllocator *default_allocator(void) {
  // Clients that do not look at the version find NULL in the optional members of later ones.
  static struct {
    OrtAllocator allocator;
    void *later[8];
  } shared = {{18, allocate_aligned, release, describe, allocate_aligned}};
  return &shared.allocator;
}

OrtStatus *GetAllocatorWithDefaultOptions(OrtAllocator **allocator) {
  *allocator = default_allocator();
  return NULL;
}

bool is_clients(const OrtAllocator *allocator) {
  return allocator && allocator->allocate != allocate_aligned;
}

typedef struct {
  OrtAllocator *allocator;
  size_t size;
  void *memory;
} Request;

static OrtStatus *serve(void *context) {
  Request *request = context;
  request->memory = request->allocator->allocate(request->allocator, request->size);
  return NULL;
}

// An allocator that is written in C++ may throw where it has no memory.
void *allocate_with(void *allocator, size_t size) {
  Request request = {allocator, size};
  ReleaseStatus(call_catching(serve, &request));
  return request.memory;
}

void release_with(void *allocator, void *memory) {
  ((OrtAllocator *)allocator)->release(allocator, memory);
}

OrtStatus *AllocatorAlloc(OrtAllocator *allocator, size_t size, void **memory) {
  if (!allocator) return failure(CODE_INVALID_ARGUMENT, "the allocator is NULL");
  *memory = allocate_with(allocator, size);
  return size ? allocated(*memory) : NULL;
}
OrtStatus *AllocatorFree(OrtAllocator *allocator, void *memory) {
  allocator->release(allocator, memory);
  return NULL;
}
OrtStatus *AllocatorGetInfo(const OrtAllocator *allocator, const OrtMemoryInfo **info) {
  *info = allocator->describe(allocator);
  return NULL;
}

OrtStatus *hand_out_string(OrtAllocator *allocator, const char *text, char **copy) {
  void *memory;
  TRY(AllocatorAlloc(allocator, strlen(text) + 1, &memory));
  *copy = memcpy(memory, text, strlen(text) + 1);
  return NULL;
}

OrtStatus *hand_out_strings(OrtAllocator *allocator, Names texts, size_t count, char ***copies) {
  *copies = NULL;
  if (count == 0) return NULL;
  void *memory;
  TRY(AllocatorAlloc(allocator, count * sizeof(char *), &memory));
  char **strings = memory;
  for (size_t i = 0; i < count; i++) {
    OrtStatus *status = hand_out_string(allocator, texts[i], &strings[i]);
    if (!status) continue;
    while (i > 0)
      allocator->release(allocator, strings[--i]);
    allocator->release(allocator, memory);
    return status;
  }
  *copies = strings;
  return NULL;
}

// Sessions pack their own weights, so this handle stands for nothing.
OrtStatus *CreatePrepackedWeightsContainer(OrtPrepackedWeightsContainer **made) {
  static max_align_t token;
  *made = (OrtPrepackedWeightsContainer *)&token;
  return NULL;
}
