// Single convolutions whose weights come from memory, as in a large model. The rate counts the
// multiplications of the definition, so Winograd's method can pass the machine's peak.
//
// Usage: bench_convolution THREADS [BATCH SIZE INPUTS OUTPUTS KERNEL STRIDE GROUPS
// EXPANDED_FROM]...
#include "kernels/conv/convolution.h"

#include "kernels/matmul/gemm.h"
#include "platform/system.h"

#include <stdio.h>
#include <stdlib.h>

enum { FIELDS = 8, MOST_LAYERS = 64, MOST_FILTERS = 16, WEIGHT_FLOATS = 4 << 20 };
enum { NANOSECONDS_PER_LAYER = 100000000 };

typedef struct {
  const int64_t *fields;
  Convolution job;
  Expansion expansion;
  Filter filters[MOST_FILTERS];
  int64_t filter_count, best;
} Layer;

static float *some_floats(Arena *arena, int64_t count) {
  float *values = NEW_BUFFER(arena, float, count);
  for (int64_t i = 0; i < count; i++)
    values[i] = ((float)(i % 17) - 7.7f) / 17;
  return values;
}

static void make_layer(Pool *pool, Arena *arena, const int64_t *fields, Layer *layer) {
  const int64_t batch = fields[0], size = fields[1], inputs = fields[2], outputs = fields[3];
  const int64_t kernel = fields[4], stride = fields[5], groups = fields[6], narrow = fields[7];
  const WindowAxis axis = {size, ceil_div(size, stride), kernel, stride, 1, kernel / 2, kernel / 2};
  *layer = (Layer){
      fields,
      {{{2, {axis, axis}}, batch, groups, inputs, outputs},
       .input = some_floats(arena, batch * size * size * inputs),
       .output = some_floats(arena, batch * axis.output * axis.output * outputs),
       .planar_input = inputs == 3,
       .epilogue = {some_floats(arena, outputs), .activation = {ACTIVATION_RELU}}},
      {narrow, some_floats(arena, gemm_packed_size(narrow, inputs)), NULL, {ACTIVATION_RELU}},
      .best = INT64_MAX};
  if (narrow && is_depthwise_convolution(&layer->job.shape))
    layer->job.expansion = &layer->expansion;
  const int64_t count = outputs * inputs / groups * kernel * kernel;
  const float *weights = some_floats(arena, count);
  layer->filter_count = clamp_i64(WEIGHT_FLOATS / count, 1, MOST_FILTERS);
  for (int i = 0; i < layer->filter_count; i++)
    layer->filters[i] =
        filter_new(&(Packer){pool, arena, arena, true}, &layer->job.shape, weights, true);
}

static void report(const Layer *layer) {
  const ConvolutionShape *shape = &layer->job.shape;
  const int64_t terms = window_taps(&shape->window) * shape->input_channels / shape->groups;
  const int64_t products =
      window_output_pixels(&shape->window) * terms * shape->output_channels +
      window_input_pixels(&shape->window) * layer->expansion.channels * shape->input_channels;
  for (int i = 0; i < FIELDS; i++)
    printf("%5ld", (long)layer->fields[i]);
  const double nanoseconds = (double)layer->best / (double)shape->batch;
  printf(" %8.0f us an image %5.0f GFLOP/s\n", nanoseconds / 1e3,
         2 * (double)products / nanoseconds);
}

int main(int argc, char **argv) {
  static int64_t fields[MOST_LAYERS][FIELDS] = {
      {1, 224, 3, 64, 7, 2, 1},         {1, 224, 3, 32, 3, 2, 1},
      {1, 56, 64, 64, 3, 1, 1},         {1, 28, 128, 128, 3, 1, 1},
      {1, 14, 256, 256, 3, 1, 1},       {1, 7, 512, 512, 3, 1, 1},
      {1, 56, 64, 128, 3, 2, 1},        {1, 56, 64, 256, 1, 1, 1},
      {1, 14, 1024, 256, 1, 1, 1},      {1, 112, 32, 32, 3, 1, 32},
      {1, 112, 96, 96, 3, 2, 96, 16},   {1, 56, 144, 144, 3, 1, 144, 24},
      {1, 28, 240, 240, 5, 1, 240, 40}, {1, 14, 384, 384, 3, 1, 384, 64},
      {1, 7, 960, 960, 3, 1, 960, 160}};
  static Layer layers[MOST_LAYERS];
  int count = (int)clamp_i64((argc - 2) / FIELDS, 0, MOST_LAYERS);
  for (int i = 0; i < count * FIELDS; i++)
    fields[i / FIELDS][i % FIELDS] = max_i64(atol(argv[2 + i]), i % FIELDS < FIELDS - 1);
  while (argc <= 2 && fields[count][0])
    count++;
  Pool *pool;
  Arena *arena;
  if (pool_create(argc > 1 ? atoi(argv[1]) : 1, true, &pool) || arena_create(&arena)) return 1;
  for (int i = 0; i < count; i++)
    make_layer(pool, arena, fields[i], &layers[i]);

  // The layers take turns, so that each meets the machine's quiet moments.
  Arena *scratch = arena_child(arena);
  const int64_t deadline = system_nanoseconds() + (int64_t)count * NANOSECONDS_PER_LAYER;
  for (int64_t turn = 0; system_nanoseconds() < deadline; turn++) {
    Layer *layer = &layers[turn / 2 % count];
    layer->job.filter = layer->filters[(turn / 2 / count * 2 + turn % 2) % layer->filter_count];
    const int64_t start = system_nanoseconds();
    convolve(pool, scratch, &layer->job);
    layer->best = min_i64(layer->best, system_nanoseconds() - start);
    arena_reset(scratch);
  }
  for (int i = 0; i < count; i++)
    report(&layers[i]);
  arena_free(arena);
  pool_free(pool);
  return 0;
}
