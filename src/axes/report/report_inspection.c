#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "axes/shapes.h"
#include "session/signature.h"

static const char *axis_state(const DeclaredAxis *axis) {
  return axis->size >= 0 ? "fixed" : axis->symbol ? "symbol" : "unspecified";
}

static void json_axes(Json *json, const Declared *declared) {
  if (declared->rank < 0) {
    json_null(json, "axes");
    return;
  }
  json_begin_array(json, "axes");
  for (int i = 0; i < declared->rank; i++) {
    const DeclaredAxis *axis = &declared->axes[i];
    json_begin_object(json, NULL);
    json_string(json, "state", axis_state(axis));
    if (axis->size >= 0) json_integer(json, "size", axis->size);
    if (axis->size < 0 && axis->symbol) json_string(json, "symbol", axis->symbol);
    json_end_object(json);
  }
  json_end_array(json);
}

static void add_ports(Table *table, Json *json, const char *role, const Port *ports, int count) {
  Arena *arena = table->arena;
  json_begin_array(json, arena_format(arena, "%ss", role));
  for (int i = 0; i < count; i++) {
    const Declared *declared = ports[i].declared;
    bool is_tensor = declared->kind == KIND_TENSOR;
    const char *type =
        is_tensor ? type_name(declared->type) : declared_type_format(arena, declared);
    Text states = {arena};
    for (int axis = 0; axis < declared->rank; axis++)
      text_add(&states, "%s%s", axis ? ", " : "", axis_state(&declared->axes[axis]));
    if (is_tensor && declared->rank < 0) text_add(&states, "no shape declared");
    table_add(table, "%s", role);
    table_add(table, "%s", printable(arena, ports[i].name));
    table_add(table, "%s", type);
    table_add(table, "%s", is_tensor ? declared_shape_format(arena, declared) : "");
    table_add(table, "%s", text_string(&states));
    json_begin_object(json, NULL);
    json_string(json, "name", ports[i].name);
    json_string(json, "type", type);
    json_axes(json, declared);
    json_end_object(json);
  }
  json_end_array(json);
}

typedef struct {
  const char *input;
  int axis;
} Mention;

typedef struct {
  const char *symbol;
  LIST(Mention) mentions;
} Agreement;

static void write_agreement(const Agreement *agreement, Text *text, Json *json) {
  text_add(text, "%s must agree:", printable(text->arena, agreement->symbol));
  json_begin_object(json, NULL);
  json_string(json, "symbol", agreement->symbol);
  json_begin_array(json, "axes");
  for (int i = 0; i < agreement->mentions.count; i++) {
    const Mention *mention = &agreement->mentions.items[i];
    text_add(text, "%s axis %d of %s", i ? "," : "", mention->axis,
             printable(text->arena, mention->input));
    json_begin_object(json, NULL);
    json_string(json, "input", mention->input);
    json_integer(json, "axis", mention->axis);
    json_end_object(json);
  }
  json_end_array(json);
  json_end_object(json);
  text_add(text, "\n");
}

static void write_agreements(const Signature *signature, Text *text, Json *json) {
  Arena *arena = text->arena;
  Map by_symbol = {arena};
  LIST(Agreement *) agreements = {0};
  for (int i = 0; i < signature->input_count; i++) {
    const Port *port = &signature->inputs[i];
    for (int axis = 0; axis < port->declared->rank; axis++) {
      const char *symbol = port->declared->axes[axis].symbol;
      if (!symbol) continue;
      Agreement *agreement = map_get(&by_symbol, symbol);
      if (!agreement) map_set(&by_symbol, symbol, agreement = NEW(arena, Agreement));
      agreement->symbol = symbol;
      PUSH(arena, agreement->mentions, (Mention){port->name, axis});
      if (agreement->mentions.count == 2) PUSH(arena, agreements, agreement);
    }
  }
  if (agreements.count) text_add(text, "\n");
  json_begin_array(json, "must_agree");
  for (int i = 0; i < agreements.count; i++)
    write_agreement(agreements.items[i], text, json);
  json_end_array(json);
}

typedef struct {
  Map by_name;
  LIST(NamedNumber *) counts;
  int64_t total;
} Census;

static void count_operators(Census *census, const Graph *graph) {
  Arena *arena = census->by_name.arena;
  FOR_EACH_NODE(node, graph) {
    const char *name =
        *node->domain ? arena_format(arena, "%s.%s", node->domain, node->op_type) : node->op_type;
    NamedNumber *count = map_get(&census->by_name, name);
    if (!count) {
      map_set(&census->by_name, name, count = NEW(arena, NamedNumber));
      count->name = name;
      PUSH(arena, census->counts, count);
    }
    count->number++;
    census->total++;
    for (int body = 0; body < node_body_count(node); body++)
      count_operators(census, node_body(node, body));
  }
}

static int most_frequent_first(const void *left, const void *right) {
  const NamedNumber *a = *(NamedNumber *const *)left, *b = *(NamedNumber *const *)right;
  return a->number != b->number ? (a->number < b->number) - (a->number > b->number)
                                : strcmp(a->name, b->name);
}

static void write_operators(const Model *model, Text *text, Json *json) {
  enum { LINE = 80 };
  Census census = {{text->arena}};
  count_operators(&census, model->graph);
  if (census.total)
    qsort(census.counts.items, census.counts.count, sizeof(NamedNumber *), most_frequent_first);
  size_t line_start = text->length;
  text_add(text, "\n%s at opset %d", count_of(text->arena, census.total, "node"),
           model_opset(model, DOMAIN_ONNX));
  json_integer(json, "opset", model_opset(model, DOMAIN_ONNX));
  json_begin_object(json, "operators");
  for (int i = 0; i < census.counts.count; i++) {
    const NamedNumber *count = census.counts.items[i];
    text_add(text, i ? "," : ":");
    if (text->length - line_start > LINE) line_start = text->length, text_add(text, "\n ");
    text_add(text, " %" PRId64 " %s", count->number, printable(text->arena, count->name));
    json_integer(json, count->name, count->number);
  }
  json_end_object(json);
  text_add(text, "\n");
}

Status report_inspection(Arena *arena, const Model *model, const AxesOptions *options,
                         Report *report) {
  static const char *const header[] = {"", "name", "type", "shape", "axes"};
  const Signature *signature = signature_new(arena, model);
  Text text = {arena}, data = {arena};
  Json json = {&data};
  Table table = {arena, COUNT_OF(header)};
  for (int i = 0; i < COUNT_OF(header); i++)
    table_add(&table, "%s", header[i]);
  json_begin_object(&json, NULL);
  add_ports(&table, &json, "input", signature->inputs, signature->input_count);
  add_ports(&table, &json, "output", signature->outputs, signature->output_count);
  table_write_markdown(&table, &text);
  write_agreements(signature, &text, &json);
  write_operators(model, &text, &json);
  if (options->list_shapes) {
    Subject *subject;
    TRY(subject_open(arena, model, options, &subject));
    text_add(&text, "\n");
    TRY(report_shapes(subject, true, &text, &json));
  }
  json_end_object(&json);
  text_add(&data, "\n");
  *report = (Report){VERDICT_UNKNOWN, text_string(&text), text_string(&data)};
  return OK;
}
