#include "base/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static void begin_member(Json *json, const char *key) {
  if (json->needs_comma) text_add(json->text, ", ");
  json->needs_comma = true;
  if (!key) return;
  text_add_json(json->text, key, strlen(key));
  text_add(json->text, ": ");
}

static void add_word(Json *json, const char *key, const char *word) {
  begin_member(json, key);
  text_add_bytes(json->text, word, strlen(word));
}

static void begin_container(Json *json, const char *key, const char *bracket) {
  add_word(json, key, bracket);
  json->needs_comma = false;
}

static void end_container(Json *json, const char *bracket) {
  json->needs_comma = false;
  add_word(json, NULL, bracket);
}

void json_begin_object(Json *json, const char *key) { begin_container(json, key, "{"); }
void json_end_object(Json *json) { end_container(json, "}"); }
void json_begin_array(Json *json, const char *key) { begin_container(json, key, "["); }
void json_end_array(Json *json) { end_container(json, "]"); }
void json_null(Json *json, const char *key) { add_word(json, key, "null"); }

void json_bool(Json *json, const char *key, bool value) {
  add_word(json, key, value ? "true" : "false");
}

void json_bytes(Json *json, const char *key, const char *bytes, size_t size) {
  begin_member(json, key);
  text_add_json(json->text, bytes, size);
}

void json_string(Json *json, const char *key, const char *value) {
  if (value)
    json_bytes(json, key, value, strlen(value));
  else
    json_null(json, key);
}

void json_integer(Json *json, const char *key, int64_t value) {
  begin_member(json, key);
  text_add(json->text, "%" PRId64, value);
}

void json_unsigned(Json *json, const char *key, uint64_t value) {
  begin_member(json, key);
  text_add(json->text, "%" PRIu64, value);
}

void json_rounded(Json *json, const char *key, double value, int digits) {
  char word[32] = "null";
  if (isfinite(value)) snprintf(word, sizeof word, "%.*g", digits, value);
  char *comma = strchr(word, ','); // The host's locale may write one
  if (comma) *comma = '.';
  add_word(json, key, word);
}

void json_number(Json *json, const char *key, double value) { json_rounded(json, key, value, 9); }

void json_members_of(Json *json, const char *document) {
  const char *first = strchr(document, '"');
  if (!first) return;
  begin_member(json, NULL);
  text_add_bytes(json->text, first, strrchr(document, '}') - first);
}
