// What an operator does to the numbers that pass through it, as far as providers are concerned.
#pragma once

#include "graph/graph.h"

typedef enum {
  DOES_OTHER,
  DOES_SELECT, // Each result is an operand's element, or its negative, so nothing is rounded
  DOES_STEP,   // The result jumps at some values, where an operand's last bit decides it
  DOES_ADD,
  DOES_MULTIPLY,
  DOES_DIVIDE,
  DOES_POWER,
  DOES_SUM,       // Sums or averages elements of input 0
  DOES_PRODUCT,   // Sums products of inputs 0 and 1, and may add input 2
  DOES_NORMALIZE, // Divides by a root mean square, scales by input 1, and may add input 2
  DOES_SQUASH,    // The result is from -1 to 1
  DOES_ACTIVATE,  // The result is at most the operand's size plus 1, times the real attributes
} Arithmetic;

Arithmetic arithmetic_of(const Node *node);
