// Text that grows in an arena, and the escapes that keep names from a model inert.
#pragma once

#include "base/arena.h"

// Start with `Text text = {arena};`.
typedef struct {
  Arena *arena;
  char *bytes;
  size_t length, capacity;
} Text;

void text_add(Text *text, const char *format, ...) PRINTF_LIKE(2);
void text_add_bytes(Text *text, const void *bytes, size_t size);
// Zero-terminated, and valid until more is added.
const char *text_string(const Text *text);

typedef LIST(const char *) NameList;
// Such as: "a", "b", "c". A long list is cut short.
const char *quoted_names(Arena *arena, NameList names);

// The code point that starts `bytes` and its length, or -1 and 1 for a byte that is not UTF-8.
int32_t utf8_decode(const char *bytes, size_t size, int *length);
bool utf8_is_valid(const char *bytes, size_t size);
// False for -1, control characters and bidirectional overrides.
bool is_printable(int32_t code);

// A JSON string with its quotes, which is also safe inside an HTML script element.
void text_add_json(Text *text, const char *bytes, size_t size);
// Safe as the content of an HTML element or of a quoted attribute.
void text_add_html(Text *text, const char *string);
// Control characters, bidirectional overrides and bytes that are not UTF-8 become \xNN.
void text_add_printable(Text *text, const char *string);
const char *printable(Arena *arena, const char *string);
// The same without an arena. Returns the length; a NULL target only measures.
size_t write_printable(char *target, const char *string, bool keep_lines);
