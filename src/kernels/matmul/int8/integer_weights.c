#include "kernels/matmul/int8/integer_weights.h"

#include "kernels/elementwise/byte_rows.h"

#include <stdlib.h>
#include <string.h>

// Centred rows cost about as much as one extra step in so many.
enum { STEPS_PER_SPLIT = 8 };
// In products this small, double steps gain less than it costs to copy and search the rows.
// Measured on Ice Lake, without its VNNI.
enum { SHALLOW_DEPTH = 256, NARROW_COLUMNS = 96 };

typedef struct {
  const WeightSource *source;
  PanelSplits *panels;
  uint32_t *words;
  int32_t *sums;
  int64_t width, steps, panels_per_group;
  bool splits;
} Packing;

static bool could_saturate(const uint32_t *words, int64_t width) {
  const int8_t *terms = (const int8_t *)words;
  int found = 0;
  _Pragma("omp simd reduction(|:found)") for (int64_t i = 0; i < 2 * width; i++) {
    found |= (uint16_t)(terms[2 * i] + terms[2 * i + 1] + 128) > 256;
  }
  return found;
}

// Of the double step that starts here. The weights of one sign count, since the others may meet 0.
static bool could_overflow(const uint32_t *words, int64_t width) {
  const int8_t *first = (const int8_t *)words, *second = (const int8_t *)(words + width);
  int found = 0;
  _Pragma("omp simd reduction(|:found)") for (int64_t i = 0; i < 2 * width; i++) {
    const int8_t a = first[2 * i], b = first[2 * i + 1], c = second[2 * i], d = second[2 * i + 1];
    found |= abs(a) + abs(b) + abs(c) + abs(d) + abs(a + b + c + d) > 2 * 128;
  }
  return found;
}

static int32_t pack_column(const WeightSource *given, int64_t column, uint8_t *to, int64_t width) {
  const WeightSource source = *given;
  const uint8_t flip = byte_flip(!source.is_signed);
  uint32_t sum = 0;
  uint64_t term = 0;
  for (int64_t tap = 0; tap < source.taps; tap++) {
    const uint8_t *from = (const uint8_t *)source.data + column * source.column_stride + tap;
    for (int64_t channel = 0; channel < source.channels; channel++, term++) {
      const uint8_t weight = from[channel * source.channel_stride] ^ flip;
      to[term / STEP_TERMS * STEP_TERMS * width + term % STEP_TERMS] = weight;
      sum += (int8_t)weight;
    }
  }
  return (int32_t)sum;
}

static uint32_t *panel_words(const Packing *job, int64_t index) {
  return job->words + index * job->steps * job->width;
}

static void count_splits(const Packing *job, int64_t index) {
  PanelSplits *panel = &job->panels[index];
  int64_t parted = 0;
  for (int64_t step = 0; step < job->steps; step += 2) {
    const uint32_t *words = panel_words(job, index) + step * job->width;
    if (!could_overflow(words, job->width)) continue;
    parted++;
    panel->split_count +=
        could_saturate(words, job->width) + could_saturate(words + job->width, job->width);
  }
  panel->doubles = doubling_pays(parted, job->steps);
  if (panel->doubles) panel->split_count += parted;
}

static void pack_panels(void *context, int64_t begin, int64_t end, int worker) {
  const Packing *job = context;
  const int64_t columns = job->source->columns, width = job->width;
  for (int64_t index = begin; index < end; index++) {
    uint32_t *words = panel_words(job, index);
    memset(words, 0, job->steps * width * sizeof *words);
    const int64_t within = index % job->panels_per_group * width,
                  first = index / job->panels_per_group * columns + within;
    for (int64_t i = 0; i < min_i64(width, columns - within); i++)
      job->sums[first + i] = pack_column(job->source, first + i, (uint8_t *)(words + i), width);
    if (job->splits) count_splits(job, index);
  }
}

typedef struct {
  uint32_t *words;
  int64_t *steps;
} NextSplit;

static void split_words(NextSplit *next, uint32_t *words, int64_t step, int64_t width,
                        uint32_t kept) {
  *next->steps++ = step;
  for (int64_t i = step * width; i < (step + 1) * width; i++) {
    *next->words++ = words[i] & ~kept;
    words[i] &= kept;
  }
}

static void split_panel(const Packing *job, int64_t index, NextSplit *next) {
  const int64_t width = job->width;
  uint32_t *words = panel_words(job, index);
  for (int64_t step = 0; step < job->steps; step += 2) {
    if (!could_overflow(words + step * width, width)) continue;
    for (int64_t single = step; single < step + 2; single++)
      if (could_saturate(words + single * width, width))
        split_words(next, words, single, width, EVEN_TERMS);
    if (job->panels[index].doubles) split_words(next, words, step + 1, width, 0);
  }
}

