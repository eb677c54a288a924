#include "axes/subject.h"

#include <inttypes.h>
#include <string.h>

#include "base/ascii.h"
#include "base/text.h"
#include "graph/copy.h"
#include "graph/edit.h"
#include "optimize/blocked/unblock.h"

int input_rank(const Value *input) {
  const Declared *declared = input->declared;
  return declared && declared->kind == KIND_TENSOR && declared->rank <= MAX_RANK ? declared->rank
                                                                                 : -1;
}

const char *axis_symbol(Arena *arena, const Value *input, int axis) {
  const char *symbol = input->declared->axes[axis].symbol;
  return symbol ? symbol : arena_format(arena, "%s[%d]", input->name, axis);
}

int64_t given_size(const Subject *subject, const char *symbol) {
  const int64_t *size = map_get(&subject->given_sizes, symbol);
  return size ? *size : -1;
}

void give_size(Subject *subject, const char *symbol, int64_t size) {
  map_set(&subject->given_sizes, symbol, arena_copy(subject->arena, &size, sizeof size));
}

const DeclaredAxis *declared_batch(const BatchInput *input) {
  if (input->axis == NO_BATCH || input_rank(input->value) < 0) return NULL;
  return &input->value->declared->axes[input->axis];
}

bool is_batch_symbol(const Subject *subject, const char *symbol) {
  return symbol && map_get(&subject->batch_symbols, symbol);
}

const BatchInput *first_batch_input(const Subject *subject) {
  for (int i = 0; i < subject->input_count; i++)
    if (subject->inputs[i].axis != NO_BATCH) return &subject->inputs[i];
  return NULL;
}

bool sounds_like_batch(const DeclaredAxis *axis) {
  static const char *const names[] = {"b", "bs", "bsz", "rows"};
  if (axis->denotation && !strcmp(axis->denotation, "DATA_BATCH")) return true;
  if (!axis->symbol) return false;
  for (int i = 0; i < COUNT_OF(names); i++)
    if (ascii_same(axis->symbol, names[i])) return true;
  for (const char *rest = axis->symbol; *rest; rest++)
    if (ascii_same_start(rest, "batch", 5)) return true;
  return false;
}

bool is_called_batch(const BatchInput *input) {
  return input->is_told || sounds_like_batch(declared_batch(input));
}

bool is_guessed_batch(const Subject *subject, const BatchInput *input) {
  const DeclaredAxis *axis = declared_batch(input);
  if (!axis || axis->size >= 0) return false;
  return !is_called_batch(axis->symbol ? map_get(&subject->batch_symbols, axis->symbol) : input);
}

bool has_guessed_batch(const Subject *subject) {
  for (int i = 0; i < subject->input_count; i++)
    if (is_guessed_batch(subject, &subject->inputs[i])) return true;
  return false;
}

// The axis that a recurrent operator takes for the batch of this value, which may reach it through
// a few nodes that keep the leading axes in place. NO_BATCH if there is none.
static int recurrent_batch_axis(const Value *value, int depth) {
  FOR_EACH_USE(use, value) {
    const Node *node = use->node;
    if (node_is(node, "LSTM") || node_is(node, "GRU") || node_is(node, "RNN")) {
      if (use->slot == 0 || use->slot == 5 || use->slot == 6)
        return node_integer(node, "layout", 0) ? 0 : 1;
      continue;
    }
    bool is_lookup = node_is(node, "Gather") && use->slot == 1 && !node_integer(node, "axis", 0);
    bool keeps_axes = node_is(node, "Cast") || node_is(node, "Identity") ||
                      node_is(node, "Slice") || node_is(node, "QuantizeLinear") ||
                      node_is(node, "DequantizeLinear");
    if (depth == 0 || !(is_lookup || (keeps_axes && use->slot == 0)) || !node_output(node, 0))
      continue;
    int axis = recurrent_batch_axis(node->outputs[0], depth - 1);
    if (axis != NO_BATCH) return axis;
  }
  return NO_BATCH;
}

static BatchInput choose_axis(const Value *input) {
  int rank = input_rank(input);
  if (rank == 0) return (BatchInput){input, NO_BATCH};
  for (int axis = 0; axis < rank; axis++)
    if (sounds_like_batch(&input->declared->axes[axis]))
      return (BatchInput){input, axis, axis ? "by its name" : NULL};
  int axis = recurrent_batch_axis(input, 3);
  if (axis > 0 && axis < rank) return (BatchInput){input, axis, "by a recurrent layout"};
  return (BatchInput){input, 0};
}

static bool has_symbol(const Value *input, const char *symbol, int *axis) {
  for (*axis = 0; symbol && *axis < input_rank(input); ++*axis) {
    const char *own = input->declared->axes[*axis].symbol;
    if (own && !strcmp(own, symbol)) return true;
  }
  return false;
}

