// A settled model as a rope. What is untouched is a span of the file that it came from.
#include <string.h>

#include "graph/storage.h"
#include "onnx/writer.h"

static void write_graph(Writer *writer, uint32_t tag, const Graph *graph);

// Weights that move may lie at any depth. A graph whose parts are all untouched comes out the same.
static bool graph_is_verbatim(const Writer *writer, const Graph *graph) {
  return graph->source.data && !graph->edited && writer->place == WEIGHTS_UNMOVED;
}

static bool attribute_is_verbatim(const Writer *writer, const Attribute *attribute) {
  if (attribute->kind == ATTRIBUTE_GRAPH && !graph_is_verbatim(writer, attribute->graph))
    return false;
  if (attribute->kind == ATTRIBUTE_TENSOR && tensor_must_move(writer, attribute->tensor, false))
    return false;
  return attribute->source.data && (attribute->kind != ATTRIBUTE_OTHER || attribute->reference);
}

static void write_real(Rope *rope, uint32_t tag, float real) {
  uint32_t bits;
  memcpy(&bits, &real, sizeof bits);
  rope_add_number(rope, tag, bits);
}

static void write_string(Rope *rope, uint32_t tag, String string) {
  rope_add_bytes(rope, tag, (Bytes){(const uint8_t *)string.bytes, string.size});
}

static void write_attribute_content(Writer *writer, const Attribute *attribute) {
  Rope *rope = &writer->file;
  switch (attribute->kind) {
  case ATTRIBUTE_FLOAT: write_real(rope, TAG_ATTRIBUTE_FLOAT, attribute->real); break;
  case ATTRIBUTE_INT: rope_add_number(rope, TAG_ATTRIBUTE_INT, attribute->integer); break;
  case ATTRIBUTE_STRING: write_string(rope, TAG_ATTRIBUTE_STRING, attribute->string); break;
  case ATTRIBUTE_TENSOR:
    write_tensor(writer, TAG_ATTRIBUTE_TENSOR, "", attribute->tensor, false, (Bytes){0});
    break;
  case ATTRIBUTE_GRAPH: write_graph(writer, TAG_ATTRIBUTE_GRAPH, attribute->graph); break;
  case ATTRIBUTE_FLOATS:
    for (int64_t i = 0; i < attribute->count; i++)
      write_real(rope, TAG_ATTRIBUTE_FLOATS, attribute->reals[i]);
    break;
  case ATTRIBUTE_INTS:
    for (int64_t i = 0; i < attribute->count; i++)
      rope_add_number(rope, TAG_ATTRIBUTE_INTS, attribute->integers[i]);
    break;
  case ATTRIBUTE_STRINGS:
    for (int64_t i = 0; i < attribute->count; i++)
      write_string(rope, TAG_ATTRIBUTE_STRINGS, attribute->strings[i]);
    break;
  case ATTRIBUTE_TYPE: write_type(rope, TAG_ATTRIBUTE_TYPE, attribute->type, NULL); break;
  case ATTRIBUTE_OTHER: break;
  }
}

static void write_attribute(Writer *writer, uint32_t tag, const Attribute *attribute) {
  static const uint32_t name_alone[] = {TAG_ATTRIBUTE_NAME, 0};
  static const uint32_t known[] = {TAG_ATTRIBUTE_NAME,          TAG_ATTRIBUTE_KIND,
                                   TAG_ATTRIBUTE_TENSOR,        TAG_ATTRIBUTE_GRAPH,
                                   TAG_ATTRIBUTE_SPARSE_TENSOR, 0};
  Rope *rope = &writer->file;
  if (attribute_is_verbatim(writer, attribute)) {
    rope_add_bytes(rope, tag, attribute->source);
    return;
  }
  const OpenMessage message = rope_open(rope, tag);
  const bool made_dense =
      attribute->kind == ATTRIBUTE_TENSOR && !strcmp(attribute->name, "sparse_value");
  rope_add_string(rope, TAG_ATTRIBUTE_NAME, made_dense ? "value" : attribute->name);
  write_attribute_content(writer, attribute);
  const bool is_opaque = attribute->kind == ATTRIBUTE_OTHER;
  rope_add_others(rope, attribute->source, is_opaque ? name_alone : known);
  if (!is_opaque) rope_add_number(rope, TAG_ATTRIBUTE_KIND, attribute->kind);
  rope_close(rope, message);
}

