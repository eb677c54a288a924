#include "ops/text/regex.h"

#ifdef HAVE_PCRE2
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <string.h>

#include "base/text.h"

enum { FIRST_WORKSPACE = 1 << 10, LARGEST_WORKSPACE = 1 << 18 };

struct Matcher {
  Arena *arena;
  pcre2_match_data *data;
  int *workspace;
  size_t workspace_size;
};

static void free_code(void *code) { pcre2_code_free(code); }
static void free_match_data(void *data) { pcre2_match_data_free(data); }

static const char *explain(Arena *arena, int error) {
  PCRE2_UCHAR message[160];
  pcre2_get_error_message(error, message, sizeof message);
  return arena_string(arena, (const char *)message);
}

static Status compile(Arena *arena, const char *pattern, const Regex **regex) {
  int error;
  PCRE2_SIZE offset;
  pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                                   PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_NEVER_BACKSLASH_C,
                                   &error, &offset, NULL);
  if (!code)
    return fail(INVALID_MODEL, "the pattern \"%.200s\" is wrong at byte %zu: %s", pattern, offset,
                explain(arena, error));
  arena_defer(arena, free_code, code);
  *regex = (const Regex *)code;
  uint32_t references;
  pcre2_pattern_info(code, PCRE2_INFO_BACKREFMAX, &references);
  if (references == 0) return OK;
  return fail(INVALID_MODEL,
              "the pattern \"%.200s\" has a back-reference, which RE2's syntax lacks", pattern);
}

// What PCRE2 must be given for an escape of RE2's, or NULL. In RE2 the vertical tab is no white
// space, and is all that \v stands for.
static const char *translated_escape(char letter, bool in_class) {
  switch (letter) {
  case 's': return in_class ? "\\t\\n\\f\\r " : "[\\t\\n\\f\\r ]";
  case 'S': return in_class ? "\\S\\x0b" : "[\\S\\x0b]";
  case 'v': return "\\x0b";
  default: return NULL;
  }
}

// The length of the next part of a sound pattern that holds no escape to translate.
static size_t part_length(const char *at, bool *in_class) {
  if (!strncmp(at, "\\Q", 2))
    return strstr(at, "\\E") ? (size_t)(strstr(at, "\\E") - at) : strlen(at);
  if (at[0] == '\\' && at[1]) return 2;
  if (*in_class && !strncmp(at, "[:", 2) && strstr(at, ":]")) return strstr(at, ":]") + 2 - at;
  if (*at == ']') *in_class = false;
  if (*in_class || *at != '[') return 1;
  *in_class = true;
  const size_t opening = 1 + (at[1] == '^');
  return opening + (at[opening] == ']'); // Which there stands for itself
}

Status regex_compile(Arena *arena, const char *pattern, const Regex **regex) {
  TRY(compile(arena, pattern, regex)); // Errors speak of the pattern as it was written
  Text text = {arena};
  bool in_class = false, differs = false;
  for (const char *at = pattern; *at;) {
    const char *escape = *at == '\\' ? translated_escape(at[1], in_class) : NULL;
    const size_t length = part_length(at, &in_class);
    text_add(&text, "%.*s", (int)(escape ? strlen(escape) : length), escape ? escape : at);
    differs |= escape != NULL;
    at += length;
  }
  return differs ? compile(arena, text_string(&text), regex) : OK;
}

Matcher *matcher_new(Arena *arena) {
  Matcher *matcher = NEW(arena, Matcher);
  *matcher = (Matcher){arena, NULL, NEW_BUFFER(arena, int, FIRST_WORKSPACE), FIRST_WORKSPACE};
  matcher->data = pcre2_match_data_create(1, NULL);
  if (!matcher->data) unwind_out_of_memory(sizeof *matcher);
  arena_defer(arena, free_match_data, matcher->data);
  return matcher;
}

Status regex_find(Matcher *matcher, const Regex *regex, String text, size_t start, bool anchored,
                  Match *match) {
  const int result =
      pcre2_dfa_match((const pcre2_code *)regex, (PCRE2_SPTR)(text.size ? text.bytes : ""),
                      text.size, start, PCRE2_NO_UTF_CHECK | (anchored ? PCRE2_ANCHORED : 0),
                      matcher->data, NULL, matcher->workspace, matcher->workspace_size);
  if (result == PCRE2_ERROR_DFA_WSSIZE && matcher->workspace_size < LARGEST_WORKSPACE) {
    matcher->workspace_size *= 4;
    matcher->workspace = NEW_BUFFER(matcher->arena, int, matcher->workspace_size);
    return regex_find(matcher, regex, text, start, anchored, match);
  }
  const PCRE2_SIZE *span = pcre2_get_ovector_pointer(matcher->data);
  *match = result >= 0 ? (Match){true, span[0], span[1]} : (Match){0};
  if (result >= 0 || result == PCRE2_ERROR_NOMATCH) return OK;
  return fail(RUN_FAILED, "the pattern cannot be matched: %s", explain(matcher->arena, result));
}

#else

static Status lack_library(void) {
  return fail(UNSUPPORTED, "regular expressions need PCRE2, which this build lacks: install "
                           "libpcre2-dev and build again");
}

Status regex_compile(Arena *arena, const char *pattern, const Regex **regex) {
  return lack_library();
}
Matcher *matcher_new(Arena *arena) { return NULL; }
Status regex_find(Matcher *matcher, const Regex *regex, String text, size_t start, bool anchored,
                  Match *match) {
  return lack_library();
}

#endif
