// RNN, GRU and LSTM. The input's products for all steps are one product of matrices.
//
// Threads can wait for each other only within a group. So either one group takes a sequence through
// all its steps, or many share each step, which then is a launch of its own.
#include <math.h>
#include <string.h>
#include <strings.h>

#include "gpu/operators/operators.h"

#include "gpu/kernels/recurrent_arguments.h"

enum { X, W, R, BIAS, SEQUENCE_LENS, INITIAL_HIDDEN, INITIAL_CELL, P };

// Estimates, which no GPU has confirmed.
enum {
  MOST_WEIGHTS_OF_GROUP = 1 << 16, // One group reads more in longer than a launch takes
  MOST_LAUNCHES = 4096,
  SLICE_WIDTH = 16,
  FEWEST_TO_SHARE_WEIGHTS = 8, // Entries, of which a group then takes four
};

static int count_gates(const gimbal_node *node) {
  return *node->op_type == 'L' ? LSTM_GATES : *node->op_type == 'G' ? GRU_GATES : RNN_GATES;
}

static int count_directions(const gimbal_node *node) {
  return 1 + string_attribute_is(node, "direction", "bidirectional", false);
}

// -1 if the kernel lacks it. Moves on to the next name.
static int read_kind(const char **names) {
  static const char *const known[] = {[GATE_SIGMOID] = "Sigmoid",
                                      [GATE_TANH] = "Tanh",
                                      [GATE_RELU] = "Relu",
                                      [GATE_HARD_SIGMOID] = "HardSigmoid"};
  const char *name = *names;
  const size_t length = strcspn(name, " ");
  *names += length + (name[length] == ' ');
  for (int kind = 0; kind < (int)COUNT_OF(known); kind++)
    if (length == strlen(known[kind]) && !strncasecmp(name, known[kind], length)) return kind;
  return -1;
}

// False unless the kernel has them, and both directions have the same.
static bool read_functions(const gimbal_node *node, GateFunction functions[3]) {
  const int gates = count_gates(node), count = gates == RNN_GATES ? 1 : gates - 1;
  const gimbal_attribute alphas = find_attribute(node, "activation_alpha"),
                         betas = find_attribute(node, "activation_beta");
  const char *names = string_attribute(node, "activations", "");
  const int listed = *names ? count * count_directions(node) : count;
  if (!*names) names = gates == RNN_GATES ? "Tanh" : "Sigmoid Tanh Tanh";
  size_t used = 0;
  for (int i = 0; i < listed; i++) {
    GateFunction read = {read_kind(&names)}, *own = &functions[i % count];
    if (read.kind == GATE_HARD_SIGMOID) {
      read.alpha = alphas.reals && used < alphas.count ? alphas.reals[used] : 0.2f;
      read.beta = betas.reals && used < betas.count ? betas.reals[used] : 0.5f;
      used++;
    }
    if (i < count) *own = read;
    if (read.kind < 0 || read.kind != own->kind ||
        (i >= count && (read.alpha != own->alpha || read.beta != own->beta)))
      return false;
  }
  return true;
}

static Recurrence read_recurrence(const gimbal_step *step) {
  const gimbal_node *node = step->node;
  const int gates = count_gates(node), is_batch_first = integer_attribute(node, "layout", 0) != 0;
  Recurrence job = {
      .gates = gates,
      .hidden = (int)step->inputs[R]->shape[2],
      .entries = (int)step->inputs[X]->shape[!is_batch_first],
      .steps = (int)step->inputs[X]->shape[is_batch_first],
      .directions = count_directions(node),
      .is_reverse = string_attribute_is(node, "direction", "reverse", false),
      .is_batch_first = is_batch_first,
      .couples_gates = integer_attribute(node, "input_forget", 0) != 0,
      .stages = gates == GRU_GATES && !integer_attribute(node, "linear_before_reset", 0) ? 2 : 1,
      .clip = real_attribute(node, (RealAttribute){"clip", INFINITY})};
  read_functions(node, job.functions);
  return job;
}

static void attach_states(Planner *planner, Launch *launch, const gimbal_step *step,
                          const gimbal_tensor *states) {
  attach(planner, launch, STATES, states);
  attach(planner, launch, LAST_HIDDEN, optional_output(step, 1));
  attach(planner, launch, LAST_CELL, optional_output(step, 2));
  attach(planner, launch, LENGTHS, optional_input(step, SEQUENCE_LENS));
}

