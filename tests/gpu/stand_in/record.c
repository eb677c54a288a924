// The record of calls, the settings, and the register of live handles.
#include <inttypes.h>
#include <pthread.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stand_in.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static FILE *record;
static _Thread_local char message[512];
static struct {
  char name[64];
  int error, calls_before;
} planned_failure;

int begin_call(const char *name) {
  pthread_mutex_lock(&lock);
  const char *path = getenv("STAND_IN_RECORD");
  if (!record) record = fopen(path ? path : "/dev/null", "ae");
  fprintf(record, "{\"call\": \"%s\"", name);
  const bool fails = !strcmp(name, planned_failure.name) && planned_failure.calls_before-- == 0;
  return fails ? refusal(planned_failure.error) : 0;
}

void end_call(const int *injected) {
  fputs("}\n", record);
  fflush(record);
  pthread_mutex_unlock(&lock);
}

void note(const char *key, const char *json_format, ...) {
  va_list values;
  va_start(values, json_format);
  fprintf(record, ", \"%s\": ", key);
  vfprintf(record, json_format, values);
  va_end(values);
}

void note_text(const char *key, const char *text) {
  note(key, "\"");
  for (; *text; text++)
    if ((unsigned char)*text < ' ' || *text == '"' || *text == '\\')
      fprintf(record, "\\u%04x", *text);
    else
      fputc(*text, record);
  fputc('"', record);
}

void note_list(const char *key, const int64_t *values, int count) {
  note(key, "[");
  for (int i = 0; i < count; i++)
    fprintf(record, "%s%" PRId64, i ? ", " : "", values[i]);
  fputc(']', record);
}

int refusal(int error) {
  note("error", "%d", error);
  return error;
}

int violation(int error, const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  note_text("violation", message);
  return refusal(error);
}

const char *last_violation(void) { return message; }

int64_t setting(const char *name, int64_t otherwise) {
  const char *text = getenv(name);
  return text ? strtoll(text, NULL, 10) : otherwise;
}

static struct {
  const char *kind;
  int64_t count;
} totals[32];

void add_live(const char *kind, int64_t change) {
  size_t i = 0;
  while (totals[i].kind && strcmp(totals[i].kind, kind) != 0)
    i++;
  totals[i].kind = kind;
  totals[i].count += change;
}

// The kind is kept just before the handle.
enum { HEADER = 16 };
static void *handles;

static int compare_handles(const void *a, const void *b) { return (a > b) - (a < b); }
static const char **kind_of(const void *handle) { return (const char **)((char *)handle - HEADER); }

void *new_handle(const char *kind, size_t bytes) {
  char *block = calloc(1, HEADER + bytes);
  void *handle = block + HEADER;
  *kind_of(handle) = kind;
  tsearch(handle, &handles, compare_handles);
  add_live(kind, 1);
  return handle;
}

bool is_live(const void *handle, const char *kind) {
  return tfind(handle, &handles, compare_handles) && (!kind || !strcmp(*kind_of(handle), kind));
}

void end_handle(const void *handle) {
  add_live(*kind_of(handle), -1);
  tdelete(handle, &handles, compare_handles);
}

// The last two functions are for the tests.

int stand_in_count_live(void) {
  CALL;
  for (size_t i = 0; totals[i].kind; i++)
    note(totals[i].kind, "%" PRId64, totals[i].count);
  return 0;
}

int stand_in_plan_failure(const char *name, int error, int calls_before) {
  CALL;
  snprintf(planned_failure.name, sizeof planned_failure.name, "%s", name);
  planned_failure.error = error;
  planned_failure.calls_before = calls_before;
  return 0;
}
