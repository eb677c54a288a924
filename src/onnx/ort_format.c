// ONNX Runtime's `.ort` files, which are FlatBuffers with nearly the structure of ONNX's messages.
// One is translated into those messages, and the reader of ONNX checks what they say. Left out is
// what only ONNX Runtime's kernels need: edges, type constraints, and rewrites to apply on loading.
#include <string.h>

#include "onnx/flatbuffer.h"
#include "onnx/reader.h"
#include "onnx/rope.h"

enum { NEWEST_VERSION = 6 };

// The numbers of the fields, by table.
enum { SESSION_VERSION, SESSION_MODEL };
enum {
  MODEL_IR_VERSION,
  MODEL_OPSETS,
  MODEL_PRODUCER,
  MODEL_PRODUCER_VERSION,
  MODEL_DOMAIN,
  MODEL_VERSION,
  MODEL_DESCRIPTION,
  MODEL_GRAPH,
  MODEL_GRAPH_DESCRIPTION,
  MODEL_PROPERTIES,
};
enum { OPSET_DOMAIN, OPSET_VERSION };
enum { PROPERTY_KEY, PROPERTY_VALUE };
enum { GRAPH_DENSE, GRAPH_VALUES, GRAPH_NODES, GRAPH_INPUTS = 5, GRAPH_OUTPUTS, GRAPH_SPARSE };
enum { NODE_NAME, NODE_DOMAIN = 2, NODE_OP_TYPE = 5, NODE_INPUTS = 8, NODE_OUTPUTS, NODE_SETTINGS };
// An attribute's value is in the field whose number is the kind's plus that of SETTING_KIND.
enum { SETTING_NAME, SETTING_KIND = 2 };
enum { TENSOR_NAME, TENSOR_DIMS = 2, TENSOR_TYPE, TENSOR_RAW, TENSOR_STRINGS };
enum { SPARSE_VALUES, SPARSE_INDICES, SPARSE_DIMS };
enum { INFO_NAME, INFO_TYPE = 2 };
enum { DECLARED_FORM = 1, DECLARED_DETAILS };
enum { DETAILS_ELEMENT, DETAILS_SHAPE, DETAILS_MAP_VALUE = 1 };
enum { SHAPE_AXES };
enum { AXIS_EXTENT, AXIS_DENOTATION };
enum { EXTENT_KIND, EXTENT_SIZE, EXTENT_SYMBOL };

enum { FORM_TENSOR = 1, FORM_SEQUENCE, FORM_MAP }; // Of DECLARED_FORM
enum { IS_FIXED = 1, IS_SYMBOL };                  // Of EXTENT_KIND

typedef struct {
  Rope rope;
  int depth; // Of the open messages
} Translator;

typedef void Translate(Translator *translator, FlatTable table);

// A graph within a graph is three messages deeper, and a type within a type two. Past this, the
// reader would refuse the nesting anyway.
enum { DEEPEST_MESSAGE = 6 * MAX_NESTING };

static void add_message(Translator *translator, uint32_t tag, FlatTable table,
                        Translate *translate) {
  if (!table.start || translator->depth == DEEPEST_MESSAGE) return;
  const OpenMessage message = rope_open(&translator->rope, tag);
  translator->depth++;
  translate(translator, table);
  translator->depth--;
  rope_close(&translator->rope, message);
}

static void add_messages(Translator *translator, uint32_t tag, FlatTable table, int field,
                         Translate *translate) {
  const FlatVector tables = flat_vector(table, field, FLAT_OFFSET);
  for (int64_t i = 0; i < tables.count; i++)
    add_message(translator, tag, flat_table_at(tables, i), translate);
}

static void add_string(Translator *translator, uint32_t tag, FlatTable table, int field) {
  const Bytes bytes = flat_string(table, field);
  if (bytes.size) rope_add_bytes(&translator->rope, tag, bytes);
}

static void add_strings(Translator *translator, uint32_t tag, FlatTable table, int field) {
  const FlatVector strings = flat_vector(table, field, FLAT_OFFSET);
  for (int64_t i = 0; i < strings.count; i++)
    rope_add_bytes(&translator->rope, tag, flat_string_at(strings, i));
}

