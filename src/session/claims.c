#include "session/claims.h"

#include "base/text.h"

static bool is_contradicted(const Declared *claim, const Fact *fact) {
  if (!claim || !fact->type) return false;
  if (claim->kind != KIND_TENSOR || fact->kind != KIND_TENSOR)
    return claim->kind != fact->kind && claim->kind != KIND_OPTIONAL && fact->kind != KIND_OPTIONAL;
  if (claim->type && claim->type != fact->type) return true;
  if (claim->rank < 0 || fact->rank < 0) return false;
  if (claim->rank != fact->rank) return true;
  for (int axis = 0; axis < claim->rank; axis++)
    if (claim->axes[axis].size >= 0 && dim_is_integer(fact->dims[axis]) &&
        claim->axes[axis].size != fact->dims[axis].value)
      return true;
  return false;
}

static Status require_true(Arena *scratch, const char *name, const Declared *claim,
                           const Fact *fact) {
  if (!is_contradicted(claim, fact)) return OK;
  DeclaredAxis *axes = NEW_ARRAY(scratch, DeclaredAxis, max_i64(fact->rank, 0));
  for (int axis = 0; axis < fact->rank; axis++)
    axes[axis].size = dim_is_integer(fact->dims[axis]) ? fact->dims[axis].value : -1;
  const Declared found = {.kind = fact->kind, .type = fact->type, .rank = fact->rank, .axes = axes};
  return fail(INVALID_MODEL,
              "\"%s\" is declared as %s %s, but is %s %s, and session.strict_shape_type_inference "
              "is set",
              printable(scratch, name), declared_type_format(scratch, claim),
              declared_shape_format(scratch, claim), declared_type_format(scratch, &found),
              declared_shape_format(scratch, &found));
}

Status require_true_claims(Arena *scratch, Inference *inference, const Graph *graph) {
  FOR_EACH_NODE(node, graph) {
    for (int i = 0; i < node->output_count; i++) {
      const Value *value = node->outputs[i];
      if (value)
        TRY(require_true(scratch, value->name, value->declared, inference_fact(inference, value)));
    }
    for (int body = 0; body < node_body_count(node); body++)
      TRY(require_true_claims(scratch, inference, node_body(node, body)));
  }
  for (int i = 0; i < graph->outputs.count; i++) {
    const GraphOutput *output = &graph->outputs.items[i];
    TRY(require_true(scratch, output->name, output->declared,
                     inference_fact(inference, output->value)));
  }
  return OK;
}
