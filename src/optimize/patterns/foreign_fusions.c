// ONNX Runtime's optimizer fuses small groups of nodes, which hides them from the larger fusions
// here.
#include "ops/matmul/product.h"
#include "optimize/fusion/matrix_passes.h"
#include "optimize/portable/passes.h"
#include "tensor/convert.h"

// The factors, masks, biases and changes of shape between a product and its Softmax.
enum { MOST_STEPS_TO_SOFTMAX = 12 };

static bool makes_scores(const Node *node) {
  for (int steps = 0; node && node_output(node, 0) && steps < MOST_STEPS_TO_SOFTMAX; steps++) {
    node = value_sole_reader(node->outputs[0]);
    if (node_is(node, "Softmax")) return true;
    if (is_matrix_product(node)) return false;
  }
  return false;
}

static Status add_transpose(Rewriter *rewriter, Node *product, int index, const Product *fused) {
  if (!fused->rotated[index] && !fused->transposed[index]) return OK;
  const int rank = rewrite_fact(rewriter, product->inputs[index])->rank;
  int64_t permutation[MAX_RANK];
  for (int axis = 0; axis < rank; axis++)
    permutation[axis] = product_axis(fused, index, rank, axis);
  Node *transpose =
      graph_add_node(rewriter->graph, product,
                     (NodeSpec){"Transpose", .like = product, INPUTS(product->inputs[index])});
  node_set_integers(transpose, "perm", permutation, rank);
  node_set_input(product, index, transpose->outputs[0]);
  return rewrite_commit(rewriter, transpose);
}

static Status spell_out_product(Rewriter *rewriter, Node *node) {
  const Product *fused = inference_operation(rewriter->inference, node)->state;
  for (int i = 0; i < 2; i++)
    if (rewrite_fact(rewriter, node->inputs[i])->rank < 3) return OK;
  const ElementType type = rewrite_fact(rewriter, node->outputs[0])->type;
  const Tensor *alpha = tensor_as(
      rewriter->options->weights,
      tensor_of(rewriter->options->weights, TYPE_F32, 0, (int64_t[]){0}, &fused->alpha), type);
  if (type != TYPE_F32 && tensor_real_at(alpha, 0) != fused->alpha) return OK;
  Node *product = graph_add_node(rewriter->graph, node,
                                 (NodeSpec){"MatMul", NULL, node, node->inputs, 2, .opset = 13});
  for (int i = 0; i < 2; i++)
    TRY(add_transpose(rewriter, product, i, fused));
  if (fused->alpha == 1) return rewrite_replace(rewriter, node->outputs[0], product);
  TRY(rewrite_commit(rewriter, product));
  Value *factor = graph_add_constant(rewriter->graph, "alpha", alpha);
  return rewrite_replace(
      rewriter, node->outputs[0],
      graph_add_node(
          rewriter->graph, node,
          (NodeSpec){"Mul", NULL, node, INPUTS(product->outputs[0], factor), .opset = 13}));
}

// The product can then take in both the bias and the activation.
static Status spell_out_bias(Rewriter *rewriter, Node *node) {
  const Tensor *bias = value_constant(node_input(node, 1));
  const Node *product = rewrite_private_producer(rewriter, node->inputs[0], "MatMul");
  if (!bias || !product || !value_constant(product->inputs[1]) || node->attribute_count) return OK;
  Node *sum = graph_add_node(rewriter->graph, node,
                             (NodeSpec){"Add", NULL, node, node->inputs, 2, .opset = 13});
  TRY(rewrite_commit(rewriter, sum));
  node_set_input(node, 0, sum->outputs[0]);
  node_truncate_inputs(node, 1);
  if (node_is_in(node, DOMAIN_MICROSOFT, "BiasGelu"))
    node_set_operator(node, DOMAIN_MICROSOFT, "Gelu");
  return rewrite_commit(rewriter, node);
}

Status spell_out_foreign_fusions(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph) {
    const bool multiplies = node_is_in(node, DOMAIN_MICROSOFT, "FusedMatMul"),
               adds_bias = node_is_in(node, DOMAIN_MICROSOFT, "BiasGelu") ||
                           node_is_in(node, DOMAIN_MICROSOFT, "FastGelu");
    if (!(multiplies || adds_bias) || !node_is_sound(rewriter, node) ||
        !rewrite_fuses(rewriter, rewrite_fact(rewriter, node->outputs[0])->type))
      continue;
    if (adds_bias)
      TRY(spell_out_bias(rewriter, node));
    else if (makes_scores(node))
      TRY(spell_out_product(rewriter, node));
  }
  return OK;
}
