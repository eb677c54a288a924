// The table that Gimbal calls. Runs on one device take turns, so all the plans of a partition share
// its workspace.
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "common/options.h"
#include "gpu/operators/operators.h"

static const OptionKeys KEYS = {
    .acting = "device_id device_type gpu_mem_limit",
    .hints = "arena_extend_strategy do_copy_in_default_stream use_ep_level_unified_stream use_tf32 "
             "prefer_nhwc fuse_conv_bias sdpa_kernel enable_skip_layer_norm_strict_mode "
             "enable_cudnn cudnn_conv_algo_search cudnn_conv_use_max_workspace "
             "cudnn_conv1d_pad_to_nc1d miopen_conv_exhaustive_search miopen_conv_use_max_workspace "
             "enable_cuda_graph enable_hip_graph tunable_op_enable tunable_op_tuning_enable "
             "tunable_op_max_tuning_duration_ms external_data_loader_reading_threads",
    .refused = "user_compute_stream has_user_compute_stream gpu_external_alloc gpu_external_free "
               "gpu_external_empty_cache default_memory_arena_cfg"};

typedef struct {
  Device *device;
  uint64_t limit, used; // Bytes of weights and workspaces. Counted while the device is entered
} Instance;

typedef struct {
  Instance *instance;
  Device *device;
  void *workspace;
  size_t weight_bytes, workspace_bytes, operand_count, output_count;
  void *weights[]; // By the index of the operand
} Compiled;

typedef struct {
  Compiled *compiled;
  Plan plan;
  void *constants;
  bool has_stale_constants;
} Bound;

static bool check_type(const Device *device, const char *wanted, gimbal_failure *failure) {
  if (!wanted) return true;
  if (!is_listed("CPU GPU", wanted))
    return report(failure, GIMBAL_INVALID_ARGUMENT, "device_type is \"%s\", but must be CPU or GPU",
                  wanted);
  return device->traits.is_cpu == !strcmp(wanted, "CPU") ||
         report(failure, GIMBAL_UNSUPPORTED, "device %d is not a %s", device->id, wanted);
}

static bool open_instance(const char *const *keys, const char *const *values, size_t count,
                          void **result, gimbal_failure *failure) {
  const Options options = {keys, values, count};
  uint64_t id = 0, limit = 0;
  Device *device;
  if (!check_options(options, KEYS, failure) ||
      !read_number(options, "device_id", INT_MAX, &id, failure) ||
      !read_number(options, "gpu_mem_limit", UINT64_MAX, &limit, failure) ||
      !device_find((int)id, &device, failure) ||
      !check_type(device, option_or(options, "device_type", NULL), failure))
    return false;
  Instance *instance = *result = malloc(sizeof *instance);
  if (!instance) return report_no_memory(failure);
  *instance = (Instance){device, limit ? limit : UINT64_MAX};
  return true;
}

static const char *claim(void *instance, const gimbal_node *node) { return find_refusal(node); }

static bool allocate(void *instance, size_t bytes, bool pinned, void **buffer,
                     gimbal_failure *failure) {
  Device *device = ((Instance *)instance)->device;
  if (!device_enter(device, failure)) return false;
  const bool done = driver_allocate(device->driver, bytes, pinned, buffer, failure);
  device_leave(device);
  return done;
}

static void release(void *instance, void *buffer, bool pinned) {
  Device *device = ((Instance *)instance)->device;
  gimbal_failure ignored;
  if (!buffer || !device_enter(device, &ignored)) return;
  driver_release(device->driver, buffer, pinned);
  device_leave(device);
}

static bool copy(void *instance, void *target, const void *source, size_t bytes,
                 gimbal_direction direction, gimbal_failure *failure) {
  Device *device = ((Instance *)instance)->device;
  if (!device_enter(device, failure)) return false;
  const bool done = driver_copy(device->driver, target, source, bytes, direction, failure);
  device_leave(device);
  return done;
}