static void split_panels(const Packer *packer, const Packing *job, int64_t count, Packed *packed) {
  int64_t splits = 0;
  for (int64_t i = 0; i < count; splits += job->panels[i++].split_count)
    job->panels[i].first_split = splits;
  if (!splits) return;
  NextSplit next = {
      packed_part(packer, packed, INT8_SPLIT_WORDS, splits * job->width, sizeof(uint32_t)),
      packed_part(packer, packed, INT8_SPLIT_STEPS, splits, sizeof(int64_t))};
  for (int64_t i = 0; i < count; i++)
    if (job->panels[i].split_count) split_panel(job, i, &next);
}

static bool is_bounded(const Packing *job, int64_t count) {
  for (int64_t step = 0; step < count * job->steps; step++)
    if (could_saturate(job->words + step * job->width, job->width)) return false;
  return true;
}

static void make_unsigned(const Packing *job, int64_t count) {
  for (int64_t i = 0; i < count * job->steps * job->width; i++)
    job->words[i] ^= 0x80808080;
  memset(job->panels, 0, count * sizeof *job->panels);
}

void pack_integer_panels(const Packer *packer, const WeightSource *source, int step_multiple,
                         bool saturates, Packed *packed) {
  const bool is_depthwise = source->groups > 1 && source->columns == 1 && source->channels == 1;
  const int64_t width = integer_kernels()->panel_width, depth = source->channels * source->taps;
  Packing job = {.source = source,
                 .width = width,
                 .steps = round_up(ceil_div(depth, STEP_TERMS), step_multiple),
                 .panels_per_group = ceil_div(source->columns, width),
                 .splits = saturates && source->hint != LEVELS_LOW};
  const int64_t count = is_depthwise ? 0 : source->groups * job.panels_per_group;
  const int64_t bytes = (int64_t)sizeof(IntegerFormat) + count * (int64_t)sizeof(PanelSplits);
  IntegerFormat *format = memset(packed_part(packer, packed, INT8_FORMAT, bytes, 1), 0, bytes);
  *format = (IntegerFormat){.groups = source->groups,
                            .columns = source->columns,
                            .depth = depth,
                            .steps = job.steps,
                            .is_signed = source->is_signed,
                            .is_depthwise = is_depthwise};
  job.sums =
      packed_part(packer, packed, INT8_SUMS, source->groups * source->columns, sizeof(int32_t));
  if (is_depthwise) {
    pack_depthwise_words(packer, source, packed);
    return;
  }
  job.panels = format->panels;
  job.words = packed_part(packer, packed, INT8_WORDS, saturating_mul(count, job.steps * width),
                          sizeof(uint32_t));
  pool_run_ranges(packer->pool, count, ceil_div(256, job.steps + 1), pack_panels, &job);

  const bool is_small = depth <= SHALLOW_DEPTH || source->columns <= NARROW_COLUMNS;
  format->is_bounded = saturates && (is_small || !job.splits) && is_bounded(&job, count);
  if (format->is_bounded && is_small) {
    memset(job.panels, 0, count * sizeof *job.panels);
    return;
  }
  int64_t splits = 0;
  for (int64_t i = 0; i < count; i++)
    splits += job.panels[i].doubles ? 0 : job.panels[i].split_count;
  format->centres_rows =
      source->hint == LEVELS_CENTRAL && splits * STEPS_PER_SPLIT > count * job.steps;
  format->splits_rows = format->centres_rows || (source->hint == LEVELS_LOW && saturates);
  if (format->centres_rows) make_unsigned(&job, count);
  split_panels(packer, &job, count, packed);
}

void pack_native_int8(const Packer *packer, const WeightSource *source, Packed *packed) {
  pack_integer_panels(packer, source, 2, false, packed);
}

void pack_int8(const Packer *packer, const WeightSource *source, Packed *packed) {
  pack_integer_panels(packer, source, 2, integer_kernels()->saturates, packed);
}

IntegerPanel integer_panel(const Packed *weights, int64_t index) {
  const IntegerFormat *format = integer_format(weights);
  const PanelSplits splits = format->panels[index];
  const int64_t width = integer_kernels()->panel_width;
  IntegerPanel panel = {.words = (const uint32_t *)weights->parts[INT8_WORDS] +
                                 index * format->steps * width,
                        .split_count = splits.split_count,
                        .doubles = splits.doubles};
  if (!splits.split_count) return panel;
  panel.split_words =
      (const uint32_t *)weights->parts[INT8_SPLIT_WORDS] + splits.first_split * width;
  panel.split_steps = (const int64_t *)weights->parts[INT8_SPLIT_STEPS] + splits.first_split;
  return panel;
}
