#include <inttypes.h>
#include <limits.h>

#include "graph/copy.h"
#include "graph/edit.h"
#include "onnx/onnx.h"
#include "onnx/reader.h"

enum { MOST_OPSETS = 4096, MOST_DEFAULTS = 256 };

// For text that only people read, and that may therefore end at a zero byte.
static const char *read_prose(Reader *reader, Bytes bytes) {
  return arena_copy(reader->arena, bytes.data, bytes.size);
}

// Also puts it in force.
static Status read_opset(Reader *reader, Bytes message, Opset *opset) {
  TRY(wire_check(message));
  TRY(read_domain(reader, wire_find(message, TAG_OPSET_DOMAIN).bytes, &opset->domain));
  const uint64_t version = wire_find(message, TAG_OPSET_VERSION).number;
  if (version > INT_MAX)
    return fail(INVALID_MODEL, "the opset of domain \"%s\" is %" PRId64 ", which is no version",
                printable(reader->scratch, opset->domain), (int64_t)version);
  opset->version = (int)version;
  map_set(&reader->opsets, opset->domain, arena_copy(reader->scratch, opset, sizeof *opset));
  return OK;
}

static Status read_default(Reader *reader, Bytes message, Function *function) {
  if (function->defaults.count == MOST_DEFAULTS)
    return fail(UNSUPPORTED, "there are more default attributes than the limit of %d",
                MOST_DEFAULTS);
  Attribute attribute;
  Bytes body;
  TRY(read_attribute(reader, message, &attribute, &body));
  if (attribute.kind == ATTRIBUTE_GRAPH)
    TRY(read_graph(reader, body, NULL, NULL, &attribute.graph));
  PUSH(reader->arena, function->defaults, attribute);
  return OK;
}

static Status read_function_parts(Reader *reader, Function *function) {
  const Bytes message = function->source;
  TRY(read_domain(reader, wire_find(message, TAG_FUNCTION_DOMAIN).bytes, &function->domain));
  TRY(read_name(reader, wire_find(message, TAG_FUNCTION_OVERLOAD).bytes, "an overload",
                &function->overload));
  // A function that imports nothing goes by the model's imports.
  if (wire_count(message, TAG_FUNCTION_OPSET)) reader->opsets = (Map){reader->scratch};
  FOR_EACH_FIELD(field, message) {
    if (field.tag != TAG_FUNCTION_OPSET) continue;
    Opset opset;
    TRY(read_opset(reader, field.bytes, &opset));
    PUSH(reader->arena, function->opsets, opset);
  }
  FOR_EACH_FIELD(field, message) {
    if (field.tag == TAG_FUNCTION_DEFAULT) TRY(read_default(reader, field.bytes, function));
  }
  return read_function_body(reader, message, &function->body);
}

static Status read_function(Reader *reader, Bytes message) {
  Function function = {.source = message};
  TRY(wire_check(message));
  TRY(read_name(reader, wire_find(message, TAG_FUNCTION_NAME).bytes, "a function's name",
                &function.name));
  const Map model_opsets = reader->opsets;
  Status status = read_function_parts(reader, &function);
  reader->opsets = model_opsets;
  if (status)
    return status_prefix(status, "function \"%s\": ", printable(reader->scratch, function.name));
  PUSH(reader->arena, reader->model->functions, function);
  return OK;
}

static Status read_header_field(Reader *reader, Field field) {
  Model *model = reader->model;
  switch (field.tag) {
  case TAG_MODEL_IR_VERSION: model->ir_version = (int64_t)field.number; break;
  case TAG_MODEL_VERSION: model->version = (int64_t)field.number; break;
  case TAG_MODEL_PRODUCER: model->producer = read_prose(reader, field.bytes); break;
  case TAG_MODEL_PRODUCER_VERSION: model->producer_version = read_prose(reader, field.bytes); break;
  case TAG_MODEL_DOMAIN: model->domain = read_prose(reader, field.bytes); break;
  case TAG_MODEL_DESCRIPTION: model->description = read_prose(reader, field.bytes); break;
  case TAG_MODEL_OPSET: {
    if (model->opsets.count == MOST_OPSETS)
      return fail(UNSUPPORTED, "the model imports more opsets than the limit of %d", MOST_OPSETS);
    Opset opset;
    TRY(read_opset(reader, field.bytes, &opset));
    PUSH(reader->arena, model->opsets, opset);
    break;
  }
  case TAG_MODEL_PROPERTY:
    TRY(wire_check(field.bytes));
    PUSH(reader->arena, model->properties,
         (Property){read_prose(reader, wire_find(field.bytes, TAG_ENTRY_KEY).bytes),
                    read_prose(reader, wire_find(field.bytes, TAG_ENTRY_VALUE).bytes)});
    break;
  default: break;
  }
  return OK;
}

