// Which experts each token goes to, and for what share of its result.
#pragma once

#include "base/pool.h"

typedef struct {
  int64_t tokens, experts;
  int64_t chosen;       // For each token: from 1 to `experts`
  const float *logits;  // [token, expert]. The largest win; of equal ones, the last
  const float *weights; // The same, or NULL for the softmax of the logits
  bool normalizes;      // A token's shares are divided by their sum
} Router;

typedef struct {
  int64_t token;
  float share;
} Route;

// Expert e has the routes from starts[e] to starts[e + 1], in the order of their tokens. A route
// with a share of zero is left out.
typedef struct {
  const Route *routes;
  const int64_t *starts;
  int64_t most; // That any expert has
} Routing;

Routing route_tokens(Pool *pool, Arena *scratch, const Router *router);
