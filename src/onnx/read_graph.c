// Graphs and the bodies of functions. All that a graph defines is read before anything that reads
// it, so the order of its nodes does not matter.
#include <inttypes.h>
#include <string.h>

#include "graph/build.h"
#include "graph/edit.h"
#include "graph/storage.h"
#include "onnx/reader.h"

enum { MOST_ATTRIBUTES = 256, MOST_OPERANDS = 1 << 20 };

static Value *find_local(const Scope *scope, Bytes name) {
  return map_get_bytes(&scope->values, name.data, name.size);
}

static Status find_value(Reader *reader, const Scope *scope, Bytes name, Value **value) {
  for (*value = NULL; scope && !*value; scope = scope->outer)
    *value = find_local(scope, name);
  if (*value) return OK;
  const char *text;
  TRY(read_name(reader, name, "a value's name", &text));
  return fail(INVALID_MODEL, "\"%s\" is read, but no input, initializer or node defines it",
              printable(reader->scratch, text));
}

static Status fail_on_duplicate(Reader *reader, const char *name) {
  return fail(INVALID_MODEL, "\"%s\" is defined twice, but each name must have one definition",
              printable(reader->scratch, name));
}

static Status define_value(Reader *reader, Scope *scope, const char *name, Value **value) {
  if (!*name) return fail(INVALID_MODEL, "an input or an initializer has no name");
  const size_t defined = scope->values.count;
  *value = value_create(scope->graph, name);
  map_set(&scope->values, name, *value);
  return scope->values.count > defined ? OK : fail_on_duplicate(reader, name);
}

static ValueStorage *storage_of(Reader *reader, Value *value) {
  if (value->storage) return (ValueStorage *)value->storage;
  ValueStorage *storage = NEW(reader->arena, ValueStorage);
  storage->name = value->name;
  value->storage = storage;
  return storage;
}

static void declare(Reader *reader, Value *value, const Declared *declared, Bytes source) {
  ValueStorage *storage = storage_of(reader, value);
  storage->declared = value->declared = declared;
  storage->declared_source = source;
}

static Status read_info(Reader *reader, Bytes message, const char **name,
                        const Declared **declared) {
  TRY(wire_check(message));
  TRY(read_name(reader, wire_find(message, TAG_INFO_NAME).bytes, "a value's name", name));
  TRY(wire_find_message(reader->arena, message, TAG_INFO_TYPE, &message));
  Status status = read_type(reader, message, declared);
  if (!status) return OK;
  return status_prefix(status, "the type of \"%s\": ", printable(reader->scratch, *name));
}

static Status add_input(Reader *reader, Scope *scope, const char *name, Value **value) {
  TRY(define_value(reader, scope, name, value));
  (*value)->is_input = true;
  PUSH(reader->arena, scope->graph->inputs, *value);
  return OK;
}

static Status read_input(Reader *reader, Scope *scope, Bytes message) {
  const char *name;
  const Declared *declared;
  Value *value;
  TRY(read_info(reader, message, &name, &declared));
  TRY(add_input(reader, scope, name, &value));
  declare(reader, value, declared, message);
  return OK;
}

static Status read_initializer(Reader *reader, Scope *scope, Bytes message, bool is_sparse) {
  StoredTensor stored;
  TRY((is_sparse ? read_sparse_tensor : read_tensor)(reader, message, &stored));
  Value *value = map_get(&scope->values, stored.name);
  if (!value) TRY(define_value(reader, scope, stored.name, &value));
  // Some exporters write a shared weight once for each reader.
  if (value->initializer)
    return tensor_identical(value->initializer, stored.tensor)
               ? OK
               : fail_on_duplicate(reader, stored.name);
  ValueStorage *storage = storage_of(reader, value);
  storage->initializer = value->initializer = stored.tensor;
  storage->initializer_source = message;
  storage->is_sparse = is_sparse;
  storage->is_external = stored.is_external;
  PUSH(reader->arena, scope->graph->initializers, value);
  return OK;
}

