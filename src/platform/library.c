#include "platform/library.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "platform/file.h"

const char *library_own_folder(Arena *arena) {
  static const char landmark;
  Dl_info info;
  const bool is_library = dladdr(&landmark, &info) && strstr(path_name(info.dli_fname), ".so");
  char path[PATH_MAX];
  return realpath(is_library ? info.dli_fname : "/proc/self/exe", path) ? path_folder(arena, path)
                                                                        : "/";
}

const char *library_first_match(Arena *arena, const char *pattern) {
  char path[PATH_MAX] = "";
  glob_t found;
  if (!glob(pattern, 0, NULL, &found)) snprintf(path, sizeof path, "%s", found.gl_pathv[0]);
  globfree(&found);
  return arena_string(arena, path);
}

const char *library_path_setting(const char *variable) {
  const char *setting = secure_getenv(variable);
  return setting ? setting : "";
}

const char *library_find(Arena *arena, const char *folders, const char *file) {
  char *rest = arena_string(arena, folders);
  for (const char *folder; (folder = strtok_r(rest, ":", &rest));) {
    const char *path = arena_format(arena, "%s/%s", folder, file);
    if (access(path, F_OK) == 0) return path;
  }
  return NULL;
}

Status library_load(const char *path, const char *symbol, void **address) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) return fail(UNSUPPORTED, "%s", dlerror());
  *address = dlsym(library, symbol);
  return OK;
}
