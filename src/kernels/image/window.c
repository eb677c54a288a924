#include "kernels/image/window.h"

int64_t window_taps(const Window *window) {
  int64_t product = 1;
  for (int i = 0; i < window->rank; i++)
    product = saturating_mul(product, window->axes[i].kernel);
  return product;
}

int64_t window_input_pixels(const Window *window) {
  int64_t product = 1;
  for (int i = 0; i < window->rank; i++)
    product = saturating_mul(product, window->axes[i].input);
  return product;
}

int64_t window_output_pixels(const Window *window) {
  int64_t product = 1;
  for (int i = 0; i < window->rank; i++)
    product = saturating_mul(product, window->axes[i].output);
  return product;
}

bool window_axis_is_pointwise(const WindowAxis *axis) {
  return axis->kernel == 1 && axis->stride == 1 && axis->pad == 0 && axis->end_pad == 0;
}

bool window_is_pointwise(const Window *window) {
  for (int i = 0; i < window->rank; i++)
    if (!window_axis_is_pointwise(&window->axes[i])) return false;
  return true;
}

int64_t window_input_row(const Window *window, int64_t output_row, int64_t tap_row) {
  int64_t row = 0, rows = 1;
  for (int i = window->rank - 2; i >= 0; i--) {
    const WindowAxis *axis = &window->axes[i];
    int64_t position = output_row % axis->output * axis->stride - axis->pad +
                       tap_row % axis->kernel * axis->dilation;
    if (position < 0 || position >= axis->input) return -1;
    row += position * rows;
    rows *= axis->input;
    output_row /= axis->output;
    tap_row /= axis->kernel;
  }
  return row + output_row * rows;
}

void window_point(const Window *window, const void *images, int64_t pixel_bytes,
                  const void *padding, int64_t first, int64_t count, const void **table) {
  const WindowAxis across = window_horizontal(window);
  const int64_t taps = window_taps(window), tap_rows = taps / across.kernel;
  int64_t output_row = first / across.output, x = first % across.output;
  for (; count > 0; output_row++, x = 0) {
    const int64_t length = min_i64(count, across.output - x);
    for (int64_t tap_row = 0; tap_row < tap_rows; tap_row++) {
      const int64_t row = window_input_row(window, output_row, tap_row);
      const uint64_t width = row < 0 ? 0 : across.input;
      for (int64_t tap = 0; tap < across.kernel; tap++) {
        const void **entry = table + tap_row * across.kernel + tap;
        int64_t position = x * across.stride - across.pad + tap * across.dilation;
        for (int64_t i = 0; i < length; i++, position += across.stride)
          entry[i * taps] = (uint64_t)position < width
                                ? (const char *)images + (row * width + position) * pixel_bytes
                                : padding;
      }
    }
    table += length * taps;
    count -= length;
  }
}
