// Finds the products whose operands are both 8-bit levels.
#include "ops/elementwise/fused_activation.h"
#include "optimize/integer/passes.h"
#include "optimize/patterns/activations.h"

// A longer sum could pass 32 bits, where the floats that it stands in for would not wrap.
enum { LONGEST_SUM = 1 << 15 };

// The DequantizeLinear of constant bytes with one scale, or one for each index of this axis.
static const Node *byte_weights(Rewriter *rewriter, const Value *real, int column_axis) {
  const Node *node = constant_dequantizer(rewriter, real);
  if (!node || node_integer(node, "block_size", 0)) return NULL;
  const Tensor *levels = value_constant(node->inputs[0]), *scale = value_constant(node->inputs[1]);
  if (!type_in(levels->type, TYPES_BYTE) || scale->type != TYPE_F32 || !levels->count ||
      levels->count / levels->dims[column_axis] > LONGEST_SUM)
    return NULL;
  return scaled_axis(node) < 0 || scaled_axis(node) == column_axis ? node : NULL;
}

// The fused product takes in what follows `result`, and then replaces it.
static Status finish_product(Rewriter *rewriter, Node *fused, Value *result) {
  QuantizedValue output;
  Activation activation;
  const Node *reader = value_sole_reader(result);
  if (find_quantized(rewriter, result, true, &output)) {
    set_format_inputs(rewriter, fused, FUSED_OUTPUT_SCALE, &output);
    set_level_bounds(fused, output.format);
    result = output.levels;
  } else if (reader && node_input(reader, 0) == result &&
             rewrite_activation(rewriter, reader, &activation)) {
    node_set_activation(fused, activation);
    result = reader->outputs[0];
  } else if (reader && is_arithmetic(reader, "Add") &&
             fact_same_shape(rewrite_fact(rewriter, reader->inputs[0]),
                             rewrite_fact(rewriter, reader->inputs[1]))) {
    node_set_input(fused, FUSED_RESIDUAL, other_operand(reader, result));
    result = reader->outputs[0];
  }
  node_move_before(fused, result->producer);
  return rewrite_replace(rewriter, result, fused);
}

static Node *add_product(Rewriter *rewriter, Node *node, const char *op_type,
                         const QuantizedValue *input, const Node *weights, Value *bias) {
  Node *fused =
      graph_add_node(rewriter->graph, node,
                     (NodeSpec){op_type, DOMAIN_INTERNAL, node,
                                INPUTS(input->levels, weights->inputs[0], bias, NULL, NULL, NULL,
                                       weights->inputs[1], node_input(weights, 2))});
  set_format_inputs(rewriter, fused, FUSED_INPUT_SCALE, input);
  return fused;
}

// Whether a node with these byte weights (or NULL) reads bytes too. If not, and its weights are
// quantized, logs why: the `obstacle`, if the caller has found one.
static bool find_operands(Rewriter *rewriter, const Node *node, const char *obstacle,
                          const Node *weights, QuantizedValue *input) {
  if (weights && find_dequantized(rewriter, node->inputs[0], input)) return true;
  if (!constant_dequantizer(rewriter, node->inputs[1])) return false;
  if (!obstacle)
    obstacle = weights ? "its input is not dequantized from 8 bits with one constant scale"
                       : "its weights do not have 8 bits, a float32 scale for all or for each "
                         "output channel, and at most 32,768 terms in a sum";
  return rewrite_decline(rewriter, node, obstacle);
}

static Status fuse_convolution(Rewriter *rewriter, Node *node) {
  QuantizedValue input;
  if (rewrite_fact(rewriter, node->outputs[0])->rank < 0) return OK;
  const Node *weights = byte_weights(rewriter, node->inputs[1], 0);
  if (!find_operands(rewriter, node, NULL, weights, &input)) return OK;
  Node *fused = add_product(rewriter, node, "QuantizedConv", &input, weights, node_input(node, 2));
  node_copy_attributes(fused, node);
  return finish_product(rewriter, fused, node->outputs[0]);
}

