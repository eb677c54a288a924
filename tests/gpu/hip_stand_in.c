// Stands in for HIP and hipRTC, with the types of the installed headers. It checks what the ROCm
// driver passes, and computes nothing. Its one device has no room for 2^28 bytes or more at once.
#define __HIP_PLATFORM_AMD__ // NOLINT(bugprone-reserved-identifier)
#include <assert.h>
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>
#include <stdlib.h>
#include <string.h>

#define TARGET "gfx90a:sramecc+:xnack-"
static const char CODE[] = "A code object, which a module goes on reading";

int stand_in_launches;
static _Thread_local hipError_t last_error; // It stays until it is fetched, as in HIP 7

static hipError_t store(int *place, int value) {
  *place = value;
  return hipSuccess;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
const char *hipGetErrorString(hipError_t error) { return "an error"; }
hipError_t hipRuntimeGetVersion(int *version) { return store(version, HIP_VERSION); }
hipError_t hipGetDeviceCount(int *count) { return store(count, 1); }
hipError_t hipGetDevice(int *device) { return store(device, 0); }
hipError_t hipSetDevice(int device) { return hipSuccess; }
hipError_t hipDeviceSynchronize(void) { return hipSuccess; }
hipError_t hipStreamSynchronize(hipStream_t stream) { return hipSuccess; }

hipError_t hipGetLastError(void) {
  const hipError_t error = last_error;
  last_error = hipSuccess;
  return error;
}

hipError_t hipDeviceGetAttribute(int *value, hipDeviceAttribute_t attribute, int device) {
  assert(attribute == hipDeviceAttributeMultiprocessorCount);
  return store(value, 104);
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device) {
  *properties = (hipDeviceProp_t){.name = "Stand-in", .gcnArchName = TARGET};
  return hipSuccess;
}

hipError_t hipMalloc(void **memory, size_t size) {
  if (size >> 28) return last_error = hipErrorOutOfMemory;
  *memory = calloc(size, 1);
  return hipSuccess;
}

hipError_t hipFree(void *memory) {
  free(memory);
  return hipSuccess;
}

hipError_t hipHostMalloc(void **memory, size_t size, unsigned flags) {
  return hipMalloc(memory, size);
}

hipError_t hipHostFree(void *memory) { return hipFree(memory); }

hipError_t hipMemcpyAsync(void *target, const void *source, size_t size, hipMemcpyKind kind,
                          hipStream_t stream) {
  memcpy(target, source, size);
  return hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
  *module = (hipModule_t)image;
  return hipSuccess;
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
  *function = (hipFunction_t)module;
  return hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned groups, unsigned groups_y,
                                 unsigned groups_z, unsigned threads, unsigned threads_y,
                                 unsigned threads_z, unsigned shared_bytes, hipStream_t stream,
                                 void **parameters, void **extra) {
  assert(!strcmp((const char *)function, CODE));
  assert(groups && threads && !parameters);
  assert(extra[0] == HIP_LAUNCH_PARAM_BUFFER_POINTER && extra[2] == HIP_LAUNCH_PARAM_BUFFER_SIZE &&
         extra[4] == HIP_LAUNCH_PARAM_END);
  stand_in_launches++;
  return hipSuccess;
}

const char *hiprtcGetErrorString(hiprtcResult result) { return "an error"; }
hiprtcResult hiprtcDestroyProgram(hiprtcProgram *program) { return HIPRTC_SUCCESS; }
hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram program, size_t *size) { abort(); }
hiprtcResult hiprtcGetProgramLog(hiprtcProgram program, char *log) { abort(); }

hiprtcResult hiprtcCreateProgram(hiprtcProgram *program, const char *source, const char *name,
                                 int header_count, const char **headers, const char **names) {
  *program = NULL;
  return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int count, const char **options) {
  assert(count == 1 && !strcmp(options[0], "--gpu-architecture=" TARGET));
  return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, size_t *size) {
  *size = sizeof CODE;
  return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcGetCode(hiprtcProgram program, char *code) {
  memcpy(code, CODE, sizeof CODE);
  return HIPRTC_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