// An input whose first axis was only a guess follows the input that says most about the batch.
static void follow_reference(BatchInput *input, const BatchInput *reference) {
  const DeclaredAxis *own = declared_batch(input), *other = declared_batch(reference);
  if (!own || input->reason || input == reference || sounds_like_batch(own)) return;
  int axis;
  if (has_symbol(input->value, other->symbol, &axis)) {
    *input = (BatchInput){input->value, axis, axis ? "by its name" : NULL};
  } else if (own->size != other->size || has_symbol(reference->value, own->symbol, &axis)) {
    *input = (BatchInput){input->value, NO_BATCH, "its first axis differs from the batch"};
  }
}

static int claim_to_batch(const BatchInput *input) {
  const DeclaredAxis *axis = declared_batch(input);
  if (!axis) return -1;
  return sounds_like_batch(axis) ? 2 : axis->size < 0;
}

static Status settle_batch(Subject *subject) {
  const BatchInput *reference = NULL;
  for (int i = 0; i < subject->input_count; i++)
    if (claim_to_batch(&subject->inputs[i]) > (reference ? claim_to_batch(reference) : -1))
      reference = &subject->inputs[i];
  for (int i = 0; reference && i < subject->input_count; i++) {
    BatchInput *input = &subject->inputs[i];
    follow_reference(input, reference);
    const DeclaredAxis *axis = declared_batch(input);
    if (axis && !subject->symbol) subject->symbol = axis->symbol;
    if (!axis || axis->size <= 0) continue;
    if (subject->fixed_rows && subject->fixed_rows != axis->size)
      return fail(INVALID_ARGUMENT,
                  "axis %d of input \"%s\" is fixed at %" PRId64 " rows, but an earlier input has "
                  "%" PRId64 "; say where the batch of each is",
                  input->axis, printable(subject->arena, input->value->name), axis->size,
                  subject->fixed_rows);
    subject->fixed_rows = axis->size;
  }
  return OK;
}

// What the open axes of the inputs go by.
static Map open_symbols(const Subject *subject) {
  Map symbols = {subject->arena};
  for (int i = 0; i < subject->input_count; i++) {
    const Value *input = subject->inputs[i].value;
    for (int axis = 0; axis < input_rank(input); axis++)
      if (input->declared->axes[axis].size < 0)
        map_set(&symbols, axis_symbol(subject->arena, input, axis), &subject->inputs[i]);
  }
  return symbols;
}

static Status require_input(const Subject *subject, const char *name) {
  if (map_get(&subject->by_name, name)) return OK;
  Text names = {subject->arena};
  for (int i = 0; i < subject->input_count; i++)
    text_add(&names, "%s\"%s\"", i ? ", " : "",
             printable(subject->arena, subject->inputs[i].value->name));
  return fail(INVALID_ARGUMENT, "the model has no input \"%s\"; it has %s",
              printable(subject->arena, name), names.length ? text_string(&names) : "none");
}

static Status tell_batch_axis(Subject *subject, NamedNumber told) {
  TRY(require_input(subject, told.name));
  BatchInput *input = map_get(&subject->by_name, told.name);
  if (input_rank(input->value) >= 0 && told.number >= input_rank(input->value))
    return fail(INVALID_ARGUMENT, "input \"%s\" has the shape %s, and so no axis %" PRId64,
                printable(subject->arena, told.name),
                declared_shape_format(subject->arena, input->value->declared), told.number);
  *input = (BatchInput){input->value, told.number, "as told", .is_told = true};
  return OK;
}

static Status apply_options(Subject *subject, const Map *symbols) {
  const AxesOptions *options = subject->options;
  for (int i = 0; i < options->batch_axes.count; i++)
    TRY(tell_batch_axis(subject, options->batch_axes.items[i]));
  for (int i = 0; i < options->rows.count; i++)
    if (options->rows.items[i].input) TRY(require_input(subject, options->rows.items[i].input));
  for (int i = 0; i < options->sizes.count; i++) {
    const NamedNumber *size = &options->sizes.items[i];
    if (!map_get(symbols, size->name))
      return fail(INVALID_ARGUMENT, "no input has an axis called \"%s\"",
                  printable(subject->arena, size->name));
    give_size(subject, size->name, size->number);
  }
  return OK;
}

void subject_update(Subject *subject) {
  subject->samples = NULL;
  subject->has_other_axes = false;
  subject->batch_symbols = (Map){subject->arena};
  for (int i = 0; i < subject->input_count; i++) {
    BatchInput *input = &subject->inputs[i];
    for (int axis = 0; axis < input_rank(input->value); axis++) {
      const DeclaredAxis *declared = &input->value->declared->axes[axis];
      if (axis != input->axis)
        subject->has_other_axes |= declared->size < 0;
      else if (declared->symbol &&
               (is_called_batch(input) || !is_batch_symbol(subject, declared->symbol)))
        map_set(&subject->batch_symbols, declared->symbol, input);
    }
  }
}

