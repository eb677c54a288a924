// The driver for CUDA. It works in the device's primary context and on its default stream, so a
// buffer is a pointer that other libraries can use, and their work on that stream comes first.
#include <stdio.h>
#include <stdlib.h>

#include "gpu/driver.h"
#include "gpu/drivers/cuda_api.h"

struct Driver {
  CudaApi api;
  int device;
  CUcontext context;
  cublasHandle_t blas; // Made for the first product, since it takes device memory
  char architecture[48];
};

static bool check(const Driver *driver, unsigned error, const char *doing,
                  gimbal_failure *failure) {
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
                            IMPORT(api, cuStreamSynchronize)};
  return import_library("NVIDIA's driver", (const char *[]){"libcuda.so.1", NULL}, imports,
                        COUNT_OF(imports), failure);
}

static bool import_toolkit(CudaApi *api, gimbal_failure *failure) {
  const Import compiler[] = {IMPORT(api, nvrtcGetErrorString),    IMPORT(api, nvrtcCreateProgram),
                             IMPORT(api, nvrtcDestroyProgram),    IMPORT(api, nvrtcCompileProgram),
                             IMPORT(api, nvrtcGetProgramLogSize), IMPORT(api, nvrtcGetProgramLog),
                             IMPORT(api, nvrtcGetCUBINSize),      IMPORT(api, nvrtcGetCUBIN)};
  const Import blas[] = {IMPORT(api, cublasGetStatusString), IMPORT(api, cublasCreate_v2),
                         IMPORT(api, cublasSgemmStridedBatched)};
  return import_library("NVRTC 12 or 13",
                        (const char *[]){"libnvrtc.so.13", "libnvrtc.so.12", NULL}, compiler,
                        COUNT_OF(compiler), failure) &&
         import_library("cuBLAS 12 or 13",
                        (const char *[]){"libcublas.so.13", "libcublas.so.12", NULL}, blas,
                        COUNT_OF(blas), failure);
}