// Of two operands that are both computed, as in attention.
static Status fuse_variable_product(Rewriter *rewriter, Node *node) {
  QuantizedValue a, b, output;
  if (!find_dequantized(rewriter, node->inputs[0], &a) ||
      !find_dequantized(rewriter, node->inputs[1], &b) ||
      !find_quantized(rewriter, node->outputs[0], false, &output))
    return OK;
  const Fact *left = rewrite_fact(rewriter, a.levels);
  const Dim depth = left->dims[left->rank - 1];
  if (!dim_is_integer(depth) || depth.value > LONGEST_SUM) return OK;
  Node *fused = graph_add_node(
      rewriter->graph, node,
      (NodeSpec){"QLinearMatMul", NULL, node, INPUTS(a.levels, NULL, NULL, b.levels), .opset = 10});
  set_format_inputs(rewriter, fused, linear_inputs.scales[0], &a);
  set_format_inputs(rewriter, fused, linear_inputs.scales[1], &b);
  set_format_inputs(rewriter, fused, linear_inputs.output_scale, &output);
  return rewrite_replace(rewriter, output.levels, fused);
}

static Status fuse_matrix_product(Rewriter *rewriter, Node *node) {
  LinearLayer layer;
  const char *obstacle = match_quantized_layer(rewriter, node, &layer);
  const Node *weights = obstacle ? NULL : byte_weights(rewriter, layer.weights, !layer.transposed);
  QuantizedValue input;
  if (!find_operands(rewriter, node, obstacle, weights, &input))
    return !weights && node_is(node, "MatMul") ? fuse_variable_product(rewriter, node) : OK;
  absorb_bias(rewriter, QUANTIZED_BIAS_RANK, &layer);
  Node *fused = add_product(rewriter, node, "QuantizedLinear", &input, weights, layer.bias);
  node_set_integer(fused, "transB", layer.transposed);
  return finish_product(rewriter, fused, layer.result);
}

static bool is_one_number(Rewriter *rewriter, const Value *value) {
  const Fact *fact = value ? rewrite_fact(rewriter, value) : NULL;
  return !fact || fact->rank == 0 || (fact->rank == 1 && dim_is(fact->dims[0], 1));
}

static bool fits_columns(Rewriter *rewriter, const Value *value, int64_t columns) {
  if (is_one_number(rewriter, value)) return true;
  const Fact *fact = rewrite_fact(rewriter, value);
  return fact->rank == 1 && dim_is(fact->dims[0], columns);
}

// Whether the levels come from a function that leaves most values near its lowest.
static bool are_rectified(Rewriter *rewriter, const Value *levels) {
  if (!node_is(levels->producer, "DynamicQuantizeLinear")) return false;
  const Node *source = levels->producer->inputs[0]->producer;
  Activation activation = {0};
  if (node_is_in(source, DOMAIN_INTERNAL, "QuantizedLinear")) activation = node_activation(source);
  rewrite_activation(rewriter, source, &activation);
  const ActivationKind kind = activation.kind;
  return kind == ACTIVATION_RELU || kind == ACTIVATION_SILU || kind == ACTIVATION_GELU ||
         kind == ACTIVATION_GELU_TANH || kind == ACTIVATION_QUICK_GELU;
}

// Whether the value has one element for each channel of the image, and leaves its shape alone.
static bool is_per_channel(Rewriter *rewriter, const Value *value, const Value *image) {
  const Fact *own = rewrite_fact(rewriter, value), *whole = rewrite_fact(rewriter, image);
  const int axis = own->rank - whole->rank + 1;
  return (axis == 0 || axis == 1) && dim_is_integer(whole->dims[1]) &&
         dim_equal(own->dims[axis], whole->dims[1]) && dim_equal(fact_count(own), whole->dims[1]);
}

