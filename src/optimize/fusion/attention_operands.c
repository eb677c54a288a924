#include "optimize/fusion/attention_operands.h"

#include "ops/movement/transpose.h"
#include "tensor/convert.h"

#include <math.h>

enum { OPENED_RANK = ATTENTION_RANK + 1 };

static const Fact *fact_of(const Peeling *peeling, const Value *value) {
  return rewrite_fact(peeling->rewriter, value);
}

bool peel_factor(const Peeling *peeling, Value **value) {
  const Node *node = (*value)->producer;
  const bool divides = is_arithmetic(node, "Div");
  if (!divides && !is_arithmetic(node, "Mul")) return false;
  const int side = !divides && value_constant(node->inputs[0]);
  const Fact *other = fact_of(peeling, node->inputs[side]);
  double factor;
  if (!scalar_within(node->inputs[!side], peeling->rank, &factor) || other->rank != peeling->rank ||
      !rewrite_fuses(peeling->rewriter, other->type))
    return false;
  factor = divides ? *peeling->scale / factor : *peeling->scale * factor;
  if (!isnormal((float)factor)) return false;
  *peeling->scale = factor;
  *value = node->inputs[side];
  return true;
}

// Whether the value has these sizes, where that is as many elements as its node reads. The facts
// do not say so where a Reshape's target has a size that may be 0, or -1 beside one.
static bool has_sizes(const Peeling *peeling, const Value *value, int rank, const Dim *sizes,
                      bool *refuses_empty) {
  const Fact *fact = fact_of(peeling, value);
  if (fact->rank != rank) return false;
  const Node *reshape = producer_if(value, "Reshape");
  const Dim *target = reshape ? fact_of(peeling, reshape->inputs[1])->values : NULL;
  bool may_copy = false;
  for (int axis = 0; axis < rank; axis++) {
    if (dim_equal(fact->dims[axis], sizes[axis])) continue;
    if (!target || !(dim_equal(target[axis], sizes[axis]) || dim_is(target[axis], -1)))
      return false;
    may_copy |= !dim_is(target[axis], -1);
  }
  *refuses_empty |= may_copy;
  return true;
}

// The source of a Reshape, Transpose and Reshape that together swap the last two of four axes.
static Value *swapped_through_reshapes(const Peeling *peeling, Operand *operand) {
  const Node *outer = producer_if(operand->source, "Reshape");
  const Node *swap = outer ? producer_if(outer->inputs[0], "Transpose") : NULL;
  const Node *inner = swap ? producer_if(swap->inputs[0], "Reshape") : NULL;
  if (!inner || peeling->rank != 4 || fact_of(peeling, inner->inputs[0])->rank != 4) return NULL;
  const Dim *from = fact_of(peeling, inner->inputs[0])->dims;
  const Dim flat[] = {dim_mul(from[0], from[1]), from[2], from[3]};
  const Dim swapped[] = {from[0], from[1], from[3], from[2]};
  bool refuses_empty = false;
  if (!has_sizes(peeling, inner->outputs[0], 3, flat, &refuses_empty) ||
      !has_sizes(peeling, operand->source, 4, swapped, &refuses_empty))
    return NULL;
  int64_t perm[3];
  read_permutation(swap, 3, perm);
  if (perm[0] != 0 || perm[1] != 2) return NULL;
  operand->refuses_empty |= refuses_empty;
  return inner->inputs[0];
}

static bool peel_widening(const Peeling *peeling, Value **value) {
  const Node *cast = producer_if(*value, "Cast");
  if (!cast || fact_of(peeling, *value)->type != TYPE_F32 ||
      !type_in(fact_of(peeling, cast->inputs[0])->type, TYPES_HALF))
    return false;
  *value = cast->inputs[0];
  return true;
}

void peel_operand(const Peeling *peeling, Operand *operand) {
  for (;;) {
    if (peeling->scale && peel_factor(peeling, &operand->source)) continue;
    if (peeling->takes_halves && peel_widening(peeling, &operand->source)) continue;
    int64_t perm[ATTENTION_RANK] = {0, 1, 3, 2};
    const Node *transpose = producer_if(operand->source, "Transpose");
    if (transpose) read_permutation(transpose, peeling->rank, perm);
    Value *source = transpose ? transpose->inputs[0] : swapped_through_reshapes(peeling, operand);
    if (!source) return;
    operand->source = source;
    for (int axis = 0; axis < peeling->rank; axis++)
      operand->order[axis] = perm[operand->order[axis]];
  }
}

// How often an Expand or a Tile repeats an axis of size 1, if it leaves the others alone; else 0.
static int64_t repetitions(const Peeling *peeling, const Node *node, int rank, int repeated) {
  if (!node_is(node, "Expand") && !node_is(node, "Tile")) return 0;
  const Fact *from = fact_of(peeling, node->inputs[0]), *to = fact_of(peeling, node->outputs[0]);
  if (from->rank != rank || to->rank != rank || !dim_is(from->dims[repeated], 1) ||
      !dim_is_integer(to->dims[repeated]))
    return 0;
  for (int axis = 0; axis < rank; axis++)
    if (axis != repeated && !dim_equal(from->dims[axis], to->dims[axis])) return 0;
  return to->dims[repeated].value;
}

