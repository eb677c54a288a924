#include "optimize/blocked/filters.h"

#include <math.h>

// Where both orders show noise alone, their contrasts come within a few tenths of each other once
// there are this many.
enum { FEWEST_CONTRASTS = 64, DECISIVE_RATIO = 4 };

// The elements of 16 output channels are one stretch in either order. Take those at one place among
// each 8: small blocks have two channels in the halves of the stretch, and large ones in turns.
static void gather_stretch_clues(const LooseFloat *stretch, int64_t per_channel, bool is_last,
                                 BlockClues *clues) {
  double sums[2][2][SMALL_BLOCK] = {0}; // By half, turn and place
  for (int64_t eight = 0; eight < 2 * per_channel; eight++)
    for (int place = 0; place < SMALL_BLOCK; place++)
      sums[eight >= per_channel][eight % 2][place] += fabsf(stretch[eight * SMALL_BLOCK + place]);

  double turns[2] = {0}, contrasts[2] = {0}, means[2] = {0};
  for (int place = 0; place < SMALL_BLOCK; place++) {
    const double a = sums[0][0][place], b = sums[0][1][place], c = sums[1][0][place],
                 d = sums[1][1][place], total = a + b + c + d;
    turns[0] += a + c;
    turns[1] += b + d;
    const double differences[] = {a + b - c - d, a + c - b - d};
    for (int i = 0; i < 2 && total > 0 && total < INFINITY; i++) {
      means[i] += differences[i] / total / SMALL_BLOCK;
      contrasts[i] += differences[i] / total * (differences[i] / total);
    }
  }
  // Some taps or inputs of a short filter may well be zero in all channels.
  clues->pads_large |=
      is_last && per_channel >= 2 * (int64_t)LARGE_BLOCK && turns[0] > 0 && turns[1] == 0;
  if (per_channel < 2 * (int64_t)LARGE_BLOCK) return;
  // What all places share is due to the taps and the input channels.
  clues->small_contrast += contrasts[0] - SMALL_BLOCK * means[0] * means[0];
  clues->large_contrast += contrasts[1] - SMALL_BLOCK * means[1] * means[1];
  clues->contrast_count += SMALL_BLOCK - 1;
}

void gather_filter_clues(BlockedFilter filter, BlockClues *clues) {
  const Tensor *tensor = filter.tensor;
  const int64_t outputs = tensor->dims[0], per_channel = tensor->count / outputs;
  clues->needs_small |=
      outputs % LARGE_BLOCK || (filter.blocks_inputs && tensor->dims[1] % LARGE_BLOCK);
  clues->needs_large |= !filter.blocks_inputs && tensor->dims[1] >= SMALL_BLOCK;
  for (int64_t first = 0; first + LARGE_BLOCK <= outputs; first += LARGE_BLOCK)
    gather_stretch_clues((const LooseFloat *)tensor->data + first * per_channel, per_channel,
                         first + LARGE_BLOCK == outputs, clues);
}

int block_size_from(const BlockClues *clues) {
  if (clues->needs_small) return SMALL_BLOCK;
  if (clues->needs_large || clues->pads_large) return LARGE_BLOCK;
  if (clues->contrast_count < FEWEST_CONTRASTS) return 0;
  if (clues->small_contrast > DECISIVE_RATIO * clues->large_contrast + 1e-6) return SMALL_BLOCK;
  return clues->large_contrast > DECISIVE_RATIO * clues->small_contrast + 1e-6 ? LARGE_BLOCK : 0;
}

// The weights of a block of outputs, for one input and the first tap.
static const LooseFloat *weights_at(BlockedFilter filter, int block, int64_t first_output,
                                    int64_t input, int64_t *tap_stride) {
  const int64_t *dims = filter.tensor->dims, taps = dims[2] * dims[3];
  const int64_t within = filter.blocks_inputs ? input % block : 0;
  *tap_stride = filter.blocks_inputs ? block * block : block;
  return (const LooseFloat *)filter.tensor->data + first_output * dims[1] * taps +
         ((input - within) * taps + within) * block;
}

int64_t weighted_inputs(BlockedFilter filter, int block) {
  const int64_t *dims = filter.tensor->dims;
  for (int64_t input = dims[1] - 1, stride; input >= 0; input--)
    for (int64_t first = 0; first < dims[0]; first += block) {
      const LooseFloat *weights = weights_at(filter, block, first, input, &stride);
      for (int64_t i = 0; i < dims[2] * dims[3] * block; i++)
        if (weights[i / block * stride + i % block] != 0) return input + 1;
    }
  return 0;
}

Tensor *plain_filter(Arena *arena, BlockedFilter filter, int block, int64_t outputs,
                     int64_t inputs) {
  const int64_t *dims = filter.tensor->dims, taps = dims[2] * dims[3];
  Tensor *plain = tensor_new(arena, TYPE_F32, 4, (int64_t[]){outputs, inputs, dims[2], dims[3]});
  for (int64_t first = 0, stride; first < outputs; first += block)
    for (int64_t input = 0; input < inputs; input++) {
      const LooseFloat *weights = weights_at(filter, block, first, input, &stride);
      for (int64_t output = first; output < min_i64(first + block, outputs); output++) {
        float *to = (float *)plain->data + (output * inputs + input) * taps;
        for (int64_t tap = 0; tap < taps; tap++)
          to[tap] = weights[tap * stride + output - first];
      }
    }
  return plain;
}
