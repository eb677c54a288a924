#include "ops/experts/routing.h"

#include <math.h>

#include "base/integers.h"
#include "kernels/reduce/softmax.h"

enum { TASK_LOGITS = 2048 };

// Both arrays are [token, chosen].
typedef struct {
  const Router *router;
  int64_t *experts;
  float *shares;
  const float *weights; // [token, expert], or NULL for the softmax of the chosen logits alone
} Choices;

// NaN beats every number, so that it shows in the result.
static bool beats(float logit, float other) { return logit >= other || isnan(logit); }

static void choose_best(const float *logits, int64_t count, int64_t *best, int64_t chosen) {
  for (int64_t expert = 0; expert < count; expert++) {
    int64_t place = min_i64(expert, chosen);
    for (; place > 0 && beats(logits[expert], logits[best[place - 1]]); place--)
      if (place < chosen) best[place] = best[place - 1];
    if (place < chosen) best[place] = expert;
  }
}

static void choose(void *context, int64_t begin, int64_t end, int worker) {
  const Choices *choices = context;
  const Router *router = choices->router;
  const int64_t chosen = router->chosen;
  for (int64_t token = begin; token < end; token++) {
    int64_t *best = choices->experts + token * chosen;
    float *shares = choices->shares + token * chosen, sum = 0;
    choose_best(router->logits + token * router->experts, router->experts, best, chosen);
    const float *weights = choices->weights ? choices->weights : router->logits;
    for (int64_t i = 0; i < chosen; i++)
      sum += shares[i] = weights[token * router->experts + best[i]];
    if (!choices->weights)
      softmax_kernels()->row(shares, shares, chosen, false);
    else if (router->normalizes)
      for (int64_t i = 0; i < chosen; i++)
        shares[i] = sum != 0 ? shares[i] / sum : 0;
  }
}

static Routing group_by_expert(Arena *scratch, const Choices *choices) {
  const Router *router = choices->router;
  const int64_t count = router->tokens * router->chosen;
  Route *routes = NEW_BUFFER(scratch, Route, count);
  // An expert's entry counts its routes, then marks their end, and falls back to their start.
  int64_t *starts = NEW_ARRAY(scratch, int64_t, router->experts + 1), most = 0;
  for (int64_t i = 0; i < count; i++)
    if (choices->shares[i] != 0) most = max_i64(most, ++starts[choices->experts[i]]);
  for (int64_t expert = 0; expert < router->experts; expert++)
    starts[expert + 1] += starts[expert];
  for (int64_t i = count - 1; i >= 0; i--)
    if (choices->shares[i] != 0)
      routes[--starts[choices->experts[i]]] = (Route){i / router->chosen, choices->shares[i]};
  return (Routing){routes, starts, most};
}

Routing route_tokens(Pool *pool, Arena *scratch, const Router *router) {
  const int64_t count = router->tokens * router->chosen;
  Choices choices = {.router = router,
                     .experts = NEW_BUFFER(scratch, int64_t, count),
                     .shares = NEW_BUFFER(scratch, float, count),
                     .weights = router->weights};
  if (!router->weights && !router->normalizes) {
    float *weights = NEW_BUFFER(scratch, float, (router->tokens * router->experts));
    softmax(pool, router->logits, weights, router->tokens, router->experts, 1, false);
    choices.weights = weights;
  }
  pool_run_ranges(pool, router->tokens, ceil_div(TASK_LOGITS, router->experts), choose, &choices);
  return group_by_expert(scratch, &choices);
}
