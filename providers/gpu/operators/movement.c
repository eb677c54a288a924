// Operators that only move elements: each is a pair of layouts.
#include <stdio.h>

#include "gpu/operators/operators.h"

static const int64_t zero_bits;
static const gimbal_tensor zero = {GIMBAL_INT64, .bytes = sizeof zero_bits,
                                   .place = GIMBAL_IN_SCHEDULE, .elements = &zero_bits};

static const char *define_element(size_t bytes) {
  switch (bytes) {
  case 1: return "typedef char Element;\n";
  case 2: return "typedef short Element;\n";
  case 4: return "typedef int Element;\n";
  case 8: return "typedef long Element;\n";
  default: return "typedef struct __attribute__((aligned(16))) { int words[4]; } Element;\n";
  }
}

KernelSource move_kernel(gimbal_type type) {
  return (KernelSource){define_element(element_size(type)), NULL, move_source};
}

// The same places, where a bundle counts as one element.
static Layout count_in_bundles(Layout layout, int lanes) {
  layout.base /= lanes;
  if (layout.is_dense) return layout;
  layout.terms[0].size /= lanes;
  for (int i = 1; i < layout.term_count; i++) {
    layout.terms[i].divisor /= lanes;
    layout.terms[i].stride /= lanes;
  }
  return layout;
}

// A thread moves as many neighbors as the layouts allow.
void emit_move(Planner *planner, const gimbal_tensor *source, const gimbal_tensor *target,
               int64_t count, Move move) {
  const size_t bytes = element_size(target->type);
  int lanes = planner->settings->is_basic ? 1 : TENSOR_ALIGNMENT / (int)bytes;
  while (lanes > 1 && (count % lanes || !keeps_bundles(&move.source, lanes) ||
                       !keeps_bundles(&move.target, lanes)))
    lanes /= 2;
  Launch launch = launch_over(count / lanes);
  launch.arguments.of.move =
      (Move){count_in_bundles(move.source, lanes), count_in_bundles(move.target, lanes)};
  attach(planner, &launch, SOURCE, source);
  attach(planner, &launch, TARGET, target);
  emit(planner, &launch, (KernelSource){define_element(lanes * bytes), NULL, move_source});
}

static void emit_read(Planner *planner, const gimbal_step *step, Layout layout) {
  emit_move(planner, step->inputs[0], step->outputs[0], element_count(step->outputs[0]),
            (Move){layout, DENSE});
}

// Some of a tensor's elements: the first, and how the others lie from there.
typedef struct {
  Stored whole;
  int64_t base;
  Axis axes[MOST_AXES];
} Block;

// Of the shape of `part`, at the start of the whole.
static Block first_block(Stored whole, const gimbal_tensor *part) {
  Block block = {whole};
  for (size_t axis = 0; axis < part->rank; axis++)
    block.axes[axis] = (Axis){part->shape[axis], stride_in(&whole.tensor, axis, whole.order)};
  return block;
}

static Block whole_block(Stored whole) { return first_block(whole, &whole.tensor); }

// In the order of the target's memory.
static void emit_block(Planner *planner, Block from, Block to) {
  const gimbal_tensor *target = &to.whole.tensor;
  Move move = {layout_in(from.axes, target, to.whole.order),
               layout_in(to.axes, target, to.whole.order)};
  move.source.base = (int)from.base;
  move.target.base = (int)to.base;
  int64_t count = 1;
  for (size_t axis = 0; axis < target->rank; axis++)
    count *= to.axes[axis].size;
  emit_move(planner, &from.whole.tensor, target, count, move);
}

// An output with the axes of the inputs is channels-last if one of them is.
static Stored store_like_inputs(Planner *planner, const gimbal_step *step,
                                const gimbal_tensor *output) {
  for (size_t i = 0; i < step->node->input_count; i++) {
    const Order order = find_order(planner, planner->step, step->inputs[i]);
    if (order.channels && is_same_order(order, channels_last(step->inputs[i])))
      return store_in(planner, output, channels_last(output));
  }
  return (Stored){*output};
}

// The host makes no step of a view, but a copy is what one would be.
static void plan_view(Planner *planner, const gimbal_step *step, const Operator *op) {
  emit_read(planner, step, DENSE);
}

