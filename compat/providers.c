// Listing and appending execution providers.
#include "allocator.h"
#include "options.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SUFFIX "ExecutionProvider"

// Clients fill these in. The members that are left out or not read only tune speed.
typedef struct {
  int device_id, convolution_search;
  size_t memory_limit;
  int arena_growth, copies_in_default_stream, has_user_stream;
  void *user_stream;
  const OrtArenaCfg *arena;
} GpuOptions;
struct OrtCUDAProviderOptions {
  GpuOptions gpu;
};
struct OrtROCMProviderOptions {
  GpuOptions gpu;
  int later[4]; // Clients write into one that CreateROCMProviderOptions made
};
struct OrtTensorRTProviderOptions {
  int device_id, has_user_stream;
  void *user_stream;
  int partition_iterations, smallest_subgraph;
  size_t workspace_limit;
  int allows_float16, allows_int8;
  const char *calibration_table;
  int has_native_table, uses_dla, dla_core, dumps_subgraphs, caches_engines;
  const char *cache_folder;
  int decrypts_engines;
};
struct OrtOpenVINOProviderOptions {
  const char *device_type;
  unsigned char compiles_fast;
  const char *device_id;
  size_t threads;
  union {
    struct {
      const char *cache_folder;
      void *context;
    };
    struct { // Before release 1.13
      unsigned char uses_blobs;
      const char *blob_folder;
    };
  };
};

static gimbal_error *try_provider(const char *name, Names keys, Names values, size_t count) {
  gimbal_options *trial;
  gimbal_error *error = gimbal_options_new(&trial);
  if (error) return error;
  error = gimbal_options_add_provider(trial, name, keys, values, count);
  gimbal_options_free(trial);
  return error;
}

// With its default options.
static bool runs_on_cpu(const char *name) {
  if (strcmp(name, "OpenCL" SUFFIX) != 0) return !strcmp(name, "OpenVINO" SUFFIX);
  gimbal_error *error =
      try_provider(name, (const char *[]){"device_type"}, (const char *[]){"CPU"}, 1);
  const bool is_cpu = !error;
  gimbal_error_free(error);
  return is_cpu;
}

// Clients pass the list on as their preference, so only accelerators come before the CPU. They also
// look in it for a provider before they name it, and expect the CPU last. So if other providers
// follow the CPU, it is named again after them.
OrtStatus *GetAvailableProviders(char ***names, int *count) {
  const char *others[16], *found[COUNT_OF(others) + 2];
  size_t other_count = 0, length = 0;
  while (other_count < COUNT_OF(others) &&
         (others[other_count] = gimbal_provider_name(other_count + 1)))
    other_count++;
  for (int on_cpu = 0; on_cpu < 2; on_cpu++) {
    const size_t before = length;
    for (size_t i = 0; i < other_count; i++)
      if (runs_on_cpu(others[i]) == on_cpu) found[length++] = others[i];
    if (!on_cpu || length > before) found[length++] = "CPU" SUFFIX;
  }
  *count = (int)length;
  return hand_out_strings(default_allocator(), found, length, names);
}

OrtStatus *ReleaseAvailableProviders(char **names, int count) {
  for (int i = 0; names && i < count; i++)
    free(names[i]);
  free(names);
  return NULL;
}

// An absent provider is refused now, so that the client can go on with the same options.
static OrtStatus *append(OrtSessionOptions *options, const char *name, Names keys, Names values,
                         size_t count) {
  gimbal_error *error = try_provider(name, keys, values, count);
  if (!error) return record_provider(options, name, keys, values, count);
  bool is_known = false;
  for (size_t i = 0; gimbal_provider_known(i); i++)
    is_known |= strcmp(name, gimbal_provider_known(i)) == 0;
  const bool is_misuse = !is_known || gimbal_error_code(error) == GIMBAL_INVALID_ARGUMENT;
  return translate_as(is_misuse ? CODE_INVALID_ARGUMENT : CODE_FAIL, error);
}

// The members of a struct, as the options of the same names.
enum { MOST_MEMBERS = 6 };
typedef struct {
  const char *keys[MOST_MEMBERS], *values[MOST_MEMBERS];
  char numbers[MOST_MEMBERS][24];
  size_t count;
} Members;

static void set_text(Members *members, const char *key, const char *text) {
  members->keys[members->count] = key;
  members->values[members->count++] = text;
}

