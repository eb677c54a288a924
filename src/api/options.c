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
  **options = (gimbal_options){arena, session_default_options(), .strict_keys = true};
  return OK;
}

void gimbal_options_free(gimbal_options *options) {
  if (options) arena_free(options->arena);
  memory_free(options);
}

typedef struct {
  gimbal_options *options;
  AxisOverride override;
} Pinning;

static Status add_override(void *context) {
  Pinning *pinning = context;
  gimbal_options *options = pinning->options;
  if (pinning->override.size < 0)
    return fail(INVALID_ARGUMENT, "the size of an axis is %" PRId64 ", but must not be negative",
                pinning->override.size);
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

void gimbal_options_poll(gimbal_options *options, bool (*interrupted)(void *user), void *user) {
  options->session.interrupt = (Interrupt){interrupted, user};
}
