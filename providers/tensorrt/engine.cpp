#include "tensorrt/engine.h"

#include <algorithm>

#include "tensorrt/builder.h"

using namespace nvinfer1;

namespace {

bool is_same_type(DataType theirs, gimbal_type ours) {
  switch (theirs) {
  case DataType::kFLOAT: return ours == GIMBAL_FLOAT;
  case DataType::kHALF: return ours == GIMBAL_FLOAT16;
  case DataType::kBF16: return ours == GIMBAL_BFLOAT16;
  case DataType::kINT8: return ours == GIMBAL_INT8;
  case DataType::kUINT8: return ours == GIMBAL_UINT8;
  case DataType::kINT32: return ours == GIMBAL_INT32;
  case DataType::kINT64: return ours == GIMBAL_INT64;
  case DataType::kBOOL: return ours == GIMBAL_BOOL;
  default: return false;
  }
}

[[noreturn]] void refuse(const char *name, const char *fault) {
  throw Failure(GIMBAL_UNSUPPORTED, std::string("TensorRT gives \"") + name + "\" " + fault);
}

} // namespace

bool has_open_axes(const gimbal_operand *operand) {
  return std::count(operand->shape, operand->shape + operand->rank, -1) > 0;
}

Shape shape_of(const gimbal_tensor *tensor) {
  return {tensor->shape, tensor->shape + tensor->rank};
}

Engine::Port Engine::make_port(const gimbal_operand *operand, TensorIOMode mode) const {
  const char *name = operand->name;
  if (engine->getTensorIOMode(name) != mode) refuse(name, "another name");
  if (!is_same_type(engine->getTensorDataType(name), operand->type)) refuse(name, "another type");
  const bool is_on_host = engine->getTensorLocation(name) == TensorLocation::kHOST;
  // Gimbal offers no node whose shape depends on an input's elements.
  if (is_on_host && mode == TensorIOMode::kINPUT) refuse(name, "the part of a shape");
  return {operand, is_on_host};
}

Engine::Engine(std::string_view plan, const gimbal_partition &partition) {
  runtime = start(createInferRuntime, "start the runtime");
  engine = own(runtime->deserializeCudaEngine(plan.data(), plan.size()), "load an engine");
  for (size_t i = 0; i < partition.input_count; i++)
    input_ports.push_back(make_port(partition.inputs[i], TensorIOMode::kINPUT));
  for (size_t i = 0; i < partition.output_count; i++)
    output_ports.push_back(make_port(partition.outputs[i], TensorIOMode::kOUTPUT));
  // Left to itself, a context takes the memory for the largest shapes of the ranges.
  context = own(engine->createExecutionContext(ExecutionContextAllocationStrategy::kUSER_MANAGED),
                "make an engine's context");
}

Profile Engine::profile() const {
  Profile ranges;
  for (const Port &port : input_ports) {
    if (!has_open_axes(port.operand)) continue;
    const char *name = port.operand->name;
    const auto shape_at = [&](OptProfileSelector end) {
      Shape shape = to_shape(engine->getProfileShape(name, 0, end));
      require(shape.size() == port.operand->rank, "read the range of shapes for", name);
      return shape;
    };
    ranges[name] = {shape_at(OptProfileSelector::kMIN), shape_at(OptProfileSelector::kOPT),
                    shape_at(OptProfileSelector::kMAX)};
  }
  return ranges;
}

void Engine::set_shapes(const gimbal_schedule &schedule) {
  for (size_t i = 0; i < input_ports.size(); i++)
    has_shapes &= input_ports[i].shape == shape_of(schedule.inputs[i]);
  if (has_shapes) return;

  for (size_t i = 0; i < input_ports.size(); i++) {
    Port &port = input_ports[i];
    port.shape = shape_of(schedule.inputs[i]);
    require(context->setInputShape(port.operand->name, to_dims(port.shape)), "set the shape of",
            port.operand->name);
  }
  for (size_t i = 0; i < output_ports.size(); i++) {
    const char *name = output_ports[i].operand->name;
    const Dims dims = context->getTensorShape(name);
    require(dims.nbDims >= 0, "work out the shape of", name);
    if (to_shape(dims) != shape_of(schedule.outputs[i])) refuse(name, "a wrong shape");
  }
  const size_t bytes = context->updateDeviceMemorySizeForShapes();
  require(bytes || !has_errors(), "work out an engine's device memory");
#if NV_TENSORRT_MAJOR == 10 && NV_TENSORRT_MINOR == 0
  context->setDeviceMemory(workspace.reserve(bytes));
#else
  context->setDeviceMemoryV2(workspace.reserve(bytes), static_cast<int64_t>(bytes));
#endif
  has_shapes = true;
}

// Even an empty tensor needs an address.
void Engine::set_address(Port &port, void *buffer, size_t bytes) {
  if (port.is_on_host) {
    port.on_host.resize(bytes / ALIGNMENT + 1);
    port.address = port.on_host.data();
  } else {
    const bool is_usable = buffer && reinterpret_cast<uintptr_t>(buffer) % ALIGNMENT == 0;
    port.address = is_usable ? buffer : port.aligned.reserve(bytes);
  }
  require(context->setTensorAddress(port.operand->name, port.address), "pass the address of",
          port.operand->name);
}

void Engine::queue_run(const gimbal_schedule &schedule, void *const *inputs, void *const *outputs,
                       CUstream stream) {
  for (size_t i = 0; i < input_ports.size(); i++)
    if (input_ports[i].address != inputs[i])
      queue_copy(input_ports[i].address, inputs[i], schedule.inputs[i]->bytes, GIMBAL_ON_DEVICE,
                 stream);
  require(context->enqueueV3(stream), "start a partition");
  for (size_t i = 0; i < output_ports.size(); i++) {
    const Port &port = output_ports[i];
    if (port.address == outputs[i]) continue;
    // A copy from the host's pageable memory may read it before the stream gets that far.
    if (port.is_on_host) wait_for_stream(stream);
    queue_copy(outputs[i], port.address, schedule.outputs[i]->bytes,
               port.is_on_host ? GIMBAL_TO_DEVICE : GIMBAL_ON_DEVICE, stream);
  }
}

void Engine::run(const gimbal_schedule &schedule, void *const *inputs, void *const *outputs,
                 CUstream stream) {
  forget_errors();
  set_shapes(schedule);
  for (size_t i = 0; i < input_ports.size(); i++)
    set_address(input_ports[i], inputs[i], schedule.inputs[i]->bytes);
  for (size_t i = 0; i < output_ports.size(); i++)
    set_address(output_ports[i], outputs[i], schedule.outputs[i]->bytes);
  // This call is the one that is documented to write such outputs.
  if (std::any_of(output_ports.begin(), output_ports.end(),
                  [](const Port &port) { return port.is_on_host; }))
    require(context->inferShapes(0, nullptr) == 0, "compute from shapes");
  try {
    queue_run(schedule, inputs, outputs, stream);
  } catch (...) {
    wait_for_stream(stream); // What was queued still uses the buffers
    throw;
  }
  wait_for_stream(stream);
}
