// Convolutions by cuDNN, channels-last.
//
// Its ready-made engines compute Relu(convolution + residual + bias), in that order, where the Relu
// and the residual may be left out. Anything else would be compiled for each shape, so it is left
// to our own elementwise kernels.
#include <string.h>

#include "gpu/cuda/cudnn.h"
#include "gpu/operators/operators.h"

enum { FILTER = SECOND, BIAS = THIRD, RESIDUAL = EXTRA };

static Descriptor describe_slot(Graph *graph, const Problem *problem, int slot) {
  return describe_tensor(graph, slot, problem->type, problem->extents[slot]);
}

static Descriptor describe_result(Graph *graph, const Problem *problem, bool is_last) {
  return is_last ? describe_slot(graph, problem, TARGET)
                 : describe_tensor(graph, VIRTUAL, GIMBAL_FLOAT, problem->extents[TARGET]);
}

static Descriptor describe_windows(Graph *graph, const Window windows[2]) {
#define BOTH(name, member)                                                                         \
  ATTRIBUTE(CONVOLUTION_##name, INT64, 2, ((int64_t[]){windows[0].member, windows[1].member}))
  return DESCRIBE(graph, CONVOLUTION, IN_FLOAT(CONVOLUTION_COMP_TYPE),
                  CHOICE(CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, VENDOR_CUDNN_CROSS_CORRELATION),
                  ATTRIBUTE(CONVOLUTION_SPATIAL_DIMS, INT64, 1, &(int64_t){2}),
                  BOTH(PRE_PADDINGS, before), BOTH(POST_PADDINGS, after), BOTH(DILATIONS, dilation),
                  BOTH(FILTER_STRIDES, stride));
#undef BOTH
}

static void describe_convolution(Graph *graph, const Problem *problem) {
  const bool has_bias = problem->extents[BIAS].sizes[0];
  Descriptor input = describe_slot(graph, problem, SOURCE);
  Descriptor filter = describe_slot(graph, problem, FILTER);
  Descriptor windows = describe_windows(graph, problem->windows);
  Descriptor result = describe_result(graph, problem, !has_bias);
  add_operation(graph,
                DESCRIBE(graph, OPERATION_CONVOLUTION_FORWARD,
                         PART(OPERATION_CONVOLUTION_FORWARD_X, input),
                         PART(OPERATION_CONVOLUTION_FORWARD_W, filter),
                         PART(OPERATION_CONVOLUTION_FORWARD_Y, result),
                         PART(OPERATION_CONVOLUTION_FORWARD_CONV_DESC, windows),
                         ATTRIBUTE(OPERATION_CONVOLUTION_FORWARD_ALPHA, FLOAT, 1, &(float){1}),
                         ATTRIBUTE(OPERATION_CONVOLUTION_FORWARD_BETA, FLOAT, 1, &(float){0})));
  const int addends[] = {RESIDUAL, BIAS};
  for (size_t i = 0; i < COUNT_OF(addends); i++) {
    if (!problem->extents[addends[i]].sizes[0]) continue;
    Descriptor addend = describe_slot(graph, problem, addends[i]);
    result =
        add_pointwise(graph, VENDOR_CUDNN_POINTWISE_ADD, result, addend,
                      describe_result(graph, problem, addends[i] == BIAS && !problem->rectifies));
  }
  if (problem->rectifies)
    add_pointwise(graph, VENDOR_CUDNN_POINTWISE_RELU_FWD, result, NULL,
                  describe_result(graph, problem, true));
}

static Extent channels_last_extent(int64_t images, int64_t channels, int64_t rows,
                                   int64_t columns) {
  return (Extent){{images, channels, rows, columns},
                  {rows * columns * channels, 1, columns * channels, channels}};
}

// Most engines want the same padding on both sides, and a stride may skip what comes after.
static Window even_out(Window window) {
  const int room = window.input + 2 * window.before - (window.taps - 1) * window.dilation - 1;
  if (room >= 0 && room / window.stride + 1 == window.output) window.after = window.before;
  return window;
}

static Problem plain_problem(const gimbal_step *step, const Window windows[2]) {
  const int64_t *input = step->inputs[0]->shape, *filter = step->inputs[1]->shape;
  const Window down = windows[0], across = windows[1];
  return (Problem){
      .describe = describe_convolution,
      .extents = {[SOURCE] = channels_last_extent(input[0], input[1], down.input, across.input),
                  [FILTER] = channels_last_extent(filter[0], filter[1], down.taps, across.taps),
                  [TARGET] = channels_last_extent(input[0], filter[0], down.output, across.output)},
      .windows = {even_out(down), even_out(across)},
      .type = step->inputs[0]->type};
}

// What a plan takes in besides the convolution.
typedef struct {
  const gimbal_tensor *bias, *residual;
  bool rectifies;
  int end; // The last step
} Epilogue;

// The step after this one, if it is that operator and the only reader of this one's output, and has
// as many elements. `*index` is the input that it is.
static const gimbal_step *find_follower(const Planner *planner, int step, const char *name,
                                        size_t *index) {
  const gimbal_step *own = &planner->schedule->steps[step], *next = own + 1;
  const Value *value = planner_value(planner, step, own->outputs[0]);
  if (!value || value->last_step != step + 1 || step + 1 == (int)planner->schedule->step_count ||
      strcmp(next->node->op_type, name) != 0 || *next->node->domain ||
      element_count(next->outputs[0]) != element_count(value->tensor))
    return NULL;
  *index = planner_value(planner, step + 1, next->inputs[0]) != value;
  return next;
}

// Takes in an Add and a Relu, as far as their result has the convolution's type and may have its
// order.
static Epilogue extend(const Planner *planner, Epilogue epilogue) {
  const gimbal_step *steps = planner->schedule->steps;
  const gimbal_tensor *output = steps[planner->step].outputs[0];
  Epilogue longer = epilogue;
  size_t index;
  const gimbal_step *add = find_follower(planner, longer.end, "Add", &index);
  if (add) {
    longer.residual = add->inputs[!index];
    if (longer.residual->type != output->type || longer.residual->bytes != output->bytes ||
        planner_value(planner, planner->step + 1, longer.residual) ==
            planner_value(planner, planner->step, output))
      return epilogue;
    longer.end++;
  }
  longer.rectifies = find_follower(planner, longer.end, "Relu", &index);
  longer.end += longer.rectifies;
  const gimbal_tensor *last = steps[longer.end].outputs[0];
  return last->type == output->type && planner_value(planner, longer.end, last) ? longer : epilogue;
}

static Stored add_result(Planner *planner, const gimbal_tensor *output, Order order) {
  Stored result = {add_temporary(planner, output->type, element_count(output)), order};
  result.tensor.rank = output->rank;
  result.tensor.shape = output->shape;
  return result;
}

static bool try_epilogue(Planner *planner, const gimbal_step *step, Problem problem,
                         Epilogue epilogue) {
  const gimbal_tensor *output = step->outputs[0], *bias = optional_input(step, 2);
  if (epilogue.bias) problem.extents[BIAS] = channels_last_extent(1, output->shape[1], 1, 1);
  if (epilogue.residual) problem.extents[RESIDUAL] = problem.extents[TARGET];
  problem.rectifies = epilogue.rectifies;
  Routine *routine = find_routine(planner, &problem);
  if (!routine) return false;

  const Order order = channels_last(output);
  Launch launch = {0};
  attach_in(planner, &launch, SOURCE, step->inputs[0], channels_last(step->inputs[0]));
  attach_in(planner, &launch, FILTER, step->inputs[1], channels_last(step->inputs[1]));
  attach(planner, &launch, BIAS, epilogue.bias);
  if (epilogue.residual) attach_in(planner, &launch, RESIDUAL, epilogue.residual, order);
  planner->step = epilogue.end;
  const gimbal_tensor *last = planner->schedule->steps[epilogue.end].outputs[0];
  const bool is_finished =
      epilogue.bias == bias && (!order.channels || planner_value(planner, planner->step, last));
  const Stored result =
      is_finished ? store_in(planner, last, order) : add_result(planner, last, order);
  attach(planner, &launch, TARGET, &result.tensor);
  emit_with_workspace(planner, &launch, routine);
  if (!is_finished) emit_finish(planner, &result, epilogue.bias ? NULL : bias);
  return true;
}

// The engines that are made for groups have no epilogue, and none is made for a depthwise
// convolution in float32.
bool cudnn_plan_convolution(Planner *planner, const gimbal_step *step, const Window windows[2]) {
  const int64_t group = step->inputs[1]->shape[1];
  const bool has_groups = group < step->inputs[0]->shape[1];
  if (!planner->settings->allows_cudnn ||
      (has_groups && group == 1 && step->inputs[0]->type == GIMBAL_FLOAT))
    return false;
  const Problem problem = plain_problem(step, windows);
  const Epilogue none = {.end = planner->step},
                 biased = {.bias = optional_input(step, 2), .end = planner->step};
  const bool fuses = biased.bias && !has_groups;
  return (fuses && (try_epilogue(planner, step, problem, extend(planner, biased)) ||
                    try_epilogue(planner, step, problem, biased))) ||
         try_epilogue(planner, step, problem, none);
}
