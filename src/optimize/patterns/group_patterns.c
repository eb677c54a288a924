// Group normalization as PyTorch's exporters spell it: an InstanceNormalization of the image
// reshaped to its groups, and then a scale and a bias for each channel.
#include <math.h>

#include "optimize/fusion/matrix_passes.h"
#include "tensor/convert.h"

typedef struct {
  Rewriter *rewriter;
  Value *image, *result;
  const Fact *fact; // Of both
  int64_t groups, channels;
} Match;

static const Tensor *float_constant(const Match *match, const Value *value) {
  const Tensor *tensor = rewrite_constant(match->rewriter, value);
  return tensor && rewrite_fuses(match->rewriter, tensor->type) ? tensor : NULL;
}

// If the result's sole reader applies a constant for each channel, moves past it.
static const Tensor *take_parameter(Match *match, const char *op_type) {
  const Node *reader = value_sole_reader(match->result);
  if (!is_arithmetic(reader, op_type)) return NULL;
  const Value *parameter = other_operand(reader, match->result);
  const Tensor *shape = value_constant(parameter);
  const int axis = shape ? 1 - (match->fact->rank - shape->rank) : -1;
  if (axis < 0 || axis > 1 || shape->dims[axis] != match->channels ||
      shape->count != match->channels)
    return NULL;
  const Tensor *tensor = float_constant(match, parameter);
  for (int64_t i = 0; tensor && i < tensor->count; i++)
    if (!isfinite(tensor_real_at(tensor, i))) return NULL;
  if (tensor) match->result = reader->outputs[0];
  return tensor;
}

// Moves out to the Reshapes on both sides, if there are any. Returns NULL, or why it cannot.
static const char *match_reshapes(Match *match) {
  const Node *split = producer_if(match->image, "Reshape");
  const Node *restore = value_sole_reader(match->result);
  if (!split || !node_is(restore, "Reshape")) return NULL;
  const Fact *grouped = match->fact, *image = rewrite_fact(match->rewriter, split->inputs[0]);
  if (image->rank < 3 || !dim_equal(image->dims[0], grouped->dims[0]) ||
      !dim_equal(fact_count(image), fact_count(grouped)) || !dim_is_integer(image->dims[1]) ||
      image->dims[1].value < 1 || image->dims[1].value % match->groups)
    return "the Reshape before it is not known to put whole channels into groups";
  if (!fact_same_shape(rewrite_fact(match->rewriter, restore->outputs[0]), image))
    return "the Reshape after it is not known to restore the image's shape";
  match->image = split->inputs[0];
  match->result = restore->outputs[0];
  match->fact = image;
  match->channels = image->dims[1].value;
  return NULL;
}

static Status fuse_groups(Rewriter *rewriter, const Node *node) {
  Match match = {.rewriter = rewriter,
                 .image = node->inputs[0],
                 .result = node->outputs[0],
                 .fact = rewrite_fact(rewriter, node->outputs[0])};
  if (!rewrite_fuses(rewriter, match.fact->type) || match.fact->rank < 3) return OK;
  const Tensor *group_scales = float_constant(&match, node->inputs[1]),
               *group_biases = float_constant(&match, node->inputs[2]);
  if (!group_scales || !group_biases || !group_scales->count) return OK;
  match.groups = match.channels = group_scales->count;
  if (!dim_is(match.fact->dims[1], match.groups)) return OK;
  const char *obstacle = match_reshapes(&match);
  if (obstacle) {
    rewrite_decline(rewriter, node, obstacle);
    return OK;
  }
  const Tensor *scales = take_parameter(&match, "Mul"), *biases = take_parameter(&match, "Add");
  if (match.result == node->outputs[0]) return OK;

  void *factors, *offsets;
  Value *scale = rewrite_new_constant(rewriter, "scale", TYPE_F32, 1, &match.channels, &factors);
  Value *bias = rewrite_new_constant(rewriter, "bias", TYPE_F32, 1, &match.channels, &offsets);
  for (int64_t i = 0; i < match.channels; i++) {
    const int64_t group = i / (match.channels / match.groups);
    const double factor = scales ? tensor_real_at(scales, i) : 1;
    ((float *)factors)[i] = (float)(tensor_real_at(group_scales, group) * factor);
    ((float *)offsets)[i] = (float)(tensor_real_at(group_biases, group) * factor +
                                    (biases ? tensor_real_at(biases, i) : 0));
  }
  Node *fused = graph_add_node(rewriter->graph, match.result->producer,
                               (NodeSpec){"GroupNormalization", .like = node,
                                          INPUTS(match.image, scale, bias), .opset = 21});
  node_set_integer(fused, "num_groups", match.groups);
  node_set_real(fused, "epsilon", node_real(node, "epsilon", 1e-5f));
  return rewrite_fuse(rewriter, match.result, fused);
}

Status fuse_group_patterns(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph)
    if (node_is(node, "InstanceNormalization")) TRY(fuse_groups(rewriter, node));
  return OK;
}
