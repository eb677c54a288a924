#include "axes/shapes.h"
#include "graph/copy.h"
#include "graph/edit.h"

typedef struct {
  Arena *arena;
  const Subject *subject;
  Inference *inference;
  bool annotates; // Else only open axes that have become numbers change
} Writer;

static DeclaredAxis inferred_axis(Arena *arena, Dim size) {
  if (dim_is_integer(size)) return (DeclaredAxis){size.value};
  if (find_unknown(size)) return (DeclaredAxis){-1};
  const Symbol *symbol = dim_as_symbol(size);
  return (DeclaredAxis){-1, symbol ? arena_string(arena, symbol->name) : dim_format(arena, size)};
}

// `is_port` keeps the names that the model's author gave to the axes of an input or an output.
static const Declared *declaration_of(const Writer *writer, const Value *value,
                                      const Declared *stated, bool is_port) {
  const Value *traced = inference_value(writer->inference, value->id);
  const Fact *fact = traced ? inference_fact(writer->inference, traced) : &(Fact){.rank = -1};
  if (stated ? stated->kind != KIND_TENSOR : fact->kind != KIND_TENSOR || !fact->type)
    return stated;
  bool replaces = writer->annotates && fact->rank >= 0 && (!stated || stated->rank != fact->rank);
  if (!stated && !writer->annotates) return NULL;
  Declared *result =
      stated && !replaces ? declared_copy(writer->arena, stated) : NEW(writer->arena, Declared);
  if (!stated || replaces)
    *result = (Declared){KIND_TENSOR, fact->type ? fact->type : stated->type, fact->rank,
                         NEW_ARRAY(writer->arena, DeclaredAxis, max_i64(fact->rank, 0))};
  for (int axis = 0; axis < result->rank; axis++) {
    DeclaredAxis *own = (DeclaredAxis *)&result->axes[axis], found = {-1};
    if (fact->rank == result->rank) found = inferred_axis(writer->arena, fact->dims[axis]);
    if (own->symbol && found.size < 0 && given_size(writer->subject, own->symbol) >= 0)
      found = (DeclaredAxis){given_size(writer->subject, own->symbol)};
    bool is_number = found.size >= 0 && (writer->annotates || own->size < 0);
    bool is_symbol = writer->annotates && found.symbol && !(is_port && own->symbol);
    found.denotation = own->denotation;
    if (replaces || is_number || is_symbol) *own = found;
  }
  result->source = (Bytes){0};
  return declared_equal(result, stated) ? stated : result;
}

static void declare_value(const Writer *writer, Value *value) {
  if (!value || value->initializer) return;
  bool is_output = false;
  FOR_EACH_USE(use, value)
    is_output |= !use->node;
  if ((is_output || value->is_input) && !value->declared) return;
  const Declared *declared = declaration_of(writer, value, value->declared, value->is_input);
  if (declared != value->declared) value_declare(value, declared);
}

static void declare_graph(const Writer *writer, Graph *graph) {
  for (int i = 0; i < graph->inputs.count; i++)
    declare_value(writer, graph->inputs.items[i]);
  FOR_EACH_NODE(node, graph) {
    for (int i = 0; i < node->output_count; i++)
      declare_value(writer, node->outputs[i]);
    for (int body = 0; body < node_body_count(node); body++)
      declare_graph(writer, node_body(node, body));
  }
  for (int i = 0; i < graph->outputs.count; i++) {
    const GraphOutput *output = &graph->outputs.items[i];
    const Declared *declared = declaration_of(writer, output->value, output->declared, true);
    if (declared != output->declared) graph_declare_output(graph, i, declared);
  }
}

static Status write_shapes(Arena *arena, const Subject *subject, bool annotates, Model **written) {
  Writer writer = {arena, subject, declared_inference(subject, subject->arena), annotates};
  TRY(inference_run(writer.inference));
  InferenceFailureList failures = inference_failures(writer.inference);
  for (int i = 0; subject->options->sizes.count && i < failures.count; i++) {
    const InferenceFailure *failure = &failures.items[i];
    if (failure->code != UNSUPPORTED && !failure->node->graph->owner)
      return status_in_node(
          fail(INVALID_ARGUMENT, "the model does not work at these sizes: %s", failure->message),
          failure->node);
  }
  *written = model_copy(arena, subject->model);
  declare_graph(&writer, (*written)->graph);
  return OK;
}

Status infer_model(Arena *arena, Arena *scratch, const Model *model, const AxesOptions *options,
                   Model **inferred, Report *report) {
  Subject *subject;
  Text text = {scratch}, data = {scratch};
  Json json = {&data};
  TRY(subject_open(scratch, model, options, &subject));
  json_begin_object(&json, NULL);
  TRY(report_shapes(subject, false, &text, &json));
  json_end_object(&json);
  text_add(&data, "\n");
  *report = (Report){VERDICT_UNKNOWN, text_string(&text), text_string(&data)};
  return write_shapes(arena, subject, true, inferred);
}

Status pin_model(Arena *arena, Arena *scratch, const Model *model, const AxesOptions *options,
                 Model **pinned) {
  if (!options->sizes.count)
    return fail(INVALID_ARGUMENT, "no symbol is given a size to pin it to");
  Subject *subject;
  TRY(subject_open(scratch, model, options, &subject));
  return write_shapes(arena, subject, false, pinned);
}
