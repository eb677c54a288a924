#include "platform/linux/cgroup.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"

// The positive number that follows `key` at the start of one of a file's lines, after skipping
// `skipped` others. INT64_MAX if there is none, as for "max" and -1.
static int64_t read_limit(const char *folder, const char *name, const char *key, int skipped) {
  char path[PATH_MAX];
  if (snprintf(path, sizeof path, "%s/%s", folder, name) >= PATH_MAX) return INT64_MAX;
  FILE *file = fopen(path, "re");
  if (!file) return INT64_MAX;
  int64_t number = 0;
  for (char line[128]; !number && fgets(line, sizeof line, file);) {
    if (strncmp(line, key, strlen(key)) != 0) continue;
    char *cursor = line + strlen(key);
    for (int i = 0; i <= skipped; i++)
      number = strtoll(cursor, &cursor, 10);
  }
  fclose(file);
  return number > 0 ? number : INT64_MAX;
}

static int64_t cpus_in(const char *folder, int version) {
  const int64_t quota = read_limit(folder, version == 1 ? "cpu.cfs_quota_us" : "cpu.max", "", 0);
  if (quota == INT64_MAX) return quota;
  const int64_t period = version == 1 ? read_limit(folder, "cpu.cfs_period_us", "", 0)
                                      : read_limit(folder, "cpu.max", "", 1);
  return period == INT64_MAX ? period : ceil_div(quota, period);
}

// Version 1 also tells of the groups above a container's own, which are not mounted in it.
static int64_t memory_in(const char *folder, int version) {
  if (version == 2) return read_limit(folder, "memory.max", "", 0);
  return min_i64(read_limit(folder, "memory.limit_in_bytes", "", 0),
                 read_limit(folder, "memory.stat", "hierarchical_memory_limit ", 0));
}

typedef struct {
  const char *controller;
  int version;
  const char *path; // From the top of its hierarchy
} Group;

// For a list such as "cpu,cpuacct".
static bool lists(const char *list, const char *word) {
  for (const char *found = list; (found = strstr(found, word)); found++)
    if ((found == list || found[-1] == ',') && strchr(",", found[strlen(word)])) return true;
  return false;
}

// The table of mounts writes a space or a backslash in a path as \ooo.
static char *unescape(char *path) {
  char *to = path;
  for (const char *from = path; *from; from++) {
    const bool is_escape = *from == '\\' && strspn(from + 1, "01234567") >= 3;
    *to++ = is_escape ? (char)((from[1] & 7) << 6 | (from[2] & 7) << 3 | (from[3] & 7)) : *from;
    if (is_escape) from += 3;
  }
  *to = 0;
  return path;
}

// If this line of /proc/self/mountinfo shows the group, writes its folder and returns the length of
// the mount point, with which that begins. Else 0. A container often has only its own group
// mounted.
static size_t find_in_mount(const Group *group, char *line, char folder[PATH_MAX]) {
  char *tail = strstr(line, " - "), *fields[5];
  if (!tail) return 0;
  *tail = 0;
  tail += strlen(" - ");
  for (int i = 0; i < COUNT_OF(fields); i++)
    fields[i] = strsep(&line, " ");
  const char *type = strsep(&tail, " ");
  strsep(&tail, " ");
  const char *options = strsep(&tail, "\n");
  if (!fields[4] || !options || strcmp(type, group->version == 1 ? "cgroup" : "cgroup2") != 0 ||
      (group->version == 1 && !lists(options, group->controller)))
    return 0;

  const char *root = unescape(fields[3]), *point = unescape(fields[4]);
  const size_t length = strcmp(root, "/") ? strlen(root) : 0;
  if (strncmp(group->path, root, length) != 0 || !strchr("/", group->path[length])) return 0;
  const char *rest = strcmp(group->path, "/") ? group->path + length : "";
  return snprintf(folder, PATH_MAX, "%s%s", point, rest) < PATH_MAX ? strlen(point) : 0;
}

typedef int64_t (*LimitIn)(const char *folder, int version);

// Several mounts may show the group, with more or fewer of those above it.
static int64_t tightest_above(const Group *group, LimitIn limit_in) {
  int64_t tightest = INT64_MAX;
  FILE *mounts = fopen("/proc/self/mountinfo", "re");
  if (!mounts) return tightest;
  char *line = NULL, folder[PATH_MAX];
  for (size_t capacity = 0; getline(&line, &capacity, mounts) > 0;) {
    const size_t top = find_in_mount(group, line, folder);
    for (char *end = top ? strchr(folder, 0) : NULL; end; end = strrchr(folder + top, '/')) {
      *end = 0;
      tightest = min_i64(tightest, limit_in(folder, group->version));
    }
  }
  free(line);
  fclose(mounts);
  return tightest;
}

// A line of /proc/self/cgroup is "number:controllers:path". Version 2 lists no controllers.
static int64_t tightest_limit(const char *controller, LimitIn limit_in) {
  int64_t tightest = INT64_MAX;
  FILE *groups = fopen("/proc/self/cgroup", "re");
  if (!groups) return tightest;
  for (char line[PATH_MAX]; fgets(line, sizeof line, groups);) {
    char *rest = line;
    strsep(&rest, ":");
    const char *controllers = strsep(&rest, ":"), *path = strsep(&rest, "\n");
    if (!path || (*controllers && !lists(controllers, controller))) continue;
    const Group group = {controller, *controllers ? 1 : 2, path};
    tightest = min_i64(tightest, tightest_above(&group, limit_in));
  }
  fclose(groups);
  return tightest;
}

int64_t cgroup_cpus(void) { return tightest_limit("cpu", cpus_in); }
int64_t cgroup_memory_bytes(void) { return tightest_limit("memory", memory_in); }
