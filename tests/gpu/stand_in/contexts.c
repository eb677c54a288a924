// The driver's devices, their primary contexts, and each thread's stack of contexts.
#include "stand_in.h"

enum { MOST_DEVICES = 8, DEEPEST_STACK = 16 };

static bool is_initialized;
static CUcontext primary[MOST_DEVICES];
static _Thread_local CUcontext stack[DEEPEST_STACK];
static _Thread_local int depth;

int capability(void) { return setting("STAND_IN_CAPABILITY", 90); }
int driver_version(void) { return setting("STAND_IN_DRIVER_VERSION", 13000); }
static int device_count(void) { return setting("STAND_IN_DEVICES", 1); }
CUcontext current_context(void) { return depth ? stack[depth - 1] : NULL; }

static CUresult require_initialized(void) {
  REQUIRE(is_initialized, CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded");
  return CUDA_SUCCESS;
}

static CUresult require_device(CUdevice device) {
  TRY(require_initialized());
  REQUIRE(device >= 0 && device < device_count() && device < MOST_DEVICES,
          CUDA_ERROR_INVALID_DEVICE, "there is no device %d", device);
  return CUDA_SUCCESS;
}

CUresult require_context(void) {
  TRY(require_initialized());
  REQUIRE(depth, CUDA_ERROR_INVALID_CONTEXT, "the thread has no current context");
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned Flags) {
  CALL;
  REQUIRE(!Flags, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
  is_initialized = device_count() > 0;
  return is_initialized ? CUDA_SUCCESS : refusal(CUDA_ERROR_NO_DEVICE);
}

CUresult cuDriverGetVersion(int *driverVersion) {
  CALL;
  *driverVersion = driver_version();
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **pStr) {
  *pStr = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory"
          : *last_violation()               ? last_violation()
                                            : "an error of the stand-in";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
  CALL;
  TRY(require_initialized());
  *count = device_count();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  CALL;
  *device = ordinal;
  return require_device(ordinal);
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev) {
  CALL;
  TRY(require_device(dev));
  switch (attrib) {
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *pi = setting("STAND_IN_UNITS", 132); break;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *pi = capability() / 10; break;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *pi = capability() % 10; break;
  default: return violation(CUDA_ERROR_INVALID_VALUE, "the stand-in lacks attribute %d", attrib);
  }
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev) {
  CALL;
  TRY(require_device(dev));
  if (!primary[dev]) {
    primary[dev] = new_handle("context", sizeof **pctx);
    primary[dev]->device = dev;
    primary[dev]->legacy = new_default_stream(primary[dev]);
  }
  *pctx = primary[dev];
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx) {
  CALL;
  REQUIRE_LIVE(ctx, "context", CUDA_ERROR_INVALID_CONTEXT);
  REQUIRE(depth < DEEPEST_STACK, CUDA_ERROR_INVALID_VALUE, "contexts are pushed and not popped");
  stack[depth++] = ctx;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx) {
  CALL;
  TRY(require_context());
  if (pctx) *pctx = current_context();
  depth--;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx) {
  CALL;
  *pctx = current_context();
  return require_initialized();
}
