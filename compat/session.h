#pragma once

#include "env.h"

#include <stdatomic.h>

struct OrtSession {
  gimbal_session *engine;
  atomic_int references; // Bindings and asynchronous runs hold one too
  atomic_int watchers;   // Keep this struct, but not its engine. The references count as one
  OrtAllocator *clients_allocator; // That its runs use, or NULL
  struct Assignment *assignment;   // NULL unless the options asked for it
  Logger logger;
  uint64_t profile_start; // Nanoseconds since 1970; 0 without a profile
};

// To be matched by ReleaseSession.
static inline OrtSession *session_retain(OrtSession *session) {
  session->references++;
  return session;
}

// For a watcher: the same unless the session has ended, and then NULL.
OrtSession *session_retain_if_open(OrtSession *session);
void session_unwatch(OrtSession *session);

// Run, but without the options' LoRA adapters, which do not apply to a binding.
OrtStatus *run_unadapted(OrtSession *session, const OrtRunOptions *options, Names input_names,
                         const OrtValue *const *inputs, size_t input_count, Names output_names,
                         size_t output_count, OrtValue **outputs);

// Whether a run may feed a value of this name, or ask for one.
bool session_takes(const OrtSession *session, const char *name);
bool session_gives(const OrtSession *session, const char *name);
