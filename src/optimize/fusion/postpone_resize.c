// Decoders enlarge coarse images, concatenate them with a fine one, and mix the channels by a
// pointwise convolution. A Resize only mixes pixels, so a coarse part can be convolved first, while
// it has few. Its share of the sums is then enlarged, and becomes the convolution's residual.
#include <string.h>

#include "ops/conv/convolution.h"
#include "optimize/fusion/convolution_passes.h"
#include "tensor/convert.h"

enum {
  RESIZE_SIZES = 3,
  // What it takes to write an enlarged element and read it again, in multiplications of a product.
  // Measured on Ice Lake, on images larger than the second-level cache.
  ELEMENT_COST = 32,
};

typedef struct {
  Rewriter *rewriter;
  Node *conv;
  Value *const *parts;
  int part_count;
  int64_t outputs;
} Match;

static const Fact *fact_of(const Match *match, const Value *value) {
  return rewrite_fact(match->rewriter, value);
}

static int64_t channels_of(const Match *match, int part) {
  return fact_of(match, match->parts[part])->dims[1].value;
}

static bool is_pointwise(Rewriter *rewriter, const Node *node) {
  if (!node_is_in(node, DOMAIN_INTERNAL, "Conv") || node_input(node, CONV_RESIDUAL) ||
      rewrite_fact(rewriter, node->outputs[0])->rank < 0)
    return false;
  const Conv *conv = inference_operation(rewriter->inference, node)->state;
  const Tensor *weights = value_constant(node->inputs[CONV_WEIGHTS]);
  Window window;
  return weights && weights->count && conv->window.groups == 1 &&
         window_for_weights(&conv->window, NULL, weights, &window) && window_is_pointwise(&window);
}

// Whether the part comes from a Resize that is worth postponing.
static bool is_enlarged(const Match *match, int part) {
  Rewriter *rewriter = match->rewriter;
  const Node *resize = rewrite_private_producer(rewriter, match->parts[part], "Resize");
  Lanes lanes;
  if (!resize || !inference_lanes(rewriter->inference, resize, rewriter->options->scratch, &lanes))
    return false;
  if (lanes.input_lanes[0][1] == NO_LANE || node_attribute(resize, "axes") ||
      !strcmp(node_string(resize, "coordinate_transformation_mode", ""), "tf_crop_and_resize"))
    return rewrite_decline(rewriter, resize, "it is not known to resample only the image's pixels");
  if (!dim_at_most(dim_mul(fact_count(fact_of(match, resize->inputs[0])), dim_of(4)),
                   fact_count(fact_of(match, match->parts[part]))))
    return rewrite_decline(rewriter, resize, "it is not known to make four times the pixels");
  const int64_t inputs = channels_of(match, part);
  return inputs * match->outputs * 3 / 4 > ELEMENT_COST * (2 * match->outputs - inputs);
}

// The weights of the parts whose flag has that value.
static Value *weights_of_parts(const Match *match, const Tensor *weights, const bool *flags,
                               bool chosen) {
  int64_t dims[MAX_RANK];
  memcpy(dims, weights->dims, sizeof dims);
  for (int part = 0; part < match->part_count; part++)
    if (flags[part] != chosen) dims[1] -= channels_of(match, part);
  void *elements;
  Value *value =
      rewrite_new_constant(match->rewriter, "weights", TYPE_F32, weights->rank, dims, &elements);
  const char *from = weights->data;
  char *to = elements;
  for (int64_t output = 0; output < match->outputs; output++)
    for (int part = 0; part < match->part_count; part++) {
      const size_t bytes = channels_of(match, part) * sizeof(float);
      if (flags[part] == chosen) to = (char *)memcpy(to, from, bytes) + bytes;
      from += bytes;
    }
  return value;
}

static Status add_node(const Match *match, NodeSpec spec, Value **result) {
  spec.like = match->conv;
  Node *node = graph_add_node(match->rewriter->graph, match->conv, spec);
  *result = node->outputs[0];
  return rewrite_commit(match->rewriter, node);
}

