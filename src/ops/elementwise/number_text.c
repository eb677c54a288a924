#include "ops/elementwise/number_text.h"

#include "base/text.h"
#include "platform/decimal.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_NUMBER = 40 };

static void format_real(PlainLocale *locale, char *text, double value, bool is_double) {
  if (!isfinite(value)) {
    snprintf(text, LONGEST_NUMBER, "%s", isnan(value) ? "NaN" : value < 0 ? "-INF" : "INF");
    return;
  }
  // Trailing zeros are dropped, so fewer digits than these need no trying.
  for (int digits = is_double ? 15 : 6; digits <= 17; digits++) {
    decimal_write(locale, text, LONGEST_NUMBER, digits, value);
    if (decimal_read(locale, text, NULL, is_double) == value) return;
  }
}

void numbers_to_text(Arena *arena, const Tensor *numbers, Tensor *strings) {
  PlainLocale *locale = plain_locale(arena);
  for (int64_t i = 0; i < numbers->count; i++) {
    char text[LONGEST_NUMBER];
    if (type_in(numbers->type, TYPES_FLOAT | TYPES_SMALL_FLOAT)) {
      format_real(locale, text, tensor_real_at(numbers, i), numbers->type == TYPE_F64);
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

static bool read_number(const String *string, PlainLocale *locale, Tensor *numbers, int64_t index,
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
  double real = decimal_read(locale, string->bytes, &end, type != TYPE_F32);
  convert_rounding(TYPE_F64, &real, 0, type, numbers->data, index, 1, rounding);
  return read_whole(string, end);
}

Status numbers_from_text(Arena *scratch, const Tensor *strings, Tensor *numbers,
                         Rounding rounding) {
  PlainLocale *locale = plain_locale(scratch);
  for (int64_t i = 0; i < strings->count; i++) {
    const String *string = (const String *)strings->data + i;
    if (!read_number(string, locale, numbers, i, rounding))
      return fail(INVALID_ARGUMENT, "element %" PRId64 " is \"%.80s\", which is not a number", i,
                  printable(scratch, string->size ? string->bytes : ""));
  }
  return OK;
}
