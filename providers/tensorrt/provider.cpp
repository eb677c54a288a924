// The TensorRT provider. This code has been compiled, but has never been run.
//
// An engine serves a range of sizes for each open axis. The range is the user's, or else that of
// the shapes seen so far; a shape outside it widens it, and the engine is built again.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <charconv>
#include <mutex>
#include <sstream>

#include "tensorrt/engine.h"

extern "C" {
#include "common/plugin.h"
#include "tensorrt/claim.h"
#include "tensorrt/options.h"
}

namespace {

// No exception may reach the host.
template <class Work> bool guarded(gimbal_failure *failure, Work work) noexcept {
  try {
    work();
    return true;
  } catch (const Failure &cause) {
    return report(failure, cause.code, "%s", cause.what());
  } catch (const std::bad_alloc &) {
    return report_no_memory(failure);
  } catch (const std::exception &cause) {
    return report(failure, GIMBAL_FAILED, "%s", cause.what());
  }
}

void check(cudaError_t error, const std::string &action, gimbal_code code = GIMBAL_FAILED) {
  if (error == cudaSuccess) return;
  throw Failure(error == cudaErrorMemoryAllocation ? GIMBAL_OUT_OF_MEMORY : code,
                "cannot " + action + ": " + cudaGetErrorString(error));
}

// The current device belongs to the calling thread, which gets its own back.
class OnDevice {
public:
  explicit OnDevice(int device) noexcept {
    cudaGetDevice(&previous);
    cudaSetDevice(device);
  }
  OnDevice(const OnDevice &) = delete;
  OnDevice &operator=(const OnDevice &) = delete;
  ~OnDevice() { cudaSetDevice(previous); }

private:
  int previous = 0;
};

struct Instance {
  int device = 0;
  size_t workspace_limit = 0;
  Profile profile;
};

template <class Number> Number parse_number(const std::string &key, const std::string &text) {
  Number number = 0;
  const char *end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, number);
  if (parsed.ec == std::errc() && parsed.ptr == end && text[0] != '-') return number;
  throw Failure(GIMBAL_INVALID_ARGUMENT, key + " has \"" + text + "\" in the place of a number");
}

// As in "image:1x3x224x224,mask:1x64".
void parse_shapes(const std::string &key, const std::string &text, Shape ShapeRange::*end,
                  Profile &profile) {
  std::istringstream entries(text);
  for (std::string entry, size; std::getline(entries, entry, ',');) {
    const size_t colon = entry.rfind(':');
    std::istringstream sizes(entry.substr(colon + 1));
    Shape &shape = profile[entry.substr(0, colon)].*end;
    while (std::getline(sizes, size, 'x'))
      shape.push_back(parse_number<int64_t>(key, size));
  }
}

void set_option(Instance &instance, const std::string &key, const std::string &value) {
  if (key == "device_id") instance.device = parse_number<int>(key, value);
  if (key == "trt_max_workspace_size") instance.workspace_limit = parse_number<size_t>(key, value);
  if (key == "trt_profile_min_shapes")
    parse_shapes(key, value, &ShapeRange::least, instance.profile);
  if (key == "trt_profile_opt_shapes")
    parse_shapes(key, value, &ShapeRange::usual, instance.profile);
  if (key == "trt_profile_max_shapes")
    parse_shapes(key, value, &ShapeRange::most, instance.profile);
}

bool open_instance(const char *const *keys, const char *const *values, size_t count, void **result,
                   gimbal_failure *failure) {
  if (!check_options({keys, values, count}, tensorrt_keys, failure)) return false;
  return guarded(failure, [&] {
    auto instance = std::make_unique<Instance>();
    for (size_t i = 0; i < count; i++)
      set_option(*instance, keys[i], values[i]);
    int devices = 0;
    check(cudaGetDeviceCount(&devices), "find a CUDA device", GIMBAL_UNSUPPORTED);
    if (instance->device >= devices)
      throw Failure(GIMBAL_UNSUPPORTED, "device_id is " + std::to_string(instance->device) +
                                            ", but there are " + std::to_string(devices) +
                                            " CUDA devices");
    *result = instance.release();
  });
}

