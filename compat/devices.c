#include "devices.h"

#include "allocator.h"
#include "options.h"

#include <stdlib.h>
#include <string.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#define SUFFIX "ExecutionProvider"

enum { MOST_CHOSEN = 8 };
enum { PREFER_GPU = 3, MAX_PERFORMANCE = 4, LAST_POLICY = 6 };

struct OrtHardwareDevice {
  Choice type;
  uint32_t vendor_id;
  const char *vendor;
};

struct OrtEpDevice {
  const char *provider;
  const OrtHardwareDevice *hardware;
  const char *memory; // The provider whose memory it works on; NULL for the host's
};

static const OrtHardwareDevice cpu = {DEVICE_CPU, 0, ""}, nvidia = {DEVICE_GPU, NVIDIA, "NVIDIA"},
                               amd = {DEVICE_GPU, AMD, "AMD"}, other_gpu = {DEVICE_GPU, 0, ""};

static const OrtEpDevice known[] = {
    {"CPU" SUFFIX, &cpu},
    {"CUDA" SUFFIX, &nvidia, "CUDA" SUFFIX},
    {"Tensorrt" SUFFIX, &nvidia, "CUDA" SUFFIX},
    {"ROCM" SUFFIX, &amd, "ROCM" SUFFIX},
    {"OpenCL" SUFFIX, &other_gpu, "OpenCL" SUFFIX},
    {"OpenCL" SUFFIX, &cpu, "OpenCL" SUFFIX},
    {"OpenVINO" SUFFIX, &cpu},
};

typedef struct {
  const OrtEpDevice *items[COUNT_OF(known)];
  size_t count;
} DeviceList;

const OrtEpDevice *cpu_device(void) { return known; }

// GetAvailableProviders names the accelerators before the CPU, and the others after it.
static OrtStatus *find_devices(DeviceList *list) {
  char **names;
  int count, place_of_cpu = 0;
  TRY(GetAvailableProviders(&names, &count));
  while (strcmp(names[place_of_cpu], known->provider) != 0)
    place_of_cpu++;
  for (const OrtEpDevice *device = known; device < known + COUNT_OF(known); device++) {
    int place = 0;
    while (place < count && strcmp(names[place], device->provider) != 0)
      place++;
    if (place < count && (place >= place_of_cpu) == (device->hardware == &cpu))
      list->items[list->count++] = device;
  }
  return ReleaseAvailableProviders(names, count);
}

OrtStatus *GetEpDevices(const OrtEnv *env, const OrtEpDevice *const **devices, size_t *count) {
  static _Atomic(DeviceList *) found;
  *count = 0;
  if (!found) {
    DeviceList *list = calloc(1, sizeof *list);
    if (!list) return allocated(NULL);
    OrtStatus *status = find_devices(list);
    if (status || !atomic_compare_exchange_strong(&found, &(DeviceList *){NULL}, list)) free(list);
    TRY(status);
  }
  const DeviceList *list = found;
  *devices = list->items;
  *count = list->count;
  return NULL;
}

// Several providers may work on one piece of hardware.
static OrtStatus *find_hardware(const OrtHardwareDevice **hardware, size_t *count) {
  const OrtEpDevice *const *devices = NULL;
  size_t device_count;
  *count = 0;
  TRY(GetEpDevices(NULL, &devices, &device_count));
  for (size_t i = 0; i < device_count; i++) {
    size_t place = 0;
    while (place < *count && hardware[place] != devices[i]->hardware)
      place++;
    if (place == *count) hardware[(*count)++] = devices[i]->hardware;
  }
  return NULL;
}

OrtStatus *GetNumHardwareDevices(const OrtEnv *env, size_t *count) {
  const OrtHardwareDevice *hardware[COUNT_OF(known)];
  return find_hardware(hardware, count);
}

OrtStatus *GetHardwareDevices(const OrtEnv *env, const OrtHardwareDevice **devices, size_t room) {
  size_t count;
  TRY(GetNumHardwareDevices(env, &count));
  TRY(require_array_size(room, count));
  return find_hardware(devices, &count);
}

// ---- What a device tells of itself

static const OrtKeyValuePairs no_pairs;

static OrtHardwareDevice with_vendor(const OrtHardwareDevice *hardware) {
#ifdef __x86_64__
  unsigned leaves, name, unused[2];
  if (hardware == &cpu && __get_cpuid(0, &leaves, &name, &unused[0], &unused[1])) {
    if (name == signature_INTEL_ebx) return (OrtHardwareDevice){DEVICE_CPU, 0x8086, "Intel"};
    if (name == signature_AMD_ebx) return (OrtHardwareDevice){DEVICE_CPU, 0x1022, "AMD"};
  }
#endif
  return *hardware;
}

Choice HardwareDevice_Type(const OrtHardwareDevice *hardware) { return hardware->type; }
uint32_t HardwareDevice_VendorId(const OrtHardwareDevice *hardware) {
  return with_vendor(hardware).vendor_id;
}
const char *HardwareDevice_Vendor(const OrtHardwareDevice *hardware) {
  return with_vendor(hardware).vendor;
}
const OrtKeyValuePairs *HardwareDevice_Metadata(const OrtHardwareDevice *hardware) {
  return &no_pairs;
}