static Status read_claim(Reader *reader, Scope *scope, Bytes message, GraphStorage *storage) {
  const char *name;
  const Declared *declared;
  TRY(read_info(reader, message, &name, &declared));
  Value *value = map_get(&scope->values, name);
  if (value && !value->is_input)
    declare(reader, value, declared, message);
  else
    PUSH(reader->arena, storage->strays, (StrayClaim){name, message});
  return OK;
}

static Status add_output(Reader *reader, Scope *scope, GraphOutput output) {
  const Bytes name = {(const uint8_t *)output.name, strlen(output.name)};
  TRY(status_prefix(find_value(reader, scope, name, &output.value), "the output "));
  graph_connect_output(scope->graph, output);
  return OK;
}

static Status read_output(Reader *reader, Scope *scope, Bytes message) {
  GraphOutput output = {.source = message};
  TRY(read_info(reader, message, &output.name, &output.declared));
  return add_output(reader, scope, output);
}

static Status define_results(Reader *reader, Scope *scope, Node *node) {
  int slot = 0;
  FOR_EACH_FIELD(field, node->source) {
    if (field.tag != TAG_NODE_OUTPUT) continue;
    const char *name;
    Value *value = NULL;
    TRY(read_name(reader, field.bytes, "a value's name", &name));
    if (*name) TRY(define_value(reader, scope, name, &value));
    node_connect_output(node, slot++, value);
  }
  return OK;
}

// All but the inputs and the attributes.
static Status read_node_head(Reader *reader, Scope *scope, Bytes message) {
  TRY(wire_check(message));
  const char *name = "", *op_type = "", *domain = DOMAIN_ONNX, *overload = "";
  int64_t inputs = 0, outputs = 0, attributes = 0;
  FOR_EACH_FIELD(field, message) {
    switch (field.tag) {
    case TAG_NODE_INPUT: inputs++; break;
    case TAG_NODE_OUTPUT: outputs++; break;
    case TAG_NODE_ATTRIBUTE: attributes++; break;
    case TAG_NODE_NAME: TRY(read_name(reader, field.bytes, "a node's name", &name)); break;
    case TAG_NODE_OP_TYPE: TRY(read_name(reader, field.bytes, "an operator", &op_type)); break;
    case TAG_NODE_DOMAIN: TRY(read_domain(reader, field.bytes, &domain)); break;
    case TAG_NODE_OVERLOAD: TRY(read_name(reader, field.bytes, "an overload", &overload)); break;
    default: break;
    }
  }
  if (max_i64(inputs, outputs) > MOST_OPERANDS || attributes > MOST_ATTRIBUTES)
    return fail(UNSUPPORTED,
                "node \"%s\" has %" PRId64 " inputs, %" PRId64 " outputs and %" PRId64
                " attributes, but the limits are %d, %d and %d",
                printable(reader->scratch, name), inputs, outputs, attributes, MOST_OPERANDS,
                MOST_OPERANDS, MOST_ATTRIBUTES);
  Node *node = node_create(reader->model, name, (int)inputs, (int)outputs);
  const Opset *opset = map_get(&reader->opsets, domain);
  node->op_type = op_type;
  node->domain = domain;
  node->overload = overload;
  node->opset = opset ? opset->version : 0;
  node->attributes = NEW_ARRAY(reader->arena, Attribute, attributes);
  node->source = message;
  node_link(node, scope->graph, NULL);
  Status status = define_results(reader, scope, node);
  node_originate(node);
  if (!status && !strcmp(domain, DOMAIN_INTERNAL))
    status = fail(UNSUPPORTED, "the domain \"%s\" is reserved, and cannot be in a file", domain);
  return status_in_node(status, node);
}

