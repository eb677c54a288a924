// Products of a few rows with weights that come from memory, as for a language model's token. Each
// takes turns with a plain read of the same bytes.
//
// Usage: bench_decoding THREADS [COLUMNS DEPTH]
#include "kernels/matmul/int4/int4_product.h"
#include "platform/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WEIGHT_BYTES = 100 << 20, MOST_MATRICES = 4096, ROUNDS = 9, MOST_ROWS = 128, STREAMS = 4 };

typedef struct {
  const char *name;
  OperandType type;
  int bits;
  bool may_round;
} Format;

typedef struct {
  const Packed *matrices[MOST_MATRICES];
  int count;
  int64_t bytes; // Of them all
} Weights;

static float *filled(Arena *arena, int64_t count) {
  float *values = NEW_BUFFER(arena, float, count);
  for (int64_t i = 0; i < count; i++)
    values[i] = (float)(i % 251 - 125) / 128;
  return values;
}

static void pack_many(Arena *arena, Arena *scratch, Format format, const Gemm *product,
                      Weights *weights) {
  const int64_t count = product->columns * product->depth;
  uint16_t *values = NEW_BUFFER(arena, uint16_t, 2 * count);
  for (int64_t i = 0; i < 2 * count; i++)
    values[i] = 0x3000 + i % 251;
  WeightSource source = matrix_source(format.type, (MatrixView){values, 1, product->depth},
                                      product->depth, product->columns);
  source.blocks = &(BlockScales){.bits = format.bits,
                                 .block = 32,
                                 .scales = filled(arena, count / 32),
                                 .column_stride = product->depth / 32,
                                 .block_stride = 1,
                                 .zero = 8};
  *weights = (Weights){0};
  while (weights->bytes < WEIGHT_BYTES && weights->count < MOST_MATRICES) {
    const Packed packed = pack_weights(&(Packer){NULL, arena, scratch}, &source);
    weights->matrices[weights->count++] = arena_copy(arena, &packed, sizeof packed);
    for (int part = 0; part < MOST_PARTS; part++)
      weights->bytes += packed.sizes[part];
    arena_reset(scratch);
  }
}

static int64_t time_products(Pool *pool, Arena *scratch, Gemm product, const Weights *weights) {
  const int64_t start = system_nanoseconds();
  for (int i = 0; i < weights->count; i++) {
    product.weights = weights->matrices[i];
    gemm(pool, scratch, &product);
    arena_reset(scratch);
  }
  return system_nanoseconds() - start;
}

// One word of each cache line, in several streams, which is the most that a core can fetch.
static void read_lines(void *context, int64_t begin, int64_t end, int worker) {
  const volatile uint64_t *words = context;
  const int64_t length = (end - begin) / STREAMS;
  for (int64_t line = begin; line < begin + length; line++)
    for (int stream = 0; stream < STREAMS; stream++)
      (void)words[(line + stream * length) * 8];
}

static int64_t time_reading(Pool *pool, void *memory) {
  const int64_t start = system_nanoseconds();
  pool_run_ranges(pool, WEIGHT_BYTES / 64, 1024, read_lines, memory);
  return system_nanoseconds() - start;
}

static void race(Pool *pool, Arena *scratch, Format format, int64_t columns, int64_t depth) {
  static const int heights[] = {1, 2, 3, 4, 8, 16, MOST_ROWS};
  static Weights weights;
  Arena *arena;
  if (arena_create(&arena)) exit(1);
  Gemm product = {.columns = columns,
                  .depth = depth,
                  .a = {filled(arena, MOST_ROWS * depth), depth, 1},
                  .may_round = format.may_round,
                  .c = filled(arena, MOST_ROWS * columns),
                  .c_stride = columns};
  pack_many(arena, scratch, format, &product, &weights);
  void *memory = memset(arena_buffer(arena, WEIGHT_BYTES, 1), 1, WEIGHT_BYTES);
  int64_t reading = INT64_MAX, best[COUNT_OF(heights)];
  for (int round = 0; round < ROUNDS; round++)
    for (int i = 0; i < COUNT_OF(heights) - (round > 0); i++) {
      reading = min_i64(reading, time_reading(pool, memory));
      product.rows = heights[i];
      best[i] =
          min_i64(round ? best[i] : INT64_MAX, time_products(pool, scratch, product, &weights));
    }
  const double bandwidth = WEIGHT_BYTES / (double)reading,
               rate = (double)weights.bytes / (double)best[0];
  printf("%-14s %5.1f %5.1f %4.0f%% ", format.name, bandwidth, rate, 100 * rate / bandwidth);
  for (int i = 1; i < COUNT_OF(heights); i++)
    printf(" %5.2f", (double)best[i] / (double)best[0]);
  printf("\n");
  arena_free(arena);
}

int main(int argc, char **argv) {
  static const Format formats[] = {{"int4, level 4", OPERAND_INT4, 4, true},
                                   {"int4", OPERAND_INT4, 4},
                                   {"int8, level 4", OPERAND_INT4, 8, true},
                                   {"int8", OPERAND_INT4, 8},
                                   {"float16", OPERAND_F16},
                                   {"float", OPERAND_F32}};
  Pool *pool;
  Arena *scratch;
  if (argc < 2 || pool_create((int)strtol(argv[1], NULL, 10), true, &pool) ||
      arena_create(&scratch))
    return 1;
  printf("               GB/s:               time over that of one row, at:\n");
  printf("weights         read 1 row share      2     3     4     8    16   128\n");
  for (int i = 0; i < COUNT_OF(formats); i++)
    race(pool, scratch, formats[i], argc > 3 ? strtol(argv[2], NULL, 10) : 1536,
         argc > 3 ? round_up(strtol(argv[3], NULL, 10), 32) : 576);
  return 0;
}
