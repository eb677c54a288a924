// Depthwise convolution of 8-bit images. Each row of the output is cut into runs of pixels that
// have the same taps on the padding.
#include "kernels/matmul/int8/depthwise_run.h"
#include "kernels/matmul/int8/integer_product.h"
#include "kernels/matmul/kernel.h"

#include <string.h>

// The kernel goes down a run once for each quartet, so a run's input stays in the first-level
// cache. Measured on Ice Lake.
enum { RUN_BYTES = 6 << 10, TASK_PRODUCTS = 1 << 17 };

// Neighbouring pixels whose channels fill whole quartets only together count as one pixel, for
// which the weights are repeated. This is how many do, if it is at most 4; else 1.
static int64_t joined_pixels(int64_t channels) {
  const int64_t lanes = integer_depthwise_kernels()->lanes;
  return channels % lanes || channels % (4 * lanes) == 0 ? 1 : channels % (2 * lanes) ? 4 : 2;
}

static int64_t padded_channels(int64_t channels) {
  return round_up(channels * joined_pixels(channels), 4L * integer_depthwise_kernels()->lanes);
}

static int taps_in_word(void) { return isa_features() & CPU_BYTE_DOTS ? 4 : 2; }

void pack_depthwise_words(const Packer *packer, const WeightSource *source, Packed *packed) {
  const int lanes = integer_depthwise_kernels()->lanes, group = taps_in_word(), bits = 32 / group;
  const int64_t channels = source->groups, quartet = 4L * lanes,
                groups = ceil_div(source->taps, group), count = groups * padded_channels(channels);
  uint32_t *words = packed_part(packer, packed, INT8_WORDS, count, sizeof *words);
  memset(words, 0, count * sizeof *words);
  for (int64_t i = 0; i < channels * joined_pixels(channels); i++) {
    const uint8_t *bytes = (const uint8_t *)source->data + i % channels * source->column_stride;
    uint32_t *own = words + i / quartet * groups * quartet + zipped_place(i % quartet, lanes);
    uint32_t sum = 0;
    for (int64_t tap = 0; tap < source->taps; tap++) {
      const uint32_t weight = (bytes[tap] ^ byte_flip(source->is_signed)) - 128;
      own[tap / group * quartet] |= (weight & ((1u << bits) - 1)) << tap % group * bits;
      sum += weight;
    }
    ((int32_t *)packed->parts[INT8_SUMS])[i % channels] = (int32_t)sum;
  }
}

typedef struct {
  const IntegerProduct *product;
  void (*filter)(const DepthwiseRun *run);
  DepthwiseRun first;
  ColumnTerms terms; // In the plain order
  WindowAxis across;
  Interval *reaches; // For each tap of a row, the output columns for which it meets the input
  int64_t channels, joined, run_pixels;
  const uint8_t *padding; // As long as a run's input
  const void **tables;    // For each worker, a run's taps
  int32_t *sums;          // Likewise its sums, unless the kernel gives bytes
  int64_t table_size, sum_stride;
} DepthwiseJob;

static void filter_run(const DepthwiseJob *job, DepthwiseRun run, int64_t first, int worker) {
  const IntegerResult *result = &job->product->result;
  if (job->sums) {
    run.output = job->sums + worker * job->run_pixels * job->sum_stride;
    job->filter(&run);
    const SumBlock block = {.sums = run.output,
                            .stride = job->sum_stride,
                            .row = first,
                            .rows = run.pixels,
                            .columns = job->channels};
    byte_kernels()->finish(&block, &job->terms, result);
    return;
  }
  run.output = (uint8_t *)result->data + first * job->channels;
  if (run.pixels % job->joined == 0 && run.step == run.channels) {
    run.pixels /= job->joined;
    run.step = run.channels *= job->joined;
  }
  job->filter(&run);
}

// `lines` has the input row of each row of taps, or NULL.
static void point_at_taps(const DepthwiseJob *job, const void *const *lines, int64_t x,
                          const void **taps) {
  const WindowAxis across = job->across;
  for (const void **end = taps + job->first.tap_count; taps < end; lines++)
    for (int64_t tap = 0; tap < across.kernel; tap++) {
      const int64_t at = x * across.stride - across.pad + tap * across.dilation;
      *taps++ = *lines && at >= 0 && at < across.input
                    ? (const uint8_t *)*lines + at * job->channels
                    : job->padding;
    }
}

// The first column after `x` at which a tap enters or leaves the input, if that is before `end`.
static int64_t run_end(const DepthwiseJob *job, int64_t x, int64_t end) {
  for (const Interval *reach = job->reaches; reach < job->reaches + job->across.kernel; reach++)
    if (x < reach->end) end = min_i64(end, x < reach->begin ? reach->begin : reach->end);
  return end;
}

