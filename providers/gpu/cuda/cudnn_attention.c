// Attention in 16 bits by cuDNN, which knows this graph of operations and runs it as one kernel.
//
// It gives NaN for a query with a NaN or plus infinity among its scores. For one whose scores are
// all minus infinity, version 9.19 gives zeros, but does not promise that. Two small kernels of
// ours give such queries what the operator says, either way.
#include <string.h>

#include "gpu/cuda/cudnn.h"
#include "gpu/kernels/undefined_rows_arguments.h"
#include "gpu/operators/operators.h"

_Static_assert(sizeof(Clearing) <= sizeof((Arguments){0}.of.own), "the arguments fit");

enum { QUERY = SOURCE, KEY = SECOND, VALUE = THIRD, MASK = EXTRA };

enum {
  BUNDLE = TENSOR_ALIGNMENT / 2, // Every row starts at a multiple of so many elements
  LONGEST_ROW = 128,             // That every cuDNN 9 takes on every GPU
  FEWEST_ROWS = 32, // A decoder has few queries, and a new shape to compile for at each step
};

static const Extent no_extent;

static Extent dense_extent(int64_t entries, int64_t heads, int64_t rows, int64_t columns) {
  return (Extent){{entries, heads, rows, columns},
                  {heads * rows * columns, rows * columns, columns, 1}};
}

static Descriptor add_product(Graph *graph, Descriptor left, Descriptor right, Descriptor output) {
  Descriptor product = DESCRIBE(graph, MATMUL, IN_FLOAT(MATMUL_COMP_TYPE));
  add_operation(graph,
                DESCRIBE(graph, OPERATION_MATMUL, PART(OPERATION_MATMUL_ADESC, left),
                         PART(OPERATION_MATMUL_BDESC, right), PART(OPERATION_MATMUL_CDESC, output),
                         PART(OPERATION_MATMUL_DESC, product)));
  return output;
}

static Descriptor add_reduction(Graph *graph, unsigned mode, Descriptor input, Extent extent) {
  Descriptor output = describe_tensor(graph, VIRTUAL, GIMBAL_FLOAT, extent);
  Descriptor reduction = DESCRIBE(graph, REDUCTION, IN_FLOAT(REDUCTION_COMP_TYPE),
                                  CHOICE(REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE, mode));
  add_operation(graph, DESCRIBE(graph, OPERATION_REDUCTION, PART(OPERATION_REDUCTION_XDESC, input),
                                PART(OPERATION_REDUCTION_YDESC, output),
                                PART(OPERATION_REDUCTION_DESC, reduction)));
  return output;
}

static Descriptor add_function(Graph *graph, unsigned mode, Descriptor first, Descriptor second,
                               Extent extent) {
  return add_pointwise(graph, mode, first, second,
                       describe_tensor(graph, VIRTUAL, GIMBAL_FLOAT, extent));
}

static void describe_attention(Graph *graph, const Problem *problem) {
  const int64_t *sizes = problem->extents[QUERY].sizes;
  const Extent all = dense_extent(sizes[0], sizes[1], sizes[2], problem->extents[KEY].sizes[3]),
               rows = dense_extent(sizes[0], sizes[1], sizes[2], 1);
  Descriptor tensors[COUNT_OF(problem->extents)] = {0};
  for (int slot = 0; slot <= MASK; slot++)
    if (problem->extents[slot].sizes[0])
      tensors[slot] = describe_tensor(graph, slot, problem->type, problem->extents[slot]);
  Descriptor scale = describe_tensor(graph, SCALE, GIMBAL_FLOAT, dense_extent(1, 1, 1, 1));

  Descriptor scores = add_product(graph, tensors[QUERY], tensors[KEY],
                                  describe_tensor(graph, VIRTUAL, GIMBAL_FLOAT, all));
  scores = add_function(graph, VENDOR_CUDNN_POINTWISE_MUL, scores, scale, all);
  if (tensors[MASK])
    scores = add_function(graph, VENDOR_CUDNN_POINTWISE_ADD, scores, tensors[MASK], all);
  Descriptor largest = add_reduction(graph, VENDOR_CUDNN_REDUCE_TENSOR_MAX, scores, rows);
  scores = add_function(graph, VENDOR_CUDNN_POINTWISE_SUB, scores, largest, all);
  Descriptor powers = add_function(graph, VENDOR_CUDNN_POINTWISE_EXP, scores, NULL, all);
  Descriptor sum = add_reduction(graph, VENDOR_CUDNN_REDUCE_TENSOR_ADD, powers, rows);
  // Only training reads these two, but they are part of the pattern.
  Descriptor logarithm = add_function(graph, VENDOR_CUDNN_POINTWISE_LOG, sum, NULL, rows);
  add_function(graph, VENDOR_CUDNN_POINTWISE_ADD, largest, logarithm, rows);
  Descriptor weights = add_pointwise(graph, VENDOR_CUDNN_POINTWISE_DIV, powers, sum,
                                     describe_tensor(graph, VIRTUAL, problem->type, all));
  add_product(graph, weights, tensors[VALUE], tensors[TARGET]);
}

