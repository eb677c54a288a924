#include "ops/conv/convolution.h"
#include "ops/elementwise/fused_activation.h"
#include "optimize/fusion/convolution_passes.h"

// Whether the node is an internal convolution with its channels last and constant weights, and if
// so its shape as far as the weights tell.
static bool find_shape(Rewriter *rewriter, const Node *node, ConvolutionShape *shape) {
  if (!node_is_in(node, DOMAIN_INTERNAL, "Conv")) return false;
  const Conv *conv = inference_operation(rewriter->inference, node)->state;
  const Tensor *weights = value_constant(node->inputs[CONV_WEIGHTS]);
  const Value *bias = node_input(node, CONV_BIAS);
  Window window;
  if (!weights || weights->count == 0 || (bias && !value_constant(bias)) ||
      !conv->window.input_channels_last || !conv->window.output_channels_last ||
      !window_for_weights(&conv->window, NULL, weights, &window))
    return false;
  *shape = conv_shape(conv, weights, &window, 0);
  return true;
}

static bool is_plain_convolution(Rewriter *rewriter, const Node *node, ConvolutionShape *shape) {
  return find_shape(rewriter, node, shape) && node->input_count <= CONV_RESIDUAL;
}

static bool is_pointwise(const ConvolutionShape *shape) {
  return shape->groups == 1 && window_is_pointwise(&shape->window);
}

static Node *find_expansion(Rewriter *rewriter, const Node *depthwise,
                            const ConvolutionShape *wide) {
  const Value *input = depthwise->inputs[0];
  ConvolutionShape shape;
  if (!value_sole_reader(input) || !is_plain_convolution(rewriter, input->producer, &shape))
    return NULL;
  return is_pointwise(&shape) && expansion_pays(wide, shape.input_channels) ? input->producer
                                                                            : NULL;
}

static Node *find_average(const Node *depthwise) {
  FOR_EACH_USE(use, depthwise->outputs[0])
    if (node_is_in(use->node, DOMAIN_INTERNAL, "GlobalAveragePool") &&
        use->node->graph == depthwise->graph)
      return use->node;
  return NULL;
}

static Status make_block(Rewriter *rewriter, Node *depthwise, const Node *expansion,
                         const Node *average) {
  Node *block =
      graph_add_node(rewriter->graph, depthwise,
                     (NodeSpec){"DepthwiseBlock", DOMAIN_INTERNAL, depthwise, depthwise->inputs,
                                depthwise->input_count, average ? 2 : 1});
  node_copy_attributes(block, depthwise);
  if (expansion) {
    const Activation activation = node_activation(expansion);
    node_set_input(block, 0, expansion->inputs[0]);
    node_set_input(block, BLOCK_EXPANSION_WEIGHTS, expansion->inputs[CONV_WEIGHTS]);
    node_set_input(block, BLOCK_EXPANSION_BIAS, node_input(expansion, CONV_BIAS));
    node_set_integer(block, "expansion_activation", activation.kind);
    node_set_real(block, "expansion_alpha", activation.alpha);
    node_set_real(block, "expansion_beta", activation.beta);
  }
  TRY(rewrite_replace(rewriter, depthwise->outputs[0], block));
  if (average) value_replace_uses(average->outputs[0], block->outputs[1]);
  return OK;
}

// Whether `gate` has one factor for each channel of each image.
static bool gates(const Fact *gate, const Fact *image) {
  if (gate->rank != image->rank) return false;
  for (int axis = 0; axis < gate->rank; axis++)
    if (!dim_equal(gate->dims[axis],
                   axis == 0 || axis == gate->rank - 1 ? image->dims[axis] : dim_of(1)))
      return false;
  return true;
}

// Gating the weights pays where the images have many more pixels than the convolution has outputs.
// Networks have few outputs where their images are large.
static Status fuse_gate(Rewriter *rewriter, Node *conv, int64_t outputs) {
  enum { PIXELS_PER_OUTPUT = 8, FEW_OUTPUTS = 48 };
  const Node *product = rewrite_private_producer(rewriter, conv->inputs[0], "Mul");
  const Fact *input = rewrite_fact(rewriter, conv->inputs[0]);
  const Dim pixels = dim_product(input->dims, 1, input->rank - 1);
  if (!product || product->opset < 7 ||
      (dim_is_integer(pixels) ? pixels.value / PIXELS_PER_OUTPUT < outputs : outputs > FEW_OUTPUTS))
    return OK;
  for (int index = 0; index < 2; index++) {
    Value *gate = product->inputs[index], *image = product->inputs[1 - index];
    if (!gates(rewrite_fact(rewriter, gate), rewrite_fact(rewriter, image))) continue;
    node_set_input(conv, 0, image);
    node_set_input(conv, CONV_GATE, gate);
    return rewrite_commit(rewriter, conv);
  }
  return OK;
}

Status fuse_depthwise_blocks(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph) {
    ConvolutionShape shape;
    if (find_shape(rewriter, node, &shape) && is_pointwise(&shape))
      TRY(fuse_gate(rewriter, node, shape.output_channels));
    if (!is_plain_convolution(rewriter, node, &shape) || !is_depthwise_convolution(&shape) ||
        shape.output_channels != shape.input_channels)
      continue;
    // With more axes, each plane of the input would be expanded several times.
    const Node *expansion = shape.window.rank <= 2 ? find_expansion(rewriter, node, &shape) : NULL;
    const Node *average = find_average(node);
    if (expansion || average) TRY(make_block(rewriter, node, expansion, average));
  }
  return OK;
}
