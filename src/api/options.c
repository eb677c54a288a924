// gimbal_options
#include <inttypes.h>

#include "api/handles.h"
#include "platform/memory.h"

gimbal_error *gimbal_options_new(gimbal_options **options) {
  *options = NULL;
  Arena *arena;
  TRY(arena_create(&arena));
  *options = memory_allocate(sizeof **options);
  if (!*options) {
    arena_free(arena);
    return fail_out_of_memory(sizeof **options);
  }
  **options = (gimbal_options){arena, session_default_options()};
  return OK;
}

void gimbal_options_free(gimbal_options *options) {
  if (options) arena_free(options->arena);
  memory_free(options);
}

static Status require_up_to(int64_t value, int64_t most, const char *what) {
  if (value >= 0 && value <= most) return OK;
  return fail(INVALID_ARGUMENT, "%s is %" PRId64 ", but must be from 0 to %" PRId64, what, value,
              most);
}

gimbal_error *gimbal_options_set(gimbal_options *options, gimbal_setting setting, int64_t value) {
  SessionOptions *session = &options->session;
  switch (setting) {
  case GIMBAL_THREADS:
  case GIMBAL_INTER_THREADS:
    TRY(require_up_to(value, MOST_THREADS, "the number of threads"));
    *(setting == GIMBAL_THREADS ? &session->threads : &session->inter_threads) = (int)value;
    return OK;
  case GIMBAL_LEVEL:
    TRY(require_up_to(value, LEVEL_ALL, "the optimization level"));
    session->level = (Level)value;
    return OK;
  case GIMBAL_MEMORY_LIMIT:
    TRY(require_up_to(value, INT64_MAX, "the memory limit"));
    session->memory_limit = value;
    return OK;
  case GIMBAL_PARALLEL: session->parallel = value; return OK;
  case GIMBAL_SPIN: session->spin = value; return OK;
  case GIMBAL_STRICT_SYMBOLS: session->strict_symbols = value; return OK;
  case GIMBAL_KEEP_MEMORY: session->keep_memory = value; return OK;
  case GIMBAL_PLAN_MEMORY: session->plan_memory = value; return OK;
  case GIMBAL_WINOGRAD: session->tuning.winograd = value; return OK;
  }
  return fail(INVALID_ARGUMENT, "there is no setting number %d", setting);
}

typedef struct {
  gimbal_options *options;
  AxisOverride override;
} Pinning;

static Status add_override(void *context) {
  Pinning *pinning = context;
  gimbal_options *options = pinning->options;
  TRY(require_up_to(pinning->override.size, INT64_MAX, "the size of an axis"));
  pinning->override.name = arena_string(options->arena, pinning->override.name);
  PUSH(options->arena, options->session.overrides, pinning->override);
  return OK;
}

gimbal_error *gimbal_options_pin_symbol(gimbal_options *options, const char *symbol, int64_t size) {
  return guarded(add_override, &(Pinning){options, {symbol, false, size}});
}

gimbal_error *gimbal_options_pin_denotation(gimbal_options *options, const char *denotation,
                                            int64_t size) {
  return guarded(add_override, &(Pinning){options, {denotation, true, size}});
}

typedef struct {
  Arena *arena;
  const char **target, *text;
} TextSetting;

static Status set_text(void *context) {
  const TextSetting *setting = context;
  *setting->target = setting->text ? arena_string(setting->arena, setting->text) : NULL;
  return OK;
}

gimbal_error *gimbal_options_save_optimized(gimbal_options *options, const char *path) {
  return guarded(set_text, &(TextSetting){options->arena, &options->session.optimized_path, path});
}

gimbal_error *gimbal_options_profile(gimbal_options *options, const char *prefix) {
  return guarded(set_text,
                 &(TextSetting){options->arena, &options->session.profile_prefix, prefix});
}

void gimbal_options_log(gimbal_options *options, gimbal_log_level level, gimbal_logger logger,
                        void *user) {
  options->session.log = (Log){logger, user, (LogLevel)level};
}
