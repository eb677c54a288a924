#include "platform/library.h"

#include <string.h>

#include "platform/host.h"
#include "platform/mapping.h"

const char *library_find(Arena *arena, const char *folders, const char *file) {
  char *rest = arena_string(arena, folders);
  for (const char *folder; (folder = strtok_r(rest, PATH_LIST_SEPARATOR, &rest));) {
    const char *path = arena_format(arena, "%s/%s", folder, file);
    if (file_stamp(path, &(FileStamp){0})) return path;
  }
  return NULL;
}

Status library_load(const char *path, const char *symbol, void **address) {
  char reason[1024];
  void *library = host_library_open(path, reason, sizeof reason);
  if (!library) return fail(UNSUPPORTED, "%s", reason);
  *address = host_library_symbol(library, symbol);
  return OK;
}
