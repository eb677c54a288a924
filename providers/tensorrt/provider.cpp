// The TensorRT provider. This code has never been run on TensorRT, only against a stand-in.
#include "tensorrt/partition.h"

extern "C" {
#include "tensorrt/claim.h"
}

namespace {

struct Instance {
  explicit Instance(Options options) : settings(read_settings(options)), device(settings.device) {}
  const Settings settings;
  const Device device;
};

struct Bound {
  Partition &partition;
  const gimbal_schedule &schedule;
};

const Device &device_of(void *instance) { return static_cast<Instance *>(instance)->device; }

template <class Work> bool on_device(const Device &device, gimbal_failure *failure, Work work) {
  const OnDevice current(device);
  return guarded(failure, work);
}

bool open_instance(const char *const *keys, const char *const *values, size_t count, void **result,
                   gimbal_failure *failure) {
  return guarded(failure, [&] { *result = new Instance({keys, values, count}); });
}

void close_instance(void *instance) { delete static_cast<Instance *>(instance); }

bool compile(void *object, const gimbal_partition *partition, int threads, void **result,
             gimbal_failure *failure) {
  const auto &instance = *static_cast<Instance *>(object);
  return on_device(instance.device, failure, [&] {
    *result = new Partition(*partition, instance.settings, instance.device);
  });
}

void release_compiled(void *compiled) {
  const auto *partition = static_cast<Partition *>(compiled);
  const OnDevice current(partition->device);
  delete partition;
}

bool bind_partition(void *compiled, const gimbal_schedule *schedule, void **result,
                    gimbal_failure *failure) {
  auto &partition = *static_cast<Partition *>(compiled);
  return on_device(partition.device, failure, [&] {
    partition.bind(*schedule);
    *result = new Bound{partition, *schedule};
  });
}

void release_bound(void *bound) { delete static_cast<Bound *>(bound); }

bool run(void *object, void *const *inputs, void *const *outputs, gimbal_failure *failure) {
  const auto &bound = *static_cast<Bound *>(object);
  return on_device(bound.partition.device, failure,
                   [&] { bound.partition.run(bound.schedule, inputs, outputs); });
}

bool allocate(void *instance, size_t bytes, bool pinned, void **buffer, gimbal_failure *failure) {
  return on_device(device_of(instance), failure, [&] { *buffer = allocate_memory(bytes, pinned); });
}

void release(void *instance, void *buffer, bool pinned) {
  const OnDevice current(device_of(instance));
  release_memory(buffer, pinned);
}

bool copy(void *instance, void *target, const void *source, size_t bytes,
          gimbal_direction direction, gimbal_failure *failure) {
  return on_device(device_of(instance), failure, [&] {
    queue_copy(target, source, bytes, direction, CU_STREAM_PER_THREAD);
    wait_for_stream(CU_STREAM_PER_THREAD);
  });
}

bool synchronize(void *instance, gimbal_failure *failure) {
  return on_device(device_of(instance), failure, wait_for_device);
}

gimbal_provider make_table() {
  gimbal_provider table = {GIMBAL_PROVIDER_VERSION};
  table.wants_onnx = table.needs_ordinary_values = true;
  table.open = open_instance;
  table.close = close_instance;
  table.claim = claim_for_tensorrt;
  table.compile = compile;
  table.release_compiled = release_compiled;
  table.bind = bind_partition;
  table.release_bound = release_bound;
  table.run = run;
  table.allocate = allocate;
  table.release = release;
  table.copy = copy;
  table.synchronize = synchronize;
  return table;
}

} // namespace

const gimbal_provider *gimbal_provider_entry(void) {
  static const gimbal_provider table = make_table();
  return &table;
}
