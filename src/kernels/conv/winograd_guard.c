// Plain sums over the windows of some outputs, from the weights as Winograd's methods keep them.
#include "kernels/conv/winograd_guard.h"

#include "kernels/conv/convolution_method.h"

#include <string.h>

enum { WIDEST_PANEL = 32 };

// Returns one tap of a slice as [channel][panel_width], in place or else in `room`. The middle row
// of a transformed kernel comes back with the rounding error of the sum of its column.
static const float *tap_weights(const ConvolutionMethod *method, const float *slice, int64_t depth,
                                int tap, float *room) {
  const int64_t width = gemm_kernels()->panel_width, lanes = gemm_kernels()->lanes;
  const int64_t size = depth * width, y = tap / 3, x = tap % 3;
  if (method == &winograd_strided_convolution) return slice + (y * 4 + x) * size;
  if (method == &winograd_bare_convolution) {
    for (int64_t column = 0; column < width; column += lanes)
      for (int64_t k = 0; k < depth; k++)
        memcpy(room + k * width + column,
               slice + (column * depth + k * lanes) * WINOGRAD_TAPS + tap * lanes,
               lanes * sizeof(float));
    return room;
  }
  if (y != 1) return slice + (y == 0 ? x : winograd_matrices(method) - 3 + x) * size;
  const float *at_one = slice + (3 + x) * size, *at_minus_one = slice + (6 + x) * size;
#pragma omp simd
  for (int64_t i = 0; i < size; i++)
    room[i] = (at_one[i] - at_minus_one[i]) / 2;
  return room;
}

// The slice has the input channels from `first` on. Zeros that folding has put among the weights
// are left out.
static void add_tap(const PlainOutputs *outputs, int tap, const float *weights, int64_t first,
                    int64_t depth, float *sums) {
  const int64_t width = gemm_kernels()->panel_width;
  const float *shares = outputs->shares + tap * outputs->job->shape.input_channels;
  const int64_t last = first + depth;
  for (int64_t begin = first, end; begin < last; begin = end + 1) {
    for (end = begin; end < last && shares[end] != 0;)
      end++;
    if (end == begin) continue;
    gemm_kernels()->multiply(&(GemmBlock){.rows = outputs->count,
                                          .columns = width,
                                          .depth = end - begin,
                                          .a_rows = &outputs->windows[0][tap],
                                          .a_stride = WINOGRAD_TAPS,
                                          .taps = 1,
                                          .a_offset = begin,
                                          .b = weights + (begin - first) * width,
                                          .c = sums,
                                          .c_stride = width,
                                          .accumulate = true});
  }
}

void compute_plainly(const PlainOutputs *outputs) {
  const Convolution *job = outputs->job;
  const ConvolutionShape *shape = &job->shape;
  const int64_t width = gemm_kernels()->panel_width, inputs = shape->input_channels / shape->groups;
  const int64_t channel = outputs->outputs.begin, count = outputs->outputs.end - channel;
  _Alignas(CACHE_LINE) float sums[MOST_PLAIN_PIXELS * WIDEST_PANEL],
      room[WINOGRAD_SLICE * WIDEST_PANEL];
  memset(sums, 0, outputs->count * width * sizeof(float));
  for (int64_t first = 0; first < inputs; first += WINOGRAD_SLICE) {
    const int64_t depth = min_i64(WINOGRAD_SLICE, inputs - first);
    const float *slice = job->filter.packed + (outputs->panel * inputs + first) *
                                                  winograd_matrices(job->filter.method) * width;
    for (int tap = 0; tap < WINOGRAD_TAPS; tap++)
      add_tap(outputs, tap, tap_weights(job->filter.method, slice, depth, tap, room),
              outputs->first_input + first, depth, sums);
  }
  for (int64_t i = 0; i < outputs->count; i++) {
    const Epilogue epilogue = epilogue_at(job->epilogue, outputs->pixels[i], channel);
    float *to = job->output + outputs->pixels[i] * shape->output_channels + channel;
    for (int64_t j = 0; j < count; j++)
      to[j] = sums[i * width + j] + (epilogue.bias ? epilogue.bias[j] : 0);
    finish_biased_sums(epilogue, to, count);
  }
}
