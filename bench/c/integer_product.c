// Times the 8-bit product on one thread, on the shapes of convolutional networks and transformers.
#include "kernels/matmul/int8/integer_product.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

// Bell-shaped around 0, and if `rectified` as after a ReLU.
static uint8_t *bell_bytes(Arena *arena, int64_t count, int spread, bool rectified) {
  static uint32_t state = 1;
  uint8_t *bytes = NEW_BUFFER(arena, uint8_t, count);
  for (int64_t i = 0; i < count; i++) {
    int sum = 0;
    for (int term = 0; term < 4; term++) {
      state = state * 1664525 + 1013904223;
      sum += (int)(state >> 16) % (2 * spread + 1) - spread;
    }
    bytes[i] = rectified && sum < 0 ? 0 : sum;
  }
  return bytes;
}

static Status time_shapes(Arena *arena, void *context) {
  static const int64_t shapes[][3] = {{3136, 64, 256},  {3136, 256, 64}, {784, 1152, 128},
                                      {196, 256, 1024}, {49, 4608, 512}, {128, 384, 1536},
                                      {16, 1536, 384},  {1, 2048, 1000}};
  for (int i = 0; i < COUNT_OF(shapes); i++) {
    const int64_t rows = shapes[i][0], depth = shapes[i][1], columns = shapes[i][2];
    const MatrixView weights = {bell_bytes(arena, depth * columns, 31, false), 1, depth};
    WeightSource source = matrix_source(OPERAND_INT8, weights, depth, columns);
    source.is_signed = true;
    source.hint = LEVELS_LOW;
    const IntegerProduct product = {
        rows, bell_bytes(arena, rows * depth, 35, true), .format = byte_format(1, 0, false),
        .weights = pack_for_one_run(NULL, arena, &source),
        .result = {RESULT_BYTES, NEW_BUFFER(arena, uint8_t, (rows * columns)), columns,
                   .format = byte_format(1000, 0, false)}};
    Arena *scratch = arena_child(arena);
    double best = 1;
    for (int round = 0; round < 50; round++) {
      const double start = seconds();
      integer_multiply(NULL, scratch, &product);
      const double taken = seconds() - start;
      if (taken < best) best = taken;
      arena_reset(scratch);
    }
    printf("%5lld x %4lld x %4lld  %6.1f GOP/s\n", (long long)rows, (long long)depth,
           (long long)columns, 2e-9 * (double)(rows * depth * columns) / best);
  }
  return OK;
}

int main(void) { return with_scratch(time_shapes, NULL) ? EXIT_FAILURE : EXIT_SUCCESS; }
