// Keeps levels as they are through everything but the products.
#include "kernels/matmul/int8/integer_block.h"
#include "optimize/fusion/matrix_passes.h"
#include "optimize/integer/passes.h"

#include <string.h>

static bool is_understood(Rewriter *rewriter, const Node *node) {
  return inference_operation(rewriter->inference, node) && node->outputs[0] &&
         rewrite_fact(rewriter, node->outputs[0])->rank >= 0;
}

static Status lower_convolution(Rewriter *rewriter, Node *node) {
  const Tensor *scales[] = {value_constant(node->inputs[1]), value_constant(node->inputs[4])};
  if (!scales[0] || !scales[1] || scales[0]->type != TYPE_F32) return OK;
  Value *const *in = node->inputs;
  Node *fused = graph_add_node(rewriter->graph, node,
                               (NodeSpec){"QuantizedConv", DOMAIN_INTERNAL, node,
                                          INPUTS(in[0], in[3], node_input(node, 8), NULL, in[1],
                                                 in[2], in[4], in[5], in[6], in[7])});
  node_copy_attributes(fused, node);
  node_set_integer(fused, "bias_is_integer", true);
  node_set_integer(fused, "input_channels_last", node_integer(node, "channels_last", false));
  node_set_integer(fused, "output_channels_last", node_integer(node, "channels_last", false));
  return rewrite_replace(rewriter, node->outputs[0], fused);
}

static Node *add_conversion(Rewriter *rewriter, Node *before, const char *op_type, Value *value,
                            Value *const parameters[2]) {
  return graph_add_node(rewriter->graph, before,
                        (NodeSpec){op_type, .like = before,
                                   INPUTS(value, parameters[0], parameters[1]), .opset = 13});
}

static Status lower_concat(Rewriter *rewriter, Node *node) {
  const int count = node->input_count / 3;
  Value **pieces = NEW_ARRAY(rewriter->options->scratch, Value *, count);
  for (int i = 0; i < count; i++) {
    Value *const *piece = node->inputs + 2 + 3 * (int64_t)i;
    Node *real = add_conversion(rewriter, node, "DequantizeLinear", piece[0], piece + 1);
    TRY(rewrite_commit(rewriter, real));
    Node *levels = add_conversion(rewriter, node, "QuantizeLinear", real->outputs[0], node->inputs);
    TRY(rewrite_commit(rewriter, levels));
    pieces[i] = levels->outputs[0];
  }
  Node *concat = graph_add_node(rewriter->graph, node,
                                (NodeSpec){"Concat", NULL, node, pieces, count, .opset = 13});
  node_set_integer(concat, "axis", node_integer(node, "axis", 0));
  return rewrite_replace(rewriter, node->outputs[0], concat);
}

Status lower_linear_operators(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph) {
    if ((node_is(node, "QLinearConv") || node_is_in(node, DOMAIN_MICROSOFT, "QLinearConv")) &&
        is_understood(rewriter, node))
      TRY(lower_convolution(rewriter, node));
    if (node_is_in(node, DOMAIN_MICROSOFT, "QLinearConcat") && is_understood(rewriter, node))
      TRY(lower_concat(rewriter, node));
  }
  return OK;
}

static Node *add_conversion_like(Rewriter *rewriter, Node *before, const char *op_type,
                                 Value *value, const QuantizedValue *like) {
  Node *node = add_conversion(rewriter, before, op_type, value, (Value *[2]){0});
  set_format_inputs(rewriter, node, 1, like);
  return node;
}

static bool only_dequantized(Rewriter *rewriter, const Value *levels) {
  QuantizedValue found;
  FOR_EACH_USE(use, levels)
    if (!is_dequantize(use->node) || use->slot != 0 ||
        !find_conversion(rewriter, use->node, &found))
      return false;
  return true;
}

static Status drop_sign(Rewriter *rewriter, QuantizedValue value) {
  value.format.is_signed = false;
  value.format.zero += 128;
  set_format_inputs(rewriter, value.node, 1, &value);
  node_remove_attribute(value.node, "output_dtype");
  return rewrite_commit(rewriter, value.node);
}