struct Compiled {
  const Instance *instance;
  const gimbal_partition *partition;
  std::string onnx;
  std::mutex mutex; // For the rest
  Profile profile;
  std::shared_ptr<Engine> engine;
};

bool has_open_axes(const gimbal_operand *operand) {
  return std::count(operand->shape, operand->shape + operand->rank, -1) > 0;
}

void take_users_range(Compiled &compiled, const gimbal_operand *input) {
  const auto given = compiled.instance->profile.find(input->name);
  if (given == compiled.instance->profile.end()) return;
  const ShapeRange &range = compiled.profile[input->name] = given->second;
  if (range.least.size() != input->rank || range.usual.size() != input->rank ||
      range.most.size() != input->rank)
    throw Failure(GIMBAL_INVALID_ARGUMENT, "\"" + given->first +
                                               "\" needs a min, an opt and a max shape of " +
                                               std::to_string(input->rank) + " axes");
}

bool compile(void *instance, const gimbal_partition *partition, int threads, void **result,
             gimbal_failure *failure) {
  return guarded(failure, [&] {
    const OnDevice device(static_cast<Instance *>(instance)->device);
    auto compiled = std::make_unique<Compiled>();
    compiled->instance = static_cast<Instance *>(instance);
    compiled->partition = partition;
    compiled->onnx.assign(static_cast<const char *>(partition->onnx), partition->onnx_size);
    size_t open_inputs = 0;
    for (size_t i = 0; i < partition->input_count; i++) {
      if (!has_open_axes(partition->inputs[i])) continue;
      open_inputs++;
      take_users_range(*compiled, partition->inputs[i]);
    }
    if (compiled->profile.size() == open_inputs)
      compiled->engine =
          build_engine(compiled->onnx, compiled->profile, compiled->instance->workspace_limit);
    else
      check_model(compiled->onnx);
    *result = compiled.release();
  });
}

Shape shape_of(const gimbal_tensor *tensor) {
  return {tensor->shape, tensor->shape + tensor->rank};
}

// True if the range had to grow.
bool widen(ShapeRange &range, const Shape &shape) {
  if (range.usual.empty()) range = {shape, shape, shape};
  const ShapeRange before = range;
  for (size_t axis = 0; axis < shape.size(); axis++) {
    range.least[axis] = std::min(range.least[axis], shape[axis]);
    range.most[axis] = std::max(range.most[axis], shape[axis]);
  }
  return range.least != before.least || range.most != before.most;
}

std::shared_ptr<Engine> engine_for(Compiled &compiled, const gimbal_schedule *schedule) {
  const std::lock_guard<std::mutex> lock(compiled.mutex);
  Profile profile = compiled.profile;
  bool is_outdated = !compiled.engine;
  for (size_t i = 0; i < compiled.partition->input_count; i++) {
    const gimbal_operand *input = compiled.partition->inputs[i];
    if (has_open_axes(input))
      is_outdated |= widen(profile[input->name], shape_of(schedule->inputs[i]));
  }
  if (is_outdated) {
    compiled.engine = build_engine(compiled.onnx, profile, compiled.instance->workspace_limit);
    compiled.profile = profile;
  }
  return compiled.engine;
}

// It keeps its engine, which a wider one may have replaced, until after the context.
struct Bound {
  const Compiled *compiled;
  std::shared_ptr<Engine> engine;
  std::unique_ptr<nvinfer1::IExecutionContext> context;
};

void check_output(const Bound &bound, const char *name, const gimbal_tensor *tensor) {
  const nvinfer1::Dims dims = bound.context->getTensorShape(name);
  if (dims.nbDims < 0 || Shape(dims.d, dims.d + dims.nbDims) != shape_of(tensor))
    throw Failure(GIMBAL_FAILED, std::string("TensorRT gives \"") + name + "\" a wrong shape");
}

