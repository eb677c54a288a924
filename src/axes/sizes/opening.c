#include "axes/sizes/opening.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "graph/copy.h"
#include "graph/edit.h"

enum { LARGEST_FIXED_SIZE = 1 << 24 };

const Value *find_input(const Model *model, const char *name) {
  for (int i = 0; i < model->graph->inputs.count; i++) {
    const Value *input = model->graph->inputs.items[i];
    if (!input->initializer && !strcmp(input->name, name)) return input;
  }
  return NULL;
}

const char *free_axis_name(Arena *arena, const Model *model, const FreeAxis *axis) {
  if (axis->name) return axis->name;
  const Value *input = find_input(model, axis->input);
  const char *own =
      input && axis->index < input_rank(input) ? input->declared->axes[axis->index].symbol : NULL;
  return own ? own : arena_format(arena, "%s_%d", axis->input, axis->index);
}

static Status require_axis(Arena *arena, const Model *model, const FreeAxis *axis) {
  const Value *input = find_input(model, axis->input);
  if (!input) {
    NameList names = {0};
    for (int i = 0; i < model->graph->inputs.count; i++)
      if (!model->graph->inputs.items[i]->initializer)
        PUSH(arena, names, model->graph->inputs.items[i]->name);
    return fail(INVALID_ARGUMENT, "the model has no input \"%s\"; it has %s",
                printable(arena, axis->input), names.count ? quoted_names(arena, names) : "none");
  }
  if (axis->index >= input_rank(input))
    return fail(INVALID_ARGUMENT, "input \"%s\" has the shape %s, and so no axis %d",
                printable(arena, axis->input), declared_shape_format(arena, input->declared),
                axis->index);
  const int64_t size = input->declared->axes[axis->index].size;
  if (size == 0 || size > LARGEST_FIXED_SIZE)
    return fail(INVALID_ARGUMENT,
                "axis %d of input \"%s\" has the size %" PRId64 ", but must have from 1 to %d",
                axis->index, printable(arena, axis->input), size, LARGEST_FIXED_SIZE);
  return OK;
}

// Every axis that shares the old symbol gets the new one too.
static void name_axis(Model *model, const FreeAxis *asked, const char *old, const char *name) {
  for (int i = 0; i < model->graph->inputs.count; i++) {
    Value *input = model->graph->inputs.items[i];
    for (int axis = 0; axis < input_rank(input); axis++) {
      const char *own = input->declared->axes[axis].symbol;
      const bool is_asked = axis == asked->index && !strcmp(input->name, asked->input);
      if (!is_asked && !(old && own && !strcmp(old, own))) continue;
      Declared *declared = declared_copy(model->arena, input->declared);
      DeclaredAxis *stated = (DeclaredAxis *)&declared->axes[axis];
      *stated = (DeclaredAxis){-1, name, stated->denotation};
      declared->source = (Bytes){0};
      value_declare(input, declared);
    }
  }
}

// `asked` maps each name to its SizeSymbol.
static Status open_axis(Opening *opening, Model *model, const FreeAxis *axis, Map *asked) {
  Arena *arena = opening->arena;
  TRY(require_axis(arena, model, axis));
  const char *name = free_axis_name(arena, opening->original, axis);
  const DeclaredAxis *old =
      &find_input(opening->original, axis->input)->declared->axes[axis->index];
  SizeSymbol *symbol = map_get(asked, name);
  if (!symbol) map_set(asked, name, symbol = NEW(arena, SizeSymbol));
  if (old->size > 0 && symbol->is_fixed && symbol->size != old->size)
    return fail(INVALID_ARGUMENT,
                "\"%s\" would be %" PRId64 " on axis %d of input \"%s\", but %" PRId64
                " on an earlier axis; give them different names",
                printable(arena, name), old->size, axis->index, printable(arena, axis->input),
                symbol->size);
  if (old->size > 0) *symbol = (SizeSymbol){.size = old->size, .is_fixed = true, .is_baked = true};
  name_axis(model, axis, old->symbol, name);
  return OK;
}

static Status require_one_name(const Opening *opening, const Model *opened, const FreeAxis *axis) {
  Arena *arena = opening->arena;
  const char *name = free_axis_name(arena, opening->original, axis);
  const char *last = find_input(opened, axis->input)->declared->axes[axis->index].symbol;
  if (!strcmp(name, last)) return OK;
  return fail(INVALID_ARGUMENT, "axis %d of input \"%s\" would be called both \"%s\" and \"%s\"",
              axis->index, printable(arena, axis->input), printable(arena, name),
              printable(arena, last));
}

