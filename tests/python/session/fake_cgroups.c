// Preloaded into the command, which then finds the files of its cgroups under the working folder.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
FILE *fopen(const char *path, const char *mode) {
  FILE *(*real)(const char *, const char *) = dlsym(RTLD_NEXT, "fopen");
  return real(path + (path[0] == '/' && strstr(path, "/cgroup")), mode);
}
