// Preloaded into the command. At the FAULT_AT-th write to a file, the disk is full or the process
// gets the signal FAULT_SIGNAL. With NO_TMPFILE, files cannot be made without a name, as on NFS.
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int setting(const char *name) {
  const char *text = getenv(name);
  return text ? (int)strtol(text, NULL, 10) : 0;
}

static int is_at_fault(void) {
  static int calls;
  if (++calls != setting("FAULT_AT")) return 0;
  if (setting("FAULT_SIGNAL")) raise(setting("FAULT_SIGNAL"));
  errno = ENOSPC;
  return 1;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
size_t fwrite(const void *data, size_t size, size_t count, FILE *stream) {
  if (fileno(stream) > STDERR_FILENO && is_at_fault()) return 0;
  return fwrite_unlocked(data, size, count, stream);
}

int fsync(int descriptor) { return is_at_fault() ? -1 : 0; }

int access(const char *path, int mode) {
  int (*real)(const char *, int) = dlsym(RTLD_NEXT, "access");
  return setting("NO_TMPFILE") && strstr(path, "/proc/self/fd/") ? -1 : real(path, mode);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
