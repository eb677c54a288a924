#include "base/status.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "platform/memory.h"

struct gimbal_error {
  StatusCode code;
  const char *message;
};

static struct gimbal_error no_memory_for_error = {OUT_OF_MEMORY, "out of memory"};

static Status new_status(StatusCode code, size_t length) {
  Status status = memory_allocate(sizeof *status + length + 1);
  if (status) *status = (struct gimbal_error){code, (char *)(status + 1)};
  return status;
}

// Messages quote names from files, so every one is made safe to print.
static Status escaped(Status raw) {
  const size_t length = write_printable(NULL, raw->message, true);
  if (length == strlen(raw->message)) return raw;
  Status status = new_status(raw->code, length);
  if (status) write_printable((char *)(status + 1), raw->message, true);
  memory_free(raw);
  return status ? status : &no_memory_for_error;
}

static Status compose(StatusCode code, const char *before, const char *after, const char *format,
                      va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  const int measured = vsnprintf(NULL, 0, format, again);
  va_end(again);
  const size_t head = strlen(before), middle = measured > 0 ? measured : 0, tail = strlen(after);

  Status status = new_status(code, head + middle + tail);
  if (!status) return &no_memory_for_error;
  char *text = (char *)(status + 1);
  memcpy(text, before, head + 1);
  vsnprintf(text + head, middle + 1, format, arguments);
  memcpy(text + head + middle, after, tail + 1);
  return escaped(status);
}

Status fail(StatusCode code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  Status status = compose(code, "", "", format, arguments);
  va_end(arguments);
  return status;
}

Status fail_out_of_memory(size_t bytes) {
  const long long limit = budget_last_exceeded();
  if (!limit) return fail(OUT_OF_MEMORY, "out of memory: %zu bytes could not be allocated", bytes);
  return fail(OUT_OF_MEMORY, "out of memory: %zu more bytes would pass the memory limit of %lld",
              bytes, limit);
}

Status status_prefix(Status status, const char *format, ...) {
  if (!status) return OK;
  va_list arguments;
  va_start(arguments, format);
  Status longer = compose(status->code, "", status->message, format, arguments);
  va_end(arguments);
  status_free(status);
  return longer;
}

Status status_suffix(Status status, const char *format, ...) {
  if (!status) return OK;
  va_list arguments;
  va_start(arguments, format);
  Status longer = compose(status->code, status->message, "", format, arguments);
  va_end(arguments);
  status_free(status);
  return longer;
}

Status status_recode(Status status, StatusCode code) {
  if (status && status != &no_memory_for_error) status->code = code;
  return status;
}

StatusCode status_code(Status status) { return status->code; }
const char *status_message(Status status) { return status->message; }

void status_free(Status status) {
  if (status != &no_memory_for_error) memory_free(status);
}