static void add_number(Translator *translator, uint32_t tag, FlatTable table, int field,
                       int width) {
  rope_add_number(&translator->rope, tag, flat_number(table, field, width));
}

static void add_numbers(Translator *translator, uint32_t tag, FlatTable table, int field,
                        int width) {
  const FlatVector numbers = flat_vector(table, field, width);
  for (int64_t i = 0; i < numbers.count; i++)
    rope_add_number(&translator->rope, tag, flat_number_at(numbers, i));
}

static void translate_tensor(Translator *translator, FlatTable tensor) {
  add_numbers(translator, TAG_TENSOR_DIMS, tensor, TENSOR_DIMS, 8);
  add_number(translator, TAG_TENSOR_TYPE, tensor, TENSOR_TYPE, 4);
  add_strings(translator, TAG_TENSOR_STRINGS, tensor, TENSOR_STRINGS);
  add_string(translator, TAG_TENSOR_NAME, tensor, TENSOR_NAME);
  add_string(translator, TAG_TENSOR_RAW, tensor, TENSOR_RAW);
}

static void translate_sparse_tensor(Translator *translator, FlatTable tensor) {
  add_message(translator, TAG_SPARSE_VALUES, flat_table(tensor, SPARSE_VALUES), translate_tensor);
  add_message(translator, TAG_SPARSE_INDICES, flat_table(tensor, SPARSE_INDICES), translate_tensor);
  add_numbers(translator, TAG_SPARSE_DIMS, tensor, SPARSE_DIMS, 8);
}

static void translate_axis(Translator *translator, FlatTable axis) {
  const FlatTable extent = flat_table(axis, AXIS_EXTENT);
  const uint64_t kind = flat_number(extent, EXTENT_KIND, 1);
  if (kind == IS_FIXED) add_number(translator, TAG_AXIS_SIZE, extent, EXTENT_SIZE, 8);
  if (kind == IS_SYMBOL) add_string(translator, TAG_AXIS_SYMBOL, extent, EXTENT_SYMBOL);
  add_string(translator, TAG_AXIS_DENOTATION, axis, AXIS_DENOTATION);
}

static void translate_shape(Translator *translator, FlatTable shape) {
  add_messages(translator, TAG_SHAPE_AXIS, shape, SHAPE_AXES, translate_axis);
}

static Translate translate_type, translate_graph;

static void translate_tensor_type(Translator *translator, FlatTable type) {
  add_number(translator, TAG_TENSOR_TYPE_ELEMENT, type, DETAILS_ELEMENT, 4);
  add_message(translator, TAG_TENSOR_TYPE_SHAPE, flat_table(type, DETAILS_SHAPE), translate_shape);
}

static void translate_sequence_type(Translator *translator, FlatTable type) {
  add_message(translator, TAG_CONTAINER_ELEMENT, flat_table(type, DETAILS_ELEMENT), translate_type);
}

static void translate_map_type(Translator *translator, FlatTable type) {
  add_number(translator, TAG_MAP_KEY, type, DETAILS_ELEMENT, 4);
  add_message(translator, TAG_MAP_VALUE, flat_table(type, DETAILS_MAP_VALUE), translate_type);
}

static void translate_type(Translator *translator, FlatTable type) {
  const FlatTable details = flat_table(type, DECLARED_DETAILS);
  switch (flat_number(type, DECLARED_FORM, 1)) {
  case FORM_TENSOR: add_message(translator, TAG_TYPE_TENSOR, details, translate_tensor_type); break;
  case FORM_SEQUENCE:
    add_message(translator, TAG_TYPE_SEQUENCE, details, translate_sequence_type);
    break;
  case FORM_MAP: add_message(translator, TAG_TYPE_MAP, details, translate_map_type); break;
  default: break;
  }
}

