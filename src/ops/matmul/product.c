#include "ops/matmul/product.h"

#include "ops/elementwise/fused_activation.h"
#include "tensor/convert.h"

#include <string.h>

int product_axis(const Product *product, int operand, int rank, int axis) {
  if (rank < 2) return axis;
  if (product->transposed[operand] && axis >= rank - 2) axis = 2 * rank - 3 - axis;
  if (!product->rotated[operand] || axis == rank - 1) return axis;
  return axis == rank - 2 ? 0 : axis + 1;
}

Status product_shape(InferContext *ctx, const Product *product, Dim *dims, int *rank) {
  TRY(require_same_type(ctx, 1, 0));
  Dim stacks[2][MAX_RANK];
  int ranks[2];
  *rank = 0;
  for (int operand = 0; operand < 2; operand++) {
    TRY(require_rank(ctx, operand, 1, MAX_RANK));
    const Fact *input = ctx->inputs[operand];
    ranks[operand] = input->rank;
    for (int axis = 0; axis < input->rank; axis++)
      stacks[operand][axis] = input->dims[product_axis(product, operand, input->rank, axis)];
    if (input->rank > 2) TRY(infer_broadcast(ctx, dims, rank, stacks[operand], input->rank - 2));
  }
  TRY(require_equal(ctx, stacks[0][ranks[0] - 1], stacks[1][max_i64(ranks[1] - 2, 0)],
                    "the columns of A and the rows of B"));
  if (ranks[0] > 1) dims[(*rank)++] = stacks[0][ranks[0] - 2];
  if (ranks[1] > 1) dims[(*rank)++] = stacks[1][ranks[1] - 1];
  return OK;
}

void product_lanes(Lanes *lanes, const void *state) {
  int ranks[2] = {lanes->inputs[0]->rank, lanes->inputs[1]->rank};
  int rank = lanes->outputs[0]->rank, batch_rank = rank - (ranks[0] > 1) - (ranks[1] > 1);
  for (int axis = 0; axis < rank; axis++)
    lane_output(lanes, axis, 0, axis);
  for (int operand = 0; operand < 2; operand++) {
    int own = ranks[operand];
    if (own < 2) continue;
    for (int axis = 0; axis < own - 2; axis++)
      lane_input(lanes, batch_rank - (own - 2) + axis, operand,
                 product_axis(state, operand, own, axis));
    lane_input(lanes, operand ? rank - 1 : batch_rank, operand,
               product_axis(state, operand, own, own - 2 + operand));
  }
}

// An operand as a stack of matrices. Strides are in elements, and zero where an axis broadcasts.
typedef struct {
  int64_t rows, columns, row_stride, column_stride;
  int64_t count, batch_strides[MAX_RANK]; // From the last batch axis backwards
} Stack;

static Stack strided_stack(const Product *product, int operand, const Tensor *tensor,
                           const int64_t *strides) {
  int rank = tensor->rank;
  if (rank == 1) {
    int64_t size = tensor->dims[0];
    return operand ? (Stack){size, 1, 1, size, 1} : (Stack){1, size, size, 1, 1};
  }
  int down = product_axis(product, operand, rank, rank - 2);
  int across = product_axis(product, operand, rank, rank - 1);
  Stack stack = {tensor->dims[down], tensor->dims[across], strides[down], strides[across], 1};
  for (int i = 0; i < rank - 2; i++) {
    int axis = product_axis(product, operand, rank, rank - 3 - i);
    stack.batch_strides[i] = tensor->dims[axis] == 1 ? 0 : strides[axis];
    stack.count = saturating_mul(stack.count, tensor->dims[axis]);
  }
  return stack;
}

static Stack stack_of(const Product *product, int operand, const Tensor *tensor) {
  int64_t strides[MAX_RANK];
  dims_strides(tensor->dims, tensor->rank, strides);
  return strided_stack(product, operand, tensor, strides);
}

