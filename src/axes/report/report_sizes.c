#include "axes/report/report_sizes.h"

#include <inttypes.h>
#include <string.h>

#include "axes/report/findings.h"

static const char *const assumption_flags[] = {[ASSUME_LENGTH] = "--assume=length",
                                               [ASSUME_WINDOWS] = "--assume=windows",
                                               [ASSUME_INTERPOLATION] = "--assume=interpolation"};

const char *finding_remedy(const Finding *finding) {
  static const char *const offers[] = {
      [ASSUME_LENGTH] = "if it is the length, pass --assume=length",
      [ASSUME_WINDOWS] = "if that count is fixed, pass --assume=windows",
      [ASSUME_INTERPOLATION] = "to interpolate it, pass --assume=interpolation"};
  return finding->assumption ? offers[finding->assumption] : finding->remedy ? finding->remedy : "";
}

bool is_listed(const SizeCheck *check, const Finding *finding) {
  return finding->kind != FINDING_EDIT || check->repaired || check->after_repair.trials;
}

const char *column_label(Arena *arena, const Opening *opening, const int64_t *sizes) {
  Text text = {arena};
  for (int i = 0; i < opening->symbols.count; i++) {
    if (!opening->symbols.items[i].is_asked) continue;
    if (text.length) text_add(&text, ",");
    if (sizes)
      text_add(&text, "%" PRId64, sizes[i]);
    else
      text_add_printable(&text, opening->symbols.items[i].name);
  }
  return text_string(&text);
}

static void add_range(Text *text, const char *name, const SizeRange *range) {
  text_add_printable(text, name);
  if (range->equals) {
    text_add(text, " = %s", range->equals);
    return;
  }
  text_add(text, " from %" PRId64, range->least);
  if (range->most) text_add(text, " to %" PRId64, range->most);
  if (range->step > 1)
    text_add(text, " in %s of %" PRId64, range->least % range->step ? "steps" : "multiples",
             range->step);
}

// 0 for a symbol that was open already.
static int64_t baked_size(const SizeCheck *check, const SizeSymbol *symbol) {
  if (symbol->is_batch)
    return check->batch && check->batch->repaired ? check->batch->diagnosis.baked_rows : 0;
  return symbol->is_baked ? symbol->size : 0;
}

const char *sizes_headline(Arena *arena, const SizeCheck *check) {
  if (check->verdict == VERDICT_UNBATCHABLE)
    return "cannot be opened: weights are tied to the size";
  if (check->verdict == VERDICT_UNKNOWN) {
    for (int i = 0; i < check->findings.count; i++)
      if (check->findings.items[i].kind == FINDING_DOUBT)
        return "unknown: the file does not say what other sizes mean";
    return "unknown: the analysis cannot tell";
  }
  const Opening *opening = check->opening;
  Text text = {arena};
  text_add(&text, "%s", check->repaired ? verdict_name(check->verdict) : "healthy: already open");
  for (int i = 0, listed = 0; i < opening->symbols.count; i++)
    if (baked_size(check, &opening->symbols.items[i]))
      text_add(&text, "%s %s %" PRId64, listed++ ? "," : " at",
               printable(arena, opening->symbols.items[i].name),
               baked_size(check, &opening->symbols.items[i]));
  if (check->repaired) text_add(&text, "; repairable");
  for (int i = 0, listed = 0; i < opening->symbols.count; i++) {
    if (!opening->symbols.items[i].is_asked) continue;
    text_add(&text, listed++ ? ", " : " for ");
    add_range(&text, opening->symbols.items[i].name, &check->ranges[i]);
  }
  return text_string(&text);
}

const char *sizes_evidence(const SizeCheck *check) {
  static const char *const phrases[] = {
      "assumed: shapes fit, but no run of the original can vouch for other sizes",
      "checked against the original, padded and masked",
      "checked against the original on the first positions, as it is causal",
      "checked against the original on a crop, as it is local"};
  if (!check->ranges) return "";
  if (!check->repaired) return "assumed: shapes fit, and there is nothing to compare with";
  return check->after_repair.trials ? phrases[check->after_repair.witness]
                                    : "assumed: shapes fit, and nothing was run";
}

