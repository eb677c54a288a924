// The GPU, through NVIDIA's driver. CUDA's runtime is not used, since it cannot give a thread its
// former device back without starting a context there. Every failure is thrown.
#pragma once

#include <cuda.h>

#include <memory>
#include <string>

#include "gimbal_provider.h"

// The device's primary context, which TensorRT, PyTorch and the CUDA provider share.
class Device {
public:
  explicit Device(int id);
  Device(const Device &) = delete;
  Device &operator=(const Device &) = delete;
  ~Device();

  CUcontext context = nullptr;
  std::string model; // All that tells one kind of GPU from another

private:
  CUdevice handle = 0;
};

// Makes the device the calling thread's for a while. Everything below needs that, as does TensorRT.
class OnDevice {
public:
  explicit OnDevice(const Device &device) noexcept;
  OnDevice(const OnDevice &) = delete;
  OnDevice &operator=(const OnDevice &) = delete;
  ~OnDevice();

private:
  bool is_pushed;
};

// Device memory is aligned to 256 bytes.
void *allocate_memory(size_t bytes, bool pinned);
void release_memory(void *memory, bool pinned) noexcept;
void queue_copy(void *target, const void *source, size_t bytes, gimbal_direction direction,
                CUstream stream);
void wait_for_stream(CUstream stream);
void wait_for_device();

// Device memory that only grows.
class Buffer {
public:
  // Never null. The contents are lost if it has to grow.
  void *reserve(size_t bytes);

private:
  struct Release {
    void operator()(void *block) const noexcept { release_memory(block, false); }
  };
  std::unique_ptr<void, Release> memory;
  size_t capacity = 0;
};

// The caller's at that address, or else a new one.
class Stream {
public:
  explicit Stream(uint64_t address);
  Stream(const Stream &) = delete;
  Stream &operator=(const Stream &) = delete;
  ~Stream();

  CUstream handle;

private:
  bool is_own;
};
