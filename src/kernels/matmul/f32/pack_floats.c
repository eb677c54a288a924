// Packs float, float16 and bfloat16 weights into panels, whose terms go by tap and then channel.
#include "kernels/elementwise/conversion.h"
#include "kernels/matmul/f32/float_product.h"
#include "kernels/matmul/subnormals.h"

#include <stdatomic.h>
#include <string.h>

// So much at a time is widened, reordered and looked through while it is in the cache.
enum { BAND_COLUMNS = 128, BAND_TERMS = 288, TASK_WEIGHTS = 1 << 16 };

int64_t gemm_packed_size(int64_t depth, int64_t columns) {
  return saturating_mul(depth, round_up(columns, gemm_kernels()->panel_width));
}

typedef struct {
  const WeightSource *source;
  OperandType type; // Of the panels
  char *panels;
  int64_t band_channels, band_size, bands; // The last in one group
  float *buffers;                          // Two bands for each worker
  bool settles, flushes;
  atomic_bool is_finite;
} Packing;

// Some channels of some columns, with all their taps. `first` counts through the groups.
typedef struct {
  int64_t first, columns, channel, channels;
} Band;

// As floats, with a row for each channel and tap.
static MatrixView read_band(const WeightSource *source, Band band, float *buffer) {
  const int64_t start = band.first * source->column_stride + band.channel * source->channel_stride;
  const int64_t term_stride = source->taps > 1 ? 1 : source->channel_stride;
  if (source->type == OPERAND_F32)
    return (MatrixView){(const char *)source->data + start * sizeof(float), term_stride,
                        source->column_stride};
  const ConversionKernels *kernels = conversion_kernels();
  void (*widen)(const void *, void *, int64_t) =
      source->type == OPERAND_F16 ? kernels->widen_float16 : kernels->widen_bfloat16;
  const char *halves = (const char *)source->data + 2 * start;
  const int64_t terms = band.channels * source->taps;
  if (term_stride == 1) {
    for (int64_t i = 0; i < band.columns; i++)
      widen(halves + 2 * i * source->column_stride, buffer + i * terms, terms);
    return (MatrixView){buffer, 1, terms};
  }
  for (int64_t k = 0; k < terms; k++)
    widen(halves + 2 * k * term_stride, buffer + k * band.columns, band.columns);
  return (MatrixView){buffer, band.columns, 1};
}

static void store_floats(const Packing *job, const float *from, int64_t at, int64_t count) {
  if (job->type == OPERAND_F32)
    memcpy(job->panels + at * sizeof(float), from, count * sizeof(float));
  else if (job->type == OPERAND_F16)
    conversion_kernels()->narrow_float16(from, job->panels + 2 * at, count);
  else
    conversion_kernels()->narrow_bfloat16(from, job->panels + 2 * at, count);
}

static void settle(Packing *job, float *floats, int64_t count) {
  if (job->settles && !subnormal_kernels()->settle(floats, count, job->flushes))
    job->is_finite = false;
}

// Rows of float16 that stay so are only cut into panels, and looked through for NaN and infinity.
static void copy_band(Packing *job, Band band, int64_t at) {
  enum { EXPONENT = 0x7c00, RUN = 8 }; // The run divides every panel's width
  typedef uint16_t Run __attribute__((vector_size(2 * RUN), aligned(1), may_alias));
  const WeightSource *source = job->source;
  const int64_t width = gemm_kernels()->panel_width;
  Run carries = {0};
  for (int64_t k = band.channel; k < band.channel + band.channels; k++) {
    const Run *from =
        (const Run *)((const char *)source->data + 2 * (k * source->channel_stride + band.first));
    for (int64_t column = 0; column < band.columns; column += width) {
      Run *to = (Run *)(job->panels + 2 * (at + column * source->channels + k * width));
      for (const Run *end = to + width / RUN; to < end; from++) {
        carries |= (*from & EXPONENT) + (0x8000 - EXPONENT);
        *to++ = *from;
      }
    }
  }
  for (int i = 0; i < RUN; i++)
    if (carries[i] & 0x8000) job->is_finite = false;
}

