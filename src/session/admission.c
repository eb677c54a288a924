#include "session/admission.h"

#include <string.h>

#include "base/text.h"
#include "graph/edit.h"

enum { MOST_LISTED = 100 };

static const Declared *overridden(Arena *arena, const Declared *declared, OverrideList overrides) {
  if (!declared || declared->rank <= 0) return declared;
  DeclaredAxis *axes = arena_copy(arena, declared->axes, declared->rank * sizeof *axes);
  for (int i = 0; i < overrides.count; i++) {
    const AxisOverride *override = &overrides.items[i];
    for (int axis = 0; axis < declared->rank; axis++) {
      const DeclaredAxis *stated = &declared->axes[axis];
      const char *name = override->is_denotation ? stated->denotation : stated->symbol;
      if (stated->size < 0 && name && !strcmp(name, override->name))
        axes[axis] = (DeclaredAxis){override->size, NULL, stated->denotation};
    }
  }
  Declared *copy = NEW(arena, Declared);
  *copy = *declared;
  copy->axes = axes;
  return copy;
}

// An axis that is fixed by its denotation takes its symbol with it, wherever else that stands.
static OverrideList with_implied_symbols(const Model *model, OverrideList given) {
  OverrideList all = {0};
  for (int i = 0; i < given.count; i++)
    PUSH(model->arena, all, given.items[i]);
  for (int i = 0; i < model->graph->inputs.count; i++) {
    const Declared *stated = model->graph->inputs.items[i]->declared;
    const Declared *fixed = overridden(model->arena, stated, given);
    for (int axis = 0; stated && axis < stated->rank; axis++)
      if (stated->axes[axis].symbol && fixed->axes[axis].size >= 0)
        PUSH(model->arena, all,
             (AxisOverride){stated->axes[axis].symbol, false, fixed->axes[axis].size});
  }
  return all;
}

void apply_axis_overrides(Model *model, const SessionOptions *options) {
  if (!options->overrides.count) return;
  const OverrideList overrides = with_implied_symbols(model, options->overrides);
  Graph *graph = model->graph;
  for (int i = 0; i < graph->inputs.count; i++)
    value_declare(graph->inputs.items[i],
                  overridden(model->arena, graph->inputs.items[i]->declared, overrides));
  for (int i = 0; i < graph->outputs.count; i++)
    graph_declare_output(graph, i,
                         overridden(model->arena, graph->outputs.items[i].declared, overrides));
}

typedef struct {
  const Node *first;
  int count;
} Missing;

typedef struct {
  Map seen;
  LIST(Missing *) list;
} MissingOperators;

static void find_missing(MissingOperators *missing, const Graph *graph) {
  Arena *arena = missing->seen.arena;
  FOR_EACH_NODE(node, graph) {
    for (int body = 0; body < node_body_count(node); body++)
      find_missing(missing, node_body(node, body));
    if (node->delegate || operator_is_builtin(node)) continue;
    const char *key = arena_format(arena, "%s %s %d", node->domain, node->op_type, node->opset);
    Missing *entry = map_get(&missing->seen, key);
    if (!entry) {
      entry = NEW(arena, Missing);
      entry->first = node;
      map_set(&missing->seen, key, entry);
      PUSH(arena, missing->list, entry);
    }
    entry->count++;
  }
}

static void describe_missing(Text *text, const Missing *missing, Inference *inference) {
  const Node *node = missing->first;
  Arena *arena = text->arena;
  text_add(text, "\n  %s of domain \"%s\", opset %d, on (", printable(arena, node->op_type),
           *node->domain ? printable(arena, node->domain) : "ai.onnx", node->opset);
  for (int i = 0; i < node->input_count; i++) {
    const ElementType type = node->inputs[i] ? inference_fact(inference, node->inputs[i])->type : 0;
    text_add(text, "%s%s", i ? ", " : "", type ? type_name(type) : "?");
  }
  text_add(text, "), in %s", origin_describe(arena, node->origin));
  if (missing->count > 1) text_add(text, " and %d more", missing->count - 1);
}