static void write_node(Writer *writer, uint32_t tag, const Node *node) {
  static const uint32_t known[] = {
      TAG_NODE_INPUT,     TAG_NODE_OUTPUT, TAG_NODE_NAME,     TAG_NODE_OP_TYPE,
      TAG_NODE_ATTRIBUTE, TAG_NODE_DOMAIN, TAG_NODE_OVERLOAD, 0};
  Rope *rope = &writer->file;
  bool is_verbatim = node->source.data && !node->edited;
  for (int i = 0; is_verbatim && i < node->attribute_count; i++)
    is_verbatim = attribute_is_verbatim(writer, &node->attributes[i]);
  if (is_verbatim) {
    rope_add_bytes(rope, tag, node->source);
    return;
  }
  const OpenMessage message = rope_open(rope, tag);
  for (int i = 0; i < node->input_count; i++)
    rope_add_string(rope, TAG_NODE_INPUT, node->inputs[i] ? node->inputs[i]->name : "");
  for (int i = 0; i < node->output_count; i++)
    rope_add_string(rope, TAG_NODE_OUTPUT, node->outputs[i] ? node->outputs[i]->name : "");
  if (*node->name) rope_add_string(rope, TAG_NODE_NAME, node->name);
  rope_add_string(rope, TAG_NODE_OP_TYPE, node->op_type);
  for (int i = 0; i < node->attribute_count; i++)
    write_attribute(writer, TAG_NODE_ATTRIBUTE, &node->attributes[i]);
  if (*node->domain) rope_add_string(rope, TAG_NODE_DOMAIN, node->domain);
  if (*node->overload) rope_add_string(rope, TAG_NODE_OVERLOAD, node->overload);
  rope_add_others(rope, node->source, known);
  rope_close(rope, message);
}

static const ValueStorage *storage_or_none(const Value *value) {
  static const ValueStorage none = {""};
  return value->storage ? value->storage : &none;
}

static void write_initializer(Writer *writer, const Value *value) {
  const ValueStorage *storage = storage_or_none(value);
  const Tensor *tensor = value->initializer, *original = storage->initializer;
  const bool is_unchanged = original && original->data == tensor->data &&
                            original->type == tensor->type && tensor_same_shape(original, tensor) &&
                            !strcmp(storage->name, value->name);
  if (is_unchanged && !tensor_must_move(writer, tensor, storage->is_external))
    rope_add_bytes(&writer->file,
                   storage->is_sparse ? TAG_GRAPH_SPARSE_INITIALIZER : TAG_GRAPH_INITIALIZER,
                   storage->initializer_source);
  else
    write_tensor(writer, TAG_GRAPH_INITIALIZER, value->name, tensor,
                 is_unchanged && storage->is_external,
                 storage->is_sparse ? (Bytes){0} : storage->initializer_source);
}

static void write_info(Rope *rope, uint32_t tag, const char *name, const Declared *declared,
                       const Declared *original, Bytes source) {
  static const uint32_t known[] = {TAG_INFO_NAME, TAG_INFO_TYPE, 0};
  const OpenMessage message = rope_open(rope, tag);
  rope_add_string(rope, TAG_INFO_NAME, name);
  write_type(rope, TAG_INFO_TYPE, declared, original);
  rope_add_others(rope, source, known);
  rope_close(rope, message);
}

static void write_declaration(Rope *rope, uint32_t tag, const Value *value) {
  const ValueStorage *storage = storage_or_none(value);
  write_info(rope, tag, value->name, value->declared, storage->declared, storage->declared_source);
}

static void write_claim(Rope *rope, const Value *value) {
  if (!value || value->is_input) return;
  const ValueStorage *storage = storage_or_none(value);
  const bool was_bare = storage->declared_source.data && !storage->declared;
  if (value->declared || was_bare) write_declaration(rope, TAG_GRAPH_VALUE_INFO, value);
}

static bool is_as_declared(const Value *value) {
  return value->storage && !strcmp(value->storage->name, value->name) &&
         declared_equal(value->storage->declared, value->declared);
}

// ONNX Runtime infers no types into the bodies of its own operators, so they must state those of
// the weights that they read from outside.
static void write_captured_weights(Rope *rope, const Graph *graph) {
  if (!graph->owner || strcmp(graph->owner->domain, DOMAIN_MICROSOFT) != 0) return;
  const ValueList captures = graph_captures(rope->arena, graph);
  for (int i = 0; i < captures.count; i++) {
    const Tensor *weight = value_constant(captures.items[i]);
    if (!weight) continue;
    DeclaredAxis *axes = NEW_ARRAY(rope->arena, DeclaredAxis, weight->rank);
    for (int axis = 0; axis < weight->rank; axis++)
      axes[axis].size = weight->dims[axis];
    const Declared declared = {.type = weight->type, .rank = weight->rank, .axes = axes};
    write_info(rope, TAG_GRAPH_VALUE_INFO, captures.items[i]->name, &declared, NULL, (Bytes){0});
  }
}

static void write_claims(Rope *rope, const Graph *graph) {
  write_captured_weights(rope, graph);
  for (int i = 0; i < graph->initializers.count; i++)
    write_claim(rope, graph->initializers.items[i]);
  FOR_EACH_NODE(node, graph) {
    for (int i = 0; i < node->output_count; i++)
      write_claim(rope, node->outputs[i]);
  }
  if (!graph->storage || !graph->storage->strays.count) return;
  // A claim about an input must not outlive a change of its type, nor one about nothing come to
  // speak of a new value.
  Map inputs = {rope->arena};
  for (int i = 0; i < graph->inputs.count; i++)
    map_set(&inputs, graph->inputs.items[i]->name, graph->inputs.items[i]);
  for (int i = 0; i < graph->storage->strays.count; i++) {
    const StrayClaim *stray = &graph->storage->strays.items[i];
    const Value *input = map_get(&inputs, stray->name);
    if (input ? is_as_declared(input) : !map_get(&graph->model->names, stray->name))
      rope_add_bytes(rope, TAG_GRAPH_VALUE_INFO, stray->source);
  }
}

