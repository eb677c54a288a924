#include "platform/cpu.h"

#include <stdio.h>
#include <stdlib.h>

#include "platform/thread.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

// The first palette must have eight tiles of 16 rows of 64 bytes.
static bool has_tiles(void) {
  const unsigned bfloat16 = 1U << 22, tiles = 1U << 24, bytes = 1U << 25;
  unsigned a, b, c, d;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) && !(~d & (bfloat16 | tiles | bytes)) &&
         __get_cpuid_count(0x1d, 1, &a, &b, &c, &d) && (b & 0xffff) >= 64 && b >> 16 >= 8 &&
         (c & 0xffff) >= 16;
}

// Linux refuses if it is older than 5.16, does not save the tiles, or finds a small signal stack.
bool cpu_request_tiles(void) {
  enum { REQUEST_STATE_PERMISSION = 0x1023, TILE_DATA_STATE = 18 };
  return cpu_description()->features & CPU_AMX &&
         syscall(SYS_arch_prctl, (long)REQUEST_STATE_PERMISSION, (long)TILE_DATA_STATE) == 0;
}

// __builtin_cpu_supports also checks that the system saves the registers.
static CpuFeatures find_features(void) {
  CpuFeatures features = 0;
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return features;
  features |= CPU_AVX2;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
    features |= CPU_AVX512;
  unsigned a, b, c, d;
  if (features & CPU_AVX512 && __get_cpuid_count(7, 0, &a, &b, &c, &d) && c >> 11 & 1)
    features |= CPU_AVX512_VNNI;
  if (__get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1) features |= CPU_AVX_VNNI;
  if (features & CPU_AVX512 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 5 & 1)
    features |= CPU_AVX512_BF16;
  if (features & CPU_AVX512_BF16 && has_tiles()) features |= CPU_AMX;
  if (__builtin_cpu_is("intel")) features |= CPU_COSTLY_LOADS;
  if (__builtin_cpu_is("amd")) features |= CPU_SPARE_ADDERS;
  if (__builtin_cpu_is("amdfam19h")) features |= CPU_COSTLY_BROADCASTS;
  return features;
}
#elif defined(__aarch64__)
#include <sys/auxv.h>

static CpuFeatures find_features(void) {
  const unsigned long i8mm = 1UL << 13; // Older C libraries lack its name
  if (!(getauxval(AT_HWCAP) & HWCAP_ASIMDDP)) return CPU_NEON;
  return CPU_NEON | CPU_NEON_DOT | (getauxval(AT_HWCAP2) & i8mm ? CPU_NEON_MATRIX : 0);
}
#else
static CpuFeatures find_features(void) { return 0; }
#endif

#ifndef __x86_64__
bool cpu_request_tiles(void) { return false; }
#endif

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

static Cpu description;

static void describe(void) {
  description = (Cpu){.features = find_features(),
                      .first_cache = 32 << 10,
                      .second_cache = 512 << 10,
                      .last_cache = 8 << 20};
  char type[LINE_ROOM], level[LINE_ROOM], size[LINE_ROOM];
  for (int index = 0; read_cache_entry(index, "size", size); index++) {
    const int64_t bytes = strtoll(size, NULL, 10) << 10;
    if (bytes <= 0 || !read_cache_entry(index, "type", type) || *type == 'I' ||
        !read_cache_entry(index, "level", level))
      continue;
    if (*level == '1') description.first_cache = bytes;
    if (*level == '2') description.second_cache = bytes;
    if (*level > '1') description.last_cache = bytes;
  }
}

const Cpu *cpu_description(void) {
  static Once once = ONCE_READY;
  once_run(&once, describe);
  return &description;
}
