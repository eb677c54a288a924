#include <inttypes.h>
#include <stdio.h>

#include "axes/sizes/size_trace.h"

void add_finding(SizeTrace *trace, Finding finding) {
  if (trace->has_ended) return;
  trace->has_ended = finding.kind == FINDING_TIED || finding.kind == FINDING_STOP;
  const Finding *last =
      trace->findings.count ? &trace->findings.items[trace->findings.count - 1] : NULL;
  // A doubt about the height is mostly one about the width too.
  if (last && finding.kind == FINDING_DOUBT && last->kind == FINDING_DOUBT &&
      last->node == finding.node && last->assumption == finding.assumption)
    return;
  PUSH(trace->arena, trace->findings, finding);
}

static void add_formatted(SizeTrace *trace, Finding finding, const char *format, va_list values) {
  char why[400];
  vsnprintf(why, sizeof why, format, values);
  finding.why = arena_string(trace->arena, why);
  add_finding(trace, finding);
}

void add_doubt(SizeTrace *trace, const Node *node, unsigned assumption, const char *format, ...) {
  if (assumes(trace, assumption)) return;
  va_list values;
  va_start(values, format);
  add_formatted(trace, (Finding){FINDING_DOUBT, node, .assumption = assumption}, format, values);
  va_end(values);
}

void add_stop(SizeTrace *trace, const Node *node, const char *format, ...) {
  va_list values;
  va_start(values, format);
  add_formatted(trace, (Finding){FINDING_STOP, node}, format, values);
  va_end(values);
}

// A variable is an unknown whose source is its index, counted down from -1.
Dim new_variable(SizeTrace *trace, Variable variable) {
  variable.itself = dim_unknown(inference_dims(trace->live), -1 - trace->variables.count, true);
  if (dim_is(variable.fallback, 0)) variable.fallback = dim_of(variable.baked);
  PUSH(trace->arena, trace->variables, variable);
  return variable.itself;
}

static Variable *variable_of(const SizeTrace *trace, const Symbol *symbol) {
  if (symbol->name || symbol->source >= 0) return NULL;
  Variable *variable = &trace->variables.items[-1 - symbol->source];
  return dim_as_symbol(variable->itself) == symbol ? variable : NULL;
}

static Dim bound_value(const Symbol *symbol, Dim itself, void *trace) {
  Variable *variable = variable_of(trace, symbol);
  if (!variable || !variable->is_bound) return itself;
  return variable->value = resolve(trace, variable->value);
}

Dim resolve(SizeTrace *trace, Dim size) { return dim_substitute(size, bound_value, trace); }

static bool is_variable(const Symbol *symbol, void *trace) { return variable_of(trace, symbol); }

static bool is_window(const Symbol *symbol, void *trace) {
  return variable_of(trace, symbol) && variable_of(trace, symbol)->is_window;
}

// What the inference could not follow may well be live.
static bool is_live_symbol(const Symbol *symbol, void *context) {
  const SizeTrace *trace = context;
  const SizeSymbol *own = opening_symbol(trace->opening, symbol);
  return own ? own->is_baked : !variable_of(trace, symbol);
}

static bool is_not_variable(const Symbol *symbol, void *trace) {
  return !variable_of(trace, symbol);
}

bool is_live(SizeTrace *trace, Dim size) {
  return dim_find_symbol(resolve(trace, size), is_live_symbol, trace);
}

bool has_variable(SizeTrace *trace, Dim size) {
  return dim_find_symbol(resolve(trace, size), is_variable, trace);
}

static Dim baked_value(const Symbol *symbol, Dim itself, void *trace) {
  const Variable *variable = variable_of(trace, symbol);
  return variable ? dim_of(variable->baked) : itself;
}

const char *size_label(SizeTrace *trace, Dim size) {
  return dim_format(trace->arena, dim_substitute(resolve(trace, size), baked_value, trace));
}

int64_t baked_number(SizeTrace *trace, Dim size) {
  size = size_at(trace->opening, dim_substitute(size, baked_value, trace), trace->sizes);
  return size.is_symbolic ? -1 : size.value;
}

static void bind(Variable *variable, Dim value) {
  variable->is_bound = true;
  variable->value = value;
}

static Dim pin_variable(const Symbol *symbol, Dim itself, void *trace) {
  Variable *variable = variable_of(trace, symbol);
  bind(variable, dim_of(variable->baked));
  return variable->value;
}

typedef struct {
  SizeTrace *trace;
  Dim a, b, rest;
  Variable *newest;
} Solver;

static bool try_variable(const Symbol *symbol, void *context) {
  Solver *solver = context;
  Variable *variable = variable_of(solver->trace, symbol);
  Dim rest;
  if (!variable || variable->is_window || (solver->newest && variable < solver->newest) ||
      !solve_for(solver->a, solver->b, variable->itself, &rest))
    return false;
  solver->newest = variable;
  solver->rest = rest;
  return false;
}

static bool has_weights(SizeTrace *trace, const Node *node) {
  const Operator *op = inference_operation(trace->baked, node)->op;
  for (int slot = 0; slot < node->input_count; slot++)
    if (is_constant(trace, node->inputs[slot]) &&
        !input_in(slot, op->size_inputs | op->steering_inputs))
      return true;
  return false;
}

