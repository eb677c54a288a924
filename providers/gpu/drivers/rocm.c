// The driver for ROCm, on the device's default stream or the caller's. A buffer is a HIP pointer.
//
// It has never run on an AMD GPU: docs/providers.md says what has been checked.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/driver.h"
#include "gpu/drivers/rocm_api.h"

struct Driver {
  RocmApi api;
  int device;
  char target[320]; // The option that tells hipRTC the device's instruction set
};

// What differs among HIP's major versions.
typedef struct {
  const char *runtime, *compiler;
  const char *get_properties; // The name of hipGetDeviceProperties
  size_t name_offset;         // Of gcnArchName in hipDeviceProp_t
} Release;

static const Release releases[] = {
    {"libamdhip64.so.5", "libamdhip64.so.5", "hipGetDeviceProperties", 396},
    {"libamdhip64.so.6", "libhiprtc.so.6", "hipGetDevicePropertiesR0600", 1160},
    {"libamdhip64.so.7", "libhiprtc.so.7", "hipGetDevicePropertiesR0600", 1160}};

struct Stream {
  Driver *driver;
  hipStream_t handle;
};

// The thread's own device is put back on leaving.
static _Thread_local int depth, previous_device;

// From HIP 7 on, an error stays the thread's last until it is fetched. PyTorch, which fetches it
// after each launch, would take it for its own.
static unsigned consume(const Driver *driver, unsigned error) {
  if (error) driver->api.hipGetLastError();
  return error;
}

static bool check(const Driver *driver, unsigned error, const char *doing,
                  gimbal_failure *failure) {
  if (consume(driver, error) == VENDOR_hipErrorOutOfMemory)
    return report(failure, GIMBAL_OUT_OF_MEMORY, "ROCm device memory is exhausted while %s", doing);
  return !error || report(failure, GIMBAL_FAILED, "HIP error %u while %s: %s", error, doing,
                          driver->api.hipGetErrorString(error));
}

static bool import_runtime(RocmApi *api, gimbal_failure *failure) {
  const Import runtime[] = {IMPORT(api, hipGetErrorString),
                            IMPORT(api, hipGetLastError),
                            IMPORT(api, hipRuntimeGetVersion),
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
  const char *const files[] = {releases[2].runtime, releases[1].runtime, releases[0].runtime, NULL};
  return import_library("HIP 5, 6 or 7", files, runtime, COUNT_OF(runtime), failure);
}

// A runtime may not load the code of another release's compiler.
static bool import_release(RocmApi *api, const Release *release, gimbal_failure *failure) {
  const Import properties = {release->get_properties, &api->hipGetDeviceProperties};
  const Import compiler[] = {
      IMPORT(api, hiprtcGetErrorString),    IMPORT(api, hiprtcCreateProgram),
      IMPORT(api, hiprtcDestroyProgram),    IMPORT(api, hiprtcCompileProgram),
      IMPORT(api, hiprtcGetProgramLogSize), IMPORT(api, hiprtcGetProgramLog),
      IMPORT(api, hiprtcGetCodeSize),       IMPORT(api, hiprtcGetCode)};
  return import_library("HIP", (const char *[]){release->runtime, NULL}, &properties, 1, failure) &&
         import_library("hipRTC", (const char *[]){release->compiler, NULL}, compiler,
                        COUNT_OF(compiler), failure);
}

// Left to find the target, hipRTC would load libamdhip64.so, which only a development package has.
static bool find_target(Driver *driver, const Release *release, gimbal_failure *failure) {
  _Alignas(max_align_t) char properties[4096] = ""; // The struct has 1,472 bytes in HIP 6
  const unsigned error = driver->api.hipGetDeviceProperties((void *)properties, driver->device);
  snprintf(driver->target, sizeof driver->target, "--gpu-architecture=%.256s",
           properties + release->name_offset);
  return check(driver, error, "describing the device", failure);
}

static bool start(Driver *driver, int *units, gimbal_failure *failure) {
  const RocmApi *api = &driver->api;
  int count = 0, version = 0;
  // Without access to the kernel's driver, the error differs among releases.
  if (consume(driver, api->hipGetDeviceCount(&count))) count = 0;
  if (driver->device >= count) return report_no_device(failure, "ROCm", driver->device, count);
  unsigned error = api->hipRuntimeGetVersion(&version);
  if (!error)
    error = api->hipDeviceGetAttribute(units, VENDOR_hipDeviceAttributeMultiprocessorCount,
                                       driver->device);
  const Release *release = &releases[(version >= 60000000) + (version >= 70000000)];
  return check(driver, error, "describing the device", failure) &&
         import_release(&driver->api, release, failure) && find_target(driver, release, failure);
}

bool driver_open(int device_id, Driver **driver, DeviceTraits *traits, gimbal_failure *failure) {
  *driver = calloc(1, sizeof **driver);
  if (!*driver) return report_no_memory(failure);
  (*driver)->device = device_id;
  if (import_runtime(&(*driver)->api, failure) && start(*driver, &traits->units, failure))
    return true;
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
  if (consume(driver, error) == VENDOR_hipErrorOutOfMemory)
    return report_exhausted(failure, "ROCm", bytes, pinned);
  return check(driver, error, "allocating", failure);
}

void driver_release(Driver *driver, void *buffer, bool pinned) {
  consume(driver, (pinned ? driver->api.hipHostFree : driver->api.hipFree)(buffer));
}

bool driver_synchronize(Driver *driver, gimbal_failure *failure) {
  return check(driver, driver->api.hipDeviceSynchronize(), "waiting for the device", failure);
}

// Loads what was compiled, or else reports the log.
static bool load(Driver *driver, hiprtcProgram program, unsigned error, Kernel *kernel,
                 gimbal_failure *failure) {
  const RocmApi *api = &driver->api;
  size_t size = 0;
  (error ? api->hiprtcGetProgramLogSize : api->hiprtcGetCodeSize)(program, &size);
  char *bytes = calloc(size + 1, 1);
  if (!bytes) return report_no_memory(failure);
  (error ? api->hiprtcGetProgramLog : api->hiprtcGetCode)(program, bytes);
  hipModule_t module = NULL;
  hipFunction_t function = NULL;
  if (error)
    report(failure, GIMBAL_FAILED, "%s: %s", api->hiprtcGetErrorString(error), bytes);
  else if (check(driver, api->hipModuleLoadData(&module, bytes), "loading a kernel", failure))
    check(driver, api->hipModuleGetFunction(&function, module, kernel->name), "loading a kernel",
          failure);
  if (!module) free(bytes); // HIP makes no copy of a module's code, and a module lasts for good
  kernel->handle = function;
  return function;
}

bool driver_compile(Driver *driver, const char *source, Kernel *kernel, gimbal_failure *failure) {
  const RocmApi *api = &driver->api;
  hiprtcProgram program;
  const unsigned error = api->hiprtcCreateProgram(&program, source, "kernel.hip", 0, NULL, NULL);
  if (error) return report(failure, GIMBAL_FAILED, "%s", api->hiprtcGetErrorString(error));
  const char *options[] = {driver->target};
  const bool loaded =
      load(driver, program, api->hiprtcCompileProgram(program, 1, options), kernel, failure);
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
  if ((uint64_t)groups * threads > UINT32_MAX)
    return report(failure, GIMBAL_UNSUPPORTED, "HIP cannot launch 2^32 threads or more");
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
