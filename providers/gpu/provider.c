// The table that Gimbal calls.
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "common/options.h"
#include "gpu/operators/operators.h"
#include "gpu/state.h"

static const OptionKeys KEYS = {
    .acting = "device_id device_type gpu_mem_limit user_compute_stream fast_path use_tf32 "
              "enable_cudnn enable_cuda_graph",
    .hints = "has_user_compute_stream arena_extend_strategy do_copy_in_default_stream "
             "use_ep_level_unified_stream prefer_nhwc fuse_conv_bias sdpa_kernel "
             "enable_skip_layer_norm_strict_mode cudnn_conv_algo_search "
             "cudnn_conv_use_max_workspace cudnn_conv1d_pad_to_nc1d miopen_conv_exhaustive_search "
             "miopen_conv_use_max_workspace enable_hip_graph tunable_op_enable "
             "tunable_op_tuning_enable tunable_op_max_tuning_duration_ms "
             "external_data_loader_reading_threads",
    .refused = "gpu_external_alloc gpu_external_free gpu_external_empty_cache "
               "default_memory_arena_cfg"};

static bool check_type(const Device *device, const char *wanted, gimbal_failure *failure) {
  if (!wanted) return true;
  if (!is_listed("CPU GPU", wanted))
    return report(failure, GIMBAL_INVALID_ARGUMENT, "device_type is \"%s\", but must be CPU or GPU",
                  wanted);
  return device->traits.is_cpu == !strcmp(wanted, "CPU") ||
         report(failure, GIMBAL_UNSUPPORTED, "device %d is not a %s", device->id, wanted);
}

static bool read_settings(Options options, Settings *settings, gimbal_failure *failure) {
  static const Vendor no_vendor;
  *settings = (Settings){
      .allows_tf32 = true, .allows_cudnn = true, .allows_graphs = true, .vendor = &no_vendor};
  uint64_t stream = 0;
  if (!read_number(options, "user_compute_stream", UINT64_MAX, &stream, failure) ||
      !read_flag(options, "fast_path", &settings->is_fast, failure))
    return false;
  memcpy(&settings->stream, &stream, sizeof settings->stream);
  return !settings->is_fast ||
         (read_flag(options, "use_tf32", &settings->allows_tf32, failure) &&
          read_flag(options, "enable_cudnn", &settings->allows_cudnn, failure) &&
          read_flag(options, "enable_cuda_graph", &settings->allows_graphs, failure));
}

static bool open_instance(const char *const *keys, const char *const *values, size_t count,
                          void **result, gimbal_failure *failure) {
  const Options options = {keys, values, count};
  uint64_t id = 0, limit = 0;
  Device *device;
  Settings settings;
  if (!check_options(options, KEYS, failure) ||
      !read_number(options, "device_id", INT_MAX, &id, failure) ||
      !read_number(options, "gpu_mem_limit", UINT64_MAX, &limit, failure) ||
      !read_settings(options, &settings, failure) || !device_find((int)id, &device, failure) ||
      !check_type(device, option_or(options, "device_type", NULL), failure) ||
      !driver_accept(device->driver, &settings, failure))
    return false;
  Instance *instance = *result = malloc(sizeof *instance);
  if (!instance) return report_no_memory(failure);
  *instance = (Instance){.device = device,
                         .settings = settings,
                         .queue = settings.stream || settings.is_fast ? &instance->own_queue
                                                                      : &device->queue,
                         .own_queue = {device->driver, settings},
                         .pool = {device->driver, settings.is_fast, limit ? limit : UINT64_MAX}};
  pthread_mutex_init(&instance->own_queue.mutex, NULL);
  pthread_mutex_init(&instance->pool.mutex, NULL);
  return true;
}

static void close_instance(void *handle) {
  Instance *instance = handle;
  Queue *queue = &instance->own_queue;
  gimbal_failure ignored;
  if (queue->stream && queue_enter(queue, &ignored)) {
    stream_close(queue->stream);
    queue_leave(queue);
  }
  pthread_mutex_destroy(&queue->mutex);
  pthread_mutex_destroy(&instance->pool.mutex);
  free(instance);
}

static unsigned abilities(void *instance) {
  return ((Instance *)instance)->settings.is_basic ? 0
                                                   : GIMBAL_TAKES_FUSIONS | GIMBAL_UPDATES_STATES;
}

static const char *claim(void *instance, const gimbal_node *node) {
  return find_refusal(node, &((Instance *)instance)->settings);
}

static bool allocate(void *instance, size_t bytes, bool pinned, void **buffer,
                     gimbal_failure *failure) {
  return pool_take(&((Instance *)instance)->pool, pinned ? FOR_PINNED_VALUES : FOR_VALUES, &bytes,
                   buffer, failure);
}

static void release(void *instance, void *buffer, bool pinned) {
  pool_give(&((Instance *)instance)->pool, buffer);
}

