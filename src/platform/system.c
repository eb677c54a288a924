#include "platform/system.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <time.h>
#include <unistd.h>

#include "base/integers.h"
#include "platform/cgroup.h"

int64_t system_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

int64_t system_process_id(void) { return getpid(); }

void system_local_time(char *text, size_t size) {
  strftime(text, size, "%Y-%m-%d_%H-%M-%S", localtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
}

// The kernel refuses a mask that is too small for all the CPUs that it might have.
enum { MOST_CPUS = 1 << 15 };
typedef struct {
  cpu_set_t parts[MOST_CPUS / CPU_SETSIZE];
} CpuMask;

// Takes out the CPUs that share a core with this one. They are listed like "2-3,66-67".
static void remove_siblings(CpuMask *mask, int cpu) {
  char path[80], list[256];
  snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
  FILE *file = fopen(path, "re");
  if (!file) return;
  char *cursor = fgets(list, sizeof list, file);
  fclose(file);
  for (; cursor; cursor = *cursor == ',' ? cursor + 1 : NULL) {
    const unsigned long first = strtoul(cursor, &cursor, 10);
    const unsigned long last = *cursor == '-' ? strtoul(cursor + 1, &cursor, 10) : first;
    for (unsigned long sibling = first; sibling <= last && sibling < MOST_CPUS; sibling++)
      CPU_CLR_S(sibling, sizeof *mask, mask->parts);
  }
}

int system_usable_cpus(void) {
  CpuMask allowed;
  if (sched_getaffinity(0, sizeof allowed, allowed.parts) != 0) return 1;
  const int64_t quota = cgroup_cpus();
  int cores = 0;
  for (int cpu = 0; cpu < MOST_CPUS && cores < quota; cpu++) {
    if (!CPU_ISSET_S(cpu, sizeof allowed, allowed.parts)) continue;
    cores++;
    remove_siblings(&allowed, cpu);
  }
  return cores;
}

static int64_t usable_memory(void) {
  struct sysinfo machine = {0};
  sysinfo(&machine);
  const int64_t installed =
      ((int64_t)machine.totalram + (int64_t)machine.totalswap) * machine.mem_unit;
  return min_i64(installed > 0 ? installed : INT64_MAX, cgroup_memory_bytes());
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
