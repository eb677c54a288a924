// A 0 in a Reshape's target copies another axis. So where the target holds a length that may be 0,
// the facts lose track of the result's sizes, and little after it can be simplified or fused. Often
// the model could not run with that length at 0 anyway. This pass tries it, and if a node refuses,
// puts a check of the length in front. From there on the facts know that it is at least 1.
#include "optimize/fusion/matrix_passes.h"

// A trial that finds no refusal has gone through the whole graph.
enum { MOST_VAIN_TRIALS = 2 };

static bool is_chosen(const Symbol *symbol, void *chosen) { return symbol == chosen; }

typedef LIST(Dim) DimList;

// The sizes in Reshapes' targets that are not known to be those of the results.
static DimList find_lost_sizes(Rewriter *rewriter) {
  DimList lost = {0};
  FOR_EACH_NODE(node, rewriter->graph) {
    if (!node_is(node, "Reshape") || node->input_count != 2) continue;
    const Dim *target = rewrite_fact(rewriter, node->inputs[1])->values;
    const Fact *result = rewrite_fact(rewriter, node->outputs[0]);
    for (int axis = 0; target && axis < result->rank; axis++)
      if (target[axis].is_symbolic && !dim_equal(target[axis], result->dims[axis]))
        PUSH(rewriter->options->scratch, lost, target[axis]);
  }
  return lost;
}

static bool is_among(Dim size, DimList lost) {
  const Symbol *symbol = dim_as_symbol(size);
  for (int i = 0; symbol && i < lost.count; i++)
    if (dim_find_symbol(lost.items[i], is_chosen, (void *)symbol)) return true;
  return false;
}

// Finds the first node that fails whenever that axis of the input is empty, if there is one.
static Status try_empty_axis(Rewriter *rewriter, Arena *arena, const Value *input, int axis,
                             Node **refuser) {
  Inference *trial =
      inference_new(arena, rewriter->model, (InferenceOptions){.distinct_axes = true});
  Fact fact = *inference_fact(trial, input);
  fact.dims = arena_copy(arena, fact.dims, fact.rank * sizeof(Dim));
  fact.dims[axis] = dim_of(0);
  inference_set_fact(trial, input, fact);
  FOR_EACH_NODE(node, rewriter->graph) {
    Status status = inference_visit(trial, node);
    if (!status) continue;
    if (status_code(status) == OUT_OF_MEMORY) return status;
    status_free(status);
    *refuser = node;
    break;
  }
  return OK;
}

static Status add_check(Rewriter *rewriter, Value *input, int axis, const Node *refuser) {
  Node *check = graph_add_node(rewriter->graph, rewriter->graph->first,
                               (NodeSpec){"NotEmpty", DOMAIN_INTERNAL, refuser, INPUTS(input)});
  node_set_integer(check, "axis", axis);
  value_replace_uses(input, check->outputs[0]);
  node_set_input(check, 0, input);
  return rewrite_commit(rewriter, check);
}

Status rule_out_empty_axes(Rewriter *rewriter) {
  Graph *graph = rewriter->graph;
  if (graph->owner) return OK;
  const DimList lost = find_lost_sizes(rewriter);
  if (!lost.count) return OK;
  graph_remove_dead(graph); // What a dead node refuses does not count
  int vain_trials = 0;
  for (int i = 0; i < graph->inputs.count; i++) {
    Value *input = graph->inputs.items[i];
    const Fact *fact = rewrite_fact(rewriter, input);
    for (int axis = fact->rank - 1; axis >= 0 && vain_trials < MOST_VAIN_TRIALS; axis--) {
      if (!is_among(fact->dims[axis], lost)) continue;
      Arena *arena = arena_child(rewriter->options->scratch);
      Node *refuser = NULL;
      TRY(try_empty_axis(rewriter, arena, input, axis, &refuser));
      arena_free(arena);
      if (refuser) TRY(add_check(rewriter, input, axis, refuser));
      vain_trials += !refuser;
    }
  }
  return rewriter->changed ? inference_run(rewriter->inference) : OK;
}
