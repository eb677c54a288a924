// Rotary position embedding that is spelled out: x * cosines + Concat(-second half of x, first half
// of x) * sines.
#include "ops/movement/transpose.h"
#include "optimize/fusion/matrix_passes.h"
#include "tensor/convert.h"

static bool is_last_axis(int64_t axis, int rank) { return axis == -1 || axis == rank - 1; }

static bool single_integer(const Node *node, int index, int64_t *integer) {
  if (!node_input(node, index)) return true;
  const Tensor *list = value_constant(node->inputs[index]);
  if (list && list->count == 1) *integer = tensor_integer_at(list, 0);
  return list && list->count == 1;
}

// The value of whose last axis `half` is the first (0) or the second (1) half, or NULL.
static Value *whole_of(Rewriter *rewriter, const Value *half, int which) {
  const Node *cut = half->producer;
  if (!node_is(cut, "Slice") && !node_is(cut, "Split")) return NULL;
  const Fact *part = rewrite_fact(rewriter, half), *whole = rewrite_fact(rewriter, cut->inputs[0]);
  const int rank = whole->rank;
  if (rank < 1 || part->rank != rank || !dim_is_integer(part->dims[rank - 1])) return NULL;
  const int64_t size = part->dims[rank - 1].value;
  if (size < 1 || !dim_is(whole->dims[rank - 1], saturating_mul(size, 2))) return NULL;
  if (node_is(cut, "Split"))
    return cut->output_count == 2 && half->slot == which ? cut->inputs[0] : NULL;
  int64_t start = 0, end, axis = 0, step = 1;
  const bool is_known = node_input(cut, 1) && single_integer(cut, 1, &start) &&
                        single_integer(cut, 2, &end) && single_integer(cut, 3, &axis) &&
                        single_integer(cut, 4, &step);
  return is_known && is_last_axis(axis, rank) && step == 1 &&
                 (start < 0 ? start + 2 * size : start) == which * size
             ? cut->inputs[0]
             : NULL;
}

// The x of Concat(-second half of x, first half of x), or NULL.
static Value *unturned(Rewriter *rewriter, const Value *turned) {
  const Node *concat = rewrite_private_producer(rewriter, turned, "Concat");
  if (!concat || concat->input_count != 2 ||
      !is_last_axis(node_axis(concat), rewrite_fact(rewriter, turned)->rank))
    return NULL;
  const Node *negation = producer_if(concat->inputs[0], "Neg");
  Value *x = negation ? whole_of(rewriter, negation->inputs[0], 1) : NULL;
  return x && x == whole_of(rewriter, concat->inputs[1], 0) ? x : NULL;
}

// Whether it has a float for each column of x.
static bool is_table_for(Rewriter *rewriter, const Value *table, const Value *x) {
  const Fact *fact = rewrite_fact(rewriter, table), *own = rewrite_fact(rewriter, x);
  return rewrite_fuses(rewriter, fact->type) && own->type == fact->type && fact->rank >= 1 &&
         dim_equal(fact->dims[fact->rank - 1], own->dims[own->rank - 1]);
}

static Status replace_sum(Rewriter *rewriter, Node *sum, Value *x, Value *cosines, Value *sines) {
  const int rank = rewrite_fact(rewriter, x)->rank;
  const Node *transpose = producer_if(x, "Transpose");
  int64_t perm[MAX_RANK];
  if (transpose) read_permutation(transpose, rank, perm);
  const bool keeps_rows = transpose && perm[rank - 1] == rank - 1;
  Node *fused =
      graph_add_node(rewriter->graph, sum,
                     (NodeSpec){"RotateHalves", DOMAIN_INTERNAL, sum,
                                INPUTS(keeps_rows ? transpose->inputs[0] : x, cosines, sines)});
  if (keeps_rows) node_set_integers(fused, "perm", perm, rank);
  return rewrite_fuse(rewriter, sum->outputs[0], fused);
}

static Status fuse_around_sum(Rewriter *rewriter, Node *sum) {
  for (int side = 0; side < 2; side++) {
    const Node *straight = rewrite_private_producer(rewriter, sum->inputs[side], "Mul");
    const Node *crossed = rewrite_private_producer(rewriter, sum->inputs[!side], "Mul");
    for (int factor = 0; straight && crossed && factor < 2; factor++) {
      Value *x = unturned(rewriter, crossed->inputs[factor]);
      if (!x || (straight->inputs[0] != x && straight->inputs[1] != x)) continue;
      Value *cosines = other_operand(straight, x), *sines = crossed->inputs[!factor];
      if (is_table_for(rewriter, cosines, x) && is_table_for(rewriter, sines, x))
        return replace_sum(rewriter, sum, x, cosines, sines);
      rewrite_decline(rewriter, sum, "its factors are not known to have a float for each column");
    }
  }
  return OK;
}

Status fuse_rotary_patterns(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph)
    if (is_arithmetic(node, "Add")) TRY(fuse_around_sum(rewriter, node));
  return OK;
}