static void filter_pixels(void *context, int64_t begin, int64_t end, int worker) {
  const DepthwiseJob *job = context;
  const int64_t width = job->across.output, tap_rows = job->first.tap_count / job->across.kernel;
  const void **taps = job->tables + worker * job->table_size, **lines = taps + job->first.tap_count;
  DepthwiseRun run = job->first;
  run.taps = (const uint8_t *const *)taps;
  for (int64_t row = begin / width; row * width < end; row++) {
    for (int64_t i = 0; i < tap_rows; i++) {
      const int64_t line = window_input_row(job->product->window, row, i);
      lines[i] = line < 0 ? NULL : job->product->input + line * job->across.input * job->channels;
    }
    const int64_t last = min_i64(end - row * width, width);
    for (int64_t x = max_i64(begin - row * width, 0); x < last; x += run.pixels) {
      run.pixels = min_i64(run_end(job, x, last) - x, job->run_pixels);
      if (run.pixels > job->joined) run.pixels &= -job->joined;
      point_at_taps(job, lines, x, taps);
      filter_run(job, run, row * width + x, worker);
    }
  }
}

// Repeats an array of 32-bit terms for the joined pixels, in zipped order.
static void *zip_terms(Arena *scratch, const void *terms, int64_t channels) {
  const int lanes = integer_depthwise_kernels()->lanes;
  const int64_t room = padded_channels(channels);
  uint32_t *zipped = NEW_BUFFER(scratch, uint32_t, room);
  for (int64_t i = 0, from = 0; i < room; i += 4, from = from + 4 == channels ? 0 : from + 4) {
    const int64_t within = i & (4 * lanes - 1);
    memcpy(zipped + i - within + zipped_place(within, lanes), (const uint32_t *)terms + from,
           4 * sizeof *zipped);
  }
  return zipped;
}

// Each channel has taps of its own, so the kernel takes the weights' zero points off.
static void prepare_terms(Arena *scratch, DepthwiseJob *job, int row_shift) {
  const ColumnTerms terms = column_terms(scratch, job->product, row_shift);
  const uint32_t excess = (input_zero(job->product) - row_shift) * (uint32_t)job->first.tap_count;
  for (int64_t i = 0; terms.zeros && i < job->channels; i++) {
    const uint32_t zero = terms.zeros[i];
    terms.offsets[i] = (int32_t)(terms.offsets[i] + zero * excess);
    terms.zeros[i] =
        (int32_t)(taps_in_word() == 4 ? (zero & 0xff) * 0x1010101 : (zero & 0xffff) * 0x10001);
  }
  job->first.terms =
      (ColumnTerms){.offsets = zip_terms(scratch, terms.offsets, job->channels),
                    .zeros = terms.zeros ? zip_terms(scratch, terms.zeros, job->channels) : NULL,
                    .factors = zip_terms(scratch, terms.factors, job->channels),
                    .shifts = zip_terms(scratch, terms.shifts, job->channels)};
  job->terms = terms;
  job->terms.zeros = NULL;
}

void filter_integer_depthwise(Pool *pool, Arena *scratch, const IntegerProduct *product) {
  const IntegerDepthwiseKernels *kernels = integer_depthwise_kernels();
  const WindowAxis across = window_horizontal(product->window);
  const IntegerResult *result = &product->result;
  const int64_t channels = integer_format(product->weights)->groups,
                taps = integer_format(product->weights)->depth;
  // Any longer stride too leaves a tap on the input for only one pixel.
  const int64_t step = min_i64(across.stride, across.input + 1) * channels;
  const int row_shift = taps_in_word() == 4 ? kernels->row_shift : 0;
  const bool gives_bytes = result->kind == RESULT_BYTES && !result->residual;
  DepthwiseJob job = {.product = product,
                      .filter = taps_in_word() == 4 ? kernels->in_fours : kernels->in_pairs,
                      .first = {.tap_count = taps,
                                .step = step,
                                .channels = channels,
                                .flip = byte_flip(product->format.is_signed) ^ row_shift,
                                .weights = product->weights->parts[INT8_WORDS],
                                .format = gives_bytes ? &result->format : NULL},
                      .across = across,
                      .reaches = NEW_BUFFER(scratch, Interval, across.kernel),
                      .channels = channels,
                      .joined = joined_pixels(channels),
                      .run_pixels =
                          clamp_i64(RUN_BYTES / step, min_i64(8, across.output), across.output),
                      .table_size = round_up(2 * taps, CACHE_LINE / sizeof(void *)),
                      .sum_stride = round_up(channels, 4L * kernels->lanes)};
  for (int64_t tap = 0; tap < across.kernel; tap++)
    job.reaches[tap] = steps_within(tap * across.dilation - across.pad, across.stride,
                                    across.output, 0, across.input);
  prepare_terms(scratch, &job, row_shift);
  const int64_t padding_bytes = (job.run_pixels - 1) * step + channels;
  job.padding =
      memset(NEW_BUFFER(scratch, uint8_t, padding_bytes), product->format.zero, padding_bytes);
  job.tables = NEW_BUFFER(scratch, const void *, job.table_size *pool_size(pool));
  if (!gives_bytes)
    job.sums = NEW_BUFFER(scratch, int32_t, job.run_pixels * job.sum_stride * pool_size(pool));
  pool_run_ranges(pool, product->rows, ceil_div(TASK_PRODUCTS, channels * taps), filter_pixels,
                  &job);
}