Status make_levels_unsigned(Rewriter *rewriter) {
  if (integer_kernels()->row_shift) return OK;
  FOR_EACH_NODE(node, rewriter->graph) {
    QuantizedValue value;
    if (!is_quantize(node) || !find_conversion(rewriter, node, &value) || !value.format.is_signed ||
        !only_dequantized(rewriter, value.levels))
      continue;
    LIST(QuantizedValue) readers = {0};
    FOR_EACH_USE(use, value.levels) {
      QuantizedValue real;
      find_conversion(rewriter, use->node, &real);
      PUSH(rewriter->options->scratch, readers, real);
    }
    TRY(drop_sign(rewriter, value));
    for (int i = 0; i < readers.count; i++)
      TRY(drop_sign(rewriter, readers.items[i]));
  }
  return OK;
}

static bool only_picks_elements(const Node *node) {
  static const char *const op_types[] = {"Reshape", "Flatten", "Squeeze",      "Unsqueeze",
                                         "Slice",   "Split",   "Transpose",    "Gather",
                                         "Expand",  "Tile",    "DepthToSpace", "SpaceToDepth"};
  for (int i = 0; i < COUNT_OF(op_types); i++)
    if (node_is(node, op_types[i])) return true;
  return node_is(node, "MaxPool") && node->output_count == 1;
}

// The node reads the levels, and its outputs are dequantized instead.
static Status sink_dequantize(Rewriter *rewriter, Node *node, const QuantizedValue *input) {
  node_set_input(node, 0, input->levels);
  TRY(rewrite_commit(rewriter, node));
  for (int i = 0; i < node->output_count; i++) {
    Value *levels = node->outputs[i];
    if (!levels) continue;
    Node *real = add_conversion_like(rewriter, node->next, "DequantizeLinear", levels, input);
    value_replace_uses(levels, real->outputs[0]);
    node_set_input(real, 0, levels);
    TRY(rewrite_commit(rewriter, real));
  }
  return OK;
}

// The pieces are quantized instead of the whole.
static Status hoist_quantize(Rewriter *rewriter, Node *concat, const QuantizedValue *output) {
  for (int i = 0; i < concat->input_count; i++) {
    Node *levels =
        add_conversion_like(rewriter, concat, "QuantizeLinear", concat->inputs[i], output);
    TRY(rewrite_commit(rewriter, levels));
    node_set_input(concat, i, levels->outputs[0]);
  }
  return rewrite_replace(rewriter, output->levels, concat);
}

Status move_levels(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph) {
    QuantizedValue input, output;
    if (!node_input(node, 0) || !node->output_count || !is_understood(rewriter, node)) continue;
    const bool reads_levels = find_dequantized(rewriter, node->inputs[0], &input);
    if (reads_levels && node_is(node, "Shape")) {
      node_set_input(node, 0, input.levels);
      TRY(rewrite_commit(rewriter, node));
    }
    if (!find_quantized(rewriter, node->outputs[0], false, &output)) continue;
    if (reads_levels && only_picks_elements(node)) TRY(sink_dequantize(rewriter, node, &input));
    if (node_is(node, "Concat")) TRY(hoist_quantize(rewriter, node, &output));
  }
  return OK;
}

enum { MOST_TABULATED_NODES = 24, MOST_TABULATED_INPUTS = 8 };

typedef struct {
  Rewriter *rewriter;
  Arena *arena;
  Value *source; // The levels that everything so far depends on
  int visited;
} Tabulation;

static const Tensor *evaluate_node(Tabulation *table, const Node *node);

static bool is_table(const Node *node) {
  return node_is_in(node, DOMAIN_INTERNAL, "Lookup") ||
         node_is_in(node, DOMAIN_MICROSOFT, "QLinearSigmoid") ||
         node_is_in(node, DOMAIN_MICROSOFT, "QLinearLeakyRelu");
}

