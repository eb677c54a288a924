#include "kernels/image/planar.h"

#include "base/integers.h"
#include "kernels/image/transpose.h"

#include <string.h>

enum { PIECE_FLOATS = 1 << 20 };

void transpose_images(Pool *pool, const float *from, float *to, int64_t images, int64_t rows,
                      int64_t columns) {
  const int64_t size = rows * columns;
  if (size == 0) return;
  if (rows == 1 || columns == 1) {
    memcpy(to, from, images * size * sizeof(float));
    return;
  }
  for (int64_t image = 0; image < images; image++)
    transpose_32_bits(pool, from + image * size, columns, to + image * size, rows, rows, columns);
}

int64_t images_per_piece(int64_t batch, int64_t image_floats) {
  return ceil_div(batch, ceil_div(batch, max_i64(PIECE_FLOATS / max_i64(image_floats, 1), 1)));
}
