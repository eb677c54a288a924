#include "kernels/vector/isa.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static _Atomic Isa current = ISA_COUNT;
CpuFeatures isa_hidden_features, isa_feigned_features;

static const struct {
  const char *name;
  CpuFeatures needs, may_use;
} sets[ISA_COUNT] = {
    [ISA_WIDE] = {"wide"},
    [ISA_PLAIN] = {"plain"},
    [ISA_NEON] = {"neon", CPU_NEON, CPU_NEON_DOT},
    [ISA_AVX2] = {"avx2", CPU_AVX2, CPU_AVX_VNNI},
    [ISA_AVX512] = {"avx512", CPU_AVX2 | CPU_AVX512,
                    CPU_AVX512_VNNI | CPU_SPARE_ADDERS | CPU_COSTLY_BROADCASTS},
};

const char *isa_name(Isa isa) { return sets[isa].name; }

static bool can_run(Isa isa) {
#ifndef WITH_WIDE_ISA
  if (isa == ISA_WIDE) return false;
#endif
  return !(sets[isa].needs & ~cpu_description()->features);
}

Status isa_check_setting(void) {
  const char *wanted = getenv("GIMBAL_ISA");
  if (!wanted || !*wanted) return OK;
  for (Isa isa = 0; isa < ISA_COUNT; isa++)
    if (strcmp(wanted, isa_name(isa)) == 0) return OK;
  return fail(INVALID_ARGUMENT, "GIMBAL_ISA is \"%s\", but must be avx512, avx2, neon or plain",
              wanted);
}

// The wide set stands in for AVX-512 on AMD's cores, where the most kernels run.
CpuFeatures isa_features(void) {
  const Isa isa = isa_current();
  const CpuFeatures features =
      isa == ISA_WIDE ? CPU_AVX2 | CPU_SPARE_ADDERS
                      : cpu_description()->features & (sets[isa].needs | sets[isa].may_use);
  return (features | isa_feigned_features) & ~isa_hidden_features;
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
