// MatMul, Softmax and MatMul become one FusedAttention, together with the scales, masks and
// transposes around them.
#include "kernels/attention/attention.h"
#include "ops/attention/fused_attention.h"
#include "ops/movement/transpose.h"
#include "optimize/fusion/matrix_passes.h"

#include <math.h>
#include <string.h>

// Axis i of the operand is axis order[i] of `source`.
typedef struct {
  Value *source;
  int64_t order[ATTENTION_RANK];
} Operand;

typedef struct {
  Rewriter *rewriter;
  int rank;
  Operand operands[3], output;
  Value *masks[2], *condition;
  double scale, softcap, fill;
  bool fill_where;
  int64_t groups;
  UndefinedRows undefined_rows;
} Match;

// Whether nothing but one node needs the value's elements.
static bool is_private(const Match *match, const Value *value) {
  int readers = 0;
  FOR_EACH_USE(use, value)
    readers += !node_is(use->node, "Shape");
  return readers == 1 && value->graph == match->rewriter->graph && value->producer;
}

// A mask that is expanded to the shape of the scores would broadcast to it anyway.
static Value *unexpanded(Value *mask, const Value *scores) {
  const Node *expand = producer_if(mask, "Expand");
  const Node *shape = expand ? producer_if(expand->inputs[1], "Shape") : NULL;
  return shape && shape->inputs[0] == scores && shape->attribute_count == 0 ? expand->inputs[0]
                                                                            : mask;
}

static bool has_rank(const Match *match, const Value *value) {
  const Fact *fact = rewrite_fact(match->rewriter, value);
  return fact->rank == match->rank && fact->type == TYPE_F32;
}

// If the value is another times or over a constant, moves to that other.
static bool peel_factor(const Match *match, Value **value, double *scale) {
  const Node *node = (*value)->producer;
  bool divides = is_arithmetic(node, "Div");
  if (!divides && !is_arithmetic(node, "Mul")) return false;
  int side = !divides && value_constant(node->inputs[0]);
  double factor;
  if (!scalar_within(node->inputs[!side], match->rank, &factor) ||
      !has_rank(match, node->inputs[side]))
    return false;
  factor = divides ? *scale / factor : *scale * factor;
  if (!isnormal((float)factor)) return false;
  *scale = factor;
  *value = node->inputs[side];
  return true;
}

// The source of a Reshape, Transpose and Reshape that together swap the last two of four axes.
static Value *swapped_through_reshapes(const Match *match, const Value *value) {
  const Node *outer = producer_if(value, "Reshape");
  const Node *swap = outer ? producer_if(outer->inputs[0], "Transpose") : NULL;
  const Node *inner = swap ? producer_if(swap->inputs[0], "Reshape") : NULL;
  if (!inner || match->rank != 4 || !has_rank(match, inner->inputs[0])) return NULL;
  const Fact *flat = rewrite_fact(match->rewriter, inner->outputs[0]);
  if (flat->rank != 3) return NULL;
  const Dim *from = rewrite_fact(match->rewriter, inner->inputs[0])->dims;
  const Dim *to = rewrite_fact(match->rewriter, value)->dims;
  int64_t perm[3];
  read_permutation(swap, 3, perm);
  bool proved = perm[0] == 0 && perm[1] == 2 && dim_equal(flat->dims[1], from[2]) &&
                dim_equal(flat->dims[2], from[3]) && dim_equal(to[0], from[0]) &&
                dim_equal(to[1], from[1]) && dim_equal(to[2], from[3]) && dim_equal(to[3], from[2]);
  return proved ? inner->inputs[0] : NULL;
}

// Looks through transposes and, if `scale` is given, constant factors.
static Operand peel_operand(const Match *match, Value *value, double *scale) {
  Operand operand = {value, {0, 1, 2, 3}};
  for (;;) {
    if (scale && peel_factor(match, &operand.source, scale)) continue;
    int64_t perm[ATTENTION_RANK] = {0, 1, 3, 2};
    Value *source = swapped_through_reshapes(match, operand.source);
    const Node *transpose = producer_if(operand.source, "Transpose");
    if (transpose) {
      read_permutation(transpose, match->rank, perm);
      source = transpose->inputs[0];
    }
    if (!source) return operand;
    operand.source = source;
    for (int axis = 0; axis < match->rank; axis++)
      operand.order[axis] = perm[operand.order[axis]];
  }
}