// After a guess, the guess may be what pins the size.
static bool has_guessed(const SizeTrace *trace) {
  for (int i = 0; i < trace->variables.count; i++)
    if (trace->variables.items[i].is_window) return true;
  return trace->findings.count;
}

static void refuse_pin(SizeTrace *trace, const Node *node, Dim size, int64_t number) {
  int64_t *doubled = opening_sizes(trace->opening, trace->arena);
  for (int i = 0; i < trace->opening->symbols.count; i++)
    doubled[i] *= trace->opening->symbols.items[i].is_baked ? 2 : 1;
  const Dim other = size_at(trace->opening, size, doubled);
  if (other.is_symbolic || other.value == number) return;
  const char *live = dim_format(trace->arena, size);
  if (!has_weights(trace, node) || has_guessed(trace)) {
    add_stop(trace, node, "it needs %s to be %" PRId64, live, number);
    return;
  }
  const char *why = arena_format(trace->arena, "its weights need %s to be %" PRId64, live, number);
  add_finding(trace, (Finding){FINDING_TIED, node, why, "resize or pad the input instead"});
}

static void bind_solved(SizeTrace *trace, Variable *variable, Dim value) {
  Variable *other = dim_as_symbol(value) ? variable_of(trace, dim_as_symbol(value)) : NULL;
  if (other && other->doubt && variable->doubt && (other->is_example || variable->is_example)) {
    if (variable->is_example) other->fallback = variable->fallback;
    other->doubt = NULL;
  }
  bind(variable, value);
}

// False if variables are left that it could not bind.
static bool solve(SizeTrace *trace, const Node *node, Dim a, Dim b) {
  a = resolve(trace, a), b = resolve(trace, b);
  const Dim gap = dim_sub(a, b);
  if (!has_variable(trace, gap)) {
    if (a.is_symbolic != b.is_symbolic)
      refuse_pin(trace, node, a.is_symbolic ? a : b, a.is_symbolic ? b.value : a.value);
    return true;
  }
  const bool is_closed = !dim_find_symbol(gap, is_not_variable, trace);
  const bool has_window = dim_find_symbol(gap, is_window, trace);
  Solver solver = {trace, a, b};
  dim_find_symbol(gap, try_variable, &solver);
  if (solver.newest && !(is_closed && has_window && has_weights(trace, node)))
    bind_solved(trace, solver.newest, solver.rest);
  else if (is_closed && (!a.is_symbolic || !b.is_symbolic || has_weights(trace, node)))
    dim_substitute(gap, pin_variable, trace);
  else
    return false;
  return true;
}

void equate(SizeTrace *trace, const Node *node, Dim a, Dim b) {
  const int64_t first = baked_number(trace, a), second = baked_number(trace, b);
  if (first >= 0 && second >= 0 && first != second) {
    const Dim one = first == 1 ? a : b;
    if (is_live(trace, one))
      add_stop(trace, node, "%s is broadcast, and so has to be 1",
               dim_format(trace->arena, resolve(trace, one)));
  } else if (!solve(trace, node, a, b)) {
    PUSH(trace->arena, trace->postponed, (Constraint){node, a, b});
  }
}

static bool is_in_output(SizeTrace *trace, const Variable *variable) {
  const Graph *graph = trace->opening->subject->working->graph;
  for (int i = 0; i < graph->outputs.count; i++) {
    const Fact *fact = live_fact(trace, graph->outputs.items[i].value);
    for (int axis = 0; axis < fact->rank; axis++)
      if (dim_equal(fact->dims[axis], variable->itself)) return true;
  }
  return false;
}

static void fall_back(SizeTrace *trace, Variable *variable) {
  if (variable->is_bound) return;
  if (variable->doubt && !(variable->fits_output && is_in_output(trace, variable)))
    add_doubt(trace, variable->node, variable->assumption, "%s", variable->doubt);
  const Dim fallback = resolve(trace, variable->fallback);
  const bool is_circular = size_has(fallback, dim_as_symbol(variable->itself));
  bind(variable, is_circular ? dim_of(variable->baked) : fallback);
  variable->fell_back = true;
}

bool variable_fell_back(SizeTrace *trace, Dim size) {
  const Symbol *symbol = dim_as_symbol(size);
  return symbol && variable_of(trace, symbol) && variable_of(trace, symbol)->fell_back;
}

void settle(SizeTrace *trace, Dim size) {
  for (const Symbol *symbol; (symbol = dim_find_symbol(resolve(trace, size), is_variable, trace));)
    fall_back(trace, variable_of(trace, symbol));
}

static void retry_postponed(SizeTrace *trace) {
  int kept = 0;
  for (int i = 0; i < trace->postponed.count; i++) {
    const Constraint equal = trace->postponed.items[i];
    if (!solve(trace, equal.node, equal.a, equal.b)) trace->postponed.items[kept++] = equal;
  }
  trace->postponed.count = kept;
}

// The fallbacks that are beyond doubt go first, as they may bind the others.
void settle_all(SizeTrace *trace) {
  for (int doubted = 0; doubted < 2; doubted++) {
    retry_postponed(trace);
    for (int i = 0; i < trace->variables.count; i++)
      if (doubted || !trace->variables.items[i].doubt) fall_back(trace, &trace->variables.items[i]);
  }
  retry_postponed(trace);
}
