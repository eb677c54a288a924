#include "console.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "platform/terminal.h"

Arena *command_arena;

static char *format_list(const char *pattern, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  size_t size = (size_t)vsnprintf(NULL, 0, pattern, arguments) + 1;
  char *text = ALLOCATE(char, size);
  vsnprintf(text, size, pattern, again);
  va_end(again);
  return text;
}

// Declares `text` in a variadic function whose last named parameter is `pattern`.
#define FORMAT_ARGUMENTS(text)                                                                     \
  va_list arguments;                                                                               \
  va_start(arguments, pattern);                                                                    \
  char *(text) = format_list(pattern, arguments);                                                  \
  va_end(arguments)

static bool is_terminal(FILE *stream) {
  const char *terminal = getenv("TERM");
  return terminal_shows(stream) && !(terminal && !strcmp(terminal, "dumb"));
}

bool has_color(FILE *stream) {
  const char *refusal = getenv("NO_COLOR");
  return is_terminal(stream) && !(refusal && *refusal);
}

void print_colored(const char *pattern, ...) {
  FORMAT_ARGUMENTS(text);
  fputs(has_color(stdout) ? text : without_colors(command_arena, text), stdout);
}

void print_table(const Table *table, const char *indent) {
  Text text = {command_arena};
  table_write(table, indent, &text);
  print_colored("%s", text_string(&text));
}

Json *begin_document(void) {
  Json *json = ALLOCATE(Json, 1);
  json->text = ALLOCATE(Text, 1);
  json->text->arena = command_arena;
  json_begin_object(json, NULL);
  return json;
}

void flush_document(Json *json) {
  fwrite(json->text->bytes, 1, json->text->length, stdout);
  json->text->length = 0;
}

void end_document(Json *json) {
  json_end_object(json);
  flush_document(json);
  putchar('\n');
}

void progress(const char *text) {
  fflush(stdout);
  // Removing the line allocates nothing, since it also precedes the error for lack of memory.
  if (is_terminal(stderr)) fprintf(stderr, "\r\033[K%.70s", *text ? PRINTABLE(text) : "");
}

static bool notes_are_muted;

void mute_notes(bool mute) { notes_are_muted = mute; }

void note(const char *pattern, ...) {
  if (notes_are_muted) return;
  FORMAT_ARGUMENTS(text);
  progress("");
  fprintf(stderr, "note: %s\n", PRINTABLE(text));
}

void print_error(const char *message) {
  progress("");
  fprintf(stderr, has_color(stderr) ? "\033[1;31merror:\033[0m %s\n" : "error: %s\n", message);
}

void fatal(const char *pattern, ...) {
  FORMAT_ARGUMENTS(text);
  print_error(PRINTABLE(text));
  exit(STATUS_ERROR);
}

void wrong_usage(const char *pattern, ...) {
  FORMAT_ARGUMENTS(text);
  print_error(PRINTABLE(text));
  exit(STATUS_USAGE);
}

void require(gimbal_error *error) {
  if (!error) return;
  print_error(gimbal_error_message(error));
  gimbal_error_free(error);
  exit(STATUS_ERROR);
}
