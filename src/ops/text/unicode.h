// Characters in UTF-8.
#pragma once

#include "base/text.h"
#include "tensor/tensor.h"

// An error that names the element, unless all strings of the tensor are UTF-8.
Status require_utf8(const Tensor *strings);

// The rest is for valid text.

// Where the character after the one at `position` starts.
static inline size_t next_character(String text, size_t position) {
  do
    position++;
  while (position < text.size && (text.bytes[position] & 0xC0) == 0x80);
  return position;
}

// Changes the case of each character by itself, whatever the locale of the process.
Status change_case(Arena *arena, String text, bool upper, bool only_ascii, String *changed);

// A copy of a part, since the bytes of a string must be followed by a zero.
static inline String substring(Arena *arena, String text, size_t begin, size_t end) {
  if (begin == end) return (String){0};
  if (end == text.size) return (String){text.bytes + begin, end - begin};
  return (String){arena_copy(arena, text.bytes + begin, end - begin), end - begin};
}
