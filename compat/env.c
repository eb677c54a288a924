#include "env.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

struct OrtEnv {
  int references;
  LogFunction function;
  void *user;
  atomic_int level; // Can change while other threads make sessions
  Threading threading;
  gimbal_threads *threads; // NULL without global thread pools
  SharedMemory memory;
};

// There is one environment at a time, set up by whoever asked first.
static OrtEnv environment;
static pthread_mutex_t environment_lock = PTHREAD_MUTEX_INITIALIZER;

static _Thread_local const RunLog *run_log;

void override_log(const RunLog *log) { run_log = log; }

int log_threshold(const Logger *logger) {
  return run_log && run_log->level >= 0 ? run_log->level : logger->level;
}

void write_log(void *logger, int level, const char *message) {
  write_log_from(logger, level, "gimbal", message);
}

void write_log_from(const Logger *logger, int level, const char *place, const char *message) {
  if (level < log_threshold(logger)) return;
  const char *id = logger->id ? logger->id : "";
  if (run_log && run_log->tag && *run_log->tag) id = run_log->tag;
  if (logger->function) {
    logger->function(logger->user, level, "onnxruntime", id, place, message);
    return;
  }
  struct timespec now;
  struct tm local;
  char stamp[32];
  clock_gettime(CLOCK_REALTIME, &now);
  strftime(stamp, sizeof stamp, "%F %T", localtime_r(&now.tv_sec, &local));
  fprintf(stderr, "%s.%09ld [%c:onnxruntime:%s, %s] %s\n", stamp, now.tv_nsec, "VIWEF"[level], id,
          place, message);
}

OrtStatus *check_log_level(int64_t level) {
  if (level >= GIMBAL_LOG_VERBOSE && level <= GIMBAL_LOG_FATAL) return NULL;
  return failure(CODE_INVALID_ARGUMENT, "the log level is %lld, but must be from 0 to 4",
                 (long long)level);
}

Logger env_logger(const OrtEnv *env) {
  if (!env) return (Logger){GIMBAL_LOG_WARNING};
  return (Logger){env->level, env->function, env->user};
}

OrtStatus *env_share_threads(const OrtEnv *env, gimbal_options *translated) {
  if (!env || !env->threads)
    return failure(CODE_FAIL, "the session has no threads of its own, so its environment must be "
                              "made with CreateEnvWithGlobalThreadPools");
  gimbal_options_share_threads(translated, env->threads);
  return apply_threading(&env->threading, translated);
}

SharedMemory *env_memory(const OrtEnv *env) { return &environment.memory; }

OrtStatus *CreateEnvWithCustomLoggerAndGlobalThreadPools(LogFunction function, void *user,
                                                         Choice level, const char *id,
                                                         const OrtThreadingOptions *threading,
                                                         OrtEnv **env) {
  *env = NULL;
  TRY(check_log_level(level));
  pthread_mutex_lock(&environment_lock);
  const bool is_first = environment.references == 0;
  OrtStatus *status = NULL;
  if (is_first) {
    environment = (OrtEnv){.function = function, .user = user, .level = (int)level};
    if (threading) environment.threading = threading->settings;
    if (threading) status = start_global_threads(threading, &environment.threads);
  }
  environment.references += !status;
  pthread_mutex_unlock(&environment_lock);
  TRY(status);
  if (is_first) {
    char greeting[80];
    snprintf(greeting, sizeof greeting, "Gimbal %s stands in for ONNX Runtime", gimbal_version());
    write_log(&(Logger){level, function, user, (char *)id}, GIMBAL_LOG_INFO, greeting);
  }
  *env = &environment;
  return NULL;
}

OrtStatus *CreateEnvWithCustomLogger(LogFunction function, void *user, Choice level, const char *id,
                                     OrtEnv **env) {
  return CreateEnvWithCustomLoggerAndGlobalThreadPools(function, user, level, id, NULL, env);
}

OrtStatus *CreateEnvWithGlobalThreadPools(Choice level, const char *id,
                                          const OrtThreadingOptions *threading, OrtEnv **env) {
  return CreateEnvWithCustomLoggerAndGlobalThreadPools(NULL, NULL, level, id, threading, env);
}

OrtStatus *CreateEnv(Choice level, const char *id, OrtEnv **env) {
  return CreateEnvWithCustomLogger(NULL, NULL, level, id, env);
}

// The config entries that follow these members are for ONNX Runtime's provider plug-ins.
struct OrtEnvCreationOptions {
  uint32_t version;
  int32_t level;
  const char *id;
  LogFunction function;
  void *user;
  const OrtThreadingOptions *threading;
};

OrtStatus *CreateEnvWithOptions(const OrtEnvCreationOptions *options, OrtEnv **env) {
  *env = NULL;
  if (!options) return failure(CODE_INVALID_ARGUMENT, "the options are NULL");
  TRY(check_log_level(options->level));
  return CreateEnvWithCustomLoggerAndGlobalThreadPools(
      options->function, options->user, options->level, options->id, options->threading, env);
}

OrtStatus *UpdateEnvWithCustomLogLevel(OrtEnv *env, Choice level) {
  TRY(check_log_level(level));
  env->level = level;
  return NULL;
}

void ReleaseEnv(OrtEnv *env) {
  if (!env) return;
  pthread_mutex_lock(&environment_lock);
  gimbal_threads *threads = --env->references ? NULL : env->threads;
  if (threads) env->threads = NULL;
  pthread_mutex_unlock(&environment_lock);
  // Without the lock, since this waits for callbacks. Sessions that remain keep the threads.
  gimbal_threads_free(threads);
}