// The [batch, heads, rows, columns] whose heads an Unsqueeze, Expand and Reshape repeat, or NULL.
static Value *repeated_heads(const Match *match, const Operand *operand, int64_t *groups) {
  const Node *merge = producer_if(operand->source, "Reshape");
  const Node *expand = merge ? producer_if(merge->inputs[0], "Expand") : NULL;
  const Node *open = expand ? expand->inputs[0]->producer : NULL;
  if (match->rank != 4 || operand->order[1] != 1 ||
      !(node_is(open, "Unsqueeze") || node_is(open, "Reshape")) ||
      !has_rank(match, open->inputs[0]))
    return NULL;
  const Dim *from = rewrite_fact(match->rewriter, open->inputs[0])->dims;
  const Fact *opened = rewrite_fact(match->rewriter, open->outputs[0]);
  const Fact *expanded = rewrite_fact(match->rewriter, expand->outputs[0]);
  const Dim *to = rewrite_fact(match->rewriter, operand->source)->dims;
  if (opened->rank != 5 || expanded->rank != 5 || !dim_is_integer(expanded->dims[2]) ||
      expanded->dims[2].value < 1)
    return NULL;
  for (int axis = 0; axis < 4; axis++) {
    int wide = axis + (axis >= 2);
    if (!dim_equal(opened->dims[wide], from[axis]) ||
        !dim_equal(expanded->dims[wide], from[axis]) ||
        !dim_equal(to[axis], axis == 1 ? dim_mul(from[1], expanded->dims[2]) : from[axis]))
      return NULL;
  }
  *groups = expanded->dims[2].value;
  return open->inputs[0];
}

static void peel_groups(Match *match) {
  Operand *key = &match->operands[ATTENTION_KEY], *value = &match->operands[ATTENTION_VALUE];
  int64_t key_groups, value_groups;
  Value *keys = repeated_heads(match, key, &key_groups);
  Value *values = repeated_heads(match, value, &value_groups);
  if (!keys || !values || key_groups != value_groups) return;
  key->source = keys;
  value->source = values;
  match->groups = key_groups;
}

static bool match_product(Match *match, Value *scores) {
  while (is_private(match, scores) && peel_factor(match, &scores, &match->scale))
    continue;
  if (!is_private(match, scores)) return false;
  const Node *node = scores->producer;
  if (node_is(node, "Tanh") && match->softcap == 0 && match->scale > 0) {
    match->softcap = match->scale;
    return match_product(match, node->inputs[0]);
  }
  if (!node_is(node, "MatMul") || !has_rank(match, node->inputs[0]) ||
      !has_rank(match, node->inputs[1]))
    return false;
  for (int i = ATTENTION_QUERY; i <= ATTENTION_KEY; i++)
    match->operands[i] = peel_operand(match, node->inputs[i], &match->scale);
  return true;
}

static bool fits_scores(const Match *match, const Value *value) {
  int rank = rewrite_fact(match->rewriter, value)->rank;
  return rank >= 0 && rank <= match->rank;
}

// From the Softmax back to the product: up to two additions, and before them a Where.
static bool match_scores(Match *match, Value *scores, int additions) {
  if (!is_private(match, scores)) return false;
  const Node *node = scores->producer;
  bool adds = is_arithmetic(node, "Add") && additions < COUNT_OF(match->masks);
  if (!adds && !node_is(node, "Where")) return match_product(match, scores);
  for (int side = 0; side < 2; side++) {
    Match attempt = *match;
    bool found;
    if (adds) {
      attempt.masks[additions] = unexpanded(node->inputs[!side], node->inputs[side]);
      found = fits_scores(match, node->inputs[!side]) &&
              match_scores(&attempt, node->inputs[side], additions + 1);
    } else {
      attempt.condition = unexpanded(node->inputs[0], node->inputs[1 + side]);
      attempt.fill_where = side;
      found = fits_scores(match, attempt.condition) &&
              scalar_within(node->inputs[2 - side], match->rank, &attempt.fill) &&
              match_product(&attempt, node->inputs[1 + side]);
    }
    if (!found) continue;
    *match = attempt;
    return true;
  }
  return false;
}

