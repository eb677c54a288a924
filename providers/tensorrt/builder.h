// From ONNX to a plan, which is TensorRT's word for an engine as bytes.
#pragma once

#include "tensorrt/errors.h"
#include "tensorrt/settings.h"

nvinfer1::Dims to_dims(const Shape &shape);
// Empty for the Dims with which TensorRT signals an error.
Shape to_shape(const nvinfer1::Dims &dims);

std::string_view bytes_of(const nvinfer1::IHostMemory &memory);

// Throws if the parser refuses the model.
void check_model(const std::string &onnx, const Settings &settings);

// For the current device. `timings` are the builder's measurements so far, to which it adds.
std::unique_ptr<nvinfer1::IHostMemory> build_plan(const std::string &onnx, const Settings &settings,
                                                  const Profile &profile, std::string &timings);
