#include "platform/host.h"

#include <errno.h>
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

bool host_can_read(const char *text) { return access(text, F_OK) == 0 || errno != EFAULT; }
