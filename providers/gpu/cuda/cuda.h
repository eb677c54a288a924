// What the files of the CUDA plug-in share. Only what the default settings use has run on a GPU:
// docs/providers.md says how the rest has been checked.
#pragma once

#include "gpu/cuda/cublas_lt_api.h"
#include "gpu/vendor.h"

struct Driver {
  CudaApi api;
  CublasLtApi lt; // Loaded for the first session on the fast path
  int device;
  int architecture; // 90 for sm_90
  int version;      // Of the newest CUDA that the driver serves: 12040 for 12.4
  _Atomic(CUcontext) context;
};

struct Stream {
  Driver *driver;
  CUstream handle; // Where work goes now. NULL is the default stream
  CUstream running, recording;
  bool is_own; // The running one
  // The libraries' handles are made on first use, since they take device memory.
  cublasHandle_t blas;
  cublasLtHandle_t lt;
  struct LtRoutine *lt_routines;
  struct Cudnn *cudnn;
};

bool cuda_check(const Driver *driver, unsigned error, const char *doing, gimbal_failure *failure);

// The libraries of CUDA 13 need a driver as new, and have dropped the GPUs before sm_75.
static inline bool can_use_cuda_13(const Driver *driver) {
  return driver->version >= 13000 && driver->architecture >= 75;
}

// Takes the newest NVRTC that can compile for the device and its driver.
bool nvrtc_import(Driver *driver, gimbal_failure *failure);

bool cuda_begin_graph(Stream *stream);
void *cuda_end_graph(Stream *stream);
bool cuda_launch_graph(Stream *stream, void *graph, gimbal_failure *failure);
void cuda_release_graph(Stream *stream, void *graph);
bool cuda_is_pinned(Stream *stream, const void *memory, size_t bytes);

bool cublas_import(Driver *driver, gimbal_failure *failure);
bool cublas_plan_product(Planner *planner, const Multiplication *multiplication);

bool cublas_lt_import(Driver *driver, gimbal_failure *failure);
bool cublas_lt_plan_product(Planner *planner, const Multiplication *multiplication);

bool cudnn_import(gimbal_failure *failure);
void cudnn_close(Stream *stream);
bool cudnn_plan_convolution(Planner *planner, const gimbal_step *step, const Window windows[2]);
bool cudnn_plan_attention(Planner *planner, const Attention *attention);
