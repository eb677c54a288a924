#include "kernels/vector/isa.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static _Atomic Isa current = ISA_COUNT;
bool isa_hides_dot_product;

const char *isa_name(Isa isa) {
  static const char *const names[ISA_COUNT] = {"wide", "plain", "neon", "avx2", "avx512"};
  return names[isa];
}

static bool can_run(Isa isa) {
  switch (isa) {
#if defined(__x86_64__)
  case ISA_AVX2: return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  case ISA_AVX512:
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#elif defined(__aarch64__)
  case ISA_NEON:
#endif
#ifdef WITH_WIDE_ISA
  case ISA_WIDE:
#endif
  case ISA_PLAIN: return true;
  default: return false;
  }
}

static Isa choose(void) {
  const char *wanted = getenv("GIMBAL_ISA");
  Isa best = ISA_PLAIN;
  for (Isa isa = 0; isa < ISA_COUNT; isa++) {
    if (!can_run(isa)) continue;
    if (wanted && strcmp(wanted, isa_name(isa)) == 0) return isa;
    best = isa;
  }
  return best;
}

Isa isa_current(void) {
  Isa isa = atomic_load_explicit(&current, memory_order_relaxed);
  if (isa == ISA_COUNT) current = isa = choose();
  return isa;
}

bool isa_select(int index) {
  Isa isa = 0;
  while (isa < ISA_COUNT && !(can_run(isa) && index-- == 0))
    isa++;
  current = isa;
  return isa != ISA_COUNT;
}
