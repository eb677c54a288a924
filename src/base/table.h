// Text for a terminal: colours, and columns that line up.
#pragma once

#include "base/text.h"

#define BOLD "\033[1m"
#define FAINT "\033[2m"
#define RED "\033[31m"
#define GREEN "\033[32m"
#define YELLOW "\033[33m"
#define CYAN "\033[36m"
#define PLAIN "\033[0m"
const char *without_colors(Arena *arena, const char *colored);

// Start with `Table table = {arena, columns};`.
typedef struct {
  Arena *arena;
  int columns;
  // An 'l' or an 'r' for each column, and then every row lines up. With NULL, all cells are prose:
  // on the left, where a very long one overflows rather than push its column aside.
  const char *alignment;
  LIST(const char *) cells;
} Table;

Table table_aligned(Arena *arena, const char *alignment);

// Fills the next cell, row by row. Names must have been made printable.
void table_add(Table *table, const char *format, ...) PRINTF_LIKE(2);
// The same for any text, which is made printable.
void table_add_text(Table *table, const char *text);
// A bar for a share between 0 and 1.
void table_add_bar(Table *table, double share);
// A row of titles, which are separated by '|'.
void table_add_titles(Table *table, const char *titles);

void table_write(const Table *table, const char *indent, Text *text);
// With bars, and a rule under the first row.
void table_write_markdown(const Table *table, Text *text);
