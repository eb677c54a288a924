#include "ops/quantized/int4_groups.h"

#include <inttypes.h>
#include <string.h>

static int32_t block_of(const Tensor *indices, int64_t term) {
  int32_t block;
  memcpy(&block, (const char *)indices->data + term * sizeof block, sizeof block);
  return block;
}

Status sort_terms(Arena *arena, const Tensor *indices, int64_t depth, int64_t block,
                  TermOrder *order) {
  const int64_t blocks = ceil_div(depth, block);
  *order = (TermOrder){0};
  bool is_sorted = true;
  for (int64_t term = 0; term < depth; term++) {
    const int32_t given = block_of(indices, term);
    if (given < 0 || given >= blocks)
      return fail(INVALID_ARGUMENT, "g_idx has %d, but the blocks are 0 to %" PRId64, given,
                  blocks - 1);
    is_sorted &= given == term / block;
  }
  if (is_sorted) return OK;

  int64_t *next = NEW_ARRAY(arena, int64_t, blocks);
  for (int64_t term = 0; term < depth; term++)
    next[block_of(indices, term)]++;
  order->blocks = NEW_BUFFER(arena, int32_t, 2 * blocks);
  for (int32_t from = 0; from < blocks; from++) {
    const int64_t count = next[from];
    next[from] = order->depth;
    for (int64_t done = 0; done < count; done += block, order->depth += block)
      order->blocks[order->depth / block] = from;
  }
  order->terms = NEW_BUFFER(arena, int32_t, order->depth);
  memset(order->terms, -1, order->depth * sizeof *order->terms);
  for (int32_t term = 0; term < depth; term++)
    order->terms[next[block_of(indices, term)]++] = term;
  return OK;
}

static const float *sorted_parameters(Arena *arena, const WeightSource *source, const float *given,
                                      const TermOrder *order) {
  if (!given) return NULL;
  const int64_t blocks = order->depth / source->blocks->block;
  float *sorted = NEW_BUFFER(arena, float, (source->columns * blocks));
  for (int64_t column = 0; column < source->columns; column++)
    for (int64_t block = 0; block < blocks; block++)
      sorted[column * blocks + block] =
          given[column * source->blocks->column_stride + order->blocks[block]];
  return sorted;
}

WeightSource sorted_weights(Arena *arena, const WeightSource *source, const TermOrder *order) {
  const int bits = source->blocks->bits;
  uint8_t *values = arena_zeroed(arena, source->columns, order->depth * bits / 8);
  for (int64_t column = 0, bit = 0; column < source->columns; column++)
    for (int64_t i = 0; i < order->depth; i++, bit += bits)
      if (order->terms[i] >= 0)
        values[bit / 8] |=
            packed_value(source->data, bits, column * source->column_stride + order->terms[i])
            << bit % 8;
  BlockScales *blocks = arena_copy(arena, source->blocks, sizeof *blocks);
  blocks->scales = sorted_parameters(arena, source, blocks->scales, order);
  blocks->zeros = sorted_parameters(arena, source, blocks->zeros, order);
  blocks->column_stride = order->depth / blocks->block;
  WeightSource sorted = matrix_source(OPERAND_INT4, (MatrixView){values, 1, order->depth},
                                      order->depth, source->columns);
  sorted.blocks = blocks;
  return sorted;
}

const float *sorted_rows(Arena *arena, const float *a, int64_t rows, int64_t depth,
                         const TermOrder *order) {
  float *sorted = arena_buffer(arena, rows, order->depth * sizeof(float));
  for (int64_t row = 0; row < rows; row++)
    for (int64_t i = 0; i < order->depth; i++)
      sorted[row * order->depth + i] = order->terms[i] < 0 ? 0 : a[row * depth + order->terms[i]];
  return sorted;
}
