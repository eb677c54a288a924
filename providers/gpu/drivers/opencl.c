// The driver for OpenCL. A buffer is a cl_mem.
#include <stdlib.h>
#include <string.h>

#include "gpu/driver.h"
#include "gpu/drivers/opencl_api.h"

// Pinned memory is a mapped buffer, which keeps its own handle in a header.
enum { MOST_PLATFORMS = 16, MOST_DEVICES = 64, PINNED_HEADER = 256 };

struct Driver {
  OpenclApi api;
  cl_device_id device;
  cl_context context;
  cl_command_queue queue;
  bool rounds_correctly;
};

// A kernel holds its arguments, so there is only one stream, the driver's.
struct Stream {
  Driver driver;
};

static bool check(int error, const char *doing, gimbal_failure *failure) {
  if (error == VENDOR_CL_MEM_OBJECT_ALLOCATION_FAILURE)
    return report(failure, GIMBAL_OUT_OF_MEMORY, "OpenCL device memory is exhausted while %s",
                  doing);
  return !error || report(failure, GIMBAL_FAILED, "OpenCL error %d while %s", error, doing);
}

static bool import(OpenclApi *api, gimbal_failure *failure) {
  const Import imports[] = {
      IMPORT(api, clGetPlatformIDs),         IMPORT(api, clGetDeviceIDs),
      IMPORT(api, clGetDeviceInfo),          IMPORT(api, clCreateContext),
      IMPORT(api, clReleaseContext),         IMPORT(api, clCreateCommandQueue),
      IMPORT(api, clCreateBuffer),           IMPORT(api, clReleaseMemObject),
      IMPORT(api, clEnqueueMapBuffer),       IMPORT(api, clEnqueueUnmapMemObject),
      IMPORT(api, clEnqueueReadBuffer),      IMPORT(api, clEnqueueWriteBuffer),
      IMPORT(api, clEnqueueCopyBuffer),      IMPORT(api, clCreateProgramWithSource),
      IMPORT(api, clBuildProgram),           IMPORT(api, clGetProgramBuildInfo),
      IMPORT(api, clReleaseProgram),         IMPORT(api, clCreateKernel),
      IMPORT(api, clGetKernelWorkGroupInfo), IMPORT(api, clSetKernelArg),
      IMPORT(api, clEnqueueNDRangeKernel),   IMPORT(api, clFinish)};
  return import_library("the OpenCL loader", (const char *[]){"libOpenCL.so.1", NULL}, imports,
                        COUNT_OF(imports), failure);
}

// Devices are numbered across platforms, GPUs first. Having none of a kind is an error in OpenCL.
static bool find_device(Driver *driver, int id, DeviceTraits *traits, gimbal_failure *failure) {
  static const uint64_t kinds[] = {VENDOR_CL_DEVICE_TYPE_GPU, VENDOR_CL_DEVICE_TYPE_ACCELERATOR,
                                   VENDOR_CL_DEVICE_TYPE_CPU};
  cl_platform_id platforms[MOST_PLATFORMS];
  cl_device_id devices[MOST_DEVICES];
  unsigned platform_count, count;
  if (driver->api.clGetPlatformIDs(MOST_PLATFORMS, platforms, &platform_count)) platform_count = 0;
  int seen = 0;
  for (size_t kind = 0; kind < COUNT_OF(kinds); kind++)
    for (unsigned i = 0; i < platform_count && i < MOST_PLATFORMS; i++) {
      if (driver->api.clGetDeviceIDs(platforms[i], kinds[kind], MOST_DEVICES, devices, &count))
        continue;
      for (unsigned k = 0; k < count && k < MOST_DEVICES; k++) {
        if (seen++ != id) continue;
        driver->device = devices[k];
        traits->is_cpu = kinds[kind] == VENDOR_CL_DEVICE_TYPE_CPU;
      }
    }
  return driver->device || report_no_device(failure, "OpenCL", id, seen);
}

static bool start(Driver *driver, DeviceTraits *traits, gimbal_failure *failure) {
  const OpenclApi *api = &driver->api;
  uint64_t arithmetic = 0;
  int error = api->clGetDeviceInfo(driver->device, VENDOR_CL_DEVICE_MAX_COMPUTE_UNITS,
                                   sizeof traits->units, &traits->units, NULL);
  if (!error)
    error = api->clGetDeviceInfo(driver->device, VENDOR_CL_DEVICE_SINGLE_FP_CONFIG,
                                 sizeof arithmetic, &arithmetic, NULL);
  driver->rounds_correctly = arithmetic & VENDOR_CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
  if (!error) driver->context = api->clCreateContext(NULL, 1, &driver->device, NULL, NULL, &error);
  if (!error) driver->queue = api->clCreateCommandQueue(driver->context, driver->device, 0, &error);
  if (error && driver->context) api->clReleaseContext(driver->context);
  return check(error, "opening the device", failure);
}

bool driver_open(int device_id, Driver **driver, DeviceTraits *traits, gimbal_failure *failure) {
  *driver = calloc(1, sizeof(Stream));
  traits->has_handles = true;
  if (!*driver) return report_no_memory(failure);
  if (import(&(*driver)->api, failure) && find_device(*driver, device_id, traits, failure) &&
      start(*driver, traits, failure))
    return true;
  free(*driver);
  return false;
}

bool driver_accept(Driver *driver, Settings *settings, gimbal_failure *failure) {
  return !(settings->stream || settings->is_fast) ||
         report(failure, GIMBAL_UNSUPPORTED, "%s is not supported; leave it unset",
                settings->stream ? "user_compute_stream" : "fast_path");
}

bool driver_enter(Driver *driver, gimbal_failure *failure) { return true; }
void driver_leave(Driver *driver) {}

