// Threads, files and the rest, where macOS has calls of its own or none.
#include <dlfcn.h>
#include <stdlib.h>

#include "platform/posix/variant.h"
#include "platform/random.h"
#include "platform/thread.h"

int64_t thread_id(void) {
  uint64_t id = 0;
  pthread_threadid_np(NULL, &id);
  return (int64_t)id;
}

bool thread_pin(const ProcessorSet *processors) { return true; }

void system_random(void *bytes, size_t size) { arc4random_buf(bytes, size); }

void prefer_huge_pages(void *pages, size_t bytes) {}

FILE *open_unnamed(const char *folder, char link[LINK_ROOM]) { return NULL; }

const char *own_binary(void) {
  static const char landmark = 0;
  Dl_info info;
  return dladdr(&landmark, &info) ? info.dli_fname : "";
}
