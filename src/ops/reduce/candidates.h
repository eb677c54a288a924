// Choosing and sorting the elements that may belong to the results of a TopK.
#pragma once

#include <stdint.h>

typedef struct {
  uint64_t key; // The larger is the better
  int64_t index;
} Candidate;

// Moves the best k of `count` to the front, in their order. Among equals the earlier is the better.
// Returns the place of one that has the least key of those. `spare` has room for `count`.
int64_t keep_best(Candidate *candidates, int64_t count, int64_t k, Candidate *spare);

// A stable sort by falling key. Returns the one of the two arrays that holds the result.
Candidate *sort_candidates(Candidate *from, Candidate *to, int64_t count);