static void set_number(Members *members, const char *key, int64_t number) {
  char *text = members->numbers[members->count];
  snprintf(text, sizeof *members->numbers, "%" PRId64, number);
  set_text(members, key, text);
}

// 0 is no limit, and nor is SIZE_MAX or anything else that no memory could reach.
static void set_limit(Members *members, const char *key, size_t limit) {
  if (limit && limit <= SIZE_MAX / 2) set_number(members, key, (int64_t)limit);
}

// In a struct, the stream counts only with its flag.
static void set_stream(Members *members, bool has_stream, const void *stream) {
  if (has_stream) set_number(members, "user_compute_stream", (intptr_t)stream);
}

static OrtStatus *append_device(OrtSessionOptions *options, const char *name, int device) {
  Members members = {0};
  set_number(&members, "device_id", device);
  return append(options, name, members.keys, members.values, members.count);
}

static OrtStatus *refuse_member(const char *name, bool is_set) {
  return is_set ? failure(CODE_NOT_IMPLEMENTED, "%s is not supported; leave it unset", name) : NULL;
}

static OrtStatus *append_gpu(OrtSessionOptions *options, const char *name, const GpuOptions *gpu) {
  TRY(refuse_member("default_memory_arena_cfg", gpu->arena));
  Members members = {0};
  set_number(&members, "device_id", gpu->device_id);
  set_limit(&members, "gpu_mem_limit", gpu->memory_limit);
  set_stream(&members, gpu->has_user_stream, gpu->user_stream);
  return append(options, name, members.keys, members.values, members.count);
}

static OrtStatus *append_pairs(OrtSessionOptions *options, const char *name, const void *handle) {
  const OrtKeyValuePairs *pairs = handle;
  return append(options, name, (Names)pairs->keys, (Names)pairs->values, pairs->count);
}

// Takes "OpenVINO" as well as "OpenVINOExecutionProvider".
OrtStatus *SessionOptionsAppendExecutionProvider(OrtSessionOptions *options, const char *name,
                                                 Names keys, Names values, size_t count) {
  if (!name) return failure(CODE_INVALID_ARGUMENT, "the provider's name is NULL");
  char full_name[128];
  snprintf(full_name, sizeof full_name, "%s%s", name, strstr(name, SUFFIX) ? "" : SUFFIX);
  return append(options, full_name, keys, values, count);
}

OrtStatus *SessionOptionsAppendExecutionProvider_CUDA(OrtSessionOptions *options,
                                                      const OrtCUDAProviderOptions *cuda) {
  return append_gpu(options, "CUDA" SUFFIX, &cuda->gpu);
}
OrtStatus *SessionOptionsAppendExecutionProvider_ROCM(OrtSessionOptions *options,
                                                      const OrtROCMProviderOptions *rocm) {
  return append_gpu(options, "ROCM" SUFFIX, &rocm->gpu);
}
OrtStatus *SessionOptionsAppendExecutionProvider_TensorRT(OrtSessionOptions *options,
                                                          const OrtTensorRTProviderOptions *trt) {
  TRY(refuse_member("trt_dla_enable", trt->uses_dla));
  TRY(refuse_member("trt_dump_subgraphs", trt->dumps_subgraphs));
  TRY(refuse_member("trt_engine_decryption_enable", trt->decrypts_engines));
  Members members = {0};
  set_number(&members, "device_id", trt->device_id);
  set_limit(&members, "trt_max_workspace_size", trt->workspace_limit);
  set_stream(&members, trt->has_user_stream, trt->user_stream);
  if (trt->allows_float16) set_text(&members, "trt_fp16_enable", "1");
  if (trt->caches_engines) set_text(&members, "trt_engine_cache_enable", "1");
  if (trt->caches_engines && trt->cache_folder)
    set_text(&members, "trt_engine_cache_path", trt->cache_folder);
  return append(options, "Tensorrt" SUFFIX, members.keys, members.values, members.count);
}
// All releases share one table, so the struct itself must tell its layout. A flag and the padding
// after it, which clients leave as they find it, do not make the address of a string.
static bool has_old_layout(const OrtOpenVINOProviderOptions *vino) {
  return vino->cache_folder && vino->uses_blobs <= 1 && !host_can_read(vino->cache_folder);
}

