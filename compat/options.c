#include "options.h"

#include <stdlib.h>
#include <string.h>

const OrtSessionOptions *default_session_options(void) {
  static const OrtSessionOptions defaults = {{.threading.spin = -1,
                                              .keeps_memory = true,
                                              .plans_memory = true,
                                              .level = GIMBAL_LEVEL_ALL,
                                              .log_level = -1}};
  return &defaults;
}

// ---- Translation

static OrtStatus *apply_settings(const OrtEnv *env, const Settings *settings,
                                 gimbal_options *translated) {
  TRY(settings->uses_env_threading ? env_share_threads(env, translated)
                                   : apply_threading(&settings->threading, translated));
  const struct {
    gimbal_setting setting;
    int64_t value;
  } entries[] = {
      {GIMBAL_PARALLEL, settings->parallel},
      {GIMBAL_LEVEL, settings->level},
      {GIMBAL_KEEP_MEMORY, settings->keeps_memory},
      {GIMBAL_PLAN_MEMORY, settings->plans_memory},
      // Published models give one symbol two sizes, which ONNX Runtime lets pass.
      {GIMBAL_STRICT_SYMBOLS, 0},
  };
  for (size_t i = 0; i < COUNT_OF(entries); i++)
    TRY(translate(gimbal_options_set(translated, entries[i].setting, entries[i].value)));
  return NULL;
}

static OrtStatus *apply_config(const OrtKeyValuePairs *config, gimbal_options *translated) {
  // Clients keep entries of their own here.
  TRY(translate(gimbal_options_configure(translated, "gimbal.strict_keys", "0")));
  for (size_t i = 0; i < config->count; i++)
    TRY(translate(gimbal_options_configure(translated, config->keys[i], config->values[i])));
  return NULL;
}

static OrtStatus *apply_sizes(const OrtKeyValuePairs *sizes,
                              gimbal_error *(*pin)(gimbal_options *, const char *, int64_t),
                              gimbal_options *translated) {
  for (size_t i = 0; i < sizes->count; i++)
    TRY(translate(pin(translated, sizes->keys[i], strtoll(sizes->values[i], NULL, 10))));
  return NULL;
}

static bool is_cancelled(void *options) { return ((OrtSessionOptions *)options)->cancels_loading; }

OrtStatus *apply_options(const OrtEnv *env, const OrtSessionOptions *options, Logger *logger,
                         gimbal_options *translated) {
  const Settings *settings = &options->settings;
  *logger = env_logger(env);
  if (settings->log_level >= 0) logger->level = settings->log_level;
  if (settings->log_function)
    *logger = (Logger){logger->level, settings->log_function, settings->log_user};
  TRY(replace_string(&logger->id, options->log_id));
  // A run may ask for the warnings and errors that its session does not.
  const bool is_quiet = logger->level > GIMBAL_LOG_WARNING;
  gimbal_options_log(translated, is_quiet ? GIMBAL_LOG_WARNING : logger->level, write_log, logger);

  TRY(apply_settings(env, settings, translated));
  TRY(apply_sizes(&options->symbol_sizes, gimbal_options_pin_symbol, translated));
  TRY(apply_sizes(&options->denotation_sizes, gimbal_options_pin_denotation, translated));
  TRY(translate(gimbal_options_profile(translated, options->profile_prefix)));
  TRY(translate(gimbal_options_save_optimized(translated, options->optimized_path)));
  TRY(apply_config(&options->config, translated));
  TRY(apply_shared_memory(env_memory(env), &options->config, translated));
  gimbal_options_poll(translated, is_cancelled, (void *)options);
  for (const Provider *provider = options->providers; provider; provider = provider->next)
    TRY(translate(
        gimbal_options_add_provider(translated, provider->name, (Names)provider->options.keys,
                                    (Names)provider->options.values, provider->options.count)));
  return NULL;
}

// ---- Lifetime

