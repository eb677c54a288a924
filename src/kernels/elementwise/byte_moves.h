// Bytes that are replaced or moved without arithmetic, on the calling thread.
#pragma once

#include "kernels/vector/isa.h"

#include <stdint.h>

typedef struct {
  // to[i] = entries[from[i]], with 256 entries. `to` may be `from`.
  void (*look_up)(const uint8_t *entries, const uint8_t *from, uint8_t *to, int64_t count);
  // to[column * to_stride + row] = from[row * from_stride + column]
  void (*transpose)(const uint8_t *from, int64_t from_stride, uint8_t *to, int64_t to_stride,
                    int64_t rows, int64_t columns);
} ByteMoves;
DECLARE_KERNELS(ByteMoves, byte_moves)