// A convolution's bias is added to its sums as integers, or after their scaling as floats. If an
// Add does that to `*result`, moves that past it, and gives the bias.
static Value *take_channel_bias(Rewriter *rewriter, Value **result) {
  const Node *sum = value_sole_reader(*result);
  if (!is_arithmetic(sum, "Add") || rewrite_fact(rewriter, sum->outputs[0])->rank < 0 ||
      !is_per_channel(rewriter, other_operand(sum, *result), *result))
    return NULL;
  Value *bias = other_operand(sum, *result);
  *result = sum->outputs[0];
  return bias;
}

static Status flatten_bias(Rewriter *rewriter, LinearLayer *layer) {
  Node *like = layer->result->producer;
  Value *target = rewrite_new_integers(rewriter, "channels", &layer->columns, 1);
  Node *flat =
      graph_add_node(rewriter->graph, like,
                     (NodeSpec){"Reshape", NULL, like, INPUTS(layer->bias, target), .opset = 13});
  layer->bias = flat->outputs[0];
  return rewrite_commit(rewriter, flat);
}

// Dynamic quantization: Cast(MatMulInteger or ConvInteger) * (input scale * weight scale).
static Status fuse_scaled_sums(Rewriter *rewriter, Node *node) {
  const bool convolves = node_is(node, "ConvInteger");
  const Tensor *weights = value_constant(node->inputs[1]);
  Value *sums = node->outputs[0];
  Value *integer_bias = convolves ? take_channel_bias(rewriter, &sums) : NULL;
  const Node *cast = value_sole_reader(sums);
  if (!weights || (!convolves && weights->rank != 2) || !node_is(cast, "Cast") ||
      rewrite_fact(rewriter, cast->outputs[0])->type != TYPE_F32)
    return OK;
  const Node *scaling = value_sole_reader(cast->outputs[0]);
  if (!scaling || !is_arithmetic(scaling, "Mul")) return OK;
  LinearLayer layer = {.result = scaling->outputs[0], .columns = weights->dims[!convolves]};
  Value *scale = other_operand(scaling, cast->outputs[0]);
  if (!is_one_number(rewriter, node_input(node, 2)) ||
      !fits_columns(rewriter, node_input(node, 3), layer.columns) ||
      !fits_columns(rewriter, scale, convolves ? 1 : layer.columns))
    return OK;
  Value *scales[] = {NULL, scale};
  const Node *both = rewrite_private_producer(rewriter, scale, "Mul");
  for (int i = 0; both && i < 2; i++)
    if (!scales[0] && is_one_number(rewriter, both->inputs[i])) {
      scales[0] = both->inputs[i];
      scales[1] = both->inputs[1 - i];
    }
  if (convolves) {
    layer.bias = integer_bias ? integer_bias : take_channel_bias(rewriter, &layer.result);
    if (layer.bias) TRY(flatten_bias(rewriter, &layer));
  } else {
    absorb_bias(rewriter, QUANTIZED_BIAS_RANK, &layer);
  }
  Node *fused = graph_add_node(
      rewriter->graph, node,
      (NodeSpec){convolves ? "QuantizedConv" : "QuantizedLinear", DOMAIN_INTERNAL, node,
                 INPUTS(node->inputs[0], node->inputs[1], layer.bias, NULL, scales[0],
                        node_input(node, 2), scales[1], node_input(node, 3))});
  if (convolves) node_copy_attributes(fused, node);
  node_set_integer(fused, "bias_is_integer", integer_bias != NULL);
  node_set_integer(fused, "inputs_are_low", are_rectified(rewriter, node->inputs[0]));
  return finish_product(rewriter, fused, layer.result);
}

Status fuse_integer_products(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph) {
    if (!inference_operation(rewriter->inference, node) || !node_output(node, 0) ||
        rewrite_fact(rewriter, node->outputs[0])->rank < 0)
      continue;
    if (node_is(node, "Conv")) TRY(fuse_convolution(rewriter, node));
    if (is_matrix_product(node)) TRY(fuse_matrix_product(rewriter, node));
    if (node_is(node, "MatMulInteger") || node_is(node, "ConvInteger"))
      TRY(fuse_scaled_sums(rewriter, node));
  }
  return OK;
}
