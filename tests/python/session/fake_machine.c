// Preloaded into the command, which then finds its cgroups and the cores of its CPUs in files under
// the working folder. The file `affinity` there has the number of CPUs, and then those allowed.
#include <dlfcn.h>
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
FILE *fopen(const char *path, const char *mode) {
  FILE *(*real)(const char *, const char *) = dlsym(RTLD_NEXT, "fopen");
  const int is_faked =
      strstr(path, "/cgroup") || strstr(path, "/mountinfo") || strstr(path, "/topology/");
  return real(path + (path[0] == '/' && is_faked), mode);
}

int sched_getaffinity(pid_t process, size_t bytes, cpu_set_t *allowed) {
  char line[256] = "", *cursor = line;
  FILE *file = fopen("affinity", "r");
  if (!file || !fgets(line, sizeof line, file)) abort();
  fclose(file);
  if (strtoul(cursor, &cursor, 10) > 8 * bytes) {
    errno = EINVAL;
    return -1;
  }
  CPU_ZERO_S(bytes, allowed);
  while (*cursor == ' ') {
    const size_t cpu = strtoul(cursor, &cursor, 10);
    CPU_SET_S(cpu, bytes, allowed);
  }
  return 0;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
