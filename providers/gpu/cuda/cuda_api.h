// What is used of CUDA's driver, NVRTC and cuBLAS, so that building needs no SDK. A test holds it
// against NVIDIA's headers: each member has the type of the function, and each constant the value
// of its name without VENDOR_.
#pragma once

#include <stddef.h>

typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphExec_st *CUgraphExec;
typedef struct _nvrtcProgram *nvrtcProgram; // NOLINT(bugprone-reserved-identifier)
typedef struct cublasContext *cublasHandle_t;

enum {
  VENDOR_CUDA_ERROR_OUT_OF_MEMORY = 2,
  VENDOR_CUDA_ERROR_NO_DEVICE = 100,
  VENDOR_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
  VENDOR_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
  VENDOR_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
  VENDOR_CU_STREAM_DEFAULT = 0,
  VENDOR_CU_STREAM_NON_BLOCKING = 1,
  VENDOR_CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1,
  VENDOR_CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
  VENDOR_CU_MEMORYTYPE_HOST = 1,
  VENDOR_CUBLAS_STATUS_ALLOC_FAILED = 3,
  VENDOR_CUBLAS_STATUS_ARCH_MISMATCH = 8,
  VENDOR_CUBLAS_STATUS_NOT_SUPPORTED = 15,
  VENDOR_CUBLAS_OP_N = 0,
  VENDOR_CUBLAS_OP_T = 1,
};

typedef struct {
  unsigned (*cuInit)(unsigned);
  unsigned (*cuGetErrorString)(unsigned, const char **);
  unsigned (*cuDeviceGetCount)(int *);
  unsigned (*cuDeviceGet)(int *, int);
  unsigned (*cuDeviceGetAttribute)(int *, unsigned, int);
  unsigned (*cuDevicePrimaryCtxRetain)(CUcontext *, int);
  unsigned (*cuCtxPushCurrent_v2)(CUcontext);
  unsigned (*cuCtxPopCurrent_v2)(CUcontext *);
  unsigned (*cuMemAlloc_v2)(CUdeviceptr *, size_t);
  unsigned (*cuMemFree_v2)(CUdeviceptr);
  unsigned (*cuMemAllocHost_v2)(void **, size_t);
  unsigned (*cuMemFreeHost)(void *);
  unsigned (*cuMemcpy)(CUdeviceptr, CUdeviceptr, size_t);
  unsigned (*cuModuleLoadData)(CUmodule *, const void *);
  unsigned (*cuModuleGetFunction)(CUfunction *, CUmodule, const char *);
  unsigned (*cuLaunchKernel)(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                             unsigned, CUstream, void **, void **);
  unsigned (*cuStreamSynchronize)(CUstream);
  unsigned (*cuDriverGetVersion)(int *);
  unsigned (*cuCtxSynchronize)(void);
  unsigned (*cuMemcpyAsync)(CUdeviceptr, CUdeviceptr, size_t, CUstream);
  unsigned (*cuPointerGetAttribute)(void *, unsigned, CUdeviceptr);
  unsigned (*cuStreamCreate)(CUstream *, unsigned);
  unsigned (*cuStreamDestroy_v2)(CUstream);
  unsigned (*cuStreamGetCtx)(CUstream, CUcontext *);
  unsigned (*cuStreamBeginCapture_v2)(CUstream, unsigned);
  unsigned (*cuStreamEndCapture)(CUstream, CUgraph *);
  unsigned (*cuGraphInstantiateWithFlags)(CUgraphExec *, CUgraph, unsigned long long);
  unsigned (*cuGraphLaunch)(CUgraphExec, CUstream);
  unsigned (*cuGraphDestroy)(CUgraph);
  unsigned (*cuGraphExecDestroy)(CUgraphExec);

  const char *(*nvrtcGetErrorString)(unsigned);
  unsigned (*nvrtcVersion)(int *, int *);
  unsigned (*nvrtcGetNumSupportedArchs)(int *);
  unsigned (*nvrtcGetSupportedArchs)(int *);
  unsigned (*nvrtcCreateProgram)(nvrtcProgram *, const char *, const char *, int,
                                 const char *const *, const char *const *);
  unsigned (*nvrtcDestroyProgram)(nvrtcProgram *);
  unsigned (*nvrtcCompileProgram)(nvrtcProgram, int, const char *const *);
  unsigned (*nvrtcGetProgramLogSize)(nvrtcProgram, size_t *);
  unsigned (*nvrtcGetProgramLog)(nvrtcProgram, char *);
  unsigned (*nvrtcGetCUBINSize)(nvrtcProgram, size_t *);
  unsigned (*nvrtcGetCUBIN)(nvrtcProgram, char *);

  const char *(*cublasGetStatusString)(unsigned);
  unsigned (*cublasCreate_v2)(cublasHandle_t *);
  unsigned (*cublasDestroy_v2)(cublasHandle_t);
  unsigned (*cublasSetStream_v2)(cublasHandle_t, CUstream);
  unsigned (*cublasSgemmStridedBatched)(cublasHandle_t, unsigned, unsigned, int, int, int,
                                        const float *, const float *, int, long long, const float *,
                                        int, long long, const float *, float *, int, long long,
                                        int);
} CudaApi;
