#include "platform/cpu.h"

#include "platform/native.h"
#include "platform/thread.h"

#if defined(__x86_64__)
#include <cpuid.h>

typedef struct {
  unsigned a, b, c, d;
} Leaf;

// Zeros if the processor has no such leaf.
static Leaf read_leaf(unsigned number, unsigned part) {
  Leaf leaf = {0};
  __get_cpuid_count(number, part, &leaf.a, &leaf.b, &leaf.c, &leaf.d);
  return leaf;
}

static bool has_all(unsigned word, unsigned bits) { return (word & bits) == bits; }

// The kinds of registers that the system saves when it switches threads.
enum { SAVES_AVX = 0x6, SAVES_AVX512 = 0xe0, SAVES_TILES = 0x60000 };
static unsigned saved_registers(void) {
  const unsigned can_be_asked = 1U << 27;
  unsigned low = 0;
  if (read_leaf(1, 0).c & can_be_asked) __asm__ volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
  return low;
}

// The first palette must have eight tiles of 16 rows of 64 bytes.
static bool has_tiles(void) {
  const unsigned bfloat16 = 1U << 22, tiles = 1U << 24, bytes = 1U << 25;
  const Leaf palette = read_leaf(0x1d, 1);
  return has_all(read_leaf(7, 0).d, bfloat16 | tiles | bytes) && (palette.b & 0xffff) >= 64 &&
         palette.b >> 16 >= 8 && (palette.c & 0xffff) >= 16;
}

static CpuFeatures habits_of_the_make(void) {
  const unsigned vendor = read_leaf(0, 0).b, model = read_leaf(1, 0).a;
  const unsigned family = (model >> 8 & 0xf) + (model >> 20 & 0xff);
  if (vendor == signature_INTEL_ebx) return CPU_COSTLY_LOADS;
  if (vendor != signature_AMD_ebx) return 0;
  return CPU_SPARE_ADDERS | (family == 0x19 ? CPU_COSTLY_BROADCASTS : 0);
}

static CpuFeatures find_features(void) {
  const unsigned vnni512 = 1U << 11, vnni = 1U << 4, bfloat16 = 1U << 5;
  const unsigned saved = saved_registers();
  const Leaf first = read_leaf(7, 0), second = read_leaf(7, 1);
  if (!has_all(saved, SAVES_AVX) || !has_all(read_leaf(1, 0).c, bit_FMA | bit_F16C) ||
      !(first.b & bit_AVX2))
    return 0;
  CpuFeatures features = CPU_AVX2 | habits_of_the_make() | (second.a & vnni ? CPU_AVX_VNNI : 0);
  if (!has_all(saved, SAVES_AVX512) ||
      !has_all(first.b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL))
    return features;
  features |= CPU_AVX512 | (first.c & vnni512 ? CPU_AVX512_VNNI : 0);
  if (!(second.a & bfloat16)) return features;
  return features | CPU_AVX512_BF16 | (has_tiles() && has_all(saved, SAVES_TILES) ? CPU_AMX : 0);
}
#else
static CpuFeatures find_features(void) { return native_cpu_features(); }
#endif

bool cpu_request_tiles(void) {
  return cpu_description()->features & CPU_AMX && native_request_tiles();
}

static Cpu description;

static void describe(void) {
  description = (Cpu){.features = find_features(),
                      .first_cache = 32 << 10,
                      .second_cache = 512 << 10,
                      .last_cache = 8 << 20};
  native_cpu_caches(&description);
}

const Cpu *cpu_description(void) {
  static Once once = ONCE_READY;
  once_run(&once, describe);
  return &description;
}