// Counts against gpu_mem_limit. The device has been entered.
static bool allocate_counted(Instance *instance, size_t bytes, void **buffer,
                             gimbal_failure *failure) {
  if (bytes > instance->limit - instance->used)
    return report(failure, GIMBAL_OUT_OF_MEMORY,
                  "gpu_mem_limit is %" PRIu64 " bytes, of which %" PRIu64
                  " are in use: no room for %zu more",
                  instance->limit, instance->used, bytes);
  if (!driver_allocate(instance->device->driver, bytes, false, buffer, failure)) return false;
  instance->used += bytes;
  return true;
}

static void drop_workspace(Compiled *compiled) {
  if (compiled->workspace) driver_release(compiled->device->driver, compiled->workspace, false);
  compiled->instance->used -= compiled->workspace_bytes;
  compiled->workspace = NULL;
  compiled->workspace_bytes = 0;
}

static void release_compiled(void *handle) {
  Compiled *compiled = handle;
  gimbal_failure ignored;
  if (device_enter(compiled->device, &ignored)) {
    for (size_t i = 0; i < compiled->operand_count; i++)
      if (compiled->weights[i])
        driver_release(compiled->device->driver, compiled->weights[i], false);
    compiled->instance->used -= compiled->weight_bytes;
    drop_workspace(compiled);
    device_leave(compiled->device);
  }
  free(compiled);
}

static bool upload_weight(Compiled *compiled, const gimbal_operand *operand,
                          gimbal_failure *failure) {
  if (!operand || !operand->is_weight || compiled->weights[operand->index]) return true;
  size_t bytes = element_size(operand->type);
  for (size_t axis = 0; axis < operand->rank; axis++)
    bytes *= operand->shape[axis];
  void **buffer = &compiled->weights[operand->index];
  if (!bytes) return true;
  if (!device_enter(compiled->device, failure)) return false;
  const bool has_room = allocate_counted(compiled->instance, bytes, buffer, failure);
  device_leave(compiled->device);
  if (!has_room) return false;
  compiled->weight_bytes += bytes;
  return copy(compiled->instance, *buffer, operand->weights, bytes, GIMBAL_TO_DEVICE, failure);
}

static bool compile(void *instance, const gimbal_partition *partition, int threads, void **handle,
                    gimbal_failure *failure) {
  Compiled *compiled = calloc(1, sizeof *compiled + partition->operand_count * sizeof(void *));
  if (!compiled) return report_no_memory(failure);
  *compiled = (Compiled){.instance = instance,
                         .device = ((Instance *)instance)->device,
                         .operand_count = partition->operand_count,
                         .output_count = partition->output_count};
  for (size_t index = 0; index < partition->node_count; index++)
    for (size_t i = 0; i < partition->nodes[index].input_count; i++) {
      if (upload_weight(compiled, partition->nodes[index].inputs[i], failure)) continue;
      release_compiled(compiled);
      return false;
    }
  *handle = compiled;
  return true;
}

static void release_bound(void *handle) {
  Bound *bound = handle;
  release(bound->compiled->instance, bound->constants, false);
  plan_free(&bound->plan);
  free(bound);
}

static bool bind(void *compiled, const gimbal_schedule *schedule, void **handle,
                 gimbal_failure *failure) {
  Bound *bound = calloc(1, sizeof *bound);
  if (!bound) return report_no_memory(failure);
  bound->compiled = compiled;
  Device *device = bound->compiled->device;
  bool done = device_enter(device, failure);
  if (done) {
    done = plan_make(&bound->plan, device, schedule, bound->compiled->output_count, failure);
    device_leave(device);
  }
  const size_t bytes = bound->plan.constant_bytes;
  if (!done ||
      (bytes && !allocate(bound->compiled->instance, bytes, false, &bound->constants, failure))) {
    release_bound(bound);
    return false;
  }
  bound->has_stale_constants = bytes > 0;
  *handle = bound;
  return true;
}

