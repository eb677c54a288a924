#include "base/text.h"

#include <stdio.h>
#include <string.h>

// Makes room for `size` more bytes and a zero, and returns where they go.
static char *extend(Text *text, size_t size) {
  if (text->length + size >= text->capacity) {
    const size_t capacity = 2 * text->capacity + size + 32;
    char *bytes = arena_zeroed(text->arena, (int64_t)capacity, 1);
    if (text->length) memcpy(bytes, text->bytes, text->length);
    text->bytes = bytes;
    text->capacity = capacity;
  }
  text->length += size;
  text->bytes[text->length] = 0;
  return text->bytes + text->length - size;
}

void text_add(Text *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int length = vsnprintf(NULL, 0, format, arguments);
  va_end(arguments);
  if (length <= 0) return;
  char *end = extend(text, length);
  va_start(arguments, format);
  vsnprintf(end, (size_t)length + 1, format, arguments);
  va_end(arguments);
}

void text_add_bytes(Text *text, const void *bytes, size_t size) {
  if (size) memcpy(extend(text, size), bytes, size);
}

const char *text_string(const Text *text) { return text->bytes ? text->bytes : ""; }

const char *quoted_names(Arena *arena, NameList names) {
  enum { MOST_SHOWN = 20 };
  Text text = {arena};
  for (int i = 0; i < names.count && i < MOST_SHOWN; i++)
    text_add(&text, "%s\"%s\"", i ? ", " : "", names.items[i]);
  if (names.count > MOST_SHOWN) text_add(&text, " and %d more", names.count - MOST_SHOWN);
  return text_string(&text);
}

int32_t utf8_decode(const char *bytes, size_t size, int *length) {
  static const int32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
  const uint8_t lead = bytes[0];
  *length = 1;
  if (lead < 0x80) return lead;
  if (lead < 0xC0 || lead > 0xF4) return -1;
  const int count = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  int32_t code = lead & (0x7F >> count);
  for (int i = 1; i < count; i++) {
    if ((size_t)i == size || (bytes[i] & 0xC0) != 0x80) return -1;
    code = code << 6 | (bytes[i] & 0x3F);
  }
  if (code < smallest[count] || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) return -1;
  *length = count;
  return code;
}

bool utf8_is_valid(const char *bytes, size_t size) {
  int length;
  for (size_t at = 0; at < size; at += length)
    if (utf8_decode(bytes + at, size - at, &length) < 0) return false;
  return true;
}

bool is_printable(int32_t code) {
  const bool is_control = code < 0x20 || (code >= 0x7F && code < 0xA0);
  const bool reorders = (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return !is_control && !reorders;
}

void text_add_json(Text *text, const char *bytes, size_t size) {
  text_add_bytes(text, "\"", 1);
  int length;
  for (size_t at = 0; at < size; at += length) {
    const int32_t code = utf8_decode(bytes + at, size - at, &length);
    if (code == '"' || code == '\\')
      text_add(text, "\\%c", code);
    else if (!is_printable(code) || code == '<')
      text_add(text, "\\u%04x", code < 0 ? 0xFFFD : code);
    else
      text_add_bytes(text, bytes + at, length);
  }
  text_add_bytes(text, "\"", 1);
}

size_t write_printable(char *target, const char *string, bool keep_lines) {
  size_t size = 0;
  for (int length; *string; string += length) {
    const int32_t code = utf8_decode(string, strnlen(string, 4), &length);
    const bool keep = is_printable(code) || (keep_lines && code == '\n');
    for (int i = 0; i < length; i++, size += keep ? 1 : 4) {
      if (target && keep)
        target[size] = string[i];
      else if (target)
        snprintf(target + size, 5, "\\x%02x", (uint8_t)string[i]);
    }
  }
  if (target) target[size] = 0;
  return size;
}

void text_add_printable(Text *text, const char *string) {
  write_printable(extend(text, write_printable(NULL, string, false)), string, false);
}

const char *printable(Arena *arena, const char *string) {
  char *copy = arena_zeroed(arena, (int64_t)write_printable(NULL, string, false) + 1, 1);
  write_printable(copy, string, false);
  return copy;
}

void text_add_html(Text *text, const char *string) {
  for (const char *next = printable(text->arena, string); *next; next++) {
    if (strchr("&<>\"'", *next))
      text_add(text, "&#%d;", *next);
    else
      text_add_bytes(text, next, 1);
  }
}
