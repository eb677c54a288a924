#include <inttypes.h>
#include <string.h>

#include "axes/report/findings.h"

enum { LISTED_VALUE_INFOS = 3 };

static void write_inputs(const Subject *subject, Text *text) {
  Arena *arena = text->arena;
  Table table = {arena, 3};
  for (int i = 0; i < subject->input_count; i++) {
    const Value *input = subject->inputs[i].value;
    table_add(&table, "input");
    table_add(&table, "%s %s", printable(arena, input->name),
              declared_shape_format(arena, input->declared));
    table_add(&table, "%s", describe_batch_input(arena, &subject->inputs[i]));
  }
  table_write(&table, "", text);
}

// With only two columns, what was declared is left out.
static void add_declarations(const Diagnosis *diagnosis, Table *table) {
  Arena *arena = table->arena;
  int value_infos = 0;
  for (int i = 0; i < diagnosis->declarations.count; i++) {
    const Misdeclaration *wrong = &diagnosis->declarations.items[i];
    if (!strcmp(wrong->role, "value_info") && ++value_infos > LISTED_VALUE_INFOS) continue;
    bool is_sequence = wrong->stated->kind == KIND_SEQUENCE;
    table_add(table, "%s %s", wrong->role, printable(arena, wrong->name));
    if (table->columns > 2)
      table_add(table, "is declared %s",
                declared_shape_format(arena, is_sequence ? wrong->stated->element : wrong->stated));
    table_add(table, "declare %s",
              declared_shape_format(arena, is_sequence ? wrong->right->element : wrong->right));
  }
  if (value_infos <= LISTED_VALUE_INFOS) return;
  table_add(table, "%d more in value_info", value_infos - LISTED_VALUE_INFOS);
  table_add(table, "likewise");
  if (table->columns > 2) table_add(table, "%s", "");
}

static void write_findings(const Check *check, CulpritList culprits, Text *text) {
  Arena *arena = text->arena;
  const Trace *trace = check->diagnosis.trace;
  Table table = {arena, 3};
  for (int i = 0; i < culprits.count; i++) {
    table_add(&table, BOLD "%s" PLAIN, node_label(arena, culprits.items[i].node));
    table_add(&table, "%s", culprits.items[i].why);
    table_add(&table, "%s", trace_mixes_rows(trace) ? "" : culprits.items[i].remedy);
  }
  if (!trace_mixes_rows(trace)) add_declarations(&check->diagnosis, &table);
  table_write(&table, "  ", text);
  if (culprits.count > 1)
    text_add(text, "%s; the batch axis dies at the first, %s\n",
             count_of(arena, culprits.count, "culprit"), node_label(arena, culprits.items[0].node));
  for (int i = 0; i < trace->obstacles.count; i++) {
    const Obstacle *obstacle = &trace->obstacles.items[i];
    if (obstacle->mixes_rows) continue;
    text_add(text, "  the analysis stops%s%s: %s\n", obstacle->node ? " at " : "",
             obstacle->node ? origin_describe(arena, obstacle->node->origin) : "", obstacle->why);
  }
}

// The first fault of a row of trials, which is usually the story of them all.
static void write_first_fault(const Check *check, const char *label, const Trial *trials,
                              Text *text) {
  for (int i = 0; trials && i < check->rows.count; i++) {
    if (trials[i].outcome != OUTCOME_WRONG && trials[i].outcome != OUTCOME_REFUSED) continue;
    text_add(text, FAINT "%s, %s: %s" PLAIN "\n", label,
             count_of(text->arena, check->rows.items[i], "row"), trials[i].detail);
    return;
  }
}

static void write_trials(const Check *check, Text *text) {
  const char *evidence = evidence_phrase(check->evidence);
  if (!check->as_is) {
    if (*evidence) text_add(text, "\n%s%s\n", evidence, check->repaired ? " after the repair" : "");
    return;
  }
  Table table = {text->arena, check->rows.count + 2};
  table_add(&table, "rows");
  for (int i = 0; i < check->rows.count; i++)
    table_add(&table, "%" PRId64, check->rows.items[i]);
  table_add(&table, "%s", "");
  table_add(&table, "as is");
  add_trials(&table, check->as_is, check->rows.count);
  table_add(&table, "%s", check->after_repair ? "" : evidence);
  if (check->after_repair) {
    table_add(&table, "repaired");
    add_trials(&table, check->after_repair, check->rows.count);
    table_add(&table, "%s", evidence);
  }
  text_add(text, "\n");
  table_write(&table, "", text);
  if (check->verdict != VERDICT_FROZEN) write_first_fault(check, "as is", check->as_is, text);
  write_first_fault(check, "repaired", check->after_repair, text);
}

// What was done, once it has been verified.
static const char *fix_text(Arena *arena, const Check *check, CulpritList culprits) {
  Text text = {arena};
  int64_t baked = check->diagnosis.baked_rows;
  text_add(&text, BOLD GREEN "repaired" PLAIN "; it was %s", verdict_name(check->verdict));
  if (baked) text_add(&text, " at %s", count_of(arena, baked, "row"));
  text_add(&text, "\n");
  Table table = {arena, 2};
  for (int i = 0; i < culprits.count; i++) {
    table_add(&table, "%s", node_label(arena, culprits.items[i].node));
    table_add(&table, "%s", culprits.items[i].remedy);
  }
  add_declarations(&check->diagnosis, &table);
  table_write(&table, "  ", &text);
  bool is_compared = true;
  for (int i = 0; i < check->rows.count; i++)
    is_compared &= check->after_repair[i].outcome == OUTCOME_RIGHT;
  text_add(&text, is_compared ? "verified against the original at"
                              : "its outputs cannot be compared, but it runs at");
  for (int i = 0; i < check->rows.count; i++)
    text_add(&text, "%s %" PRId64,
             i == 0                      ? ""
             : i + 1 < check->rows.count ? ","
                                         : " and",
             check->rows.items[i]);
  text_add(&text, " rows; %s\n", evidence_phrase(check->evidence));
  return text_string(&text);
}