static gimbal_tensor start_states(Planner *planner, const gimbal_step *step, Recurrence job) {
  const int64_t count = (int64_t)job.directions * job.entries * job.hidden;
  const gimbal_tensor states = add_temporary(planner, GIMBAL_FLOAT, PLANE_COUNT * count);
  Launch launch = launch_over(count);
  *OWN_ARGUMENTS(Recurrence, launch.arguments) = job;
  attach(planner, &launch, SOURCE, optional_input(step, INITIAL_HIDDEN));
  attach(planner, &launch, SECOND, optional_input(step, INITIAL_CELL));
  if (has_input(step->node, SEQUENCE_LENS))
    attach_check(planner, &launch, THIRD,
                 (Check){"sequence length", "is not from 0 to", job.steps});
  attach_states(planner, &launch, step, &states);
  emit(planner, &launch, (KernelSource){"", NULL, first_states_source, recurrent_arguments_source});
  return states;
}

static gimbal_tensor multiply_input(Planner *planner, const gimbal_step *step) {
  const gimbal_tensor *input = step->inputs[X], *weights = step->inputs[W];
  const int rows = size_between(input, 0, 2), columns = size_between(weights, 0, 2);
  const int depth = (int)input->shape[2];
  const gimbal_tensor products = add_temporary(planner, GIMBAL_FLOAT, (int64_t)rows * columns);
  const Product product = {rows,
                           columns,
                           depth,
                           1,
                           .left_row = depth,
                           .left_depth = 1,
                           .right_depth = 1,
                           .right_column = depth,
                           .alpha = 1};
  emit_product(planner, &(Multiplication){input, weights, NULL, &products, product});
  return products;
}

static void plan_recurrent(Planner *planner, const gimbal_step *step, const Operator *op) {
  Recurrence job = read_recurrence(step);
  const gimbal_tensor states = start_states(planner, step, job);
  if (!job.steps || planner->has_failed) return;
  const gimbal_tensor products = multiply_input(planner, step);
  const int64_t columns = (int64_t)job.gates * job.hidden, weight_count = columns * job.hidden;
  const Axis turned[] = {{job.directions, weight_count}, {job.hidden, 1}, {columns, job.hidden}};
  const gimbal_tensor weights =
      rearrange(planner, step->inputs[R], (Move){layout_of(turned, 3), DENSE});

  const int stages = job.steps * job.stages;
  const bool is_sliced = weight_count > MOST_WEIGHTS_OF_GROUP && stages <= MOST_LAUNCHES;
  const int entries = is_sliced && job.entries >= FEWEST_TO_SHARE_WEIGHTS ? 4 : 1;
  job.width = SLICE_WIDTH;
  while (!is_sliced && job.width < job.hidden && job.width < THREADS)
    job.width *= 2;
  job.slices = is_sliced ? (job.hidden + job.width - 1) / job.width : 1;
  Launch launch = {.groups = (job.entries + entries - 1) / entries * job.directions * job.slices,
                   .threads = THREADS,
                   .shares_memory = true};
  attach(planner, &launch, SOURCE, &products);
  attach(planner, &launch, SECOND, &weights);
  attach(planner, &launch, THIRD, optional_input(step, BIAS));
  attach(planner, &launch, TARGET, step->outputs[0]);
  attach(planner, &launch, PEEPHOLES, optional_input(step, P));
  attach_states(planner, &launch, step, &states);
  for (; job.first_stage < stages; job.first_stage = job.end_stage) {
    job.end_stage = is_sliced ? job.first_stage + 1 : stages;
    *OWN_ARGUMENTS(Recurrence, launch.arguments) = job;
    emit(planner, &launch,
         (KernelSource){entries == 4 ? "#define ENTRIES 4\n" : "#define ENTRIES 1\n", NULL,
                        recurrent_source, recurrent_arguments_source});
  }
}

static bool has_known_functions(const gimbal_node *node) {
  return read_functions(node, (GateFunction[3]){0});
}

#define RECURRENT                                                                                  \
  FLOATS | TYPE_BIT(GIMBAL_INT32), plan_recurrent, .fits = has_known_functions,                    \
                                                   .may_omit_first = true

const Operator recurrent_operators[] = {
    {"RNN", RECURRENT},
    {"GRU", RECURRENT},
    {"LSTM", RECURRENT},
    {0},
};
