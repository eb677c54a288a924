// Decision trees, compiled into a form that is walked without a branch.
#pragma once

#include "ops/core/operator.h"

// In the order of TreeEnsemble's numbers.
typedef enum {
  BRANCH_LEQ,
  BRANCH_LT,
  BRANCH_GTE,
  BRANCH_GT,
  BRANCH_EQ,
  BRANCH_NEQ,
  BRANCH_MEMBER,
} BranchMode;
typedef enum { AGGREGATE_AVERAGE, AGGREGATE_SUM, AGGREGATE_MIN, AGGREGATE_MAX } Aggregate;

// A link is the index of a branch, or ~index for a leaf.
typedef int32_t Link;

typedef struct {
  double *values; // The threshold, or the members, which get sorted
  int32_t value_count, feature;
  Link if_true, if_false;
  BranchMode mode;
  bool missing_is_true;
} Branch;

typedef struct {
  double weight;
  int32_t leaf, target;
} Vote;

// The trees as a model describes them. Their links, leaves and targets are in range.
typedef struct {
  Branch *branches;
  Vote *votes;
  Link *roots;
  int32_t branch_count, leaf_count, vote_count, tree_count, target_count;
  Aggregate aggregate;
} Trees;

// No list of a model may be longer, so that the compiled nodes have 32-bit indices.
enum { MAX_TREE_ENTRIES = 1 << 27 };

typedef struct Forest Forest;

// Refuses a cycle. The forest lives in `arena`, and borrows nothing from `trees`.
Status forest_compile(Arena *arena, Arena *scratch, const Trees *trees, const Forest **compiled);
// One more than the largest feature that is tested.
int64_t forest_features(const Forest *forest);

// Receives a row's aggregated weights, one for each target, and may overwrite them and two more.
typedef void (*FinishRow)(const void *context, int64_t row, double *scores);
// `input` is [rows, features] or [features]. `finish` is called on any thread.
void forest_evaluate(const Forest *forest, Pool *pool, Arena *scratch, const Tensor *input,
                     FinishRow finish, const void *context);
