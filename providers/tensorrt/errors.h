// TensorRT's functions only say that they failed. The reason goes to its logger.
#pragma once

#include <NvInfer.h>

#include <memory>

#include "tensorrt/failure.h"

static_assert(NV_TENSORRT_MAJOR >= 10, "the provider needs TensorRT 10 or later");

nvinfer1::ILogger &logger();
// TensorRT also logs errors from which it recovers. These two concern the calling thread's.
void forget_errors();
bool has_errors();

// Throws "cannot <action> <subject>", with the errors logged since they were last forgotten.
void require(bool condition, const char *action, const char *subject = nullptr);

template <class T> std::unique_ptr<T> own(T *made, const char *action) {
  require(made != nullptr, action);
  return std::unique_ptr<T>(made);
}

// For a builder or a runtime. If CUDA does not start, as with a driver that is too old, TensorRT
// 11.4 logs an error but returns an invalid pointer, which is not null.
template <class T> std::unique_ptr<T> start(T *(*create)(nvinfer1::ILogger &), const char *action) {
  forget_errors();
  T *made = create(logger());
  return own(has_errors() ? nullptr : made, action);
}
