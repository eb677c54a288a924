// Normalizations whose rows are held in registers, with the additions before them; and
// LpNormalization.
#include <stdio.h>
#include <string.h>

#include "gpu/operators/operators.h"

#include "gpu/kernels/held_rows_arguments.h"

enum { MOST_ADDENDS = 2, WIDE = 8 };

// Where an operator has each operand; 0 if it has none.
typedef struct {
  const char *op_types;
  bool is_centered, has_channels;
  float epsilon;
  int scale, bias, addends[MOST_ADDENDS]; // Inputs
  int means, factors, sums;               // Outputs
} Form;

static const Form FORMS[] = {
    {"LayerNormalization", true, false, 1e-5f, .scale = 1, .bias = 2, .means = 1, .factors = 2},
    {"RMSNormalization SimplifiedLayerNormalization", false, false, 1e-5f, .scale = 1,
     .factors = 1},
    {"InstanceNormalization GroupNormalization", true, true, 1e-5f, .scale = 1, .bias = 2},
    {"SkipLayerNormalization", true, false, 1e-12f, .scale = 2, .bias = 3, .addends = {1, 4},
     .means = 1, .factors = 2, .sums = 3},
    {"SkipSimplifiedLayerNormalization", false, false, 1e-12f, .scale = 2, .addends = {1, 3},
     .means = 1, .factors = 2, .sums = 3},
};

static const Form *find_form(const gimbal_step *step) {
  for (size_t i = 0; i < COUNT_OF(FORMS); i++)
    if (is_listed(FORMS[i].op_types, step->node->op_type)) return &FORMS[i];
  return NULL;
}

// Without "num_groups", each channel is a group.
static int count_rows(const gimbal_step *step, const Form *form) {
  const gimbal_tensor *input = step->inputs[0];
  if (!form->has_channels) return size_between(input, 0, axis_attribute(step, -1));
  return (int)(input->shape[0] * integer_attribute(step->node, "num_groups", input->shape[1]));
}

typedef struct {
  Planner *planner;
  Launch launch;
  HeldRows job;
  int addends;
  bool has_odd_operand; // One that cannot be read in vectors
} Builder;

// An operand that is repeated in more than one way is written out first.
static void attach_repeated(Builder *builder, int slot, const gimbal_tensor *tensor, Layout layout,
                            int count) {
  gimbal_tensor operand = *tensor;
  Repetition own = {layout.terms[0].divisor, layout.terms[0].size};
  if (!layout.term_count) own = (Repetition){WIDE, 1};
  if (layout.term_count > 1) {
    operand = add_temporary(builder->planner, tensor->type, count);
    emit_move(builder->planner, tensor, &operand, count, (Move){layout, DENSE});
    own = (Repetition){1, count};
  }
  builder->job.of[slot] = own;
  builder->has_odd_operand |= (own.divisor > 1 ? own.divisor : own.size) % WIDE != 0;
  attach(builder->planner, &builder->launch, slot, &operand);
}

static void attach_broadcast(Builder *builder, int slot, const gimbal_tensor *tensor,
                             const gimbal_tensor *output) {
  attach_repeated(builder, slot, tensor, broadcast_layout(tensor, output), element_count(output));
}

static void attach_addend(Builder *builder, const gimbal_tensor *addend, const gimbal_tensor *sum) {
  if (addend) attach_broadcast(builder, FIRST_ADDEND + builder->addends++, addend, sum);
}

