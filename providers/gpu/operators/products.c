// Products of matrices, convolutions, and the poolings that share their windows.
#include <stdio.h>

#include "gpu/operators/operators.h"

static int count_tiles(const Product *product, int side) {
  return product->batches * ((product->rows + side - 1) / side) *
         ((product->columns + side - 1) / side);
}

// Smaller tiles, where the large ones are too few to keep the device busy.
KernelSource choose_tiles(const Planner *planner, Launch *launch, const char *right_side) {
  const Product *product = &launch->arguments.of.product;
  const bool is_small = count_tiles(product, 64) < planner->device->traits.units;
  launch->groups = count_tiles(product, is_small ? 32 : 64);
  launch->threads = THREADS;
  launch->shares_memory = true;
  return (KernelSource){is_small ? "#define SPAN 2\n" : "#define SPAN 4\n", right_side,
                        tile_source};
}

static void emit_tiles(Planner *planner, Launch *launch, const char *right_side) {
  emit_with_chain(planner, launch, choose_tiles(planner, launch, right_side));
}

void attach_factors(Planner *planner, Launch *launch, const Multiplication *multiplication) {
  const gimbal_tensor *left = multiplication->left, *right = multiplication->right;
  attach(planner, launch, SOURCE, left);
  attach(planner, launch, SECOND, right);
  const Product *product = &multiplication->product;
  launch->arguments.offsets[SOURCE] += product->left_batches.base * (long)element_size(left->type);
  launch->arguments.offsets[SECOND] +=
      product->right_batches.base * (long)element_size(right->type);
}

void emit_product(Planner *planner, const Multiplication *multiplication) {
  const Vendor *vendor = planner->settings->vendor;
  if (planner->has_failed || !multiplication->output->bytes ||
      (vendor->plan_product && vendor->plan_product(planner, multiplication)))
    return;
  Launch launch = {.arguments.of.product = multiplication->product};
  attach(planner, &launch, SOURCE, multiplication->left);
  attach(planner, &launch, SECOND, multiplication->right);
  attach(planner, &launch, THIRD, multiplication->bias);
  emit_into(planner, &launch, choose_tiles(planner, &launch, matrix_source),
            multiplication->output);
}

static void multiply_inputs(Planner *planner, const gimbal_step *step, Product product,
                            const gimbal_tensor *bias) {
  emit_product(planner, &(Multiplication){step->inputs[0], step->inputs[1], bias, step->outputs[0],
                                          product});
}

static void plan_gemm(Planner *planner, const gimbal_step *step, const Operator *op) {
  const bool flips_left = integer_attribute(step->node, "transA", 0);
  const bool flips_right = integer_attribute(step->node, "transB", 0);
  const int rows = (int)step->outputs[0]->shape[0], columns = (int)step->outputs[0]->shape[1];
  const int depth = (int)step->inputs[0]->shape[!flips_left];
  const float beta = real_attribute(step->node, (RealAttribute){"beta", 1});
  const gimbal_tensor *bias = beta != 0 ? optional_input(step, 2) : NULL;
  const int bias_columns = bias && bias->rank ? (int)bias->shape[bias->rank - 1] : 1;
  multiply_inputs(
      planner, step,
      (Product){rows, columns, depth, 1, .left_row = flips_left ? 1 : depth,
                .left_depth = flips_left ? rows : 1, .right_depth = flips_right ? 1 : columns,
                .right_column = flips_right ? depth : 1,
                .bias_row = bias && element_count(bias) > bias_columns ? bias_columns : 0,
                .bias_column = bias_columns > 1,
                .alpha = real_attribute(step->node, (RealAttribute){"alpha", 1}),
                .beta = bias ? beta : 0},
      bias);
}

// The batch axes of an operand of MatMul, as a tensor.
static gimbal_tensor batch_of(const gimbal_tensor *operand) {
  return (gimbal_tensor){.rank = operand->rank > 2 ? operand->rank - 2 : 0,
                         .shape = operand->shape};
}

static Layout batch_layout(const gimbal_tensor *own, const gimbal_tensor *all, int matrix_size) {
  Layout layout = broadcast_layout(own, all);
  layout.is_dense = false;
  for (int i = 0; i < layout.term_count; i++)
    layout.terms[i].stride *= matrix_size;
  return layout;
}

