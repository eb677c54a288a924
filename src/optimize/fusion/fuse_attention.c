// MatMul, Softmax and MatMul become one FusedAttention, together with the scales, masks and
// transposes around them.
#include "kernels/attention/attention.h"
#include "ops/movement/transpose.h"
#include "optimize/fusion/attention_operands.h"
#include "optimize/fusion/matrix_passes.h"
#include "tensor/convert.h"

#include <math.h>
#include <string.h>

typedef struct {
  Rewriter *rewriter;
  int rank;
  Operand operands[3], output;
  const Fact *weights;                       // As the second product reads them
  Value *adjusters[ATTENTION_CONDITION + 1]; // From ATTENTION_MASK on
  Value *head_factors; // Or NULL: a constant for each head, by which the queries are to be scaled
  unsigned split_inputs;
  int64_t period;
  double scale, softcap, fill;
  bool fill_where, bias_first;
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
  return fact->rank == match->rank && rewrite_fuses(match->rewriter, fact->type);
}

// The factors of queries and keys join the scale. Keys and values may stay 16-bit, and the queries
// have the type of the result.
static Peeling peeling_for(Match *match, int operand) {
  return (Peeling){.rewriter = match->rewriter,
                   .rank = match->rank,
                   .scale = operand == ATTENTION_VALUE ? NULL : &match->scale,
                   .takes_halves = operand != ATTENTION_QUERY || match->weights->type != TYPE_F32};
}

static void find_operand(Match *match, int operand, Value *value) {
  const Peeling peeling = peeling_for(match, operand);
  match->operands[operand] = plain_operand(value);
  peel_operand(&peeling, &match->operands[operand]);
}

// Only if keys and values are repeated alike.
static void peel_groups(Match *match) {
  Match grouped = *match;
  for (int i = ATTENTION_KEY; i <= ATTENTION_VALUE; i++) {
    const Peeling peeling = peeling_for(&grouped, i);
    if (!peel_repeated_heads(&peeling, &grouped.operands[i])) return;
  }
  if (grouped.operands[ATTENTION_KEY].groups == grouped.operands[ATTENTION_VALUE].groups)
    *match = grouped;
}

static bool peel_head_factors(Match *match, Value **scores) {
  const Node *node = (*scores)->producer;
  if (match->head_factors || !is_arithmetic(node, "Mul")) return false;
  const int side = value_constant(node->inputs[0]) != NULL;
  const Tensor *factors = value_constant(node->inputs[!side]);
  if (!factors || factors->rank < 3 || factors->rank > match->rank ||
      dims_product(factors->dims, factors->rank - 2, factors->rank) != 1)
    return false;
  // Others could take the queries out of the range of floats, and not the scores.
  for (int64_t i = 0; i < factors->count; i++)
    if (!(fabs(tensor_real_at(factors, i)) >= 1e-4 && fabs(tensor_real_at(factors, i)) <= 1e4))
      return false;
  match->head_factors = node->inputs[!side];
  *scores = node->inputs[side];
  return true;
}

// Before widening, the scores of a 16-bit model pass through Casts. They stay floats here.
static bool converts_scores(const Match *match, const Node *node) {
  return match->rewriter->taker && node_is(node, "Cast") &&
         rewrite_fuses(match->rewriter, rewrite_fact(match->rewriter, node->inputs[0])->type) &&
         rewrite_fuses(match->rewriter, rewrite_fact(match->rewriter, node->outputs[0])->type);
}

static bool match_product(Match *match, Value *scores) {
  const Peeling peeling = peeling_for(match, ATTENTION_QUERY);
  while (is_private(match, scores) &&
         (peel_factor(&peeling, &scores) || peel_head_factors(match, &scores)))
    continue;
  if (!is_private(match, scores)) return false;
  const Node *node = scores->producer;
  if (converts_scores(match, node)) return match_product(match, node->inputs[0]);
  if (node_is(node, "Tanh") && match->softcap == 0 && !match->head_factors && match->scale > 0) {
    match->softcap = match->scale;
    return match_product(match, node->inputs[0]);
  }
  if (!node_is(node, "MatMul") || !has_rank(match, node->inputs[0]) ||
      !has_rank(match, node->inputs[1]))
    return false;
  match->operands[ATTENTION_QUERY] = plain_operand(node->inputs[0]);
  for (int i = match->head_factors ? ATTENTION_KEY : ATTENTION_QUERY; i <= ATTENTION_KEY; i++)
    find_operand(match, i, node->inputs[i]);
  return true;
}

static const Fact *fact_of(const Match *match, const Value *value) {
  return rewrite_fact(match->rewriter, value);
}

static bool is_split(const Match *match, const Value *scores) {
  return fact_of(match, scores)->rank > match->rank;
}