static bool copy(void *instance, void *target, const void *source, size_t bytes,
                 gimbal_direction direction, gimbal_failure *failure) {
  Queue *queue = ((Instance *)instance)->queue;
  if (!queue_enter(queue, failure)) return false;
  const bool done = stream_copy(queue->stream, (Address){target}, (Address){(void *)source}, bytes,
                                direction, failure) &&
                    stream_finish(queue->stream, failure);
  queue_leave(queue);
  return done;
}

static bool synchronize(void *instance, gimbal_failure *failure) {
  Driver *driver = ((Instance *)instance)->device->driver;
  if (!driver_enter(driver, failure)) return false;
  const bool done = driver_synchronize(driver, failure);
  driver_leave(driver);
  return done;
}

// The instance may live on, for the sake of values or options, so it gives its memory back now.
static void release_compiled(void *handle) {
  Compiled *compiled = handle;
  Instance *instance = compiled->instance;
  gimbal_failure ignored;
  if (queue_enter(instance->queue, &ignored)) {
    weights_release(&compiled->weights);
    if (!pool_add_users(&instance->pool, -1)) release_areas(instance);
    queue_leave(instance->queue);
  }
  free(compiled);
}

static bool compile(void *handle, const gimbal_partition *partition, int threads, void **result,
                    gimbal_failure *failure) {
  Instance *instance = handle;
  if (!queue_enter(instance->queue, failure)) return false;
  Compiled *compiled = *result = malloc(sizeof *compiled);
  bool done = compiled || report_no_memory(failure);
  if (compiled) {
    *compiled = (Compiled){instance, .input_count = partition->input_count,
                           .output_count = partition->output_count};
    pool_add_users(&instance->pool, 1);
    done = weights_upload(&compiled->weights, &instance->pool, instance->queue->stream, partition,
                          failure);
  }
  queue_leave(instance->queue);
  if (compiled && !done) release_compiled(compiled);
  return done;
}

static void release_bound(void *handle) {
  Bound *bound = handle;
  Instance *instance = bound->compiled->instance;
  gimbal_failure ignored;
  if (queue_enter(instance->queue, &ignored)) {
    for (int i = 0; i < KEPT_RECORDINGS; i++)
      release_recording(instance, &bound->recordings[i]);
    plan_free(&bound->plan);
    queue_leave(instance->queue);
  }
  pool_give(&instance->pool, bound->constants);
  free(bound->findings);
  free(bound);
}

static bool make_plan(Bound *bound, const gimbal_schedule *schedule, gimbal_failure *failure) {
  Compiled *compiled = bound->compiled;
  Instance *instance = compiled->instance;
  if (!queue_enter(instance->queue, failure)) return false;
  const bool done = plan_make(&(Planner){.plan = &bound->plan,
                                         .device = instance->device,
                                         .stream = instance->queue->stream,
                                         .settings = &instance->settings,
                                         .weights = &compiled->weights,
                                         .schedule = schedule,
                                         .input_count = compiled->input_count,
                                         .output_count = compiled->output_count,
                                         .failure = failure});
  queue_leave(instance->queue);
  return done;
}

static bool prepare_memory(Bound *bound, gimbal_failure *failure) {
  Instance *instance = bound->compiled->instance;
  const Plan *plan = &bound->plan;
  bound->findings = calloc(plan->check_count + 1, sizeof *bound->findings);
  if (!bound->findings) return report_no_memory(failure);
  return !plan->constant_bytes ||
         (allocate(instance, plan->constant_bytes, false, &bound->constants, failure) &&
          copy(instance, bound->constants, plan->constants, plan->constant_bytes, GIMBAL_TO_DEVICE,
               failure));
}

static bool bind(void *handle, const gimbal_schedule *schedule, void **result,
                 gimbal_failure *failure) {
  Compiled *compiled = handle;
  const size_t inputs = compiled->input_count, count = inputs + compiled->output_count;
  Bound *bound = *result = calloc(1, sizeof *bound + count * sizeof(Port));
  if (!bound) return report_no_memory(failure);
  bound->compiled = compiled;
  for (size_t i = 0; i < count; i++)
    bound->ports[i].bytes =
        (i < inputs ? schedule->inputs[i] : schedule->outputs[i - inputs])->bytes;
  if (make_plan(bound, schedule, failure) && prepare_memory(bound, failure)) return true;
  release_bound(bound);
  return false;
}

const gimbal_provider *gimbal_provider_entry(void) {
  static const gimbal_provider provider = {GIMBAL_PROVIDER_VERSION,
                                           .open = open_instance,
                                           .close = close_instance,
                                           .claim = claim,
                                           .compile = compile,
                                           .release_compiled = release_compiled,
                                           .bind = bind,
                                           .release_bound = release_bound,
                                           .allocate = allocate,
                                           .release = release,
                                           .copy = copy,
                                           .abilities = abilities,
                                           .run_anywhere = run_bound,
                                           .synchronize = synchronize};
  return &provider;
}
