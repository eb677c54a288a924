// Copies the rows of an 8-bit product, or the patches of a convolution, into a worker's buffer.
#include "kernels/matmul/int8/integer_product.h"

#include <string.h>

// The pixels of an image with few channels are too short to be worth a call.
static inline void copy_run(uint8_t *to, const uint8_t *from, int64_t count) {
  if (count < 2 || count > 32) {
    memcpy(to, from, count);
  } else if (count < 4) {
    memcpy(to, from, 2);
    memcpy(to + count - 2, from + count - 2, 2);
  } else if (count < 8) {
    memcpy(to, from, 4);
    memcpy(to + count - 4, from + count - 4, 4);
  } else if (count < 16) {
    memcpy(to, from, 8);
    memcpy(to + count - 8, from + count - 8, 8);
  } else {
    memcpy(to, from, 16);
    memcpy(to + count - 16, from + count - 16, 16);
  }
}

// One row of taps of output pixel `x`, some of which may lie on the padding, as all do if `line` is
// NULL.
static void copy_edge(const IntegerProduct *product, const uint8_t *line, int64_t channels,
                      int64_t x, uint8_t *to) {
  const WindowAxis *across = &product->window->axes[product->window->rank - 1];
  const int64_t pixel_bytes = channels * integer_format(product->weights)->groups,
                start = x * across->stride - across->pad;
  const Interval taps = line ? window_taps_inside(across, x) : (Interval){0, 0};
  const int64_t inside = taps.end - taps.begin,
                run = across->dilation == 1 && pixel_bytes == channels ? inside : 1;
  if (inside < across->kernel) memset(to, product->format.zero, across->kernel * channels);
  for (int64_t tap = taps.begin; tap < taps.end; tap += run)
    memcpy(to + tap * channels, line + (start + tap * across->dilation) * pixel_bytes,
           run * channels);
}

// One row of taps, for `count` output pixels from `x` on. `line` is NULL in the padding.
static void copy_tap_row(const IntegerProduct *product, const uint8_t *line, int64_t channels,
                         int64_t x, int64_t count, uint8_t *to, int64_t stride) {
  const WindowAxis across = window_horizontal(product->window);
  const bool is_dense = across.dilation == 1 && integer_format(product->weights)->groups == 1;
  const Interval whole =
      steps_within(x * across.stride - across.pad, across.stride, count, 0,
                   is_dense && line ? max_i64(across.input - across.kernel + 1, 0) : 0);
  for (int64_t i = 0; i < whole.begin; i++)
    copy_edge(product, line, channels, x + i, to + i * stride);
  for (int64_t i = whole.begin; i < whole.end; i++)
    copy_run(to + i * stride, line + ((x + i) * across.stride - across.pad) * channels,
             across.kernel * channels);
  for (int64_t i = whole.end; i < count; i++)
    copy_edge(product, line, channels, x + i, to + i * stride);
}

static void copy_patches(const IntegerProduct *product, int64_t group, int64_t first,
                         const IntegerRows *rows) {
  const Window *window = product->window;
  const WindowAxis across = window_horizontal(window);
  const int64_t taps = window_taps(window),
                channels = integer_format(product->weights)->depth / taps,
                line_bytes = across.input * channels * integer_format(product->weights)->groups;
  for (int64_t done = 0, count; done < rows->count; done += count) {
    const int64_t output_row = (first + done) / across.output, x = (first + done) % across.output;
    count = min_i64(rows->count - done, across.output - x);
    for (int64_t tap_row = 0; tap_row * across.kernel < taps; tap_row++) {
      const int64_t line = window_input_row(window, output_row, tap_row);
      copy_tap_row(product, line < 0 ? NULL : product->input + line * line_bytes + group * channels,
                   channels, x, count,
                   rows->bytes + done * rows->stride + tap_row * across.kernel * channels,
                   rows->stride);
    }
  }
}

void load_integer_rows(const IntegerProduct *product, int64_t group, int64_t first,
                       const IntegerRows *rows) {
  const int64_t depth = integer_format(product->weights)->depth,
                groups = integer_format(product->weights)->groups,
                room = round_up(rows->count, INTEGER_TILE_ROWS);
  const int64_t padding = rows->centred ? 128 : 0;
  const int padding_byte = (int)padding ^ byte_flip(product->format.is_signed);
  if (depth < rows->stride)
    memset(rows->bytes, padding_byte, room * rows->stride);
  else
    memset(rows->bytes + rows->count * depth, padding_byte, (room - rows->count) * depth);
  if (!depth) {
    // There is nothing to copy, and perhaps no input to point to.
  } else if (product->window && !window_is_pointwise(product->window)) {
    copy_patches(product, group, first, rows);
  } else if (depth == rows->stride && groups == 1) {
    memcpy(rows->bytes, product->input + first * depth, rows->count * depth);
  } else {
    for (int64_t row = 0; row < rows->count; row++)
      memcpy(rows->bytes + row * rows->stride,
             product->input + ((first + row) * groups + group) * depth, depth);
  }
  integer_kernels()->settle(rows, product->format.is_signed);
  for (int64_t row = 0; rows->sums && row < rows->count; row++)
    rows->sums[row] =
        (int32_t)(rows->sums[row] - depth * input_zero(product) - (rows->stride - depth) * padding);
}

void point_at_tap_rows(const IntegerProduct *product, const uint8_t *padding, int64_t first,
                       int64_t count, uint8_t *copies, const void **table) {
  const Window *window = product->window;
  const WindowAxis across = window_horizontal(window);
  const int64_t taps = window_taps(window), tap_rows = taps / across.kernel,
                channels = integer_format(product->weights)->depth / taps,
                run_bytes = across.kernel * channels, step = across.stride * channels;
  for (int64_t done = 0, pixels; done < count; done += pixels, table += pixels * tap_rows) {
    const int64_t output_row = (first + done) / across.output, x = (first + done) % across.output,
                  start = x * across.stride - across.pad;
    pixels = min_i64(count - done, across.output - x);
    const Interval whole =
        steps_within(start, across.stride, pixels, 0, across.input - across.kernel + 1);
    for (int64_t tap_row = 0; tap_row < tap_rows; tap_row++) {
      const int64_t row = window_input_row(window, output_row, tap_row);
      const uint8_t *line = row < 0 ? NULL : product->input + row * across.input * channels;
      for (int64_t i = 0; i < pixels; i++) {
        const void **entry = table + i * tap_rows + tap_row;
        if (line && i >= whole.begin && i < whole.end) {
          *entry = line + (start * channels + i * step);
        } else if (line) {
          copy_edge(product, line, channels, x + i, copies);
          *entry = copies;
          copies += run_bytes;
        } else {
          *entry = padding;
        }
      }
    }
  }
}
