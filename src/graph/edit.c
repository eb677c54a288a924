#include "graph/edit.h"

#include <string.h>

#include "graph/build.h"

Model *model_new(Arena *arena) {
  Model *model = NEW(arena, Model);
  *model = (Model){
      .arena = arena,
      .ir_version = 10,
      .producer = "",
      .producer_version = "",
      .domain = "",
      .description = "",
      .names = {arena},
      .node_names = {arena},
      .value_limit = 1,
      .node_limit = 1,
  };
  model->graph = graph_new(model, "main");
  return model;
}

void model_set_opset(Model *model, const char *domain, int version) {
  model->edited = true;
  for (int i = model->opsets.count - 1; i >= 0; i--) {
    if (strcmp(model->opsets.items[i].domain, domain) != 0) continue;
    model->opsets.items[i].version = version;
    return;
  }
  PUSH(model->arena, model->opsets, (Opset){arena_string(model->arena, domain), version});
}

Graph *graph_new(Model *model, const char *name) {
  Graph *graph = NEW(model->arena, Graph);
  *graph = (Graph){.model = model, .name = arena_string(model->arena, name), .description = ""};
  return graph;
}

static Value *add_value(Graph *graph, const char *stem) {
  graph_touch(graph);
  return value_create(graph, model_unique_name(graph->model, &graph->model->names, stem));
}

Value *graph_add_input(Graph *graph, const char *stem, const Declared *declared) {
  Value *value = add_value(graph, stem);
  value->is_input = true;
  value->declared = declared;
  PUSH(graph->model->arena, graph->inputs, value);
  return value;
}

Value *graph_add_constant(Graph *graph, const char *stem, const Tensor *tensor) {
  Value *value = add_value(graph, stem);
  value_set_initializer(value, tensor);
  return value;
}

void graph_add_output(Graph *graph, const char *name, Value *value, const Declared *declared) {
  name = arena_string(graph->model->arena, name);
  graph_connect_output(graph, (GraphOutput){name, value, declared, .edited = true});
  graph_touch(graph);
}

void graph_set_output(Graph *graph, int index, Value *value) {
  graph_reconnect_output(graph, index, value);
  graph_touch(graph);
}

void graph_declare_output(Graph *graph, int index, const Declared *declared) {
  graph->outputs.items[index].declared = declared;
  graph->outputs.items[index].edited = true;
  graph_touch(graph);
}

void graph_remove_input(Graph *graph, int index) {
  Value **place = &graph->inputs.items[index];
  (*place)->is_input = false;
  (*place)->declared = NULL;
  memmove(place, place + 1, (--graph->inputs.count - index) * sizeof *place);
  graph_touch(graph);
}

Node *graph_add_node(Graph *graph, Node *before, NodeSpec spec) {
  Model *model = graph->model;
  const char *stem = spec.like && *spec.like->origin->name ? spec.like->origin->name : spec.op_type;
  Node *node = node_create(model, model_unique_name(model, &model->node_names, stem),
                           spec.input_count, spec.output_count ? spec.output_count : 1);
  node_link(node, graph, before);
  node_set_operator(node, spec.domain, spec.op_type);
  if (spec.opset) node->opset = spec.opset;
  for (int i = 0; i < node->input_count; i++)
    node_connect_input(node, i, spec.inputs[i]);
  const char *output_stem = arena_format(model->arena, "%s_output", node->name);
  for (int i = 0; i < node->output_count; i++)
    node_connect_output(node, i, add_value(graph, output_stem));
  if (spec.like)
    node->origin = spec.like->origin;
  else
    node_originate(node);
  return node;
}

void node_remove(Node *node) {
  node_truncate_inputs(node, 0);
  for (int i = 0; i < node_body_count(node); i++)
    graph_disconnect(node_body(node, i));
  graph_touch(node->graph);
  node_unlink(node);
}

// For a node that may now be in another graph.
static void adopt(Node *node) {
  for (int i = 0; i < node->input_count; i++)
    node->input_uses[i].graph = node->graph;
  for (int i = 0; i < node->output_count; i++)
    node_connect_output(node, i, node->outputs[i]);
}

void node_move_before(Node *node, Node *before) {
  if (node == before) return;
  Graph *graph = before ? before->graph : node->graph;
  graph_touch(node->graph);
  node_unlink(node);
  node_link(node, graph, before);
  adopt(node);
}

