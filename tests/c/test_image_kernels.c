#include "kernel_support.h"

#include "kernels/image/pooling.h"
#include "kernels/image/resample.h"
#include "kernels/reduce/channel_statistics.h"

static double larger(double a, double b) { return a > b || isnan(a) ? a : b; }

static double plain_pool(const Pooling *job, int64_t image, int64_t y, int64_t x, int64_t channel) {
  const WindowAxis *down = &job->window.axes[0], *across = down + 1;
  double largest = -INFINITY, sum = 0, count = 0;
  for (int64_t tap = 0; tap < down->kernel * across->kernel; tap++) {
    const int64_t row = y * down->stride - down->pad + tap / across->kernel;
    const int64_t column = x * across->stride - across->pad + tap % across->kernel;
    const bool inside = row >= 0 && row < down->input && column >= 0 && column < across->input;
    count += inside || job->kind == POOL_PADDED_AVERAGE;
    if (!inside) continue;
    const double value =
        job->input[((image * down->input + row) * across->input + column) * job->channels +
                   channel];
    largest = larger(largest, value);
    sum += value;
  }
  return job->kind == POOL_MAXIMUM ? largest : sum / count;
}

static void windows_match_the_definition(void **state) {
  Fixture *fixture = *state;
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 30; round++) {
      Pooling job = {{2}, 2, random_between(1, 80), (PoolKind)(round % 3)};
      for (int i = 0; i < 2; i++) {
        const int64_t size = random_between(4, 14), kernel = random_between(1, 4);
        const int64_t stride = random_between(1, 2), pad = random_between(0, kernel - 1);
        job.window.axes[i] =
            (WindowAxis){size, (size + 2 * pad - kernel) / stride + 1, kernel, stride, 1, pad, pad};
      }
      const int64_t inputs = 2 * window_input_pixels(&job.window) * job.channels;
      const int64_t pixels = window_output_pixels(&job.window), width = job.window.axes[1].output;
      float *input = random_floats(fixture->arena, inputs);
      input[random_between(0, inputs - 1)] = NAN;
      job.input = input;
      job.output = random_floats(fixture->arena, 2 * pixels * job.channels);
      pool_windows(fixture->pool, fixture->arena, &job);
      for (int64_t i = 0; i < 2 * pixels * job.channels; i++) {
        const int64_t pixel = i / job.channels % pixels;
        assert_near(job.output[i],
                    plain_pool(&job, i / job.channels / pixels, pixel / width, pixel % width,
                               i % job.channels),
                    1e-6);
      }
      arena_reset(fixture->arena);
    }
  }
}

static Channels random_channels(Arena *arena, float offset) {
  const int64_t inner = random_bool() ? 1 : random_between(2, 80);
  Channels channels = {NULL, random_between(1, 3),
                       random_between(1, random_bool() ? 40 : 50000 / inner), inner};
  float *data = random_floats(arena, channels.outer * channels.count * inner);
  for (int64_t i = 0; i < channels.outer * channels.count * inner; i++)
    data[i] += offset;
  channels.data = data;
  return channels;
}

// Of channel `index`, which counts through the outer axis too.
static int64_t element_at(Channels channels, int64_t index, int64_t position) {
  return (index / channels.inner * channels.count + position) * channels.inner +
         index % channels.inner;
}

static void global_pooling_matches_the_definition(void **state) {
  Fixture *fixture = *state;
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 20; round++) {
      const Channels channels = random_channels(fixture->arena, -2);
      if (round % 4 < 2) ((float *)channels.data)[random_between(0, channels.count - 1)] = NAN;
      float *output = random_floats(fixture->arena, channels.outer * channels.inner);
      pool_globally(fixture->pool, round % 2 ? POOL_MAXIMUM : POOL_AVERAGE, channels.data, output,
                    channels.outer, channels.count, channels.inner);
      for (int64_t i = 0; i < channels.outer * channels.inner; i++) {
        double largest = -INFINITY, sum = 0;
        for (int64_t position = 0; position < channels.count; position++) {
          largest = larger(largest, channels.data[element_at(channels, i, position)]);
          sum += channels.data[element_at(channels, i, position)];
        }
        assert_near(output[i], round % 2 ? largest : sum / (double)channels.count, 2e-6);
      }
      arena_reset(fixture->arena);
    }
  }
}

