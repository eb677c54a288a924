// The instructions of Intel's AMX, which have never run here on the hardware. Test builds can run
// them on a model in plain C instead (model.c).
//
// A thread has eight tile registers, each a matrix of up to 16 rows of 64 bytes. Their numbers are
// part of an instruction, so these are macros. They are in assembly because GCC's intrinsics do not
// tell the compiler what memory they read.
#pragma once

#include "kernels/vector/isa.h"

enum { AMX_TILES = 8, AMX_ROWS = 16, AMX_ROW_BYTES = 64 };

// A tile that is not used has no rows and no bytes.
typedef struct {
  uint8_t palette, start_row, reserved[14];
  uint16_t row_bytes[16];
  uint8_t rows[16];
} TileShapes;
_Static_assert(sizeof(TileShapes) == 64, "the processor reads it");

// What a word of A holds. One of B holds four signed bytes or two bfloat16 numbers.
typedef enum { AMX_UNSIGNED_BYTES, AMX_SIGNED_BYTES, AMX_BFLOAT16 } AmxTerms;

#ifdef __x86_64__
#define AMX_ASSEMBLY(text, ...) __asm__ volatile(text : : __VA_ARGS__ : "memory")
#else
// No other processor has the feature, so this is never reached.
#define AMX_ASSEMBLY(text, ...) __asm__ volatile("" : : __VA_ARGS__)
#endif

#ifdef WITH_WIDE_ISA
void amx_model_configure(const TileShapes *shapes);
void amx_model_release(void);
void amx_model_zero(int tile);
void amx_model_load(int tile, const void *from, int64_t stride);
void amx_model_store(int tile, void *to, int64_t stride);
void amx_model_multiply(AmxTerms terms, int sums, int a, int b);
// Where the processor would fault, the model calls this if it is set, and then traps.
extern void (*amx_model_fault_handler)(void);

#define AMX_INSTRUCTION(model, ...)                                                                \
  do {                                                                                             \
    if (isa_feigned_features & CPU_AMX)                                                            \
      model;                                                                                       \
    else                                                                                           \
      AMX_ASSEMBLY(__VA_ARGS__);                                                                   \
  } while (0)
#else
#define AMX_INSTRUCTION(model, ...) AMX_ASSEMBLY(__VA_ARGS__)
#endif

// Also zeroes every tile.
#define AMX_CONFIGURE(shapes)                                                                      \
  AMX_INSTRUCTION(amx_model_configure(shapes), "ldtilecfg %0", "m"(*(shapes)))
// Until then, the system saves 8 kB more at each switch of threads.
#define AMX_RELEASE() AMX_INSTRUCTION(amx_model_release(), "tilerelease", "i"(0))
#define AMX_ZERO(tile) AMX_INSTRUCTION(amx_model_zero(tile), "tilezero %%tmm%c0", "i"(tile))

// Strides are in bytes. `mnemonic` is tileloadd, or tileloaddt1 for what the first-level cache is
// not to keep.
#define AMX_LOAD(mnemonic, tile, from, stride)                                                     \
  AMX_INSTRUCTION(amx_model_load(tile, from, stride), #mnemonic " (%1,%2,1), %%tmm%c0", "i"(tile), \
                  "r"(from), "r"((int64_t)(stride)))
#define AMX_STORE(tile, to, stride)                                                                \
  AMX_INSTRUCTION(amx_model_store(tile, to, stride), "tilestored %%tmm%c0, (%1,%2,1)", "i"(tile),  \
                  "r"(to), "r"((int64_t)(stride)))

#define AMX_MULTIPLY_WITH(mnemonic, terms, sums, a, b)                                             \
  AMX_INSTRUCTION(amx_model_multiply(terms, sums, a, b),                                           \
                  #mnemonic " %%tmm%c2, %%tmm%c1, %%tmm%c0", "i"(sums), "i"(a), "i"(b))

// sums[m][n] += the dot products of the words a[m][k] and b[k][n], for all k. Integers wrap.
#define AMX_MULTIPLY(terms, sums, a, b)                                                            \
  do {                                                                                             \
    if ((terms) == AMX_UNSIGNED_BYTES)                                                             \
      AMX_MULTIPLY_WITH(tdpbusd, AMX_UNSIGNED_BYTES, sums, a, b);                                  \
    else if ((terms) == AMX_SIGNED_BYTES)                                                          \
      AMX_MULTIPLY_WITH(tdpbssd, AMX_SIGNED_BYTES, sums, a, b);                                    \
    else                                                                                           \
      AMX_MULTIPLY_WITH(tdpbf16ps, AMX_BFLOAT16, sums, a, b);                                      \
  } while (0)
