#include "kernels/vector/isa.h"

#include "base/integers.h"
#include "platform/thread.h"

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
    [ISA_NEON] = {"neon", CPU_NEON, CPU_NEON_DOT | CPU_NEON_MATRIX},
    [ISA_AVX2] = {"avx2", CPU_AVX2, CPU_AVX_VNNI},
    [ISA_AVX512] = {"avx512", CPU_AVX2 | CPU_AVX512,
                    CPU_AVX512_VNNI | CPU_SPARE_ADDERS | CPU_COSTLY_BROADCASTS | CPU_COSTLY_LOADS},
};

// AVX-512 with a feature whose kernels have never run on their hardware, and so are used only if
// GIMBAL_ISA asks. To make one the default, add it to what the set may use.
typedef struct {
  const char *name;
  CpuFeatures feature;
  bool is_modelled;
} Trial;

static const Trial trials[] = {
    {"amx", CPU_AMX},
    {"avx512_bf16", CPU_AVX512_BF16},
#ifdef WITH_WIDE_ISA
    {"amx_model", CPU_AMX, true},
    {"avx512_bf16_model", CPU_AVX512_BF16, true},
#endif
};

static const Trial *wanted_trial(void) {
  const char *wanted = getenv("GIMBAL_ISA");
  for (const Trial *trial = trials; wanted && trial < trials + COUNT_OF(trials); trial++)
    if (strcmp(wanted, trial->name) == 0) return trial;
  return NULL;
}

const char *isa_name(Isa isa) { return sets[isa].name; }

static bool can_run(Isa isa) {
#ifndef WITH_WIDE_ISA
  if (isa == ISA_WIDE) return false;
#endif
  return !(sets[isa].needs & ~cpu_description()->features);
}

Status isa_check_setting(void) {
  const char *wanted = getenv("GIMBAL_ISA");
  if (!wanted || !*wanted || wanted_trial()) return OK;
  for (Isa isa = 0; isa < ISA_COUNT; isa++)
    if (strcmp(wanted, isa_name(isa)) == 0) return OK;
  return fail(INVALID_ARGUMENT,
              "GIMBAL_ISA is \"%s\", but must be amx, avx512_bf16, avx512, avx2, neon or plain",
              wanted);
}

static CpuFeatures usable_by_set[ISA_COUNT];

// The wide set stands in for AVX-512 on AMD's cores, where the most kernels run.
static void find_usable_features(void) {
  const Trial *trial = wanted_trial();
  for (Isa isa = 0; isa < ISA_COUNT; isa++)
    usable_by_set[isa] = cpu_description()->features & (sets[isa].needs | sets[isa].may_use);
  usable_by_set[ISA_WIDE] = CPU_AVX2 | CPU_SPARE_ADDERS;
  if (trial && trial->is_modelled)
    isa_feigned_features |= trial->feature;
  else if (trial)
    usable_by_set[ISA_AVX512] |= cpu_description()->features & trial->feature;
  if (usable_by_set[ISA_AVX512] & CPU_AMX && !cpu_request_tiles())
    usable_by_set[ISA_AVX512] &= ~CPU_AMX;
}

CpuFeatures isa_features(void) {
  static Once once = ONCE_READY;
  once_run(&once, find_usable_features);
  const Isa isa = isa_current();
  // These read panels of two vectors of 16 lanes.
  const CpuFeatures unfit = isa == ISA_AVX512 || isa == ISA_WIDE ? 0 : CPU_AMX | CPU_AVX512_BF16;
  return (usable_by_set[isa] | isa_feigned_features) & ~isa_hidden_features & ~unfit;
}

static Isa choose(void) {
  const char *wanted = getenv("GIMBAL_ISA");
  const Trial *trial = wanted_trial();
  if (trial && trial->is_modelled && !can_run(ISA_AVX512)) return ISA_WIDE;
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
