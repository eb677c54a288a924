// The driver's modules and launches. A "cubin" is a line from the NVRTC stand-in and then the
// source, which is also OpenCL C. PoCL builds it when it is first carried out.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "gpu/kernels/arguments.h"
#include "stand_in.h"

struct CUfunc_st {
  CUmodule module;
};

struct CUmod_st {
  CUcontext context;
  CUfunction function;
  cl_kernel kernel;
  uint64_t hash;
  char source[];
};

typedef struct {
  Work work;
  CUmodule module;
  size_t global[3], local[3];
  Arguments arguments;
  uintptr_t buffers[OPERAND_COUNT];
} Launch;

static struct {
  cl_device_id device;
  cl_context context;
  cl_command_queue queue;
} opencl;

static CUresult open_opencl(void) {
  cl_platform_id platforms[16];
  cl_uint count = 0;
  clGetPlatformIDs(COUNT_OF(platforms), platforms, &count);
  for (cl_uint i = 0; i < count && !opencl.device; i++)
    clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_CPU, 1, &opencl.device, NULL);
  REQUIRE(opencl.device, CUDA_ERROR_UNKNOWN, "the stand-in needs PoCL to run kernels");
  opencl.context = clCreateContext(NULL, 1, &opencl.device, NULL, NULL, NULL);
  opencl.queue = clCreateCommandQueueWithProperties(opencl.context, opencl.device, NULL, NULL);
  return CUDA_SUCCESS;
}

// The options are the OpenCL provider's, so that both find the kernel in PoCL's cache.
static CUresult build(CUmodule module) {
  if (!opencl.queue) TRY(open_opencl());
  const char *source = module->source, *options = "-w -cl-fp32-correctly-rounded-divide-sqrt";
  cl_program program = clCreateProgramWithSource(opencl.context, 1, &source, NULL, NULL);
  static char log[1 << 16];
  if (clBuildProgram(program, 1, &opencl.device, options, NULL, NULL))
    clGetProgramBuildInfo(program, opencl.device, CL_PROGRAM_BUILD_LOG, sizeof log, log, NULL);
  else
    clCreateKernelsInProgram(program, 1, &module->kernel, NULL);
  clReleaseProgram(program);
  REQUIRE(module->kernel, CUDA_ERROR_INVALID_IMAGE, "PoCL cannot build a kernel: %s", log);
  return CUDA_SUCCESS;
}

static CUresult run_launch(const Work *work) {
  const Launch *launch = (const Launch *)work;
  if (!launch->module->kernel) TRY(build(launch->module));
  cl_kernel kernel = launch->module->kernel;
  int error = clSetKernelArg(kernel, 0, sizeof launch->arguments, &launch->arguments);
  for (int slot = 0; !error && slot < OPERAND_COUNT; slot++)
    error = launch->buffers[slot]
                ? clSetKernelArgSVMPointer(kernel, 1 + slot, contents_at(launch->buffers[slot]))
                : clSetKernelArg(kernel, 1 + slot, sizeof(cl_mem), NULL);
  if (!error)
    error = clEnqueueNDRangeKernel(opencl.queue, kernel, 3, NULL, launch->global, launch->local, 0,
                                   NULL, NULL);
  if (!error) error = clFinish(opencl.queue);
  REQUIRE(!error, CUDA_ERROR_LAUNCH_FAILED, "OpenCL error %d in a kernel", error);
  for (int i = 0; work->ranges[i].name; i++)
    TRY(check_margin(work->ranges[i]));
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  CALL;
  TRY(require_context());
  TRY(require_no_capture());
  int architecture, version, start = 0;
  sscanf(image, "cubin for %d by %d:%n", &architecture, &version, &start);
  REQUIRE(start, CUDA_ERROR_INVALID_IMAGE, "the image is not from the NVRTC stand-in");
  REQUIRE(architecture / 10 == capability() / 10 && architecture <= capability(),
          CUDA_ERROR_NO_BINARY_FOR_GPU, "the image is for sm_%d", architecture);
  REQUIRE(version / 1000 <= driver_version() / 1000, CUDA_ERROR_INVALID_IMAGE,
          "the image is from a later major version than the driver");
  const char *source = (const char *)image + start;
  const size_t bytes = strlen(source) + 1;
  *module = new_handle("module", sizeof **module + bytes);
  (*module)->context = current_context();
  memcpy((*module)->source, source, bytes);
  for (size_t i = 0; i < bytes; i++)
    (*module)->hash = ((*module)->hash ^ (unsigned char)source[i]) * 0x100000001b3;
  note("kernel", "\"%016" PRIx64 "\"", (*module)->hash);
  note_text("source", source);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name) {
  CALL;
  TRY(require_context());
  REQUIRE_LIVE(hmod, "module", CUDA_ERROR_INVALID_HANDLE);
  char definition[128];
  snprintf(definition, sizeof definition, "#define KERNEL_NAME %s\n", name);
  REQUIRE(strstr(hmod->source, definition), CUDA_ERROR_NOT_FOUND, "there is no function %s", name);
  if (!hmod->function) hmod->function = new_handle("function", sizeof **hfunc);
  hmod->function->module = hmod;
  *hfunc = hmod->function;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra) {
  CALL;
  const int64_t grid[] = {gridDimX, gridDimY, gridDimZ}, most_grid[] = {INT32_MAX, 65535, 65535};
  const int64_t block[] = {blockDimX, blockDimY, blockDimZ}, most_block[] = {1024, 1024, 64};
  note_list("grid", grid, 3);
  note_list("block", block, 3);
  TRY(find_stream(&hStream));
  REQUIRE_LIVE(f, "function", CUDA_ERROR_INVALID_HANDLE);
  note("kernel", "\"%016" PRIx64 "\"", f->module->hash);
  REQUIRE(f->module->context == current_context(), CUDA_ERROR_INVALID_HANDLE,
          "the function is of another context");
  Launch launch = {.work = {.run = run_launch, .size = sizeof launch}, .module = f->module};
  for (int axis = 0; axis < 3; axis++) {
    REQUIRE(grid[axis] && block[axis] && grid[axis] <= most_grid[axis] &&
                block[axis] <= most_block[axis],
            CUDA_ERROR_INVALID_VALUE, "the grid or the block is empty or too large");
    launch.local[axis] = block[axis];
    launch.global[axis] = grid[axis] * block[axis];
  }
  REQUIRE(block[0] * block[1] * block[2] <= THREADS, CUDA_ERROR_INVALID_VALUE,
          "the block exceeds the kernel's launch bounds");
  REQUIRE(!sharedMemBytes, CUDA_ERROR_INVALID_VALUE, "the stand-in has no dynamic shared memory");
  REQUIRE(kernelParams && !extra, CUDA_ERROR_INVALID_VALUE, "the stand-in takes only kernelParams");
  memcpy(&launch.arguments, kernelParams[0], sizeof launch.arguments);
  for (int slot = 0; slot < OPERAND_COUNT; slot++) {
    memcpy(&launch.buffers[slot], kernelParams[1 + slot], sizeof(void *));
    if (launch.buffers[slot])
      add_range(&launch.work, "an operand's offset", launch.buffers[slot],
                launch.arguments.offsets[slot]);
  }
  return submit(hStream, &launch.work);
}