static void free_providers(Provider *provider) {
  while (provider) {
    Provider *next = provider->next;
    free(provider->name);
    pairs_clear(&provider->options);
    free(provider);
    provider = next;
  }
}

OrtStatus *record_provider(OrtSessionOptions *options, const char *name, Names keys, Names values,
                           size_t count) {
  Provider *provider = calloc(1, sizeof *provider);
  TRY(allocated(provider));
  OrtStatus *status = replace_string(&provider->name, name);
  if (!status) status = pairs_set_all(&provider->options, keys, values, count);
  if (status) {
    free_providers(provider);
    return status;
  }
  Provider **end = &options->providers;
  while (*end)
    end = &(*end)->next;
  *end = provider;
  return NULL;
}

static OrtStatus *copy_options(OrtSessionOptions *copy, const OrtSessionOptions *options) {
  copy->settings = options->settings;
  copy->operators = registration_retain(options->operators);
  copy->cancels_loading = options->cancels_loading;
  TRY(replace_string(&copy->log_id, options->log_id));
  TRY(replace_string(&copy->profile_prefix, options->profile_prefix));
  TRY(replace_string(&copy->optimized_path, options->optimized_path));
  TRY(pairs_merge(&copy->config, &options->config));
  TRY(supplies_merge(&copy->supplies, &options->supplies));
  TRY(pairs_merge(&copy->symbol_sizes, &options->symbol_sizes));
  TRY(pairs_merge(&copy->denotation_sizes, &options->denotation_sizes));
  for (const Provider *provider = options->providers; provider; provider = provider->next)
    TRY(record_provider(copy, provider->name, (Names)provider->options.keys,
                        (Names)provider->options.values, provider->options.count));
  return NULL;
}

OrtStatus *CloneSessionOptions(const OrtSessionOptions *options, OrtSessionOptions **copy) {
  TRY(allocated(*copy = calloc(1, sizeof **copy)));
  OrtStatus *status = copy_options(*copy, options);
  if (status) {
    ReleaseSessionOptions(*copy);
    *copy = NULL;
  }
  return status;
}

OrtStatus *CreateSessionOptions(OrtSessionOptions **options) {
  return CloneSessionOptions(default_session_options(), options);
}

void ReleaseSessionOptions(OrtSessionOptions *options) {
  if (!options) return;
  free(options->log_id);
  free(options->profile_prefix);
  free(options->optimized_path);
  pairs_clear(&options->config);
  pairs_clear(&options->symbol_sizes);
  pairs_clear(&options->denotation_sizes);
  free_providers(options->providers);
  registration_release(options->operators);
  supplies_clear(&options->supplies);
  free(options);
}

// ---- Setters

static OrtStatus *set_flag(bool *flag, bool value) {
  *flag = value;
  return NULL;
}
OrtStatus *EnableMemPattern(OrtSessionOptions *options) {
  return set_flag(&options->settings.plans_memory, true);
}
OrtStatus *DisableMemPattern(OrtSessionOptions *options) {
  return set_flag(&options->settings.plans_memory, false);
}
OrtStatus *EnableCpuMemArena(OrtSessionOptions *options) {
  return set_flag(&options->settings.keeps_memory, true);
}
OrtStatus *DisableCpuMemArena(OrtSessionOptions *options) {
  return set_flag(&options->settings.keeps_memory, false);
}
OrtStatus *DisablePerSessionThreads(OrtSessionOptions *options) {
  return set_flag(&options->settings.uses_env_threading, true);
}

OrtStatus *SetSessionExecutionMode(OrtSessionOptions *options, Choice mode) {
  if (mode > 1)
    return failure(CODE_INVALID_ARGUMENT,
                   "the execution mode is %u, but must be 0 (sequential) or 1 (parallel)", mode);
  return set_flag(&options->settings.parallel, mode);
}

