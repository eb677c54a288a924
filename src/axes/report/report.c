#include "axes/report/report.h"

#include <inttypes.h>

void add_trials(Table *table, const Trial *trials, int count) {
  static const char *const colors[] = {GREEN, YELLOW, RED, FAINT};
  for (int i = 0; i < count; i++)
    table_add(table, "%s%s" PLAIN, colors[trials[i].outcome], outcome_name(trials[i].outcome));
}

void json_trials(Json *json, const char *key, const Trial *trials, RowList rows) {
  if (!trials) {
    json_null(json, key);
    return;
  }
  json_begin_array(json, key);
  for (int i = 0; i < rows.count; i++) {
    json_begin_object(json, NULL);
    json_integer(json, "rows", rows.items[i]);
    json_string(json, "outcome", outcome_name(trials[i].outcome));
    json_string(json, "detail", trials[i].detail);
    json_end_object(json);
  }
  json_end_array(json);
}

const NodeOrigin *outermost_origin(const Node *node) {
  const NodeOrigin *origin = node->origin;
  while (origin->caller)
    origin = origin->caller;
  return origin;
}

const char *node_label(Arena *arena, const Node *node) {
  const char *label = NULL;
  for (const NodeOrigin *origin = node->origin; origin; origin = origin->caller) {
    const char *own = *origin->name ? origin->name
                                    : arena_format(arena, "%s making %s", origin->op_type,
                                                   origin->output ? origin->output : "nothing");
    label = label ? arena_format(arena, "%s > %s", own, label) : own;
  }
  return printable(arena, label);
}

const char *count_of(Arena *arena, int64_t count, const char *noun) {
  return arena_format(arena, "%" PRId64 " %s%s", count, noun, count == 1 ? "" : "s");
}

const char *model_label(Arena *arena, const Model *model) {
  return model->path ? printable(arena, model->path) : "model";
}
