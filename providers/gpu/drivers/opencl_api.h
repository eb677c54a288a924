// What is used of OpenCL 1.2, so that building needs no SDK. A test holds it against CL/cl.h: each
// member has the type of the function, and each constant the value of its name without VENDOR_.
#pragma once

#include <stddef.h>
#include <stdint.h>

// NOLINTBEGIN(bugprone-reserved-identifier): the tags are Khronos's.
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;
// NOLINTEND(bugprone-reserved-identifier)

enum {
  VENDOR_CL_MEM_OBJECT_ALLOCATION_FAILURE = -4,
  VENDOR_CL_OUT_OF_HOST_MEMORY = -6,
  VENDOR_CL_INVALID_BUFFER_SIZE = -61,
  VENDOR_CL_DEVICE_TYPE_CPU = 2,
  VENDOR_CL_DEVICE_TYPE_GPU = 4,
  VENDOR_CL_DEVICE_TYPE_ACCELERATOR = 8,
  VENDOR_CL_DEVICE_MAX_COMPUTE_UNITS = 0x1002,
  VENDOR_CL_DEVICE_SINGLE_FP_CONFIG = 0x101B,
  VENDOR_CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT = 128,
  VENDOR_CL_MEM_READ_WRITE = 1,
  VENDOR_CL_MEM_ALLOC_HOST_PTR = 16,
  VENDOR_CL_MAP_READ = 1,
  VENDOR_CL_MAP_WRITE = 2,
  VENDOR_CL_PROGRAM_BUILD_LOG = 0x1183,
  VENDOR_CL_KERNEL_WORK_GROUP_SIZE = 0x11B0,
};

typedef struct {
  int (*clGetPlatformIDs)(unsigned, cl_platform_id *, unsigned *);
  int (*clGetDeviceIDs)(cl_platform_id, uint64_t, unsigned, cl_device_id *, unsigned *);
  int (*clGetDeviceInfo)(cl_device_id, unsigned, size_t, void *, size_t *);
  cl_context (*clCreateContext)(const intptr_t *, unsigned, const cl_device_id *,
                                void (*)(const char *, const void *, size_t, void *), void *,
                                int *);
  int (*clReleaseContext)(cl_context);
  cl_command_queue (*clCreateCommandQueue)(cl_context, cl_device_id, uint64_t, int *);
  cl_mem (*clCreateBuffer)(cl_context, uint64_t, size_t, void *, int *);
  int (*clReleaseMemObject)(cl_mem);
  void *(*clEnqueueMapBuffer)(cl_command_queue, cl_mem, unsigned, uint64_t, size_t, size_t,
                              unsigned, const cl_event *, cl_event *, int *);
  int (*clEnqueueUnmapMemObject)(cl_command_queue, cl_mem, void *, unsigned, const cl_event *,
                                 cl_event *);
  int (*clEnqueueReadBuffer)(cl_command_queue, cl_mem, unsigned, size_t, size_t, void *, unsigned,
                             const cl_event *, cl_event *);
  int (*clEnqueueWriteBuffer)(cl_command_queue, cl_mem, unsigned, size_t, size_t, const void *,
                              unsigned, const cl_event *, cl_event *);
  int (*clEnqueueCopyBuffer)(cl_command_queue, cl_mem, cl_mem, size_t, size_t, size_t, unsigned,
                             const cl_event *, cl_event *);
  cl_program (*clCreateProgramWithSource)(cl_context, unsigned, const char **, const size_t *,
                                          int *);
  int (*clBuildProgram)(cl_program, unsigned, const cl_device_id *, const char *,
                        void (*)(cl_program, void *), void *);
  int (*clGetProgramBuildInfo)(cl_program, cl_device_id, unsigned, size_t, void *, size_t *);
  int (*clReleaseProgram)(cl_program);
  cl_kernel (*clCreateKernel)(cl_program, const char *, int *);
  int (*clGetKernelWorkGroupInfo)(cl_kernel, cl_device_id, unsigned, size_t, void *, size_t *);
  int (*clSetKernelArg)(cl_kernel, unsigned, size_t, const void *);
  int (*clEnqueueNDRangeKernel)(cl_command_queue, cl_kernel, unsigned, const size_t *,
                                const size_t *, const size_t *, unsigned, const cl_event *,
                                cl_event *);
  int (*clFinish)(cl_command_queue);
} OpenclApi;