static void name_batch(Subject *subject, const Map *symbols) {
  for (int suffix = 1; !subject->symbol; suffix++) {
    const char *name = suffix == 1 ? "batch" : arena_format(subject->arena, "batch_%d", suffix);
    if (!map_get(symbols, name)) subject->symbol = name;
  }
}

void subject_recount(Subject *subject) {
  subject->fixed_rows = 0;
  subject->symbol = NULL;
  for (int i = 0; i < subject->input_count; i++) {
    const DeclaredAxis *axis = declared_batch(&subject->inputs[i]);
    if (axis && axis->size > 0) subject->fixed_rows = axis->size;
    if (axis && !subject->symbol) subject->symbol = axis->symbol;
  }
  const Map symbols = open_symbols(subject);
  name_batch(subject, &symbols);
  subject_update(subject);
}

Status subject_open(Arena *arena, const Model *model, const AxesOptions *options,
                    Subject **opened) {
  Subject *subject = *opened = NEW(arena, Subject);
  *subject = (Subject){.arena = arena,
                       .model = model,
                       .options = options,
                       .by_name = {arena},
                       .given_sizes = {arena}};
  TRY(model_working_copy(arena, model, operator_is_builtin, &subject->working));
  TRY(unblock_channels(subject->working, arena, NULL, NULL));
  Graph *graph = subject->working->graph;
  for (int i = graph->inputs.count - 1; i >= 0; i--)
    if (graph->inputs.items[i]->initializer) graph_remove_input(graph, i);
  graph_remove_dead(graph);

  subject->input_count = graph->inputs.count;
  subject->inputs = NEW_ARRAY(arena, BatchInput, subject->input_count);
  for (int i = 0; i < subject->input_count; i++) {
    subject->inputs[i] = choose_axis(graph->inputs.items[i]);
    map_set(&subject->by_name, graph->inputs.items[i]->name, &subject->inputs[i]);
  }
  const Map symbols = open_symbols(subject);
  TRY(apply_options(subject, &symbols));
  TRY(settle_batch(subject));
  name_batch(subject, &symbols);
  subject_update(subject);
  return OK;
}

static Dim open_size(Inference *inference, const Value *input, const char *symbol, int64_t size) {
  return size >= 0 ? dim_of(size) : dim_symbol(inference_dims(inference), symbol, input->id);
}

static Fact editable_fact(Inference *inference, Arena *arena, const Value *input) {
  Fact fact = *inference_fact(inference, input);
  fact.values = NULL;
  if (fact.rank > 0) fact.dims = arena_copy(arena, fact.dims, fact.rank * sizeof(Dim));
  return fact;
}

Inference *subject_inference(const Subject *subject, Arena *arena, int64_t rows, const Map *sizes) {
  int64_t *counts = NEW_ARRAY(arena, int64_t, subject->input_count);
  for (int i = 0; i < subject->input_count; i++)
    counts[i] = rows;
  return uneven_inference(subject, arena, counts, sizes);
}

Inference *uneven_inference(const Subject *subject, Arena *arena, const int64_t *rows,
                            const Map *sizes) {
  Inference *inference =
      inference_new(arena, subject->working, (InferenceOptions){.tolerant = true});
  for (int i = 0; i < subject->input_count; i++) {
    const Value *input = subject->inputs[i].value;
    Fact fact = editable_fact(inference, arena, input);
    for (int axis = 0; axis < fact.rank; axis++) {
      if (axis == subject->inputs[i].axis) {
        fact.dims[axis] = open_size(inference, input, subject->symbol, rows[i] ? rows[i] : -1);
      } else if (fact.dims[axis].is_symbolic) {
        const char *symbol = axis_symbol(arena, input, axis);
        const int64_t *size = sizes ? map_get(sizes, symbol) : NULL;
        fact.dims[axis] = open_size(inference, input, symbol, size ? *size : -1);
      }
    }
    inference_set_fact(inference, input, fact);
  }
  return inference;
}

Inference *declared_inference(const Subject *subject, Arena *arena) {
  Inference *inference =
      inference_new(arena, subject->working, (InferenceOptions){.tolerant = true});
  for (int i = 0; i < subject->input_count; i++) {
    const Value *input = subject->inputs[i].value;
    Fact fact = editable_fact(inference, arena, input);
    for (int axis = 0; axis < fact.rank; axis++) {
      if (!fact.dims[axis].is_symbolic) continue;
      int64_t size = given_size(subject, axis_symbol(arena, input, axis));
      if (size >= 0) fact.dims[axis] = dim_of(size);
    }
    inference_set_fact(inference, input, fact);
  }
  return inference;
}

static void free_error(void *status) { status_free(status); }

const char *take_message(Arena *arena, Status status) {
  arena_defer(arena, free_error, status);
  return status_message(status);
}
