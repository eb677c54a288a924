#include "tensorrt/settings.h"

#include <algorithm>
#include <charconv>
#include <climits>
#include <filesystem>
#include <sstream>

#include "tensorrt/failure.h"

namespace {

// bfloat16 and int8 are hints, since an engine may always compute in the model's own types.
const OptionKeys KEYS = {
    /* acting */
    "device_id user_compute_stream has_user_compute_stream trt_max_workspace_size trt_fp16_enable "
    "trt_layer_norm_fp32_fallback trt_profile_min_shapes trt_profile_opt_shapes "
    "trt_profile_max_shapes trt_engine_cache_enable trt_engine_cache_path trt_engine_cache_prefix "
    "trt_timing_cache_enable trt_timing_cache_path",
    /* hints */
    "trt_bf16_enable trt_int8_enable trt_int8_calibration_table_name "
    "trt_int8_use_native_calibration_table trt_max_partition_iterations trt_min_subgraph_size "
    "trt_dla_core trt_engine_hw_compatible trt_force_timing_cache "
    "trt_force_sequential_engine_build trt_context_memory_sharing_enable trt_detailed_build_log "
    "trt_build_heuristics_enable trt_sparsity_enable trt_builder_optimization_level "
    "trt_auxiliary_streams trt_tactic_sources trt_cuda_graph_enable trt_preview_features "
    "trt_onnx_model_folder_path trt_ep_context_embed_mode trt_ep_context_file_path "
    "trt_engine_decryption_lib_path trt_load_user_initializer",
    /* refused */
    "trt_dla_enable trt_dump_subgraphs trt_dump_ep_context_model trt_engine_decryption_enable "
    "trt_weight_stripped_engine_enable trt_extra_plugin_lib_paths trt_op_types_to_exclude "
    "trt_onnx_bytestream trt_onnx_bytestream_size trt_external_data_bytestream "
    "trt_external_data_bytestream_size"};

// A file's name has at most 255 bytes, and the digest and the endings take 83.
constexpr size_t LONGEST_PREFIX = 160;

uint64_t number_option(Options options, const char *key, uint64_t most) {
  gimbal_failure failure;
  uint64_t number = 0;
  if (!read_number(options, key, most, &number, &failure)) throw Failure(failure);
  return number;
}

bool flag_option(Options options, const char *key) {
  gimbal_failure failure;
  bool flag = false;
  if (!read_flag(options, key, &flag, &failure)) throw Failure(failure);
  return flag;
}

// As in "1x3x224x224". Empty if it is anything else.
Shape parse_shape(const std::string &text) {
  Shape shape;
  std::istringstream sizes(text + "x");
  for (std::string digits; std::getline(sizes, digits, 'x');) {
    int32_t size = -1;
    const char *end = digits.data() + digits.size();
    if (std::from_chars(digits.data(), end, size).ptr != end || size < 0) return {};
    shape.push_back(size);
  }
  return shape;
}

// As in "image:1x3x224x224,mask:1x64". A name comes more than once where ONNX Runtime is to make
// several profiles. They become one here, each size of which `pick` chooses.
template <class Pick> Shapes shapes_option(Options options, const char *key, Pick pick) {
  Shapes shapes;
  std::istringstream entries(option_or(options, key, ""));
  for (std::string entry; std::getline(entries, entry, ',');) {
    const size_t colon = entry.rfind(':');
    const Shape shape = colon == std::string::npos ? Shape() : parse_shape(entry.substr(colon + 1));
    Shape &joined = shapes.try_emplace(entry.substr(0, colon), shape).first->second;
    if (shape.empty() || shape.size() != joined.size())
      throw Failure(GIMBAL_INVALID_ARGUMENT, key + (" has \"" + entry) +
                                                 "\" in the place of an input's name and shape, "
                                                 "such as image:1x3x224x224");
    std::transform(joined.begin(), joined.end(), shape.begin(), joined.begin(), pick);
  }
  return shapes;
}

bool is_within(const Shape &inner, const Shape &outer) {
  return std::equal(inner.begin(), inner.end(), outer.begin(), outer.end(), std::less_equal<>());
}

Profile read_profile(Options options) {
  const auto smaller = [](int64_t one, int64_t other) { return std::min(one, other); };
  const auto first = [](int64_t one, int64_t) { return one; };
  const auto larger = [](int64_t one, int64_t other) { return std::max(one, other); };
  Profile profile;
  for (const auto &[name, shape] : shapes_option(options, "trt_profile_min_shapes", smaller))
    profile[name].least = shape;
  for (const auto &[name, shape] : shapes_option(options, "trt_profile_opt_shapes", first))
    profile[name].usual = shape;
  for (const auto &[name, shape] : shapes_option(options, "trt_profile_max_shapes", larger))
    profile[name].most = shape;
  for (const auto &[name, range] : profile)
    if (!is_within(range.least, range.usual) || !is_within(range.usual, range.most))
      throw Failure(GIMBAL_INVALID_ARGUMENT,
                    "trt_profile_min_shapes, trt_profile_opt_shapes and trt_profile_max_shapes "
                    "must each give \"" +
                        name + "\" a shape of the same rank, with min <= opt <= max on every axis");
  return profile;
}

std::string read_prefix(Options options) {
  std::string prefix = option_or(options, "trt_engine_cache_prefix", "gimbal");
  if (prefix.size() <= LONGEST_PREFIX && prefix.find('/') == std::string::npos) return prefix;
  throw Failure(GIMBAL_INVALID_ARGUMENT,
                "trt_engine_cache_prefix must have no slash, and at most " +
                    std::to_string(LONGEST_PREFIX) + " bytes");
}

std::string make_stem(Options options, const char *key, const std::string &prefix) {
  const std::filesystem::path folder = std::filesystem::absolute(option_or(options, key, "."));
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (!error) return (folder / (prefix + "_")).string();
  throw Failure(GIMBAL_INVALID_ARGUMENT, key + (" is \"" + folder.string()) +
                                             "\", where no folder can be made: " + error.message());
}

} // namespace

Settings read_settings(Options options) {
  gimbal_failure failure;
  if (!check_options(options, KEYS, &failure)) throw Failure(failure);
  Settings settings;
  settings.device = static_cast<int>(number_option(options, "device_id", INT_MAX));
  // As in ONNX Runtime, the address alone decides, whatever has_user_compute_stream says.
  settings.stream = number_option(options, "user_compute_stream", UINTPTR_MAX);
  settings.workspace_limit = number_option(options, "trt_max_workspace_size", SIZE_MAX);
  settings.allows_float16 = flag_option(options, "trt_fp16_enable");
  settings.keeps_norms_wide = flag_option(options, "trt_layer_norm_fp32_fallback");
  settings.profile = read_profile(options);
  if (flag_option(options, "trt_engine_cache_enable"))
    settings.engine_stem = make_stem(options, "trt_engine_cache_path", read_prefix(options));
  if (flag_option(options, "trt_timing_cache_enable")) {
    const bool has_own = option_or(options, "trt_timing_cache_path", nullptr);
    settings.timing_stem =
        make_stem(options, has_own ? "trt_timing_cache_path" : "trt_engine_cache_path", "gimbal");
  }
  return settings;
}
