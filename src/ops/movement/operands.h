// Reading axes, sizes and indices, as most operators that move data do.
#pragma once

#include "ops/core/operator.h"

// The state and `parse` of operators whose only attribute is `axis`, by default 0.
typedef struct {
  int64_t axis;
} AlongAxis;
Status parse_along_axis(ParseContext *ctx, void *state);

// For an axis that the rule has accepted.
static inline int axis_from_start(int64_t axis, int rank) { return axis < 0 ? axis + rank : axis; }

// The elements of input `index`, for lanes. NULL unless all are known integers; `integers` has room
// for MAX_RANK.
const int64_t *lane_integers(const Lanes *lanes, int index, int64_t *integers, int *count);
// lane_through for each axis of input 0 whose bit is not set.
void lanes_except(Lanes *lanes, unsigned axes);

// An element of a shape operand as a size. It is an unknown where the element is, or could be
// negative for all that is known; a negative integer is an error.
Status size_from_operand(InferContext *ctx, const Dim *values, int index, Dim *size);
// True if the expression is made of sizes, and not of the elements of some tensor.
bool dim_is_of_sizes(Dim dim);
// require_equal for one axis of two operands, which are named only if it fails.
Status require_equal_axis(InferContext *ctx, int input, int axis, int other, int other_axis);

// Reads int32 or int64 indices, of which number i is for an axis of sizes[i % period] and may count
// from its end. The result has no negative ones, and may be the tensor's own memory.
Status resolve_indices(Arena *arena, const Tensor *indices, const int64_t *sizes, int64_t period,
                       const int64_t **resolved);
// Adds to an error about a value which of the graph's inputs it comes from, if that is only one.
Status status_from_input(Status status, const Value *value);
// An INVALID_ARGUMENT error unless a sequence's length is from 0 to `most`.
Status require_length(int64_t length, int64_t most);
