// The iterator behind every elementwise operator. It broadcasts, shares the work among threads, and
// converts types in blocks that stay in the first-level cache, so that a loop sees plain arrays.
#pragma once

#include "base/pool.h"
#include "kernels/elementwise/arithmetic.h"
#include "tensor/tensor.h"

enum { MAX_OPERANDS = 3 };

typedef struct {
  Operand inputs[MAX_OPERANDS]; // Dense, unless the loop `takes_strides`
  void *output;                 // Dense; it may be one of the inputs
  int64_t count, rows, columns;
  const void *parameters;
  bool refused; // For the loop to set if an element has no result
} Tile;

typedef void (*Loop)(Tile *tile);

typedef struct {
  const Tensor *inputs[MAX_OPERANDS]; // NULL after the last. No packed types
  Tensor *output;
  // What the loop reads and writes. Where these are left zero, it is the tensor's own type.
  ElementType input_types[MAX_OPERANDS], output_type;
  Loop loop;
  const void *parameters;
  bool takes_strides; // The loop follows the operands' strides, of which one has a step of 1
  int cost;           // Of one element, in vectorized additions; may be left zero
} Elementwise;

// False if the loop refused an element.
bool map_elements(Pool *pool, const Elementwise *job);

// The type in which arithmetic on this one is written: float, double, int64 or uint64.
static inline ElementType arithmetic_type(ElementType type) {
  if (type == TYPE_F64 || type == TYPE_U64) return type;
  return type_in(type, TYPES_INTEGER | TYPE_BIT(TYPE_BOOL)) ? TYPE_I64 : TYPE_F32;
}
