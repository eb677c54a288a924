// Comparing words whatever the case of their ASCII letters. The process's locale has no say.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

static inline int ascii_lower(char byte) {
  return byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte;
}

// Looks at no more than `length` bytes, and at none after a terminating zero.
static inline bool ascii_same_start(const char *a, const char *b, size_t length) {
  for (size_t i = 0; i < length && (a[i] || b[i]); i++)
    if (ascii_lower(a[i]) != ascii_lower(b[i])) return false;
  return true;
}

static inline bool ascii_same(const char *a, const char *b) {
  return ascii_same_start(a, b, SIZE_MAX);
}