// The value for each byte of the source, or its one element if it is constant. NULL if it is
// neither.
static const Tensor *evaluate_value(Tabulation *table, Value *value) {
  const Tensor *constant = value_constant(value);
  if (constant) {
    if (constant->count != 1) return NULL;
    Tensor *scalar = tensor_clone(table->arena, constant);
    scalar->rank = 0;
    return scalar;
  }
  const ElementType type = rewrite_fact(table->rewriter, value)->type;
  if (!type_in(type, TYPES_BYTE) || is_table(value->producer))
    return value->producer ? evaluate_node(table, value->producer) : NULL;
  if (table->source && table->source != value) return NULL;
  table->source = value;
  Tensor *bytes = tensor_new(table->arena, type, 1, &(int64_t){256});
  for (int i = 0; i < 256; i++)
    ((uint8_t *)bytes->data)[i] = (uint8_t)i;
  return bytes;
}

static const Tensor *evaluate_node(Tabulation *table, const Node *node) {
  const Operation *operation = inference_operation(table->rewriter->inference, node);
  const bool converts = is_quantize(node) || is_dequantize(node);
  if (!operation || ++table->visited > MOST_TABULATED_NODES || node->output_count != 1 ||
      node->input_count > MOST_TABULATED_INPUTS || operation->op->flags & OP_IMPURE ||
      !(converts || operation->op->flags & OP_ELEMENTWISE))
    return NULL;
  const Tensor *inputs[MOST_TABULATED_INPUTS] = {0}, *output = NULL;
  for (int i = 0; i < node->input_count; i++) {
    if (!node->inputs[i]) continue;
    inputs[i] = evaluate_value(table, node->inputs[i]);
    if (!inputs[i] || (converts && i > 0 && inputs[i]->count != 1)) return NULL;
  }
  // A node that fails here is left for the run to report.
  Status status = operation_evaluate(operation, table->arena, NULL, inputs, &output);
  if (status) output = NULL;
  status_free(status);
  return output;
}

static Status replace_by_table(Rewriter *rewriter, Node *node, Value *source, const Tensor *table) {
  bool is_identity = table->type == rewrite_fact(rewriter, source)->type;
  int64_t entries[256];
  for (int i = 0; i < 256; i++) {
    entries[i] = ((const uint8_t *)table->data)[i];
    is_identity &= entries[i] == i;
  }
  if (is_identity) {
    value_replace_uses(node->outputs[0], source);
    rewriter->changed = true;
    return OK;
  }
  const Node *function = is_quantize(node) ? node->inputs[0]->producer : NULL;
  Node *lookup = graph_add_node(
      rewriter->graph, node,
      (NodeSpec){"Lookup", DOMAIN_INTERNAL, function ? function : node, INPUTS(source)});
  node_set_integers(lookup, "table", entries, 256);
  node_set_integer(lookup, "to", table->type);
  return rewrite_replace(rewriter, node->outputs[0], lookup);
}

Status tabulate_levels(Rewriter *rewriter) {
  Arena *arena = arena_child(rewriter->options->scratch);
  FOR_EACH_NODE(node, rewriter->graph) {
    const bool makes_levels = is_quantize(node) || node_is_in(node, DOMAIN_MICROSOFT, "QLinearMul");
    if (!makes_levels || !is_understood(rewriter, node)) continue;
    const Fact *result = rewrite_fact(rewriter, node->outputs[0]);
    Tabulation tabulation = {rewriter, arena};
    const Tensor *table =
        type_in(result->type, TYPES_BYTE) ? evaluate_node(&tabulation, node) : NULL;
    if (table && table->count == 256 &&
        fact_same_shape(result, rewrite_fact(rewriter, tabulation.source)))
      TRY(replace_by_table(rewriter, node, tabulation.source, table));
    arena_reset(arena);
  }
  arena_free(arena);
  return OK;
}

