#include "platform/host.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

char *host_path_to_text(const PathCharacter *path) { return strdup(path); }
PathCharacter *host_path_from_text(const char *text) { return strdup(text); }

void *host_allocate_aligned(size_t alignment, size_t bytes) {
  void *memory;
  return posix_memalign(&memory, alignment, bytes) == 0 ? memory : NULL;
}

void host_free_aligned(void *memory) { free(memory); }

void *host_library_open(const char *path, char *reason, size_t room) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) snprintf(reason, room, "%s", dlerror());
  return library;
}

void *host_library_symbol(void *library, const char *name) {
  return dlsym(library ? library : RTLD_DEFAULT, name);
}

void host_library_close(void *library) { dlclose(library); }

bool host_can_read(const char *text) { return access(text, F_OK) == 0 || errno != EFAULT; }