static void list_symbols(Opening *opening, const Map *asked, bool are_asked) {
  Arena *arena = opening->arena;
  Map listed = {arena};
  for (int i = 0; i < opening->subject->input_count; i++) {
    const Value *input = opening->subject->inputs[i].value;
    for (int axis = 0; axis < input_rank(input); axis++) {
      if (input->declared->axes[axis].size >= 0) continue;
      const char *name = axis_symbol(arena, input, axis);
      const SizeSymbol *known = map_get(asked, name);
      if ((known != NULL) != are_asked || map_get(&listed, name)) continue;
      map_set(&listed, name, opening);
      SizeSymbol symbol = known ? *known : (SizeSymbol){0};
      symbol.name = name;
      symbol.is_asked = are_asked;
      symbol.is_leading = axis == 0 && input_rank(input) > 1;
      if (!symbol.size) symbol.size = max_i64(given_size(opening->subject, name), 0);
      PUSH(arena, opening->symbols, symbol);
    }
  }
}

Status opening_new(Arena *arena, const Model *model, const AxesOptions *options,
                   Opening **created) {
  Opening *opening = *created = NEW(arena, Opening);
  *opening = (Opening){arena, model, *options, .by_name = {arena}};
  Model *opened = model_copy(arena, model);
  Map asked = {arena};
  for (int i = 0; i < options->free_axes.count; i++)
    TRY(open_axis(opening, opened, &options->free_axes.items[i], &asked));
  memset(&opening->options.batch_axes, 0, sizeof options->batch_axes);
  for (int i = 0; i < opened->graph->inputs.count; i++)
    if (!opened->graph->inputs.items[i]->initializer)
      PUSH(arena, opening->options.batch_axes,
           (NamedNumber){opened->graph->inputs.items[i]->name, NO_BATCH});
  TRY(subject_open(arena, opened, &opening->options, &opening->subject));
  for (int i = 0; i < options->free_axes.count; i++)
    TRY(require_one_name(opening, opened, &options->free_axes.items[i]));
  list_symbols(opening, &asked, false);
  list_symbols(opening, &asked, true);
  for (int i = 0; i < opening->symbols.count; i++)
    map_set(&opening->by_name, opening->symbols.items[i].name, &opening->symbols.items[i]);
  return OK;
}

int64_t *opening_sizes(const Opening *opening, Arena *arena) {
  int64_t *sizes = NEW_ARRAY(arena, int64_t, opening->symbols.count);
  for (int i = 0; i < opening->symbols.count; i++)
    sizes[i] = opening->symbols.items[i].size;
  return sizes;
}

Inference *opening_inference(const Opening *opening, Arena *arena, const int64_t *sizes) {
  Map given = {arena};
  for (int i = 0; sizes && i < opening->symbols.count; i++)
    if (sizes[i]) map_set(&given, opening->symbols.items[i].name, (void *)&sizes[i]);
  return subject_inference(opening->subject, arena, 0, &given);
}

Status opening_try(const Opening *opening, const int64_t *sizes, InferenceFailure *failure) {
  TRY(interrupt_poll(&opening->options.interrupt));
  Arena *scratch = arena_child(opening->arena);
  Inference *inference = opening_inference(opening, scratch, sizes);
  TRY(inference_run(inference));
  const InferenceFailureList failures = inference_failures(inference);
  *failure = (InferenceFailure){0};
  for (int i = 0; i < failures.count && !failure->node; i++)
    if (!failures.items[i].node->graph->owner) *failure = failures.items[i];
  if (failure->node) failure->message = arena_string(opening->arena, failure->message);
  arena_free(scratch);
  return OK;
}

const SizeSymbol *opening_symbol(const Opening *opening, const Symbol *symbol) {
  return symbol && symbol->name ? map_get(&opening->by_name, symbol->name) : NULL;
}

typedef struct {
  const Opening *opening;
  const int64_t *sizes;
} Assignment;

static Dim assigned_size(const Symbol *symbol, Dim itself, void *context) {
  const Assignment *assignment = context;
  const SizeSymbol *own = opening_symbol(assignment->opening, symbol);
  const int64_t size = own ? assignment->sizes[own - assignment->opening->symbols.items] : 0;
  return size ? dim_of(size) : itself;
}

Dim size_at(const Opening *opening, Dim size, const int64_t *sizes) {
  return dim_substitute(size, assigned_size, &(Assignment){opening, sizes});
}

static bool is_same_symbol(const Symbol *symbol, void *other) { return symbol == other; }

bool size_has(Dim size, const Symbol *symbol) {
  return dim_find_symbol(size, is_same_symbol, (void *)symbol);
}

bool solve_for(Dim a, Dim b, Dim symbol, Dim *rest) {
  *rest = dim_sub(symbol, dim_sub(a, b));
  if (size_has(*rest, dim_as_symbol(symbol))) *rest = dim_sub(symbol, dim_sub(b, a));
  return !size_has(*rest, dim_as_symbol(symbol));
}
