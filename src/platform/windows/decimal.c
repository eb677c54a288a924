#include "platform/decimal.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

// Older headers of MinGW lack it.
_CRTIMP float _strtof_l(const char *text, char **end, _locale_t locale); // NOLINT

static void free_locale(void *locale) { _free_locale(locale); }

PlainLocale *plain_locale(Arena *arena) {
  _locale_t locale = _create_locale(LC_ALL, "C");
  if (!locale) unwind_out_of_memory(sizeof locale);
  arena_defer(arena, free_locale, locale);
  return (PlainLocale *)locale;
}

void decimal_write(PlainLocale *locale, char *text, size_t room, int digits, double value) {
  _snprintf_s_l(text, room, _TRUNCATE, "%.*g", (_locale_t)locale, digits, value);
}

double decimal_read(PlainLocale *locale, const char *text, char **end, bool is_double) {
  return is_double ? _strtod_l(text, end, (_locale_t)locale)
                   : _strtof_l(text, end, (_locale_t)locale);
}
