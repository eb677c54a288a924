// The OpenVINO provider: its options, which are ONNX Runtime's, and its table.
#include <stdlib.h>
#include <string.h>

#include "common/options.h"
#include "openvino/openvino.h"

enum { MOST_THREADS = 9999 };

static const OptionKeys KEYS = {
    .acting = "device_type device_id precision num_of_threads num_streams cache_dir "
              "disable_dynamic_shapes load_config library_path",
    .hints = "model_priority enable_opencl_throttling enable_qdq_optimizer enable_npu_fast_compile "
             "reshape_input layout",
    .refused = "context enable_causallm"};

// device_id is the older key for a device's name, so it must not say anything else.
static bool check_device_id(Options options, const char *device, gimbal_failure *failure) {
  const char *id = option_or(options, "device_id", "0");
  return !strcmp(id, "0") || !strcmp(id, device) ||
         report(failure, GIMBAL_INVALID_ARGUMENT,
                "device_id is \"%s\", but the device is %s; name it in device_type, as in GPU.1",
                id, device);
}

static void close_instance(void *object) {
  Instance *instance = object;
  free(instance->device);
  free(instance->threads);
  free(instance->streams);
  free(instance->cache_folder);
  free(instance->config_words);
  free(instance);
}

static bool read_options(Options options, Instance *instance, gimbal_failure *failure) {
  *instance = (Instance){.device = strdup(option_or(options, "device_type", "CPU")),
                         .threads = strdup(option_or(options, "num_of_threads", "")),
                         .streams = strdup(option_or(options, "num_streams", "")),
                         .cache_folder = strdup(option_or(options, "cache_dir", ""))};
  if (!instance->device || !instance->threads || !instance->streams || !instance->cache_folder)
    return report_no_memory(failure);
  uint64_t number;
  if (!read_number(options, "num_of_threads", MOST_THREADS, &number, failure) ||
      !read_number(options, "num_streams", MOST_THREADS, &number, failure) ||
      !read_flag(options, "disable_dynamic_shapes", &instance->is_always_static, failure))
    return false;

  // Older programs say "GPU_FP16".
  char *suffix = strstr(instance->device, "_FP");
  // An NPU has nothing wider.
  const char *usual = strstr(instance->device, "NPU") ? "FP16" : "FP32";
  const char *precision = option_or(options, "precision", suffix ? suffix + 1 : usual);
  if (!is_listed("FP32 FP16 ACCURACY", precision))
    return report(failure, GIMBAL_INVALID_ARGUMENT,
                  "precision is \"%s\", but must be FP32, FP16 or ACCURACY", precision);
  instance->precision = strcmp(precision, "FP16") ? "f32" : "f16";
  if (suffix) *suffix = 0;
  return check_device_id(options, instance->device, failure);
}

// A list, as in "AUTO:GPU,CPU", is for OpenVINO to judge when it compiles.
static bool find_device(const char *device, gimbal_failure *failure) {
  char *name = NULL;
  if (strchr(device, ':')) return true;
  const bool exists = !ov.core_get_property(ov.core, device, "FULL_DEVICE_NAME", &name);
  ov.free(name);
  return exists || report(failure, GIMBAL_UNSUPPORTED, "OpenVINO finds no device \"%s\"", device);
}

static bool open_instance(const char *const *keys, const char *const *values, size_t count,
                          void **result, gimbal_failure *failure) {
  const Options options = {keys, values, count};
  if (!check_options(options, KEYS, failure)) return false;
  const char *config = option_or(options, "load_config", NULL);
  Instance *instance = *result = malloc(sizeof *instance);
  if (!instance) return report_no_memory(failure);
  if (read_options(options, instance, failure) &&
      load_library(option_or(options, "library_path", NULL), failure) &&
      find_device(instance->device, failure) && (!config || load_config(instance, config, failure)))
    return true;
  close_instance(instance);
  return false;
}

const gimbal_provider *gimbal_provider_entry(void) {
  static const gimbal_provider provider = {GIMBAL_PROVIDER_VERSION,
                                           .wants_onnx = true,
                                           .open = open_instance,
                                           .close = close_instance,
                                           .claim = claim_node,
                                           .compile = compile_partition,
                                           .release_compiled = release_compiled,
                                           .bind = bind_partition,
                                           .release_bound = release_bound,
                                           .run = run_partition,
                                           .needs_ordinary_values = true};
  return &provider;
}
