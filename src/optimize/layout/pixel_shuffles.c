// PyTorch's pixel shuffle takes each output pixel's channels from all over the input's. With the
// filters of the convolution before it in another order they are neighbours, and move together.
#include <string.h>

#include "ops/conv/convolution.h"
#include "optimize/fusion/convolution_passes.h"

// From [channel][pixel of the block] to [pixel of the block][channel], along the first axis.
static Value *reordered(Rewriter *rewriter, const Value *value, int64_t pixels) {
  const Tensor *tensor = rewrite_constant(rewriter, value);
  const int64_t filters = tensor->dims[0], bytes = tensor_bytes(tensor) / filters;
  void *elements;
  Value *result =
      rewrite_new_constant(rewriter, value->name, TYPE_F32, tensor->rank, tensor->dims, &elements);
  for (int64_t i = 0; i < filters; i++)
    memcpy((char *)elements + (i % pixels * (filters / pixels) + i / pixels) * bytes,
           (const char *)tensor->data + i * bytes, bytes);
  return result;
}

Status reorder_shuffled_filters(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph) {
    if (!node_is(node, "DepthToSpace") || strcmp(node_string(node, "mode", ""), "CRD") != 0 ||
        rewrite_fact(rewriter, node->outputs[0])->rank < 0)
      continue;
    Node *conv = node->inputs[0]->producer;
    if (!node_is_in(conv, DOMAIN_INTERNAL, "Conv")) continue;
    const Tensor *weights = value_constant(conv->inputs[CONV_WEIGHTS]);
    const Value *bias = node_input(conv, CONV_BIAS);
    if (!value_sole_reader(node->inputs[0]) || !weights || !weights->count ||
        (bias && !value_constant(bias)) || node_input(conv, CONV_RESIDUAL) ||
        node_integer(conv, "group", 1) != 1) {
      rewrite_decline(rewriter, node,
                      "its input is not made for it alone, by one group of constant filters");
      continue;
    }
    const int64_t side = node_integer(node, "blocksize", 1);
    node_set_input(conv, CONV_WEIGHTS,
                   reordered(rewriter, conv->inputs[CONV_WEIGHTS], side * side));
    if (bias) node_set_input(conv, CONV_BIAS, reordered(rewriter, bias, side * side));
    node_set_string(node, "mode", "DCR");
    TRY(rewrite_commit(rewriter, node));
  }
  return OK;
}
