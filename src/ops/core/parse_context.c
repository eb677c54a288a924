#include "ops/core/parse_context.h"

#include <inttypes.h>
#include <string.h>

static void refuse(ParseContext *ctx, Status error) {
  if (ctx->error)
    status_free(error);
  else
    ctx->error = error;
}

static const Attribute *take(ParseContext *ctx, const char *name) {
  const Attribute *attribute = node_attribute(ctx->node, name);
  if (attribute) ctx->is_read[attribute - ctx->node->attributes] = true;
  return attribute;
}

// NULL if the attribute is absent or of another kind.
static const Attribute *find(ParseContext *ctx, const char *name, AttributeKind kind,
                             const char *expected) {
  const Attribute *attribute = take(ctx, name);
  if (!attribute || attribute->kind == kind) return attribute;
  refuse(ctx, fail(INVALID_MODEL, "attribute \"%s\" must be %s", name, expected));
  return NULL;
}

bool parse_has(const ParseContext *ctx, const char *name) {
  return node_attribute(ctx->node, name) != NULL;
}

void parse_require(ParseContext *ctx, const char *name) {
  if (!parse_has(ctx, name)) refuse(ctx, fail(INVALID_MODEL, "attribute \"%s\" is missing", name));
}

void parse_ignore(ParseContext *ctx, const char *name) { take(ctx, name); }

void parse_fixed(ParseContext *ctx, const char *name, int64_t value) {
  const int64_t given = parse_integer(ctx, name, value);
  if (given == value) return;
  refuse(ctx,
         fail(UNSUPPORTED, "attribute \"%s\" is %" PRId64 ", but only %" PRId64 " is supported",
              name, given, value));
}

void parse_unless_input(ParseContext *ctx, const char *name, int index) {
  if (!parse_has(ctx, name) || !node_input(ctx->node, index)) return;
  refuse(ctx,
         fail(INVALID_MODEL, "\"%s\" is given both as an attribute and as input %d", name, index));
}

int64_t parse_bounded(ParseContext *ctx, const char *name, int64_t fallback, int64_t low,
                      int64_t high) {
  const Attribute *attribute = find(ctx, name, ATTRIBUTE_INT, "an integer");
  if (!attribute) return fallback;
  if (attribute->integer >= low && attribute->integer <= high) return attribute->integer;
  refuse(ctx, fail(INVALID_MODEL,
                   "attribute \"%s\" is %" PRId64 ", but must be from %" PRId64 " to %" PRId64,
                   name, attribute->integer, low, high));
  return clamp_i64(fallback, low, high);
}

int64_t parse_integer(ParseContext *ctx, const char *name, int64_t fallback) {
  return parse_bounded(ctx, name, fallback, INT64_MIN, INT64_MAX);
}

int64_t parse_axis(ParseContext *ctx) { return parse_integer(ctx, "axis", ctx->default_axis); }

bool parse_flag(ParseContext *ctx, const char *name, bool fallback) {
  return parse_integer(ctx, name, fallback) != 0;
}

float parse_real(ParseContext *ctx, const char *name, float fallback) {
  const Attribute *attribute = find(ctx, name, ATTRIBUTE_FLOAT, "a float");
  return attribute ? attribute->real : fallback;
}

const char *parse_string(ParseContext *ctx, const char *name, const char *fallback) {
  const Attribute *attribute = find(ctx, name, ATTRIBUTE_STRING, "a string");
  if (!attribute) return fallback;
  return attribute->string.size ? attribute->string.bytes : "";
}

int parse_choice(ParseContext *ctx, const char *name, const char *choices, int fallback) {
  const char *given = parse_string(ctx, name, NULL);
  if (!given) return fallback;
  int position = 0;
  for (const char *word = choices; *word; position++) {
    const size_t length = strcspn(word, " ");
    if (length == strlen(given) && !memcmp(word, given, length)) return position;
    word += length + (word[length] == ' ');
  }
  refuse(ctx, fail(INVALID_MODEL, "attribute \"%s\" is \"%s\", but must be one of: %s", name, given,
                   choices));
  return fallback;
}

ElementType parse_type(ParseContext *ctx, const char *name, ElementType fallback) {
  // Where a type is optional, exporters write 0 for "not given".
  const int64_t number = parse_integer(ctx, name, fallback);
  if (number == fallback || type_is_valid(number)) return (ElementType)number;
  refuse(ctx, fail(INVALID_MODEL, "attribute \"%s\" is %" PRId64 ", which is no element type", name,
                   number));
  return fallback;
}

Integers parse_integers(ParseContext *ctx, const char *name) {
  static const int64_t none[1];
  const Attribute *list = find(ctx, name, ATTRIBUTE_INTS, "a list of integers");
  return list ? (Integers){list->count ? list->integers : none, list->count} : (Integers){0};
}

Reals parse_reals(ParseContext *ctx, const char *name) {
  static const float none[1];
  const Attribute *list = find(ctx, name, ATTRIBUTE_FLOATS, "a list of floats");
  return list ? (Reals){list->count ? list->reals : none, list->count} : (Reals){0};
}

Strings parse_strings(ParseContext *ctx, const char *name) {
  static const String none[1];
  const Attribute *list = find(ctx, name, ATTRIBUTE_STRINGS, "a list of strings");
  return list ? (Strings){list->count ? list->strings : none, list->count} : (Strings){0};
}

const Tensor *parse_tensor(ParseContext *ctx, const char *name) {
  const Attribute *attribute = find(ctx, name, ATTRIBUTE_TENSOR, "a tensor");
  return attribute ? attribute->tensor : NULL;
}

const Declared *parse_declared(ParseContext *ctx, const char *name) {
  const Attribute *attribute = find(ctx, name, ATTRIBUTE_TYPE, "a type");
  return attribute ? attribute->type : NULL;
}

int parse_body(ParseContext *ctx, const char *name) {
  parse_require(ctx, name);
  ctx->bodies++;
  const Attribute *attribute = find(ctx, name, ATTRIBUTE_GRAPH, "a graph");
  for (int body = 0; attribute && body < node_body_count(ctx->node); body++)
    if (node_body(ctx->node, body) == attribute->graph) return body;
  return -1;
}
