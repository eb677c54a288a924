// Threads, files and the rest, where Linux has calls of its own.
#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "platform/path.h"
#include "platform/posix/variant.h"
#include "platform/random.h"
#include "platform/thread.h"

int64_t thread_id(void) { return syscall(SYS_gettid); }

bool thread_pin(const ProcessorSet *processors) {
  return sched_setaffinity(0, sizeof *processors, (const cpu_set_t *)processors) == 0;
}

void system_random(void *bytes, size_t size) {
  if (getrandom(bytes, size, GRND_NONBLOCK) < 0) memset(bytes, 0, size);
}

void prefer_huge_pages(void *pages, size_t bytes) { madvise(pages, bytes, MADV_HUGEPAGE); }

FILE *open_unnamed(const char *folder, char link[LINK_ROOM]) {
  const int descriptor = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (descriptor < 0) return NULL;
  snprintf(link, LINK_ROOM, "/proc/self/fd/%d", descriptor);
  FILE *stream = access(link, F_OK) == 0 ? fdopen(descriptor, "wb") : NULL;
  if (!stream) close(descriptor);
  return stream;
}

// For a program, dladdr gives only the word that it was started by.
const char *own_binary(void) {
  static const char landmark;
  Dl_info info;
  const bool is_library = dladdr(&landmark, &info) && strstr(path_name(info.dli_fname), ".so");
  return is_library ? info.dli_fname : "/proc/self/exe";
}