// `at` is where the band's first panel starts.
static void pack_band(Packing *job, Band band, int64_t at, float *buffers) {
  const WeightSource *source = job->source;
  const GemmKernels *kernels = gemm_kernels();
  const int64_t width = kernels->panel_width, taps = source->taps, terms = band.channels * taps;
  const int64_t panel_size = source->channels * taps * width;
  if (job->type == OPERAND_F16 && source->type == OPERAND_F16 && taps == 1 &&
      source->column_stride == 1 && source->scale == 1 && band.columns % width == 0) {
    copy_band(job, band, at);
    return;
  }
  const bool is_direct = job->type == OPERAND_F32 && taps == 1;
  at += band.channel * width;
  float *floats = is_direct ? (float *)job->panels + at : buffers + job->band_size;
  const int64_t stride = is_direct ? panel_size : terms * width;
  kernels->pack(read_band(source, band, buffers), terms, band.columns, source->scale, floats,
                stride);
  for (int64_t panel = 0; panel * width < band.columns; panel++) {
    float *rows = floats + panel * stride;
    settle(job, rows, terms * width);
    if (taps == 1 && !is_direct) store_floats(job, rows, at + panel * panel_size, terms * width);
    for (int64_t tap = 0; taps > 1 && tap < taps; tap++)
      for (int64_t channel = 0; channel < band.channels; channel++)
        store_floats(job, rows + (channel * taps + tap) * width,
                     at + panel * panel_size + (tap * source->channels + channel) * width, width);
  }
}

static void pack_bands(void *context, int64_t begin, int64_t end, int worker) {
  Packing *job = context;
  const WeightSource *source = job->source;
  const int64_t terms = source->channels * source->taps;
  float *buffers = job->buffers ? job->buffers + 2 * job->band_size * worker : NULL;
  for (int64_t index = begin; index < end; index++) {
    const int64_t group = index / job->bands, column = index % job->bands * BAND_COLUMNS;
    Band band = {group * source->columns + column, min_i64(BAND_COLUMNS, source->columns - column)};
    for (; band.channel < source->channels; band.channel += job->band_channels) {
      band.channels = min_i64(job->band_channels, source->channels - band.channel);
      pack_band(job, band, group * gemm_packed_size(terms, source->columns) + column * terms,
                buffers);
    }
  }
}

static void pack_panels(const Packer *packer, const WeightSource *source, OperandType type,
                        Packed *packed) {
  const int64_t terms = source->channels * source->taps;
  const int64_t count = saturating_mul(source->groups, gemm_packed_size(terms, source->columns));
  Packing job = {.source = source,
                 .type = type,
                 .panels =
                     packed_part(packer, packed, FLOAT_PANELS, count, type == OPERAND_F32 ? 4 : 2),
                 .band_channels = min_i64(ceil_div(BAND_TERMS, source->taps), source->channels),
                 .bands = ceil_div(source->columns, BAND_COLUMNS),
                 .settles = packer->lasts,
                 .is_finite = packer->lasts};
  if (count == 0) return;
  job.flushes = packer->lasts && source->type != OPERAND_F16 &&
                has_ordinary_weight(source->data, source->groups * source->columns * terms,
                                    source->type == OPERAND_F32 ? 4 : 2);
  job.band_size =
      gemm_packed_size(job.band_channels * source->taps, min_i64(source->columns, BAND_COLUMNS));
  if (source->type != OPERAND_F32 || source->taps > 1)
    job.buffers = NEW_BUFFER(packer->scratch, float, 2 * job.band_size * pool_size(packer->pool));
  pool_run_ranges(packer->pool, source->groups * job.bands,
                  ceil_div(TASK_WEIGHTS, terms * min_i64(source->columns, BAND_COLUMNS)),
                  pack_bands, &job);
  packed->traits.is_finite = job.is_finite;
}

void pack_floats(const Packer *packer, const WeightSource *source, Packed *packed) {
  pack_panels(packer, source, OPERAND_F32, packed);
}

void pack_halves(const Packer *packer, const WeightSource *source, Packed *packed) {
  pack_panels(packer, source, source->type, packed);
}

void unpack_column(const Packed *packed, int64_t depth, int64_t column, float *to) {
  const int64_t width = gemm_kernels()->panel_width;
  const int64_t first = column / width * width * depth + column % width;
  const OperandType type = packed_type(packed);
  if (type == OPERAND_F32) {
    const float *floats = packed->parts[FLOAT_PANELS], *scales = packed->parts[FLOAT_SCALES];
    for (int64_t k = 0; k < depth; k++)
      to[k] = floats[first + k * width] * (scales ? scales[column] : 1);
    return;
  }
  const ConversionKernels *kernels = conversion_kernels();
  const uint16_t *halves = packed->parts[FLOAT_PANELS];
  for (int64_t done = 0, count; done < depth; done += count) {
    uint16_t run[BAND_TERMS];
    count = min_i64(BAND_TERMS, depth - done);
    for (int64_t k = 0; k < count; k++)
      run[k] = halves[first + (done + k) * width];
    (type == OPERAND_F16 ? kernels->widen_float16 : kernels->widen_bfloat16)(run, to + done, count);
  }
}