// Zeros if cuDNN cannot read it. An axis of size 1 is given a stride that cuDNN accepts.
static Extent find_extent(const Attention *attention, const Heads *heads, int rows, int columns) {
  Extent extent = {{attention->batch, attention->heads, rows, columns},
                   {heads->entry, heads->head, heads->row, heads->column}};
  bool fits = heads->tensor->type == attention->query.tensor->type && heads->column == 1 &&
              heads->start % BUNDLE == 0 && columns % BUNDLE == 0 && columns <= LONGEST_ROW;
  for (int axis = 0; axis < 3; axis++) {
    if (extent.sizes[axis] == 1) extent.strides[axis] = (int64_t)rows * heads->row;
    fits &= extent.strides[axis] > 0 && extent.strides[axis] % BUNDLE == 0;
  }
  return fits ? extent : no_extent;
}

static Extent transposed(Extent extent) {
  const int64_t *sizes = extent.sizes, *strides = extent.strides;
  return (Extent){{sizes[0], sizes[1], sizes[3], sizes[2]},
                  {strides[0], strides[1], strides[3], strides[2]}};
}

// The form that cuDNN documents has a row for each query.
static Extent mask_extent(const Attention *attention, const Heads *mask) {
  Extent extent =
      dense_extent(mask->entry ? attention->batch : 1, mask->head ? attention->heads : 1,
                   attention->queries, (int64_t)round_up(attention->keys, BUNDLE));
  extent.sizes[3] = attention->keys;
  return extent;
}

// Where each row starts, for the entries, heads and rows of the extent.
static Layout rows_of(const Heads *heads, const Extent *extent) {
  const int64_t *sizes = extent->sizes;
  return layout_of(
      (Axis[]){{sizes[0], heads->entry}, {sizes[1], heads->head}, {sizes[2], heads->row}}, 3);
}

static bool does_the_same(const Launch *a, const Launch *b) {
  return a->kernel == b->kernel && a->operands[SOURCE].home == b->operands[SOURCE].home &&
         a->operands[SOURCE].port == b->operands[SOURCE].port &&
         a->arguments.offsets[SOURCE] == b->arguments.offsets[SOURCE] &&
         a->arguments.count == b->arguments.count &&
         !memcmp(a->arguments.of.own, b->arguments.of.own, sizeof a->arguments.of.own);
}

// The layers of a model share a mask, and so they share this copy of it.
static gimbal_tensor copy_mask(Planner *planner, const Attention *attention, const Heads *mask,
                               const Extent *extent) {
  const int64_t count = extent->sizes[0] * extent->strides[0];
  Launch launch = launch_over(count);
  *OWN_ARGUMENTS(MaskCopy, launch.arguments) =
      (MaskCopy){rows_of(mask, extent), mask->column, attention->keys, (int)extent->strides[2],
                 attention->undefined_rows == UNDEFINED_ROWS_NAN};
  attach_heads(planner, &launch, SOURCE, mask);
  const gimbal_tensor copy = add_temporary(planner, GIMBAL_FLOAT16, count);
  attach(planner, &launch, TARGET, &copy);
  emit(planner, &launch,
       (KernelSource){"#define COPIES_MASK\n", NULL, undefined_rows_source,
                      undefined_rows_arguments_source});
  Plan *plan = planner->plan;
  for (int i = 0; !planner->has_failed && i < plan->launch_count - 1; i++)
    if (does_the_same(&plan->launches[i], &plan->launches[plan->launch_count - 1])) {
      plan->launch_count--;
      return *plan->launches[i].operands[TARGET].value->tensor;
    }
  return copy;
}

