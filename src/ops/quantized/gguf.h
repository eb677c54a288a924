// The block formats of GGUF files, in which DequantizePacked takes its tensor.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { GGUF_MOST_ELEMENTS = 256, GGUF_MOST_RUNS = 16 };

// A block is cut into runs of equal length. An element is its run's scale times its level, minus
// the run's minimum.
typedef struct {
  int8_t levels[GGUF_MOST_ELEMENTS];
  float scales[GGUF_MOST_RUNS], minima[GGUF_MOST_RUNS];
} GgufBlock;

// Some bits of every element, from byte `offset` of the block on. A group of `group` bytes holds
// one element in the lowest bits of each byte, then as many in the next bits, and so on.
typedef struct {
  uint8_t offset, bits, group;
} GgufField;

typedef struct GgufFormat {
  const char *name;
  int elements, bytes; // Of a block
  int run;
  GgufField low, high; // They make a code. Either may have no bits
  int zero;            // A level is its code minus this, unless there is a table
  const int8_t *table;
  int scale_offset;
  bool has_minima;
  // Fills in the scales and the minima, and any levels that no field holds.
  void (*finish)(const struct GgufFormat *format, const uint8_t *bytes, GgufBlock *block);
} GgufFormat;

// By ONNX's name, such as "gguf:q4_0". NULL if there is none.
const GgufFormat *gguf_format(const char *name);
void gguf_decode(const GgufFormat *format, const uint8_t *bytes, GgufBlock *block);
