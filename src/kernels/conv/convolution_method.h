// The methods among which plan_filter chooses, and what they share.
#pragma once

#include "kernels/conv/convolution.h"
#include "kernels/image/pixel_rows.h"

typedef struct {
  const Packer *packer;
  const ConvolutionShape *shape;
  const void *weights;
  const float *shares; // From survey_filters, for Winograd's methods
  WeightSource matrix; // The same weights as the model holds them, with a column for each output
  Packed *packed;      // The result
} FilterSource;

// Makes the first part of the result, uninitialized.
static inline float *filter_floats(const FilterSource *source, int64_t count) {
  return packed_part(source->packer, source->packed, 0, count, sizeof(float));
}
WeightSource filter_matrix(const ConvolutionShape *shape, OperandType type, const void *weights);

typedef struct ConvolutionMethod {
  void (*pack)(const FilterSource *source);
  // An image is planar only where the flag for it is set, and the output only without a residual.
  void (*run)(Pool *pool, Arena *scratch, const Convolution *convolution);
  bool reads_planar, writes_planar;
} ConvolutionMethod;

// A matrix product that reads the input in place, or through pointers.
extern const ConvolutionMethod product_convolution;
// The same for few input channels: their windows are first laid out as long runs.
extern const ConvolutionMethod strip_convolution;
// A product for each tap, which leaves out the padding. For one group.
extern const ConvolutionMethod tap_convolution;
// For so few outputs in a group that vectors are better spent on the input channels.
extern const ConvolutionMethod dot_convolution;
// One input channel in each group, or groups that share a vector evenly.
extern const ConvolutionMethod depthwise_convolution;
// Fewer outputs in a group than two vectors have lanes.
extern const ConvolutionMethod line_convolution;
extern const ConvolutionMethod transposed_convolution;
// 3x3 kernels without stride, in tiles of 2x2 and of 4x4 outputs.
extern const ConvolutionMethod winograd_2_convolution, winograd_4_convolution;
// The second with weights that are not transformed at all, for images of very few tiles.
extern const ConvolutionMethod winograd_bare_convolution;
// 3x3 kernels with a stride of 2 and no dilation, in tiles of 2x2 outputs.
extern const ConvolutionMethod winograd_strided_convolution;
// The same for other kernels of two axes or more, in one group, which are folded into 3x3 ones.
// The last two axes have no dilation.
extern const ConvolutionMethod folded_convolution;

const ConvolutionMethod *choose_method(ConvolutionShape shape, bool allow_winograd);

// How many weights one of Winograd's methods keeps for each 3x3 kernel.
int winograd_matrices(const ConvolutionMethod *method);

bool depthwise_serves(const ConvolutionShape *shape);
// The depthwise method hands some jobs on to this.
bool depthwise_rows_serve(const Convolution *job);
void convolve_depthwise_rows(Pool *pool, Arena *scratch, const Convolution *job);
ConvolutionShape folded_shape(const ConvolutionShape *shape);
int64_t folded_images_at_once(const ConvolutionShape *folded, int workers);

static inline int64_t winograd_tiles(const WindowAxis *axis, int tile) {
  return ceil_div(ceil_div(axis->output, axis->dilation), tile) *
         min_i64(axis->dilation, axis->output);
}

// Some input channels of one panel of output channels. Each row is `panel_width` floats.
typedef struct {
  int64_t panel; // Counted through all the groups, each of which starts a new panel
  int64_t first_channel, channels;
  const float *rows; // [channel][tap]
} FilterPiece;

// Hands all the weights to `store`, so many input channels at a time and on any thread.
void filter_visit(const FilterSource *source, int64_t channels,
                  void (*store)(const ConvolutionShape *shape, const FilterPiece *piece,
                                float *packed),
                  float *packed);

// Writes some channels of `count` pixels, from `first` on, to a planar output. `results` starts at
// the first of those channels, and has its pixels `stride` apart.
void store_planar(const Convolution *job, const float *results, int64_t stride, int64_t first,
                  int64_t count, Interval channels);

// The processor does not foresee a short run in each of many planes.
static inline void prefetch_planes(const float *first, int64_t pixels, int64_t planes,
                                   int64_t length) {
  for (int64_t plane = 0; plane < planes; plane++)
    for (int64_t i = 0; i < length; i += CACHE_LINE / sizeof(float))
      __builtin_prefetch(first + plane * pixels + i, 0, 2);
}

// Applies all of an epilogue but its bias to whole pixels of the output.
static inline void finish_biased_sums(Epilogue epilogue, float *sums, int64_t count) {
  if (epilogue.residual_last) activate(&epilogue.activation, sums, sums, count);
  if (epilogue.residual) pixel_row_kernels()->add(epilogue.residual, 0, NULL, sums, 0, 1, count);
  if (!epilogue.residual_last) activate(&epilogue.activation, sums, sums, count);
}

// An odd number of cache lines, so that what lies this far apart falls into different sets.
static inline int64_t staggered(int64_t floats) { return round_up(floats, 16) | 16; }

// Where piece `index` of `pieces` starts, when `count` items are shared in whole units.
static inline int64_t share_start(int64_t index, int64_t pieces, int64_t count, int64_t unit) {
  int64_t units = ceil_div(count, unit);
  return min_i64((units / pieces * index + units % pieces * index / pieces) * unit, count);
}
