// Running a session, and the options of a run.
#include "pairs.h"
#include "session.h"
#include "supplies.h"

#include <stdlib.h>
#include <string.h>

struct OrtRunOptions {
  gimbal_run_options *engine;
  RunLog log;
  int verbosity;
  bool trims_memory;
  OrtKeyValuePairs config;
  Supplies adapted; // The parameters of the active adapters
};

// All the names are the model's, yet too few. ONNX Runtime notices that only at a node.
static bool lacks_input(const OrtSession *session, Names names, size_t count) {
  for (size_t i = 0; names && i < count; i++)
    if (!session_takes(session, names[i])) return false;
  return count < gimbal_signature_count(gimbal_session_signature(session->engine), GIMBAL_INPUTS);
}

OrtStatus *run_unadapted(OrtSession *session, const OrtRunOptions *options, Names input_names,
                         const OrtValue *const *inputs, size_t input_count, Names output_names,
                         size_t output_count, OrtValue **outputs) {
  OrtRunOptions unadapted;
  if (options && options->adapted.count) {
    unadapted = *options;
    unadapted.adapted.count = 0;
    options = &unadapted;
  }
  return Run(session, options, input_names, inputs, input_count, output_names, output_count,
             outputs);
}

// The adapters' parameters follow the client's inputs.
static OrtStatus *run_adapted(OrtSession *session, const OrtRunOptions *options, Names input_names,
                              const OrtValue *const *inputs, size_t input_count, Names output_names,
                              size_t output_count, OrtValue **outputs) {
  const size_t count = input_count + options->adapted.count;
  const char **names = calloc(count, sizeof *names);
  const OrtValue **values = calloc(count, sizeof(OrtValue *));
  OrtStatus *status = names && values ? NULL : allocated(NULL);
  for (size_t i = 0; names && values && i < count; i++) {
    const gimbal_supply *added = i < input_count ? NULL : &options->adapted.items[i - input_count];
    names[i] = added ? added->name : input_names ? input_names[i] : NULL;
    values[i] = added ? (const OrtValue *)added->value : inputs[i];
  }
  if (!status)
    status =
        run_unadapted(session, options, names, values, count, output_names, output_count, outputs);
  free(names);
  free(values);
  return status;
}

OrtStatus *Run(OrtSession *session, const OrtRunOptions *options, Names input_names,
               const OrtValue *const *inputs, size_t input_count, Names output_names,
               size_t output_count, OrtValue **outputs) {
  if (output_count == 0) return failure(CODE_INVALID_ARGUMENT, "no output was asked for");
  if (options && options->adapted.count)
    return run_adapted(session, options, input_names, inputs, input_count, output_names,
                       output_count, outputs);
  if (options) override_log(&options->log);
  gimbal_error *error =
      gimbal_session_run(session->engine, options ? options->engine : NULL, input_names,
                         (const gimbal_value *const *)inputs, input_count, output_names,
                         (gimbal_value **)outputs, output_count);
  if (options) override_log(NULL);
  if (options && options->trims_memory) gimbal_session_trim(session->engine);
  if (!error) return NULL;
  if (gimbal_error_code(error) == GIMBAL_INVALID_ARGUMENT &&
      lacks_input(session, input_names, input_count))
    return translate_as(CODE_RUNTIME_EXCEPTION, error);
  return translate(error);
}

// The client keeps the arrays and the options alive until it has been called back.
typedef struct {
  OrtSession *session;
  const OrtRunOptions *options;
  Names input_names, output_names;
  const OrtValue *const *inputs;
  OrtValue **outputs;
  size_t input_count, output_count;
  RunCallback callback;
  void *user;
} PendingRun;

static void finish_run(void *argument) {
  const PendingRun run = *(PendingRun *)argument;
  free(argument);
  OrtStatus *status = Run(run.session, run.options, run.input_names, run.inputs, run.input_count,
                          run.output_names, run.output_count, run.outputs);
  // First, so that a client that releases the session once called back has really ended it.
  ReleaseSession(run.session);
  run.callback(run.user, run.outputs, status ? 0 : run.output_count, status);
}

