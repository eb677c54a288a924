#include "tensorrt/builder.h"

#include <NvOnnxParser.h>

#include <algorithm>

using namespace nvinfer1;

namespace {

#if NV_TENSORRT_MAJOR == 10

// The builder may choose types only in a weakly typed network. 10.12 deprecates those.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

NetworkDefinitionCreationFlags network_flags(const Settings &settings) {
  if (settings.allows_float16) return 0;
  return 1U << static_cast<unsigned>(NetworkDefinitionCreationFlag::kSTRONGLY_TYPED);
}

// The squares that a normalization adds up overflow float16 from 256 on.
void keep_wide(ILayer &layer) {
  const bool is_power =
      layer.getType() == LayerType::kELEMENTWISE &&
      static_cast<IElementWiseLayer &>(layer).getOperation() == ElementWiseOperation::kPOW;
  if (!is_power && layer.getType() != LayerType::kREDUCE) return;
  const DataType type = layer.getOutput(0)->getType();
  if (type != DataType::kFLOAT && type != DataType::kHALF) return;
  layer.setPrecision(DataType::kFLOAT);
  layer.setOutputType(0, DataType::kFLOAT);
}

void choose_types(INetworkDefinition &network, IBuilderConfig &config, const Settings &settings) {
  if (!settings.allows_float16) return;
  config.setFlag(BuilderFlag::kFP16);
  if (!settings.keeps_norms_wide) return;
  config.setFlag(BuilderFlag::kPREFER_PRECISION_CONSTRAINTS);
  for (int32_t i = 0; i < network.getNbLayers(); i++)
    keep_wide(*network.getLayer(i));
}

#pragma GCC diagnostic pop

#else

// From TensorRT 11 on, every network keeps the model's types.
NetworkDefinitionCreationFlags network_flags(const Settings &settings) { return 0; }
void choose_types(INetworkDefinition &network, IBuilderConfig &config, const Settings &settings) {}

#endif

// The members are destroyed from the last to the first, as TensorRT demands. The parser owns the
// network's weights, so it lasts until the plan has been built.
struct Parsed {
  std::unique_ptr<ITimingCache> timings;
  std::unique_ptr<IBuilder> builder;
  std::unique_ptr<INetworkDefinition> network;
  std::unique_ptr<nvonnxparser::IParser> parser;
};

Parsed parse(const std::string &onnx, const Settings &settings) {
  Parsed parsed;
  parsed.builder = start(createInferBuilder, "start the builder");
  parsed.network = own(parsed.builder->createNetworkV2(network_flags(settings)), "make a network");
  parsed.parser = own(nvonnxparser::createParser(*parsed.network, logger()), "start the parser");
  if (parsed.parser->parse(onnx.data(), onnx.size())) return parsed;
  std::string message = "TensorRT refuses a partition";
  for (int i = 0; i < parsed.parser->getNbErrors(); i++)
    message += std::string(i ? "; " : ": ") + parsed.parser->getError(i)->desc();
  throw Failure(GIMBAL_UNSUPPORTED, message);
}

void add_profile(IBuilder &builder, IBuilderConfig &config, const Profile &profile) {
  IOptimizationProfile *ranges = builder.createOptimizationProfile(); // The builder owns it
  require(ranges != nullptr, "make a shape profile");
  for (const auto &[name, range] : profile)
    require(
        ranges->setDimensions(name.c_str(), OptProfileSelector::kMIN, to_dims(range.least)) &&
            ranges->setDimensions(name.c_str(), OptProfileSelector::kOPT, to_dims(range.usual)) &&
            ranges->setDimensions(name.c_str(), OptProfileSelector::kMAX, to_dims(range.most)),
        "set the range of shapes for", name.c_str());
  require(config.addOptimizationProfile(ranges) >= 0, "add the shape profile");
}

// Null if TensorRT does not take them, as it may not when the GPU's clocks have changed.
std::unique_ptr<ITimingCache> attach_timings(IBuilderConfig &config, std::string_view bytes) {
  std::unique_ptr<ITimingCache> timings(config.createTimingCache(bytes.data(), bytes.size()));
  if (timings && !config.setTimingCache(*timings, /* ignoreMismatch */ false)) timings.reset();
  return timings;
}

} // namespace

Dims to_dims(const Shape &shape) {
  if (shape.size() > Dims::MAX_DIMS)
    throw Failure(GIMBAL_UNSUPPORTED, "a tensor has more axes than TensorRT's 8");
  Dims dims{};
  dims.nbDims = static_cast<int32_t>(shape.size());
  std::copy(shape.begin(), shape.end(), dims.d);
  return dims;
}

Shape to_shape(const Dims &dims) { return {dims.d, dims.d + std::max(dims.nbDims, 0)}; }

std::string_view bytes_of(const IHostMemory &memory) {
  return {static_cast<const char *>(memory.data()), memory.size()};
}

void check_model(const std::string &onnx, const Settings &settings) { parse(onnx, settings); }

std::unique_ptr<IHostMemory> build_plan(const std::string &onnx, const Settings &settings,
                                        const Profile &profile, std::string &timings) {
  Parsed parsed = parse(onnx, settings);
  const auto config = own(parsed.builder->createBuilderConfig(), "configure the builder");
  config->clearFlag(BuilderFlag::kTF32); // It keeps only 10 bits of a float's 23
  choose_types(*parsed.network, *config, settings);
  if (settings.workspace_limit)
    config->setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, settings.workspace_limit);
  if (!profile.empty()) add_profile(*parsed.builder, *config, profile);
  if (!timings.empty()) parsed.timings = attach_timings(*config, timings);
  if (!parsed.timings) parsed.timings = attach_timings(*config, {});
  require(parsed.timings != nullptr, "start a timing cache");

  forget_errors();
  auto plan =
      own(parsed.builder->buildSerializedNetwork(*parsed.network, *config), "build an engine");
  timings = bytes_of(*own(parsed.timings->serialize(), "read the timing cache"));
  return plan;
}