// Where(IsNaN(weights), 0, weights), with which exporters clear fully masked rows.
static Value *skip_nan_guard(Match *match, Value *weights) {
  const Node *test = NULL, *choice = NULL;
  FOR_EACH_USE(use, weights) {
    if (!test && node_is(use->node, "IsNaN"))
      test = use->node;
    else if (!choice && node_is(use->node, "Where") && use->slot == 2)
      choice = use->node;
    else
      return weights;
  }
  double zero;
  if (!test || !choice || test->graph != weights->graph ||
      value_sole_reader(test->outputs[0]) != choice ||
      !scalar_within(choice->inputs[1], match->rank, &zero) || zero != 0)
    return weights;
  match->undefined_rows = UNDEFINED_ROWS_ZERO;
  return choice->outputs[0];
}

// A Softmax whose result no MatMul reads is not worth a word in the log.
static bool match_attention(Match *match, const Node *softmax) {
  const Rewriter *rewriter = match->rewriter;
  Value *weights = skip_nan_guard(match, softmax->outputs[0]);
  const Node *mix = NULL;
  FOR_EACH_USE(use, weights)
    if (node_is(use->node, "MatMul") && use->slot == 0) mix = use->node;
  if (!mix) return false;
  if (value_sole_reader(weights) != mix)
    return rewrite_decline(rewriter, softmax, "its result is also needed outside the attention");
  if (match->rank < 2 || match->rank > ATTENTION_RANK)
    return rewrite_decline(rewriter, softmax, "its input is not known to have 2 to 4 axes");
  const int64_t axis = node_axis(softmax);
  if (axis != -1 && axis != match->rank - 1)
    return rewrite_decline(rewriter, softmax, "it is not along the last axis");
  if (!has_rank(match, mix->inputs[1]))
    return rewrite_decline(rewriter, softmax, "the values are not float32 of the scores' rank");
  if (!match_scores(match, softmax->inputs[0], 0))
    return rewrite_decline(rewriter, softmax,
                           "its input is not a MatMul of its own rank, followed only by constant "
                           "factors, a cap, a Where and two masks, whose steps have no other use");
  match->operands[ATTENTION_VALUE] = peel_operand(match, mix->inputs[1], NULL);
  peel_groups(match);

  match->output = (Operand){mix->outputs[0], {0, 1, 2, 3}};
  const Node *transpose = value_sole_reader(mix->outputs[0]);
  if (node_is(transpose, "Transpose")) {
    Operand transposed = {transpose->outputs[0]};
    read_permutation(transpose, match->rank, transposed.order);
    if (transposed.order[match->rank - 1] == match->rank - 1) match->output = transposed;
  }
  return true;
}

Status fuse_attention(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph) {
    if (!node_is(node, "Softmax")) continue;
    Match match = {rewriter, rewrite_fact(rewriter, node->inputs[0])->rank, .scale = 1,
                   .groups = 1};
    if (!match_attention(&match, node)) continue;
    Node *fused =
        graph_add_node(rewriter->graph, match.output.source->producer,
                       (NodeSpec){"FusedAttention", DOMAIN_INTERNAL, node,
                                  INPUTS(match.operands[0].source, match.operands[1].source,
                                         match.operands[2].source, match.masks[0], match.masks[1],
                                         match.condition)});
    int64_t orders[4][ATTENTION_RANK];
    for (int i = 0; i < 4; i++)
      memcpy(orders[i], i < 3 ? match.operands[i].order : match.output.order, sizeof orders[i]);
    node_set_integers(fused, "orders", (const int64_t *)orders, 4 * ATTENTION_RANK);
    node_set_real(fused, "scale", (float)match.scale);
    node_set_real(fused, "softcap", (float)match.softcap);
    node_set_real(fused, "fill", (float)match.fill);
    node_set_integer(fused, "fill_where", match.fill_where);
    node_set_integer(fused, "groups", match.groups);
    node_set_integer(fused, "undefined_rows", match.undefined_rows);
    TRY(rewrite_replace(rewriter, match.output.source, fused));
  }
  return OK;
}