static Status add_attribute(Reader *reader, const Scope *scope, Node *node, Bytes message) {
  Attribute attribute;
  Bytes body;
  TRY(status_in_node(read_attribute(reader, message, &attribute, &body), node));
  if (node_attribute(node, attribute.name))
    return status_in_node(fail(INVALID_MODEL, "the attribute \"%s\" is given twice",
                               printable(reader->scratch, attribute.name)),
                          node);
  if (attribute.kind == ATTRIBUTE_GRAPH)
    TRY(read_graph(reader, body, scope, node, &attribute.graph));
  if (attribute.kind == ATTRIBUTE_TENSOR && !node_is(node, "Constant") &&
      !tensor_is_aligned(attribute.tensor))
    attribute.tensor = tensor_clone(reader->arena, attribute.tensor);
  node->attributes[node->attribute_count++] = attribute;
  return OK;
}

static Status read_nodes(Reader *reader, Scope *scope, Bytes message, uint32_t tag) {
  FOR_EACH_FIELD(field, message) {
    if (field.tag == tag) TRY(read_node_head(reader, scope, field.bytes));
  }
  FOR_EACH_NODE(node, scope->graph) {
    int slot = 0;
    FOR_EACH_FIELD(field, node->source) {
      if (field.tag == TAG_NODE_ATTRIBUTE) TRY(add_attribute(reader, scope, node, field.bytes));
      if (field.tag != TAG_NODE_INPUT) continue;
      Value *value = NULL;
      if (field.bytes.size)
        TRY(status_in_node(find_value(reader, scope, field.bytes, &value), node));
      node_connect_input(node, slot++, value);
    }
  }
  return OK;
}

Status read_graph(Reader *reader, Bytes message, const Scope *outer, Node *owner, Graph **result) {
  Graph *graph = *result = graph_new(reader->model, "");
  Scope scope = {graph, {reader->scratch}, outer, outer ? outer->depth + 1 : 0};
  if (scope.depth > MAX_NESTING)
    return fail(INVALID_MODEL, "graphs nest more than %d deep, which is the limit", MAX_NESTING);
  TRY(wire_check(message));
  GraphStorage *storage = NEW(reader->arena, GraphStorage);
  graph->owner = owner;
  graph->storage = storage;
  graph->source = message;

  FOR_EACH_FIELD(field, message) {
    if (field.tag == TAG_GRAPH_INPUT) TRY(read_input(reader, &scope, field.bytes));
    if (field.tag == TAG_GRAPH_NAME)
      TRY(read_name(reader, field.bytes, "a graph's name", &graph->name));
    if (field.tag == TAG_GRAPH_DESCRIPTION)
      graph->description = arena_copy(reader->arena, field.bytes.data, field.bytes.size);
  }
  FOR_EACH_FIELD(field, message) {
    if (field.tag == TAG_GRAPH_INITIALIZER || field.tag == TAG_GRAPH_SPARSE_INITIALIZER)
      TRY(read_initializer(reader, &scope, field.bytes, field.tag != TAG_GRAPH_INITIALIZER));
  }
  TRY(read_nodes(reader, &scope, message, TAG_GRAPH_NODE));
  FOR_EACH_FIELD(field, message) {
    if (field.tag == TAG_GRAPH_OUTPUT) TRY(read_output(reader, &scope, field.bytes));
    if (field.tag == TAG_GRAPH_VALUE_INFO) TRY(read_claim(reader, &scope, field.bytes, storage));
  }
  return OK;
}

Status read_function_body(Reader *reader, Bytes message, Graph **body) {
  Scope scope = { *body = graph_new(reader->model, ""), {reader->scratch}};
  const char *name;
  FOR_EACH_FIELD(field, message) {
    if (field.tag != TAG_FUNCTION_INPUT) continue;
    Value *value;
    TRY(read_name(reader, field.bytes, "a value's name", &name));
    TRY(add_input(reader, &scope, name, &value));
  }
  reader->in_function = true;
  TRY(read_nodes(reader, &scope, message, TAG_FUNCTION_NODE));
  reader->in_function = false;
  FOR_EACH_FIELD(field, message) {
    if (field.tag != TAG_FUNCTION_OUTPUT) continue;
    TRY(read_name(reader, field.bytes, "a value's name", &name));
    TRY(add_output(reader, &scope, (GraphOutput){name}));
  }
  return OK;
}
