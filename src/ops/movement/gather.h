// What gathering and scattering share.
#pragma once

#include "ops/core/operator.h"

// Fills `output` with the positions `indices` (all in range) of the middle axis of `input`, seen as
// [outer, size, inner]. Not for packed types.
void gather_blocks(Pool *pool, const Tensor *input, int64_t outer, int64_t size, int64_t inner,
                   const int64_t *indices, int64_t count, Tensor *output);

// GatherElements and ScatterElements: checks input 1 against input 0, and resolves the axis.
Status check_element_indices(InferContext *ctx, int64_t axis);
// Where in `data` the innermost row `row` of `indices` starts, with 0 as its position on `axis`.
int64_t element_row_offset(const Tensor *data, const Tensor *indices, int axis, int64_t row);
// Gives a lane to each other axis on which the indices cover the data. Their state starts with an
// AlongAxis.
void lanes_elements(Lanes *lanes, const void *state);

// GatherND and ScatterND: the shape of what the tuples in input 1 pick from input 0. `*rank` is -1
// if their length is not known.
Status shape_of_picks(InferContext *ctx, int64_t batch_axes, Dim *dims, int *rank);
// For each tuple, the number of the block of `data` that it picks.
typedef struct {
  const int64_t *blocks;
  int64_t count, block_size;
} Picks;
Status resolve_picks(RunContext *ctx, int batch_axes, Picks *picks);
