// Einsum's equation, and what it says about the axes of the operands.
#pragma once

#include "ops/core/operator.h"

// Labels number the 52 letters, and then the axes of the ellipsis.
enum { LETTERS = 52, MAX_LABELS = LETTERS + MAX_RANK };

typedef struct {
  int8_t labels[MAX_RANK];
  int count;
  int ellipsis; // Its place among the labels, or -1
} Subscripts;

typedef struct {
  Subscripts *terms; // One for each input, then the output's
  int input_count;
} Equation;

Status parse_equation(ParseContext *ctx, void *state);

// The number of axes that the ellipsis stands for in an input of this rank; negative if none fits.
int ellipsis_rank(const Subscripts *term, int rank);
// The label of an axis of an operand. Those of the ellipsis count from its right end.
int label_of_axis(const Subscripts *term, int rank, int axis);