const char *EpDevice_EpName(const OrtEpDevice *device) { return device->provider; }
const char *EpDevice_EpVendor(const OrtEpDevice *device) { return "Gimbal"; }
const OrtKeyValuePairs *EpDevice_EpMetadata(const OrtEpDevice *device) { return &no_pairs; }
const OrtKeyValuePairs *EpDevice_EpOptions(const OrtEpDevice *device) { return &no_pairs; }
const OrtHardwareDevice *EpDevice_Device(const OrtEpDevice *device) { return device->hardware; }

const OrtMemoryInfo *EpDevice_MemoryInfo(const OrtEpDevice *device, Choice memory_type) {
  const bool is_pinned = memory_type == HOST_ACCESSIBLE;
  if (!device->memory) return is_pinned ? NULL : host_memory();
  OrtAllocator *allocator = NULL;
  ReleaseStatus(device_allocator(&(gimbal_memory){device->memory, 0, is_pinned}, &allocator));
  return allocator ? allocator->describe(allocator) : NULL;
}

// ---- Choosing

OrtStatus *SessionOptionsAppendExecutionProvider_V2(OrtSessionOptions *options, OrtEnv *env,
                                                    const OrtEpDevice *const *devices,
                                                    size_t device_count, Names keys, Names values,
                                                    size_t count) {
  if (!device_count || !devices[0]) return failure(CODE_INVALID_ARGUMENT, "no device is given");
  for (size_t i = 1; i < device_count; i++)
    if (devices[i] != devices[0])
      return failure(CODE_INVALID_ARGUMENT, "the devices must all be those of %s",
                     devices[0]->provider);
  return SessionOptionsAppendExecutionProvider(options, devices[0]->provider, keys, values, count);
}

// The other policies ask for an NPU or the CPU, and no provider has an NPU.
OrtStatus *SessionOptionsSetEpSelectionPolicy(OrtSessionOptions *options, Choice policy) {
  if (policy > LAST_POLICY)
    return failure(CODE_INVALID_ARGUMENT, "the policy is %u, but must be from 0 to %d", policy,
                   LAST_POLICY);
  options->settings.prefers_gpu = policy == PREFER_GPU || policy == MAX_PERFORMANCE;
  options->settings.choose_devices = NULL;
  return NULL;
}

OrtStatus *SessionOptionsSetEpSelectionPolicyDelegate(OrtSessionOptions *options,
                                                      ChooseDevices choose, void *user) {
  options->settings.prefers_gpu = false;
  options->settings.choose_devices = choose;
  options->settings.choose_user = user;
  return NULL;
}

static OrtStatus *describe_model(const gimbal_signature *model, OrtKeyValuePairs *pairs) {
  static const char *const keys[] = {"producer_name", "domain", "doc_string", "graph_name",
                                     "graph_description"};
  for (size_t field = 0; field < COUNT_OF(keys); field++)
    TRY(pairs_set(pairs, keys[field], gimbal_signature_field(model, (gimbal_field)field)));
  TRY(pairs_set_number(pairs, "model_version", gimbal_signature_version(model)));
  const char *key, *value;
  for (size_t i = 0; gimbal_signature_property(model, i, &key, &value); i++)
    TRY(pairs_set(pairs, key, value));
  return NULL;
}

static OrtStatus *ask_client(const Settings *settings, const gimbal_signature *model,
                             DeviceList offered, const OrtEpDevice **chosen, size_t *count) {
  OrtKeyValuePairs metadata = {0};
  OrtStatus *status = describe_model(model, &metadata);
  if (!status)
    status = settings->choose_devices(offered.items, offered.count, &metadata, &no_pairs, chosen,
                                      MOST_CHOSEN, count, settings->choose_user);
  pairs_clear(&metadata);
  TRY(status);
  bool is_sound = *count >= 1 && *count <= MOST_CHOSEN;
  for (size_t i = 0; is_sound && i < *count; i++)
    is_sound = chosen[i] != NULL;
  if (is_sound) return NULL;
  return failure(CODE_FAIL, "the delegate must choose from 1 to %d devices", MOST_CHOSEN);
}

OrtStatus *apply_device_policy(const OrtSessionOptions *options, const gimbal_signature *model,
                               gimbal_options *translated) {
  const Settings *settings = &options->settings;
  if (options->providers || !(settings->prefers_gpu || settings->choose_devices)) return NULL;
  const OrtEpDevice *const *devices = NULL, *chosen[MOST_CHOSEN] = {0};
  DeviceList offered = {0};
  size_t count = 0;
  TRY(GetEpDevices(NULL, &devices, &offered.count));
  for (size_t i = 0; i < offered.count; i++) {
    offered.items[i] = devices[i];
    if (settings->prefers_gpu && !count && devices[i]->hardware != &cpu)
      chosen[count++] = devices[i];
  }
  if (settings->choose_devices) TRY(ask_client(settings, model, offered, chosen, &count));
  for (size_t i = 0; i < count; i++)
    TRY(translate(gimbal_options_add_provider(translated, chosen[i]->provider, NULL, NULL, 0)));
  return NULL;
}
