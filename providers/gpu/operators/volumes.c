// Convolutions and poolings with three spatial axes.
#include "gpu/operators/operators.h"

#include "gpu/kernels/volume_arguments.h"

static void plan_convolution(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *input = step->inputs[0], *weights = step->inputs[1];
  Launch launch = {.arguments.of.product = convolution_product(step)};
  OWN_ARGUMENTS(VolumeProduct, launch.arguments)->deep =
      read_window(planner, step, 0, weights->shape[2]);
  launch.arguments.down = read_window(planner, step, 1, weights->shape[3]);
  launch.arguments.across = read_window(planner, step, 2, weights->shape[4]);
  attach(planner, &launch, SOURCE, weights);
  attach(planner, &launch, SECOND, input);
  attach(planner, &launch, THIRD, optional_input(step, 2));
  KernelSource source = choose_tiles(planner, &launch, volume_source);
  source.declarations = volume_arguments_source;
  emit_with_chain(planner, &launch, source);
}

// Each plane is pooled by itself, and then the planes with each other.
static void plan_pooling(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *input = step->inputs[0], *output = step->outputs[0];
  const List taps = find_list(step, "kernel_shape", 0);
  const KernelSource source = {op->text, NULL, planes_source};
  const int pixels = axis_stride(output, 2);
  const gimbal_tensor planes =
      add_temporary(planner, GIMBAL_FLOAT, (int64_t)size_between(input, 0, 3) * pixels);
  Launch first = launch_over(element_count(&planes)), second = launch_over(element_count(output));
  first.arguments.of.planes = second.arguments.of.planes =
      (Planes){.multiplier = 1,
               .counts_padding = integer_attribute(step->node, "count_include_pad", 0) != 0};
  first.arguments.down = read_window(planner, step, 1, list_item(taps, 1, 1));
  first.arguments.across = read_window(planner, step, 2, list_item(taps, 2, 1));
  attach(planner, &first, SOURCE, input);
  emit_into(planner, &first, source, &planes);
  second.arguments.down = read_window(planner, step, 0, list_item(taps, 0, 1));
  second.arguments.across = (Window){pixels, pixels, 1, 1, 1};
  attach(planner, &second, SOURCE, &planes);
  emit_with_chain(planner, &second, source);
}

static bool has_volumes(const gimbal_node *node) {
  return node->inputs[0]->rank == 5 && (node->output_count < 2 || !node->outputs[1]);
}

const Operator volume_operators[] = {
    {"Conv", FLOATS, plan_convolution, .fits = has_volumes},
    {"MaxPool", FLOATS, plan_pooling, "#define MAXIMUM\n", .fits = has_volumes},
    {"AveragePool", FLOATS, plan_pooling, "#define AVERAGE\n", .fits = has_volumes},
    {0},
};
