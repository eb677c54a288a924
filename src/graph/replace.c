#include "graph/replace.h"

#include "base/text.h"
#include "graph/edit.h"

Status require_same_form(Arena *scratch, const Tensor *own, const Tensor *given) {
  if (own->type == given->type && tensor_same_shape(own, given)) return OK;
  return fail(INVALID_ARGUMENT, "it is %s %s, but the value given for it is %s %s",
              type_name(own->type), dims_format(scratch, own->dims, own->rank),
              type_name(given->type), dims_format(scratch, given->dims, given->rank));
}

static Status replace(Value *value, const Tensor *own, const Map *weights, Map *found) {
  const Tensor *given = map_get(weights, value->name);
  if (!given) return OK;
  Status status = require_same_form(found->arena, own, given);
  if (status) return status_prefix(status, "tensor \"%s\": ", printable(found->arena, value->name));
  Node *constant = value->producer;
  value_set_initializer(value, given);
  if (constant) node_remove(constant);
  map_set(found, value->name, value);
  return OK;
}

Status graph_replace_weights(Graph *graph, const Map *weights, Map *found) {
  for (int i = 0; i < graph->initializers.count; i++) {
    Value *value = graph->initializers.items[i];
    TRY(replace(value, value->initializer, weights, found));
  }
  FOR_EACH_NODE(node, graph) {
    for (int i = 0; i < node_body_count(node); i++)
      TRY(graph_replace_weights(node_body(node, i), weights, found));
    if (!node_is(node, "Constant") || node->output_count != 1 || !node->outputs[0]) continue;
    if (node->attribute_count == 1 && node->attributes->kind == ATTRIBUTE_TENSOR)
      TRY(replace(node->outputs[0], node->attributes->tensor, weights, found));
  }
  return OK;
}
