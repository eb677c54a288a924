// A convolution takes in the Concat, the normalization and the activation that make its input.
#include <math.h>

#include "ops/conv/convolution.h"
#include "ops/elementwise/fused_activation.h"
#include "optimize/fusion/convolution_passes.h"
#include "optimize/patterns/activations.h"
#include "tensor/convert.h"

typedef struct {
  Rewriter *rewriter;
  Node *normalization;
  Activation activation;
  Value *parts[MOST_PROLOGUE_PARTS];
  int part_count;
} Prologue;

static bool has_fixed_channels(const Prologue *prologue, const Value *value) {
  const Fact *fact = rewrite_fact(prologue->rewriter, value);
  return fact->type == TYPE_F32 && fact->rank >= 3 && dim_is_integer(fact->dims[fact->rank - 1]) &&
         fact->dims[fact->rank - 1].value > 0;
}

static bool joins_channels(const Prologue *prologue, const Node *node) {
  if (!node_is(node, "Concat") || node->graph != prologue->rewriter->graph) return false;
  for (int i = 0; i < node->input_count; i++)
    if (!has_fixed_channels(prologue, node->inputs[i])) return false;
  return node_axis(node) == -1 ||
         node_axis(node) == rewrite_fact(prologue->rewriter, node->inputs[0])->rank - 1;
}

// Whether only one node would be left to read the Concat, if those that extend it were fused too.
static bool has_one_reader(const Prologue *prologue, const Value *joined) {
  int readers = 0;
  FOR_EACH_USE(use, joined)
    readers += !joins_channels(prologue, use->node);
  return readers <= 1;
}

// False if there are too many. Each level of Concats counts as a part, to bound the recursion.
static bool add_parts(Prologue *prologue, Value *value, int depth) {
  if (prologue->part_count == MOST_PROLOGUE_PARTS || depth == MOST_PROLOGUE_PARTS) return false;
  const Node *concat = value->producer;
  const bool joins = joins_channels(prologue, concat);
  if (!joins || !has_one_reader(prologue, value)) {
    if (joins && depth == 0)
      rewrite_decline(prologue->rewriter, concat, "its result has other readers too");
    prologue->parts[prologue->part_count++] = value;
    return true;
  }
  for (int i = 0; i < concat->input_count; i++)
    if (!add_parts(prologue, concat->inputs[i], depth + 1)) return false;
  return true;
}

static bool is_normalization(const Node *node) {
  return node_is_in(node, DOMAIN_INTERNAL, "BatchNormalization") ||
         node_is_in(node, DOMAIN_INTERNAL, "InstanceNormalization") ||
         node_is_in(node, DOMAIN_INTERNAL, "GroupNormalization");
}

static bool is_by_batch(const Node *normalization) { return normalization->input_count > 3; }

static bool has_fixed_statistics(const Node *node) {
  for (int i = 1; i < node->input_count; i++)
    if (!value_constant(node->inputs[i]) || !value_constant(node->inputs[i])->data) return false;
  return !node_integer(node, "training_mode", 0);
}

// Returns what the normalization and the activation are applied to.
static Value *peel_steps(Prologue *prologue, Value *input) {
  Rewriter *rewriter = prologue->rewriter;
  Node *node = input->producer;
  if (!is_normalization(node) && !rewrite_activation(rewriter, node, &prologue->activation))
    return input;
  const char *obstacle = NULL;
  if (!value_sole_reader(input))
    obstacle = "its result has other readers too";
  else if (is_normalization(node) && is_by_batch(node) && !has_fixed_statistics(node))
    obstacle = "its statistics are not constant";
  if (obstacle) {
    rewrite_decline(rewriter, node, obstacle);
    prologue->activation = (Activation){0};
    return input;
  }
  if (is_normalization(node)) {
    prologue->normalization = node;
    prologue->activation = node_activation(node);
  }
  return node->inputs[0];
}

static Value *fixed_scaling(Rewriter *rewriter, const Node *node) {
  enum { SCALE = 1, BIAS, MEAN, VARIANCE };
  const Tensor *parameters[VARIANCE + 1];
  for (int i = SCALE; i <= VARIANCE; i++)
    parameters[i] = rewrite_constant(rewriter, node->inputs[i]);
  const int64_t channels = parameters[SCALE]->count;
  const double epsilon = node_real(node, "epsilon", 1e-5f);
  void *elements;
  Value *scaling = rewrite_new_constant(rewriter, "scaling", TYPE_F32, 3,
                                        (int64_t[]){1, 3, channels}, &elements);
  float *centers = elements, *factors = centers + channels, *offsets = factors + channels;
  for (int64_t i = 0; i < channels; i++) {
    centers[i] = (float)tensor_real_at(parameters[MEAN], i);
    factors[i] = (float)(tensor_real_at(parameters[SCALE], i) /
                         sqrt(tensor_real_at(parameters[VARIANCE], i) + epsilon));
    offsets[i] = (float)tensor_real_at(parameters[BIAS], i);
  }
  return scaling;
}

static Status make_prologue(const Prologue *prologue, Node *conv) {
  Rewriter *rewriter = prologue->rewriter;
  Node *normalization = prologue->normalization;
  node_set_real(conv, "input_zeros", (float)likely_zeros(conv->inputs[0]));
  node_set_operator(conv, DOMAIN_INTERNAL, "PrologueConv");
  for (int i = 0; i < prologue->part_count; i++)
    node_set_input(conv, i ? PROLOGUE_PARTS + i - 1 : 0, prologue->parts[i]);
  if (normalization && is_by_batch(normalization)) {
    node_set_input(conv, PROLOGUE_SCALING, fixed_scaling(rewriter, normalization));
  } else if (normalization) {
    node_set_integer(normalization, "gives_scaling", true);
    TRY(rewrite_commit(rewriter, normalization));
    node_set_input(conv, PROLOGUE_SCALING, normalization->outputs[0]);
  }
  node_set_integer(conv, "input_activation", prologue->activation.kind);
  node_set_real(conv, "input_alpha", prologue->activation.alpha);
  node_set_real(conv, "input_beta", prologue->activation.beta);
  return rewrite_commit(rewriter, conv);
}

Status fuse_convolution_prologues(Rewriter *rewriter) {
  FOR_EACH_NODE(conv, rewriter->graph) {
    Prologue prologue = {rewriter};
    if (!node_is_in(conv, DOMAIN_INTERNAL, "Conv") || node_input(conv, CONV_GATE) ||
        !node_integer(conv, "input_channels_last", false) ||
        !node_integer(conv, "output_channels_last", false) ||
        rewrite_fact(rewriter, conv->outputs[0])->rank < 0 ||
        !has_fixed_channels(&prologue, conv->inputs[0]))
      continue;
    Value *source = peel_steps(&prologue, conv->inputs[0]);
    const bool is_measured = prologue.normalization && !is_by_batch(prologue.normalization);
    if (is_measured || !add_parts(&prologue, source, 0)) {
      prologue.parts[0] = source;
      prologue.part_count = 1;
    }
    if (prologue.parts[0] != conv->inputs[0]) TRY(make_prologue(&prologue, conv));
  }
  return OK;
}
