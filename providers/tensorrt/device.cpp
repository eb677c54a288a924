#include "tensorrt/device.h"

#include <algorithm>

#include "tensorrt/failure.h"

namespace {

// cuda.h defines many of these names as those of their latest versions.
#define FOR_EACH_FUNCTION(DO)                                                                      \
  DO(cuInit)                                                                                       \
  DO(cuGetErrorString)                                                                             \
  DO(cuDeviceGetCount)                                                                             \
  DO(cuDeviceGet)                                                                                  \
  DO(cuDeviceGetName)                                                                              \
  DO(cuDeviceGetAttribute)                                                                         \
  DO(cuDevicePrimaryCtxRetain)                                                                     \
  DO(cuDevicePrimaryCtxRelease)                                                                    \
  DO(cuCtxPushCurrent)                                                                             \
  DO(cuCtxPopCurrent)                                                                              \
  DO(cuCtxSynchronize)                                                                             \
  DO(cuMemAlloc)                                                                                   \
  DO(cuMemFree)                                                                                    \
  DO(cuMemAllocHost)                                                                               \
  DO(cuMemFreeHost)                                                                                \
  DO(cuMemcpyHtoDAsync)                                                                            \
  DO(cuMemcpyDtoHAsync)                                                                            \
  DO(cuMemcpyDtoDAsync)                                                                            \
  DO(cuStreamCreate)                                                                               \
  DO(cuStreamDestroy)                                                                              \
  DO(cuStreamSynchronize)
#define AS_MEMBER(function) decltype(&::function) function; // NOLINT(bugprone-macro-parentheses)
#define AS_IMPORT(function) IMPORT(&loaded, function),

struct Driver {
  FOR_EACH_FUNCTION(AS_MEMBER)
};

Driver load_driver() {
  Driver loaded;
  const char *const files[] = {"libcuda.so.1", nullptr};
  const Import imports[] = {FOR_EACH_FUNCTION(AS_IMPORT)};
  gimbal_failure failure;
  if (!import_library("NVIDIA's driver", files, imports, COUNT_OF(imports), &failure))
    throw Failure(failure);
  return loaded;
}

// Only the first Device can make it throw.
const Driver &driver() {
  static const Driver only = load_driver();
  return only;
}

void check(CUresult error, const std::string &action, gimbal_code code = GIMBAL_FAILED) {
  if (error == CUDA_SUCCESS) return;
  const char *text = nullptr;
  driver().cuGetErrorString(error, &text);
  throw Failure(error == CUDA_ERROR_OUT_OF_MEMORY ? GIMBAL_OUT_OF_MEMORY : code,
                "cannot " + action + ": " + (text ? text : "error " + std::to_string(error)));
}

CUdeviceptr address_of(const void *memory) { return reinterpret_cast<CUdeviceptr>(memory); }

template <class Pointer> Pointer pointer_to(uint64_t address) {
  return reinterpret_cast<Pointer>(address); // NOLINT(performance-no-int-to-ptr)
}

std::string describe(CUdevice device) {
  char name[256] = "";
  check(driver().cuDeviceGetName(name, sizeof name - 1, device), "name the CUDA device");
  std::string model = name;
  for (const auto attribute :
       {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT}) {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, attribute, device), "describe the CUDA device");
    model += " " + std::to_string(value);
  }
  return model;
}

} // namespace

Device::Device(int id) {
  int count = 0;
  check(driver().cuInit(0), "find a CUDA device", GIMBAL_UNSUPPORTED);
  check(driver().cuDeviceGetCount(&count), "find a CUDA device", GIMBAL_UNSUPPORTED);
  if (id >= count)
    throw Failure(GIMBAL_UNSUPPORTED, "device_id is " + std::to_string(id) + ", but there are " +
                                          std::to_string(count) + " CUDA devices");
  check(driver().cuDeviceGet(&handle, id), "find the CUDA device", GIMBAL_UNSUPPORTED);
  model = describe(handle);
  check(driver().cuDevicePrimaryCtxRetain(&context, handle), "open the CUDA device",
        GIMBAL_UNSUPPORTED);
}

Device::~Device() { driver().cuDevicePrimaryCtxRelease(handle); }

// If this fails, as when the process ends, so do the calls that follow.
OnDevice::OnDevice(const Device &device) noexcept
    : is_pushed(driver().cuCtxPushCurrent(device.context) == CUDA_SUCCESS) {}

OnDevice::~OnDevice() {
  CUcontext context;
  if (is_pushed) driver().cuCtxPopCurrent(&context);
}

void *allocate_memory(size_t bytes, bool pinned) {
  void *memory = nullptr;
  CUdeviceptr address = 0;
  check(pinned ? driver().cuMemAllocHost(&memory, bytes) : driver().cuMemAlloc(&address, bytes),
        "get " + std::to_string(bytes) + " bytes of " + (pinned ? "pinned" : "device") + " memory");
  return pinned ? memory : pointer_to<void *>(address);
}

void release_memory(void *memory, bool pinned) noexcept {
  if (pinned)
    driver().cuMemFreeHost(memory);
  else
    driver().cuMemFree(address_of(memory));
}

void queue_copy(void *target, const void *source, size_t bytes, gimbal_direction direction,
                CUstream stream) {
  if (!bytes) return;
  const CUdeviceptr to = address_of(target), from = address_of(source);
  check(direction == GIMBAL_TO_DEVICE ? driver().cuMemcpyHtoDAsync(to, source, bytes, stream)
        : direction == GIMBAL_TO_HOST ? driver().cuMemcpyDtoHAsync(target, from, bytes, stream)
                                      : driver().cuMemcpyDtoDAsync(to, from, bytes, stream),
        "copy a tensor");
}

void wait_for_stream(CUstream stream) {
  check(driver().cuStreamSynchronize(stream), "finish the device's work");
}

void wait_for_device() { check(driver().cuCtxSynchronize(), "finish the device's work"); }

void *Buffer::reserve(size_t bytes) {
  if (memory && bytes <= capacity) return memory.get();
  // A decoder needs a little more at every token.
  const size_t wanted = std::max({bytes, capacity + capacity / 4, size_t{1}});
  memory.reset();
  capacity = 0;
  memory.reset(allocate_memory(wanted, false));
  capacity = wanted;
  return memory.get();
}

// A stream of this kind waits for the default one, where most callers fill their inputs.
Stream::Stream(uint64_t address) : handle(pointer_to<CUstream>(address)), is_own(!address) {
  if (is_own) check(driver().cuStreamCreate(&handle, CU_STREAM_DEFAULT), "make a stream");
}

Stream::~Stream() {
  if (is_own) driver().cuStreamDestroy(handle);
}
