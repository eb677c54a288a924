#include "platform/system.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <time.h>

#include "base/integers.h"

int64_t system_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

// The `index`-th number in a file of a cgroup, or 0.
static int64_t cgroup_number(const char *group, const char *name, int index) {
  char path[PATH_MAX], line[64];
  if (snprintf(path, sizeof path, "/sys/fs/cgroup%s/%s", group, name) >= PATH_MAX) return 0;
  FILE *file = fopen(path, "re");
  if (!file) return 0;
  char *cursor = fgets(line, sizeof line, file);
  fclose(file);
  int64_t number = 0;
  for (int i = 0; cursor && i <= index; i++)
    number = strtoll(cursor, &cursor, 10);
  return number;
}

static int64_t cpus_in_quota(int64_t quota, int64_t period) {
  return quota > 0 && period > 0 ? ceil_div(quota, period) : INT_MAX;
}

// The least that `limit_of` says of our cgroup of version 2 and of those above it.
static int64_t tightest_limit(int64_t (*limit_of)(const char *group)) {
  int64_t tightest = INT64_MAX;
  FILE *file = fopen("/proc/self/cgroup", "re");
  if (!file) return tightest;
  for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
    if (strncmp(line, "0::", 3) != 0) continue;
    char *group = line + 3;
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
      *end = 0;
      tightest = min_i64(tightest, limit_of(group));
    }
  }
  fclose(file);
  return tightest;
}

static int64_t group_cpus(const char *group) {
  return cpus_in_quota(cgroup_number(group, "cpu.max", 0), cgroup_number(group, "cpu.max", 1));
}

int system_usable_cpus(void) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
  const int64_t version_1 = cpus_in_quota(cgroup_number("/cpu", "cpu.cfs_quota_us", 0),
                                          cgroup_number("/cpu", "cpu.cfs_period_us", 0));
  return (int)min_i64(CPU_COUNT(&allowed), min_i64(version_1, tightest_limit(group_cpus)));
}

static int64_t or_unlimited(int64_t bytes) { return bytes > 0 ? bytes : INT64_MAX; }

static int64_t group_memory(const char *group) {
  return or_unlimited(cgroup_number(group, "memory.max", 0));
}

static int64_t usable_memory(void) {
  struct sysinfo machine = {0};
  sysinfo(&machine);
  const int64_t installed =
      ((int64_t)machine.totalram + (int64_t)machine.totalswap) * machine.mem_unit;
  const int64_t version_1 = or_unlimited(cgroup_number("/memory", "memory.limit_in_bytes", 0));
  return min_i64(or_unlimited(installed), min_i64(version_1, tightest_limit(group_memory)));
}

Status system_bytes_setting(const char *variable, int64_t *bytes) {
  static const char units[] = "KMGT";
  const char *setting = getenv(variable);
  if (!setting || !*setting) return OK;
  char *end;
  *bytes = strtoll(setting, &end, 10);
  const char *unit = *end ? strchr(units, *end) : NULL;
  if (*bytes <= 0 || end[unit != NULL])
    return fail(INVALID_ARGUMENT, "%s is \"%s\", but must be a number of bytes, such as 500M or 2G",
                variable, setting);
  if (unit) *bytes = saturating_mul(*bytes, (int64_t)1 << 10 * (unit - units + 1));
  return OK;
}

Status system_memory_limit(int64_t *bytes) {
  *bytes = 0;
  TRY(system_bytes_setting("GIMBAL_MEMORY_LIMIT", bytes));
  if (!*bytes) *bytes = usable_memory();
  return OK;
}