static void write_graph(Writer *writer, uint32_t tag, const Graph *graph) {
  static const uint32_t known[] = {
      TAG_GRAPH_NODE,   TAG_GRAPH_NAME,       TAG_GRAPH_INITIALIZER,        TAG_GRAPH_INPUT,
      TAG_GRAPH_OUTPUT, TAG_GRAPH_VALUE_INFO, TAG_GRAPH_SPARSE_INITIALIZER, 0};
  Rope *rope = &writer->file;
  if (graph_is_verbatim(writer, graph)) {
    rope_add_bytes(rope, tag, graph->source);
    return;
  }
  const OpenMessage message = rope_open(rope, tag);
  FOR_EACH_NODE(node, graph)
    write_node(writer, TAG_GRAPH_NODE, node);
  rope_add_string(rope, TAG_GRAPH_NAME, graph->name);
  for (int i = 0; i < graph->initializers.count; i++)
    write_initializer(writer, graph->initializers.items[i]);
  for (int i = 0; i < graph->inputs.count; i++)
    write_declaration(rope, TAG_GRAPH_INPUT, graph->inputs.items[i]);
  for (int i = 0; i < graph->outputs.count; i++) {
    const GraphOutput *output = &graph->outputs.items[i];
    if (output->edited || !output->source.data)
      write_info(rope, TAG_GRAPH_OUTPUT, output->name, output->declared, NULL, output->source);
    else
      rope_add_bytes(rope, TAG_GRAPH_OUTPUT, output->source);
  }
  write_claims(rope, graph);
  rope_add_others(rope, graph->source, known);
  rope_close(rope, message);
}

static void write_function(Writer *writer, const Function *function) {
  static const uint32_t known[] = {TAG_FUNCTION_NODE, TAG_FUNCTION_DEFAULT, 0};
  Rope *rope = &writer->file;
  const Graph *body = function->body;
  if (!body->edited && writer->place == WEIGHTS_UNMOVED) {
    rope_add_bytes(rope, TAG_MODEL_FUNCTION, function->source);
    return;
  }
  const OpenMessage message = rope_open(rope, TAG_MODEL_FUNCTION);
  rope_add_others(rope, function->source, known);
  // A function has no initializers.
  for (int i = 0; i < body->initializers.count; i++) {
    Value *value = body->initializers.items[i];
    Attribute contents = {"value", ATTRIBUTE_TENSOR, .tensor = value->initializer};
    const Node constant = {"",
                           "Constant",
                           DOMAIN_ONNX,
                           "",
                           .output_count = 1,
                           .outputs = &value,
                           .attribute_count = 1,
                           .attributes = &contents};
    write_node(writer, TAG_FUNCTION_NODE, &constant);
  }
  FOR_EACH_NODE(node, body)
    write_node(writer, TAG_FUNCTION_NODE, node);
  for (int i = 0; i < function->defaults.count; i++)
    write_attribute(writer, TAG_FUNCTION_DEFAULT, &function->defaults.items[i]);
  rope_close(rope, message);
}

static void write_opsets(Rope *rope, const Model *model) {
  static const uint32_t known[] = {TAG_OPSET_VERSION, 0};
  Bytes rest = model->source;
  for (int i = 0; i < model->opsets.count; i++) {
    // Imports are only ever added at the end, so they pair off with those of the file.
    Field original = {0};
    while (original.tag != TAG_MODEL_OPSET && wire_next(&rest, &original)) {
    }
    const OpenMessage message = rope_open(rope, TAG_MODEL_OPSET);
    if (original.tag == TAG_MODEL_OPSET)
      rope_add_others(rope, original.bytes, known);
    else
      rope_add_string(rope, TAG_OPSET_DOMAIN, model->opsets.items[i].domain);
    rope_add_number(rope, TAG_OPSET_VERSION, model->opsets.items[i].version);
    rope_close(rope, message);
  }
}

void write_model(Writer *writer, const Model *model) {
  static const uint32_t known[] = {TAG_MODEL_IR_VERSION, TAG_MODEL_GRAPH, TAG_MODEL_OPSET,
                                   TAG_MODEL_FUNCTION, 0};
  Rope *rope = &writer->file;
  rope_add_number(rope, TAG_MODEL_IR_VERSION, model->ir_version);
  rope_add_others(rope, model->source, known);
  write_graph(writer, TAG_MODEL_GRAPH, model->graph);
  write_opsets(rope, model);
  for (int64_t i = wire_count(model->source, TAG_MODEL_PROPERTY); i < model->properties.count; i++)
    write_entry(rope, TAG_MODEL_PROPERTY, model->properties.items[i].key,
                model->properties.items[i].value);
  for (int i = 0; i < model->functions.count; i++)
    write_function(writer, &model->functions.items[i]);
}
