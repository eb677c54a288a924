// For held_rows.cl.
#ifndef GPU_HELD_ROWS_ARGUMENTS_H
#define GPU_HELD_ROWS_ARGUMENTS_H

// Its further operands. SOURCE and the addends are summed, SECOND is the scale and THIRD the bias.
enum { MEANS = EXTRA, FACTORS, SUMS, FIRST_ADDEND, SECOND_ADDEND, SEGMENT_STATISTICS };

// Takes a position in the output to position / divisor % size, in an operand that is broadcast.
typedef struct {
  unsigned divisor, size;
} Repetition;

typedef struct {
  int rows, length;
  int segments; // Of each row
  int lanes;    // The threads for one segment: a power of two
  float epsilon;
  Repetition of[OPERAND_COUNT];
} HeldRows;

#endif
