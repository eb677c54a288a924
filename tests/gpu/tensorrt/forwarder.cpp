// Stands in for libnvinfer, libnvonnxparser and the driver, by passing every call on to Python,
// where libraries.py answers it. An argument is a number or an address, and so is a result.
#include <NvInfer.h>
#include <NvOnnxParser.h>
#include <cuda.h>

#include <map>
#include <string>
#include <type_traits>

using namespace nvinfer1;
using namespace nvonnxparser;

extern "C" {
int64_t (*stand_in_answer)(const char *name, const void *object, const int64_t *arguments,
                           int count);
}

namespace {

template <class T> int64_t to_number(const T &value) {
  if constexpr (std::is_class_v<T>)
    return reinterpret_cast<int64_t>(&value);
  else if constexpr (std::is_pointer_v<T>)
    return reinterpret_cast<int64_t>(value);
  else
    return static_cast<int64_t>(value);
}

template <class Result, class... Arguments>
Result forward(const char *name, const void *object, const Arguments &...arguments) {
  const int64_t numbers[] = {to_number(arguments)..., 0};
  const int64_t answer = stand_in_answer(name, object, numbers, sizeof...(arguments));
  if constexpr (std::is_reference_v<Result> || std::is_class_v<Result>)
    return *reinterpret_cast<std::remove_reference_t<Result> *>(answer);
  else if constexpr (std::is_pointer_v<Result>)
    return reinterpret_cast<Result>(answer);
  else
    return static_cast<Result>(answer);
}

// Has every pure method of the interface, which build.py takes from NVIDIA's headers.
template <class Interface> struct Forwarding;
#include "methods.inc"

// TensorRT's public classes pass each call on to an interface.
template <class Public, class Interface> struct Object : Public {
  Object() {
    this->mImpl = &methods;
    methods.object = this;
  }
  ~Object() override { forward<void>("delete", this); }
  Forwarding<Interface> methods;
};

struct Layer : Object<IElementWiseLayer, apiv::VElementWiseLayer> {
  Layer() {
    mLayer = &common;
    common.object = this;
  }
  Forwarding<apiv::VLayer> common;
};

template <class Interface> struct Direct : Forwarding<Interface> {
  Direct() { this->object = this; }
  ~Direct() override { forward<void>("delete", this); }
};

template <class T> void *make() { return new T; }

} // namespace

extern "C" {

void *stand_in_new(const char *kind) {
  static const std::map<std::string, void *(*)()> makers = {
      {"Builder", make<Object<IBuilder, apiv::VBuilder>>},
      {"Config", make<Object<IBuilderConfig, apiv::VBuilderConfig>>},
      {"Context", make<Object<IExecutionContext, apiv::VExecutionContext>>},
      {"Engine", make<Object<ICudaEngine, apiv::VCudaEngine>>},
      {"HostMemory", make<Object<IHostMemory, apiv::VHostMemory>>},
      {"Layer", make<Layer>},
      {"Network", make<Object<INetworkDefinition, apiv::VNetworkDefinition>>},
      {"Parser", make<Direct<IParser>>},
      {"ParserError", make<Direct<IParserError>>},
      {"Profile", make<Object<IOptimizationProfile, apiv::VOptimizationProfile>>},
      {"Runtime", make<Object<IRuntime, apiv::VRuntime>>},
      {"Tensor", make<Object<ITensor, apiv::VTensor>>},
      {"TimingCache", make<Object<ITimingCache, apiv::VTimingCache>>}};
  return makers.at(kind)();
}

void stand_in_log_error(ILogger *logger, const char *message) {
  logger->log(ILogger::Severity::kERROR, message);
}

void *createInferBuilder_INTERNAL(void *logger, int32_t version) noexcept {
  return forward<void *>("createInferBuilder", nullptr, logger);
}
void *createInferRuntime_INTERNAL(void *logger, int32_t version) noexcept {
  return forward<void *>("createInferRuntime", nullptr, logger);
}
// Only the later headers declare it noexcept.
constexpr bool NEVER_THROWS = noexcept(createNvOnnxParser_INTERNAL(nullptr, nullptr, 0));
void *createNvOnnxParser_INTERNAL(void *network, void *logger, int version) noexcept(NEVER_THROWS) {
  return forward<void *>("createParser", nullptr, network, logger);
}
int32_t getInferLibVersion() noexcept { return NV_TENSORRT_VERSION; }
int32_t getInferLibBuildVersion() noexcept { return forward<int32_t>(__func__, nullptr); }

#include "driver.inc"
}
