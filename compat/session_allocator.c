// The allocator that a client gets from a session, and whose statistics are that session's.
#include "allocator.h"
#include "pairs.h"
#include "session.h"

#include <stdlib.h>

enum { FIRST_WITH_STATISTICS = 23 };

typedef struct {
  OrtAllocator allocator;
  void *later[8];      // As in default_allocator
  OrtSession *session; // Only watched, so it may have ended
} SessionAllocator;

static OrtStatus *fill_statistics(OrtSession *watched, OrtKeyValuePairs *pairs) {
  OrtSession *session = watched ? session_retain_if_open(watched) : NULL;
  if (!session) return NULL;
  const gimbal_memory_use use = gimbal_session_memory_use(session->engine);
  ReleaseSession(session);
  TRY(pairs_set_number(pairs, "Limit", use.limit));
  TRY(pairs_set_number(pairs, "InUse", use.held));
  TRY(pairs_set_number(pairs, "TotalAllocated", use.held));
  return pairs_set_number(pairs, "MaxInUse", use.most_held);
}

// Empty without a session.
static OrtStatus *statistics_of(OrtSession *session, OrtKeyValuePairs **pairs) {
  CreateKeyValuePairs(pairs);
  TRY(allocated(*pairs));
  OrtStatus *status = fill_statistics(session, *pairs);
  if (status) {
    ReleaseKeyValuePairs(*pairs);
    *pairs = NULL;
  }
  return status;
}

static OrtStatus *get_statistics(const OrtAllocator *allocator, OrtKeyValuePairs **pairs) {
  return statistics_of(((const SessionAllocator *)allocator)->session, pairs);
}

OrtStatus *AllocatorGetStats(const OrtAllocator *allocator, OrtKeyValuePairs **pairs) {
  const bool has_own = allocator->version >= FIRST_WITH_STATISTICS && allocator->get_statistics;
  return has_own ? allocator->get_statistics(allocator, pairs) : statistics_of(NULL, pairs);
}

OrtStatus *CreateAllocator(const OrtSession *session, const OrtMemoryInfo *info,
                           OrtAllocator **allocator) {
  *allocator = NULL;
  if (is_providers(info)) {
    gimbal_memory memory;
    TRY(engine_memory(info, &memory));
    return device_allocator(&memory, allocator);
  }
  *allocator = session ? session->clients_allocator : default_allocator();
  if (*allocator) return NULL;
  SessionAllocator *made = malloc(sizeof *made);
  if (!made) return allocated(NULL);
  *made = (SessionAllocator){*default_allocator(), .session = (OrtSession *)session};
  made->allocator.version = FIRST_WITH_STATISTICS;
  made->allocator.get_statistics = get_statistics;
  made->session->watchers++;
  *allocator = &made->allocator;
  return NULL;
}

// All other allocators are the client's, or last as long as the process.
void ReleaseAllocator(OrtAllocator *allocator) {
  if (!allocator || is_clients(allocator) || allocator->get_statistics != get_statistics) return;
  session_unwatch(((SessionAllocator *)allocator)->session);
  free(allocator);
}