// The inputs are each operand with its format, and then the result's format.
static Status fuse_operands(Rewriter *rewriter, Node *node, const char *op_type, int count) {
  QuantizedValue operands[2], output;
  for (int i = 0; i < count; i++)
    if (!find_dequantized(rewriter, node->inputs[i], &operands[i])) return OK;
  if (!find_quantized(rewriter, node->outputs[0], count == 2, &output)) return OK;
  Node *fused = graph_add_node(rewriter->graph, node,
                               (NodeSpec){op_type, count == 2 ? DOMAIN_INTERNAL : DOMAIN_MICROSOFT,
                                          node, INPUTS(operands[0].levels)});
  for (int i = 0; i < count; i++) {
    node_set_input(fused, 3 * i, operands[i].levels);
    set_format_inputs(rewriter, fused, 3 * i + 1, &operands[i]);
  }
  set_format_inputs(rewriter, fused, 3 * count, &output);
  node_copy_attributes(fused, node);
  if (count == 2) set_level_bounds(fused, output.format);
  return rewrite_replace(rewriter, output.levels, fused);
}

// The integer product that makes an operand of the sum for it alone, and has no residual yet.
static Node *product_to_add_to(Rewriter *rewriter, const Node *add, int index) {
  const Value *own = add->inputs[index], *other = add->inputs[3 - index];
  Node *product = own->producer;
  const bool is_product = node_is_in(product, DOMAIN_INTERNAL, "QuantizedConv") ||
                          node_is_in(product, DOMAIN_INTERNAL, "QuantizedLinear");
  if (!is_product || product->inputs[FUSED_RESIDUAL] || value_sole_reader(own) != add ||
      !fact_same_shape(rewrite_fact(rewriter, own), rewrite_fact(rewriter, other)))
    return NULL;
  for (int i = 0; i < 2; i++) {
    const Tensor *written = value_constant(node_input(product, FUSED_OUTPUT_SCALE + i)),
                 *read = value_constant(node_input(add, index + 1 + i));
    if (!written || !read || !tensor_identical(written, read)) return NULL;
  }
  return product;
}

static Status fuse_residual(Rewriter *rewriter, Node *add) {
  if (!node_input(add, 7) || !node_input(add, 2) || !node_input(add, 5)) return OK;
  for (int index = 0; index <= 3; index += 3) {
    Node *product = product_to_add_to(rewriter, add, index);
    if (!product) continue;
    node_move_before(product, add);
    node_set_input(product, FUSED_RESIDUAL, add->inputs[3 - index]);
    for (int i = 0; i < 2; i++) {
      node_set_input(product, FUSED_RESIDUAL_SCALE + i, add->inputs[4 - index + i]);
      node_set_input(product, FUSED_TOTAL_SCALE + i, add->inputs[6 + i]);
    }
    if (node_is_in(add, DOMAIN_INTERNAL, "QLinearAdd")) {
      node_set_integer(product, "total_low", node_integer(add, "low", INT8_MIN));
      node_set_integer(product, "total_high", node_integer(add, "high", UINT8_MAX));
    }
    return rewrite_replace(rewriter, add->outputs[0], product);
  }
  return OK;
}

Status fuse_level_arithmetic(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph) {
    if (!node->output_count || !is_understood(rewriter, node)) continue;
    if (is_arithmetic(node, "Add")) TRY(fuse_operands(rewriter, node, "QLinearAdd", 2));
    if (is_arithmetic(node, "Mul")) TRY(fuse_operands(rewriter, node, "QLinearMul", 2));
    if (node_is(node, "AveragePool")) TRY(fuse_operands(rewriter, node, "QLinearAveragePool", 1));
    if (node_is(node, "GlobalAveragePool") && rewrite_fact(rewriter, node->outputs[0])->rank > 2)
      TRY(fuse_operands(rewriter, node, "QLinearGlobalAveragePool", 1));
  }
  return OK;
}

Status fuse_level_residuals(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph)
    if (strcmp(node->op_type, "QLinearAdd") == 0 && is_understood(rewriter, node))
      TRY(fuse_residual(rewriter, node));
  return OK;
}