static void plan_expand(Planner *planner, const gimbal_step *step, const Operator *op) {
  emit_read(planner, step, broadcast_layout(step->inputs[0], step->outputs[0]));
}

static void plan_transpose(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *input = step->inputs[0];
  const List order = find_list(step, "perm", 0);
  Block block = {as_stored(planner, input)};
  for (int axis = 0; axis < (int)input->rank; axis++) {
    const int from = from_front(list_item(order, axis, -1 - axis), input->rank);
    block.axes[axis] = (Axis){input->shape[from], stride_in(input, from, block.whole.order)};
  }
  emit_block(planner, block, whole_block((Stored){*step->outputs[0]}));
}

static void plan_tile(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *input = step->inputs[0];
  Axis axes[2 * MOST_AXES];
  for (size_t axis = 0; axis < input->rank; axis++) {
    axes[2 * axis] = (Axis){step->outputs[0]->shape[axis] / input->shape[axis], 0};
    axes[2 * axis + 1] = (Axis){input->shape[axis], axis_stride(input, axis)};
  }
  emit_read(planner, step, layout_of(axes, 2 * input->rank));
}

static void plan_slice(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *input = step->inputs[0];
  const List starts = find_list(step, "starts", 1), sliced = find_list(step, "axes", 3),
             strides = find_list(step, NULL, 4);
  Block block = first_block(as_stored(planner, input), step->outputs[0]);
  Axis *axes = block.axes;
  for (int i = 0; i < starts.count; i++) {
    const int axis = from_front(list_item(sliced, i, i), input->rank);
    const int64_t start = list_item(starts, i, 0), size = input->shape[axis];
    block.base += clamp(start < 0 ? start + size : start, 0, size - 1) * axes[axis].stride;
    if (axes[axis].size > 1) axes[axis].stride *= list_item(strides, i, 1);
  }
  emit_block(planner, block, whole_block(store_like_inputs(planner, step, step->outputs[0])));
}

// Where `part` lies in `whole`, from `*start` on along the axis. Moves the start past it.
static Block next_block(const gimbal_tensor *part, Stored whole, int axis, int64_t *start) {
  Block block = first_block(whole, part);
  block.base = *start * block.axes[axis].stride;
  *start += part->shape[axis];
  return block;
}

static void plan_concat(Planner *planner, const gimbal_step *step, const Operator *op) {
  const Stored output = store_like_inputs(planner, step, step->outputs[0]);
  const int axis = from_front(integer_attribute(step->node, "axis", 1), output.tensor.rank);
  int64_t start = 0;
  for (size_t i = 0; i < step->node->input_count; i++) {
    const gimbal_tensor *input = step->inputs[i];
    if (input && input->bytes)
      emit_block(planner, whole_block(as_stored(planner, input)),
                 next_block(input, output, axis, &start));
  }
}

static bool has_every_output(const gimbal_node *node) {
  for (size_t i = 0; i < node->output_count; i++)
    if (!node->outputs[i]) return false;
  return true;
}

static void plan_split(Planner *planner, const gimbal_step *step, const Operator *op) {
  const int axis = axis_attribute(step, 0);
  const Stored input = as_stored(planner, step->inputs[0]);
  int64_t start = 0;
  for (size_t i = 0; i < step->node->output_count; i++)
    emit_block(planner, next_block(step->outputs[i], input, axis, &start),
               whole_block(store_like_inputs(planner, step, step->outputs[i])));
}

static bool pads_with_constant(const gimbal_node *node) {
  return string_attribute_is(node, "mode", "constant", true);
}

