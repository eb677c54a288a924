#include "session/signature.h"

#include "session/saved_level.h"

static Port make_port(Arena *arena, const char *name, const Declared *declared) {
  Port port = {name, declared};
  if (declared->element) {
    Port *element = NEW(arena, Port);
    *element = make_port(arena, name, declared->element);
    port.element = element;
  }
  return port;
}

static void add_port(Arena *arena, Port *port, Map *names, const char *name,
                     const Declared *declared) {
  static const Declared undeclared = {.rank = -1};
  *port = make_port(arena, arena_string(arena, name),
                    declared ? declared_copy(arena, declared) : &undeclared);
  if (!map_get(names, port->name)) map_set(names, port->name, port);
}

static void add_inputs(Arena *arena, Signature *signature, const Graph *graph, bool with_default,
                       int *count) {
  for (int i = 0; i < graph->inputs.count; i++) {
    const Value *input = graph->inputs.items[i];
    if ((input->initializer != NULL) != with_default) continue;
    Port *port = &signature->inputs[signature->input_count + signature->overridable_count];
    add_port(arena, port, &signature->input_names, input->name, input->declared);
    port->position = i;
    ++*count;
  }
}

static const char *keep(Arena *arena, const char *text) {
  return arena_string(arena, text ? text : "");
}

Signature *signature_new(Arena *arena, const Model *model) {
  const Graph *graph = model->graph;
  Signature *signature = NEW(arena, Signature);
  *signature = (Signature){
      .inputs = NEW_ARRAY(arena, Port, graph->inputs.count),
      .outputs = NEW_ARRAY(arena, Port, graph->outputs.count),
      .output_count = graph->outputs.count,
      .input_names = {arena},
      .output_names = {arena},
      .producer = keep(arena, model->producer),
      .graph_name = keep(arena, graph->name),
      .domain = keep(arena, model->domain),
      .description = keep(arena, model->description),
      .graph_description = keep(arena, graph->description),
      .version = model->version,
      .properties = NEW_ARRAY(arena, Property, model->properties.count),
  };
  add_inputs(arena, signature, graph, false, &signature->input_count);
  // Before IR version 4 every initializer had to be listed as an input, and none was meant as one.
  if (model->ir_version >= 4)
    add_inputs(arena, signature, graph, true, &signature->overridable_count);
  for (int i = 0; i < graph->outputs.count; i++) {
    const GraphOutput *output = &graph->outputs.items[i];
    add_port(arena, &signature->outputs[i], &signature->output_names, output->name,
             output->declared);
    signature->outputs[i].position = i;
  }
  for (int i = 0; i < model->properties.count; i++) {
    const Property *property = &model->properties.items[i];
    if (saved_level_of_key(property->key)) continue;
    signature->properties[signature->property_count++] =
        (Property){keep(arena, property->key), keep(arena, property->value)};
  }
  return signature;
}