// Hopper's TF32 instructions want both matrices dense along the depth. The answer does not depend
// on the run's shapes, so the original is not kept.
static bool wants_transposed(const Planner *planner, const gimbal_step *step) {
  const gimbal_operand *right = step->node->inputs[1];
  return planner->settings->is_fast && planner->settings->allows_tf32 && right->is_weight &&
         right->type == GIMBAL_FLOAT && right->rank == 2 &&
         planner->weights->readers[right->index] == 1;
}

void plan_matmul(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *left = step->inputs[0], *right = step->inputs[1];
  const gimbal_tensor lefts = batch_of(left), rights = batch_of(right);
  const gimbal_tensor all = {.rank = lefts.rank > rights.rank ? lefts.rank : rights.rank,
                             .shape = step->outputs[0]->shape};
  const bool flips_left = left->rank > 1 && integer_attribute(step->node, "transA", 0);
  const bool flips_right = right->rank > 1 && integer_attribute(step->node, "transB", 0);
  const int rows = left->rank > 1 ? (int)left->shape[left->rank - 2 + flips_left] : 1;
  const int columns = right->rank > 1 ? (int)right->shape[right->rank - 1 - flips_right] : 1;
  const int depth = (int)left->shape[left->rank - 1 - flips_left], batches = element_count(&all);
  Product product = {.rows = rows * batches,
                     .columns = columns,
                     .depth = depth,
                     .batches = 1,
                     .left_row = flips_left ? 1 : depth,
                     .left_depth = flips_left ? rows : 1,
                     .right_depth = flips_right ? 1 : columns,
                     .right_column = flips_right ? depth : 1,
                     .alpha = real_attribute(step->node, (RealAttribute){"alpha", 1})};
  // With one matrix on the right, those on the left are one tall one.
  if (element_count(&rights) > 1 || flips_left) {
    product.rows = rows;
    product.batches = batches;
    product.left_batches = batch_layout(&lefts, &all, rows * depth);
    product.right_batches = batch_layout(&rights, &all, depth * columns);
  }
  if (flips_right || !wants_transposed(planner, step)) {
    multiply_inputs(planner, step, product, NULL);
    return;
  }
  const Layout by_columns = layout_of((Axis[]){{columns, 1}, {depth, columns}}, 2);
  const gimbal_tensor transposed = rearrange(planner, right, (Move){by_columns, DENSE});
  if (!planner->has_failed) weights_drop_original(planner->weights, right->index);
  product.right_depth = 1;
  product.right_column = depth;
  emit_product(planner, &(Multiplication){left, &transposed, NULL, step->outputs[0], product});
}

Window read_window(Planner *planner, const gimbal_step *step, int axis, int64_t taps) {
  const gimbal_node *node = step->node;
  const int64_t input = step->inputs[0]->shape[2 + axis],
                output = step->outputs[0]->shape[2 + axis];
  const int64_t stride = list_item(find_list(step, "strides", 0), axis, 1);
  const int64_t dilation = list_item(find_list(step, "dilations", 0), axis, 1);
  const List pads = find_list(step, "pads", 0);
  int64_t before = list_item(pads, axis, 0), after = list_item(pads, pads.count / 2 + axis, 0);
  const double reach =
      (double)(output - 1) * (double)stride + (double)(taps - 1) * (double)dilation;
  if (reach + (double)input + (double)before + (double)after + (double)dilation > MOST_ELEMENTS) {
    refuse(planner, GIMBAL_UNSUPPORTED, "a window on a GPU must reach less than 2^30 elements");
    return (Window){0};
  }
  const bool is_upper = string_attribute_is(node, "auto_pad", "SAME_UPPER", false);
  if (is_upper || string_attribute_is(node, "auto_pad", "SAME_LOWER", false)) {
    const int64_t total = (int64_t)reach < input ? 0 : (int64_t)reach + 1 - input;
    before = (total + !is_upper) / 2;
    after = total - before;
  } else if (string_attribute_is(node, "auto_pad", "VALID", false)) {
    before = after = 0;
  }
  return (Window){(int)input,    (int)output, (int)taps, (int)stride,
                  (int)dilation, (int)before, (int)after};
}

// A launch over the output, in which a line counts as a plane of one row.
static Launch launch_windows(Planner *planner, const gimbal_step *step, List taps) {
  Launch launch = launch_over(element_count(step->outputs[0]));
  const int last = taps.count - 1;
  launch.arguments.down =
      last ? read_window(planner, step, 0, list_item(taps, 0, 1)) : (Window){1, 1, 1, 1, 1};
  launch.arguments.across = read_window(planner, step, last, list_item(taps, last, 1));
  return launch;
}

