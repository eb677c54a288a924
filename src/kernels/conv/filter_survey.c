#include "kernels/conv/filter_survey.h"

#include "kernels/image/pixel_rows.h"

#include <math.h>
#include <string.h>

enum { MOST_TASKS = 8, TASK_WEIGHTS = 1 << 16 };

// With the data's limit, which is that its squares are finite, no transform can overflow.
static const float largest_energy = 0x1p60f;
// Training leaves filters and channels with less than this part of the others' energy. Their few
// bits and their zeros come from underflow, and say nothing about the layer.
static const float dead_part = 0x1p-24f;
static const float smallest_share = 0x1p-60f;

// The filters that read the same input channels.
typedef struct {
  const char *weights;
  int64_t filters, channels, taps;
  FilterSize *sizes;
  float *shares; // [channel][tap]
} Group;

static float weight_at(const char *weights, int64_t index) {
  float weight;
  memcpy(&weight, weights + index * sizeof weight, sizeof weight);
  return weight;
}

// Integers, short fractions and powers of two are there to give exact sums.
static bool is_exact(const char *filter, int64_t count, float energy) {
  const float steps = ldexpf(1, 10 - ilogbf(sqrtf(energy / (float)count)));
  for (int64_t i = 0; i < count; i++) {
    int exponent;
    const float weight = weight_at(filter, i), leading_bits = 128 * frexpf(weight, &exponent);
    const float fixed_point = weight * fmaxf(steps, 1);
    if (leading_bits != truncf(leading_bits) && fixed_point != truncf(fixed_point)) return false;
  }
  return true;
}

static bool ignores_a_tap(const Group *group, const char *filter) {
  for (int64_t tap = 0; tap < group->taps; tap++) {
    int64_t channel = 0;
    while (channel < group->channels && weight_at(filter, channel * group->taps + tap) == 0)
      channel++;
    if (channel == group->channels) return true;
  }
  return false;
}

// Returns -1 if a live channel has a tap that all filters ignore.
static int64_t count_live_channels(const Group *group) {
  const float least = dead_part * (float)group->filters / (float)group->channels;
  int64_t count = 0;
  for (int64_t channel = 0; channel < group->channels; channel++) {
    float sum = 0;
    bool is_masked = false;
    for (int64_t i = channel * group->taps; i < (channel + 1) * group->taps; i++) {
      sum += group->shares[i];
      is_masked |= group->shares[i] == 0;
    }
    if (sum >= least && is_masked) return -1;
    count += sum >= least;
  }
  return count;
}

static bool is_ordinary(const Group *group, float largest) {
  const int64_t count = group->channels * group->taps, live = count_live_channels(group);
  if (live < 0) return false;
  for (int64_t i = 0; i < group->filters; i++) {
    const FilterSize size = group->sizes[i];
    const char *filter = group->weights + i * count * sizeof(float);
    if (size.energy / largest < dead_part) continue;
    if (2 * (count - size.zeros) <= live * group->taps || ignores_a_tap(group, filter) ||
        is_exact(filter, count, size.energy))
      return false;
  }
  return true;
}

// The tasks do not depend on the number of threads, so neither does the rounding of the shares.
typedef struct {
  const ConvolutionShape *shape;
  const char *weights;
  int64_t count, tasks; // `count` is of one filter's weights
  FilterSize *sizes;
  float *shares; // Per task
} Survey;

static void measure_filters(void *context, int64_t task, int worker) {
  const Survey *survey = context;
  const int64_t outputs = survey->shape->output_channels, groups = survey->shape->groups;
  for (int64_t i = outputs * task / survey->tasks; i < outputs * (task + 1) / survey->tasks; i++)
    survey->sizes[i] = filter_survey_kernels()->measure(
        survey->weights + i * survey->count * sizeof(float), survey->count,
        survey->shares + (task * groups + i / (outputs / groups)) * survey->count);
}

const float *survey_filters(Pool *pool, Arena *arena, const ConvolutionShape *shape,
                            const void *weights) {
  const int64_t filters = shape->output_channels / shape->groups;
  const int64_t channels = shape->input_channels / shape->groups;
  const int64_t taps = window_taps(&shape->window), count = channels * taps;
  const int64_t tasks = min_i64(ceil_div(shape->output_channels * count, TASK_WEIGHTS), MOST_TASKS);
  FilterSize *sizes = NEW_BUFFER(arena, FilterSize, shape->output_channels);
  float *shares = NEW_ARRAY(arena, float, (tasks * shape->groups * count)), largest = 0;
  pool_run(pool, tasks, measure_filters,
           &(Survey){.shape = shape,
                     .weights = weights,
                     .count = count,
                     .tasks = tasks,
                     .sizes = sizes,
                     .shares = shares});
  for (int64_t task = 1; task < tasks; task++)
    pixel_row_kernels()->add(shares + task * shape->groups * count, 0, NULL, shares, 0, 1,
                             shape->groups * count);
  for (int64_t i = 0; i < shape->output_channels; i++) {
    if (!(sizes[i].energy <= largest_energy)) return NULL;
    largest = fmaxf(largest, sizes[i].energy);
  }
  if (largest == 0) return NULL;
  for (int64_t i = 0; i < shape->groups; i++) {
    const Group group = {.weights = (const char *)weights + i * filters * count * sizeof(float),
                         .filters = filters,
                         .channels = channels,
                         .taps = taps,
                         .sizes = sizes + i * filters,
                         .shares = shares + i * count};
    if (!is_ordinary(&group, largest)) return NULL;
  }
  for (int64_t i = 0; i < shape->groups * count; i++)
    if (shares[i] < smallest_share) shares[i] = smallest_share;
  return shares;
}

bool are_weights_finite(const ConvolutionShape *shape, const void *weights) {
  const int64_t count =
      shape->input_channels / shape->groups * shape->output_channels * window_taps(&shape->window);
  int unbounded = 0;
#pragma omp simd reduction(| : unbounded)
  for (int64_t i = 0; i < count; i++)
    unbounded |= !(fabsf(weight_at(weights, i)) < INFINITY);
  return !unbounded;
}
