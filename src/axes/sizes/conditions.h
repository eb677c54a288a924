// What a model, as it is written, demands of the sizes of its inputs; and the sizes that meet it.
#pragma once

#include "axes/sizes/opening.h"

typedef struct {
  const Node *node; // NULL for a declaration
  Dim a, b;
  bool is_bound; // a <= b. Otherwise they are equal
  int last;      // The index of its last symbol
} SizeCondition;

typedef struct {
  const Opening *opening;
  Inference *inference;
  LIST(SizeCondition) list;
  Dim *ties; // By symbol: what it is in terms of the untied ones, or the integer 0
} Conditions;

typedef struct {
  int64_t least, most, step; // `most` is 0 without a limit
  const char *equals;        // For a symbol that follows from others; else NULL
} SizeRange;

// A symbol is a number where `sizes` (may be NULL) has one.
Status conditions_new(const Opening *opening, const int64_t *sizes, Conditions *conditions);
// Fills in the tied sizes. Returns the first condition that fails, or NULL.
const SizeCondition *conditions_broken(const Conditions *conditions, int64_t *sizes);
// "seq to be at most 512"
const char *condition_format(Arena *arena, const SizeCondition *condition);
// Replaces the zeros by sizes at which every shape rule passes. If there are none, `failure` has a
// message, and the node if one is to blame.
Status conditions_search(const Conditions *conditions, int64_t *sizes, InferenceFailure *failure);
// By symbol: how each that is asked for can vary, while the others keep these valid sizes.
SizeRange *conditions_ranges(const Conditions *conditions, const int64_t *sizes);
// A few neighbouring sizes, which a stride rounds to the same, do not make an axis open.
static inline bool range_is_open(const SizeRange *range) {
  return range->equals || !range->most || range->most >= 2 * range->least;
}
