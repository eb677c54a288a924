// Making sessions, and what they tell of their models.
#include "session.h"

#include "allocator.h"
#include "assignment.h"
#include "devices.h"
#include "options.h"
#include "type_info.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

static OrtStatus *start_engine(OrtSession *session, const OrtEnv *env, const gimbal_model *model,
                               const OrtSessionOptions *options, gimbal_options *translated) {
  TRY(apply_options(env, options, &session->logger, translated));
  OperatorHost host = {options, &session->logger};
  TRY(apply_operators(&host, translated));
  TRY(apply_device_policy(options, gimbal_model_signature(model), translated));
  session->clients_allocator = registered_allocator(env_memory(env), &options->config);
  struct timespec now;
  if (options->profile_prefix && clock_gettime(CLOCK_REALTIME, &now) == 0)
    session->profile_start = now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;

  gimbal_error *error = gimbal_session_new(model, translated, &session->engine);
  // The model has been read by now, so this is about the path for saving it.
  if (error && gimbal_error_code(error) == GIMBAL_NO_SUCH_FILE)
    return translate_as(CODE_INVALID_ARGUMENT, error);
  // To ONNX Runtime, a graph with an operator that it does not know is invalid.
  if (error && gimbal_error_code(error) == GIMBAL_UNSUPPORTED)
    return translate_as(CODE_INVALID_GRAPH, error);
  if (error && gimbal_error_code(error) == GIMBAL_TERMINATED)
    return translate_as(CODE_MODEL_LOAD_CANCELED, error);
  TRY(translate(error));
  return record_assignment(session, &options->config);
}

// Frees the model.
static OrtStatus *open_session(const OrtEnv *env, gimbal_model *model,
                               const OrtSessionOptions *options, OrtSession **opened) {
  OrtSession *session = calloc(1, sizeof *session);
  gimbal_options *translated = NULL;
  OrtStatus *status = allocated(session);
  if (!status) {
    session->references = session->watchers = 1;
    status = translate(gimbal_options_new(&translated));
  }
  if (!status) status = start_engine(session, env, model, options, translated);
  gimbal_options_free(translated);
  gimbal_model_free(model);
  if (status) ReleaseSession(session);
  *opened = status ? NULL : session;
  return status;
}

static const char *data_folder(const OrtSessionOptions *options) {
  const char *key = "session.model_external_initializers_file_folder_path";
  const char *folder = GetKeyValue(&options->config, key);
  return folder && *folder ? folder : NULL;
}

OrtStatus *CreateSession(const OrtEnv *env, Path path, const OrtSessionOptions *options,
                         OrtSession **session) {
  *session = NULL;
  if (!path) return failure(CODE_INVALID_ARGUMENT, "the model's path is NULL");
  if (!options) options = default_session_options();
  gimbal_model *model;
  char *text = NULL;
  TRY(replace_path(&text, path));
  gimbal_error *error = gimbal_model_load_supplied(
      text, data_folder(options), options->supplies.items, options->supplies.count, &model);
  free(text);
  TRY(translate(error));
  return open_session(env, model, options, session);
}

OrtStatus *CreateSessionFromArray(const OrtEnv *env, const void *bytes, size_t size,
                                  const OrtSessionOptions *options, OrtSession **session) {
  *session = NULL;
  if (!options) options = default_session_options();
  gimbal_model *model;
  TRY(translate(gimbal_model_parse_supplied(bytes, size, data_folder(options),
                                            options->supplies.items, options->supplies.count,
                                            &model)));
  return open_session(env, model, options, session);
}

OrtStatus *CreateSessionWithPrepackedWeightsContainer(const OrtEnv *env, Path path,
                                                      const OrtSessionOptions *options,
                                                      OrtPrepackedWeightsContainer *container,
                                                      OrtSession **session) {
  return CreateSession(env, path, options, session);
}

OrtStatus *CreateSessionFromArrayWithPrepackedWeightsContainer(
    const OrtEnv *env, const void *bytes, size_t size, const OrtSessionOptions *options,
    OrtPrepackedWeightsContainer *container, OrtSession **session) {
  return CreateSessionFromArray(env, bytes, size, options, session);
}

void ReleaseSession(OrtSession *session) {
  if (!session || --session->references > 0) return;
  gimbal_session_free(session->engine);
  free(session->logger.id);
  free_assignment(session->assignment);
  session_unwatch(session);
}

OrtSession *session_retain_if_open(OrtSession *session) {
  int references = session->references;
  while (references > 0)
    if (atomic_compare_exchange_weak(&session->references, &references, references + 1))
      return session;
  return NULL;
}

void session_unwatch(OrtSession *session) {
  if (--session->watchers == 0) free(session);
}

OrtStatus *SessionEndProfiling(OrtSession *session, OrtAllocator *allocator, char **copy) {
  const char *path;
  TRY(translate(gimbal_session_end_profile(session->engine, &path)));
  return hand_out_string(allocator, path, copy);
}

OrtStatus *SessionGetProfilingStartTimeNs(const OrtSession *session, uint64_t *start) {
  *start = session->profile_start;
  return NULL;
}

// ---- Inputs and outputs

static const gimbal_port *port_at(const OrtSession *session, gimbal_side side, size_t index) {
  return gimbal_signature_port(gimbal_session_signature(session->engine), side, index);
}
static size_t port_count(const OrtSession *session, gimbal_side side) {
  return gimbal_signature_count(gimbal_session_signature(session->engine), side);
}