OrtStatus *GetMemPatternEnabled(const OrtSessionOptions *options, int *answer) {
  *answer = options->settings.plans_memory;
  return NULL;
}
OrtStatus *GetSessionExecutionMode(const OrtSessionOptions *options, Choice *mode) {
  *mode = options->settings.parallel;
  return NULL;
}

OrtStatus *SessionOptionsSetLoadCancellationFlag(OrtSessionOptions *options, bool cancel) {
  options->cancels_loading = cancel;
  return NULL;
}

OrtStatus *SetSessionGraphOptimizationLevel(OrtSessionOptions *options, Choice level) {
  enum { ENABLE_ALL = 99 };
  if (level > GIMBAL_LEVEL_ALL && level != ENABLE_ALL)
    return failure(CODE_INVALID_ARGUMENT, "the optimization level is %u, but must be 0 to 3, or 99",
                   level);
  options->settings.level = level == ENABLE_ALL ? GIMBAL_LEVEL_ALL : level;
  return NULL;
}

OrtStatus *SetOptimizedModelFilePath(OrtSessionOptions *options, Path path) {
  return replace_path(&options->optimized_path, path && *path ? path : NULL);
}
OrtStatus *EnableProfiling(OrtSessionOptions *options, Path prefix) {
  return replace_path(&options->profile_prefix, prefix);
}
OrtStatus *DisableProfiling(OrtSessionOptions *options) { return EnableProfiling(options, NULL); }

OrtStatus *SetSessionLogId(OrtSessionOptions *options, const char *id) {
  return replace_string(&options->log_id, id);
}
OrtStatus *SetSessionLogSeverityLevel(OrtSessionOptions *options, int level) {
  if (level != -1) TRY(check_log_level(level));
  options->settings.log_level = level;
  return NULL;
}
OrtStatus *SetUserLoggingFunction(OrtSessionOptions *options, LogFunction function, void *user) {
  options->settings.log_function = function;
  options->settings.log_user = user;
  return NULL;
}

OrtStatus *AddFreeDimensionOverride(OrtSessionOptions *options, const char *name, int64_t size) {
  return pairs_set_number(&options->denotation_sizes, name, size);
}
OrtStatus *AddFreeDimensionOverrideByName(OrtSessionOptions *options, const char *name,
                                          int64_t size) {
  return pairs_set_number(&options->symbol_sizes, name, size);
}

// ---- Config entries

OrtStatus *AddSessionConfigEntry(OrtSessionOptions *options, const char *key, const char *value) {
  if (key && !*key) return failure(CODE_INVALID_ARGUMENT, "a config entry's key is empty");
  return pairs_set(&options->config, key, value);
}

OrtStatus *HasSessionConfigEntry(const OrtSessionOptions *options, const char *key, int *has) {
  *has = GetKeyValue(&options->config, key) != NULL;
  return NULL;
}

// Without a buffer, only tells the size that one needs.
OrtStatus *GetSessionConfigEntry(const OrtSessionOptions *options, const char *key, char *buffer,
                                 size_t *size) {
  const char *value = GetKeyValue(&options->config, key);
  if (!value) return failure(CODE_INVALID_ARGUMENT, "there is no config entry \"%s\"", key);
  const size_t room = *size;
  *size = strlen(value) + 1;
  if (buffer && room < *size)
    return failure(CODE_INVALID_ARGUMENT, "the buffer has %zu bytes, but %zu are needed", room,
                   *size);
  if (buffer) memcpy(buffer, value, *size);
  return NULL;
}

OrtStatus *GetSessionOptionsConfigEntries(const OrtSessionOptions *options,
                                          OrtKeyValuePairs **entries) {
  CreateKeyValuePairs(entries);
  TRY(allocated(*entries));
  OrtStatus *status = pairs_merge(*entries, &options->config);
  if (status) {
    ReleaseKeyValuePairs(*entries);
    *entries = NULL;
  }
  return status;
}
