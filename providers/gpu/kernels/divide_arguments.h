// What divide.cl is told.
#ifndef GPU_DIVIDE_ARGUMENTS_H
#define GPU_DIVIDE_ARGUMENTS_H

// The quotient is truncated. A remainder has the sign of the dividend, or of the divisor.
enum { QUOTIENT, REST_AS_DIVIDEND, REST_AS_DIVISOR };

typedef struct {
  Layout dividends, divisors;
  int result, element_size;
} Division;

#endif
