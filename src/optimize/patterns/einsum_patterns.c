// An Einsum on either side of a Softmax, if it is a plain stack of matrix products, becomes a
// MatMul between Transposes. The pass for attention knows those.
#include "ops/attention/fused_attention.h"
#include "ops/matmul/equation.h"
#include "optimize/fusion/matrix_passes.h"

enum { MOST_ADJUSTMENTS = 6 }; // Between the scores and their Softmax

static bool leads_to_softmax(Rewriter *rewriter, const Value *value) {
  for (int steps = 0; steps <= MOST_ADJUSTMENTS; steps++) {
    const Node *reader = value_sole_reader(value);
    if (node_is(reader, "Softmax")) return true;
    const Operation *operation = reader ? inference_operation(rewriter->inference, reader) : NULL;
    if (!operation || !(operation->op->flags & OP_ELEMENTWISE)) break;
    value = reader->outputs[0];
  }
  return false;
}

// -1 unless the label is there exactly once.
static int axis_of(const Subscripts *term, int label) {
  int found = -1;
  for (int axis = 0; axis < term->count; axis++) {
    if (term->labels[axis] != label) continue;
    if (found >= 0) return -1;
    found = axis;
  }
  return found;
}

// The axes of the operands in the order in which MatMul wants them, and where those of the result
// lie in the product.
typedef struct {
  int64_t left[ATTENTION_RANK], right[ATTENTION_RANK], result[ATTENTION_RANK];
} Orders;

static bool find_orders(const Subscripts *left, const Subscripts *right, const Subscripts *result,
                        Orders *orders) {
  const int rank = result->count;
  int batch = 0, rows = 0, columns = 0, sums = 0;
  for (int axis = 0; axis < rank; axis++) {
    const int in_left = axis_of(left, result->labels[axis]),
              in_right = axis_of(right, result->labels[axis]);
    if (in_left < 0 && in_right < 0) return false;
    const int place = in_right < 0 ? rank - 2 : in_left < 0 ? rank - 1 : batch++;
    rows += in_right < 0;
    columns += in_left < 0;
    orders->result[axis] = place;
    if (in_left >= 0) orders->left[place] = in_left;
    if (in_right >= 0) orders->right[place] = in_right;
  }
  for (int axis = 0; axis < rank; axis++) {
    const int8_t label = left->labels[axis];
    if (axis_of(result, label) >= 0 || axis_of(right, label) < 0) continue;
    orders->left[rank - 1] = axis;
    orders->right[rank - 2] = axis_of(right, label);
    sums++;
  }
  return rows == 1 && columns == 1 && sums == 1;
}

static Status transpose(Rewriter *rewriter, Node *einsum, const int64_t *order, Value **value) {
  const int rank = rewrite_fact(rewriter, *value)->rank;
  int kept = 0;
  while (kept < rank && order[kept] == kept)
    kept++;
  if (kept == rank) return OK;
  Node *node = graph_add_node(rewriter->graph, einsum,
                              (NodeSpec){"Transpose", .like = einsum, INPUTS(*value)});
  node_set_integers(node, "perm", order, rank);
  *value = node->outputs[0];
  return rewrite_commit(rewriter, node);
}

static const char *match_product(Rewriter *rewriter, const Node *node, int first, Orders *orders) {
  const Equation *equation = inference_operation(rewriter->inference, node)->state;
  const Subscripts *terms = equation->terms;
  const int rank = terms[2].count;
  for (int i = 0; i < 3; i++)
    if (terms[i].count != rank || terms[i].ellipsis >= 0 || rank < 2 || rank > ATTENTION_RANK)
      return "its terms do not all name the same number of axes, from 2 to 4";
  if (!find_orders(&terms[first], &terms[!first], &terms[2], orders))
    return "it is not a stack of matrix products";
  // Einsum would broadcast one that is 1.
  if (!dim_equal(rewrite_fact(rewriter, node->inputs[first])->dims[orders->left[rank - 1]],
                 rewrite_fact(rewriter, node->inputs[!first])->dims[orders->right[rank - 2]]))
    return "its operands are not known to have as many terms";
  return NULL;
}

static Status spell_out(Rewriter *rewriter, Node *node) {
  const bool mixes =
      producer_if(node->inputs[0], "Softmax") || producer_if(node->inputs[1], "Softmax");
  if (!mixes && !leads_to_softmax(rewriter, node->outputs[0])) return OK;
  // The weights, or else the queries, come first.
  const Subscripts *terms =
      ((const Equation *)inference_operation(rewriter->inference, node)->state)->terms;
  const int first =
      mixes ? !producer_if(node->inputs[0], "Softmax")
            : terms[2].count && axis_of(terms, terms[2].labels[terms[2].count - 1]) >= 0;
  Orders orders;
  const char *obstacle = match_product(rewriter, node, first, &orders);
  if (obstacle) {
    rewrite_decline(rewriter, node, obstacle);
    return OK;
  }
  Value *left = node->inputs[first], *right = node->inputs[!first];
  TRY(transpose(rewriter, node, orders.left, &left));
  TRY(transpose(rewriter, node, orders.right, &right));
  Node *product = graph_add_node(rewriter->graph, node,
                                 (NodeSpec){"MatMul", .like = node, INPUTS(left, right)});
  TRY(rewrite_commit(rewriter, product));
  Value *result = product->outputs[0];
  TRY(transpose(rewriter, node, orders.result, &result));
  value_replace_uses(node->outputs[0], result);
  return OK;
}

Status spell_out_einsums(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph) {
    if (!node_is(node, "Einsum") || node->input_count != 2) continue;
    const Fact *result = rewrite_fact(rewriter, node->outputs[0]);
    if (rewrite_fuses(rewriter, result->type) && result->rank >= 0) TRY(spell_out(rewriter, node));
  }
  return OK;
}