static void translate_attribute(Translator *translator, FlatTable attribute) {
  const uint64_t kind = flat_number(attribute, SETTING_KIND, 4);
  const int field = SETTING_KIND + (uint8_t)kind;
  add_string(translator, TAG_ATTRIBUTE_NAME, attribute, SETTING_NAME);
  switch (kind) {
  case ATTRIBUTE_FLOAT: add_number(translator, TAG_ATTRIBUTE_FLOAT, attribute, field, 4); break;
  case ATTRIBUTE_INT: add_number(translator, TAG_ATTRIBUTE_INT, attribute, field, 8); break;
  case ATTRIBUTE_STRING:
    rope_add_bytes(&translator->rope, TAG_ATTRIBUTE_STRING, flat_string(attribute, field));
    break;
  case ATTRIBUTE_TENSOR:
    add_message(translator, TAG_ATTRIBUTE_TENSOR, flat_table(attribute, field), translate_tensor);
    break;
  case ATTRIBUTE_GRAPH:
    add_message(translator, TAG_ATTRIBUTE_GRAPH, flat_table(attribute, field), translate_graph);
    break;
  case ATTRIBUTE_FLOATS: add_numbers(translator, TAG_ATTRIBUTE_FLOATS, attribute, field, 4); break;
  case ATTRIBUTE_INTS: add_numbers(translator, TAG_ATTRIBUTE_INTS, attribute, field, 8); break;
  case ATTRIBUTE_STRINGS: add_strings(translator, TAG_ATTRIBUTE_STRINGS, attribute, field); break;
  default: break; // Lists of tensors or graphs, which no operator takes
  }
  rope_add_number(&translator->rope, TAG_ATTRIBUTE_KIND, kind);
}

static void translate_node(Translator *translator, FlatTable node) {
  add_strings(translator, TAG_NODE_INPUT, node, NODE_INPUTS);
  add_strings(translator, TAG_NODE_OUTPUT, node, NODE_OUTPUTS);
  add_string(translator, TAG_NODE_NAME, node, NODE_NAME);
  add_string(translator, TAG_NODE_OP_TYPE, node, NODE_OP_TYPE);
  add_messages(translator, TAG_NODE_ATTRIBUTE, node, NODE_SETTINGS, translate_attribute);
  add_string(translator, TAG_NODE_DOMAIN, node, NODE_DOMAIN);
}

// A graph lists its inputs and outputs by name, and has the types of all its values apart.
static Map types_by_name(Arena *arena, FlatTable graph) {
  const FlatVector values = flat_vector(graph, GRAPH_VALUES, FLAT_OFFSET);
  FlatTable *tables = NEW_ARRAY(arena, FlatTable, values.count);
  Map types = {arena};
  for (int64_t i = 0; i < values.count; i++) {
    const FlatTable info = flat_table_at(values, i);
    const Bytes name = flat_string(info, INFO_NAME);
    tables[i] = flat_table(info, INFO_TYPE);
    map_set_bytes(&types, name.data, name.size, &tables[i]);
  }
  return types;
}

static void add_ports(Translator *translator, uint32_t tag, FlatTable graph, int field,
                      const Map *types) {
  const FlatVector names = flat_vector(graph, field, FLAT_OFFSET);
  for (int64_t i = 0; i < names.count; i++) {
    const Bytes name = flat_string_at(names, i);
    const FlatTable *type = map_get_bytes(types, name.data, name.size);
    const OpenMessage message = rope_open(&translator->rope, tag);
    rope_add_bytes(&translator->rope, TAG_INFO_NAME, name);
    if (type) add_message(translator, TAG_INFO_TYPE, *type, translate_type);
    rope_close(&translator->rope, message);
  }
}

static void translate_graph(Translator *translator, FlatTable graph) {
  add_messages(translator, TAG_GRAPH_NODE, graph, GRAPH_NODES, translate_node);
  rope_add_string(&translator->rope, TAG_GRAPH_NAME, "graph"); // ONNX needs one, and this has none
  add_messages(translator, TAG_GRAPH_INITIALIZER, graph, GRAPH_DENSE, translate_tensor);
  const Map types = types_by_name(translator->rope.arena, graph);
  add_ports(translator, TAG_GRAPH_INPUT, graph, GRAPH_INPUTS, &types);
  add_ports(translator, TAG_GRAPH_OUTPUT, graph, GRAPH_OUTPUTS, &types);
  add_messages(translator, TAG_GRAPH_SPARSE_INITIALIZER, graph, GRAPH_SPARSE,
               translate_sparse_tensor);
}