OrtStatus *SessionOptionsAppendExecutionProvider_OpenVINO(OrtSessionOptions *options,
                                                          const OrtOpenVINOProviderOptions *vino) {
  const char *folder = vino->cache_folder;
  if (has_old_layout(vino))
    folder = vino->uses_blobs ? vino->blob_folder : NULL;
  else
    TRY(refuse_member("context", vino->context));
  char threads[24];
  snprintf(threads, sizeof threads, "%zu", vino->threads);
  const char *const keys[] = {"device_type", "num_of_threads", "cache_dir", "device_id"};
  const char *const values[] = {vino->device_type ? vino->device_type : "", threads,
                                folder ? folder : "", vino->device_id};
  return append(options, "OpenVINO" SUFFIX, keys, values, COUNT_OF(keys) - !vino->device_id);
}
OrtStatus *SessionOptionsAppendExecutionProvider_OpenVINO_V2(OrtSessionOptions *options, Names keys,
                                                             Names values, size_t count) {
  return append(options, "OpenVINO" SUFFIX, keys, values, count);
}

GIMBAL_API OrtStatus *OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions *options,
                                                                   int use_arena) {
  return use_arena ? EnableCpuMemArena(options) : DisableCpuMemArena(options);
}
GIMBAL_API OrtStatus *OrtSessionOptionsAppendExecutionProvider_CUDA(OrtSessionOptions *options,
                                                                    int device) {
  return append_device(options, "CUDA" SUFFIX, device);
}
GIMBAL_API OrtStatus *OrtSessionOptionsAppendExecutionProvider_ROCM(OrtSessionOptions *options,
                                                                    int device) {
  return append_device(options, "ROCM" SUFFIX, device);
}
GIMBAL_API OrtStatus *OrtSessionOptionsAppendExecutionProvider_OpenVINO(OrtSessionOptions *options,
                                                                        const char *device_type) {
  return append(options, "OpenVINO" SUFFIX, (const char *[]){"device_type"}, &device_type,
                device_type != NULL);
}
GIMBAL_API OrtStatus *OrtSessionOptionsAppendExecutionProvider_Tensorrt(OrtSessionOptions *options,
                                                                        int device) {
  return append_device(options, "Tensorrt" SUFFIX, device);
}

// ---- The opaque options of CUDA and TensorRT, which are OrtKeyValuePairs

// As "key=value;key=value".
static OrtStatus *format_pairs(const void *handle, OrtAllocator *allocator, char **text) {
  const OrtKeyValuePairs *pairs = handle;
  size_t size = 1;
  for (size_t i = 0; i < pairs->count; i++)
    size += strlen(pairs->keys[i]) + strlen(pairs->values[i]) + 2;
  void *memory;
  TRY(AllocatorAlloc(allocator, size, &memory));
  char *end = *text = memory;
  *end = 0;
  for (size_t i = 0; i < pairs->count; i++)
    end += sprintf(end, "%s%s=%s", i ? ";" : "", pairs->keys[i], pairs->values[i]);
  return NULL;
}

// An address is kept in decimal, as clients also give it.
static OrtStatus *set_address(void *handle, const char *key, void *address) {
  return pairs_set_number(handle, key, (intptr_t)address);
}
static OrtStatus *get_address(const void *handle, const char *key, void **address) {
  const char *decimal = GetKeyValue(handle, key);
  const uintptr_t number = decimal ? strtoull(decimal, NULL, 10) : 0;
  memcpy(address, &number, sizeof *address);
  return NULL;
}
OrtStatus *UpdateCUDAProviderOptionsWithValue(OrtCUDAProviderOptionsV2 *cuda, const char *key,
                                              void *address) {
  return set_address(cuda, key, address);
}
OrtStatus *GetCUDAProviderOptionsByName(const OrtCUDAProviderOptionsV2 *cuda, const char *key,
                                        void **address) {
  return get_address(cuda, key, address);
}
OrtStatus *UpdateTensorRTProviderOptionsWithValue(OrtTensorRTProviderOptionsV2 *trt,
                                                  const char *key, void *address) {
  return set_address(trt, key, address);
}
OrtStatus *GetTensorRTProviderOptionsByName(const OrtTensorRTProviderOptionsV2 *trt,
                                            const char *key, void **address) {
  return get_address(trt, key, address);
}

