// Codes of 1 to 8 bits that follow each other without gaps, from the lowest bit of the first byte
// on. One may lie across two bytes.
#pragma once

#include <stdint.h>

static inline unsigned code_read(const void *data, int bits, int64_t index) {
  const uint64_t position = (uint64_t)index * bits;
  const uint8_t *bytes = (const uint8_t *)data + position / 8;
  const unsigned shift = position % 8, pair = bytes[0] | (shift + bits > 8 ? bytes[1] << 8 : 0);
  return pair >> shift & ((1U << bits) - 1);
}

// Changes no other bit.
static inline void code_write(void *data, int bits, int64_t index, unsigned code) {
  const uint64_t position = (uint64_t)index * bits;
  uint8_t *bytes = (uint8_t *)data + position / 8;
  const unsigned shift = position % 8, mask = ((1U << bits) - 1) << shift;
  code = code << shift & mask;
  bytes[0] = (bytes[0] & ~mask) | code;
  if (mask >> 8) bytes[1] = (bytes[1] & ~mask >> 8) | code >> 8;
}

// Also clears the rest of a byte that the code begins, so codes written in order fill fresh memory.
static inline void code_append(void *data, int bits, int64_t index, unsigned code) {
  const uint64_t position = (uint64_t)index * bits;
  if (position % 8 == 0 || position % 8 + bits > 8) ((uint8_t *)data)[(position + 7) / 8] = 0;
  code_write(data, bits, index, code);
}
