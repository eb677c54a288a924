// What Linux's C libraries have and that of macOS lacks. The build puts it before every file.
#pragma once

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xlocale.h>

#define sincosf __sincosf
#define st_atim st_atimespec
#define st_ctim st_ctimespec
#define st_mtim st_mtimespec

static inline void *mempcpy(void *to, const void *from, size_t size) {
  return (char *)memcpy(to, from, size) + size;
}

static inline char *secure_getenv(const char *name) { return issetugid() ? NULL : getenv(name); }

// The system's own qsort_r has its arguments in another order.
typedef struct {
  int (*compare)(const void *a, const void *b, void *context);
  void *context;
} SortOrder;

static inline int compare_in_order(void *order, const void *a, const void *b) {
  return ((SortOrder *)order)->compare(a, b, ((SortOrder *)order)->context);
}

#define qsort_r(items, count, size, compare, context)                                              \
  qsort_r(items, count, size, &(SortOrder){compare, context}, compare_in_order)