static bool prepare_memory(Bound *bound, gimbal_failure *failure) {
  Compiled *compiled = bound->compiled;
  Driver *driver = compiled->device->driver;
  const Plan *plan = &bound->plan;
  if (plan->workspace_bytes > compiled->workspace_bytes) {
    drop_workspace(compiled);
    if (!allocate_counted(compiled->instance, plan->workspace_bytes, &compiled->workspace, failure))
      return false;
    compiled->workspace_bytes = plan->workspace_bytes;
  }
  return !bound->has_stale_constants ||
         driver_copy(driver, bound->constants, plan->constants, plan->constant_bytes,
                     GIMBAL_TO_DEVICE, failure);
}

static void *find_buffer(const Bound *bound, Operand operand, void *const *inputs,
                         void *const *outputs) {
  if (!operand.is_used) return NULL;
  switch (operand.place) {
  case GIMBAL_IN_INPUT: return inputs[operand.index];
  case GIMBAL_IN_OUTPUT: return outputs[operand.index];
  case GIMBAL_IN_WORKSPACE: return bound->compiled->workspace;
  case GIMBAL_IN_WEIGHT: return bound->compiled->weights[operand.index];
  default: return bound->constants;
  }
}

static bool launch_all(Bound *bound, void *const *inputs, void *const *outputs,
                       gimbal_failure *failure) {
  Driver *driver = bound->compiled->device->driver;
  bool done = true;
  for (int i = 0; done && i < bound->plan.launch_count; i++) {
    Launch *launch = &bound->plan.launches[i];
    void *buffers[OPERAND_COUNT];
    for (int slot = 0; slot < OPERAND_COUNT; slot++)
      buffers[slot] = find_buffer(bound, launch->operands[slot], inputs, outputs);
    done = launch->kernel ? driver_launch(driver, launch->kernel, launch->groups, launch->threads,
                                          &launch->arguments, buffers, failure)
                          : driver_multiply(driver, &launch->arguments, buffers, failure);
  }
  // Even after a failure, nothing may be left at work on the caller's buffers.
  gimbal_failure later;
  return driver_finish(driver, done ? failure : &later) && done;
}

static bool check_indices(Bound *bound, gimbal_failure *failure) {
  const Plan *plan = &bound->plan;
  char *slots = malloc(plan->check_bytes);
  if (!slots) return report_no_memory(failure);
  bool done = driver_copy(bound->compiled->device->driver, slots, bound->constants,
                          plan->check_bytes, GIMBAL_TO_HOST, failure);
  for (int i = 0; done && i < plan->launch_count; i++) {
    const Launch *launch = &plan->launches[i];
    if (!launch->checks_indices) continue;
    int64_t index;
    memcpy(&index, slots + launch->arguments.offsets[THIRD], sizeof index);
    if (index)
      done = report(failure, GIMBAL_INVALID_ARGUMENT,
                    "index %" PRId64 " is out of range for an axis of size %d in node \"%s\" (%s)",
                    index, launch->arguments.of.gather.extent, launch->node->name,
                    launch->node->op_type);
  }
  free(slots);
  return done;
}

static bool run(void *handle, void *const *inputs, void *const *outputs, gimbal_failure *failure) {
  Bound *bound = handle;
  if (!device_enter(bound->compiled->device, failure)) return false;
  const bool done = prepare_memory(bound, failure) && launch_all(bound, inputs, outputs, failure) &&
                    (!bound->plan.check_bytes || check_indices(bound, failure));
  // OpenCL may find out only on first use that a buffer is too large.
  if (!done && failure->code == GIMBAL_OUT_OF_MEMORY) drop_workspace(bound->compiled);
  device_leave(bound->compiled->device);
  // A run that failed may have left an index among them.
  bound->has_stale_constants = !done && bound->constants;
  return done;
}

const gimbal_provider *gimbal_provider_entry(void) {
  static const gimbal_provider provider = {GIMBAL_PROVIDER_VERSION,
                                           .open = open_instance,
                                           .close = free,
                                           .claim = claim,
                                           .compile = compile,
                                           .release_compiled = release_compiled,
                                           .bind = bind,
                                           .release_bound = release_bound,
                                           .run = run,
                                           .allocate = allocate,
                                           .release = release,
                                           .copy = copy};
  return &provider;
}
