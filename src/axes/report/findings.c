#include "axes/report/findings.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

// `places` has each node's position in the list, from 1.
static void add_culprit(Arena *arena, CulpritList *list, int *places, Culprit culprit) {
  int *place = &places[culprit.node->id];
  if (!*place) {
    PUSH(arena, *list, culprit);
    *place = list->count;
    return;
  }
  Culprit *known = &list->items[*place - 1];
  if (strstr(known->why, culprit.why)) return;
  known->why = arena_format(arena, "%s; %s", known->why, culprit.why);
  if (!strstr(known->remedy, culprit.remedy))
    known->remedy = arena_format(arena, "%s; %s", known->remedy, culprit.remedy);
}

CulpritList find_culprits(Arena *arena, const Check *check) {
  const Trace *trace = check->diagnosis.trace;
  int *places = NEW_ARRAY(arena, int, check->subject->working->node_limit);
  CulpritList list = {0};
  for (int i = 0; i < trace->obstacles.count; i++) {
    const Obstacle *obstacle = &trace->obstacles.items[i];
    if (obstacle->mixes_rows)
      add_culprit(
          arena, &list, places,
          (Culprit){obstacle->node, obstacle->why, "change the model, or run it as it was made"});
  }
  bool lists_edits = !trace_mixes_rows(trace) && check->verdict != VERDICT_HEALTHY;
  for (int i = 0; lists_edits && i < trace->edits.count; i++) {
    const Edit *edit = &trace->edits.items[i];
    add_culprit(arena, &list, places, (Culprit){edit->culprit, edit->why, edit->remedy});
  }
  return list;
}

const char *verdict_name(Verdict verdict) {
  static const char *const names[] = {"healthy", [VERDICT_FROZEN] = "frozen", "silent",
                                      "unbatchable", "unknown"};
  return names[verdict];
}

const char *check_headline(Arena *arena, const Check *check) {
  int64_t baked = check->diagnosis.baked_rows;
  const char *rows = count_of(arena, baked, "row");
  switch (check->verdict) {
  case VERDICT_HEALTHY:
    return check->evidence == EVIDENCE_PROBED
               ? "healthy: each row count that was probed gives each row its own answer"
               : "healthy: every row count gives each row its own answer";
  case VERDICT_FROZEN:
    return baked ? arena_format(arena, "frozen at %s; repairable", rows)
                 : "frozen: some row counts are shut out; repairable";
  case VERDICT_SILENT:
    if (check->diagnosis.shares_scales)
      return "silent: rows share the scales of dynamic quantization, and so affect each other; "
             "repairable";
    return baked ? arena_format(arena,
                                "silent: made for %s, it takes other counts and gives wrong "
                                "answers; repairable",
                                rows)
                 : "silent: it takes some row counts and gives wrong answers; repairable";
  case VERDICT_UNBATCHABLE:
    return check->diagnosis.needs_consent
               ? "unbatchable: as it is written, rows depend on each other"
               : "unbatchable: rows depend on each other, and no edit of shapes helps";
  default:
    return check->diagnosis.needs_consent ? "unknown: nothing says that the open axis is a batch"
                                          : "unknown: the analysis cannot tell";
  }
}

const char *evidence_phrase(Evidence evidence) {
  static const char *const phrases[] = {"", "only probed, not proved",
                                        "rows independent at sample sizes, not proved for all",
                                        "rows proved independent"};
  return phrases[evidence];
}

const char *describe_batch_input(Arena *arena, const BatchInput *input) {
  Text text = {arena};
  if (input->axis == NO_BATCH)
    text_add(&text, "no batch");
  else
    text_add(&text, "batch is axis %d", input->axis);
  if (input->reason) text_add(&text, " (%s)", input->reason);
  if (input->axis != NO_BATCH && input_rank(input->value) > 0) {
    int64_t size = input->value->declared->axes[input->axis].size;
    if (size >= 0) text_add(&text, ", fixed at %" PRId64, size);
  }
  return text_string(&text);
}

void add_shell_word(Text *text, const char *word) {
  word = printable(text->arena, word);
  bool is_plain = *word;
  for (const char *at = word; *at; at++)
    is_plain &= isalnum((unsigned char)*at) || strchr("_-./=+,:@", *at);
  text_add(text, is_plain ? " " : " '");
  for (const char *at = word; *at; at++)
    text_add(text, "%s%c", *at == '\'' ? "'\\'" : "", *at);
  if (!is_plain) text_add(text, "'");
}

Text start_fix_command(Arena *arena, const Model *model, const char *suffix) {
  const char *path = model->path ? model->path : "MODEL.onnx";
  size_t stem = strlen(path);
  if (stem > 5 && !strcmp(path + stem - 5, ".onnx")) stem -= 5;
  Text text = {arena};
  text_add(&text, "gimbal fix");
  add_shell_word(&text, path);
  text_add(&text, " -o");
  add_shell_word(&text, arena_format(arena, "%.*s.%s.onnx", (int)stem, path, suffix));
  return text;
}

const char *fix_command(Arena *arena, const Subject *subject) {
  Text text = start_fix_command(arena, subject->model, "batch");
  for (int i = 0; i < subject->options->batch_axes.count; i++) {
    const NamedNumber *told = &subject->options->batch_axes.items[i];
    const char *axis =
        told->number == NO_BATCH ? "none" : arena_format(arena, "%" PRId64, told->number);
    add_shell_word(&text, arena_format(arena, "--batch-axis=%s=%s", told->name, axis));
  }
  for (int i = 0; i < subject->options->sizes.count; i++) {
    const NamedNumber *size = &subject->options->sizes.items[i];
    add_shell_word(&text, arena_format(arena, "--dim=%s=%" PRId64, size->name, size->number));
  }
  return text_string(&text);
}

const char *consent_advice(const Subject *subject) {
  Text text = {subject->arena};
  text_add(&text, "it takes other row counts, and may mean what it does with them; if the axis is "
                  "a batch, a repair that changes those answers needs");
  for (int i = 0; i < subject->input_count; i++) {
    const BatchInput *input = &subject->inputs[i];
    if (is_guessed_batch(subject, input))
      add_shell_word(&text, arena_format(subject->arena, "--batch-axis=%s=%d", input->value->name,
                                         input->axis));
  }
  return text_string(&text);
}

const char *state_advice(const Subject *subject, const Value *input) {
  Text text = {subject->arena};
  text_add(&text,
           "an output is declared like input \"%s\", which may be a state that all rows would "
           "share; say where its batch is, or that it has none:",
           printable(subject->arena, input->name));
  add_shell_word(&text, arena_format(subject->arena, "--batch-axis=%s=AXIS", input->name));
  return text_string(&text);
}

const char *sharing_remark(const Check *check) {
  double deviation = 0;
  for (int i = 0; i < check->rows.count; i++)
    if (check->as_is[i].deviation > deviation) deviation = check->as_is[i].deviation;
  return arena_format(
      check->subject->arena,
      "on made-up inputs, other rows change a row's results by up to %.3g%% of their mean "
      "magnitude; the repair gives each row what it gets alone, but runs slower",
      100 * deviation);
}

const char *harm_remark(const Check *check) {
  Arena *arena = check->subject->arena;
  const Obstacle *harm = &check->diagnosis.others.harm;
  return arena_format(arena, "whatever its name, the axis is not a batch for %s: %s",
                      node_label(arena, harm->node), harm->why);
}
