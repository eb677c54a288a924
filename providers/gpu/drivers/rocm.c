// The driver for ROCm, on the device's default stream or the caller's. A buffer is a HIP pointer.
//
// It has never run on an AMD GPU: docs/providers.md says what has been checked.
#include <stdlib.h>
#include <string.h>

#include "gpu/driver.h"
#include "gpu/drivers/rocm_api.h"

struct Driver {
  RocmApi api;
  int device;
};

struct Stream {
  Driver *driver;
  hipStream_t handle;
};

// The thread's own device is put back on leaving.
static _Thread_local int depth, previous_device;

static bool check(const Driver *driver, unsigned error, const char *doing,
                  gimbal_failure *failure) {
  if (error == VENDOR_hipErrorOutOfMemory)
    return report(failure, GIMBAL_OUT_OF_MEMORY, "ROCm device memory is exhausted while %s", doing);
  return !error || report(failure, GIMBAL_FAILED, "HIP error %u while %s: %s", error, doing,
                          driver->api.hipGetErrorString(error));
}

static bool import(RocmApi *api, gimbal_failure *failure) {
  const Import runtime[] = {IMPORT(api, hipGetErrorString),
                            IMPORT(api, hipGetDeviceCount),
                            IMPORT(api, hipDeviceGetAttribute),
                            IMPORT(api, hipGetDevice),
                            IMPORT(api, hipSetDevice),
                            IMPORT(api, hipMalloc),
                            IMPORT(api, hipFree),
                            IMPORT(api, hipHostMalloc),
                            IMPORT(api, hipHostFree),
                            IMPORT(api, hipMemcpyAsync),
                            IMPORT(api, hipDeviceSynchronize),
                            IMPORT(api, hipModuleLoadData),
                            IMPORT(api, hipModuleGetFunction),
                            IMPORT(api, hipModuleLaunchKernel),
                            IMPORT(api, hipStreamSynchronize)};
  const Import compiler[] = {
      IMPORT(api, hiprtcGetErrorString),    IMPORT(api, hiprtcCreateProgram),
      IMPORT(api, hiprtcDestroyProgram),    IMPORT(api, hiprtcCompileProgram),
      IMPORT(api, hiprtcGetProgramLogSize), IMPORT(api, hiprtcGetProgramLog),
      IMPORT(api, hiprtcGetCodeSize),       IMPORT(api, hiprtcGetCode)};
  // In ROCm 5, hipRTC is part of the runtime.
  return import_library(
             "HIP 5, 6 or 7",
             (const char *[]){"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", NULL},
             runtime, COUNT_OF(runtime), failure) &&
         import_library(
             "hipRTC",
             (const char *[]){"libhiprtc.so.7", "libhiprtc.so.6", "libamdhip64.so.5", NULL},
             compiler, COUNT_OF(compiler), failure);
}

static bool start(Driver *driver, int *units, gimbal_failure *failure) {
  int count = 0;
  unsigned error = driver->api.hipGetDeviceCount(&count);
  if (error == VENDOR_hipErrorNoDevice || (!error && driver->device >= count))
    return report_no_device(failure, "ROCm", driver->device, count);
  if (!error)
    error = driver->api.hipDeviceGetAttribute(units, VENDOR_hipDeviceAttributeMultiprocessorCount,
                                              driver->device);
  return check(driver, error, "looking for a ROCm device", failure);
}

bool driver_open(int device_id, Driver **driver, DeviceTraits *traits, gimbal_failure *failure) {
  *driver = calloc(1, sizeof **driver);
  if (!*driver) return report_no_memory(failure);
  (*driver)->device = device_id;
  if (import(&(*driver)->api, failure) && start(*driver, &traits->units, failure)) return true;
  free(*driver);
  return false;
}

bool driver_accept(Driver *driver, Settings *settings, gimbal_failure *failure) {
  return !settings->is_fast ||
         report(failure, GIMBAL_UNSUPPORTED, "fast_path is not supported; leave it unset");
}

bool driver_enter(Driver *driver, gimbal_failure *failure) {
  unsigned error = depth ? 0 : driver->api.hipGetDevice(&previous_device);
  if (!error) error = driver->api.hipSetDevice(driver->device);
  depth += !error;
  return check(driver, error, "choosing the device", failure);
}

void driver_leave(Driver *driver) {
  if (!--depth) driver->api.hipSetDevice(previous_device);
}

