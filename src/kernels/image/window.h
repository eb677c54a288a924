// The geometry of a window that slides over images.
#pragma once

#include "base/integers.h"

enum { MAX_WINDOW_RANK = 10 };

// Tap t of output position p reads input position p * stride - pad + t * dilation. In a transposed
// convolution, tap t of input position p adds to that position of the output, and the padding may
// be negative.
typedef struct {
  int64_t input, output;
  int64_t kernel, stride, dilation;
  int64_t pad, end_pad;
} WindowAxis;

typedef struct {
  int rank; // At least 1
  WindowAxis axes[MAX_WINDOW_RANK];
} Window;

// Products over the axes, which saturate.
int64_t window_taps(const Window *window);
int64_t window_input_pixels(const Window *window);
int64_t window_output_pixels(const Window *window);

// Each output position reads the same input position and no other.
bool window_axis_is_pointwise(const WindowAxis *axis);
bool window_is_pointwise(const Window *window);

// The first axis of a window of rank 2. One of rank 1 slides over images that are one row high.
static inline WindowAxis window_vertical(const Window *window) {
  return window->rank > 1 ? window->axes[0] : (WindowAxis){1, 1, 1, 1, 1};
}
static inline WindowAxis window_horizontal(const Window *window) {
  return window->axes[window->rank - 1];
}

typedef struct {
  int64_t begin, end; // end >= begin
} Interval;

// The i from 0 to count - 1 with low <= start + i * step < high. The step is positive.
static inline Interval steps_within(int64_t start, int64_t step, int64_t count, int64_t low,
                                    int64_t high) {
  int64_t begin = start >= low ? 0 : min_i64(ceil_div(low - start, step), count);
  int64_t end = start + (count - 1) * step < high ? count
                : start >= high                   ? 0
                                                  : ceil_div(high - start, step);
  return (Interval){begin, max_i64(begin, end)};
}

// The taps of an output position that fall on the input.
static inline Interval window_taps_inside(const WindowAxis *axis, int64_t position) {
  return steps_within(position * axis->stride - axis->pad, axis->dilation, axis->kernel, 0,
                      axis->input);
}

// The input row that a row of taps reads for a row of outputs, or -1 in the padding. Rows run along
// the last axis, and those of images are numbered through all the images.
int64_t window_input_row(const Window *window, int64_t output_row, int64_t tap_row);

// For `count` output pixels from `first` on, numbered through all the images, writes the address
// of each tap's input pixel, or `padding`, to table[pixel * taps + tap].
void window_point(const Window *window, const void *images, int64_t pixel_bytes,
                  const void *padding, int64_t first, int64_t count, const void **table);
