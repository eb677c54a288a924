// Session options are kept as given, and become gimbal_options when a session is made.
#pragma once

#include "custom_ops/operators.h"
#include "env.h"
#include "pairs.h"
#include "supplies.h"

#include <stdatomic.h>

typedef struct Provider {
  char *name;
  OrtKeyValuePairs options;
  struct Provider *next;
} Provider;

// The settings that own no memory.
typedef struct {
  Threading threading;
  bool parallel, uses_env_threading, keeps_memory, plans_memory;
  gimbal_level level;
  int log_level; // -1 for the environment's
  LogFunction log_function;
  void *log_user;
  bool prefers_gpu; // These choose the providers if none is appended
  ChooseDevices choose_devices;
  void *choose_user;
} Settings;

struct OrtSessionOptions {
  Settings settings;
  char *log_id, *profile_prefix, *optimized_path;
  OrtKeyValuePairs config;
  OrtKeyValuePairs symbol_sizes, denotation_sizes; // In decimal
  Provider *providers;
  Registration *operators;
  Supplies supplies;
  atomic_bool cancels_loading; // Set by any thread at any time
};

const OrtSessionOptions *default_session_options(void);
// Sets `translated` to what `options` ask for, and `logger`, whose id the caller frees, to where
// the session's messages go.
OrtStatus *apply_options(const OrtEnv *env, const OrtSessionOptions *options, Logger *logger,
                         gimbal_options *translated);
// Records a provider at the end of the list, without asking whether it exists.
OrtStatus *record_provider(OrtSessionOptions *options, const char *name, Names keys, Names values,
                           size_t count);
