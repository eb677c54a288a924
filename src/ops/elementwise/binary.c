#include "ops/elementwise/binary.h"

#include "base/vectorize.h"

#include <math.h>

static void combine_floats(Tile *tile) {
  arithmetic_kernels()->binary(*(const BinaryKind *)tile->parameters, &tile->inputs[0],
                               &tile->inputs[1], tile->output, tile->rows, tile->columns);
}

static void combine_doubles(Tile *tile) {
  const double *a = tile->inputs[0].data, *b = tile->inputs[1].data;
  double *y = tile->output;
  int64_t count = tile->count;
  switch (*(const BinaryKind *)tile->parameters) {
  case BINARY_ADD:
    FOR_EACH_INDEX(i, count)
      y[i] = a[i] + b[i];
    break;
  case BINARY_SUBTRACT:
    FOR_EACH_INDEX(i, count)
      y[i] = a[i] - b[i];
    break;
  case BINARY_MULTIPLY:
    FOR_EACH_INDEX(i, count)
      y[i] = a[i] * b[i];
    break;
  case BINARY_DIVIDE:
    FOR_EACH_INDEX(i, count)
      y[i] = a[i] / b[i];
    break;
  case BINARY_MINIMUM:
    FOR_EACH_INDEX(i, count)
      y[i] = isnan(a[i]) || a[i] < b[i] ? a[i] : b[i];
    break;
  case BINARY_MAXIMUM:
    FOR_EACH_INDEX(i, count)
      y[i] = isnan(a[i]) || a[i] > b[i] ? a[i] : b[i];
    break;
  case BINARY_LEAKY:
    FOR_EACH_INDEX(i, count)
      y[i] = a[i] < 0 ? a[i] * b[i] : a[i];
    break;
  }
}

static void combine_unsigned(Tile *tile) {
  const uint64_t *a = tile->inputs[0].data, *b = tile->inputs[1].data;
  uint64_t *y = tile->output;
  int64_t count = tile->count;
  switch (*(const BinaryKind *)tile->parameters) {
  case BINARY_ADD:
    FOR_EACH_INDEX(i, count)
      y[i] = a[i] + b[i];
    break;
  case BINARY_SUBTRACT:
    FOR_EACH_INDEX(i, count)
      y[i] = a[i] - b[i];
    break;
  case BINARY_MULTIPLY:
    FOR_EACH_INDEX(i, count)
      y[i] = a[i] * b[i];
    break;
  case BINARY_DIVIDE:
    for (int64_t i = 0; i < count; i++) {
      tile->refused |= b[i] == 0;
      y[i] = b[i] ? a[i] / b[i] : 0;
    }
    break;
  case BINARY_MINIMUM:
    FOR_EACH_INDEX(i, count)
      y[i] = a[i] < b[i] ? a[i] : b[i];
    break;
  case BINARY_MAXIMUM:
    FOR_EACH_INDEX(i, count)
      y[i] = a[i] > b[i] ? a[i] : b[i];
    break;
  case BINARY_LEAKY:
    FOR_EACH_INDEX(i, count)
      y[i] = a[i];
    break;
  }
}

static void combine_signed(Tile *tile) {
  const int64_t *a = tile->inputs[0].data, *b = tile->inputs[1].data;
  int64_t *y = tile->output, count = tile->count;
  switch (*(const BinaryKind *)tile->parameters) {
  case BINARY_DIVIDE:
    for (int64_t i = 0; i < count; i++) {
      tile->refused |= b[i] == 0;
      y[i] = b[i] == 0 || b[i] == -1 ? (int64_t) - (uint64_t)a[i] : a[i] / b[i];
    }
    break;
  case BINARY_MINIMUM:
    for (int64_t i = 0; i < count; i++)
      y[i] = min_i64(a[i], b[i]);
    break;
  case BINARY_MAXIMUM:
    for (int64_t i = 0; i < count; i++)
      y[i] = max_i64(a[i], b[i]);
    break;
  case BINARY_LEAKY:
    FOR_EACH_INDEX(i, count)
      y[i] = a[i] < 0 ? (int64_t)((uint64_t)a[i] * b[i]) : a[i];
    break;
  default: combine_unsigned(tile); // The same bits, and no undefined overflow
  }
}

// For the kinds up to BINARY_MULTIPLY.
static void combine_int32s(Tile *tile) {
  const uint32_t *a = tile->inputs[0].data, *b = tile->inputs[1].data;
  uint32_t *y = tile->output;
  int64_t count = tile->count;
  switch (*(const BinaryKind *)tile->parameters) {
  case BINARY_ADD:
    FOR_EACH_INDEX(i, count)
      y[i] = a[i] + b[i];
    break;
  case BINARY_SUBTRACT:
    FOR_EACH_INDEX(i, count)
      y[i] = a[i] - b[i];
    break;
  default: FOR_EACH_INDEX(i, count) y[i] = a[i] * b[i];
  }
}

bool map_pair(Pool *pool, const PairLoops *loops, const void *parameters, int cost, const Tensor *a,
              const Tensor *b, Tensor *output) {
  ElementType type = a->type == TYPE_I32 && loops->int32s ? TYPE_I32 : arithmetic_type(a->type);
  Loop loop = type == TYPE_F32   ? loops->floats
              : type == TYPE_F64 ? loops->doubles
              : type == TYPE_I64 ? loops->int64s
              : type == TYPE_U64 ? loops->uint64s
                                 : loops->int32s;
  Elementwise job = {{a, b},
                     output,
                     {type, type},
                     output->type == TYPE_BOOL ? TYPE_BOOL : type,
                     loop,
                     parameters,
                     .takes_strides = loop == combine_floats,
                     .cost = cost};
  return map_elements(pool, &job);
}

Status fail_division_by_zero(void) { return fail(RUN_FAILED, "integer division by zero"); }

Status combine_tensors(Pool *pool, BinaryKind kind, const Tensor *a, const Tensor *b,
                       Tensor *output) {
  PairLoops loops = {combine_floats, combine_doubles, combine_signed, combine_unsigned,
                     kind <= BINARY_MULTIPLY ? combine_int32s : NULL};
  return map_pair(pool, &loops, &kind, a->type == TYPE_F32 ? 0 : 2, a, b, output)
             ? OK
             : fail_division_by_zero();
}
