// A partition and its engine, which is built again when a shape leaves its ranges. The ranges only
// grow, so the newest engine serves every schedule that was bound before.
#pragma once

#include <mutex>
#include <optional>

#include "tensorrt/cache.h"
#include "tensorrt/engine.h"
#include "tensorrt/settings.h"

// All of it, even its destruction, needs the device to be the thread's. Runs take turns.
class Partition {
public:
  // Takes the engine from the cache, or builds it now if all ranges are known.
  Partition(const gimbal_partition &partition, const Settings &chosen, const Device &gpu);

  void bind(const gimbal_schedule &schedule);
  void run(const gimbal_schedule &schedule, void *const *inputs, void *const *outputs);

  const Device &device;

private:
  void load(std::string_view plan);
  void load_from_cache();
  void build(const Profile &ranges);

  const gimbal_partition &description;
  const Settings &settings;
  CacheFile engine_file, timing_file;
  Stream stream;
  std::mutex mutex; // For the rest
  std::string onnx, timings;
  Profile profile;
  std::unique_ptr<Engine> engine;
  std::optional<Failure> refusal; // Of a build without any room, after which none is tried
};