static bool start(Driver *driver, int id, int *units, gimbal_failure *failure) {
  CudaApi *api = &driver->api;
  if (!import_driver(api, failure)) return false;
  int count = 0, device = 0, major = 0, minor = 0;
  unsigned error = api->cuInit(0);
  if (!error) error = api->cuDeviceGetCount(&count);
  if (error == VENDOR_CUDA_ERROR_NO_DEVICE || (!error && id >= count))
    return report_no_device(failure, "CUDA", id, count);
  if (!error && !import_toolkit(api, failure)) return false;
  if (!error) error = api->cuDeviceGet(&device, id);
  const struct {
    int *value;
    unsigned name;
  } attributes[] = {{units, VENDOR_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
                    {&major, VENDOR_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
                    {&minor, VENDOR_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR}};
  for (size_t i = 0; !error && i < COUNT_OF(attributes); i++)
    error = api->cuDeviceGetAttribute(attributes[i].value, attributes[i].name, device);
  snprintf(driver->architecture, sizeof driver->architecture, "-arch=sm_%d%d", major, minor);
  driver->device = device;
  return check(driver, error, "opening the device", failure);
}

bool driver_open(int device_id, Driver **driver, DeviceTraits *traits, gimbal_failure *failure) {
  *driver = calloc(1, sizeof **driver);
  if (!*driver) return report_no_memory(failure);
  if (start(*driver, device_id, &traits->units, failure)) return true;
  free(*driver);
  return false;
}

// A context takes device memory, so merely listing the providers does not make one.
bool driver_enter(Driver *driver, gimbal_failure *failure) {
  unsigned error =
      driver->context ? 0 : driver->api.cuDevicePrimaryCtxRetain(&driver->context, driver->device);
  if (!error) error = driver->api.cuCtxPushCurrent_v2(driver->context);
  return check(driver, error, "entering its context", failure);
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
  return check(driver, error, "allocating", failure);
}

void driver_release(Driver *driver, void *buffer, bool pinned) {
  if (pinned)
    driver->api.cuMemFreeHost(buffer);
  else
    driver->api.cuMemFree_v2((CUdeviceptr)buffer);
}

// With unified addressing, the pointers tell the direction.
bool driver_copy(Driver *driver, void *target, const void *source, size_t bytes,
                 gimbal_direction direction, gimbal_failure *failure) {
  const unsigned error = driver->api.cuMemcpy((CUdeviceptr)target, (CUdeviceptr)source, bytes);
  return check(driver, error, "copying", failure) && driver_finish(driver, failure);
}

// Loads what was compiled, or else reports the log.
static bool load(Driver *driver, nvrtcProgram program, unsigned error, void **kernel,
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
    report(failure, GIMBAL_FAILED, "%s with %s: %s", api->nvrtcGetErrorString(error),
           driver->architecture, bytes);
  else if (check(driver, api->cuModuleLoadData(&module, bytes), "loading a kernel", failure))
    check(driver, api->cuModuleGetFunction(&function, module, "run"), "loading a kernel", failure);
  free(bytes);
  *kernel = function;
  return function;
}

bool driver_compile(Driver *driver, const char *source, Kernel *kernel, gimbal_failure *failure) {
  const CudaApi *api = &driver->api;
  nvrtcProgram program;
  unsigned error = api->nvrtcCreateProgram(&program, source, "kernel.cu", 0, NULL, NULL);
  if (error) return report(failure, GIMBAL_FAILED, "%s", api->nvrtcGetErrorString(error));
  error = api->nvrtcCompileProgram(program, 1, (const char *[]){driver->architecture});
  const bool loaded = load(driver, program, error, &kernel->handle, failure);
  api->nvrtcDestroyProgram(&program);
  return loaded;
}

bool driver_launch(Driver *driver, void *kernel, int groups, int threads, Arguments *arguments,
                   void *buffers[OPERAND_COUNT], gimbal_failure *failure) {
  void *parameters[1 + OPERAND_COUNT] = {arguments};
  for (int slot = 0; slot < OPERAND_COUNT; slot++)
    parameters[1 + slot] = &buffers[slot];
  const unsigned error =
      driver->api.cuLaunchKernel(kernel, groups, 1, 1, threads, 1, 1, 0, NULL, parameters, NULL);
  return check(driver, error, "launching a kernel", failure);
}

bool driver_finish(Driver *driver, gimbal_failure *failure) {
  return check(driver, driver->api.cuStreamSynchronize(NULL), "running", failure);
}

static float *floats_at(const Arguments *arguments, void *const *buffers, int slot) {
  return (float *)((char *)buffers[slot] + arguments->offsets[slot]);
}

// cuBLAS is column-major, so it is given the transposed product: right times left. Its default
// mode of arithmetic does not round to TF32.
static bool multiply(Driver *driver, const Arguments *arguments, void *const buffers[OPERAND_COUNT],
                     gimbal_failure *failure) {
  const CudaApi *api = &driver->api;
  const Product *product = &arguments->of.product;
  const bool flips_left = product->left_depth != 1, flips_right = product->right_column != 1;
  const int right_stride = product->depth == 1 ? product->columns : product->right_depth;
  const int left_stride = product->rows == 1 ? product->depth : product->left_row;
  unsigned error = driver->blas ? 0 : api->cublasCreate_v2(&driver->blas);
  if (!error)
    error = api->cublasSgemmStridedBatched(
        driver->blas, flips_right ? VENDOR_CUBLAS_OP_T : VENDOR_CUBLAS_OP_N,
        flips_left ? VENDOR_CUBLAS_OP_T : VENDOR_CUBLAS_OP_N, product->columns, product->rows,
        product->depth, &product->alpha, floats_at(arguments, buffers, SECOND),
        flips_right ? product->right_column : right_stride, product->right_batches.terms[0].stride,
        floats_at(arguments, buffers, SOURCE), flips_left ? product->left_depth : left_stride,
        product->left_batches.terms[0].stride, &product->beta,
        floats_at(arguments, buffers, TARGET), product->columns, product->rows * product->columns,
        product->batches);
  if (error == VENDOR_CUBLAS_STATUS_ALLOC_FAILED)
    return report(failure, GIMBAL_OUT_OF_MEMORY, "CUDA device memory is exhausted in cuBLAS");
  return !error || report(failure, GIMBAL_FAILED, "cuBLAS: %s", api->cublasGetStatusString(error));
}

Multiply *const driver_multiply = multiply;