OrtStatus *CreateCUDAProviderOptions(OrtCUDAProviderOptionsV2 **cuda) {
  return allocated(*cuda = calloc(1, sizeof(OrtKeyValuePairs)));
}
OrtStatus *UpdateCUDAProviderOptions(OrtCUDAProviderOptionsV2 *cuda, Names keys, Names values,
                                     size_t count) {
  return pairs_set_all((OrtKeyValuePairs *)cuda, keys, values, count);
}
OrtStatus *GetCUDAProviderOptionsAsString(const OrtCUDAProviderOptionsV2 *cuda,
                                          OrtAllocator *allocator, char **text) {
  return format_pairs(cuda, allocator, text);
}
OrtStatus *SessionOptionsAppendExecutionProvider_CUDA_V2(OrtSessionOptions *options,
                                                         const OrtCUDAProviderOptionsV2 *cuda) {
  return append_pairs(options, "CUDA" SUFFIX, cuda);
}
void ReleaseCUDAProviderOptions(OrtCUDAProviderOptionsV2 *cuda) {
  ReleaseKeyValuePairs((OrtKeyValuePairs *)cuda);
}

OrtStatus *CreateTensorRTProviderOptions(OrtTensorRTProviderOptionsV2 **trt) {
  return allocated(*trt = calloc(1, sizeof(OrtKeyValuePairs)));
}
OrtStatus *UpdateTensorRTProviderOptions(OrtTensorRTProviderOptionsV2 *trt, Names keys,
                                         Names values, size_t count) {
  return pairs_set_all((OrtKeyValuePairs *)trt, keys, values, count);
}
OrtStatus *GetTensorRTProviderOptionsAsString(const OrtTensorRTProviderOptionsV2 *trt,
                                              OrtAllocator *allocator, char **text) {
  return format_pairs(trt, allocator, text);
}
OrtStatus *
SessionOptionsAppendExecutionProvider_TensorRT_V2(OrtSessionOptions *options,
                                                  const OrtTensorRTProviderOptionsV2 *trt) {
  return append_pairs(options, "Tensorrt" SUFFIX, trt);
}
void ReleaseTensorRTProviderOptions(OrtTensorRTProviderOptionsV2 *trt) {
  ReleaseKeyValuePairs((OrtKeyValuePairs *)trt);
}

// ---- ROCm's are the plain struct

OrtStatus *CreateROCMProviderOptions(OrtROCMProviderOptions **rocm) {
  TRY(allocated(*rocm = calloc(1, sizeof **rocm)));
  (*rocm)->gpu = (GpuOptions){.memory_limit = SIZE_MAX, .copies_in_default_stream = 1};
  return NULL;
}
OrtStatus *UpdateROCMProviderOptions(OrtROCMProviderOptions *rocm, Names keys, Names values,
                                     size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (!keys[i] || !values[i]) return failure(CODE_INVALID_ARGUMENT, "option %zu is NULL", i);
    const bool is_id = !strcmp(keys[i], "device_id"), is_limit = !strcmp(keys[i], "gpu_mem_limit");
    const bool is_stream = !strcmp(keys[i], "user_compute_stream");
    char *end;
    const size_t number = strtoull(values[i], &end, 10);
    if ((is_id || is_limit || is_stream) && (*end || end == values[i]))
      return failure(CODE_INVALID_ARGUMENT, "%s is \"%s\", but must be a number", keys[i],
                     values[i]);
    if (is_id) rocm->gpu.device_id = (int)number;
    if (is_limit) rocm->gpu.memory_limit = number;
    if (is_stream) { // Among keys, the address alone decides
      memcpy(&rocm->gpu.user_stream, &number, sizeof number);
      rocm->gpu.has_user_stream = number != 0;
    }
    TRY(refuse_member(keys[i], strstr(keys[i], "gpu_external_") && number));
  }
  // The other keys are not kept, so the provider is asked now whether it knows them.
  gimbal_error *error = try_provider("ROCM" SUFFIX, keys, values, count);
  if (error && gimbal_error_code(error) == GIMBAL_INVALID_ARGUMENT) return translate(error);
  gimbal_error_free(error);
  return NULL;
}
OrtStatus *GetROCMProviderOptionsAsString(const OrtROCMProviderOptions *rocm,
                                          OrtAllocator *allocator, char **text) {
  const GpuOptions *gpu = &rocm->gpu;
  char line[128];
  snprintf(line, sizeof line, "device_id=%d;gpu_mem_limit=%zu;user_compute_stream=%" PRIuPTR,
           gpu->device_id, gpu->memory_limit,
           gpu->has_user_stream ? (uintptr_t)gpu->user_stream : 0);
  return hand_out_string(allocator, line, text);
}
void ReleaseROCMProviderOptions(OrtROCMProviderOptions *rocm) { free(rocm); }
