#include "kernels/elementwise/comparison.h"
#include "base/vectorize.h"
#include "kernels/vector/vector.h"

// NOLINTBEGIN(bugprone-macro-parentheses)
#define COMPARISON(name, Type)                                                                     \
  static void name(Relation relation, const void *first, const void *second, uint8_t *to,          \
                   int64_t count) {                                                                \
    const Type *a = first, *b = second;                                                            \
    if (relation == IS_EQUAL) {                                                                    \
      FOR_EACH_INDEX(i, count)                                                                     \
        to[i] = a[i] == b[i];                                                                      \
    } else if (relation == IS_LESS) {                                                              \
      FOR_EACH_INDEX(i, count)                                                                     \
        to[i] = a[i] < b[i];                                                                       \
    } else {                                                                                       \
      FOR_EACH_INDEX(i, count)                                                                     \
        to[i] = a[i] <= b[i];                                                                      \
    }                                                                                              \
  }
// NOLINTEND(bugprone-macro-parentheses)
COMPARISON(compare_floats, float)
COMPARISON(compare_doubles, double)
COMPARISON(compare_int64s, int64_t)
COMPARISON(compare_uint64s, uint64_t)
COMPARISON(compare_int32s, int32_t)

const ComparisonKernels KERNELS(comparison_kernels) = {
    compare_floats, compare_doubles, compare_int64s, compare_uint64s, compare_int32s};
