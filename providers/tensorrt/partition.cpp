#include "tensorrt/partition.h"

#include <algorithm>

#include "tensorrt/builder.h"

namespace {

// The user's ranges for these inputs. As in ONNX Runtime, a fixed axis keeps the model's size.
Profile given_ranges(const gimbal_partition &partition, const Profile &given) {
  Profile profile;
  for (size_t i = 0; i < partition.input_count; i++) {
    const gimbal_operand *input = partition.inputs[i];
    const auto found = given.find(input->name);
    if (found == given.end() || !has_open_axes(input)) continue;
    ShapeRange &range = profile[input->name] = found->second;
    if (range.usual.size() != input->rank)
      throw Failure(GIMBAL_INVALID_ARGUMENT, "the trt_profile options must give \"" + found->first +
                                                 "\" " + std::to_string(input->rank) + " axes");
    for (size_t axis = 0; axis < input->rank; axis++)
      if (input->shape[axis] >= 0)
        range.least[axis] = range.usual[axis] = range.most[axis] = input->shape[axis];
  }
  return profile;
}

// Engines and timings hold for one build of TensorRT on one kind of GPU.
std::string platform_key(const Device &device) {
  return std::to_string(getInferLibVersion()) + "." + std::to_string(getInferLibBuildVersion()) +
         " " + device.model;
}

// The ranges that runs have added are in the engine, so a session starts from the latest.
std::string engine_key(const std::string &onnx, const Settings &settings, const Profile &given) {
  std::string key = digest_of(onnx);
  for (const uint64_t choice : {settings.workspace_limit, uint64_t{settings.allows_float16},
                                uint64_t{settings.keeps_norms_wide}})
    key += " " + std::to_string(choice);
  for (const auto &[name, range] : given) {
    key += " " + digest_of(name);
    for (const Shape &shape : {range.least, range.usual, range.most})
      for (const int64_t size : shape)
        key += " " + std::to_string(size);
  }
  return key;
}

} // namespace

Partition::Partition(const gimbal_partition &partition, const Settings &chosen, const Device &gpu)
    : device(gpu), description(partition), settings(chosen),
      timing_file(chosen.timing_stem, platform_key(gpu), ".timing"), stream(chosen.stream),
      onnx(static_cast<const char *>(partition.onnx), partition.onnx_size),
      profile(given_ranges(partition, chosen.profile)) {
  if (!settings.engine_stem.empty()) load_from_cache();
  const size_t open_inputs =
      std::count_if(partition.inputs, partition.inputs + partition.input_count, has_open_axes);
  if (!engine && profile.size() == open_inputs) build(profile);
  if (!engine) check_model(onnx, settings);
  if (!open_inputs) std::string().swap(onnx); // It is never built again
}

// The former engine stays if this fails.
void Partition::load(std::string_view plan) {
  auto loaded = std::make_unique<Engine>(plan, description);
  profile = loaded->profile();
  engine = std::move(loaded);
}

void Partition::load_from_cache() {
  engine_file =
      CacheFile(settings.engine_stem,
                platform_key(device) + "\n" + engine_key(onnx, settings, profile), ".engine");
  const std::string plan = engine_file.read();
  try {
    if (!plan.empty()) load(plan);
  } catch (const Failure &cause) {
    // A plan that TensorRT refuses for any other reason is built again.
    if (cause.code == GIMBAL_OUT_OF_MEMORY) throw;
  }
}

void Partition::build(const Profile &ranges) {
  // Other partitions and sessions add to the file too.
  if (std::string stored = timing_file.read(); !stored.empty()) timings = std::move(stored);
  const auto plan = build_plan(onnx, settings, ranges, timings);
  timing_file.write(timings);
  load(bytes_of(*plan));
  engine_file.write(bytes_of(*plan));
}

void Partition::bind(const gimbal_schedule &schedule) {
  Shapes shapes;
  for (size_t i = 0; i < description.input_count; i++)
    if (has_open_axes(description.inputs[i]))
      shapes[description.inputs[i]->name] = shape_of(schedule.inputs[i]);
  const std::lock_guard<std::mutex> lock(mutex);
  if (engine && covers(profile, shapes)) return;
  if (refusal) throw Failure(*refusal);
  const std::vector<Profile> candidates = wider_profiles(profile, shapes);
  for (const Profile &ranges : candidates)
    try {
      return build(ranges);
    } catch (const Failure &cause) {
      if (&ranges != &candidates.back()) continue;
      if (cause.code != GIMBAL_OUT_OF_MEMORY) refusal = cause;
      throw;
    }
}

void Partition::run(const gimbal_schedule &schedule, void *const *inputs, void *const *outputs) {
  const std::lock_guard<std::mutex> lock(mutex);
  engine->run(schedule, inputs, outputs, stream.handle);
}
