// The one description of the processor.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
  CPU_AVX2 = 1 << 0,   // With FMA and F16C
  CPU_AVX512 = 1 << 1, // F, BW, DQ and VL
  CPU_AVX_VNNI = 1 << 2,
  CPU_AVX512_VNNI = 1 << 3,
  CPU_NEON = 1 << 4,
  CPU_NEON_DOT = 1 << 5,
  // Vector additions have units of their own beside the FMA units, as on AMD's cores.
  CPU_SPARE_ADDERS = 1 << 6,
  // A broadcast from memory takes a turn of those adders, as on Zen 3 and Zen 4.
  CPU_COSTLY_BROADCASTS = 1 << 7,
  CPU_NEON_MATRIX = 1 << 8, // i8mm
  CPU_AVX512_BF16 = 1 << 9,
  // Tiles of bytes and of bfloat16, with the conversions of AVX-512 BF16. See cpu_request_tiles.
  CPU_AMX = 1 << 10,
  // Loads of 512 bits hold up the FMA units unless there is less than one for every two FMAs.
  // Measured on Ice Lake, and assumed of Intel's other cores.
  CPU_COSTLY_LOADS = 1 << 11,
};
typedef uint32_t CpuFeatures;

typedef struct {
  CpuFeatures features;
  // For data, in bytes, as one core sees them. Usual sizes stand in where the system does not say.
  int64_t first_cache, second_cache, last_cache;
} Cpu;

const Cpu *cpu_description(void);

// Asks the system to let this process use AMX, which faults until then. The permission covers all
// threads, survives a fork, and from then on refuses signal stacks too small for the tiles.
bool cpu_request_tiles(void);
