// The driver for CUDA. It works in the device's primary context, so a buffer is a pointer that
// other libraries can use.
#include <stdlib.h>

#include "gpu/cuda/cuda.h"

bool cuda_check(const Driver *driver, unsigned error, const char *doing, gimbal_failure *failure) {
  if (!error) return true;
  if (error == VENDOR_CUDA_ERROR_OUT_OF_MEMORY)
    return report(failure, GIMBAL_OUT_OF_MEMORY, "CUDA device memory is exhausted while %s", doing);
  const char *text = NULL;
  driver->api.cuGetErrorString(error, &text);
  return report(failure, GIMBAL_FAILED, "CUDA error %u while %s: %s", error, doing,
                text ? text : "unknown");
}

static bool import_driver(CudaApi *api, gimbal_failure *failure) {
  const Import imports[] = {IMPORT(api, cuInit),
                            IMPORT(api, cuGetErrorString),
                            IMPORT(api, cuDeviceGetCount),
                            IMPORT(api, cuDeviceGet),
                            IMPORT(api, cuDeviceGetAttribute),
                            IMPORT(api, cuDevicePrimaryCtxRetain),
                            IMPORT(api, cuCtxPushCurrent_v2),
                            IMPORT(api, cuCtxPopCurrent_v2),
                            IMPORT(api, cuMemAlloc_v2),
                            IMPORT(api, cuMemFree_v2),
                            IMPORT(api, cuMemAllocHost_v2),
                            IMPORT(api, cuMemFreeHost),
                            IMPORT(api, cuMemcpy),
                            IMPORT(api, cuModuleLoadData),
                            IMPORT(api, cuModuleGetFunction),
                            IMPORT(api, cuLaunchKernel),
                            IMPORT(api, cuStreamSynchronize),
                            IMPORT(api, cuDriverGetVersion),
                            IMPORT(api, cuCtxSynchronize),
                            IMPORT(api, cuMemcpyAsync),
                            IMPORT(api, cuPointerGetAttribute),
                            IMPORT(api, cuStreamCreate),
                            IMPORT(api, cuStreamDestroy_v2),
                            IMPORT(api, cuStreamGetCtx),
                            IMPORT(api, cuStreamBeginCapture_v2),
                            IMPORT(api, cuStreamEndCapture),
                            IMPORT(api, cuGraphInstantiateWithFlags),
                            IMPORT(api, cuGraphLaunch),
                            IMPORT(api, cuGraphDestroy),
                            IMPORT(api, cuGraphExecDestroy)};
  return import_library("NVIDIA's driver", (const char *[]){"libcuda.so.1", NULL}, imports,
                        COUNT_OF(imports), failure);
}

static bool start(Driver *driver, int id, int *units, gimbal_failure *failure) {
  CudaApi *api = &driver->api;
  if (!import_driver(api, failure)) return false;
  int count = 0, device = 0, major = 0, minor = 0;
  unsigned error = api->cuInit(0);
  if (!error) error = api->cuDeviceGetCount(&count);
  if (error == VENDOR_CUDA_ERROR_NO_DEVICE || (!error && id >= count))
    return report_no_device(failure, "CUDA", id, count);
  if (!error) error = api->cuDriverGetVersion(&driver->version);
  if (!error) error = api->cuDeviceGet(&device, id);
  const struct {
    int *value;
    unsigned name;
  } attributes[] = {{units, VENDOR_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
                    {&major, VENDOR_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
                    {&minor, VENDOR_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR}};
  for (size_t i = 0; !error && i < COUNT_OF(attributes); i++)
    error = api->cuDeviceGetAttribute(attributes[i].value, attributes[i].name, device);
  driver->architecture = 10 * major + minor;
  driver->device = device;
  return cuda_check(driver, error, "opening the device", failure) &&
         nvrtc_import(driver, failure) && cublas_import(driver, failure);
}

bool driver_open(int device_id, Driver **driver, DeviceTraits *traits, gimbal_failure *failure) {
  *driver = calloc(1, sizeof **driver);
  if (!*driver) return report_no_memory(failure);
  if (start(*driver, device_id, &traits->units, failure)) return true;
  free(*driver);
  return false;
}

bool driver_accept(Driver *driver, Settings *settings, gimbal_failure *failure) {
  static const Vendor basic = {.plan_product = cublas_plan_product};
  static const Vendor fast = {.plan_product = cublas_lt_plan_product,
                              .plan_convolution = cudnn_plan_convolution,
                              .plan_attention = cudnn_plan_attention,
                              .begin_graph = cuda_begin_graph,
                              .end_graph = cuda_end_graph,
                              .launch_graph = cuda_launch_graph,
                              .release_graph = cuda_release_graph,
                              .is_pinned = cuda_is_pinned};
  settings->is_basic = !settings->is_fast;
  settings->vendor = settings->is_fast ? &fast : &basic;
  return !settings->is_fast ||
         (cublas_lt_import(driver, failure) && (!settings->allows_cudnn || cudnn_import(failure)));
}

// A context takes device memory, so merely listing the providers does not make one. Threads that
// ask at once get the same.
bool driver_enter(Driver *driver, gimbal_failure *failure) {
  CUcontext context = driver->context;
  unsigned error = 0;
  if (!context && !(error = driver->api.cuDevicePrimaryCtxRetain(&context, driver->device)))
    driver->context = context;
  if (!error) error = driver->api.cuCtxPushCurrent_v2(context);
  return cuda_check(driver, error, "entering its context", failure);
}

void driver_leave(Driver *driver) {
  CUcontext left;
  driver->api.cuCtxPopCurrent_v2(&left);
}

bool driver_allocate(Driver *driver, size_t bytes, bool pinned, void **buffer,
                     gimbal_failure *failure) {
  union {
    void *pointer;
    CUdeviceptr address;
  } memory = {0};
  const unsigned error = pinned ? driver->api.cuMemAllocHost_v2(&memory.pointer, bytes)
                                : driver->api.cuMemAlloc_v2(&memory.address, bytes);
  *buffer = error ? NULL : memory.pointer;
  if (error == VENDOR_CUDA_ERROR_OUT_OF_MEMORY)
    return report_exhausted(failure, "CUDA", bytes, pinned);
  return cuda_check(driver, error, "allocating", failure);
}

void driver_release(Driver *driver, void *buffer, bool pinned) {
  if (pinned)
    driver->api.cuMemFreeHost(buffer);
  else
    driver->api.cuMemFree_v2((CUdeviceptr)buffer);
}