static void emit_held_rows(Builder *builder, bool is_centered) {
  HeldRows *job = &builder->job;
  const int width = builder->has_odd_operand || job->length % WIDE ? 1 : WIDE;
  const int vectors = width == 1 ? WIDE : job->length > THREADS * WIDE ? 4 : 1;
  const int held = width * vectors;
  job->segments = job->length ? (job->length - 1) / (THREADS * held) + 1 : 1;
  job->lanes = 1;
  while (job->lanes < THREADS && job->lanes * held < job->length)
    job->lanes *= 2;

  Launch *launch = &builder->launch;
  const int pieces = job->rows * job->segments, in_group = THREADS / job->lanes;
  launch->groups = (pieces + in_group - 1) / in_group;
  launch->threads = THREADS;
  launch->shares_memory = true;
  memcpy(launch->arguments.of.own, job, sizeof *job);
  const bool is_cut = job->segments > 1;
  if (is_cut) {
    const gimbal_tensor pairs = add_temporary(builder->planner, GIMBAL_FLOAT, 2 * (int64_t)pieces);
    attach(builder->planner, launch, SEGMENT_STATISTICS, &pairs);
  }
  for (int pass = 0; pass <= is_cut; pass++) {
    char definitions[192];
    snprintf(definitions, sizeof definitions,
             "#define WIDTH %d\n#define VECTORS %d\n#define ADDENDS %d\n#define CENTERED %d\n"
             "#define MEASURES %d\n#define MERGES %d\n",
             width, vectors, builder->addends, is_centered, is_cut && !pass, pass);
    emit(builder->planner, launch,
         (KernelSource){definitions, vectors_source, held_rows_source, held_rows_arguments_source});
  }
}

void emit_normalized_sum(Planner *planner, const NormalizedSum *sum) {
  const gimbal_tensor *output = sum->output;
  Builder builder = {planner, .job = {.rows = size_between(output, 0, output->rank - 1),
                                      .length = (int)output->shape[output->rank - 1],
                                      .epsilon = sum->epsilon}};
  attach(planner, &builder.launch, SOURCE, sum->terms[0]);
  attach_addend(&builder, sum->terms[1], output);
  attach_addend(&builder, sum->terms[2], output);
  attach_broadcast(&builder, SECOND, sum->scale, output);
  attach_broadcast(&builder, THIRD, sum->bias, output);
  attach(planner, &builder.launch, TARGET, output);
  attach(planner, &builder.launch, SUMS, sum->sum);
  emit_held_rows(&builder, true);
}

static void attach_output(Builder *builder, int slot, const gimbal_step *step, int index) {
  if (index) attach(builder->planner, &builder->launch, slot, optional_output(step, index));
}

// The builder has its SOURCE, and the step is the current one.
static void finish_normalization(Builder *builder, const gimbal_step *step, const Form *form) {
  const gimbal_tensor *output = step->outputs[0];
  const int count = element_count(output);
  builder->job.rows = count_rows(step, form);
  builder->job.length = count / builder->job.rows;
  builder->job.epsilon = real_attribute(step->node, (RealAttribute){"epsilon", form->epsilon});
  for (int i = 0; i < MOST_ADDENDS; i++)
    if (form->addends[i]) attach_addend(builder, optional_input(step, form->addends[i]), output);
  for (int slot = SECOND; slot <= THIRD; slot++) {
    const int index = slot == SECOND ? form->scale : form->bias;
    const gimbal_tensor *parameter = index ? optional_input(step, index) : NULL;
    if (parameter && form->has_channels)
      attach_repeated(builder, slot, parameter, channel_layout(output), count);
    else if (parameter)
      attach_broadcast(builder, slot, parameter, output);
  }
  attach(builder->planner, &builder->launch, TARGET, output);
  attach_output(builder, MEANS, step, form->means);
  attach_output(builder, FACTORS, step, form->factors);
  attach_output(builder, SUMS, step, form->sums);
  emit_held_rows(builder, form->is_centered);
}

static void plan_normalization(Planner *planner, const gimbal_step *step, const Operator *op) {
  Builder builder = {planner};
  attach(planner, &builder.launch, SOURCE, step->inputs[0]);
  finish_normalization(&builder, step, find_form(step));
}

