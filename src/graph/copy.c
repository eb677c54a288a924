#include "graph/copy.h"

#include "graph/build.h"
#include "graph/edit.h"

typedef struct {
  Model *model;
  Value **values; // The copies, by id
} Copier;

static Graph *copy_graph(Copier *copier, const Graph *original, Node *owner);

// An input with a default is met twice.
static Value *copy_value(Copier *copier, Graph *graph, const Value *original) {
  if (!original) return NULL;
  if (copier->values[original->id]) return copier->values[original->id];
  Arena *arena = copier->model->arena;
  Value *value = value_create(graph, arena_string(arena, original->name));
  value->id = original->id;
  value->is_input = original->is_input;
  value->declared = declared_copy(arena, original->declared);
  value->storage = original->storage;
  if (original->initializer)
    value->initializer = arena_copy(arena, original->initializer, sizeof(Tensor));
  return copier->values[original->id] = value;
}

static const NodeOrigin *copy_origin(Arena *arena, const NodeOrigin *origin) {
  if (!origin) return NULL;
  NodeOrigin *copy = NEW(arena, NodeOrigin);
  *copy = (NodeOrigin){arena_string(arena, origin->name), arena_string(arena, origin->op_type),
                       arena_string(arena, origin->output), origin->id,
                       copy_origin(arena, origin->caller)};
  return copy;
}

// All but the inputs and attributes, which may read the outputs of later nodes.
static void copy_node_head(Copier *copier, Graph *graph, const Node *original) {
  Arena *arena = copier->model->arena;
  Node *node = node_create(copier->model, arena_string(arena, original->name),
                           original->input_count, original->output_count);
  node->id = original->id;
  node->op_type = arena_string(arena, original->op_type);
  if (*original->domain) node->domain = arena_string(arena, original->domain);
  if (*original->overload) node->overload = arena_string(arena, original->overload);
  node->opset = original->opset;
  node->origin = copy_origin(arena, original->origin);
  node->source = original->source;
  node->edited = original->edited;
  node_link(node, graph, NULL);
  for (int i = 0; i < node->output_count; i++)
    node_connect_output(node, i, copy_value(copier, graph, original->outputs[i]));
}

static Attribute copy_attribute(Copier *copier, Attribute original, Node *owner) {
  Attribute copy = attribute_copy(copier->model->arena, original, node_is(owner, "Constant"));
  if (copy.kind == ATTRIBUTE_GRAPH) copy.graph = copy_graph(copier, original.graph, owner);
  return copy;
}

static void copy_node_rest(Copier *copier, Node *node, const Node *original) {
  for (int i = 0; i < node->input_count; i++)
    if (original->inputs[i]) node_connect_input(node, i, copier->values[original->inputs[i]->id]);
  node->attributes = NEW_ARRAY(copier->model->arena, Attribute, original->attribute_count);
  node->attribute_count = original->attribute_count;
  for (int i = 0; i < node->attribute_count; i++)
    node->attributes[i] = copy_attribute(copier, original->attributes[i], node);
}

static Graph *copy_graph(Copier *copier, const Graph *original, Node *owner) {
  Arena *arena = copier->model->arena;
  Graph *graph = graph_new(copier->model, original->name);
  graph->owner = owner;
  graph->description = arena_string(arena, original->description);
  graph->storage = original->storage;
  graph->source = original->source;
  graph->edited = original->edited;
  for (int i = 0; i < original->inputs.count; i++)
    PUSH(arena, graph->inputs, copy_value(copier, graph, original->inputs.items[i]));
  for (int i = 0; i < original->initializers.count; i++)
    PUSH(arena, graph->initializers, copy_value(copier, graph, original->initializers.items[i]));
  FOR_EACH_NODE(node, original)
    copy_node_head(copier, graph, node);
  const Node *from = original->first;
  for (Node *node = graph->first; node; node = node->next, from = from->next)
    copy_node_rest(copier, node, from);
  for (int i = 0; i < original->outputs.count; i++) {
    GraphOutput output = original->outputs.items[i];
    output.name = arena_string(arena, output.name);
    output.value = copier->values[output.value->id];
    output.declared = declared_copy(arena, output.declared);
    graph_connect_output(graph, output);
  }
  return graph;
}

static Opset copy_opset(Arena *arena, Opset opset) {
  return (Opset){arena_string(arena, opset.domain), opset.version};
}

static Function copy_function(Copier *copier, const Function *original) {
  Arena *arena = copier->model->arena;
  Function function = {arena_string(arena, original->name), arena_string(arena, original->domain),
                       arena_string(arena, original->overload),
                       copy_graph(copier, original->body, NULL), .source = original->source};
  for (int i = 0; i < original->defaults.count; i++)
    PUSH(arena, function.defaults, copy_attribute(copier, original->defaults.items[i], NULL));
  for (int i = 0; i < original->opsets.count; i++)
    PUSH(arena, function.opsets, copy_opset(arena, original->opsets.items[i]));
  return function;
}

Model *model_copy(Arena *arena, const Model *model) {
  Model *copy = model_new(arena);
  copy->ir_version = model->ir_version;
  copy->version = model->version;
  copy->producer = arena_string(arena, model->producer);
  copy->producer_version = arena_string(arena, model->producer_version);
  copy->domain = arena_string(arena, model->domain);
  copy->description = arena_string(arena, model->description);
  copy->path = model->path ? arena_string(arena, model->path) : NULL;
  for (int i = 0; i < model->opsets.count; i++)
    PUSH(arena, copy->opsets, copy_opset(arena, model->opsets.items[i]));
  for (int i = 0; i < model->properties.count; i++) {
    const Property *from = &model->properties.items[i];
    PUSH(arena, copy->properties,
         (Property){arena_string(arena, from->key), arena_string(arena, from->value)});
  }
  for (int i = 0; i < model->mappings.count; i++)
    PUSH(arena, copy->mappings, model->mappings.items[i]);
  for (int i = 0; i < model->data_files.count; i++)
    PUSH(arena, copy->data_files, arena_string(arena, model->data_files.items[i]));

  Copier copier = {copy, NEW_ARRAY(arena, Value *, model->value_limit)};
  copy->graph = copy_graph(&copier, model->graph, NULL);
  for (int i = 0; i < model->functions.count; i++)
    PUSH(arena, copy->functions, copy_function(&copier, &model->functions.items[i]));
  copy->value_limit = model->value_limit;
  copy->node_limit = model->node_limit;
  copy->last_suffix = model->last_suffix;
  copy->has_supplied_data = model->has_supplied_data;
  copy->source = model->source;
  copy->edited = model->edited;
  return copy;
}

Status model_working_copy(Arena *arena, const Model *model, bool (*is_builtin)(const Node *call),
                          Model **copy) {
  *copy = model_copy(arena, model);
  model_unlist_constants(*copy);
  TRY(model_inline_functions(*copy, is_builtin));
  TRY(graph_lift_constants((*copy)->graph));
  return graph_sort((*copy)->graph);
}