const char *sizes_fix_command(Arena *arena, const SizeCheck *check) {
  Text text = start_fix_command(arena, check->model, "open");
  const AxesOptions *options = check->options;
  for (int i = 0; i < options->free_axes.count; i++) {
    const FreeAxis *axis = &options->free_axes.items[i];
    add_shell_word(&text, arena_format(arena, "--axis=%s:%d%s%s", axis->input, axis->index,
                                       axis->name ? "=" : "", axis->name ? axis->name : ""));
  }
  for (int i = 0; i < options->sizes.count; i++)
    add_shell_word(&text, arena_format(arena, "--dim=%s=%" PRId64, options->sizes.items[i].name,
                                       options->sizes.items[i].number));
  for (unsigned bit = 1; bit < ALL_ASSUMPTIONS; bit *= 2)
    if (options->assumptions & bit) add_shell_word(&text, assumption_flags[bit]);
  return text_string(&text);
}

// ---- Text

static void write_findings(const SizeCheck *check, bool is_done, Text *text) {
  Arena *arena = text->arena;
  Table table = {arena, is_done ? 2 : 3};
  for (int i = 0; i < check->findings.count; i++) {
    const Finding *finding = &check->findings.items[i];
    if (!is_listed(check, finding) || finding->kind == FINDING_STOP) continue;
    table_add(&table, BOLD "%s" PLAIN, node_label(arena, finding->node));
    if (!is_done) table_add_text(&table, finding->why);
    table_add_text(&table, finding_remedy(finding));
  }
  for (int i = 0; check->repaired && i < check->declarations.count; i++) {
    const Misdeclaration *wrong = &check->declarations.items[i];
    table_add(&table, "%s %s", wrong->role, printable(arena, wrong->name));
    if (!is_done) table_add(&table, "is declared %s", declared_shape_format(arena, wrong->stated));
    table_add(&table, "declare %s", declared_shape_format(arena, wrong->right));
  }
  table_write(&table, "  ", text);
  for (int i = 0; i < check->findings.count; i++) {
    const Finding *stop = &check->findings.items[i];
    if (stop->kind == FINDING_STOP)
      text_add(text, "  the analysis stops%s%s: %s\n", stop->node ? " at " : "",
               stop->node ? origin_describe(arena, stop->node->origin) : "",
               printable(arena, stop->why));
  }
}

static void add_column_titles(Table *table, const Opening *opening, SizeColumns columns) {
  table_add(table, "%s", column_label(table->arena, opening, NULL));
  for (int i = 0; i < columns.count; i++)
    table_add(table, "%s", column_label(table->arena, opening, columns.items[i].sizes));
}

static void write_trials(const SizeCheck *check, Text *text) {
  const Trial *last = check->after_repair.trials ? check->after_repair.trials : check->as_is.trials;
  if (!last) return;
  Table table = {text->arena, check->columns.count + 1};
  add_column_titles(&table, check->opening, check->columns);
  table_add(&table, "as is");
  add_trials(&table, check->as_is.trials, check->columns.count);
  if (check->after_repair.trials) {
    table_add(&table, "repaired");
    add_trials(&table, last, check->columns.count);
  }
  text_add(text, "\n");
  table_write(&table, "", text);
  for (int i = 0; !check->ranges && i < check->columns.count; i++)
    if (last[i].outcome == OUTCOME_WRONG || last[i].outcome == OUTCOME_REFUSED)
      text_add(text, FAINT "at %s: %s" PLAIN "\n",
               column_label(text->arena, check->opening, check->columns.items[i].sizes),
               printable(text->arena, last[i].detail));
}

