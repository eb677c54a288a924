#include "platform/path.h"

#include <string.h>

const char *path_name(const char *path) {
  const char *name = path + path_root_length(path);
  for (const char *separator; (separator = strpbrk(name, PATH_SEPARATORS));)
    name = separator + 1;
  return name;
}

const char *path_folder(Arena *arena, const char *path) {
  const size_t length = path_name(path) - path;
  if (!length) return ".";
  return arena_copy(arena, path, length - (length > path_root_length(path)));
}
