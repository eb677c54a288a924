// A Transpose of a Transpose, and a Reshape of another change of shape, skip the first step.
#include "ops/movement/transpose.h"
#include "optimize/portable/passes.h"
#include "tensor/convert.h"

// In one round, so that a long chain with many readers does not take quadratic time.
enum { MOST_SKIPPED = 8 };

static Status shorten_transposes(Rewriter *rewriter, Node *node) {
  const int rank = rewrite_fact(rewriter, node->outputs[0])->rank;
  Value *source = node->inputs[0];
  const Node *first = source->producer;
  const bool is_chain = node_is(first, "Transpose") && node_is_sound(rewriter, first);
  if (is_chain) source = first->inputs[0];

  int64_t perm[MAX_RANK], earlier[MAX_RANK];
  read_permutation(node, rank, perm);
  if (is_chain) read_permutation(first, rank, earlier);
  bool moves = false;
  for (int axis = 0; axis < rank; axis++) {
    if (is_chain) perm[axis] = earlier[perm[axis]];
    moves |= perm[axis] != axis;
  }
  if (!moves) {
    value_replace_uses(node->outputs[0], source);
    rewriter->changed = true;
    return OK;
  }
  if (!is_chain) return OK;
  node_set_input(node, 0, source);
  node_set_integers(node, "perm", perm, rank);
  return rewrite_commit(rewriter, node);
}

static bool is_infallible_view(Rewriter *rewriter, const Node *node) {
  const bool is_view = node_is(node, "Reshape") || node_is(node, "Flatten") ||
                       node_is(node, "Squeeze") || node_is(node, "Unsqueeze");
  if (!is_view || !node_is_sound(rewriter, node)) return false;
  if (node_input(node, 1) && !value_constant(node->inputs[1])) return false;
  const Fact *input = rewrite_fact(rewriter, node->inputs[0]);
  if (input->rank < 0) return false;
  // With an empty axis beside it, a size that must be 1 leaves no trace in the count.
  const Dim count = fact_count(input);
  return !dim_is(count, 0) &&
         dim_equal(count, fact_count(rewrite_fact(rewriter, node->outputs[0])));
}

// A 0 copies an axis of the operand, and beside it what -1 means for an empty tensor depends on the
// operand's other axes.
static bool means_the_same(const Tensor *target, const Fact *before, const Fact *after) {
  bool copies = false, is_open = false;
  for (int axis = 0; axis < target->count; axis++) {
    const int64_t size = tensor_integer_at(target, axis);
    is_open |= size == -1;
    if (size != 0) continue;
    copies = true;
    if (axis >= min_i64(before->rank, after->rank) ||
        !dim_equal(before->dims[axis], after->dims[axis]))
      return false;
  }
  return !(copies && is_open);
}

static void shorten_reshapes(Rewriter *rewriter, Node *node) {
  const Tensor *target = value_constant(node->inputs[1]);
  for (int step = 0; target && step < MOST_SKIPPED; step++) {
    if (!is_infallible_view(rewriter, node->inputs[0]->producer)) break;
    Value *source = node->inputs[0]->producer->inputs[0];
    if (!means_the_same(target, rewrite_fact(rewriter, node->inputs[0]),
                        rewrite_fact(rewriter, source)))
      break;
    node_set_input(node, 0, source);
    rewriter->changed = true;
  }
}

Status shorten_chains(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph) {
    if (node_is(node, "Transpose") && node_is_sound(rewriter, node))
      TRY(shorten_transposes(rewriter, node));
    else if (node_is(node, "Reshape") && node_is_sound(rewriter, node))
      shorten_reshapes(rewriter, node);
  }
  return OK;
}