// Exporters give the scores a further axis for the sake of a mask: the heads apart from the batch,
// or an image's windows apart from the images. Moves `*scores` to before a Reshape that splits the
// first axis so, or joins the two again. The operator checks that the masks add no scores.
static bool peel_reshape(Match *match, Value **scores) {
  const Node *reshape = (*scores)->producer;
  const Fact *from = fact_of(match, reshape->inputs[0]), *to = fact_of(match, *scores);
  const Fact *plain = is_split(match, *scores) ? from : to;
  if (match->rank < 3 || plain->rank != match->rank ||
      from->rank + to->rank != 2 * match->rank + 1 || !fact_same_shape(plain, match->weights))
    return false;
  if (plain == from) {
    if (match->period || !dim_is_integer(to->dims[1]) || to->dims[1].value < 1 ||
        !dim_equal(from->dims[0], dim_mul(to->dims[0], to->dims[1])))
      return false;
    match->period = to->dims[1].value;
  }
  // A 0 in either target would have copied another axis.
  for (int axis = 1; axis < match->rank; axis++)
    if (!dim_at_most(dim_of(1), plain->dims[axis]) ||
        (plain == from && !dim_equal(from->dims[axis], to->dims[axis + 1])))
      return false;
  *scores = reshape->inputs[0];
  return true;
}

// Takes the operand as an input of the fused node, if it adds no axis to the scores.
static bool take_operand(Match *match, int index, Value *operand, const Value *scores) {
  match->adjusters[index] = operand = unexpanded(operand, scores);
  if (is_split(match, scores)) match->split_inputs |= INPUT_BIT(index);
  const int rank = fact_of(match, operand)->rank;
  return rank >= 0 && rank <= fact_of(match, scores)->rank;
}

static bool match_scores(Match *match, Value *scores);

// With the scores on the given side of an Add or a Where.
static bool match_adjustment(Match *match, const Node *node, int side) {
  if (node_is(node, "Where")) {
    match->fill_where = side;
    return scalar_within(node->inputs[2 - side], match->rank, &match->fill) &&
           take_operand(match, ATTENTION_CONDITION, node->inputs[0], node->inputs[1 + side]) &&
           match_scores(match, node->inputs[1 + side]);
  }
  match->bias_first = match->adjusters[ATTENTION_CONDITION];
  const bool is_bias = match->bias_first || match->adjusters[ATTENTION_MASK];
  return take_operand(match, is_bias ? ATTENTION_BIAS : ATTENTION_MASK, node->inputs[!side],
                      node->inputs[side]) &&
         match_scores(match, node->inputs[side]);
}