bool driver_allocate(Driver *driver, size_t bytes, bool pinned, void **buffer,
                     gimbal_failure *failure) {
  const unsigned error = pinned
                             ? driver->api.hipHostMalloc(buffer, bytes, VENDOR_hipHostMallocDefault)
                             : driver->api.hipMalloc(buffer, bytes);
  if (error) *buffer = NULL;
  if (error == VENDOR_hipErrorOutOfMemory) return report_exhausted(failure, "ROCm", bytes, pinned);
  return check(driver, error, "allocating", failure);
}

void driver_release(Driver *driver, void *buffer, bool pinned) {
  (pinned ? driver->api.hipHostFree : driver->api.hipFree)(buffer);
}

bool driver_synchronize(Driver *driver, gimbal_failure *failure) {
  return check(driver, driver->api.hipDeviceSynchronize(), "waiting for the device", failure);
}

// Loads what was compiled, or else reports the log.
static bool load(Driver *driver, hiprtcProgram program, unsigned error, void **kernel,
                 gimbal_failure *failure) {
  const RocmApi *api = &driver->api;
  size_t size = 0;
  (error ? api->hiprtcGetProgramLogSize : api->hiprtcGetCodeSize)(program, &size);
  char *bytes = calloc(size + 1, 1);
  if (!bytes) return report_no_memory(failure);
  (error ? api->hiprtcGetProgramLog : api->hiprtcGetCode)(program, bytes);
  hipModule_t module;
  hipFunction_t function = NULL;
  if (error)
    report(failure, GIMBAL_FAILED, "%s: %s", api->hiprtcGetErrorString(error), bytes);
  else if (check(driver, api->hipModuleLoadData(&module, bytes), "loading a kernel", failure))
    check(driver, api->hipModuleGetFunction(&function, module, "run"), "loading a kernel", failure);
  free(bytes);
  *kernel = function;
  return function;
}

// Without options, hipRTC compiles for the thread's device.
bool driver_compile(Driver *driver, const char *source, Kernel *kernel, gimbal_failure *failure) {
  const RocmApi *api = &driver->api;
  hiprtcProgram program;
  const unsigned error = api->hiprtcCreateProgram(&program, source, "kernel.hip", 0, NULL, NULL);
  if (error) return report(failure, GIMBAL_FAILED, "%s", api->hiprtcGetErrorString(error));
  const bool loaded =
      load(driver, program, api->hiprtcCompileProgram(program, 0, NULL), &kernel->handle, failure);
  api->hiprtcDestroyProgram(&program);
  return loaded;
}

bool stream_open(Driver *driver, const Settings *settings, Stream **stream,
                 gimbal_failure *failure) {
  *stream = malloc(sizeof **stream);
  if (!*stream) return report_no_memory(failure);
  **stream = (Stream){driver, settings->stream};
  return true;
}

void stream_close(Stream *stream) { free(stream); }

bool stream_copy(Stream *stream, Address target, Address source, size_t bytes,
                 gimbal_direction direction, gimbal_failure *failure) {
  const unsigned error = stream->driver->api.hipMemcpyAsync(
      pointer_to(target), pointer_to(source), bytes, VENDOR_hipMemcpyDefault, stream->handle);
  return check(stream->driver, error, "copying", failure);
}

// The parameters go as one block, which is the only way that HIP's header promises.
bool stream_launch(Stream *stream, void *kernel, int groups, int threads, Arguments *arguments,
                   void *buffers[OPERAND_COUNT], gimbal_failure *failure) {
  const Driver *driver = stream->driver;
  struct {
    Arguments arguments;
    void *buffers[OPERAND_COUNT];
  } block = {*arguments};
  memcpy(block.buffers, buffers, sizeof block.buffers);
  size_t size = sizeof block;
  void *extra[] = {VENDOR_HIP_LAUNCH_PARAM_BUFFER_POINTER, &block,
                   VENDOR_HIP_LAUNCH_PARAM_BUFFER_SIZE, &size, VENDOR_HIP_LAUNCH_PARAM_END};
  const unsigned error = driver->api.hipModuleLaunchKernel(kernel, groups, 1, 1, threads, 1, 1, 0,
                                                           stream->handle, NULL, extra);
  return check(driver, error, "launching a kernel", failure);
}

bool stream_finish(Stream *stream, gimbal_failure *failure) {
  const Driver *driver = stream->driver;
  return check(driver, driver->api.hipStreamSynchronize(stream->handle), "running", failure);
}
