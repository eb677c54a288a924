// Talking to the user, and ending the program when something fails.
#pragma once

#include <stdio.h>

#include "base/json.h"
#include "base/table.h"
#include "gimbal.h"

enum { STATUS_ERROR = 1, STATUS_USAGE = 2 };

// Memory that lasts until the program ends. A long loop puts a child in its place for a while.
extern Arena *command_arena;
#define ALLOCATE(Type, count) NEW_ARRAY(command_arena, Type, count)
#define FORMAT(...) arena_format(command_arena, __VA_ARGS__)
// Text from a model, a file or the command line goes through here to reach standard output.
#define PRINTABLE(text) printable(command_arena, text)

// These write to standard output, and leave out the colours unless it has them.
bool has_color(FILE *stream);
void print_colored(const char *pattern, ...) PRINTF_LIKE(1);
void print_table(const Table *table, const char *indent);

// The result as one JSON object. A long one is flushed on the way, to keep memory small.
Json *begin_document(void);
void flush_document(Json *json);
void end_document(Json *json);

// These write to standard error, and make their own text printable.
void note(const char *pattern, ...) PRINTF_LIKE(1);
_Noreturn void fatal(const char *pattern, ...) PRINTF_LIKE(1);
_Noreturn void wrong_usage(const char *pattern, ...) PRINTF_LIKE(1);
void mute_notes(bool mute);
// A line on a terminal that the next replaces; "" removes it.
void progress(const char *text);
// The message must be printable.
void print_error(const char *message);
// Ends the program if there is an error.
void require(gimbal_error *error);
