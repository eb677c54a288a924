#include "base/table.h"

#include <stdio.h>
#include <string.h>

#include "base/integers.h"
#include "platform/terminal.h"

enum { WIDEST_PROSE = 64, GAP = 2, BAR_WIDTH = 24 };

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

// In columns of a terminal. A character that the locale does not know takes one.
static int cell_width(const char *cell) {
  int width = 0, length;
  for (const char *at = skip_color(cell); *at; at = skip_color(at + length)) {
    const int columns = terminal_columns(utf8_decode(at, strnlen(at, 4), &length));
    width += columns < 0 ? 1 : columns;
  }
  return width;
}

Table table_aligned(Arena *arena, const char *alignment) {
  return (Table){arena, (int)strlen(alignment), alignment};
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

void table_add_text(Table *table, const char *text) {
  PUSH(table->arena, table->cells, printable(table->arena, text));
}

void table_add_bar(Table *table, double share) {
  static const char *const eighths[] = {"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"};
  const int length = share > 0 ? (int)((share < 1 ? share : 1) * BAR_WIDTH * 8 + 0.5) : 0;
  Text blocks = {table->arena};
  for (int block = 0; block < length / 8; block++)
    text_add(&blocks, "█");
  if (length)
    table_add(table, CYAN "%s%s" PLAIN, text_string(&blocks), eighths[length % 8]);
  else
    table_add_text(table, "");
}

void table_add_titles(Table *table, const char *titles) {
  for (char *rest = arena_string(table->arena, titles); rest;) {
    const char *title = strsep(&rest, "|");
    table_add(table, *title ? FAINT "%s" PLAIN : "%s", title);
  }
}

static const int *column_widths(const Table *table) {
  int *widths = NEW_ARRAY(table->arena, int, table->columns);
  for (int i = 0; i < table->cells.count; i++) {
    int width = cell_width(table->cells.items[i]), *widest = &widths[i % table->columns];
    if (table->alignment || width <= WIDEST_PROSE) *widest = max_i64(*widest, width);
  }
  return widths;
}

void table_write(const Table *table, const char *indent, Text *text) {
  const int *widths = column_widths(table);
  for (int start = 0; start < table->cells.count; start += table->columns) {
    text_add(text, "%s", indent);
    // Spaces wait for text to follow them, so that no line ends in any.
    int spaces = 0;
    for (int column = 0; column < table->columns; column++) {
      const char *cell = table->cells.items[start + column];
      if (!widths[column] && !*cell) continue;
      const int padding = max_i64(widths[column] - cell_width(cell), 0);
      const bool is_right = table->alignment && table->alignment[column] == 'r';
      if (is_right) spaces += padding;
      if (*cell) text_add(text, "%*s%s", spaces, "", cell), spaces = 0;
      spaces += GAP + (is_right ? 0 : padding);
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
