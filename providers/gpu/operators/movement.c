// Operators that only move elements: each is a pair of layouts.
#include <stdio.h>

#include "gpu/operators/operators.h"

static const int64_t zero_bits;
static const gimbal_tensor zero = {GIMBAL_INT64, .bytes = sizeof zero_bits,
                                   .place = GIMBAL_IN_SCHEDULE, .elements = &zero_bits};

static const char *define_element(gimbal_type type) {
  switch (element_size(type)) {
  case 1: return "typedef char Element;\n";
  case 2: return "typedef short Element;\n";
  case 4: return "typedef int Element;\n";
  default: return "typedef long Element;\n";
  }
}

KernelSource move_kernel(gimbal_type type) {
  return (KernelSource){define_element(type), NULL, move_source};
}

void emit_move(Planner *planner, const gimbal_tensor *source, const gimbal_tensor *target,
               int64_t count, Move move) {
  Launch launch = launch_over(count);
  launch.arguments.of.move = move;
  attach(planner, &launch, SOURCE, source);
  attach(planner, &launch, TARGET, target);
  emit(planner, &launch, move_kernel(target->type));
}

static void emit_read(Planner *planner, const gimbal_step *step, Layout layout) {
  emit_move(planner, step->inputs[0], step->outputs[0], element_count(step->outputs[0]),
            (Move){layout, DENSE});
}

// The axes of a block of the shape of `part` within `whole`.
static void block_axes(const gimbal_tensor *part, const gimbal_tensor *whole, Axis *axes) {
  for (size_t axis = 0; axis < part->rank; axis++)
    axes[axis] = (Axis){part->shape[axis], axis_stride(whole, axis)};
}

static Layout layout_from(const Axis *axes, size_t count, int64_t base) {
  Layout layout = layout_of(axes, count);
  layout.base = (int)base;
  return layout;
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
  Axis axes[MOST_AXES];
  for (int axis = 0; axis < (int)input->rank; axis++) {
    const int from = from_front(list_item(order, axis, -1 - axis), input->rank);
    axes[axis] = (Axis){input->shape[from], axis_stride(input, from)};
  }
  emit_read(planner, step, layout_of(axes, input->rank));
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
  Axis axes[MOST_AXES];
  block_axes(step->outputs[0], input, axes);
  int64_t base = 0;
  for (int i = 0; i < starts.count; i++) {
    const int axis = from_front(list_item(sliced, i, i), input->rank);
    const int64_t start = list_item(starts, i, 0), size = input->shape[axis];
    base += clamp(start < 0 ? start + size : start, 0, size - 1) * axes[axis].stride;
    if (axes[axis].size > 1) axes[axis].stride *= list_item(strides, i, 1);
  }
  emit_read(planner, step, layout_from(axes, input->rank, base));
}

// Where `part` lies in `whole`, from `*start` on along the axis. Moves the start past it.
static Layout next_block(const gimbal_tensor *part, const gimbal_tensor *whole, int axis,
                         int64_t *start) {
  Axis axes[MOST_AXES];
  block_axes(part, whole, axes);
  const Layout layout = layout_from(axes, whole->rank, *start * axis_stride(whole, axis));
  *start += part->shape[axis];
  return layout;
}

static void plan_concat(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *output = step->outputs[0];
  const int axis = from_front(integer_attribute(step->node, "axis", 1), output->rank);
  int64_t start = 0;
  for (size_t i = 0; i < step->node->input_count; i++) {
    const gimbal_tensor *input = step->inputs[i];
    if (input && input->bytes)
      emit_move(planner, input, output, element_count(input),
                (Move){DENSE, next_block(input, output, axis, &start)});
  }
}

static bool has_every_output(const gimbal_node *node) {
  for (size_t i = 0; i < node->output_count; i++)
    if (!node->outputs[i]) return false;
  return true;
}

static void plan_split(Planner *planner, const gimbal_step *step, const Operator *op) {
  const int axis = axis_attribute(step, 0);
  int64_t start = 0;
  for (size_t i = 0; i < step->node->output_count; i++)
    emit_move(planner, step->inputs[0], step->outputs[i], element_count(step->outputs[i]),
              (Move){next_block(step->outputs[i], step->inputs[0], axis, &start), DENSE});
}

static bool pads_with_constant(const gimbal_node *node) {
  return string_attribute_is(node, "mode", "constant", true);
}

// Fills the output, and then copies what negative pads leave of the input.
static void plan_pad(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *input = step->inputs[0], *output = step->outputs[0],
                      *fill = optional_input(step, 2);
  emit_move(planner, fill && fill->bytes ? fill : &zero, output, element_count(output),
            (Move){.target = DENSE});

  const List pads = find_list(step, NULL, 1), padded = find_list(step, NULL, 3);
  int64_t before[MOST_AXES] = {0}, source = 0, target = 0, count = 1;
  for (int i = 0; i < pads.count / 2; i++)
    before[from_front(list_item(padded, i, i), input->rank)] =
        clamp(list_item(pads, i, 0), -MOST_ELEMENTS, MOST_ELEMENTS);
  Axis from[MOST_AXES], to[MOST_AXES];
  for (size_t axis = 0; axis < input->rank; axis++) {
    const int64_t begin = clamp(before[axis], 0, output->shape[axis]);
    const int64_t size = clamp(before[axis] + input->shape[axis], 0, output->shape[axis]) - begin;
    if (!size) return;
    from[axis] = (Axis){size, axis_stride(input, axis)};
    to[axis] = (Axis){size, axis_stride(output, axis)};
    source += (begin - before[axis]) * from[axis].stride;
    target += begin * to[axis].stride;
    count *= size;
  }
  emit_move(planner, input, output, count,
            (Move){layout_from(from, input->rank, source), layout_from(to, input->rank, target)});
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
  char definitions[64];
  snprintf(definitions, sizeof definitions, "%stypedef %s Index;\n", define_element(data->type),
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
  Axis axes[MOST_AXES];
  block_axes(indices, data, axes);
  axes[picked].stride = 0;
  emit_gather(planner, step, layout_of(axes, data->rank), DENSE);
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