// A refusal often only means that a mask's axis was forgotten.
static void write_twins(const SizeCheck *check, Text *text) {
  const Subject *subject = check->opening->subject;
  for (int i = 0; !check->ranges && check->trace && i < subject->input_count; i++) {
    const Value *input = subject->inputs[i].value;
    if (has_live_axis(check->trace, input)) continue;
    for (int axis = 0; axis < input_rank(input); axis++) {
      const Dim *twin = live_size_baked_at(check->trace, input->declared->axes[axis].size);
      if (!twin || !dim_as_symbol(*twin)) continue;
      text_add(text, "\nanother input has the same size, and may need");
      add_shell_word(text, arena_format(text->arena, "--axis=%s:%d=%s", input->name, axis,
                                        dim_as_symbol(*twin)->name));
      text_add(text, "\n");
    }
  }
}

static const char *sizes_text(Arena *arena, const SizeCheck *check, bool is_done) {
  static const char *const colors[] = {GREEN, [VERDICT_FROZEN] = YELLOW, RED, RED, YELLOW};
  Text text = {arena};
  text_add(&text, BOLD "%s%s%s" PLAIN "\n", is_done ? GREEN : colors[check->verdict],
           is_done ? "repaired; it was " : "", sizes_headline(arena, check));
  if (check->findings.count || check->repaired) text_add(&text, "\n");
  write_findings(check, is_done, &text);
  write_trials(check, &text);
  write_twins(check, &text);
  if (check->ranges) text_add(&text, "\n%s\n", sizes_evidence(check));
  if (check->remark) text_add(&text, "\n%s\n", printable(arena, check->remark));
  if (check->repaired && !is_done) text_add(&text, "\nnext: %s\n", sizes_fix_command(arena, check));
  return text_string(&text);
}

// ---- JSON

static void json_size_trials(Json *json, const char *key, const Opening *opening,
                             SizeColumns columns, const Trial *trials) {
  if (!trials) {
    json_null(json, key);
    return;
  }
  json_begin_array(json, key);
  for (int i = 0; i < columns.count; i++) {
    json_begin_object(json, NULL);
    json_null(json, "rows");
    json_begin_object(json, "sizes");
    for (int k = 0; k < opening->symbols.count; k++)
      json_integer(json, opening->symbols.items[k].name, columns.items[i].sizes[k]);
    json_end_object(json);
    json_string(json, "outcome", outcome_name(trials[i].outcome));
    json_string(json, "detail", trials[i].detail);
    json_end_object(json);
  }
  json_end_array(json);
}

static void json_positive(Json *json, const char *key, int64_t number) {
  if (number > 0)
    json_integer(json, key, number);
  else
    json_null(json, key);
}

static void json_symbols(Json *json, const SizeCheck *check) {
  const Opening *opening = check->opening;
  json_begin_object(json, "baked");
  for (int i = 0; i < opening->symbols.count; i++)
    if (baked_size(check, &opening->symbols.items[i]))
      json_integer(json, opening->symbols.items[i].name,
                   baked_size(check, &opening->symbols.items[i]));
  json_end_object(json);
  json_begin_object(json, "valid");
  for (int i = 0; check->ranges && i < opening->symbols.count; i++) {
    if (!opening->symbols.items[i].is_asked) continue;
    json_begin_object(json, opening->symbols.items[i].name);
    json_positive(json, "min", check->ranges[i].least);
    json_positive(json, "max", check->ranges[i].most);
    json_positive(json, "step", check->ranges[i].step);
    json_string(json, "equals", check->ranges[i].equals);
    json_end_object(json);
  }
  json_end_object(json);
}

static void json_findings(Json *json, const SizeCheck *check, bool are_stops) {
  json_begin_array(json, are_stops ? "stops" : "culprits");
  for (int i = 0; i < check->findings.count; i++) {
    const Finding *finding = &check->findings.items[i];
    if (!is_listed(check, finding) || (finding->kind == FINDING_STOP) != are_stops) continue;
    json_begin_object(json, NULL);
    if (finding->node) json_node(json, finding->node);
    json_string(json, "why", finding->why);
    if (!are_stops) json_string(json, "remedy", finding_remedy(finding));
    json_end_object(json);
  }
  json_end_array(json);
}