// Fills the output, and then copies what negative pads leave of the input.
static void plan_pad(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *input = step->inputs[0], *output = step->outputs[0],
                      *fill = optional_input(step, 2);
  Block to = whole_block(store_like_inputs(planner, step, output));
  emit_move(planner, fill && fill->bytes ? fill : &zero, &to.whole.tensor, element_count(output),
            (Move){.target = DENSE});

  const List pads = find_list(step, NULL, 1), padded = find_list(step, NULL, 3);
  int64_t before[MOST_AXES] = {0};
  for (int i = 0; i < pads.count / 2; i++)
    before[from_front(list_item(padded, i, i), input->rank)] =
        clamp(list_item(pads, i, 0), -MOST_ELEMENTS, MOST_ELEMENTS);
  Block from = whole_block(as_stored(planner, input));
  for (size_t axis = 0; axis < input->rank; axis++) {
    const int64_t begin = clamp(before[axis], 0, output->shape[axis]);
    const int64_t size = clamp(before[axis] + input->shape[axis], 0, output->shape[axis]) - begin;
    if (!size) return;
    from.axes[axis].size = to.axes[axis].size = size;
    from.base += (begin - before[axis]) * from.axes[axis].stride;
    to.base += begin * to.axes[axis].stride;
  }
  emit_block(planner, from, to);
}

static void emit_gather(Planner *planner, const gimbal_step *step, Layout source, Layout indices) {
  const gimbal_tensor *data = step->inputs[0];
  const int axis = axis_attribute(step, 0);
  if (!data->bytes)
    refuse(planner, GIMBAL_INVALID_ARGUMENT, "every index is out of range for an empty axis");
  Launch launch = launch_over(element_count(step->outputs[0]));
  launch.arguments.of.gather =
      (Gather){(int)data->shape[axis], axis_stride(data, axis), source, indices};
  attach(planner, &launch, SOURCE, data);
  attach(planner, &launch, SECOND, step->inputs[1]);
  attach_check(planner, &launch, THIRD,
               (Check){"index", "is out of range for an axis of size", (int)data->shape[axis]});
  attach(planner, &launch, TARGET, step->outputs[0]);
  char definitions[128];
  snprintf(definitions, sizeof definitions, "%stypedef %s Index;\n",
           define_element(element_size(data->type)),
           step->inputs[1]->type == GIMBAL_INT32 ? "int" : "long");
  emit(planner, &launch, (KernelSource){definitions, NULL, gather_source});
}

static void plan_gather(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *data = step->inputs[0];
  const int axis = axis_attribute(step, 0), picks = element_count(step->inputs[1]);
  const int outer = size_between(data, 0, axis), inner = axis_stride(data, axis);
  emit_gather(planner, step,
              layout_of((Axis[]){{outer, data->shape[axis] * inner}, {picks, 0}, {inner, 1}}, 3),
              layout_of((Axis[]){{outer, 0}, {picks, 1}, {inner, 0}}, 3));
}

static void plan_gather_elements(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *data = step->inputs[0], *indices = step->inputs[1];
  const size_t picked = axis_attribute(step, 0);
  for (size_t axis = 0; axis < data->rank; axis++)
    if (axis != picked && indices->shape[axis] > data->shape[axis])
      refuse(planner, GIMBAL_INVALID_ARGUMENT, "the indices have a longer axis than the data");
  Block block = first_block((Stored){*data}, indices);
  block.axes[picked].stride = 0;
  emit_gather(planner, step, layout_of(block.axes, data->rank), DENSE);
}

const Operator movement_operators[] = {
    {"Identity", MOVED, plan_view},
    {"Flatten", MOVED, plan_view},
    {"Reshape", MOVED, plan_view, .lists = 1 << 1},
    {"Squeeze", MOVED, plan_view, .lists = 1 << 1},
    {"Unsqueeze", MOVED, plan_view, .lists = 1 << 1},
    {"Expand", MOVED, plan_expand, .lists = 1 << 1},
    {"Transpose", MOVED, plan_transpose},
    {"Tile", MOVED, plan_tile, .since = 6, .lists = 1 << 1},
    {"Slice", MOVED, plan_slice, .lists = 1 << 1 | 1 << 2 | 1 << 3 | 1 << 4},
    {"Concat", MOVED, plan_concat},
    {"Split", MOVED, plan_split, .since = 2, .lists = 1 << 1, .fits = has_every_output},
    {"Pad", MOVED, plan_pad, .since = 11, .lists = 1 << 1 | 1 << 3, .fits = pads_with_constant},
    {"Gather", MOVED, plan_gather},
    {"GatherElements", MOVED, plan_gather_elements},
    {0},
};
