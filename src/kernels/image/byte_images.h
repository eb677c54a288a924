// Pooling and layout of 8-bit images, on the pool.
#pragma once

#include "kernels/elementwise/byte_rows.h"
#include "kernels/image/pooling.h"

// Treats `from` as `images` matrices, and transposes each.
void transpose_bytes(Pool *pool, const uint8_t *from, uint8_t *to, int64_t images, int64_t rows,
                     int64_t columns);

typedef struct {
  const Window *window;
  int64_t batch, channels;
  PoolKind kind;
  bool planar; // Otherwise the channels are last
  const uint8_t *input;
  uint8_t *output;
  ByteFormat from, to; // A maximum keeps its format, and is the lowest level for an empty window
} BytePooling;

// For an output that is not empty.
void pool_bytes(Pool *pool, Arena *scratch, const BytePooling *pooling);
