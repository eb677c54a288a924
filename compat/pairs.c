#include "pairs.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static size_t position_of(const OrtKeyValuePairs *pairs, const char *key) {
  size_t index = 0;
  while (index < pairs->count && strcmp(pairs->keys[index], key) != 0)
    index++;
  return index;
}

static OrtStatus *add_slot(char ***strings, size_t count) {
  char **longer = realloc(*strings, (count + 1) * sizeof *longer);
  if (!longer) return allocated(NULL);
  longer[count] = NULL;
  *strings = longer;
  return NULL;
}

OrtStatus *pairs_set(OrtKeyValuePairs *pairs, const char *key, const char *value) {
  if (!key || !value) return failure(CODE_INVALID_ARGUMENT, "a key or its value is NULL");
  const size_t index = position_of(pairs, key);
  if (index < pairs->count) return replace_string(&pairs->values[index], value);

  TRY(add_slot(&pairs->keys, index));
  TRY(add_slot(&pairs->values, index));
  TRY(replace_string(&pairs->keys[index], key));
  OrtStatus *status = replace_string(&pairs->values[index], value);
  if (status) free(pairs->keys[index]);
  pairs->count += !status;
  return status;
}

OrtStatus *pairs_set_number(OrtKeyValuePairs *pairs, const char *key, int64_t number) {
  char decimal[24];
  snprintf(decimal, sizeof decimal, "%lld", (long long)number);
  return pairs_set(pairs, key, decimal);
}

OrtStatus *pairs_set_all(OrtKeyValuePairs *pairs, Names keys, Names values, size_t count) {
  for (size_t i = 0; i < count; i++)
    TRY(pairs_set(pairs, keys[i], values[i]));
  return NULL;
}

OrtStatus *pairs_merge(OrtKeyValuePairs *pairs, const OrtKeyValuePairs *source) {
  return pairs_set_all(pairs, (Names)source->keys, (Names)source->values, source->count);
}

bool pairs_flag(const OrtKeyValuePairs *pairs, const char *key) {
  const char *value = GetKeyValue(pairs, key);
  return value && !strcmp(value, "1");
}

void pairs_clear(OrtKeyValuePairs *pairs) {
  for (size_t i = 0; i < pairs->count; i++) {
    free(pairs->keys[i]);
    free(pairs->values[i]);
  }
  free(pairs->keys);
  free(pairs->values);
  *pairs = (OrtKeyValuePairs){0};
}

void CreateKeyValuePairs(OrtKeyValuePairs **pairs) { *pairs = calloc(1, sizeof **pairs); }

void AddKeyValuePair(OrtKeyValuePairs *pairs, const char *key, const char *value) {
  ReleaseStatus(pairs_set(pairs, key, value));
}

const char *GetKeyValue(const OrtKeyValuePairs *pairs, const char *key) {
  const size_t index = key ? position_of(pairs, key) : pairs->count;
  return index < pairs->count ? pairs->values[index] : NULL;
}

void GetKeyValuePairs(const OrtKeyValuePairs *pairs, Names *keys, Names *values, size_t *count) {
  *keys = (Names)pairs->keys;
  *values = (Names)pairs->values;
  *count = pairs->count;
}

void RemoveKeyValuePair(OrtKeyValuePairs *pairs, const char *key) {
  const size_t index = key ? position_of(pairs, key) : pairs->count;
  if (index == pairs->count) return;
  free(pairs->keys[index]);
  free(pairs->values[index]);
  const size_t rest = (--pairs->count - index) * sizeof(char *);
  memmove(&pairs->keys[index], &pairs->keys[index + 1], rest);
  memmove(&pairs->values[index], &pairs->values[index + 1], rest);
}

void ReleaseKeyValuePairs(OrtKeyValuePairs *pairs) {
  if (pairs) pairs_clear(pairs);
  free(pairs);
}
