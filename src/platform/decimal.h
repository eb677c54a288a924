// Real numbers as text with a decimal point, although the host's locale may have a comma.
#pragma once

#include "base/arena.h"

typedef struct PlainLocale PlainLocale;
// It lasts until the arena goes.
PlainLocale *plain_locale(Arena *arena);

// As "%.*g".
void decimal_write(PlainLocale *locale, char *text, size_t room, int digits, double value);
// As strtod, or as strtof unless it `is_double`.
double decimal_read(PlainLocale *locale, const char *text, char **end, bool is_double);