static bool has_port(const OrtSession *session, gimbal_side side, const char *name) {
  for (size_t i = 0; name && i < port_count(session, side); i++)
    if (strcmp(gimbal_port_name(port_at(session, side, i)), name) == 0) return true;
  return false;
}
bool session_takes(const OrtSession *session, const char *name) {
  return has_port(session, GIMBAL_INPUTS, name) || has_port(session, GIMBAL_OVERRIDABLE, name);
}
bool session_gives(const OrtSession *session, const char *name) {
  return has_port(session, GIMBAL_OUTPUTS, name);
}

static OrtStatus *check_index(const OrtSession *session, gimbal_side side, size_t index) {
  static const char *const sides[] = {"inputs", "outputs", "overridable initializers"};
  if (index < port_count(session, side)) return NULL;
  return failure(CODE_FAIL, "index %zu is out of range: the model has %zu %s", index,
                 port_count(session, side), sides[side]);
}

static OrtStatus *get_count(const OrtSession *session, gimbal_side side, size_t *count) {
  *count = port_count(session, side);
  return NULL;
}
OrtStatus *SessionGetInputCount(const OrtSession *session, size_t *count) {
  return get_count(session, GIMBAL_INPUTS, count);
}
OrtStatus *SessionGetOutputCount(const OrtSession *session, size_t *count) {
  return get_count(session, GIMBAL_OUTPUTS, count);
}
OrtStatus *SessionGetOverridableInitializerCount(const OrtSession *session, size_t *count) {
  return get_count(session, GIMBAL_OVERRIDABLE, count);
}

static OrtStatus *get_name(const OrtSession *session, gimbal_side side, size_t index,
                           OrtAllocator *allocator, char **name) {
  TRY(check_index(session, side, index));
  return hand_out_string(allocator, gimbal_port_name(port_at(session, side, index)), name);
}
OrtStatus *SessionGetInputName(const OrtSession *session, size_t index, OrtAllocator *allocator,
                               char **name) {
  return get_name(session, GIMBAL_INPUTS, index, allocator, name);
}
OrtStatus *SessionGetOutputName(const OrtSession *session, size_t index, OrtAllocator *allocator,
                                char **name) {
  return get_name(session, GIMBAL_OUTPUTS, index, allocator, name);
}
OrtStatus *SessionGetOverridableInitializerName(const OrtSession *session, size_t index,
                                                OrtAllocator *allocator, char **name) {
  return get_name(session, GIMBAL_OVERRIDABLE, index, allocator, name);
}

static OrtStatus *get_type(const OrtSession *session, gimbal_side side, size_t index,
                           OrtTypeInfo **info) {
  TRY(check_index(session, side, index));
  return describe_port(port_at(session, side, index), info);
}
OrtStatus *SessionGetInputTypeInfo(const OrtSession *session, size_t index, OrtTypeInfo **info) {
  return get_type(session, GIMBAL_INPUTS, index, info);
}
OrtStatus *SessionGetOutputTypeInfo(const OrtSession *session, size_t index, OrtTypeInfo **info) {
  return get_type(session, GIMBAL_OUTPUTS, index, info);
}
OrtStatus *SessionGetOverridableInitializerTypeInfo(const OrtSession *session, size_t index,
                                                    OrtTypeInfo **info) {
  return get_type(session, GIMBAL_OVERRIDABLE, index, info);
}

// Which provider reads an input or makes an output is known only where the CPU is the only one.
static OrtStatus *get_devices(const OrtSession *session, gimbal_side side,
                              const OrtEpDevice **devices, size_t room) {
  TRY(require_array_size(room, port_count(session, side)));
  const OrtEpDevice *device = cpu_device();
  gimbal_placement placement;
  for (size_t i = 0; device && gimbal_session_placement(session->engine, i, &placement); i++)
    if (strcmp(placement.provider, EpDevice_EpName(device)) != 0) device = NULL;
  for (size_t i = 0; i < port_count(session, side); i++)
    devices[i] = device;
  return NULL;
}
OrtStatus *SessionGetEpDeviceForInputs(const OrtSession *session, const OrtEpDevice **devices,
                                       size_t room) {
  return get_devices(session, GIMBAL_INPUTS, devices, room);
}
OrtStatus *SessionGetEpDeviceForOutputs(const OrtSession *session, const OrtEpDevice **devices,
                                        size_t room) {
  return get_devices(session, GIMBAL_OUTPUTS, devices, room);
}

static OrtStatus *get_memory(const OrtSession *session, gimbal_side side,
                             const OrtMemoryInfo **infos, size_t room) {
  TRY(require_array_size(room, port_count(session, side)));
  for (size_t i = 0; i < port_count(session, side); i++)
    infos[i] = host_memory();
  return NULL;
}
OrtStatus *SessionGetMemoryInfoForInputs(const OrtSession *session, const OrtMemoryInfo **infos,
                                         size_t room) {
  return get_memory(session, GIMBAL_INPUTS, infos, room);
}
OrtStatus *SessionGetMemoryInfoForOutputs(const OrtSession *session, const OrtMemoryInfo **infos,
                                          size_t room) {
  return get_memory(session, GIMBAL_OUTPUTS, infos, room);
}
