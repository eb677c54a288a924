// Tensors seen as [batch, head, row, column], whichever way an operator lays them out.
#pragma once

#include "ops/core/operator.h"

// What the kernels that know only float accept.
#define TYPES_SINGLE (TYPES_HALF | TYPE_BIT(TYPE_F32))

typedef struct {
  Dim batch, heads, rows, columns;
} HeadsShape;

// An input that is either [batch, head, row, column], or [batch, row, heads * column].
Status infer_heads(InferContext *ctx, int index, int64_t heads, HeadsShape *shape);
// Declares an output in one of those two layouts.
void infer_heads_output(InferContext *ctx, int index, ElementType type, int rank, HeadsShape shape);
// The size of each of `heads` heads that share an axis.
Status head_size(Dim size, int64_t heads, Dim *each);
// That queries, keys and values fit each other.
Status require_attention_shapes(InferContext *ctx, HeadsShape query, HeadsShape key,
                                HeadsShape value);
// A cache, if it is present, has four axes and the shape of `entries` but for its length, which is
// otherwise 0.
Status infer_cache(InferContext *ctx, int index, HeadsShape entries, Dim *length);
// Each present input whose bit is set has the type of input `other`.
Status require_same_types(const InferContext *ctx, unsigned inputs, int other);
// One of Operator.stored_inputs has the type of input `other`, or else one of the two is float and
// the other a 16-bit float.
Status require_stored_type(const InferContext *ctx, int index, int other);
// The type of the input `past`, or without one, that of `entries`.
ElementType present_type(const InferContext *ctx, int past, int entries);
// For `parse`: that output 0 is present, and that inputs `first` and `first + 1` come together.
Status require_result(const Node *node);
Status require_pair(const Node *node, int first, const char *names);
// Axis 0 of the inputs whose bits are set, and of every output.
void lane_batch(Lanes *lanes, unsigned inputs);

// The columns are contiguous. The rest counts elements of `tensor`.
typedef struct {
  const Tensor *tensor; // NULL if absent
  int64_t start;
  int64_t batch, heads, rows, columns;
  int64_t batch_stride, head_stride, row_stride;
} Heads;

// A tensor that infer_heads accepts, or NULL.
Heads heads_of(const Tensor *tensor, int64_t heads);
// Some of the columns of a tensor [batch, row, ...].
Heads heads_within(const Tensor *tensor, int64_t first_column, int64_t heads, int64_t columns);
// A tensor of up to four axes whose first three broadcast, or NULL.
Heads heads_broadcast(const Tensor *tensor);
// Uninitialized, with the sizes and type of `like` but for its rows.
Heads heads_new(Arena *arena, Heads like, int64_t rows);
// One entry of the batch, from a row on.
Heads heads_entry(Heads whole, int64_t entry, int64_t first_row, int64_t rows);

static inline int64_t heads_offset(const Heads *heads, int64_t entry, int64_t head, int64_t row) {
  return heads->start + entry * heads->batch_stride + head * heads->head_stride +
         row * heads->row_stride;
}
static inline float *heads_floats(const Heads *heads, int64_t entry, int64_t head, int64_t row) {
  return (float *)heads->tensor->data + heads_offset(heads, entry, head, row);
}

// Copies all of `from` into `to`, from a row on, and converts it to the type of `to`. Does nothing
// if it is absent or already there.
void heads_copy(Pool *pool, Heads from, Heads to, int64_t first_row);
// The first `kept` rows of `past`, and then `entries`. They are written to `present`, and so are
// any rows of `past` beyond them; either may be absent.
Heads heads_append(RunContext *ctx, Heads past, int64_t kept, Heads entries, Heads present);