bool bind_partition(void *object, const gimbal_schedule *schedule, void **result,
                    gimbal_failure *failure) {
  return guarded(failure, [&] {
    auto &compiled = *static_cast<Compiled *>(object);
    const gimbal_partition *partition = compiled.partition;
    const OnDevice device(compiled.instance->device);
    auto bound = std::make_unique<Bound>(Bound{&compiled, engine_for(compiled, schedule), nullptr});
    bound->context =
        own(bound->engine->cuda->createExecutionContext(), "get an engine's device memory");
    for (size_t i = 0; i < partition->input_count; i++)
      require(bound->context->setInputShape(partition->inputs[i]->name,
                                            to_dims(shape_of(schedule->inputs[i]))),
              "set an input's shape");
    for (size_t i = 0; i < partition->output_count; i++)
      check_output(*bound, partition->outputs[i]->name, schedule->outputs[i]);
    *result = bound.release();
  });
}

bool run(void *object, void *const *inputs, void *const *outputs, gimbal_failure *failure) {
  return guarded(failure, [&] {
    const auto &bound = *static_cast<Bound *>(object);
    const gimbal_partition *partition = bound.compiled->partition;
    const OnDevice device(bound.compiled->instance->device);
    for (size_t i = 0; i < partition->input_count; i++)
      require(bound.context->setTensorAddress(partition->inputs[i]->name, inputs[i]),
              "pass an input");
    for (size_t i = 0; i < partition->output_count; i++)
      require(bound.context->setTensorAddress(partition->outputs[i]->name, outputs[i]),
              "pass an output");
    const bool is_queued = bound.context->enqueueV3(cudaStreamPerThread);
    check(cudaStreamSynchronize(cudaStreamPerThread), "run a partition");
    require(is_queued, "start a partition");
  });
}

bool allocate(void *instance, size_t bytes, bool pinned, void **buffer, gimbal_failure *failure) {
  return guarded(failure, [&] {
    const OnDevice device(static_cast<Instance *>(instance)->device);
    check(pinned ? cudaMallocHost(buffer, bytes) : cudaMalloc(buffer, bytes),
          "get " + std::to_string(bytes) + " bytes of " + (pinned ? "pinned" : "device") +
              " memory");
  });
}

void release(void *instance, void *buffer, bool pinned) {
  const OnDevice device(static_cast<Instance *>(instance)->device);
  (pinned ? cudaFreeHost : cudaFree)(buffer);
}

// cudaMemcpy may return before the device has the bytes.
bool copy(void *instance, void *target, const void *source, size_t bytes,
          gimbal_direction direction, gimbal_failure *failure) {
  return guarded(failure, [&] {
    const OnDevice device(static_cast<Instance *>(instance)->device);
    check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, cudaStreamPerThread),
          "copy a tensor");
    check(cudaStreamSynchronize(cudaStreamPerThread), "finish a copy");
  });
}

void close_instance(void *object) { delete static_cast<Instance *>(object); }

void release_compiled(void *object) {
  const OnDevice device(static_cast<Compiled *>(object)->instance->device);
  delete static_cast<Compiled *>(object);
}

void release_bound(void *object) {
  const OnDevice device(static_cast<Bound *>(object)->compiled->instance->device);
  delete static_cast<Bound *>(object);
}

} // namespace

const gimbal_provider *gimbal_provider_entry(void) {
  static const gimbal_provider provider = {GIMBAL_PROVIDER_VERSION,
                                           true,
                                           open_instance,
                                           close_instance,
                                           claim_for_tensorrt,
                                           compile,
                                           release_compiled,
                                           bind_partition,
                                           release_bound,
                                           run,
                                           allocate,
                                           release,
                                           copy,
                                           /* needs_ordinary_values */ true};
  return &provider;
}
