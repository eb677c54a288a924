#include "threading.h"

#include "options.h"

#include <stdlib.h>

OrtStatus *apply_threading(const Threading *threading, gimbal_options *translated) {
  TRY(translate(gimbal_options_set(translated, GIMBAL_THREADS, threading->intra)));
  TRY(translate(gimbal_options_set(translated, GIMBAL_INTER_THREADS, threading->inter)));
  if (threading->spin >= 0)
    TRY(translate(gimbal_options_set(translated, GIMBAL_SPIN, threading->spin)));
  // The two interfaces differ only in the type of a thread's handle.
  gimbal_options_thread_factory(
      translated, (const void *(*)(void *, void (*)(void *), void *))threading->start,
      threading->start ? (void (*)(const void *))threading->join : NULL, threading->start_options);
  return translate(gimbal_options_configure(translated, "session.set_denormal_as_zero",
                                            threading->flushes_subnormals ? "1" : "0"));
}

OrtStatus *start_global_threads(const OrtThreadingOptions *options, gimbal_threads **threads) {
  gimbal_options *translated;
  TRY(translate(gimbal_options_new(&translated)));
  OrtStatus *status = apply_threading(&options->settings, translated);
  if (!status && options->affinities)
    status = translate(gimbal_options_configure(translated, "session.intra_op_thread_affinities",
                                                options->affinities));
  if (!status) status = translate(gimbal_threads_new(translated, threads));
  gimbal_options_free(translated);
  return status;
}

// ---- Of an environment

OrtStatus *CreateThreadingOptions(OrtThreadingOptions **options) {
  TRY(allocated(*options = malloc(sizeof **options)));
  **options = (OrtThreadingOptions){.settings.spin = -1};
  return NULL;
}

void ReleaseThreadingOptions(OrtThreadingOptions *options) {
  if (options) free(options->affinities);
  free(options);
}

// ONNX Runtime takes any count below 1 for the default.
static OrtStatus *set_count(int *field, int count) {
  *field = count < 0 ? 0 : count;
  return NULL;
}
OrtStatus *SetGlobalIntraOpNumThreads(OrtThreadingOptions *options, int count) {
  return set_count(&options->settings.intra, count);
}
OrtStatus *SetGlobalInterOpNumThreads(OrtThreadingOptions *options, int count) {
  return set_count(&options->settings.inter, count);
}

OrtStatus *SetGlobalSpinControl(OrtThreadingOptions *options, int spin) {
  if (spin != 0 && spin != 1)
    return failure(CODE_INVALID_ARGUMENT, "spinning is set to %d, but must be 0 or 1", spin);
  options->settings.spin = spin;
  return NULL;
}

OrtStatus *SetGlobalDenormalAsZero(OrtThreadingOptions *options) {
  options->settings.flushes_subnormals = true;
  return NULL;
}
OrtStatus *SetGlobalIntraOpThreadAffinity(OrtThreadingOptions *options, const char *affinities) {
  return replace_string(&options->affinities, affinities);
}

OrtStatus *SetGlobalCustomCreateThreadFn(OrtThreadingOptions *options, StartThread start) {
  options->settings.start = start;
  return NULL;
}
OrtStatus *SetGlobalCustomThreadCreationOptions(OrtThreadingOptions *options, void *given) {
  options->settings.start_options = given;
  return NULL;
}
OrtStatus *SetGlobalCustomJoinThreadFn(OrtThreadingOptions *options, JoinThread join) {
  options->settings.join = join;
  return NULL;
}

// ---- Of a session

OrtStatus *SetIntraOpNumThreads(OrtSessionOptions *options, int count) {
  return set_count(&options->settings.threading.intra, count);
}
OrtStatus *SetInterOpNumThreads(OrtSessionOptions *options, int count) {
  return set_count(&options->settings.threading.inter, count);
}

OrtStatus *SessionOptionsSetCustomCreateThreadFn(OrtSessionOptions *options, StartThread start) {
  options->settings.threading.start = start;
  return NULL;
}
OrtStatus *SessionOptionsSetCustomThreadCreationOptions(OrtSessionOptions *options, void *given) {
  options->settings.threading.start_options = given;
  return NULL;
}
OrtStatus *SessionOptionsSetCustomJoinThreadFn(OrtSessionOptions *options, JoinThread join) {
  options->settings.threading.join = join;
  return NULL;
}
