// The command's arguments, and its standard streams.
#pragma once

#include <stdio.h>

#include "base/arena.h"

// Call this first, with the arguments of `main`. From then on they and the streams are UTF-8.
void terminal_start(Arena *arena, int *count, char ***words);
// Whether the stream goes to a terminal that takes ANSI's escape sequences.
bool terminal_shows(FILE *stream);
// The columns that a character takes, or -1 if that is not known.
int terminal_columns(int32_t code);
