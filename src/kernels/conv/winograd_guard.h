// Keeps the rounding error of each of Winograd's outputs in proportion to its own window.
//
// Every pixel under a tile takes part in the sums of its outputs, and those outside an output's
// window cancel only up to rounding. So an output is kept only if its window has a fair part of the
// tile's energy, which is the sum of the squares of the inputs, each weighted by how much the
// filters make of its channel. The other outputs are computed again, as plain sums.
#pragma once

#include "kernels/conv/convolution.h"
#include "kernels/conv/winograd.h"

// The rows of a table with a column for each input channel. The first are the taps' shares from
// survey_filters, and zero for a tap that is no part of the real kernel.
enum { WINOGRAD_TAPS = 9, MEAN_SHARE = WINOGRAD_TAPS, LEAST_SHARE, SHARE_ROWS };

// The channels of one group under one tile.
typedef struct {
  const float *const *pixels; // [size][size]
  int size, stride;
  int rows, columns; // Of outputs
  Interval channels;
  const float *squares; // For each of those channels, the sum over the pixels
  const float *shares;
  int64_t share_stride;
} TileInputs;

// Bit y * 4 + x is set for an output that cannot be kept.
typedef uint16_t OutputSet;
enum { ALL_OUTPUTS = 0xffff };

typedef struct {
  // Returns ALL_OUTPUTS if the tile's points may not be finite.
  OutputSet (*find_spoiled)(const TileInputs *tile);
} WinogradGuardKernels;
DECLARE_KERNELS(WinogradGuardKernels, winograd_guard_kernels)

enum { MOST_PLAIN_PIXELS = 48 };

// Some output pixels, in the channels that a group has in one panel.
typedef struct {
  const Convolution *job;
  const float *shares;
  int64_t panel;       // Counted through all the groups
  int64_t first_input; // Channels, counted likewise
  Interval outputs;
  int64_t count;
  int64_t pixels[MOST_PLAIN_PIXELS]; // Counted through all the images
  const float *windows[MOST_PLAIN_PIXELS][WINOGRAD_TAPS];
} PlainOutputs;

void compute_plainly(const PlainOutputs *outputs);
