#include "ops/conv/convolution.h"
#include "ops/elementwise/fused_activation.h"
#include "optimize/fusion/convolution_passes.h"
#include "optimize/patterns/activations.h"

static bool has_activation(const Node *node) {
  return node_activation(node).kind != ACTIVATION_NONE;
}

static Status make_internal(Rewriter *rewriter, Node *node) {
  const Operation *operation = inference_operation(rewriter->inference, node);
  if (!operation) return OK;
  const Fact *output = rewrite_fact(rewriter, node->outputs[0]);
  if (output->type != TYPE_F32 || output->rank < 0) {
    rewrite_decline(rewriter, node, "its result is not float32 of a known rank");
    return OK;
  }
  const Conv *conv = operation->state;
  node_set_operator(node, DOMAIN_INTERNAL, conv->window.transposed ? "ConvTranspose" : "Conv");
  node_set_activation(node, conv->activation);
  if (!has_activation(node) && !value_sole_reader(node->outputs[0]))
    explain_shared_result(rewriter, node->outputs[0]);
  node_set_integer(node, "residual_last", false);
  node_set_integer(node, "input_channels_last", false);
  node_set_integer(node, "output_channels_last", false);
  return rewrite_commit(rewriter, node);
}

static bool takes_activation(const Node *node) {
  return (is_internal_convolution(node) ||
          node_is_in(node, DOMAIN_INTERNAL, "BatchNormalization") ||
          node_is_in(node, DOMAIN_INTERNAL, "InstanceNormalization") ||
          node_is_in(node, DOMAIN_INTERNAL, "GroupNormalization")) &&
         !has_activation(node);
}

// `host`, whose only reader is `reader`, now computes what that did.
static Status absorb(Rewriter *rewriter, Node *host, Node *reader) {
  node_swap_outputs(host, 0, reader, 0);
  node_remove(reader);
  return rewrite_commit(rewriter, host);
}

static Node *sole_source(const Node *reader, int index) {
  const Value *value = reader->inputs[index];
  return value->graph == reader->graph && value_sole_reader(value) ? value->producer : NULL;
}

// An activation may as well come before the nodes that turn an image into tokens.
static Status fuse_activation(Rewriter *rewriter, Node *node, Activation activation) {
  Node *host = sole_source(node, 0);
  while (node_is(host, "Transpose") || node_is(host, "Reshape") || node_is(host, "Flatten"))
    host = sole_source(host, 0);
  if (!takes_activation(host)) return OK;
  node_set_activation(host, activation);
  if (host == node->inputs[0]->producer) return absorb(rewriter, host, node);
  value_replace_uses(node->outputs[0], node->inputs[0]);
  return rewrite_commit(rewriter, host);
}

static Status fuse_residual(Rewriter *rewriter, Node *sum) {
  const bool shapes_agree = fact_same_shape(rewrite_fact(rewriter, sum->inputs[0]),
                                            rewrite_fact(rewriter, sum->inputs[1]));
  for (int index = 0; index < 2; index++) {
    Node *conv = sole_source(sum, index);
    if (!is_internal_convolution(conv) || node_input(conv, CONV_RESIDUAL)) continue;
    if (!shapes_agree) {
      rewrite_decline(rewriter, sum, "its operands are not known to have the same shape");
      return OK;
    }
    node_move_before(conv, sum);
    node_set_input(conv, CONV_RESIDUAL, sum->inputs[1 - index]);
    node_set_integer(conv, "residual_last", has_activation(conv));
    return absorb(rewriter, conv, sum);
  }
  return OK;
}

Status fuse_convolution_epilogues(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph) {
    Activation activation;
    if (node_is(node, "Conv") || node_is(node, "ConvTranspose") ||
        node_is_in(node, DOMAIN_MICROSOFT, "FusedConv")) {
      TRY(make_internal(rewriter, node));
    } else if (!inference_operation(rewriter->inference, node)) {
      continue;
    } else if ((node_is(node, "Add") || node_is(node, "Sum")) && node->input_count == 2) {
      if (rewrite_fact(rewriter, node->outputs[0])->type == TYPE_F32)
        TRY(fuse_residual(rewriter, node));
    } else if (rewrite_activation(rewriter, node, &activation)) {
      TRY(fuse_activation(rewriter, node, activation));
    }
  }
  return OK;
}
