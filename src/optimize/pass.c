#include "optimize/pass.h"

#include "tensor/convert.h"

const Fact *rewrite_fact(Rewriter *rewriter, const Value *value) {
  return inference_fact(rewriter->inference, value);
}

const Tensor *rewrite_constant(Rewriter *rewriter, const Value *value) {
  const Tensor *tensor = value_constant(value);
  if (tensor && tensor->count && !tensor->data)
    return tensor_as(rewriter->options->weights,
                     tensor_clone(rewriter->options->weights, value->halves), TYPE_F32);
  if (!tensor || tensor_is_aligned(tensor)) return tensor;
  const Tensor *copy = tensor_clone(rewriter->options->weights, tensor);
  model_release_pages(rewriter->model, tensor);
  return copy;
}

bool rewrite_scalar(const Value *value, double *number) {
  const Tensor *tensor = value_constant(value);
  if (!tensor || tensor->count != 1 || !type_in(tensor->type, TYPES_NUMBER)) return false;
  *number = tensor_real_at(tensor, 0);
  return true;
}

Node *rewrite_private_producer(Rewriter *rewriter, const Value *value, const char *op_type) {
  if (!value || !node_is(value->producer, op_type) || value->graph != rewriter->graph) return NULL;
  return value_sole_reader(value) ? value->producer : NULL;
}

Value *rewrite_new_constant(Rewriter *rewriter, const char *stem, ElementType type, int rank,
                            const int64_t *dims, void **elements) {
  const Tensor *tensor = tensor_new(rewriter->options->weights, type, rank, dims);
  *elements = tensor->data;
  return graph_add_constant(rewriter->graph, stem, tensor);
}

Value *rewrite_new_integers(Rewriter *rewriter, const char *stem, const int64_t *values,
                            int count) {
  const Tensor *tensor =
      tensor_of(rewriter->options->weights, TYPE_I64, 1, &(int64_t){count}, values);
  return graph_add_constant(rewriter->graph, stem, tensor);
}

bool rewrite_decline(const Rewriter *rewriter, const Node *node, const char *reason) {
  const Log *log = rewriter->options->log;
  if (log && log->level == LOG_VERBOSE)
    log_message(log, LOG_VERBOSE, "the pass \"%s\" leaves %s: %s", rewriter->pass,
                origin_describe(rewriter->options->scratch, node->origin), reason);
  return false;
}

Status rewrite_commit(Rewriter *rewriter, Node *node) {
  rewriter->changed = true;
  return inference_visit(rewriter->inference, node);
}

Status rewrite_replace(Rewriter *rewriter, Value *old, Node *replacement) {
  TRY(rewrite_commit(rewriter, replacement));
  value_replace_uses(old, replacement->outputs[0]);
  return OK;
}

Status rewrite_fuse(Rewriter *rewriter, Value *old, Node *fused) {
  TRY(rewrite_commit(rewriter, fused));
  if (!rewriter->taker || rewriter->taker->takes(rewriter->taker->context, fused))
    value_replace_uses(old, fused->outputs[0]);
  else
    rewrite_decline(rewriter, fused, "no provider would take the fused node");
  return OK;
}
