// Layer and root-mean-square normalization that are spelled out in small nodes.
#include "optimize/fusion/matrix_passes.h"
#include "tensor/convert.h"

// How many of the last axes a ReduceMean averages over while it keeps them, or 0.
static int trailing_mean_axes(Rewriter *rewriter, const Node *mean) {
  if (!mean || node_integer(mean, "keepdims", 1) == 0) return 0;
  int rank = rewrite_fact(rewriter, mean->inputs[0])->rank;
  const Attribute *attribute = node_attribute(mean, "axes");
  const Tensor *tensor = rewrite_constant(rewriter, node_input(mean, 1));
  int64_t count = 0;
  if (mean->opset < 18 && attribute && attribute->kind == ATTRIBUTE_INTS) count = attribute->count;
  if (mean->opset >= 18 && tensor && tensor->type == TYPE_I64) count = tensor->count;
  if (count == 0 || count > MAX_RANK) return 0;
  const int64_t *axes = mean->opset < 18 ? attribute->integers : tensor->data;
  unsigned seen = 0;
  for (int i = 0; i < count; i++) {
    int64_t from_end = axes[i] < 0 ? -1 - axes[i] : rank - 1 - axes[i];
    if (from_end < 0 || from_end >= count) return 0;
    seen |= 1U << from_end;
  }
  return seen == (1U << count) - 1 ? (int)count : 0;
}

// The x of x * x or x ^ 2, or NULL.
static Value *squared_value(Rewriter *rewriter, const Value *square) {
  const Node *node = square->producer;
  if (is_arithmetic(node, "Mul") && node->inputs[0] == node->inputs[1]) return node->inputs[0];
  double power;
  if (is_arithmetic(node, "Pow") &&
      scalar_within(node->inputs[1], rewrite_fact(rewriter, node->inputs[0])->rank, &power) &&
      power == 2)
    return node->inputs[0];
  return NULL;
}

// The node that divides `x` by `root`, or multiplies it by the reciprocal; or NULL.
static Node *find_division(const Value *x, const Value *root, int rank) {
  Node *reader = value_sole_reader(root);
  bool divides = is_arithmetic(reader, "Div") && reader->inputs[1] == root;
  if (divides && reader->inputs[0] == x) return reader;
  double one;
  if (!node_is(reader, "Reciprocal") &&
      !(divides && scalar_within(reader->inputs[0], rank, &one) && one == 1))
    return NULL;
  Node *product = value_sole_reader(reader->outputs[0]);
  return is_arithmetic(product, "Mul") && other_operand(product, reader->outputs[0]) == x ? product
                                                                                          : NULL;
}

// If the sole reader of `*result` applies a constant that varies only along the normalized axes,
// moves `*result` past it and returns the constant.
static Value *take_parameter(Rewriter *rewriter, Value **result, const char *op_type, int axes) {
  Node *reader = value_sole_reader(*result);
  if (!is_arithmetic(reader, op_type)) return NULL;
  Value *parameter = other_operand(reader, *result);
  const Tensor *tensor = value_constant(parameter);
  const Fact *fact = rewrite_fact(rewriter, *result);
  if (!tensor || tensor->type != fact->type || tensor->rank > fact->rank) return NULL;
  for (int i = 1; i <= tensor->rank; i++) {
    int64_t size = tensor->dims[tensor->rank - i];
    if (size != 1 && (i > axes || !dim_is(fact->dims[fact->rank - i], size))) return NULL;
  }
  *result = reader->outputs[0];
  return parameter;
}

// A 16-bit model may normalize in floats, between two Casts. A provider does so by itself.
static void skip_casts(Rewriter *rewriter, Value **input, Value **result) {
  const Node *widen = producer_if(*input, "Cast"), *narrow = value_sole_reader(*result);
  if (!rewriter->taker || !widen || !node_is(narrow, "Cast")) return;
  const ElementType type = rewrite_fact(rewriter, widen->inputs[0])->type;
  if (!type_in(type, TYPES_HALF) || rewrite_fact(rewriter, narrow->outputs[0])->type != type)
    return;
  *input = widen->inputs[0];
  *result = narrow->outputs[0];
}

static Status fuse_around_root(Rewriter *rewriter, const Node *root) {
  const Node *sum = root->inputs[0]->producer;
  if (!is_arithmetic(sum, "Add")) return OK;
  int side = value_constant(sum->inputs[0]) != NULL;
  const Node *variance = producer_if(sum->inputs[side], "ReduceMean");
  Value *x = variance ? squared_value(rewriter, variance->inputs[0]) : NULL;
  if (!x) return OK;
  const int axes = trailing_mean_axes(rewriter, variance);
  const Fact *fact = rewrite_fact(rewriter, x);
  const Node *division = find_division(x, root->outputs[0], fact->rank);
  double epsilon = 0;
  const char *obstacle = NULL;
  if (!axes)
    obstacle = "the mean does not run over the last axes and keep them";
  else if (!rewrite_fuses(rewriter, fact->type))
    obstacle = "it is not float32";
  else if (!division)
    obstacle = "its only use is not to divide the value that was squared";
  else if (!scalar_within(sum->inputs[!side], fact->rank, &epsilon))
    obstacle = "epsilon is not one constant";
  if (obstacle) {
    rewrite_decline(rewriter, root, obstacle);
    return OK;
  }

  const Node *mean =
      is_arithmetic(x->producer, "Sub") ? producer_if(x->producer->inputs[1], "ReduceMean") : NULL;
  bool centred =
      trailing_mean_axes(rewriter, mean) == axes && mean->inputs[0] == x->producer->inputs[0];
  Value *input = centred ? mean->inputs[0] : x, *result = division->outputs[0];
  skip_casts(rewriter, &input, &result);
  Value *scale = take_parameter(rewriter, &result, "Mul", axes);
  Value *bias = centred ? take_parameter(rewriter, &result, "Add", axes) : NULL;
  if (!scale) {
    const ElementType type = rewrite_fact(rewriter, input)->type;
    void *one;
    scale = rewrite_new_constant(rewriter, "one", type, 0, NULL, &one);
    convert_elements(TYPE_F32, &(float){1}, 0, type, one, 0, 1);
  }
  Node *fused =
      graph_add_node(rewriter->graph, result->producer,
                     (NodeSpec){centred ? "LayerNormalization" : "SimplifiedLayerNormalization",
                                .like = division, INPUTS(input, scale)});
  if (bias) node_set_input(fused, 2, bias);
  node_set_integer(fused, "axis", -axes);
  node_set_real(fused, "epsilon", (float)epsilon);
  return rewrite_fuse(rewriter, result, fused);
}

Status fuse_normalization_patterns(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph) {
    if (node_is(node, "Sqrt")) TRY(fuse_around_root(rewriter, node));
  }
  return OK;
}
