// Runs the lists of passes.
#include "optimize/pass.h"

// Each round must enable something new for the next, which real models stop doing after a few.
enum { MOST_ROUNDS = 8 };

static Status run_on_graph(Rewriter *rewriter, const Pass *pass, Graph *graph) {
  rewriter->graph = graph;
  TRY(pass->run(rewriter));
  if (rewriter->taker) return OK; // Providers are offered only the main graph
  FOR_EACH_NODE(node, graph)
    for (int body = 0; body < node_body_count(node); body++)
      TRY(run_on_graph(rewriter, pass, node_body(node, body)));
  return OK;
}

static Status run_passes(Rewriter *rewriter, const Pass *passes, bool *changed) {
  for (const Pass *pass = passes; pass->name; pass++) {
    if (pass->level > rewriter->options->level) continue;
    TRY(interrupt_poll(&rewriter->options->interrupt));
    rewriter->pass = pass->name;
    rewriter->changed = false;
    TRY(run_on_graph(rewriter, pass, rewriter->model->graph));
    if (!rewriter->changed) continue;
    graph_remove_dead(rewriter->model->graph);
    *changed = true;
  }
  return OK;
}

// Inference lets a node in a body fail, but the passes rely on every node having its operands.
static Status parse_bodies(const Rewriter *rewriter, const Graph *graph) {
  FOR_EACH_NODE(node, graph) {
    if (!inference_operation(rewriter->inference, node) && operator_is_builtin(node))
      TRY(status_in_node(operation_parse(rewriter->options->scratch, node, &(Operation){0}), node));
    for (int body = 0; body < node_body_count(node); body++)
      TRY(parse_bodies(rewriter, node_body(node, body)));
  }
  return OK;
}

Status optimize_before_folding(Model *model, Inference *inference, const OptimizeOptions *options) {
  return run_passes(&(Rewriter){model, model->graph, inference, options}, early_passes, &(bool){0});
}

static Status run_until_settled(Model *model, Inference *inference, const OptimizeOptions *options,
                                const Pass *passes) {
  Rewriter rewriter = {model, model->graph, inference, options};
  TRY(parse_bodies(&rewriter, model->graph));
  bool changed = options->level > LEVEL_DISABLE;
  if (changed) graph_remove_dead(model->graph);
  for (int round = 0; changed && round < MOST_ROUNDS; round++) {
    changed = false;
    TRY(run_passes(&rewriter, passes, &changed));
    if (changed) TRY(inference_run(inference));
  }
  return OK;
}

Status optimize_portable(Model *model, Inference *inference, const OptimizeOptions *options) {
  return run_until_settled(model, inference, options, portable_passes);
}

Status optimize_keeping_patterns(Model *model, Inference *inference,
                                 const OptimizeOptions *options) {
  return run_until_settled(model, inference, options, pattern_keeping_passes);
}

Status optimize_for_providers(Model *model, Inference *inference, const OptimizeOptions *options,
                              const Taker *taker) {
  Rewriter rewriter = {model, model->graph, inference, options, .taker = taker};
  bool knows_more = false;
  TRY(run_passes(&rewriter, checking_passes, &knows_more));
  if (knows_more) TRY(optimize_portable(model, inference, options));
  return run_passes(&rewriter, provider_passes, &(bool){0});
}

Status optimize_for_cpu(Model *model, Inference *inference, const OptimizeOptions *options) {
  const Pass *const lists[] = {precision_passes, pattern_passes, integer_passes, convolution_passes,
                               matrix_passes};
  Rewriter rewriter = {model, model->graph, inference, options};
  bool changed = false;
  for (int i = 0; i < COUNT_OF(lists); i++)
    TRY(run_passes(&rewriter, lists[i], &changed));
  return OK;
}
