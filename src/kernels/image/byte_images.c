#include "kernels/image/byte_images.h"

#include "base/vectorize.h"
#include "kernels/elementwise/byte_moves.h"

#include <math.h>
#include <string.h>

enum { STRIP = 256, TABLE_ENTRIES = 512, EXACT_TAPS = 1 << 16 };

typedef struct {
  const uint8_t *from;
  uint8_t *to;
  int64_t rows, columns, row_strips, column_strips;
} ByteTranspose;

static void transpose_strips(void *context, int64_t begin, int64_t end, int worker) {
  const ByteTranspose job = *(const ByteTranspose *)context;
  for (int64_t index = begin; index < end; index++) {
    const int64_t left = index % job.column_strips * STRIP, band = index / job.column_strips,
                  top = band % job.row_strips * STRIP,
                  image = band / job.row_strips * job.rows * job.columns,
                  bottom = min_i64(top + STRIP, job.rows),
                  right = min_i64(left + STRIP, job.columns);
    byte_moves()->transpose(job.from + image + top * job.columns + left, job.columns,
                            job.to + image + left * job.rows + top, job.rows, bottom - top,
                            right - left);
  }
}

void transpose_bytes(Pool *pool, const uint8_t *from, uint8_t *to, int64_t images, int64_t rows,
                     int64_t columns) {
  ByteTranspose job = {from, to, rows, columns, ceil_div(rows, STRIP), ceil_div(columns, STRIP)};
  pool_run_ranges(pool, images * job.row_strips * job.column_strips, 4, transpose_strips, &job);
}

typedef struct {
  BytePooling pooling;
  int64_t taps, most_pixels;
  const uint8_t *padding;
  const void **tables;
} BytePoolJob;

static double divisor_of(const BytePooling *pooling, int64_t pixel) {
  const Window *window = pooling->window;
  double count = 1;
  for (int i = window->rank - 1; i >= 0; pixel /= window->axes[i--].output)
    count *= (double)pooled_count(&window->axes[i], pixel % window->axes[i].output, pooling->kind);
  return count;
}

// Adds the levels less their zero point, for up to EXACT_TAPS, whose sum a float holds exactly.
static void add_taps(const uint8_t *const *taps, int64_t tap_count, int64_t first, int64_t count,
                     ByteFormat format, float *totals) {
  const uint8_t flip = byte_flip(format.is_signed);
  int32_t sums[STRIP] = {0}, zeros = (int32_t)tap_count * (format.zero + flip);
  for (int64_t tap = 0; tap < tap_count; tap++) {
    const uint8_t *levels = taps[tap] + first;
    FOR_EACH_INDEX(i, count)
      sums[i] += (uint8_t)(levels[i] ^ flip);
  }
  FOR_EACH_INDEX(i, count)
    totals[i] += (float)(sums[i] - zeros);
}

static void average_pixel(const BytePoolJob *job, const uint8_t *const *taps, int64_t pixel) {
  const BytePooling *pooling = &job->pooling;
  const ByteFormat from = pooling->from, to = pooling->to;
  const float factor = (float)(from.scale / (to.scale * fmax(divisor_of(pooling, pixel), 1))),
              low = (float)(to.low - to.zero), high = (float)(to.high - to.zero);
  for (int64_t first = 0; first < pooling->channels; first += STRIP) {
    const int64_t count = min_i64(STRIP, pooling->channels - first);
    float totals[STRIP] = {0};
    for (int64_t tap = 0; tap < job->taps; tap += EXACT_TAPS)
      add_taps(taps + tap, min_i64(EXACT_TAPS, job->taps - tap), first, count, from, totals);
    uint8_t *output = pooling->output + pixel * pooling->channels + first;
    FOR_EACH_INDEX(i, count) {
      float steps = totals[i] * factor;
      steps = steps > low ? steps : low;
      steps = (steps < high ? steps : high) + 0x1.8p23f - 0x1.8p23f; // Rounds to even
      output[i] = (uint8_t)((int)steps + to.zero);
    }
  }
}

static void pool_pixels(void *context, int64_t begin, int64_t end, int worker) {
  const BytePoolJob *job = context;
  const BytePooling *pooling = &job->pooling;
  const void **table = job->tables + worker * job->most_pixels * job->taps;
  const ByteTaps taps = {(const uint8_t *const *)table, job->taps, pooling->from.is_signed};
  for (int64_t first = begin; first < end; first += job->most_pixels) {
    const int64_t count = min_i64(job->most_pixels, end - first);
    window_point(pooling->window, pooling->input, pooling->channels, job->padding, first, count,
                 table);
    if (pooling->kind == POOL_MAXIMUM)
      byte_kernels()->maximum(&taps, count, pooling->channels,
                              pooling->output + first * pooling->channels);
    else
      for (int64_t i = 0; i < count; i++)
        average_pixel(job, taps.table + i * job->taps, first + i);
  }
}

void pool_bytes(Pool *pool, Arena *scratch, const BytePooling *pooling) {
  const int64_t batch = pooling->batch, channels = pooling->channels,
                inputs = window_input_pixels(pooling->window),
                outputs = window_output_pixels(pooling->window);
  BytePoolJob job = {*pooling, window_taps(pooling->window)};
  job.most_pixels = ceil_div(TABLE_ENTRIES, job.taps);
  job.tables = NEW_BUFFER(scratch, const void *,
                          saturating_mul(job.most_pixels * job.taps, pool_size(pool)));
  job.padding =
      memset(NEW_BUFFER(scratch, uint8_t, channels),
             pooling->kind == POOL_MAXIMUM ? pooling->from.low : pooling->from.zero, channels);
  if (pooling->planar) {
    uint8_t *pixels = NEW_BUFFER(scratch, uint8_t, (batch * channels * inputs));
    transpose_bytes(pool, pooling->input, pixels, batch, channels, inputs);
    job.pooling.input = pixels;
    job.pooling.output = NEW_BUFFER(scratch, uint8_t, (batch * channels * outputs));
  }
  pool_run_ranges(pool, batch * outputs, ceil_div(1 << 16, saturating_mul(job.taps, channels)),
                  pool_pixels, &job);
  if (pooling->planar)
    transpose_bytes(pool, job.pooling.output, pooling->output, batch, outputs, channels);
}
