#include "platform/decimal.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

static void free_locale(void *locale) { freelocale(locale); }

PlainLocale *plain_locale(Arena *arena) {
  locale_t locale = newlocale(LC_ALL_MASK, "C", NULL);
  if (!locale) unwind_out_of_memory(sizeof locale);
  arena_defer(arena, free_locale, locale);
  return (PlainLocale *)locale;
}

void decimal_write(PlainLocale *locale, char *text, size_t room, int digits, double value) {
  locale_t previous = uselocale((locale_t)locale);
  snprintf(text, room, "%.*g", digits, value);
  uselocale(previous);
}

double decimal_read(PlainLocale *locale, const char *text, char **end, bool is_double) {
  return is_double ? strtod_l(text, end, (locale_t)locale) : strtof_l(text, end, (locale_t)locale);
}