// Makes each of `count` runs of `depth` elements contiguous. The source may be misaligned.
static void gather_runs(void *runs, const void *source, int64_t size, int64_t count, int64_t depth,
                        int64_t run_stride, int64_t step) {
  for (int64_t run = 0; run < count; run++)
    for (int64_t k = 0; k < depth; k++) {
      char *to = (char *)runs + (run * depth + k) * size;
      const char *from = (const char *)source + (run * run_stride + k * step) * size;
      if (size == 8)
        memcpy(to, from, 8);
      else
        memcpy(to, from, 4);
    }
}

WeightSource product_weights(Product *product, const Tensor *b) {
  const Stack stack = stack_of(product, 1, b);
  product->depth = stack.rows;
  product->columns = stack.columns;
  WeightSource source = matrix_source(float_operand(b->type),
                                      (MatrixView){b->data, stack.row_stride, stack.column_stride},
                                      stack.rows, stack.columns);
  source.scale = product->alpha;
  return source;
}

Status product_prepare(PrepareContext *ctx, void *state) {
  Product *product = state;
  const Tensor *b = prepare_constant(ctx, 1);
  if (!b || !type_in(b->type, TYPES_FLOAT) || b->type == TYPE_F64 || b->rank == 0 || b->count == 0)
    return OK;
  if (stack_of(product, 1, b).count != 1) return OK;
  WeightSource source = product_weights(product, b);
  source.may_pair = ctx->tuning.winograd;
  source.rounds = ctx->tuning.may_round && !product->transposed[0] && !product->is_gathered &&
                  gains_from_rounding(&source);
  product->packed_b = prepare_matrix(ctx, 1, &source);
  product->may_be_sparse = likely_zeros(ctx->node->inputs[0]) > 0;
  return OK;
}

typedef struct {
  Stack a, b;
  const void *a_data, *b_data;
  const Tensor *result;
  int batch_rank;
} Stacks;

static Stacks stacks_of(const Product *product, const Tensor *a, const Tensor *b,
                        const Tensor *result) {
  return (Stacks){stack_of(product, 0, a),
                  stack_of(product, 1, b),
                  a->data,
                  b->data,
                  result,
                  result->rank - (a->rank > 1) - (b->rank > 1)};
}

static int64_t matrix_start(const Stacks *stacks, const Stack *stack, int64_t index) {
  int64_t start = 0;
  for (int i = 0; index > 0; i++) {
    int64_t size = stacks->result->dims[stacks->batch_rank - 1 - i];
    start += index % size * stack->batch_strides[i];
    index /= size;
  }
  return start;
}

static void locate_matrices(const void *context, int64_t index, Gemm *matrices) {
  const Stacks *stacks = context;
  matrices->a.data = (const float *)stacks->a_data + matrix_start(stacks, &stacks->a, index);
  if (!matrices->weights)
    matrices->b.data = (const float *)stacks->b_data + matrix_start(stacks, &stacks->b, index);
  matrices->epilogue = epilogue_at(matrices->epilogue, index * matrices->rows, 0);
  matrices->c = (float *)matrices->c + index * matrices->rows * matrices->columns;
}

