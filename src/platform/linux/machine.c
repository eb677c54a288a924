// The processors and the memory, as far as this process may use them.
#include <sched.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/integers.h"
#include "platform/linux/cgroup.h"
#include "platform/native.h"
#include "platform/system.h"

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

int64_t native_usable_memory(void) {
  struct sysinfo machine = {0};
  sysinfo(&machine);
  const int64_t installed =
      ((int64_t)machine.totalram + (int64_t)machine.totalswap) * machine.mem_unit;
  return min_i64(installed > 0 ? installed : INT64_MAX, cgroup_memory_bytes());
}

CpuFeatures native_cpu_features(void) {
#if defined(__aarch64__)
  const unsigned long i8mm = 1UL << 13; // Older C libraries lack its name
  if (!(getauxval(AT_HWCAP) & HWCAP_ASIMDDP)) return CPU_NEON;
  return CPU_NEON | CPU_NEON_DOT | (getauxval(AT_HWCAP2) & i8mm ? CPU_NEON_MATRIX : 0);
#else
  return 0;
#endif
}

// Linux refuses if it is older than 5.16, does not save the tiles, or finds a small signal stack.
bool native_request_tiles(void) {
#if defined(__x86_64__)
  enum { REQUEST_STATE_PERMISSION = 0x1023, TILE_DATA_STATE = 18 };
  return syscall(SYS_arch_prctl, (long)REQUEST_STATE_PERMISSION, (long)TILE_DATA_STATE) == 0;
#else
  return false;
#endif
}

enum { LINE_ROOM = 32 };

static bool read_cache_entry(int index, const char *name, char line[LINE_ROOM]) {
  char path[80];
  snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu0/cache/index%d/%s", index, name);
  FILE *file = fopen(path, "re");
  if (!file) return false;
  const bool has_line = fgets(line, LINE_ROOM, file);
  fclose(file);
  return has_line;
}

void native_cpu_caches(Cpu *cpu) {
  char type[LINE_ROOM], level[LINE_ROOM], size[LINE_ROOM];
  for (int index = 0; read_cache_entry(index, "size", size); index++) {
    const int64_t bytes = strtoll(size, NULL, 10) << 10;
    if (bytes <= 0 || !read_cache_entry(index, "type", type) || *type == 'I' ||
        !read_cache_entry(index, "level", level))
      continue;
    if (*level == '1') cpu->first_cache = bytes;
    if (*level == '2') cpu->second_cache = bytes;
    if (*level > '1') cpu->last_cache = bytes;
  }
}
