#include <stdlib.h>
#include <string.h>

#include "axes/probe/samples.h"

enum { SMALLEST_IMAGE = 64, LARGEST_SAMPLE = 1 << 20, MOST_SUMS = 8 };

typedef struct {
  Subject *subject;
  Map *sizes;
  Map open; // The symbols that need a size, each to an input that has it
  LIST(const char *) symbols;
  int64_t usual;
} Sampler;

static void set_size(Sampler *sampler, const char *symbol, int64_t size) {
  Arena *arena = sampler->sizes->arena;
  map_set(sampler->sizes, arena_string(arena, symbol), arena_copy(arena, &size, sizeof size));
}

static int64_t size_of(Sampler *sampler, const char *symbol);

// Exporters write the size of a decoder's mask as a name: "past_sequence_length + 1".
static int64_t size_of_sum(Sampler *sampler, const char *symbol) {
  int64_t total = 0;
  for (const char *part = symbol; *part; part += strspn(part, "+ ")) {
    size_t length = strcspn(part, "+ ");
    char *name = arena_copy(sampler->sizes->arena, part, length), *end;
    int64_t number = clamp_i64(strtoll(name, &end, 10), 0, LARGEST_SAMPLE);
    total = saturating_add(total, *end ? size_of(sampler, name) : number);
    part += length;
  }
  return total;
}

static int64_t size_of(Sampler *sampler, const char *symbol) {
  const int64_t *known = map_get(sampler->sizes, symbol);
  if (known) return *known;
  const Value *input = map_get(&sampler->open, symbol);
  int64_t size = sampler->usual;
  if (strchr(symbol, '+'))
    size = size_of_sum(sampler, symbol);
  else if (input && input_rank(input) == 4 && input->declared->axes[3].size < 0 && size > 8)
    size = max_i64(size, SMALLEST_IMAGE);
  set_size(sampler, symbol, size);
  return size;
}

static Dim look_up_size(const Symbol *symbol, Dim itself, void *context) {
  Sampler *sampler = context;
  if (!symbol->name || !map_get(&sampler->open, symbol->name)) return itself;
  return dim_of(size_of(sampler, symbol->name));
}

// Gives the symbol (may be NULL) that size, unless it has one already.
static void assign_open(Sampler *sampler, const Symbol *symbol, Dim other) {
  const char *name = symbol ? symbol->name : NULL;
  if (!name || !map_get(&sampler->open, name) || map_get(sampler->sizes, name)) return;
  Dim size = dim_substitute(other, look_up_size, sampler);
  if (dim_is_integer(size) && size.value > 0 && size.value <= LARGEST_SAMPLE)
    set_size(sampler, name, size.value);
}

static Dim with_rows(const Symbol *symbol, Dim itself, void *context) {
  const NamedNumber *rows = context;
  return symbol->name && !strcmp(symbol->name, rows->name) ? dim_of(rows->number) : itself;
}

// Settles a symbol that the constraint pins to one size whatever the row count is.
static void solve_pin(Sampler *sampler, const Constraint *equal) {
  const Symbol *symbol = NULL;
  int64_t sizes[2];
  for (int i = 0; i < COUNT_OF(sizes); i++) {
    NamedNumber rows = {sampler->subject->symbol, i + 1};
    symbol = dim_solve(dim_substitute(equal->a, with_rows, &rows),
                       dim_substitute(equal->b, with_rows, &rows), &sizes[i]);
    if (!symbol) return;
  }
  if (sizes[0] == sizes[1]) assign_open(sampler, symbol, dim_of(sizes[0]));
}

static void assign_sizes(Sampler *sampler, ConstraintList constraints) {
  for (int i = 0; i < sampler->symbols.count; i++) {
    const char *symbol = sampler->symbols.items[i];
    int64_t given = given_size(sampler->subject, symbol);
    if (given >= 0) set_size(sampler, symbol, given);
  }
  for (int i = 0; i < constraints.count; i++)
    solve_pin(sampler, &constraints.items[i]);
  for (int i = 0; i < constraints.count; i++) {
    const Constraint *equal = &constraints.items[i];
    assign_open(sampler, dim_as_symbol(equal->a), equal->b);
    assign_open(sampler, dim_as_symbol(equal->b), equal->a);
  }
  for (int i = 0; i < sampler->symbols.count; i++)
    size_of(sampler, sampler->symbols.items[i]);
}

static void list_open_symbols(Sampler *sampler) {
  const Subject *subject = sampler->subject;
  for (int i = 0; i < subject->input_count; i++) {
    const Value *input = subject->inputs[i].value;
    for (int axis = 0; axis < input_rank(input); axis++) {
      if (axis == subject->inputs[i].axis || input->declared->axes[axis].size >= 0) continue;
      const char *symbol = axis_symbol(subject->arena, input, axis);
      if (map_get(&sampler->open, symbol)) continue;
      map_set(&sampler->open, symbol, (void *)input);
      PUSH(subject->arena, sampler->symbols, symbol);
    }
  }
}

// Keeps the sizes if fewer nodes refuse them than `*fewest`. `doubled` may be NULL.
static Status try_sizes(Sampler *sampler, ConstraintList constraints, const char *doubled,
                        int *fewest) {
  Subject *subject = sampler->subject;
  sampler->sizes = NEW(subject->arena, Map);
  sampler->sizes->arena = subject->arena;
  if (doubled) set_size(sampler, doubled, 2 * sampler->usual);
  assign_sizes(sampler, constraints);
  Arena *scratch = arena_child(subject->arena);
  Inference *trial = subject_inference(subject, scratch, subject->fixed_rows, sampler->sizes);
  TRY(inference_run(trial));
  if (inference_failures(trial).count < *fewest) {
    *fewest = inference_failures(trial).count;
    subject->samples = sampler->sizes;
  }
  arena_free(scratch);
  return OK;
}

static Status search_sizes(Subject *subject, Arena *scratch) {
  static const int64_t usual_sizes[] = {16, 8, 224, 256, 4, 3, 2, 1, 1024, 4096};
  Sampler sampler = {subject, .open = {subject->arena}};
  list_open_symbols(&sampler);
  Inference *symbolic = subject_inference(subject, scratch, subject->fixed_rows, NULL);
  TRY(inference_run(symbolic));
  ConstraintList constraints = inference_constraints(symbolic);
  int fewest = INT32_MAX, unavoidable = inference_failures(symbolic).count;
  for (int i = 0; i < COUNT_OF(usual_sizes) && fewest > unavoidable; i++) {
    sampler.usual = usual_sizes[i];
    TRY(try_sizes(&sampler, constraints, NULL, &fewest));
    // One symbol may be the sum of two others, as the length of a decoder's mask is.
    int sums = i == 0 ? min_i64(sampler.symbols.count, MOST_SUMS) : 0;
    for (int k = 0; k < sums && fewest > unavoidable; k++)
      TRY(try_sizes(&sampler, constraints, sampler.symbols.items[k], &fewest));
  }
  return OK;
}

Status sample_sizes(Subject *subject, const Map **sizes) {
  if (subject->has_other_axes && !subject->samples) {
    Arena *scratch = arena_child(subject->arena);
    TRY(search_sizes(subject, scratch));
    arena_free(scratch);
  }
  *sizes = subject->samples;
  return OK;
}
