// The one routine that moves elements between tensors, whatever their type.
#pragma once

#include "ops/core/operator.h"

// Positions and strides count elements. A stride may be negative, and zero on the source's side.
typedef struct {
  int64_t size, from, to;
} CopyAxis;

typedef struct {
  int64_t from_start, to_start;
  int64_t count;
  int rank;
  CopyAxis axes[2 * MAX_RANK];
} StridedCopy;

// One of the copies that an operator's work consists of. It is not empty.
typedef struct CopyPart {
  int input, output;
  StridedCopy copy;
} CopyPart;

// Starts with a single element.
static inline void copy_begin(StridedCopy *copy, int64_t from_start, int64_t to_start) {
  copy->from_start = from_start;
  copy->to_start = to_start;
  copy->count = 1;
  copy->rank = 0;
}
// Adds an axis inside those so far, and merges it with the last where it can.
void copy_add_axis(StridedCopy *copy, int64_t size, int64_t from_stride, int64_t to_stride);
// The same where all axes are added this way, for a target that is filled densely.
void copy_add_source_axis(StridedCopy *copy, int64_t size, int64_t from_stride);
// The tensors have the same type. They may be the same tensor if the two parts do not overlap.
void strided_copy(Pool *pool, const StridedCopy *copy, const Tensor *from, Tensor *to);

// `count` consecutive elements.
void copy_elements(Pool *pool, const Tensor *from, int64_t from_start, Tensor *to, int64_t to_start,
                   int64_t count);
// All of `from`, unless the two already share their memory.
void copy_tensor(Pool *pool, const Tensor *from, Tensor *to);
// Sets all of `to` to element `index` of `from`, or to zero if `from` is NULL.
void fill_tensor(Pool *pool, const Tensor *from, int64_t index, Tensor *to);

// A piece of `whole` that starts at `start` on an axis, and has all of the other axes. Its length
// follows from its count, so a piece of length 1 may lack the axis.
void copy_piece_out(Pool *pool, const Tensor *whole, int axis, int64_t start, Tensor *piece);
void copy_piece_in(Pool *pool, const Tensor *piece, Tensor *whole, int axis, int64_t start);
// What those two do, for a piece that is not empty.
StridedCopy piece_out_of(const Tensor *whole, int axis, int64_t start, const Tensor *piece);
StridedCopy piece_into(const Tensor *piece, const Tensor *whole, int axis, int64_t start);

// One of Operator.strided_inputs with the strides of its shape: itself, or a copy in scratch
// memory.
const Tensor *dense_input(RunContext *ctx, int index);

// For an operator that only copies input 0 to output 0. Its rule calls plan_copy once it has shaped
// the output, and adds the axes, unless it gets NULL because there is nothing to plan. `strides`
// receives those of the input.
StridedCopy *plan_copy(InferContext *ctx, int64_t *strides);
Status run_planned_copy(RunContext *ctx, const void *state);
int describe_planned_copy(const RunContext *ctx, const void *state, CopyPart *parts);
// For the descriptor of such an operator.
#define PLANNED_COPY .run = run_planned_copy, .copies = describe_planned_copy

// Copies `bytes`, without a call for the sizes of single elements.
static inline void copy_block(void *to, const void *from, size_t bytes) {
  if (bytes == 4)
    __builtin_memcpy(to, from, 4);
  else if (bytes == 8)
    __builtin_memcpy(to, from, 8);
  else if (bytes == 2)
    __builtin_memcpy(to, from, 2);
  else if (bytes == 16)
    __builtin_memcpy(to, from, 16);
  else if (bytes == 1)
    __builtin_memcpy(to, from, 1);
  else
    __builtin_memcpy(to, from, bytes);
}

// `to` may be `a`.
static inline void add_floats(const float *a, const float *b, float *to, int64_t count) {
  typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));
  int64_t i = 0;
  for (; i + 4 <= count; i += 4)
    *(Four *)(to + i) = *(const Four *)(a + i) + *(const Four *)(b + i);
  for (; i < count; i++)
    to[i] = a[i] + b[i];
}

// About five microseconds of copying.
enum { COPY_TASK_BYTES = 1 << 16 };
