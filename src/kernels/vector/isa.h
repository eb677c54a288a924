// The choice of an instruction set at run time.
//
// Each file of a `simd` folder is compiled once per set, and exports a table of functions:
//
//   image/blur.h       typedef struct { void (*row)(...); } BlurKernels;
//                      DECLARE_KERNELS(BlurKernels, blur_kernels)
//   image/simd/blur.c  const BlurKernels KERNELS(blur_kernels) = {.row = blur_row};
//   any caller         blur_kernels()->row(...);
#pragma once

#include "base/status.h"
#include "platform/cpu.h"

// From the least to the most preferred. ISA_WIDE has the lanes and tiles of AVX-512 in plain C. It
// is built for tests only, and never chosen unasked.
typedef enum { ISA_WIDE, ISA_PLAIN, ISA_NEON, ISA_AVX2, ISA_AVX512, ISA_COUNT } Isa;

// The set that GIMBAL_ISA names if this CPU can run it, and otherwise the best one that it can.
Isa isa_current(void);
// Refuses a GIMBAL_ISA that names no set.
Status isa_check_setting(void);
// The processor's features, as far as the current set may use them. AMX and AVX-512 BF16 are among
// them only if GIMBAL_ISA names them, and AMX only if the system permits it.
CpuFeatures isa_features(void);
// "wide", "plain", "neon", "avx2" or "avx512".
const char *isa_name(Isa isa);

// For tests: makes the index-th set that this CPU can run current. Past the last one it restores
// the usual choice and returns false: `for (int set = 0; isa_select(set); set++)`. Packed weights
// are valid only under the set that packed them.
bool isa_select(int index);
// For tests: isa_features lacks these, and has those. A feigned AMX or AVX-512 BF16 runs on a model
// of its instructions.
extern CpuFeatures isa_hidden_features, isa_feigned_features;

#if defined(__x86_64__)
#define AVX2_KERNELS(name) [ISA_AVX2] = &name##_avx2,
#define AVX512_KERNELS(name) [ISA_AVX512] = &name##_avx512,
#else
#define AVX2_KERNELS(name)
#define AVX512_KERNELS(name)
#endif

#ifdef __aarch64__
#define NEON_KERNELS(name) [ISA_NEON] = &name##_neon,
#else
#define NEON_KERNELS(name)
#endif

#ifdef WITH_WIDE_ISA
#define WIDE_KERNELS(name) [ISA_WIDE] = &name##_wide,
#else
#define WIDE_KERNELS(name)
#endif

// NOLINTBEGIN(bugprone-macro-parentheses)
#define DECLARE_TABLES(Type, name, plain, others)                                                  \
  extern const Type name##_wide, name##_plain, name##_neon, name##_avx2, name##_avx512;            \
  static inline const Type *name(void) {                                                           \
    static const Type *const tables[ISA_COUNT] = {[ISA_PLAIN] = plain, others};                    \
    return tables[isa_current()];                                                                  \
  }
// NOLINTEND(bugprone-macro-parentheses)

// Defines `const Type *name(void)`, which returns the table of the current set.
#define DECLARE_KERNELS(Type, name)                                                                \
  DECLARE_TABLES(Type, name, &name##_plain,                                                        \
                 AVX2_KERNELS(name) AVX512_KERNELS(name) NEON_KERNELS(name) WIDE_KERNELS(name))

// The same for a file that exports its table only under one set, and NULL under the others.
#define DECLARE_AVX512_KERNELS(Type, name)                                                         \
  DECLARE_TABLES(Type, name, NULL, AVX512_KERNELS(name) WIDE_KERNELS(name))
#define DECLARE_NEON_KERNELS(Type, name) DECLARE_TABLES(Type, name, NULL, NEON_KERNELS(name))
