// com.microsoft's EmbedLayerNormalization: the input layer of BERT.
#include <stdio.h>

#include "gpu/operators/operators.h"

enum { WORDS, SEGMENTS, WORD_TABLE, POSITION_TABLE, SEGMENT_TABLE, SCALE, BIAS, MASK, POSITIONS };
enum { NORMALIZED, LENGTHS, SUM };

static const char BEYOND_TABLE[] = "is out of range for an axis of size";

static const char *index_type(const gimbal_tensor *indices) {
  return indices && indices->type == GIMBAL_INT64 ? "long" : "int";
}

// A temporary of the output's shape, to whose first two axes the indices broadcast.
static gimbal_tensor look_up(Planner *planner, const gimbal_tensor *table,
                             const gimbal_tensor *indices, const gimbal_tensor *output) {
  const int count = element_count(output), choices = (int)table->shape[0];
  const int width = (int)table->shape[1], picks = element_count(indices);
  gimbal_tensor found = add_temporary(planner, table->type, count);
  found.rank = output->rank;
  found.shape = output->shape;
  Launch launch = launch_over(count);
  launch.arguments.of.gather =
      (Gather){choices, width, layout_of((Axis[]){{count / width, 0}, {width, 1}}, 2),
               layout_of((Axis[]){{count / width / picks, 0}, {picks, 1}, {width, 0}}, 3)};
  attach(planner, &launch, SOURCE, table);
  attach(planner, &launch, SECOND, indices);
  attach_check(planner, &launch, THIRD, (Check){"index", BEYOND_TABLE, choices});
  attach(planner, &launch, TARGET, &found);
  char definitions[80];
  snprintf(definitions, sizeof definitions, "typedef unsigned %s Element;\ntypedef %s Index;\n",
           table->type == GIMBAL_FLOAT ? "int" : "short", index_type(indices));
  emit(planner, &launch, (KernelSource){definitions, NULL, gather_source});
  return found;
}

static void count_tokens(Planner *planner, const gimbal_tensor *mask,
                         const gimbal_tensor *lengths) {
  Launch launch = launch_over(element_count(lengths));
  launch.arguments.of.rows.length = mask ? (int)mask->shape[1] : 0;
  attach(planner, &launch, SOURCE, mask);
  attach(planner, &launch, TARGET, lengths);
  char definitions[32];
  snprintf(definitions, sizeof definitions, "typedef %s Flag;\n", index_type(mask));
  emit(planner, &launch, (KernelSource){definitions, NULL, count_tokens_source});
}

// Without positions, they count from 0, so the first rows of their table are added as they lie.
static gimbal_tensor find_places(Planner *planner, const gimbal_step *step) {
  const gimbal_tensor *table = step->inputs[POSITION_TABLE], *output = step->outputs[NORMALIZED];
  if (has_input(step->node, POSITIONS))
    return look_up(planner, table, step->inputs[POSITIONS], output);
  if (output->shape[1] > table->shape[0])
    refuse(planner, GIMBAL_INVALID_ARGUMENT, "there are more tokens than positions in the table");
  gimbal_tensor first_rows = *table;
  first_rows.shape = output->shape + 1;
  return first_rows;
}

static void plan_embedding(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *const *inputs = step->inputs, *output = step->outputs[NORMALIZED];
  const gimbal_tensor *lengths = optional_output(step, LENGTHS);
  if (lengths) count_tokens(planner, optional_input(step, MASK), lengths);
  if (!output->bytes) return;
  if (!inputs[WORD_TABLE]->bytes || !inputs[POSITION_TABLE]->bytes ||
      (inputs[SEGMENTS] && !inputs[SEGMENT_TABLE]->bytes))
    refuse(planner, GIMBAL_INVALID_ARGUMENT, "every index is out of range for an empty axis");
  const gimbal_tensor words = look_up(planner, inputs[WORD_TABLE], inputs[WORDS], output);
  const gimbal_tensor places = find_places(planner, step);
  gimbal_tensor segments;
  if (inputs[SEGMENTS])
    segments = look_up(planner, inputs[SEGMENT_TABLE], inputs[SEGMENTS], output);
  const NormalizedSum sum = {.terms = {&words, &places, inputs[SEGMENTS] ? &segments : NULL},
                             .scale = inputs[SCALE],
                             .bias = inputs[BIAS],
                             .output = output,
                             .sum = optional_output(step, SUM),
                             .epsilon = real_attribute(step->node, op->reals[0])};
  if (!planner->has_failed) emit_normalized_sum(planner, &sum);
}

const Operator embedding_operators[] = {
    {"EmbedLayerNormalization", NUMBERS, plan_embedding, .reals = {{"epsilon", 1e-12f}},
     .domain = "com.microsoft"},
    {0},
};