// Whether the outermost message could be a model's, and if not, what the bytes are.
static Status check_is_model(Bytes bytes) {
  Status damage = wire_check(bytes);
  const int64_t graphs = wire_count(bytes, TAG_MODEL_GRAPH);
  if (!damage && graphs) return OK;
  const char *identity = identify_file(bytes);
  // Every exporter writes the IR version first.
  const bool starts_well = bytes.size && bytes.data[0] == TAG_MODEL_IR_VERSION;
  if (damage && starts_well && !identity) return damage;
  status_free(damage);
  if (identity) return fail(INVALID_FILE, "not an ONNX model: the file is %s", identity);
  if (!starts_well) return fail(INVALID_FILE, "not an ONNX model: the bytes are of another format");
  return fail(INVALID_FILE, "the file has no graph: it is truncated, or holds a tensor");
}

static Status read_model(Reader *reader, Bytes bytes) {
  Model *model = reader->model;
  const bool is_ort = is_ort_format(bytes);
  if (is_ort) TRY(translate_ort_format(reader, &bytes));
  TRY(check_is_model(bytes));
  model->source = bytes;
  model->ir_version = 0;
  FOR_EACH_FIELD(field, bytes) TRY(read_header_field(reader, field));
  if (!model->opsets.count) {
    if (model->ir_version != 1 && model->ir_version != 2)
      return fail(INVALID_FILE, "the model imports no opset: the file is truncated or incomplete");
    PUSH(reader->arena, model->opsets, (Opset){DOMAIN_ONNX, 1});
    map_set(&reader->opsets, DOMAIN_ONNX, model->opsets.items);
  }
  Bytes graph;
  TRY(wire_find_message(reader->arena, bytes, TAG_MODEL_GRAPH, &graph));
  TRY(read_graph(reader, graph, NULL, NULL, &model->graph));
  FOR_EACH_FIELD(field, bytes) {
    if (field.tag == TAG_MODEL_FUNCTION) TRY(read_function(reader, field.bytes));
  }
  // That format has its nodes in any order, and a model is saved in the order that it has.
  return is_ort ? graph_sort(model->graph) : OK;
}

static Status parse_into(Model *model, Bytes bytes, const char *folder, const Supplies *supplies) {
  Arena *scratch = arena_child(model->arena);
  Reader reader = {model->arena,        scratch, model, folder, {scratch}, {scratch},
                   .supplies = supplies};
  Status status = read_model(&reader, bytes);
  arena_free(scratch);
  return status;
}

Status onnx_parse(Arena *arena, Bytes bytes, const char *folder, Model **model) {
  return onnx_parse_supplied(arena, bytes, folder, NULL, model);
}

Status onnx_parse_supplied(Arena *arena, Bytes bytes, const char *folder, const Supplies *supplies,
                           Model **model) {
  *model = model_new(arena);
  return parse_into(*model, bytes, folder, supplies);
}

Status onnx_load(Arena *arena, const char *path, Model **model) {
  return onnx_load_supplied(arena, path, NULL, model);
}

Status onnx_load_supplied(Arena *arena, const char *path, const Supplies *supplies, Model **model) {
  Bytes bytes;
  TRY(file_map_payloads(arena, path, find_payloads, &bytes));
  *model = model_new(arena);
  (*model)->path = arena_string(arena, path);
  PUSH(arena, (*model)->mappings, bytes);
  Status status =
      model_check_files(*model, parse_into(*model, bytes, path_folder(arena, path), supplies));
  if (is_ort_format(bytes)) (*model)->mappings.count = 0; // Its translation has all the weights
  return status ? status_prefix(status, "cannot load \"%s\": ", printable(arena, path)) : OK;
}
