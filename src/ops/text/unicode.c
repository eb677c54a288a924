#include "ops/text/unicode.h"

#include <inttypes.h>

#ifdef HAVE_UTF8PROC
#include <utf8proc.h>
#endif

Status require_utf8(const Tensor *strings) {
  const String *texts = strings->data;
  for (int64_t i = 0; i < strings->count; i++)
    if (!utf8_is_valid(texts[i].bytes, texts[i].size))
      return fail(INVALID_ARGUMENT, "string %" PRId64 " is not valid UTF-8", i);
  return OK;
}

// Appends the changed form of a character outside ASCII.
static Status change_wide_character(const char *bytes, size_t size, bool upper, char **end) {
#ifdef HAVE_UTF8PROC
  enum { SHARP_S = 0xDF }; // Unicode gives it no capital of one character, but utf8proc does
  utf8proc_int32_t point;
  utf8proc_iterate((const utf8proc_uint8_t *)bytes, size, &point);
  if (point != SHARP_S) point = upper ? utf8proc_toupper(point) : utf8proc_tolower(point);
  *end += utf8proc_encode_char(point, (utf8proc_uint8_t *)*end);
  return OK;
#else
  return fail(UNSUPPORTED, "changing the case of text beyond ASCII needs utf8proc, which this "
                           "build lacks: install libutf8proc-dev and build again");
#endif
}

Status change_case(Arena *arena, String text, bool upper, bool only_ascii, String *changed) {
  // A character of two bytes or more becomes one of at most four.
  char *bytes = NEW_ARRAY(arena, char, 2 * text.size + 1), *end = bytes;
  const char first = upper ? 'a' : 'A';
  for (size_t i = 0, next; i < text.size; i = next) {
    next = only_ascii ? i + 1 : next_character(text, i);
    const char byte = text.bytes[i];
    if (next - i > 1)
      TRY(change_wide_character(text.bytes + i, next - i, upper, &end));
    else
      *end++ = byte >= first && byte < first + 26 ? byte ^ 0x20 : byte;
  }
  *changed = (String){bytes, end - bytes};
  return OK;
}