// Whether an Expand's target, with its repeated axis merged, is also that of the Reshape after it.
// Then the source broadcasts to that shape, or one of the two fails.
static bool match_targets(const Peeling *peeling, const Node *expand, const Node *merge,
                          Operand *found) {
  const Fact *wide = fact_of(peeling, expand->inputs[1]),
             *flat = fact_of(peeling, merge->inputs[1]);
  const int heads = found->head_axis;
  if (!wide->values || !flat->values || !dim_is(fact_count(wide), OPENED_RANK) ||
      !dim_is(fact_count(flat), ATTENTION_RANK))
    return false;
  const Dim groups = wide->values[heads + 1];
  if (!dim_is_integer(groups) || groups.value < 1) return false;
  for (int axis = 0; axis < ATTENTION_RANK; axis++) {
    const Dim size = wide->values[axis + (axis > heads)];
    if (!dim_equal(flat->values[axis], axis == heads ? dim_mul(size, groups) : size)) return false;
  }
  found->groups = groups.value;
  found->shape = merge->inputs[1];
  found->refuses_empty |= !node_integer(merge, "allowzero", 0);
  return true;
}

// A new axis after the heads is repeated, and then merged with them.
static bool match_merged_axis(const Peeling *peeling, Operand *found) {
  const Node *merge = producer_if(found->repeated, "Reshape");
  const Node *repeat = merge ? merge->inputs[0]->producer : NULL;
  if (!node_is(repeat, "Expand") && !node_is(repeat, "Tile")) return false;
  const Node *open = repeat->inputs[0]->producer;
  if (!node_is(open, "Unsqueeze") && !node_is(open, "Reshape")) return false;
  found->distinct = open->inputs[0];
  const Fact *from = fact_of(peeling, found->distinct);
  if (from->rank != ATTENTION_RANK) return false;
  const int heads = found->head_axis;
  Dim opened[OPENED_RANK], merged[ATTENTION_RANK];
  opened[heads + 1] = dim_of(1);
  for (int axis = 0; axis < ATTENTION_RANK; axis++)
    opened[axis + (axis > heads)] = merged[axis] = from->dims[axis];
  if (!has_sizes(peeling, open->outputs[0], OPENED_RANK, opened, &found->refuses_empty))
    return false;
  found->groups = repetitions(peeling, repeat, OPENED_RANK, heads + 1);
  merged[heads] = dim_mul(merged[heads], dim_of(found->groups));
  return (found->groups &&
          has_sizes(peeling, found->repeated, ATTENTION_RANK, merged, &found->refuses_empty)) ||
         (node_is(repeat, "Expand") && match_targets(peeling, repeat, merge, found));
}

// A Gather of the heads 0, 0, 1, 1 and so on.
static bool match_gathered_heads(const Peeling *peeling, Operand *found) {
  const Node *gather = found->repeated->producer;
  const Fact *from = fact_of(peeling, gather->inputs[0]);
  const Tensor *indices = value_constant(gather->inputs[1]);
  const int64_t axis = node_axis(gather);
  if (from->rank != ATTENTION_RANK || !indices || indices->rank != 1 ||
      (axis < 0 ? axis + ATTENTION_RANK : axis) != found->head_axis)
    return false;
  const Dim heads = from->dims[found->head_axis];
  if (!dim_is_integer(heads) || heads.value < 1 || indices->count % heads.value) return false;
  found->distinct = gather->inputs[0];
  found->groups = indices->count / heads.value;
  for (int64_t i = 0; i < indices->count; i++)
    if (tensor_integer_at(indices, i) != i / found->groups) return false;
  return found->groups > 0;
}

bool peel_repeated_heads(const Peeling *peeling, Operand *operand) {
  if (peeling->rank != ATTENTION_RANK) return false;
  Operand found = *operand;
  found.repeated = operand->source;
  found.head_axis = (int)operand->order[1];
  const Node *node = found.repeated->producer;
  found.groups = repetitions(peeling, node, ATTENTION_RANK, found.head_axis);
  if (found.groups)
    found.distinct = node->inputs[0];
  else if (!(node_is(node, "Gather") ? match_gathered_heads : match_merged_axis)(peeling, &found))
    return false;
  found.source = found.distinct;
  *operand = found;
  if (!operand->shape) peel_operand(peeling, operand);
  return true;
}

static int64_t shape_bound(const Node *shape, const char *name, int64_t fallback) {
  const int64_t bound = node_integer(shape, name, fallback);
  return clamp_i64(bound < 0 ? bound + ATTENTION_RANK : bound, 0, ATTENTION_RANK);
}

// An attention in a branch may not run, and then would not refuse what the repetition does.
Status measure_distinct_heads(Rewriter *rewriter, const Operand *operand) {
  if (!operand->repeated || operand->shape || operand->repeated->graph != rewriter->graph)
    return OK;
  int64_t factors[ATTENTION_RANK] = {1, 1, 1, 1};
  factors[operand->head_axis] = operand->groups;
  FOR_EACH_USE(use, operand->repeated) {
    Node *old = use->node;
    if (!node_is(old, "Shape") || old->graph != rewriter->graph) continue;
    Node *shape = graph_add_node(rewriter->graph, old,
                                 (NodeSpec){"Shape", .like = old, INPUTS(operand->distinct)});
    node_copy_attributes(shape, old);
    TRY(rewrite_commit(rewriter, shape));
    const int64_t start = shape_bound(old, "start", 0),
                  count = max_i64(shape_bound(old, "end", ATTENTION_RANK) - start, 0);
    Value *scale = rewrite_new_integers(rewriter, "groups", factors + start, (int)count);
    Node *scaled = graph_add_node(rewriter->graph, old,
                                  (NodeSpec){"Mul", .like = old, INPUTS(shape->outputs[0], scale)});
    TRY(rewrite_replace(rewriter, old->outputs[0], scaled));
  }
  return OK;
}