static void translate_main_graph(Translator *translator, FlatTable model) {
  translate_graph(translator, flat_table(model, MODEL_GRAPH));
  add_string(translator, TAG_GRAPH_DESCRIPTION, model, MODEL_GRAPH_DESCRIPTION);
}

static void translate_opset(Translator *translator, FlatTable opset) {
  add_string(translator, TAG_OPSET_DOMAIN, opset, OPSET_DOMAIN);
  add_number(translator, TAG_OPSET_VERSION, opset, OPSET_VERSION, 8);
}

static void translate_property(Translator *translator, FlatTable property) {
  add_string(translator, TAG_ENTRY_KEY, property, PROPERTY_KEY);
  add_string(translator, TAG_ENTRY_VALUE, property, PROPERTY_VALUE);
}

static void translate_model(Translator *translator, FlatTable model) {
  add_number(translator, TAG_MODEL_IR_VERSION, model, MODEL_IR_VERSION, 8);
  add_string(translator, TAG_MODEL_PRODUCER, model, MODEL_PRODUCER);
  add_string(translator, TAG_MODEL_PRODUCER_VERSION, model, MODEL_PRODUCER_VERSION);
  add_string(translator, TAG_MODEL_DOMAIN, model, MODEL_DOMAIN);
  add_number(translator, TAG_MODEL_VERSION, model, MODEL_VERSION, 8);
  add_string(translator, TAG_MODEL_DESCRIPTION, model, MODEL_DESCRIPTION);
  add_message(translator, TAG_MODEL_GRAPH, model, translate_main_graph);
  add_messages(translator, TAG_MODEL_OPSET, model, MODEL_OPSETS, translate_opset);
  add_messages(translator, TAG_MODEL_PROPERTY, model, MODEL_PROPERTIES, translate_property);
}

// The first files have the release that wrote them, such as "1.4.0", which is version 1.
static Status check_version(Reader *reader, Bytes stated) {
  const char *version = arena_copy(reader->scratch, stated.data, stated.size);
  if (*version >= '1' && *version <= '0' + NEWEST_VERSION && (!version[1] || version[1] == '.'))
    return OK;
  return fail(UNSUPPORTED,
              "the ORT format's version is \"%s\", but the newest known is %d; use the .onnx file "
              "that the model was converted from",
              printable(reader->scratch, version), NEWEST_VERSION);
}

// The pages of a mapped file are given back as they are copied, so the weights are held only once.
static Bytes join_spans(Arena *arena, const Rope *rope) {
  enum { FEWEST_RELEASED_BYTES = 64 << 10 };
  uint8_t *joined = NEW_BUFFER(arena, uint8_t, rope->size);
  size_t size = 0;
  for (int i = 0; i < rope->spans.count; i++) {
    const Bytes span = rope->spans.items[i];
    memcpy(joined + size, span.data, span.size);
    size += span.size;
    if (span.size >= FEWEST_RELEASED_BYTES) mapping_release(span.data, span.size);
  }
  return (Bytes){joined, size};
}

// The offset of the root comes first, and is small. An ONNX file has its producer's name where the
// signature is, but no zeros before it.
bool is_ort_format(Bytes bytes) {
  return bytes.size >= ORT_HEADER_BYTES && !memcmp(bytes.data + 2, "\0\0ORTM", 6);
}

Status translate_ort_format(Reader *reader, Bytes *bytes) {
  FlatBuffer buffer;
  const FlatTable session = flat_root(&buffer, *bytes), model = flat_table(session, SESSION_MODEL);
  const Bytes version = flat_string(session, SESSION_VERSION);
  if (version.size) TRY(check_version(reader, version));
  Translator translator = {{reader->scratch}};
  translate_model(&translator, model);
  if (!flat_table(model, MODEL_GRAPH).start || !version.size || buffer.is_damaged)
    return fail(INVALID_FILE, "the ORT-format model is truncated or damaged");
  *bytes = join_spans(reader->arena, &translator.rope);
  return OK;
}