bool driver_allocate(Driver *driver, size_t bytes, bool pinned, void **buffer,
                     gimbal_failure *failure) {
  const OpenclApi *api = &driver->api;
  const size_t size = bytes + (pinned ? PINNED_HEADER : 0);
  const uint64_t flags = VENDOR_CL_MEM_READ_WRITE | (pinned ? VENDOR_CL_MEM_ALLOC_HOST_PTR : 0);
  int error;
  cl_mem memory = api->clCreateBuffer(driver->context, flags, size, NULL, &error);
  *buffer = memory;
  if (!error && pinned) {
    char *mapped = api->clEnqueueMapBuffer(driver->queue, memory, true,
                                           VENDOR_CL_MAP_READ | VENDOR_CL_MAP_WRITE, 0, size, 0,
                                           NULL, NULL, &error);
    *buffer = error ? NULL : mapped + PINNED_HEADER;
    if (error)
      api->clReleaseMemObject(memory);
    else
      memcpy(mapped, &memory, sizeof memory);
  }
  if (error == VENDOR_CL_MEM_OBJECT_ALLOCATION_FAILURE || error == VENDOR_CL_OUT_OF_HOST_MEMORY ||
      error == VENDOR_CL_INVALID_BUFFER_SIZE)
    return report_exhausted(failure, "OpenCL", bytes, pinned);
  return check(error, "allocating", failure);
}

void driver_release(Driver *driver, void *buffer, bool pinned) {
  cl_mem memory = buffer;
  if (pinned) {
    char *mapped = (char *)buffer - PINNED_HEADER;
    memcpy(&memory, mapped, sizeof memory);
    driver->api.clEnqueueUnmapMemObject(driver->queue, memory, mapped, 0, NULL, NULL);
    driver->api.clFinish(driver->queue);
  }
  driver->api.clReleaseMemObject(memory);
}

bool driver_synchronize(Driver *driver, gimbal_failure *failure) {
  return check(driver->api.clFinish(driver->queue), "running", failure);
}

static void report_build(Driver *driver, cl_program program, int error, gimbal_failure *failure) {
  size_t size = 0;
  driver->api.clGetProgramBuildInfo(program, driver->device, VENDOR_CL_PROGRAM_BUILD_LOG, 0, NULL,
                                    &size);
  char *log = calloc(size + 1, 1);
  if (log)
    driver->api.clGetProgramBuildInfo(program, driver->device, VENDOR_CL_PROGRAM_BUILD_LOG, size,
                                      log, NULL);
  report(failure, GIMBAL_FAILED, "OpenCL error %d while compiling a kernel: %s", error,
         log ? log : "");
  free(log);
}

bool driver_compile(Driver *driver, const char *source, Kernel *kernel, gimbal_failure *failure) {
  const OpenclApi *api = &driver->api;
  int error;
  cl_program program = api->clCreateProgramWithSource(driver->context, 1, &source, NULL, &error);
  if (error) return check(error, "compiling a kernel", failure);
  const char *options =
      driver->rounds_correctly ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w";
  error = api->clBuildProgram(program, 1, &driver->device, options, NULL, NULL);
  if (!error) kernel->handle = api->clCreateKernel(program, kernel->name, &error);
  size_t threads = THREADS;
  if (!error)
    error = api->clGetKernelWorkGroupInfo(kernel->handle, driver->device,
                                          VENDOR_CL_KERNEL_WORK_GROUP_SIZE, sizeof threads,
                                          &threads, NULL);
  if (threads < THREADS) kernel->most_threads = (int)threads;
  if (error) report_build(driver, program, error, failure);
  api->clReleaseProgram(program);
  return !error;
}

bool stream_open(Driver *driver, const Settings *settings, Stream **stream,
                 gimbal_failure *failure) {
  *stream = (Stream *)driver;
  return true;
}

void stream_close(Stream *stream) {}

bool stream_copy(Stream *stream, Address target, Address source, size_t bytes,
                 gimbal_direction direction, gimbal_failure *failure) {
  const OpenclApi *api = &stream->driver.api;
  cl_command_queue queue = stream->driver.queue;
  int error;
  if (direction == GIMBAL_TO_DEVICE)
    error = api->clEnqueueWriteBuffer(queue, target.buffer, false, target.offset, bytes,
                                      pointer_to(source), 0, NULL, NULL);
  else if (direction == GIMBAL_TO_HOST)
    error = api->clEnqueueReadBuffer(queue, source.buffer, false, source.offset, bytes,
                                     pointer_to(target), 0, NULL, NULL);
  else
    error = api->clEnqueueCopyBuffer(queue, source.buffer, target.buffer, source.offset,
                                     target.offset, bytes, 0, NULL, NULL);
  return check(error, "copying", failure);
}

bool stream_launch(Stream *stream, void *kernel, int groups, int threads, Arguments *arguments,
                   void *buffers[OPERAND_COUNT], gimbal_failure *failure) {
  const Driver *driver = &stream->driver;
  const OpenclApi *api = &driver->api;
  int error = api->clSetKernelArg(kernel, 0, sizeof *arguments, arguments);
  for (int slot = 0; !error && slot < OPERAND_COUNT; slot++)
    error = api->clSetKernelArg(kernel, 1 + slot, sizeof(cl_mem), &buffers[slot]);
  const size_t local = threads, global = groups * local;
  if (!error)
    error =
        api->clEnqueueNDRangeKernel(driver->queue, kernel, 1, NULL, &global, &local, 0, NULL, NULL);
  return check(error, "launching a kernel", failure);
}

bool stream_finish(Stream *stream, gimbal_failure *failure) {
  return driver_synchronize(&stream->driver, failure);
}
