// Reductions, softmax and normalization: a group of threads for each row.
#include "gpu/operators/operators.h"

// Rows that run along the axes whose bits are set.
static void emit_rows(Planner *planner, const gimbal_step *step, unsigned along,
                      KernelSource source) {
  // Softmax writes where it reads, so only a reduction can take its input as that is stored.
  const Stored stored = source.body == reduce_source ? as_stored(planner, step->inputs[0])
                                                     : (Stored){*step->inputs[0]};
  const gimbal_tensor *input = &stored.tensor;
  int count = 1;
  for (size_t axis = 0; axis < input->rank; axis++)
    count *= along >> axis & 1 ? 1 : (int)input->shape[axis];
  Launch launch = {.groups = count, .threads = ROW_THREADS, .shares_memory = true};
  launch.arguments.of.rows = rows_along(input, along, stored.order);
  attach(planner, &launch, SOURCE, input);
  attach(planner, &launch, TARGET, step->outputs[0]);
  emit(planner, &launch, source);
}

static void plan_reduction(Planner *planner, const gimbal_step *step, const Operator *op) {
  const List axes = find_list(step, "axes", 1);
  unsigned along = axes.count || integer_attribute(step->node, "noop_with_empty_axes", 0) ? 0 : ~0u;
  for (int i = 0; i < axes.count; i++)
    along |= 1u << from_front(list_item(axes, i, 0), step->inputs[0]->rank);
  emit_rows(planner, step, along, (KernelSource){op->text, row_source, reduce_source});
}

static void plan_global_pooling(Planner *planner, const gimbal_step *step, const Operator *op) {
  emit_rows(planner, step, ~0u << 2, (KernelSource){op->text, row_source, reduce_source});
}

// Before opset 13, a row takes in all the axes from the given one on.
static void plan_softmax(Planner *planner, const gimbal_step *step, const Operator *op) {
  const unsigned along =
      step->node->opset < 13 ? ~0u << axis_attribute(step, 1) : 1u << axis_attribute(step, -1);
  emit_rows(planner, step, along, (KernelSource){op->text, row_source, softmax_source});
}

static void emit_normalization(Planner *planner, const gimbal_step *step, const Operator *op,
                               int count, Normalization sizes) {
  sizes.length = element_count(step->inputs[0]) / count;
  sizes.epsilon = real_attribute(step->node, (RealAttribute){"epsilon", 1e-5f});
  Launch launch = {.groups = count,
                   .threads = ROW_THREADS,
                   .shares_memory = true,
                   .arguments.of.normalization = sizes};
  for (int i = 0; i < 3; i++) {
    attach(planner, &launch, SOURCE + i, optional_input(step, i));
    if (i < (int)step->node->output_count) attach(planner, &launch, TARGET + i, step->outputs[i]);
  }
  emit(planner, &launch, (KernelSource){op->text, row_source, normalize_source});
}

static void plan_layer_normalization(Planner *planner, const gimbal_step *step,
                                     const Operator *op) {
  const gimbal_tensor *input = step->inputs[0], *bias = optional_input(step, 2);
  emit_normalization(planner, step, op, size_between(input, 0, axis_attribute(step, -1)),
                     (Normalization){.scale = broadcast_layout(step->inputs[1], input),
                                     .bias = bias ? broadcast_layout(bias, input) : DENSE});
}

// Without "num_groups", each channel is a group.
static void plan_group_normalization(Planner *planner, const gimbal_step *step,
                                     const Operator *op) {
  const gimbal_tensor *input = step->inputs[0];
  const int64_t groups = integer_attribute(step->node, "num_groups", input->shape[1]);
  const Layout channels = channel_layout(input);
  emit_normalization(planner, step, op, (int)(input->shape[0] * groups),
                     (Normalization){.scale = channels, .bias = channels});
}

static bool computes_in_float(const gimbal_node *node) {
  return integer_attribute(node, "stash_type", GIMBAL_FLOAT) == GIMBAL_FLOAT;
}

#define REDUCE(before, how, after)                                                                 \
  "#define BEFORE " before "\n#define HOW " how "\n#define AFTER " after "\n"
#define MEAN REDUCE("x", "SUM", "x / rows->length")
#define MAXIMUM REDUCE("x", "LARGEST", "x")
#define CENTERED "#define CENTERED 1\n"

const Operator row_operators[] = {
    {"ReduceSum", FLOATS, plan_reduction, REDUCE("x", "SUM", "x"), .lists = 1 << 1},
    {"ReduceMean", FLOATS, plan_reduction, MEAN, .lists = 1 << 1},
    {"ReduceMax", FLOATS, plan_reduction, MAXIMUM, .lists = 1 << 1},
    {"ReduceMin", FLOATS, plan_reduction, REDUCE("x", "SMALLEST", "x"), .lists = 1 << 1},
    {"ReduceL1", FLOATS, plan_reduction, REDUCE("fabs(x)", "SUM", "x"), .lists = 1 << 1},
    {"ReduceL2", FLOATS, plan_reduction, REDUCE("x * x", "SUM", "sqrt(x)"), .lists = 1 << 1},
    {"ReduceSumSquare", FLOATS, plan_reduction, REDUCE("x * x", "SUM", "x"), .lists = 1 << 1},
    {"GlobalAveragePool", FLOATS, plan_global_pooling, MEAN},
    {"GlobalMaxPool", FLOATS, plan_global_pooling, MAXIMUM},
    {"Softmax", FLOATS, plan_softmax, "#define LOGARITHM 0\n"},
    {"LogSoftmax", FLOATS, plan_softmax, "#define LOGARITHM 1\n"},
    {"LayerNormalization", FLOATS, plan_layer_normalization, CENTERED, .fits = computes_in_float},
    {"RMSNormalization", FLOATS, plan_layer_normalization, "#define CENTERED 0\n",
     .fits = computes_in_float},
    {"InstanceNormalization", FLOATS, plan_group_normalization, CENTERED},
    {"GroupNormalization", FLOATS, plan_group_normalization, CENTERED, .since = 21,
     .fits = computes_in_float},
    {0},
};
