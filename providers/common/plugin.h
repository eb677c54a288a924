// What every plug-in needs: failures, lists of words, and a vendor's library.
#pragma once

#include "gimbal_provider.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

// Fills in the failure, and returns false.
bool report(gimbal_failure *failure, gimbal_code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
bool report_no_memory(gimbal_failure *failure);

// `words` are separated by spaces.
bool is_listed(const char *words, const char *word);

// A function of a vendor's, and the pointer that is to hold it.
typedef struct {
  const char *name;
  void *pointer;
} Import;

// For a struct of pointers that have the names of the functions.
#define IMPORT(api, function)                                                                      \
  { #function, &(api)->function }

// Opens the first that loads of `files`, which ends with NULL, for good. The failure says that
// `what` is missing, or which function it lacks.
bool import_library(const char *what, const char *const *files, const Import *imports, size_t count,
                    gimbal_failure *failure);