OrtStatus *RunAsync(OrtSession *session, const OrtRunOptions *options, Names input_names,
                    const OrtValue *const *inputs, size_t input_count, Names output_names,
                    size_t output_count, OrtValue **outputs, RunCallback callback, void *user) {
  if (!callback) return failure(CODE_INVALID_ARGUMENT, "the callback is NULL");
  PendingRun *run = malloc(sizeof *run);
  if (!run) return allocated(NULL);
  *run = (PendingRun){.session = session_retain(session),
                      .options = options,
                      .input_names = input_names,
                      .output_names = output_names,
                      .inputs = inputs,
                      .outputs = outputs,
                      .input_count = input_count,
                      .output_count = output_count,
                      .callback = callback,
                      .user = user};
  // The run may be over, and its callback release the session, while it is still being queued.
  session_retain(session);
  gimbal_error *error = gimbal_session_enqueue(session->engine, finish_run, run);
  if (error) {
    ReleaseSession(session);
    free(run);
  }
  ReleaseSession(session);
  return translate(error);
}

// ---- Options

OrtStatus *CreateRunOptions(OrtRunOptions **options) {
  gimbal_run_options *engine;
  *options = NULL;
  TRY(translate(gimbal_run_options_new(&engine)));
  *options = malloc(sizeof **options);
  if (*options)
    **options = (OrtRunOptions){engine, .log.level = -1};
  else
    gimbal_run_options_free(engine);
  return allocated(*options);
}

void ReleaseRunOptions(OrtRunOptions *options) {
  if (!options) return;
  gimbal_run_options_free(options->engine);
  free(options->log.tag);
  pairs_clear(&options->config);
  supplies_clear(&options->adapted);
  free(options);
}

OrtStatus *RunOptionsSetTerminate(OrtRunOptions *options) {
  gimbal_run_options_terminate(options->engine, true);
  return NULL;
}
OrtStatus *RunOptionsUnsetTerminate(OrtRunOptions *options) {
  gimbal_run_options_terminate(options->engine, false);
  return NULL;
}

OrtStatus *RunOptionsAddActiveLoraAdapter(OrtRunOptions *options, const OrtLoraAdapter *adapter) {
  return supplies_add_adapter(&options->adapted, adapter);
}

OrtStatus *RunOptionsSetRunTag(OrtRunOptions *options, const char *tag) {
  return replace_string(&options->log.tag, tag);
}
OrtStatus *RunOptionsGetRunTag(const OrtRunOptions *options, const char **tag) {
  *tag = options->log.tag ? options->log.tag : "";
  return NULL;
}

OrtStatus *RunOptionsSetRunLogSeverityLevel(OrtRunOptions *options, int level) {
  if (level != -1) TRY(check_log_level(level));
  options->log.level = level;
  return NULL;
}
OrtStatus *RunOptionsGetRunLogSeverityLevel(const OrtRunOptions *options, int *level) {
  *level = options->log.level;
  return NULL;
}
OrtStatus *RunOptionsSetRunLogVerbosityLevel(OrtRunOptions *options, int verbosity) {
  options->verbosity = verbosity;
  return NULL;
}
OrtStatus *RunOptionsGetRunLogVerbosityLevel(const OrtRunOptions *options, int *verbosity) {
  *verbosity = options->verbosity;
  return NULL;
}

OrtStatus *RunOptionsEnableProfiling(OrtRunOptions *options, Path prefix) {
  if (!prefix) return failure(CODE_INVALID_ARGUMENT, "the profile's prefix is NULL");
  char *text = NULL;
  TRY(replace_path(&text, prefix));
  gimbal_error *error = gimbal_run_options_profile(options->engine, text);
  free(text);
  return translate(error);
}
OrtStatus *RunOptionsDisableProfiling(OrtRunOptions *options) {
  return translate(gimbal_run_options_profile(options->engine, NULL));
}

// None of ONNX Runtime's keys for a run can change what it computes here.
OrtStatus *AddRunConfigEntry(OrtRunOptions *options, const char *key, const char *value) {
  if (key && !strncmp(key, "gimbal.", strlen("gimbal.")))
    return failure(CODE_INVALID_ARGUMENT, "a run has no option \"%s\"; set it for the session",
                   key);
  TRY(pairs_set(&options->config, key, value));
  const char *arenas = GetKeyValue(&options->config, "memory.enable_memory_arena_shrinkage");
  options->trims_memory = arenas && strstr(arenas, "cpu");
  return NULL;
}
const char *GetRunConfigEntry(const OrtRunOptions *options, const char *key) {
  return GetKeyValue(&options->config, key);
}
