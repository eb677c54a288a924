#include "axes/sizes/conditions.h"

#include <string.h>

#include "axes/shapes.h"
#include "tensor/convert.h"

enum {
  MOST_SEARCHED = 1 << 19, // Half a minute of sound
  MOST_IN_RANGE = 1 << 24, // Valid here counts as unlimited
  MOST_TRIES = 24,         // Of inferring every shape, in one search
  STEP_WINDOW = 2048,      // The sizes on either side from which a step is read
};

typedef struct {
  Conditions *conditions;
  Map known;
} Gatherer;

typedef struct {
  const Opening *opening;
  int last;
} LastSymbol;

static bool note_symbol(const Symbol *symbol, void *context) {
  LastSymbol *found = context;
  const SizeSymbol *own = opening_symbol(found->opening, symbol);
  if (own) found->last = max_i64(found->last, own - found->opening->symbols.items);
  return !own;
}

static Dim plus_one(const Symbol *symbol, Dim itself, void *context) {
  return dim_add(itself, dim_of(1));
}

// As min(seq,1) is, which is left of x[:, -1:].
static bool is_always_one(Dim size) {
  return size.is_symbolic && dim_is(dim_substitute(size, plus_one, NULL), 1);
}

// One with an unknown in it is left to opening_try.
static void add_condition(Gatherer *gatherer, const Node *node, Dim a, Dim b, bool is_bound) {
  const Opening *opening = gatherer->conditions->opening;
  LastSymbol found = {opening, -1};
  if (dim_find_symbol(a, note_symbol, &found) || dim_find_symbol(b, note_symbol, &found)) return;
  const int64_t key[] = {a.value, a.is_symbolic, b.value, b.is_symbolic, is_bound};
  if (!is_bound && (is_always_one(a) || is_always_one(b))) return; // It is broadcast
  if (found.last < 0 || map_get_bytes(&gatherer->known, key, sizeof key)) return;
  map_set_bytes(&gatherer->known, arena_copy(opening->arena, key, sizeof key), sizeof key,
                gatherer);
  PUSH(opening->arena, gatherer->conditions->list,
       (SizeCondition){node, a, b, is_bound, found.last});
}

// As in cumsum(mask) * mask.
static bool is_masking(const Node *node) {
  const Node *sum = node_is(node, "Mul") ? node->inputs[0]->producer : NULL;
  for (int depth = 0; depth < 3 && (node_is(sum, "Add") || node_is(sum, "Cast")); depth++)
    sum = node_input(sum, 0) ? sum->inputs[0]->producer : NULL;
  return node_is(sum, "CumSum");
}

// Positions that count up must stay within the table that they index.
static void bound_positions(Gatherer *gatherer, const Node *gather) {
  Inference *inference = gatherer->conditions->inference;
  const Fact *table = inference_fact(inference, gather->inputs[0]);
  if (table->rank < 1 || node_integer(gather, "axis", 0) != 0) return;
  Dim offset = dim_of(0);
  const Node *node = gather->inputs[1]->producer;
  for (int depth = 0; depth < 8 && node && inference_operation(inference, node); depth++) {
    const Fact *second = node_input(node, 1) ? inference_fact(inference, node->inputs[1]) : NULL;
    const bool is_number = second && second->values && dim_is(fact_count(second), 1);
    if (node_is(node, "Range") && is_number)
      add_condition(gatherer, gather, dim_add(second->values[0], offset), table->dims[0], true);
    const Fact *counted =
        node_is(node, "CumSum") ? inference_fact(inference, node->inputs[0]) : NULL;
    if (counted && counted->rank == 2 && is_number && !dim_is(second->values[0], 0))
      add_condition(gatherer, gather, dim_add(counted->dims[1], dim_add(offset, dim_of(1))),
                    table->dims[0], true);
    if (node_is(node, "Add") && is_number)
      offset = dim_add(offset, second->values[0]);
    else if (!(inference_operation(inference, node)->op->flags & OP_VIEW) &&
             !node_is(node, "Expand") && !node_is(node, "Cast") && !is_masking(node))
      return;
    node = node->inputs[0]->producer;
  }
}

static void add_declared(Gatherer *gatherer, const Value *value, const Declared *declared) {
  const Fact *fact = inference_fact(gatherer->conditions->inference, value);
  for (int axis = 0; declared && declared->rank == fact->rank && axis < fact->rank; axis++) {
    LastSymbol found = {gatherer->conditions->opening, -1};
    dim_find_symbol(fact->dims[axis], note_symbol, &found);
    if (declared->axes[axis].size > 0 && found.last >= 0 &&
        found.opening->symbols.items[found.last].is_asked)
      add_condition(gatherer, NULL, fact->dims[axis], dim_of(declared->axes[axis].size), false);
  }
}

