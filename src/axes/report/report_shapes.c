#include <inttypes.h>

#include "axes/shapes.h"

typedef struct {
  const Node *node; // May be NULL
  const char *kind, *subject, *why;
} Fault;

typedef struct {
  Arena *arena;
  Inference *inference;
  const char **refusals; // By node id
  Table table;
  Json *json;
  bool lists_all;
  int known, unknown, intermediate;
  LIST(Fault) faults;
} Survey;

static bool is_nameless(const Symbol *symbol, void *context) { return !symbol->name; }

const Symbol *find_unknown(Dim dim) { return dim_find_symbol(dim, is_nameless, NULL); }

bool is_stale(const Declared *declared, const Fact *fact) {
  if (!declared || declared->kind != KIND_TENSOR || declared->rank < 0 || fact->rank < 0)
    return false;
  if (declared->rank != fact->rank) return true;
  for (int axis = 0; axis < fact->rank; axis++) {
    int64_t size = declared->axes[axis].size;
    if (size >= 0 && !find_unknown(fact->dims[axis]) && !dim_is(fact->dims[axis], size))
      return true;
  }
  return false;
}

// NULL if the shape is known.
static const char *why_unknown(const Survey *survey, const Fact *fact) {
  Arena *arena = survey->arena;
  if (fact->kind != KIND_TENSOR) return NULL;
  int32_t source = fact->rank < 0 ? fact->lost_at : 0;
  for (int axis = 0; !source && axis < fact->rank; axis++)
    if (find_unknown(fact->dims[axis])) source = find_unknown(fact->dims[axis])->source;
  if (!source && fact->rank >= 0) return NULL;
  const Value *value = inference_value(survey->inference, source);
  if (!value || (!value->producer && value->graph->owner))
    return "it varies from step to step of a loop";
  if (!value->producer)
    return arena_format(arena, "input \"%s\" %s", printable(arena, value->name),
                        input_rank(value) < 0 ? "declares no shape"
                        : fact->rank < 0      ? "decides it"
                                         : "has an unspecified axis, or its contents decide it");
  const char *node = origin_describe(arena, value->producer->origin);
  const char *refusal = survey->refusals[value->producer->id];
  if (refusal) return arena_format(arena, "%s: %s", node, refusal);
  return arena_format(arena, "%s decides it at run time", node);
}

static void check_claim(Survey *survey, const char *name, const Declared *declared,
                        const Fact *fact) {
  Arena *arena = survey->arena;
  if (!is_stale(declared, fact)) return;
  const char *why = arena_format(arena, "is declared %s, but is %s",
                                 declared_shape_format(arena, declared), fact_format(arena, fact));
  PUSH(arena, survey->faults, (Fault){NULL, "stale", printable(arena, name), why});
}

static void survey_value(Survey *survey, const Value *value) {
  static const char *const containers[] = {[KIND_SEQUENCE] = "sequence", "map", "optional"};
  Arena *arena = survey->arena;
  const Fact *fact = inference_fact(survey->inference, value);
  const char *because = why_unknown(survey, fact);
  const char *shape = fact->kind == KIND_TENSOR ? fact_format(arena, fact) : containers[fact->kind];
  bool is_output = false;
  FOR_EACH_USE(use, value)
    is_output |= !use->node && !use->graph->owner;
  survey->intermediate += !is_output;
  ++*(because ? &survey->unknown : &survey->known);
  check_claim(survey, value->name, value->declared, fact);
  if (because || survey->lists_all) {
    table_add(&survey->table, "%s", printable(arena, value->name));
    table_add(&survey->table, "%s", printable(arena, value->producer->op_type));
    table_add(&survey->table, "%s", type_name(fact->type));
    table_add(&survey->table, "%s", shape);
    table_add(&survey->table, "%s%s%s", because ? YELLOW "unknown: " : "", because ? because : "",
              because ? PLAIN : "");
  }
  json_begin_object(survey->json, NULL);
  json_string(survey->json, "name", value->name);
  json_string(survey->json, "type", type_name(fact->type));
  json_string(survey->json, "shape", shape);
  json_string(survey->json, "state", because ? "unknown" : "known");
  json_string(survey->json, "because", because);
  json_end_object(survey->json);
}

static void survey_graph(Survey *survey, const Graph *graph) {
  FOR_EACH_NODE(node, graph) {
    for (int body = 0; body < node_body_count(node); body++)
      survey_graph(survey, node_body(node, body));
    for (int i = 0; i < node->output_count; i++)
      if (node->outputs[i]) survey_value(survey, node->outputs[i]);
  }
  for (int i = 0; i < graph->outputs.count; i++) {
    const GraphOutput *output = &graph->outputs.items[i];
    check_claim(survey, output->name, output->declared,
                inference_fact(survey->inference, output->value));
  }
}

// A constraint that only one size of one symbol can meet.
static void find_pin(Survey *survey, const Constraint *constraint) {
  Arena *arena = survey->arena;
  int64_t size;
  const Symbol *symbol = dim_solve(constraint->a, constraint->b, &size);
  if (!symbol || !symbol->name) return;
  Dim number = constraint->a.is_symbolic ? constraint->b : constraint->a;
  const Value *origin = inference_value(survey->inference, number.origin);
  const char *why =
      arena_format(arena, "pins %s to %" PRId64, printable(arena, symbol->name), size);
  if (origin) why = arena_format(arena, "%s, through \"%s\"", why, printable(arena, origin->name));
  PUSH(arena, survey->faults,
       (Fault){constraint->node, "pinned", node_label(arena, constraint->node), why});
}

static void write_faults(const Survey *survey, Text *text, Json *json) {
  Table table = {survey->arena, 2};
  json_begin_array(json, "wrong");
  for (int i = 0; i < survey->faults.count; i++) {
    const Fault *fault = &survey->faults.items[i];
    table_add(&table, "%s", fault->subject);
    table_add(&table, "%s", fault->why);
    json_begin_object(json, NULL);
    json_string(json, "kind", fault->kind);
    json_string(json, fault->node ? "node" : "tensor", fault->subject);
    json_string(json, "why", fault->why);
    json_end_object(json);
  }
  json_end_array(json);
  if (survey->faults.count) text_add(text, "\n" RED "confidently wrong:" PLAIN "\n");
  table_write(&table, "  ", text);
}

Status report_shapes(const Subject *subject, bool lists_all, Text *text, Json *json) {
  Arena *arena = subject->arena;
  Survey survey = {arena,
                   declared_inference(subject, arena),
                   NEW_ARRAY(arena, const char *, subject->working->node_limit),
                   {arena, 5},
                   json,
                   lists_all};
  TRY(inference_run(survey.inference));
  InferenceFailureList failures = inference_failures(survey.inference);
  for (int i = 0; i < failures.count; i++)
    survey.refusals[failures.items[i].node->id] = failures.items[i].message;
  ConstraintList constraints = inference_constraints(survey.inference);
  for (int i = 0; i < constraints.count; i++)
    find_pin(&survey, &constraints.items[i]);

  json_begin_array(json, "tensors");
  survey_graph(&survey, subject->working->graph);
  json_end_array(json);
  json_integer(json, "known", survey.known);
  json_integer(json, "unknown", survey.unknown);
  json_integer(json, "intermediate", survey.intermediate);
  table_write(&survey.table, "", text);
  text_add(text, "%s%s known, %d unknown%s\n", survey.table.cells.count ? "\n" : "",
           count_of(arena, survey.known, "shape"), survey.unknown,
           survey.intermediate ? "" : "; nothing to infer, as there is no intermediate tensor");
  write_faults(&survey, text, json);
  return OK;
}
