#include "kernels/conv/prologue.h"

#include <stdatomic.h>

enum {
  BANDS_IN_CACHE = 6,  // From 4 to 8 are about as good on Ice Lake
  CHUNK_FLOATS = 4096, // Are activated while they are in the first-level cache
  FEWEST_CHUNK_PIXELS = 8,
  TILE_HEIGHT = 4,      // Of Winograd's methods, which a band should not cut
  ROWS_PER_OVERLAP = 4, // Neighbouring bands both make the rows between them
  // What the methods usually take from an arena: so much, and with taps so much for each channel.
  ROOM_BYTES = 1 << 20,
  ROOM_CHANNEL_BYTES = 12 << 10,
};

typedef struct {
  const Convolution *job;
  const Prologue *prologue;
  int64_t images, rows, image_bands, count; // A band has several whole images, or rows of one
  int64_t row_pixels, band_floats;          // Of the input
  Pool *pool;                               // Within a band
  float *buffers;                           // These two are for each worker
  Arena **arenas;
  _Atomic(Status) error;
} Bands;

typedef struct {
  const Bands *bands;
  int64_t index, first_pixel;
  float *buffer;
  Arena *arena;
} Band;

static int64_t input_rows(const WindowAxis *axis, int64_t outputs) {
  return (outputs - 1) * axis->stride + (axis->kernel - 1) * axis->dilation + 1;
}

static void make_input(void *context, int64_t begin, int64_t end, int worker) {
  const Band *band = context;
  const Prologue *prologue = band->bands->prologue;
  const ConvolutionShape *shape = &band->bands->job->shape;
  const int64_t channels = shape->input_channels,
                image_pixels = window_input_pixels(&shape->window);
  const int64_t chunk = max_i64(CHUNK_FLOATS / channels, FEWEST_CHUNK_PIXELS);
  for (int64_t pixels; begin < end; begin += pixels) {
    const int64_t first = band->first_pixel + begin;
    pixels = min_i64(min_i64(chunk, end - begin), image_pixels - first % image_pixels);
    const float *scaling = prologue->scaling
                               ? prologue->scaling + first / image_pixels * prologue->scaling_stride
                               : NULL;
    float *to = band->buffer + begin * channels;
    for (int64_t i = 0, channel = 0; i < prologue->part_count; i++) {
      ChannelPart part = prologue->parts[i];
      part.data += first * part.pixel_stride;
      prologue_kernels()->place(part, pixels, scaling ? scaling + channel : NULL, to + channel,
                                channels);
      channel += part.channels;
    }
    if (prologue->activation.kind) activate(&prologue->activation, to, to, pixels * channels);
  }
}

// Narrows the first axis to some of its outputs. Returns the first input row that they read.
static int64_t cut_axis(WindowAxis *axis, int64_t top, int64_t rows) {
  const int64_t low = top * axis->stride - axis->pad, high = low + input_rows(axis, rows);
  const int64_t first = clamp_i64(low, 0, axis->input), end = clamp_i64(high, first, axis->input);
  axis->input = end - first;
  axis->output = rows;
  axis->pad = clamp_i64(first - low, 0, high - low);
  axis->end_pad = high - low - axis->pad - axis->input;
  return first;
}

static Status convolve_band(void *context) {
  Band *band = context;
  const Bands *bands = band->bands;
  Convolution job = *bands->job;
  const WindowAxis whole = job.shape.window.axes[0];
  const int64_t image = band->index / bands->image_bands * bands->images;
  const int64_t top = band->index % bands->image_bands * bands->rows;
  const int64_t first_output =
      (image * whole.output + top) * (window_output_pixels(&job.shape.window) / whole.output);
  int64_t first_row = image * whole.input;
  if (bands->image_bands > 1)
    first_row += cut_axis(job.shape.window.axes, top, min_i64(bands->rows, whole.output - top));
  band->first_pixel = first_row * bands->row_pixels;
  job.shape.batch = min_i64(bands->images, job.shape.batch - image);
  job.input = band->buffer;
  job.output += first_output * job.shape.output_channels;
  job.epilogue = epilogue_at(job.epilogue, first_output, 0);
  pool_run_ranges(bands->pool, job.shape.batch * window_input_pixels(&job.shape.window),
                  ceil_div(4 * CHUNK_FLOATS, job.shape.input_channels), make_input, band);
  convolve(bands->pool, band->arena, &job);
  return OK;
}

