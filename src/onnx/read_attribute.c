#include <string.h>

#include "onnx/reader.h"

// Files before IR version 2 do not state the kind.
static uint64_t kind_shown_by(uint32_t tag) {
  static const struct {
    uint32_t tag;
    AttributeKind kind;
  } kinds[] = {
      {TAG_ATTRIBUTE_FLOAT, ATTRIBUTE_FLOAT},   {TAG_ATTRIBUTE_INT, ATTRIBUTE_INT},
      {TAG_ATTRIBUTE_STRING, ATTRIBUTE_STRING}, {TAG_ATTRIBUTE_TENSOR, ATTRIBUTE_TENSOR},
      {TAG_ATTRIBUTE_GRAPH, ATTRIBUTE_GRAPH},   {TAG_ATTRIBUTE_FLOATS, ATTRIBUTE_FLOATS},
      {TAG_ATTRIBUTE_INTS, ATTRIBUTE_INTS},     {TAG_ATTRIBUTE_STRINGS, ATTRIBUTE_STRINGS},
  };
  for (int i = 0; i < COUNT_OF(kinds); i++)
    if (tag_packed(tag) == tag_packed(kinds[i].tag)) return kinds[i].kind;
  return 0;
}

static Status read_list(Reader *reader, Bytes message, uint32_t tag, size_t width,
                        Attribute *attribute) {
  TRY(wire_count_numbers(message, tag, &attribute->count));
  void *numbers = arena_zeroed(reader->arena, attribute->count, width);
  wire_read_numbers(message, tag, width, numbers);
  if (tag == TAG_ATTRIBUTE_FLOATS)
    attribute->reals = numbers;
  else
    attribute->integers = numbers;
  return OK;
}

static Status read_tensor_attribute(Reader *reader, Bytes message, bool is_sparse,
                                    Attribute *attribute) {
  StoredTensor stored;
  TRY(wire_find_message(reader->arena, message,
                        is_sparse ? TAG_ATTRIBUTE_SPARSE_TENSOR : TAG_ATTRIBUTE_TENSOR, &message));
  TRY((is_sparse ? read_sparse_tensor : read_tensor)(reader, message, &stored));
  attribute->kind = ATTRIBUTE_TENSOR;
  attribute->tensor = stored.tensor;
  // Its bytes name a file, and would be wrong in another folder.
  if (stored.is_external) attribute->source = (Bytes){0};
  return OK;
}

static Status read_content(Reader *reader, Bytes message, uint64_t kind, Attribute *attribute,
                           Bytes *body) {
  attribute->kind = (AttributeKind)kind;
  switch (kind) {
  case ATTRIBUTE_FLOAT: {
    const uint64_t bits = wire_find(message, TAG_ATTRIBUTE_FLOAT).number;
    memcpy(&attribute->real, &bits, sizeof attribute->real);
    return OK;
  }
  case ATTRIBUTE_INT:
    attribute->integer = (int64_t)wire_find(message, TAG_ATTRIBUTE_INT).number;
    return OK;
  case ATTRIBUTE_STRING: {
    const Bytes bytes = wire_find(message, TAG_ATTRIBUTE_STRING).bytes;
    attribute->string = (String){arena_copy(reader->arena, bytes.data, bytes.size), bytes.size};
    return OK;
  }
  case ATTRIBUTE_TENSOR:
  case KIND_OF_SPARSE_ATTRIBUTE:
    return read_tensor_attribute(reader, message, kind != ATTRIBUTE_TENSOR, attribute);
  case ATTRIBUTE_GRAPH: return wire_find_message(reader->arena, message, TAG_ATTRIBUTE_GRAPH, body);
  case ATTRIBUTE_FLOATS:
    return read_list(reader, message, TAG_ATTRIBUTE_FLOATS, sizeof(float), attribute);
  case ATTRIBUTE_INTS:
    return read_list(reader, message, TAG_ATTRIBUTE_INTS, sizeof(int64_t), attribute);
  case ATTRIBUTE_STRINGS: {
    attribute->count = wire_count(message, TAG_ATTRIBUTE_STRINGS);
    String *strings = NEW_ARRAY(reader->arena, String, attribute->count);
    read_strings(reader, message, TAG_ATTRIBUTE_STRINGS, strings);
    attribute->strings = strings;
    return OK;
  }
  case ATTRIBUTE_TYPE:
    TRY(wire_find_message(reader->arena, message, TAG_ATTRIBUTE_TYPE, &message));
    TRY(read_type(reader, message, &attribute->type));
    return attribute->type ? OK : fail(INVALID_MODEL, "the type is missing");
  default: attribute->kind = ATTRIBUTE_OTHER; return OK;
  }
}

Status read_attribute(Reader *reader, Bytes message, Attribute *attribute, Bytes *body) {
  TRY(wire_check(message));
  *attribute = (Attribute){"", ATTRIBUTE_OTHER, .source = message};
  uint64_t kind = 0;
  FOR_EACH_FIELD(field, message) {
    if (field.tag == TAG_ATTRIBUTE_NAME)
      TRY(read_name(reader, field.bytes, "an attribute's name", &attribute->name));
    else if (field.tag == TAG_ATTRIBUTE_REFERENCE && field.bytes.size)
      TRY(read_name(reader, field.bytes, "an attribute's name", &attribute->reference));
    else if (field.tag == TAG_ATTRIBUTE_KIND && field.number)
      kind = field.number;
    else if (!kind)
      kind = kind_shown_by(field.tag);
  }
  Status status = OK;
  if (!attribute->reference)
    status = read_content(reader, message, kind, attribute, body);
  else if (!reader->in_function)
    status = fail(INVALID_MODEL, "it refers to a caller's attribute, but is not in a function");
  if (!status) return OK;
  return status_prefix(status, "attribute \"%s\": ", printable(reader->scratch, attribute->name));
}
