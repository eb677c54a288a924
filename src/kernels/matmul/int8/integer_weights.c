#include "kernels/matmul/int8/integer_weights.h"

#include "base/integers.h"
#include "kernels/elementwise/byte_rows.h"

#include <stdlib.h>
#include <string.h>

// Centred rows cost about as much as one extra step in so many.
enum { STEPS_PER_SPLIT = 8 };

typedef struct {
  const WeightSource *source;
  IntegerWeights *weights;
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
    const uint8_t *from = source.data + column * source.column_stride + tap;
    for (int64_t channel = 0; channel < source.channels; channel++, term++) {
      const uint8_t weight = from[channel * source.channel_stride] ^ flip;
      to[term / STEP_TERMS * STEP_TERMS * width + term % STEP_TERMS] = weight;
      sum += (int8_t)weight;
    }
  }
  return (int32_t)sum;
}

static void count_splits(const Packing *job, IntegerPanel *panel) {
  int64_t parted = 0;
  for (int64_t step = 0; step < job->steps; step += 2) {
    const uint32_t *words = panel->words + step * job->width;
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
    IntegerPanel *panel = &job->weights->panels[index];
    uint32_t *words = (uint32_t *)panel->words;
    memset(words, 0, job->steps * width * sizeof *words);
    const int64_t within = index % job->panels_per_group * width,
                  first = index / job->panels_per_group * columns + within;
    for (int64_t i = 0; i < min_i64(width, columns - within); i++)
      job->weights->sums[first + i] =
          pack_column(job->source, first + i, (uint8_t *)(words + i), width);
    if (job->splits) count_splits(job, panel);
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

static void split_panel(const Packing *job, Arena *arena, IntegerPanel *panel) {
  const int64_t width = job->width;
  uint32_t *words = (uint32_t *)panel->words;
  NextSplit next = {NEW_BUFFER(arena, uint32_t, panel->split_count * width),
                    NEW_ARRAY(arena, int64_t, panel->split_count)};
  panel->split_words = next.words;
  panel->split_steps = next.steps;
  for (int64_t step = 0; step < job->steps; step += 2) {
    if (!could_overflow(words + step * width, width)) continue;
    for (int64_t single = step; single < step + 2; single++)
      if (could_saturate(words + single * width, width))
        split_words(&next, words, single, width, EVEN_TERMS);
    if (panel->doubles) split_words(&next, words, step + 1, width, 0);
  }
}

static void make_unsigned(const Packing *job, IntegerPanel *panel) {
  uint32_t *words = (uint32_t *)panel->words;
  for (int64_t i = 0; i < job->steps * job->width; i++)
    words[i] ^= 0x80808080;
  *panel = (IntegerPanel){words};
}

static void pack_by_tap(Arena *arena, const WeightSource *source, IntegerWeights *weights) {
  weights->by_tap =
      NEW_ARRAY(arena, int16_t, (source->taps + 1) * source->groups + 2L * COLUMN_SLACK);
  for (int64_t group = 0; group < source->groups; group++)
    for (int64_t tap = 0; tap < source->taps; tap++) {
      const uint8_t byte = source->data[group * source->column_stride + tap];
      const int weight = (byte ^ byte_flip(source->is_signed)) - 128;
      weights->by_tap[tap_weight_index(tap, group, source->groups)] = (int16_t)weight;
      weights->sums[group] = (int32_t)((uint32_t)weights->sums[group] + weight);
    }
}

IntegerWeights *integer_weights_pack(Pool *pool, Arena *arena, const WeightSource *source,
                                     LevelHint hint) {
  IntegerWeights *weights = NEW(arena, IntegerWeights);
  *weights = (IntegerWeights){source->groups, source->columns, source->channels * source->taps,
                              source->is_signed,
                              NEW_ARRAY(arena, int32_t, source->groups * source->columns)};
  if (source->groups > 1 && source->columns == 1 && source->channels == 1) {
    pack_by_tap(arena, source, weights);
    return weights;
  }
  const int64_t width = integer_kernels()->panel_width;
  weights->steps = round_up(ceil_div(weights->depth, STEP_TERMS), 2);
  Packing job = {source,
                 weights,
                 width,
                 weights->steps,
                 ceil_div(source->columns, width),
                 integer_kernels()->saturates() && hint != LEVELS_LOW};
  const int64_t count = source->groups * job.panels_per_group;
  const uint32_t *words = NEW_BUFFER(arena, uint32_t, saturating_mul(count, job.steps * width));
  weights->panels = NEW_ARRAY(arena, IntegerPanel, count);
  for (int64_t i = 0; i < count; i++)
    weights->panels[i].words = words + i * job.steps * width;
  pool_run_ranges(pool, count, ceil_div(256, job.steps + 1), pack_panels, &job);

  int64_t splits = 0;
  for (int64_t i = 0; i < count; i++)
    splits += weights->panels[i].doubles ? 0 : weights->panels[i].split_count;
  weights->centres_rows = hint == LEVELS_CENTRAL && splits * STEPS_PER_SPLIT > count * job.steps;
  weights->splits_rows =
      weights->centres_rows || (hint == LEVELS_LOW && integer_kernels()->saturates());
  for (int64_t i = 0; i < count; i++) {
    IntegerPanel *panel = &weights->panels[i];
    if (weights->centres_rows) make_unsigned(&job, panel);
    if (panel->split_count) split_panel(&job, arena, panel);
  }
  return weights;
}
