#include "platform/library.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "platform/folder.h"
#include "platform/posix/variant.h"

const char *library_own_folder(Arena *arena) {
  const char *path = path_resolve(arena, own_binary());
  return path ? path_folder(arena, path) : "/";
}

const char *library_first_match(Arena *arena, const char *pattern) {
  char path[PATH_MAX] = "";
  glob_t found;
  if (!glob(pattern, 0, NULL, &found)) snprintf(path, sizeof path, "%s", found.gl_pathv[0]);
  globfree(&found);
  return arena_string(arena, path);
}

const char *library_path_setting(Arena *arena, const char *variable) {
  const char *setting = secure_getenv(variable);
  return setting ? arena_string(arena, setting) : "";
}
