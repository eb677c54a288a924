// The processors and the memory. Of Apple's two kinds of cores, "perflevel0" is the faster.
#include <sys/sysctl.h>

#include "base/integers.h"
#include "platform/native.h"
#include "platform/system.h"

// A value of 32 bits fills the lower half.
static int64_t number_or(const char *name, int64_t otherwise) {
  int64_t number = 0;
  size_t size = sizeof number;
  return sysctlbyname(name, &number, &size, NULL, 0) == 0 && number > 0 ? number : otherwise;
}

// An equal share of the work for a slow core would hold up the others.
int system_usable_cpus(void) {
  return (int)number_or("hw.perflevel0.physicalcpu", number_or("hw.physicalcpu", 1));
}

int64_t native_usable_memory(void) { return number_or("hw.memsize", INT64_MAX); }

CpuFeatures native_cpu_features(void) {
#if defined(__aarch64__)
  return CPU_NEON | CPU_NEON_DOT |
         (number_or("hw.optional.arm.FEAT_I8MM", 0) ? CPU_NEON_MATRIX : 0);
#else
  return 0;
#endif
}

bool native_request_tiles(void) { return false; }

// Apple's cores share their second cache, and have no third.
void native_cpu_caches(Cpu *cpu) {
  const int64_t second =
      number_or("hw.perflevel0.l2cachesize", number_or("hw.l2cachesize", cpu->second_cache));
  cpu->first_cache =
      number_or("hw.perflevel0.l1dcachesize", number_or("hw.l1dcachesize", cpu->first_cache));
  cpu->second_cache = second / number_or("hw.perflevel0.cpusperl2", 1);
  cpu->last_cache = max_i64(number_or("hw.l3cachesize", 0), second);
}