static void grow_inputs(Node *node, int count) {
  Arena *arena = node->graph->model->arena;
  Value **old = arena_copy(arena, node->inputs, node->input_count * sizeof *old);
  const int old_count = node->input_count;
  node_truncate_inputs(node, 0);
  node->inputs = NEW_ARRAY(arena, Value *, count);
  node->input_uses = NEW_ARRAY(arena, Use, count);
  node->input_count = count;
  for (int i = 0; i < old_count; i++)
    node_connect_input(node, i, old[i]);
}

void node_set_input(Node *node, int index, Value *value) {
  if (index >= node->input_count) grow_inputs(node, index + 1);
  node_connect_input(node, index, value);
  node_touch(node);
}

void node_truncate_inputs(Node *node, int count) {
  while (node->input_count > count) {
    node_connect_input(node, --node->input_count, NULL);
    node_touch(node);
  }
}

void node_swap_outputs(Node *a, int a_index, Node *b, int b_index) {
  Value *from_a = a->outputs[a_index];
  node_connect_output(a, a_index, b->outputs[b_index]);
  node_connect_output(b, b_index, from_a);
  node_touch(a);
  node_touch(b);
}

void node_set_operator(Node *node, const char *domain, const char *op_type) {
  Model *model = node->graph->model;
  if (!domain) domain = DOMAIN_ONNX;
  if (!node->opset || strcmp(domain, node->domain) != 0)
    node->opset = (int)max_i64(model_opset(model, domain), 1);
  node->domain = arena_string(model->arena, domain);
  node->op_type = arena_string(model->arena, op_type);
  node->overload = "";
  node_touch(node);
}

void node_replace_by_body(Node *node, Graph *body) {
  Graph *graph = node->graph;
  for (int i = 0; i < body->initializers.count; i++) {
    body->initializers.items[i]->graph = graph;
    PUSH(graph->model->arena, graph->initializers, body->initializers.items[i]);
  }
  body->initializers.count = 0;
  FOR_EACH_NODE(moved, body) {
    node_move_before(moved, node);
    if (!*moved->name) continue;
    // Its name was unique only within the body.
    moved->name = model_unique_name(graph->model, &graph->model->node_names, moved->name);
    map_set(&graph->model->node_names, moved->name, moved);
    node_touch(moved);
  }
  for (int i = 0; i < node->output_count; i++)
    if (node->outputs[i]) value_replace_uses(node->outputs[i], body->outputs.items[i].value);
  node_remove(node);
}

void value_replace_uses(Value *old, Value *replacement) {
  if (old == replacement) return;
  FOR_EACH_USE(use, old) {
    if (use->node)
      node_set_input(use->node, use->slot, replacement);
    else
      graph_set_output(use->graph, use->slot, replacement);
  }
}

void value_set_initializer(Value *value, const Tensor *tensor) {
  if (value->producer) {
    value->producer->outputs[value->slot] = NULL;
    node_touch(value->producer);
    value->producer = NULL;
    value->slot = 0;
  }
  if (!value->initializer) PUSH(value->graph->model->arena, value->graph->initializers, value);
  value->initializer = tensor;
  value->halves = NULL;
  graph_touch(value->graph);
}

void value_rename(Value *value, const char *name) {
  Model *model = value->graph->model;
  value->name = arena_string(model->arena, name);
  map_set(&model->names, value->name, value);
  graph_touch(value->graph);
  if (value->producer) node_touch(value->producer);
  FOR_EACH_USE(use, value) {
    if (use->node)
      node_touch(use->node);
    else
      graph_touch(use->graph);
  }
}

void value_declare(Value *value, const Declared *declared) {
  value->declared = declared;
  graph_touch(value->graph);
}

// A delegate may do more than make its outputs.
static bool is_needed(const Node *node) {
  if (node->delegate) return true;
  for (int i = 0; i < node->output_count; i++)
    if (node->outputs[i] && node->outputs[i]->uses) return true;
  return false;
}

bool graph_remove_dead(Graph *graph) {
  bool changed = false;
  for (Node *node = graph->last, *previous; node; node = previous) {
    previous = node->previous;
    if (is_needed(node)) {
      for (int i = 0; i < node_body_count(node); i++)
        changed |= graph_remove_dead(node_body(node, i));
    } else {
      node_remove(node);
      changed = true;
    }
  }
  int kept = 0;
  for (int i = 0; i < graph->initializers.count; i++) {
    Value *value = graph->initializers.items[i];
    if (value->uses || value->is_input) graph->initializers.items[kept++] = value;
  }
  if (kept == graph->initializers.count) return changed;
  graph->initializers.count = kept;
  graph_touch(graph);
  return true;
}
