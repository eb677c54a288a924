// Further operators that only move elements: by tuples of coordinates, by blocks, or by a diagonal.
#include "gpu/operators/operators.h"

#include "gpu/kernels/index_arguments.h"

static KernelSource index_kernel(const char *body) {
  return (KernelSource){"", elements_source, body, index_arguments_source};
}

static void find_blocks(Planner *planner, const gimbal_step *step, Picking job, int picks,
                        const gimbal_tensor *blocks) {
  Launch launch = launch_over(picks);
  *OWN_ARGUMENTS(Picking, launch.arguments) = job;
  attach(planner, &launch, SOURCE, step->inputs[1]);
  attach(planner, &launch, TARGET, blocks);
  for (int axis = 0; axis < job.tuple_length; axis++)
    attach_check(planner, &launch, EXTRA + axis,
                 (Check){"index", "is out of range for an axis of size", job.extents[axis]});
  emit(planner, &launch, index_kernel(coordinates_source));
}

// GatherND and ScatterND, which has updates as its third input.
static void plan_picks(Planner *planner, const gimbal_step *step, const Operator *op) {
  static const int32_t no_pick = -1;
  const gimbal_tensor *data = step->inputs[0], *tuples = step->inputs[1],
                      *updates = optional_input(step, 2);
  const size_t batch_axes = integer_attribute(step->node, "batch_dims", 0), last = tuples->rank - 1;
  const int length = (int)tuples->shape[last], picks = size_between(tuples, 0, last);
  Picking job = {.index_size = (int)element_size(tuples->type),
                 .tuple_length = length,
                 .picks_per_batch = size_between(tuples, batch_axes, last),
                 .element_size = (int)element_size(data->type),
                 .block_size = size_between(data, batch_axes + length, data->rank),
                 .scatters = updates != NULL};
  for (int axis = 0; axis < length; axis++)
    job.extents[axis] = (int)data->shape[batch_axes + axis];
  if (!data->bytes)
    refuse(planner, GIMBAL_INVALID_ARGUMENT, "every index is out of range for an empty axis");

  const int count = element_count(step->outputs[0]);
  const gimbal_tensor blocks = add_temporary(planner, GIMBAL_INT32, count / job.block_size);
  if (updates)
    emit_move(planner,
              &(gimbal_tensor){GIMBAL_INT32, .bytes = sizeof no_pick, .place = GIMBAL_IN_SCHEDULE,
                               .elements = &no_pick},
              &blocks, count / job.block_size, (Move){.target = DENSE});
  find_blocks(planner, step, job, picks, &blocks);
  Launch launch = launch_over(count);
  *OWN_ARGUMENTS(Picking, launch.arguments) = job;
  attach(planner, &launch, SOURCE, updates ? updates : data);
  attach(planner, &launch, SECOND, &blocks);
  attach(planner, &launch, THIRD, data);
  attach(planner, &launch, TARGET, step->outputs[0]);
  emit(planner, &launch, index_kernel(pick_blocks_source));
}

static bool only_replaces(const gimbal_node *node) {
  return string_attribute_is(node, "reduction", "none", true);
}

// Goes through the larger image in order, and finds each pixel in the deeper one.
static void plan_blocks(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *input = step->inputs[0], *output = step->outputs[0];
  const bool widens = input->shape[1] > output->shape[1];
  const gimbal_tensor *deep = widens ? input : output;
  const int64_t size = integer_attribute(step->node, "blocksize", 1), plane = axis_stride(deep, 1);
  const int64_t channels = deep->shape[1] / (size * size);
  const bool is_channel_first = string_attribute_is(step->node, "mode", "CRD", false);
  const int64_t column = is_channel_first ? plane : channels * plane;
  const Axis axes[] = {{deep->shape[0], axis_stride(deep, 0)},
                       {channels, is_channel_first ? size * size * plane : plane},
                       {deep->shape[2], deep->shape[3]},
                       {size, size * column},
                       {deep->shape[3], 1},
                       {size, column}};
  const Layout pixels = layout_of(axes, COUNT_OF(axes));
  emit_move(planner, input, output, element_count(output),
            widens ? (Move){pixels, DENSE} : (Move){DENSE, pixels});
}

static void plan_triangle(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *input = step->inputs[0];
  const int64_t diagonal = list_item(find_list(step, NULL, 1), 0, 0);
  Launch launch = launch_over(element_count(input));
  *OWN_ARGUMENTS(Triangle, launch.arguments) =
      (Triangle){.rows = (int)input->shape[input->rank - 2],
                 .columns = (int)input->shape[input->rank - 1],
                 .diagonal = (int)clamp(diagonal, -MOST_ELEMENTS, MOST_ELEMENTS),
                 .is_upper = integer_attribute(step->node, "upper", 1) != 0,
                 .element_size = (int)element_size(input->type)};
  attach(planner, &launch, SOURCE, input);
  attach(planner, &launch, TARGET, step->outputs[0]);
  emit(planner, &launch, index_kernel(triangle_source));
}

const Operator indexing_operators[] = {
    {"GatherND", MOVED, plan_picks},
    {"ScatterND", MOVED, plan_picks, .fits = only_replaces},
    {"DepthToSpace", MOVED, plan_blocks},
    {"SpaceToDepth", MOVED, plan_blocks},
    {"Trilu", MOVED, plan_triangle, .lists = 1 << 1},
    {0},
};
