#include "kernels/conv/convolution_plain.h"

// The pixel that a tap joins to this one, or -1: an input pixel to an output pixel, or the reverse
// in a transposed convolution.
static int64_t pixel_under_tap(const ConvolutionShape *shape, int64_t pixel, int64_t tap) {
  int64_t other = 0, step = 1;
  for (int i = shape->window.rank - 1; i >= 0; i--) {
    const WindowAxis *axis = &shape->window.axes[i];
    const int64_t size = shape->transposed ? axis->input : axis->output;
    const int64_t other_size = shape->transposed ? axis->output : axis->input;
    const int64_t position =
        pixel % size * axis->stride - axis->pad + tap % axis->kernel * axis->dilation;
    if (position < 0 || position >= other_size) return -1;
    other += position * step;
    step *= other_size;
    pixel /= size;
    tap /= axis->kernel;
  }
  return other;
}

// Adds what one input pixel, or the padding for NULL, gives to one output pixel through the tap
// that `weights` is at.
static void mix_channels(const ConvolutionShape *shape, const double *input, const double *weights,
                         double *output) {
  const int64_t inputs = shape->input_channels / shape->groups;
  const int64_t outputs = shape->output_channels / shape->groups;
  const int64_t input_pixels = window_input_pixels(&shape->window);
  const int64_t output_pixels = window_output_pixels(&shape->window);
  const int64_t taps = window_taps(&shape->window);
  for (int64_t to = 0; to < shape->output_channels; to++) {
    const int64_t first = to / outputs * inputs;
    const int64_t start = shape->transposed ? first * outputs + to % outputs : to * inputs;
    const int64_t step = shape->transposed ? outputs : 1;
    double sum = 0;
    for (int64_t i = 0; i < inputs; i++)
      sum += (input ? input[(first + i) * input_pixels] : 0) * weights[(start + i * step) * taps];
    output[to * output_pixels] += sum;
  }
}

void convolve_plainly(const ConvolutionShape *shape, const double *input, const double *weights,
                      const double *bias, double *output) {
  const int64_t input_pixels = window_input_pixels(&shape->window);
  const int64_t output_pixels = window_output_pixels(&shape->window);
  for (int64_t plane = 0; plane < shape->batch * shape->output_channels; plane++)
    for (int64_t i = 0; i < output_pixels; i++)
      output[plane * output_pixels + i] = bias ? bias[plane % shape->output_channels] : 0;
  if (shape->input_channels == 0) return;

  const int64_t taps = window_taps(&shape->window);
  for (int64_t image = 0; image < shape->batch; image++) {
    for (int64_t pixel = 0; pixel < (shape->transposed ? input_pixels : output_pixels); pixel++) {
      for (int64_t tap = 0; tap < taps; tap++) {
        const int64_t other = pixel_under_tap(shape, pixel, tap);
        if (other >= 0)
          mix_channels(shape, input + (shape->transposed ? pixel : other), weights + tap,
                       output + (shape->transposed ? other : pixel));
        else if (!shape->transposed)
          mix_channels(shape, NULL, weights + tap, output + pixel);
      }
    }
    input += shape->input_channels * input_pixels;
    output += shape->output_channels * output_pixels;
  }
}
