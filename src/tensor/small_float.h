// The floating-point types of eight bits and fewer, one element at a time.
#pragma once

#include "tensor/type.h"

#define TYPES_SMALL_FLOAT                                                                          \
  (TYPES_FLOAT8 | TYPES_FLOAT6 | TYPE_BIT(TYPE_F4E2M1) | TYPE_BIT(TYPE_F8E8M0))

// Cast's attributes, which have their defaults when zeroed.
typedef struct {
  bool overflows; // A value out of range becomes infinity or NaN, not the largest finite one
  enum { EXPONENT_UP, EXPONENT_DOWN, EXPONENT_NEAREST } exponent; // For float8e8m0
} Rounding;

float small_float_decode(ElementType type, unsigned code);
unsigned small_float_encode(ElementType type, float value, Rounding rounding);
