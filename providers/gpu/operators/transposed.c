// ConvTranspose: one product gives what each pixel adds under each tap, and a kernel collects that.
// Unlike a convolution of the spread-out input, this multiplies no zeros.
#include "gpu/operators/operators.h"

#include "gpu/kernels/spread_arguments.h"

enum { SHALLOWEST_PRODUCT = 4 }; // With fewer channels in a group, the kernel multiplies by itself

// Of the spatial axis that is so far from the last.
static Window read_spread(Planner *planner, const gimbal_step *step, int back) {
  const gimbal_node *node = step->node;
  const int axis = (int)step->inputs[0]->rank - 3 - back;
  if (axis < 0) return (Window){1, 1, 1, 1, 1};
  const int64_t input = step->inputs[0]->shape[2 + axis], taps = step->inputs[1]->shape[2 + axis],
                output = step->outputs[0]->shape[2 + axis];
  const int64_t stride = list_item(find_list(step, "strides", 0), axis, 1);
  const int64_t dilation = list_item(find_list(step, "dilations", 0), axis, 1);
  const int64_t full = (input - 1) * stride + (taps - 1) * dilation + 1 +
                       list_item(find_list(step, "output_padding", 0), axis, 0);
  if (full + stride + dilation > MOST_ELEMENTS) {
    refuse(planner, GIMBAL_UNSUPPORTED, "a window on a GPU must reach less than 2^30 elements");
    return (Window){0};
  }
  const bool is_upper = string_attribute_is(node, "auto_pad", "SAME_UPPER", false);
  const bool derives_pads = is_upper || find_list(step, "output_shape", 0).count ||
                            string_attribute_is(node, "auto_pad", "SAME_LOWER", false);
  const int64_t before = derives_pads ? (clamp(full - output, 0, MOST_ELEMENTS) + !is_upper) / 2
                                      : list_item(find_list(step, "pads", 0), axis, 0);
  return (Window){(int)input, (int)output, (int)taps, (int)stride, (int)dilation, (int)before};
}

static gimbal_tensor multiply_pixels(Planner *planner, const gimbal_step *step, Spreading job,
                                     int64_t count) {
  const gimbal_tensor *input = step->inputs[0], *weights = step->inputs[1];
  const gimbal_tensor terms = add_temporary(planner, GIMBAL_FLOAT, count);
  const int rows = axis_stride(weights, 0), pixels = axis_stride(input, 1);
  const int batches = (int)input->shape[0] * job.groups;
  const Axis filters[] = {{input->shape[0], 0}, {job.groups, (int64_t)job.reads * rows}};
  const Product product = {rows,
                           pixels,
                           job.reads,
                           batches,
                           layout_of(filters, 2),
                           layout_of(&(Axis){batches, (int64_t)job.reads * pixels}, 1),
                           .left_row = 1,
                           .left_depth = rows,
                           .right_depth = pixels,
                           .right_column = 1,
                           .alpha = 1};
  emit_product(planner, &(Multiplication){weights, input, NULL, &terms, product});
  return terms;
}

static void plan_transposed(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *input = step->inputs[0], *weights = step->inputs[1];
  const int groups = (int)integer_attribute(step->node, "group", 1);
  Spreading job = {read_spread(planner, step, 2), groups, (int)weights->shape[0] / groups,
                   (int)weights->shape[1]};
  Launch launch = launch_over(element_count(step->outputs[0]));
  launch.arguments.down = read_spread(planner, step, 1);
  launch.arguments.across = read_spread(planner, step, 0);
  const int64_t terms =
      job.reads ? (int64_t)(element_count(input) / job.reads) * axis_stride(weights, 0) : 0;
  job.is_multiplied = job.reads >= SHALLOWEST_PRODUCT && terms <= MOST_ELEMENTS;
  *OWN_ARGUMENTS(Spreading, launch.arguments) = job;
  const gimbal_tensor source =
      job.is_multiplied ? multiply_pixels(planner, step, job, terms) : *input;
  attach(planner, &launch, SOURCE, &source);
  attach(planner, &launch, SECOND, weights);
  attach(planner, &launch, THIRD, optional_input(step, 2));
  emit_with_chain(planner, &launch,
                  (KernelSource){"", NULL, spread_source, spread_arguments_source});
}

static bool has_at_most_volumes(const gimbal_node *node) { return node->inputs[0]->rank <= 5; }

const Operator transposed_operators[] = {
    {"ConvTranspose", FLOATS, plan_transposed, .fits = has_at_most_volumes},
    {0},
};
