#include "kernels/elementwise/typed_loops.h"
#include "base/vectorize.h"
#include "kernels/vector/vector.h"

// NOLINTBEGIN(bugprone-macro-parentheses)
#define CLAMP(name, Type)                                                                          \
  static void name(const void *from, const void *low, const void *high, void *to, int64_t count) { \
    const Type least = *(const Type *)low, most = *(const Type *)high;                             \
    FOR_EACH_INDEX(i, count) {                                                                     \
      const Type x = ((const Type *)from)[i], raised = x < least ? least : x;                      \
      ((Type *)to)[i] = raised > most ? most : raised;                                             \
    }                                                                                              \
  }

#define INTEGER_LOOPS(bits)                                                                        \
  CLAMP(clamp_signed_##bits, int##bits##_t)                                                        \
  CLAMP(clamp_unsigned_##bits, uint##bits##_t)                                                     \
  static void test_##bits(const void *from, uint64_t mask, uint8_t *to, int64_t count) {           \
    typedef uint##bits##_t Loose __attribute__((aligned(1), may_alias));                           \
    const uint##bits##_t own_mask = (uint##bits##_t)mask;                                          \
    FOR_EACH_INDEX(i, count)                                                                       \
      to[i] = (((const Loose *)from)[i] & own_mask) != 0;                                          \
  }                                                                                                \
  static void count_##bits(uint64_t first, uint64_t step, void *to, int64_t count) {               \
    typedef uint##bits##_t Elements __attribute__((vector_size(sizeof(Vec))));                     \
    const int64_t lanes = sizeof(Vec) * 8 / (bits);                                                \
    Elements next = {0};                                                                           \
    for (int64_t lane = 0; lane < lanes; lane++)                                                   \
      next[lane] = (uint##bits##_t)(first + lane * step);                                          \
    for (; count >= lanes; count -= lanes, to = (char *)to + sizeof next) {                        \
      vec_store(to, (Vec)next);                                                                    \
      next += (uint##bits##_t)(lanes * step);                                                      \
    }                                                                                              \
    const Elements last = next;                                                                    \
    memcpy(to, &last, count *((bits) / 8));                                                        \
  }

#define COUNT_REALS(name, Type)                                                                    \
  static void name(double first, double step, int64_t start, Type *to, int32_t count) {            \
    VECTORIZED for (int32_t i = 0; i < count; i++) {                                               \
      to[i] = (Type)(first + ((double)start + i) * step);                                          \
    }                                                                                              \
  }
// NOLINTEND(bugprone-macro-parentheses)

INTEGER_LOOPS(8)
INTEGER_LOOPS(16)
INTEGER_LOOPS(32)
INTEGER_LOOPS(64)
CLAMP(clamp_doubles, double)
COUNT_REALS(count_floats, float)
COUNT_REALS(count_doubles, double)

#define BY_WIDTH(name)                                                                             \
  { name##_8, name##_16, name##_32, name##_64 }
const TypedLoops KERNELS(typed_loops) = {.clamp_signed = BY_WIDTH(clamp_signed),
                                         .clamp_unsigned = BY_WIDTH(clamp_unsigned),
                                         .clamp_doubles = clamp_doubles,
                                         .test_bits = BY_WIDTH(test),
                                         .count_integers = BY_WIDTH(count),
                                         .count_floats = count_floats,
                                         .count_doubles = count_doubles};
