// Weights in the form that a kernel wants.
#pragma once

#include "base/arena.h"
#include "base/integers.h"
#include "base/pool.h"

enum { MOST_PARTS = 5 };

// The parts hold no pointers, so they can be shared among sessions and mapped from a file. They are
// aligned to a cache line, and valid only for the build and the instruction set that packed them.
typedef struct {
  void *parts[MOST_PARTS]; // NULL where unused
  int64_t sizes[MOST_PARTS];
  struct PackedTraits {
    int32_t layout;    // Of a matrix: the row of the table of product kernels that packed it
    int32_t method;    // Of a convolution's filter
    int32_t is_finite; // Known to be, so that zero times any weight is zero
  } traits;
} Packed;

// What a function that packs works with.
typedef struct {
  Pool *pool;
  Arena *arena; // For the parts
  Arena *scratch;
  // The weights serve many runs, so they are worth a closer look. Their subnormals become zeros.
  bool lasts;
} Packer;

// Uninitialized.
static inline void *packed_part(const Packer *packer, Packed *packed, int part, int64_t count,
                                size_t size) {
  packed->parts[part] = arena_buffer(packer->arena, count, size);
  packed->sizes[part] = count * (int64_t)size;
  return packed->parts[part];
}
