// Attention by relative position multiplies each query or key by a table with a column for every
// distance, and gathers the columns that it needs. That becomes one GatheredProduct, together with
// the factors, the transposition and the addition after it.
#include <math.h>
#include <string.h>

#include "ops/movement/transpose.h"
#include "optimize/fusion/matrix_passes.h"

enum { RANK = 3 };

typedef struct {
  Rewriter *rewriter;
  Value *tables, *indices, *addend, *result;
  bool tables_transposed, transposed;
  double scale, offset;
} Match;

static const Fact *fact_of(const Match *match, const Value *value) {
  return rewrite_fact(match->rewriter, value);
}

static bool swaps_last_axes(const Node *node) {
  if (!node_is(node, "Transpose")) return false;
  int64_t permutation[RANK];
  read_permutation(node, RANK, permutation);
  return permutation[0] == 0 && permutation[1] == 2;
}

// What a Tile or an Expand repeats, if it is sure to do so along the first axis alone.
static Value *unrepeated(const Match *match, Value *value) {
  const Node *node = value->producer;
  const bool tiles = node_is(node, "Tile");
  if (!tiles && !node_is(node, "Expand")) return value;
  const Fact *source = fact_of(match, node->inputs[0]), *operand = fact_of(match, node->inputs[1]);
  if (source->rank != RANK || !operand->values || !dim_is(fact_count(operand), RANK) ||
      !dim_is_nonnegative(operand->values[0]) || (!tiles && !dim_is(source->dims[0], 1)))
    return value;
  for (int axis = 1; axis < RANK; axis++)
    if (!dim_is(operand->values[axis], 1) &&
        (tiles || !dim_equal(operand->values[axis], source->dims[axis])))
      return value;
  return node->inputs[0];
}

// An Expand of constant indices has been folded by now.
static Value *distinct_indices(const Match *match, Value *indices) {
  const Tensor *all = value_constant(indices);
  if (!all || all->dims[0] < 2) return unrepeated(match, indices);
  const size_t bytes = tensor_bytes(all) / all->dims[0];
  if (memcmp(all->data, (const char *)all->data + bytes, tensor_bytes(all) - bytes) != 0)
    return indices;
  void *elements;
  Value *first = rewrite_new_constant(match->rewriter, indices->name, all->type, RANK,
                                      (int64_t[]){1, all->dims[1], all->dims[2]}, &elements);
  memcpy(elements, all->data, bytes);
  return first;
}

static void peel_tables(Match *match) {
  for (;;) {
    Value *source = unrepeated(match, match->tables);
    if (swaps_last_axes(source->producer)) {
      match->tables_transposed ^= true;
      source = source->producer->inputs[0];
    }
    if (source == match->tables) return;
    match->tables = source;
  }
}

// False once nothing more can follow.
static bool absorb_reader(Match *match) {
  const Node *reader = value_sole_reader(match->result);
  const bool divides = is_arithmetic(reader, "Div"), adds = is_arithmetic(reader, "Add");
  double number;
  if (swaps_last_axes(reader)) {
    match->transposed ^= true;
  } else if (divides || is_arithmetic(reader, "Mul")) {
    if (!scalar_within(divides ? reader->inputs[1] : other_operand(reader, match->result), RANK,
                       &number))
      return false;
    number = divides ? match->scale / number : match->scale * number;
    if (!isnormal((float)number)) return false;
    match->scale = number;
  } else if (adds) {
    Value *addend = other_operand(reader, match->result);
    if (fact_same_shape(fact_of(match, addend), fact_of(match, match->result)))
      match->addend = addend;
    else if (!scalar_within(addend, RANK, &match->offset))
      return false;
  } else {
    return false;
  }
  match->result = reader->outputs[0];
  return !adds;
}

static const char *find_obstacle(const Match *match, const Node *gather, const Node *product) {
  const Fact *a = fact_of(match, product->inputs[0]), *tables = fact_of(match, match->tables),
             *indices = fact_of(match, match->indices);
  if (a->type != TYPE_F32 || a->rank != RANK || tables->rank != RANK || indices->rank != RANK)
    return "its product is not one of floats with three axes";
  if (node_axis(gather) != -1 && node_axis(gather) != RANK - 1)
    return "it is not along the last axis";
  if (value_sole_reader(product->outputs[0]) != gather) return "all of the product is needed";
  if (!dim_equal(a->dims[0], tables->dims[0]) || !dim_equal(a->dims[0], indices->dims[0]) ||
      !dim_equal(a->dims[1], indices->dims[1]))
    return "the operands and the indices are not known to have the same batch and rows";
  for (int axis = 1; axis < RANK; axis++)
    if (!dim_is_integer(tables->dims[axis]) || tables->dims[axis].value < 1 ||
        tables->dims[axis].value > INT32_MAX)
      return "the product's columns and terms are not fixed";
  return NULL;
}

static Status fuse_gather(Rewriter *rewriter, const Node *gather, const Node *product) {
  Match match = {.rewriter = rewriter,
                 .tables = product->inputs[1],
                 .indices = gather->inputs[1],
                 .result = gather->outputs[0],
                 .scale = 1,
                 .offset = -0.0};
  const char *obstacle = find_obstacle(&match, gather, product);
  if (obstacle) {
    rewrite_decline(rewriter, gather, obstacle);
    return OK;
  }
  peel_tables(&match);
  while (absorb_reader(&match))
    continue;
  Node *fused =
      graph_add_node(rewriter->graph, match.result->producer,
                     (NodeSpec){"GatheredProduct", DOMAIN_INTERNAL, gather,
                                INPUTS(product->inputs[0], match.tables,
                                       distinct_indices(&match, match.indices), match.addend)});
  node_set_integer(fused, "tables_transposed", match.tables_transposed);
  node_set_integer(fused, "transposed", match.transposed);
  node_set_real(fused, "scale", (float)match.scale);
  node_set_real(fused, "offset", (float)match.offset);
  return rewrite_replace(rewriter, match.result, fused);
}

Status fuse_relative_positions(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph) {
    if (!node_is(node, "GatherElements") || rewrite_fact(rewriter, node->outputs[0])->rank < 0)
      continue;
    const Node *product = producer_if(node->inputs[0], "MatMul");
    if (product) TRY(fuse_gather(rewriter, node, product));
  }
  return OK;
}
