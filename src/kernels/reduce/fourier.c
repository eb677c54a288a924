// Stockham's self-sorting FFT for lengths with small factors. Other lengths become a convolution
// with a chirp, as Bluestein showed.
#include "kernels/reduce/fourier.h"

#include "base/integers.h"

#include <math.h>
#include <string.h>

enum { LARGEST_RADIX = 31 };

struct Fourier {
  int64_t length;
  int64_t size;            // Of the FFT: the length, or the power of two for the convolution
  Complex *roots;          // exp(-2 pi i k / size)
  Complex *chirp, *filter; // NULL without a convolution
};

static Complex plus(Complex a, Complex b) {
  return (Complex){a.real + b.real, a.imaginary + b.imaginary};
}
static Complex minus(Complex a, Complex b) {
  return (Complex){a.real - b.real, a.imaginary - b.imaginary};
}
static Complex times(Complex a, Complex b) {
  return (Complex){a.real * b.real - a.imaginary * b.imaginary,
                   a.real * b.imaginary + a.imaginary * b.real};
}
static Complex conjugate(Complex a) { return (Complex){a.real, -a.imaginary}; }

static Complex root_of_unity(int64_t k, int64_t order) {
  double angle = -2 * M_PI * (double)k / (double)order;
  return (Complex){cos(angle), sin(angle)};
}

// 0 if there is no small factor.
static int next_radix(int64_t length) {
  if (length % 4 == 0) return 4;
  for (int radix = 2; radix <= LARGEST_RADIX; radix++)
    if (length % radix == 0) return radix;
  return 0;
}

// One butterfly for each of `stride` interleaved signals. Its inputs lie `gap` apart, and output k
// is turned by root k * turn.
static void butterflies_of_four(const Complex *roots, const Complex *x, int64_t gap, Complex *y,
                                int64_t stride, int64_t turn) {
  for (int64_t q = 0; q < stride; q++) {
    Complex even = plus(x[q], x[q + 2 * gap]), odd = plus(x[q + gap], x[q + 3 * gap]);
    Complex first = minus(x[q], x[q + 2 * gap]), second = minus(x[q + gap], x[q + 3 * gap]);
    second = (Complex){second.imaginary, -second.real};
    y[q] = plus(even, odd);
    y[q + stride] = times(plus(first, second), roots[turn]);
    y[q + 2 * stride] = times(minus(even, odd), roots[2 * turn]);
    y[q + 3 * stride] = times(minus(first, second), roots[3 * turn]);
  }
}

static void butterflies(const Complex *roots, int radix, const Complex *x, int64_t gap, Complex *y,
                        int64_t stride, int64_t turn) {
  for (int k = 0; k < radix; k++, y += stride) {
    for (int64_t q = 0; q < stride; q++) {
      Complex sum = x[q];
      for (int j = 1, power = k; j < radix; j++, power += power + k < radix ? k : k - radix)
        sum = plus(sum, times(x[q + j * gap], roots[power * gap]));
      y[q] = times(sum, roots[k * turn]);
    }
  }
}

// Goes back and forth between the two arrays, and returns the one with the result.
static Complex *fast_transform(const Fourier *fourier, Complex *from, Complex *to) {
  for (int64_t stride = 1; stride < fourier->size;) {
    int radix = next_radix(fourier->size / stride);
    int64_t gap = fourier->size / radix;
    for (int64_t at = 0; at < gap; at += stride) {
      if (radix == 4)
        butterflies_of_four(fourier->roots, from + at, gap, to + at * radix, stride, at);
      else
        butterflies(fourier->roots, radix, from + at, gap, to + at * radix, stride, at);
    }
    Complex *result = to;
    to = from;
    from = result;
    stride *= radix;
  }
  return from;
}

static void make_chirp(Arena *arena, Fourier *fourier) {
  int64_t length = fourier->length, size = fourier->size;
  fourier->chirp = NEW_BUFFER(arena, Complex, length);
  Complex *filter = NEW_ARRAY(arena, Complex, 2 * size);
  // The squares are reduced exactly, so that the angles stay accurate.
  for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k + 1) % (2 * length), k++) {
    fourier->chirp[k] = root_of_unity(square, 2 * length);
    filter[k] = filter[(size - k) % size] =
        times(conjugate(fourier->chirp[k]), (Complex){1 / (double)size});
  }
  fourier->filter = fast_transform(fourier, filter, filter + size);
}

const Fourier *fourier_new(Arena *arena, int64_t length) {
  Fourier *fourier = NEW(arena, Fourier);
  fourier->length = fourier->size = length;
  int64_t rest = length;
  while (rest > 1 && next_radix(rest))
    rest /= next_radix(rest);
  if (rest > 1)
    for (fourier->size = 1; fourier->size < saturating_mul(2, length);)
      fourier->size = saturating_mul(2, fourier->size);
  fourier->roots = NEW_BUFFER(arena, Complex, fourier->size);
  for (int64_t k = 0; k < fourier->size; k++)
    fourier->roots[k] = root_of_unity(k, fourier->size);
  if (rest > 1) make_chirp(arena, fourier);
  return fourier;
}

int64_t fourier_buffer_size(const Fourier *fourier) { return 2 * fourier->size; }

Complex *fourier_transform(const Fourier *fourier, Complex *buffer) {
  int64_t length = fourier->length, size = fourier->size;
  if (!fourier->chirp) return fast_transform(fourier, buffer, buffer + size);
  for (int64_t k = 0; k < length; k++)
    buffer[k] = times(buffer[k], fourier->chirp[k]);
  memset(buffer + length, 0, (size - length) * sizeof *buffer);
  Complex *result = fast_transform(fourier, buffer, buffer + size);
  // Between two conjugations, the forward transform is the inverse one.
  for (int64_t k = 0; k < size; k++)
    buffer[k] = conjugate(times(result[k], fourier->filter[k]));
  result = fast_transform(fourier, buffer, buffer + size);
  for (int64_t k = 0; k < length; k++)
    result[k] = times(conjugate(result[k]), fourier->chirp[k]);
  return result;
}