static void add_node_conditions(Gatherer *gatherer, const Node *node) {
  Inference *inference = gatherer->conditions->inference;
  const Operation *operation = inference_operation(inference, node);
  if (!operation || !node_output(node, 0)) return;
  const Fact *output = inference_fact(inference, node->outputs[0]);
  for (int axis = 2; operation->op->axes == AXES_OF_IMAGE && axis < output->rank; axis++)
    add_condition(gatherer, node, dim_of(1), output->dims[axis], true);
  if (node_is(node, "Gather")) bound_positions(gatherer, node);
  add_declared(gatherer, node->outputs[0], node->outputs[0]->declared);
}

static Dim symbol_dim(const Conditions *conditions, int index) {
  return dim_symbol(inference_dims(conditions->inference),
                    conditions->opening->symbols.items[index].name, 0);
}

// No tie is in terms of another.
static void find_tie(Conditions *conditions, const SizeCondition *condition) {
  const Dim symbol = symbol_dim(conditions, condition->last);
  Dim rest;
  if (condition->is_bound || conditions->ties[condition->last].is_symbolic ||
      !solve_for(condition->a, condition->b, symbol, &rest) || !rest.is_symbolic)
    return;
  for (int i = 0; i < conditions->opening->symbols.count; i++)
    if (conditions->ties[i].is_symbolic &&
        (size_has(conditions->ties[i], dim_as_symbol(symbol)) ||
         size_has(rest, dim_as_symbol(symbol_dim(conditions, i)))))
      return;
  conditions->ties[condition->last] = rest;
}

Status conditions_new(const Opening *opening, const int64_t *sizes, Conditions *conditions) {
  Arena *arena = opening->arena;
  *conditions = (Conditions){opening, opening_inference(opening, arena, sizes),
                             .ties = NEW_ARRAY(arena, Dim, opening->symbols.count)};
  TRY(inference_run(conditions->inference));
  Gatherer gatherer = {conditions, {arena}};
  const Graph *graph = opening->subject->working->graph;
  const ConstraintList constraints = inference_constraints(conditions->inference);
  for (int i = 0; i < constraints.count; i++)
    if (!constraints.items[i].node->graph->owner)
      add_condition(&gatherer, constraints.items[i].node, constraints.items[i].a,
                    constraints.items[i].b, false);
  FOR_EACH_NODE(node, graph)
    add_node_conditions(&gatherer, node);
  for (int i = 0; i < graph->outputs.count; i++)
    add_declared(&gatherer, graph->outputs.items[i].value, graph->outputs.items[i].declared);
  for (int i = 0; i < conditions->list.count; i++)
    find_tie(conditions, &conditions->list.items[i]);
  return OK;
}

// Looks only at the symbols up to `last`, of which a tie uses only earlier ones.
static const SizeCondition *broken_up_to(const Conditions *conditions, int64_t *sizes, int last) {
  static const SizeCondition empty_axis = {0};
  const Opening *opening = conditions->opening;
  for (int i = 0; i <= last; i++) {
    if (!conditions->ties[i].is_symbolic) continue;
    const Dim size = size_at(opening, conditions->ties[i], sizes);
    if (size.is_symbolic || size.value < 1) return &empty_axis;
    sizes[i] = size.value;
  }
  for (int i = 0; i < conditions->list.count; i++) {
    const SizeCondition *condition = &conditions->list.items[i];
    if (condition->last > last) continue;
    const Dim a = size_at(opening, condition->a, sizes), b = size_at(opening, condition->b, sizes);
    if (!(condition->is_bound ? dim_at_most(a, b) : dim_equal(a, b))) return condition;
  }
  return NULL;
}

const char *condition_format(Arena *arena, const SizeCondition *condition) {
  return arena_format(arena, "%s to be %s%s", dim_format(arena, condition->a),
                      condition->is_bound ? "at most " : "", dim_format(arena, condition->b));
}

const SizeCondition *conditions_broken(const Conditions *conditions, int64_t *sizes) {
  return broken_up_to(conditions, sizes, conditions->opening->symbols.count - 1);
}

typedef struct {
  const Conditions *conditions;
  const int64_t *given;
  int64_t *sizes;
  int tries;
  InferenceFailure failure;
} Search;

// Gives the symbols from `first` to `last` one size. Round numbers are the likeliest.
static Status search_together(Search *search, int first, int last, int64_t liked, bool *is_found) {
  static const int64_t round[] = {16, 32, 64, 8, 128, 224, 256, 384, 512, 640, 12, 24, 4};
  const Opening *opening = search->conditions->opening;
  bool has_choice = false;
  for (int i = first; i <= last; i++)
    has_choice |= !search->given[i] && !search->conditions->ties[i].is_symbolic;
  const int64_t turns = !has_choice ? 0 : first == last ? MOST_SEARCHED : 4 * STEP_WINDOW;
  *is_found = false;
  for (int64_t turn = 0; turn <= turns && !*is_found && search->tries < MOST_TRIES; turn++) {
    const int64_t size = turn == 0                 ? liked
                         : turn <= COUNT_OF(round) ? round[turn - 1]
                                                   : turn - COUNT_OF(round);
    if (turn % STEP_WINDOW == 0) TRY(interrupt_poll(&opening->options.interrupt));
    for (int i = first; i <= last; i++)
      search->sizes[i] = search->given[i] ? search->given[i] : size;
    *is_found = !broken_up_to(search->conditions, search->sizes, last);
    if (!*is_found || last < opening->symbols.count - 1) continue;
    search->tries++;
    TRY(opening_try(opening, search->sizes, &search->failure));
    *is_found = !search->failure.node;
  }
  return OK;
}

