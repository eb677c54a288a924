// The IR connects values, but a file connects names. Rewrites ignore names, so they are mended
// here.
#include <string.h>

#include "base/text.h"
#include "graph/build.h"
#include "graph/copy.h"
#include "graph/edit.h"
#include "graph/storage.h"
#include "onnx/writer.h"

typedef struct Names {
  Map holders;
  const struct Names *outer;
} Names;

static Value *holder_of(const Names *names, const char *name) {
  Value *holder = NULL;
  for (; names && !holder; names = names->outer)
    holder = map_get(&names->holders, name);
  return holder;
}

static void claim_name(Names *names, Value *value) {
  const Value *holder = holder_of(names, value->name);
  if (holder == value) return;
  Model *model = value->graph->model;
  if (holder) value_rename(value, model_unique_name(model, &model->names, value->name));
  map_set(&names->holders, value->name, value);
}

static Status settle_output(Names *names, Graph *graph, int index) {
  Model *model = graph->model;
  GraphOutput *output = &graph->outputs.items[index];
  Value *value = output->value, *holder = holder_of(names, output->name);
  if (holder == value && value->graph == graph) return OK;
  if (holder && graph->owner) {
    // A body's outputs are known by position.
    output->name = model_unique_name(model, &model->names, output->name);
    output->edited = true;
  } else if (holder && holder->is_input) {
    return fail(INVALID_MODEL, "the output \"%s\" has the name of an input but another value",
                printable(model->arena, output->name));
  } else if (holder) {
    graph_set_output(graph, index, holder); // The output is listed twice
    return OK;
  }
  if (value->graph != graph || holder_of(names, value->name) == value) {
    value = graph_add_node(graph, NULL, (NodeSpec){"Identity", INPUTS(value)})->outputs[0];
    graph_set_output(graph, index, value);
  }
  value_rename(value, output->name);
  value_declare(value, NULL);
  claim_name(names, value);
  return OK;
}

// ONNX Runtime finds the inputs of a search's bodies by name. So those may hide a value outside,
// if the body does not read that.
static void claim_input_names(Names *names, Graph *graph) {
  const bool may_hide = graph->owner && !strcmp(graph->owner->domain, DOMAIN_MICROSOFT);
  const ValueList captures = may_hide ? graph_captures(graph->model->arena, graph) : (ValueList){0};
  for (int i = 0; i < graph->inputs.count; i++) {
    Value *input = graph->inputs.items[i];
    bool hides = may_hide;
    for (int j = 0; hides && j < captures.count; j++)
      hides = strcmp(captures.items[j]->name, input->name) != 0;
    if (hides)
      map_set(&names->holders, input->name, input);
    else
      claim_name(names, input);
  }
}

static Status settle_names(Graph *graph, const Names *outer) {
  Names names = {{graph->model->arena}, outer};
  claim_input_names(&names, graph);
  for (int i = 0; i < graph->outputs.count; i++) {
    const GraphOutput *output = &graph->outputs.items[i];
    if (output->value->graph == graph && !strcmp(output->value->name, output->name))
      claim_name(&names, output->value);
  }
  for (int i = 0; i < graph->outputs.count; i++)
    TRY(settle_output(&names, graph, i));
  for (int i = 0; i < graph->initializers.count; i++)
    claim_name(&names, graph->initializers.items[i]);
  FOR_EACH_NODE(node, graph) {
    for (int i = 0; i < node->output_count; i++)
      if (node->outputs[i]) claim_name(&names, node->outputs[i]);
  }
  FOR_EACH_NODE(node, graph) {
    for (int i = 0; i < node_body_count(node); i++)
      TRY(settle_names(node_body(node, i), &names));
  }
  return OK;
}

// A function may import another opset than its model only where that changes no operator. Of the
// changes that a model could still rely on, these alone keep the signature and so would go unseen.
// An old Reshape has become one of opset 5 in a working copy.
static bool changes_meaning_at(const Node *node, int opset) {
  if (node_is(node, "HammingWindow")) return (node->opset < 29) != (opset < 29);
  if (node_is(node, "Reshape")) return node->opset >= 5 && opset < 5;
  return (node->opset < 13) != (opset < 13) &&
         (node_is(node, "Softmax") || node_is(node, "LogSoftmax") || node_is(node, "Hardmax"));
}

static Status settle_imports(Model *model, const Graph *graph) {
  FOR_EACH_NODE(node, graph) {
    if (!strcmp(node->domain, DOMAIN_INTERNAL))
      return status_in_node(fail(FAILED, "an internal operator cannot be saved"), node);
    const int opset = model_opset(model, node->domain);
    if (!opset && node->opset) model_set_opset(model, node->domain, node->opset);
    if (opset && node->opset && changes_meaning_at(node, opset))
      return status_in_node(fail(UNSUPPORTED,
                                 "an operator of opset %d cannot be saved at the model's opset %d",
                                 node->opset, opset),
                            node);
    for (int i = 0; i < node_body_count(node); i++)
      TRY(settle_imports(model, node_body(node, i)));
  }
  return OK;
}

static bool has_new_constant(const Graph *graph) {
  for (int i = 0; i < graph->initializers.count; i++) {
    const Value *value = graph->initializers.items[i];
    const bool is_as_read = value->storage && value->storage->initializer &&
                            !value->storage->declared == !value->declared;
    if (!value->is_input && !is_as_read) return true;
  }
  FOR_EACH_NODE(node, graph) {
    for (int i = 0; i < node_body_count(node); i++)
      if (has_new_constant(node_body(node, i))) return true;
  }
  return false;
}

Status model_settle(Arena *arena, const Model *model, Model **settled) {
  Model *copy = *settled = model_copy(arena, model);
  if (copy->ir_version < 4 && has_new_constant(copy->graph)) model_unlist_constants(copy);
  TRY(settle_names(copy->graph, NULL));
  for (int i = 0; i < copy->functions.count; i++) {
    Graph *body = copy->functions.items[i].body;
    if (body->edited) TRY(settle_names(body, NULL));
  }
  return settle_imports(copy, copy->graph);
}
