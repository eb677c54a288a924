// What resample.cl is told.
#ifndef GPU_RESAMPLE_ARGUMENTS_H
#define GPU_RESAMPLE_ARGUMENTS_H

// An axis has a table with some of these for each of the output's indices.
typedef struct {
  int source; // The input's index. If the first tap's is negative, the result is the filler
  float weight;
} Tap;

typedef struct {
  Term term; // Its divisor and size are the output's, and its stride is the input's
  int taps;
} SampledAxis;

typedef struct {
  Layout others;
  SampledAxis outer, inner; // Their tables are SECOND and THIRD
  float filler;
  int element_size;
} Resampling;

#endif
