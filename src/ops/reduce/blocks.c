#include "ops/reduce/blocks.h"

static int64_t blocks_along(const Blocks *blocks, int axis) {
  const int64_t size = blocks->input->dims[axis];
  return axis == blocks->cut ? ceil_div(size, blocks->step) : size;
}

Blocks cut_into_blocks(const Tensor *input, unsigned axes, int64_t most) {
  Blocks blocks = {.input = input, .axes = axes, .cut = -1, .groups = 1, .blocks_per_group = 1};
  for (int64_t inner = input->count; inner > most; blocks.step = most / inner)
    inner /= input->dims[++blocks.cut];
  for (int axis = 0; axis <= blocks.cut; axis++)
    *(axes >> axis & 1 ? &blocks.blocks_per_group : &blocks.groups) *= blocks_along(&blocks, axis);
  return blocks;
}

Tensor block_at(const Blocks *blocks, int64_t group, int64_t index) {
  const Tensor *input = blocks->input;
  Tensor block = *input;
  int64_t start = 0, stride = dims_product(input->dims, blocks->cut + 1, input->rank);
  for (int axis = blocks->cut; axis >= 0; stride *= input->dims[axis--]) {
    int64_t *rest = blocks->axes >> axis & 1 ? &index : &group;
    const int64_t step = axis == blocks->cut ? blocks->step : 1;
    const int64_t first = *rest % blocks_along(blocks, axis) * step;
    *rest /= blocks_along(blocks, axis);
    block.dims[axis] = min_i64(step, input->dims[axis] - first);
    start += first * stride;
  }
  block.count = dims_product(block.dims, 0, block.rank);
  block.data = (char *)input->data + start * type_size(input->type);
  return block;
}
