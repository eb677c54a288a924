#include "axes/report/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

// One long cell does not push a whole column aside.
enum { WIDEST_COLUMN = 64 };

static const char *skip_color(const char *text) {
  while (*text == '\033')
    text = strchr(text, 'm') + 1;
  return text;
}

const char *without_colors(Arena *arena, const char *colored) {
  char *plain = arena_string(arena, colored), *end = plain;
  for (const char *at = skip_color(colored); *at; at = skip_color(at + 1))
    *end++ = *at;
  *end = 0;
  return plain;
}

// In characters, which is near enough.
static int cell_width(const char *cell) {
  int width = 0;
  for (const char *at = skip_color(cell); *at; at = skip_color(at + 1))
    width += (*at & 0xC0) != 0x80;
  return width;
}

void table_add(Table *table, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(NULL, 0, format, arguments);
  va_end(arguments);
  char *cell = NEW_ARRAY(table->arena, char, length + 1);
  va_start(arguments, format);
  (void)vsnprintf(cell, length + 1, format, arguments);
  va_end(arguments);
  PUSH(table->arena, table->cells, cell);
}

static const int *column_widths(const Table *table) {
  int *widths = NEW_ARRAY(table->arena, int, table->columns);
  for (int i = 0; i < table->cells.count; i++) {
    int width = cell_width(table->cells.items[i]), *widest = &widths[i % table->columns];
    if (width <= WIDEST_COLUMN) *widest = max_i64(*widest, width);
  }
  return widths;
}

void table_write(const Table *table, const char *indent, Text *text) {
  const int *widths = column_widths(table);
  for (int start = 0; start < table->cells.count; start += table->columns) {
    int padding = 0;
    text_add(text, "%s", indent);
    for (int column = 0; column < table->columns; column++) {
      const char *cell = table->cells.items[start + column];
      if (*cell) text_add(text, "%*s%s", padding, "", cell), padding = 0;
      padding += max_i64(widths[column] - cell_width(cell), 0) + 2;
    }
    text_add(text, "\n");
  }
}

static const char *escape_markdown(Arena *arena, const char *cell) {
  Text text = {arena};
  for (; *cell; cell++)
    text_add(&text, "%s%c", strchr("|<`", *cell) ? "\\" : "", *cell);
  return text_string(&text);
}

void table_write_markdown(const Table *table, Text *text) {
  Table escaped = {table->arena, table->columns};
  for (int i = 0; i < table->cells.count; i++)
    PUSH(table->arena, escaped.cells, escape_markdown(table->arena, table->cells.items[i]));
  const int *widths = column_widths(&escaped);
  for (int i = 0; i < escaped.cells.count; i++) {
    const char *cell = escaped.cells.items[i];
    int column = i % table->columns;
    text_add(text, "| %s%*s ", cell, (int)max_i64(widths[column] - cell_width(cell), 0), "");
    if (column == table->columns - 1) text_add(text, "|\n");
    if (i != table->columns - 1) continue;
    for (column = 0; column < table->columns; column++)
      for (int at = -1; at < widths[column] + 2; at++)
        text_add(text, at < 0 ? "|" : "-");
    text_add(text, "|\n");
  }
}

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
