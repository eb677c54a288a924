// Nodes whose operands are all constants are run once, here.
#include "optimize/portable/passes.h"

// A node that expands its operands, as Expand and ConstantOfShape do, is cheaper to run than to
// store. The total leaves room for every weight to be converted and transposed.
enum { MOST_ADDED_ELEMENTS = 1 << 20, FREE_MEGABYTES = 256, BYTES_PER_FILE_BYTE = 8 };

bool constants_have_room(const Rewriter *rewriter, int64_t bytes) {
  const Model *model = rewriter->model;
  size_t stored = model->source.size;
  for (int i = 0; i < model->mappings.count; i++)
    if (model->mappings.items[i].data != model->source.data)
      stored += model->mappings.items[i].size;
  const int64_t room = ((int64_t)FREE_MEGABYTES << 20) + BYTES_PER_FILE_BYTE * (int64_t)stored;
  return bytes <= room - (int64_t)arena_used(rewriter->options->weights);
}

static bool is_foldable(const Node *node, const Operation *operation) {
  if (!operation || operation->op->flags & OP_IMPURE) return false;
  for (int i = 0; i < node->input_count; i++)
    if (node->inputs[i] && !value_constant(node->inputs[i])) return false;
  return !node_body_count(node) && !node_dequantizes(node);
}

// Sizes that only the kernel can tell, as with NonZero, are in proportion to the operands.
static bool results_fit(Rewriter *rewriter, const Node *node) {
  int64_t elements = 0, bytes = 0;
  for (int i = 0; i < node->output_count; i++) {
    if (!node->outputs[i]) continue;
    const Fact *fact = rewrite_fact(rewriter, node->outputs[i]);
    if (fact->kind != KIND_TENSOR || !fact->type) return false;
    if (!fact_is_concrete(fact)) continue;
    elements = saturating_add(elements, fact_count(fact).value);
    bytes = saturating_add(bytes, type_bytes(fact->type, fact_count(fact).value));
  }
  for (int i = 0; i < node->input_count; i++)
    if (node->inputs[i]) elements -= node->inputs[i]->initializer->count;
  const int64_t most_bytes = rewriter->options->most_folded_bytes;
  if (most_bytes && bytes > most_bytes) return false;
  return elements <= MOST_ADDED_ELEMENTS && constants_have_room(rewriter, bytes);
}

typedef struct {
  Rewriter *rewriter;
  const Node *node;
  const Tensor **inputs, **outputs;
} Folding;

static Status evaluate_node(void *context) {
  const Folding *folding = context;
  const Rewriter *rewriter = folding->rewriter;
  return operation_evaluate(inference_operation(rewriter->inference, folding->node),
                            rewriter->options->weights, rewriter->options->pool, folding->inputs,
                            folding->outputs);
}

static Status fold_node(Rewriter *rewriter, Node *node) {
  TRY(interrupt_poll(&rewriter->options->interrupt));
  // Its operands may have become known since it was last visited.
  if (!node->outputs[0] || !fact_is_concrete(rewrite_fact(rewriter, node->outputs[0])))
    TRY(inference_visit(rewriter->inference, node));
  if (!results_fit(rewriter, node)) return OK;

  Arena *scratch = rewriter->options->scratch;
  Folding folding = {rewriter, node, NEW_ARRAY(scratch, const Tensor *, node->input_count),
                     NEW_ARRAY(scratch, const Tensor *, node->output_count)};
  for (int i = 0; i < node->input_count; i++)
    folding.inputs[i] = value_constant(node->inputs[i]);
  Status status = guarded(evaluate_node, &folding);
  if (status) {
    // It fails again, under its name, if a run ever gets there.
    status_free(status);
    return OK;
  }
  for (int i = 0; i < node->output_count; i++)
    if (folding.outputs[i] && folding.outputs[i]->kind != KIND_TENSOR) return OK;

  Value *result = node->outputs[0];
  for (int i = 0; i < node->output_count; i++)
    if (node->outputs[i]) value_set_initializer(node->outputs[i], folding.outputs[i]);
  if (node_is(node, "Cast") && type_in(folding.inputs[0]->type, TYPES_HALF) &&
      folding.outputs[0]->type == TYPE_F32)
    result->halves = folding.inputs[0];
  for (int i = 0; i < node->input_count; i++)
    if (folding.inputs[i]) model_release_pages(rewriter->model, folding.inputs[i]);
  node_remove(node);
  rewriter->changed = true;
  return OK;
}

Status fold_constants(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph)
    if (is_foldable(node, inference_operation(rewriter->inference, node)))
      TRY(fold_node(rewriter, node));
  return OK;
}
