// Rotary position embedding: ONNX's, com.microsoft's, and the private one for what is spelled out.
#include "gpu/operators/rotary.h"

_Static_assert(sizeof(RotaryHalves) <= sizeof((Arguments){0}.of.own), "the arguments fit");

Rotation describe_rotation(Planner *planner, const gimbal_tensor *cosines,
                           const gimbal_tensor *positions, bool interleaved) {
  const Rotation rotation = {.pairs = (int)cosines->shape[cosines->rank - 1],
                             .interleaved = interleaved,
                             .table_rows = size_between(cosines, 0, cosines->rank - 1),
                             .position_size = positions ? (int)element_size(positions->type) : 0,
                             .position_count = positions ? element_count(positions) : 0};
  if (!rotation.table_rows) refuse(planner, GIMBAL_UNSUPPORTED, "the tables have no rows");
  return rotation;
}

void check_positions(Planner *planner, Launch *launch, const Rotation *rotation) {
  attach_check(planner, launch, ROTATE_CHECK,
               (Check){"position", "is out of range: expected 0 to", rotation->table_rows - 1});
}

static void plan_rotary(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *input = step->inputs[0], *const *tables =
                                                    step->inputs + (op->domain ? 2 : 1);
  const gimbal_tensor *positions = optional_input(step, op->domain ? 1 : 3);
  const size_t row_axis = input->rank - 2;
  Rotary job = {describe_rotation(planner, tables[0], positions,
                                  integer_attribute(step->node, "interleaved", 0)),
                .entry_stride = axis_stride(input, 0),
                .row_stride = axis_stride(input, row_axis),
                .rows = (int)input->shape[row_axis],
                .columns = axis_stride(input, row_axis),
                .is_consecutive = positions && positions->rank < 2};
  // Without a number of heads, the tables span one.
  const int heads = (int)integer_attribute(step->node, "num_heads", 0);
  if (input->rank == 3) job.columns = heads ? job.columns / heads : 2 * job.rotation.pairs;
  Launch launch = launch_over(element_count(input));
  *OWN_ARGUMENTS(Rotary, launch.arguments) = job;
  attach(planner, &launch, SOURCE, input);
  attach(planner, &launch, TARGET, step->outputs[0]);
  attach(planner, &launch, ROTATE_COSINES, tables[0]);
  attach(planner, &launch, ROTATE_SINES, tables[1]);
  attach(planner, &launch, ROTATE_POSITIONS, positions);
  if (positions) check_positions(planner, &launch, &job.rotation);
  emit(planner, &launch, with_positions(rotary_source));
}

static void plan_rotate_halves(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *input = step->inputs[0], *output = step->outputs[0];
  const List order = find_list(step, "perm", 0);
  Axis axes[MOST_AXES];
  for (size_t axis = 0; axis < output->rank; axis++) {
    int own = (int)(axis + input->rank) - (int)output->rank;
    if (own >= 0) own = (int)list_item(order, own, own);
    const bool repeats = own < 0 || input->shape[own] == 1;
    axes[axis] = (Axis){output->shape[axis], repeats ? 0 : axis_stride(input, own)};
  }
  Launch launch = launch_over(element_count(output));
  *OWN_ARGUMENTS(RotaryHalves, launch.arguments) = (RotaryHalves){
      layout_of(axes, output->rank), broadcast_layout(step->inputs[1], output),
      broadcast_layout(step->inputs[2], output), (int)output->shape[output->rank - 1]};
  for (int i = 0; i < 3; i++)
    attach(planner, &launch, SOURCE + i, step->inputs[i]);
  attach(planner, &launch, TARGET, output);
  emit(planner, &launch,
       (KernelSource){"", NULL, rotate_halves_source, attention_arguments_source});
}

const Operator rotary_operators[] = {
    {"RotaryEmbedding", FLOATS | INTEGERS, plan_rotary},
    {"RotaryEmbedding", FLOATS | INTEGERS, plan_rotary, .domain = "com.microsoft"},
    {"RotateHalves", FLOATS, plan_rotate_halves, .domain = "gimbal"},
    {0},
};
