// What is used of HIP and hipRTC, so that building needs no SDK. A test holds it against AMD's
// headers: each member has the type of the function, and each constant the value of its name
// without VENDOR_.
#pragma once

#include <stddef.h>

typedef struct hipDeviceProp_t hipDeviceProp_t;
typedef struct ihipStream_t *hipStream_t;
typedef struct ihipModule_t *hipModule_t;
typedef struct ihipModuleSymbol_t *hipFunction_t;
typedef struct _hiprtcProgram *hiprtcProgram; // NOLINT(bugprone-reserved-identifier)

enum {
  VENDOR_hipErrorOutOfMemory = 2,
  VENDOR_hipDeviceAttributeMultiprocessorCount = 63,
  VENDOR_hipHostMallocDefault = 0,
  VENDOR_hipMemcpyDefault = 4,
};

#define VENDOR_HIP_LAUNCH_PARAM_BUFFER_POINTER ((void *)1)
#define VENDOR_HIP_LAUNCH_PARAM_BUFFER_SIZE ((void *)2)
#define VENDOR_HIP_LAUNCH_PARAM_END ((void *)3)

typedef struct {
  const char *(*hipGetErrorString)(unsigned);
  unsigned (*hipGetLastError)(void);
  unsigned (*hipRuntimeGetVersion)(int *);
  unsigned (*hipGetDeviceCount)(int *);
  unsigned (*hipGetDeviceProperties)(hipDeviceProp_t *, int);
  unsigned (*hipDeviceGetAttribute)(int *, unsigned, int);
  unsigned (*hipGetDevice)(int *);
  unsigned (*hipSetDevice)(int);
  unsigned (*hipMalloc)(void **, size_t);
  unsigned (*hipFree)(void *);
  unsigned (*hipHostMalloc)(void **, size_t, unsigned);
  unsigned (*hipHostFree)(void *);
  unsigned (*hipMemcpyAsync)(void *, const void *, size_t, unsigned, hipStream_t);
  unsigned (*hipModuleLoadData)(hipModule_t *, const void *);
  unsigned (*hipModuleGetFunction)(hipFunction_t *, hipModule_t, const char *);
  unsigned (*hipModuleLaunchKernel)(hipFunction_t, unsigned, unsigned, unsigned, unsigned, unsigned,
                                    unsigned, unsigned, hipStream_t, void **, void **);
  unsigned (*hipDeviceSynchronize)(void);
  unsigned (*hipStreamSynchronize)(hipStream_t);

  const char *(*hiprtcGetErrorString)(unsigned);
  unsigned (*hiprtcCreateProgram)(hiprtcProgram *, const char *, const char *, int, const char **,
                                  const char **);
  unsigned (*hiprtcDestroyProgram)(hiprtcProgram *);
  unsigned (*hiprtcCompileProgram)(hiprtcProgram, int, const char **);
  unsigned (*hiprtcGetProgramLogSize)(hiprtcProgram, size_t *);
  unsigned (*hiprtcGetProgramLog)(hiprtcProgram, char *);
  unsigned (*hiprtcGetCodeSize)(hiprtcProgram, size_t *);
  unsigned (*hiprtcGetCode)(hiprtcProgram, char *);
} RocmApi;