// From the Softmax back to the product: up to two additions, and a Where before or between them.
static bool match_scores(Match *match, Value *scores) {
  if (!is_private(match, scores)) return false;
  const Node *node = scores->producer;
  if (converts_scores(match, node)) return match_scores(match, node->inputs[0]);
  if (node_is(node, "Reshape")) return peel_reshape(match, &scores) && match_scores(match, scores);
  const bool adjusts = (is_arithmetic(node, "Add") && !match->adjusters[ATTENTION_BIAS]) ||
                       (node_is(node, "Where") && !match->adjusters[ATTENTION_CONDITION]);
  if (!adjusts)
    return !is_split(match, scores) &&
           (!match->period || fact_same_shape(fact_of(match, scores), match->weights)) &&
           match_product(match, scores);
  for (int side = 0; side < 2; side++) {
    Match attempt = *match;
    if (!match_adjustment(&attempt, node, side)) continue;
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

// A 16-bit model takes its softmax in floats and casts the weights back. Like its other
// intermediate results, they stay floats here.
static Value *skip_rounding(const Match *match, Value *weights) {
  const Node *narrow = value_sole_reader(weights);
  const Node *widen = node_is(narrow, "Cast") ? value_sole_reader(narrow->outputs[0]) : NULL;
  if (node_is(widen, "Cast") && has_rank(match, widen->outputs[0]) &&
      type_in(rewrite_fact(match->rewriter, narrow->outputs[0])->type, TYPES_HALF))
    return widen->outputs[0];
  return converts_scores(match, narrow) ? narrow->outputs[0] : weights;
}

// A Softmax whose result no MatMul reads is not worth a word in the log.
static bool match_attention(Match *match, const Node *softmax) {
  const Rewriter *rewriter = match->rewriter;
  Value *weights = skip_rounding(match, skip_nan_guard(match, softmax->outputs[0]));
  if (rewriter->taker && !match->undefined_rows) weights = skip_nan_guard(match, weights);
  const Node *mix = NULL, *join = value_sole_reader(weights);
  Value *split = node_is(join, "Reshape") ? weights : NULL;
  if (split) weights = join->outputs[0];
  FOR_EACH_USE(use, weights)
    if (node_is(use->node, "MatMul") && use->slot == 0) mix = use->node;
  if (!mix) return false;
  match->weights = fact_of(match, weights);
  const int rank = match->rank;
  if (split) match->rank = match->weights->rank;
  if (value_sole_reader(weights) != mix)
    return rewrite_decline(rewriter, softmax, "its result is also needed outside the attention");
  if (match->rank < 2 || match->rank > ATTENTION_RANK)
    return rewrite_decline(rewriter, softmax, "its input is not known to have 2 to 4 axes");
  const int64_t axis = node_axis(softmax);
  if (axis != -1 && axis != rank - 1)
    return rewrite_decline(rewriter, softmax, "it is not along the last axis");
  if (!has_rank(match, mix->inputs[1]))
    return rewrite_decline(rewriter, softmax, "the values are not float32 of the scores' rank");
  if (split && !peel_reshape(match, &weights))
    return rewrite_decline(rewriter, softmax,
                           "its result is not known to be reshaped only by joining two axes");
  if (!match_scores(match, softmax->inputs[0]))
    return rewrite_decline(rewriter, softmax,
                           "its input is not a MatMul of its own rank, followed only by constant "
                           "factors, a cap, a Where, two masks and a split of the first axis, "
                           "whose steps have no other use");
  if (fact_of(match, match->operands[ATTENTION_QUERY].source)->type != match->weights->type ||
      (match->head_factors && fact_of(match, match->head_factors)->type != match->weights->type))
    return rewrite_decline(rewriter, softmax, "the queries have another type than the result");
  find_operand(match, ATTENTION_VALUE, mix->inputs[1]);
  peel_groups(match);

  match->output = plain_operand(mix->outputs[0]);
  const Node *transpose = value_sole_reader(mix->outputs[0]);
  if (node_is(transpose, "Transpose")) {
    Operand transposed = {transpose->outputs[0]};
    read_permutation(transpose, match->rank, transposed.order);
    if (transposed.order[match->rank - 1] == match->rank - 1) match->output = transposed;
  }
  return true;
}

static Status add_fused_node(const Match *match, const Node *softmax) {
  Rewriter *rewriter = match->rewriter;
  const Operand *query = &match->operands[ATTENTION_QUERY], *key = &match->operands[ATTENTION_KEY],
                *value = &match->operands[ATTENTION_VALUE];
  Value *queries = query->source;
  if (match->head_factors) {
    Node *scaled =
        graph_add_node(rewriter->graph, match->output.source->producer,
                       (NodeSpec){"Mul", .like = softmax, INPUTS(queries, match->head_factors)});
    TRY(rewrite_commit(rewriter, scaled));
    queries = scaled->outputs[0];
  }
  Node *fused = graph_add_node(
      rewriter->graph, match->output.source->producer,
      (NodeSpec){"FusedAttention", DOMAIN_INTERNAL, softmax,
                 INPUTS(queries, key->source, value->source, match->adjusters[ATTENTION_MASK],
                        match->adjusters[ATTENTION_BIAS], match->adjusters[ATTENTION_CONDITION],
                        key->shape, value->shape)});
  int64_t orders[4][ATTENTION_RANK], refuses_empty = 0;
  memcpy(orders[3], match->output.order, sizeof orders[3]);
  for (int i = ATTENTION_QUERY; i <= ATTENTION_VALUE; i++) {
    memcpy(orders[i], match->operands[i].order, sizeof orders[i]);
    if (match->operands[i].refuses_empty) refuses_empty |= INPUT_BIT(i);
    TRY(measure_distinct_heads(rewriter, &match->operands[i]));
  }
  node_set_integers(fused, "orders", (const int64_t *)orders, 4 * ATTENTION_RANK);
  node_set_integer(fused, "refuses_empty", refuses_empty);
  node_set_real(fused, "scale", (float)match->scale);
  node_set_real(fused, "softcap", (float)match->softcap);
  node_set_real(fused, "fill", (float)match->fill);
  node_set_integer(fused, "fill_where", match->fill_where);
  node_set_integer(fused, "bias_first", match->bias_first);
  node_set_integer(fused, "split_inputs", match->split_inputs);
  node_set_integer(fused, "period", match->period);
  node_set_integer(fused, "groups", key->groups);
  node_set_integer(fused, "undefined_rows", match->undefined_rows);
  return rewrite_fuse(rewriter, match->output.source, fused);
}

Status fuse_attention(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph) {
    if (!node_is(node, "Softmax")) continue;
    Match match = {rewriter, rewrite_fact(rewriter, node->inputs[0])->rank, .scale = 1};
    if (match_attention(&match, node)) TRY(add_fused_node(&match, node));
  }
  return OK;
}
