#include "kernels/conv/depthwise_row.h"

#include "kernels/matmul/f32/simd/tiles.h"

enum { TILE = 7, TAPS = 3 };

// A tile's pixels lie as far apart as the taps, so that each input serves three of them. At an
// edge, only the inputs `inside` are read and the first `outputs` pixels written.
INLINE void convolve_tile(const DepthwiseRow *job, Clamp clamp, int stride, int64_t x, bool is_edge,
                          Interval inside, int64_t outputs) {
  const int64_t channels = job->channels, step = job->across.dilation * channels * sizeof(float);
  const int64_t start = (x * stride - job->across.pad) * channels,
                span = (TILE - 1) * stride + TAPS;
  // The processor does not foresee so many short runs, so the next rows are fetched along the way.
  const int64_t next_input = job->across.input * channels * (int64_t)sizeof(float),
                next_output = job->across.output * channels * (int64_t)sizeof(float);
  const TapRow *last = job->rows + max_i64(job->row_count - 1, 0);
  for (uint64_t channel = 0; channel < (uint64_t)channels; channel += LANES) {
    Vec sums[TILE], weights[TAPS];
    const Vec bias = job->bias ? vec_load(job->bias + channel) : vec_zero();
    UNROLL for (int p = 0; p < TILE; p++) sums[p] = bias;
    const int64_t lane = channel / PANEL_WIDTH * job->panel_stride + channel % PANEL_WIDTH;
    for (const TapRow *row = job->rows; row < job->rows + job->row_count; row++) {
      UNROLL for (int tap = 0; tap < TAPS; tap++) weights[tap] =
          vec_load(row->weights + lane + tap * PANEL_WIDTH);
      uintptr_t from = (uintptr_t)row->input + (start + channel) * sizeof(float);
      UNROLL for (int i = 0; i < span; i++, from += step) {
        OPAQUE(from);
        if (is_edge && (i < inside.begin || i >= inside.end)) continue;
        if (row == last && i < TILE * stride) prefetch_address(from + next_input);
        const Vec value = vec_load((const void *)from); // NOLINT(performance-no-int-to-ptr)
        UNROLL for (int tap = TAPS - 1; tap >= 0; tap--) {
          const int p = (i - tap) / stride;
          if (i >= tap && (i - tap) % stride == 0 && p < TILE)
            sums[p] = vec_accumulate(sums[p], value, weights[tap]);
        }
      }
    }
    clamp_vectors(sums, TILE, clamp);
    char *to = (char *)(job->output + x * channels + channel);
    UNROLL for (int p = 0; p < TILE; p++, to += step) {
      if (is_edge && p >= outputs) break;
      OPAQUE(to);
      vec_store(to, sums[p]);
      prefetch_address((uintptr_t)to + next_output);
    }
  }
}

INLINE void convolve_tiles(const DepthwiseRow *job, int stride) {
  const WindowAxis *across = &job->across;
  const Clamp clamp = clamp_of(&job->activation);
  const int64_t gap = across->dilation, span = (TILE - 1) * stride + TAPS;
  for (int64_t first = 0; first < across->output; first += TILE * gap) {
    for (int64_t x = first; x < min_i64(first + gap, across->output); x++) {
      const int64_t left = x * stride - across->pad;
      if (left >= 0 && left + (span - 1) * gap < across->input &&
          x + (TILE - 1) * gap < across->output)
        convolve_tile(job, clamp, stride, x, false, (Interval){0}, TILE);
      else
        convolve_tile(job, clamp, stride, x, true, steps_within(left, gap, span, 0, across->input),
                      ceil_div(across->output - x, gap));
    }
  }
}

static void convolve_row(const DepthwiseRow *shared) {
  const DepthwiseRow job = *shared;
  if (job.across.stride == 1)
    convolve_tiles(&job, 1);
  else
    convolve_tiles(&job, 2);
}

const DepthwiseRowKernels KERNELS(depthwise_row_kernels) = {convolve_row};
