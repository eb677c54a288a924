#include "graph/graph.h"

#include <string.h>

bool node_is(const Node *node, const char *op_type) {
  return node && !*node->domain && !strcmp(node->op_type, op_type) && !node->delegate;
}

bool node_is_in(const Node *node, const char *domain, const char *op_type) {
  return node && !strcmp(node->op_type, op_type) && !strcmp(node->domain, domain) &&
         !node->delegate;
}

const Attribute *node_attribute(const Node *node, const char *name) {
  for (int i = 0; i < node->attribute_count; i++)
    if (!strcmp(node->attributes[i].name, name)) return &node->attributes[i];
  return NULL;
}

static const Attribute *attribute_of_kind(const Node *node, const char *name, AttributeKind kind) {
  const Attribute *attribute = node_attribute(node, name);
  return attribute && attribute->kind == kind ? attribute : NULL;
}

int64_t node_integer(const Node *node, const char *name, int64_t fallback) {
  const Attribute *attribute = attribute_of_kind(node, name, ATTRIBUTE_INT);
  return attribute ? attribute->integer : fallback;
}

float node_real(const Node *node, const char *name, float fallback) {
  const Attribute *attribute = attribute_of_kind(node, name, ATTRIBUTE_FLOAT);
  return attribute ? attribute->real : fallback;
}

const char *node_string(const Node *node, const char *name, const char *fallback) {
  const Attribute *attribute = attribute_of_kind(node, name, ATTRIBUTE_STRING);
  return attribute ? attribute->string.bytes : fallback;
}

int node_body_count(const Node *node) {
  int count = 0;
  for (int i = 0; i < node->attribute_count; i++)
    count += node->attributes[i].kind == ATTRIBUTE_GRAPH;
  return count;
}

Graph *node_body(const Node *node, int index) {
  for (int i = 0; i < node->attribute_count; i++)
    if (node->attributes[i].kind == ATTRIBUTE_GRAPH && index-- == 0)
      return node->attributes[i].graph;
  return NULL;
}

typedef struct {
  const Graph *root;
  Map seen;
  ValueList values;
} Captures;

static void note_capture(Captures *captures, Value *value) {
  if (!value) return;
  for (const Graph *graph = value->graph; graph; graph = graph->owner ? graph->owner->graph : NULL)
    if (graph == captures->root) return;
  if (map_get_bytes(&captures->seen, &value->id, sizeof value->id)) return;
  map_set_bytes(&captures->seen, &value->id, sizeof value->id, value);
  PUSH(captures->seen.arena, captures->values, value);
}

static void gather_captures(Captures *captures, const Graph *graph) {
  FOR_EACH_NODE(node, graph) {
    for (int i = 0; i < node->input_count; i++)
      note_capture(captures, node->inputs[i]);
    for (int i = 0; i < node_body_count(node); i++)
      gather_captures(captures, node_body(node, i));
  }
  for (int i = 0; i < graph->outputs.count; i++)
    note_capture(captures, graph->outputs.items[i].value);
}

ValueList graph_captures(Arena *arena, const Graph *graph) {
  Captures captures = {graph, {arena}};
  gather_captures(&captures, graph);
  return captures.values;
}

Node *value_sole_reader(const Value *value) {
  const Use *use = value ? value->uses : NULL;
  return use && !use->next && use->graph == value->graph ? use->node : NULL;
}

int model_opset(const Model *model, const char *domain) {
  for (int i = model->opsets.count - 1; i >= 0; i--)
    if (!strcmp(model->opsets.items[i].domain, domain)) return model->opsets.items[i].version;
  return 0;
}

void model_release_pages(const Model *model, const Tensor *tensor) {
  if (tensor->kind == KIND_TENSOR && model->mappings.count)
    mapping_release(tensor->data, tensor_bytes(tensor));
}

Status model_check_files(const Model *model, Status outcome) {
  for (int i = 0; i < model->mappings.count; i++) {
    Status change = mapping_check(model->mappings.items[i].data);
    if (!change) continue;
    status_free(outcome);
    return change;
  }
  return outcome;
}
