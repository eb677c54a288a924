#include "kernels/reduce/channel_statistics.h"

#include "base/integers.h"

// A task takes a section of the middle axis, a block at a time. Sections do not depend on the
// number of threads, so neither does the result.
enum { BLOCK_ELEMENTS = 4096, SHORTEST_BLOCK = 64, SECTION_BLOCKS = 8, TASK_ELEMENTS = 16384 };

typedef struct {
  Channels channels;
  int64_t block_rows, section_rows, sections;
  Moments *moments; // [outer][section][inner]
  const ChannelScaling *scaling;
  float *output;
} Plan;

static Plan plan_sections(Channels channels) {
  const int64_t block_rows = max_i64(BLOCK_ELEMENTS / channels.inner, SHORTEST_BLOCK);
  const int64_t section_rows = block_rows * SECTION_BLOCKS;
  return (Plan){channels, block_rows, section_rows, ceil_div(channels.count, section_rows)};
}

static void work_on_sections(void *context, int64_t begin, int64_t end, int worker) {
  const Plan *plan = context;
  const ChannelScaling *scaling = plan->scaling;
  const int64_t count = plan->channels.count, inner = plan->channels.inner;
  for (int64_t index = begin; index < end; index++) {
    const int64_t outer = index / plan->sections,
                  first = index % plan->sections * plan->section_rows;
    const int64_t last = min_i64(first + plan->section_rows, count);
    for (int64_t row = first; row < last; row += plan->block_rows) {
      const int64_t rows = min_i64(plan->block_rows, last - row);
      const int64_t start = (outer * count + row) * inner;
      if (!scaling) {
        channel_kernels()->moments(plan->channels.data + start, rows, inner,
                                   plan->moments + index * inner);
        continue;
      }
      const int64_t place = outer % scaling->period * inner;
      float *output = plan->output + start;
      channel_kernels()->scale(plan->channels.data + start, rows, inner, scaling->center + place,
                               scaling->factor + place, scaling->offset + place, output);
      activate(&scaling->activation, output, output, rows * inner);
    }
  }
}

static void run_sections(Pool *pool, Plan *plan) {
  const int64_t elements = min_i64(plan->section_rows, plan->channels.count) * plan->channels.inner;
  pool_run_ranges(pool, plan->channels.outer * plan->sections, TASK_ELEMENTS / (elements + 1) + 1,
                  work_on_sections, plan);
}

void channel_moments(Pool *pool, Arena *scratch, Channels channels, Moments *moments) {
  Plan plan = plan_sections(channels);
  plan.moments = NEW_ARRAY(scratch, Moments, (channels.outer * plan.sections * channels.inner));
  run_sections(pool, &plan);
  const Moments *part = plan.moments;
  for (int64_t outer = 0; outer < channels.outer; outer++, moments += channels.inner)
    for (int64_t section = 0; section < plan.sections; section++)
      for (int64_t i = 0; i < channels.inner; i++)
        moments[i] = moments_join(moments[i], *part++);
}

void scale_channels(Pool *pool, Channels channels, const ChannelScaling *scaling, float *output) {
  Plan plan = plan_sections(channels);
  plan.scaling = scaling;
  plan.output = output;
  run_sections(pool, &plan);
}