static void json_unbatched_ports(Json *json, const Subject *subject) {
  const Graph *graph = subject->working->graph;
  for (int are_outputs = 0; are_outputs < 2; are_outputs++) {
    json_begin_array(json, are_outputs ? "outputs" : "inputs");
    for (int i = 0; i < (are_outputs ? graph->outputs.count : graph->inputs.count); i++)
      json_port(json, are_outputs ? graph->outputs.items[i].name : graph->inputs.items[i]->name,
                NO_BATCH);
    json_end_array(json);
  }
}

static const char *sizes_json(Arena *arena, const SizeCheck *check) {
  static const char *const witnesses[] = {NULL, "mask", "prefix", "crop"};
  const Witness witness = check->ranges ? check->after_repair.witness : WITNESS_NONE;
  Text text = {arena};
  Json json = {&text};
  json_begin_object(&json, NULL);
  json_string(&json, "verdict", verdict_name(check->verdict));
  json_positive(&json, "baked_rows",
                check->batch && check->batch->repaired ? check->batch->diagnosis.baked_rows : 0);
  json_symbols(&json, check);
  json_string(&json, "evidence", !check->ranges ? NULL : witness ? "probed" : "assumed");
  json_string(&json, "checked_by", witnesses[witness]);
  json_string(&json, "remark", check->remark);
  if (check->batch)
    json_ports(&json, check->batch->subject, check->batch->diagnosis.trace);
  else
    json_unbatched_ports(&json, check->opening->subject);
  json_findings(&json, check, false);
  json_declarations(&json, check->declarations.items,
                    check->repaired ? check->declarations.count : 0);
  json_findings(&json, check, true);
  json_size_trials(&json, "as_is", check->opening, check->columns, check->as_is.trials);
  json_size_trials(&json, "repaired", check->opening, check->columns, check->after_repair.trials);
  json_end_object(&json);
  text_add(&text, "\n");
  return text_string(&text);
}

Report report_size_check(Arena *arena, const SizeCheck *check, bool is_fix) {
  return (Report){check->verdict, sizes_text(arena, check, is_fix && check->repaired),
                  sizes_json(arena, check), is_fix ? NULL : sizes_page(arena, check)};
}

// ---- Probes

Status report_size_probes(Arena *arena, const Model *const *models, int count,
                          const AxesOptions *options, Report *report) {
  SizeProbes probes;
  TRY(probe_sizes(arena, models, count, options, &probes));
  Table table = {arena, probes.columns.count + 1};
  Text text = {arena}, details = {arena}, data = {arena};
  Json json = {&data};
  add_column_titles(&table, probes.opening, probes.columns);
  json_begin_object(&json, NULL);
  json_begin_array(&json, "models");
  for (int index = 0; index < count; index++) {
    const char *label = model_label(arena, models[index]);
    const Trial *trials = probes.results[index].trials;
    table_add(&table, "%s", label);
    add_trials(&table, trials, probes.columns.count);
    for (int i = 0; i < probes.columns.count; i++)
      if (trials[i].outcome == OUTCOME_REFUSED || trials[i].outcome == OUTCOME_WRONG)
        text_add(&details, "%s, at %s: %s\n", label,
                 column_label(arena, probes.opening, probes.columns.items[i].sizes),
                 printable(arena, trials[i].detail));
    json_begin_object(&json, NULL);
    json_string(&json, "model", models[index]->path);
    json_size_trials(&json, "trials", probes.opening, probes.columns, trials);
    json_end_object(&json);
  }
  json_end_array(&json);
  json_end_object(&json);
  text_add(&data, "\n");
  table_write(&table, "", &text);
  if (details.length) text_add(&text, "\n%s", text_string(&details));
  *report = (Report){VERDICT_UNKNOWN, text_string(&text), text_string(&data)};
  return OK;
}
