#include "kernels/conv/winograd_guard.h"

#include "kernels/vector/compare.h"

#include <float.h>

// Where all pixels are alike, a window has a quarter of the energy of the largest tile.
static const float fair_part = 0x1p-8f;
// Below this, the squares that have underflowed may matter.
static const float least_energy = 0x1p-100f;

INLINE Vec add_energy(Vec sum, const float *pixel, Vec shares, int64_t channel, int64_t left) {
  const Vec x = vec_load_up_to(pixel + channel, left);
  return vec_fma(x * x, shares, sum);
}

static float window_energy(const TileInputs *tile, int y, int x) {
  const float *const *pixels = tile->pixels + (y * tile->size + x) * tile->stride;
  Vec sums[3] = {0};
  for (int64_t i = tile->channels.begin, left; (left = tile->channels.end - i) > 0; i += LANES) {
    UNROLL for (int tap = 0; tap < WINOGRAD_TAPS; tap++) {
      const Vec shares = vec_load_up_to(tile->shares + tap * tile->share_stride + i, left);
      sums[tap % 3] =
          add_energy(sums[tap % 3], pixels[tap / 3 * tile->size + tap % 3], shares, i, left);
    }
  }
  return vec_sum(sums[0] + sums[1] + sums[2]);
}

static bool is_all_zero(const TileInputs *tile) {
  const Interval channels = tile->channels;
  VecInt bits = {0};
  for (int pixel = 0; pixel < tile->size * tile->size; pixel++)
    for (int64_t i = channels.begin; i < channels.end; i += LANES)
      bits |= (VecInt)vec_load_up_to(tile->pixels[pixel] + i, channels.end - i);
  return !vec_lane_bits((bits & INT32_MAX) != 0);
}

// The first three windows along an axis all hold pixel 2, and the fourth holds pixel 3. So one of
// four pixels lies in each window, and usually has enough energy by itself.
static OutputSet find_spoiled(const TileInputs *tile) {
  const float *const *middle = tile->pixels + 2 * tile->size + 2;
  const int right = tile->columns > 3, below = tile->rows > 3 ? tile->size : 0;
  const float *const probes[4] = {middle[0], middle[right], middle[below], middle[below + right]};
  const float *means = tile->shares + MEAN_SHARE * tile->share_stride,
              *leasts = tile->shares + LEAST_SHARE * tile->share_stride;
  Vec whole = vec_zero(), parts[4] = {0};
  for (int64_t i = tile->channels.begin, left; (left = tile->channels.end - i) > 0; i += LANES) {
    whole = vec_fma(vec_load_up_to(tile->squares + (i - tile->channels.begin), left),
                    vec_load_up_to(means + i, left), whole);
    const Vec shares = vec_load_up_to(leasts + i, left);
    UNROLL for (int p = 0; p < 4; p++) parts[p] = add_energy(parts[p], probes[p], shares, i, left);
  }
  const float energy = vec_sum(whole), enough = energy * fair_part;
  if (energy < least_energy && is_all_zero(tile)) return 0;
  if (!(energy >= least_energy && energy <= FLT_MAX)) return ALL_OUTPUTS;
  static const OutputSet holders[4] = {0x0777, 0x0888, 0x7000, 0x8000};
  unsigned doubtful = 0, spoiled = 0;
  UNROLL for (int p = 0; p < 4; p++) doubtful |= vec_sum(parts[p]) < enough ? holders[p] : 0;
  for (; doubtful; doubtful &= doubtful - 1) {
    const int output = __builtin_ctz(doubtful), y = output / 4, x = output % 4;
    if (y < tile->rows && x < tile->columns && window_energy(tile, y, x) < enough)
      spoiled |= 1u << output;
  }
  return (OutputSet)spoiled;
}

const WinogradGuardKernels KERNELS(winograd_guard_kernels) = {find_spoiled};
