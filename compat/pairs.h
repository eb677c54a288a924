// Short lists of keys with values: config entries, metadata and providers' options.
#pragma once

#include "status.h"

// Empty when zeroed. Owns its strings, and keeps the order in which keys were first set.
struct OrtKeyValuePairs {
  char **keys, **values;
  size_t count;
};

OrtStatus *pairs_set(OrtKeyValuePairs *pairs, const char *key, const char *value);
OrtStatus *pairs_set_number(OrtKeyValuePairs *pairs, const char *key, int64_t number); // In decimal
OrtStatus *pairs_set_all(OrtKeyValuePairs *pairs, Names keys, Names values, size_t count);
// Sets all of `source` in `pairs`.
OrtStatus *pairs_merge(OrtKeyValuePairs *pairs, const OrtKeyValuePairs *source);
// Whether the key is there, with the value "1".
bool pairs_flag(const OrtKeyValuePairs *pairs, const char *key);
void pairs_clear(OrtKeyValuePairs *pairs);