static void emit_clearing(Planner *planner, const Attention *attention, const Extent *output,
                          const Heads *mask) {
  const Heads *value = &attention->value;
  const Heads matrices = {.entry = value->entry, .head = value->head};
  Launch launch = launch_over(output->sizes[0] * output->sizes[1] * output->sizes[2]);
  *OWN_ARGUMENTS(Clearing, launch.arguments) =
      (Clearing){.rows = rows_of(&attention->output, output),
                 .values = rows_of(&matrices, output),
                 .mask_rows = rows_of(mask, output),
                 .value_row = value->row,
                 .mask_column = mask->column,
                 .keys = attention->keys,
                 .value_size = attention->value_size};
  attach_heads(planner, &launch, SOURCE, value);
  attach_heads(planner, &launch, SECOND, mask);
  attach_heads(planner, &launch, TARGET, &attention->output);
  emit(planner, &launch,
       (KernelSource){"", NULL, undefined_rows_source, undefined_rows_arguments_source});
}

// cuDNN multiplies the scores by log2(e), which would make the lowest float or bfloat16 infinite.
// It may also scale them after it has found the largest.
static bool is_plain(const Attention *attention, const Heads *mask) {
  const gimbal_type type = attention->query.tensor->type;
  return TYPE_BIT(type) & HALVES && attention->key_heads == attention->heads &&
         attention->queries >= FEWEST_ROWS && attention->keys >= FEWEST_ROWS &&
         attention->scale > 0 && !(attention->softcap > 0) && !attention->condition.tensor &&
         !attention->key_counts && !attention->causal && attention->window <= 0 &&
         !attention->has_sinks && !(attention->mask.tensor && attention->bias.tensor) &&
         (!mask->tensor ||
          (type == GIMBAL_FLOAT16 && mask->tensor->type == type && !attention->period));
}

bool cudnn_plan_attention(Planner *planner, const Attention *attention) {
  const Heads *mask = attention->mask.tensor ? &attention->mask : &attention->bias;
  if (!planner->settings->allows_cudnn || !is_plain(attention, mask)) return false;
  const int queries = attention->queries, keys = attention->keys;
  const Problem problem = {
      .describe = describe_attention,
      .extents = {[QUERY] = find_extent(attention, &attention->query, queries, attention->key_size),
                  [KEY] = transposed(
                      find_extent(attention, &attention->key, keys, attention->key_size)),
                  [VALUE] = find_extent(attention, &attention->value, keys, attention->value_size),
                  [TARGET] =
                      find_extent(attention, &attention->output, queries, attention->value_size),
                  [MASK] = mask->tensor ? mask_extent(attention, mask) : no_extent},
      .type = attention->query.tensor->type,
      .scale = attention->scale,
      .may_compile = true};
  const Extent *extents = problem.extents;
  for (int slot = QUERY; slot <= TARGET; slot++)
    if (!extents[slot].sizes[0]) return false;
  if (extents[MASK].sizes[0] * extents[MASK].strides[0] > MOST_ELEMENTS) return false;
  Routine *routine = find_routine(planner, &problem);
  if (!routine) return false;

  Launch launch = {0};
  if (mask->tensor) {
    const gimbal_tensor copy = copy_mask(planner, attention, mask, &extents[MASK]);
    attach(planner, &launch, MASK, &copy);
  }
  attach_heads(planner, &launch, QUERY, &attention->query);
  attach_heads(planner, &launch, KEY, &attention->key);
  attach_heads(planner, &launch, VALUE, &attention->value);
  attach_heads(planner, &launch, TARGET, &attention->output);
  emit_with_workspace(planner, &launch, routine);
  if (attention->undefined_rows == UNDEFINED_ROWS_ZERO)
    emit_clearing(planner, attention, &extents[TARGET], &(Heads){0});
  else if (attention->undefined_rows == MASKED_ROWS_ZERO && mask->tensor)
    emit_clearing(planner, attention, &extents[TARGET], mask);
  return true;
}
