// The steps of Winograd's convolution F(m x m, 3 x 3), for m of 2 and 4, on pixels that have their
// channels last. A tile of m x m outputs becomes (m + 2)^2 points. Each point is multiplied by a
// matrix of weights, a slice of input channels and a panel of output channels at a time.
//
// With a stride of 2, the outer taps of an axis meet every other pixel, as a kernel of two taps,
// and the middle tap meets those between. So the five pixels under two outputs take five products
// instead of six, and these fall into three sums:
//
//   output 0 = (w0 * (x0 - x2) + w1 * x1) + (w0 + w2) * x2
//   output 1 = (w2 * (x4 - x2) + w1 * x3) + (w0 + w2) * x2
#pragma once

#include "kernels/matmul/f32/gemm_block.h"

enum { MOST_WINOGRAD_POINTS = 36, WINOGRAD_SLICE = 64 };

typedef struct {
  float *pixels; // The top left one
  int64_t pixel_stride, row_stride;
  int rows, columns; // How many of them lie inside the image
  int64_t first;
  int channels;      // From `first` on, and up to a panel
  int64_t ahead;     // The bytes from here to outputs that will be written soon
  Epilogue epilogue; // At the top left pixel, with the same strides
} WinogradOutput;

typedef struct {
  // Transforms `taps`, which is [channel][tap][panel_width], along the columns of the kernel alone.
  // Writes [row of points][column of the kernel][channel][panel_width]. With a stride, it writes
  // [4][4][channel][panel_width], where the fourth tap of each axis is the sum of the outer ones.
  void (*weights)(const float *taps, int64_t channels, float *rows);
  // From the channels `first` to `first + count` of the pixels under a tile. The points
  // have room for whole vectors, as has `squares`, which receives each channel's sum of them. The
  // next tile's pixels are likely to be `ahead` bytes further on.
  void (*input)(const float *const *pixels, int64_t first, int64_t count, float *points,
                int64_t point_stride, float *squares, int64_t ahead);
  void (*output)(const float *points, int64_t point_stride, const WinogradOutput *output);
} WinogradTransforms;

// The products of one slice of channels, for all the tiles of a block. They finish the transform of
// the weights as they go, which takes less time than fetching twice as many would.
typedef struct {
  int64_t points, tiles, depth; // Points along one side
  int64_t last_row_end;         // The first tiles need the last row of points
  int64_t last_begin, last_end; // These need the last point of a row
  const float *inputs;          // [point][tile][WINOGRAD_SLICE]
  int64_t input_stride;
  const float *weights; // What follows them is prefetched
  bool are_bare;        // They are as `bare_weights` writes them, rather than `weights`
  float *sums;          // [point][tile][panel_width]
  int64_t sum_stride;
  bool accumulate;
} WinogradProducts;

typedef struct {
  WinogradTransforms tile_2, tile_4, strided;
} WinogradKernels;
DECLARE_KERNELS(WinogradKernels, winograd_kernels)

typedef struct {
  // For up to so many tiles of 4x4, doing all the transform takes less time than fetching half.
  int64_t few_tiles;
  // From [channel][tap][panel_width] to [vector][channel][tap][lanes].
  void (*bare_weights)(const float *taps, int64_t channels, float *to);
  void (*multiply)(const WinogradProducts *products);
} WinogradProductKernels;
DECLARE_KERNELS(WinogradProductKernels, winograd_product_kernels)
