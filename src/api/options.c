// gimbal_options and gimbal_threads
#include <inttypes.h>
#include <stdlib.h>

#include "api/handles.h"
#include "platform/memory.h"
#include "platform/path.h"

static Status read_environment(Arena *scratch, void *options) {
  const char *cache = path_setting(scratch, "GIMBAL_CACHE_DIR");
  return *cache ? gimbal_options_configure(options, "gimbal.cache_dir", cache) : OK;
}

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
  Status status = with_scratch(read_environment, *options);
  if (!status) return OK;
  gimbal_options_free(*options);
  *options = NULL;
  return status;
}

void gimbal_options_free(gimbal_options *options) {
  if (!options) return;
  gimbal_options_share_threads(options, NULL);
  arena_free(options->arena);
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

gimbal_error *gimbal_threads_new(const gimbal_options *options, gimbal_threads **threads) {
  const SessionOptions defaults = session_default_options();
  return session_start_threads(options ? &options->session : &defaults, threads);
}

void gimbal_threads_free(gimbal_threads *threads) { threads_release(threads); }

void gimbal_options_share_threads(gimbal_options *options, const gimbal_threads *threads) {
  Threads *former = (Threads *)options->session.shared_threads;
  options->session.shared_threads = threads ? threads_retain(threads) : NULL;
  threads_release(former);
}

void gimbal_options_thread_factory(gimbal_options *options,
                                   const void *(*start)(void *user, void (*work)(void *argument),
                                                        void *argument),
                                   void (*join)(const void *handle), void *user) {
  options->session.thread_factory = (ThreadFactory){start, join, user};
}

void gimbal_options_allocator(gimbal_options *options, void *(*allocate)(void *user, size_t bytes),
                              void (*release)(void *user, void *memory), void *user) {
  options->session.allocator = (Allocator){allocate, release, user};
}