static void statistics_survive_a_large_mean(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  Pool *pool = ((Fixture *)*state)->pool;
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 15; round++) {
      const Channels channels = random_channels(arena, 5000);
      const int64_t count = channels.outer * channels.inner;
      Moments *moments = NEW_ARRAY(arena, Moments, count);
      channel_moments(pool, arena, channels, moments);
      const ChannelScaling scaling = {random_floats(arena, count),
                                      random_floats(arena, count),
                                      random_floats(arena, count),
                                      channels.outer,
                                      {ACTIVATION_RELU}};
      float *scaled = random_floats(arena, count * channels.count);
      scale_channels(pool, channels, &scaling, scaled);
      for (int64_t i = 0; i < count; i++) {
        double mean = 0, variance = 0;
        for (int64_t position = 0; position < channels.count; position++)
          mean += channels.data[element_at(channels, i, position)] / (double)channels.count;
        for (int64_t position = 0; position < channels.count; position++) {
          const int64_t at = element_at(channels, i, position);
          const double x = channels.data[at];
          variance += (x - mean) * (x - mean) / (double)channels.count;
          assert_near(scaled[at],
                      fmax((x - scaling.center[i]) * scaling.factor[i] + scaling.offset[i], 0),
                      2e-3);
        }
        assert_near(moments[i].mean, mean, 1e-6);
        assert_near(moments[i].squares / moments[i].count, variance, 1e-6);
      }
      arena_reset(arena);
    }
  }
}

static ResampledAxis random_axis(Arena *arena) {
  ResampledAxis axis = {random_between(1, 20), random_between(1, 20), random_between(1, 4)};
  int64_t *sources = NEW_BUFFER(arena, int64_t, (axis.output * axis.taps));
  double *weights = NEW_BUFFER(arena, double, (axis.output * axis.taps));
  for (int64_t i = 0; i < axis.output * axis.taps; i++) {
    sources[i] = random_between(i % axis.taps ? 0 : -1, axis.input - 1);
    weights[i] = (double)random_between(-4, 4) / 4;
  }
  axis.sources = sources;
  axis.weights = axis.taps > 1 ? weights : NULL;
  return axis;
}

static double plain_resample(const Resampling *job, int64_t y, int64_t x, int64_t channel) {
  const ResampledAxis *down = job->axes, *across = down + 1;
  if (down->sources[y * down->taps] < 0 || across->sources[x * across->taps] < 0)
    return *(const float *)job->filler;
  double sum = 0;
  for (int64_t i = y * down->taps; i < (y + 1) * down->taps; i++)
    for (int64_t j = x * across->taps; j < (x + 1) * across->taps; j++)
      sum += (down->weights ? down->weights[i] : 1) * (across->weights ? across->weights[j] : 1) *
             ((const float *)
                  job->input)[(down->sources[i] * across->input + across->sources[j]) * job->inner +
                              channel];
  return sum;
}

static void resampling_matches_the_definition(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 60; round++) {
      const ResampledAxis axes[] = {random_axis(arena), random_axis(arena)};
      const int64_t inner = random_bool() ? 1 : random_between(2, 40),
                    count = axes[0].output * axes[1].output * inner;
      const Resampling job = {axes,
                              2,
                              inner,
                              sizeof(float),
                              random_floats(arena, axes[0].input * axes[1].input * inner),
                              &(float){7},
                              random_floats(arena, count)};
      resample(((Fixture *)*state)->pool, arena, &job);
      for (int64_t i = 0; i < count; i++)
        assert_near(
            ((float *)job.output)[i],
            plain_resample(&job, i / inner / axes[1].output, i / inner % axes[1].output, i % inner),
            1e-5);
      arena_reset(arena);
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(windows_match_the_definition),
                                     cmocka_unit_test(global_pooling_matches_the_definition),
                                     cmocka_unit_test(statistics_survive_a_large_mean),
                                     cmocka_unit_test(resampling_matches_the_definition)};
  return cmocka_run_group_tests(tests, fixture_create, fixture_free);
}