// Has the part's Resize enlarge the part's convolution instead.
static Status convolve_first(const Match *match, int part, Value *weights) {
  Rewriter *rewriter = match->rewriter;
  Node *resize = match->parts[part]->producer;
  node_move_before(resize, match->conv);
  Node *conv = graph_add_node(
      rewriter->graph, resize,
      (NodeSpec){"Conv", DOMAIN_INTERNAL, match->conv, INPUTS(resize->inputs[0], weights)});
  TRY(rewrite_commit(rewriter, conv));
  node_set_input(resize, 0, conv->outputs[0]);
  Value *sizes = node_input(resize, RESIZE_SIZES);
  if (sizes && !dim_is(fact_count(fact_of(match, sizes)), 0)) {
    const int64_t change[MAX_RANK] = {0, match->outputs - weights->initializer->dims[1]};
    Value *addend = rewrite_new_integers(rewriter, "sizes", change, weights->initializer->rank);
    TRY(add_node(match, (NodeSpec){"Add", INPUTS(sizes, addend)}, &sizes));
    node_move_before(sizes->producer, resize);
    node_set_input(resize, RESIZE_SIZES, sizes);
  }
  return rewrite_commit(rewriter, resize);
}

// An Add would broadcast what the Concat refuses. The last part stays if it is the only one left.
static int choose_parts(const Match *match, bool *is_moved) {
  int count = 0;
  const Fact *first = NULL;
  for (int part = 0; part < match->part_count && count < match->part_count - 1; part++) {
    const Fact *fact = fact_of(match, match->parts[part]);
    is_moved[part] = is_enlarged(match, part);
    for (int axis = 0; first && axis < fact->rank; axis++)
      is_moved[part] &= axis == 1 || dim_equal(fact->dims[axis], first->dims[axis]);
    if (is_moved[part] && !count++) first = fact;
  }
  return count;
}

static Status split_convolution(const Match *match) {
  Rewriter *rewriter = match->rewriter;
  Arena *scratch = rewriter->options->scratch;
  bool *is_moved = NEW_ARRAY(scratch, bool, match->part_count);
  if (!choose_parts(match, is_moved)) return OK;
  const Tensor *weights = rewrite_constant(rewriter, match->conv->inputs[CONV_WEIGHTS]);
  Value *kept_weights = weights_of_parts(match, weights, is_moved, false), *sum = NULL;
  Value **moved_weights = NEW_ARRAY(scratch, Value *, match->part_count);
  ValueList kept = {0};
  for (int part = 0; part < match->part_count; part++) {
    bool *is_this = NEW_ARRAY(scratch, bool, match->part_count);
    is_this[part] = true;
    if (is_moved[part])
      moved_weights[part] = weights_of_parts(match, weights, is_this, true);
    else
      PUSH(scratch, kept, match->parts[part]);
  }
  for (int part = 0; part < match->part_count; part++) {
    if (!is_moved[part]) continue;
    TRY(convolve_first(match, part, moved_weights[part]));
    if (sum)
      TRY(add_node(match, (NodeSpec){"Add", INPUTS(sum, match->parts[part])}, &sum));
    else
      sum = match->parts[part];
  }
  Node *concat = match->conv->inputs[0]->producer;
  for (int i = 0; i < kept.count; i++)
    node_set_input(concat, i, kept.items[i]);
  node_truncate_inputs(concat, kept.count);
  TRY(rewrite_commit(rewriter, concat));
  node_set_input(match->conv, 0, kept.count > 1 ? concat->outputs[0] : kept.items[0]);
  node_set_input(match->conv, CONV_WEIGHTS, kept_weights);
  node_set_input(match->conv, CONV_RESIDUAL, sum);
  return rewrite_commit(rewriter, match->conv);
}

Status postpone_resizes(Rewriter *rewriter) {
  enum { MOST_JOINED = 16 };
  FOR_EACH_NODE(node, rewriter->graph) {
    const Node *concat = rewrite_private_producer(rewriter, node_input(node, 0), "Concat");
    if (!concat || concat->input_count > MOST_JOINED || !is_pointwise(rewriter, node)) continue;
    const Tensor *weights = node->inputs[CONV_WEIGHTS]->initializer;
    const Match match = {rewriter, node, concat->inputs, concat->input_count, weights->dims[0]};
    bool is_fixed = node_axis(concat) == 1 || node_axis(concat) == 1 - weights->rank;
    for (int part = 0; is_fixed && part < match.part_count; part++)
      is_fixed = dim_is_integer(fact_of(&match, match.parts[part])->dims[1]) &&
                 channels_of(&match, part) > 0;
    if (is_fixed) TRY(split_convolution(&match));
  }
  return OK;
}