void multiply_floats(RunContext *ctx, const Product *product, Epilogue epilogue, Tensor *result) {
  const Tensor *a = ctx->inputs[0];
  // The usual layer needs no look at the axes.
  if (product->packed_b && !product->transposed[0] && !product->rotated[0]) {
    gemm(ctx->pool, ctx->scratch,
         &(Gemm){.rows = result->count / product->columns,
                 .columns = product->columns,
                 .depth = product->depth,
                 .a = {a->data, product->depth, 1},
                 .may_be_sparse = product->may_be_sparse,
                 .weights = product->packed_b,
                 .c = result->data,
                 .c_stride = product->columns,
                 .epilogue = epilogue});
    return;
  }
  Stacks stacks = stacks_of(product, a, ctx->inputs[1], result);
  int64_t strides[MAX_RANK];
  run_strides(ctx, 1, strides);
  stacks.b = strided_stack(product, 1, ctx->inputs[1], strides);
  Gemm first = {.rows = stacks.a.rows,
                .columns = stacks.b.columns,
                .depth = stacks.a.columns,
                .a = {a->data, stacks.a.row_stride, stacks.a.column_stride},
                .weights = product->packed_b,
                .b = {stacks.b_data, stacks.b.row_stride, stacks.b.column_stride},
                .scale = product->alpha,
                .c = result->data,
                .c_stride = stacks.b.columns,
                .epilogue = epilogue};
  // A plain stack times one matrix is one tall product.
  if (stacks.b.count == 1 &&
      (stacks.a.count == 1 || !(product->transposed[0] || product->rotated[0]))) {
    first.rows *= stacks.a.count;
  } else {
    first.count = result->count / (first.rows * first.columns);
    first.hooks = (GemmHooks){.context = &stacks, .locate = locate_matrices};
  }
  gemm(ctx->pool, ctx->scratch, &first);
}

// The rows of A or the columns of B, contiguous along the sum.
typedef struct {
  int64_t count, run_stride, step;
  const char *gathered_from;
  void *copy;
} Runs;

static const void *contiguous_runs(Arena *arena, Runs *runs, const char *matrix, int64_t depth,
                                   int64_t size, int64_t *stride) {
  *stride = runs->step == 1 ? runs->run_stride : depth;
  if (runs->step == 1) return matrix;
  if (!runs->copy) runs->copy = arena_buffer(arena, runs->count * depth, size);
  if (matrix != runs->gathered_from)
    gather_runs(runs->copy, matrix, size, runs->count, depth, runs->run_stride, runs->step);
  runs->gathered_from = matrix;
  return runs->copy;
}

void multiply_plainly(RunContext *ctx, const Product *product, Tensor *result) {
  Stacks stacks = stacks_of(product, tensor_as(ctx->scratch, ctx->inputs[0], result->type),
                            tensor_as(ctx->scratch, ctx->inputs[1], result->type), result);
  // A plain stack times one matrix is one tall product.
  if (stacks.b.count == 1 && !product->transposed[0] && !product->rotated[0])
    stacks.a.rows *= stacks.a.count;
  int64_t size = (int64_t)type_size(result->type);
  Gemm job = {.rows = stacks.a.rows,
              .columns = stacks.b.columns,
              .depth = stacks.a.columns,
              .type = result->type == TYPE_F64 ? OPERAND_F64
                      : size == 8              ? OPERAND_I64
                                               : OPERAND_I32,
              .a.column_stride = 1,
              .b.row_stride = 1,
              .scale = 1,
              .c_stride = stacks.b.columns};
  Arena *scratch = arena_child(ctx->scratch);
  Runs rows = {job.rows, stacks.a.row_stride, stacks.a.column_stride};
  Runs columns = {job.columns, stacks.b.column_stride, stacks.b.row_stride};
  // The kernel for doubles takes any B, but would leave its vectors empty with a narrow one.
  const bool keeps_b = job.type == OPERAND_F64 && job.columns > 2;
  if (keeps_b) job.b = (MatrixView){NULL, stacks.b.row_stride, stacks.b.column_stride};
  if (job.depth == 0) {
    memset(result->data, 0, tensor_bytes(result));
    return;
  }
  for (int64_t index = 0; index * job.rows * job.columns < result->count; index++) {
    const char *a = (const char *)stacks.a_data + matrix_start(&stacks, &stacks.a, index) * size;
    const char *b = (const char *)stacks.b_data + matrix_start(&stacks, &stacks.b, index) * size;
    job.a.data = contiguous_runs(ctx->scratch, &rows, a, job.depth, size, &job.a.row_stride);
    job.b.data =
        keeps_b ? b
                : contiguous_runs(ctx->scratch, &columns, b, job.depth, size, &job.b.column_stride);
    job.c = (char *)result->data + index * job.rows * job.columns * size;
    gemm(ctx->pool, scratch, &job);
    arena_reset(scratch);
  }
}