// A launch of planes.cl, which keeps an input's channels last.
static void emit_planes(Planner *planner, const gimbal_step *step, Launch *launch, const char *kind,
                        const gimbal_tensor *weights) {
  const gimbal_tensor *input = step->inputs[0], *output = step->outputs[0];
  const Order order = find_order(planner, planner->step, input);
  if (!order.channels || !is_same_order(order, channels_last(input)) ||
      output->shape[1] != order.channels || !planner_value(planner, planner->step, output)) {
    attach(planner, launch, SOURCE, input);
    attach(planner, launch, SECOND, weights);
    emit_with_chain(planner, launch, (KernelSource){kind, NULL, planes_source});
    return;
  }
  launch->arguments.of.planes.channels = order.channels;
  attach_in(planner, launch, SOURCE, input, order);
  if (weights)
    attach_in(planner, launch, SECOND, weights, (Order){order.channels, axis_stride(weights, 0)});
  char definitions[64];
  snprintf(definitions, sizeof definitions, "%s#define CHANNELS_LAST\n", kind);
  emit_with_chain_in(planner, launch, (KernelSource){definitions, NULL, planes_source},
                     channels_last(output));
}

Product convolution_product(const gimbal_step *step) {
  const gimbal_tensor *input = step->inputs[0], *weights = step->inputs[1];
  const int groups = (int)integer_attribute(step->node, "group", 1);
  const int channels = (int)weights->shape[0], rows = channels / groups;
  const int depth = axis_stride(weights, 0);
  return (Product){.rows = rows,
                   .columns = element_count(step->outputs[0]) / channels,
                   .depth = depth,
                   .batches = groups,
                   .left_batches = layout_of(&(Axis){groups, (int64_t)rows * depth}, 1),
                   .right_batches = layout_of(
                       &(Axis){input->shape[0] * groups, axis_stride(input, 0) / groups}, 1),
                   .left_row = depth,
                   .left_depth = 1,
                   .bias_batch = rows,
                   .bias_row = 1,
                   .alpha = 1,
                   .beta = 1};
}

static void plan_convolution(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *input = step->inputs[0], *weights = step->inputs[1];
  const int groups = (int)integer_attribute(step->node, "group", 1);
  const int channels = (int)weights->shape[0], rows = channels / groups;
  Launch launch = launch_windows(planner, step, (List){(int)weights->rank - 2, weights->shape + 2});
  const Vendor *vendor = planner->settings->vendor;
  const Window windows[] = {launch.arguments.down, launch.arguments.across};
  if (planner->has_failed || (vendor->plan_convolution && input->bytes &&
                              vendor->plan_convolution(planner, step, windows)))
    return;
  attach(planner, &launch, THIRD, optional_input(step, 2));
  if (groups > 1 && weights->shape[1] == 1) {
    launch.arguments.of.planes = (Planes){channels, rows};
    emit_planes(planner, step, &launch, "#define DEPTHWISE\n", weights);
    return;
  }
  attach(planner, &launch, SOURCE, weights);
  attach(planner, &launch, SECOND, input);
  launch.arguments.of.product = convolution_product(step);
  emit_tiles(planner, &launch, patches_source);
}

static void plan_pooling(Planner *planner, const gimbal_step *step, const Operator *op) {
  Launch launch = launch_windows(planner, step, find_list(step, "kernel_shape", 0));
  launch.arguments.of.planes =
      (Planes){.multiplier = 1,
               .counts_padding = integer_attribute(step->node, "count_include_pad", 0) != 0};
  emit_planes(planner, step, &launch, op->text, NULL);
}

static bool has_matrix(const gimbal_node *node) { return node->inputs[0]->rank == 2; }

static bool has_lines_or_planes(const gimbal_node *node) {
  return node->inputs[0]->rank == 3 || node->inputs[0]->rank == 4;
}

const Operator product_operators[] = {
    {"MatMul", FLOATS, plan_matmul},
    {"Gemm", FLOATS, plan_gemm, .fits = has_matrix},
    {"Conv", FLOATS, plan_convolution, .fits = has_lines_or_planes},
    {"MaxPool", FLOATS, plan_pooling, "#define MAXIMUM\n", .fits = has_lines_or_planes},
    {"AveragePool", FLOATS, plan_pooling, "#define AVERAGE\n", .fits = has_lines_or_planes},
    {0},
};
