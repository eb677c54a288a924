// The discrete Fourier transform of any length, in O(n log n) and in double precision.
#pragma once

#include "base/arena.h"

typedef struct {
  double real, imaginary;
} Complex;

// The tables for one length. Any number of threads may use them at once.
typedef struct Fourier Fourier;
// The length must be positive.
const Fourier *fourier_new(Arena *arena, int64_t length);

// The number of elements that `buffer` needs.
int64_t fourier_buffer_size(const Fourier *fourier);
// Transforms the signal at the start of the buffer forward, and returns where in the buffer the
// spectrum is.
Complex *fourier_transform(const Fourier *fourier, Complex *buffer);
