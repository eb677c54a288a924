#include "ops/elementwise/number_text.h"

#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_NUMBER = 40 };

static void free_locale(void *locale) { freelocale(locale); }

// The host may have chosen a locale with a decimal comma.
static locale_t standard_locale(Arena *arena) {
  locale_t locale = newlocale(LC_ALL_MASK, "C", NULL);
  if (!locale) unwind_out_of_memory(sizeof locale);
  arena_defer(arena, free_locale, locale);
  return locale;
}

static void format_real(char *text, double value, bool is_double) {
  if (!isfinite(value)) {
    snprintf(text, LONGEST_NUMBER, "%s", isnan(value) ? "NaN" : value < 0 ? "-INF" : "INF");
    return;
  }
  // Trailing zeros are dropped, so fewer digits than these need no trying.
  for (int digits = is_double ? 15 : 6; digits <= 17; digits++) {
    snprintf(text, LONGEST_NUMBER, "%.*g", digits, value);
    if ((is_double ? strtod(text, NULL) : strtof(text, NULL)) == value) return;
  }
}

void numbers_to_text(Arena *arena, const Tensor *numbers, Tensor *strings) {
  locale_t locale = standard_locale(arena);
  for (int64_t i = 0; i < numbers->count; i++) {
    char text[LONGEST_NUMBER];
    if (type_in(numbers->type, TYPES_FLOAT | TYPES_SMALL_FLOAT)) {
      locale_t previous = uselocale(locale);
      format_real(text, tensor_real_at(numbers, i), numbers->type == TYPE_F64);
      uselocale(previous);
    } else if (numbers->type == TYPE_U64) {
      snprintf(text, sizeof text, "%" PRIu64, (uint64_t)tensor_integer_at(numbers, i));
    } else {
      snprintf(text, sizeof text, "%" PRId64, tensor_integer_at(numbers, i));
    }
    ((String *)strings->data)[i] = (String){arena_string(arena, text), strlen(text)};
  }
}

static bool read_whole(const String *string, const char *end) {
  if (end == string->bytes) return false;
  while (isspace((unsigned char)*end))
    end++;
  return end == string->bytes + string->size;
}

static bool read_number(const String *string, locale_t locale, Tensor *numbers, int64_t index,
                        Rounding rounding) {
  if (string->size == 0) return false;
  char *end;
  ElementType type = numbers->type;
  if (type_in(type, TYPES_INTEGER)) {
    errno = 0;
    uint64_t integer = type == TYPE_U64 ? strtoull(string->bytes, &end, 10)
                                        : (uint64_t)strtoll(string->bytes, &end, 10);
    if (errno == 0 && read_whole(string, end)) {
      convert_elements(TYPE_U64, &integer, 0, type, numbers->data, index, 1);
      return true;
    }
  }
  double real = type == TYPE_F32 ? strtof_l(string->bytes, &end, locale)
                                 : strtod_l(string->bytes, &end, locale);
  convert_rounding(TYPE_F64, &real, 0, type, numbers->data, index, 1, rounding);
  return read_whole(string, end);
}

Status numbers_from_text(Arena *scratch, const Tensor *strings, Tensor *numbers,
                         Rounding rounding) {
  locale_t locale = standard_locale(scratch);
  for (int64_t i = 0; i < strings->count; i++) {
    const String *string = (const String *)strings->data + i;
    if (!read_number(string, locale, numbers, i, rounding))
      return fail(INVALID_ARGUMENT, "element %" PRId64 " is \"%.80s\", which is not a number", i,
                  printable(scratch, string->size ? string->bytes : ""));
  }
  return OK;
}
