#include "kernels/image/transpose.h"

#include "base/integers.h"
#include "kernels/vector/vector.h"

// The longer side is taken in bands, so that reads and writes both come in runs of cache lines.
enum { BAND = 64 };

// Strides are in bytes.
INLINE void transpose_square(const char *from, int64_t from_stride, char *to, int64_t to_stride,
                             int64_t rows, int64_t columns) {
  Vec square[LANES];
  UNROLL for (int i = 0; i < LANES; i++) {
    square[i] = i < rows ? vec_load_up_to(from + i * from_stride, columns) : vec_zero();
  }
  vec_transpose(square);
  UNROLL for (int i = 0; i < LANES; i++) {
    if (i < columns) vec_store_up_to(to + i * to_stride, square[i], rows);
  }
}

static void transpose(const void *from, int64_t from_stride, void *to, int64_t to_stride,
                      int64_t rows, int64_t columns) {
  from_stride *= 4;
  to_stride *= 4;
  const bool is_tall = rows >= columns;
  const int64_t length = is_tall ? rows : columns, width = is_tall ? columns : rows;
  for (int64_t band = 0; band < length; band += BAND) {
    const int64_t band_end = min_i64(band + BAND, length);
    for (int64_t across = 0; across < width; across += LANES) {
      for (int64_t along = band; along < band_end; along += LANES) {
        const int64_t row = is_tall ? along : across, column = is_tall ? across : along;
        const char *source = (const char *)from + row * from_stride + column * 4;
        char *target = (char *)to + column * to_stride + row * 4;
        if (row + LANES <= rows && column + LANES <= columns)
          transpose_square(source, from_stride, target, to_stride, LANES, LANES);
        else
          transpose_square(source, from_stride, target, to_stride, rows - row, columns - column);
      }
    }
  }
}

const TransposeKernels KERNELS(transpose_kernels) = {.transpose = transpose};