// A node that came from a function has that function's opset.
static Status require_opsets(const Graph *graph) {
  FOR_EACH_NODE(node, graph) {
    if (!node->delegate) TRY(status_in_node(require_known_opset(node->domain, node->opset), node));
    for (int body = 0; body < node_body_count(node); body++)
      TRY(require_opsets(node_body(node, body)));
  }
  return OK;
}

Status require_operators(Arena *scratch, const Model *model) {
  const int opset = model_opset(model, DOMAIN_ONNX);
  if (opset) TRY(require_known_opset(DOMAIN_ONNX, opset));
  TRY(require_opsets(model->graph));
  MissingOperators missing = {{scratch}};
  find_missing(&missing, model->graph);
  const int count = missing.list.count;
  if (!count) return OK;

  Inference *inference = inference_new(scratch, model, (InferenceOptions){.tolerant = true});
  TRY(inference_run(inference));
  Text text = {scratch};
  for (int i = 0; i < count && i < MOST_LISTED; i++)
    describe_missing(&text, missing.list.items[i], inference);
  bool is_foreign = false;
  for (int i = 0; i < count; i++)
    is_foreign |= !newest_opset(missing.list.items[i]->first->domain);
  if (is_foreign) text_add(&text, "\nFor custom operators, give the session their library");
  return fail(INVALID_MODEL, "the model needs %d operator%s that Gimbal does not have:%s", count,
              count == 1 ? "" : "s", text_string(&text));
}

// A symbol of the input that an unknown stands for, if the axis is exactly that input's.
static const char *input_symbol(Inference *inference, Dim dim) {
  const Symbol *symbol = dim_as_symbol(dim);
  const Value *input = symbol ? inference_value(inference, symbol->source) : NULL;
  if (!input || !input->is_input || !input->declared) return NULL;
  const Fact *fact = inference_fact(inference, input);
  for (int axis = 0; axis < fact->rank && axis < input->declared->rank; axis++)
    if (dim_equal(fact->dims[axis], dim)) return input->declared->axes[axis].symbol;
  return NULL;
}

// Exporters often put a symbol on a size that is fixed. Otherwise what the file says counts.
static DeclaredAxis completed_axis(Inference *inference, DeclaredAxis stated, Dim dim) {
  if (stated.size >= 0) return stated;
  if (dim_is_integer(dim)) return (DeclaredAxis){dim.value, NULL, stated.denotation};
  if (!stated.symbol) stated.symbol = input_symbol(inference, dim);
  return stated;
}

void complete_output_declarations(Model *model, Inference *inference) {
  for (int i = 0; i < model->graph->outputs.count; i++) {
    const GraphOutput *output = &model->graph->outputs.items[i];
    const Declared *stated = output->declared;
    const Fact *fact = inference_fact(inference, output->value);
    if (fact->kind != KIND_TENSOR || !fact->type) continue;
    const bool has_shape = stated && stated->type && stated->rank >= 0;
    if ((stated && stated->kind != KIND_TENSOR) || (has_shape && stated->rank != fact->rank))
      continue;
    DeclaredAxis *axes = NEW_ARRAY(model->arena, DeclaredAxis, max_i64(fact->rank, 0));
    for (int axis = 0; axis < fact->rank; axis++)
      axes[axis] = completed_axis(inference, has_shape ? stated->axes[axis] : (DeclaredAxis){-1},
                                  fact->dims[axis]);
    const ElementType type = stated && stated->type ? stated->type : fact->type;
    Declared *declared = NEW(model->arena, Declared);
    *declared = (Declared){KIND_TENSOR, type, fact->rank, axes,
                           .denotation = stated ? stated->denotation : NULL};
    graph_declare_output(model->graph, i, declared);
  }
}
