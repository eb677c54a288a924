// Writes JSON. `key` is the member's name inside an object, and NULL elsewhere.
#pragma once

#include "base/text.h"

// Start with `Json json = {&text};`.
typedef struct {
  Text *text;
  bool needs_comma;
} Json;

void json_begin_object(Json *json, const char *key);
void json_end_object(Json *json);
void json_begin_array(Json *json, const char *key);
void json_end_array(Json *json);
// A NULL string, and a number that is not finite, become null.
void json_string(Json *json, const char *key, const char *value);
void json_number(Json *json, const char *key, double value);
// A string that may hold zero bytes.
void json_bytes(Json *json, const char *key, const char *bytes, size_t size);
// With that many significant digits, up to 17, where json_number has the 9 of a float.
void json_rounded(Json *json, const char *key, double value, int digits);
void json_unsigned(Json *json, const char *key, uint64_t value);
void json_integer(Json *json, const char *key, int64_t value);
void json_bool(Json *json, const char *key, bool value);
void json_null(Json *json, const char *key);
// The members of the object in `document`, as members of the one that is open.
void json_members_of(Json *json, const char *document);
