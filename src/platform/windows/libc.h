// What Linux's C libraries have and that of Windows lacks. The build puts it before every file.
#pragma once

#define _POSIX_THREAD_SAFE_FUNCTIONS 200112L // NOLINT: it asks for localtime_r
#include <stdlib.h>
#include <string.h>

static inline char *stpcpy(char *to, const char *from) {
  return (char *)mempcpy(to, from, strlen(from) + 1) - 1;
}

static inline char *strsep(char **rest, const char *separators) {
  char *word = *rest;
  if (word && (*rest = strpbrk(word, separators))) *(*rest)++ = 0;
  return word;
}

static inline void *memmem(const void *text, size_t size, const void *part, size_t length) {
  for (const char *at = text; size >= length; at++, size--)
    if (!length || (*at == *(const char *)part && !memcmp(at, part, length))) return (void *)at;
  return NULL;
}

typedef struct {
  int (*compare)(const void *a, const void *b, void *context);
  void *context;
} SortOrder;

static inline int compare_in_order(void *order, const void *a, const void *b) {
  return ((SortOrder *)order)->compare(a, b, ((SortOrder *)order)->context);
}

#define qsort_r(items, count, size, compare, context)                                              \
  qsort_s(items, count, size, compare_in_order, &(SortOrder){compare, context})
