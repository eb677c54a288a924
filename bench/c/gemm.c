// Packed matrix products whose weights come from memory, as in a large model. Each takes turns with
// a product that stays in the cache, and the median ratio of their rates is its share of the
// peak: that holds still on a machine whose speed does not.
//
// Usage: bench_gemm THREADS [ROWS COLUMNS DEPTH]...
#include "kernels/matmul/gemm.h"

#include "base/integers.h"
#include "platform/system.h"

#include <stdio.h>
#include <stdlib.h>

enum { WEIGHT_FLOATS = 24 << 20, NANOSECONDS = 200000000, MOST_TURNS = 1000 };

static float *filled(Arena *arena, int64_t count) {
  float *values = NEW_BUFFER(arena, float, count);
  for (int64_t i = 0; i < count; i++)
    values[i] = (float)(i % 251 - 125) / 128;
  return values;
}

static Gemm product_of(Arena *arena, int64_t rows, int64_t columns, int64_t depth) {
  return (Gemm){.rows = rows,
                .columns = columns,
                .depth = depth,
                .a = {filled(arena, rows * depth), depth, 1},
                .c = filled(arena, rows * columns),
                .c_stride = columns};
}

static double gigaflops(Pool *pool, Arena *scratch, const Gemm *product, int repeats) {
  int64_t start = system_nanoseconds();
  for (int i = 0; i < repeats; i++) {
    gemm(pool, scratch, product);
    arena_reset(scratch);
  }
  return 2.0 * repeats * (double)(product->rows * product->columns * product->depth) /
         (double)(system_nanoseconds() - start);
}

static int compare(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values, int count) {
  qsort(values, count, sizeof *values, compare);
  return values[count / 2];
}

static void measure(Pool *pool, Arena *arena, const float *weights, const int64_t sizes[3]) {
  Gemm product = product_of(arena, sizes[0], sizes[1], sizes[2]);
  Gemm cached = product_of(arena, 24, 64, 256);
  const Packed near = panels_as_weights(weights, false);
  cached.weights = &near;
  Arena *scratch = arena_child(arena);
  int64_t size = gemm_packed_size(product.depth, product.columns);
  if (size <= 0 || size > WEIGHT_FLOATS) return;
  double rates[MOST_TURNS], shares[MOST_TURNS];
  int64_t deadline = system_nanoseconds() + NANOSECONDS;
  int turns = 0;
  for (; turns < 5 || (turns < MOST_TURNS && system_nanoseconds() < deadline); turns++) {
    const Packed far = panels_as_weights(weights + turns % (WEIGHT_FLOATS / size) * size, false);
    product.weights = &far;
    rates[turns] = gigaflops(pool, scratch, &product, 1);
    shares[turns] = rates[turns] / gigaflops(NULL, scratch, &cached, 40) / pool_size(pool);
  }
  printf("%5ld x %5ld x %5ld %7.1f GFLOP/s %4.0f%%\n", (long)sizes[0], (long)sizes[1],
         (long)sizes[2], median(rates, turns), 100 * median(shares, turns));
}

int main(int argc, char **argv) {
  static const int64_t usual[][3] = {{1, 3072, 768},   {4, 3072, 768},    {16, 1536, 384},
                                     {16, 768, 3072},  {128, 384, 384},   {128, 1536, 384},
                                     {128, 384, 1536}, {128, 3072, 768},  {128, 768, 3072},
                                     {197, 1536, 384}, {1024, 1536, 384}, {1024, 384, 1536}};
  Pool *pool;
  Arena *arena;
  if (pool_create(argc > 1 ? atoi(argv[1]) : 1, true, &pool) || arena_create(&arena)) return 1;
  const float *weights = filled(arena, WEIGHT_FLOATS);
  for (int i = 2; i + 2 < argc; i += 3)
    measure(pool, arena, weights, (int64_t[]){atol(argv[i]), atol(argv[i + 1]), atol(argv[i + 2])});
  for (int i = 0; argc <= 2 && i < COUNT_OF(usual); i++)
    measure(pool, arena, weights, usual[i]);
  arena_free(arena);
  pool_free(pool);
  return 0;
}
