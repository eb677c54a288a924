// What spread.cl is told. A line or a plane counts as a volume with axes of size 1.
#ifndef GPU_SPREAD_ARGUMENTS_H
#define GPU_SPREAD_ARGUMENTS_H

typedef struct {
  Window deep;
  int groups, reads, makes; // The last two count the channels of one group
  int is_multiplied;        // SOURCE has what each pixel gives each tap of each output channel
} Spreading;

#endif
