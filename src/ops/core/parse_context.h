// What an operator's `parse` works with.
#pragma once

#include "graph/graph.h"

// The readers below do not return errors: the first one is kept in `error`, a harmless value is
// returned, and the caller of `parse` reports it. Results are borrowed from the node. A node with
// an attribute that no reader was asked for is refused.
typedef struct {
  const Node *node;
  int opset;
  const void *variant;
  int default_axis;
  Arena *arena; // Lasts as long as the state
  Status error;
  int bodies;    // How many were asked for
  bool *is_read; // For each of the node's attributes
} ParseContext;

typedef struct {
  const int64_t *items; // NULL if the attribute is absent
  int64_t count;
} Integers;

typedef struct {
  const float *items;
  int64_t count;
} Reals;

typedef struct {
  const String *items;
  int64_t count;
} Strings;

// Does not count as reading it.
bool parse_has(const ParseContext *ctx, const char *name);
// An error if the attribute is absent.
void parse_require(ParseContext *ctx, const char *name);
// Declares that the attribute is known, and that no value of it can change this node's result.
void parse_ignore(ParseContext *ctx, const char *name);
// For an integer attribute of which only this value is supported.
void parse_fixed(ParseContext *ctx, const char *name, int64_t value);
// For an attribute that other opsets take as an input: an error if the node has both.
void parse_unless_input(ParseContext *ctx, const char *name, int index);

int64_t parse_integer(ParseContext *ctx, const char *name, int64_t fallback);
// An error if the attribute is outside low to high. The fallback need not be inside.
int64_t parse_bounded(ParseContext *ctx, const char *name, int64_t fallback, int64_t low,
                      int64_t high);
bool parse_flag(ParseContext *ctx, const char *name, bool fallback);
float parse_real(ParseContext *ctx, const char *name, float fallback);
const char *parse_string(ParseContext *ctx, const char *name, const char *fallback);
// The position of a string attribute among the words of `choices`, such as "none add mul".
int parse_choice(ParseContext *ctx, const char *name, const char *choices, int fallback);
// The attribute `axis`, whose default is in the descriptor.
int64_t parse_axis(ParseContext *ctx);
// An integer attribute that names an element type.
ElementType parse_type(ParseContext *ctx, const char *name, ElementType fallback);
Integers parse_integers(ParseContext *ctx, const char *name);
Reals parse_reals(ParseContext *ctx, const char *name);
Strings parse_strings(ParseContext *ctx, const char *name);
// NULL if absent.
const Tensor *parse_tensor(ParseContext *ctx, const char *name);
const Declared *parse_declared(ParseContext *ctx, const char *name);
// The index of a required graph attribute, for node_body, infer_body and run_body; -1 on an error.
int parse_body(ParseContext *ctx, const char *name);