// The one input of the step that is the result of the step before, or -1.
static int find_linked_input(const gimbal_step *step) {
  const gimbal_tensor *result = step[-1].outputs[0];
  int found = -1;
  for (size_t i = 0; i < step->node->input_count; i++) {
    const gimbal_tensor *input = step->inputs[i];
    if (!input || !input->bytes || input->place != result->place || input->index != result->index)
      continue;
    if (found >= 0) return -1;
    found = (int)i;
  }
  return element_count(step->outputs[0]) == element_count(result) ? found : -1;
}

static bool is_needed_after_next(const Planner *planner, int index) {
  const Value *value = planner_value(planner, index, planner->schedule->steps[index].outputs[0]);
  return !value || value->last_step > index + 1;
}

static bool adds_reals(const gimbal_step *step) {
  return !strcmp(step->node->op_type, "Add") && is_real(step->outputs[0]->type);
}

// How many Adds, from the current step on, lead straight into a normalization; 0 if none do.
static int count_additions(const Planner *planner) {
  const gimbal_step *first = &planner->schedule->steps[planner->step];
  for (int count = 1; count <= MOST_ADDENDS; count++) {
    const gimbal_step *next = first + count;
    if (planner->step + count == (int)planner->schedule->step_count || !adds_reals(next - 1)) break;
    const Form *form = find_form(next);
    const int linked = find_linked_input(next);
    if (form) return !linked && !form->addends[0] && !form->has_channels ? count : 0;
    if (linked < 0 || is_needed_after_next(planner, planner->step + count - 1)) break;
  }
  return 0;
}

static bool plan_with_additions(Planner *planner, const gimbal_step *step) {
  const int count = count_additions(planner);
  if (!count) return false;
  const int whole = element_count(step->inputs[0]) != element_count(step->outputs[0]);
  if (element_count(step->inputs[whole]) != element_count(step->outputs[0])) return false;
  Builder builder = {planner};
  attach(planner, &builder.launch, SOURCE, step->inputs[whole]);
  for (int i = 0; i < count; i++, step++, planner->step++) {
    attach_addend(&builder, step->inputs[!(i ? find_linked_input(step) : whole)], step->outputs[0]);
    if (is_needed_after_next(planner, planner->step))
      attach(planner, &builder.launch, SUMS, step->outputs[0]);
  }
  finish_normalization(&builder, step, find_form(step));
  return true;
}

bool plan_held_rows(Planner *planner, const gimbal_step *step) {
  const Form *form = find_form(step);
  if (!form) return plan_with_additions(planner, step);
  // Short rows that cannot be read in vectors would gain nothing.
  const int length = element_count(step->inputs[0]) / count_rows(step, form);
  if (length % WIDE && length < THREADS * WIDE) return false;
  plan_normalization(planner, step, NULL);
  return true;
}

static void plan_unit_rows(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *input = step->inputs[0];
  const Rows rows = rows_along(input, 1u << axis_attribute(step, -1), PLANAR);
  Launch launch = {.groups = element_count(input) / rows.length,
                   .threads = ROW_THREADS,
                   .shares_memory = true,
                   .arguments.of.rows = rows};
  attach(planner, &launch, SOURCE, input);
  attach(planner, &launch, TARGET, step->outputs[0]);
  const bool squares = integer_attribute(step->node, "p", 2) == 2;
  emit(planner, &launch,
       (KernelSource){squares ? "#define POWER 2\n" : "#define POWER 1\n", row_source,
                      unit_rows_source});
}

static bool computes_in_float(const gimbal_node *node) {
  return integer_attribute(node, "stash_type", GIMBAL_FLOAT) == GIMBAL_FLOAT;
}

const Operator normalization_operators[] = {
    {"LpNormalization", FLOATS, plan_unit_rows},
    {"SimplifiedLayerNormalization", FLOATS, plan_normalization, .fits = computes_in_float},
    {"SkipLayerNormalization", FLOATS, plan_normalization, .fits = computes_in_float,
     .domain = "com.microsoft"},
    {"SkipSimplifiedLayerNormalization", FLOATS, plan_normalization, .fits = computes_in_float,
     .domain = "com.microsoft"},
    {0},
};
