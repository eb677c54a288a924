// Compiling kernels with NVRTC.
#include <stdio.h>
#include <stdlib.h>

#include "gpu/cuda/cuda.h"

static bool import_compiler(CudaApi *api, const char *file, gimbal_failure *failure) {
  const Import imports[] = {IMPORT(api, nvrtcGetErrorString),
                            IMPORT(api, nvrtcVersion),
                            IMPORT(api, nvrtcGetNumSupportedArchs),
                            IMPORT(api, nvrtcGetSupportedArchs),
                            IMPORT(api, nvrtcCreateProgram),
                            IMPORT(api, nvrtcDestroyProgram),
                            IMPORT(api, nvrtcCompileProgram),
                            IMPORT(api, nvrtcGetProgramLogSize),
                            IMPORT(api, nvrtcGetProgramLog),
                            IMPORT(api, nvrtcGetCUBINSize),
                            IMPORT(api, nvrtcGetCUBIN)};
  return import_library("NVRTC 12 or 13", (const char *[]){file, NULL}, imports, COUNT_OF(imports),
                        failure);
}

// A driver cannot load what a later major version has compiled.
static bool suits_device(const Driver *driver, gimbal_failure *failure) {
  int major = 0, minor = 0, count = 0;
  driver->api.nvrtcVersion(&major, &minor);
  if (major > driver->version / 1000)
    return report(failure, GIMBAL_UNSUPPORTED,
                  "NVRTC %d.%d is too new for NVIDIA's driver, which serves CUDA %d.%d", major,
                  minor, driver->version / 1000, driver->version % 1000 / 10);
  driver->api.nvrtcGetNumSupportedArchs(&count);
  int *known = calloc(count + 1, sizeof *known);
  if (!known) return report_no_memory(failure);
  driver->api.nvrtcGetSupportedArchs(known);
  int index = 0;
  while (index < count && known[index] != driver->architecture)
    index++;
  if (index == count)
    report(failure, GIMBAL_UNSUPPORTED,
           "NVRTC %d.%d cannot compile for this GPU, which is sm_%d; install %s one", major, minor,
           driver->architecture, driver->architecture < known[0] ? "an earlier" : "a later");
  free(known);
  return index < count;
}

// What is wrong with the first that is there says more than that the other is missing.
bool nvrtc_import(Driver *driver, gimbal_failure *failure) {
  gimbal_failure second;
  const bool has_13 = import_compiler(&driver->api, "libnvrtc.so.13", failure);
  if (has_13 && suits_device(driver, failure)) return true;
  return import_compiler(&driver->api, "libnvrtc.so.12", &second) &&
         suits_device(driver, has_13 ? &second : failure);
}

// Loads what was compiled, or else reports the log.
static bool load(Driver *driver, nvrtcProgram program, unsigned error, Kernel *kernel,
                 gimbal_failure *failure) {
  const CudaApi *api = &driver->api;
  size_t size = 0;
  (error ? api->nvrtcGetProgramLogSize : api->nvrtcGetCUBINSize)(program, &size);
  char *bytes = calloc(size + 1, 1);
  if (!bytes) return report_no_memory(failure);
  (error ? api->nvrtcGetProgramLog : api->nvrtcGetCUBIN)(program, bytes);
  CUmodule module;
  CUfunction function = NULL;
  if (error)
    report(failure, GIMBAL_FAILED, "%s for sm_%d: %s", api->nvrtcGetErrorString(error),
           driver->architecture, bytes);
  else if (cuda_check(driver, api->cuModuleLoadData(&module, bytes), "loading a kernel", failure))
    cuda_check(driver, api->cuModuleGetFunction(&function, module, kernel->name),
               "loading a kernel", failure);
  free(bytes);
  kernel->handle = function;
  return function;
}

bool driver_compile(Driver *driver, const char *source, Kernel *kernel, gimbal_failure *failure) {
  const CudaApi *api = &driver->api;
  nvrtcProgram program;
  unsigned error = api->nvrtcCreateProgram(&program, source, "kernel.cu", 0, NULL, NULL);
  if (error) return report(failure, GIMBAL_FAILED, "%s", api->nvrtcGetErrorString(error));
  char target[32];
  snprintf(target, sizeof target, "-arch=sm_%d", driver->architecture);
  error = api->nvrtcCompileProgram(program, 1, (const char *[]){target});
  const bool loaded = load(driver, program, error, kernel, failure);
  api->nvrtcDestroyProgram(&program);
  return loaded;
}