static Status search_from(Search *search, int64_t rows, int64_t others, bool *is_found) {
  const SizeSymbol *symbols = search->conditions->opening->symbols.items;
  const int count = search->conditions->opening->symbols.count;
  int next = 0;
  for (*is_found = true; *is_found && !symbols[next].is_asked; next++)
    TRY(search_together(search, next, next, symbols[next].is_leading ? rows : others, is_found));
  if (!*is_found) return OK;
  TRY(search_together(search, next, count - 1, 16, is_found));
  if (*is_found || next == count - 1) return OK;
  for (*is_found = true; *is_found && next < count; next++)
    TRY(search_together(search, next, next, 16, is_found));
  return OK;
}

Status conditions_search(const Conditions *conditions, int64_t *sizes, InferenceFailure *failure) {
  static const int64_t starts[][2] = {{2, 64}, {1, 64}, {2, 224}};
  const Opening *opening = conditions->opening;
  Search search = {
      conditions, arena_copy(opening->arena, sizes, opening->symbols.count * sizeof *sizes), sizes};
  bool is_found = false;
  for (int i = 0; i < (opening->symbols.items[0].is_asked ? 1 : COUNT_OF(starts)) && !is_found; i++)
    TRY(search_from(&search, starts[i][0], starts[i][1], &is_found));
  *failure = search.failure;
  if (is_found || failure->node) return OK;
  failure->message = "no sizes were found at which its shapes fit";
  for (int i = 0; i < opening->symbols.count; i++)
    sizes[i] = search.given[i] ? search.given[i] : 64;
  const SizeCondition *broken = conditions_broken(conditions, sizes);
  if (!broken || !broken->node) return OK;
  failure->node = broken->node;
  failure->message = arena_format(opening->arena, "%s; it needs %s", failure->message,
                                  condition_format(opening->arena, broken));
  return OK;
}

typedef struct {
  const Conditions *conditions;
  int64_t *sizes;
  int index;
} Variation;

static bool is_valid(const Variation *variation, int64_t size) {
  variation->sizes[variation->index] = size;
  return !conditions_broken(variation->conditions, variation->sizes);
}

// The smallest step that meets only valid sizes between the first and the last valid one nearby.
static int64_t find_step(const Variation *variation, int64_t size) {
  bool valid[2 * STEP_WINDOW + 1];
  int low = STEP_WINDOW, high = STEP_WINDOW;
  for (int at = 0; at < COUNT_OF(valid); at++) {
    valid[at] = size + at > STEP_WINDOW && is_valid(variation, size + at - STEP_WINDOW);
    if (valid[at]) low = min_i64(low, at), high = max_i64(high, at);
  }
  for (int step = 1;; step++) {
    int at = low + (STEP_WINDOW - low) % step;
    while (at <= high && valid[at])
      at += step;
    if (at > high) return step;
  }
}

// How many steps can be taken from a valid size, up to `most`.
static int64_t count_steps(const Variation *variation, int64_t size, int64_t step, int64_t most) {
  int64_t valid = 0, invalid = 1;
  while (invalid <= most && is_valid(variation, size + invalid * step))
    valid = invalid, invalid *= 2;
  for (invalid = min_i64(invalid, most + 1); invalid - valid > 1;) {
    const int64_t middle = (valid + invalid) / 2;
    *(is_valid(variation, size + middle * step) ? &valid : &invalid) = middle;
  }
  return valid;
}

SizeRange *conditions_ranges(const Conditions *conditions, const int64_t *sizes) {
  Arena *arena = conditions->opening->arena;
  const int count = conditions->opening->symbols.count;
  SizeRange *ranges = NEW_ARRAY(arena, SizeRange, count);
  for (int i = 0; i < count; i++) {
    if (conditions->ties[i].is_symbolic) ranges[i].equals = dim_format(arena, conditions->ties[i]);
    if (ranges[i].equals || !conditions->opening->symbols.items[i].is_asked) continue;
    const Variation variation = {conditions, arena_copy(arena, sizes, count * sizeof *sizes), i};
    ranges[i] = (SizeRange){sizes[i], sizes[i], 1};
    if (!is_valid(&variation, sizes[i])) continue;
    const int64_t step = find_step(&variation, sizes[i]), reach = MOST_IN_RANGE / step;
    const int64_t down = count_steps(&variation, sizes[i], -step, (sizes[i] - 1) / step);
    const int64_t up = count_steps(&variation, sizes[i], step, reach);
    ranges[i] = (SizeRange){sizes[i] - down * step, up == reach ? 0 : sizes[i] + up * step, step};
  }
  return ranges;
}
