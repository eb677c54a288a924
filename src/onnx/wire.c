#include "onnx/wire.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "weights are used as they lie in a file");

typedef enum { TAKEN, CUT_SHORT, MALFORMED } Outcome;

static Bytes take_bytes(Bytes *rest, size_t size) {
  const Bytes taken = {rest->data, size};
  *rest = (Bytes){rest->data + size, rest->size - size};
  return taken;
}

static inline Outcome take_varint(Bytes *rest, uint64_t *number) {
  *number = 0;
  for (size_t i = 0; i < 10; i++) {
    if (i == rest->size) return CUT_SHORT;
    *number |= (uint64_t)(rest->data[i] & 0x7F) << 7 * i;
    if (rest->data[i] < 0x80) {
      take_bytes(rest, i + 1);
      return TAKEN;
    }
  }
  return MALFORMED;
}

static inline Outcome take_number(Bytes *rest, WireType type, uint64_t *number) {
  if (type == WIRE_VARINT) return take_varint(rest, number);
  if (type != WIRE_FIXED32 && type != WIRE_FIXED64) return MALFORMED;
  const size_t size = type == WIRE_FIXED32 ? 4 : 8;
  if (rest->size < size) return CUT_SHORT;
  *number = 0;
  memcpy(number, take_bytes(rest, size).data, size);
  return TAKEN;
}

// The fields of a group lie between two tags of these types. ONNX has none, so they are only
// skipped, as any unknown field is.
enum { GROUP_START = 3, GROUP_END = 4 };

// A tag, and its value unless it is a group's.
static inline Outcome take_tagged(Bytes *rest, Field *field) {
  uint64_t tag;
  Outcome outcome = take_varint(rest, &tag);
  if (outcome != TAKEN) return outcome;
  if (tag >> 3 == 0 || tag > UINT32_MAX) return MALFORMED;
  *field = (Field){.tag = (uint32_t)tag};
  if ((tag & 7) == GROUP_START || (tag & 7) == GROUP_END) return TAKEN;
  const WireType type = tag_type(field->tag);
  outcome = take_number(rest, type == WIRE_BYTES ? WIRE_VARINT : type, &field->number);
  if (outcome != TAKEN || type != WIRE_BYTES) return outcome;
  if (field->number > rest->size) return CUT_SHORT;
  field->bytes = take_bytes(rest, field->number);
  return TAKEN;
}

// A group without an end is far more often damage than a file that is cut short.
static Outcome skip_group(Bytes *rest, uint32_t start_tag) {
  Field field;
  for (size_t depth = 1; depth;) {
    if (take_tagged(rest, &field) != TAKEN) return MALFORMED;
    depth += (field.tag & 7) == GROUP_START;
    depth -= (field.tag & 7) == GROUP_END;
  }
  return field.tag >> 3 == start_tag >> 3 ? TAKEN : MALFORMED;
}

static inline Outcome take_field(Bytes *message, Field *field) {
  Bytes rest = *message;
  Outcome outcome = take_tagged(&rest, field);
  if (outcome != TAKEN) return outcome;
  if ((field->tag & 7) == GROUP_END) return MALFORMED;
  if ((field->tag & 7) == GROUP_START && skip_group(&rest, field->tag) != TAKEN) return MALFORMED;
  field->whole = take_bytes(message, message->size - rest.size);
  return TAKEN;
}

bool wire_next(Bytes *rest, Field *field) { return take_field(rest, field) == TAKEN; }

static Status fail_on(Outcome outcome) {
  return fail(INVALID_FILE, outcome == CUT_SHORT
                                ? "the file is truncated or damaged: a field runs past its end"
                                : "the file is damaged: it has bytes that are not protobuf");
}

Status wire_check(Bytes message) {
  for (Field field; message.size;) {
    const Outcome outcome = take_field(&message, &field);
    if (outcome != TAKEN) return fail_on(outcome);
  }
  return OK;
}

Field wire_find(Bytes message, uint32_t tag) {
  Field found = {0};
  FOR_EACH_FIELD(field, message) if (field.tag == tag) found = field;
  return found;
}

Status wire_find_message(Arena *arena, Bytes message, uint32_t tag, Bytes *found) {
  size_t size = 0;
  *found = (Bytes){0};
  FOR_EACH_FIELD(field, message) {
    if (field.tag != tag) continue;
    *found = field.bytes;
    size += found->size;
  }
  if (size == found->size) return OK;
  uint8_t *joined = NEW_BUFFER(arena, uint8_t, size);
  *found = (Bytes){joined, size};
  FOR_EACH_FIELD(field, message) {
    if (field.tag != tag) continue;
    TRY(wire_check(field.bytes));
    memcpy(joined, field.bytes.data, field.bytes.size);
    joined += field.bytes.size;
  }
  return OK;
}

int64_t wire_count(Bytes message, uint32_t tag) {
  int64_t count = 0;
  FOR_EACH_FIELD(field, message) count += field.tag == tag;
  return count;
}

static size_t fixed_size(uint32_t tag) {
  return tag_type(tag) == WIRE_FIXED32 ? 4 : tag_type(tag) == WIRE_FIXED64 ? 8 : 0;
}

Status wire_count_numbers(Bytes message, uint32_t tag, int64_t *count) {
  const size_t size = fixed_size(tag);
  *count = 0;
  FOR_EACH_FIELD(field, message) {
    *count += field.tag == tag;
    if (field.tag != tag_packed(tag)) continue;
    if (size) {
      if (field.bytes.size % size) return fail_on(CUT_SHORT);
      *count += (int64_t)(field.bytes.size / size);
      continue;
    }
    for (; field.bytes.size; ++*count) {
      const Outcome outcome = take_varint(&field.bytes, &field.number);
      if (outcome != TAKEN) return fail_on(outcome);
    }
  }
  return OK;
}

void wire_read_numbers(Bytes message, uint32_t tag, size_t width, void *numbers) {
  uint8_t *next = numbers;
  FOR_EACH_FIELD(field, message) {
    if (field.tag == tag) {
      next = mempcpy(next, &field.number, width);
    } else if (field.tag == tag_packed(tag) && width == fixed_size(tag)) {
      next = mempcpy(next, field.bytes.data, field.bytes.size);
    } else if (field.tag == tag_packed(tag)) {
      while (take_number(&field.bytes, tag_type(tag), &field.number) == TAKEN)
        next = mempcpy(next, &field.number, width);
    }
  }
}
