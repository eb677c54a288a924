// Reading the wire format of protocol buffers, in place. Numbers are little-endian, as is the host.
#pragma once

#include "platform/file.h"

typedef enum { WIRE_VARINT, WIRE_FIXED64, WIRE_BYTES, WIRE_FIXED32 = 5 } WireType;

// A field is known by its number and wire type together; with another type it is an unknown field.
#define WIRE_TAG(number, type) ((number) << 3 | (type))
static inline WireType tag_type(uint32_t tag) { return tag & 7; }
// The tag under which a repeated number arrives packed.
static inline uint32_t tag_packed(uint32_t tag) { return (tag & ~7U) | WIRE_BYTES; }

typedef struct {
  uint32_t tag;
  uint64_t number; // The value, or its bits, unless the type is WIRE_BYTES
  Bytes bytes;     // The content for WIRE_BYTES
  Bytes whole;     // With the tag and the length
} Field;

// Takes the first field off `rest`. False at the end and, leaving `rest` as it is, at damage.
bool wire_next(Bytes *rest, Field *field);
// Whether a message is a series of whole fields. Messages within them are not looked into.
Status wire_check(Bytes message);

// Stops at damage without a word, so check the message first.
#define FOR_EACH_FIELD(field, message)                                                             \
  /* NOLINTNEXTLINE(bugprone-macro-parentheses) */                                                 \
  for (Field field, field##_rest = {.bytes = (message)}; wire_next(&field##_rest.bytes, &(field));)

// The last field with the tag, or a zeroed one.
Field wire_find(Bytes message, uint32_t tag);
// The same for a field that holds one message. If it is given several times, the parts count as one
// message, so their contents are joined in the arena. Each must be a series of whole fields.
Status wire_find_message(Arena *arena, Bytes message, uint32_t tag, Bytes *found);
int64_t wire_count(Bytes message, uint32_t tag);

// Counts the entries of a repeated number, packed or not.
Status wire_count_numbers(Bytes message, uint32_t tag, int64_t *count);
// Stores the lowest `width` bytes of each entry. They must have been counted.
void wire_read_numbers(Bytes message, uint32_t tag, size_t width, void *numbers);
