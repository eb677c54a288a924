// Names and types.
#include <inttypes.h>
#include <string.h>

#include "onnx/reader.h"

Status read_name(Reader *reader, Bytes bytes, const char *what, const char **name) {
  *name = bytes.size ? arena_copy(reader->arena, bytes.data, bytes.size) : "";
  if (strlen(*name) == bytes.size) return OK;
  return fail(INVALID_MODEL, "%s has a NUL byte after \"%s\"", what,
              printable(reader->scratch, *name));
}

Status read_domain(Reader *reader, Bytes bytes, const char **domain) {
  TRY(read_name(reader, bytes, "a domain", domain));
  if (!strcmp(*domain, "ai.onnx")) *domain = DOMAIN_ONNX;
  return OK;
}

void read_strings(Reader *reader, Bytes message, uint32_t tag, String *strings) {
  FOR_EACH_FIELD(field, message) {
    if (field.tag != tag) continue;
    const Bytes bytes = field.bytes;
    *strings++ = (String){arena_copy(reader->arena, bytes.data, bytes.size), bytes.size};
  }
}

Status read_element_type(uint64_t number, ElementType *type) {
  *type = number < TYPE_COUNT ? (ElementType)number : TYPE_UNKNOWN;
  if (number < TYPE_COUNT) return OK;
  return fail(UNSUPPORTED, "the element type %" PRId64 " is unknown; the last known one is %d",
              (int64_t)number, TYPE_COUNT - 1);
}

static Status read_axis(Reader *reader, Bytes message, DeclaredAxis *axis) {
  TRY(wire_check(message));
  axis->size = -1;
  FOR_EACH_FIELD(field, message) {
    if (field.tag == TAG_AXIS_SIZE) {
      // Some exporters write -1 for a size that is open.
      axis->size = max_i64((int64_t)field.number, -1);
      axis->symbol = NULL;
    } else if (field.tag == TAG_AXIS_SYMBOL && field.bytes.size) {
      axis->size = -1;
      TRY(read_name(reader, field.bytes, "the name of an axis", &axis->symbol));
    } else if (field.tag == TAG_AXIS_DENOTATION && field.bytes.size) {
      TRY(read_name(reader, field.bytes, "a denotation", &axis->denotation));
    }
  }
  return OK;
}

static Status read_tensor_type(Reader *reader, Bytes message, Declared *declared) {
  TRY(read_element_type(wire_find(message, TAG_TENSOR_TYPE_ELEMENT).number, &declared->type));
  Bytes shape;
  TRY(wire_find_message(reader->arena, message, TAG_TENSOR_TYPE_SHAPE, &shape));
  if (!shape.data) return OK;
  TRY(wire_check(shape));
  const int64_t rank = wire_count(shape, TAG_SHAPE_AXIS);
  if (rank > MAX_RANK)
    return fail(UNSUPPORTED, "a shape has %" PRId64 " axes, but the limit is %d", rank, MAX_RANK);
  DeclaredAxis *axis = NEW_ARRAY(reader->arena, DeclaredAxis, rank);
  declared->rank = (int)rank;
  declared->axes = axis;
  FOR_EACH_FIELD(field, shape) {
    if (field.tag == TAG_SHAPE_AXIS) TRY(read_axis(reader, field.bytes, axis++));
  }
  return OK;
}

static Status read_nested_type(Reader *reader, Bytes message, int depth, Declared **result) {
  if (depth > MAX_NESTING)
    return fail(INVALID_MODEL, "types nest more than %d deep, which is the limit", MAX_NESTING);
  TRY(wire_check(message));
  Declared *declared = *result = NEW(reader->arena, Declared);
  *declared = (Declared){.rank = -1, .source = message};
  Field form = {0};
  FOR_EACH_FIELD(field, message) {
    if (field.tag == TAG_TYPE_TENSOR || field.tag == TAG_TYPE_SPARSE_TENSOR ||
        field.tag == TAG_TYPE_SEQUENCE || field.tag == TAG_TYPE_MAP ||
        field.tag == TAG_TYPE_OPTIONAL)
      form = field;
    if (field.tag == TAG_TYPE_DENOTATION && field.bytes.size)
      declared->denotation = arena_copy(reader->arena, field.bytes.data, field.bytes.size);
  }
  declared->is_sparse = form.tag == TAG_TYPE_SPARSE_TENSOR;
  TRY(wire_find_message(reader->arena, message, form.tag, &form.bytes));
  TRY(wire_check(form.bytes));
  uint32_t element_tag = TAG_CONTAINER_ELEMENT;
  switch (form.tag) {
  case TAG_TYPE_SEQUENCE: declared->kind = KIND_SEQUENCE; break;
  case TAG_TYPE_OPTIONAL: declared->kind = KIND_OPTIONAL; break;
  case TAG_TYPE_MAP:
    declared->kind = KIND_MAP;
    element_tag = TAG_MAP_VALUE;
    TRY(read_element_type(wire_find(form.bytes, TAG_MAP_KEY).number, &declared->type));
    break;
  default: return read_tensor_type(reader, form.bytes, declared);
  }
  Declared *element = NULL;
  TRY(wire_find_message(reader->arena, form.bytes, element_tag, &message));
  TRY(read_nested_type(reader, message, depth + 1, &element));
  declared->element = element;
  return OK;
}

Status read_type(Reader *reader, Bytes message, const Declared **declared) {
  Declared *result = NULL;
  if (message.size) TRY(read_nested_type(reader, message, 0, &result));
  *declared = result;
  return OK;
}