static void run_band(void *context, int64_t index, int worker) {
  Bands *bands = context;
  if (bands->error) return;
  Band band = {.bands = bands,
               .index = index,
               .buffer = bands->buffers + worker * bands->band_floats,
               .arena = bands->arenas[worker]};
  Status status = guarded(convolve_band, &band);
  if (bands->count > 1) arena_reset(band.arena);
  if (status && !atomic_compare_exchange_strong(&bands->error, &(Status){OK}, status))
    status_free(status);
}

// Into bands of about so many floats, and where that works out, a multiple of `sharers` of them.
static void cut_into_bands(Bands *bands, int64_t floats, int64_t sharers) {
  const ConvolutionShape *shape = &bands->job->shape;
  const WindowAxis *axis = shape->window.axes;
  const int64_t row_floats = bands->row_pixels * shape->input_channels;
  const int64_t image_floats = max_i64(row_floats * axis->input, 1);
  bands->images = 1;
  bands->rows = axis->output;
  if (image_floats <= floats) {
    const int64_t count = ceil_div(shape->batch, floats / image_floats);
    bands->images = ceil_div(shape->batch, count < sharers ? count : round_up(count, sharers));
  } else {
    const int64_t count = round_up(ceil_div(image_floats, floats), sharers);
    const int64_t overlap = max_i64(input_rows(axis, 1) - axis->stride, 0);
    const int64_t rows =
        max_i64(ceil_div(axis->output, count), ROWS_PER_OVERLAP * overlap / axis->stride);
    bands->rows = min_i64(round_up(rows, overlap ? TILE_HEIGHT * axis->dilation : 1), axis->output);
  }
  bands->image_bands = ceil_div(axis->output, bands->rows);
  bands->count = ceil_div(shape->batch, bands->images) * bands->image_bands;
  const int64_t rows = bands->image_bands > 1 ? min_i64(input_rows(axis, bands->rows), axis->input)
                                              : axis->input * bands->images;
  bands->band_floats = round_up(rows * row_floats, 16);
}

// A band is as large as the weights, or else it would read them too often.
static int64_t floats_of_band(const ConvolutionShape *shape) {
  const int64_t weights =
      window_taps(&shape->window) * shape->input_channels / shape->groups * shape->output_channels;
  return max_i64(cpu_description()->second_cache / BANDS_IN_CACHE / (int64_t)sizeof(float),
                 weights);
}

Status convolve_with_prologue(Pool *pool, Arena *scratch, const Convolution *convolution,
                              const Prologue *prologue) {
  const ConvolutionShape *shape = &convolution->shape;
  Bands bands = {.job = convolution,
                 .prologue = prologue,
                 .row_pixels =
                     window_input_pixels(&shape->window) / max_i64(shape->window.axes[0].input, 1)};
  // Workers take whole bands if they get about as many each. Otherwise they share larger ones.
  int workers = pool_size(pool);
  cut_into_bands(&bands, floats_of_band(shape), workers);
  if (round_up(bands.count, workers) > bands.count + bands.count / 8) {
    cut_into_bands(&bands, INT64_MAX, 1);
    bands.pool = pool;
    workers = 1;
  }
  bands.buffers = NEW_BUFFER(scratch, float, saturating_mul(workers, bands.band_floats));
  bands.arenas = NEW_ARRAY(scratch, Arena *, workers);
  const int64_t room =
      ROOM_BYTES + (window_taps(&shape->window) > 1) * ROOM_CHANNEL_BYTES * shape->input_channels;
  for (int worker = 0; worker < workers; worker++)
    bands.arenas[worker] = bands.count > 1 ? arena_child_within(scratch, room) : scratch;
  pool_run(bands.pool ? NULL : pool, bands.count, run_band, &bands);
  return bands.error;
}