static const char *check_text(Arena *arena, const Check *check, CulpritList culprits) {
  static const char *const colors[] = {GREEN, [VERDICT_FROZEN] = YELLOW, RED, RED, YELLOW};
  Text text = {arena};
  text_add(&text, BOLD "%s%s" PLAIN "\n\n", colors[check->verdict], check_headline(arena, check));
  write_inputs(check->subject, &text);
  write_findings(check, culprits, &text);
  write_trials(check, &text);
  if (check->remark) text_add(&text, "\n%s\n", printable(arena, check->remark));
  if (check->repaired) text_add(&text, "\nnext: %s\n", fix_command(arena, check->subject));
  return text_string(&text);
}

void json_node(Json *json, const Node *node) {
  const NodeOrigin *outermost = outermost_origin(node);
  json_string(json, "node", outermost->name);
  json_string(json, "op", node->origin->op_type);
  json_string(json, "output", outermost->output);
  json_string(json, "inside", outermost == node->origin ? NULL : node->origin->name);
}

void json_port(Json *json, const char *name, int batch_axis) {
  json_begin_object(json, NULL);
  json_string(json, "name", name);
  if (batch_axis < 0)
    json_null(json, "batch_axis");
  else
    json_integer(json, "batch_axis", batch_axis);
  json_end_object(json);
}

void json_ports(Json *json, const Subject *subject, const Trace *trace) {
  json_begin_array(json, "inputs");
  for (int i = 0; i < subject->input_count; i++)
    json_port(json, subject->inputs[i].value->name, subject->inputs[i].axis);
  json_end_array(json);
  const Graph *graph = subject->working->graph;
  json_begin_array(json, "outputs");
  for (int i = 0; i < graph->outputs.count; i++) {
    const Flow flow = trace->flows[graph->outputs.items[i].value->id];
    json_port(json, graph->outputs.items[i].name,
              flow.kind == FLOW_ROWS && flow_is_plain(flow) ? flow.axis : NO_BATCH);
  }
  json_end_array(json);
}

void json_declarations(Json *json, const Misdeclaration *list, int count) {
  Arena *arena = json->text->arena;
  json_begin_array(json, "declarations");
  for (int i = 0; i < count; i++) {
    const Misdeclaration *wrong = &list[i];
    json_begin_object(json, NULL);
    json_string(json, "name", wrong->name);
    json_string(json, "role", wrong->role);
    json_string(json, "declared", declared_shape_format(arena, wrong->stated));
    json_string(json, "should_be", declared_shape_format(arena, wrong->right));
    json_end_object(json);
  }
  json_end_array(json);
}

static void json_findings(Json *json, const Check *check, CulpritList culprits) {
  json_begin_array(json, "culprits");
  for (int i = 0; i < culprits.count; i++) {
    json_begin_object(json, NULL);
    json_node(json, culprits.items[i].node);
    json_string(json, "why", culprits.items[i].why);
    json_string(json, "remedy", culprits.items[i].remedy);
    json_end_object(json);
  }
  json_end_array(json);
  json_declarations(json, check->diagnosis.declarations.items, check->diagnosis.declarations.count);
  json_begin_array(json, "stops");
  for (int i = 0; i < check->diagnosis.trace->obstacles.count; i++) {
    const Obstacle *obstacle = &check->diagnosis.trace->obstacles.items[i];
    if (obstacle->mixes_rows) continue;
    json_begin_object(json, NULL);
    if (obstacle->node) json_node(json, obstacle->node);
    json_string(json, "why", obstacle->why);
    json_end_object(json);
  }
  json_end_array(json);
}

static const char *check_json(Arena *arena, const Check *check, CulpritList culprits) {
  static const char *const evidence[] = {NULL, "probed", "sampled", "proved"};
  Text text = {arena};
  Json json = {&text};
  json_begin_object(&json, NULL);
  json_string(&json, "verdict", verdict_name(check->verdict));
  if (check->diagnosis.baked_rows && check->verdict != VERDICT_HEALTHY)
    json_integer(&json, "baked_rows", check->diagnosis.baked_rows);
  else
    json_null(&json, "baked_rows");
  json_string(&json, "evidence", evidence[check->evidence]);
  json_string(&json, "remark", check->remark);
  json_ports(&json, check->subject, check->diagnosis.trace);
  json_findings(&json, check, culprits);
  json_trials(&json, "as_is", check->as_is, check->rows);
  json_trials(&json, "repaired", check->after_repair, check->rows);
  json_end_object(&json);
  text_add(&text, "\n");
  return text_string(&text);
}

Report report_check(Arena *arena, const Check *check, bool is_fix) {
  CulpritList culprits = find_culprits(arena, check);
  return (Report){check->verdict,
                  (is_fix && check->repaired ? fix_text : check_text)(arena, check, culprits),
                  check_json(arena, check, culprits), is_fix ? NULL : check_page(arena, check)};
}
